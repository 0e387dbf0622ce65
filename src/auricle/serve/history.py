"""Writes to the history: events, verdicts, outages and processed recordings."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime

from auricle.core.event_record import EventRecord
from auricle.serve.database import Database
from auricle.serve.hours import convert_from_ms, convert_to_ms, get_local_now
from auricle.serve.queries import MAX_TIME_MS
from auricle.serve.schemas import Verdict

NOT_ADDED_REASON = "the source had not been added yet"
NOT_RUNNING_REASON = "the service was not running"
NO_RECORDING_REASON = "no recording covers this time"
MIN_RECORDING_GAP_MS = 2000  # File names state whole seconds.

# An event is stored at its start and again as it grows. The writes may be repeated, or arrive out of order.
UPSERT_EVENT = """
    INSERT INTO events (source, label, detected_label, start_ms, end_ms, score, level_dbfs, is_ongoing)
    VALUES (:source, :label, :label, :start_ms, :end_ms, :score, :level_dbfs, :is_ongoing)
    ON CONFLICT (source, start_ms, detected_label) DO UPDATE SET
        end_ms = max(end_ms, excluded.end_ms), score = max(score, excluded.score),
        level_dbfs = max(level_dbfs, excluded.level_dbfs), is_ongoing = is_ongoing AND excluded.is_ongoing
    RETURNING id
