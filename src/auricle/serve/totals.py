"""Totals per day and night. They are cached in a table, so that a year is read without scanning its events."""

import sqlite3
import time
from dataclasses import asdict
from datetime import date, timedelta

from auricle.core.errors import UsageError
from auricle.serve.database import Database
from auricle.serve.hours import DAY_MS, Hours, convert_from_ms
from auricle.serve.queries import EventFilter
from auricle.serve.schemas import Period, Total

INTERVAL_MS = 900_000  # Of `stale_intervals`.
MAX_DAYS_BY_LABEL = 62

INSERT_TOTALS = """
    WITH pairs AS MATERIALIZED (
        SELECT source, label, count(*) AS count, sum(end_ms - start_ms) AS duration_ms, max(level_dbfs) AS level
        FROM events INDEXED BY events_by_start WHERE start_ms >= :start AND start_ms < :end AND verdict IS NOT 'wrong'
        GROUP BY source, label
    ), flags (is_kept) AS (VALUES (0), (1))
    INSERT INTO totals SELECT :period, iif(by_source.is_kept, source, ''), iif(by_label.is_kept, label, ''), :start,
        sum(count), sum(duration_ms), max(level)
    FROM pairs, flags AS by_source, flags AS by_label GROUP BY 2, 3
"""
# Steps from one period to the next through the index, instead of scanning every source and label in the range.
SELECT_TOTALS = """
    WITH RECURSIVE starts (ms) AS (
        SELECT min(start_ms) FROM totals WHERE period = :period AND start_ms >= :start_ms UNION ALL
        SELECT (SELECT min(start_ms) FROM totals WHERE period = :period AND start_ms > ms)
        FROM starts WHERE ms < :end_ms
    )
    SELECT start_ms, label, count, duration_ms, max_level_dbfs FROM starts CROSS JOIN totals
    WHERE ms < :end_ms AND period = :period AND start_ms = ms AND source = :source AND {label_condition}
    ORDER BY start_ms, label
"""


class Totals:
    """The cache is rebuilt if `night` or the time zone differs from the one that it was computed for."""

    def __init__(self, database: Database, night: Hours) -> None:
        self._database = database
        self._periods = {"day": Hours(), "night": night}
        cache_key = [str(night), time.timezone, time.altzone, *time.tzname]
        if database.read_setting("totals_key", None) != cache_key:
            with database.begin_transaction() as connection:
                connection.execute("DELETE FROM totals")
                connection.execute(
                    "REPLACE INTO stale_intervals SELECT DISTINCT start_ms / ?1 * ?1 FROM events", [INTERVAL_MS]
                )
            database.write_setting("totals_key", cache_key)

    def read_totals(self, period: Period, selection: EventFilter, by_label: bool) -> list[Total]:
        """Return the periods that start in the range of `selection` and have events, oldest first."""
        is_split = by_label and not selection.label
        if is_split and selection.end_ms - selection.start_ms > (MAX_DAYS_BY_LABEL + 0.5) * DAY_MS:
            raise UsageError(f"by_label needs start and end, at most {MAX_DAYS_BY_LABEL} days apart.")
        self.refresh_cache()
        rows = self._database.read_rows(
            SELECT_TOTALS.format(label_condition="label > ''" if is_split else "label = :label"),
            asdict(selection) | {"period": period},
        )
        return [
            Total(
                start=convert_from_ms(start), label=label or None, count=count, seconds=ms / 1000, max_level_dbfs=level
            )
            for start, label, count, ms, level in rows
        ]

    def refresh_cache(self) -> None:
        """Recompute the stale days, each in its own transaction so that events are stored in between."""
        while (start_ms := self._database.read_rows("SELECT min(start_ms) FROM stale_intervals")[0][0]) is not None:
            with self._database.begin_transaction() as connection:
                self._refresh_day(connection, convert_from_ms(start_ms).date(), start_ms)

    def _refresh_day(self, connection: sqlite3.Connection, day: date, first_stale_ms: int) -> None:
        _, day_end = Hours().get_bounds(day)
        stale_rows = connection.execute("DELETE FROM stale_intervals WHERE start_ms < ? RETURNING *", [day_end])
        last_stale_ms = max((row[0] for row in stale_rows), default=first_stale_ms) + INTERVAL_MS
        for period, hours in self._periods.items():
            for start, end in hours.get_bounds(day - timedelta(days=1)), hours.get_bounds(day):
                if start < last_stale_ms and end > first_stale_ms:
                    connection.execute("DELETE FROM totals WHERE period = ? AND start_ms = ?", [period, start])
                    connection.execute(INSERT_TOTALS, {"period": period, "start": start, "end": end})
