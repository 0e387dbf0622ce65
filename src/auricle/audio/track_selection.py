"""Selection among a container's audio tracks: the default track, or another one if the default is silent."""

import heapq
import logging
from collections import defaultdict

import av
import numpy as np
from av.container import InputContainer
from av.stream import Stream

from auricle.core.errors import InputError

MAX_SILENT_RANGE = 1e-3  # Peak to peak, relative to full scale: a peak level of -66 dBFS.
LOOKAHEAD_SECONDS = 2.0  # Exceeds the interleaving offset between the tracks of a stream.

logger = logging.getLogger(__name__)


class TrackSelector:
    """Selects a track of a stream that can be read only once.

    Until a track is selected, the default track's silence is passed on with a delay of `LOOKAHEAD_SECONDS`. Another
    track is selected if its signal precedes any signal on the default track by that delay.
    """

    def __init__(self, container: InputContainer, name: str) -> None:
        self._container, self._name = container, name
        self._stream, *alternatives = list_audio_streams(container, name)
        self._is_selected = not alternatives
        self._seconds_by_index: dict[int, float] = defaultdict(float)
        # A heap of (start time, is default, stream index, frame): on a tie, other tracks are examined first.
        self._queue: list[tuple[float, bool, int, av.AudioFrame]] = []

    def is_candidate(self, stream: Stream) -> bool:
        """Return whether packets of `stream` must be decoded and pushed."""
        return stream.index == self._stream.index or (stream.type == "audio" and not self._is_selected)

    def push(self, stream: Stream, frame: av.AudioFrame) -> list[av.AudioFrame]:
        """Take a decoded frame of any audio stream, and return the next frames of the output."""
        if self._is_selected:
            return [frame] if stream.index == self._stream.index else []
        if not frame.samples:
            return []
        start_time, is_default = self._seconds_by_index[stream.index], stream.index == self._stream.index
        self._seconds_by_index[stream.index] += frame.samples / frame.sample_rate
        heapq.heappush(self._queue, (start_time, is_default, stream.index, frame))
        self._is_selected = is_default and not is_silent(frame)
        return self._release_frames(start_time - LOOKAHEAD_SECONDS)

    def flush(self) -> list[av.AudioFrame]:
        """Return the delayed frames at the end of the stream."""
        return self._release_frames(np.inf)

    def _release_frames(self, max_time: float) -> list[av.AudioFrame]:
        frames = []
        while self._queue and (self._is_selected or self._queue[0][0] <= max_time):
            _, _, index, frame = heapq.heappop(self._queue)
            if not self._is_selected and index != self._stream.index and not is_silent(frame):
                log_track_change(self._name, self._container, self._stream, self._container.streams[index])
                self._stream, self._is_selected = self._container.streams[index], True
            if index == self._stream.index:
                frames.append(frame)
        return frames


def list_audio_streams(container: InputContainer, name: str) -> list[Stream]:
    """Return the audio streams, with FFmpeg's default first."""
    if not container.streams.audio:
        raise InputError(f"{name}: it has no sound track.")
    default = container.streams.best("audio") or container.streams.audio[0]
    return [default, *(stream for stream in container.streams.audio if stream.index != default.index)]


def is_silent(frame: av.AudioFrame) -> bool:
    converted = av.AudioResampler("fltp", frame.layout, frame.sample_rate).resample(frame)
    return all(np.ptp(part.to_ndarray(), axis=1).max() < MAX_SILENT_RANGE for part in converted if part.samples)


def log_track_change(name: str, container: InputContainer, default: Stream, selected: Stream) -> None:
    indices = [stream.index for stream in container.streams.audio]
    default_number, selected_number = (indices.index(stream.index) + 1 for stream in (default, selected))
    logger.warning("%s: audio track %d is silent; using audio track %d.", name, default_number, selected_number)
