"""Simulation of different recording devices, for a batch of waveforms."""

import torch
from torch import Tensor
from torch.nn import functional

from auricle.audio.features import SAMPLE_RATE
from auricle.training.augmentation.transforms import sample_bernoulli_mask, sample_uniform

CURVE_POINTS = 12
OCTAVES = 8  # The curve's points are spaced evenly over this many octaves below the Nyquist frequency.


def simulate_microphones(audio: Tensor, decibels: float) -> Tensor:
    """Apply to (batch, samples) a response within ±`decibels` and, at random, clipping, band limits and noise."""
    clip_count, device = len(audio), audio.device

    def sample_parameter(probability: float, bounds: tuple[float, float], default: float) -> Tensor:
        mask = sample_bernoulli_mask(probability, clip_count, device)
        return torch.where(mask, sample_uniform(bounds, clip_count, device=device), default)[:, None]

    drive = sample_parameter(0.1, (1, 5), 0.01) / audio.abs().amax(1, keepdim=True).clamp(min=1e-9)
    spectrum = torch.fft.rfft((audio * drive).tanh() / drive)
    frequencies = torch.linspace(1, SAMPLE_RATE / 2, spectrum.shape[1], device=device)
    curve = functional.interpolate(
        sample_uniform((-decibels, decibels), clip_count, 1, CURVE_POINTS, device=device), 256, mode="linear"
    )
    curve_positions = ((frequencies / frequencies[-1]).log2() / OCTAVES + 1).clamp(min=0) * 255
    response = 10 ** (curve[:, 0, curve_positions.long()] / 20)
    response = response * (1 + (sample_parameter(0.3, (50, 400), 1) / frequencies) ** 4).rsqrt()
    response = response * ((sample_parameter(0.2, (3400, 7900), 20_000) - frequencies) / 50).sigmoid()
    audio = torch.fft.irfft(spectrum * response, audio.shape[1])
    noise = torch.randn_like(audio) * audio.std(1, keepdim=True)
    return audio + noise * 10 ** (sample_parameter(0.4, (-65, -25), -200) / 20)
