"""The stored audio and fingerprint of each event, and the retention of both and of the events."""

import io
import logging
import os
import shutil
from datetime import datetime
from pathlib import Path
from threading import Lock

import soundfile

from auricle.audio.features import SAMPLE_RATE
from auricle.core.rate_limit import RateLimitedWarning
from auricle.core.safe_names import make_safe_name
from auricle.detection.clips import Clip
from auricle.detection.speech_filter import SpeechFilter
from auricle.serve.config import RetentionConfig
from auricle.serve.history import History
from auricle.serve.hours import DAY_MS, convert_to_ms, get_local_now
from auricle.serve.schemas import NoClipReason

MAX_FINGERPRINTS = 10_000  # Without a verdict.
DELETE_BATCH_SIZE = 2000
EXPIRABLE = "NOT is_pinned AND verdict IS NOT 'relabeled'"  # `learn` reads the clips of relabeled events each time.

logger = logging.getLogger(__name__)


class ClipStore:
    """Deletes only files that the history names.

    A file is named there before it is written, and until it has been deleted, so a kill leaves no untracked audio.
    """

    def __init__(self, directory: Path, history: History, retention: RetentionConfig) -> None:
        directory.mkdir(mode=0o700, exist_ok=True)
        self._directory, self._history, self._database, self._retention = (
            directory,
            history,
            history.database,
            retention,
        )
        self._lock = Lock()  # Keeps a deletion from finding a clip that is half written.
        self._warn_write_error = RateLimitedWarning(logger)
        self.problem: str | None = None  # Why the last clip could not be written.
        self._delete_clips("clip_bytes IS NULL", None)

    def get_clip_path(self, event_id: int) -> Path | None:
        rows = self._database.read_rows("SELECT clip_name FROM events WHERE id = ? AND clip_bytes", [event_id])
        return self._directory / rows[0][0] if rows and (self._directory / rows[0][0]).is_file() else None

    def save_clip(self, event_id: int, clip: Clip, speech_filter: SpeechFilter | None) -> None:
        if self.get_clip_path(event_id):
            return
        if speech_filter and speech_filter.contains_speech(clip.samples):
            self.set_no_clip_reason(event_id, "speech")
            return
        try:
            with self._lock:
                self._write_clip(event_id, clip)
            self.problem = None
        except OSError as error:
            self.problem = f"Clips are not being saved: {error.strerror}."
            self._warn_write_error(self.problem)
            self._delete_clips(f"id = {event_id}", "disk_full")
            self.set_no_clip_reason(event_id, "disk_full")

    def set_no_clip_reason(self, event_id: int, reason: NoClipReason) -> None:
        with self._history.begin_change() as connection:
            connection.execute(
                "UPDATE events SET no_clip_reason = ? WHERE id = ? AND clip_name IS NULL", [reason, event_id]
            )

    def delete_event(self, event_id: int) -> None:
        self._delete_clips(f"id = {event_id}", None)
        with self._history.begin_change() as connection:
            connection.execute("DELETE FROM events WHERE id = ?", [event_id])

    def apply_retention(self, now: datetime) -> None:
        """Delete the clips, fingerprints and events that exceed the limits, oldest first."""
        retention, now_ms = self._retention, convert_to_ms(now)
        clip_cutoff = now_ms - round(min(retention.clip_days, retention.event_days or retention.clip_days) * DAY_MS)
        self._delete_clips(
            f"""{EXPIRABLE} AND (clip_saved_ms < {clip_cutoff} OR id IN (SELECT id FROM (
                SELECT id, sum(clip_bytes) OVER (ORDER BY start_ms DESC, id DESC) AS newer_bytes
                FROM events INDEXED BY events_with_clip WHERE clip_name IS NOT NULL AND {EXPIRABLE}
            ) WHERE newer_bytes > {round(retention.clip_megabytes * 1e6)}))""",
            "expired",
        )
        self._database.write_rows(
            """DELETE FROM fingerprints WHERE verdict IS NULL AND created_ms <= max(?, coalesce((SELECT created_ms
            FROM fingerprints WHERE verdict IS NULL ORDER BY created_ms DESC LIMIT 1 OFFSET ?), 0))""",
            [clip_cutoff, MAX_FINGERPRINTS],
        )
        if retention.event_days:
            self._delete_events(now_ms - round(retention.event_days * DAY_MS))

    def _write_clip(self, event_id: int, clip: Clip) -> None:
        if shutil.disk_usage(self._directory).free < self._retention.min_free_megabytes * 1e6:  # Reserved for events.
            raise OSError(0, f"less than {self._retention.min_free_megabytes:g} MB of disk space is free")
        content = io.BytesIO()
        soundfile.write(content, clip.samples, SAMPLE_RATE, "PCM_16", format="WAV")
        name = f"{clip.record.start_time:%Y%m%dT%H%M%S}_{make_safe_name(clip.record.event.label)[:100]}_{event_id}.wav"
        claim = "UPDATE events SET clip_name = ?, clip_saved_ms = ? WHERE id = ? RETURNING id"
        if not self._database.write_rows(claim, [name, convert_to_ms(get_local_now()), event_id]):
            return
        with open(self._directory / name, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            size = file.write(content.getvalue())
            file.flush()
            os.fsync(file.fileno())
        with self._history.begin_change() as connection:
            connection.execute("UPDATE events SET clip_bytes = ?, no_clip_reason = NULL WHERE id = ?", [size, event_id])

    def _delete_clips(self, condition: str, reason: NoClipReason | None) -> None:
        with self._lock:
            statement = f"UPDATE events SET clip_bytes = NULL WHERE clip_name IS NOT NULL AND {condition}"
            if not (rows := self._database.write_rows(f"{statement} RETURNING id, clip_name")):
                return
            for _, name in rows:
                (self._directory / name).unlink(missing_ok=True)
            with self._history.begin_change() as connection:
                statement = "UPDATE events SET clip_name = NULL, no_clip_reason = ? WHERE id = ?"
                connection.executemany(statement, [(reason, event_id) for event_id, _ in rows])

    def _delete_events(self, cutoff_ms: int) -> None:
        self._delete_clips(f"{EXPIRABLE} AND start_ms < {cutoff_ms}", "expired")
        self._database.write_rows("DELETE FROM outages WHERE end_ms < ?", [cutoff_ms])
        expired = f"SELECT id FROM events WHERE start_ms < ? AND {EXPIRABLE} AND +clip_name IS NULL LIMIT ?"
        while self._database.write_rows(
            f"DELETE FROM events WHERE id IN ({expired}) RETURNING id", [cutoff_ms, DELETE_BATCH_SIZE]
        ):
            self._history.revision += 1
