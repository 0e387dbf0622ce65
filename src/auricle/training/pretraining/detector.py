"""Pretraining of detectors on scenes that are mixed on the device, from their labels or from teachers."""

from copy import deepcopy
from pathlib import Path
from typing import Literal, Self

import torch
from pydantic import model_validator
from torch import Tensor, nn

from auricle.core.errors import UsageError
from auricle.data.scene_plans import ScenePlanner, SceneSettings
from auricle.formats.names import format_names
from auricle.models.model_file import ModelFile
from auricle.networks.functional import convert_to_channels_last
from auricle.networks.modular import HOPS_PER_STEP, ModularNetwork, ModularSettings
from auricle.networks.yamnet import MIDDLE_WIDTH, YamnetEncoder
from auricle.training.detector_recipe import DetectorRecipe
from auricle.training.devices import select_device
from auricle.training.export import export_detector
from auricle.training.objective import Batch, DistributedContext, Objective
from auricle.training.pretraining.device_bank import DeviceBank
from auricle.training.pretraining.device_mixer import FRAME_SAMPLES
from auricle.training.pretraining.examples import (
    ExamplePool,
    ExampleRenderer,
    PlanBatches,
    PretrainingSettings,
    run_encoder,
)
from auricle.training.pretraining.label_review import mark_uncertain_classes
from auricle.training.pretraining.losses import FeatureRegressor, compute_detection_loss
from auricle.training.pretraining.mel_augmentation import augment_mels
from auricle.training.pretraining.teachers import load_teacher
from auricle.training.pretraining.validation import ClipValidator
from auricle.training.quantise import quantise_detector
from auricle.training.weight_recovery import load_model_weights

CROP_COUNTS = (1, 2, 1, 2, 4)  # Successive steps cut each scene into this many windows, since files can be short.
PRIOR_LOGIT = -3.5
CALIBRATION_SCENE_COUNT = 48


class PretrainingRecipe(DetectorRecipe):
    objective: Literal["pretraining"]
    network: ModularSettings = ModularSettings(scaling="running", frames_per_step=2)
    scenes: SceneSettings = SceneSettings()
    pretraining: PretrainingSettings = PretrainingSettings()

    @model_validator(mode="after")
    def _check_networks(self) -> Self:
        networks = [self.network, *filter(None, [self.pretraining.companion])]
        if any(HOPS_PER_STEP * self.features.hop != FRAME_SAMPLES * each.frames_per_step for each in networks):
            raise ValueError("pretraining needs frames of 32 ms: features.hop = 256 and frames_per_step = 2")
        if any(network.scaling.startswith("bin") for network in networks):
            raise ValueError("pretraining does not support per-bin scaling")
        if self.scenes.distorted_ratio and not self.pretraining.teachers:
            raise ValueError("scenes.distorted_ratio needs pretraining.teachers")
        if self.pretraining.initial_model_weight and not self.pretraining.initial_model:
            raise ValueError("pretraining.initial_model_weight needs pretraining.initial_model")
        return self

    def build_objective(self, data_directory: Path, distributed: DistributedContext) -> "PretrainingObjective":
        bank = DeviceBank(self.scenes.read_catalog(data_directory), select_device(self.training))
        validator = ClipValidator(data_directory / self.scenes.table, bank.classes)
        return PretrainingObjective(self, bank, validator, distributed)

    def load_pretrained_weights(self, objective: Objective) -> None:
        if self.pretraining.initial_model and isinstance(objective.network, ModularNetwork):
            load_model_weights(ModelFile.read(self.pretraining.initial_model), objective.network)


