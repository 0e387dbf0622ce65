"""Loads labels, scores and durations from files, pandas DataFrames and sed_scores_eval's dictionaries."""

import math
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Protocol, TypeGuard

import numpy as np

from auricle.audio import find_audio, read_duration
from auricle.core.errors import InputError, UsageError
from auricle.core.events import Event, FrameScores
from auricle.formats.event_tables import MAX_SECONDS
from auricle.formats.readers import (
    TABLE_SUFFIXES,
    PathLike,
    detect_table_kind,
    find_tables,
    read_durations,
    read_events,
    read_scores,
    read_tags,
)

FRAME_TOLERANCE_SECONDS = 0.0011  # Between a frame's offset and the next onset, which may be rounded to milliseconds.


class DataFrame(Protocol):
    """The part of `pandas.DataFrame` that is used here; pandas is not a dependency."""

    @property
    def columns(self) -> Any: ...

    def __getitem__(self, key: Any) -> Any: ...


# A recording's value is a `FrameScores`, a DataFrame, or a collection of `Event`, (onset, offset, label) or labels.
Source = PathLike | DataFrame | Mapping[str, Any]


def is_path(source: object) -> TypeGuard[PathLike]:
    return isinstance(source, str | os.PathLike)


def contains_scores(source: Source) -> bool:
    if is_path(source):
        first_table = find_tables(Path(source))[0]  # A pipe can be read only once, so it is assumed to hold events.
        return first_table.is_file() and detect_table_kind(first_table) == "scores"
    values = source.values() if isinstance(source, Mapping) else [source]
    return any(
        isinstance(value, FrameScores)
        or (_is_dataframe(value) and {"filename", "event_label", "label"}.isdisjoint(value.columns))
        for value in values
    )


def load_scores(source: Source) -> dict[str, FrameScores]:
    if is_path(source):
        return read_scores(source)
    if not isinstance(source, Mapping):
        raise UsageError("A DataFrame of scores covers one recording: pass {recording name: DataFrame}.")
    return {
        name: value if isinstance(value, FrameScores) else _convert_scores(name, value)
        for name, value in source.items()
    }


def load_labels(source: Source, default_label: str | None = None) -> tuple[dict[str, list[Event]], bool]:
    """Return each recording's events, and whether they have times. A clip label becomes an event from 0 to 1 s."""
    if is_path(source):
        if Path(source).is_file() and detect_table_kind(Path(source)) == "tags":
            return load_labels(read_tags(source))[0], False
        if contains_scores(source):
            raise InputError(f"{source}: no column event_label. If these are scores, pass the reference first.")
        return read_events(source, default_label=default_label), True
    if _is_dataframe(source):
        if "event_labels" in source.columns:
            rows = _iterate_rows(source, "filename", "event_labels")
            return load_labels({name: _split_labels(labels) for name, labels in rows})[0], False
        return _convert_event_table(source), True
    if not isinstance(source, Mapping):
        raise UsageError(f"Expected a path, a DataFrame or a mapping by recording name, got {type(source).__name__}.")
    if contains_scores(source):
        raise UsageError("Expected labels, got frame scores. Pass the reference first.")
    events: dict[str, list[Event]] = {}
    has_times = True
    for name, value in source.items():
        if _is_dataframe(value):
            tables = _convert_event_table(value, name)
            if len(tables) > 1:
                raise UsageError(f"The DataFrame of {name} has {len(tables):,} file names. Pass it without a mapping.")
            items: list[Any] = next(iter(tables.values()), [])
        else:
            items = _split_labels(value) if isinstance(value, str) else list(value)
        has_times &= not any(isinstance(item, str) for item in items)
        events[name] = [_convert_event(name, item) for item in items]
    return events, has_times


