"""The running service without HTTP: its sources, its periodic work, and the changes that a user can make."""

import logging
import os
import re
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from threading import Event, RLock, Thread

from filelock import FileLock, Timeout

from auricle.core.classes import find_class_name
from auricle.core.errors import AuricleError, InputError, UsageError, create_unknown_choice_error
from auricle.core.rate_limit import RateLimitedWarning
from auricle.serve.config import ServiceConfig, SourceConfig, check_source_names
from auricle.serve.database import Database
from auricle.serve.hours import convert_to_ms, get_local_now
from auricle.serve.pipeline import Pipeline
from auricle.serve.runners.base import SourceRunner
from auricle.serve.runners.directory import DirectoryRunner
from auricle.serve.runners.live import LiveRunner
from auricle.serve.schemas import ClassStatus, ModelStatus, ServiceStatus
from auricle.serve.totals import Totals

DEFAULT_SOURCES = {"microphone": ""}
PATH_PREFIX = re.compile(r"[/~]|\.\.?/|[A-Za-z]:\\")
STATUS_INTERVAL_SECONDS, HEARTBEAT_INTERVAL_SECONDS, MAINTENANCE_INTERVAL_SECONDS = 0.5, 30.0, 60.0

logger = logging.getLogger(__name__)


class Service:
    """The constructor validates everything and locks the data directory. `start` opens the sources."""

    def __init__(self, config: ServiceConfig, default_sources: dict[str, str] = DEFAULT_SOURCES) -> None:
        self.config = config = config.model_copy(update={"data": config.data.expanduser().absolute()})
        self._lock, self._stop_event = RLock(), Event()
        self._threads: list[Thread] = []
        self._is_learning, self._learn_message = False, ""
        self.runners: dict[str, SourceRunner] = {}  # Replaced, never mutated, so that any thread can iterate it.
        with ExitStack() as stack:
            stack.callback(_lock_directory(config.data).release)
            self.database = Database(config.data / "history.sqlite")
            stack.callback(self.database.close)
            self.pipeline = Pipeline(config, self.database)
            stack.callback(self.pipeline.close)
            self.history, self.totals = self.pipeline.history, Totals(self.database, config.night)
            self._create_runners(default_sources)
            self._exit_stack = stack.pop_all()

    def start(self) -> None:
        for runner in self.runners.values():
            runner.start()
        self._start_periodic_task(self._report_outages, STATUS_INTERVAL_SECONDS)
        self._start_periodic_task(self._store_heartbeats, HEARTBEAT_INTERVAL_SECONDS)
        self._start_periodic_task(self.run_maintenance, MAINTENANCE_INTERVAL_SECONDS)

    def close(self) -> None:
        """End the open events, and store everything that is queued."""
        self._stop_event.set()
        for runner in self.runners.values():
            runner.request_stop()
        for thread in self._threads:
            thread.join()
        for runner in self.runners.values():
            runner.join()
        self._exit_stack.close()

    def get_status(self) -> ServiceStatus:
        pipeline = self.pipeline
        detector, rules = pipeline.configure_detection(SourceConfig(classes=self.get_labels()), with_thresholds=False)
        defaults = {label: decoding.threshold for label, decoding in rules.apply_thresholds(detector).decoding.items()}
        learned_ms = pipeline.models.current.learned_ms
        query = "SELECT count(*) FROM fingerprints WHERE verdict_ms > ?1 AND (verdict IS NOT NULL OR ?1)"
        return ServiceStatus(
            time=get_local_now(),
            revision=self.history.revision,
            sources=[
                runner.status.model_copy(update={"is_removable": name not in self.config.sources})
                for name, runner in self.runners.items()
            ],
            classes=[
                ClassStatus(label=label, threshold=pipeline.thresholds.get(label, default), default_threshold=default)
                for label, default in defaults.items()
            ],
            clips_enabled=pipeline.clips_enabled,
            clips_problem=pipeline.storage_problem or (pipeline.clips.problem if pipeline.clips_enabled else None),
            night=str(self.config.night),
            model=ModelStatus(
                is_learning=self._is_learning,
                is_corrected=learned_ms > 0,
                can_undo=learned_ms > 0 and not self._is_learning,
                new_verdict_count=self.database.read_rows(query, [learned_ms])[0][0],
                message=self._learn_message or None,
            ),
        )

    def get_labels(self) -> tuple[str, ...]:
        return self.pipeline.models.current.scorer.description.classes

    def add_source(self, name: str, source: str) -> None:
        if source.strip() == "-":
            raise UsageError("Standard input can be a source only on the command line.")
        with self._lock:
            check_source_names([*self.runners, name])
            runner = self._create_runner(name, SourceConfig(source=source.strip()))
            self._store_added_sources(self._added_sources | {name: source.strip()})
            runner.start()
            self.runners = self.runners | {name: runner}

    def remove_source(self, name: str) -> None:
        """Stop a source that `add_source` added. Its history is kept."""
        with self._lock:
            if name not in self.runners:
                raise create_unknown_choice_error("source", name, self.runners)
            if name in self.config.sources:
                raise UsageError(f"{name} is defined by the configuration file or the command line. Remove it there.")
            self._store_added_sources({key: value for key, value in self._added_sources.items() if key != name})
            runner, self.runners = (
                self.runners[name],
                {key: value for key, value in self.runners.items() if key != name},
            )
            runner.request_stop()
            runner.join()

    def set_threshold(self, label: str, threshold: float | None) -> None:
        """Set the threshold of a class for all sources. None restores the configured one."""
        if (name := find_class_name(label, self.get_labels())) is None:
            raise create_unknown_choice_error("class", label, self.get_labels())
        with self._lock:
            thresholds = {
                key: value for key, value in (self.pipeline.thresholds | {name: threshold}).items() if value is not None
            }
            self.database.write_setting("thresholds", thresholds)
            self.pipeline.thresholds = thresholds
            self._reconfigure_runners()

    def start_learning(self) -> None:
        """Fit a model to the verdicts in the background, then swap it in. The status has the result."""
        with self._lock:
            if not self._is_learning:
                self._is_learning, self._learn_message = True, ""
                self._start_thread(self._learn_verdicts)

    def undo_learning(self) -> None:
        with self._lock:
            if self._is_learning or not self.pipeline.models.current.learned_ms:
                raise UsageError("There is no corrected model to undo.")
            self.pipeline.models.pop_version()
            self._learn_message = "The previous model is in use again."
            self._reconfigure_runners()

    def run_maintenance(self) -> None:
        self.pipeline.clips.apply_retention(get_local_now())
        self.totals.refresh_cache()

    def _create_runners(self, default_sources: dict[str, str]) -> None:
        self._added_sources: dict[str, str] = self.database.read_setting(
            "sources", {} if self.config.sources else default_sources
        )
        self.pipeline.configure_detection(SourceConfig())  # Validates the top-level classes and rules.
        self.runners = {name: self._create_runner(name, source) for name, source in self.config.sources.items()}
        for name, source in self._added_sources.items():
            try:
                check_source_names([*self.runners, name])
                self.runners[name] = self._create_runner(name, SourceConfig(source=source))
            except UsageError as error:  # It cannot be corrected in the page unless the service starts.
                logger.warning("A source that was added in the page is skipped: %s", error)
        for rule in self.pipeline.notification_rules:
            rule.check_sources(list(self.runners))

    def _create_runner(self, name: str, config: SourceConfig) -> SourceRunner:
        """A path is a directory source even before it exists, because a disk may be mounted later."""
        is_path = PATH_PREFIX.match(config.source) or (not config.source.isdecimal() and os.path.lexists(config.source))
        try:
            return (DirectoryRunner if is_path else LiveRunner)(name, config, self.pipeline)
        except UsageError as error:
            raise UsageError(f"{name}: {error}") from None

    def _store_added_sources(self, sources: dict[str, str]) -> None:
        self.database.write_setting("sources", sources)
        self._added_sources = sources

    def _reconfigure_runners(self) -> None:
        for runner in self.runners.values():
            runner.reconfigure_detection()

    def _learn_verdicts(self) -> None:
        try:
            from auricle.serve.corrections import fit_corrected_model  # Imports SciPy's optimizer.

            start_ms, models = convert_to_ms(get_local_now()), self.pipeline.models
            model, self._learn_message = fit_corrected_model(
                models, self.database, self.pipeline.clips, self.config.data
            )
            with self._lock:
                models.push_version(model, start_ms)
                self._reconfigure_runners()
        except Exception as error:
            self._learn_message = str(error) if isinstance(error, AuricleError) else f"Learning failed: {error}"
        finally:
            self._is_learning = False

    def _report_outages(self) -> None:
        for rule in self.pipeline.notification_rules:
            for runner in self.runners.values():
                rule.handle_status(runner.status, get_local_now())

    def _store_heartbeats(self) -> None:
        names = [name for name, runner in self.runners.items() if isinstance(runner, LiveRunner)]
        self.pipeline.write_worker.submit_item(partial(self.history.store_heartbeats, names, get_local_now()))

    def _start_periodic_task(self, task: Callable[[], None], interval_seconds: float) -> None:
        def repeat_task() -> None:
            warn_failure = RateLimitedWarning(logger)
            while not self._stop_event.is_set():
                try:
                    task()
                except Exception as error:
                    warn_failure(f"{task.__name__} failed: {error}")
                self._stop_event.wait(interval_seconds)

        self._start_thread(repeat_task)

    def _start_thread(self, target: Callable[[], None]) -> None:
        thread = Thread(target=target, name="auricle service", daemon=True)
        thread.start()
        self._threads = [*filter(Thread.is_alive, self._threads), thread]


def _lock_directory(directory: Path) -> FileLock:
    if directory.exists() and not directory.is_dir():
        raise UsageError(f"{directory} is a file, but the data needs a directory.")
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = FileLock(directory / "lock", mode=0o600, thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another auricle serve is using {directory}. Stop it, or pass another --data.") from None
    return lock
