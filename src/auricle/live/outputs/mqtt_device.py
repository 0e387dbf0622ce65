"""The MQTT topics of one listener, and the Home Assistant discovery configs of its entities."""

from collections.abc import Iterable
from importlib.metadata import version
from typing import Any

from auricle.core.classes import SoundClass, get_sound_class
from auricle.core.errors import UsageError
from auricle.core.safe_names import make_safe_name

HOME_ASSISTANT_STATUS_TOPIC = "homeassistant/status"
LEVEL_UNIT = "dBFS"
# A broker that loses power together with the listener sends no last will, so the sensors must expire by themselves.
EXPIRE_AFTER_SECONDS = 60

Configs = dict[str, dict[str, Any]]  # By discovery topic.


class MqttDevice:
    """One Home Assistant device. A class that is given by name gets the built-in metadata."""

    def __init__(self, name: str, classes: Iterable[str | SoundClass]) -> None:
        self._name = name
        self._sound_classes = [get_sound_class(entry) if isinstance(entry, str) else entry for entry in classes]
        self.labels = tuple(sound_class.name for sound_class in self._sound_classes)
        self.id = f"auricle-{make_safe_name(name)}"
        prefix = f"auricle/{make_safe_name(name)}"
        self.process_topic = f"{prefix}/available"
        self.source_topic = f"{prefix}/source"
        self.event_topic = f"{prefix}/event"
        self.audio_prefix = f"{prefix}/audio/"
        self.level_topic = self.get_state_topic(LEVEL_UNIT)
        labels_by_topic = {self.level_topic: "the level"}
        for label in self.labels:
            if (other := labels_by_topic.setdefault(self.get_state_topic(label), label)) != label:
                raise UsageError(f"{other!r} and {label!r} would share an MQTT topic. Exclude one with --classes.")

    def get_state_topic(self, label: str) -> str:
        return self.audio_prefix + make_safe_name(label)

    def get_sensor_config_topic(self, label: str) -> str:
        return self._get_config_topic("binary_sensor", make_safe_name(label))

    def build_configs(self) -> Configs:
        configs = self._build_config("event", "sound", "Sound", self.event_topic, event_types=self.labels)
        configs |= self._build_config(
            "sensor",
            "level",
            "Level",
            self.level_topic,
            unit_of_measurement=LEVEL_UNIT,
            state_class="measurement",
            expire_after=EXPIRE_AFTER_SECONDS,
        )
        for sound_class in self._sound_classes:
            configs |= self._build_config(
                "binary_sensor",
                make_safe_name(sound_class.name),
                sound_class.name.replace("_", " "),
                self.get_state_topic(sound_class.name),
                device_class=sound_class.device_class,
                expire_after=EXPIRE_AFTER_SECONDS,
            )
        return configs

    def _get_config_topic(self, component: str, key: str) -> str:
        return f"homeassistant/{component}/{self.id}-{key}/config"

    def _build_config(self, component: str, key: str, title: str, state_topic: str, **options: Any) -> Configs:
        entity_id = f"{self.id}-{key}".lower().replace("-", "_")
        config = {
            "name": title,
            "unique_id": f"{self.id}-{component}-{key}",
            "default_entity_id": f"{component}.{entity_id}",
            "state_topic": state_topic,
            "availability": [{"topic": self.process_topic}, {"topic": self.source_topic}],
            "availability_mode": "all",
            "device": {"identifiers": [self.id], "name": self._name, "model": "auricle"},
            "origin": {"name": "auricle", "sw_version": version("auricle")},
        }
        return {self._get_config_topic(component, key): config | options}
