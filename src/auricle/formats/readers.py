"""Reading of event tables, tag tables, duration tables and score files."""

import csv
import os
import re
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Literal

import numpy as np

from auricle.core.errors import InputError
from auricle.core.events import Event, FloatArray, FrameScores
from auricle.formats.event_tables import (
    EVENT_COLUMNS,
    MAX_SECONDS,
    TIME_COLUMNS,
    find_headerless_table,
    parse_event_table,
)
from auricle.formats.names import match_names
from auricle.formats.table import Table, check_table_size, find_table, parse_table, read_table, read_text

MAX_SCORE_FILE_BYTES = 512 * 2**20
MAX_FRAME_GAP_SECONDS = 0.0011  # Times are rounded to milliseconds.
TABLE_SUFFIXES = (".tsv", ".csv", ".txt")
TAG_COLUMNS = ("filename", "event_labels")
JSON_ARRAY_START = re.compile(r"\s*\[\s*[{\]]")
# What Raven and BirdNET insert between a recording's name and the table's suffix.
TOOL_INFIX = re.compile(r"((\.Table\.\d+)?\.selections|\.BirdNET\.(selection\.table|results))(?=\.(txt|csv)$)")
BIRDNET_SETTINGS_FILE = "BirdNET_analysis_params.csv"

PathLike = str | os.PathLike[str]
TableKind = Literal["events", "scores", "tags", "durations", "names"]
# The first matching layout applies. An event table without labels is recognised so that reading it names the problem.
KIND_BY_LAYOUT: dict[tuple[str, ...], TableKind] = {
    EVENT_COLUMNS: "events",
    ("filename", *TIME_COLUMNS): "events",
    ("selection", *TIME_COLUMNS): "events",
    TIME_COLUMNS: "scores",
    TAG_COLUMNS: "tags",
    ("filename", "duration"): "durations",
    ("filename",): "names",
}


def find_tables(path: Path) -> list[Path]:
    """Return `path` if it is a file, or else the tables at any depth below it."""
    if not path.is_dir():
        return [path]
    tables = [
        file
        for file in path.rglob("[!.]*")
        if file.suffix.lower() in TABLE_SUFFIXES and file.name != BIRDNET_SETTINGS_FILE
    ]
    if not tables:
        raise InputError(f"{path}: the directory has no {', '.join(TABLE_SUFFIXES)} table. Save a spreadsheet as CSV.")
    return sorted(tables, key=str)


def detect_table_kind(path: Path) -> TableKind | None:
    """Return the kind of a table from its first lines, or None if the file is not a known kind of table."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        prefix = file.read(2**16)
    if JSON_ARRAY_START.match(prefix) or (prefix.strip() and find_headerless_table(path, prefix)):
        return "events"
    with suppress(InputError):
        if table := find_table(path, prefix, *KIND_BY_LAYOUT):
            kind = next(kind for layout, kind in KIND_BY_LAYOUT.items() if table.has_columns(*layout))
            return "events" if kind == "scores" and len(table.header) == len(TIME_COLUMNS) else kind
    return None


def read_events(source: PathLike, default_label: str | None = None) -> dict[str, list[Event]]:
    """Return each recording's events, from a table, a directory of tables or a Label Studio export.

    A table without file names describes one recording, which has the table's name unless another table names it.
    `default_label` is the class of events that have no label.
    """
    source = Path(source)
    events: dict[str, list[Event]] = {}
    table_names = set()
    for path in find_tables(source):
        table_name = TOOL_INFIX.sub("", path.relative_to(source).as_posix() if source.is_dir() else path.name)
        table_names.add(table_name)
        text = read_text(path)
        if JSON_ARRAY_START.match(text):
            from auricle.formats.label_studio import parse_label_studio_export

            table_events = parse_label_studio_export(path, text, default_label)
        else:
            table_events = parse_event_table(path, text, table_name, default_label)
        for name, recording_events in table_events.items():
            events.setdefault(name, []).extend(recording_events)
    implicit_names = [name for name in events if name in table_names]
    for table_name, name in match_names(implicit_names, events.keys() - table_names).items():
        events[name] += events.pop(table_name)
    return events


def read_tags(source: PathLike) -> dict[str, set[str]]:
    """Return each recording's classes, from a table of `filename` and comma-separated `event_labels`."""
    table = read_table(Path(source), *TAG_COLUMNS)
    tags: dict[str, set[str]] = {}
    for name, cell in table.iter_records(*TAG_COLUMNS):
        labels = [table.parse_text(label.strip(), "label") for label in re.split("[,;]", cell) if label.strip()]
        tags.setdefault(table.parse_text(name, "file name"), set()).update(labels)
    return tags


