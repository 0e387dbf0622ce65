"""Decoding of WAV, FLAC, Ogg and AIFF with libsndfile, which loads and reads faster than FFmpeg."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile

from auricle.audio.headers import WAV_SIGNATURES
from auricle.audio.track import MAX_BLOCK_VALUES, Track
from auricle.core.events import FloatArray

SNDFILE_SIGNATURES = (*WAV_SIGNATURES, b"fLaC", b"OggS", b"FORM")
UNKNOWN_LENGTH = 2**62  # libsndfile reports a length near 2**63 if the header has none.


class SequentialSoundFile(soundfile.SoundFile):  # type: ignore[misc]
    """Disables the seek that soundfile makes after each read, which is slow and fails in a damaged file."""

    def seekable(self) -> bool:
        return False


class SndfileTrack(Track):
    def __init__(self, name: str, file: SequentialSoundFile, *, is_truncated: bool, is_24_in_32: bool) -> None:
        duration = file.frames / file.samplerate if file.frames < UNKNOWN_LENGTH else None
        super().__init__(name, file.samplerate, file.channels, duration)
        self._file, self._is_truncated = file, is_truncated
        # NumPy scales 16-bit samples five times as fast as libsndfile.
        self._dtype, self._scale = ("int16", 2**-15) if file.subtype == "PCM_16" else ("float32", 1.0)
        if is_24_in_32 and file.subtype == "PCM_32" and _is_right_justified(file):
            self._dtype, self._scale = "int32", 2**-31

    def _decode_blocks(self) -> Iterator[FloatArray]:
        buffer = np.empty((self.block_samples, self.channel_count), self._dtype)
        sample_count, has_failed = len(buffer), False
        while sample_count == len(buffer) and not has_failed:
            try:
                sample_count = self._file.buffer_read_into(buffer, self._dtype)
            except soundfile.LibsndfileError:
                sample_count, has_failed = max(self._file.tell() - self.samples_read, 0), True
            samples = buffer[:sample_count] << 8 if self._dtype == "int32" else buffer[:sample_count]
            yield np.multiply(samples, self._scale, dtype=np.float32)
        # An error after the last stated sample is caused by a trailing tag.
        is_incomplete = has_failed if self.duration is None else self.samples_read < self._file.frames
        if is_incomplete or self._is_truncated:
            self._record_damage(self.seconds_read)


def _is_right_justified(file: SequentialSoundFile) -> bool:
    """Return whether the high byte of each 32-bit word is padding, as in the 24-bit files of arecord.

    The low byte alone does not decide: it is also zero if right-justified samples came from a 16-bit source.
    """
    try:
        while len(words := file.read(MAX_BLOCK_VALUES // file.channels, "int32")):
            if (words & 0xFF).any():
                return True
            if words.min() < -(2**23) or words.max() >= 2**24:
                return False
        return True
    finally:
        file.seek(0)


def open_sound_file(path: Path) -> SequentialSoundFile | None:
    """Return None if libsndfile cannot decode the file, such as video in an Ogg or AVI container."""
    try:
        return SequentialSoundFile(str(path) if os.name == "nt" else os.fsencode(path.absolute()))
    except soundfile.LibsndfileError:
        return None
