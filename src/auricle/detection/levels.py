"""Sound levels of 16 kHz audio, in dB relative to a full-scale square wave (dBFS)."""

import math
from array import array

import numpy as np

from auricle.audio.features import SAMPLE_RATE
from auricle.core.events import FloatArray

FLOOR_DBFS = -120.0
FRAME_SAMPLES = SAMPLE_RATE // 8  # 125 ms, the "fast" time constant of sound level meters.
FRAMES_PER_SECOND = SAMPLE_RATE / FRAME_SAMPLES


def compute_level_dbfs(samples: FloatArray) -> float:
    """Return the RMS level of `samples`, excluding any DC offset."""
    return _convert_to_dbfs(float(samples.var()))


class LevelMeter:
    """Stores the level of each frame of a stream, for the last `history_seconds` or else for all of it.

    `start_position` is the time of the first sample, in the seconds of the events.
    """

    def __init__(self, history_seconds: float | None = None, start_position: float = 0.0) -> None:
        self._start_position = start_position
        self._max_frame_count = None if history_seconds is None else math.ceil(history_seconds * FRAMES_PER_SECOND)
        self._powers = array("f")
        self._first_frame = 0
        self._partial_frame: FloatArray = np.empty(0, np.float32)

    def push_samples(self, samples: FloatArray) -> None:
        if self._max_frame_count and (excess := len(self._powers) - self._max_frame_count) > 0:
            del self._powers[:excess]
            self._first_frame += excess
        samples = np.concatenate([self._partial_frame, samples])
        end = len(samples) - len(samples) % FRAME_SAMPLES
        frames = samples[:end].reshape(-1, FRAME_SAMPLES)
        frames -= np.einsum("ij->i", frames)[:, None] / FRAME_SAMPLES  # Several times as fast as `var`.
        self._powers.extend((np.vecdot(frames, frames) / FRAME_SAMPLES).tolist())
        self._partial_frame = samples[end:].copy()

    def get_max_level(self, onset: float, offset: float) -> float:
        """Return the highest level of the stored frames that overlap the interval, in seconds."""
        start = max(math.floor((onset - self._start_position) * FRAMES_PER_SECOND) - self._first_frame, 0)
        stop = max(math.ceil((offset - self._start_position) * FRAMES_PER_SECOND) - self._first_frame, 0)
        power = max(self._powers[start:stop], default=0.0)
        if stop > len(self._powers) and len(self._partial_frame):
            power = max(power, float(self._partial_frame.var()))
        return _convert_to_dbfs(power)


def _convert_to_dbfs(power: float) -> float:
    return max(10 * math.log10(power), FLOOR_DBFS) if power > 0 else FLOOR_DBFS
