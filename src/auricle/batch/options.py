"""The validated options of a detection run."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from auricle.audio.discovery import PathLike
from auricle.audio.mono import check_channel
from auricle.core.errors import UsageError
from auricle.core.files import compute_file_digest
from auricle.detection.detector import DEFAULT_MODEL, Detector
from auricle.detection.rules import EventRules
from auricle.loading import load
from auricle.models.model_file import BUNDLED_MODEL_DIRECTORY, Device, ModelSource, resolve_model_path


@dataclass(frozen=True)
class DetectionOptions:
    """The options that determine a recording's scores and events."""

    models: tuple[str, ...]  # From `resolve_model_names`.
    classes: tuple[str, ...] | None = None
    rules: EventRules = field(default_factory=EventRules, hash=False)
    separate: bool = False
    channel: int | None = None
    device: Device = "cpu"

    def __post_init__(self) -> None:
        check_channel(self.channel)

    @property
    def model_paths(self) -> list[Path]:
        return [resolve_model_path(model) for model in self.models]

    def compute_model_digests(self) -> tuple[str, ...]:
        return tuple(map(compute_file_digest, self.model_paths))

    def load_detector(self, threads: int | None) -> Detector:
        detector = load(*self.models, classes=self.classes, separate=self.separate, threads=threads, device=self.device)
        return self.rules.apply_thresholds(detector)


@dataclass(frozen=True)
class OutputOptions:
    """The outputs of a detection run. Each field is an option of `auricle detect`."""

    output: PathLike | None = None
    format: str | None = None
    scores: PathLike | None = None
    raw: bool = False
    report: PathLike | None = None
    start: datetime | None = None
    overwrite: bool = False
    clips: PathLike | None = None
    clips_with_speech: bool = False

    def __post_init__(self) -> None:
        if self.raw and self.scores is None:
            raise UsageError("--raw applies to score files, so it needs --scores.")
        if self.clips_with_speech and self.clips is None:
            raise UsageError("--clips-with-speech needs --clips DIR.")


def resolve_model_names(models: Sequence[ModelSource]) -> tuple[str, ...]:
    """Return names that are valid on any worker: absolute paths, and the names of bundled models."""
    paths = [resolve_model_path(model).absolute() for model in models or [DEFAULT_MODEL]]
    return tuple(path.stem if path.parent == BUNDLED_MODEL_DIRECTORY else str(path) for path in paths)


def normalize_class_names(classes: Iterable[str] | None) -> tuple[str, ...] | None:
    if classes is None:
        return None
    return (classes,) if isinstance(classes, str) else tuple(classes)
