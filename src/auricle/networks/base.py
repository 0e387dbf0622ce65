"""The interface between detection networks and the objectives, validation and export that use them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from auricle.audio.features import Features, build_analysis_window, build_mel_filters, frames_to_log_mel
from auricle.networks.registry import PartSettings, Registry
from auricle.networks.scaling import FittedScaling, ScalingName, build_scaling


class NetworkOutput(NamedTuple):
    frames: Tensor  # (batch, frames, classes) float32 scores in [0, 1].
    clip: Tensor  # (batch, classes) float32 scores in [0, 1].
    embedding: Tensor  # (batch, steps, width), with one step per `stride_samples`.
    logits: Tensor  # The logits of `frames`.


class ClassAxis(NamedTuple):
    """The dimension of a weight tensor that is indexed by class, laid out as (outer_size, classes, inner_size).

    A module declares these in a dict `class_axes`, by tensor name, so that a warm start can match classes by name.
    """

    dim: int
    outer_size: int = 1
    inner_size: int = 1


class DetectionNetwork(nn.Module, ABC):
    """Maps audio or log-mels to class scores. A subclass implements `forward_scaled`."""

    front_width: int  # The number of leading embedding channels that do not come from a pretrained encoder.

    def __init__(
        self,
        features: Features,
        classes: tuple[str, ...],
        scaling: ScalingName,
        stride_samples: int,
        frame_samples: int,
    ) -> None:
        """Input lengths are multiples of `stride_samples`. Each output frame covers `frame_samples`."""
        super().__init__()
        self.features, self.classes = features, classes
        self.stride_samples, self.frame_samples = stride_samples, frame_samples
        self.log_mel = LogMel(features)
        self.scaling = build_scaling(scaling, features.mels)

    @abstractmethod
    def forward_scaled(self, scaled_mels: Tensor, audio: Tensor | None = None) -> NetworkOutput:
        """Score the output of `scaling`, shaped (batch, hops, mels)."""

    def forward_encoded(self, scaled_mels: Tensor, encoder_output: Tensor | None) -> NetworkOutput:
        """Like `forward_scaled`, but with the output of the pretrained encoder in place of its input."""
        return self.forward_scaled(scaled_mels)

    def forward(self, mels: Tensor, audio: Tensor | None = None) -> NetworkOutput:
        """Score (batch, hops, mels) in dB. A pretrained encoder also requires `audio`, shaped (batch, samples)."""
        return self.forward_scaled(self.scaling(mels), audio)

    def forward_audio(self, audio: Tensor) -> NetworkOutput:
        """Score audio shaped (batch, samples)."""
        return self.forward(self.log_mel(audio), audio)

    def fit_scaling(self, clips: Iterable[Tensor]) -> None:
        """Fit the scaling to equally long `clips`, each (samples,). They are not read if it has no statistics."""
        if isinstance(self.scaling, FittedScaling):
            self.scaling.fit_statistics(torch.cat([self.log_mel(clip[None]) for clip in clips]))

    def get_encoder(self) -> nn.Module | None:
        return None

    def list_pretrained_modules(self) -> list[nn.Module]:
        """Return the modules whose parameters train at `training.encoder_learning_rate`."""
        return [] if (encoder := self.get_encoder()) is None else [encoder]

    def get_frozen_encoder(self) -> nn.Module | None:
        encoder = self.get_encoder()
        return None if encoder is None or any(weight.requires_grad for weight in encoder.parameters()) else encoder


class NetworkSettings(PartSettings):
    """The `[network]` table of a detector's recipe."""

    @abstractmethod
    def build(self, features: Features, classes: tuple[str, ...]) -> DetectionNetwork: ...

    @property
    def has_encoder(self) -> bool:
        return False


NETWORKS = Registry[NetworkSettings](
    "network",
    {
        "modular": "auricle.networks.modular:ModularSettings",
        "factory": "auricle.networks.factories:FactoryNetworkSettings",
    },
    default="modular",
)


def find_detectors(module: nn.Module) -> list[DetectionNetwork]:
    return [submodule for submodule in module.modules() if isinstance(submodule, DetectionNetwork)]


def freeze_batch_norms(module: nn.Module) -> None:
    """Set the batch norms of `module` to evaluation mode."""
    for submodule in module.modules():
        if isinstance(submodule, nn.BatchNorm1d | nn.BatchNorm2d):
            submodule.eval()


class LogMel(nn.Module):
    """`auricle.audio.features.compute_log_mel` for tensors: (batch, samples) to (batch, samples // hop, mels)."""

    window: Tensor
    filters: Tensor

    def __init__(self, features: Features) -> None:
        super().__init__()
        self.features = features
        self.register_buffer("window", torch.tensor(build_analysis_window(features)), persistent=False)
        self.register_buffer("filters", torch.tensor(build_mel_filters(features)), persistent=False)

    def forward(self, audio: Tensor) -> Tensor:
        features = self.features
        frames = functional.pad(audio.float(), features.padding).unfold(1, features.window_size, features.hop)
        with torch.autocast(audio.device.type, enabled=False):
            # On a CPU, the frames of a single clip fit in the cache.
            chunks = frames[:, : audio.shape[1] // features.hop].split(1 if audio.is_cpu else len(audio))
            return torch.cat([frames_to_log_mel(chunk, self.window, self.filters, torch) for chunk in chunks])
