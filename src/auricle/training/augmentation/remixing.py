"""Mixtures for the class separator. Loaders provide isolated sounds, and the device remixes them at each step."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn

from auricle.core.settings import Ratio, Settings
from auricle.data.mixer import Mixer
from auricle.separation.spectrum import (
    BAND_OF_BIN,
    BIN_HZ,
    FFT_SIZE,
    FRAME_STRIDE,
    HOP_SAMPLES,
    create_sqrt_hann_window,
)
from auricle.training.objective import Batch

MAX_SOUNDS = 3  # Foreground sounds per scene.
LOADED_FRAMES = 624  # 10 s
SOUND_COUNT_PROBABILITIES = (0.04, 0.28, 0.4, 0.28)  # Of 0, 1, 2 and 3 foreground sounds.
EQUALISER_TERMS = 32  # Cosine terms of the random equaliser.
OFFSET_RESOLUTION = 16  # Frame offsets are multiples of this many samples.


class RemixSettings(Settings):
    scenes: PositiveInt = Field(64, description="Scenes per step.")
    loaded: PositiveInt = Field(32, description="The number of loaded scenes that a step samples sounds from.")
    frames: int = Field(
        384, ge=16, le=LOADED_FRAMES, multiple_of=FRAME_STRIDE, description="The length of a scene, in STFT frames."
    )
    lone: Ratio = Field(0.12, description="The fraction of scenes with a single sound and no background.")
    ripple: float = Field(2.4, ge=0, description="The standard deviation of the equaliser's broadest cosine, in dB.")
    stretch: float = Field(0.3, ge=0, le=1, description="The maximum absolute logarithm of the tempo factor.")
    favoured: dict[str, PositiveFloat] = Field(
        default_factory=dict, description="Sampling weights by class; the default is 1."
    )


class Remix(NamedTuple):
    spectra: Tensor  # (scenes, MAX_SOUNDS + 1, frames, bins, real and imaginary). The last is the residual.
    labels: Tensor  # (scenes, MAX_SOUNDS + 1). The residual and unused slots have the index len(classes).


@dataclass(frozen=True)
class IsolatedSoundBatches:
    """`audio` (scenes, MAX_SOUNDS + 1, samples) with a unit-power background, `labels`, and `spans` in frames."""

    mixer: Mixer
    scenes: int
    seed: tuple[int, ...]

    def __call__(self, batch_index: int) -> dict[str, NDArray[Any]]:
        rng, classes = np.random.default_rng((*self.seed, batch_index)), self.mixer.bank.classes
        audio = np.zeros((self.scenes, MAX_SOUNDS + 1, (LOADED_FRAMES + 1) * HOP_SAMPLES), np.float32)
        labels = np.full((self.scenes, MAX_SOUNDS + 1), len(classes))
        for tracks, track_labels in zip(audio, labels, strict=True):
            sources = self.mixer.sample_scene(rng, audio.shape[2], stems=True).sources
            for position, source in enumerate([source for source in sources if source.label][:MAX_SOUNDS]):
                tracks[position], track_labels[position] = source.audio, classes.index(str(source.label))
            tracks[-1] = sum(source.audio for source in sources if not source.label)
            tracks /= sources[0].audio.std() + 1e-3 * np.abs(tracks[-1]).max() + 1e-6
        peaks = audio.reshape(self.scenes, MAX_SOUNDS + 1, -1, HOP_SAMPLES)[:, :, :-1, ::8].max(axis=3)
        is_active = peaks >= 1e-3 * peaks.max(axis=2, keepdims=True)
        spans = np.stack([is_active.argmax(axis=2), LOADED_FRAMES - is_active[:, :, ::-1].argmax(axis=2)], axis=2)
        return {"audio": audio, "labels": labels, "spans": spans}


class Remixer(nn.Module):
    """Samples sounds from all loaded scenes, and randomises the onset, tempo and equalisation of each."""

    window: Tensor
    equaliser_basis: Tensor
    frequencies: Tensor
    weights: Tensor
    count_bounds: Tensor

    def __init__(self, settings: RemixSettings, classes: tuple[str, ...]) -> None:
        super().__init__()
        self.settings, self.other_index = settings, len(classes)
        frequencies = torch.arange(len(BAND_OF_BIN)) * BIN_HZ
        pitch, orders = torch.log1p(frequencies / 300), torch.arange(EQUALISER_TERMS)[:, None]
        constants = {
            "window": torch.tensor(create_sqrt_hann_window(FFT_SIZE)),
            "equaliser_basis": torch.cos(orders * math.pi * pitch / pitch[-1]) / (1 + orders / 2) ** 0.5,
            "frequencies": frequencies,
            "weights": torch.tensor([*(settings.favoured.get(name, 1.0) for name in classes), 1e-6]),
            "count_bounds": torch.tensor(SOUND_COUNT_PROBABILITIES).cumsum(0)[:MAX_SOUNDS],
        }
        for name, constant in constants.items():
            self.register_buffer(name, constant, persistent=False)

    def forward(self, batch: Batch) -> Remix:
        scenes, loaded = self.settings.scenes, len(batch["audio"])
        weights = self.weights[batch["labels"][:, :-1]].flatten()
        sampled = torch.multinomial(weights, scenes * MAX_SOUNDS, replacement=True)
        sounds = (sampled + sampled // MAX_SOUNDS).reshape(scenes, MAX_SOUNDS)  # Skips each loaded scene's residual.
        residuals = torch.randint(loaded, (scenes, 1), device=sampled.device) * (MAX_SOUNDS + 1) + MAX_SOUNDS
        indices = torch.cat([sounds, residuals], dim=1)
        is_isolated = self._sample_uniform(scenes, 1) < self.settings.lone
        count = torch.where(is_isolated, 1, (self._sample_uniform(scenes, 1) > self.count_bounds).sum(1, keepdim=True))
        has_residual = ~is_isolated & ((self._sample_uniform(scenes, 1) > 0.05) | (count == 0))
        is_present = torch.cat([torch.arange(MAX_SOUNDS, device=sampled.device) < count, has_residual], dim=1)
        times = self._sample_frame_offsets(batch["spans"].flatten(0, 1)[indices], is_isolated)
        frames = batch["audio"].flatten(0, 1).unfold(1, FFT_SIZE, OFFSET_RESOLUTION)[indices[..., None], times]
        spectra = torch.view_as_real(torch.fft.rfft(frames * self.window))
        gains = self._sample_equaliser_gains(scenes) * is_present[..., None]
        gains = gains[:, :, None] * self._sample_truncation_mask(scenes)[:, None, :, None]
        labels = torch.where(is_present, batch["labels"].flatten()[indices], self.other_index)
        return Remix(spectra * gains[..., None], labels)

    def _sample_frame_offsets(self, spans: Tensor, is_isolated: Tensor) -> Tensor:
        """Return (scenes, sounds, frames) offsets, in units of `OFFSET_RESOLUTION`. Some sounds are looped."""
        is_looped = self._sample_uniform(*spans.shape[:2]) < 0.05 + 0.6 * is_isolated
        first = torch.where(is_looped, spans[..., 0], 0)[..., None]
        length = torch.where(is_looped, spans[..., 1] - spans[..., 0], LOADED_FRAMES)[..., None]
        # A short sound starts inside the scene, or shortly before it.
        position, tempo = self._sample_uniform(2, *first.shape)
        frames = torch.arange(self.settings.frames, device=spans.device) + (1.3 * position - 0.9) * self.settings.frames
        times = spans[..., :1] - first + frames * torch.exp((2 * tempo - 1) * self.settings.stretch)
        offsets_per_hop = HOP_SAMPLES // OFFSET_RESOLUTION
        period = (length - 1) * offsets_per_hop + 1
        offsets: Tensor = first * offsets_per_hop + (times * offsets_per_hop).long() % period
        return offsets

    def _sample_equaliser_gains(self, scenes: int) -> Tensor:
        """Return (scenes, sounds, bins) gains. Some sounds and some whole scenes are low-pass filtered."""
        shape = scenes, MAX_SOUNDS + 1
        decibels = self.settings.ripple * torch.randn(*shape, EQUALISER_TERMS, device=self.frequencies.device)
        cutoff_hz = 3400 + 80_000 * torch.minimum(self._sample_uniform(*shape, 1), self._sample_uniform(scenes, 1, 1))
        low_pass = torch.sigmoid((cutoff_hz - self.frequencies) / 60)
        return torch.exp(decibels @ self.equaliser_basis * (math.log(10) / 20)) * low_pass

    def _sample_truncation_mask(self, scenes: int) -> Tensor:
        """Return a (scenes, frames) mask that ends a few scenes early, as in an edited recording."""
        ends = (0.2 + 8 * self._sample_uniform(scenes, 1)) * self.settings.frames
        return torch.arange(self.settings.frames, device=ends.device) < ends

    def _sample_uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, device=self.frequencies.device)
