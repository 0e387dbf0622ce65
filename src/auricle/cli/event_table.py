"""Detected events on standard output."""

import sys
from collections import defaultdict
from collections.abc import Sequence

from auricle.cli.console import print_message, print_table
from auricle.formats.outputs import encode_events
from auricle.formats.provenance import register_detection_table
from auricle.formats.writers import FileResult, format_timestamp, select_format

MAX_TABLE_ROWS = 200  # Above this, events are summarised by class.


def print_events(results: Sequence[FileResult], format_name: str | None) -> None:
    """Print an aligned table on a terminal. Otherwise, or if `format_name` is given, print that file format."""
    if format_name is not None or not sys.stdout.isatty():
        content = encode_events(results, select_format(format_name))
        register_detection_table(content)
        sys.stdout.buffer.write(content)
        sys.stdout.flush()
        return
    event_count = sum(len(result.events) for result in results)
    hint = ""
    if event_count > MAX_TABLE_ROWS:
        print_table([["Sound", "Events", "Total time"], *_format_class_rows(results)], text_column_count=1)
        hint = " To list them all, add -o events.csv or --report page.html."
    elif event_count:
        _print_event_table(results)
    print_message(format_summary(results) + hint)


def format_summary(results: Sequence[FileResult]) -> str:
    event_count = sum(len(result.events) for result in results)
    events = {0: "No events", 1: "1 event"}.get(event_count, f"{event_count:,} events")
    files = f" in {len(results):,} files" if len(results) > 1 else ""
    return f"{events} in {_format_duration(sum(result.duration for result in results))} of audio{files}."


def _print_event_table(results: Sequence[FileResult]) -> None:
    """Omit the columns that are empty, and the file name if there is one recording."""
    start = 0 if max(result.duration for result in results) >= 3600 else len("00:")
    rows = [
        [
            result.name if len(results) > 1 and not index else "",
            f"{record.start_time:%Y-%m-%d %H:%M:%S}" if record.start_time else "",
            record.event.label,
            *(format_timestamp(seconds)[start:] for seconds in (record.event.onset, record.event.offset)),
            f"{record.event.score:.2f}",
            "" if record.level_dbfs is None else f"{record.level_dbfs:.1f}",
        ]
        for result in results
        for index, record in enumerate(result.records)
    ]
    header = ["File", "Time", "Sound", "Start", "End", "Score", "dBFS"]
    indices = [index for index in range(len(header)) if any(row[index] for row in rows)]
    print_table(
        [[row[index] for index in indices] for row in [header, *rows]], indices.index(header.index("Sound")) + 1
    )


def _format_class_rows(results: Sequence[FileResult]) -> list[list[str]]:
    durations_by_label = defaultdict(list)
    for result in results:
        for event in result.events:
            durations_by_label[event.label].append(event.duration)
    return [
        [label, f"{len(durations):,}", _format_duration(sum(durations))]
        for label, durations in sorted(durations_by_label.items())
    ]


def _format_duration(seconds: float) -> str:
    return format_timestamp(seconds).partition(".")[0]
