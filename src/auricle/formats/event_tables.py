"""Parsing of delimited event tables: DCASE, CSV, Raven, BirdNET, and the headerless ones of Audacity and sed_eval."""

import io
import logging
import re
from collections import Counter
from itertools import islice, pairwise
from pathlib import Path
from posixpath import splitext

from auricle.audio.discovery import AUDIO_SUFFIXES
from auricle.core.errors import InputError
from auricle.core.events import Event
from auricle.formats.table import (
    COLUMN_ALIASES,
    MAX_HEADER_LINE,
    Table,
    create_header_error,
    find_table,
    split_line,
    split_rows,
)

MAX_SECONDS = 1_000_000
TIME_COLUMNS = ("onset", "offset")
EVENT_COLUMNS = (*TIME_COLUMNS, "event_label")
# Keyed by the type of each cell in a row: f is an audio file name, n a number and t any other text.
HEADERLESS_LAYOUTS = {
    "nn": EVENT_COLUMNS,
    "nn[tnf]": EVENT_COLUMNS,
    "nntn": (*EVENT_COLUMNS, "score"),
    "fnn[tn]?": ("filename", *EVENT_COLUMNS),
    "fnntn": ("filename", *EVENT_COLUMNS, "score"),
    "ftnnt": ("filename", "scene", *EVENT_COLUMNS),
    "ftnnttt": ("filename", "scene", *EVENT_COLUMNS, "source_type", "source_id"),
}
NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
RAVEN_NON_LABEL_COLUMN = re.compile(r"view|notes?|comments?|(beg|begin|end)_.*|file.*|")
LABEL_HINT = "pass --label NAME (default_label= in read_events) to give all events one class"

logger = logging.getLogger(__name__)


def find_headerless_table(path: Path, text: str) -> Table | None:
    """Return the table if its first event row has one of the `HEADERLESS_LAYOUTS`."""
    if path.suffix.lower() == ".txt" and not text.strip():  # An Audacity track without labels.
        return Table(path, EVENT_COLUMNS, [])
    for line in islice(io.StringIO(text), MAX_HEADER_LINE):
        cell_types = {delimiter: "".join(map(_get_cell_type, split_line(line, delimiter))) for delimiter in "\t;,"}
        if {"", "f"} & {*cell_types.values()} and "nn" not in "-".join(cell_types.values()):
            continue  # A blank row, or a recording without events.
        for delimiter, types in cell_types.items():
            for pattern, columns in HEADERLESS_LAYOUTS.items():
                if re.fullmatch(pattern, types):
                    return _split_headerless_table(path, text, delimiter, columns)
        break
    return None


def parse_event_table(path: Path, text: str, default_name: str, default_label: str | None) -> dict[str, list[Event]]:
    """Return the events by recording. A table without file names describes the recording `default_name`."""
    table = find_headerless_table(path, text)
    is_headerless = table is not None
    if (table := table or find_table(path, text, TIME_COLUMNS)) is None:
        raise create_header_error(path, EVENT_COLUMNS, " Without a header, line 1 must be an event with numeric times.")
    has_names, is_raven = table.has_columns("filename"), table.has_columns("selection", "begin_time_s")
    label_index = _find_raven_label_column(path, text, default_label) if is_raven else table.find_column("event_label")
    if label_index is None and default_label is None and not is_raven:
        raise table.create_error(f"no column is named event_label; add it, or {LABEL_HINT}")
    allows_blank_labels = is_raven or (is_headerless and not has_names)
    is_birdnet = table.has_columns("common_name", "species_code")

    events: dict[str, list[Event]] = {} if has_names else {default_name: []}
    selections, unlabelled_lines = set(), []
    rows = table.iter_records("filename", *TIME_COLUMNS, label_index, "score", "selection", "file_offset")
    for name, start, end, label, score, selection, file_offset in rows:
        recording_events = events.setdefault(table.parse_text(name, "file name") if has_names else default_name, [])
        if not (start or end or label) or (is_birdnet and label == "nocall"):
            continue
        if is_raven:  # Raven repeats a selection for each view.
            if (name, selection, start, label) in selections:
                continue
            selections.add((name, selection, start, label))
        onset, offset = _parse_interval(table, start, end, file_offset if has_names else "")
        if not (label := label or default_label or "") and allows_blank_labels:
            unlabelled_lines.append(table.line_number)
            continue
        confidence = table.parse_number(score, "score") if score else 1.0
        recording_events.append(Event(table.parse_text(label, "label"), onset, offset, confidence))

    if unlabelled_lines and not any(events.values()):
        raise InputError(f"{path}: no event has a label; {LABEL_HINT}.")
    if unlabelled_lines:
        message = "%s: skipped %d event(s) without a label, the first on line %d."
        logger.warning(message, path, len(unlabelled_lines), unlabelled_lines[0])
    if is_raven and not table.has_columns("file_offset"):
        _check_times_are_not_cumulative(path, events)
    return events


