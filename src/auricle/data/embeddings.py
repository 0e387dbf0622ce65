"""Precomputed frame embeddings: one `.npy` file per recording, or the HDF5 files of DESED_task's BEATs recipe."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from auricle.audio.features import SAMPLE_RATE
from auricle.core.errors import InputError
from auricle.core.events import FloatArray
from auricle.data.clips import Clip
from auricle.formats.names import format_names

STEP_SAMPLES = 1024  # A network takes one embedding per step.
HDF5_SAMPLES = 10 * SAMPLE_RATE  # DESED_task pads or truncates each recording to this length.
HDF5_TOLERANCE_SAMPLES = SAMPLE_RATE // 2
HDF5_SUFFIXES = (".hdf5", ".h5")


class _Location(NamedTuple):
    path: Path
    row: int | None = None  # In an HDF5 file.


class EmbeddingStore:
    """The embeddings in a directory or an HDF5 file, by recording name. Each must have `width` channels.

    A `.npy` file is (frames, width) and spans its recording. `frame_embeddings` of an HDF5 file is (recordings, width,
    frames) and spans 10 s; its `filenames` are the recordings' stems.
    """

    def __init__(self, source: Path, width: int) -> None:
        self._source, self._width = source, width
        self._locations: dict[str, _Location] = {}
        for path in sorted(source.rglob("[!.]*")) if source.is_dir() else [source]:
            if path.suffix in HDF5_SUFFIXES:
                with _open_hdf5(path) as file:
                    names = file["filenames"].asstr()[:]
                self._locations |= {name: _Location(path, row) for row, name in enumerate(names)}
            elif path.suffix == ".npy":
                self._locations[path.relative_to(source).as_posix().removesuffix(".npy")] = _Location(path)
        if not self._locations:
            raise InputError(f"{source}: no embeddings. Expected .npy or .hdf5 files.")
        self._key_by_recording: dict[str, str] = {}
        self._recording_by_key: dict[str, str] = {}

    def add_recordings(self, names: Iterable[str]) -> None:
        """Match each recording to the longest trailing part of its path, with or without suffix, that is a key."""
        missing_names = []
        for name in names:
            parts = PurePosixPath(name).parts
            tails = ("/".join(parts[start:]) for start in range(len(parts)))
            keys = (key for tail in tails for key in (tail, tail.removesuffix(PurePosixPath(tail).suffix)))
            if (key := next(filter(self._locations.__contains__, keys), None)) is None:
                missing_names.append(name)
            elif (other_name := self._recording_by_key.setdefault(key, name)) != name:
                raise InputError(f"{self._source}: the embedding {key} matches both {other_name} and {name}.")
            else:
                self._key_by_recording[name] = key
        if missing_names:
            raise InputError(f"{self._source} has no embeddings for {format_names(missing_names)}.")

    def read_batch(self, clips: Sequence[Clip], sample_count: int) -> FloatArray:
        """Return (clips, sample_count // STEP_SAMPLES, width). Each step averages the frames at three points."""
        points = (np.arange(sample_count // STEP_SAMPLES * 3) + 0.5) * (STEP_SAMPLES / 3)
        batch = np.empty((len(clips), len(points) // 3, self._width), np.float32)
        for steps, clip in zip(batch, clips, strict=True):
            frames, frame_samples = self._read_frames(clip)
            indices = ((clip.start_seconds * SAMPLE_RATE + points) / frame_samples).astype(np.intp)
            steps[:] = frames[indices.clip(max=len(frames) - 1)].reshape(len(steps), 3, -1).mean(1, dtype=np.float32)
            if not np.isfinite(steps).all():
                raise InputError(f"{self._source}: the embedding of {clip.recording} is not finite.")
        return batch

    def _read_frames(self, clip: Clip) -> tuple[FloatArray, float]:
        """Return the frames of the clip's recording, and the samples per frame."""
        path, row = self._locations[self._key_by_recording[clip.recording]]
        if row is not None and clip.recording_samples > HDF5_SAMPLES + HDF5_TOLERANCE_SAMPLES:
            raise InputError(f"{path}: its embeddings span 10 s, but {clip.recording} is longer. Use .npy files.")
        frames = _read_array(path, row)
        if frames.ndim != 2 or frames.shape[1] != self._width or not len(frames):
            raise InputError(f"{path}: expected shape (frames, {self._width}) for the encoder, got {frames.shape}.")
        if row is not None:
            return frames, HDF5_SAMPLES / len(frames)
        is_on_steps = len(frames) == -(-clip.recording_samples // STEP_SAMPLES)  # As `auricle embed` writes them.
        return frames, STEP_SAMPLES if is_on_steps else clip.recording_samples / len(frames)


def _read_array(path: Path, row: int | None) -> FloatArray:
    if row is not None:
        with _open_hdf5(path) as file:
            return np.asarray(file["frame_embeddings"][row].T)
    try:
        return np.asarray(np.load(path, "r"))
    except (ValueError, EOFError) as error:
        raise InputError(f"{path}: not an array of numbers.") from error


@contextmanager
def _open_hdf5(path: Path) -> Iterator[Any]:
    """Each read opens the file, because loader processes cannot share a handle."""
    import h5py

    try:
        with h5py.File(path, "r") as file:
            yield file
    except (OSError, KeyError) as error:
        raise InputError(f"{path}: not an HDF5 file with the datasets filenames and frame_embeddings.") from error
