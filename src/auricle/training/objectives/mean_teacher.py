"""Mean teacher (Tarvainen and Valpola, 2017): supervised losses, plus consistency with an EMA of the weights."""

import logging
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Literal

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor, nn

from auricle.audio.features import SAMPLE_RATE
from auricle.core.errors import UsageError
from auricle.data.bank import find_bank_or_classes
from auricle.data.batches import Batches
from auricle.data.clips import Corpus
from auricle.data.corpus import open_corpus
from auricle.data.settings import DataSettings
from auricle.data.subsets import check_data_directory
from auricle.detection.decoding import Decoding
from auricle.formats.names import format_names
from auricle.models.model_file import ModelFile
from auricle.networks.base import DetectionNetwork, find_detectors
from auricle.networks.encoders import AbsentEncoder
from auricle.networks.factories import FactorySettings
from auricle.training.augmentation.pipeline import AugmentationSettings, TrainingBatch, augment_batch, create_view
from auricle.training.detector_recipe import DetectorRecipe
from auricle.training.export import export_detector
from auricle.training.objective import Batch, DistributedContext, Objective
from auricle.training.optimiser import compute_ramp_factor
from auricle.training.prediction import average_scores, list_frozen_encoders, open_embeddings, predict_mean_scores
from auricle.training.recipe import Recipe
from auricle.training.self_training import add_self_labels
from auricle.training.validation import Scores, Validator

SCALING_CLIP_COUNT = 192  # Enough to estimate each mel bin's mean within about 1 dB.
EPSILON = 1e-7

logger = logging.getLogger(__name__)


class LossSettings(FactorySettings):
    """`factory` is a subclass of `MeanTeacher` that replaces it."""

    weak_weight: NonNegativeFloat = Field(1, description="The weight of the clip BCE on weak clips.")
    consistency: Literal["mse", "bce"] = Field("mse", description="The distance between student and teacher.")
    consistency_weight: NonNegativeFloat = Field(2, description="With 0 there is no teacher and no unlabelled clip.")
    teacher_decay: float = Field(0.999, ge=0, le=1, description="The decay of the teacher's moving average.")


class SemiSupervisedRecipe(Recipe):
    """The tables of mean-teacher training, for any network."""

    data: DataSettings = DataSettings()
    augmentation: AugmentationSettings = AugmentationSettings()
    loss: LossSettings = LossSettings()
    decoding: Decoding = Decoding()
    medians: dict[str, Annotated[int, Field(ge=1, le=1001)]] = Field(
        {}, description="Per-class overrides of `decoding.median_frames`."
    )

    def check_settings_apply(self, data_directory: Path) -> None:
        check_data_directory(data_directory)
        if not find_bank_or_classes(data_directory):
            bank_keys = ["data.mixer", "data.scenes", "data.validation_scenes"]
            self.require_defaults(bank_keys, f"{data_directory} is not a sound bank")
        else:
            self.require_defaults(["data.embeddings", "data.datasets"], "a sound bank's scenes are synthesised")
        if not self.data.first_round:
            self.require_defaults(["data.self_labelled"], "data.first_round is not set")
        if self.data.embeddings:
            self.require_defaults(["augmentation.mix"], "precomputed embeddings cannot be added like audio")

    def create_mean_teacher(self, network: nn.Module, corpus: Corpus, distributed: DistributedContext) -> "MeanTeacher":
        arguments = network, corpus, self, distributed
        objective = self.loss.call_factory(*arguments) if self.loss.factory else MeanTeacher(*arguments)
        if not isinstance(objective, MeanTeacher):
            raise UsageError(f"{self.loss.factory} must return a MeanTeacher, got {type(objective).__name__}.")
        return objective

    def open_training_corpus(self, data_directory: Path) -> Corpus:
        corpus = open_corpus(data_directory, self.data)
        return add_self_labels(corpus, self.data.first_round) if self.data.first_round else corpus

    def open_corpus_for(self, trained: DetectionNetwork, data_directory: Path) -> Corpus:
        """Open the data for fine-tuning, with its classes in the order of the `trained` network."""
        corpus = self.open_training_corpus(data_directory)
        if mismatched := sorted(set(corpus.classes) ^ set(trained.classes)):
            raise UsageError(
                f"{data_directory} and the run to fine-tune differ in classes: {format_names(mismatched)}."
            )
        return replace(corpus, classes=trained.classes)

    def get_class_decoding(self, classes: tuple[str, ...]) -> dict[str, Decoding]:
        if unknown_labels := [label for label in self.medians if label not in classes]:
            logger.warning("The recipe's medians name classes that the data lacks: %s.", ", ".join(unknown_labels))
        medians = {label: self.medians.get(label, self.decoding.median_frames) for label in classes}
        return {label: self.decoding.model_copy(update={"median_frames": size}) for label, size in medians.items()}


