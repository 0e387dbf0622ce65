"""Run `auricle` under torchrun, and record what this process trained on and scored. Usage: DIRECTORY ARGUMENT..."""

import json
import os
import sys
from collections import defaultdict
from pathlib import Path
from zlib import crc32

from auricle.cli import main
from auricle.training.objectives import mean_teacher

records = defaultdict(list)


def compute_checksums(audio):
    return [crc32(clip.numpy().tobytes()) for clip in audio]


class RecordingMeanTeacher(mean_teacher.MeanTeacher):
    def forward(self, batch, step):
        records["trained"] += compute_checksums(batch["audio"])
        records["shapes"].append([len(batch[name]) for name in ("audio", "frames", "tags")])
        return super().forward(batch, step)

    def predict_audio(self, audio, embeddings):
        records["scored"] += compute_checksums(audio)
        return super().predict_audio(audio, embeddings)

    def validate(self):
        records["scored"] = []  # The teacher is validated on the same clips as the student.
        records["held_out"] = len(self.corpus.strong_validation) + len(self.corpus.weak_validation)
        records["weights"] = [weight.sum().item() for weight in self.parameters()]
        records["figures"] = super().validate()
        return records["figures"]


mean_teacher.MeanTeacher = RecordingMeanTeacher
status = main(sys.argv[2:])
Path(sys.argv[1], f"{os.environ['RANK']}.json").write_text(json.dumps(records))
sys.exit(status)
