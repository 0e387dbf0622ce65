"""Directories that are watched for finished recordings."""

import hashlib
import logging
import math
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import watchfiles

from auricle.audio import find_audio, stream_audio
from auricle.audio.discovery import AUDIO_SUFFIXES
from auricle.audio.start_time import read_start_time
from auricle.batch.tasks import detect_recording
from auricle.core.errors import InputError
from auricle.core.event_record import EventRecord
from auricle.core.files import compute_file_digest
from auricle.detection.clips import extract_clips
from auricle.live.messages import Announcement
from auricle.serve.config import SourceConfig
from auricle.serve.hours import convert_to_ms, get_local_now
from auricle.serve.pipeline import Pipeline
from auricle.serve.runners.base import SourceRunner

SETTLE_SECONDS = 5.0  # A file is finished once it has not changed for this long.
POLL_MS = 500
RESCAN_SECONDS = 60.0  # Network file systems send no change notifications.
MAX_SCAN_TIME_RATIO = 0.01  # A large directory is scanned less often.
MAX_ANNOUNCED_AGE_SECONDS = 3600  # The events of a file that arrived earlier are stored, but not announced.

logger = logging.getLogger(__name__)


class DirectoryRunner(SourceRunner):
    """Processes each recording below a directory, or one file, once. It never changes them."""

    def __init__(self, name: str, config: SourceConfig, pipeline: Pipeline) -> None:
        self._path = Path(config.source).expanduser().absolute()
        super().__init__(name, config, pipeline, "directory", str(self._path))
        self._pending_files: dict[Path, tuple[bytes, float]] = {}  # The key of each, and the time since it has had it.
        self._last_file_time = time.monotonic()

    def start(self) -> None:
        self._pipeline.history.start_source(self.name, is_directory=True)
        super().start()

    def join(self) -> None:
        super().join()
        self._pipeline.history.end_outage(self.name, get_local_now())  # A removed source must not stay offline.

    def _run_source(self) -> None:
        """Watch until the directory is removed or replaced, as by a mount."""
        if not os.access(self._path, os.R_OK):
            raise InputError(f"{self._path} does not exist or is not readable")
        self._update_state()
        identity, rescan_time = _get_identity(self._path), 0.0
        for changes in watchfiles.watch(
            self._path,
            watch_filter=None,
            debounce=POLL_MS,
            stop_event=self._stop_event,
            rust_timeout=POLL_MS,
            yield_on_timeout=True,
            ignore_permission_denied=True,
        ):
            if (now := time.monotonic()) >= rescan_time:
                self._add_files([self._path])
                rescan_time = now + max(RESCAN_SECONDS, (time.monotonic() - now) / MAX_SCAN_TIME_RATIO)
            self._add_files(Path(path) for change, path in changes if change != watchfiles.Change.deleted)
            for path in sorted(self._pending_files):
                self._check_file(path)
                self._update_state()
            self._update_state()
            if _get_identity(self._path) != identity:
                return

    def _update_state(self) -> None:
        if time.monotonic() - self._last_file_time > (self.config.timeout or math.inf):
            self._set_state("offline", "no new recording has arrived within its timeout")
        else:
            self._set_state("online")

    def _add_files(self, locations: Iterable[Path]) -> None:
        for path in find_audio(locations).values():
            is_hidden = any(part.startswith(".") for part in path.parts[len(self._path.parts) :])
            is_audio = path == self._path or path.suffix.lower() in AUDIO_SUFFIXES
            if is_audio and not is_hidden and not path.is_relative_to(self._pipeline.clip_directory):
                key = self._compute_file_key(path)
                if key and not self._pipeline.history.is_file_seen(key):
                    self._pending_files.setdefault(path, (key, time.monotonic()))

    def _compute_file_key(self, path: Path) -> bytes | None:
        with suppress(OSError):
            if path.is_file():
                stat = path.stat()
                return hashlib.sha256(ascii((self.name, str(path), stat.st_size, stat.st_mtime_ns)).encode()).digest()[
                    :16
                ]
        return None

    def _check_file(self, path: Path) -> None:
        """Process `path` if it is finished. An error in one file does not affect the others."""
        previous_key, since = self._pending_files[path]
        if (key := self._compute_file_key(path)) is None:
            del self._pending_files[path]
        elif key != previous_key:
            self._pending_files[path] = key, time.monotonic()
        elif time.monotonic() - since >= SETTLE_SECONDS and not self._stop_event.is_set():
            del self._pending_files[path]
            try:
                is_done = self._process_file(path)
            except (InputError, OSError) as error:
                logger.warning("%s: %s", self.name, error)
                is_done = isinstance(error, InputError)  # The next rescan retries after an I/O or permission error.
            if is_done:
                self._pipeline.history.mark_file_seen(key)

    def _process_file(self, path: Path) -> bool:
        """Return False if interrupted. Every step can be repeated after a kill without storing anything twice."""
        history, (detector, rules), stat = self._pipeline.history, self._detection, path.stat()
        start_time = read_start_time(path)
        digest = f"{compute_file_digest(path)} {start_time and convert_to_ms(start_time)}"
        if history.has_recording(self.name, digest):
            return True
        result = detect_recording(detector, path, rules, channel=self.config.channel, start_time=start_time)
        if result.error:
            logger.warning("%s: %s", self.name, result.error)
        if not result.duration:
            return True
        if start_time is None:
            start_time = history.match_start_time(self.name, stat.st_mtime - result.duration)
            result = replace(result, start_time=start_time)
        records = [replace(record, source=self.name) for record in result.records]
        records = [record for record in records if record.start_time and record.start_time in self.config.active_hours]
        new_records = [record for record in records if history.find_event_id(record) is None]
        history.store_events(records)
        if time.time() - stat.st_ctime < MAX_ANNOUNCED_AGE_SECONDS:
            self._announce_records(new_records)
        if records and (self._pipeline.clips_enabled or self._pipeline.config.fingerprints):
            with suppress(InputError):  # A damaged end has been reported above.
                for clip in extract_clips(stream_audio(path, channel=self.config.channel), records):
                    if self._stop_event.is_set():
                        return False
                    self._pipeline.store_clip(clip)
        start_ms = convert_to_ms(start_time)
        history.store_recording(self.name, digest, start_ms, start_ms + round(1000 * result.duration))
        self._last_file_time = time.monotonic()
        return True

    def _announce_records(self, records: Iterable[EventRecord]) -> None:
        for record in records:
            event, start = record.event, record.start_time
            end = start and start + timedelta(seconds=event.duration)
            self._announce_event(Announcement("start", event.label, event.score, event.onset, None, start, record))
            self._announce_event(Announcement("end", event.label, event.score, event.onset, event.offset, end, record))


def _get_identity(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        stat = path.stat()
        return stat.st_dev, stat.st_ino
    return None
