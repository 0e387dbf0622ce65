"""Ensembles of detectors, which may differ in features, frame rate and classes."""

import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from auricle.core.classes import SoundClass
from auricle.core.errors import UsageError
from auricle.core.events import FloatArray
from auricle.detection.decoding import Decoding
from auricle.detection.scorer import DetectorDescription

MIN_FRAME_SAMPLES = 16  # 1 ms, the resolution of output times.


class WindowScorer(Protocol):
    """Scores windows of 16 kHz audio. Implementations must be thread-safe."""

    @property
    def description(self) -> DetectorDescription: ...

    def score_windows(self, windows: FloatArray) -> FloatArray:
        """Map (batch, samples) to (batch, samples // frame_samples, classes)."""

    def without_corrections(self) -> "WindowScorer":
        """Return a scorer whose scores `learn` has not suppressed."""


class Ensemble:
    """Each class gets the mean score of the members that have it, and the decoding and metadata of the first."""

    def __init__(self, members: Sequence[WindowScorer]) -> None:
        self._members = members
        descriptions = [member.description for member in members]
        classes = tuple(dict.fromkeys(name for description in descriptions for name in description.classes))
        frame_lengths = [description.frame_samples for description in descriptions]
        frame_samples = math.gcd(*frame_lengths)
        stride_samples = math.lcm(*(description.stride_samples for description in descriptions))
        window_samples = min(description.window_samples for description in descriptions)
        if frame_samples < MIN_FRAME_SAMPLES or stride_samples > window_samples:
            raise UsageError(f"These models cannot form an ensemble: frame_samples {frame_lengths} are incompatible.")
        sound_classes: dict[str, SoundClass] = {}
        decoding: dict[str, Decoding] = {}
        for description in reversed(descriptions):
            factor = description.frame_samples // frame_samples
            sound_classes |= dict(zip(description.classes, description.sound_classes, strict=True))
            decoding |= {name: _scale_frame_counts(description.decoding[name], factor) for name in description.classes}
        self.description = DetectorDescription(
            classes=classes,
            sound_classes=tuple(sound_classes[name] for name in classes),
            features=descriptions[0].features,
            frame_samples=frame_samples,
            stride_samples=stride_samples,
            window_samples=window_samples,
            decoding=decoding,
        )
        self._columns = [[classes.index(name) for name in description.classes] for description in descriptions]
        self._member_counts = np.bincount(np.concatenate(self._columns)).astype(np.float32)

    def score_windows(self, windows: FloatArray) -> FloatArray:
        frame_samples = self.description.frame_samples
        total = np.zeros((len(windows), windows.shape[1] // frame_samples, len(self._member_counts)), np.float32)
        for member, columns in zip(self._members, self._columns, strict=True):
            repeat_count = member.description.frame_samples // frame_samples
            total[:, :, columns] += member.score_windows(windows).repeat(repeat_count, axis=1)
        return total / self._member_counts

    def without_corrections(self) -> "Ensemble":
        return Ensemble([member.without_corrections() for member in self._members])


def _scale_frame_counts(decoding: Decoding, factor: int) -> Decoding:
    """Return the equivalent of `decoding` for frames that are `factor` times shorter."""
    frame_counts = {"median_frames": decoding.median_frames * factor, "step_frames": decoding.step_frames * factor}
    return decoding.model_copy(update=frame_counts)
