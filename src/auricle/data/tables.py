"""A user's own data: a directory with audio and label tables at any depth."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple, get_args

from auricle.audio import find_audio
from auricle.core.classes import normalize_label
from auricle.core.errors import UsageError
from auricle.data.subsets import Entry, LabelType, Purpose, Subset, read_entries, resolve_audio_paths
from auricle.formats.names import format_names
from auricle.formats.provenance import is_detection_table
from auricle.formats.readers import TableKind, detect_table_kind, find_tables

PURPOSE_BY_WORD: dict[str, Purpose] = {"validation": "validation", "valid": "validation", "val": "validation"}
PURPOSE_BY_WORD |= {"test": "test", "eval": "test", "evaluation": "test"}
LABEL_TYPE_BY_TABLE_KIND: dict[TableKind | None, LabelType] = {"events": "strong", "tags": "weak"}
STEMS_DIRECTORY = "stems"  # `auricle synth` writes the stems of all its scenes here, including held-out ones.

logger = logging.getLogger(__name__)


class LabelTable(NamedTuple):
    path: Path  # Relative to the data directory.
    label_type: LabelType
    entries: list[Entry]


class _MatchGroup(NamedTuple):
    """The key of tables whose entries are matched to the audio in one pass."""

    label_type: LabelType
    purpose: Purpose
    audio_directories: frozenset[str]
    name_format: tuple[str, int]  # The suffix and directory depth of the entries' names.


def find_table_subsets(
    directory: Path, detection_patterns: Sequence[str] = (), dataset_patterns: Sequence[str] = ()
) -> list[Subset]:
    """Audio that no table lists is unlabelled. A key of `PURPOSE_BY_WORD` in a table's path sets its purpose."""
    audio_paths = find_audio(directory)
    names_by_directory: dict[str, set[str]] = defaultdict(set)
    for name in audio_paths:
        for component in name.split("/")[:-1]:
            names_by_directory[component].add(name)
    entries: dict[tuple[LabelType, Purpose], list[Entry]] = defaultdict(list)
    tables_by_recording: dict[tuple[LabelType, Purpose, Path], set[str]] = defaultdict(set)
    tables = _read_label_tables(directory, detection_patterns)
    for pattern in dataset_patterns:
        for table in _select_tables(tables, pattern, "data.datasets"):
            table.entries[:] = [replace(entry, dataset=pattern) for entry in table.entries]
    for group, rows in _group_entries(tables, names_by_directory.keys()).items():
        # `train.tsv` and `train/labels.tsv` refer to the audio in `train/`, if that directory exists.
        name_sets = [names_by_directory[component] for component in group.audio_directories]
        candidates = {name: audio_paths[name] for name in sorted(set.intersection(*name_sets or [set(audio_paths)]))}
        resolved = resolve_audio_paths([entry for _, entry in rows], candidates)
        entries[group.label_type, group.purpose] += resolved
        for (table_name, _), entry in zip(rows, resolved, strict=True):
            if entry.path:
                tables_by_recording[group.label_type, group.purpose, entry.path].add(table_name)
    if overlapping_table_names := {name for names in tables_by_recording.values() if len(names) > 1 for name in names}:
        logger.warning("Tables that label the same recording are merged: %s.", format_names(overlapping_table_names))
    entries["unlabelled", "train"] = [
        Entry(name, path=path)
        for name, path in audio_paths.items()
        if _infer_purpose(name.split("/")[:-1]) == "train" and name not in names_by_directory[STEMS_DIRECTORY]
    ]
    return _deduplicate_entries(entries, {path: name for name, path in audio_paths.items()})


def get_label_type(path: Path) -> LabelType | None:
    """Return None for a file that is not a label table. An empty `.txt` file is a label track without events."""
    return "strong" if _is_empty_track(path) else LABEL_TYPE_BY_TABLE_KIND.get(detect_table_kind(path))


def _is_empty_track(path: Path) -> bool:
    return path.suffix.lower() == ".txt" and not path.stat().st_size


