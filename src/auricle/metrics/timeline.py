"""All recordings on one axis of integer microseconds, so that a metric is a few array operations and ties are exact."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from auricle.core.errors import InputError, UsageError
from auricle.core.events import Event, FloatArray
from auricle.formats.names import format_names

TICKS_PER_SECOND = 1_000_000
RECORDING_TICKS = 2**41  # The stride between recordings: more than twice the maximum time in a table.
MAX_CLASSES = 1_000
MAX_RECORDINGS_BY_CLASSES = 20_000_000

Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
Events = Mapping[str, Sequence[Event]]


def to_ticks(seconds: ArrayLike) -> Ints:
    return np.rint(np.multiply(seconds, TICKS_PER_SECOND, dtype=np.float64)).astype(np.int64)


def check_size(recording_count: int, class_count: int) -> None:
    if class_count > MAX_CLASSES or recording_count * class_count > MAX_RECORDINGS_BY_CLASSES:
        raise InputError(
            f"{class_count:,} classes in {recording_count:,} recordings exceed the limit of {MAX_CLASSES:,} classes, "
            f"or of {MAX_RECORDINGS_BY_CLASSES:,} for classes times recordings."
        )


def expand_ranges(starts: Ints, stops: Ints) -> tuple[Ints, Ints]:
    """Return (row, value) for every value in `range(starts[row], stops[row])`."""
    counts = np.maximum(stops - starts, 0)
    rows = np.repeat(np.arange(len(starts)), counts)
    return rows, np.arange(len(rows)) + (starts + counts - counts.cumsum())[rows]


@dataclass(frozen=True)
class Spans:
    """Intervals on the axis, in ticks."""

    onsets: Ints
    offsets: Ints

    def __len__(self) -> int:
        return len(self.onsets)

    def __getitem__(self, selection: Ints | Bools | slice) -> "Spans":
        return Spans(self.onsets[selection], self.offsets[selection])

    @property
    def lengths(self) -> Ints:
        return self.offsets - self.onsets

    @property
    def recording_indices(self) -> Ints:
        return self.onsets // RECORDING_TICKS

    @property
    def seconds(self) -> FloatArray:
        """(2, spans): the onsets and offsets within their recordings."""
        return np.array([self.onsets, self.offsets]) % RECORDING_TICKS / TICKS_PER_SECOND

    def sort_by_onset(self) -> "Spans":
        return self[np.argsort(self.onsets, kind="stable")]

    def merge_overlaps(self, *, include_adjacent: bool = True) -> "Spans":
        """Return the union as disjoint spans. The spans must be sorted by onset."""
        if len(self) < 2:
            return self
        max_offsets = np.maximum.accumulate(self.offsets)
        is_gap = self.onsets[1:] >= max_offsets[:-1] + include_adjacent
        return Spans(self.onsets[np.concatenate([[True], is_gap])], max_offsets[np.concatenate([is_gap, [True]])])

    def measure_coverage_before(self, times: Ints) -> Ints:
        """Return the ticks that these sorted, disjoint spans cover before each of `times`."""
        started_counts = np.searchsorted(self.onsets, times)
        remainders = np.maximum(np.concatenate([[0], self.offsets])[started_counts] - times, 0)
        coverage: Ints = np.concatenate([[0], self.lengths.cumsum()])[started_counts] - remainders
        return coverage

    def measure_overlap(self, queries: "Spans") -> Ints:
        """Return the ticks of each of `queries` that these sorted, disjoint spans cover."""
        before_offsets, before_onsets = self.measure_coverage_before(np.array([queries.offsets, queries.onsets]))
        overlap: Ints = before_offsets - before_onsets
        return overlap


EMPTY_SPANS = Spans(np.empty(0, np.int64), np.empty(0, np.int64))


def concatenate_spans(parts: Iterable[Spans]) -> Spans:
    parts = [EMPTY_SPANS, *parts]
    return Spans(np.concatenate([part.onsets for part in parts]), np.concatenate([part.offsets for part in parts]))


class ReferenceIndex:
    """The reference on the axis. `spans` has each class's events, with overlapping and adjacent ones merged."""

    def __init__(self, reference: Events) -> None:
        self.recording_indices = {name: index for index, name in enumerate(reference)}
        self.recording_count = len(reference)
        unmerged = self.group_by_class(reference)
        self.spans = {label: spans.merge_overlaps() for label, spans in unmerged.items()}
        self.class_indices = {label: index for index, label in enumerate(self.spans)}
        self.merged_event_count = sum(map(len, unmerged.values())) - sum(map(len, self.spans.values()))

    @cached_property
    def class_hours(self) -> FloatArray:
        """(classes, recordings): the total duration of the reference events."""
        totals = [self.count_by_recording(spans, spans.lengths) for spans in self.spans.values()]
        return np.reshape(totals, (len(totals), self.recording_count)) / (3600 * TICKS_PER_SECOND)

    @cached_property
    def coverage(self) -> "CoverageIndex":
        return CoverageIndex(list(self.spans.values()))

    def check_names(self, names: Iterable[str]) -> None:
        if unknown := [name for name in names if name not in self.recording_indices]:
            raise UsageError(f"The reference does not have these recordings: {format_names(unknown)}.")

    def group_by_class(self, events: Events) -> dict[str, Spans]:
        """Return each class's events, sorted by onset. Zero-length events are dropped."""
        self.check_names(events)
        flat = [event for recording_events in events.values() for event in recording_events]
        labels = sorted({event.label for event in flat})
        check_size(self.recording_count, len(labels))
        label_indices = {label: index for index, label in enumerate(labels)}
        classes = np.array([label_indices[event.label] for event in flat], np.int64)
        origins = np.array([self.recording_indices[name] * RECORDING_TICKS for name in events], np.int64)
        origins = origins.repeat([len(recording_events) for recording_events in events.values()])
        onsets, offsets = to_ticks([event.onset for event in flat]), to_ticks([event.offset for event in flat])
        spans = Spans(origins + np.maximum(onsets, 0), origins + offsets)
        order = np.lexsort((spans.offsets, spans.onsets, classes))
        order = order[spans.lengths[order] > 0]
        bounds = np.searchsorted(classes[order], np.arange(len(labels) + 1))
        ranges = zip(labels, bounds[:-1], bounds[1:], strict=True)
        return {label: spans[order[start:stop]] for label, start, stop in ranges if stop > start}

    def count_by_recording(self, spans: Spans, amounts: Ints | None = None) -> Ints:
        """(recordings,): the number of spans in each recording, or the sum of their `amounts`."""
        return np.bincount(spans.recording_indices, amounts, self.recording_count).astype(np.int64)


