"""Registries of the components that a recipe selects by name, and the interface of each network part."""

from abc import abstractmethod
from pkgutil import resolve_name
from typing import Any, Generic, TypeVar

from pydantic import Field

from auricle.core.errors import create_unknown_choice_error
from auricle.core.settings import Settings

SettingsType = TypeVar("SettingsType", bound=Settings)


class Registry(Generic[SettingsType]):
    """Maps the value of a recipe table's `key` to the settings class that validates the table.

    An entry is the class, or its `MODULE:CLASS` path, which is imported on first use.
    """

    def __init__(self, category: str, entries: dict[str, str], key: str = "kind", default: str | None = None) -> None:
        self._category, self._key, self._default = category, key, default
        self._entries: dict[str, str | type[SettingsType]] = dict(entries)

    def register(self, name: str, settings_class: type[SettingsType]) -> None:
        self._entries[name] = settings_class

    def get_class(self, table: dict[str, Any]) -> type[SettingsType]:
        name = self._get_name(table)
        if name is None:
            raise ValueError(f"{self._key} is required; choose from: {', '.join(self._entries)}")
        if str(name) not in self._entries:
            raise create_unknown_choice_error(self._category, str(name), self._entries)
        entry = self._entries[name]
        return resolve_name(entry) if isinstance(entry, str) else entry

    def parse_table(self, table: Any) -> Any:
        """Validate a dict with the class that it selects. Other values are returned for Pydantic to check."""
        if not isinstance(table, dict):
            return table
        return self.get_class(table).model_validate({self._key: self._get_name(table)} | table)

    def _get_name(self, table: dict[str, Any]) -> Any:
        return table.get(self._key, "factory" if "factory" in table and "factory" in self._entries else self._default)


class PartSettings(Settings):
    """The recipe table of a network or of one of its parts."""

    kind: str


class FrontSettings(PartSettings):
    @abstractmethod
    def build(self, mel_count: int) -> Any:
        """Return a module with a `width` that maps (batch, 1, hops, mels) to (batch, hops // 4, width)."""


class EncoderSettings(PartSettings):
    fine_tune: bool = Field(False, description="Train the encoder's weights, at `training.encoder_learning_rate`.")

    @abstractmethod
    def build(self) -> Any:
        """Return a module with a `width` that maps (batch, samples) to (batch, samples // 1024, width)."""


class ContextSettings(PartSettings):
    @abstractmethod
    def build(self, input_width: int) -> Any:
        """Return a module with a `width` that maps (batch, steps, input_width) to (batch, steps, width)."""


FRONTS = Registry[FrontSettings](
    "front",
    {
        "plain": "auricle.networks.fronts:PlainFront",
        "residual": "auricle.networks.fronts:ResidualFront",
        "skip": "auricle.networks.fronts:SkipFront",
        "compact": "auricle.networks.compact:CompactFront",
        "parallel": "auricle.networks.parallel:ParallelFront",
        "factory": "auricle.networks.factories:FactoryFront",
    },
)
ENCODERS = Registry[EncoderSettings](
    "encoder",
    {
        "yamnet": "auricle.networks.yamnet:YamnetEncoder",
        "huggingface": "auricle.networks.encoders:HuggingFaceEncoder",
        "whisper": "auricle.networks.teacher_encoders:WhisperSettings",
        "resnet": "auricle.networks.teacher_encoders:ResNetSettings",
        "precomputed": "auricle.networks.encoders:PrecomputedEncoder",
        "factory": "auricle.networks.factories:FactoryEncoder",
    },
)
CONTEXTS = Registry[ContextSettings](
    "context",
    {
        "gru": "auricle.networks.gru:GruContext",
        "strided-gru": "auricle.networks.strided_gru:StridedGruContext",
        "conformer": "auricle.networks.conformer:ConformerContext",
        "factory": "auricle.networks.factories:FactoryContext",
    },
)
