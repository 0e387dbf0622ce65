"""Whisper's features and encoder layers for audio of any length up to 30 s."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from auricle.networks.functional import compute_power_spectra, split_frames

WINDOW, HOP = 400, 160  # Samples.


def compute_whisper_features(audio: Tensor, filters: Tensor, padding_mode: str) -> Tensor:
    """(batch, samples) to (batch, samples // HOP, mels)."""
    with torch.autocast(audio.device.type, enabled=False):
        padded = functional.pad(audio[:, None], (WINDOW // 2, WINDOW // 2), padding_mode)[:, 0]
        window = torch.sin(torch.arange(WINDOW, device=audio.device) * (torch.pi / WINDOW)).square()
        spectra = compute_power_spectra(split_frames(padded, WINDOW, HOP)[:, :-1] * window, WINDOW)
        mels = (spectra @ filters).clamp(min=1e-10).log10()
        return mels.maximum(mels.amax((1, 2), keepdim=True) - 8) / 4 + 1


def iterate_whisper_states(encoder: Any, positions: Tensor, features: Tensor) -> Iterator[Tensor]:
    """Yield the output of each of `encoder.layers`. Hugging Face's own `forward` accepts only 30 s."""
    states = functional.gelu(encoder.conv2(functional.gelu(encoder.conv1(features.transpose(1, 2))))).transpose(1, 2)
    states = states + positions[: states.shape[1]]
    for layer in encoder.layers:
        states = layer(states, None)
        yield states