"""
END_OUTAGE = "UPDATE outages SET end_ms = max(start_ms, ?) WHERE end_ms IS NULL AND +source = ?"
DELETE_RECORDING_GAPS = "DELETE FROM outages WHERE source = ? AND reason = ? AND start_ms >= ? AND start_ms < ?"
SELECT_HEARTBEAT = "SELECT coalesce(max(time_ms), 0) FROM heartbeats WHERE source = :source"


class History:
    """Each method is one transaction. Creating it closes the events and outages that a kill left open."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.revision = convert_to_ms(get_local_now())  # Increases with each change to an event or an outage.
        with database.begin_transaction() as connection:
            connection.execute("UPDATE events SET is_ongoing = 0 WHERE is_ongoing")
            connection.execute(
                """UPDATE outages SET end_ms = max(start_ms, coalesce(
                    (SELECT time_ms FROM heartbeats WHERE source = outages.source), 0)) WHERE end_ms IS NULL"""
            )

    @contextmanager
    def begin_change(self) -> Iterator[sqlite3.Connection]:
        """A transaction that increases `revision` after its commit."""
        with self.database.begin_transaction() as connection:
            yield connection
        self.revision += 1

    def store_events(self, records: Iterable[EventRecord], is_ongoing: bool = False) -> list[int]:
        """Insert or extend the event of each record, which has a source and a start time. Return their ids."""
        with self.begin_change() as connection:
            return [_upsert_event(connection, record, is_ongoing) for record in records]

    def find_event_id(self, record: EventRecord) -> int | None:
        rows = self.database.read_rows(
            "SELECT id FROM events WHERE source = ? AND start_ms = ? AND detected_label = ?",
            [record.source, record.start_time and convert_to_ms(record.start_time), record.event.label],
        )
        return rows[0][0] if rows else None

    def store_fingerprint(self, event_id: int, network_digest: str, embeddings: bytes) -> None:
        self.database.write_rows(
            """INSERT INTO fingerprints (event_id, detected_label, created_ms, network_digest, embeddings)
            SELECT id, detected_label, :now, :digest, :embeddings FROM events WHERE id = :id
            ON CONFLICT (event_id) DO UPDATE SET network_digest = :digest, embeddings = :embeddings""",
            {"id": event_id, "now": convert_to_ms(get_local_now()), "digest": network_digest, "embeddings": embeddings},
        )

    def set_pinned(self, event_id: int, is_pinned: bool) -> None:
        with self.begin_change() as connection:
            connection.execute("UPDATE events SET is_pinned = ? WHERE id = ?", [is_pinned, event_id])

    def set_verdict(self, event_id: int, verdict: Verdict | None, label: str) -> None:
        values = {"id": event_id, "verdict": verdict, "label": label, "now": convert_to_ms(get_local_now())}
        with self.begin_change() as connection:
            connection.execute("UPDATE events SET verdict = :verdict, label = :label WHERE id = :id", values)
            connection.execute(
                """INSERT INTO fingerprints (event_id, detected_label, created_ms, true_label, verdict, verdict_ms)
                SELECT id, detected_label, :now, iif(verdict != 'wrong', label, NULL), verdict, :now
                FROM events WHERE id = :id
                ON CONFLICT (event_id) DO UPDATE SET
                    true_label = excluded.true_label, verdict = excluded.verdict, verdict_ms = :now""",
                values,
            )

    def start_source(self, source: str, is_directory: bool = False) -> None:
        """Open an outage from the last time for which `source` has audio, or from 0 if it has none."""
        with self.begin_change() as connection:
            (start_ms,) = connection.execute(
                f"SELECT max(({SELECT_HEARTBEAT}), coalesce(max(end_ms), 0)) FROM recordings WHERE source = :source",
                {"source": source},
            ).fetchone()
            reason = NO_RECORDING_REASON if is_directory else NOT_RUNNING_REASON if start_ms else NOT_ADDED_REASON
            connection.execute(DELETE_RECORDING_GAPS, [source, NO_RECORDING_REASON, start_ms, MAX_TIME_MS])
            connection.execute("INSERT INTO outages VALUES (?, ?, NULL, ?)", [source, start_ms, reason])

    def end_outage(self, source: str, time: datetime) -> None:
        with self.begin_change() as connection:
            connection.execute(END_OUTAGE, [convert_to_ms(time), source])

    def set_outage(self, source: str, time: datetime, reason: str | None) -> None:
        """End any open outage of `source` at `time`. With a `reason`, open another."""
        time_ms = convert_to_ms(time)
        with self.begin_change() as connection:
            connection.execute(END_OUTAGE, [time_ms, source])
            connection.execute("REPLACE INTO heartbeats VALUES (?, ?)", [source, time_ms])
            if reason:
                connection.execute("INSERT INTO outages VALUES (?, ?, NULL, ?)", [source, time_ms, reason])

    def store_heartbeats(self, sources: Iterable[str], time: datetime) -> None:
        rows = [(source, convert_to_ms(time)) for source in sources]
        with self.database.begin_transaction() as connection:
            connection.executemany("REPLACE INTO heartbeats VALUES (?, ?)", rows)

    def is_file_seen(self, key: bytes) -> bool:
        return bool(self.database.read_rows("SELECT 1 FROM seen_files WHERE key = ?", [key]))

    def mark_file_seen(self, key: bytes) -> None:
        self.database.write_rows("REPLACE INTO seen_files VALUES (?)", [key])

    def has_recording(self, source: str, digest: str) -> bool:
        return bool(
            self.database.read_rows("SELECT 1 FROM recordings WHERE source = ? AND digest = ?", [source, digest])
        )

    def match_start_time(self, source: str, estimate: float) -> datetime:
        """Return the Unix time `estimate`, or a stored start close to it: that of the same file before it grew."""
        query = "SELECT start_ms FROM recordings WHERE source = ?1 AND start_ms BETWEEN ?2 - ?3 AND ?2 + ?3"
        rows = self.database.read_rows(query, [source, round(1000 * estimate), MIN_RECORDING_GAP_MS])
        return convert_from_ms(rows[0][0] if rows else round(1000 * estimate))

    def store_recording(self, source: str, digest: str, start_ms: int, end_ms: int) -> None:
        """Mark a recording as processed, and store the gaps before and after it as outages."""
        values = {"source": source, "digest": digest, "start": start_ms, "end": end_ms, "reason": NO_RECORDING_REASON}
        with self.begin_change() as connection:
            previous_end, next_start = connection.execute(
                f"""SELECT
                coalesce((SELECT end_ms FROM recordings WHERE source = :source AND start_ms < :start
                    ORDER BY start_ms DESC, end_ms DESC), ({SELECT_HEARTBEAT})),
                (SELECT min(start_ms) FROM recordings WHERE source = :source AND start_ms > :start)""",
                values,
            ).fetchone()
            connection.execute("REPLACE INTO recordings VALUES (:source, :digest, :start, :end)", values)
            connection.execute(
                DELETE_RECORDING_GAPS,
                [source, NO_RECORDING_REASON, min(previous_end, start_ms), next_start or MAX_TIME_MS],
            )
            for gap in (previous_end, start_ms), (max(previous_end, end_ms), next_start):
                if gap[1] is None or gap[1] - gap[0] > MIN_RECORDING_GAP_MS:
                    connection.execute("INSERT INTO outages VALUES (?, ?, ?, ?)", [source, *gap, NO_RECORDING_REASON])


def _upsert_event(connection: sqlite3.Connection, record: EventRecord, is_ongoing: bool) -> int:
    assert record.start_time is not None
    start_ms = convert_to_ms(record.start_time)
    values = {
        "source": record.source,
        "label": record.event.label,
        "start_ms": start_ms,
        "end_ms": start_ms + round(1000 * record.event.duration),
        "score": round(record.event.score, 3),
        "level_dbfs": None if record.level_dbfs is None else round(record.level_dbfs, 1),
        "is_ongoing": is_ongoing,
    }
    return int(connection.execute(UPSERT_EVENT, values).fetchall()[0][0])
