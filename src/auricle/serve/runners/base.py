"""What live sources and watched directories share: the thread, the retries, the state and the outputs."""

import logging
import time
from abc import ABC, abstractmethod
from collections import Counter
from datetime import datetime
from functools import partial
from threading import Event, Thread
from typing import Literal

from auricle.core.errors import AuricleError
from auricle.core.redaction import redact_credentials
from auricle.live.capture import MAX_RETRY_SECONDS, MIN_RETRY_SECONDS
from auricle.live.messages import Announcement, Message, Status
from auricle.live.outputs.dispatcher import MAX_QUEUED_MESSAGES, merge_readings
from auricle.live.outputs.mqtt import MqttPublisher
from auricle.live.outputs.worker import QueueWorker
from auricle.serve.config import MqttConfig, SourceConfig
from auricle.serve.hours import get_local_now
from auricle.serve.pipeline import Pipeline
from auricle.serve.schemas import SourceState, SourceStatus

logger = logging.getLogger(__name__)


class SourceRunner(ABC):
    """The constructor raises `UsageError` for an invalid configuration, and opens nothing."""

    def __init__(
        self,
        name: str,
        config: SourceConfig,
        pipeline: Pipeline,
        kind: Literal["microphone", "stream", "directory"],
        location: str,
    ) -> None:
        self.name, self.config, self._pipeline = name, config, pipeline
        self.status = SourceStatus(name=name, kind=kind, location=location, state="starting", since=get_local_now())
        self.event_counts: Counter[str] = Counter()  # By label, since the start.
        self._stop_event = Event()
        self._thread = Thread(target=self._run_with_retries, name=f"auricle source {name}", daemon=True)
        self._publisher: MqttPublisher | None = None
        self._published_labels: tuple[str, ...] = ()
        self._mqtt_worker: QueueWorker[Message] | None = None
        self.reconfigure_detection()

    def start(self) -> None:
        if mqtt := self._pipeline.config.mqtt:
            send = partial(self._send_to_broker, mqtt)
            self._mqtt_worker = QueueWorker(f"MQTT for {self.name}", send, MAX_QUEUED_MESSAGES, merge_readings)
        self._thread.start()

    def request_stop(self) -> None:
        self._stop_event.set()

    def join(self) -> None:
        if self._thread.is_alive():
            self._thread.join()

    def reconfigure_detection(self) -> None:
        """Apply the current model and thresholds from the next audio on."""
        self._detection = self._pipeline.configure_detection(self.config)

    @abstractmethod
    def _run_source(self) -> None:
        """Return when stopped or finished, or to be called again. An exception is an outage."""

    def _run_with_retries(self) -> None:
        retry_delay = MIN_RETRY_SECONDS
        while not self._stop_event.is_set() and self.status.state != "finished":
            start_time = time.monotonic()
            try:
                self._run_source()
            except Exception as error:
                message = str(error) if isinstance(error, AuricleError) else f"{type(error).__name__}: {error}"
                message = message.removeprefix(f"Cannot listen to {self.name}: ")
                reason = redact_credentials(message, [self.config.source]).removesuffix(".")
                if self._set_state("offline", reason):
                    logger.warning("%s is offline: %s.", self.name, reason)
                if time.monotonic() - start_time > 2 * MAX_RETRY_SECONDS:
                    retry_delay = MIN_RETRY_SECONDS
                self._stop_event.wait(retry_delay)
                retry_delay = min(2 * retry_delay, MAX_RETRY_SECONDS)
        if self._mqtt_worker:
            self._mqtt_worker.close()
        if self._publisher:
            self._publisher.close()

    def _set_state(self, state: SourceState, reason: str | None = None, time: datetime | None = None) -> bool:
        """Return whether the state or its reason has changed."""
        previous, time = self.status, time or get_local_now()
        self._publish_message(Status("online" if state == "online" else "offline", time))
        if (state, reason) == (previous.state, previous.reason):
            return False
        changes = {"state": state, "reason": reason, "since": previous.since if state == previous.state else time}
        self.status = previous.model_copy(update=changes | {"level_dbfs": None, "active_labels": []})
        self._on_state_change(time, reason)
        return True

    def _on_state_change(self, time: datetime, reason: str | None) -> None:  # noqa: B027
        """Subclasses may record the outage."""

    def _announce_event(self, announcement: Announcement) -> None:
        self._publish_message(announcement)
        if announcement.state == "start":
            self.event_counts[announcement.label] += 1
        if announcement.record:
            self._pipeline.notify_event(announcement.record)

    def _publish_message(self, message: Message) -> None:
        if self._mqtt_worker:
            self._mqtt_worker.submit_item(message)

    def _send_to_broker(self, config: MqttConfig, message: Message) -> None:
        """Connect at the first message, and again if `learn` has changed the classes."""
        detector, _ = self._detection
        if self._publisher is None or self._published_labels != detector.classes:
            if self._publisher:
                self._publisher.close()
            self._published_labels = detector.classes
            self._publisher = MqttPublisher(config.url, detector.sound_classes.values(), self.name, config.ca_file)
            self._publisher.send(Status("online" if self.status.state == "online" else "offline", self.status.since))
            self._publisher.connect_in_background()
        self._publisher.send(message)
