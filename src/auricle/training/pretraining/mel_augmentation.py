"""Augmentation of log-mel features that leaves their labels valid, applied anew whenever a scene is reused."""

import torch
from torch import Tensor
from torch.nn import functional

from auricle.networks.functional import mask_random_band

EQUALIZER_POINTS, EQUALIZER_DB = 6, 2.0
BURST_PROBABILITY = 0.1
MASK_PROBABILITY = 0.5


def augment_mels(mels: Tensor) -> Tensor:
    """Equalize (batch, hops, mels) in dB, amplify the loudest moment of some items by 10 to 45 dB, and mask a band."""
    batch_size, hop_count, mel_count = mels.shape
    device = mels.device
    curve = torch.randn(batch_size, 1, EQUALIZER_POINTS, device=device) * EQUALIZER_DB
    burst_draw, gain, half_width, delay, mask_draw = torch.rand(5, batch_size, 1, 1, device=device)
    center = mels.amax(2, keepdim=True).argmax(1, keepdim=True) + 8 * delay
    distance = (torch.arange(hop_count, device=device)[:, None] - center).abs()
    burst = (burst_draw < BURST_PROBABILITY) * (10 + 35 * gain) * ((8 + 25 * half_width - distance) / 6).clamp(0, 1)
    mels = mels + functional.interpolate(curve, mel_count, mode="linear") + burst
    return mask_random_band(mels, mask_draw < MASK_PROBABILITY)
