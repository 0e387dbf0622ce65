"""DCASE 2024: soft labels, and data sets that annotate different classes."""

import shutil

import numpy as np
import pytest
import soundfile
import torch
from tone_corpus import write_corpus

from auricle.data.batches import Batches
from auricle.data.corpus import open_corpus
from auricle.data.settings import DataSettings
from auricle.detection.decoding import Decoding
from auricle.training.objective import DistributedContext
from auricle.training.prediction import Prediction
from auricle.training.validation import Validator

SETTINGS = DataSettings(clip_seconds=2.048, strong=64, weak=0, unlabelled=0, held_out=0.25)


def write_soft_table(table_path, audio_directory, names):
    """Each clip of 2 s has a loud first second with a confidence of 0.8, and a silent one with 0.2."""
    audio_directory.mkdir(parents=True, exist_ok=True)
    table_path.parent.mkdir(parents=True, exist_ok=True)
    rows = ["filename\tonset\toffset\tevent_label\tconfidence"]
    for name in names:
        soundfile.write(audio_directory / name, np.repeat([0.9, 0], 16_000), 16_000)
        rows += [f"{name}\t0\t1\tcar\t0.8", f"{name}\t1\t2\tcar\t0.2"]
    table_path.write_text("\n".join(rows))


@pytest.fixture
def data(tmp_path):
    directory = write_corpus(tmp_path, strong=12, weak=0, unlabelled=0)
    write_soft_table(directory / "street.tsv", directory, [f"street{index}.wav" for index in range(8)])
    return directory


def test_confidences_are_targets_and_other_classes_are_masked(data):
    corpus = open_corpus(data, SETTINGS)
    batch = Batches(corpus, SETTINGS)(0)
    assert corpus.classes == ("Cat", "Dog", "Speech", "car")
    assert {tuple(row) for row in batch["known"]} == {(0, 0, 0, 1), (1, 1, 1, 0)}
    np.testing.assert_allclose(batch["frames"][batch["known"][:, 3] == 1][0, [5, 25], 3], [0.8, 0.2])


def test_dataset_pattern_masks_classes_of_other_tables(data):
    header, *rows = (data / "strong.tsv").read_text().splitlines()
    for name, is_dog in (("strong.tsv", False), ("dogs.tsv", True)):
        (data / name).write_text("\n".join([header, *(row for row in rows if row.endswith("Dog") == is_dog)]))
    settings = SETTINGS.model_copy(update={"datasets": ("dogs*",)})
    known = Batches(open_corpus(data, settings), settings)(0)["known"]
    assert {tuple(row) for row in known} == {(0, 0, 0, 1), (1, 0, 1, 0), (0, 1, 0, 0)}


@pytest.mark.parametrize(("sign", "expected"), [(1, 1), (-1, 0)])
def test_validation_scores_soft_clips_by_mpauc(data, sign, expected):
    def predict_from_level(audio, _):
        frames = 0.5 + 0.4 * sign * audio.unflatten(1, (-1, 256)).amin(2)[..., None].expand(-1, -1, 4)
        return Prediction(frames, frames.amax(1))

    corpus = open_corpus(data, SETTINGS)
    decoding = dict.fromkeys(corpus.classes, Decoding())
    metrics = Validator(predict_from_level, decoding, 32_768, torch.device("cpu"), DistributedContext()).validate(
        corpus
    )
    assert metrics["segment_mpauc"] == expected
    assert metrics["score"] == metrics["intersection_f1"] + expected


def test_maestro_in_desed_tree_is_held_out_by_recording(tmp_path):
    root, tones = tmp_path / "desed", write_corpus(tmp_path, strong=0, weak=6, unlabelled=0)
    shutil.copytree(tones, root / "audio/train/weak")
    for part in ("maestro_real_train", "maestro_real_validation"):
        names = [f"{part}{index}-{start:04}00-{start + 2:04}00.wav" for index in range(3) for start in range(2)]
        write_soft_table(root / f"metadata/{part}.tsv", root / "audio" / part, names)
    (root / "metadata/train").mkdir()
    shutil.copy(tones / "weak.tsv", root / "metadata/train")
    assert "car" not in open_corpus(root, SETTINGS).classes
    corpus = open_corpus(root, SETTINGS.model_copy(update={"maestro": True}))
    training, validation = (
        {clip.name.split("-")[0] for clip in split} for split in (corpus.strong, corpus.strong_validation)
    )
    assert (len(training), len(validation), training & validation) == (2, 1, set())
    assert corpus.weak[0].unsure == {"car"} and len(corpus.tests["maestro_real_validation"]) == 6
