"""The interface of an open audio track, independent of the decoding library."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from concurrent.futures import Executor

import numpy as np

from auricle.core.errors import InputError
from auricle.core.events import FloatArray
from auricle.core.parallel import prefetch_items

MIN_SAMPLE_RATE, MAX_SAMPLE_RATE = 2_000, 768_000  # Hz
MAX_CHANNELS = 64
MAX_AMPLITUDE = 1e12  # Above floats stored at integer scale, and below values that overflow a spectrum.
BLOCK_SECONDS = 4
MAX_BLOCK_VALUES = 2**19
PREFETCH_BLOCKS = 8


class Track(ABC):
    """Audio at its native sample rate, with all channels. `duration` is the header's value in seconds, if any."""

    def __init__(self, name: str, sample_rate: int, channel_count: int, duration: float | None) -> None:
        if not MIN_SAMPLE_RATE <= sample_rate <= MAX_SAMPLE_RATE:
            limits = f"{MIN_SAMPLE_RATE:,} to {MAX_SAMPLE_RATE:,} Hz"
            raise InputError(f"{name}: the sample rate must be {limits}, got {sample_rate:,} Hz.")
        if not 1 <= channel_count <= MAX_CHANNELS:
            raise InputError(
                f"{name}: the audio must have 1 to {MAX_CHANNELS} channels, got {channel_count:,} channels."
            )
        self.name, self.sample_rate, self.channel_count, self.duration = name, sample_rate, channel_count, duration
        self.block_samples = min(BLOCK_SECONDS * sample_rate, MAX_BLOCK_VALUES // channel_count)
        self.samples_read = 0
        self.damage_message: str | None = None  # Set during decoding: a message about the first data loss.
        self.on_mono_block: Callable[[FloatArray], None] | None = None  # Receives each block of `read_mono_blocks`.
        self.decoding_executor: Executor | None = None  # If set, its one thread decodes ahead of the reader.

    @property
    def seconds_read(self) -> float:
        return self.samples_read / self.sample_rate

    def read_blocks(self) -> Iterator[FloatArray]:
        """Yield all decodable audio as (samples, channels) blocks. A track can be read once."""
        blocks, executor = self._iter_valid_blocks(), self.decoding_executor
        return prefetch_items(blocks, executor, PREFETCH_BLOCKS) if executor else blocks

    def _iter_valid_blocks(self) -> Iterator[FloatArray]:
        for block in self._decode_blocks():
            self.samples_read += len(block)
            if len(block):
                yield _zero_invalid_samples(block)

    def _record_damage(self, seconds: float) -> None:
        if self.damage_message is None:
            self.damage_message = f"{self.name}: damaged or cut short at {seconds:.1f} s. The decodable audio was kept."

    @abstractmethod
    def _decode_blocks(self) -> Iterator[FloatArray]: ...


class ArrayTrack(Track):
    """Float or integer PCM of shape (samples,), (samples, channels) or (channels, samples)."""

    def __init__(self, samples: FloatArray, sample_rate: int) -> None:
        if samples.ndim == 1:
            samples = samples[:, None]
        elif 0 < len(samples) <= MAX_CHANNELS < samples.shape[1]:
            samples = samples.T
        super().__init__("The array", sample_rate, samples.shape[1], len(samples) / max(sample_rate, 1))
        self._samples = samples

    def _decode_blocks(self) -> Iterator[FloatArray]:
        kind, full_scale = self._samples.dtype.kind, 2.0 ** (8 * self._samples.itemsize - 1)
        for start in range(0, len(self._samples), self.block_samples):
            block = np.ascontiguousarray(self._samples[start : start + self.block_samples], np.float32)
            yield block if kind == "f" else block / full_scale - (kind == "u")


def _zero_invalid_samples(block: FloatArray) -> FloatArray:
    """Replace NaN and infinity with zero: one such sample invalidates every score of its window."""
    if block.min() > -MAX_AMPLITUDE and block.max() < MAX_AMPLITUDE:
        return block
    return np.where(np.abs(block) < MAX_AMPLITUDE, block, 0)
