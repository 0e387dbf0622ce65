"""Overlapping windows over a recording at its own sample rate, and overlap-add of their stems."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from auricle.audio import MonoConverter, Track
from auricle.core.events import FloatArray

OVERLAP_RATIO = 0.1

Stems = dict[str, FloatArray]


@dataclass(frozen=True, slots=True)
class Window:
    """`audio` (samples, channels), and its overlap in samples with the previous and the next window."""

    audio: FloatArray
    rate: int
    left_overlap: int
    right_overlap: int

    def to_mono(self) -> FloatArray:
        """Return (samples,) at 16 kHz."""
        converter = MonoConverter(self.rate, self.audio.shape[1])
        return np.concatenate([converter.push(self.audio), converter.finish()])


def split_track(track: Track, window_seconds: float) -> Iterator[Window]:
    """Yield at least one window. The last is 0.5 to 1.5 times `window_seconds` long, so that it has enough context."""
    length = round(window_seconds * track.sample_rate)
    overlap, left_overlap = round(OVERLAP_RATIO * length), 0
    pending = [np.empty((0, track.channel_count), np.float32)]
    for block in track.read_blocks():
        pending.append(block)
        while sum(map(len, pending)) >= 1.5 * length:
            audio = np.concatenate(pending)
            yield Window(audio[:length], track.sample_rate, left_overlap, overlap)
            pending, left_overlap = [audio[length - overlap :]], overlap
    yield Window(np.concatenate(pending), track.sample_rate, left_overlap, 0)


class OverlapAdder:
    """Crossfades the stems of consecutive windows. A stem that is missing from a window is zero there."""

    def __init__(self) -> None:
        self._tails: Stems = {}

    def push(self, window: Window, stems: Stems) -> Stems:
        """Return the next complete block of each stem of this window or the last. `stems` is modified in place."""
        ending_names, overlap = self._tails.keys() - stems.keys(), window.left_overlap
        stems = {name: np.zeros_like(window.audio) for name in ending_names} | stems
        fade_in = np.sin(np.linspace(0, np.pi / 2, overlap, dtype=np.float32))[:, None] ** 2
        for name, stem in stems.items():
            stem[:overlap] = fade_in * stem[:overlap] + (1 - fade_in) * self._tails.get(name, 0)
        end = len(window.audio) - window.right_overlap
        self._tails = {name: stem[end:] for name, stem in stems.items() if name not in ending_names}
        return {name: stem[:end] for name, stem in stems.items()}
