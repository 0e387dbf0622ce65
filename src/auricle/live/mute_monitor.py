"""Detects a muted source. A working microphone always has some noise, so it never delivers digital silence."""

import logging
import time

from auricle.detection.levels import FLOOR_DBFS
from auricle.live.clock import convert_to_local_time
from auricle.live.messages import Status

MUTE_TIMEOUT_SECONDS = 60
MUTE_REASON = f"it has sent digital silence for {MUTE_TIMEOUT_SECONDS} s, so it may be muted"

logger = logging.getLogger(__name__)


class MuteMonitor:
    """Reports a source as offline from `MUTE_TIMEOUT_SECONDS` of digital silence until its sound returns."""

    def __init__(self) -> None:
        self._silent_seconds = 0.0

    @property
    def is_muted(self) -> bool:
        return self._silent_seconds >= MUTE_TIMEOUT_SECONDS

    def push_level(self, level_dbfs: float, duration: float, source_name: str | None) -> list[Status]:
        """Record the level of the next `duration` seconds, and return any change of status."""
        was_muted, gap = self.is_muted, round(self._silent_seconds, 1)
        self._silent_seconds = self._silent_seconds + duration if level_dbfs <= FLOOR_DBFS else 0.0
        if self.is_muted == was_muted:
            return []
        now = convert_to_local_time(time.monotonic())
        if self.is_muted:
            logger.warning("%s is offline: %s.", source_name or "The source", MUTE_REASON)
            return [Status("offline", now, MUTE_REASON)]
        logger.warning("%s is online after %s s of digital silence.", source_name or "The source", gap)
        return [Status("online", now, gap=gap)]

    def filter_status(self, status: Status) -> Status:
        """Keep a muted source offline when it reconnects."""
        return Status("offline", status.time, MUTE_REASON) if status.state == "online" and self.is_muted else status
