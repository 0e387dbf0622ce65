"""Training TDCN++: on known sources with a permutation-invariant loss, or on any recordings with MixIT."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from auricle.audio import find_audio
from auricle.audio.features import SAMPLE_RATE
from auricle.core.errors import InputError, UsageError
from auricle.core.events import FloatArray
from auricle.core.settings import Settings
from auricle.data.bank import Bank
from auricle.data.fuss import FussSplit, is_fuss
from auricle.data.mixer import Mixer, MixerSettings
from auricle.data.store import AudioStore
from auricle.metrics.separation import MixtureScore, score_mixture, summarize_mixture_scores
from auricle.models.model_file import ModelFile
from auricle.networks.tdcn import Tdcn, TdcnSettings
from auricle.separation.graphs import SEPARATOR_KIND, SEPARATOR_PART, SeparatorDescription
from auricle.training.export import export_graph
from auricle.training.objective import Batch, DistributedContext, Objective
from auricle.training.objectives.separation_losses import compute_mixit_loss, compute_pit_loss, find_best_remix
from auricle.training.recipe import Recipe
from auricle.training.run import Run

VALIDATION_SEED = 2**31
LEVEL_RANGE_DB = 5  # The level of each MixIT recording varies by ± this.

ReferenceSampler = Callable[[np.random.Generator, int], list[FloatArray]]  # (rng, max_samples) to references.


class MixtureSettings(Settings):
    batch: PositiveInt = Field(16, description="Mixtures per step.")
    clip_seconds: float = Field(10, ge=0.25, le=60, description="The length of a mixture.")
    held_out: float = Field(0.1, gt=0, le=0.5, description="The validation fraction, if the data has no such split.")
    validation_batches: PositiveInt = Field(8, description="Batches per validation.")


class TdcnRecipe(Recipe):
    network: TdcnSettings = TdcnSettings()
    data: MixtureSettings = MixtureSettings()


class PitRecipe(TdcnRecipe):
    mixer: MixerSettings = MixerSettings(events=(0, 2), others=(0, 1), snr=(-5, 25), other_snr=(-5, 25))

    def check_settings_apply(self, data_directory: Path) -> None:
        if is_fuss(data_directory):
            self.require_defaults(["mixer", "data.held_out"], f"{data_directory} has FUSS's own mixtures and splits")

    def build_objective(self, data_directory: Path, distributed: DistributedContext) -> Objective:
        if is_fuss(data_directory):
            splits = [FussSplit.from_directory(data_directory / name) for name in ("train", "validation")]
            samplers: list[ReferenceSampler] = [split.sample_sources for split in splits]
            max_sources = max(split.max_source_count for split in splits)
        else:
            banks = Bank.from_directory(data_directory).split_groups(self.data.held_out)
            samplers = [partial(_sample_scene_sources, Mixer(bank, self.mixer)) for bank in banks]
            max_sources = 1 + self.mixer.events[1] + self.mixer.others[1]
        if max_sources > self.network.sources:
            raise UsageError(
                f"A mixture may have {max_sources} sources, but network.sources is {self.network.sources}."
            )
        return SourceSeparation(self, samplers[0], samplers[1], self.network.sources, distributed)


class MixitRecipe(TdcnRecipe):
    def build_objective(self, data_directory: Path, distributed: DistributedContext) -> Objective:
        store = AudioStore(list(find_audio(data_directory).values()))
        indices = [int(index) for index in np.random.default_rng(0).permutation(len(store)) if store.get_length(index)]
        if not indices:
            raise InputError(f"{data_directory}: no audio found.")
        validation_count = max(round(self.data.held_out * len(indices)), 2)
        training_indices, validation_indices = (
            (indices[validation_count:], indices[:validation_count])
            if len(indices) >= 2 * validation_count
            else (indices, indices)
        )
        return Mixit(
            self, RecordingPairs(store, training_indices), RecordingPairs(store, validation_indices), 2, distributed
        )


class RecordingPairs:
    """Excerpts of two recordings, at similar levels."""

    def __init__(self, store: AudioStore, indices: list[int]) -> None:
        self._store, self._indices = store, np.array(indices)

    def __call__(self, rng: np.random.Generator, sample_count: int) -> list[FloatArray]:
        pair = []
        for index in rng.choice(self._indices, 2, replace=len(self._indices) < 2):
            excess = self._store.get_length(index) - sample_count
            audio = self._store.read_excerpt(index, int(rng.integers(max(excess, 0) + 1)), sample_count)
            level = 0.05 * 10 ** (rng.uniform(-LEVEL_RANGE_DB, LEVEL_RANGE_DB) / 20)
            audio *= level / (audio.std() + 0.01 * self._store.get_peak(index))
            pair.append(np.pad(audio, (int(rng.integers(sample_count - len(audio) + 1)), 0)))
        return pair


@dataclass(frozen=True)
class MixtureBatches:
    """Batches of `references` (batch, references, samples), padded with silence."""

    sampler: ReferenceSampler
    shape: tuple[int, int, int]
    seed: tuple[int, ...]

    def __call__(self, index: int) -> dict[str, FloatArray]:
        rng, references = np.random.default_rng((*self.seed, index)), np.zeros(self.shape, np.float32)
        for rows in references:
            for row, audio in zip(rows, self.sampler(rng, len(rows[0])), strict=False):
                row[: len(audio)] = audio
        return {"references": references}


class SourceSeparation(Objective):
    network: Tdcn

    def __init__(
        self,
        recipe: TdcnRecipe,
        sampler: ReferenceSampler,
        validation_sampler: ReferenceSampler,
        reference_count: int,
        distributed: DistributedContext,
    ) -> None:
        super().__init__()
        self.recipe, self.distributed, self.network = recipe, distributed, Tdcn(recipe.network)
        shape = recipe.data.batch, reference_count, round(recipe.data.clip_seconds * SAMPLE_RATE)
        self.batches = MixtureBatches(sampler, shape, (recipe.training.seed, distributed.rank))
        self._validation_batches = MixtureBatches(validation_sampler, shape, (VALIDATION_SEED,))

    def forward(self, batch: Batch, step: int) -> dict[str, Tensor]:
        references = batch["references"]
        estimates = self.network(references.sum(1))
        with torch.autocast(self.device.type, enabled=False):
            return {"separation": self.compute_loss(references, estimates).mean()}

    def compute_loss(self, references: Tensor, estimates: Tensor) -> Tensor:
        return compute_pit_loss(references, estimates)

    def align_estimates(self, references: Tensor, estimates: Tensor) -> Tensor:
        return estimates

    def validate(self) -> dict[str, float]:
        """`score` is the mean SI-SNR improvement, in dB, on mixtures of several references."""
        shard: list[MixtureScore] = []
        for index in range(self.distributed.rank, self.recipe.data.validation_batches, self.distributed.size):
            references = self._validation_batches(index)["references"]
            device_references = torch.from_numpy(references).to(self.device)
            estimates = self.align_estimates(device_references, self.network(device_references.sum(1)))
            shard += map(score_mixture, references, estimates.nan_to_num().cpu().numpy())
        scores = summarize_mixture_scores(
            score for process_scores in self.distributed.all_gather(shard) for score in process_scores
        )
        return {"score": scores.multi_source_si_snri or 0, "equal_separation": scores.equal_separation}

    def export_model(self) -> ModelFile:
        return export_tdcn(self.network)


class Mixit(SourceSeparation):
    """The true sources are unknown, so validation measures the reconstruction of the two recordings."""

    def compute_loss(self, references: Tensor, estimates: Tensor) -> Tensor:
        return compute_mixit_loss(references, estimates)

    def align_estimates(self, references: Tensor, estimates: Tensor) -> Tensor:
        return find_best_remix(references, estimates)


def export_tdcn(network: Tdcn) -> ModelFile:
    graph = export_graph(network, {"audio": (torch.rand(2, 4000) - 0.5, {0: "batch", 1: "samples"})}, ["sources"])
    return ModelFile(
        SEPARATOR_KIND, SeparatorDescription(sources=network.sources).model_dump(mode="json"), {SEPARATOR_PART: graph}
    )


def load_tdcn(run_directory: Path) -> Tdcn:
    """Return the network of a finished run."""
    run = Run(run_directory)
    recipe = run.read_recipe()
    if not isinstance(recipe, TdcnRecipe):
        raise UsageError(f"{run_directory}: expected a run of pit or mixit, got objective {recipe.objective}.")
    network = Tdcn(recipe.network)
    run.load_network(network)
    return network


def _sample_scene_sources(mixer: Mixer, rng: np.random.Generator, sample_count: int) -> list[FloatArray]:
    return [source.audio for source in mixer.sample_scene(rng, sample_count, stems=True).sources]
