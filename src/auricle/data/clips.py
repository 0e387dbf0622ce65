"""The data model of training: clips, splits and corpora."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from auricle.audio.features import SAMPLE_RATE
from auricle.core.events import Event, FloatArray


@dataclass(frozen=True)
class Clip:
    name: str
    audio: FloatArray
    events: list[Event] = field(default_factory=list)  # Relative to the clip's start.
    tags: frozenset[str] = frozenset()  # The classes that occur in the clip.
    unsure: frozenset[str] = frozenset()  # The classes whose labels may be incomplete.
    recording: str = ""  # The name of the recording that it was cut from; empty for a synthesised scene.
    start_seconds: float = 0  # In that recording.
    recording_samples: int = 0  # The length of that recording.
    has_soft_labels: bool = False  # The score of each event is its confidence.

    @property
    def duration(self) -> float:
        return len(self.audio) / SAMPLE_RATE

    def pad_audio(self, sample_count: int) -> FloatArray:
        """Return the audio, zero-padded or truncated to `sample_count`."""
        return np.pad(self.audio[:sample_count], (0, max(sample_count - len(self.audio), 0)))


class Split(ABC):
    """A sequence of clips that are read or mixed on access."""

    coverage = 1.0  # The fraction of the listed recordings whose audio is present.

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def get_clip(self, index: int, rng: np.random.Generator | None = None) -> Clip:
        """Return the fixed clip at `index` or, with `rng`, a random variant of it for training."""

    def get_references(self) -> dict[str, list[Event]] | None:
        """Return each recording's uncut events if the clips tile whole recordings, in order; otherwise None."""
        return None

    def list_recordings(self) -> list[str]:
        """Return the names of the recordings that the clips are cut from."""
        return []

    def __getitem__(self, index: int) -> Clip:
        return self.get_clip(range(len(self))[index])

    def __iter__(self) -> Iterator[Clip]:
        return map(self.get_clip, range(len(self)))


class EmptySplit(Split):
    def __len__(self) -> int:
        return 0

    def get_clip(self, index: int, rng: np.random.Generator | None = None) -> Clip:
        raise IndexError(index)


@dataclass(frozen=True)
class Corpus:
    """The splits that a detector is trained and scored on. Any of them may be empty.

    The validation splits select the best weights. `tests` are scored only after training.
    """

    classes: tuple[str, ...]
    strong: Split = field(default_factory=EmptySplit)
    weak: Split = field(default_factory=EmptySplit)
    unlabelled: Split = field(default_factory=EmptySplit)
    self_labelled: Split = field(default_factory=EmptySplit)
    strong_validation: Split = field(default_factory=EmptySplit)
    weak_validation: Split = field(default_factory=EmptySplit)
    tests: dict[str, Split] = field(default_factory=dict)

    def list_recordings(self, with_unlabelled: bool) -> list[str]:
        splits = [self.strong, self.weak, self.self_labelled, self.strong_validation, self.weak_validation]
        splits += [*self.tests.values(), *[self.unlabelled] * with_unlabelled]
        return [name for split in splits for name in split.list_recordings()]