class CoverageIndex:
    """Finds the classes that cover a span, without a loop over all classes."""

    def __init__(self, spans_by_class: Sequence[Spans]) -> None:
        spans = concatenate_spans(spans_by_class)
        classes = np.repeat(np.arange(len(spans_by_class)), [len(part) for part in spans_by_class])
        order = np.argsort(spans.onsets, kind="stable")
        self._sorted_spans, self._sorted_classes = spans[order], classes[order]
        self._max_offsets = np.maximum.accumulate(self._sorted_spans.offsets)
        # Keys sort by (class, onset). Ranks replace the onsets, because class times axis length overflows int64.
        self._stride = len(spans) + 1
        self._keys = classes * self._stride + np.argsort(order)
        self._previous_classes, self._previous_offsets = np.append(-1, classes), np.append(0, spans.offsets)
        self._cumulative_lengths = np.append(0, spans.lengths.cumsum())

    def find_covering_classes(self, queries: Spans, min_fraction: float) -> tuple[Ints, Ints]:
        """Return (query index, class index) for each class that covers at least `min_fraction` of a query."""
        # Nested queries share one region, so that the events in it are enumerated once.
        regions = queries.sort_by_onset().merge_overlaps(include_adjacent=False)
        region_indices, event_indices = expand_ranges(
            np.searchsorted(self._max_offsets, regions.onsets, "right"),
            np.searchsorted(self._sorted_spans.onsets, regions.offsets),
        )
        overlaps = self._sorted_spans.offsets[event_indices] > regions.onsets[region_indices]
        pairs = np.sort((region_indices * MAX_CLASSES + self._sorted_classes[event_indices])[overlaps])
        pairs = pairs[np.diff(pairs, prepend=-1) > 0]  # Several times faster than np.unique's hash table.
        first_keys = (np.searchsorted(regions.onsets, queries.onsets, "right") - 1) * MAX_CLASSES
        rows, pair_indices = expand_ranges(
            np.searchsorted(pairs, first_keys), np.searchsorted(pairs, first_keys + MAX_CLASSES)
        )
        classes = (pairs % MAX_CLASSES)[pair_indices]
        before_onsets, before_offsets = (
            self._measure_coverage(times, rows, classes) for times in (queries.onsets, queries.offsets)
        )
        is_covered = (before_offsets - before_onsets) / np.maximum(queries.lengths, 1)[rows] >= min_fraction
        return rows[is_covered], classes[is_covered]

    def _measure_coverage(self, times: Ints, rows: Ints, classes: Ints) -> Ints:
        """Return the ticks that each of `classes` covers before `times[rows]`, plus a constant per class."""
        ranks = np.searchsorted(self._sorted_spans.onsets, times)[rows]
        started_counts = np.searchsorted(self._keys, classes * self._stride + ranks)
        remainders = np.maximum(self._previous_offsets[started_counts] - times[rows], 0)
        is_same_class = self._previous_classes[started_counts] == classes
        coverage: Ints = self._cumulative_lengths[started_counts] - remainders * is_same_class
        return coverage
