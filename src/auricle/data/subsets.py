"""The subsets of a data set as its tables list them, before any audio is read."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from auricle.core.classes import normalize_label
from auricle.core.errors import InputError
from auricle.core.events import Event
from auricle.formats.names import format_names, match_names
from auricle.formats.readers import read_events, read_names, read_tags
from auricle.formats.soft_labels import has_soft_labels

LabelType = Literal["strong", "weak", "unlabelled"]
Purpose = Literal["train", "validation", "test"]

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Entry:
    """A recording that a table lists. `path` is None if its audio is absent."""

    name: str
    events: Sequence[Event] = ()
    tags: frozenset[str] = frozenset()
    path: Path | None = None
    dataset: str = ""  # A data set annotates only the classes that occur in its own labels.
    has_soft_labels: bool = False

    @property
    def labels(self) -> frozenset[str]:
        return self.tags | {event.label for event in self.events}


@dataclass(frozen=True)
class Subset:
    name: str
    label_type: LabelType
    purpose: Purpose
    entries: list[Entry]


def check_data_directory(directory: Path) -> None:
    if not directory.is_dir():
        raise InputError(f"{directory}: not a directory. Expected the directory of the audio and its tables.")


def read_entries(table: Path, label_type: LabelType) -> list[Entry]:
    if label_type == "strong":
        recordings = read_events(table)
        is_soft = has_soft_labels(recordings.values())
        return [Entry(name, events, has_soft_labels=is_soft) for name, events in recordings.items()]
    if label_type == "weak":
        return [Entry(name, tags=frozenset(tags)) for name, tags in read_tags(table).items()]
    return [Entry(name) for name in read_names(table)]


def resolve_audio_paths(entries: Sequence[Entry], audio_paths: Mapping[str, Path]) -> list[Entry]:
    """Set the `path` of each entry whose name matches a key of `audio_paths`."""
    matches = match_names((entry.name for entry in entries), audio_paths)
    return [replace(entry, path=audio_paths[key]) if (key := matches.get(entry.name)) else entry for entry in entries]


def warn_about_late_events(subset: Subset, durations: Iterable[float]) -> None:
    """`durations` has the seconds of each entry, or 0 if its audio is absent."""
    pairs = zip(subset.entries, durations, strict=True)
    if names := [entry.name for entry, end in pairs if end and any(event.onset > end for event in entry.events)]:
        logger.warning(
            "%s: events start after the end of %s. Are the times in seconds?", subset.name, format_names(names, 3)
        )


def unify_classes(subsets: Sequence[Subset]) -> tuple[tuple[str, ...], list[Subset]]:
    """Return the training classes, each in its most frequent spelling, and the subsets with only those labels."""
    spelling_counts = Counter(_list_labels(subset for subset in subsets if subset.purpose == "train"))
    classes = {normalize_label(label): label for label, _ in reversed(spelling_counts.most_common())}
    class_by_label = {label: classes.get(normalize_label(label), "") for label in set(_list_labels(subsets))}
    if classes and (unknown_labels := [label for label, name in class_by_label.items() if not name]):
        logger.warning(
            "These classes are not scored, because no training table has them: %s.", format_names(unknown_labels)
        )
    if any(label != name for label, name in class_by_label.items()):
        subsets = [
            replace(subset, entries=[_relabel_entry(entry, class_by_label) for entry in subset.entries])
            for subset in subsets
        ]
    return tuple(sorted(classes.values())), list(subsets)


def find_unannotated_classes(
    subsets: Sequence[Subset], classes: Iterable[str]
) -> dict[tuple[str, bool], frozenset[str]]:
    """Return the classes that each data set lacks, keyed by `dataset` and `has_soft_labels`."""
    unannotated: dict[tuple[str, bool], frozenset[str]] = {}
    for entry in (entry for subset in subsets if subset.label_type != "unlabelled" for entry in subset.entries):
        key = entry.dataset, entry.has_soft_labels
        unannotated[key] = unannotated.get(key, frozenset(classes)) - entry.labels
    return unannotated


def _list_labels(subsets: Iterable[Subset]) -> list[str]:
    return [label for subset in subsets for entry in subset.entries for label in sorted(entry.labels)]


def _relabel_entry(entry: Entry, class_by_label: Mapping[str, str]) -> Entry:
    events = [replace(event, label=name) for event in entry.events if (name := class_by_label[event.label])]
    return replace(entry, events=events, tags=frozenset(class_by_label[tag] for tag in entry.tags) - {""})
