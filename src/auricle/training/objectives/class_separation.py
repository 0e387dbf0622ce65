"""Training a separator whose stems are classes, conditioned on noisy hints of the classes present."""

from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from auricle.core.classes import find_class_name, load_builtin_classes
from auricle.core.errors import UsageError, create_unknown_choice_error
from auricle.core.settings import Ratio
from auricle.data.bank import Bank, Pool
from auricle.data.mixer import Mixer, MixerSettings
from auricle.models.model_file import ModelFile
from auricle.networks.class_separator import ClassSeparator, ClassSeparatorSettings
from auricle.separation.graphs import OTHER_STEM, SEPARATOR_KIND, SEPARATOR_PART, SeparatorDescription
from auricle.separation.spectrum import BAND_COUNT, create_band_matrix
from auricle.training.augmentation.remixing import MAX_SOUNDS, IsolatedSoundBatches, Remix, Remixer, RemixSettings
from auricle.training.export import export_graph
from auricle.training.objective import Batch, DistributedContext, Objective
from auricle.training.recipe import Recipe

SNR_CLAMP_RATIO = 0.002  # Soft-clamps the SNR loss at 27 dB.
MIN_STEM_ENERGY = 0.001  # Relative to the mixture. A stem with less energy counts as silent.
OTHER_WEIGHT = 0.3
NETWORK_WEIGHT, TIMING_WEIGHT = 0.6, 0.9  # Exported blending weights: the network is overconfident on unseen sounds.
VALIDATION_BATCHES = 4
VALIDATION_SEED = 2**31


class ClassSeparationRecipe(Recipe):
    network: ClassSeparatorSettings = ClassSeparatorSettings()
    mixer: MixerSettings = MixerSettings(events=(MAX_SOUNDS, MAX_SOUNDS))
    remix: RemixSettings = RemixSettings()
    held_out: float = Field(0.1, ge=0, lt=1, description="The fraction of source recordings for validation.")
    hint_drop_probability: Ratio = Field(0.05, description='For a present class. Its sound then belongs to "other".')
    false_hint_probability: Ratio = Field(0.07, description="For an absent class.")
    mask_loss_weight: float = Field(4, ge=0, description="Of the cross-entropy, which also covers quiet bins.")
    ema_decay: float = Field(0.999, ge=0, lt=1, description="The exported weights are an EMA of the student's.")

    def check_settings_apply(self, data_directory: Path) -> None:
        classes = Bank.from_directory(data_directory).classes
        for name in (name for name in self.remix.favoured if name not in classes):
            # The bundled recipe favours a built-in class, which a bank need not have.
            if name not in load_builtin_classes() or find_class_name(name, classes):
                raise create_unknown_choice_error("class in remix.favoured", name, classes)

    def build_objective(self, data_directory: Path, distributed: DistributedContext) -> Objective:
        bank = Bank.from_directory(data_directory)
        if OTHER_STEM in map(str.casefold, bank.classes):
            raise UsageError(f"{data_directory}: the class name {OTHER_STEM!r} is reserved for the residual stem.")
        # A sound that may contain a class would train the network to leave that class in "other".
        other_recordings = [other for other in bank.other.recordings if other.unsure.isdisjoint(bank.classes)]
        bank = replace(bank, other=Pool(other_recordings))
        return ClassSeparation(
            self, *(bank.split_groups(self.held_out) if self.held_out else (bank, bank)), distributed
        )


class MaskTargets(NamedTuple):
    """The targets of the masks. The stems are the classes, followed by the residual."""

    power: Tensor  # (scenes, frames, bands) of the mixture, adding up to 1 in each scene.
    hints: Tensor  # (scenes, classes)
    ideal_masks: Tensor  # (scenes, stems, frames, bands): the masks with the minimum error.
    power_ratios: Tensor  # (scenes, stems, frames, bands): each stem's fraction of the power.
    energy: Tensor  # (scenes, stems)
    min_error: Tensor  # (scenes, stems): the error energy of the ideal masks.


