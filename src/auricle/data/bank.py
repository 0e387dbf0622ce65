"""Sound banks: directories of isolated recordings, from which scenes are mixed."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from auricle.audio import find_audio
from auricle.core.errors import InputError
from auricle.data.manifest import read_manifest
from auricle.data.store import AudioStore
from auricle.data.tables import get_label_type
from auricle.formats.readers import find_tables

BANK_SUBDIRECTORIES = ("", "train", "audio/train/soundbank", "soundbank/audio/train/soundbank")
ROLES = ("foreground", "other", "background", "rir", "unlabelled")
NON_CLASS_NAMES = {"audio", "train", "validation", "valid", "val", "test", "eval", "evaluation"}
# DESED appends these to a class's directory name for recordings that lack an onset or an offset.
DESED_SUFFIXES = re.compile(r"(?<=.)(_nOn|_nOff)+$")


@dataclass(frozen=True, slots=True)
class Recording:
    index: int  # In the bank's store.
    category: str  # Its directory below the role's: the class, for a foreground recording.
    group: str  # The source recording that it was cut from.
    unsure: frozenset[str] = frozenset()  # Classes that it may contain without a label.
    has_onset: bool = True
    has_offset: bool = True


class Pool:
    """Recordings to sample from. A category's groups are equally likely, and its weight is sqrt(group count)."""

    def __init__(self, recordings: Iterable[Recording]) -> None:
        self.recordings = list(recordings)
        keys = [(recording.category, recording.group) for recording in self.recordings]
        group_sizes = Counter(keys)
        group_counts = Counter(category for category, _ in group_sizes)
        self._cumulative_weights = np.cumsum([group_counts[key[0]] ** -0.5 / group_sizes[key] for key in keys])

    def __len__(self) -> int:
        return len(self.recordings)

    def sample_recording(self, rng: np.random.Generator) -> Recording:
        return self.recordings[int(self._cumulative_weights.searchsorted(rng.random() * self._cumulative_weights[-1]))]

    def split_groups(self, held_out_ratio: float) -> tuple["Pool", "Pool"]:
        """Return training and validation pools with disjoint groups. A pool of one group serves as both."""
        groups = sorted({recording.group for recording in self.recordings})
        if len(groups) < 2:
            return self, self
        held_out_count = min(max(round(held_out_ratio * len(groups)), 1), len(groups) - 1)
        held_out = {groups[index] for index in np.random.default_rng(0).permutation(len(groups))[:held_out_count]}
        return (
            Pool(recording for recording in self.recordings if recording.group not in held_out),
            Pool(recording for recording in self.recordings if recording.group in held_out),
        )


@dataclass(frozen=True)
class Bank:
    """`foreground/<class>/`, and optionally `other/`, `background/`, `rir/` and `unlabelled/`."""

    store: AudioStore
    foreground: dict[str, Pool]
    other: Pool
    background: Pool
    rir: Pool
    unlabelled: Pool

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(self.foreground)

    @classmethod
    def from_directory(cls, directory: Path) -> "Bank":
        if not (root := find_bank_or_classes(directory.resolve())):
            raise InputError(f"{directory}: not a sound bank; expected a directory foreground/<class>/ for each class.")
        files = find_bank_audio(root)
        paths = [path for _, _, path in files]
        categories = [get_category(name) for _, name, _ in files]
        classes = {category for (role, _, _), category in zip(files, categories, strict=True) if role == "foreground"}
        if "" in classes:  # Foreground files come first.
            raise InputError(f"{paths[categories.index('')]}: a foreground recording must be in foreground/<class>/.")
        store, manifest = AudioStore(paths), read_manifest(root, paths, classes)
        recordings: dict[str, list[Recording]] = defaultdict(list)
        for index, ((role, name, path), category) in enumerate(zip(files, categories, strict=True)):
            group, unsure = manifest.get(path, ("", frozenset()))
            suffixes = name.rpartition("/")[0].split("/")[0].removeprefix(category)
            if store.get_length(index):
                recordings[role].append(
                    Recording(index, category, group or name, unsure, "_nOn" not in suffixes, "_nOff" not in suffixes)
                )
        if not recordings["foreground"]:
            raise InputError(f"{root / 'foreground'}: no audio found.")
        foreground = {
            label: Pool(recording for recording in recordings["foreground"] if recording.category == label)
            for label in sorted({recording.category for recording in recordings["foreground"]})
        }
        return cls(store, foreground, *(Pool(recordings[role]) for role in ROLES[1:]))

    def split_groups(self, held_out_ratio: float) -> tuple["Bank", "Bank"]:
        """Return a training bank, and a validation bank with `held_out_ratio` of each pool's groups."""
        foreground = {label: pool.split_groups(held_out_ratio) for label, pool in self.foreground.items()}
        pairs = [pool.split_groups(held_out_ratio) for pool in (self.other, self.background, self.rir, self.unlabelled)]
        training, validation = (
            Bank(
                self.store,
                {label: pair[split_index] for label, pair in foreground.items()},
                *(pair[split_index] for pair in pairs),
            )
            for split_index in (0, 1)
        )
        return training, validation


def find_bank(directory: Path) -> Path | None:
    """Return the root of the sound bank in `directory`: that of its training split, if it has splits."""
    return next((directory / name for name in BANK_SUBDIRECTORIES if (directory / name / "foreground").is_dir()), None)


def find_bank_or_classes(directory: Path) -> Path | None:
    """Return the root of a sound bank, or `directory` if it has only a subdirectory per class and no label table."""
    if (root := find_bank(directory)) or not directory.is_dir():
        return root
    names = {name.rpartition("/")[0].split("/")[0].casefold() for name in find_audio(directory)}
    if len(names) < 2 or names & {"", *NON_CLASS_NAMES} or names <= set(ROLES):
        return None
    with suppress(InputError):  # Raised for a directory without tables.
        if any(map(get_label_type, find_tables(directory))):
            return None
    return directory


def find_bank_audio(root: Path) -> list[tuple[str, str, Path]]:
    """Return each recording's role, its name relative to the role's directory, and its path."""
    if not (root / "foreground").is_dir():
        files = [(name.partition("/"), path) for name, path in find_audio(root).items()]
        return [
            (top_directory.casefold(), name, path)
            if top_directory.casefold() in ROLES
            else ("foreground", f"{top_directory}/{name}", path)
            for (top_directory, _, name), path in files
        ]
    roles = [role for role in ROLES if (root / role).is_dir()]
    return [(role, name, path) for role in roles for name, path in find_audio(root / role).items()]


def get_category(name: str) -> str:
    """Return the first directory of a recording's `name` without DESED's suffixes, or "" if it has none."""
    return DESED_SUFFIXES.sub("", name.split("/")[0]) if "/" in name else ""
