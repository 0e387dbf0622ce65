"""FUSS, the Free Universal Sound Separation data set: `<split>/<example>.wav` and `<split>/<example>_sources/`."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from auricle.audio import find_audio, read_audio
from auricle.core.errors import InputError
from auricle.core.events import FloatArray
from auricle.formats.names import SOURCES_SUFFIX


def is_fuss(directory: Path) -> bool:
    return any((directory / "train").glob(f"*{SOURCES_SUFFIX}"))


@dataclass(frozen=True)
class FussSplit:
    source_paths: list[list[Path]]  # One list for each mixture.

    @classmethod
    def from_directory(cls, directory: Path) -> "FussSplit":
        subdirectories = sorted(filter(Path.is_dir, directory.glob(f"*{SOURCES_SUFFIX}")))
        source_paths = [paths for subdirectory in subdirectories if (paths := list(find_audio(subdirectory).values()))]
        if not source_paths:
            raise InputError(f"{directory}: expected FUSS directories <example>{SOURCES_SUFFIX} that contain audio.")
        return cls(source_paths)

    @property
    def max_source_count(self) -> int:
        return max(map(len, self.source_paths))

    def sample_sources(self, rng: np.random.Generator, sample_count: int) -> list[FloatArray]:
        """Return the same random excerpt, of at most `sample_count`, from each source of a random mixture."""
        sources = [read_audio(path) for path in self.source_paths[rng.integers(len(self.source_paths))]]
        start = rng.integers(max(max(map(len, sources)) - sample_count, 0) + 1)
        return [source[start : start + sample_count] for source in sources]
