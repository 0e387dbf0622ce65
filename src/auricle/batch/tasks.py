"""Detection in one recording. The same code runs in the main process, the local pool and a cluster."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from uuid import uuid4

from auricle.audio import open_audio
from auricle.audio.discovery import PathLike
from auricle.audio.start_time import read_start_time
from auricle.batch.diary import save_clips
from auricle.batch.options import DetectionOptions
from auricle.core.errors import InputError
from auricle.core.events import Event, FrameScores
from auricle.core.progress import Progress
from auricle.detection.clips import ClipRecorder
from auricle.detection.debouncer import debounce_events
from auricle.detection.detector import Detector, concatenate_scores
from auricle.detection.levels import LevelMeter
from auricle.detection.rules import ClassRules, EventRules
from auricle.formats.score_writer import format_score_header, write_score_rows
from auricle.formats.writers import FileResult

MIN_PREFETCH_BYTES = 2**20  # A smaller file gains nothing from a decoding thread.


@dataclass(frozen=True)
class Job:
    """The configuration that all tasks of a run share. Workers may have another working directory."""

    options: DetectionOptions
    class_rules: Mapping[str, ClassRules] = field(hash=False)
    model_digests: tuple[str, ...] = ()
    staging_directory: Path | None = None  # For incomplete score files; None if no score files are requested.
    writes_raw_scores: bool = False
    returns_scores: bool = False
    working_directory: Path = field(default_factory=Path)  # The base of the tasks' relative paths.


@dataclass(frozen=True, slots=True)
class Task:
    """One recording. Its size and modification time determine whether a journalled result is still valid."""

    name: str
    path: Path
    size: int
    modified_ns: int


@dataclass(frozen=True, slots=True)
class TaskResult:
    duration: float
    events: Sequence[Event]
    levels_dbfs: Sequence[float]
    error: str | None = None
    scores: FrameScores | None = None
    staged_score_path: Path | None = None

    def create_file_result(self, name: str, path: Path, channel: int | None, start_time: datetime | None) -> FileResult:
        return FileResult(name, path, self.duration, self.events, self.error, channel, start_time, self.levels_dbfs)


def detect_recording(
    detector: Detector,
    path: PathLike,
    rules: EventRules | None = None,
    *,
    channel: int | None = None,
    start_time: datetime | None = None,
    clip_recorder: ClipRecorder | None = None,
) -> FileResult:
    """Detect events in one file with a loaded `detector`. An unreadable file gives a result with an `error`.

    `start_time` defaults to the time in the file's name or metadata.
    """
    path, rules = Path(path), rules or EventRules()
    job = Job(DetectionOptions((), rules=rules, channel=channel), rules.resolve_class_rules(detector))
    task_result = run_task(rules.apply_thresholds(detector), job, create_task(path.name, path))
    result = task_result.create_file_result(path.name, path, channel, start_time or read_start_time(path))
    return save_clips(result, clip_recorder) if clip_recorder else result


def create_task(name: str, path: Path) -> Task:
    with suppress(OSError):  # `run_task` reports the error.
        status = path.stat()
        return Task(name, path, status.st_size, status.st_mtime_ns)
    return Task(name, path, 0, 0)


def run_task(detector: Detector, job: Job, task: Task, progress: Progress | None = None) -> TaskResult:
    staged_path = job.staging_directory and job.staging_directory / uuid4().hex
    score_blocks: list[FrameScores] = []
    level_meter = LevelMeter()
    try:
        # The executor is shut down first, because its thread must not outlive the open file.
        with open_audio(job.working_directory / task.path) as track, ThreadPoolExecutor(1) as executor:
            if detector.threads > 1 and task.size >= MIN_PREFETCH_BYTES:
                track.decoding_executor = executor
            track.on_mono_block = level_meter.push_samples
            blocks = detector.iter_raw_scores(track, job.options.channel, progress)
            if staged_path and job.writes_raw_scores:
                blocks = _tee_scores(blocks, detector.classes, staged_path)
            blocks = detector.smooth_blocks(blocks, events_only=not (staged_path or job.returns_scores))
            if staged_path and not job.writes_raw_scores:
                blocks = _tee_scores(blocks, detector.classes, staged_path)
            if job.returns_scores:
                blocks = iter(score_blocks := list(blocks))
            records = debounce_events(detector.extract_events(blocks), job.class_rules, level_meter)
    except InputError as error:
        return TaskResult(0, [], [], str(error))
    scores = concatenate_scores(detector.classes, score_blocks) if job.returns_scores else None
    events, levels = [record.event for record in records], [record.level_dbfs or 0.0 for record in records]
    return TaskResult(track.seconds_read, events, levels, track.damage_message, scores, staged_path)


def run_task_chunk(job: Job, threads: int, tasks: Sequence[Task]) -> list[tuple[Task, TaskResult]]:
    """Run `tasks` in a worker process."""
    detector = _load_worker_detector(job, threads)
    return [(task, run_task(detector, job, task)) for task in tasks]


@lru_cache(maxsize=1)
def _load_worker_detector(job: Job, threads: int) -> Detector:
    if job.options.compute_model_digests() != job.model_digests:
        raise InputError(f"A worker's copy of {', '.join(job.options.models)} differs from the model of this run.")
    return job.options.load_detector(threads)


def _tee_scores(blocks: Iterable[FrameScores], classes: Sequence[str], path: Path) -> Iterator[FrameScores]:
    """Yield each block after writing it to `path`."""
    with path.open("wb") as file:
        file.write(format_score_header(classes))
        for block in blocks:
            write_score_rows(block, file)
            yield block
