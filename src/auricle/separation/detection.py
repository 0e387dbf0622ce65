"""Detection with separation: the scores of a mixture, fused with the scores of its separated signals."""

from dataclasses import replace

import numpy as np
from pydantic import Field, ValidationError

from auricle.audio.features import SAMPLE_RATE
from auricle.core.errors import InputError, UsageError
from auricle.core.events import FloatArray
from auricle.core.settings import Settings
from auricle.detection.scorer import NETWORK_PART, ModelScorer
from auricle.models.model_file import ModelFile
from auricle.separation.graphs import DEFAULT_SEPARATOR, ClassGraph, SourceGraph, compute_softmax, subtract_child_scores
from auricle.separation.spectrum import HOP_SAMPLES, apply_masks, compute_band_power

TUNED_NETWORK_PART = "separated.onnx"  # The detector's graph after fine-tuning on separated sources.
FUSION_PART = "separation.json"
HINT_THRESHOLD = 0.1  # A class gets a stem in a window where the mixture's raw score exceeds this.
DEFAULT_MIXTURE_WEIGHT = 0.5  # For the bundled separator, which has no trained weight.


class FusionSettings(Settings):
    """The weight of the mixture's scores. The sources' scores have the complementary weight."""

    mixture_weight: float = Field(ge=0, le=1)


def create_separating_scorer(model: ModelFile) -> ModelScorer:
    """Return a scorer that uses the separator that `model` was trained with, or else the bundled one."""
    if FUSION_PART in model.parts:
        return SourceScorer(model)
    return StemScorer(model, ClassGraph(ModelFile.read(DEFAULT_SEPARATOR)))


class SourceScorer(ModelScorer):
    """Scores each unnamed source with a fine-tuned copy of the network. The scores are summed and clipped at 1."""

    def __init__(self, model: ModelFile) -> None:
        super().__init__(model)
        try:
            self._mixture_weight = FusionSettings.model_validate_json(model.parts[FUSION_PART]).mixture_weight
        except ValidationError as error:
            raise InputError(f"{model.name}: the part {FUSION_PART} is corrupt.") from error
        self._tuned_scorer = ModelScorer(
            replace(model, parts=model.parts | {NETWORK_PART: model.get_part(TUNED_NETWORK_PART)})
        )
        self._separator = SourceGraph(model)

    def _refine_scores(self, windows: FloatArray, scores: FloatArray) -> FloatArray:
        sources = (self._separator.separate_sources(window[None])[0] for window in windows)
        source_scores = np.stack([self._tuned_scorer.run_network(batch).sum(axis=0) for batch in sources])
        fused: FloatArray = self._mixture_weight * scores + (1 - self._mixture_weight) * source_scores.clip(max=1)
        return fused


class StemScorer(ModelScorer):
    """Rescores each class that exceeds `HINT_THRESHOLD` on the stem of that class."""

    def __init__(self, model: ModelFile, separator: ClassGraph) -> None:
        super().__init__(model)
        self._separator = separator
        classes = self.description.network_classes
        self._columns = np.array([classes.index(name) if name in classes else -1 for name in separator.classes])
        if self._columns.max() < 0:
            raise UsageError("The bundled separator has none of this model's classes. Train it with separation.")

    def _refine_scores(self, windows: FloatArray, scores: FloatArray) -> FloatArray:
        for window, frames in zip(windows, scores, strict=True):
            class_scores = np.where(self._columns >= 0, frames[:, self._columns], 0).T
            class_scores = subtract_child_scores(class_scores, self._separator.description.sound_classes)
            if not len(indices := np.flatnonzero(class_scores.max(axis=1) > HINT_THRESHOLD)):
                continue
            power = compute_band_power(window)
            frame_indices = np.arange(len(power)) * HOP_SAMPLES // self.description.frame_samples
            guides = class_scores[indices].take(frame_indices, axis=1, mode="clip")
            masks = compute_softmax(self._separator.compute_logits(power, indices, guides))[:-1]
            stems = apply_masks(window[:, None], SAMPLE_RATE, masks, power)
            for column, stem_scores in zip(self._columns[indices], self.run_network(stems[..., 0]), strict=True):
                frames[:, column] += (1 - DEFAULT_MIXTURE_WEIGHT) * (stem_scores[:, column] - frames[:, column])
        return scores
