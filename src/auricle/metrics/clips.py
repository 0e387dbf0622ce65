"""Clip-level metrics: which classes occur in a recording, regardless of time."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from auricle.core.errors import UsageError
from auricle.core.events import FloatArray, FrameScores
from auricle.formats.names import format_names
from auricle.metrics.fscores import FScores, compute_mean
from auricle.metrics.timeline import Bools, Events, check_size

Tags = Mapping[str, Collection[str]]
ClipScores = Mapping[str, Mapping[str, float]]  # By recording, then by class.


def extract_tags(events: Events) -> dict[str, set[str]]:
    return {name: {event.label for event in recording_events} for name, recording_events in events.items()}


def compute_clip_scores(scores: Mapping[str, FrameScores]) -> dict[str, dict[str, float]]:
    """Return each recording's maximum frame score for each class."""
    return {
        name: dict(zip(frames.classes, frames.values.max(axis=0, initial=-np.inf).tolist(), strict=True))
        for name, frames in scores.items()
    }


def clip_f1(reference: Tags, predictions: Tags) -> FScores:
    classes = _collect_classes(reference, predictions)
    expected, actual = (_encode_tags(tags, reference, classes) for tags in (reference, predictions))
    return FScores(classes, 1.0 * (expected & actual), 1.0 * (actual & ~expected), 1.0 * (expected & ~actual))


@dataclass(frozen=True)
class AveragePrecision:
    """Non-interpolated average precision of clip scores. Equal scores have the same rank."""

    classes: tuple[str, ...]
    targets: Bools  # (recordings, classes)
    scores: FloatArray  # (recordings, classes)
    weights: FloatArray  # (recordings,)

    @property
    def per_class(self) -> dict[str, float]:
        """The average precision of each class that has a positive recording."""
        return {
            label: _compute_average_precision(targets, scores, self.weights)
            for label, targets, scores in zip(self.classes, self.targets.T, self.scores.T, strict=True)
            if self.weights @ targets
        }

    @property
    def value(self) -> float:
        """The mean average precision."""
        return compute_mean(self.per_class.values())

    @property
    def micro(self) -> float:
        """The average precision of all classes' scores in one ranking."""
        weights = self.weights.repeat(len(self.classes))
        return _compute_average_precision(self.targets.ravel(), self.scores.ravel(), weights)

    def as_dict(self) -> dict[str, Any]:
        return {"macro": self.value, "micro": self.micro, "per_class": self.per_class}

    def weight_recordings(self, weights: FloatArray) -> "AveragePrecision":
        return replace(self, weights=weights)


def clip_map(reference: Tags, scores: ClipScores) -> AveragePrecision:
    """A recording without a score for a class is never retrieved for that class."""
    classes = _collect_classes(reference, scores)
    rows = [[scores.get(name, {}).get(label, -np.inf) for label in classes] for name in reference]
    targets = _encode_tags(reference, reference, classes)
    return AveragePrecision(classes, targets, np.reshape(rows, targets.shape), np.ones(len(reference)))


def _compute_average_precision(targets: Bools, scores: FloatArray, weights: FloatArray) -> float:
    levels, ranks = np.unique(-scores, return_inverse=True)
    hits = np.bincount(ranks, weights * targets)
    precision = hits.cumsum() / np.maximum(np.bincount(ranks, weights).cumsum(), 1)
    return float((precision * hits)[levels < np.inf].sum() / max(hits.sum(), 1))


def _collect_classes(reference: Tags, predictions: Tags) -> tuple[str, ...]:
    if unknown := predictions.keys() - reference.keys():
        raise UsageError(f"The reference does not have these recordings: {format_names(unknown)}.")
    classes = set[str]().union(*reference.values(), *predictions.values())
    check_size(len(reference), len(classes))
    return tuple(sorted(classes))


def _encode_tags(tags: Tags, names: Collection[str], classes: Sequence[str]) -> Bools:
    columns = {label: column for column, label in enumerate(classes)}
    matrix = np.zeros((len(names), len(classes)), bool)
    for row, name in enumerate(names):
        matrix[row, [columns[label] for label in tags.get(name, ())]] = True
    return matrix
