"""Detector outputs: frame scores, and the events decoded from them. Times are in seconds."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.floating[Any]]


@dataclass(frozen=True, slots=True)
class Event:
    """One occurrence of a sound class."""

    label: str
    onset: float
    offset: float
    score: float = 1.0

    @property
    def duration(self) -> float:
        return self.offset - self.onset


@dataclass(frozen=True, slots=True)
class FrameScores:
    """A score for each class in consecutive frames: `values` (frames, classes) between `edges` (frames + 1,)."""

    classes: tuple[str, ...]
    edges: FloatArray
    values: FloatArray


def find_runs(active: NDArray[np.bool_]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the start and stop (exclusive) indices of each run of true values."""
    padded = np.zeros(len(active) + 2, np.bool_)  # On short inputs, `np.diff` with padding is several times slower.
    padded[1:-1] = active
    changes = (padded[1:] != padded[:-1]).nonzero()[0]
    return changes[::2], changes[1::2]
