"""The input record of a report."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from auricle.core.events import Event, FrameScores


@dataclass(frozen=True)
class Recording:
    """An audio file and its detections.

    `scores` are the smoothed scores that the thresholds apply to, or None if the file could not be read. `error`
    describes an unreadable or damaged file. `start_time` is the clock time of the first sample, in local time if it
    has no time zone. `levels_dbfs` has one level for each of `events`.
    """

    name: str
    path: Path
    scores: FrameScores | None
    events: Sequence[Event]
    error: str | None = None
    start_time: datetime | None = None
    levels_dbfs: Sequence[float] | None = None
