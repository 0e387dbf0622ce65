"""Reads from the history. Each query uses an index that bounds its work by the size of its result."""

import sqlite3
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from itertools import groupby

from auricle.core.errors import UsageError
from auricle.serve.database import Database
from auricle.serve.hours import DAY_MS, convert_from_ms
from auricle.serve.schemas import EventPage, Outage, StoredEvent, ThresholdPreview, Timeline, TimelineLane, Verdict

MAX_PAGE_SIZE = 1000
MAX_OUTAGES = 1000
MAX_TIMELINE_MS = 2 * DAY_MS + 3_600_000  # Two days, one of which may have 25 hours.
TIMELINE_LOOKBACK_MS = DAY_MS // 4  # A timeline includes ongoing events that began up to this much earlier.
MAX_TIME_MS = 2**62


@dataclass(frozen=True, slots=True)
class EventFilter:
    """Selects the events with `start_ms` <= start < `end_ms`. An empty `source` or `label` matches all."""

    source: str = ""
    label: str = ""
    start_ms: int = -MAX_TIME_MS
    end_ms: int = MAX_TIME_MS
    pinned: bool = False
    has_clip: bool = False
    verdict: Verdict | None = None

    def build_clause(self) -> tuple[str, dict[str, object]]:
        """Return the FROM and WHERE clause with its parameters. The first condition in use selects the index."""
        conditions = [
            (self.pinned, "is_pinned", "pinned_events"),
            (self.verdict, "verdict = :verdict", "judged_events"),
            (self.has_clip, "clip_name IS NOT NULL AND clip_bytes IS NOT NULL", "events_with_clip"),
            (self.source, "source = :source", "events_by_source_and_label" if self.label else "events_by_source"),
            (self.label, "label = :label", "events_by_label"),
            (True, "start_ms >= :start_ms AND start_ms < :end_ms", "events_by_start"),
        ]
        terms, indexes = zip(*((term, index) for is_used, term, index in conditions if is_used), strict=True)
        return f"FROM events INDEXED BY {indexes[0]} WHERE {' AND '.join(terms)}", asdict(self)


def read_event(database: Database, event_id: int) -> StoredEvent | None:
    rows = database.read_rows("SELECT * FROM events WHERE id = ?", [event_id])
    return _convert_event(rows[0]) if rows else None


def read_event_page(database: Database, selection: EventFilter, limit: int, cursor: str | None = None) -> EventPage:
    """Return the newest `limit` events after `cursor`, which stays valid while events are added or deleted."""
    cursor_ms, cursor_id = map(int, cursor.split("_")) if cursor else (MAX_TIME_MS, 0)
    clause, values = replace(selection, end_ms=min(selection.end_ms, cursor_ms + 1)).build_clause()
    rows = database.read_rows(
        f"""SELECT * {clause} AND (+start_ms < :cursor_ms OR +id < :cursor_id)
        ORDER BY start_ms DESC, id DESC LIMIT :limit""",
        values | {"cursor_ms": cursor_ms, "cursor_id": cursor_id, "limit": limit + 1},
    )
    next_cursor = f"{rows[limit - 1]['start_ms']}_{rows[limit - 1]['id']}" if len(rows) > limit else None
    return EventPage(events=[_convert_event(row) for row in rows[:limit]], next_cursor=next_cursor)


def iter_event_pages(database: Database, selection: EventFilter) -> Iterator[list[StoredEvent]]:
    page = read_event_page(database, selection, MAX_PAGE_SIZE)
    yield page.events
    while page.next_cursor:
        page = read_event_page(database, selection, MAX_PAGE_SIZE, page.next_cursor)
        yield page.events


def read_outages(database: Database, selection: EventFilter) -> list[Outage]:
    """Return the newest `MAX_OUTAGES` outages that overlap the range, oldest first."""
    query = "SELECT * FROM outages INDEXED BY outages_by_end WHERE start_ms < :end_ms AND :source IN ('', source)"
    values = asdict(selection) | {"limit": MAX_OUTAGES}
    rows = database.read_rows(f"{query} AND end_ms IS NULL", values)
    rows += database.read_rows(
        f"{query} AND end_ms > :start_ms AND end_ms > start_ms ORDER BY end_ms DESC LIMIT :limit", values
    )
    return [
        Outage(
            source=source,
            start=convert_from_ms(start) if start else None,
            end=end and convert_from_ms(end),
            reason=reason,
        )
        for source, start, end, reason in sorted(rows[:MAX_OUTAGES], key=lambda row: row["start_ms"])
    ]


def read_timeline(database: Database, selection: EventFilter, bin_seconds: int) -> Timeline:
    """Return the events that are not marked wrong, merged per source, label and bin."""
    if not 0 < selection.end_ms - selection.start_ms <= MAX_TIMELINE_MS:
        raise UsageError("A timeline needs start and end, at most 2 days apart.")
    clause, values = replace(selection, start_ms=selection.start_ms - TIMELINE_LOOKBACK_MS).build_clause()
    rows = database.read_rows(
        f"""SELECT source, label, max(min(start_ms) - :origin, 0) / 1e3, (max(end_ms) - :origin) / 1e3, count(*)
        {clause} AND end_ms > :origin AND verdict IS NOT 'wrong'
        GROUP BY source, label, max(start_ms - :origin, 0) / :bin_ms""",
        values | {"origin": selection.start_ms, "bin_ms": 1000 * bin_seconds},
    )
    lanes = [
        TimelineLane(source=source, label=label, spans=[row[2:] for row in lane_rows])
        for (source, label), lane_rows in groupby(rows, lambda row: row[:2])
    ]
    start, end = convert_from_ms(selection.start_ms), convert_from_ms(selection.end_ms)
    return Timeline(start=start, end=end, lanes=lanes, outages=read_outages(database, selection))


def read_source_names(database: Database) -> list[str]:
    rows = database.read_rows(
        """WITH RECURSIVE names (name) AS (
            SELECT min(source) FROM events UNION ALL
            SELECT (SELECT min(source) FROM events WHERE source > name) FROM names WHERE name IS NOT NULL
        ) SELECT name FROM names WHERE name IS NOT NULL"""
    )
    return [name for (name,) in rows]


def read_verdict_labels(database: Database) -> list[str]:
    return [
        row[0] for row in database.read_rows("SELECT DISTINCT true_label FROM fingerprints WHERE verdict = 'relabeled'")
    ]


def preview_threshold(database: Database, label: str, threshold: float) -> ThresholdPreview:
    (row,) = database.read_rows(
        """SELECT total(count) AS total_count, total(count * (score >= :threshold)) AS kept_count,
        total(count * is_wrong) AS wrong_count, total(count * is_wrong * (score >= :threshold)) AS kept_wrong_count
        FROM score_counts WHERE label = :label""",
        {"label": label, "threshold": threshold},
    )
    return ThresholdPreview(**row)


def _convert_event(row: sqlite3.Row) -> StoredEvent:
    clip_url = f"/api/events/{row['id']}/clip" if row["clip_bytes"] else None
    return StoredEvent(
        **row, start=convert_from_ms(row["start_ms"]), end=convert_from_ms(row["end_ms"]), clip_url=clip_url
    )
