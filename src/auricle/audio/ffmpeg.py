"""Decoding of MP3, M4A, video and all other formats with FFmpeg."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.stream import Stream

from auricle.audio.track import Track
from auricle.audio.track_selection import is_silent, list_audio_streams, log_track_change
from auricle.core.errors import InputError
from auricle.core.events import FloatArray

MIN_GAP_SECONDS = 0.05  # A smaller drift may be jitter. Short gaps are filled once they add up to this.
MAX_EXCESS_GAP_SECONDS = 600  # Limit on total gaps minus decoded audio. Corrupt timestamps can imply days.
MAX_IGNORED_LOSS_SECONDS = 0.25  # Valid files can have a few undecodable packets, such as tags inside an MP3.

# Options are passed before the format is known, so some are unused.
warnings.filterwarnings("ignore", category=av.UnusedOptionWarning, module=r"auricle\.")


class FrameConverter:
    """Converts decoded frames to (samples, channels) blocks with the sample rate and layout of the first frame.

    Frames are buffered up to `block_samples`, because converting each one costs as much as decoding it.
    """

    def __init__(self, first_frame: av.AudioFrame, block_samples: int = 1) -> None:
        self.sample_rate, self.channel_count = first_frame.sample_rate, first_frame.layout.nb_channels
        self._layout, self._block_samples = first_frame.layout, block_samples
        self._reset_buffers()

    def push(self, frame: av.AudioFrame) -> list[FloatArray]:
        frame.pts = None  # AudioFifo rejects timestamps that are not contiguous.
        blocks = []
        try:
            self._queue.write(frame)
        except ValueError:  # The sample rate, layout or sample format has changed.
            blocks = self.flush()
            self._queue.write(frame)
        return blocks + self._drain_queue() if self._queue.samples >= self._block_samples else blocks

    def flush(self) -> list[FloatArray]:
        blocks = self._drain_queue() + self._convert_frame(None)
        self._reset_buffers()
        return blocks

    def _reset_buffers(self) -> None:
        self._queue, self._resampler = av.AudioFifo(), av.AudioResampler("flt", self._layout, self.sample_rate)

    def _drain_queue(self) -> list[FloatArray]:
        frame = self._queue.read()
        return [] if frame is None else self._convert_frame(frame)

    def _convert_frame(self, frame: av.AudioFrame | None) -> list[FloatArray]:
        return [
            np.asarray(converted.to_ndarray(), np.float32).reshape(-1, self.channel_count)
            for converted in self._resampler.resample(frame)
        ]


class FfmpegTrack(Track):
    """One audio stream of a container. Timestamp gaps become silence, so that times match those of a player."""

    def __init__(self, name: str, container: InputContainer, stream: Stream) -> None:
        frames = _decode_frames(container, stream)
        # Only a decoded frame has the actual sample rate and layout.
        first_frame = next((frame for frame in frames if isinstance(frame, av.AudioFrame)), None)
        if first_frame is None:
            raise InputError(f"{name}: its sound track has no decodable audio.")
        duration = container.duration / av.time_base if container.duration else None
        super().__init__(name, first_frame.sample_rate, first_frame.layout.nb_channels, duration)
        self._frames = chain([first_frame], frames)
        self._converter = FrameConverter(first_frame, self.block_samples)
        self._gap_seconds = 0.0
        self._start_time = (container.start_time or 0) / av.time_base
        # The MP4 family stores the exact duration of a stream. For other formats FFmpeg estimates it.
        is_exact = "mp4" in container.format.name
        self._stated_seconds = float((stream.duration or 0) * (stream.time_base or 0)) if is_exact else 0

    def _decode_blocks(self) -> Iterator[FloatArray]:
        expected_time, lost_seconds = self._start_time, 0.0
        has_rate_changed, extrapolated_pts = False, None
        for frame in self._frames:
            if isinstance(frame, float):
                lost_seconds += frame
                if lost_seconds > MAX_IGNORED_LOSS_SECONDS:
                    self._record_damage(expected_time - self._start_time)
                continue
            # A demuxer extrapolates missing timestamps at the initial sample rate, even after the rate has changed.
            has_rate_changed |= frame.sample_rate != self.sample_rate
            if frame.time is not None and not (has_rate_changed and frame.pts == extrapolated_pts):
                if (drift := frame.time - expected_time) > MIN_GAP_SECONDS:
                    yield from self._fill_gap(drift)
                if abs(drift) > MIN_GAP_SECONDS:
                    expected_time = frame.time
            extrapolated_pts = None if frame.pts is None else frame.pts + frame.duration
            expected_time += frame.samples / frame.sample_rate
            yield from self._converter.push(frame)
        yield from self._converter.flush()
        if self.seconds_read < self._stated_seconds - MAX_IGNORED_LOSS_SECONDS:
            self._record_damage(self.seconds_read)

    def _fill_gap(self, seconds: float) -> Iterator[FloatArray]:
        if self._gap_seconds + seconds > self.seconds_read - self._gap_seconds + MAX_EXCESS_GAP_SECONDS:
            self._record_damage(self.seconds_read)
            return
        yield from self._converter.flush()
        self._gap_seconds += seconds
        sample_count = round(seconds * self.sample_rate)
        for start in range(0, sample_count, self.block_samples):
            yield np.zeros((min(self.block_samples, sample_count - start), self.channel_count), np.float32)


@contextmanager
def open_ffmpeg_track(path: Path, *, ignore_length: bool) -> Iterator[Track]:
    """Open the default audio track or, if that is silent throughout, the first track with a signal."""
    with open_container(path, ignore_length=ignore_length) as container:
        streams = list_audio_streams(container, str(path))
        selected = streams[0]
        if len(streams) > 1:
            selected = next((stream for stream in streams if _has_signal(path, stream.index)), selected)
        if selected is not streams[0]:
            log_track_change(str(path), container, streams[0], selected)
        yield FfmpegTrack(str(path), container, selected)


def open_container(path: Path, *, ignore_length: bool = False) -> InputContainer:
    # The whitelist prevents a playlist from fetching URLs.
    options = {"protocol_whitelist": "file", "ignore_length": str(int(ignore_length))}
    try:
        return av.open(f"file:{path}", container_options=options)
    except av.FFmpegError as error:
        raise InputError(f"{path}: not audio or video in any known format, or its header is damaged.") from error


def _has_signal(path: Path, stream_index: int) -> bool:
    with open_container(path) as container:
        frames = _decode_frames(container, container.streams[stream_index])
        return any(isinstance(frame, av.AudioFrame) and not is_silent(frame) for frame in frames)


def _decode_frames(container: InputContainer, stream: Stream) -> Iterator[av.AudioFrame | float]:
    """Yield the frames of `stream`, and for each undecodable packet its duration in seconds."""
    try:
        for packet in container.demux(stream):
            try:
                yield from packet.decode()  # type: ignore[misc]
            except av.FFmpegError:
                yield float((packet.duration or 0) * (stream.time_base or 0))
    except av.FFmpegError:
        yield math.inf
