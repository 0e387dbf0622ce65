"""The time-frequency grid on which masks are estimated at 16 kHz, and applied at a recording's own sample rate.

Frame `i` is centred on `i * HOP` samples at 16 kHz. Bands are single bins up to 2 kHz, where most sounds have their
energy and their harmonics, and wider above.
"""

import math
from functools import cache, lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from auricle.audio.features import SAMPLE_RATE
from auricle.core.events import FloatArray

HOP_SAMPLES = 256  # Samples at 16 kHz.
FFT_SIZE = 2 * HOP_SAMPLES
BAND_COUNT = 128
FRAME_STRIDE = 4  # A class separator takes a multiple of this many frames.
BAND_OF_BIN = np.repeat(np.arange(BAND_COUNT), [1] * 64 + [2] * 32 + [4] * 31 + [5])
BIN_HZ = SAMPLE_RATE / FFT_SIZE
HIGH_BANDS = slice(BAND_OF_BIN[round(5000 / BIN_HZ)], BAND_COUNT)  # These bands set the mask above 8 kHz.
BLOCK_FRAMES = 64  # Fits in the CPU cache.


@cache
def create_sqrt_hann_window(size: int) -> FloatArray:
    return np.sin(np.pi * (np.arange(size) + 0.5) / size).astype(np.float32)


@cache
def create_band_matrix() -> FloatArray:
    """Return the matrix (bins, bands) that sums each band's bins."""
    return np.eye(BAND_COUNT, dtype=np.float32)[BAND_OF_BIN]


def compute_band_power(audio: FloatArray) -> FloatArray:
    """Map (..., samples) at 16 kHz to power (..., frames, bands). Every sample is covered by two frames."""
    padded = np.pad(audio, [(0, 0)] * (audio.ndim - 1) + [(HOP_SAMPLES, HOP_SAMPLES + -audio.shape[-1] % HOP_SAMPLES)])
    frames = sliding_window_view(padded, FFT_SIZE, axis=-1)[..., ::HOP_SAMPLES, :]
    power: FloatArray = (
        np.square(np.abs(np.fft.rfft(frames * create_sqrt_hann_window(FFT_SIZE), norm="ortho"))) @ create_band_matrix()
    )
    return power


def apply_masks(audio: FloatArray, rate: int, masks: FloatArray, power: FloatArray) -> FloatArray:
    """Apply masks (stems, frames, bands) to every channel of (samples, channels), as (stems, samples, channels).

    The mask above 8 kHz is the mean mask of `HIGH_BANDS`, weighted by `power` (frames, bands).
    """
    starts, window, window_sum = _build_frame_grid(rate, masks.shape[1])
    size = len(window)
    high_mask = np.einsum("sfb,fb->sf", masks[..., HIGH_BANDS], power[:, HIGH_BANDS]) / (
        power[:, HIGH_BANDS].sum(1) + 1e-30
    )
    masks = np.concatenate([masks, high_mask[..., None]], axis=-1, dtype=np.float32)
    nearest_bins = np.rint(np.fft.rfftfreq(size, 1 / rate) / BIN_HZ).astype(int)
    bands = np.append(BAND_OF_BIN, BAND_COUNT).take(nearest_bins, mode="clip").repeat(2)  # Real and imaginary.
    padded = np.pad(audio.T, [(0, 0), (size // 2, len(window_sum) - len(audio) - size // 2)])
    stems = np.zeros((len(masks), *padded.shape), np.float32)
    for block_start in range(0, len(starts), BLOCK_FRAMES):
        block = slice(block_start, block_start + BLOCK_FRAMES)
        windowed = np.multiply(sliding_window_view(padded, size, axis=1)[:, starts[block]], window, order="C")
        bins = np.fft.rfft(windowed, norm="ortho")
        for stem, mask in zip(stems, masks[:, block], strict=True):
            # A product of real and complex arrays would convert the mask to complex numbers.
            masked_bins = (bins.view(bins.real.dtype) * mask.take(bands, axis=-1)).view(bins.dtype)
            frames = np.fft.irfft(masked_bins, norm="ortho")
            frames *= window
            _overlap_add(stem, frames, starts[block])
    unpadded = slice(size // 2, size // 2 + len(audio))
    interleaved = np.empty((len(stems), *audio.shape), np.float32)
    for channel in range(audio.shape[1]):  # A transposed copy would loop over the channels for each sample.
        np.divide(stems[:, channel, unpadded], window_sum[unpadded], out=interleaved[..., channel])
    return interleaved


@lru_cache(maxsize=2)
def _build_frame_grid(rate: int, frame_count: int) -> tuple[list[int], FloatArray, FloatArray]:
    """Return the frame starts at `rate`, the analysis window, and the overlap-added squared window."""
    hop = HOP_SAMPLES * rate / SAMPLE_RATE
    starts = [round(frame * hop) for frame in range(frame_count)]
    window = create_sqrt_hann_window(32 * math.ceil(hop / 16))  # Rounded up to a fast FFT size.
    window_sum = np.zeros(starts[-1] + len(window), np.float32)
    _overlap_add(window_sum, np.broadcast_to(window**2, (frame_count, len(window))), starts)
    return starts, window, window_sum


def _overlap_add(total: FloatArray, frames: FloatArray, starts: list[int]) -> None:
    size = frames.shape[-1]
    if starts == list(range(starts[0], starts[-1] + 1, size // 2)):  # Every second frame is contiguous with the next.
        for offset, start in enumerate(starts[:2]):
            subset = frames[..., offset::2, :]
            total[..., start : start + subset.shape[-2] * size].reshape(subset.shape)[:] += subset
        return
    for start, frame in zip(starts, np.moveaxis(frames, -2, 0), strict=True):
        total[..., start : start + size] += frame
