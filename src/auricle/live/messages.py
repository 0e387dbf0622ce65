"""The messages that a listener sends to its outputs."""

import json
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, Protocol

from auricle.core.event_record import EventRecord


@dataclass(frozen=True, slots=True)
class Announcement:
    """An event has started or ended. `onset` and `offset` count seconds of audio."""

    state: Literal["start", "end"]
    label: str
    score: float  # The maximum so far.
    onset: float
    offset: float | None
    time: datetime | None  # The capture time of the onset (start) or offset (end). None for an undated recording.
    record: EventRecord | None = None  # Set by the listener.

    def to_dict(self) -> dict[str, str | float | None]:
        numbers = {"score": self.score, "onset": self.onset, "offset": self.offset}
        rounded = {name: round(number, 3) for name, number in numbers.items() if number is not None}
        if self.record and self.record.level_dbfs is not None:
            rounded["level_dbfs"] = round(self.record.level_dbfs, 1)
        return {"state": self.state, "label": self.label, **rounded, "time": _format_time(self.time)}

    def to_json(self) -> str:
        return json.dumps(self.to_dict())


@dataclass(frozen=True, slots=True)
class ClipSaved:
    """The clip of an event is on disk, at `record.clip_path`. A long event's clip is saved before the event ends."""

    record: EventRecord

    def to_json(self) -> str:
        event, path, time = self.record.event, str(self.record.clip_path), _format_time(self.record.start_time)
        fields = {"state": "clip", "label": event.label, "onset": round(event.onset, 3), "path": path, "time": time}
        return json.dumps(fields)


@dataclass(frozen=True, slots=True)
class Status:
    """The source has gone online or offline. `gap` is the duration of the preceding outage, in seconds."""

    state: Literal["online", "offline"]
    time: datetime
    reason: str | None = None
    gap: float | None = None

    def to_json(self) -> str:
        details = {name: value for name, value in (("reason", self.reason), ("gap", self.gap)) if value is not None}
        return json.dumps({"state": self.state, **details, "time": _format_time(self.time)})


@dataclass(frozen=True, slots=True)
class Reading:
    """The latest level in dBFS, the latest scores, and the duration of each event that is below its `min_duration`."""

    level: float
    scores: dict[str, float]
    pending_durations: dict[str, float]
    open_records: tuple[EventRecord, ...] = ()  # The events that have started and not ended, with the offset so far.


Message = Announcement | ClipSaved | Status | Reading


class Output(Protocol):
    """A consumer of messages, such as a log, a broker or a display. `send` runs on a thread of its own."""

    def send(self, message: Message) -> None: ...


def _format_time(time: datetime | None) -> str | None:
    return time.isoformat(timespec="milliseconds") if time else None
