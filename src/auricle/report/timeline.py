"""The layout of recordings on a report's time axis.

A `position` is in seconds on that axis, which includes the gaps between recordings. An `audio_position` excludes them,
so that the size of per-second data depends on the amount of audio alone.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby, islice, pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from auricle.audio import open_audio, read_mono_blocks
from auricle.audio.features import SAMPLE_RATE
from auricle.audio.sequence import chain_start_times
from auricle.core.errors import UsageError
from auricle.core.events import Event, FloatArray
from auricle.core.progress import Progress
from auricle.report.clock import iter_utc_offsets
from auricle.report.recording import Recording

MIN_SCORE_PERCENT = 5  # Scores up to this are stored as 0, so it is also the slider's lowest threshold.
MAX_UNFILTERED_LANES = 12  # With more classes, lanes without events are hidden.
BLOCKS_PER_BATCH = 8  # Larger blocks reduce the overhead of each call into numpy.
PALETTE = (
    *("#e5484d", "#d6409f", "#f07b1d", "#c79a00", "#3e9b4f", "#8e4ec6"),
    *("#ad7f58", "#0797b9", "#3e63dd", "#12a594", "#7c9a1e", "#7d8590"),
)

ByteArray = NDArray[np.uint8]


@dataclass
class Track:
    """A recording on the time axis. `score_percents` is (classes, frames)."""

    name: str
    path: Path
    events: Sequence[Event]
    levels_dbfs: Sequence[float] | None
    error: str | None
    start_time: datetime | None
    duration: float
    frame_seconds: float
    score_percents: ByteArray
    position: float = 0
    audio_position: float = 0


@dataclass(frozen=True)
class Timeline:
    tracks: list[Track]
    thresholds: dict[str, float]  # One for each lane, in order.
    channel: int | None

    @property
    def duration(self) -> float:
        return self.tracks[-1].position + self.tracks[-1].duration

    @property
    def audio_duration(self) -> float:
        return self.tracks[-1].audio_position + self.tracks[-1].duration if self.tracks else 0

    @property
    def title(self) -> str:
        return f"{len(self.tracks):,} recordings" if len(self.tracks) > 1 else replace_surrogates(self.tracks[0].name)

    @property
    def detected_labels(self) -> set[str]:
        return {event.label for track in self.tracks for event in track.events}

    def assign_colors(self) -> dict[str, str]:
        """Map labels to colors. Detected classes are assigned first, so that they share a color only if they must."""
        detected_labels = self.detected_labels
        labels = sorted(self.thresholds, key=lambda label: label not in detected_labels)
        return {label: PALETTE[index % len(PALETTE)] for index, label in enumerate(labels)}

    def iter_extents(self) -> Iterator[tuple[Track, float]]:
        """Yield each track with its duration including the gap that follows it."""
        for track, next_track in pairwise(self.tracks):
            yield track, next_track.position - track.position
        yield self.tracks[-1], self.tracks[-1].duration

    def list_utc_offsets(self) -> list[tuple[float, int]]:
        """Return (Unix time, UTC offset) for the first clock time and for each change of offset."""
        offsets = sorted(
            entry
            for track, extent in self.iter_extents()
            if track.start_time
            for entry in iter_utc_offsets(track.start_time, extent)
        )
        return [next(entries) for _, entries in groupby(offsets, key=lambda entry: entry[1])]

    def iter_audio(self, progress: Progress | None) -> Iterator[tuple[Track, float, FloatArray]]:
        """Yield (track, start in seconds within the track, mono block) for all audio."""
        for track in self.tracks:
            if not track.duration:
                continue
            seconds = 0.0
            with open_audio(track.path) as source:
                blocks = read_mono_blocks(source, self.channel)
                while batch := list(islice(blocks, BLOCKS_PER_BATCH)):
                    block = np.concatenate(batch)
                    yield track, seconds, block
                    seconds += len(block) / SAMPLE_RATE
                    if progress:
                        progress(track.audio_position + min(seconds, track.duration), self.audio_duration)


def build_timeline(
    recordings: Iterable[Recording],
    thresholds: Mapping[str, float],
    start: datetime | None = None,
    channel: int | None = None,
) -> Timeline:
    """Lay out the recordings with a start time in chronological order, and then the others in their input order."""
    tracks = []
    labels: tuple[str, ...] = ()
    for recording in recordings:
        tracks.append(create_track(recording))
        labels = recording.scores.classes if recording.scores else labels
    if start:
        for track, (start_time, error) in zip(tracks, list(chain_start_times(tracks, start)), strict=True):
            track.start_time, track.error = start_time, error
    tracks.sort(key=lambda track: track.start_time.timestamp() if track.start_time else np.inf)
    for previous, track in pairwise(tracks):
        elapsed = 0.0
        if previous.start_time and track.start_time:
            elapsed = track.start_time.timestamp() - previous.start_time.timestamp()
        track.position = previous.position + max(previous.duration, elapsed)  # Overlapping recordings are consecutive.
        track.audio_position = previous.audio_position + previous.duration
    return Timeline(tracks, {label: thresholds[label] for label in labels}, channel)


def create_track(recording: Recording) -> Track:
    events, levels, scores = recording.events, recording.levels_dbfs, recording.scores
    if levels is not None and len(levels) != len(events):
        raise UsageError(f"{recording.name}: levels_dbfs has {len(levels)} values for {len(events)} events.")
    edges = scores.edges if scores else np.zeros(1)
    return Track(
        recording.name,
        recording.path,
        events,
        levels,
        recording.error,
        recording.start_time,
        duration=float(edges[-1]),
        frame_seconds=float(edges[:2][-1]),
        score_percents=quantize_scores(scores.values.T if scores else np.zeros((0, 0))),
    )


def quantize_scores(scores: FloatArray) -> ByteArray:
    """Round up to percents, which preserves `score > threshold` for every threshold in whole percents."""
    percents = np.ceil(scores * 100).astype(np.uint8, order="C")
    percents *= percents > MIN_SCORE_PERCENT
    return percents


def accumulate_maxima(bins: ByteArray, coordinates: FloatArray, rows: ByteArray) -> None:
    """Raise `bins` (bins, width) to the maximum of the `rows` (n, width) whose ascending `coordinates` fall in each."""
    indices, starts = np.unique(coordinates.astype(np.intp).clip(max=len(bins) - 1), return_index=True)
    bins[indices] = np.maximum(bins[indices], np.maximum.reduceat(rows, starts))


def replace_surrogates(name: str) -> str:
    """Make a file name encodable: it need not be valid Unicode."""
    return name.encode(errors="replace").decode()
