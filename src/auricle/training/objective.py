"""The interface between the training loop and what it trains."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from auricle.core.errors import UsageError
from auricle.models.model_file import ModelFile
from auricle.training.quantise import quantise_detector

Batch = dict[str, Tensor]
BatchSource = Callable[[int], Mapping[str, NDArray[Any]]]
Item = TypeVar("Item")


@dataclass(frozen=True)
class DistributedContext:
    """The rank of this process, and the number of processes that train together."""

    rank: int = 0
    size: int = 1

    def all_gather(self, item: Item) -> list[Item]:
        """Return the item of every process, in rank order. All processes must call this."""
        items = [item] * self.size
        if self.size > 1:
            torch.distributed.all_gather_object(items, item)
        return items


class Objective(nn.Module, ABC):
    """A loss, with its data and networks. A checkpoint stores only its state dict."""

    network: nn.Module  # The result of training. A run stores its weights for later runs.
    warm_start_modules: tuple[str, ...] = ()  # Other child modules that `training.start_from` initialises.
    classes: tuple[str, ...] = ()  # The names of the outputs, if they have any.
    batches: BatchSource  # Picklable, and a pure function of the batch index.

    @abstractmethod
    def forward(self, batch: Batch, step: int) -> dict[str, Tensor]:
        """Return the loss terms, which the loop sums. Called under autocast, in training mode."""

    def split_batch(self, batch: Batch, part_count: int) -> list[Batch]:
        """Return at most `part_count` batches, whose mean loss is that of `batch`."""
        raise UsageError("Recipe key training.accumulation has no effect: this objective cannot split a batch.")

    @property
    def has_teacher(self) -> bool:
        """Whether it keeps an EMA of `network` that `swap_teacher` can select."""
        return False

    def swap_teacher(self) -> None:
        """Exchange `network` and its EMA."""

    @property
    def can_export(self) -> bool:
        return True

    def finish_step(self, step: int) -> None:
        """Called after each optimiser step."""

    def validate(self) -> dict[str, float]:
        """Return validation metrics; a higher `score` is better. Called by all processes, in evaluation mode."""
        return {}

    def evaluate_test_sets(self) -> dict[str, float]:
        """Return metrics on data that was used for neither training nor selection. Called like `validate`."""
        return {}

    @abstractmethod
    def export_model(self) -> ModelFile:
        """Return the model for inference without torch. Called on the CPU, in evaluation mode."""

    def export_auxiliary_models(self) -> dict[str, ModelFile]:
        """Return the models that were trained alongside `network`, by file stem."""
        return {}

    def quantise_model(self, model: ModelFile) -> ModelFile:
        """Return the result of `export_model` with int8 weights, calibrated on training data."""
        return quantise_detector(model, self.batches(0)["audio"])

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device
