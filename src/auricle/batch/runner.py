"""Detection in many recordings: parallel, resumable, and tolerant of unreadable files."""

import logging
import os
from collections.abc import Iterable, Sequence
from contextlib import closing
from datetime import datetime
from pathlib import Path

from auricle.audio.discovery import PathLike, find_audio
from auricle.audio.start_time import read_start_time
from auricle.batch.diary import apply_start_time, save_clips
from auricle.batch.journal import Journal, compute_fingerprint, open_journal
from auricle.batch.options import DetectionOptions, OutputOptions, normalize_class_names, resolve_model_names
from auricle.batch.outputs import RunOutputs
from auricle.batch.tasks import Job, Task, TaskResult, create_task
from auricle.batch.workers import run_tasks
from auricle.core.errors import InputError
from auricle.core.progress import Progress
from auricle.detection.clips import ClipRecorder, create_clip_recorder, is_saved_clip
from auricle.detection.rules import EventRules, PerClassValue
from auricle.formats.writers import FileResult
from auricle.models.model_file import Device, ModelSource

logger = logging.getLogger(__name__)


def detect_files(
    inputs: PathLike | Iterable[PathLike],
    *,
    output: PathLike | None = None,
    format: str | None = None,
    scores: PathLike | None = None,
    raw: bool = False,
    report: PathLike | None = None,
    start: datetime | None = None,
    clips: PathLike | None = None,
    clips_with_speech: bool = False,
    overwrite: bool = False,
    models: Sequence[ModelSource] = (),
    classes: Iterable[str] | None = None,
    rules: EventRules | None = None,
    threshold: PerClassValue = None,
    hold_off: PerClassValue = None,
    min_duration: PerClassValue = None,
    min_level: PerClassValue = None,
    separate: bool = False,
    channel: int | None = None,
    threads: int | None = None,
    device: Device = "cpu",
    cluster: str | None = None,
    progress: Progress | None = None,
) -> list[FileResult]:
    """Detect events in files and directories. The keywords are the options of `auricle detect`.

    `threshold`, `hold_off`, `min_duration` and `min_level` replace those fields of `rules`.
    Returns one result for each recording, in order. An unreadable recording has an `error`, which is also logged.
    """
    rules = (rules or EventRules()).override(
        threshold=threshold, hold_off=hold_off, min_duration=min_duration, min_level=min_level
    )
    run = DetectionRun(
        [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs),
        DetectionOptions(resolve_model_names(models), normalize_class_names(classes), rules, separate, channel, device),
        OutputOptions(output, format, scores, raw, report, start, overwrite, clips, clips_with_speech),
        threads,
    )
    return run.process_recordings(cluster, progress)