class ClassSeparation(Objective):
    network: ClassSeparator
    bands: Tensor

    def __init__(
        self, recipe: ClassSeparationRecipe, bank: Bank, held_out: Bank, distributed: DistributedContext
    ) -> None:
        super().__init__()
        self.recipe, self.classes = recipe, bank.classes
        self.student = ClassSeparator(len(self.classes), recipe.network)
        self.network = deepcopy(self.student).requires_grad_(False)
        self.remixer = Remixer(recipe.remix, self.classes)
        self.batches = IsolatedSoundBatches(
            Mixer(bank, recipe.mixer), recipe.remix.loaded, (recipe.training.seed, distributed.rank)
        )
        self._validation_batches = IsolatedSoundBatches(
            Mixer(held_out, recipe.mixer), recipe.remix.loaded, (VALIDATION_SEED,)
        )
        self.register_buffer("bands", torch.tensor(create_band_matrix()).repeat_interleave(2, dim=0), persistent=False)

    def forward(self, batch: Batch, step: int) -> dict[str, Tensor]:
        if step == 0:  # `training.start_from` initialises only `network`.
            self.student.load_state_dict(self.network.state_dict())
        targets = self._compute_targets(batch)
        log_masks = _predict_log_masks(self.student, targets)
        errors = _compute_error_energy(log_masks.exp(), targets)
        floors = torch.where(
            targets.energy < MIN_STEM_ENERGY, MIN_STEM_ENERGY, SNR_CLAMP_RATIO * targets.energy + 0.1 * MIN_STEM_ENERGY
        )
        weights = functional.pad((targets.hints > 0).float(), (0, 1), value=OTHER_WEIGHT)
        loudness = targets.power**0.25
        cross_entropy = (
            -(targets.power_ratios * log_masks).sum(1) * loudness / (loudness.sum((1, 2), keepdim=True) + 1e-9)
        )
        return {
            "error": (weights * 10 * torch.log10(1 + errors / floors)).sum() / weights.sum(),
            "mask": self.recipe.mask_loss_weight * cross_entropy.sum((1, 2)).mean(),
        }

    @torch.no_grad()
    def finish_step(self, step: int) -> None:
        ema_tensors, student_tensors = (
            [tensor for tensor in (*network.parameters(), *network.buffers()) if tensor.is_floating_point()]
            for network in (self.network, self.student)
        )
        torch._foreach_lerp_(ema_tensors, student_tensors, max(1 - self.recipe.ema_decay, min(10 / (step + 1), 1)))

    def validate(self) -> dict[str, float]:
        """`score` is the SNR improvement of classes in mixtures, and `lone` the SNR of isolated classes."""
        input_snrs: list[Tensor] = []
        output_snrs: list[Tensor] = []
        batch = {
            name: torch.as_tensor(values, device=self.device) for name, values in self._validation_batches(0).items()
        }
        torch.manual_seed(VALIDATION_SEED)
        for _ in range(VALIDATION_BATCHES):
            targets = self._compute_targets(batch)
            masks = _predict_log_masks(self.network, targets).exp()
            is_scored = functional.pad(targets.hints > 0, (0, 1)) & (targets.energy > MIN_STEM_ENERGY)
            for snrs, mask in ((input_snrs, torch.ones_like(masks)), (output_snrs, masks)):
                snrs.append(-10 * torch.log10(_compute_error_energy(mask, targets) / targets.energy + 1e-3)[is_scored])
        mixed, separated = torch.cat(input_snrs), torch.cat(output_snrs)
        improvements, isolated = (separated - mixed)[mixed < 10], separated[mixed > 29]
        return {"score": float(improvements.mean().nan_to_num()), "lone": float(isolated.mean().nan_to_num())}

    def export_model(self) -> ModelFile:
        inputs = {
            "power": (torch.rand(2, 64, BAND_COUNT), {0: "batch", 1: "frames"}),
            "hints": (torch.rand(2, len(self.classes)), {0: "batch"}),
        }
        description = SeparatorDescription(
            classes=self.classes, network_weight=NETWORK_WEIGHT, timing_weight=TIMING_WEIGHT
        ).model_dump(mode="json")
        return ModelFile(SEPARATOR_KIND, description, {SEPARATOR_PART: export_graph(self.network, inputs, ["logits"])})

    @torch.no_grad()
    def _compute_targets(self, batch: Batch) -> MaskTargets:
        with torch.autocast(self.device.type, enabled=False):
            remix: Remix = self.remixer(batch)
            hints, membership = self._sample_hints(remix.labels)
            sounds = remix.spectra.flatten(3)  # (scenes, sounds, frames, bins * 2)
            mixture = sounds.sum(1, keepdim=True)
            power = mixture.square() @ self.bands + 1e-12
            sound_power = sounds.square() @ self.bands + 1e-20
            ideal_masks, power_ratios = (
                torch.einsum("bsc,bstf->bctf", membership, ratios)
                for ratios in ((sounds * mixture) @ self.bands / power, sound_power / sound_power.sum(1, keepdim=True))
            )
            total = power.sum((2, 3))
            # Sounds of one stem add up as waveforms, so the products between them count too.
            products = sounds.flatten(2) @ sounds.flatten(2).mT
            energy = (membership[:, :, None] * membership[:, None] * products[..., None]).sum((1, 2)) / total
            power = power / total[..., None, None]
            min_error = (energy - (ideal_masks.square() * power).sum((2, 3))).clamp(min=0)
        return MaskTargets(power[:, 0], hints, ideal_masks, power_ratios, energy, min_error)

    def _sample_hints(self, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Return simulated detector hints (scenes, classes), and each sound's stem as (scenes, sounds, stems)."""
        membership = labels[..., None] == torch.arange(len(self.classes), device=labels.device)
        is_present = membership.any(1)
        hint_noise, confidence_noise = torch.rand(2, *is_present.shape, device=labels.device)
        is_hinted = torch.where(
            is_present, hint_noise >= self.recipe.hint_drop_probability, hint_noise < self.recipe.false_hint_probability
        )
        hints = is_hinted * (0.05 + 0.95 * torch.where(is_present, 1 - confidence_noise**3, confidence_noise**2.5))
        membership = membership & is_hinted[:, None]
        return hints, torch.cat([membership, ~membership.any(2, keepdim=True)], dim=2).float()


def _predict_log_masks(network: ClassSeparator, targets: MaskTargets) -> Tensor:
    """Only the hinted classes and "other" compete for each time-frequency bin."""
    is_absent = functional.pad(targets.hints == 0, (0, 1))[..., None, None]
    logits: Tensor = network(targets.power, targets.hints)
    return logits.masked_fill(is_absent, -1e4).log_softmax(1, dtype=torch.float32)


def _compute_error_energy(masks: Tensor, targets: MaskTargets) -> Tensor:
    """Return the (scenes, stems) energy of the difference between each masked mixture and its stem."""
    return ((masks - targets.ideal_masks).square() * targets.power[:, None]).sum((2, 3)) + targets.min_error
