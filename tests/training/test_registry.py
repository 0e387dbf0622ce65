"""Parts and networks that are registered from outside the package."""

from typing import Literal

import numpy as np
import pytest
import torch
from tone_corpus import SHORT_RUN_SETTINGS, write_corpus
from tone_model import generate_tones
from torch import nn

from auricle.detection.scorer import ModelScorer
from auricle.models.model_file import ModelFile
from auricle.networks.base import NETWORKS, DetectionNetwork, NetworkOutput, NetworkSettings
from auricle.networks.registry import FRONTS, FrontSettings
from auricle.training.detector_recipe import load_trained_network
from auricle.training.loop import train


class PoolingFront(nn.Module):
    def __init__(self, mel_count, width):
        super().__init__()
        self.width, self.linear = width, nn.Linear(mel_count, width)

    def forward(self, mels):
        return self.linear(nn.functional.avg_pool2d(mels, (4, 1))[:, 0])


class PoolingFrontSettings(FrontSettings):
    kind: Literal["pooling"]
    channels: int = 8

    def build(self, mel_count):
        return PoolingFront(mel_count, self.channels)


class LinearNetwork(DetectionNetwork):
    def __init__(self, features, classes):
        super().__init__(features, classes, "bin", features.hop, features.hop)
        self.linear = nn.Linear(features.mels, len(classes))

    def forward_scaled(self, scaled_mels, audio=None):
        logits = self.linear(scaled_mels)
        return NetworkOutput(logits.sigmoid(), logits.sigmoid().mean(1), scaled_mels, logits)


class LinearNetworkSettings(NetworkSettings):
    kind: Literal["linear"]

    def build(self, features, classes):
        return LinearNetwork(features, classes)


@pytest.mark.parametrize("setting", ["network.front={kind='pooling', channels=4}", "network.kind=linear"])
def test_registered_component_trains_resumes_and_exports(setting, tmp_path, monkeypatch):
    for registry in (FRONTS, NETWORKS):
        monkeypatch.setattr(registry, "_entries", dict(registry._entries))
    FRONTS.register("pooling", PoolingFrontSettings)
    NETWORKS.register("linear", LinearNetworkSettings)
    data, run = write_corpus(tmp_path, strong=9, weak=6, unlabelled=2), tmp_path / "run"
    for steps in (2, 3):
        assert train("crnn", data, run, [*SHORT_RUN_SETTINGS, setting, f"training.steps={steps}"]).step == steps
    audio = generate_tones(2.048, ("Dog", 0.5, 1))[None]
    expected = load_trained_network(run).forward_audio(torch.from_numpy(audio)).frames.detach()
    np.testing.assert_allclose(ModelScorer(ModelFile.read(run)).score_windows(audio), expected, atol=1e-3)
