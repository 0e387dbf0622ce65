"""Event files and score directories, under the output policy of `core.outputs`."""

import hashlib
import io
import itertools
import logging
import os
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from auricle.audio.discovery import AUDIO_SUFFIXES, PathLike, get_output_stems
from auricle.core.errors import UsageError
from auricle.core.files import get_cache_directory, write_atomically
from auricle.core.outputs import (
    FileKind,
    OutputDirectory,
    check_not_inputs,
    check_output_file,
    is_device,
    read_file_prefix,
)
from auricle.formats.provenance import is_detection_table, register_detection_table
from auricle.formats.writers import FileResult, Format, select_format

_EVENT_FILE_PREFIX = re.compile(
    rb"""filename[\t,]onset[\t,]offset[\t,]event_label  # DCASE, CSV
    | Selection\tView\t                                 # Raven
    | \[\s*(\]|\{"filename")                            # JSON
    | [\d.]+\t[\d.]+\t[^\t\n]*[^\d\s.][^\t\n]*\n        # Audacity
    | WEBVTT\s*\Z | (WEBVTT|1)\s+\S+\ -->\ \S+\s+\[     # Subtitles whose first cue is a [label]
    """,
    re.VERBOSE,
)
EVENT_FILE = FileKind("an event file", lambda path: bool(_EVENT_FILE_PREFIX.match(read_file_prefix(path))))

logger = logging.getLogger(__name__)


class EventWriter:
    """Writes the events of `recordings` to one file, or to a directory with one file for each recording."""

    def __init__(
        self, output: PathLike, format_name: str | None, recordings: Mapping[str, Path], *, overwrite: bool = False
    ) -> None:
        self.path = Path(output)
        self._recordings, self._overwrite = recordings, overwrite
        is_directory = self.path.is_dir() or os.fspath(output).endswith(("/", os.sep))
        self._format = select_format(format_name, None if is_directory else self.path)
        if not is_directory and (self.path.suffix or self.path.exists()):
            check_recording_count(self._format, len(recordings))
        is_directory |= self._format.is_single_recording and len(recordings) > 1
        self.directory = OutputDirectory(self.path, overwrite=overwrite) if is_directory else None
        stems = get_output_stems(recordings) if is_directory else {}
        self._path_by_name = {name: self.path / f"{stem}{self._format.suffix}" for name, stem in stems.items()}
        self.paths = list(self._path_by_name.values()) if is_directory else [self.path]

    def check_paths(self, inputs: Iterable[Path]) -> None:
        check_not_inputs(self.paths, inputs)
        if self.directory:
            for name, path in self._path_by_name.items():
                self.directory.check_file(path, self._recordings[name])
        elif self.path.suffix.lower() in AUDIO_SUFFIXES:
            raise UsageError(f"{self.path} has the suffix of a recording, but events are written as text.")
        else:
            check_output_file(self.path, EVENT_FILE, overwrite=self._overwrite)

    def write(self, results: Sequence[FileResult], *, are_detections: bool) -> None:
        """Omit unreadable recordings, so that they replace no earlier output."""
        results = [result for result in results if result.was_read]
        if self.directory:
            for result in results:
                path = self._path_by_name[result.name]
                self._write_file(path, self.directory.write_file(path, result.path), [result], are_detections)
        elif results:
            target = nullcontext(self.path) if is_device(self.path) else write_atomically(self.path.resolve())
            self._write_file(self.path, target, results, are_detections)

    def _write_file(
        self, path: Path, target: AbstractContextManager[Path], results: Sequence[FileResult], are_detections: bool
    ) -> None:
        content = encode_events(results, self._format)
        if are_detections:
            register_detection_table(content)
            if not self.directory and not self._overwrite:
                _back_up_labels(path)
        try:
            with target as target_path:
                target_path.write_bytes(content)
        except OSError as error:  # Name the output instead of the temporary file.
            raise OSError(error.errno, error.strerror, str(path)) from error


def _back_up_labels(path: Path) -> None:
    """Copy an event file that `detect` did not write, or that was edited, because it may hold reference labels."""
    if not path.is_file() or is_device(path) or not path.stat().st_size or is_detection_table(path):
        return
    backup_paths = (path.with_name(f"{path.name}{f'.{n}' if n > 1 else ''}.bak") for n in itertools.count(1))
    backup_path = next(candidate for candidate in backup_paths if not os.path.lexists(candidate))
    with write_atomically(backup_path) as temporary_path:
        shutil.copy2(path, temporary_path)
    logger.warning("%s was not an unmodified output of auricle, so it was saved as %s.", path, backup_path)


def write_events(
    results: Sequence[FileResult], output: PathLike, format: str | None = None, *, overwrite: bool = False
) -> None:
    """Write the results of `detect_files` in the given `format`, by default the one for the suffix of `output`."""
    recordings = {result.name: Path(result.path) for result in results}
    writer = EventWriter(output, format, recordings, overwrite=overwrite)
    writer.check_paths(recordings.values())
    # Reference events have a score of exactly 1.
    writer.write(results, are_detections=any(event.score < 1 for result in results for event in result.events))


def encode_events(results: Sequence[FileResult], event_format: Format) -> bytes:
    content = io.BytesIO()
    with io.TextIOWrapper(content, "utf-8", "backslashreplace", newline="") as text:
        event_format.write(results, text)
        text.flush()
        return content.getvalue()


def check_recording_count(event_format: Format, recording_count: int) -> None:
    if event_format.is_single_recording and recording_count > 1:
        raise UsageError(
            f"This format holds one recording, but there are {recording_count:,}. Pass --format and -o DIRECTORY."
        )


def open_score_directory(path: Path, *, overwrite: bool = False) -> OutputDirectory:
    """Open a directory of score files. Its manifest is in the cache: sed_scores_eval rejects even a hidden file."""
    manifest_name = hashlib.sha256(os.fsencode(path.resolve())).hexdigest()
    return OutputDirectory(path, overwrite=overwrite, manifest_path=get_cache_directory() / "manifests" / manifest_name)
