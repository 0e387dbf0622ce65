"""Publishes events and states to an MQTT broker, with Home Assistant discovery."""

import json
import logging
import math
import socket
import ssl
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Self

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from auricle.core.classes import SoundClass
from auricle.core.errors import InputError, UsageError
from auricle.core.rate_limit import RateLimitedWarning
from auricle.live.address import Address
from auricle.live.messages import Announcement, Message, Reading, Status
from auricle.live.outputs.mqtt_device import HOME_ASSISTANT_STATUS_TOPIC, MqttDevice

DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883}
KEEPALIVE_SECONDS = 10
CONNECT_TIMEOUT_SECONDS = 10
DISCONNECT_TIMEOUT_SECONDS = 2
MAX_RETRY_SECONDS = 10
LEVEL_INTERVAL_SECONDS = 5  # Home Assistant stores every value.
REFRESH_INTERVAL_SECONDS = 20  # A third of the sensors' `expire_after`.

logger = logging.getLogger(__name__)


class MqttPublisher:
    """Publishes the entities of the device `name` and their states, within a `with` block.

    Nothing is queued while the broker is disconnected, because stale messages would trigger automations and overwrite
    newer states. Every state is published again on each connection instead.
    """

    def __init__(
        self, url: str, classes: Iterable[str | SoundClass], name: str | None = None, ca_file: str | Path | None = None
    ) -> None:
        url = url if "://" in url else f"mqtt://{url}"
        self._address = Address.parse_url(url, list(DEFAULT_PORTS), "AURICLE_MQTT_PASSWORD")
        self._port = self._address.port or DEFAULT_PORTS[self._address.scheme]
        self._device = device = MqttDevice(name or socket.gethostname().partition(".")[0], classes)
        # The process topic is published last, so that no entity is available with a stale state.
        self._states = {device.get_state_topic(label): "OFF" for label in device.labels}
        self._states |= {device.source_topic: "offline", device.process_topic: "online"}
        self._lock = threading.Lock()  # Serializes state changes with the republishing of all states.
        self._max_level = self._next_level_time = self._next_refresh_time = -math.inf
        self._connect_results: SimpleQueue[str | None] = SimpleQueue()
        self._is_running = self._is_disconnect_reported = False
        self._warn_disconnected, self._warn_refused = RateLimitedWarning(logger), RateLimitedWarning(logger)
        self._client = self._create_client(ca_file)

    def __enter__(self) -> Self:
        if failure_reason := self._connect_client():
            self.close()
            raise InputError(f"Cannot use the broker {self._address}: {failure_reason}.")
        self._is_running = True
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def connect_in_background(self) -> None:
        """Instead of `with`: retry until the broker is reachable, and only log failures. `close` must follow."""
        self._is_running = True
        self._client.on_connect_fail = self._on_connect_fail
        self._client.connect_async(self._address.host, self._port, KEEPALIVE_SECONDS)
        self._client.loop_start()

    def close(self) -> None:
        self._is_running = False
        for label in self._device.labels:
            self._set_state(self._device.get_state_topic(label), "OFF")
        self._set_state(self._device.source_topic, "offline")
        with self._lock:
            self._states[self._device.process_topic] = "offline"
        if self._client.is_connected():  # Disconnecting before the acknowledgement can lose queued messages.
            with suppress(RuntimeError):
                delivery = self._client.publish(self._device.process_topic, "offline", qos=1, retain=True)
                delivery.wait_for_publish(DISCONNECT_TIMEOUT_SECONDS)
        self._client.disconnect()
        self._client.loop_stop()

    def send(self, message: Message) -> None:
        match message:
            case Announcement(state="start"):
                self._set_state(self._device.get_state_topic(message.label), "ON")
                self._publish_message(
                    self._device.event_topic, json.dumps({"event_type": message.label, **message.to_dict()})
                )
            case Announcement():
                self._set_state(self._device.get_state_topic(message.label), "OFF")
            case Status():
                self._set_state(self._device.source_topic, message.state)
                self._refresh_states()
            case Reading():
                self._update_level(message.level)
                self._refresh_states()

    def _create_client(self, ca_file: str | Path | None) -> Client:
        # With a fixed id a new connection replaces a stale one, whose last will could otherwise follow "online".
        client = Client(CallbackAPIVersion.VERSION2, client_id=self._device.id)
        client.will_set(self._device.process_topic, "offline", retain=True)
        client.reconnect_delay_set(1, MAX_RETRY_SECONDS)
        client.on_log = lambda _client, _data, _level, text: logger.debug(text)  # paho logs each retry as an error.
        client.suppress_exceptions = True  # An exception in a callback would stop the network thread.
        client.on_connect, client.on_disconnect = self._on_connect, self._on_disconnect
        client.on_message = self._on_message
        if self._address.user:
            client.username_pw_set(self._address.user, self._address.password)
        if self._address.scheme == "mqtts":
            try:
                client.tls_set_context(ssl.create_default_context(cafile=ca_file))
            except OSError as error:
                raise UsageError(f"Cannot read certificates from {ca_file}: {error.strerror}.") from None
        return client

    def _connect_client(self) -> str | None:
        """Make the first connection. Return the reason if it fails."""
        try:
            self._client.connect(self._address.host, self._port, KEEPALIVE_SECONDS)
            self._client.loop_start()
            return self._connect_results.get(timeout=CONNECT_TIMEOUT_SECONDS)
        except ssl.SSLCertVerificationError as error:
            return f"its certificate is not trusted ({error.verify_message}). Pass its CA certificate with --ca-file"
        except OSError as error:
            return error.strerror or str(error)
        except Empty:
            return "the connection timed out"

    def _on_connect(self, client: Client, _data: object, _flags: object, reason: ReasonCode, _props: object) -> None:
        failure_reason = None
        if reason.is_failure:
            is_login_failure = str(reason) in ("Not authorized", "Bad user name or password")
            failure_reason = self._address.describe_login_failure() if is_login_failure else str(reason)
        else:
            client.subscribe([(HOME_ASSISTANT_STATUS_TOPIC, 0), (f"{self._device.audio_prefix}+", 0)])
            self._publish_all()
        if not self._is_running:
            self._connect_results.put(failure_reason)
        elif failure_reason:
            self._warn_refused(f"Cannot use the broker {self._address}: {failure_reason}.")
        elif self._is_disconnect_reported:
            self._is_disconnect_reported = False
            logger.warning("Reconnected to the broker %s.", self._address)

    def _on_connect_fail(self, *_: object) -> None:
        if not self._is_disconnect_reported:
            self._is_disconnect_reported = self._warn_disconnected(
                f"Cannot connect to the broker {self._address}. Retrying; check its address and certificate."
            )

    def _on_disconnect(self, *_: object) -> None:
        if not self._is_running:
            self._connect_results.put(
                "it closed the connection. Check the port, and whether it needs mqtt:// or mqtts://"
            )
        elif not self._is_disconnect_reported:
            self._is_disconnect_reported = self._warn_disconnected(
                f"Disconnected from the broker {self._address}. Reconnecting; detection continues."
            )

    def _on_message(self, _client: Client, _data: object, message: MQTTMessage) -> None:
        if message.topic == HOME_ASSISTANT_STATUS_TOPIC:
            if message.payload == b"online":
                self._publish_all()
        elif message.retain and message.topic not in (*self._states, self._device.level_topic):
            self._remove_sensor(message.topic.removeprefix(self._device.audio_prefix))

    def _remove_sensor(self, label: str) -> None:
        """Remove the sensor of a class that only an earlier run detected."""
        self._publish_message(self._device.get_sensor_config_topic(label), "", retain=True)
        self._publish_message(self._device.get_state_topic(label), "", retain=True)

    def _publish_all(self) -> None:
        for topic, config in self._device.build_configs().items():
            self._publish_message(topic, json.dumps(config), retain=True)
        self._publish_states()

    def _publish_states(self) -> None:
        with self._lock:
            self._next_refresh_time = time.monotonic() + REFRESH_INTERVAL_SECONDS
            for topic, state in self._states.items():
                self._publish_message(topic, state, retain=True)

    def _refresh_states(self) -> None:
        """Keep the sensors from expiring. Messages trigger this, so they also expire if detection hangs."""
        if time.monotonic() >= self._next_refresh_time:
            self._publish_states()

    def _update_level(self, level: float) -> None:
        self._max_level = max(self._max_level, level)
        if time.monotonic() >= self._next_level_time:
            self._set_state(self._device.level_topic, str(round(self._max_level)))
            self._max_level, self._next_level_time = -math.inf, time.monotonic() + LEVEL_INTERVAL_SECONDS

    def _set_state(self, topic: str, state: str) -> None:
        with self._lock:
            if self._states.get(topic) != state:
                self._states[topic] = state
                self._publish_message(topic, state, retain=True)

    def _publish_message(self, topic: str, payload: str, retain: bool = False) -> None:
        if self._client.is_connected():
            self._client.publish(topic, payload, retain=retain)
