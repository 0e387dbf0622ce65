"""Notifications of events and outages, by rule, through Apprise."""

import logging
import math
import time
from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from threading import Event, Lock

from auricle.core.classes import SoundClass, select_classes
from auricle.core.errors import UsageError, create_unknown_choice_error
from auricle.core.event_record import EventRecord
from auricle.core.rate_limit import RateLimitedWarning
from auricle.live.outputs.worker import QueueWorker
from auricle.serve.config import NotificationConfig
from auricle.serve.schemas import SourceStatus

MAX_QUEUED_NOTIFICATIONS = 100
RETRY_DELAYS_SECONDS = (2.0, 10.0, 60.0)

logger = logging.getLogger(__name__)


class NotificationRule:
    """Sends on one thread per URL, so that a failing service delays no other. `number` names it in messages."""

    def __init__(self, number: int, config: NotificationConfig, sound_classes: Collection[SoundClass]) -> None:
        self._config, self._lock = config, Lock()
        self._labels = None if config.classes is None else select_classes(config.classes, sound_classes)
        self._is_for_events = config.classes is not None or config.offline_after is None
        self._last_notified: dict[tuple[str | None, str], tuple[float, datetime]] = {}  # By source and label.
        self._reported_sources: set[str] = set()
        self._senders = [_Sender(f"Notification {number}, URL {n}", url) for n, url in enumerate(config.urls, 1)]

    def check_sources(self, names: Sequence[str]) -> None:
        for name in set(self._config.sources or ()) - set(names):
            raise create_unknown_choice_error("notification source", name, names)

    def handle_event(self, record: EventRecord) -> None:
        """Notify once per event, as soon as it meets the rule. Call it at the start, as it grows, and at the end."""
        event, start, config = record.event, record.start_time, self._config
        if not (start and self._is_for_events and self._matches_source(record.source)):
            return
        end = start + timedelta(seconds=event.duration)
        is_selected = self._labels is None or event.label in self._labels
        if (
            not is_selected
            or event.duration < config.min_duration
            or not (start in config.hours or end in config.hours)
        ):
            return
        with self._lock:
            last_time, last_start = self._last_notified.get((record.source, event.label), (-math.inf, None))
            if start == last_start or time.monotonic() - last_time < config.cooldown:
                return
            self._last_notified[record.source, event.label] = time.monotonic(), start
        duration = f" for {_format_duration(event.duration)}" if config.min_duration else ""
        sound = event.label.replace("_", " ")
        self._send_message(
            f"{sound}: {record.source}", f"{sound} in {record.source}{duration}, from {_format_time(start)}."
        )

    def handle_status(self, status: SourceStatus, now: datetime) -> None:
        """Notify once per outage that lasts `offline_after`, and once when it ends. Call it periodically."""
        config, name = self._config, status.name
        if config.offline_after is None or not self._matches_source(name):
            return
        duration = (now - status.since).total_seconds()
        if status.state == "online" and name in self._reported_sources:
            self._reported_sources.remove(name)
            self._send_message(f"{name} is online", f"{name} is online again, from {_format_time(status.since)}.")
        is_due = status.state == "offline" and duration >= config.offline_after and now in config.hours
        if is_due and name not in self._reported_sources:
            self._reported_sources.add(name)
            body = f"{name} has been offline for {_format_duration(duration)}: {status.reason}."
            self._send_message(f"{name} is offline", body)

    def close(self) -> None:
        for sender in self._senders:
            sender.close()

    def _matches_source(self, name: str | None) -> bool:
        return self._config.sources is None or name in self._config.sources

    def _send_message(self, title: str, body: str) -> None:
        for sender in self._senders:
            sender.worker.submit_item((title, body))


class _Sender:
    def __init__(self, name: str, url: str) -> None:
        import apprise

        self._name, self._client, self._closed_event = name, apprise.Apprise(), Event()
        self._warn_failure = RateLimitedWarning(logger)
        if not self._client.add(url):  # Any part of the URL may be secret.
            raise UsageError(f"{name}: not an Apprise URL, such as ntfys://HOST/TOPIC or tgram://BOT_TOKEN/CHAT_ID.")
        self.worker = QueueWorker(name, self._deliver_message, MAX_QUEUED_NOTIFICATIONS)

    def close(self) -> None:
        self._closed_event.set()
        self.worker.close()

    def _deliver_message(self, message: tuple[str, str]) -> None:
        title, body = message
        for delay in (*RETRY_DELAYS_SECONDS, None):
            if self._client.notify(title=title, body=body, body_format="text"):  # Escaped for services that use HTML.
                return
            self._warn_failure(f"{self._name}: delivery failed. Test the URL with: apprise -vv -b test URL")
            if delay is None or self._closed_event.wait(delay):
                return


def _format_duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"


def _format_time(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S}"
