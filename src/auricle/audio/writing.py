"""Writing of WAV files of any length."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import soundfile

from auricle.audio.features import SAMPLE_RATE
from auricle.core.events import FloatArray
from auricle.core.files import write_atomically

SFC_RF64_AUTO_DOWNGRADE = 0x1210  # From sndfile.h. soundfile does not define it.


class WavWriter(soundfile.SoundFile):  # type: ignore[misc]
    """A plain WAV file, which becomes RF64 above 4 GiB. `write` takes (samples,) or (samples, channels)."""

    def __init__(self, path: Path, sample_rate: int, channel_count: int, subtype: str) -> None:
        super().__init__(path, "w", sample_rate, channel_count, subtype, format="RF64")
        soundfile._snd.sf_command(self._file, SFC_RF64_AUTO_DOWNGRADE, soundfile._ffi.NULL, 1)

    def pad_to_length(self, sample_count: int) -> None:
        """Append silence as a hole, which takes no time and, on most file systems, no space."""
        # libsndfile completes the header on the first write, which therefore cannot follow a seek.
        for index in (0, sample_count - 1):
            if self.tell() <= index < sample_count:
                self.seek(index)
                self.write(np.zeros((1, self.channels), np.float32))


@contextmanager
def open_wav_writer(
    path: Path, sample_rate: int = SAMPLE_RATE, channel_count: int = 1, subtype: str = "FLOAT"
) -> Iterator[WavWriter]:
    """Yield a writer whose file is moved to `path` atomically when it is complete."""
    try:
        with (
            write_atomically(path) as temporary_path,
            WavWriter(temporary_path, sample_rate, channel_count, subtype) as writer,
        ):
            yield writer
    except soundfile.LibsndfileError as error:
        raise OSError(f"{path}: write failed. The disk may be full or the directory read-only.") from error


def write_wav(path: Path, samples: FloatArray, sample_rate: int = SAMPLE_RATE, subtype: str = "FLOAT") -> None:
    with open_wav_writer(path, sample_rate, 1 if samples.ndim == 1 else samples.shape[1], subtype) as writer:
        writer.write(samples)