def read_names(source: PathLike) -> list[str]:
    """Return the distinct values of a table's `filename` column."""
    table = read_table(Path(source), "filename")
    return list(dict.fromkeys(table.parse_text(name, "file name") for (name,) in table.iter_records("filename")))


def read_durations(source: PathLike) -> dict[str, float]:
    """Return each recording's duration in seconds, from a table of `filename` and `duration`."""
    table = read_table(Path(source), "filename", "duration")
    durations: dict[str, float] = {}
    for name, cell in table.iter_records("filename", "duration"):
        seconds = table.parse_number(cell, "duration")
        if not 0 <= seconds <= MAX_SECONDS:
            raise table.create_error(f"the duration must be between 0 and {MAX_SECONDS:,} seconds, got {cell}")
        if durations.setdefault(table.parse_text(name, "file name"), seconds) != seconds:
            raise table.create_error(f"{name} has another duration on an earlier line")
    return durations


def read_scores(source: PathLike) -> dict[str, FrameScores]:
    """Return the scores of one file or a directory, keyed by the relative path without its suffix."""
    source = Path(source)
    scores: dict[str, FrameScores] = {}
    for path in find_tables(source):
        name = path.relative_to(source).with_suffix("").as_posix() if source.is_dir() else path.stem
        if name in scores:
            raise InputError(f"{path}: another score file has the name {name}.")
        check_table_size(path, path.stat().st_size, MAX_SCORE_FILE_BYTES)
        scores[name] = _read_canonical_scores(path) or _parse_score_table(
            parse_table(path, read_text(path, MAX_SCORE_FILE_BYTES), TIME_COLUMNS)
        )
    return scores


def _read_canonical_scores(path: Path) -> FrameScores | None:
    """Read a valid tab-separated file, ten times as fast as `_parse_score_table`. Return None for any other file."""
    with suppress(ValueError), path.open(encoding="utf-8-sig") as file:
        columns, first_row = next(csv.reader([file.readline(2**16)], delimiter="\t"), []), file.readline()
        if columns[:2] == list(TIME_COLUMNS) and first_row.strip():
            values = np.loadtxt(chain([first_row], file), delimiter="\t", comments=None, ndmin=2)
            if len(set(columns)) == len(columns) == values.shape[1] > 2 and _find_invalid_frame(values) is None:
                return _create_frame_scores(columns[2:], values)
    return None


def _parse_score_table(table: Table) -> FrameScores:
    time_indices = [table.find_column(column) or 0 for column in TIME_COLUMNS]
    class_indices = [
        index
        for index, name in enumerate(table.column_names)
        if index not in time_indices and name not in ("", "index")
    ]
    classes = [table.parse_text(table.header[index], "class") for index in class_indices]
    if table.has_columns("event_label") or not classes or len(set(classes)) < len(classes):
        raise table.create_error("a score file must have the columns onset, offset and one for each class")
    field_names = {index: f"{table.header[index]} cell" for index in time_indices + class_indices}
    line_numbers, rows = [], []
    for cells in table:
        line_numbers.append(table.line_number)
        rows.append(np.array([table.parse_number(cells[index], name) for index, name in field_names.items()]))
    values = np.reshape(rows, (len(rows), 2 + len(classes)))
    if (row_index := _find_invalid_frame(values)) is not None:
        table.line_number = line_numbers[row_index]
        raise table.create_error(
            f"the onset must equal the previous offset, and the offset must be later, up to {MAX_SECONDS:,} seconds"
        )
    return _create_frame_scores(classes, values)


def _find_invalid_frame(values: FloatArray) -> int | None:
    onsets, offsets = values[:, 0], values[:, 1]
    is_valid = (onsets >= 0) & (offsets > onsets) & (offsets <= MAX_SECONDS) & np.isfinite(values.sum(axis=1))
    is_valid[1:] &= (np.abs(onsets[1:] - offsets[:-1]) < MAX_FRAME_GAP_SECONDS) & (onsets[1:] > onsets[:-1])
    return None if is_valid.all() else int(is_valid.argmin())


def _create_frame_scores(classes: list[str], values: FloatArray) -> FrameScores:
    edges = np.append(values[:, 0], values[-1, 1] if len(values) else 0.0)
    return FrameScores(tuple(classes), edges, values[:, 2:])
