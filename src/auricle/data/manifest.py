"""A sound bank's optional `manifest.tsv`, with the columns `path`, `group` and `unsure`."""

import logging
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from auricle.core.classes import find_class_name
from auricle.formats.names import format_names, match_names
from auricle.formats.table import read_table

logger = logging.getLogger(__name__)


def find_manifest(bank_root: Path) -> Path | None:
    paths = (directory / "manifest.tsv" for directory in (bank_root, bank_root.parent))
    return next(filter(Path.is_file, paths), None)


def read_manifest(
    bank_root: Path, paths: Sequence[Path], classes: Collection[str]
) -> dict[Path, tuple[str, frozenset[str]]]:
    """Return the `group` and the `unsure` classes of each of `paths` that the manifest lists."""
    if not (manifest_path := find_manifest(bank_root)):
        return {}
    directory = manifest_path.parent
    records = read_table(manifest_path, "path").iter_records("path", "group", "unsure")
    files = {path.relative_to(directory).as_posix(): path for path in paths}
    # A manifest in the parent directory may also list the files of other banks.
    rows = {name: cells for name, *cells in records if name in files or not (directory / name).is_file()}
    matches = match_names(rows, files)
    if unmatched := rows.keys() - matches.keys():
        logger.warning("manifest.tsv lists files that are not in the bank: %s.", format_names(unmatched))
    manifest, unknown_labels = {}, set()
    for name, match in matches.items():
        group, unsure_cell = rows[name]
        labels = {label.strip() for label in re.split("[,;]", unsure_cell)} - {""}
        class_names = {label: find_class_name(label, classes) for label in labels}
        unknown_labels |= {label for label in labels if not class_names[label]}
        manifest[files[match]] = group, frozenset(filter(None, class_names.values()))
    if unknown_labels:
        logger.warning(
            "Column unsure of manifest.tsv has classes that are not in the bank: %s.", format_names(unknown_labels)
        )
    return manifest
