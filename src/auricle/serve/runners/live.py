"""Microphones and streams."""

import hashlib
import math
import time
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from functools import partial

from auricle.detection.clips import Clip
from auricle.live.capture import Capture, CapturedBlock
from auricle.live.listener import Listener, ListenerResult
from auricle.live.messages import Announcement, Reading, Status
from auricle.live.session import TIMEOUT_SECONDS
from auricle.live.sources.factory import create_source
from auricle.live.sources.microphone import Microphone
from auricle.live.sources.subprocess_source import SubprocessSource
from auricle.serve.config import SourceConfig
from auricle.serve.hours import convert_from_ms, convert_to_ms, get_local_now
from auricle.serve.pipeline import Pipeline
from auricle.serve.runners.base import SourceRunner

READING_INTERVAL_SECONDS = 1.0
ONGOING_WRITE_INTERVAL_SECONDS = 5.0
ACTIVE_HOURS_POLL_SECONDS = 1.0


class LiveRunner(SourceRunner):
    """The source is closed outside its active hours. Its outages are stored in the history."""

    def __init__(self, name: str, config: SourceConfig, pipeline: Pipeline) -> None:
        self._timeout = config.timeout or TIMEOUT_SECONDS
        source = create_source(config.source, config.channel, self._timeout, config.ca_file)
        self._source = SubprocessSource(source) if isinstance(source, Microphone) else source
        super().__init__(
            name, config, pipeline, "microphone" if isinstance(source, Microphone) else "stream", source.name
        )
        self._source.name = name  # For log messages.
        self._max_level, self._next_reading_time, self._next_write_time = -math.inf, 0.0, 0.0

    def start(self) -> None:
        self._pipeline.history.start_source(self.name)
        super().start()

    def join(self) -> None:
        super().join()
        self._on_state_change(get_local_now(), None)  # The next start opens an outage from this time.

    def _run_source(self) -> None:
        if not self._is_active():
            self._set_state("inactive", "it is outside its active hours")
            self._stop_event.wait(ACTIVE_HOURS_POLL_SECONDS)
            return
        detection, listener = self._detection, self._create_listener()
        capture = Capture(self._source, max(self._timeout, self._source.min_timeout), self._stop_event)
        try:
            with closing(iter(capture)) as items:
                for item in items:
                    if not self._is_active():
                        return
                    if detection is not self._detection and not self._source.is_recording:
                        self._handle_results(listener.end_segment())
                        detection, previous, listener = self._detection, listener, self._create_listener()
                        listener.mute_monitor = previous.mute_monitor
                    if isinstance(item, CapturedBlock):
                        self._process_block(listener, item)
                    else:
                        self._handle_results([*listener.end_segment(), listener.mute_monitor.filter_status(item)])
        finally:
            self._handle_results(listener.end_segment())
        if not self._stop_event.is_set():
            self._set_state("finished", "its audio has ended")

    def _is_active(self) -> bool:
        return get_local_now() in self.config.active_hours

    def _create_listener(self) -> Listener:
        """With `clips`, `process_chunk` returns the audio of each event. The pipeline decides what to store of it."""
        (detector, rules), pipeline = self._detection, self._pipeline
        return Listener(
            detector,
            rules=rules,
            clips=pipeline.clip_directory,
            clips_with_speech=True,
            channel=self.config.channel,
            step=pipeline.config.step,
            source_name=self.name,
        )

    def _process_block(self, listener: Listener, captured: CapturedBlock) -> None:
        if self._source.is_recording and listener.recording_start_time is None:
            listener.recording_start_time = self._get_recording_start_time()
        block = captured.block
        self._handle_results(listener.process_chunk(block.samples, block.sample_rate, captured.get_capture_time()))
        self._max_level = max(self._max_level, listener.reading.level)
        if time.monotonic() >= self._next_reading_time:
            self._handle_reading(replace(listener.reading, level=self._max_level))
            self._max_level, self._next_reading_time = -math.inf, time.monotonic() + READING_INTERVAL_SECONDS

    def _get_recording_start_time(self) -> datetime:
        """Date a file behind a URL by its first reading, so that another reading gives the same events."""
        key = f"recording_start.{hashlib.sha256(f'{self.name} {self.config.source}'.encode()).hexdigest()}"
        start_ms = self._pipeline.database.read_setting(key, convert_to_ms(get_local_now()))
        self._pipeline.database.write_setting(key, start_ms)
        return convert_from_ms(start_ms)

    def _handle_results(self, results: Iterable[ListenerResult]) -> None:
        pipeline, backpressure = self._pipeline, None if self._source.is_live else self._stop_event
        for result in results:
            match result:
                case Announcement(record=record) if record:
                    write = partial(pipeline.history.store_events, [record], is_ongoing=result.state == "start")
                    pipeline.write_worker.submit_item(write, backpressure)
                    self._announce_event(result)
                case Clip():
                    pipeline.clip_worker.submit_item(result, backpressure)
                case Status():
                    self._set_state(result.state, result.reason, result.time)

    def _handle_reading(self, reading: Reading) -> None:
        pipeline, labels = self._pipeline, [record.event.label for record in reading.open_records]
        self.status = self.status.model_copy(update={"level_dbfs": round(reading.level, 1), "active_labels": labels})
        self._publish_message(reading)
        for record in reading.open_records:
            pipeline.notify_event(record)
        if reading.open_records and time.monotonic() >= self._next_write_time:
            self._next_write_time = time.monotonic() + ONGOING_WRITE_INTERVAL_SECONDS
            pipeline.write_worker.submit_item(
                partial(pipeline.history.store_events, reading.open_records, is_ongoing=True)
            )

    def _on_state_change(self, time: datetime, reason: str | None) -> None:
        self._pipeline.write_worker.submit_item(partial(self._pipeline.history.set_outage, self.name, time, reason))
