"""The output policy of every command.

A command may replace a file that the user named, if it is of the kind being written (`check_output_file`), and its
own earlier output from the same source (`OutputDirectory`). Replacing any other file requires `overwrite=True`.
An input is never replaced.
"""

import hashlib
import json
import os
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from auricle.core.errors import UsageError
from auricle.core.files import compute_file_digest, write_atomically
from auricle.core.redaction import is_url

MANIFEST_NAME = ".auricle-outputs"
OVERWRITE_HINT = "Choose another output, or pass --overwrite to replace it."


@dataclass(frozen=True)
class FileKind:
    """A type of output file, and the test of whether an existing file's content is of that type."""

    description: str  # Completes "PATH is not ...".
    matches: Callable[[Path], bool]


def read_file_prefix(path: Path, size: int = 4096) -> bytes:
    with path.open("rb") as file:
        return file.read(size)


def _is_model_file(path: Path) -> bool:
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return "model.json" in archive.namelist()
    return False


MODEL_FILE = FileKind("a model file", _is_model_file)
PNG_FILE = FileKind("a PNG image", lambda path: read_file_prefix(path).startswith(b"\x89PNG"))


def check_output_file(path: Path, kind: FileKind, *, inputs: Iterable[Path] = (), overwrite: bool = False) -> None:
    """Raise `UsageError` unless `path`, which the user named, is absent, empty or of the given `kind`."""
    _check_not_url(path)
    check_not_inputs([path], inputs)
    if not overwrite and path.is_file() and not is_device(path) and path.stat().st_size and not kind.matches(path):
        raise UsageError(f"{path} exists and is not {kind.description}. {OVERWRITE_HINT}")


def check_not_inputs(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Raise `UsageError` if an output file is a directory, or is one of `inputs` under any name."""
    existing_outputs = {}
    for path in outputs:
        if path.is_dir():
            raise UsageError(f"{path} is a directory, but the output is a file.")
        if path.is_file():
            existing_outputs[_get_file_id(path)] = path
    for path in inputs if existing_outputs else ():
        if path.is_file() and (output := existing_outputs.get(_get_file_id(path))):
            raise UsageError(f"{output} is an input, and would be overwritten. Choose another output.")


def is_device(path: Path) -> bool:
    """Return whether `path` is a pipe or device, which is written in place."""
    is_special = path.exists() and not path.is_file() and not path.is_dir()
    return is_special or path.parent in (Path("/dev"), Path("/dev/fd"))


class OutputDirectory:
    """A directory in which a command chooses the file names.

    An append-only manifest records each output's name, source and SHA-256 digest. A file that does not match an
    entry belongs to the user; that includes an output that was edited. Concurrent runs can share the directory.
    """

    def __init__(self, path: Path, *, overwrite: bool = False, manifest_path: Path | None = None) -> None:
        _check_not_url(path)
        if path.exists() and not path.is_dir():
            raise UsageError(f"{path} is a file, but the output is a directory.")
        self.path = path
        self._overwrite = overwrite
        self._manifest_path = manifest_path or path / MANIFEST_NAME
        self._manifest_offset = 0
        self._entries: dict[str, set[tuple[str, str]]] = defaultdict(set)  # Name -> (source, digest).

    def check_file(self, path: Path, source: Path) -> None:
        """Raise `UsageError` unless the output of `source` may be written to `path`."""
        self._get_name(path)
        if path.is_dir():
            raise UsageError(f"{path} is a directory, but the output is a file.")
        if self._overwrite or not path.exists() or self.is_output(path, source):
            return
        reason = "is the output of another input" if self.is_output(path) else "is not an unmodified output of auricle"
        raise UsageError(f"{path} exists and {reason}. {OVERWRITE_HINT}")

    def is_output(self, path: Path, source: Path | None = None) -> bool:
        """Return whether `path` is an unmodified output of `source`, or of any source if that is None."""
        if not path.is_file():
            return False
        self._read_new_entries()
        entries = self._entries.get(self._get_name(path), ())
        source_name = source and self._get_source_name(source)
        digests = {digest for entry_source, digest in entries if source_name in (None, entry_source)}
        return bool(digests) and compute_file_digest(path) in digests

    @contextmanager
    def write_file(self, path: Path, source: Path) -> Iterator[Path]:
        """Yield a temporary path, which atomically replaces `path` if the block succeeds."""
        self.check_file(path, source)
        with write_atomically(path) as temporary_path:
            yield temporary_path
            self.register_file(path, source, temporary_path)

    def register_file(self, path: Path, source: Path, temporary_path: Path) -> None:
        """Record `temporary_path` in the manifest, immediately before the caller renames it to `path`."""
        self.check_file(path, source)  # A concurrent run may have created it since the first check.
        name, entry = self._get_name(path), (self._get_source_name(source), compute_file_digest(temporary_path))
        if entry in self._entries.get(name, ()):
            return
        with suppress(OSError):  # Without the entry, a later run only requires `overwrite`.
            self._manifest_path.parent.mkdir(parents=True, exist_ok=True)
            with self._manifest_path.open("a", encoding="ascii") as file:
                file.write(json.dumps([name, *entry]) + "\n")

    def remove_stale_file(self, path: Path, source: Path) -> None:
        """Delete `path` if it is an unmodified output of `source`; with `overwrite`, of any source."""
        if self.is_output(path, None if self._overwrite else source):
            path.unlink(missing_ok=True)

    def _get_name(self, path: Path) -> str:
        relative_path = Path(os.path.relpath(path, self.path))
        if os.pardir in relative_path.parts:
            raise UsageError(f"{path} is outside the output directory {self.path}.")
        return relative_path.as_posix()

    def _get_source_name(self, source: Path) -> str:
        """Identify `source` by its relative path, so that inputs and outputs can be moved together."""
        source, directory = source.resolve(), self.path.resolve()
        relative_path = os.path.relpath(source, directory) if source.drive == directory.drive else source
        # Hashed, because users share output directories, and paths are private.
        return hashlib.sha256(os.fsencode(relative_path)).hexdigest()[:20]

    def _read_new_entries(self) -> None:
        with suppress(OSError), self._manifest_path.open("rb") as file:
            file.seek(self._manifest_offset)
            while (line := file.readline()).endswith(b"\n"):
                self._manifest_offset += len(line)
                with suppress(ValueError, TypeError):  # A full disk can truncate a line.
                    name, source_name, digest = json.loads(line)
                    self._entries[name].add((source_name, digest))


def _check_not_url(path: Path) -> None:
    if is_url(path):
        raise UsageError("The output must be a local path, not a URL.")


def _get_file_id(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
