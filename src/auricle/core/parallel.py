"""Thread pools, and limits on the threads and allocations of native libraries."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from threading import Event
from typing import TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")


def get_cpu_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_in_threads(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int, stop: Event | None = None
) -> Iterator[Result]:
    """Map `function` over `items` in order, with at most `2 * threads + 1` items in flight.

    `stop` is set before the last calls are awaited, so that long ones can return early after an exception.
    """
    with limit_blas_threads():
        if threads == 1:
            yield from map(function, items)
            return
        pending: deque[Future[Result]] = deque()
        executor = ThreadPoolExecutor(threads)
        try:
            for item in items:
                pending.append(executor.submit(function, item))
                if len(pending) > 2 * threads:
                    yield pending.popleft().result()
            yield from (future.result() for future in pending)
        finally:
            if stop:
                stop.set()
            executor.shutdown(cancel_futures=True)


def prefetch_items(items: Iterator[Item], executor: Executor, count: int) -> Iterator[Item]:
    """Yield `items`, none of which is None, while the single thread of `executor` computes the next `count`."""

    def submit_next() -> Future[Item | None]:
        return executor.submit(lambda: next(items, None))

    pending = deque(submit_next() for _ in range(count))
    while (item := pending.popleft().result()) is not None:
        pending.append(submit_next())
        yield item


def limit_blas_threads() -> AbstractContextManager[object]:
    """Limit BLAS to one thread. The matrices are small, so multithreaded products double the detection time."""
    limit: AbstractContextManager[object] = _get_thread_pool_controller().limit(limits=1, user_api="blas")
    return limit


@cache
def _get_thread_pool_controller() -> ThreadpoolController:
    return ThreadpoolController()


def raise_malloc_thresholds() -> None:
    """Allocate and free one large block, which raises glibc's dynamic mmap and trim thresholds.

    Otherwise each batch's arrays are returned to the kernel, and page faults take a sixth of the run time.
    """
    np.empty(30 * 2**20, np.uint8)
