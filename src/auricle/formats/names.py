"""Matching of recording names between two tables or directories."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import partial
from itertools import product
from posixpath import splitext

SOURCES_SUFFIX = "_sources"  # In the FUSS layout, `NAME_sources/` contains the stems of `NAME.wav`.
MAX_PATH_DEPTH = 20

NameTransform = Callable[[str], str]


def match_names(names: Iterable[str], known_names: Iterable[str]) -> dict[str, str]:
    """Map each name to the known name of the same recording, omitting names without a match.

    The suffix, letter case and leading directories may differ, if the match is unique on both sides.
    """
    unmatched, candidates = dict.fromkeys(names), dict.fromkeys(known_names)
    matches = {name: name for name in unmatched if name in candidates}
    depth = min(max((_normalize_path(n).count("/") for n in side), default=0) for side in (unmatched, candidates))
    suffix_transforms: list[NameTransform] = [str, _remove_suffix]
    normalizers: list[NameTransform] = [
        _normalize_path,
        _casefold_path,
        *(partial(_get_last_components, count) for count in range(min(depth, MAX_PATH_DEPTH) + 1, 0, -1)),
    ]
    for name in matches:
        del unmatched[name], candidates[name]
    for normalize, name_transform, candidate_transform in product(normalizers, suffix_transforms, suffix_transforms):
        if not unmatched or not candidates:
            break
        groups = _group_names(candidates, normalize, candidate_transform)
        for key, (name, *duplicates) in _group_names(unmatched, normalize, name_transform).items():
            if not duplicates and len(groups[key]) == 1 and _have_compatible_directories(name, groups[key][0]):
                matches[name] = groups[key][0]
                del unmatched[name], candidates[groups[key][0]]
    return matches


def format_names(names: Collection[str], max_count: int = 5) -> str:
    """Format the first `max_count` names and the number of remaining ones, for a message."""
    remaining_count = len(names) - max_count
    return ", ".join(sorted(names)[:max_count]) + (f" and {remaining_count:,} more" if remaining_count > 0 else "")


def _group_names(names: Iterable[str], normalize: NameTransform, transform: NameTransform) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for name in names:
        groups[transform(normalize(name))].append(name)
    return groups


def _have_compatible_directories(name: str, other_name: str) -> bool:
    """Return whether one directory path is a suffix of the other: `a/1.wav` matches `data/a/1.wav`, not `b/1.wav`."""
    directories = (_casefold_path(path).split("/")[-2::-1] for path in (name, other_name))
    return all(first == second for first, second in zip(*directories, strict=False))


def _normalize_path(name: str) -> str:
    return unicodedata.normalize("NFC", name).replace("\\", "/").removeprefix("./")


def _casefold_path(name: str) -> str:
    return _normalize_path(name).casefold()


def _get_last_components(count: int, name: str) -> str:
    return "/".join(_casefold_path(name).split("/")[-count:])


def _remove_suffix(name: str) -> str:
    """Remove the file suffix. Trailing digits, as in DESED's `Y…_30.000_40.000`, are not a suffix."""
    stem, suffix = splitext(name)
    return name if suffix[1:].isdigit() else stem
