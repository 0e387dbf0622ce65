"""The layout of a DESED tree, as its own scripts or those of the DCASE challenge create it."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from auricle.audio import find_audio
from auricle.data.subsets import LabelType, Purpose, Subset, read_entries, resolve_audio_paths

REAL_STRONG_SUBSET = "strong_label_real"
MAESTRO_PREFIX = "maestro_real_"
MAESTRO_HOLD_OUT_INTERVAL = 10  # One recording in this many is held out for validation.


class _SubsetLayout(NamedTuple):
    name: str
    label_type: LabelType
    purpose: Purpose
    table: str  # Relative to metadata/.
    audio_directories: tuple[str, ...] = ()  # Relative to audio/. Default: the same as `table`.


_LAYOUTS = (
    _SubsetLayout("synthetic21_train", "strong", "train", "train/synthetic21_train/soundscapes"),
    _SubsetLayout(REAL_STRONG_SUBSET, "strong", "train", "train/audioset_strong", (f"train/{REAL_STRONG_SUBSET}",)),
    _SubsetLayout("weak", "weak", "train", "train/weak"),
    _SubsetLayout("unlabel_in_domain", "unlabelled", "train", "train/unlabel_in_domain"),
    _SubsetLayout("synthetic21_validation", "strong", "validation", "validation/synthetic21_validation/soundscapes"),
    _SubsetLayout("validation", "strong", "test", "validation/validation", ("validation/validation", "validation")),
    _SubsetLayout("public", "strong", "test", "eval/public"),
    _SubsetLayout(f"{MAESTRO_PREFIX}train", "strong", "train", f"{MAESTRO_PREFIX}train"),
    _SubsetLayout(f"{MAESTRO_PREFIX}validation", "strong", "test", f"{MAESTRO_PREFIX}validation"),
)


def find_desed_subsets(directory: Path) -> list[Subset]:
    """Return the subsets whose tables exist: none, if `directory` is not a DESED tree."""
    subsets = []
    roots = [directory, directory / "dcase_synth"]
    for layout in _LAYOUTS:
        if tables := [table for root in roots if (table := root / "metadata" / f"{layout.table}.tsv").is_file()]:
            names = layout.audio_directories or (layout.table,)
            audio_paths = _find_audio_files([root / "audio" / name for root in roots for name in names])
            entries = resolve_audio_paths(read_entries(tables[0], layout.label_type), audio_paths)
            subset = Subset(layout.name, layout.label_type, layout.purpose, entries)
            subsets += _split_maestro(subset) if layout.name.startswith(MAESTRO_PREFIX) else [subset]
    # The real strong labels include 35 clips of the validation set.
    test_names = {entry.name for subset in subsets if subset.purpose == "test" for entry in subset.entries}
    return [
        replace(subset, entries=[entry for entry in subset.entries if entry.name not in test_names])
        if subset.name == REAL_STRONG_SUBSET
        else subset
        for subset in subsets
    ]


def _split_maestro(subset: Subset) -> list[Subset]:
    """Its clips, named RECORDING-ONSET-OFFSET, overlap, so validation holds out all clips of a recording."""
    entries = [replace(entry, has_soft_labels=True) for entry in subset.entries]
    if subset.purpose == "test":
        return [replace(subset, entries=entries)]
    held_out = set(sorted({entry.name.rsplit("-", 2)[0] for entry in entries})[1::MAESTRO_HOLD_OUT_INTERVAL])
    training, validation = (
        [entry for entry in entries if (entry.name.rsplit("-", 2)[0] in held_out) == is_held_out]
        for is_held_out in (False, True)
    )
    return [replace(subset, entries=training), Subset(f"{MAESTRO_PREFIX}held_out", "strong", "validation", validation)]


def _find_audio_files(directories: list[Path]) -> dict[str, Path]:
    """The challenge's code resamples each directory into `<name>_16k`, and users may keep only that."""
    paths: dict[str, Path] = {}
    for directory in directories:
        for variant in filter(Path.is_dir, (directory, directory.with_name(f"{directory.name}_16k"))):
            paths = {name: path for name, path in find_audio(variant).items() if "/" not in name} | paths
    return paths
