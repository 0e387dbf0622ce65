"""The request and response bodies of the HTTP API. Times are ISO 8601 with the server's UTC offset."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, Field, PlainSerializer

from auricle.core.settings import Ratio

Time = Annotated[datetime, PlainSerializer(lambda time: time.isoformat(timespec="milliseconds"), return_type=str)]
Name = Annotated[str, Field(min_length=1, max_length=100, pattern=r"^[^\x00-\x1f\x7f]+$")]
Verdict = Literal["right", "wrong", "relabeled"]
Period = Literal["day", "night"]
NoClipReason = Literal["disabled", "speech", "disk_full", "expired"]
SourceState = Literal["starting", "online", "offline", "inactive", "finished"]


class RequestBody(BaseModel, extra="forbid", allow_inf_nan=False):
    pass


class StoredEvent(BaseModel):
    id: int
    source: str
    label: str
    start: Time
    end: Time  # The end so far, while `is_ongoing`.
    score: float
    level_dbfs: float | None
    clip_url: str | None
    verdict: Verdict | None
    detected_label: str  # Differs from `label` if the verdict is "relabeled".
    is_pinned: bool
    is_ongoing: bool
    no_clip_reason: NoClipReason | None


class EventPage(BaseModel):
    events: list[StoredEvent]  # Newest first.
    next_cursor: str | None


class EventUpdate(RequestBody):
    """Absent fields are unchanged. A `label` other than the detected one sets the verdict "relabeled"."""

    is_pinned: bool = False
    verdict: Literal["right", "wrong"] | None = None  # Null clears the verdict and restores the detected label.
    label: Name | None = None


class Outage(BaseModel):
    source: str
    start: Time | None  # Null if it covers all the time before the source's first audio.
    end: Time | None  # Null while it lasts.
    reason: str


class Total(BaseModel):
    """The events that start in one day or night, except those marked wrong."""

    start: Time
    label: str | None  # Set with `by_label`.
    count: int
    seconds: float
    max_level_dbfs: float | None


class TimelineLane(BaseModel):
    source: str
    label: str
    spans: list[tuple[float, float, int]]  # For each bin: first start and last end, in seconds, and the event count.


class Timeline(BaseModel):
    start: Time  # The origin of the spans.
    end: Time
    lanes: list[TimelineLane]
    outages: list[Outage]


class SourceStatus(BaseModel):
    name: str
    kind: Literal["microphone", "stream", "directory"]
    location: str  # Without credentials or a URL path.
    state: SourceState
    since: Time
    reason: str | None = None
    level_dbfs: float | None = None
    active_labels: list[str] = []
    is_removable: bool = False  # False if the configuration file or the command line defines it.


class ClassStatus(BaseModel):
    label: str
    threshold: float
    default_threshold: float  # Without the value set through the API.


class ModelStatus(BaseModel):
    is_learning: bool
    is_corrected: bool
    can_undo: bool
    new_verdict_count: int  # Verdicts that the current model has not learned from.
    message: str | None  # The result of the last `learn`.


class ServiceStatus(BaseModel):
    time: Time
    revision: int  # Changes whenever an event or an outage changes.
    sources: list[SourceStatus]
    classes: list[ClassStatus]
    clips_enabled: bool
    clips_problem: str | None  # Why clips, or even events, are not being saved.
    night: str  # As "22:00-07:00".
    model: ModelStatus


class NewSource(RequestBody):
    name: Name
    source: Annotated[str, Field(max_length=2000)]  # A microphone, a URL or a directory. Empty: the default microphone.


class ThresholdUpdate(RequestBody):
    label: Name
    threshold: Ratio | None  # Null restores the default.


class ThresholdPreview(BaseModel):
    """Stored events of one class. Sounds below the threshold in effect at their time were never stored."""

    total_count: int
    kept_count: int
    wrong_count: int  # Of `total_count`, those marked wrong or relabeled.
    kept_wrong_count: int


class ClipsUpdate(RequestBody):
    enabled: bool
