"""The interface of an audio source."""

from abc import ABC, abstractmethod
from collections.abc import Generator
from dataclasses import dataclass
from datetime import datetime

from auricle.core.errors import InputError
from auricle.core.events import FloatArray

BLOCK_SECONDS = 0.1
MAX_BLOCK_VALUES = 2**16  # Audio that is already available comes in longer blocks, whose steps are batched.
MAX_QUEUED_BLOCKS = 150
NO_AUDIO_REASON = "it sends no audio"


@dataclass(frozen=True, slots=True)
class AudioBlock:
    samples: FloatArray  # (samples,) or (samples, channels).
    sample_rate: int

    @property
    def duration(self) -> float:
        return len(self.samples) / self.sample_rate


@dataclass(frozen=True, slots=True)
class Gap:
    """Audio is missing at this point of the stream."""

    reason: str


Blocks = Generator[AudioBlock | Gap, None, None]


class DropoutError(InputError):
    """A transient failure: the source may deliver audio again after a retry."""


class Source(ABC):
    name: str
    is_live: bool  # It has no backpressure, so a slow consumer must skip audio. It is reopened after a failure.
    is_recording: bool = False  # It is stored audio, so the arrival time is not the capture time.
    min_timeout: float = 0.0  # Seconds without audio that are normal for this source.
    start_time: datetime | None = None  # Of a recording whose name or metadata states it.

    @abstractmethod
    def read_blocks(self) -> Blocks:
        """Open the source and yield blocks of about `BLOCK_SECONDS`. Return only at its permanent end.

        The message of an `InputError` is the reason alone, without the source's name.
        """
