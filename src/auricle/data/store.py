"""A disk cache of decoded recordings, from which training reads excerpts without holding the audio in memory."""

import hashlib
import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from filelock import FileLock

from auricle import audio
from auricle.core.errors import InputError
from auricle.core.events import FloatArray
from auricle.core.files import get_cache_directory, write_atomically
from auricle.core.parallel import get_cpu_count

CACHE_VERSION = 2  # Increment it when a file would decode to different samples.
FULL_SCALE = 32_767
DECODE_BATCH_SIZE = 32  # Files. Bounds the decoded audio that waits to be written.
INDEX_DTYPE = np.dtype([("start", np.int64), ("length", np.int64), ("gain", np.float32)])

logger = logging.getLogger(__name__)


class AudioStore:
    """Mono 16 kHz recordings, indexed in the order of `paths`, and stored as peak-normalised 16-bit samples.

    A file that cannot be decoded is logged, and has length 0. Among concurrent processes, one decodes and the others
    wait for its result.
    """

    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths = list(paths)
        versions = [(str(path.absolute()), (status := path.stat()).st_size, status.st_mtime_ns) for path in self.paths]
        key = hashlib.sha256(ascii((CACHE_VERSION, versions)).encode()).hexdigest()[:20]
        self._samples_path = get_cache_directory().absolute() / "audio" / f"{key}.int16"
        index_path = self._samples_path.with_suffix(".npy")
        self._samples_path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self._samples_path.with_suffix(".lock")):
            if not (index_path.exists() and self._samples_path.exists()):
                self._write_cache(index_path)
            self._index = np.load(index_path)

    def __len__(self) -> int:
        return len(self.paths)

    def get_length(self, index: int) -> int:
        return int(self._index["length"][index])

    def get_peak(self, index: int) -> float:
        return float(self._index["gain"][index]) * FULL_SCALE

    def read_excerpt(self, index: int, start: int = 0, sample_count: int | None = None) -> FloatArray:
        """Return an excerpt, which is truncated at the end of the recording."""
        offset, length, gain = self._index[index]
        remaining_count = max(length - start, 0)
        read_count = remaining_count if sample_count is None else min(sample_count, remaining_count)
        pcm = np.fromfile(self._samples_path, np.int16, read_count, offset=2 * (offset + min(start, length)))
        excerpt: FloatArray = np.multiply(pcm, gain, dtype=np.float32)
        return excerpt

    def _write_cache(self, index_path: Path) -> None:
        index_path.unlink(missing_ok=True)  # The index is written last, and marks a complete cache entry.
        entries = np.zeros(len(self), INDEX_DTYPE)
        with (
            write_atomically(self._samples_path) as temporary_path,
            temporary_path.open("wb") as file,
            ThreadPoolExecutor(get_cpu_count()) as pool,
        ):
            for start in range(0, len(self), DECODE_BATCH_SIZE):
                recordings = pool.map(_decode_file, self.paths[start : start + DECODE_BATCH_SIZE])
                for index, samples in enumerate(recordings, start):
                    gain = np.abs(samples).max(initial=1e-9) / FULL_SCALE
                    entries[index] = file.tell() // 2, len(samples), gain
                    file.write(np.rint(samples / gain).astype(np.int16).tobytes())
        with write_atomically(index_path) as temporary_path, temporary_path.open("wb") as file:
            np.save(file, entries)


def _decode_file(path: Path) -> FloatArray:
    try:
        return audio.read_audio(path)
    except InputError as error:
        logger.warning("%s The file is skipped.", error)
        return np.zeros(0, np.float32)
