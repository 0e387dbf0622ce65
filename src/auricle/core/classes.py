"""Sound classes: their metadata, the built-in table, and lookup by name, group and parent."""

import re
import tomllib
import unicodedata
from collections.abc import Collection, Iterable
from functools import cache
from pathlib import Path
from typing import Any, Self

from pydantic import Field, model_validator

from auricle.core.errors import UsageError, create_unknown_choice_error
from auricle.core.settings import Settings


class SoundClass(Settings):
    """Metadata of one class. Model files store all fields except the AudioSet labels."""

    name: str
    parent: str | None = None  # A class that is active whenever this one is.
    groups: tuple[str, ...] = ()  # Names that select several classes, such as "desed".
    is_sustained: bool = False  # A steady sound, as opposed to a series of brief ones.
    is_speech: bool = False  # Clips that contain it are private.
    has_fixed_pitch: bool = False  # Its pitch identifies it, so pretraining shifts it only slightly.
    is_ambient: bool = False  # Often present in recordings whose labels omit it.
    device_class: str = "sound"  # Of its binary sensor in Home Assistant.
    audioset_labels: tuple[str, ...] = Field(default=(), exclude=True)  # These imply the class.
    related_audioset_labels: tuple[str, ...] = Field(default=(), exclude=True)  # These leave the class uncertain.


class ClassList(Settings):
    """The base of model descriptions: class names in output order, and their metadata in the same order."""

    classes: tuple[str, ...] = ()
    sound_classes: tuple[SoundClass, ...] = ()  # Taken from the built-in table if omitted.

    @model_validator(mode="before")
    @classmethod
    def _add_builtin_metadata(cls, values: Any) -> Any:
        if "sound_classes" in values or not isinstance(values.get("classes"), list | tuple):
            return values
        return values | {"sound_classes": [get_sound_class(str(name)) for name in values["classes"]]}

    @model_validator(mode="after")
    def _check_class_metadata(self) -> Self:
        if len(set(self.classes)) < len(self.classes):
            raise ValueError("classes must be unique")
        if tuple(sound_class.name for sound_class in self.sound_classes) != self.classes:
            raise ValueError("sound_classes must have one entry for each of classes, in the same order")
        parents = {sound_class.parent for sound_class in self.sound_classes}
        if any(sound_class.parent and sound_class.name in parents for sound_class in self.sound_classes):
            raise ValueError("a parent class must not have a parent")
        return self

    def get_parent_indices(self) -> dict[int, int]:
        """Map the index of each child class to the index of its parent, if the model has that parent."""
        indices = {name: index for index, name in enumerate(self.classes)}
        return {indices[child.name]: indices[child.parent] for child in self.sound_classes if child.parent in indices}


@cache
def load_builtin_classes() -> dict[str, SoundClass]:
    table = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
    return {name: SoundClass(name=name, **fields) for name, fields in table.items()}


def get_sound_class(name: str) -> SoundClass:
    """Return the metadata of the built-in class `name`, or the defaults for any other name."""
    return load_builtin_classes().get(name) or SoundClass(name=name)


def normalize_label(label: str) -> str:
    """Return a comparison key that ignores case and punctuation: `Running water` equals `running_water`."""
    return "_".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", label).casefold())) or label


def find_class_name(label: str, class_names: Collection[str]) -> str | None:
    """Return the class name that equals `label`, exactly or else after `normalize_label`."""
    if label in class_names:
        return label
    key = normalize_label(label)
    return next((name for name in class_names if normalize_label(name) == key), None)


def select_classes(requested: Iterable[str], sound_classes: Collection[SoundClass]) -> tuple[str, ...]:
    """Resolve `requested` class and group names to class names, in the order of `sound_classes`."""
    class_names = [sound_class.name for sound_class in sound_classes]
    members: dict[str, list[str]] = {name: [name] for name in class_names}
    for group in sorted({group for sound_class in sound_classes for group in sound_class.groups}):
        members.setdefault(group, [sound_class.name for sound_class in sound_classes if group in sound_class.groups])
    selected: set[str] = set()
    for label in [requested] if isinstance(requested, str) else requested:
        if (name := find_class_name(label, members)) is None:
            raise create_unknown_choice_error("class", label, members)
        selected.update(members[name])
    if not selected:
        raise UsageError(f"No class was given. Choose from: {', '.join(members)}.")
    return tuple(name for name in class_names if name in selected)


def add_child_classes(names: Collection[str], sound_classes: Iterable[SoundClass]) -> tuple[str, ...]:
    """Return the classes in `names` and their children, in the order of `sound_classes`."""
    return tuple(entry.name for entry in sound_classes if entry.name in names or entry.parent in names)


def get_speech_classes(sound_classes: Collection[SoundClass]) -> tuple[str, ...]:
    """Return the classes with `is_speech`, and their children."""
    return add_child_classes([entry.name for entry in sound_classes if entry.is_speech], sound_classes)
