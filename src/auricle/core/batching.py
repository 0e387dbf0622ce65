"""Merges the concurrent calls of several threads into batches."""

from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from threading import Condition
from typing import Generic, TypeVar

Request = TypeVar("Request")
Result = TypeVar("Result")


class CallBatcher(Generic[Request, Result]):
    """Runs at most `max_concurrent_calls` of `run_batch` at a time, each on the thread of one of its requests.

    A request waits only while all calls are busy. Up to `max_batch_size` that waited with equal keys form one batch.
    """

    def __init__(
        self, run_batch: Callable[[list[Request]], Sequence[Result]], max_concurrent_calls: int, max_batch_size: int
    ) -> None:
        self._run_batch, self._free_call_count, self._max_batch_size = run_batch, max_concurrent_calls, max_batch_size
        self._waiting: dict[Future[Result], tuple[Hashable, Request]] = {}
        self._condition = Condition()

    def run_request(self, key: Hashable, request: Request) -> Result:
        future = Future[Result]()
        with self._condition:
            self._waiting[future] = key, request
            self._condition.wait_for(lambda: self._free_call_count or future not in self._waiting)
            batch = self._take_batch(future, key) if future in self._waiting else {}
        if batch:
            self._complete_batch(batch)
        return future.result()

    def _take_batch(self, first: Future[Result], key: Hashable) -> dict[Future[Result], Request]:
        others = [future for future, (other_key, _) in self._waiting.items() if other_key == key and future != first]
        self._free_call_count -= 1
        return {future: self._waiting.pop(future)[1] for future in [first, *others][: self._max_batch_size]}

    def _complete_batch(self, batch: dict[Future[Result], Request]) -> None:
        try:
            results = self._run_batch(list(batch.values()))
        except BaseException as error:  # Also KeyboardInterrupt, or the other threads would wait forever.
            for future in batch:
                future.set_exception(error)
        else:
            for future, result in zip(batch, results, strict=True):
                future.set_result(result)
        finally:
            with self._condition:
                self._free_call_count += 1
                self._condition.notify_all()
