"""The detections of all thresholds, computed at once.

As the threshold decreases, detections appear, grow and merge. Each frame is the minimum of one detection, which
extends to the nearest lower frame on each side, so the number of candidates is at most the number of frames.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from auricle.core.events import FloatArray, FrameScores
from auricle.metrics.timeline import (
    EMPTY_SPANS,
    RECORDING_TICKS,
    Bools,
    Ints,
    ReferenceIndex,
    Spans,
    concatenate_spans,
    to_ticks,
)


@dataclass(frozen=True)
class Candidates:
    """One class's possible detections, each from `edges[starts]` to `edges[stops]`.

    A candidate is detected at the threshold `levels[rank]` (inclusive) for each rank in (`low_ranks`, `high_ranks`].
    `levels` is ascending, and rank 0 means no detections.
    """

    edges: Ints
    levels: FloatArray
    starts: Ints
    stops: Ints
    high_ranks: Ints
    low_ranks: Ints

    @classmethod
    def from_scores(cls, edges: Ints, scores: FloatArray) -> "Candidates":
        """Build from frames that start at `edges`. `scores` is -inf before, between and after the recordings."""
        changes = np.flatnonzero(np.concatenate([[True], scores[1:] != scores[:-1]]))
        levels, ranks = np.unique(scores[changes], return_inverse=True)
        frames = np.flatnonzero(ranks)
        starts = _extend_left(ranks, frames, ranks[frames] + 1)
        # The first of several equal minima represents the detection.
        is_first_minimum = ranks[starts - 1] < ranks[frames]
        frames, starts = frames[is_first_minimum], starts[is_first_minimum]
        high_ranks = ranks[frames]
        stops = len(ranks) - _extend_left(ranks[::-1].copy(), len(ranks) - 1 - frames, high_ranks)
        return cls(edges[changes], levels, starts, stops, high_ranks, np.maximum(ranks[starts - 1], ranks[stops]))

    @classmethod
    def from_operating_points(cls, points: Sequence[Spans]) -> "Candidates":
        """Build from fixed sets of detections. The index of a set is used as its threshold."""
        points = [EMPTY_SPANS, *(spans.merge_overlaps(include_adjacent=False) for spans in points)]
        ranks, spans = np.arange(len(points)), concatenate_spans(points)
        high_ranks, starts = ranks.repeat([len(point) for point in points]), np.arange(len(spans))
        edges = np.append(spans.onsets, spans.offsets)
        return cls(edges, 1.0 * ranks, starts, len(spans) + starts, high_ranks, high_ranks - 1)

    def __getitem__(self, selection: Ints | Bools) -> "Candidates":
        rows = np.flatnonzero(selection) if selection.dtype == bool else selection  # Faster than four masks.
        columns = self.starts[rows], self.stops[rows], self.high_ranks[rows], self.low_ranks[rows]
        return Candidates(self.edges, self.levels, *columns)

    def select_ranks(self, rank_mask: Bools) -> "Candidates":
        """Return the candidates of the ranks in `rank_mask`, which includes rank 0, with the ranks renumbered."""
        ranks = rank_mask.cumsum() - 1
        high, low = ranks[self.high_ranks], ranks[self.low_ranks]
        return Candidates(self.edges, self.levels[rank_mask], self.starts, self.stops, high, low)[high > low]

    @property
    def spans(self) -> Spans:
        return Spans(self.edges[self.starts], self.edges[self.stops])

    def measure_covered_fraction(self, reference: Spans) -> FloatArray:
        coverage = reference.measure_coverage_before(self.edges)
        fraction: FloatArray = (coverage[self.stops] - coverage[self.starts]) / np.maximum(self.spans.lengths, 1)
        return fraction


def _extend_left(ranks: Ints, indices: Ints, min_ranks: Ints) -> Ints:
    """Move each index left while the preceding rank is >= its `min_ranks` entry, in doubling strides."""
    active = np.flatnonzero(ranks[indices - 1] >= min_ranks)
    if not len(active):
        return indices
    min_ranks, pair_minima = min_ranks[active], np.minimum(ranks[:-1:2], ranks[1::2])
    moved = 2 * _extend_left(pair_minima, indices[active] >> 1, min_ranks)
    indices = indices.copy()
    indices[active] = moved - (ranks[moved - 1] >= min_ranks)
    return indices


class ScoreTracks:
    """The frames of all recordings in one row per class, with `gap` frames of -inf around each recording."""

    def __init__(self, index: ReferenceIndex, scores: Mapping[str, FrameScores], gap: int = 1) -> None:
        index.check_names(scores)
        names = [name for name in index.recording_indices if name in scores]
        layouts = dict.fromkeys(scores[name].classes for name in names)
        self.classes = list(dict.fromkeys(label for layout in layouts for label in layout))
        self.frame_counts = np.array([len(scores[name].values) for name in names], np.int64)
        self.first_frames = (self.frame_counts + gap).cumsum() - self.frame_counts
        self.recording_indices = np.array([index.recording_indices[name] for name in names], np.int64)
        self.edges = np.zeros(gap + (self.frame_counts + gap).sum(), np.int64)
        dtype = np.result_type(np.float32, *{scores[name].values.dtype for name in names})
        self._values = np.full((len(self.classes), len(self.edges)), -np.inf, dtype)
        self._rows = {label: row for row, label in enumerate(self.classes)}
        layout_rows = {layout: np.array([self._rows[label] for label in layout], np.intp) for layout in layouts}
        for name, start, stop in zip(names, self.first_frames, self.first_frames + self.frame_counts, strict=True):
            edges = to_ticks(scores[name].edges) + index.recording_indices[name] * RECORDING_TICKS
            self.edges[start:stop], self.edges[stop : stop + gap] = edges[:-1], edges[-1]
            self._values[layout_rows[scores[name].classes], start:stop] = scores[name].values.T

    def __getitem__(self, label: str) -> FloatArray:
        if label not in self._rows:
            return np.full(len(self.edges), -np.inf)
        row: FloatArray = self._values[self._rows[label]].astype(np.float64)
        return row
