"""The segment-based macro-averaged partial AUC (mpAUC) of DCASE 2024, as sed_scores_eval computes it.

A segment's score is the maximum of the frames that overlap it, and the segment is positive if a reference event
overlaps it. The ROC curve is a step function. Its area up to `max_fpr` is divided by `max_fpr`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from auricle.core.errors import InputError
from auricle.core.events import FloatArray, FrameScores
from auricle.metrics.candidates import ScoreTracks
from auricle.metrics.fscores import compute_mean
from auricle.metrics.timeline import (
    RECORDING_TICKS,
    Bools,
    Events,
    Ints,
    ReferenceIndex,
    Spans,
    expand_ranges,
    to_ticks,
)

MAX_SEGMENTS = 20_000_000
MAX_SEGMENTS_BY_CLASSES = 500_000_000


class SegmentGrid:
    """Consecutive segments of `size` ticks that cover `durations`, the length of each recording in ticks."""

    def __init__(self, tracks: ScoreTracks, durations: Ints, size: int) -> None:
        recording_indices, segment_indices = expand_ranges(np.zeros_like(durations), -(-durations // size))
        onsets = recording_indices * RECORDING_TICKS + segment_indices * size
        self.spans = Spans(onsets, onsets + size)
        starts = np.searchsorted(tracks.edges, onsets, "right") - 1
        stops = np.searchsorted(tracks.edges, onsets + size).clip(max=len(tracks.edges) - 1)
        self._frame_bounds = np.column_stack([starts, stops]).ravel()

    def compute_peaks(self, scores: FloatArray) -> FloatArray:
        """Return the maximum of a row of `ScoreTracks` in each segment; -inf in a segment without frames."""
        return np.maximum.reduceat(scores, self._frame_bounds)[::2]

    def compute_targets(self, reference: Spans) -> Bools:
        return reference.measure_overlap(self.spans) > 0


@dataclass(frozen=True)
class PartialAuc:
    """The partial area under each class's ROC curve."""

    ranks: dict[str, NDArray[np.int32]]  # By class, (segments,): 0 for the highest score; -1 for no score.
    targets: dict[str, Bools]  # By class, (segments,).
    recording_indices: Ints  # (segments,)
    weights: FloatArray  # (recordings,)
    max_fpr: float

    @cached_property
    def per_class(self) -> dict[str, float]:
        weights = self.weights[self.recording_indices]
        return {label: self._compute_area(label, weights) for label in self.ranks if weights @ self.targets[label]}

    @property
    def value(self) -> float:
        return compute_mean(self.per_class.values())

    def as_dict(self) -> dict[str, Any]:
        return {"max_fpr": self.max_fpr, "per_class": self.per_class}

    def weight_recordings(self, weights: FloatArray) -> "PartialAuc":
        return replace(self, weights=weights)

    def _compute_area(self, label: str, weights: FloatArray) -> float:
        ranks, targets = self.ranks[label] + 1, self.targets[label]
        positives, negatives = np.bincount(ranks, weights * targets), np.bincount(ranks, weights * ~targets)
        fpr = negatives[1:].cumsum() / max(negatives.sum(), 1)
        # The recall gained at a threshold adds a rectangle from that threshold's FPR to `max_fpr`.
        return float(positives[1:] @ np.maximum(1 - fpr / self.max_fpr, 0) / positives.sum())


def segment_mpauc(
    reference: Events,
    scores: Mapping[str, FrameScores],
    durations: Mapping[str, float] | None = None,
    seconds: float = 1.0,
    max_fpr: float = 0.1,
) -> PartialAuc:
    """Without an entry in `durations`, a recording ends at the later of its last frame and last event."""
    index = ReferenceIndex(reference)
    tracks = ScoreTracks(index, scores)
    ends = {name: max((event.offset for event in events), default=0.0) for name, events in reference.items()}
    ends |= {name: max(ends[name], float(frames.edges[-1])) for name, frames in scores.items()}
    ends |= durations or {}
    segment_count = int(sum(ends[name] for name in reference) / seconds)
    if segment_count > MAX_SEGMENTS or segment_count * len(index.spans) > MAX_SEGMENTS_BY_CLASSES:
        raise InputError(
            f"{segment_count:,} segments of {seconds:g} s exceed the limit of {MAX_SEGMENTS:,} segments, or of "
            f"{MAX_SEGMENTS_BY_CLASSES:,} for classes times segments. Check that the times are in seconds."
        )
    grid = SegmentGrid(tracks, to_ticks([ends[name] for name in reference]), int(to_ticks(seconds)))
    ranks, targets = {}, {}
    for label, spans in index.spans.items():
        peaks = grid.compute_peaks(tracks[label])
        ranks[label] = np.where(peaks > -np.inf, np.unique(-peaks, return_inverse=True)[1], -1).astype(np.int32)
        targets[label] = grid.compute_targets(spans)
    return PartialAuc(ranks, targets, grid.spans.recording_indices, np.ones(index.recording_count), max_fpr)
