"""Delivers a listener's results to its outputs and its clip recorder, each through its own bounded queue."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from threading import Event

from auricle.detection.clips import Clip, ClipRecorder
from auricle.live.messages import ClipSaved, Message, Output, Reading
from auricle.live.outputs.worker import QueueWorker

MAX_QUEUED_MESSAGES = 2000
MAX_QUEUED_CLIPS = 16  # Each takes up to 2 MB.


class Dispatcher:
    """`close` drains the queues. Items that are still queued when the process is killed are lost."""

    def __init__(self, outputs: Sequence[Output], clip_recorder: ClipRecorder | None) -> None:
        self._output_workers = [
            QueueWorker[Message](type(output).__name__, output.send, MAX_QUEUED_MESSAGES, merge_readings)
            for output in outputs
        ]
        self._clip_recorder = clip_recorder
        self._clip_worker = QueueWorker("ClipRecorder", self._save_clip, MAX_QUEUED_CLIPS)

    def dispatch_messages(self, messages: Iterable[Message | Clip], stop_event: Event | None = None) -> None:
        """Queue `messages` without blocking; with `stop_event`, wait for a full queue until that event is set."""
        for message in messages:
            if isinstance(message, Clip):
                self._clip_worker.submit_item(message, stop_event)
            else:
                for worker in self._output_workers:
                    worker.submit_item(message, stop_event)

    def close(self) -> None:
        self._clip_worker.close()  # First, because it sends messages to the others.
        if self._clip_recorder:
            self._clip_recorder.log_withheld_count()
        for worker in self._output_workers:
            worker.close()

    def _save_clip(self, clip: Clip) -> None:
        if self._clip_recorder and (record := self._clip_recorder.save_clip(clip)).clip_path:
            self.dispatch_messages([ClipSaved(record)])


def merge_readings(queued: Message, new: Message) -> Message | None:
    """Keep the latest scores and the maximum level of consecutive readings."""
    if isinstance(queued, Reading) and isinstance(new, Reading):
        return replace(new, level=max(queued.level, new.level))
    return None