class PretrainingObjective(Objective):
    network: ModularNetwork
    warm_start_modules = ("companion", "regressors")

    def __init__(
        self, recipe: PretrainingRecipe, bank: DeviceBank, validator: ClipValidator, distributed: DistributedContext
    ) -> None:
        super().__init__()
        self.recipe, self.settings, self.classes = recipe, recipe.pretraining, bank.classes
        if unknown := self.settings.class_teacher_weights.keys() - set(self.classes):
            raise UsageError(f"pretraining.class_teacher_weights: the catalog has no class {format_names(unknown)}.")
        self._validator, yamnet = validator, YamnetEncoder().build()
        teachers = [load_teacher(source, self.classes, recipe.training.factories) for source in self.settings.teachers]
        for module in yamnet, *teachers:
            convert_to_channels_last(module.to(bank.device))
        mark_uncertain_classes(bank, yamnet)
        self.network = recipe.network.build(recipe.features, self.classes)
        companion = self.settings.companion
        self.companion = companion.build(recipe.features, self.classes) if companion else None
        teacher_width = sum(teacher.embedding_width for teacher in teachers)
        self.regressors = nn.ModuleDict()
        for name, network in self._get_networks().items():
            nn.init.constant_(network.classifier.bias, PRIOR_LOGIT)
            source = network.encoder if network.encoder and _has_trainable_encoder(network) else network.front
            self.regressors[f"{name}_regressor"] = FeatureRegressor(source.width, teacher_width)
        planner = ScenePlanner(bank.entries, bank.lengths.cpu().numpy(), recipe.scenes)
        plans = PlanBatches(planner, self.settings, (recipe.training.seed, distributed.rank))
        self.renderer = ExampleRenderer(plans, bank, self.network.log_mel, yamnet, teachers)
        self.batches = self.renderer.render_batch if bank.device.type == "cpu" else plans
        self._pool: tuple[int, ExamplePool] | None = None

    def forward(self, batch: Batch, step: int) -> dict[str, Tensor]:
        pool = self._get_pool(batch, step // self.recipe.training.repeats)
        rows = torch.randperm(len(pool.audio), device=self.device)[: self.settings.batch_size]
        examples = ExamplePool(*(values[rows] for values in pool))
        audio, mels, patches, teacher_features = (
            values.unflatten(1, (CROP_COUNTS[step % len(CROP_COUNTS)], -1)).flatten(0, 1).float()
            for values in (examples.audio, examples.mels, examples.yamnet_patches, examples.teacher_features)
        )
        mels, embedding = augment_mels(mels), patches[..., MIDDLE_WIDTH:]
        scores, terms = self.renderer.yamnet.compute_logits(embedding).sigmoid(), {}
        for name, network in self._get_networks().items():
            steps = network.front(network.scaling(mels).unsqueeze(1))
            encoded = run_encoder(network, audio, patches)
            output = network.forward_embedding(steps, encoded)
            terms[name] = compute_detection_loss(output, examples.targets.float(), examples.known, examples.tags)
            if not self.settings.feature_weight:
                continue
            regressor, inputs = (
                self.regressors[f"{name}_regressor"],
                encoded if _has_trainable_encoder(network) else steps,
            )
            terms[f"{name}_features"] = self.settings.feature_weight * regressor(
                inputs, embedding, scores, teacher_features
            )
        return terms

    def validate(self) -> dict[str, float]:
        figures = {
            "score" if name == "network" else name: self._validator.compute_mean_average_precision(network, self.device)
            for name, network in self._get_networks().items()
        }
        return {name: value for name, value in figures.items() if value is not None}

    def export_model(self) -> ModelFile:
        network = deepcopy(self.network)
        if weight := self.settings.initial_model_weight:  # Keeps more of that model's accuracy (Wortsman et al., 2022).
            load_model_weights(ModelFile.read(str(self.settings.initial_model)), network)
            for blended, trained in zip(network.parameters(), self.network.parameters(), strict=True):
                blended.data.lerp_(trained.data, 1 - weight)
        return export_detector([network], self.recipe.decoding)

    def export_auxiliary_models(self) -> dict[str, ModelFile]:
        return {"companion": export_detector([self.companion], self.recipe.decoding)} if self.companion else {}

    def quantise_model(self, model: ModelFile) -> ModelFile:
        return quantise_detector(model, self.renderer.mix_sample_audio(CALIBRATION_SCENE_COUNT).cpu().numpy())

    def _get_networks(self) -> dict[str, ModularNetwork]:
        return {"network": self.network} | ({"companion": self.companion} if self.companion else {})

    def _get_pool(self, batch: Batch, batch_index: int) -> ExamplePool:
        if "plans" not in batch:
            return ExamplePool(**batch)
        if self._pool is None or self._pool[0] != batch_index:
            self._pool = batch_index, self.renderer.render_pool(batch)
        return self._pool[1]


def _has_trainable_encoder(network: ModularNetwork) -> bool:
    return network.settings.encoder is not None and network.settings.encoder.fine_tune
