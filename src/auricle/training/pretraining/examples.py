"""Pools of pretraining examples: mixed scenes with their features, and with targets from labels and teachers."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor
from torch.nn import functional

from auricle.core.settings import Ratio, Settings
from auricle.data.scene_plans import ScenePlanner
from auricle.networks.base import LogMel
from auricle.networks.modular import ModularNetwork, ModularSettings
from auricle.networks.yamnet import Yamnet, YamnetEncoder
from auricle.training.pretraining.device_bank import DeviceBank
from auricle.training.pretraining.device_mixer import Scenes, mix_scenes, render_sources
from auricle.training.pretraining.losses import PATCH_STEPS
from auricle.training.pretraining.validation import WINDOW_SAMPLES

SOURCES_PER_SCENE = 3.25  # The capacity of a plan; the mean count is lower.


class PretrainingSettings(Settings):
    """The teachers, the companion network and the batches of pretraining."""

    teachers: tuple[Path, ...] = Field((), description="Finished runs or models, whose mean logits label the scenes.")
    teacher_weight: Ratio = Field(0.5, description="The teachers' part of a target whose true label is known.")
    class_teacher_weights: dict[str, Ratio] = Field(
        default_factory=dict, description="Overrides `teacher_weight` for classes on which the teachers are weak."
    )
    initial_model: str | None = Field(None, description="A model that provides the initial weights of `network`.")
    initial_model_weight: Ratio = Field(0, description="The exported weights are blended with this part of those.")
    companion: ModularSettings | None = Field(None, description="A second network, exported as `companion.auricle`.")
    batch_size: PositiveInt = Field(48, description="Scenes of 10.24 s in a step.")
    render_size: PositiveInt = Field(48, description="Scenes that are mixed and labelled at once.")
    render_count: PositiveInt = Field(1, description="Renders in the pool that `training.repeats` steps sample from.")
    feature_weight: NonNegativeFloat = Field(
        0.5, description="The loss weight of predicting YAMNet's and the teachers' features."
    )


class ExamplePool(NamedTuple):
    audio: Tensor  # (scenes, samples)
    mels: Tensor  # (scenes, hops, mels)
    targets: Tensor  # (scenes, frames, classes)
    known: Tensor  # (scenes, frames, classes)
    tags: Tensor  # (scenes, classes)
    yamnet_patches: Tensor  # (scenes, patches, width): the middle layer, then the embedding.
    teacher_features: Tensor  # (scenes, patches, width)


@dataclass(frozen=True)
class PlanBatches:
    planner: ScenePlanner
    settings: PretrainingSettings
    seed: tuple[int, ...]

    def __call__(self, index: int) -> dict[str, NDArray[Any]]:
        rng, size = np.random.default_rng((*self.seed, index)), self.settings.render_size
        shape = size, WINDOW_SAMPLES, round(SOURCES_PER_SCENE * size)
        plans = [self.planner.plan_scenes(rng, *shape) for _ in range(self.settings.render_count)]
        return {"plans": np.stack(plans), "seed": rng.integers(2**62, size=1)}


@dataclass(frozen=True)
class ExampleRenderer:
    """Renders on the bank's device. It is not a module, so its networks stay out of checkpoints and training mode."""

    plans: PlanBatches
    bank: DeviceBank
    log_mel: LogMel
    yamnet: Yamnet
    teachers: list[ModularNetwork]

    def render_batch(self, index: int) -> dict[str, NDArray[Any]]:
        """Return the fields of the pool `index`. On a CPU, a data loader's worker can do this during training."""
        return {name: values.numpy() for name, values in self.render_pool(self.plans(index))._asdict().items()}

    def render_pool(self, batch: Mapping[str, Any]) -> ExamplePool:
        """Render a batch of `plans`. Its own seed makes the pool independent of the step at which a run resumes."""
        device = self.bank.device
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            torch.manual_seed(int(batch["seed"][0]))
            renders = [self._render_examples(plan) for plan in torch.as_tensor(batch["plans"], device=device)]
        return ExamplePool(*map(torch.cat, zip(*renders, strict=True)))

    def mix_sample_audio(self, min_scene_count: int) -> Tensor:
        """Return (scenes, samples)."""
        render_count = -(-min_scene_count // self.plans.settings.render_size)
        plans = (self.plans(index)["plans"][0] for index in range(render_count))
        return torch.cat([self._mix_scenes(torch.as_tensor(plan, device=self.bank.device)).audio for plan in plans])

    @torch.no_grad()
    def _render_examples(self, plan: Tensor) -> ExamplePool:
        audio, targets, known, tags = self._mix_scenes(plan)
        patches = torch.cat(self.yamnet.embed_patches(audio), 2)
        outputs = [
            teacher.forward_encoded(teacher.scaling(teacher.log_mel(audio)), run_encoder(teacher, audio, patches))
            for teacher in self.teachers
        ]
        if outputs:
            settings, scores = self.plans.settings, torch.stack([output.logits for output in outputs]).mean(0).sigmoid()
            weights = [settings.class_teacher_weights.get(name, settings.teacher_weight) for name in self.bank.classes]
            targets = torch.where(known, targets.lerp(scores, scores.new_tensor(weights)), scores)
            known = torch.ones_like(known)
        pooled = [output.embedding.unflatten(1, (-1, PATCH_STEPS)).mean(2) for output in outputs]
        features = torch.cat([patches[..., :0], *(functional.layer_norm(item, item.shape[2:]) for item in pooled)], 2)
        mels = self.log_mel(audio)
        return ExamplePool(audio, mels.half(), targets.half(), known, tags, patches.half(), features.half())

    def _mix_scenes(self, plan: Tensor) -> Scenes:
        with torch.autocast(plan.device.type, enabled=False):
            sources = render_sources(self.bank, plan, WINDOW_SAMPLES)
            scene_count, reverb_ratio = self.plans.settings.render_size, self.plans.planner.settings.reverb_ratio
            return mix_scenes(self.bank, sources, scene_count, reverb_ratio)


def run_encoder(network: ModularNetwork, audio: Tensor, yamnet_patches: Tensor) -> Tensor | None:
    """Return the output of the network's encoder, if it has one. That of a frozen YAMNet is known already."""
    if network.settings.encoder == YamnetEncoder():
        return yamnet_patches.repeat_interleave(PATCH_STEPS, 1)
    return network.encoder(audio) if network.encoder else None
