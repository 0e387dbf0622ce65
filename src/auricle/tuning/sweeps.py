"""One class's metric for any smoothing of its scores and at every threshold: the objective that tuning maximizes."""

from collections.abc import Mapping
from functools import cached_property
from typing import Literal

import numpy as np

from auricle.core.events import FloatArray, FrameScores
from auricle.detection.decoding import Decoding, apply_median_filter
from auricle.metrics.candidates import Candidates, ScoreTracks
from auricle.metrics.fscores import compute_f1, expand_to_segments, find_collar_pairs
from auricle.metrics.intersection import CountDeltas, count_true_positives
from auricle.metrics.psds import ClassCounts, Curve, Scenario, compute_error_costs, mask_low_scores
from auricle.metrics.segments import SegmentGrid
from auricle.metrics.timeline import (
    RECORDING_TICKS,
    TICKS_PER_SECOND,
    Bools,
    Events,
    Ints,
    ReferenceIndex,
    Spans,
    to_ticks,
)

F1Name = Literal["collar_f1", "intersection_f1", "segment_f1", "clip_f1"]

LOG_ODDS = np.arange(-50, 71) / 10
THRESHOLDS = 1 / (1 + np.exp(-LOG_ODDS))
CLIP_TICKS = RECORDING_TICKS // 2  # A clip is one segment that is longer than any recording.


class ThresholdSweeper:
    """Holds all recordings in one row per class. `gap` is at least the context, in frames, of any smoothing."""

    def __init__(self, reference: Events, scores: Mapping[str, FrameScores], gap: int) -> None:
        self.index = ReferenceIndex({name: reference[name] for name in scores})
        self.tracks = ScoreTracks(self.index, scores, 2 * gap)
        self._gap = gap
        durations = [float(frames.edges[-1]) for frames in scores.values()]
        self._hours = sum(durations) / 3600
        self._grids = {
            size: SegmentGrid(self.tracks, to_ticks(durations), size) for size in (TICKS_PER_SECOND, CLIP_TICKS)
        }
        self._error_costs: dict[Scenario, FloatArray] = {}

    def smooth_scores(self, label: str, decoding: Decoding) -> FloatArray:
        """Return the class's scores, smoothed within each recording but not calibrated."""
        raw = self.tracks[label].astype(np.float32)
        if decoding.method == "boxes":
            smoothed = decoding.compute_boxes(raw)
        else:
            smoothed = apply_median_filter(raw[self._padding_indices], decoding.median_frames)
        return np.where(raw > -np.inf, smoothed, raw)

    @cached_property
    def _padding_indices(self) -> Ints:
        """Frame indices that mirror each recording's ends into the gaps."""
        indices = np.arange(len(self.tracks.edges))
        for start, frame_count in zip(self.tracks.first_frames, self.tracks.frame_counts, strict=True):
            frames = np.arange(start, start + max(frame_count, 1))
            indices[start - self._gap : frames[-1] + 1 + self._gap] = np.pad(frames, self._gap, mode="symmetric")
        return indices

    def compute_psd_curve(self, label: str, scores: FloatArray, scenario: Scenario) -> Curve:
        weights = np.ones(self.index.recording_count)
        if scenario not in self._error_costs:
            self._error_costs[scenario] = compute_error_costs(self.index, scenario, weights, self._hours)
        scores = mask_low_scores(self.tracks, scores, self.index.spans[label], scenario, self._hours)
        counts = ClassCounts(
            label, Candidates.from_scores(self.tracks.edges, scores), self.index, scenario, self._hours
        )
        return counts.compute_curve(weights, self._error_costs[scenario])

    def compute_f1_curve(self, label: str, scores: FloatArray, metric: F1Name) -> FloatArray:
        """Return the F1 at each of `THRESHOLDS`."""
        reference = self.index.spans[label]
        if metric in ("segment_f1", "clip_f1"):
            peaks, targets = self.compute_segment_peaks(label, scores, metric)
            hits, false_alarms = (
                1.0 * (len(subset) - np.searchsorted(np.sort(subset), THRESHOLDS, "right"))
                for subset in (peaks[targets], peaks[~targets])
            )
            size = _get_segment_size(metric)
            return compute_f1(hits, false_alarms, expand_to_segments(reference, size).lengths.sum() / size)
        quantized = np.where(scores > THRESHOLDS[0], np.searchsorted(THRESHOLDS, scores), -np.inf)
        candidates = Candidates.from_scores(self.tracks.edges, quantized)
        hits, false_alarms = (_count_by_collar if metric == "collar_f1" else _count_by_intersection)(
            candidates, reference
        )
        ranks = np.searchsorted(candidates.levels, np.arange(len(THRESHOLDS)), "right") % len(candidates.levels)
        return compute_f1(hits[ranks], false_alarms[ranks], len(reference))

    def compute_segment_peaks(self, label: str, scores: FloatArray, metric: F1Name) -> tuple[FloatArray, Bools]:
        """Return the maximum score and the target of each clip for `clip_f1`, else of each 1 s segment."""
        grid = self._grids[_get_segment_size(metric)]
        return grid.compute_peaks(scores), grid.compute_targets(self.index.spans[label])


def _get_segment_size(metric: F1Name) -> int:
    return CLIP_TICKS if metric == "clip_f1" else TICKS_PER_SECOND


def _count_by_intersection(candidates: Candidates, reference: Spans) -> tuple[FloatArray, FloatArray]:
    is_valid = candidates.measure_covered_fraction(reference) >= 0.5
    hits = count_true_positives(candidates[is_valid], reference, 0.5)
    return hits.compute_counts(), CountDeltas.from_candidates(candidates[~is_valid]).compute_counts()


def _count_by_collar(candidates: Candidates, reference: Spans) -> tuple[FloatArray, FloatArray]:
    """Match each detection with its first event, and count each event once.

    This differs from the maximum matching only where several events or detections start within one collar.
    """
    candidates = candidates[np.argsort(candidates.spans.onsets)]
    events, rows = find_collar_pairs(reference, candidates.spans, 0.2, 0.2)
    rows, first_pairs = np.unique(rows, return_index=True)
    # Each event has its own block of ranks, in which the rank ranges of its detections are merged.
    rank_count = len(candidates.levels)
    origins = events[first_pairs] * rank_count
    ranges = Spans(origins + candidates.low_ranks[rows], origins + candidates.high_ranks[rows])
    merged = ranges.sort_by_onset().merge_overlaps()
    gains, losses = (np.bincount(edges % rank_count, minlength=rank_count) for edges in (merged.offsets, merged.onsets))
    hits = (gains - losses)[::-1].cumsum(dtype=np.float64)[::-1]
    return hits, CountDeltas.from_candidates(candidates).compute_counts() - hits
