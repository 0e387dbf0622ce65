"""Start times of consecutive recordings, of which some may be damaged."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import zip_longest
from pathlib import Path
from typing import Protocol

from auricle.audio.headers import MIN_PLACEHOLDER_SIZE, read_wav_header
from auricle.audio.reading import open_audio
from auricle.core.errors import InputError

DURATION_TOLERANCE_SECONDS = 0.5

logger = logging.getLogger(__name__)


class TimedRecording(Protocol):
    @property
    def path(self) -> Path: ...
    @property
    def duration(self) -> float: ...
    @property
    def error(self) -> str | None: ...
    @property
    def start_time(self) -> datetime | None: ...


def chain_start_times(
    recordings: Sequence[TimedRecording], start: datetime
) -> Iterator[tuple[datetime | None, str | None]]:
    """Yield each recording's start time, and its error with any assumption about its duration appended.

    A recording without a `start_time` starts at the end of the previous one, and the first at `start`. After a damaged
    file of unknown original duration, recordings get no start time instead of a wrong one.
    """
    split_duration = _find_split_duration([recording.duration for recording in recordings if not recording.error])
    next_start: datetime | None = start
    for recording, next_recording in zip_longest(recordings, recordings[1:]):
        start_time, error = recording.start_time or next_start, recording.error
        if start_time and next_recording and not next_recording.start_time:
            duration, error = _estimate_original_duration(recording, split_duration)
            # Unlike a timedelta, this follows daylight saving transitions.
            next_start = (
                None
                if duration is None
                else datetime.fromtimestamp(start_time.timestamp() + duration, start_time.tzinfo)
            )
        yield start_time, error


def _estimate_original_duration(recording: TimedRecording, split_duration: float) -> tuple[float | None, str | None]:
    """Return the duration before any damage, or None if it is unknown, and the recording's error."""
    if not recording.error:
        return recording.duration, None
    declared_duration = _read_declared_duration(recording.path)
    if declared_duration > recording.duration + DURATION_TOLERANCE_SECONDS:
        return declared_duration, recording.error
    if split_duration and split_duration >= recording.duration - DURATION_TOLERANCE_SECONDS:
        duration, note = split_duration, f"Later clock times assume {split_duration:g} s, the other files' duration."
    else:
        duration, note = None, "Its original duration is unknown, so later files have no clock time."
    logger.warning("%s: %s", recording.path, note)
    return duration, f"{recording.error} {note}"


def _read_declared_duration(path: Path) -> float:
    """Return the duration in the header of `path`, or 0 if it has none."""
    with suppress(InputError, OSError), open_audio(path) as track, path.open("rb") as file:
        # For a truncated WAV file, `track.duration` is the remaining duration.
        if (header := read_wav_header(file)) and header.sample_bytes and header.data_size < MIN_PLACEHOLDER_SIZE:
            return header.data_size / (header.sample_bytes * track.channel_count * track.sample_rate)
        return track.duration or 0
    return 0


def _find_split_duration(durations: Sequence[float]) -> float:
    """Return the fixed file length of a recorder that wrote `durations`, or 0 if they vary. The last may be shorter."""
    matches = [abs(duration - durations[0]) <= DURATION_TOLERANCE_SECONDS for duration in durations]
    return durations[0] if sum(matches) >= 2 and all(matches[:-1]) else 0
