"""Whisper's first layers and an image ResNet as encoders: (batch, samples) to (batch, samples // 1024, width)."""

from typing import Any, Literal

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from auricle.audio.features import (
    DECIBELS_PER_NEPER,
    MAGNITUDE_FLOOR,
    Features,
    build_analysis_window,
    build_mel_filters,
)
from auricle.networks.functional import compute_power_spectra, mask_random_band, resample_steps, split_frames
from auricle.networks.registry import EncoderSettings
from auricle.networks.scaling import LevelScaling
from auricle.networks.whisper import compute_whisper_features, iterate_whisper_states
from auricle.networks.yamnet import STEP_SAMPLES

RESNET_FEATURES = Features(window="hann", window_size=1024, mels=128, low_hz=30, high_hz=7900)


class WhisperSettings(EncoderSettings):
    kind: Literal["whisper"] = "whisper"
    name: str = Field("openai/whisper-small", description="A model on Hugging Face, or a directory.")
    layers: tuple[PositiveInt, ...] = Field(
        (2, 4, 6, 8), min_length=1, description="The layers whose outputs are used."
    )

    def build(self) -> "WhisperEncoder":
        from transformers import AutoFeatureExtractor, AutoModel

        model = AutoModel.from_pretrained(self.name, use_safetensors=True, dtype=torch.float32)
        filters = torch.tensor(AutoFeatureExtractor.from_pretrained(self.name).mel_filters, dtype=torch.float32)
        return WhisperEncoder(model.get_encoder(), filters, self.layers).requires_grad_(self.fine_tune)


class WhisperEncoder(nn.Module):
    """Runs on the audio's own length, without Whisper's padding to 30 s."""

    filters: Tensor
    positions: Tensor

    def __init__(self, encoder: Any, filters: Tensor, output_layers: tuple[int, ...]) -> None:
        super().__init__()
        self.conv1, self.conv2, self.layers = encoder.conv1, encoder.conv2, encoder.layers[: max(output_layers)]
        self.output_layers, self.width = output_layers, len(output_layers) * encoder.config.d_model
        self.register_buffer("filters", filters, persistent=False)
        self.register_buffer("positions", encoder.embed_positions.weight.detach(), persistent=False)

    def forward(self, audio: Tensor) -> Tensor:
        normalized = audio * (0.5 / audio.abs().amax(1, keepdim=True).clamp(min=1e-6))
        mels = compute_whisper_features(normalized, self.filters, "constant")
        mels = mask_random_band(mels) if self.training else mels
        outputs = [
            resample_steps(functional.layer_norm(states, (self.conv2.out_channels,)), audio.shape[1] // STEP_SAMPLES)
            for depth, states in enumerate(iterate_whisper_states(self, self.positions, mels), 1)
            if depth in self.output_layers
        ]
        return torch.cat(outputs, 2)


class ResNetSettings(EncoderSettings):
    kind: Literal["resnet"] = "resnet"
    name: str = Field("microsoft/resnet-50", description="A model on Hugging Face, or a directory.")

    def build(self) -> "ResNetEncoder":
        from transformers import AutoModel

        model = AutoModel.from_pretrained(self.name, use_safetensors=True, dtype=torch.float32)
        return ResNetEncoder(model.train()).requires_grad_(self.fine_tune)


class ResNetEncoder(nn.Module):
    """An ImageNet ResNet on a log-mel spectrogram. It gives the last two stages, averaged over frequency."""

    window: Tensor
    filters: Tensor

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.scaling = LevelScaling()
        self.register_buffer("window", torch.tensor(build_analysis_window(RESNET_FEATURES)), persistent=False)
        self.register_buffer("filters", torch.tensor(build_mel_filters(RESNET_FEATURES)), persistent=False)
        self.embedder, self.stages = model.embedder, model.encoder.stages
        self.width: int = sum(model.config.hidden_sizes[-2:])

    def forward(self, audio: Tensor) -> Tensor:
        size = RESNET_FEATURES.window_size
        with torch.autocast(audio.device.type, enabled=False):
            frames = split_frames(functional.pad(audio, RESNET_FEATURES.padding), size, RESNET_FEATURES.hop)
            magnitudes = compute_power_spectra(frames * self.window, size).sqrt() @ self.filters
            mels = self.scaling(DECIBELS_PER_NEPER * magnitudes.clamp(min=MAGNITUDE_FLOOR).log())
        mels = mask_random_band(mels) if self.training else mels
        maps = [self.embedder(mels[:, None].expand(-1, 3, -1, -1))]
        for stage in self.stages:
            maps = [maps[-1], stage(maps[-1])]
        step_count = audio.shape[1] // STEP_SAMPLES
        return torch.cat([resample_steps(output.mean(3).transpose(1, 2), step_count) for output in maps], 2)
