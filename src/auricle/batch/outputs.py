"""The files of a detection run: events, scores and the report."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from auricle.audio.discovery import get_output_stems
from auricle.batch.options import OutputOptions
from auricle.batch.tasks import Task
from auricle.core.errors import InputError, UsageError
from auricle.core.files import get_cache_directory
from auricle.core.outputs import check_not_inputs, is_device
from auricle.formats.outputs import EventWriter, check_recording_count, open_score_directory
from auricle.formats.writers import select_format


class RunOutputs:
    """The output paths of a run. The constructor applies the output policy to the events and the report."""

    def __init__(self, options: OutputOptions, recordings: Mapping[str, Path], model_paths: Sequence[Path]) -> None:
        inputs = [*recordings.values(), *model_paths]
        self.event_writer = None
        self.score_paths: dict[str, Path] = {}
        self.report_path = None if options.report is None else Path(options.report)
        if options.output is None:
            check_recording_count(select_format(options.format), len(recordings))
        else:
            self.event_writer = EventWriter(options.output, options.format, recordings, overwrite=options.overwrite)
            self.event_writer.check_paths(inputs)
        if options.scores is not None:
            self._score_directory = open_score_directory(Path(options.scores), overwrite=options.overwrite)
            stems = get_output_stems(recordings)
            self.score_paths = {name: self._score_directory.path / f"{stem}.tsv" for name, stem in stems.items()}
            check_not_inputs(self.score_paths.values(), inputs)
        if self.report_path:
            from auricle.report import check_report_path

            check_report_path(self.report_path, inputs=inputs, overwrite=options.overwrite)
        self._check_distinct_paths()

    def check_score_files(self, tasks: Iterable[Task]) -> None:
        for task in tasks if self.score_paths else ():
            self._score_directory.check_file(self.score_paths[task.name], task.path)

    def commit_score_file(self, task: Task, staged_path: Path) -> None:
        path = self.score_paths[task.name]
        self._score_directory.register_file(path, task.path, staged_path)
        path.parent.mkdir(parents=True, exist_ok=True)
        staged_path.replace(path)

    @contextmanager
    def open_staging_directory(self, run_name: str) -> Iterator[Path | None]:
        """Yield a directory for incomplete score files. A resumed run reuses it, and so cleans up after SIGKILL."""
        if not self.score_paths:
            yield None
            return
        directory = self._score_directory.path.absolute() / f"{run_name}.partial"
        directory.mkdir(parents=True, exist_ok=True)
        try:
            yield directory
        finally:
            shutil.rmtree(directory, ignore_errors=True)

    def create_journal_directory(self, run_name: str) -> Path:
        """Prefer the output's directory: it outlives a container, and this verifies early that it is writable."""
        writer = self.event_writer
        if writer and not is_device(writer.path):
            try:
                return _create_private_directory((writer.path if writer.directory else writer.path.parent) / run_name)
            except OSError as error:
                raise InputError(f"{writer.path} can't be written: {error.strerror}.") from error
        try:
            return _create_private_directory(get_cache_directory() / run_name)
        except OSError:  # With a read-only cache the run works, but cannot be resumed.
            return Path(tempfile.mkdtemp())

    def _check_distinct_paths(self) -> None:
        paths = [*self.score_paths.values(), *(self.event_writer.paths if self.event_writer else ())]
        paths += [self.report_path] if self.report_path else []
        real_paths = set()
        for path in paths:
            if (real_path := os.path.realpath(path)) in real_paths:
                raise UsageError(f"Two outputs would be written to the same file, {path}.")
            real_paths.add(real_path)


def _create_private_directory(path: Path) -> Path:
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path
