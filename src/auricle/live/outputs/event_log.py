"""The event log: one JSON line for each start, end, saved clip and change of status."""

import logging
import os
import re
from pathlib import Path

from auricle.core.errors import UsageError
from auricle.core.rate_limit import RateLimitedWarning
from auricle.live.messages import Message, Reading

# The start of a log. The first line may be truncated.
LOG_PREFIX = re.compile(rb'\{"state": "((online|offline|start|end|clip)", "|[a-z]*(\n|$))')

logger = logging.getLogger(__name__)


class EventLog:
    """Appends to the file at `path`, and syncs each line to disk. The file may be rotated at any time."""

    def __init__(self, path: str | Path) -> None:
        self._path = Path(path)
        self._warn_write_error = RateLimitedWarning(logger)
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._path.open("a+b") as file:
            file.seek(0)
            prefix = file.read(64)
        if prefix and not LOG_PREFIX.match(prefix):
            raise UsageError(f"{path} exists and is not an event log.")

    def send(self, message: Message) -> None:
        if isinstance(message, Reading):
            return
        try:
            self._append_line(message.to_json())
        except OSError as error:  # Detection continues on a full disk.
            self._warn_write_error(f"Cannot write to {self._path}: {error.strerror}.")

    def _append_line(self, line: str) -> None:
        with self._path.open("a+b") as file:
            file.seek(max(file.tell() - 1, 0))
            is_truncated = file.read(1) not in (b"", b"\n")  # By a power failure or a full disk.
            file.write(b"\n" * is_truncated + line.encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())
