"""Parsing of Label Studio's JSON export of audio regions."""

import logging
import re
from pathlib import Path
from posixpath import splitext
from typing import Any
from urllib.parse import unquote

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from auricle.audio.discovery import AUDIO_SUFFIXES
from auricle.core.errors import InputError
from auricle.core.events import Event
from auricle.formats.event_tables import LABEL_HINT, MAX_SECONDS
from auricle.formats.names import format_names

# What precedes the recording's name: an upload's directory and random prefix, local storage, or a URL's host.
LOCATION_PREFIX = re.compile(r".*/upload/\d+/([0-9a-f]{8}-)?|.*/local-files/?\?d=|\w+://[^/]*/")

logger = logging.getLogger(__name__)


class _Region(BaseModel):
    """A labelled interval. Other results, such as choices and per-region notes, have no `labels`."""

    start: float | None = Field(None, ge=0, le=MAX_SECONDS)
    end: float | None = Field(None, ge=0, le=MAX_SECONDS)
    labels: list[str] | None = None


class _Result(BaseModel):
    value: _Region = _Region()


class _Annotation(BaseModel):
    result: list[_Result]
    was_cancelled: bool = False
    ground_truth: bool = False


class _Task(BaseModel):
    data: dict[str, Any]
    annotations: list[_Annotation]


def parse_label_studio_export(path: Path, text: str, default_label: str | None) -> dict[str, list[Event]]:
    """Return the events by recording. Tasks without an annotation are skipped, because they are not known negatives."""
    try:
        tasks = TypeAdapter(list[_Task]).validate_json(text)
    except ValidationError as error:
        error_details = error.errors()[0]
        cause = ": ".join(filter(None, [".".join(map(str, error_details["loc"])), error_details["msg"]]))
        raise InputError(f"{path}: not a Label Studio export of the type JSON ({cause}).") from error
    events: dict[str, list[Event]] = {}
    unannotated_names = []
    for task_number, task in enumerate(tasks, 1):
        if (name := _get_recording_name(task)) is None:
            raise InputError(f"{path}: task {task_number} names no audio file.")
        annotations = [annotation for annotation in task.annotations if not annotation.was_cancelled]
        annotations = [annotation for annotation in annotations if annotation.ground_truth] or annotations
        if not annotations:
            unannotated_names.append(name)
        elif len(annotations) > 1 or name in events:
            raise InputError(f"{path}: {name} has several annotations. Keep one, or mark one as the ground truth.")
        else:
            events[name] = _convert_regions(annotations[0], f"{path}: {name}", default_label)
    if unannotated_names:
        logger.warning("%s: skipped tasks without an annotation: %s.", path, format_names(unannotated_names))
    return events


def _get_recording_name(task: _Task) -> str | None:
    for value in task.data.values():
        location = str(value)
        if prefix := LOCATION_PREFIX.match(location):
            location = unquote(location[prefix.end() :].partition("?")[0])
        if splitext(location)[1].lower() in AUDIO_SUFFIXES:
            return location
    return None


def _convert_regions(annotation: _Annotation, error_prefix: str, default_label: str | None) -> list[Event]:
    events = []
    for region in (result.value for result in annotation.result):
        if region.labels is None:
            continue
        if region.start is None or region.end is None:
            raise InputError(f"{error_prefix}: a labelled region has no start or no end.")
        if region.end < region.start:
            raise InputError(f"{error_prefix}: the end {region.end:g} is before the start {region.start:g}.")
        if not (labels := region.labels or list(filter(None, [default_label]))):
            raise InputError(f"{error_prefix}: the region at {region.start:g} s has no label; {LABEL_HINT}.")
        events += [Event(label, region.start, region.end) for label in labels]
    return events
