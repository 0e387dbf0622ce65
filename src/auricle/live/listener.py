"""Detection on audio as it arrives, with the same windows, decoding and rules as for a file."""

import math
import time
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from auricle.audio import MonoConverter, open_audio
from auricle.audio.features import SAMPLE_RATE
from auricle.audio.mono import check_channel
from auricle.audio.start_time import compute_clock_time
from auricle.core.errors import UsageError
from auricle.core.event_record import EventRecord
from auricle.core.events import FloatArray
from auricle.detection.clips import Clip, ClipBuffer, create_clip_recorder
from auricle.detection.debouncer import EventChange
from auricle.detection.detector import Detector
from auricle.detection.levels import FLOOR_DBFS, compute_level_dbfs
from auricle.detection.rules import EventRules, PerClassValue
from auricle.live.clock import StreamClock, convert_to_local_time
from auricle.live.messages import Announcement, Reading, Status
from auricle.live.mute_monitor import MuteMonitor
from auricle.live.streaming_detector import StreamingDetector
from auricle.loading import load

STEP_SECONDS = 0.5

ListenerResult = Announcement | Status | Clip


@dataclass(slots=True)
class _Segment:
    """The state of the audio between two gaps or format changes."""

    audio_format: tuple[int, int]  # Sample rate and channel count.
    to_mono: MonoConverter
    detector: StreamingDetector
    clip_buffer: ClipBuffer | None
    end_position: float  # Includes the samples that the resampler still holds.
    recording_start_time: datetime | None
    origin_time: float | None = None  # The monotonic capture time of position 0.
    open_records: dict[str, EventRecord] = field(default_factory=dict)  # Of the started events, by label.

    def get_local_time(self, position: float) -> datetime | None:
        if self.recording_start_time:
            return compute_clock_time(self.recording_start_time, position)
        return None if self.origin_time is None else convert_to_local_time(self.origin_time + position)

    def create_announcement(self, change: EventChange) -> Announcement:
        record, event = change.record, change.record.event
        if change.state == "start":
            return Announcement("start", event.label, event.score, event.onset, None, record.start_time, record)
        end_time = self.get_local_time(event.offset)
        return Announcement("end", event.label, event.score, event.onset, event.offset, end_time, record)


