"""Writing of audio with FFmpeg, with the video streams of another file copied unchanged beside it."""

import heapq
import logging
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple, cast

import av
import numpy as np
from av.container import InputContainer, OutputContainer

from auricle.audio.ffmpeg import MIN_GAP_SECONDS, open_container
from auricle.audio.track_selection import list_audio_streams
from auricle.core.errors import InputError
from auricle.core.events import FloatArray
from auricle.core.files import write_atomically

BIT_RATE_PER_CHANNEL = 96_000
FALLBACK_SAMPLE_RATE = 48_000  # For a sample rate that the codec does not support.

logger = logging.getLogger(__name__)


class MediaFormat(NamedTuple):
    container: str
    audio_codec: str
    has_video: bool = True
    options: dict[str, str] | None = None


MEDIA_FORMATS = {
    ".mp4": MediaFormat("mp4", "aac"),
    ".mov": MediaFormat("mov", "aac"),
    ".mkv": MediaFormat("matroska", "flac"),
    ".webm": MediaFormat("webm", "libopus"),
    ".m4a": MediaFormat("ipod", "aac", has_video=False),
    ".flac": MediaFormat("flac", "flac", has_video=False),
    ".wav": MediaFormat("wav", "pcm_f32le", has_video=False, options={"rf64": "auto"}),
}


def write_media(path: Path, blocks: Iterable[FloatArray], sample_rate: int, channel_count: int, source: Path) -> None:
    """Encode `blocks` (samples, channels), which replace the audio of `source`, in the format of `path`'s suffix.

    Other audio tracks, subtitles and tags are not copied, since they can hold what was removed from `blocks`.
    """
    media_format = MEDIA_FORMATS[path.suffix.lower()]
    try:
        with ExitStack() as stack:
            temporary_path = stack.enter_context(write_atomically(path))
            output = stack.enter_context(
                av.open(f"file:{temporary_path}", "w", media_format.container, media_format.options)
            )
            video_packets: Iterable[av.Packet[Any]] = ()
            delay_seconds = 0.0
            if media_format.has_video:
                container = stack.enter_context(open_container(source))
                video_packets, delay_seconds = _copy_video(container, output), _get_audio_delay(container, source)
                if omitted_count := len(container.streams.audio) + len(container.streams.subtitles) - 1:
                    logger.info("%s: other audio and subtitle tracks (%d) are not copied.", source, omitted_count)
            stream = _add_audio_stream(output, media_format.audio_codec, sample_rate, channel_count)
            audio_packets = _encode_audio(stream, blocks, sample_rate, round(delay_seconds * sample_rate))
            for packet in heapq.merge(video_packets, audio_packets, key=_get_packet_time):
                output.mux(packet)
    except (av.FFmpegError, ValueError) as error:  # PyAV raises ValueError for a codec that the container lacks.
        if isinstance(error, OSError):
            raise
        raise InputError(f"{source}: its streams can't be written to {path.name}. Try .mkv. ({error})") from error


def _copy_video(container: InputContainer, output: OutputContainer) -> Iterator["av.Packet[Any]"]:
    """Add the video streams to `output` now, and return their packets with the container's start time as zero."""
    streams = [
        stream for stream in container.streams.video if av.stream.Disposition.attached_pic not in stream.disposition
    ]
    copies = {stream.index: output.add_stream_from_template(stream, opaque=True) for stream in streams}
    start_time = Fraction(container.start_time or 0, av.time_base)

    def shift_packet(packet: "av.Packet[Any]") -> "av.Packet[Any]":
        offset = round(start_time / (packet.time_base or 1))
        packet.pts, packet.dts = (None if time is None else time - offset for time in (packet.pts, packet.dts))
        packet.stream = copies[packet.stream_index]
        return packet

    return (shift_packet(packet) for packet in (container.demux(*streams) if streams else ()) if packet.size)


def _get_audio_delay(container: InputContainer, source: Path) -> float:
    """Return the time of the first decoded sample. The decoder has replaced a longer delay with silence."""
    stream = list_audio_streams(container, str(source))[0]
    delay = float((stream.start_time or 0) * (stream.time_base or 0)) - (container.start_time or 0) / av.time_base
    return delay if 0 < delay <= MIN_GAP_SECONDS else 0


def _add_audio_stream(output: OutputContainer, codec: str, sample_rate: int, channel_count: int) -> av.AudioStream:
    is_supported = sample_rate in (av.Codec(codec, "w").audio_rates or [sample_rate])
    bit_rate = channel_count * min(BIT_RATE_PER_CHANNEL, 4 * sample_rate)
    rate = sample_rate if is_supported else FALLBACK_SAMPLE_RATE
    return cast(av.AudioStream, output.add_stream(codec, rate, layout=f"{channel_count}c", bit_rate=bit_rate))


def _encode_audio(
    stream: av.AudioStream, blocks: Iterable[FloatArray], sample_rate: int, sample_index: int
) -> Iterator["av.Packet[Any]"]:
    for block in filter(len, blocks):
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(block).reshape(1, -1), "flt", f"{block.shape[1]}c")
        frame.sample_rate, frame.time_base, frame.pts = sample_rate, Fraction(1, sample_rate), sample_index
        sample_index += len(block)
        yield from stream.encode(frame)
    yield from stream.encode()


def _get_packet_time(packet: "av.Packet[Any]") -> float:
    return float((packet.dts or packet.pts or 0) * (packet.time_base or 0))
