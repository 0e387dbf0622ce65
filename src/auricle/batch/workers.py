"""Distribution of tasks to threads, local processes or a Dask cluster."""

import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError, Executor, as_completed
from contextlib import AbstractContextManager, contextmanager
from copy import copy
from functools import partial

from auricle.batch.tasks import Job, Task, TaskResult, run_task, run_task_chunk
from auricle.core.errors import InputError, UsageError
from auricle.core.parallel import map_in_threads
from auricle.detection.detector import Detector
from auricle.detection.scorer import MAX_MERGED_CALLS

MAX_CHUNK_FILES, MAX_CHUNK_BYTES = 32, 4 * 2**20  # A chunk is one submission to a worker.
MIN_POOL_FILES, MIN_POOL_BYTES = 100, 32 * 2**20  # Below both, process start-up costs more than it saves.
CONNECT_TIMEOUT_SECONDS = 10
SINGLE_THREAD_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}


def run_tasks(
    detector: Detector,
    job: Job,
    tasks: Sequence[Task],
    cluster: str | None,
    on_progress: Callable[[float], None],
) -> Generator[tuple[Task, TaskResult]]:
    """Yield results in completion order. `on_progress` receives the processed bytes of the current recording."""
    if job.options.device == "cuda" and cluster is None and len(tasks) > 1:
        yield from _run_in_threads(detector, job, tasks)
        return
    if not tasks or (cluster is None and not _should_use_pool(tasks, detector.threads)):
        for task in tasks:
            progress = partial(_report_task_progress, task, on_progress)
            yield task, run_task(detector, job, task, progress)
        return
    chunks = list(_split_into_chunks(tasks))
    process_count = min(detector.threads, len(chunks))
    pool: AbstractContextManager[Executor] = (
        _open_local_pool(process_count) if cluster is None else _connect_to_cluster(cluster)
    )
    run_chunk = partial(run_task_chunk, job, detector.threads // process_count if cluster is None else 1)
    with pool as executor:
        for future in as_completed(executor.submit(run_chunk, chunk) for chunk in chunks):
            yield from future.result()


def _run_in_threads(detector: Detector, job: Job, tasks: Sequence[Task]) -> Iterator[tuple[Task, TaskResult]]:
    """Decode one file on each thread. They share one GPU session, whose scorer merges their windows into batches."""
    shared_detector = copy(detector)
    shared_detector.threads = 1
    thread_count = detector.threads + MAX_MERGED_CALLS  # The additional threads wait for the GPU.
    stop = threading.Event()

    def raise_if_stopped(*_: object) -> None:
        if stop.is_set():
            raise CancelledError

    return map_in_threads(
        lambda task: (task, run_task(shared_detector, job, task, raise_if_stopped)), tasks, thread_count, stop
    )


def _report_task_progress(
    task: Task, on_progress: Callable[[float], None], seconds: float, duration: float | None
) -> None:
    on_progress(task.size * min(seconds / duration, 1) if duration else 0)


def _should_use_pool(tasks: Sequence[Task], threads: int) -> bool:
    """Threads parallelise one long recording well, but processes are faster for many recordings."""
    sizes = [task.size for task in tasks]
    if threads == 1 or len(tasks) < 3 or 2 * max(sizes) > sum(sizes):
        return False
    return len(tasks) >= MIN_POOL_FILES or sum(sizes) >= MIN_POOL_BYTES


def _split_into_chunks(tasks: Sequence[Task]) -> Iterator[list[Task]]:
    """Schedule the largest files first, so that none delays the end of the run."""
    chunk: list[Task] = []
    size = 0
    for task in sorted(tasks, key=lambda task: -(task.size // MAX_CHUNK_BYTES)):
        chunk.append(task)
        size += task.size
        if len(chunk) == MAX_CHUNK_FILES or size >= MAX_CHUNK_BYTES:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


@contextmanager
def _open_local_pool(process_count: int) -> Iterator[Executor]:
    from loky import BrokenProcessPool, ProcessPoolExecutor

    pool = ProcessPoolExecutor(
        process_count, initializer=_initialize_worker, initargs=(os.getpid(),), env=SINGLE_THREAD_ENVIRONMENT
    )
    try:
        yield pool
    except BrokenProcessPool as error:
        raise InputError("A worker exited, possibly out of memory. Repeat the command to resume.") from error
    finally:
        pool.shutdown(kill_workers=True)


def _initialize_worker(parent_pid: int) -> None:
    """Ignore SIGINT, which the parent process handles, and exit if the parent is killed."""

    def exit_with_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.1)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()


@contextmanager
def _connect_to_cluster(address: str) -> Iterator[Executor]:
    try:
        from distributed import Client, KilledWorker
        from distributed.utils import silence_logging_cmgr
    except ImportError as error:
        raise UsageError("--cluster needs Dask. In auricle's directory, run: pip install '.[cluster]'") from error
    try:
        client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Can't connect to a Dask scheduler at {address}.") from error
    with silence_logging_cmgr(logging.CRITICAL), client:  # Dask logs tracebacks on disconnection.
        try:
            yield client.get_executor(pure=False)
        except ImportError as error:
            raise InputError(f"The cluster's workers need the same version of auricle: {error}.") from error
        except (KilledWorker, CancelledError) as error:
            raise InputError("The cluster lost some tasks. Repeat the command to resume.") from error
