"""The service's configuration, from a TOML file and from arguments."""

import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from platformdirs import user_data_path
from pydantic import BeforeValidator, Field, PlainValidator, ValidationError, model_validator

from auricle.core.errors import UsageError, create_unknown_choice_error
from auricle.core.quantities import DBFS_PER_UNIT, parse_duration, parse_quantity
from auricle.core.safe_names import make_safe_name
from auricle.core.settings import Settings, get_validation_message
from auricle.detection.detector import DEFAULT_MODEL
from auricle.detection.rules import ALL_CLASSES, VALID_RANGES, EventRules
from auricle.live.listener import STEP_SECONDS
from auricle.serve.hours import Hours
from auricle.serve.schemas import Name

MAX_SOURCES = 256
TOML_HINT = r"""Write text in straight quotes, as in "30s", and a Windows path in single quotes, as in 'D:\audio'."""


def _convert_if(value_type: type | tuple[type, ...], convert: Callable[[Any], object]) -> BeforeValidator:
    return BeforeValidator(lambda value: convert(value) if isinstance(value, value_type) else value)


Duration = Annotated[float, Field(ge=0), _convert_if(str, parse_duration)]
Level = Annotated[float, _convert_if(str, lambda text: parse_quantity(text, DBFS_PER_UNIT, "a level, such as -40"))]
Names = Annotated[tuple[str, ...], _convert_if(str, lambda text: [name.strip() for name in text.split(",")])]
HoursRange = Annotated[Hours, PlainValidator(Hours.parse_range)]
FOR_ALL_CLASSES = _convert_if((int, float, str), lambda value: {ALL_CLASSES: value})
FROM_SOURCE_TEXT = _convert_if((str, int, Path), lambda text: {"source": text})


class DetectionConfig(Settings):
    """The keys that are valid at the top level, and in a source, where they take precedence."""

    classes: Names | None = None
    threshold: Annotated[dict[str, float], FOR_ALL_CLASSES] = Field(default_factory=dict)
    hold_off: Annotated[dict[str, Duration], FOR_ALL_CLASSES] = Field(default_factory=dict)
    min_duration: Annotated[dict[str, Duration], FOR_ALL_CLASSES] = Field(default_factory=dict)
    min_level: Annotated[dict[str, Level], FOR_ALL_CLASSES] = Field(default_factory=dict)

    def get_rules(self) -> EventRules:
        return EventRules(**{name: getattr(self, name) for name in VALID_RANGES})


class SourceConfig(DetectionConfig):
    source: Annotated[str, _convert_if((int, Path), str)] = Field(default="", repr=False)
    active_hours: HoursRange = Hours()
    channel: int | None = Field(default=None, ge=1)
    timeout: Annotated[Duration, Field(gt=0)] | None = None
    ca_file: Path | None = None


class ClipsConfig(Settings):
    enabled: bool = False
    with_speech: bool = False


class RetentionConfig(Settings):
    clip_days: float = Field(default=30, gt=0, le=36_500)
    clip_megabytes: float = Field(default=2000, gt=0)
    event_days: float | None = Field(default=None, gt=0, le=36_500)
    min_free_megabytes: float = Field(default=200, ge=0)


class MqttConfig(Settings):
    url: str = Field(repr=False)
    ca_file: Path | None = None


class NotificationConfig(Settings):
    """A rule for events or, with `offline_after`, for outages. With `classes` too, it is a rule for both."""

    urls: Annotated[tuple[str, ...], _convert_if(str, lambda url: [url])] = Field(min_length=1, repr=False)
    classes: Names | None = None
    sources: Annotated[tuple[str, ...], _convert_if(str, lambda name: [name])] | None = None
    hours: HoursRange = Hours()
    min_duration: Duration = 0
    cooldown: Duration = 300
    offline_after: Duration | None = None


class ServiceConfig(DetectionConfig):
    data: Path = Field(default_factory=lambda: user_data_path("auricle"))
    host: str = Field(default="127.0.0.1", min_length=1)
    port: int = Field(default=8750, ge=0, le=65535)
    model: Annotated[str, _convert_if(Path, str)] = DEFAULT_MODEL
    step: Annotated[Duration, Field(gt=0)] = STEP_SECONDS
    night: HoursRange = Hours.parse_range("22:00-07:00")
    fingerprints: bool = True
    sources: dict[Name, Annotated[SourceConfig, FROM_SOURCE_TEXT]] = Field(default_factory=dict)
    clips: Annotated[ClipsConfig, _convert_if(bool, lambda enabled: {"enabled": enabled})] = ClipsConfig()
    retention: RetentionConfig = RetentionConfig()
    mqtt: Annotated[MqttConfig | None, _convert_if(str, lambda url: {"url": url})] = None
    notifications: Annotated[tuple[NotificationConfig, ...], _convert_if(dict, lambda rule: [rule])] = ()

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        check_source_names(list(self.sources))
        return self