class MeanTeacherRecipe(SemiSupervisedRecipe, DetectorRecipe):
    def check_settings_apply(self, data_directory: Path) -> None:
        super().check_settings_apply(data_directory)
        if not self.network.has_encoder:
            self.require_defaults(["network.encoder_width"], "network.encoder is not set")

    def build_objective(self, data_directory: Path, distributed: DistributedContext) -> "MeanTeacher":
        corpus = self.open_training_corpus(data_directory)
        network = self.build_network(corpus.classes)
        objective = self.create_mean_teacher(network, corpus, distributed)
        network.fit_scaling(_sample_clips(objective.batches))
        return objective


class MeanTeacher(Objective):
    """Trains on the mean scores of the detectors in `network`. Subclasses override the `predict_*` methods."""

    batches: Batches

    def __init__(
        self, network: nn.Module, corpus: Corpus, recipe: SemiSupervisedRecipe, distributed: DistributedContext
    ) -> None:
        super().__init__()
        self.network, self.corpus, self.recipe, self.distributed = network, corpus, recipe, distributed
        self.classes = corpus.classes
        shared = {id(encoder): encoder for encoder in list_frozen_encoders(network) if encoder is not None}
        self.teacher: nn.Module | None = None
        if recipe.loss.consistency_weight:
            self.teacher = deepcopy(network, shared).requires_grad_(False)
        self.custom_augmentation = recipe.augmentation.call_factory() if recipe.augmentation.factory else None
        self.embeddings = None
        if recipe.data.embeddings:
            self.embeddings = open_embeddings(recipe.data.embeddings, network, corpus.list_recordings(self.has_teacher))
        self.decoding = recipe.get_class_decoding(corpus.classes)
        first, clip_samples = find_detectors(network)[0], recipe.data.clip_samples
        stride = first.stride_samples
        self.window_samples = -(-clip_samples // stride) * stride
        changes = {"clip_seconds": max(clip_samples // stride, 1) * stride / SAMPLE_RATE}
        settings = recipe.data.model_copy(update=changes | ({"unlabelled": 0} if self.teacher is None else {}))
        self.batches = Batches(
            corpus,
            settings,
            recipe.training.seed,
            distributed.rank,
            distributed.size,
            first.frame_samples,
            self.embeddings,
        )

    @property
    def has_teacher(self) -> bool:
        return self.teacher is not None

    @property
    def can_export(self) -> bool:
        return not any(isinstance(module, AbsentEncoder) for module in self.network.modules())

    def swap_teacher(self) -> None:
        if self.teacher is not None:
            self.network, self.teacher = self.teacher, self.network

    def split_batch(self, batch: Batch, part_count: int) -> list[Batch]:
        """Every part has clips of each label type, so the smallest type limits the number of parts."""
        bounds = 0, len(batch["frames"]), len(batch["tags"]), len(batch["audio"])
        streams = [torch.arange(*pair, device=self.device) for pair in pairwise(bounds)]
        part_count = min(part_count, *(len(rows) for rows in streams if len(rows)))
        parts = []
        for strong, weak, unlabelled in zip(*(rows.tensor_split(part_count) for rows in streams), strict=True):
            rows, labelled = torch.cat([strong, weak, unlabelled]), torch.cat([strong, weak])
            indices = {"frames": strong, "tags": labelled, "known": labelled}
            parts.append({name: values[indices.get(name, rows)] for name, values in batch.items()})
        return parts

    def forward(self, batch: Batch, step: int) -> dict[str, Tensor]:
        inputs = augment_batch(batch, find_detectors(self.network), self.recipe.augmentation)
        inputs = self.encode_batch(self.custom_augmentation(inputs) if self.custom_augmentation else inputs)
        if self.teacher is None:
            return self.compute_losses(self.predict_batch(self.network, inputs), None, inputs, step)
        if step == 0:  # The student's scaling and initial weights are set after the teacher is copied.
            self.teacher.load_state_dict(self.network.state_dict())
        with torch.no_grad():  # The teacher runs first, so that the student can reuse its memory.
            teacher_scores = self.predict_batch(self.teacher, inputs)
        return self.compute_losses(self.predict_batch(self.network, inputs), teacher_scores, inputs, step)

    def compute_losses(
        self, scores: Scores, teacher_scores: Scores | None, inputs: TrainingBatch, step: int
    ) -> dict[str, Tensor]:
        """Return the loss terms by name."""
        loss = self.recipe.loss
        if teacher_scores is None:
            return compute_supervised_losses(scores, inputs, loss)
        compute_distance = compute_cross_entropy if loss.consistency == "bce" else compute_squared_error
        weight = loss.consistency_weight * compute_ramp_factor(step, self.recipe.training.ramp_steps)
        return compute_supervised_losses(scores, inputs, loss) | {
            "frame_consistency": weight * compute_distance(scores.frames, teacher_scores.frames).mean(),
            "clip_consistency": weight * compute_distance(scores.clip, teacher_scores.clip).mean(),
        }

    @torch.no_grad()
    def encode_batch(self, inputs: TrainingBatch) -> TrainingBatch:
        """Run each frozen encoder once, for both the student and the teacher."""
        outputs = [
            None if encoder is None else encoder(inputs.audio) if inputs.embeddings is None else inputs.embeddings
            for encoder in list_frozen_encoders(self.network)
        ]
        return replace(inputs, encoder_outputs=outputs)

    def predict_batch(self, network: nn.Module, inputs: TrainingBatch) -> Scores:
        """Return the training scores of `network`, which is the student or the teacher."""
        outputs = []
        for member, mels, encoded in zip(find_detectors(network), inputs.mels, inputs.encoder_outputs, strict=True):
            view = create_view(mels, member, self.recipe.augmentation, for_teacher=network is self.teacher)
            outputs.append(
                member.forward_scaled(view, inputs.audio) if encoded is None else member.forward_encoded(view, encoded)
            )
        return average_scores(outputs)

    def predict_audio(self, audio: Tensor, embeddings: Tensor | None = None) -> Scores:
        """Return the scores of `network` for (batch, samples), without augmentation."""
        return predict_mean_scores(self.network, audio, embeddings)

    @torch.no_grad()
    def finish_step(self, step: int) -> None:
        if self.teacher is not None:
            decay = min(1 - 1 / (step + 1), self.recipe.loss.teacher_decay)
            torch._foreach_lerp_(list(self.teacher.parameters()), list(self.network.parameters()), 1 - decay)

    def validate(self) -> dict[str, float]:
        return self._create_validator().validate(self.corpus)

    def evaluate_test_sets(self) -> dict[str, float]:
        return self._create_validator().evaluate_test_sets(self.corpus)

    def export_model(self) -> ModelFile:
        model = export_detector(find_detectors(self.network), self.recipe.decoding, self.window_samples)
        decoding = {label: settings.model_dump(mode="json") for label, settings in self.decoding.items()}
        return replace(model, description=model.description | {"decoding": decoding})

    def _create_validator(self) -> Validator:
        return Validator(
            self.predict_audio, self.decoding, self.window_samples, self.device, self.distributed, self.embeddings
        )


def compute_supervised_losses(scores: Scores, inputs: TrainingBatch, loss: LossSettings) -> dict[str, Tensor]:
    """Frame BCE on the strong clips, and clip BCE on the weak ones."""
    strong, weak = slice(inputs.strong_count), slice(inputs.strong_count, len(inputs.tags))
    errors = {
        "strong": compute_cross_entropy(scores.frames[strong], inputs.frames) * inputs.known[strong, None],
        "weak": compute_cross_entropy(scores.clip[weak], inputs.tags[weak]) * inputs.known[weak] * loss.weak_weight,
    }
    return {name: values.mean() for name, values in errors.items() if len(values)}


def compute_cross_entropy(scores: Tensor, targets: Tensor) -> Tensor:
    """PyTorch's BCE rejects autocast, and aborts the process on the NaN of a diverged run."""
    return -targets * (scores + EPSILON).log() - (1 - targets) * (1 - scores + EPSILON).log()


def compute_squared_error(scores: Tensor, targets: Tensor) -> Tensor:
    return (scores - targets).square()


def _sample_clips(batches: Batches) -> Iterator[Tensor]:
    batch_size = batches.strong + batches.weak + batches.unlabelled
    for step in range(min(-(-SCALING_CLIP_COUNT // batch_size), batches.steps_per_epoch)):
        yield from torch.from_numpy(batches(step)["audio"])
