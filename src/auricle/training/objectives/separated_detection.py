"""Detection with separation: a copy of a detector is fine-tuned on separated sources, and fused with the original."""

from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Self

import torch
from pydantic import Field
from torch import Tensor, nn

from auricle.data.clips import Corpus
from auricle.detection.decoding import Decoding
from auricle.detection.scorer import DetectorDescription
from auricle.models.model_file import ModelFile
from auricle.networks.base import DetectionNetwork, freeze_batch_norms
from auricle.networks.tdcn import Tdcn
from auricle.separation.detection import FUSION_PART, TUNED_NETWORK_PART, FusionSettings
from auricle.training.augmentation.pipeline import TrainingBatch
from auricle.training.detector_recipe import load_trained_network
from auricle.training.export import export_detector
from auricle.training.objective import DistributedContext
from auricle.training.objectives.mean_teacher import MeanTeacher, SemiSupervisedRecipe
from auricle.training.objectives.source_separation import export_tdcn, load_tdcn
from auricle.training.prediction import Prediction

MIXTURE_LOGIT_SCALE = 30  # Compensates for the fine-tuning learning rate, which is too low for a single scalar.


class SeparatedDetectionRecipe(SemiSupervisedRecipe):
    detector: Path = Field(description="A finished run of one detector.")
    separator: Path = Field(description="A finished run of TDCN++.")
    joint: bool = Field(False, description="The detection loss also trains the separator.")

    def check_settings_apply(self, data_directory: Path) -> None:
        super().check_settings_apply(data_directory)
        self.require_defaults(["loss.factory"], "this objective is not a plain mean teacher")
        self.require_defaults(["data.embeddings"], "the encoder's input is the separated audio")
        self.require_defaults(
            ["decoding", "medians"], "the model keeps the decoding of the detector; use `auricle tune`"
        )
        self.require_defaults(
            [f"augmentation.{name}" for name in ("pitch", "frequency_mask", "filter", "teacher_noise")],
            "it transforms log-mels, but the separator's input is the waveform",
        )

    def build_objective(self, data_directory: Path, distributed: DistributedContext) -> MeanTeacher:
        detector = load_trained_network(self.detector, self.training.factories)
        network = SeparatedDetector(detector, load_tdcn(self.separator).requires_grad_(self.joint))
        return SeparatedDetection(network, self.open_corpus_for(detector, data_directory), self, distributed)


class SeparatedDetector(nn.Module):
    def __init__(self, detector: DetectionNetwork, separator: Tdcn) -> None:
        super().__init__()
        self.tuned, self.separator = detector, separator
        self.original = deepcopy(detector).requires_grad_(False)
        self.mixture_logit = nn.Parameter(torch.zeros(()))

    @property
    def mixture_weight(self) -> Tensor:
        return torch.sigmoid(MIXTURE_LOGIT_SCALE * self.mixture_logit)

    def train(self, mode: bool = True) -> Self:
        """Keep the original detector, and the batch norms of its copy, in evaluation mode."""
        super().train(mode)
        self.original.eval()
        freeze_batch_norms(self.tuned)
        return self

    def forward(self, audio: Tensor) -> Prediction:
        """Score (batch, samples)."""
        sources = self.separator(audio)
        mixture_scores, source_scores = (
            self.original.forward_audio(audio),
            self.tuned.forward_audio(sources.flatten(0, 1)),
        )
        frames, clip = (
            clamp_to_one(scores.unflatten(0, sources.shape[:2]).sum(1)).lerp(mixed, self.mixture_weight)
            for scores, mixed in (
                (source_scores.frames, mixture_scores.frames),
                (source_scores.clip, mixture_scores.clip),
            )
        )
        return Prediction(frames, clip)


class SeparatedDetection(MeanTeacher):
    network: SeparatedDetector
    recipe: SeparatedDetectionRecipe

    def __init__(
        self,
        network: SeparatedDetector,
        corpus: Corpus,
        recipe: SeparatedDetectionRecipe,
        distributed: DistributedContext,
    ) -> None:
        super().__init__(network, corpus, recipe, distributed)
        self._original = ModelFile.read(recipe.detector)
        self.decoding = self._original.parse_description("detector", DetectorDescription).decoding

    def encode_batch(self, inputs: TrainingBatch) -> TrainingBatch:
        return inputs

    def predict_batch(self, network: nn.Module, inputs: TrainingBatch) -> Prediction:
        prediction: Prediction = network(inputs.audio)
        return prediction

    def predict_audio(self, audio: Tensor, embeddings: Tensor | None = None) -> Prediction:
        return self.network.forward(audio)

    def validate(self) -> dict[str, float]:
        return super().validate() | {"mixture_weight": float(self.network.mixture_weight)}

    def export_model(self) -> ModelFile:
        """Return the original model, which still works alone, plus the parts that `--separate` uses."""
        parts = {
            TUNED_NETWORK_PART: export_detector([self.network.tuned], Decoding()).parts["network.onnx"],
            FUSION_PART: FusionSettings(mixture_weight=self.network.mixture_weight.item()).model_dump_json().encode(),
        }
        return replace(self._original, parts=self._original.parts | export_tdcn(self.network.separator).parts | parts)


def clamp_to_one(total: Tensor) -> Tensor:
    """Clamp at 1, but pass gradients that reduce the value, so that saturated false alarms are still penalised."""
    if not total.requires_grad:
        return total.clamp(max=1)
    is_clamped = total > 1
    total.register_hook(lambda gradient: torch.where(is_clamped, gradient.clamp(min=0), gradient))
    return total / total.detach().clamp(min=1)
