"""Writing of events as DCASE, CSV and Raven tables, JSON, Audacity labels and subtitles, to the millisecond."""

import csv
import html
import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, tzinfo
from pathlib import Path
from typing import TextIO

from auricle.audio.start_time import compute_clock_time
from auricle.core.errors import UsageError, create_unknown_choice_error
from auricle.core.event_record import EventRecord
from auricle.core.events import Event

FORMULA_PREFIX = re.compile(r"\s*[=+@-]")
YOUTUBE_CLIP_NAME = re.compile(r"-[\w./-]*")  # Starts like a formula, but cannot call a function.
RAVEN_COLUMNS = (
    *("Selection", "View", "Channel", "Begin Time (s)", "End Time (s)", "Low Freq (Hz)", "High Freq (Hz)"),
    *("Annotation", "Confidence", "Begin Path", "File Offset (s)"),
)
RAVEN_BAND_HZ = (0.0, 8000.0)  # The detector's bandwidth. crowsetta rejects integers here.
CONTEXT_COLUMNS = {
    "level_dbfs": "levels_dbfs",
    "time": "start_time",
    "clip_path": "clip_paths",
}  # To FileResult fields.


@dataclass(frozen=True, slots=True)
class FileResult:
    """The events of one recording. With an `error`, they cover only the `duration` that was read.

    `start_time` is the clock time of the first sample, if known. `records` has each event's time, level and clip.
    """

    name: str
    path: Path
    duration: float
    events: Sequence[Event]
    error: str | None = None
    channel: int | None = None
    start_time: datetime | None = None
    levels_dbfs: Sequence[float] | None = None  # One for each of `events`.
    clip_paths: Sequence[Path | None] | None = None  # One for each of `events`, if clips were requested.
    timezone: tzinfo | None = None  # Of the times in `records`. None is the system's.

    @property
    def was_read(self) -> bool:
        return self.error is None or self.duration > 0

    @property
    def records(self) -> list[EventRecord]:
        start, unknown = self.start_time, [None] * len(self.events)
        return [
            EventRecord(event, self.name, start and compute_clock_time(start, event.onset, self.timezone), level, clip)
            for event, level, clip in zip(
                self.events, self.levels_dbfs or unknown, self.clip_paths or unknown, strict=True
            )
        ]


def escape_spreadsheet_text(text: str) -> str:
    """Escape `text` so that a spreadsheet does not evaluate it as a formula."""
    return f"'{text}" if FORMULA_PREFIX.match(text) else text


def format_timestamp(seconds: float, decimal_mark: str = ".") -> str:
    """Format `seconds` as 01:02:03.456."""
    whole_seconds, milliseconds = divmod(round(seconds * 1000), 1000)
    minutes, whole_seconds = divmod(whole_seconds, 60)
    return f"{minutes // 60:02}:{minutes % 60:02}:{whole_seconds:02}{decimal_mark}{milliseconds:03}"


def write_dcase(results: Sequence[FileResult], file: TextIO) -> None:
    write_row = _create_row_writer(file, "\t")
    write_row(["filename", "onset", "offset", "event_label"])
    for result in results:
        # Other programs open these names, so a formula is escaped with a prefix that keeps the path valid.
        name = (
            f"./{result.name}"
            if FORMULA_PREFIX.match(result.name) and not YOUTUBE_CLIP_NAME.fullmatch(result.name)
            else result.name
        )
        for fields in [_format_fields(event)[:3] for event in result.events] or [[""] * 3]:
            write_row([name, *fields])


def write_csv(results: Sequence[FileResult], file: TextIO) -> None:
    """Write the DCASE columns, the score, and each of `CONTEXT_COLUMNS` that is known for some recording."""
    write_row = _create_row_writer(file, ",")
    columns = [
        column
        for column, attribute in CONTEXT_COLUMNS.items()
        if any(getattr(result, attribute) is not None for result in results)
    ]
    write_row(["filename", "onset", "offset", "event_label", "score", *columns])
    for result in results:
        name = escape_spreadsheet_text(result.name)
        for record in result.records:
            context = _format_context(record, escape_spreadsheet_text)
            write_row([name, *_format_fields(record.event), *(context.get(column, "") for column in columns)])
        if not result.events:
            write_row([name, *[""] * (4 + len(columns))])


def write_raven(results: Sequence[FileResult], file: TextIO) -> None:
    """Write begin and end times that are cumulative over the files, as in a Raven file sequence."""
    write_row = _create_row_writer(file, "\t")
    write_row(RAVEN_COLUMNS)
    selection, elapsed_seconds = 0, 0.0
    for result in results:
        for event in result.events:
            selection += 1
            onset, _, label, score = _format_fields(event)
            interval = f"{elapsed_seconds + event.onset:.3f}", f"{elapsed_seconds + event.offset:.3f}"
            view = "Spectrogram 1", result.channel or 1
            write_row([selection, *view, *interval, *RAVEN_BAND_HZ, label, score, result.path.absolute(), onset])
        elapsed_seconds += result.duration


