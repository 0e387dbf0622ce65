"""Streaming conversion from any sample rate and channel count to mono at 16 kHz."""

from collections.abc import Iterable, Iterator

import numpy as np
import soxr

from auricle.audio.features import SAMPLE_RATE
from auricle.core.errors import InputError, UsageError
from auricle.core.events import FloatArray

MIN_INVERSION_GAIN = 1.5  # Polarities change only if that multiplies the power of the mix by this factor.
INVERTED_WEIGHT = -1 / 3  # With -1, an inverted channel would cancel sounds that are in phase.
COVARIANCE_TIME_CONSTANT = 1.0  # Seconds.
MAX_LAG_SECONDS = 0.001
MIN_DIFFERENCE_COUNT, MAX_DIFFERENCES_PER_BLOCK = 256, 4096
CROSSFADE_SECONDS = 0.05


class Downmixer:
    """Selects `channel` (1-based), or averages all channels and inverts those that would cancel the others."""

    def __init__(self, sample_rate: int, channel_count: int, channel: int | None = None) -> None:
        check_channel(channel)
        if channel is not None and channel > channel_count:
            raise InputError(f"There is no channel {channel}: the audio has {channel_count}.")
        self._sample_rate = sample_rate
        self._channel = 1 if channel_count == 1 else channel
        self._polarities = np.ones(channel_count)
        self._weights = np.full(channel_count, 1 / channel_count, np.float32)
        self._covariance = np.zeros((channel_count, channel_count))
        self._difference_count = 0

    def push(self, block: FloatArray) -> FloatArray:
        """Convert (samples, channels) to (samples,)."""
        if self._channel is not None or not len(block):
            return np.ascontiguousarray(block[:, (self._channel or 1) - 1])
        previous_weights, had_signal = self._weights, self._covariance.any()
        self._update_covariance(block)
        self._update_weights()
        mono = block @ self._weights
        if self._weights is not previous_weights and had_signal:  # A step in the weights would cause a click.
            fade = np.linspace(1, 0, min(len(block), int(CROSSFADE_SECONDS * self._sample_rate)), dtype=np.float32)
            mono[: len(fade)] += fade * (block[: len(fade)] @ (previous_weights - self._weights))
        return mono

    def _update_covariance(self, block: FloatArray) -> None:
        # Differences over a range of lags suppress DC and hum, without emphasising hiss as a single short lag does.
        indices = np.arange(0, len(block), len(block) // MAX_DIFFERENCES_PER_BLOCK + 1)
        lags = 1 + np.arange(len(indices)) % round(MAX_LAG_SECONDS * self._sample_rate + 1)
        differences = block.take(indices + lags, axis=0, mode="clip") - block.take(indices, axis=0)
        self._covariance *= np.exp(-len(block) / self._sample_rate / COVARIANCE_TIME_CONSTANT)
        self._covariance += differences.T @ differences
        self._difference_count += len(indices)

    def _update_weights(self) -> None:
        polarities = np.where(self._covariance[self._covariance.diagonal().argmax()] < 0, -1.0, 1.0)
        power, current_power = (abs(signs @ self._covariance @ signs) for signs in (polarities, self._polarities))
        if power > MIN_INVERSION_GAIN * current_power and self._difference_count >= MIN_DIFFERENCE_COUNT:
            self._polarities = polarities * polarities[0]
            weights = np.where(self._polarities < 0, INVERTED_WEIGHT, 1)
            self._weights = (weights / np.abs(weights).sum()).astype(np.float32)


class MonoConverter:
    """Downmixes and resamples. Call `push` with each (samples, channels) block, then `finish`."""

    def __init__(self, sample_rate: int, channel_count: int, channel: int | None = None) -> None:
        self._downmixer = Downmixer(sample_rate, channel_count, channel)
        self._resampler = None if sample_rate == SAMPLE_RATE else soxr.ResampleStream(sample_rate, SAMPLE_RATE, 1)
        self._dc_offset: float | None = None

    def convert_blocks(self, blocks: Iterable[FloatArray]) -> Iterator[FloatArray]:
        yield from map(self.push, blocks)
        yield self.finish()

    def push(self, block: FloatArray) -> FloatArray:
        mono = self._downmixer.push(block)
        if self._resampler is None or not len(mono):
            return mono
        if self._dc_offset is None:
            self._dc_offset = float(mono.mean())
        # The resampler pads both ends with zeros, which would turn a DC offset into two clicks.
        resampled: FloatArray = self._resampler.resample_chunk(mono - self._dc_offset) + self._dc_offset
        return resampled

    def finish(self) -> FloatArray:
        empty_block = np.empty(0, np.float32)
        if self._resampler is None or self._dc_offset is None:
            return empty_block
        remainder: FloatArray = self._resampler.resample_chunk(empty_block, last=True) + self._dc_offset
        return remainder


def check_channel(channel: int | None) -> None:
    if channel is not None and channel < 1:
        raise UsageError(f"channel must be >= 1, got {channel}.")
