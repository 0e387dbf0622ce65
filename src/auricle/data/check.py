"""An inventory of a data directory, from its tables and audio headers."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from auricle import audio
from auricle.core.errors import InputError
from auricle.core.progress import Progress
from auricle.data.bank import find_bank_audio, find_bank_or_classes, get_category
from auricle.data.desed import find_desed_subsets
from auricle.data.fuss import is_fuss
from auricle.data.manifest import read_manifest
from auricle.data.subsets import Entry, Purpose, Subset, check_data_directory, unify_classes, warn_about_late_events
from auricle.data.tables import find_table_subsets

Layout = Literal["DESED", "sound bank", "FUSS", "label tables"]
FUSS_SPLITS: dict[str, Purpose] = {"train": "train", "validation": "validation", "eval": "test"}


@dataclass(frozen=True)
class PartReport:
    """The inventory of one subset. The fields are the keys of `data check --json`."""

    name: str
    use: Purpose
    present: int
    seconds: float
    absent: list[str]
    unreadable: list[str]
    recordings: dict[str, int]  # The number of readable recordings of each class.

    @property
    def listed(self) -> int:
        return self.present + len(self.absent) + len(self.unreadable)


@dataclass(frozen=True)
class DataReport:
    layout: Layout
    classes: tuple[str, ...]
    parts: list[PartReport]


def check(
    folder: str | os.PathLike[str], progress: Progress | None = None, *, detections: Sequence[str] = ()
) -> DataReport:
    """Count the present, absent and unreadable recordings of each subset. Nothing is written.

    `detections` has the glob patterns of detection tables that count as labels, like the recipe key `data.detections`.
    """
    layout, subsets = _find_subsets(Path(folder), detections)
    classes, subsets = unify_classes(subsets)
    entry_count = sum(len(subset.entries) for subset in subsets)
    reports: list[PartReport] = []
    for subset in subsets:
        durations = []
        for completed_count, entry in enumerate(subset.entries, sum(report.listed for report in reports) + 1):
            durations.append(_read_duration(entry.path) if entry.path else 0.0)
            if progress:
                progress(completed_count, entry_count)
        warn_about_late_events(subset, durations)
        reports.append(_build_report(subset, durations))
    return DataReport(layout, classes, reports)


def _find_subsets(directory: Path, detection_patterns: Sequence[str]) -> tuple[Layout, list[Subset]]:
    check_data_directory(directory)
    if subsets := find_desed_subsets(directory):
        return "DESED", subsets
    bank_root = find_bank_or_classes(directory)
    if not (bank_root and (bank_root / "foreground").is_dir()) and (subsets := _find_fuss_subsets(directory)):
        return "FUSS", subsets
    if bank_root:
        return "sound bank", _find_bank_subsets(bank_root)
    return "label tables", find_table_subsets(directory, detection_patterns)


def _find_bank_subsets(root: Path) -> list[Subset]:
    files = find_bank_audio(root)
    subsets: dict[str, Subset] = {}
    classes: set[str] = set()
    for role, name, path in files:
        tags = frozenset([get_category(name)] if role == "foreground" else []) - {""}
        subsets.setdefault(role, Subset(role, "weak", "train", [])).entries.append(Entry(name, tags=tags, path=path))
        classes |= tags
    read_manifest(root, [path for _, _, path in files], classes)  # Logs the manifest's errors.
    return list(subsets.values())


def _find_fuss_subsets(directory: Path) -> list[Subset]:
    """Return each split's mixtures and sources, in `directory` or where FUSS's archives unpack."""
    return [
        Subset((root / split).relative_to(directory).as_posix(), "unlabelled", purpose, _find_entries(root / split))
        for root in filter(is_fuss, (directory, directory / "ssdata", directory / "ssdata_reverb"))
        for split, purpose in FUSS_SPLITS.items()
        if (root / split).is_dir()
    ]


def _find_entries(directory: Path) -> list[Entry]:
    return [Entry(name, path=path) for name, path in audio.find_audio(directory).items()]


def _read_duration(path: Path) -> float:
    try:
        return audio.read_duration(path)
    except (InputError, OSError):
        return 0.0


def _build_report(subset: Subset, durations: list[float]) -> PartReport:
    present = [entry for entry, seconds in zip(subset.entries, durations, strict=True) if seconds]
    failed = [entry for entry, seconds in zip(subset.entries, durations, strict=True) if not seconds]
    return PartReport(
        subset.name,
        subset.purpose,
        present=len(present),
        seconds=sum(durations),
        absent=[entry.name for entry in failed if not entry.path],
        unreadable=[entry.name for entry in failed if entry.path],
        recordings=dict(sorted(Counter(label for entry in present for label in entry.labels).items())),
    )
