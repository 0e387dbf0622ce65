"""Records the audio around events, for files and streams alike."""

import io
import itertools
import logging
import math
import os
import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

import numpy as np
import soundfile

from auricle.audio.features import SAMPLE_RATE
from auricle.core.errors import UsageError
from auricle.core.event_record import EventRecord
from auricle.core.events import FloatArray
from auricle.core.files import write_atomically
from auricle.core.rate_limit import RateLimitedWarning
from auricle.core.safe_names import make_safe_name
from auricle.detection.debouncer import EventChange
from auricle.detection.detector import Detector
from auricle.detection.speech_filter import SpeechFilter

MARGIN_SECONDS = 1.0
MAX_CLIP_SECONDS = 30.0
MAX_NAME_PART_LENGTH = 100  # File systems limit a name to 255 bytes.
CLIP_NAME = re.compile(r"(\d{8}T\d{6}\.\d{3}[+-]\d{4}|.+_\d+h\d\dm\d\d\.\d{3}s)_[\w-]+\.wav")

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Clip:
    record: EventRecord
    samples: FloatArray


@dataclass(slots=True)
class _PendingClip:
    record: EventRecord
    start: float
    has_ended: bool = False

    @property
    def stop(self) -> float:
        return min(self.record.event.offset + MARGIN_SECONDS, self.start + MAX_CLIP_SECONDS)


class ClipBuffer:
    """Buffers the recent part of one continuous 16 kHz stream, and extracts a clip for each event.

    `start_position` is the time of the first sample, in the seconds of the events.
    """

    def __init__(self, start_position: float = 0.0) -> None:
        self._blocks: deque[FloatArray] = deque()
        self._start_index = self._end_index = round(start_position * SAMPLE_RATE)
        self._pending_clips: dict[tuple[str, float], _PendingClip] = {}  # By label and onset.

    @property
    def position(self) -> float:
        return self._end_index / SAMPLE_RATE

    def push_samples(self, samples: FloatArray, changes: Iterable[EventChange], decoded_position: float) -> list[Clip]:
        """Return the completed clips. `changes` cover the events up to `decoded_position` seconds."""
        self._blocks.append(samples)
        self._end_index += len(samples)
        for change in changes:
            self._apply_change(change)
        clips = [
            self._extract_clip(key)
            for key, clip in list(self._pending_clips.items())
            if (clip.has_ended and clip.stop <= self.position) or clip.start + MAX_CLIP_SECONDS <= decoded_position
        ]
        keep_from = min([self.position - MAX_CLIP_SECONDS, *(clip.start for clip in self._pending_clips.values())])
        while self._start_index + len(self._blocks[0]) < keep_from * SAMPLE_RATE:
            self._start_index += len(self._blocks.popleft())
        return clips

    def flush_clips(self) -> list[Clip]:
        return [self._extract_clip(key) for key in list(self._pending_clips)]

    def _apply_change(self, change: EventChange) -> None:
        event = change.record.event
        if change.state == "start":  # After a long `min_duration`, the onset is no longer in the buffer.
            start = max(event.onset - MARGIN_SECONDS, self.position - MAX_CLIP_SECONDS, self._start_index / SAMPLE_RATE)
            self._pending_clips[event.label, event.onset] = _PendingClip(change.record, start)
        elif clip := self._pending_clips.get((event.label, event.onset)):
            clip.record, clip.has_ended = change.record, change.state == "end"

    def _extract_clip(self, key: tuple[str, float]) -> Clip:
        clip = self._pending_clips.pop(key)
        start, stop = (max(round(time * SAMPLE_RATE) - self._start_index, 0) for time in (clip.start, clip.stop))
        return Clip(clip.record, np.concatenate(self._blocks)[start:stop].copy())


