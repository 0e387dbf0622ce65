"""A WAV stream on a pipe."""

import io
import math

import numpy as np
import soundfile

from auricle.audio.headers import MIN_PLACEHOLDER_SIZE, WavHeader, read_wav_header
from auricle.core.errors import InputError
from auricle.core.events import FloatArray
from auricle.live.sources.base import BLOCK_SECONDS, MAX_BLOCK_VALUES, AudioBlock, Blocks, Source

UNCOMPRESSED_SUBTYPES = ("PCM_U8", "ULAW", "ALAW", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE")
NOT_WAV_REASON = "it is not a WAV stream of uncompressed samples. `ffmpeg -i INPUT -f wav -` produces one"


class WavPipe(Source):
    """Decodes the samples as raw data: libsndfile stops at the stated length, and FFmpeg buffers the first 64 kB."""

    name, is_live = "standard input", False

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def read_blocks(self) -> Blocks:
        with open(self._descriptor, "rb", closefd=False) as pipe:
            if not pipe.peek(1):
                raise InputError("it is empty")
            if (header := read_wav_header(pipe)) is None:
                raise InputError(NOT_WAV_REASON)
            try:
                info = soundfile.info(io.BytesIO(header.content))
            except soundfile.SoundFileError:
                raise InputError(NOT_WAV_REASON) from None
            if info.subtype not in UNCOMPRESSED_SUBTYPES or not header.sample_bytes:
                raise InputError(NOT_WAV_REASON)
            frame_bytes = header.sample_bytes * info.channels
            max_bytes = MAX_BLOCK_VALUES // info.channels * frame_bytes
            min_bytes = min(math.ceil(BLOCK_SECONDS * info.samplerate) * frame_bytes, max_bytes)
            remaining_bytes = _get_data_size(header)
            while data := pipe.read1(int(min(max_bytes, remaining_bytes))):
                missing_bytes = max(min_bytes - len(data), -len(data) % frame_bytes)
                data += pipe.read(int(min(missing_bytes, remaining_bytes - len(data))))
                remaining_bytes -= len(data)
                if len(data) < frame_bytes:
                    return
                data = data[: len(data) - len(data) % frame_bytes]
                yield AudioBlock(_decode_samples(data, header, info.channels, info.subtype), info.samplerate)


def _decode_samples(data: bytes, header: WavHeader, channel_count: int, subtype: str) -> FloatArray:
    if header.is_24_in_32:
        words = np.frombuffer(data, "<i4" if header.byte_order == "little" else ">i4").reshape(-1, channel_count)
        return np.asarray((words << 8) / 2**31, np.float32)  # The high byte is padding.
    if subtype == "PCM_16":  # The usual format, for which opening libsndfile would cost as much as the features.
        pcm = np.frombuffer(data, "<i2" if header.byte_order == "little" else ">i2").reshape(-1, channel_count)
        return np.asarray(pcm * np.float32(2**-15))
    layout = {"channels": channel_count, "subtype": subtype, "endian": header.byte_order.upper(), "samplerate": 1}
    samples: FloatArray = soundfile.read(io.BytesIO(data), dtype="float32", format="RAW", **layout)[0]
    return samples


def _get_data_size(header: WavHeader) -> float:
    """A recorder states a placeholder size, so the size is used only if other chunks are stated to follow the data."""
    has_trailing_chunks = len(header.content) + header.data_size < header.riff_size
    is_placeholder = not header.data_size or (b"ds64" not in header.chunks and header.riff_size >= MIN_PLACEHOLDER_SIZE)
    return header.data_size if has_trailing_chunks and not is_placeholder else math.inf
