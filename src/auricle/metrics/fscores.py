"""F-scores and error rates of detected events: collar-based, intersection-based and segment-based.

Overlapping and adjacent reference events of one class are merged first. A class without reference events is excluded
from the macro average, and its false positives count in the micro average. A class that is never predicted scores 0.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from auricle.core.errors import InputError
from auricle.core.events import FloatArray
from auricle.metrics.timeline import (
    EMPTY_SPANS,
    RECORDING_TICKS,
    Events,
    Ints,
    ReferenceIndex,
    Spans,
    check_size,
    concatenate_spans,
    expand_ranges,
    to_ticks,
)

MAX_COLLAR_PAIRS = 20_000_000

# Maps one class's reference events and detections to its hits, false alarms and misses in each recording.
CountFunction = Callable[[Spans, Spans], Sequence[Ints]]


@dataclass(frozen=True)
class FScores:
    """Counts of shape (recordings, classes), and the scores derived from them."""

    classes: tuple[str, ...]
    hits: FloatArray
    false_alarms: FloatArray
    misses: FloatArray
    substitutions: FloatArray | None = None  # (recordings,): misses matched by a false alarm of another class.

    @property
    def per_class(self) -> dict[str, float]:
        """The F1 of each class that has reference events."""
        hits = self.hits.sum(0)
        reference_counts = hits + self.misses.sum(0)
        f1 = compute_f1(hits, self.false_alarms.sum(0), reference_counts)
        return {self.classes[column]: float(f1[column]) for column in np.flatnonzero(reference_counts)}

    @property
    def macro_f1(self) -> float:
        return compute_mean(self.per_class.values())

    @property
    def value(self) -> float:
        return self.macro_f1

    @property
    def micro_f1(self) -> float:
        return float(compute_f1(self.hits.sum(), self.false_alarms.sum(), self.hits.sum() + self.misses.sum()))

    @property
    def error_rate(self) -> float:
        """Substitutions, deletions and insertions per reference event or segment, over all classes."""
        substitution_count = 0 if self.substitutions is None else self.substitutions.sum()
        error_count = self.false_alarms.sum() + self.misses.sum() - substitution_count
        return float(error_count / max(self.hits.sum() + self.misses.sum(), 1))

    def as_dict(self) -> dict[str, Any]:
        counts = np.stack([self.hits.sum(0), self.false_alarms.sum(0), self.misses.sum(0)], axis=1).astype(int)
        rows = {label: _compute_rates(*row) for label, row in zip(self.classes, counts.tolist(), strict=True)}
        macro_rows, keys = [rows[label] for label in self.per_class], ("f1", "precision", "recall", "error_rate")
        return {
            "macro": {key: compute_mean(row[key] for row in macro_rows) for key in keys},
            "micro": _compute_rates(*counts.sum(0).tolist()) | {"error_rate": self.error_rate},
            "per_class": rows,
        }

    def weight_recordings(self, weights: FloatArray) -> "FScores":
        """`weights` is the multiplicity of each recording."""
        row = weights[None]
        substitutions = None if self.substitutions is None else row @ self.substitutions
        return FScores(self.classes, row @ self.hits, row @ self.false_alarms, row @ self.misses, substitutions)


def _compute_rates(hits: int, false_alarms: int, misses: int) -> dict[str, Any]:
    """Rates that are undefined without reference events are None."""
    reference_count = hits + misses
    return {
        "f1": 2 * hits / (hits + false_alarms + reference_count) if reference_count else None,
        "precision": hits / max(hits + false_alarms, 1),
        "recall": hits / reference_count if reference_count else None,
        "error_rate": (false_alarms + misses) / reference_count if reference_count else None,
        "hits": hits,
        "false_alarms": false_alarms,
        "misses": misses,
    }


def compute_f1(hits: FloatArray, false_alarms: FloatArray, reference_count: FloatArray | float) -> FloatArray:
    return 2 * hits / np.maximum(hits + false_alarms + reference_count, 1)


def compute_mean(values: Iterable[float]) -> float:
    """Return the mean, or 0 if `values` is empty."""
    return float(np.mean(list(values) or [0]))


def intersection_f1(reference: Events, predictions: Events, dtc: float = 0.5, gtc: float = 0.5) -> FScores:
    """A detection is valid if reference events cover `dtc` of it. An event is a hit if valid ones cover `gtc` of it."""
    index = ReferenceIndex(reference)

    def count_class(events: Spans, detections: Spans) -> Sequence[Ints]:
        detections = detections.merge_overlaps(include_adjacent=False)
        is_valid = events.measure_overlap(detections) / detections.lengths >= dtc
        is_hit = detections[is_valid].measure_overlap(events) / events.lengths >= gtc
        return [index.count_by_recording(spans) for spans in (events[is_hit], detections[~is_valid], events[~is_hit])]

    return _count_classes(index, predictions, count_class)


def collar_f1(reference: Events, predictions: Events, collar: float = 0.2, length_ratio: float = 0.2) -> FScores:
    """Count a maximum one-to-one matching of events and detections.

    Onsets must differ by at most `collar` seconds, and offsets by at most that or `length_ratio` of the event's length.
    """
    index = ReferenceIndex(reference)
    misses: list[Spans] = []
    false_alarms: list[Spans] = []

    def count_class(events: Spans, detections: Spans) -> Sequence[Ints]:
        matches = _match_events(events, detections, collar, length_ratio)
        misses.append(events[matches < 0])
        false_alarms.append(detections[np.bincount(matches[matches >= 0], minlength=len(detections)) == 0])
        return [index.count_by_recording(spans) for spans in (events[matches >= 0], false_alarms[-1], misses[-1])]

    scores = _count_classes(index, predictions, count_class)
    all_misses, all_false_alarms = (concatenate_spans(parts).sort_by_onset() for parts in (misses, false_alarms))
    substitutions = all_misses[_match_events(all_misses, all_false_alarms, collar, length_ratio) >= 0]
    return replace(scores, substitutions=index.count_by_recording(substitutions).astype(np.float64))


def find_collar_pairs(events: Spans, detections: Spans, collar: float, length_ratio: float) -> tuple[Ints, Ints]:
    """Return (event index, detection index) for every pair within both collars."""
    starts = np.searchsorted(detections.onsets, events.onsets - to_ticks(collar))
    stops = np.searchsorted(detections.onsets, events.onsets + to_ticks(collar), "right")
    if (stops - starts).sum() > MAX_COLLAR_PAIRS:
        raise InputError(f"More than the limit of {MAX_COLLAR_PAIRS:,} pairs of events start within one collar.")
    rows, columns = expand_ranges(starts, stops)
    # Compared in floating-point seconds, so that an error equal to the collar rounds as in sed_eval.
    expected, actual = events[rows].seconds, detections[columns].seconds
    onset_errors, offset_errors = np.abs(expected - actual)
    offset_collars = np.maximum(collar, length_ratio * (expected[1] - expected[0]))
    is_match = (onset_errors <= collar) & (offset_errors <= offset_collars)
    return rows[is_match], columns[is_match]


def _match_events(events: Spans, detections: Spans, collar: float, length_ratio: float) -> Ints:
    """Return the index of each event's detection in a maximum matching, or -1."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import maximum_bipartite_matching

    rows, columns = find_collar_pairs(events, detections, collar, length_ratio)
    row_starts = np.searchsorted(rows, np.arange(len(events) + 1))
    structure = np.ones(len(rows)), columns.astype(np.int32), row_starts.astype(np.int32)
    matches: Ints = maximum_bipartite_matching(csr_array(structure, shape=(len(events), len(detections))), "column")
    return matches


