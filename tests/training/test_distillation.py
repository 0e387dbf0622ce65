import numpy as np
import pytest
import torch
from tone_bank import SAMPLE_RATE, generate_tone, make_tone_bank

import auricle
from auricle.core.errors import UsageError
from auricle.detection.scorer import ModelScorer
from auricle.models.model_file import ModelFile
from auricle.training.detector_recipe import load_trained_network
from auricle.training.loop import train
from auricle.training.objective import DistributedContext
from auricle.training.recipe import load_recipe

SMALL = [
    "network.front.stages=[[8,0],[16,0],[32,0],[32,1]]",
    "network.front.width=32",
    "network.context.width=16",
    "distillation={yamnet=0, companion=false, batch=8, seconds=[2]}",
    "scenes={semitones=1, unlabelled=0, synthetic=0, events=[1,2]}",
    "training={ramp_steps=2, learning_rate=0.02, storage='float32', precision='float32'}",
]


@pytest.fixture(scope="module")
def bank(tmp_path_factory):
    return make_tone_bank(tmp_path_factory.mktemp("bank"))


@pytest.fixture(scope="module")
def run(bank, tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    train("default", bank, directory, [*SMALL, "training.steps=70"])
    return directory


def detect_tones(model):
    audio = np.r_[generate_tone(700, 1, 0.5, 0.5), generate_tone(2000, 1, 0, 0.5)] + np.random.default_rng(0).normal(
        0, 0.02, 56_000
    )
    return [
        (item.label, item.onset, item.offset) for item in auricle.load(model).detect(audio, sample_rate=SAMPLE_RATE)
    ]


EXPECTED = [
    (label, pytest.approx(onset, abs=0.2), pytest.approx(onset + 1, abs=0.2))
    for label, onset in (("Cat", 0.5), ("Dog", 2))
]


def test_distillation_learns_tones(run):
    assert detect_tones(run) == EXPECTED


@pytest.mark.parametrize("steps", [1, 7, 160])
def test_exported_scores_match_network(run, steps):
    audio = np.random.default_rng(1).normal(0, 0.02, (2, steps * 1024)).astype(np.float32)
    audio[0] += generate_tone(700, audio.shape[1] / SAMPLE_RATE)
    expected = load_trained_network(run).forward_audio(torch.from_numpy(audio)).frames.detach()
    np.testing.assert_allclose(ModelScorer(ModelFile.read(run)).score_windows(audio), expected, atol=1e-4)


@pytest.mark.parametrize("storage", ["float16", "int8"])
def test_warm_start_with_compact_storage_preserves_events(bank, run, tmp_path, storage):
    changes = [f"training.start_from={run}", f"training.storage={storage}", "training.learning_rate=1e-9"]
    train("default", bank, tmp_path, [*SMALL, *changes, "training.steps=2"])
    assert detect_tones(tmp_path) == EXPECTED
    assert (tmp_path / "model.auricle").stat().st_size < 0.7 * (run / "model.auricle").stat().st_size


def test_distillation_uses_teacher_targets_for_unlabelled_classes(bank, run):
    def compute_frame_loss(*changes):
        objective = load_recipe("default", [*SMALL, *changes]).build_objective(bank, DistributedContext())
        batch = {name: torch.as_tensor(values) for name, values in objective.batches(0).items()}
        return objective(batch | {"labels": batch["labels"] * 0, "unsure": batch["unsure"] * 0 + 1}, 0)["frames"]

    assert compute_frame_loss() == 0
    assert compute_frame_loss(f"distillation.teachers=['{run}']") > 0


def test_resume_refuses_different_settings(bank, run):
    with pytest.raises(UsageError, match=r"features\.mels = 64, not 32"):
        train("default", bank, run, [*SMALL, "features.mels=32"])


def test_resume_refuses_different_classes(run, tmp_path):
    bank = make_tone_bank(tmp_path)
    (bank / "foreground/Dog").rename(bank / "foreground/Bark")
    with pytest.raises(UsageError, match="different classes: Bark, Dog"):
        train("default", bank, run, [*SMALL, "training.steps=70"])


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("training.step=3", "Did you mean 'training.steps'"),
        ("steps=3", "training.steps"),
        ("network.front.widht=3", "Did you mean 'network.front.width'"),
        ("features.mels=many", "features.mels"),
        ("network.front.kind=resdual", "Did you mean 'residual'"),
        ("network.encoder.fine_tune=true", "network.encoder: kind is required"),
        ("steps", "KEY=VALUE"),
    ],
)
def test_invalid_override_error_names_key(setting, message):
    with pytest.raises(UsageError, match=message):
        load_recipe("default", [setting])