TABLE_SCHEMAS: dict[str, type[Settings]] = {
    "sources": SourceConfig,
    "clips": ClipsConfig,
    "retention": RetentionConfig,
    "mqtt": MqttConfig,
    "notifications": NotificationConfig,
}


def check_source_names(names: list[str]) -> None:
    """Reject names that would share an MQTT topic or a Home Assistant entity."""
    if len(names) > MAX_SOURCES:
        raise UsageError(f"{len(names)} sources exceed the limit of {MAX_SOURCES}.")
    keys = [make_safe_name(name).casefold().replace("-", "_") for name in names]
    for index, key in enumerate(keys):
        if keys.index(key) < index:
            raise UsageError(f"The source name {names[index]!r} is already in use, as {names[keys.index(key)]!r}.")


def load_config(path: str | Path | None = None, **overrides: Any) -> ServiceConfig:
    """Read the TOML file at `path`, if any. Each of `overrides` replaces a key, except `sources`, which are added."""
    table = _read_table(Path(path)) if path is not None else {}
    if isinstance(table.get("sources"), dict) and overrides.get("sources"):
        overrides["sources"] = table["sources"] | dict(overrides["sources"])
    try:
        return ServiceConfig.model_validate(
            table | {key: value for key, value in overrides.items() if value is not None}
        )
    except ValidationError as error:
        # A misspelt key also causes a "missing" error, which does not name it.
        details = min(error.errors(), key=lambda details: details["type"] != "extra_forbidden")
        raise UsageError(f"{f'{path}: ' if path else ''}{describe_validation_error(details)}") from None


def describe_validation_error(details: Mapping[str, Any]) -> str:
    """Name the key and the requirement, but not the value, which may be secret."""
    keys = [str(key) for key in details["loc"] if key != ALL_CLASSES]
    if details["type"] == "extra_forbidden":
        schema = TABLE_SCHEMAS[keys[0]] if len(keys) > 1 else ServiceConfig
        return str(create_unknown_choice_error("key", ".".join(keys), schema.model_fields))
    if keys == ["sources"] and details["type"] == "dict_type":
        return 'sources: expected a table [sources] with lines such as Yard = "./recordings", or [sources.Yard].'
    return ": ".join(filter(None, [".".join(keys), get_validation_message(details).removesuffix(".")])) + "."


def _read_table(path: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}. For a source, use --source NAME=SOURCE.") from None
    except ValueError as error:
        raise UsageError(f"{path}: not valid TOML in UTF-8: {error}. {TOML_HINT}") from None
    _check_source_table(path, table.get("sources"))
    _resolve_paths(table, path.absolute().parent)
    return table


def _check_source_table(path: Path, sources: object) -> None:
    """Reject valid TOML that would be taken for the name of a microphone."""
    for name, value in sources.items() if isinstance(sources, dict) else ():
        if name in ServiceConfig.model_fields and not (isinstance(value, dict) and "source" in value):
            raise UsageError(
                f"{path}: {name!r} is a top-level key, so it must precede [sources]. "
                f"For a source of that name, use a table [sources.{name}] with the key source."
            )
        source = value.get("source") if isinstance(value, dict) else value
        if isinstance(source, str) and any(character < " " for character in source):
            raise UsageError(f"{path}: sources.{name} contains a control character. {TOML_HINT}")


def _resolve_paths(table: dict[str, Any], directory: Path, is_source_table: bool = False) -> None:
    """Make paths relative to `directory`. A source or a model is a path if it exists, or begins with . / or ~."""
    for key, value in table.items():
        if isinstance(value, dict):
            _resolve_paths(value, directory, key == "sources")
        elif isinstance(value, str) and value and "://" not in value:
            path = directory / Path(value).expanduser()
            is_path = value[0] in "./~" or (not value.isdecimal() and path.exists())
            if is_path if is_source_table or key in ("source", "model") else key in ("data", "ca_file"):
                table[key] = str(path)
