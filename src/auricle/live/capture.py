"""Reads a source on a background thread, reconnects it, and reports its outages."""

import logging
import time
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from queue import Empty, Full, Queue
from threading import Event, Thread

from auricle.core.errors import InputError
from auricle.core.rate_limit import RateLimitedWarning
from auricle.live.clock import StreamClock, convert_to_local_time
from auricle.live.messages import Status
from auricle.live.sources.base import (
    BLOCK_SECONDS,
    MAX_QUEUED_BLOCKS,
    NO_AUDIO_REASON,
    AudioBlock,
    DropoutError,
    Gap,
    Source,
)

POLL_SECONDS = 0.2
MIN_RETRY_SECONDS, MAX_RETRY_SECONDS = 0.5, 30.0
LAG_WARNING_SECONDS, MAX_LAG_SECONDS = 3.0, 10.0
CLOCK_STARTUP_SECONDS = MAX_QUEUED_BLOCKS * BLOCK_SECONDS  # The longest burst that the reader can take at once.

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class CapturedBlock:
    block: AudioBlock
    arrival_time: float  # Monotonic.
    clock: StreamClock | None  # None for a recording.
    end_position: float  # On that clock.

    def get_capture_time(self) -> float | None:
        """Return the monotonic time of the last sample. Blocks that arrived later have refined the estimate."""
        return self.clock.get_capture_time(self.end_position) if self.clock else None


QueueItem = CapturedBlock | Gap | Exception | None  # None is the permanent end of the source.


class Capture:
    """Iterates over the blocks of `source`, with a `Status` before the first block and on each side of a gap.

    If the first attempt to open the source fails, it raises `InputError`, because the name is probably wrong.
    """

    def __init__(self, source: Source, timeout: float, stop_event: Event) -> None:
        self._source, self._timeout, self._stop_event = source, timeout, stop_event
        self._queue: Queue[QueueItem] = Queue(MAX_QUEUED_BLOCKS)
        self._closed_event = Event()
        self._last_arrival_time: float | None = None
        self._is_online = False
        self._reported_reasons: set[str] = set()
        self._processing_lag = 0.0
        self._warn_lag = RateLimitedWarning(logger)

    def __iter__(self) -> Generator[CapturedBlock | Status, None, None]:
        reader = Thread(target=self._run_reader, name="auricle source", daemon=True)
        reader.start()
        try:
            yield from self._consume_queue()
        finally:
            self._closed_event.set()
            reader.join(2 * POLL_SECONDS)  # A reader that is blocked on a stalled source exits at its own timeout.

    def _consume_queue(self) -> Iterator[CapturedBlock | Status]:
        deadline = time.monotonic() + 2 * self._timeout
        while not self._stop_event.is_set():
            try:
                item = self._queue.get(timeout=POLL_SECONDS)
            except Empty:
                if time.monotonic() > deadline and not self._reported_reasons:
                    yield from self._set_offline(NO_AUDIO_REASON)
                continue
            match item:
                case CapturedBlock():
                    deadline = item.arrival_time + self._timeout
                    yield from self._forward_block(item)
                case Gap():
                    yield from self._set_offline(item.reason)
                case Exception():
                    raise item
                case None:
                    return

    def _forward_block(self, captured: CapturedBlock) -> Iterator[CapturedBlock | Status]:
        start_time = time.monotonic()
        # A pipe's queue is always full if its writer is fast, so its lag is the excess of processing over real time.
        lag = start_time - captured.arrival_time if self._source.is_live else self._processing_lag
        if lag > LAG_WARNING_SECONDS and not self._source.is_recording:
            self._warn_lag(f"Detection is {lag:.0f} s behind the audio. Use a smaller model or a longer --step.")
        # Skip the whole backlog: one long gap loses fewer events than many short ones.
        if self._source.is_live and lag > (MAX_LAG_SECONDS if self._is_online else LAG_WARNING_SECONDS):
            yield from self._set_offline("detection fell behind, so audio is skipped")
            return
        if not self._is_online:
            yield self._set_online(captured.arrival_time)
        self._last_arrival_time = captured.arrival_time
        yield captured
        self._processing_lag = max(self._processing_lag + time.monotonic() - start_time - captured.block.duration, 0)

    def _set_online(self, arrival_time: float) -> Status:
        gap = None if self._last_arrival_time is None else round(arrival_time - self._last_arrival_time, 1)
        if self._reported_reasons:
            logger.warning("%s is online%s.", self._source.name, "" if gap is None else f" after a gap of {gap} s")
        self._is_online = True
        self._reported_reasons.clear()
        return Status("online", convert_to_local_time(arrival_time), gap=gap)

    def _set_offline(self, reason: str) -> Iterator[Status]:
        """Report each `reason` once per outage."""
        if reason not in self._reported_reasons:
            logger.warning("%s is offline: %s.", self._source.name, reason)
            start_time = self._last_arrival_time if self._is_online and self._last_arrival_time else time.monotonic()
            self._is_online = False
            self._reported_reasons.add(reason)
            yield Status("offline", convert_to_local_time(start_time), reason)

    def _run_reader(self) -> None:
        try:
            self._read_with_retries()
            self._enqueue_item(None)
        except Exception as error:
            self._enqueue_item(error)

    def _read_with_retries(self) -> None:
        retry_delay, was_reachable = MIN_RETRY_SECONDS, False
        while not self._closed_event.is_set():
            connect_time = time.monotonic()
            try:
                with closing(self._read_connection()) as items:
                    for item in items:
                        was_reachable = True
                        if not self._enqueue_item(item):
                            break
                return
            except InputError as error:
                if not (self._source.is_live and (was_reachable or isinstance(error, DropoutError))):
                    reason = str(error).removeprefix(f"{self._source.name}: ").removesuffix(".")
                    raise InputError(f"Cannot listen to {self._source.name}: {reason}.") from None
                was_reachable = True
                self._enqueue_item(Gap(str(error)))
            if time.monotonic() - connect_time > 2 * MAX_RETRY_SECONDS:  # Only a stable connection resets the backoff.
                retry_delay = MIN_RETRY_SECONDS
            self._closed_event.wait(retry_delay)
            retry_delay = min(2 * retry_delay, MAX_RETRY_SECONDS)

    def _read_connection(self) -> Generator[CapturedBlock | Gap, None, None]:
        """Timestamp the blocks of one connection. The clock restarts after a gap or a stall."""
        clock, read_start_time = StreamClock(CLOCK_STARTUP_SECONDS), time.monotonic()
        with closing(self._source.read_blocks()) as blocks:
            for block in blocks:
                arrival_time = time.monotonic()
                if isinstance(block, Gap) or arrival_time - read_start_time > self._timeout:
                    clock = StreamClock(CLOCK_STARTUP_SECONDS)
                if isinstance(block, Gap):
                    yield block
                else:
                    position = clock.record_arrival(block.duration, arrival_time)
                    yield CapturedBlock(block, arrival_time, None if self._source.is_recording else clock, position)
                read_start_time = time.monotonic()

    def _enqueue_item(self, item: QueueItem) -> bool:
        """Block until the queue has capacity. Return False if the consumer has stopped."""
        while not self._closed_event.is_set():
            with suppress(Full):
                self._queue.put(item, timeout=POLL_SECONDS)
                return True
        return False
