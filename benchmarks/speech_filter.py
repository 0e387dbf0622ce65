"""Measures the speech filter of `--clips`: the percentage of clips that it withholds, at several thresholds.

TABLE lists recordings, relative to its own directory, in the tab-separated columns `path`, `split`, `role`, `labels`,
`unsure`, `annotated` and `duration`. Each clip is 1 s of room noise, up to 4 s of a masker, and 1 s of room noise.
Speech is mixed under the masker, or next to it, at a ratio of active levels. Speech-free clips have no speech added.
"""

import argparse
import csv
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np

import auricle
from auricle import audio
from auricle.audio.features import SAMPLE_RATE
from auricle.core.classes import get_speech_classes, load_builtin_classes
from auricle.core.events import FloatArray
from auricle.detection.speech_filter import SPEECH_THRESHOLD, SpeechFilter

THRESHOLDS = sorted({0.01, 0.02, 0.03, 0.05, 0.1, 0.2, 0.3, 0.5, SPEECH_THRESHOLD})
MASKER_LABELS = {"vacuum cleaner": "Vacuum_cleaner", "music": "Music", "dog": "Dog", "any sound": None}
OVERLAP_RATIOS_DB = (0, -5, -10, -15, -20)
ADJACENT_RATIOS_DB = (-20, -30, -40)
ROOM_NOISE_DB = -50
MASKER_SECONDS, SPEECH_SECONDS, MARGIN_SECONDS = 4, 2, 1


class ClipMixer:
    def __init__(self, table_path: Path, split: str) -> None:
        with table_path.open(encoding="utf-8", newline="") as file:
            rows = [row for row in csv.DictReader(file, delimiter="\t") if row["split"] == split]
        speech_labels = set(get_speech_classes(load_builtin_classes().values()))
        self._directory = table_path.parent
        self._speech_rows = [row for row in rows if row["role"] == "foreground" and row["labels"] in speech_labels]
        self._speech_free_rows = [
            row
            for row in rows
            if row["annotated"] == "1" and speech_labels.isdisjoint(f"{row['labels']},{row['unsure']}".split(","))
        ]

    def mix_clip(self, seed: int, masker_label: str | None, ratio_db: float | None, is_adjacent: bool) -> FloatArray:
        """Return a clip with speech at `ratio_db` relative to the masker, or without speech if that is None."""
        rng = np.random.default_rng(seed)
        masker_rows = [
            row
            for row in self._speech_free_rows
            if row["role"] in ("foreground", "other")
            and float(row["duration"]) >= SPEECH_SECONDS
            and masker_label in (None, row["labels"].split(",")[0])
        ]
        noise_rows = [row for row in self._speech_free_rows if row["role"] == "background"]
        masker = self._draw_excerpt(rng, masker_rows, MASKER_SECONDS)
        margin = MARGIN_SECONDS * SAMPLE_RATE
        clip = np.pad(masker, margin)
        clip += np.resize(self._draw_excerpt(rng, noise_rows, 6), len(clip)) * 10 ** (ROOM_NOISE_DB / 20)
        if ratio_db is not None:
            speech = self._draw_excerpt(rng, self._speech_rows, MARGIN_SECONDS if is_adjacent else SPEECH_SECONDS)
            start = 0 if is_adjacent else (len(clip) - len(speech)) // 2
            clip[start : start + len(speech)] += speech * 10 ** (ratio_db / 20)
        return 0.5 * clip / np.abs(clip).max()

    def _draw_excerpt(self, rng: np.random.Generator, rows: list[dict[str, str]], seconds: float) -> FloatArray:
        return read_excerpt(self._directory / rows[rng.integers(len(rows))]["path"], seconds)


@cache
def read_excerpt(path: Path, seconds: float) -> FloatArray:
    """Return the loudest `seconds` of a recording, scaled so that frames within 20 dB of the peak have an RMS of 1."""
    samples, length, frame_length = audio.read_audio(path), round(seconds * SAMPLE_RATE), SAMPLE_RATE // 20
    if len(samples) > length:
        energy = np.cumsum(samples.astype(float) ** 2)
        start = int((energy[length:] - energy[:-length]).argmax())
        samples = samples[start : start + length]
    powers = np.pad(samples, (0, -len(samples) % frame_length)).reshape(-1, frame_length).var(axis=1)
    return samples / np.sqrt(powers[powers >= powers.max() / 100].mean())


def generate_conditions() -> Iterator[tuple[str, str | None, float | None, bool]]:
    """Yield the description, and the arguments of `mix_clip`, of each row of the result."""
    for name, label in MASKER_LABELS.items():
        yield f"{name}, no speech", label, None, False
        if label != "Dog":
            yield from ((f"speech under {name}, {ratio} dB", label, ratio, False) for ratio in OVERLAP_RATIOS_DB)
    yield from ((f"speech before any sound, {ratio} dB", None, ratio, True) for ratio in ADJACENT_RATIOS_DB)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speech_filter", description=__doc__)
    parser.add_argument("table", type=Path, metavar="TABLE")
    parser.add_argument("--model", default="default")
    parser.add_argument("--split", default="dev")
    parser.add_argument("--count", type=int, default=50, help="Clips per row; three times as many without speech.")
    arguments = parser.parse_args()
    mixer = ClipMixer(arguments.table, arguments.split)
    speech_filter = SpeechFilter(auricle.load(arguments.model, threads=1))
    headings = [f"**{threshold}**" if threshold == SPEECH_THRESHOLD else str(threshold) for threshold in THRESHOLDS]
    print(f"| Clips withheld at a threshold of | {' | '.join(headings)} |\n|---|{'--:|' * len(headings)}")
    for description, masker_label, ratio_db, is_adjacent in generate_conditions():
        seeds = range(arguments.count * (3 if ratio_db is None else 1))
        clips = (mixer.mix_clip(seed, masker_label, ratio_db, is_adjacent) for seed in seeds)
        scores = np.array([speech_filter.compute_speech_score(clip) for clip in clips])
        percentages = [f"{(scores > threshold).mean():.0%}" for threshold in THRESHOLDS]
        print(f"| {description} | {' | '.join(percentages)} |", flush=True)


if __name__ == "__main__":
    main()
