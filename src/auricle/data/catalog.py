"""A catalog: one table that lists recordings with their split, role and labels, for pretraining."""

import logging
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, get_args

import numpy as np

from auricle.audio.features import SAMPLE_RATE
from auricle.core.classes import find_class_name, get_sound_class, load_builtin_classes, normalize_label
from auricle.core.errors import InputError
from auricle.core.events import FloatArray
from auricle.data import synthetic, synthetic_alarms
from auricle.data.store import AudioStore
from auricle.formats.names import format_names
from auricle.formats.table import read_table

Role = Literal["foreground", "other", "background", "rir", "weak"]
SPLITS = "train", "dev", "test"
SYNTHETIC_SAMPLES = 10 * SAMPLE_RATE
SYNTHETIC_GROUP_COUNT = 10  # Each generator is sampled like this many original recordings.

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CatalogEntry:
    path: Path | None  # None for a generated recording.
    split: str
    role: str
    labels: tuple[str, ...]  # The primary class comes first.
    uncertain_labels: tuple[str, ...]
    group: str  # The original recording.
    kind: str  # The type of sound, for balanced sampling among recordings without a label.
    is_annotated: bool = True  # Whether `labels` is complete.

    def omit_classes(self, names: Collection[str]) -> "CatalogEntry":
        if self.role == "foreground" and self.labels[0] in names:
            return replace(self, role="other", labels=(), uncertain_labels=self.uncertain_labels + self.labels[1:])
        return replace(self, labels=tuple(label for label in self.labels if label not in names))


@dataclass(frozen=True)
class SyntheticSource:
    generate: Callable[[np.random.Generator, int], FloatArray]
    role: Role
    relative_count: float
    audioset_label: str = ""  # Its labels are the classes that this label implies.
    uncertain_audioset_labels: tuple[str, ...] = ()


SYNTHETIC_SOURCES = (
    SyntheticSource(synthetic.generate_alarm, "foreground", 2, "Alarm clock", ("Doorbell", "Ringtone", "Fire alarm")),
    SyntheticSource(synthetic_alarms.generate_appliance_beeps, "foreground", 1.3, "Alarm clock"),
    SyntheticSource(synthetic_alarms.generate_smoke_alarm, "foreground", 1.5, "Fire alarm"),
    SyntheticSource(synthetic_alarms.generate_fire_horn, "foreground", 0.5, "Fire alarm"),
    SyntheticSource(synthetic_alarms.generate_siren, "foreground", 0.6, "Siren"),
    SyntheticSource(synthetic.generate_noise, "background", 1),
    SyntheticSource(synthetic.generate_hum, "background", 0.5),
    SyntheticSource(synthetic.generate_music, "other", 1, uncertain_audioset_labels=("Music",)),
)


class Catalog:
    """The recordings of one split. `synthetic_count` scales the number of generated ones that follow them."""

    def __init__(
        self, table_path: Path, split: str, synthetic_count: int = 0, omitted_classes: Collection[str] = ()
    ) -> None:
        entries = read_catalog_entries(table_path)
        self.entries = [entry.omit_classes(omitted_classes) for entry in entries if entry.split == split]
        self._store = AudioStore([entry.path for entry in self.entries if entry.path])
        present = {label for entry in self.entries for label in entry.labels}
        builtin = tuple(name for name in load_builtin_classes() if name in present)
        self.classes = builtin + tuple(sorted(present.difference(builtin)))
        if custom_classes := self.classes[len(builtin) :]:
            log.info("%s: classes that are not built in: %s.", table_path, format_names(custom_classes))
        self._generators: list[Callable[[np.random.Generator, int], FloatArray]] = []
        for source in SYNTHETIC_SOURCES:
            labels = self._map_audioset_labels(source.audioset_label)
            uncertain, kind = self._map_audioset_labels(*source.uncertain_audioset_labels), source.generate.__name__
            if labels or source.role != "foreground":
                for index in range(round(source.relative_count * synthetic_count)):
                    group = f"{kind}:{index % SYNTHETIC_GROUP_COUNT}"
                    self.entries.append(CatalogEntry(None, split, source.role, labels, uncertain, group, kind))
                    self._generators.append(source.generate)

    def iterate_audio(self) -> Iterator[FloatArray]:
        """Yield the samples of each entry, in order."""
        yield from map(self._store.read_excerpt, range(len(self._store)))
        for seed, generate in enumerate(self._generators):
            yield generate(np.random.default_rng(seed), SYNTHETIC_SAMPLES)

    def _map_audioset_labels(self, *audioset_labels: str) -> tuple[str, ...]:
        """Return the classes that any of the labels implies, child classes first."""
        implied = [name for name in self.classes if {*audioset_labels} & {*get_sound_class(name).audioset_labels}]
        return tuple(sorted(implied, key=lambda name: get_sound_class(name).parent is None))


def read_catalog_entries(table_path: Path) -> list[CatalogEntry]:
    columns = "path", "split", "role", "labels", "unsure", "group", "kind", "annotated"
    entries = [_parse_entry(table_path, *row) for row in read_table(table_path, "path").iter_records(*columns)]
    if not any(entry.split == "train" for entry in entries):
        raise InputError(f"{table_path}: no row has the split train.")
    return entries


def _parse_entry(table_path: Path, *cells: str) -> CatalogEntry:
    name, split, role, labels, uncertain_labels, group, kind, annotated = cells

    def parse_choice(column: str, cell: str, choices: tuple[str, ...]) -> str:
        if (value := normalize_label(cell)) not in choices:
            raise InputError(f"{table_path}: {column} of {name} must be one of {', '.join(choices)}, got {cell!r}.")
        return value

    entry = CatalogEntry(
        path=table_path.parent / name,
        split=parse_choice("split", split, SPLITS),
        role=parse_choice("role", role, get_args(Role)),
        labels=_split_labels(labels),
        uncertain_labels=_split_labels(uncertain_labels),
        group=group or name,
        kind=kind,
        is_annotated=parse_choice("annotated", annotated or "1", ("0", "1", "false", "true")) in ("1", "true"),
    )
    if entry.role == "foreground" and not entry.labels:
        raise InputError(f"{table_path}: the foreground recording {name} has no label.")
    if not (table_path.parent / name).is_file():
        raise InputError(f"{table_path}: the recording {name} does not exist.")
    return entry


def _split_labels(cell: str) -> tuple[str, ...]:
    labels = filter(None, map(str.strip, re.split("[,;]", cell)))
    return tuple(find_class_name(label, load_builtin_classes()) or label for label in labels)
