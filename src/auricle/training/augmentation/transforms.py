"""Random transforms of a batch, sampled per clip from torch's generator without synchronising the host.

`mels` are (batch, hops, mels) in dB. Functions with `spans` or `shifts` accept any tensor whose second dimension is
time, so that audio, features and frame labels are transformed consistently.
"""

import math

import torch
from torch import Tensor

from auricle.audio.features import Features

Range = tuple[float, float]

NEPERS_PER_DECIBEL = math.log(10) / 20
MEL_BREAK_HZ = 700.0


def sample_uniform(bounds: Range, *shape: int, device: torch.device) -> Tensor:
    return torch.empty(shape, device=device).uniform_(*bounds)


def sample_bernoulli_mask(probability: float, clip_count: int, device: torch.device) -> Tensor:
    return torch.rand(clip_count, device=device) < probability


def sample_signed_uniform(bounds: Range, probability: float, clip_count: int, device: torch.device) -> Tensor:
    """Return per clip, with `probability`, a magnitude within `bounds` with a random sign; otherwise zero."""
    signs = torch.where(sample_bernoulli_mask(0.5, clip_count, device), 1, -1)
    magnitudes = sample_uniform(bounds, clip_count, device=device)
    return magnitudes * signs * sample_bernoulli_mask(probability, clip_count, device)


def sample_shifts(clip_count: int, frame_count: int, std_frames: float, device: torch.device) -> Tensor:
    """Return normally distributed whole-frame shifts, as fractions of the clip length."""
    return (torch.randn(clip_count, device=device) * std_frames).round().double() % frame_count / frame_count


def shift_time(values: Tensor, shifts: Tensor) -> Tensor:
    """Delay each clip circularly by its fraction in `shifts`."""
    length = values.shape[1]
    source_positions = (torch.arange(length, device=values.device) - (shifts[:, None] * length).round().long()) % length
    return values.gather(1, expand_trailing_dims(source_positions, values).expand_as(values))


def sample_spans(clip_count: int, frame_count: int, fraction_range: Range, device: torch.device) -> Tensor:
    """Return a (clips, frames) mask of one span per clip, whose relative length is within `fraction_range`."""
    lengths = (sample_uniform(fraction_range, clip_count, 1, device=device) * frame_count).round()
    starts = (torch.rand(clip_count, 1, device=device) * (frame_count - lengths + 1)).floor()
    positions = torch.arange(frame_count, device=device)
    return (positions >= starts) & (positions < starts + lengths)


def mask_time(values: Tensor, spans: Tensor, fill: Tensor | float) -> Tensor:
    """Put `fill` where `spans` is true. The length of `values` is a multiple of that of `spans`."""
    mask = spans[:, :, None].expand(-1, -1, values.shape[1] // spans.shape[1]).flatten(1)
    return torch.where(expand_trailing_dims(mask, values), fill, values)


def mask_frequencies(mels: Tensor, fraction_range: Range) -> Tensor:
    """Set one band of each clip to the clip's mean."""
    bands = sample_spans(len(mels), mels.shape[2], fraction_range, mels.device)
    return torch.where(bands[:, None], mels.mean((1, 2), keepdim=True), mels)


def apply_filter_augment(mels: Tensor, bands: tuple[int, int] = (2, 5), decibels: Range = (-4.5, 6)) -> Tensor:
    """FilterAugment (Nam et al., 2022): split the spectrum into bands, and apply a random gain to each."""
    clip_count, bins, device = len(mels), mels.shape[2], mels.device
    counts = torch.randint(bands[0], bands[1] + 1, (clip_count, 1), device=device)
    edges = torch.randint(1, bins, (clip_count, bands[1]), device=device)
    edges = torch.where(torch.arange(1, bands[1] + 1, device=device) < counts, edges, bins)
    band_of_bin = (torch.arange(bins, device=device)[:, None] >= edges[:, None]).sum(2)
    return mels + sample_uniform(decibels, clip_count, bands[1], device=device).gather(1, band_of_bin)[:, None]


def shift_pitch(mels: Tensor, semitones: Tensor, features: Features) -> Tensor:
    """Shift each clip by its `semitones` without changing its tempo, by interpolating along the mel axis."""
    low, high = (math.log1p(hertz / MEL_BREAK_HZ) for hertz in (features.low_hz, features.high_hz))
    centres = torch.linspace(low, high, features.mels + 2, device=mels.device)[1:-1]
    source_positions = (centres.expm1() * 2 ** (-semitones[:, None, None] / 12)).log1p()
    source_bins = ((source_positions - low) / (high - low) * (features.mels + 1) - 1).clamp(0, features.mels - 1)
    lower, upper = (mels.gather(2, index.long().expand_as(mels)) for index in (source_bins.floor(), source_bins.ceil()))
    return lower.lerp(upper, source_bins.frac())


def add_gaussian_noise(values: Tensor, snr: Range) -> Tensor:
    """Add noise `snr` dB below the standard deviation of each clip's (hops, mels) values."""
    ratios = 10 ** (-sample_uniform(snr, len(values), 1, 1, device=values.device) / 20)
    return values + torch.randn_like(values) * (values.std((1, 2), keepdim=True) * ratios)


def apply_mixup(mels: Tensor, partners: Tensor, weight: float) -> Tensor:
    """Mix the magnitudes of each clip, scaled by `weight`, with those of the clip at its index in `partners`."""
    magnitudes = (mels * NEPERS_PER_DECIBEL).exp()
    return magnitudes[partners].lerp(magnitudes, weight).log() / NEPERS_PER_DECIBEL


def sample_disjoint_pairs(tags: Tensor, probability: float) -> tuple[Tensor, Tensor]:
    """Return per row of (clips, classes) the index of a row with disjoint classes, and whether to mix them."""
    clip_count, device = len(tags), tags.device
    is_disjoint = ((tags[:, None] * tags).sum(2) == 0) & ~torch.eye(clip_count, dtype=torch.bool, device=device)
    priorities, partners = (is_disjoint * sample_uniform((1, 2), clip_count, clip_count, device=device)).max(1)
    return partners, (priorities > 0) & sample_bernoulli_mask(probability, clip_count, device)


def expand_trailing_dims(tensor: Tensor, values: Tensor) -> Tensor:
    """View (batch, time) so that it broadcasts over `values`."""
    return tensor.view(*tensor.shape, *[1] * (values.ndim - 2))
