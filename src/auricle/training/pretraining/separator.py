"""Pretraining of a separator that is guided by a detector's frame scores, which are simulated here."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator
from torch import Tensor
from torch.nn import functional

from auricle.core.classes import get_sound_class
from auricle.core.settings import Ratio, Settings
from auricle.data.scene_plans import ScenePlanner, SceneSettings, SourcePlan
from auricle.models.model_file import ModelFile
from auricle.networks.class_separator import ClassSeparatorSettings
from auricle.networks.guided_separator import GuidedSeparator
from auricle.separation.graphs import SEPARATOR_KIND, SEPARATOR_PART, SeparatorDescription
from auricle.separation.spectrum import (
    BAND_COUNT,
    FFT_SIZE,
    FRAME_STRIDE,
    HOP_SAMPLES,
    create_band_matrix,
    create_sqrt_hann_window,
)
from auricle.training.devices import select_device
from auricle.training.export import export_graph
from auricle.training.objective import Batch, DistributedContext, Objective
from auricle.training.pretraining.device_bank import DeviceBank
from auricle.training.pretraining.device_mixer import apply_rooms, render_sources, sum_by_index
from auricle.training.pretraining.simulated_scores import simulate_scores
from auricle.training.quantise import MAX_CALIBRATION_WINDOWS, Feed, quantise_separator
from auricle.training.recipe import Recipe

CLASS_STEM_COUNT = 5  # Per scene. One more stem holds all other sound.
SOURCES_PER_SCENE = 4
SNR_CLAMP_RATIO = 0.002  # Soft-clamps the SNR loss at 27 dB.
SILENT_ENERGY_RATIO = 0.001  # A stem with less of the mixture's energy counts as silent.
OTHER_STEM_WEIGHT = 0.3


class GuidanceSettings(Settings):
    """The batches of separator pretraining, and the errors of the simulated detector."""

    batch_size: PositiveInt = Field(48, description="Scenes in a step.")
    frames: int = Field(512, ge=16, multiple_of=FRAME_STRIDE, description="The length of a scene, in frames of 16 ms.")
    miss_probability: Ratio = Field(0.04, description="Classes that get no score. Their sound belongs to `other`.")
    false_probability: Ratio = Field(0.3, description="Unused stems that get the scores of an absent class.")
    relabel_probability: Ratio = Field(0.2, description="The fraction of sources with a random class label.")
    mask_loss_weight: NonNegativeFloat = Field(4, description="The weight of the cross-entropy loss on masks.")


class GuidedSeparationRecipe(Recipe):
    objective: Literal["guided-separation"]
    network: ClassSeparatorSettings = ClassSeparatorSettings()
    scenes: SceneSettings = SceneSettings(weak_ratio=0)
    guidance: GuidanceSettings = GuidanceSettings()

    @model_validator(mode="after")
    def _check_scenes(self) -> Self:
        if self.scenes.weak_ratio:
            raise ValueError("scenes.weak_ratio must be 0, since weakly labelled recordings have no stems")
        return self

    @property
    def can_quantise(self) -> bool:
        return True

    def build_objective(self, data_directory: Path, distributed: DistributedContext) -> "GuidedSeparationObjective":
        catalog = self.scenes.read_catalog(data_directory)
        return GuidedSeparationObjective(self, DeviceBank(catalog, select_device(self.training)), distributed)


@dataclass(frozen=True)
class StemPlanBatches:
    """A scene `plan`, each source's stem in `source_stems`, and each stem's class, or -1, in `stem_classes`."""

    planner: ScenePlanner
    settings: GuidanceSettings
    recording_classes: list[int]  # -1 for other sounds, and -2 for backgrounds.
    class_count: int
    seed: tuple[int, ...]

    def __call__(self, index: int) -> dict[str, NDArray[Any]]:
        rng, settings, size = np.random.default_rng((*self.seed, index)), self.settings, self.settings.batch_size
        fields = self.planner.plan_scenes(rng, size, settings.frames * HOP_SAMPLES, SOURCES_PER_SCENE * size)
        plan = SourcePlan(*fields.astype(int))
        stem_classes, source_stems = np.full((size + 1, CLASS_STEM_COUNT), -1), []
        for scene, recording in zip(plan.scene, plan.recording, strict=True):
            label, classes = self.recording_classes[recording], stem_classes[scene].tolist()
            if label >= -1 and rng.random() < settings.relabel_probability:
                label = int(rng.integers(self.class_count))
            if label >= 0 and label not in classes and -1 in classes and rng.random() >= settings.miss_probability:
                stem_classes[scene, classes.index(-1)] = classes[classes.index(-1)] = label
            source_stems.append(classes.index(label) if label >= 0 and label in classes else CLASS_STEM_COUNT)
        for scene, stem in np.argwhere(
            (stem_classes < 0) & (rng.random(stem_classes.shape) < settings.false_probability)
        ):
            if (label := int(rng.integers(self.class_count))) not in stem_classes[scene]:
                stem_classes[scene, stem] = label
        return {"plan": fields, "source_stems": np.array(source_stems), "stem_classes": stem_classes[:size]}


class NetworkInputs(NamedTuple):
    power: Tensor  # (scenes, frames, bands)
    scores: Tensor  # (scenes, class stems, steps), simulated.
    classes: Tensor  # (scenes, class stems)


class MaskTargets(NamedTuple):
    power: Tensor  # (scenes, 1, frames, bands) of the mixture. It sums to 1 in each scene.
    optimal_masks: Tensor  # (scenes, stems, frames, bands)
    power_ratios: Tensor  # (scenes, stems, frames, bands)
    energy: Tensor  # (scenes, stems)


class GuidedSeparationObjective(Objective):
    network: GuidedSeparator

    def __init__(self, recipe: GuidedSeparationRecipe, bank: DeviceBank, distributed: DistributedContext) -> None:
        super().__init__()
        self.recipe, self._bank = recipe, bank
        # A child class shares its parent's stem, so that the stems sum to the mixture.
        parents = {name: get_sound_class(name).parent for name in bank.classes}
        roots = {name: str(parent) if parent in parents else name for name, parent in parents.items()}
        self.classes = tuple(name for name in bank.classes if roots[name] == name)
        self.network = GuidedSeparator(len(self.classes), recipe.network)
        recording_classes = [
            self.classes.index(roots[entry.labels[0]]) if entry.role == "foreground" else -1 - (entry.role != "other")
            for entry in bank.entries
        ]
        planner = ScenePlanner(bank.entries, bank.lengths.cpu().numpy(), recipe.scenes)
        seed = recipe.training.seed, distributed.rank
        self.batches = StemPlanBatches(planner, recipe.guidance, recording_classes, len(self.classes), seed)
        self._bands = torch.tensor(create_band_matrix(), device=bank.device).repeat_interleave(2, dim=0)
        self._window = torch.tensor(create_sqrt_hann_window(FFT_SIZE), device=bank.device)

    def forward(self, batch: Batch, step: int) -> dict[str, Tensor]:
        inputs, targets = self._render_example(batch)
        is_used = functional.pad(batch["stem_classes"] >= 0, (0, 1), value=True)
        logits = self.network(*inputs)
        log_masks = logits.masked_fill(~is_used[..., None, None], -1e4).log_softmax(1, dtype=torch.float32)
        min_errors = (targets.energy - (targets.optimal_masks.square() * targets.power).sum((2, 3))).clamp(min=0)
        errors = ((log_masks.exp() - targets.optimal_masks).square() * targets.power).sum((2, 3)) + min_errors
        floors = SNR_CLAMP_RATIO * targets.energy + 0.1 * SILENT_ENERGY_RATIO
        floors = torch.where(targets.energy < SILENT_ENERGY_RATIO, SILENT_ENERGY_RATIO, floors)
        weights = functional.pad(is_used[:, :-1].float(), (0, 1), value=OTHER_STEM_WEIGHT)
        loudness = targets.power**0.25
        cross_entropy = -(targets.power_ratios * log_masks * loudness).sum((2, 3)) / loudness.sum((2, 3))
        return {
            "error": (weights * 10 * torch.log10(1 + errors / floors)).sum() / weights.sum(),
            "masks": self.recipe.guidance.mask_loss_weight * (cross_entropy * is_used).sum(1).mean(),
        }

    def export_model(self) -> ModelFile:
        inputs = {
            "power": (torch.rand(2, 64, BAND_COUNT), {0: "batch", 1: "frames"}),
            "scores": (torch.rand(2, 3, 64 // FRAME_STRIDE), {0: "batch", 1: "stems", 2: "steps"}),
            "classes": (torch.zeros(2, 3, dtype=torch.int64), {0: "batch", 1: "stems"}),
        }
        description = SeparatorDescription(  # Chosen on new recordings, with the bundled detector.
            classes=self.classes,
            network_weight=0.65,
            timing_weight=0,
            peak_exponent=0.5,
            overlap_boost=2.5,
            stem_threshold=3e-6,
        )
        parts = {SEPARATOR_PART: export_graph(self.network, inputs, ["logits"])}
        return ModelFile(SEPARATOR_KIND, description.model_dump(mode="json"), parts)

    def quantise_model(self, model: ModelFile) -> ModelFile:
        feeds: list[Feed] = []
        for index in range(-(-MAX_CALIBRATION_WINDOWS // self.recipe.guidance.batch_size)):
            batch = {name: torch.tensor(values).to(self._bank.device) for name, values in self.batches(index).items()}
            inputs, _ = self._render_example(batch)
            scenes = zip(*(values.cpu().numpy()[:, None] for values in inputs), strict=True)
            feeds += [dict(zip(inputs._fields, scene, strict=True)) for scene in scenes]
        return quantise_separator(model, feeds[:MAX_CALIBRATION_WINDOWS])

    @torch.no_grad()
    def _render_example(self, batch: Batch) -> tuple[NetworkInputs, MaskTargets]:
        settings, shape = self.recipe.guidance, (self.recipe.guidance.batch_size, CLASS_STEM_COUNT + 1)
        with torch.autocast(self._bank.device.type, enabled=False):
            sources = render_sources(self._bank, batch["plan"], settings.frames * HOP_SAMPLES)
            indices = sources.plan.scene * shape[1] + batch["source_stems"]
            stems = sum_by_index(sources.audio, indices, shape[0] * shape[1]).unflatten(0, shape)
            stems = apply_rooms(self._bank, stems, self.recipe.scenes.reverb_ratio)
            frames = functional.pad(stems, (HOP_SAMPLES, 0)).unfold(2, FFT_SIZE, HOP_SAMPLES)
            spectra = torch.view_as_real(torch.fft.rfft(frames * self._window)).flatten(3)
            mixture = spectra.sum(1, keepdim=True)
            power, stem_powers = mixture.square() @ self._bands + 1e-12, spectra.square() @ self._bands + 1e-20
            total = power.sum((2, 3))
            targets = MaskTargets(
                power=power / total[..., None, None],
                optimal_masks=(spectra * mixture) @ self._bands / power,
                power_ratios=stem_powers / stem_powers.sum(1, keepdim=True),
                energy=stem_powers.sum((2, 3)) / total,
            )
            scores = simulate_scores(sources, batch["source_stems"], shape[0], CLASS_STEM_COUNT)
        classes = batch["stem_classes"]
        return NetworkInputs(targets.power[:, 0], scores * (classes >= 0)[..., None], classes.clamp(min=0)), targets
