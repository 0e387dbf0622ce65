"""Inference with stored separation networks on windows of mono 16 kHz audio."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, ConfigDict, Field

from auricle.core.classes import ClassList, SoundClass
from auricle.core.events import FloatArray
from auricle.models.model_file import ModelFile, OnnxGraph
from auricle.separation.spectrum import FRAME_STRIDE

DEFAULT_SEPARATOR = "separator"
SEPARATOR_KIND = "separator"
SEPARATOR_PART = "separator.onnx"
OTHER_STEM = "other"
KEPT_STEM = "kept"  # The name of the only stem with `keep` or `remove`.


def is_valid_stem_name(name: str) -> bool:
    return bool(name) and name.casefold() != OTHER_STEM and not set(name) & set("/\\:\0")


def _check_stem_name(name: str) -> str:
    if not is_valid_stem_name(name):
        raise ValueError(f"the class {name!r} is not a valid stem file name")
    return name


class SeparatorDescription(ClassList):
    """The stored description of a separator's graph.

    With `classes`, it takes `power` (batch, frames, bands) and `hints` (batch, classes), and outputs `logits`
    (batch, classes + 1, frames, bands). A guided graph takes `scores` (batch, stems, frames // 4) and `classes`
    (batch, stems) in place of `hints`, and outputs (batch, stems + 1, frames, bands). Without `classes`, the graph
    takes `audio` (batch, samples) and outputs unnamed `sources` (batch, sources, samples).
    """

    model_config = ConfigDict(serialize_by_alias=True)

    classes: tuple[Annotated[str, AfterValidator(_check_stem_name)], ...] = ()
    source_count: int = Field(default=0, alias="sources", ge=0, le=64)
    window_samples: int = Field(default=163_840, ge=16_000, le=960_000)
    # The mask logits are a weighted sum of the graph's logits and the detector's log scores.
    network_weight: float = Field(default=1.0, gt=0, le=10)
    timing_weight: float = Field(default=0.4, ge=0, le=10)
    # Each class's scores are scaled so that their peak is raised to this power. Unfamiliar sounds get low scores.
    peak_exponent: float = Field(default=1.0, gt=0, le=1)
    # Added to the logits of a removed class, where both it and another class have a score of 1.
    overlap_boost: float = Field(default=5.0, ge=0, le=30)
    # If set, a class gets a stem where its squared peak score times its fraction of the window's energy exceeds this.
    stem_threshold: float | None = Field(default=None, ge=0, le=1)


class SourceGraph:
    """Splits audio into unnamed sources."""

    def __init__(self, model: ModelFile) -> None:
        self._graph = OnnxGraph(model, SEPARATOR_PART)

    def separate_sources(self, windows: FloatArray) -> FloatArray:
        """Map (batch, samples) to (batch, sources, samples)."""
        return self._graph.run("sources", {"audio": windows})


class ClassGraph:
    """Estimates a time-frequency mask for each class."""

    def __init__(self, model: ModelFile) -> None:
        self.description = model.parse_description(SEPARATOR_KIND, SeparatorDescription)
        self.classes = self.description.classes
        self._graph = OnnxGraph(model, SEPARATOR_PART)

    def compute_logits(self, power: FloatArray, indices: NDArray[np.intp], scores: FloatArray) -> FloatArray:
        """Map `power` (frames, bands) to (stems, and then "other"; frames; bands).

        Each stem has an index into `classes`, which need not be unique, and a row of raw `scores` (stems, frames).
        """
        padding = 0, -len(power) % FRAME_STRIDE
        scores = scores * scores.max(axis=1, keepdims=True).clip(1e-9) ** (self.description.peak_exponent - 1)
        hints = np.zeros(len(self.classes), np.float32)
        np.maximum.at(hints, indices, scores.max(axis=1))
        steps = np.pad(scores, [(0, 0), padding]).reshape(len(scores), -1, FRAME_STRIDE).mean(axis=2, dtype=np.float32)
        inputs = {"power": np.pad(power, [padding, (0, 0)]), "hints": hints, "scores": steps, "classes": indices}
        logits = self._graph.run("logits", {name: value[None] for name, value in inputs.items()})[0, :, : len(power)]
        return logits if "scores" in self._graph.input_names else logits[np.append(indices, -1)]


def subtract_child_scores(scores: FloatArray, sound_classes: Sequence[SoundClass]) -> FloatArray:
    """Reduce each parent's `scores` (classes, frames), to zero where a child has half of its score or more."""
    exclusive, names = scores.copy(), [sound_class.name for sound_class in sound_classes]
    for child_scores, child in zip(scores, sound_classes, strict=True):
        if child.parent in names:
            parent = names.index(child.parent)
            exclusive[parent] = np.minimum(exclusive[parent], scores[parent] - 2 * child_scores).clip(min=0)
    return exclusive


def compute_softmax(logits: FloatArray) -> FloatArray:
    """Return the softmax over the first axis."""
    masks: FloatArray = logits - logits.max(axis=0)
    np.exp(np.maximum(masks, -60, out=masks), out=masks)  # Denormal numbers are very slow.
    masks /= masks.sum(axis=0)
    return masks
