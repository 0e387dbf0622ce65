"""The parts that all sources share: the model, the user's settings, and the queues to storage and notifications."""

import logging
import sqlite3
from collections.abc import Callable
from threading import Event

from auricle.core.event_record import EventRecord
from auricle.core.rate_limit import RateLimitedWarning
from auricle.detection.clips import Clip
from auricle.detection.detector import Detector
from auricle.detection.rules import VALID_RANGES, EventRules
from auricle.live.outputs.mqtt import MqttPublisher
from auricle.live.outputs.worker import QueueWorker
from auricle.serve.clips import ClipStore
from auricle.serve.config import ServiceConfig, SourceConfig
from auricle.serve.database import Database
from auricle.serve.fingerprints import compute_fingerprint
from auricle.serve.history import History
from auricle.serve.models import ModelStore
from auricle.serve.notifications import NotificationRule

MAX_QUEUED_WRITES = 10_000
MAX_QUEUED_CLIPS = 32  # Each takes up to 2 MB.
WRITE_RETRY_SECONDS, WRITE_TIMEOUT_SECONDS = 1.0, 10.0

logger = logging.getLogger(__name__)


class Pipeline:
    def __init__(self, config: ServiceConfig, database: Database) -> None:
        self.config, self.database, self.history = config, database, History(database)
        self.clip_directory = config.data / "clips"
        self.clips = ClipStore(self.clip_directory, self.history, config.retention)
        self.models = ModelStore(config.model, config.data / "models", database)
        self.thresholds: dict[str, float] = database.read_setting("thresholds", {})
        # The switch in the page applies until the configured value changes.
        switch = database.read_setting("clips", {})
        self.clips_enabled: bool = (
            switch["enabled"] if switch.get("configured") == config.clips.enabled else config.clips.enabled
        )
        self.set_clips_enabled(self.clips_enabled)
        self.storage_problem: str | None = None
        self._closing_event, self._warn_write_error = Event(), RateLimitedWarning(logger)
        sound_classes = self.models.current.scorer.description.sound_classes
        if config.mqtt:  # Validates the URL and the certificates, even if there is no source yet.
            MqttPublisher(config.mqtt.url, sound_classes, ca_file=config.mqtt.ca_file)
        self.notification_rules = [
            NotificationRule(n, rule, sound_classes) for n, rule in enumerate(config.notifications, 1)
        ]
        self.write_worker = QueueWorker("The history", self._run_write, MAX_QUEUED_WRITES)
        self.clip_worker = QueueWorker("Clip storage", self.store_clip, MAX_QUEUED_CLIPS)

    def set_clips_enabled(self, is_enabled: bool) -> None:
        self.database.write_setting("clips", {"enabled": is_enabled, "configured": self.config.clips.enabled})
        self.clips_enabled = is_enabled

    def configure_detection(self, source: SourceConfig, with_thresholds: bool = True) -> tuple[Detector, EventRules]:
        """Return a detector with the classes of `source`, and its rules. `self.thresholds` take precedence."""
        scorer = self.models.current.scorer
        all_classes = Detector(scorer, threads=1)
        names = self.config.classes if source.classes is None else source.classes
        detector = Detector(scorer, classes=names, threads=1)
        values = {}
        for name in VALID_RANGES:  # A top-level rule may name a class that this source does not detect.
            merged = self.config.get_rules().resolve_rule(name, all_classes) | source.get_rules().resolve_rule(
                name, detector
            )
            merged |= self.thresholds if with_thresholds and name == "threshold" else {}
            values[name] = {label: value for label, value in merged.items() if label in detector.classes}
        return detector, EventRules(**values)

    def store_clip(self, clip: Clip) -> None:
        """Store the fingerprint and, if enabled, the audio of a clip's event."""
        if (event_id := self.history.find_event_id(clip.record) or self._wait_for_event_id(clip.record)) is None:
            return
        if self.config.fingerprints:
            fingerprint = compute_fingerprint(self.models.base.scorer, clip.samples)
            self.history.store_fingerprint(event_id, self.models.network_digest, fingerprint)
        if self.clips_enabled:
            self.clips.save_clip(event_id, clip, None if self.config.clips.with_speech else self.models.speech_filter)
        else:
            self.clips.set_no_clip_reason(event_id, "disabled")

    def notify_event(self, record: EventRecord) -> None:
        for rule in self.notification_rules:
            rule.handle_event(record)

    def close(self) -> None:
        self._closing_event.set()
        self.clip_worker.close()
        self.write_worker.close()
        for rule in self.notification_rules:
            rule.close()

    def _wait_for_event_id(self, record: EventRecord) -> int | None:
        """Wait for the queued writes. The result is None if the event has been deleted, or cannot be stored."""
        written_event = Event()
        self.write_worker.submit_item(written_event.set)
        written_event.wait(WRITE_TIMEOUT_SECONDS)
        return self.history.find_event_id(record)

    def _run_write(self, write: Callable[[], object]) -> None:
        """Retry while the disk is full, so that the queued events are stored once space is available."""
        while True:
            try:
                write()
            except sqlite3.OperationalError as error:
                self.storage_problem = f"Cannot write the history: {error}."
                self._warn_write_error(self.storage_problem)
                if not self._closing_event.wait(WRITE_RETRY_SECONDS):
                    continue
            self.storage_problem = None
            return
