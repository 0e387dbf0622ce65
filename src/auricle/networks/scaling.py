"""Normalisation of log-mels, shaped (batch, hops, mels) in dB."""

import math
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

DECIBEL_RANGE = (-50.0, 80.0)  # The official baseline clamps its log-mels to this.
RELATIVE_FLOOR = -60.0  # dB, relative to the window's mean power.
LOCAL_RADIUS_HOPS, LOCAL_MARGIN_DB, MAX_LOCAL_GAIN_DB = 96, 3.0, 35.0
RUNNING_HOPS = 256
RUNNING_FLOOR_DB, MAX_RISE_DB = -56.0, 24.0  # Relative to the running level.

ScalingName = Literal["bin", "bin-range", "clip", "level", "local-level", "running"]


class FittedScaling(nn.Module):
    """Scaling by statistics of the training set."""

    def fit_statistics(self, mels: Tensor) -> None:
        raise NotImplementedError


class BinScaling(FittedScaling):
    """Standardises each mel bin, as the thesis does."""

    def __init__(self, mel_count: int) -> None:
        super().__init__()
        self.mean, self.deviation = nn.Buffer(torch.zeros(mel_count)), nn.Buffer(torch.ones(mel_count))

    def fit_statistics(self, mels: Tensor) -> None:
        self.mean.copy_(mels.mean((0, 1)))
        self.deviation.copy_(mels.std((0, 1)).clamp(min=1))

    def forward(self, mels: Tensor) -> Tensor:
        return (mels - self.mean) / self.deviation


class BinRangeScaling(FittedScaling):
    """Maps the range of each mel bin to [0, 1], as FDY-CRNN does.

    Its authors take the range over each batch. A fixed range keeps a clip's scores independent of its batch.
    """

    def __init__(self, mel_count: int) -> None:
        super().__init__()
        self.minimum, self.range = nn.Buffer(torch.zeros(mel_count)), nn.Buffer(torch.ones(mel_count))

    def fit_statistics(self, mels: Tensor) -> None:
        minimum, maximum = mels.clamp(*DECIBEL_RANGE).flatten(0, 1).aminmax(dim=0)
        self.minimum.copy_(minimum)
        self.range.copy_((maximum - minimum).clamp(min=1))

    def forward(self, mels: Tensor) -> Tensor:
        return (mels.clamp(*DECIBEL_RANGE) - self.minimum) / self.range


class ClipScaling(nn.Module):
    """Maps the range of each clip to [0, 1], as the official baseline does."""

    def forward(self, mels: Tensor) -> Tensor:
        mels = mels.clamp(*DECIBEL_RANGE)
        minimum, maximum = mels.amin((1, 2), keepdim=True), mels.amax((1, 2), keepdim=True)
        return (mels - minimum) / (maximum - minimum + 1e-8)


class LevelScaling(nn.Module):
    """Subtracts the level of the window's mean power, which makes the output invariant to gain."""

    def forward(self, mels: Tensor) -> Tensor:
        log_power = mels * (math.log(10) / 10)
        level = log_power.exp().mean((1, 2), keepdim=True).log() * (10 / math.log(10))
        return (mels - level).clamp(min=RELATIVE_FLOOR) / 20 + 1


class LocalLevelScaling(LevelScaling):
    """First amplifies the quiet parts of the window, so that a loud sound elsewhere in it does not mask them."""

    def forward(self, mels: Tensor) -> Tensor:
        powers = (mels * (math.log(10) / 10)).exp().mean(2).unsqueeze(1)
        ratios = powers.mean(2, keepdim=True) / _compute_moving_average(powers, LOCAL_RADIUS_HOPS)
        gains = (ratios.log() * (10 / math.log(10)) - LOCAL_MARGIN_DB).clamp(0, MAX_LOCAL_GAIN_DB)
        return super().forward(mels + _compute_moving_average(gains, LOCAL_RADIUS_HOPS // 2).transpose(1, 2))


class RunningLevelScaling(nn.Module):
    """Levels relative to a causal moving average, so that neither the gain nor a distant loud sound matters.

    The average is over the fourth root of power, which a brief loud sound hardly moves.
    """

    def forward(self, mels: Tensor) -> Tensor:
        roots = (mels * (math.log(10) / 10)).exp().mean(2).pow(0.25).unsqueeze(1)
        history = functional.pad(torch.cat([roots, torch.ones_like(roots)], 1), (RUNNING_HOPS, 0))
        totals = history.double().cumsum(2) if history.is_cpu else history.float().cumsum(2)  # MPS has no float64.
        sums, counts = (totals[..., RUNNING_HOPS:] - totals[..., :-RUNNING_HOPS]).to(mels.dtype).split(1, 1)
        levels = torch.maximum(sums / counts, roots * 10 ** (-MAX_RISE_DB / 40)).log() * (40 / math.log(10))
        return (mels - levels.transpose(1, 2)).clamp(min=RUNNING_FLOOR_DB) / 20 + 1


def _compute_moving_average(values: Tensor, radius: int) -> Tensor:
    return functional.avg_pool1d(values, 2 * radius + 1, 1, radius, count_include_pad=False)


def build_scaling(name: ScalingName, mel_count: int) -> nn.Module:
    return {
        "bin": BinScaling(mel_count),
        "bin-range": BinRangeScaling(mel_count),
        "clip": ClipScaling(),
        "level": LevelScaling(),
        "local-level": LocalLevelScaling(),
        "running": RunningLevelScaling(),
    }[name]
