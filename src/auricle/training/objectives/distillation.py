"""Distillation: a detector trains on generated soundscapes, on teachers' scores for them, and on YAMNet's outputs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self, cast

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator
from torch import Tensor, nn
from torch.nn import functional

from auricle.audio.features import SAMPLE_RATE
from auricle.core.errors import UsageError
from auricle.core.events import Event, FloatArray
from auricle.core.settings import Ratio, Settings
from auricle.data.bank import Bank
from auricle.data.mixer import Mixer, MixerSettings
from auricle.models.model_file import ModelFile
from auricle.networks.base import DetectionNetwork, NetworkOutput
from auricle.networks.modular import ModularNetwork
from auricle.networks.yamnet import YamnetEncoder
from auricle.training.augmentation import transforms
from auricle.training.augmentation.microphones import simulate_microphones
from auricle.training.detector_recipe import DetectorRecipe, load_trained_network
from auricle.training.export import export_detector
from auricle.training.objective import Batch, DistributedContext, Objective
from auricle.training.objectives.yamnet_teacher import YamnetTeacher

CLIP_WEIGHT = 0.02  # Enough to train the attention, which only the clip scores use.
COMPANION_DROPOUT = 0.35  # Limits overfitting to YAMNet's embeddings of the few source recordings.


class DistillationSettings(Settings):
    teachers: tuple[Path, ...] = Field(
        (), description="Finished runs. Their mean scores are the targets of unlabelled classes."
    )
    companion: bool = Field(False, description="Also train a copy with a YAMNet encoder, and use it as a teacher.")
    teacher_share: Ratio = Field(0.5, description="The teachers' weight in the target of a labelled class.")
    yamnet: NonNegativeFloat = Field(1, description="The weight of the YAMNet loss. 0 also disables its pseudo-labels.")
    peak_weight: NonNegativeFloat = Field(
        0.1, description="The weight of the loss on a clip's peak score, which causes false alarms."
    )
    batch: PositiveInt = Field(
        64, description="Scenes per batch at the maximum length. Shorter scenes get larger batches."
    )
    seconds: tuple[PositiveFloat, ...] = Field(
        default=(10.24, 5.12), min_length=1, description="Batches cycle through these."
    )
    overlay: Ratio = Field(0.05, description="The probability of adding another scene of the batch.")
    microphone: NonNegativeFloat = Field(5, description="The range of the simulated frequency response, in dB.")
    band_mask: Ratio = Field(0.15, description="The maximum fraction of mel bins that is masked for the student.")

    @model_validator(mode="after")
    def _check_companion(self) -> Self:
        if self.companion and not self.yamnet:
            raise ValueError("distillation.companion requires distillation.yamnet > 0")
        return self


class DistillationRecipe(DetectorRecipe):
    objective: Literal["distillation"]
    scenes: MixerSettings = MixerSettings()
    distillation: DistillationSettings = DistillationSettings()

    def build_objective(self, data_directory: Path, distributed: DistributedContext) -> "Distillation":
        teachers = [load_trained_network(run, self.training.factories) for run in self.distillation.teachers]
        return Distillation(self, Mixer(Bank.from_directory(data_directory), self.scenes), teachers, distributed)


@dataclass(frozen=True)
class SceneBatches:
    mixer: Mixer
    lengths: list[int]  # Samples.
    batch_size: int
    frame_samples: int
    seed: tuple[int, ...]

    def __call__(self, batch_index: int) -> dict[str, FloatArray]:
        rng, classes = np.random.default_rng((*self.seed, batch_index)), self.mixer.bank.classes
        samples = self.lengths[batch_index % len(self.lengths)]
        scene_count = self.batch_size * max(self.lengths) // samples
        audio = np.empty((scene_count, samples), np.float32)
        unsure = np.empty((scene_count, 1, len(classes)), np.float32)
        labels = np.empty((scene_count, samples // self.frame_samples, len(classes)), np.float32)
        for row in range(scene_count):
            scene = self.mixer.sample_scene(rng, samples)
            audio[row], unsure[row] = scene.audio, [label in scene.unsure for label in classes]
            labels[row] = compute_frame_coverage(scene.events, classes, labels.shape[1], self.frame_samples)
        return {"audio": audio, "labels": labels, "unsure": unsure}


def compute_frame_coverage(
    events: list[Event], classes: tuple[str, ...], frames: int, frame_samples: int
) -> FloatArray:
    """Return the (frames, classes) fraction of each frame that events cover, so that 0.5 marks their boundaries."""
    frame_seconds = frame_samples / SAMPLE_RATE
    coverage, edges = np.zeros((frames, len(classes))), np.arange(frames + 1) * frame_seconds
    for event in events:
        coverage[:, classes.index(event.label)] += np.diff(edges.clip(event.onset, event.offset)) / frame_seconds
    return coverage.clip(max=1)


class Distillation(Objective):
    network: DetectionNetwork
    warm_start_modules = ("yamnet", "companion")

    def __init__(
        self,
        recipe: DistillationRecipe,
        mixer: Mixer,
        teachers: list[DetectionNetwork],
        distributed: DistributedContext,
    ) -> None:
        super().__init__()
        self.recipe, self.settings, self.classes = recipe, recipe.distillation, mixer.bank.classes
        self.network = network = recipe.build_network(mixer.bank.classes)
        for run, teacher in zip(self.settings.teachers, teachers, strict=True):
            if (teacher.classes, teacher.stride_samples) != (network.classes, network.stride_samples):
                raise UsageError(f"{run}: a teacher must have the bank's classes and the student's features.hop.")
        self.teachers = nn.ModuleList(teachers).requires_grad_(False)
        self.yamnet = YamnetTeacher(network.classes, network.front_width) if self.settings.yamnet else None
        self.companion = self._build_companion() if self.settings.companion else None
        stride = network.stride_samples
        lengths = [max(round(seconds * SAMPLE_RATE / stride), 2) * stride for seconds in self.settings.seconds]
        seed = recipe.training.seed, distributed.rank
        self.batches = SceneBatches(mixer, lengths, self.settings.batch, network.frame_samples, seed)
        network.fit_scaling(torch.as_tensor(self.batches(0)["audio"]))

    def train(self, mode: bool = True) -> "Distillation":
        super().train(mode)
        self.teachers.eval()
        return self

    def forward(self, batch: Batch, step: int) -> dict[str, Tensor]:
        audio, labels, unsure = self._augment_batch(batch)
        mels = transforms.mask_frequencies(self.network.log_mel(audio), (0, self.settings.band_mask))
        output: NetworkOutput = self.network(mels, audio)
        known = (labels > 0) | (unsure == 0)
        teacher_scores = [self._predict_teacher(teacher, audio, labels.shape[1]) for teacher in self.teachers]
        losses = {}
        present = absent = torch.zeros_like(known)
        if self.yamnet is not None:
            patches, scores = self.yamnet.predict_patches(audio)
            front_embedding = output.embedding[..., : self.network.front_width]
            yamnet_loss = self.yamnet.compute_distillation_loss(front_embedding, patches.embedding, scores)
            losses["yamnet"] = self.settings.yamnet * yamnet_loss
            frames_per_step = self.network.stride_samples // self.network.frame_samples
            pseudo_labels = self.yamnet.compute_pseudo_labels(scores, frames_per_step, labels.shape[1])
            present, absent = (mask & ~known & (unsure > 0).all(2, keepdim=True) for mask in pseudo_labels)
        labelled_targets = labels.masked_fill(present, 1), known | present | absent
        if self.yamnet is not None and self.companion is not None:
            encoder_output = self.yamnet.yamnet.upsample_to_steps(patches, front_embedding.shape[1])
            companion_output = self.companion.forward_embedding(front_embedding, encoder_output)
            companion_losses = self._compute_losses(companion_output, *labelled_targets)
            losses["companion"] = torch.stack(list(companion_losses.values())).sum()
            teacher_scores.append(companion_output.frames.detach())
        if not teacher_scores:
            return losses | self._compute_losses(output, *labelled_targets)
        targets = torch.stack(teacher_scores).mean(0)
        targets = torch.where(known, labels.lerp(targets, self.settings.teacher_share), targets)
        return losses | self._compute_losses(output, targets.masked_fill(absent, 0), torch.ones_like(known))

    def export_model(self) -> ModelFile:
        return export_detector([self.network], self.recipe.decoding)

    def export_auxiliary_models(self) -> dict[str, ModelFile]:
        return {"companion": export_detector([self.companion], self.recipe.decoding)} if self.companion else {}

    def _build_companion(self) -> ModularNetwork:
        """The companion shares the student's front and the teacher's YAMNet outputs, so it adds little cost."""
        changes = {"encoder": YamnetEncoder(), "dropout": COMPANION_DROPOUT}
        student = self.network
        if not isinstance(student, ModularNetwork):
            raise UsageError("distillation.companion requires network.kind = modular.")
        companion = ModularNetwork(student.settings.model_copy(update=changes), student.features, student.classes)
        companion.scaling, companion.front = student.scaling, student.front
        return companion

    def _augment_batch(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """Return the augmented audio, labels and `unsure` mask. Each use of a batch samples new augmentations."""
        clip_count, frames, device = *batch["labels"].shape[:2], self.device
        shifts = transforms.sample_shifts(clip_count, frames, frames, device)
        shifts = shifts * transforms.sample_bernoulli_mask(0.5, clip_count, device)
        audio, labels = (transforms.shift_time(batch[name], shifts) for name in ("audio", "labels"))
        audio = audio * (0.5 / audio.abs().amax(1, keepdim=True).clamp(min=1e-9))
        partners = torch.randperm(clip_count, device=device)
        is_added = transforms.sample_bernoulli_mask(self.settings.overlay, clip_count, device).float()[:, None]
        audio = audio + audio[partners] * is_added * transforms.sample_uniform((0.4, 1), clip_count, 1, device=device)
        labels, unsure = (values.maximum(values[partners] * is_added[:, None]) for values in (labels, batch["unsure"]))
        gains = 10 ** transforms.sample_uniform((-1.5, 0), clip_count, 1, device=device)
        return simulate_microphones(audio, self.settings.microphone) * gains, labels, unsure

    @torch.no_grad()
    def _predict_teacher(self, teacher: nn.Module, audio: Tensor, frames: int) -> Tensor:
        scores = cast(DetectionNetwork, teacher).forward_audio(audio).frames
        return functional.adaptive_avg_pool1d(scores.transpose(1, 2), frames).transpose(1, 2)

    def _compute_losses(self, output: NetworkOutput, targets: Tensor, known: Tensor) -> dict[str, Tensor]:
        """Each loss is summed over the classes."""
        cross_entropy, classes = functional.binary_cross_entropy_with_logits, targets.shape[2]
        tags = (targets * known).amax(1)
        tag_weights = (known.all(1) | (tags > 0.5)).float()
        return {
            "frames": classes * cross_entropy(output.logits, targets, known.float()),
            "peaks": classes * self.settings.peak_weight * cross_entropy(output.logits.amax(1), tags, tag_weights),
            "clips": classes * CLIP_WEIGHT * cross_entropy(output.clip.logit(1e-6), tags, tag_weights),
        }