class Listener:
    """Converts chunks of audio from one source into the starts and ends of events. Listeners can share a detector.

    `threshold`, `hold_off`, `min_duration` and `min_level` replace those fields of `rules`. With `clips`, the audio
    of each event is saved in that directory, unless it may contain speech and `clips_with_speech` is false.
    """

    def __init__(
        self,
        detector: Detector | None = None,
        *,
        rules: EventRules | None = None,
        threshold: PerClassValue = None,
        hold_off: PerClassValue = None,
        min_duration: PerClassValue = None,
        min_level: PerClassValue = None,
        clips: str | Path | None = None,
        clips_with_speech: bool = False,
        channel: int | None = None,
        step: float = STEP_SECONDS,
        source_name: str | None = None,
    ) -> None:
        check_channel(channel)
        if not 0 < step < math.inf:
            raise UsageError(f"step must be finite and > 0 seconds, got {step:g}.")
        rules = (rules or EventRules()).override(
            threshold=threshold, hold_off=hold_off, min_duration=min_duration, min_level=min_level
        )
        self.detector = rules.apply_thresholds(detector or load())
        self._class_rules = rules.resolve_class_rules(self.detector)
        self.channel, self.source_name, self._step = channel, source_name, step
        self.recording_start_time: datetime | None = None  # If set, it replaces the capture times.
        self.clip_recorder = None if clips is None else create_clip_recorder(self.detector, clips, clips_with_speech)
        self.reading = self._create_empty_reading()
        self.mute_monitor = MuteMonitor()
        self._segment: _Segment | None = None
        self._clock = StreamClock()
        self._sample_count = 0

    @property
    def position(self) -> float:
        """The seconds of audio processed so far."""
        return self._sample_count / SAMPLE_RATE

    def feed(
        self, samples: NDArray[Any], sample_rate: int = SAMPLE_RATE, *, arrived: float | None = None
    ) -> list[Announcement]:
        """Process a chunk of any size: floats or integer PCM, as (samples,) or (samples, channels).

        `arrived` is the `time.monotonic()` at which a queued chunk was received. Clips are saved before this returns.
        """
        with open_audio(samples, sample_rate) as track:
            if not track.duration:
                return []
            position = self._clock.record_arrival(track.duration, time.monotonic() if arrived is None else arrived)
        return self._save_clips(self.process_chunk(samples, sample_rate, self._clock.get_capture_time(position)))

    def finish(self) -> list[Announcement]:
        """End all open events, at the end of the audio or at a gap. A later `feed` restarts the clock."""
        self._clock = StreamClock()
        announcements = self._save_clips(self.end_segment())
        if self.clip_recorder:
            self.clip_recorder.log_withheld_count()
        return announcements

    def process_chunk(self, samples: NDArray[Any], sample_rate: int, end_time: float | None) -> list[ListenerResult]:
        """Like `feed`, but without disk access: the caller passes each `Clip` to `clip_recorder`.

        `end_time` is the monotonic capture time of the last sample, or None if it is unknown.
        """
        results = []
        with open_audio(samples, sample_rate) as track:
            if self._segment and self._segment.audio_format != (track.sample_rate, track.channel_count):
                results += self.end_segment()
            segment = self._segment = self._segment or self._start_segment(track.sample_rate, track.channel_count)
            segment.end_position += track.duration or 0
            segment.origin_time = None if end_time is None else end_time - segment.end_position
            for block in track.read_blocks():  # Copied, because the caller may reuse its buffer.
                results += self._process_mono(segment, segment.to_mono.push(block).copy())
        return results

    def end_segment(self) -> list[ListenerResult]:
        """Like `finish`, for callers of `process_chunk`."""
        segment, self._segment = self._segment, None
        results = self._process_mono(segment, segment.to_mono.finish(), is_last=True) if segment else []
        self.reading = self._create_empty_reading()
        return results

    def _start_segment(self, sample_rate: int, channel_count: int) -> _Segment:
        return _Segment(
            audio_format=(sample_rate, channel_count),
            to_mono=MonoConverter(sample_rate, channel_count, self.channel),
            detector=StreamingDetector(self.detector, self._class_rules, self._step, self.position),
            clip_buffer=ClipBuffer(self.position) if self.clip_recorder else None,
            end_position=self.position,
            recording_start_time=self.recording_start_time,
        )

    def _process_mono(self, segment: _Segment, samples: FloatArray, is_last: bool = False) -> list[ListenerResult]:
        self._sample_count += len(samples)
        detector, results = segment.detector, list[ListenerResult]()
        changes = detector.push_samples(samples) + (detector.flush_events(self.position) if is_last else [])
        changes = [self._add_context(segment, change) for change in changes]
        if len(samples):
            self.reading = Reading(
                compute_level_dbfs(samples),
                detector.scores,
                detector.debouncer.pending_durations,
                tuple(segment.open_records.values()),
            )
        if len(samples) and not is_last:
            results += self.mute_monitor.push_level(self.reading.level, len(samples) / SAMPLE_RATE, self.source_name)
        results += [segment.create_announcement(change) for change in changes if change.state != "update"]
        if segment.clip_buffer:
            results += segment.clip_buffer.push_samples(samples, changes, detector.tracker.position)
            results += segment.clip_buffer.flush_clips() if is_last else []
        return results

    def _add_context(self, segment: _Segment, change: EventChange) -> EventChange:
        """Set the source and the start time, which stays fixed while the clock is adjusted."""
        event = change.record.event
        previous = segment.open_records.pop(event.label, None)
        start_time = previous.start_time if previous else segment.get_local_time(event.onset)
        record = replace(change.record, source=self.source_name, start_time=start_time)
        if change.state != "end":
            segment.open_records[event.label] = record
        return EventChange(change.state, record)

    def _save_clips(self, results: Iterable[ListenerResult]) -> list[Announcement]:
        """Save the clips in `results`, and return the announcements."""
        announcements = []
        for result in results:
            if isinstance(result, Announcement):
                announcements.append(result)
            elif isinstance(result, Clip) and self.clip_recorder:
                self.clip_recorder.save_clip(result)
        return announcements

    def _create_empty_reading(self) -> Reading:
        return Reading(FLOOR_DBFS, dict.fromkeys(self.detector.classes, 0.0), {})