class ClipRecorder:
    """Saves clips in `directory`, except those that `speech_filter` rejects. It never replaces a file."""

    def __init__(self, directory: Path, speech_filter: SpeechFilter | None) -> None:
        if directory.exists() and not directory.is_dir():
            raise UsageError(f"{directory} is a file, but clips require a directory.")
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._directory, self._speech_filter = directory, speech_filter
        self._warn_write_error, self._warn_withheld = RateLimitedWarning(logger), RateLimitedWarning(logger)
        self._unreported_count = 0
        self.withheld_count = 0
        self.write_error_count = 0

    def save_clip(self, clip: Clip) -> EventRecord:
        """Return the record of `clip`, with `clip_path` set if it was saved."""
        if self._speech_filter and self._speech_filter.contains_speech(clip.samples):
            self.withheld_count += 1
            was_logged = self._warn_withheld(self._format_withheld_notice())
            self._unreported_count = 0 if was_logged else self._unreported_count + 1
            return clip.record
        try:
            return replace(clip.record, clip_path=self._write_clip(clip))
        except OSError as error:  # Detection continues on a full disk.
            self.write_error_count += 1
            self._warn_write_error(f"Cannot save a clip in {self._directory}: {error.strerror}.")
            return clip.record

    def save_recording_clips(self, blocks: Iterable[FloatArray], records: Iterable[EventRecord]) -> list[EventRecord]:
        """Save a clip for each of `records`, sorted by onset, from the 16 kHz `blocks` of their recording."""
        records = list(records)
        saved_records = {clip.record: self.save_clip(clip) for clip in extract_clips(blocks, records)}
        return [saved_records.get(record, record) for record in records]

    def log_withheld_count(self) -> None:
        """Log the total, if the rate limit suppressed the notice of the last withheld clip."""
        if self._unreported_count:
            self._unreported_count = 0
            logger.warning(self._format_withheld_notice())

    def _format_withheld_notice(self) -> str:
        count = f"{self.withheld_count} clip{'' if self.withheld_count == 1 else 's'}"
        return f"{count} withheld because of possible speech. --clips-with-speech saves such clips."

    def _write_clip(self, clip: Clip) -> Path:
        """Reuse an identical file from an earlier run; append a number to the name of any other."""
        wav_file = io.BytesIO()
        soundfile.write(wav_file, clip.samples, SAMPLE_RATE, "PCM_16", format="WAV")
        content, stem = wav_file.getvalue(), _format_clip_stem(clip.record)
        paths = (self._directory / f"{stem}{f'-{n}' if n > 1 else ''}.wav" for n in itertools.count(1))
        path = next(path for path in paths if not path.exists() or (path.is_file() and path.read_bytes() == content))
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(content)
        return path


def create_clip_recorder(detector: Detector, directory: str | os.PathLike[str], with_speech: bool) -> ClipRecorder:
    """Create a recorder that withholds clips in which `detector`'s model may find speech, unless `with_speech`."""
    return ClipRecorder(Path(directory), None if with_speech else SpeechFilter(detector))


def is_saved_clip(path: Path, directory: Path) -> bool:
    """Return whether `path` is in `directory`, and is named like a clip."""
    return bool(CLIP_NAME.fullmatch(path.name)) and path.parent.resolve() == directory.resolve()


def extract_clips(blocks: Iterable[FloatArray], records: Iterable[EventRecord]) -> Iterator[Clip]:
    """Yield the clip of each of `records`, sorted by onset, from the 16 kHz `blocks` of their recording."""
    buffer, remaining = ClipBuffer(), deque(records)
    for block in blocks:
        changes = []
        while remaining and remaining[0].event.onset < buffer.position + len(block) / SAMPLE_RATE:
            record = remaining.popleft()
            changes += [EventChange("start", record), EventChange("end", record)]
        yield from buffer.push_samples(block, changes, decoded_position=-math.inf)
    yield from buffer.flush_clips()


def _format_clip_stem(record: EventRecord) -> str:
    """Return `<time>_<class>`, or `<source>_<onset>_<class>` if the wall-clock time is unknown."""
    label = make_safe_name(record.event.label)[-MAX_NAME_PART_LENGTH:]
    if time := record.start_time:
        return f"{time:%Y%m%dT%H%M%S}.{time.microsecond // 1000:03}{time:%z}_{label}"
    source = make_safe_name(PurePath(record.source or "audio").stem)[-MAX_NAME_PART_LENGTH:]
    minutes, milliseconds = divmod(round(record.event.onset * 1000), 60_000)
    return f"{source}_{minutes // 60:02}h{minutes % 60:02}m{milliseconds / 1000:06.3f}s_{label}"