def write_json(results: Sequence[FileResult], file: TextIO) -> None:
    """Write an array with one recording per line."""
    file.write("[")
    for index, result in enumerate(results):
        events = [_serialize_event(record.event) | _format_context(record) for record in result.records]
        entry = {"filename": result.name, "duration": round(result.duration, 3), "events": events}
        entry |= {"start_time": _format_clock_time(result.start_time)} if result.start_time else {}
        entry |= {"error": result.error} if result.error else {}
        file.write((",\n" if index else "\n") + json.dumps(entry, ensure_ascii=False))
    file.write("\n]\n")


def write_audacity(results: Sequence[FileResult], file: TextIO) -> None:
    for event, label in _iter_cues(results):
        file.write(f"{event.onset:.3f}\t{event.offset:.3f}\t{label}\n")


def write_vtt(results: Sequence[FileResult], file: TextIO) -> None:
    file.write("WEBVTT\n")
    for event, label in _iter_cues(results):
        interval = f"{format_timestamp(event.onset)} --> {format_timestamp(event.offset)}"
        file.write(f"\n{interval}\n[{html.escape(label, quote=False)}]\n")


def write_srt(results: Sequence[FileResult], file: TextIO) -> None:
    for number, (event, label) in enumerate(_iter_cues(results), 1):
        file.write(
            f"{number}\n{format_timestamp(event.onset, ',')} --> {format_timestamp(event.offset, ',')}\n[{label}]\n\n"
        )


@dataclass(frozen=True)
class Format:
    write: Callable[[Sequence[FileResult], TextIO], None]
    suffix: str
    is_single_recording: bool = False  # The format has no file name field.


FORMATS = {
    "tsv": Format(write_dcase, ".tsv"),
    "csv": Format(write_csv, ".csv"),
    "json": Format(write_json, ".json"),
    "raven": Format(write_raven, ".selections.txt"),
    "audacity": Format(write_audacity, ".txt", is_single_recording=True),
    "vtt": Format(write_vtt, ".vtt", is_single_recording=True),
    "srt": Format(write_srt, ".srt", is_single_recording=True),
}
FORMAT_ALIASES = {"dcase": "tsv", "webvtt": "vtt"}


def select_format(name: str | None, output: Path | None = None) -> Format:
    """Return the format `name`, or else the format that matches the suffix of `output`."""
    if name is not None:
        key = FORMAT_ALIASES.get(name.lower(), name.lower())
        if key not in FORMATS:
            raise create_unknown_choice_error("format", name, FORMATS)
        return FORMATS[key]
    if output is None or not output.suffix:
        return FORMATS["tsv"]
    for candidate in FORMATS.values():
        if output.name.lower().endswith(candidate.suffix):
            return candidate
    suffixes = ", ".join(candidate.suffix for candidate in FORMATS.values())
    raise UsageError(
        f"{output}: its suffix names no format. Use one of {suffixes}, or give --format. For a page, use --report."
    )


def _format_fields(event: Event) -> list[str]:
    return [f"{event.onset:.3f}", f"{event.offset:.3f}", escape_spreadsheet_text(event.label), f"{event.score:.4f}"]


def _serialize_event(event: Event) -> dict[str, object]:
    onset, offset = round(event.onset, 3), round(event.offset, 3)
    return {"label": event.label, "onset": onset, "offset": offset, "score": round(event.score, 4)}


def _format_context(record: EventRecord, escape_text: Callable[[str], str] = str) -> dict[str, object]:
    """Return the known values of `CONTEXT_COLUMNS`."""
    values = {
        "level_dbfs": record.level_dbfs and round(record.level_dbfs, 1),
        "time": record.start_time and _format_clock_time(record.start_time),
        "clip_path": record.clip_path and escape_text(str(record.clip_path)),
    }
    return {column: value for column, value in values.items() if value is not None}


def _format_clock_time(time: datetime) -> str:
    return time.isoformat(timespec="milliseconds")


def _create_row_writer(file: TextIO, delimiter: str) -> Callable[[Sequence[object]], object]:
    minimal_writer = csv.writer(file, delimiter=delimiter, lineterminator="\n")
    quoting_writer = csv.writer(file, delimiter=delimiter, lineterminator="\n", quoting=csv.QUOTE_ALL)
    # Spreadsheets in many locales split cells at semicolons, and before Python 3.13 csv does not quote "\r".
    return lambda row: (quoting_writer if re.search("[;\r]", "".join(map(str, row))) else minimal_writer).writerow(row)


def _iter_cues(results: Sequence[FileResult]) -> Iterator[tuple[Event, str]]:
    """Yield each event with its label collapsed to one line."""
    return ((event, " ".join(event.label.split())) for result in results for event in result.events)
