"""The SQLite file of the history: connections, transactions and migrations."""

import json
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from threading import Lock
from typing import Any

from auricle.core.errors import InputError

MIGRATION_DIRECTORY = Path(__file__).with_name("migrations")  # Applied in name order. Never edit a released one.

Parameters = Sequence[object] | Mapping[str, object]


class Database:
    """One connection for writes and one for reads, so that neither waits for the other. Both are thread-safe."""

    def __init__(self, path: Path) -> None:
        path.touch(mode=0o600)  # SQLite gives its journal files the same mode.
        self._write_lock, self._read_lock = Lock(), Lock()
        try:
            self._writer, self._reader = _connect_database(path), _connect_database(path)
            _apply_migrations(self._writer, path)
        except sqlite3.DatabaseError as error:
            raise InputError(f"{path}: cannot open the history: {error}.") from None

    @contextmanager
    def begin_transaction(self) -> Iterator[sqlite3.Connection]:
        """Yield the connection for writes. The changes are on disk when the block ends."""
        with self._write_lock, self._writer:
            self._writer.execute("BEGIN IMMEDIATE")
            yield self._writer

    def write_rows(self, statement: str, parameters: Parameters = ()) -> list[sqlite3.Row]:
        with self.begin_transaction() as connection:
            return connection.execute(statement, parameters).fetchall()

    def read_rows(self, query: str, parameters: Parameters = ()) -> list[sqlite3.Row]:
        with self._read_lock:
            return self._reader.execute(query, parameters).fetchall()

    def read_setting(self, key: str, default: Any) -> Any:
        rows = self.read_rows("SELECT value FROM settings WHERE key = ?", [key])
        return json.loads(rows[0][0]) if rows else default

    def write_setting(self, key: str, value: object) -> None:
        self.write_rows("REPLACE INTO settings VALUES (?, ?)", [key, json.dumps(value)])

    def close(self) -> None:
        with self._write_lock, self._read_lock:
            self._reader.close()
            self._writer.close()


def _connect_database(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    connection.row_factory = sqlite3.Row
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = FULL")  # With less, a power failure can lose the latest commits.
    return connection


def _apply_migrations(connection: sqlite3.Connection, path: Path) -> None:
    scripts = sorted(MIGRATION_DIRECTORY.glob("*.sql"))
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    if version > len(scripts):
        raise InputError(f"{path}: the history has version {version}, which needs a newer auricle.")
    for number, script in enumerate(scripts[version:], version + 1):
        with connection:  # Rolls back a script that fails.
            connection.executescript(f"BEGIN; {script.read_text('utf-8')}; PRAGMA user_version = {number}; COMMIT;")
