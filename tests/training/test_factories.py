"""Users' own code, named by `factory` keys."""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from tone_corpus import SHORT_RUN_SETTINGS, write_corpus
from tone_model import generate_tones

import auricle
from auricle.core.errors import UsageError
from auricle.detection.scorer import ModelScorer
from auricle.models.model_file import ModelFile
from auricle.training.detector_recipe import load_trained_network
from auricle.training.loop import train

SETTINGS = (*SHORT_RUN_SETTINGS, "features={mels=16, window_size=256}")
NETWORK = "user_parts:Transformer"


@pytest.fixture(autouse=True)
def use_module_directory(monkeypatch):
    monkeypatch.chdir(Path(__file__).parent)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("data"), strong=9, weak=6, unlabelled=2)


def assert_model_matches_network(run, factories):
    audio = generate_tones(3.072, ("Dog", 0.5, 1))[None]
    expected = load_trained_network(run, factories).forward_audio(torch.from_numpy(audio)).frames.detach()
    np.testing.assert_allclose(ModelScorer(ModelFile.read(run)).score_windows(audio), expected, atol=1e-3)


def test_network_resumes_exports_and_is_imported_only_on_request(data, tmp_path):
    run, settings = tmp_path / "run", [*SETTINGS, f"network={{factory='{NETWORK}', arguments.width=2}}"]
    for steps in (2, 3):
        assert train("crnn", data, run, [*settings, f"training.steps={steps}"]).step == steps
    assert_model_matches_network(run, [NETWORK])

    del sys.modules["user_parts"]
    assert auricle.load(run).scores(np.zeros(100, np.float32), sample_rate=16_000).values.shape[1] == 3
    members = [*SHORT_RUN_SETTINGS, ("members", [str(run)] * 2)]
    with pytest.raises(UsageError, match=r"user_parts:Transformer.*training\.factories"):
        train("ensemble", data, tmp_path / "ensemble", members)
    with pytest.raises(UsageError, match="contains a run with network"):
        train("crnn", data, run, SETTINGS)
    with pytest.raises(UsageError, match="different network"):
        train("crnn", data, tmp_path / "next", [*SETTINGS, f"training.start_from={run}"])
    assert "user_parts" not in sys.modules
    assert train("ensemble", data, tmp_path / "ensemble", [*members, ("training.factories", [NETWORK])]).step == 2


def test_parts_train_and_frozen_encoder_runs_once_per_batch(data, tmp_path):
    parts = {"front": "user_parts:build_front", "encoder": "user_parts:Encoder", "context": "user_parts:build_context"}
    settings = [*SETTINGS, *(f"network.{name}.factory={factory}" for name, factory in parts.items())]
    settings += ["augmentation={factory='user_parts:build_augmentation', arguments.decibels=3}"]
    train("crnn", data, tmp_path, [*settings, "loss.factory=user_parts:SparseObjective"])
    calls = sys.modules["user_parts"].calls
    first_index = calls.index(("augmentation", 3))
    assert calls[first_index:][:4] == [("augmentation", 3), ("encoder", 8), ("objective", 0), ("augmentation", 3)]
    assert_model_matches_network(tmp_path, parts.values())

    del sys.modules["user_parts"]
    with pytest.raises(UsageError, match="does not describe a network"):
        train("fine-tune", data, tmp_path / "tuned", [f"model={tmp_path}"])
    assert "user_parts" not in sys.modules


@pytest.mark.parametrize(
    ("factory", "message"),
    [
        ("user_parts.py:Transformer", "expected MODULE:CALLABLE"),
        ("user_prts:Transformer", "No module named 'user_prts'"),
        ("user_parts:build_front", "too many positional arguments"),
        ("operator:add", "must return a torch.nn.Module, got int"),
        ("torch.nn:Identity", r"to \(2, frames, 3\), got \(2, 384, 16\)"),
        ("user_parts:Branching", "does not export to ONNX"),
    ],
)
def test_invalid_factory_is_refused_before_training(data, tmp_path, factory, message):
    with pytest.raises(UsageError, match=message):
        train("crnn", data, tmp_path, [*SETTINGS, f"network.factory={factory}"])
    assert not list(tmp_path.iterdir())
