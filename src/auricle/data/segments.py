"""Splits of clips cut from recordings of any length, and the selection of held-out recordings."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from auricle.audio.features import SAMPLE_RATE
from auricle.core.events import Event, FloatArray
from auricle.data.clips import Clip, Split
from auricle.data.store import AudioStore
from auricle.formats.soft_labels import SOFT_LABEL_THRESHOLD

LENGTH_TOLERANCE = 0.05  # A segment may exceed a multiple of the clip length by this fraction of a clip.
POINT_LABEL_SECONDS = 0.25  # The duration given to a point label: that of DESED's shortest events.


@dataclass(frozen=True)
class AudioSegment:
    """The samples `start` to `stop` of a stored recording, with the events or tags of the whole recording."""

    name: str
    store: AudioStore
    index: int  # In `store`.
    start: int
    stop: int
    events: Sequence[Event] = ()
    tags: frozenset[str] = frozenset()
    unsure: frozenset[str] = frozenset()  # The classes that the recording's data set does not annotate.
    has_soft_labels: bool = False

    @property
    def length(self) -> int:
        return self.stop - self.start

    @property
    def labels(self) -> frozenset[str]:
        return self.tags | {event.label for event in self.events}

    @cached_property
    def _intervals(self) -> FloatArray:
        offsets = [event.offset if event.duration else event.onset + POINT_LABEL_SECONDS for event in self.events]
        return np.column_stack([[event.onset for event in self.events], offsets])

    def crop_events(self, start: int, stop: int) -> list[Event]:
        """Return the parts of the events between two sample positions, relative to `start`."""
        intervals = self._intervals.clip(start / SAMPLE_RATE, stop / SAMPLE_RATE) - start / SAMPLE_RATE
        indices = np.flatnonzero(intervals[:, 0] < intervals[:, 1]).tolist()
        return [
            replace(self.events[index], onset=onset, offset=offset)
            for index, (onset, offset) in zip(indices, intervals[indices].tolist(), strict=True)
        ]

    def read_clip(self, start: int, stop: int) -> Clip:
        events, start_seconds = self.crop_events(start, stop), start / SAMPLE_RATE
        length = self.store.get_length(self.index)
        name = self.name if stop - start == length else f"{self.name}@{start_seconds:.3f}"
        audio = self.store.read_excerpt(self.index, start, stop - start)
        tags = self.tags | {event.label for event in events if event.score > SOFT_LABEL_THRESHOLD}
        return Clip(name, audio, events, tags, self.unsure, self.name, start_seconds, length, self.has_soft_labels)


class SegmentSplit(Split):
    """Segments divided into windows of equal length. A training clip is centred at a random point of its window."""

    def __init__(
        self, segments: Sequence[AudioSegment], clip_samples: int, coverage: float = 1.0, max_clips: int | None = None
    ) -> None:
        self.segments, self.clip_samples, self.coverage = segments, clip_samples, coverage
        self.windows = [(segment, *bounds) for segment in segments for bounds in pairwise(self._get_edges(segment))]
        if max_clips is not None and len(self.windows) > max_clips:
            self.windows = [self.windows[index * len(self.windows) // max_clips] for index in range(max_clips)]

    def __len__(self) -> int:
        return len(self.windows)

    def list_recordings(self) -> list[str]:
        return [segment.name for segment in self.segments]

    def get_clip(self, index: int, rng: np.random.Generator | None = None) -> Clip:
        segment, start, stop = self.windows[index]
        if rng and segment.length > self.clip_samples:
            centre = int(rng.integers(start, stop))
            start = min(max(centre - self.clip_samples // 2, segment.start), segment.stop - self.clip_samples)
            stop = start + self.clip_samples
        return segment.read_clip(start, stop)

    def _get_edges(self, segment: AudioSegment) -> Iterable[int]:
        window_count = max(math.ceil(segment.length / self.clip_samples - LENGTH_TOLERANCE), 1)
        return (segment.start + index * segment.length // window_count for index in range(window_count + 1))


class RecordingSplit(SegmentSplit):
    """Whole recordings for testing, tiled by windows of `clip_samples`. A recording's last window may be shorter."""

    def get_references(self) -> dict[str, list[Event]]:
        return {segment.name: segment.crop_events(segment.start, segment.stop) for segment in self.segments}

    def _get_edges(self, segment: AudioSegment) -> Iterable[int]:
        return (*range(segment.start, segment.stop, self.clip_samples), segment.stop)


def hold_out_segments(
    segments: Sequence[AudioSegment], held_out_ratio: float, clip_samples: int
) -> tuple[list[AudioSegment], list[AudioSegment]]:
    """Return training and validation segments, stratified so that both have each class with two recordings.

    Whole recordings are held out. If a class has only a few long recordings, the end of each is held out instead.
    """
    label_counts = Counter(label for segment in segments for label in segment.labels)
    strata: dict[str, list[AudioSegment]] = defaultdict(list)  # By each segment's least frequent class.
    for index in np.random.default_rng(0).permutation(len(segments)):
        strata[min(sorted(segments[index].labels), key=label_counts.__getitem__, default="")].append(segments[index])
    training, validation = [], []
    for stratum in strata.values():
        held_out_count = round(held_out_ratio * len(stratum))
        if not held_out_count and all(segment.length >= 2 * clip_samples for segment in stratum):
            for segment in stratum:
                boundary = segment.stop - max(round(held_out_ratio * segment.length), clip_samples)
                training.append(replace(segment, stop=boundary))
                validation.append(replace(segment, start=boundary))
        else:
            held_out_count = min(max(held_out_count, 1), len(stratum) - 1)
            training += stratum[held_out_count:]
            validation += stratum[:held_out_count]
    return training, validation
