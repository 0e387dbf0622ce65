"""Discovery of recordings in files and directories, and assignment of a unique name to each."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from auricle.core.errors import InputError, UsageError
from auricle.core.redaction import is_url

AUDIO_SUFFIXES = frozenset(
    ".3g2 .3ga .3gp .aac .ac3 .aif .aifc .aiff .amr .ape .asf .au .avi .awb .bwf .caf .dts .eac3 .flac .flv .gsm .m2ts "  # noqa: SIM905
    ".m4a .m4b .m4v .mka .mkv .mov .mp2 .mp3 .mp4 .mpeg .mpg .mts .oga .ogg .ogv .opus .rf64 .sph .spx .ts .tta .w64 "
    ".wav .wave .weba .webm .wma .wmv .wv".split()
)
MAX_FILES = 1_000_000

PathLike = str | os.PathLike[str]


def find_audio(paths: PathLike | Iterable[PathLike], *, natural_order: bool = False) -> dict[str, Path]:
    """Map each recording's name (its path below the given directory, or its file name) to its path.

    Directories are searched recursively for audio suffixes, skipping hidden files, in code point order or, with
    `natural_order`, rec2 before rec10. Other paths are returned unchecked: a missing file fails when it is opened.
    Colliding names are extended with parent directories until they differ.
    """
    recordings: dict[str, tuple[Path, int]] = {}  # Absolute path -> (given path, number of components in the name).
    for root in map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths):
        check_not_url(root)
        for path in _walk_directory(root, set(), natural_order) if root.is_dir() else [root]:
            depth = max(len(path.parts) - len(root.parts), 1)
            recordings.setdefault(os.path.abspath(path), (path, depth))  # noqa: PTH100
            if len(recordings) > MAX_FILES:
                raise InputError(f"{root}: more than the limit of {MAX_FILES:,} recordings. Process it in parts.")
    return _assign_unique_names(recordings)


def check_not_url(path: PathLike) -> None:
    """Raise UsageError for a URL. The message has only the scheme, because the rest may contain credentials."""
    if is_url(path):
        scheme = os.fspath(path).partition(":")[0]
        raise UsageError(f"{scheme}://...: expected a file or a directory. For URLs, use `auricle listen`.")


def get_output_stems(names: Iterable[str]) -> dict[str, str]:
    """Map each name to the base name of its outputs: without its suffix, unless that is ambiguous or only dots."""
    stems = {name: name.removesuffix(Path(name).suffix) for name in names}
    stems = {name: stem if stem.rpartition("/")[2].strip(". ") else name for name, stem in stems.items()}
    while True:
        counts = Counter(stem.casefold() for stem in stems.values())  # Many file systems are case-insensitive.
        collisions = {name: name for name, stem in stems.items() if stem != name and counts[stem.casefold()] > 1}
        if not collisions:
            return stems
        stems |= collisions


def _walk_directory(directory: Path, ancestors: set[str], natural_order: bool) -> Iterator[Path]:
    real_path = os.path.realpath(directory)
    if real_path in ancestors:  # A symbolic link cycle.
        return
    try:
        entries = sorted(os.scandir(directory), key=lambda entry: entry.name)
    except OSError:
        yield directory  # Opening it fails too, so it is reported as one failed input.
        return
    if natural_order:
        entries.sort(key=lambda entry: _get_natural_sort_key(entry.name))
    for entry in entries:
        if entry.name.startswith("."):
            continue
        path = directory / entry.name
        if entry.is_dir():
            yield from _walk_directory(path, ancestors | {real_path}, natural_order)
        elif path.suffix.lower() in AUDIO_SUFFIXES:
            yield path


def _get_natural_sort_key(name: str) -> str:
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), name.casefold())


def _assign_unique_names(recordings: dict[str, tuple[Path, int]]) -> dict[str, Path]:
    depths = {absolute: depth for absolute, (_, depth) in recordings.items()}
    while True:
        names = {absolute: "/".join(absolute.split(os.sep)[-depth:]) for absolute, depth in depths.items()}  # noqa: PTH206
        counts = Counter(names.values())
        if len(counts) == len(names):
            return {name.lstrip("/"): recordings[absolute][0] for absolute, name in names.items()}
        depths = {absolute: depth + (counts[names[absolute]] > 1) for absolute, depth in depths.items()}
