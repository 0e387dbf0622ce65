"""Opening of files and arrays, and reading them as mono audio at 16 kHz."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from auricle.audio.discovery import check_not_url
from auricle.audio.headers import LengthStatus, get_length_status, read_wav_header
from auricle.audio.mono import MonoConverter
from auricle.audio.sndfile import SNDFILE_SIGNATURES, SndfileTrack, open_sound_file
from auricle.audio.track import ArrayTrack, Track
from auricle.core.errors import InputError, UsageError
from auricle.core.events import FloatArray

AudioSource = str | os.PathLike[str] | NDArray[Any]

logger = logging.getLogger(__name__)


@contextmanager
def open_audio(source: AudioSource, sample_rate: int | None = None) -> Iterator[Track]:
    """Open a file by its content, regardless of its suffix, or an array with its `sample_rate`."""
    if not isinstance(source, str | os.PathLike):
        yield _create_array_track(np.asarray(source), sample_rate)
        return
    if sample_rate is not None:
        raise UsageError("sample_rate applies only to arrays: a file stores its own.")
    check_not_url(source)
    path = Path(source)
    with _open_file(path) as file:
        signature = file.read(4)
        file.seek(0)
        wav_header = read_wav_header(file)
        length_status = get_length_status(file, wav_header)
    # Only FFmpeg can read past the stated length, but it decodes 24-bit RIFX with the wrong byte order.
    ignore_length = length_status is LengthStatus.LONGER and signature != b"RIFX"
    sound_file = open_sound_file(path) if signature in SNDFILE_SIGNATURES and not ignore_length else None
    if sound_file is not None:
        with sound_file:
            is_truncated = length_status is not LengthStatus.AS_STATED
            is_24_in_32 = wav_header is not None and wav_header.is_24_in_32
            yield SndfileTrack(str(path), sound_file, is_truncated=is_truncated, is_24_in_32=is_24_in_32)
    else:
        from auricle.audio.ffmpeg import open_ffmpeg_track

        with open_ffmpeg_track(path, ignore_length=ignore_length) as track:
            yield track


def read_mono_blocks(track: Track, channel: int | None = None) -> Iterator[FloatArray]:
    """Yield `track` as mono 16 kHz blocks. `channel` is 1-based."""
    try:
        converter = MonoConverter(track.sample_rate, track.channel_count, channel)
    except InputError as error:
        raise InputError(f"{track.name}: {error}") from error
    for block in filter(len, converter.convert_blocks(track.read_blocks())):
        if track.on_mono_block:
            track.on_mono_block(block)
        yield block


def stream_audio(
    source: AudioSource, channel: int | None = None, *, sample_rate: int | None = None
) -> Iterator[FloatArray]:
    """Yield a file or an array as mono 16 kHz blocks. For a damaged file, yield the decodable part and warn."""
    with open_audio(source, sample_rate) as track:
        yield from read_mono_blocks(track, channel)
    if track.damage_message:
        logger.warning("%s", track.damage_message)


def read_audio(source: AudioSource, channel: int | None = None, *, sample_rate: int | None = None) -> FloatArray:
    """Return a whole file or array as mono 16 kHz audio of shape (samples,)."""
    return np.concatenate([np.empty(0, np.float32), *stream_audio(source, channel, sample_rate=sample_rate)])


def read_duration(path: str | os.PathLike[str]) -> float:
    """Return a file's duration in seconds. Only libsndfile's value is exact, so other formats are decoded."""
    with open_audio(path) as track:
        if isinstance(track, SndfileTrack) and track.duration is not None:
            return track.duration
        return sum(map(len, track.read_blocks())) / track.sample_rate


def _create_array_track(samples: NDArray[Any], sample_rate: int | None) -> Track:
    if sample_rate is None:
        raise UsageError("sample_rate is required for an array.")
    if samples.ndim not in (1, 2) or samples.dtype.kind not in "fiu":
        raise UsageError(
            f"Audio must be numeric with shape (samples,) or (samples, channels), got {samples.dtype} {samples.shape}."
        )
    return ArrayTrack(samples, sample_rate)


def _open_file(path: Path) -> BinaryIO:
    try:
        size = path.stat().st_size
        if path.is_dir():
            os.scandir(path).close()  # Raises the cause for an unreadable directory that `find_audio` returned.
            raise InputError(f"{path}: expected a recording, got a directory. In Python, use detect_files.")
        if not path.is_file():
            raise InputError(f"{path}: a pipe or a device, not a file. For streams, use `auricle listen`.")
        if size == 0:
            raise InputError(f"{path}: the file is empty.")
        return path.open("rb")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from error
