"""A spectrogram of bounded size for audio of any length. Columns are max-pooled, so short sounds stay visible."""

import numpy as np

from auricle.audio.features import SAMPLE_RATE, Features, compute_log_mel
from auricle.core.events import FloatArray
from auricle.report.timeline import ByteArray, accumulate_maxima

LOW_HZ, HIGH_HZ = 40, 8000
MEL_COUNT = 80
WINDOW_SAMPLES = 512
MIN_HOP_SAMPLES = 128
MIN_DB, STEPS_PER_DB = -100, 1.5  # Quantization of a level to one byte.
MIN_RANGE_DB, MAX_RANGE_DB = 45, 75  # Limits of the dynamic range that the colormap spans.
TICKS_HZ = (250, 1000, 4000)
GRADIENT = ((9, 11, 26), (29, 24, 72), (88, 36, 118), (168, 54, 112), (234, 104, 78), (252, 186, 98), (255, 249, 214))


class Spectrogram:
    """Receives audio block by block, and keeps at most about `max_columns` columns."""

    def __init__(self, duration: float, max_columns: int) -> None:
        column_samples = max(duration * SAMPLE_RATE / max_columns, MIN_HOP_SAMPLES)
        hop = int(min(column_samples, WINDOW_SAMPLES))
        self.column_seconds = column_samples / SAMPLE_RATE
        self._features = Features(window="hann", window_size=WINDOW_SAMPLES, hop=hop, mels=MEL_COUNT, low_hz=LOW_HZ)
        self._levels = np.zeros((int(np.ceil(duration / self.column_seconds)), MEL_COUNT), np.uint8)

    def add_block(self, start_seconds: float, block: FloatArray) -> None:
        hop = self._features.hop
        # Zero padding would show as a click between blocks.
        padded = np.pad(block, (2 * hop, 3 * hop - 1), mode="reflect")
        decibels = compute_log_mel(padded[None], self._features)[0, 2:-2]
        levels = ((decibels - MIN_DB) * STEPS_PER_DB).clip(0, 255).astype(np.uint8)
        centers = start_seconds + (np.arange(len(levels)) + 0.5) * hop / SAMPLE_RATE
        accumulate_maxima(self._levels, centers / self.column_seconds, levels)

    def compute_color_indices(self, pool_size: int = 1) -> ByteArray:
        """Return indices into `build_colormap()`, as (mels, columns / pool_size) with the highest frequency first."""
        padded = np.pad(self._levels, ((0, -len(self._levels) % pool_size), (0, 0)))
        levels = padded.reshape(-1, pool_size, MEL_COUNT).max(axis=1)
        sample = levels[:: len(levels) // 4096 + 1]
        # Gaps and digital silence are excluded, or they would set the lower end of the range.
        low, high = np.percentile(sample[sample > 0] if sample.any() else sample, [10, 99.9])
        level_range = np.clip(high - low, MIN_RANGE_DB * STEPS_PER_DB, MAX_RANGE_DB * STEPS_PER_DB)
        top = max(high, low + MIN_RANGE_DB * STEPS_PER_DB)
        lookup_table = np.interp(np.arange(256), [top - level_range, top], [0, 255]).astype(np.uint8)
        indices: ByteArray = lookup_table[levels]
        return indices.T[::-1]


def build_colormap() -> ByteArray:
    """Return (256, 3) RGB values, from the lowest level to the highest."""
    stops = np.linspace(0, 255, len(GRADIENT))
    channels = [np.interp(np.arange(256), stops, channel) for channel in np.transpose(GRADIENT)]
    return np.stack(channels, axis=1).astype(np.uint8)


def compute_frequency_ticks() -> dict[str, float]:
    """Map the labels of the frequency axis to their heights, from 0 (bottom) to 1."""
    low, high, *tick_mels = np.log1p(np.array([LOW_HZ, HIGH_HZ, *TICKS_HZ]) / 700)
    labels = [f"{hz // 1000} kHz" if hz >= 1000 else f"{hz} Hz" for hz in TICKS_HZ]
    return {label: float((mel - low) / (high - low)) for label, mel in zip(labels, tick_mels, strict=True)}
