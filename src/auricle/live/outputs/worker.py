"""A bounded queue with a worker thread, which keeps a slow or failing consumer from affecting inference."""

import logging
from collections import deque
from collections.abc import Callable
from threading import Condition, Event, Thread
from typing import Generic, TypeVar

from auricle.core.rate_limit import RateLimitedWarning
from auricle.core.redaction import redact_credentials

POLL_SECONDS = 0.2
DRAIN_TIMEOUT_SECONDS = 20.0  # Per item.

Item = TypeVar("Item")

logger = logging.getLogger(__name__)


class QueueWorker(Generic[Item]):
    """Calls `handle_item` with each submitted item, in order. Its exceptions are logged.

    `merge_items` combines the last queued item with a new one, or returns None if they must stay separate.
    """

    def __init__(
        self,
        name: str,
        handle_item: Callable[[Item], object],
        capacity: int,
        merge_items: Callable[[Item, Item], Item | None] = lambda _queued, _new: None,
    ) -> None:
        self._name, self._handle_item, self._capacity, self._merge_items = name, handle_item, capacity, merge_items
        self._items: deque[Item] = deque()
        self._condition = Condition()
        self._is_closed = False
        self._warn_overflow, self._warn_error = RateLimitedWarning(logger), RateLimitedWarning(logger)
        self.dropped_count = 0
        self._thread = Thread(target=self._run_worker, name=f"auricle {name}", daemon=True)
        self._thread.start()

    def submit_item(self, item: Item, stop_event: Event | None = None) -> None:
        """Queue `item`. A full queue drops its oldest item; with `stop_event`, only once that is set."""
        with self._condition:
            if self._items and (merged := self._merge_items(self._items[-1], item)):
                self._items[-1] = merged
                return
            while len(self._items) >= self._capacity and stop_event and not stop_event.is_set():
                self._condition.wait(POLL_SECONDS)
            if len(self._items) >= self._capacity:
                self._items.popleft()
                self.dropped_count += 1
                self._warn_overflow(f"{self._name} is too slow: its queue is full, and the oldest items are dropped.")
            self._items.append(item)
            self._condition.notify_all()

    def close(self) -> None:
        """Wait for the queued items, unless one takes longer than `DRAIN_TIMEOUT_SECONDS`."""
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()
        remaining_count = None
        while self._thread.is_alive() and remaining_count != len(self._items):
            remaining_count = len(self._items)
            self._thread.join(DRAIN_TIMEOUT_SECONDS)
        with self._condition:
            self.dropped_count += len(self._items)
            self._items.clear()
        if self.dropped_count:
            logger.warning("%s dropped %d items in total.", self._name, self.dropped_count)

    def _run_worker(self) -> None:
        while True:
            with self._condition:
                self._condition.wait_for(lambda: self._items or self._is_closed)
                if not self._items:
                    return
                item = self._items.popleft()
                self._condition.notify_all()
            try:
                self._handle_item(item)
            except Exception as error:
                self._warn_error(redact_credentials(f"{self._name} failed: {type(error).__name__}: {error}"))
