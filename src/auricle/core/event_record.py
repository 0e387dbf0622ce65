"""An event with the context that writers, outputs and the history store."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from auricle.core.events import Event


@dataclass(frozen=True, slots=True)
class EventRecord:
    """A detected event and its context. Unknown values are None."""

    event: Event
    source: str | None = None  # The name of the file, stream or microphone. It never contains a password.
    start_time: datetime | None = None  # The wall-clock time of the onset.
    level_dbfs: float | None = None  # The highest RMS level over 125 ms.
    clip_path: Path | None = None
