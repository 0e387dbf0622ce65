"""The routes of the history."""

import csv
import io
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, HTTPException, Path, Query
from fastapi.responses import FileResponse, StreamingResponse

from auricle.core.classes import find_class_name
from auricle.core.errors import UsageError
from auricle.formats.writers import escape_spreadsheet_text
from auricle.serve import queries
from auricle.serve.database import Database
from auricle.serve.queries import EventFilter
from auricle.serve.routes.parameters import CurrentService, Filter
from auricle.serve.schemas import EventPage, EventUpdate, Outage, Period, StoredEvent, Timeline, Total, Verdict

CSV_COLUMNS = ("id", "source", "label", "start", "end", "duration", "score", "level_dbfs", "verdict", "is_pinned")
RESERVED_LABELS = ("other", "background", "onset", "offset", "level", "dBFS")  # By `learn`, score files and MQTT.

router = APIRouter(prefix="/api")


async def parse_event_filter(
    selection: Filter, pinned: bool = False, has_clip: bool = False, verdict: Verdict | Literal[""] = ""
) -> EventFilter:
    return replace(selection, pinned=pinned, has_clip=has_clip, verdict=verdict or None)


def find_event(service: CurrentService, event_id: Annotated[int, Path(ge=0, lt=2**63)]) -> StoredEvent:
    if (event := queries.read_event(service.database, event_id)) is None:
        raise HTTPException(404, f"There is no event {event_id}.")
    return event


FullFilter = Annotated[EventFilter, Depends(parse_event_filter)]
FoundEvent = Annotated[StoredEvent, Depends(find_event)]


@router.get("/events")
def list_events(
    service: CurrentService,
    selection: FullFilter,
    cursor: Annotated[str, Query(pattern=r"^(-?[0-9]{1,16}_[0-9]{1,16})?$")] = "",
    limit: Annotated[int, Query(ge=1, le=queries.MAX_PAGE_SIZE)] = 100,
) -> EventPage:
    """The events that start from `start` and before `end`, newest first."""
    return queries.read_event_page(service.database, selection, limit, cursor)


@router.get("/events.csv", response_class=StreamingResponse)
def export_events(service: CurrentService, selection: FullFilter) -> StreamingResponse:
    headers = {"Content-Disposition": 'attachment; filename="auricle-events.csv"'}
    return StreamingResponse(_format_csv(service.database, selection), headers=headers, media_type="text/csv")


@router.get("/events/{event_id}")
def get_event(event: FoundEvent) -> StoredEvent:
    return event


@router.patch("/events/{event_id}")
def update_event(service: CurrentService, event: FoundEvent, update: EventUpdate) -> StoredEvent:
    if update.label is not None:
        label = _resolve_label(
            update.label.strip(), [*service.get_labels(), *queries.read_verdict_labels(service.database)]
        )
        service.history.set_verdict(event.id, "right" if label == event.detected_label else "relabeled", label)
    elif "verdict" in update.model_fields_set:
        service.history.set_verdict(event.id, update.verdict, event.detected_label)
    if "is_pinned" in update.model_fields_set:
        service.history.set_pinned(event.id, update.is_pinned)
    return find_event(service, event.id)


@router.delete("/events/{event_id}", status_code=204)
def delete_event(service: CurrentService, event: FoundEvent) -> None:
    if event.is_ongoing:
        raise HTTPException(409, "The event has not ended yet.")
    service.pipeline.clips.delete_event(event.id)


@router.get("/events/{event_id}/clip", response_class=FileResponse)
def get_clip(service: CurrentService, event: FoundEvent) -> FileResponse:
    if (path := service.pipeline.clips.get_clip_path(event.id)) is None:
        raise HTTPException(404, f"Event {event.id} has no clip.")
    return FileResponse(path, media_type="audio/wav", filename=path.name, content_disposition_type="inline")


@router.get("/outages")
def list_outages(service: CurrentService, selection: Filter) -> list[Outage]:
    return queries.read_outages(service.database, selection)


@router.get("/timeline")
def get_timeline(
    service: CurrentService, selection: Filter, bin_seconds: Annotated[int, Query(ge=10, le=86_400)] = 300
) -> Timeline:
    return queries.read_timeline(service.database, selection, bin_seconds)


@router.get("/totals")
def list_totals(
    service: CurrentService, selection: Filter, period: Period = "day", by_label: bool = False
) -> list[Total]:
    return service.totals.read_totals(period, selection, by_label)


@router.get("/source-names")
def list_source_names(service: CurrentService) -> list[str]:
    """The current sources, and those that have stored events."""
    return sorted({*service.runners, *queries.read_source_names(service.database)})


def _resolve_label(label: str, known_labels: list[str]) -> str:
    """Return the known spelling of `label`, or `label` itself if `learn` can use it as a new class."""
    if known := find_class_name(label, known_labels):
        return known
    if not (label[:1].isalnum() and label.isprintable() and len(label.encode()) <= 100) or set(label) & set(",/\\"):
        raise UsageError("A class name must start with a letter or digit, have no , / or \\, and fit in 100 bytes.")
    if find_class_name(label, RESERVED_LABELS):
        raise UsageError(f"{label!r} is reserved. Mark the event as wrong, or choose another name.")
    return label


def _format_csv(database: Database, selection: EventFilter) -> Iterator[str]:
    yield "\ufeff" + ",".join(CSV_COLUMNS) + "\r\n"  # Excel needs the byte order mark to read UTF-8.
    for events in queries.iter_event_pages(database, selection):
        text = io.StringIO()
        csv.DictWriter(text, CSV_COLUMNS, extrasaction="ignore").writerows(
            event.model_dump()
            | {"source": escape_spreadsheet_text(event.source), "label": escape_spreadsheet_text(event.label)}
            | {"duration": round((event.end - event.start).total_seconds(), 3)}
            for event in events
        )
        yield text.getvalue()