def _get_cell_type(cell: str) -> str:
    if not (cell := cell.strip()):
        return ""
    if len(cell) < 50 and NUMBER.fullmatch(cell):
        return "n"
    return "f" if splitext(cell)[1].lower() in AUDIO_SUFFIXES else "t"


def _split_headerless_table(path: Path, text: str, delimiter: str, columns: tuple[str, ...]) -> Table:
    if delimiter != "\t" or columns[0] == "filename" or text.startswith('"'):
        return Table(path, columns, split_rows(io.StringIO(text), delimiter))
    # Audacity does not quote cells. A line that starts with a backslash holds a label's frequency range.
    lines = enumerate(text.split("\n"), 1)
    return Table(path, columns, ((number, line.split("\t")) for number, line in lines if not line.startswith("\\")))


def _parse_interval(table: Table, start: str, end: str, file_offset: str) -> tuple[float, float]:
    onset, offset = table.parse_number(start, "onset"), table.parse_number(end, "offset")
    if offset < onset:
        raise table.create_error(f"the offset {end} is before the onset {start}")
    if file_offset:  # Raven's times are cumulative over a sequence of files.
        shift = onset - table.parse_number(file_offset, "file offset")
        onset, offset = round(onset - shift, 6), round(offset - shift, 6)
    if onset < 0 or offset > MAX_SECONDS:
        raise table.create_error(f"times must be between 0 and {MAX_SECONDS:,} seconds")
    return onset, offset


def _find_raven_label_column(path: Path, text: str, default_label: str | None) -> int | None:
    """Return the most complete column with a known label name, or else the only user-defined text column."""
    table = find_table(path, text, TIME_COLUMNS)
    assert table is not None
    value_counts, text_indices = Counter[int](), set()
    for cells in table:
        value_counts.update(index for index, cell in enumerate(cells) if cell)
        text_indices |= {index for index, cell in enumerate(cells) if _get_cell_type(cell) == "t" and cell != "NaN"}
    names = table.column_names
    known_indices = [names.index(name) for name in COLUMN_ALIASES["event_label"] if name in names]
    if any(value_counts[index] for index in known_indices):
        return max(known_indices, key=value_counts.__getitem__)
    candidates = [index for index in sorted(text_indices) if not RAVEN_NON_LABEL_COLUMN.fullmatch(names[index])]
    if default_label is not None or not candidates:
        return None
    if len(candidates) > 1:
        headers = ", ".join(table.header[index] for index in candidates)
        raise InputError(f"{path}: the label column is ambiguous ({headers}); rename it to Annotation.")
    return candidates[0]


def _check_times_are_not_cumulative(path: Path, events: dict[str, list[Event]]) -> None:
    onsets = sorted(sorted(event.onset for event in recording) for recording in events.values() if recording)
    if len(onsets) > 1 and all(earlier[-1] < later[0] for earlier, later in pairwise(onsets)):
        raise InputError(
            f"{path}: the times may be cumulative over its {len(onsets):,} files. "
            "Add the measurement File Offset (s) in Raven, and save the table again."
        )