def _read_label_tables(directory: Path, detection_patterns: Sequence[str]) -> list[LabelTable]:
    tables, other_names = [], []
    for path in find_tables(directory):
        if label_type := get_label_type(path):
            tables.append(LabelTable(path.relative_to(directory), label_type, read_entries(path, label_type)))
        elif detect_table_kind(path) != "durations":
            other_names.append(path.relative_to(directory).as_posix())
    if other_names:
        logger.warning(
            "Skipped files without onset, offset and event_label, or event_labels: %s.", format_names(other_names)
        )
    detection_names = _find_detection_names(directory, tables)
    for pattern in detection_patterns:
        detection_names -= {table.path.as_posix() for table in _select_tables(tables, pattern, "data.detections")}
    if detection_names:
        message = "Skipped detections: %s. To use them as labels, list them in data.detections (--detections)."
        logger.warning(message, format_names(detection_names))
    return [table for table in tables if table.entries and table.path.as_posix() not in detection_names]


def _select_tables(tables: Sequence[LabelTable], pattern: str, key: str) -> list[LabelTable]:
    matches = [table for table in tables if table.path == Path(pattern) or fnmatchcase(table.path.as_posix(), pattern)]
    if not matches:
        raise UsageError(f"{key}: {pattern!r} matches no label table in the data directory.")
    return matches


def _find_detection_names(directory: Path, tables: Sequence[LabelTable]) -> set[str]:
    """Return the tables that `detect` wrote, or whose events have scores and are not soft labels."""
    paths = {
        table.path
        for table in tables
        if any(event.score < 1 for entry in table.entries if not entry.has_soft_labels for event in entry.events)
        or is_detection_table(directory / table.path)
    }
    # An empty track has no content to recognise, so it is a detection if the tracks in its directory are.
    track_directories = {path.parent for path in paths if path.suffix == ".txt"}
    sibling_paths = (table.path for table in tables if table.path.parent in track_directories)
    return {
        path.as_posix() for path in paths.union(path for path in sibling_paths if _is_empty_track(directory / path))
    }


def _group_entries(tables: Iterable[LabelTable], directories: Set[str]) -> dict[_MatchGroup, list[tuple[str, Entry]]]:
    """Return each entry with the name of its table. `directories` has the directory names in the audio paths."""
    groups: dict[_MatchGroup, list[tuple[str, Entry]]] = defaultdict(list)
    for path, label_type, entries in tables:
        name = entries[0].name
        # A label track is named after its recording, so its file name does not indicate a purpose.
        is_track = len(entries) == 1 and name.endswith(path.suffix)
        components = path.parent.parts if is_track else path.with_suffix("").parts
        audio_directories = frozenset(component for component in components if component in directories)
        group = _MatchGroup(
            label_type, _infer_purpose(components), audio_directories, (Path(name).suffix, name.count("/"))
        )
        groups[group] += [(path.as_posix(), entry) for entry in entries]
    return groups


def _infer_purpose(path_components: Iterable[str]) -> Purpose:
    words = (word for component in path_components for word in normalize_label(component).split("_"))
    return next((PURPOSE_BY_WORD[word] for word in words if word in PURPOSE_BY_WORD), "train")


def _deduplicate_entries(
    entries: Mapping[tuple[LabelType, Purpose], list[Entry]], name_by_path: Mapping[Path, str]
) -> list[Subset]:
    """Assign each recording to one subset: test before validation before training, and strong before weak."""
    subsets = []
    assigned_paths: set[Path | None] = set()
    for purpose in reversed(get_args(Purpose)):
        for label_type in get_args(LabelType):
            merged: dict[Path | str, Entry] = {}
            for entry in entries.get((label_type, purpose), []):
                if entry.path not in assigned_paths:
                    name = name_by_path[entry.path] if entry.path else entry.name
                    previous = merged.get(entry.path or name, Entry(name))
                    events, tags = [*previous.events, *entry.events], previous.tags | entry.tags
                    merged[entry.path or name] = replace(entry, name=name, events=events, tags=tags)
            assigned_paths.update(entry.path for entry in merged.values() if entry.path)
            if merged:
                name = label_type if purpose == "train" else f"{label_type}_{purpose}"
                subsets.append(Subset(name, label_type, purpose, list(merged.values())))
    return sorted(subsets, key=lambda subset: get_args(Purpose).index(subset.purpose))