class DetectionRun:
    """One call of `detect_files`. The constructor validates the call and writes nothing."""

    def __init__(
        self, inputs: Sequence[PathLike], options: DetectionOptions, output_options: OutputOptions, threads: int | None
    ) -> None:
        self._options, self._output_options = options, output_options
        self._model_digests = options.compute_model_digests()
        self._detector = options.load_detector(threads)
        self._class_rules = options.rules.resolve_class_rules(self._detector)
        recordings = find_audio(inputs, natural_order=True)
        if output_options.clips is not None:  # The clips of an earlier run would repeat its events.
            clip_directory = Path(output_options.clips)
            recordings = {name: path for name, path in recordings.items() if not is_saved_clip(path, clip_directory)}
        if not recordings:
            raise InputError(f"No audio or video files in {', '.join(map(str, inputs))}.")
        self._tasks = [create_task(name, path) for name, path in recordings.items()]
        self._outputs = RunOutputs(output_options, recordings, options.model_paths)
        output_paths = output_options.output, output_options.scores, output_options.report
        paths = [path and Path(path).absolute() for path in (*inputs, *output_paths)]
        self._thresholds = {label: decoding.threshold for label, decoding in self._detector.decoding.items()}
        # Resolved rules are independent of how they were spelled.
        settings = options.separate, options.channel, self._thresholds, self._class_rules, output_options.raw
        self._name = f".auricle-{compute_fingerprint(self._model_digests, settings, paths)}"

    def process_recordings(self, cluster: str | None = None, progress: Progress | None = None) -> list[FileResult]:
        options = self._output_options
        is_resumable = len(self._tasks) > 1 or any([options.scores, options.report, options.clips])
        with open_journal(self._outputs.create_journal_directory(self._name), is_persistent=is_resumable) as journal:
            results_by_name = self._restore_results(journal)
            pending_tasks = [task for task in self._tasks if task.name not in results_by_name]
            self._outputs.check_score_files(pending_tasks)
            clip_recorder = None
            if options.clips is not None:
                clip_recorder = create_clip_recorder(self._detector, options.clips, options.clips_with_speech)
            results_by_name |= self._run_tasks(pending_tasks, journal, cluster, progress)
            results = [results_by_name[task.name] for task in self._tasks]
            if options.start:
                results = apply_start_time(results, options.start)
            if clip_recorder:  # After detection, because a clip's time can depend on the durations of other files.
                results = _save_all_clips(results, clip_recorder, progress)
            if self._outputs.event_writer:
                self._outputs.event_writer.write(results, are_detections=True)
            if self._outputs.report_path and any(result.was_read for result in results):
                self._write_report(self._outputs.report_path, results, journal, progress)
        return results

    def _restore_results(self, journal: Journal) -> dict[str, FileResult]:
        score_paths = self._outputs.score_paths
        results = {
            task.name: self._create_file_result(task, result)
            for task in self._tasks
            if (result := journal.pop_result(task)) and (not score_paths or score_paths[task.name].is_file())
        }
        if results:
            logger.info("Resuming: %s of %s files are complete.", f"{len(results):,}", f"{len(self._tasks):,}")
        return results

    def _run_tasks(
        self, tasks: Sequence[Task], journal: Journal, cluster: str | None, progress: Progress | None
    ) -> dict[str, FileResult]:
        total_bytes = sum(task.size for task in self._tasks)
        completed_bytes = total_bytes - sum(task.size for task in tasks)

        def report_progress(current_file_bytes: float) -> None:
            if progress:
                progress(completed_bytes + current_file_bytes, total_bytes)

        results = {}
        with self._outputs.open_staging_directory(self._name) as staging_directory:
            job = Job(
                self._options,
                self._class_rules,
                self._model_digests,
                staging_directory,
                writes_raw_scores=self._output_options.raw,
                returns_scores=self._outputs.report_path is not None,
                working_directory=Path.cwd(),
            )
            with closing(run_tasks(self._detector, job, tasks, cluster, report_progress)) as completed_tasks:
                for task, result in completed_tasks:
                    if result.staged_score_path:
                        self._outputs.commit_score_file(task, result.staged_score_path)
                    journal.append_result(task, result)
                    results[task.name] = self._create_file_result(task, result)
                    if result.error:
                        logger.warning("%s", result.error)
                    completed_bytes += task.size
                    report_progress(0)
        return results

    def _create_file_result(self, task: Task, result: TaskResult) -> FileResult:
        # The start time is read in this process, because a cluster's workers may have another time zone.
        start_time = read_start_time(task.path)
        return result.create_file_result(task.name, task.path, self._options.channel, start_time)

    def _write_report(
        self, path: Path, results: Sequence[FileResult], journal: Journal, progress: Progress | None
    ) -> None:
        from auricle.report import Recording, write_report

        def load_recording(task: Task, result: FileResult) -> Recording:
            scores = journal.read_scores(task, self._detector.classes) if result.was_read else None
            # Unlike a fixed UTC offset, a time zone or a naive local time follows daylight saving.
            start_time = result.start_time and datetime.fromtimestamp(result.start_time.timestamp(), result.timezone)
            return Recording(
                result.name, result.path, scores, result.events, result.error, start_time, result.levels_dbfs
            )

        write_report(
            path,
            map(load_recording, self._tasks, results),
            self._thresholds,
            channel=self._options.channel,
            overwrite=self._output_options.overwrite,
            progress=progress,
        )


def _save_all_clips(
    results: Sequence[FileResult], clip_recorder: ClipRecorder, progress: Progress | None
) -> list[FileResult]:
    results_with_clips = []
    for result in results:
        results_with_clips.append(save_clips(result, clip_recorder))
        if progress:
            progress(len(results_with_clips), len(results))
    clip_recorder.log_withheld_count()
    return results_with_clips