def load_durations(source: Source) -> dict[str, float]:
    """`source` is a table, a DataFrame, a mapping, or the audio itself."""
    if not is_path(source):
        rows = _iterate_rows(source, "filename", "duration") if _is_dataframe(source) else dict(source).items()  # type: ignore[arg-type]
        durations = {name: float(seconds) for name, seconds in rows}
        for name, seconds in durations.items():
            if not 0 <= seconds <= MAX_SECONDS:
                raise InputError(f"{name}: the duration must be between 0 and {MAX_SECONDS:,} seconds, got {seconds}.")
        return durations
    path = Path(source)
    if path.is_file() and (path.suffix.lower() in TABLE_SUFFIXES or detect_table_kind(path)):
        return read_durations(path)
    return {name: read_duration(file) for name, file in find_audio(path).items()}


def _is_dataframe(value: object) -> TypeGuard[DataFrame]:
    return hasattr(value, "columns")


def _check_columns(table: DataFrame, *columns: str) -> None:
    if missing := [column for column in columns if column not in table.columns]:
        raise UsageError(
            f"The DataFrame has no column {', '.join(missing)}; its columns are {list(table.columns)[:8]}."
        )


def _iterate_rows(table: DataFrame, *columns: str) -> Iterable[tuple[Any, ...]]:
    """Yield the cells of `columns` in each row. Missing values are None."""
    _check_columns(table, *columns)
    return map(tuple, table[list(columns)].astype(object).where(table[list(columns)].notna(), None).to_numpy())


def _split_labels(cell: str | None) -> list[str]:
    return [label.strip() for label in (cell or "").split(",") if label.strip()]


def _convert_event_table(table: DataFrame, default_name: str | None = None) -> dict[str, list[Event]]:
    name_columns = ["filename"] if default_name is None or "filename" in table.columns else []
    label_column = "label" if "label" in table.columns and "event_label" not in table.columns else "event_label"
    score_columns = [column for column in ("confidence", "score") if column in table.columns][:1]
    events: dict[str, list[Event]] = {}
    for row in _iterate_rows(table, *name_columns, "onset", "offset", label_column, *score_columns):
        name, *fields = row if name_columns else (default_name, *row)
        recording_events = events.setdefault(str(name), [])
        if any(field is not None for field in fields):  # An empty row declares a recording without events.
            recording_events.append(_convert_event(str(name), fields))
    return events


def _convert_event(name: str, item: Any) -> Event:
    if isinstance(item, Event):
        return item
    if isinstance(item, str):
        return Event(item, 0, 1)
    try:
        fields: list[Any] = [*item, None] if len(item) == 3 else list(item)
        onset, offset, label, score = fields
        event = Event(str(label), float(onset), float(offset), 1.0 if score is None else float(score))
        if label is not None and 0 <= event.onset <= event.offset <= MAX_SECONDS and math.isfinite(event.score):
            return event
    except (TypeError, ValueError):
        pass
    raise InputError(f"{name}: expected (onset, offset, label) with 0 <= onset <= offset seconds, got {item!r}.")


def _convert_scores(name: str, table: DataFrame) -> FrameScores:
    if not _is_dataframe(table):
        raise UsageError(f"{name}: expected FrameScores or a DataFrame, got {type(table).__name__}.")
    _check_columns(table, "onset", "offset")
    columns = [column for column in table.columns if column not in ("onset", "offset", "index", "Unnamed: 0")]
    try:
        numbers = np.asarray(table[["onset", "offset", *columns]], np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name}: scores must be numbers ({error}).") from error
    edges = np.append(numbers[:, 0], numbers[-1, 1] if len(numbers) else 0.0)
    is_contiguous = np.allclose(edges[1:], numbers[:, 1], rtol=0, atol=FRAME_TOLERANCE_SECONDS)
    is_ordered = edges[0] >= 0 and (np.diff(edges) > 0).all() and edges[-1] <= MAX_SECONDS
    if not (columns and is_contiguous and is_ordered and np.isfinite(numbers).all()):
        raise InputError(f"{name}: expected a finite score per class, in frames that each start at the last offset.")
    return FrameScores(tuple(map(str, columns)), edges, numbers[:, 2:])
