"""Discovery and validation of the example files for `learn`."""

import logging
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from auricle import audio
from auricle.audio.features import SAMPLE_RATE
from auricle.core.classes import find_class_name
from auricle.core.errors import InputError, UsageError
from auricle.core.events import FloatArray
from auricle.data.activity import compute_step_powers
from auricle.formats.writers import escape_spreadsheet_text

OTHER_DIRECTORY, BACKGROUND_DIRECTORY = "other", "background"
RESERVED_NAMES = ("onset", "offset")  # Columns of a score file.
MIN_NEW_CLASS_EXAMPLES, MAX_EXAMPLES, MAX_CLASSES = 3, 1000, 100
MAX_EXAMPLE_MINUTES = 10
SILENCE_POWER = 10 ** (-55 / 10)  # Compared with the loudest 10 ms.
LAYOUT_HINT = "Expected a subdirectory of recordings for each class, or other/ for sounds that must not fire."

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ExampleFiles:
    positives: dict[str, list[Path]]  # By class name.
    false_alarms: dict[Path, str | None]  # The files in other/, each with the class that it is limited to, if any.
    background: list[Path]

    @classmethod
    def from_directory(cls, directory: Path, model_classes: Collection[str]) -> Self:
        """Find the recordings in each subdirectory. Names that match `model_classes` take the model's spelling."""
        if not directory.is_dir():
            raise UsageError(f"{directory} is not a directory. {LAYOUT_HINT}")
        positives: dict[str, list[Path]] = {}
        other_files: dict[Path, str] = {}
        background: list[Path] = []
        for subdirectory in sorted(directory.iterdir()):
            if not subdirectory.is_dir() or subdirectory.name.startswith((".", "__MACOSX")):
                continue
            paths = list(audio.find_audio(subdirectory).values())
            if subdirectory.name.casefold() == OTHER_DIRECTORY:
                other_files |= {path: "".join(path.parent.relative_to(subdirectory).parts[:1]) for path in paths}
            elif subdirectory.name.casefold() == BACKGROUND_DIRECTORY:
                background += paths
            else:
                name = _get_class_name(subdirectory, model_classes, [*positives, *RESERVED_NAMES])
                check_example_count(name, len(paths), name not in model_classes)
                positives[name] = paths
        if not positives and not other_files:
            raise InputError(f"{directory} has no examples. {LAYOUT_HINT}")
        if len(positives) > MAX_CLASSES:
            raise InputError(f"{directory}: {len(positives)} classes exceed the limit of {MAX_CLASSES}.")
        for name in audio.find_audio(directory):
            if "/" not in name:
                logger.warning("%s is not in a subdirectory, and is skipped.", directory / name)
        classes = [*model_classes, *positives]
        return cls(positives, {path: find_class_name(name, classes) for path, name in other_files.items()}, background)

    @property
    def negative_paths(self) -> list[Path]:
        return [*self.false_alarms, *self.background]

    @property
    def paths(self) -> list[Path]:
        return [*(path for paths in self.positives.values() for path in paths), *self.negative_paths]

    def is_negative_for(self, path: Path, class_names: Collection[str | None]) -> bool:
        """Return whether `path`, one of `negative_paths`, is a negative example of any of `class_names`."""
        limited_to = self.false_alarms.get(path)
        return limited_to is None or limited_to in class_names


def check_example_count(name: str, usable_count: int, is_new_class: bool, silent_count: int = 0) -> None:
    min_count = MIN_NEW_CLASS_EXAMPLES if is_new_class else 1
    if usable_count < min_count:
        found = f"{usable_count}, besides {silent_count} silent" if silent_count else str(usable_count)
        raise InputError(f"{name}: too few examples ({found}). The minimum is {min_count}; 5 are recommended.")
    if usable_count > MAX_EXAMPLES:
        raise InputError(f"{name}: {usable_count:,} examples exceed the limit of {MAX_EXAMPLES:,}. Use auricle train.")


def read_example(path: Path) -> FloatArray | None:
    """Return the recording without its DC offset, or None if it is silent."""
    blocks, sample_count = [], 0
    for block in audio.stream_audio(path):
        blocks.append(block)
        sample_count += len(block)
        if sample_count > MAX_EXAMPLE_MINUTES * 60 * SAMPLE_RATE:
            raise InputError(f"{path}: longer than the limit of {MAX_EXAMPLE_MINUTES} minutes. Trim it to the sound.")
    if not blocks:
        return None
    recording = np.concatenate(blocks)
    recording -= recording.mean()
    return recording if compute_step_powers(recording).max(initial=0) > SILENCE_POWER else None


def _get_class_name(directory: Path, model_classes: Collection[str], used_names: Collection[str]) -> str:
    name = unicodedata.normalize("NFC", directory.name).strip()  # macOS stores file names decomposed.
    if not name or not name.isprintable() or "," in name or escape_spreadsheet_text(name) != name:
        raise InputError(f"{directory}: a class name must not contain a comma or tab, or start with = + - or @.")
    if used_name := find_class_name(name, used_names):
        raise InputError(f"{directory}: the name {used_name} is already in use. Rename the directory.")
    return find_class_name(name, model_classes) or name
