"""The on-disk record of a run's completed tasks, from which the same command resumes after an interruption."""

import hashlib
import io
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TextIO

import numpy as np

from auricle.batch.tasks import Task, TaskResult
from auricle.core.errors import UsageError
from auricle.core.events import Event, FrameScores


class Journal:
    """One JSON line for each completed task. If a report needs the scores, they are appended to `score_file`."""

    def __init__(self, file: TextIO, score_file: BinaryIO) -> None:
        self._file, self._score_file = file, score_file
        self._previous_results: dict[str, TaskResult] = {}
        self._score_spans: dict[str, tuple[int, int]] = {}  # Task key -> (byte offset, frame count).
        file.seek(0)
        for line in file:
            with suppress(ValueError):  # SIGKILL can truncate the last line.
                key, duration, events, levels, score_span = json.loads(line)
                self._previous_results[key] = TaskResult(duration, [Event(*fields) for fields in events], levels)
                self._score_spans[key] = score_span
        if file.tell():
            file.write("\n")

    def pop_result(self, task: Task) -> TaskResult | None:
        """Return the result from an interrupted run, unless the recording has changed since."""
        return self._previous_results.pop(_format_task_key(task), None)

    def append_result(self, task: Task, result: TaskResult) -> None:
        key = _format_task_key(task)
        if scores := result.scores:
            self._score_spans[key] = self._score_file.seek(0, os.SEEK_END), len(scores.values)
            self._score_file.write(np.ascontiguousarray(scores.edges, np.float64).data)
            self._score_file.write(np.ascontiguousarray(scores.values, np.float32).ravel().data)
            self._score_file.flush()
        if result.error is None:  # Failed tasks are retried: a network file system may have been offline.
            events = [(event.label, event.onset, event.offset, event.score) for event in result.events]
            entry = [key, result.duration, events, result.levels_dbfs, self._score_spans.get(key)]
            self._file.write(json.dumps(entry) + "\n")
            self._file.flush()

    def read_scores(self, task: Task, classes: tuple[str, ...]) -> FrameScores:
        offset, frame_count = self._score_spans[_format_task_key(task)]
        self._score_file.seek(offset)
        edges = np.frombuffer(self._score_file.read(8 * (frame_count + 1)), np.float64)
        values = np.frombuffer(self._score_file.read(4 * frame_count * len(classes)), np.float32)
        return FrameScores(classes, edges, values.reshape(frame_count, len(classes)))


@contextmanager
def open_journal(directory: Path, *, is_persistent: bool) -> Iterator[Journal]:
    """Lock and open the journal in `directory`, which is kept only if the block fails after completing a task.

    A journal that is not persistent needs no lock, whose import would take a noticeable part of a short run.
    """
    if not is_persistent:
        with suppress(OSError):
            directory.rmdir()
        yield Journal(io.StringIO(), io.BytesIO())
        return
    from filelock import FileLock, Timeout

    try:
        lock = FileLock(directory / "lock").acquire(blocking=False)
    except Timeout as error:
        raise UsageError("The same command is already running. Wait for it to finish.") from error
    path, is_complete = directory / "events.jsonl", False
    with lock:
        path.touch()
        try:
            with path.open("a+", encoding="ascii") as file, (directory / "scores.bin").open("a+b") as score_file:
                yield Journal(file, score_file)
            is_complete = True
        finally:
            if is_complete or not path.stat().st_size:
                shutil.rmtree(directory, ignore_errors=True)


def compute_fingerprint(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:20]


def _format_task_key(task: Task) -> str:
    return f"{task.size} {task.modified_ns} {task.path.absolute()}"