def segment_f1(reference: Events, predictions: Events, seconds: float = 1.0) -> FScores:
    """Each segment counts once for each class that is active anywhere in it."""
    index, size = ReferenceIndex(reference), int(to_ticks(seconds))
    reference_parts: list[Spans] = []
    predicted_parts: list[Spans] = []

    def count_class(events: Spans, detections: Spans) -> Sequence[Ints]:
        events, detections = expand_to_segments(events, size), expand_to_segments(detections, size)
        reference_parts.append(events)
        predicted_parts.append(detections)
        hits = index.count_by_recording(events, detections.measure_overlap(events) // size)
        expected, actual = (index.count_by_recording(spans, spans.lengths // size) for spans in (events, detections))
        return hits, actual - hits, expected - hits

    scores = _count_classes(index, predictions, count_class)
    # In each segment, hits + substitutions = min(reference classes, predicted classes).
    sides = concatenate_spans(reference_parts), concatenate_spans(predicted_parts)
    times = np.unique(np.concatenate([edges for side in sides for edges in (side.onsets, side.offsets)]))
    intervals = Spans(times[:-1], times[1:])
    reference_counts, predicted_counts = (
        np.searchsorted(np.sort(side.onsets), intervals.onsets, "right")
        - np.searchsorted(np.sort(side.offsets), intervals.onsets, "right")
        for side in sides
    )
    pair_counts = np.minimum(reference_counts, predicted_counts) * (intervals.lengths // size)
    return replace(scores, substitutions=index.count_by_recording(intervals, pair_counts) - scores.hits.sum(axis=1))


def expand_to_segments(spans: Spans, size: int) -> Spans:
    """Widen `spans` to the boundaries of the segments of `size` ticks that they overlap."""
    origins = spans.recording_indices * RECORDING_TICKS
    onsets, offsets = spans.onsets - (spans.onsets - origins) % size, spans.offsets + (origins - spans.offsets) % size
    return Spans(onsets, offsets).merge_overlaps()


def _count_classes(index: ReferenceIndex, predictions: Events, count_class: CountFunction) -> FScores:
    detections = index.group_by_class(predictions)
    classes = tuple(sorted({*index.spans, *detections}))
    check_size(index.recording_count, len(classes))
    counts = np.zeros((3, index.recording_count, len(classes)))
    for column, label in enumerate(classes):
        counts[..., column] = count_class(index.spans.get(label, EMPTY_SPANS), detections.get(label, EMPTY_SPANS))
    return FScores(classes, *counts)
