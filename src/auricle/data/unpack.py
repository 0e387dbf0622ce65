"""Extraction of untrusted archives: regular files only, inside the output directory, and within size limits."""

import logging
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import IO, NamedTuple

from auricle.core.errors import InputError
from auricle.core.files import write_atomically
from auricle.formats.names import format_names

MAX_MEMBERS = 1_000_000
MAX_EXPANSION_RATIO = 20  # Relative to the archive's size. Audio compresses poorly.
MIN_SIZE_LIMIT_BYTES = 2**28

logger = logging.getLogger(__name__)


class _Member(NamedTuple):
    name: str
    size: int
    content: IO[bytes] | None  # None for a link or a device.


def unpack_archive(archive: Path, directory: Path) -> None:
    """Unpack a zip or tar archive. Existing files are never replaced, so a repeated call resumes."""
    size_limit = max(MAX_EXPANSION_RATIO * archive.stat().st_size, MIN_SIZE_LIMIT_BYTES)
    total_size = 0
    read_members = _read_zip_members if archive.suffix == ".zip" else _read_tar_members
    conflicting_names = []
    try:
        for member_count, member in enumerate(read_members(archive), 1):
            total_size += member.size
            if total_size > size_limit or member_count > MAX_MEMBERS:
                raise InputError(f"{archive.name}: the content exceeds {size_limit:,} bytes or {MAX_MEMBERS:,} files.")
            path = PureWindowsPath(member.name)  # Parses both separators, and drives.
            if path.anchor or ".." in path.parts:
                raise InputError(f"{archive.name}: {member.name!r} would be written outside the directory.")
            target = directory.joinpath(*path.parts)
            if member.content is None:
                logger.warning("%s: skipped %r, which is not a regular file.", archive.name, member.name)
            elif not target.exists():
                with write_atomically(target) as temporary_path, temporary_path.open("wb") as file:
                    shutil.copyfileobj(member.content, file)
            elif target.stat().st_size != member.size:
                conflicting_names.append(member.name)
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(f"{archive.name}: not a readable archive.") from error
    if conflicting_names:
        logger.warning("%s: kept existing files whose size differs: %s.", archive.name, format_names(conflicting_names))


def _read_zip_members(archive: Path) -> Iterator[_Member]:
    with zipfile.ZipFile(archive) as reader:
        for info in reader.infolist():
            if not info.is_dir():
                with reader.open(info) as content:
                    is_link = stat.S_ISLNK(info.external_attr >> 16)
                    yield _Member(info.filename, info.file_size, None if is_link else content)


def _read_tar_members(archive: Path) -> Iterator[_Member]:
    with tarfile.open(archive, "r|*") as reader:
        for info in reader:
            if not info.isdir():
                yield _Member(info.name, info.size, reader.extractfile(info) if info.isfile() else None)
