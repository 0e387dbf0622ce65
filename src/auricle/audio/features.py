"""Log-mel features. Detection computes them on numpy arrays and training on tensors, with the same code."""

import math
from functools import cache
from typing import Any, Literal, Self, TypeVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import Field, model_validator

from auricle.core.events import FloatArray
from auricle.core.settings import Settings

SAMPLE_RATE = 16_000  # Hz
MAGNITUDE_FLOOR = 1e-5  # -100 dB
DECIBELS_PER_NEPER = 20 / math.log(10)
KAISER_BETA = 12.0
BLOCK_SAMPLES = 65_536  # Frames are transformed in blocks of this size, which fit in the CPU cache.

Array = TypeVar("Array", bound=Any)


class Features(Settings):
    """Mel magnitudes in dB, on the HTK scale. Frame `i` is centred on samples `i * hop` to `(i + 1) * hop`."""

    window: Literal["hamming", "hann", "bartlett", "blackman", "kaiser"] = "hamming"  # The STFT's window function.
    window_size: int = Field(2048, ge=64, le=16_384)  # The STFT's window length, in samples at 16 kHz.
    hop: int = Field(256, ge=32, le=4096)  # The STFT's hop, in samples.
    mels: int = Field(128, ge=8, le=512)  # The number of mel bins.
    low_hz: float = Field(0, ge=0)  # The lower edge of the mel filters.
    high_hz: float = Field(8000, gt=0, le=SAMPLE_RATE / 2)  # The upper edge of the mel filters.

    @model_validator(mode="after")
    def _check_frequency_range(self) -> Self:
        if self.low_hz >= self.high_hz:
            raise ValueError(f"low_hz ({self.low_hz:g}) must be below high_hz ({self.high_hz:g})")
        return self

    @property
    def padding(self) -> tuple[int, int]:
        """The zero padding (left, right), in samples, that yields one frame per hop."""
        overlap = max(self.window_size - self.hop, 0)
        return overlap // 2, overlap - overlap // 2


@cache
def build_analysis_window(features: Features) -> FloatArray:
    size = features.window_size
    if features.window == "kaiser":
        return np.kaiser(size, KAISER_BETA).astype(np.float32)
    window_functions = {"hamming": np.hamming, "hann": np.hanning, "bartlett": np.bartlett, "blackman": np.blackman}
    return np.asarray(window_functions[features.window](size), np.float32)


@cache
def build_mel_filters(features: Features) -> FloatArray:
    """Return triangular filters evenly spaced on the mel scale, of shape (FFT bins, mels)."""
    bins = np.log1p(np.fft.rfftfreq(features.window_size, 1 / SAMPLE_RATE) / 700)
    low, high = math.log1p(features.low_hz / 700), math.log1p(features.high_hz / 700)
    edges, width = np.linspace(low, high, features.mels + 2, retstep=True)
    return np.asarray((1 - np.abs(bins[:, None] - edges[1:-1]) / width).clip(0), np.float32)


def frames_to_log_mel(frames: Array, window: Array, filters: Array, library: Any) -> Array:
    """Convert (..., window_size) to (..., mels). `library` is the module of the arrays: numpy or torch."""
    # NumPy computes the FFT in single precision, which is twice as fast, only if `norm` scales it.
    magnitudes = abs(library.fft.rfft(frames * window, norm="forward")) @ filters * len(window)
    decibels: Array = DECIBELS_PER_NEPER * library.log(magnitudes.clip(MAGNITUDE_FLOOR))  # Faster than log10.
    return decibels


def compute_log_mel(audio: FloatArray, features: Features) -> FloatArray:
    """Convert (batch, samples) at 16 kHz to (batch, samples // hop, mels)."""
    frame_count = audio.shape[1] // features.hop
    padded = np.pad(audio.astype(np.float32, copy=False), ((0, 0), features.padding))
    frames = sliding_window_view(padded, features.window_size, axis=1)[:, :: features.hop][:, :frame_count]
    return transform_frames(frames, features)


def transform_frames(frames: FloatArray, features: Features) -> FloatArray:
    """Convert (batch, frames, window_size) to (batch, frames, mels)."""
    window, filters = build_analysis_window(features), build_mel_filters(features)
    result = np.empty((*frames.shape[:2], features.mels), np.float32)
    block_frames = BLOCK_SAMPLES // features.window_size
    for clip_frames, clip_result in zip(frames, result, strict=True):
        for start in range(0, len(clip_frames), block_frames):
            clip_result[start : start + block_frames] = frames_to_log_mel(
                clip_frames[start : start + block_frames], window, filters, np
            )
    return result
