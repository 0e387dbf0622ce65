"""The directory of a training run: its description, checkpoint, selected weights and exported model."""

import json
import logging
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from auricle.core.errors import InputError, UsageError
from auricle.core.files import write_atomically
from auricle.core.outputs import OVERWRITE_HINT
from auricle.formats.names import format_names
from auricle.models.model_file import RUN_MODEL_FILENAME
from auricle.training import migrations
from auricle.training.optimiser import Muon, get_optimiser_state, load_optimiser_state
from auricle.training.recipe import Recipe, parse_recipe
from auricle.training.recipe_files import flatten_table

# These keys control the duration and location of a run, not its updates, so they may change on resume.
MUTABLE_KEYS = {
    "training": {
        "steps",
        "minutes",
        "workers",
        "device",
        "checkpoint_every",
        "storage",
        "select",
        "factories",
        "accumulation",
    }
}
NEW_RUN_HINT = "Choose a new output directory."

logger = logging.getLogger(__name__)


@dataclass
class TrainingState:
    """The progress of a run, and the metrics of the weights that it selected."""

    step: int = 0
    seconds: float = 0
    kept_step: int = 0
    kept_figures: dict[str, float] = field(default_factory=dict)
    test_figures: dict[str, float] = field(default_factory=dict)
    teacher_step: int = 0  # The EMA teacher is validated and kept independently of the student.
    teacher_figures: dict[str, float] = field(default_factory=dict)
    selected: str = "student"  # The network of `test_figures` and of the model.


class Run:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.model_path = directory / RUN_MODEL_FILENAME
        self._description_path = directory / "run.json"
        self._results_path = directory / "results.json"
        self._checkpoint_path = directory / "checkpoint.safetensors"
        self._kept_path = directory / "kept.safetensors"
        self._teacher_path = directory / "kept_teacher.safetensors"
        self._network_path = directory / "network.safetensors"

    @property
    def has_checkpoint(self) -> bool:
        return self._checkpoint_path.exists() and self._has_description()

    def read_recipe(self) -> Recipe:
        return parse_recipe(self._read_description()["recipe"])

    def read_classes(self) -> tuple[str, ...]:
        return tuple(self._read_description()["classes"])

    def resolve_recipe(self, recipe: Recipe) -> Recipe:
        """Return `recipe` with the settings of a format 1 run that it resumes or starts from.

        Raises `UsageError` if this run has a checkpoint and a different recipe.
        """
        base_run = self._get_base_run(recipe)
        if base_run and base_run._read_description().get("base_format") == 1:
            table, stored_table = recipe.model_dump(mode="json"), base_run.read_recipe().model_dump(mode="json")
            table_names = ("network", "training") if base_run is self else ("network",)
            if keys := migrations.keep_format_1_settings(table, stored_table, table_names):
                logger.info("Keeping the format 1 values of %s from %s.", ", ".join(keys), base_run.directory)
                recipe = parse_recipe(table)
        if base_run is self:
            old, new = (
                flatten_table(candidate.model_dump(mode="json", exclude=MUTABLE_KEYS))
                for candidate in (self.read_recipe(), recipe)
            )
            for key in old | new:
                if old.get(key) != new.get(key):
                    difference = f"{key} = {old.get(key)}, not {new.get(key)}"
                    raise UsageError(f"{self.directory} contains a run with {difference}. {NEW_RUN_HINT}")
        return recipe

    def check_outputs(self) -> None:
        """Raise `UsageError` if training would replace a file that is not part of a resumable run."""
        if self.has_checkpoint:
            return
        paths = [self.model_path, self.model_path.with_stem("companion"), self._results_path, self._network_path]
        if not self._has_description():
            paths += [self._description_path, self._checkpoint_path, self._kept_path, self._teacher_path]
        for path in filter(Path.exists, paths):
            raise UsageError(f"{path} exists, and {self.directory} has no checkpoint to resume. {OVERWRITE_HINT}")

    def check_data(self, classes: tuple[str, ...], data_fingerprint: str) -> None:
        """Raise `UsageError` if this run has a checkpoint that was trained on different classes or data."""
        if not self.has_checkpoint:
            return
        if (old_classes := self.read_classes()) != classes:
            names = format_names(set(old_classes) ^ set(classes) or old_classes)
            raise UsageError(f"{self.directory} contains a run with different classes: {names}. {NEW_RUN_HINT}")
        if self._read_description().get("data_fingerprint", data_fingerprint) != data_fingerprint:
            raise UsageError(
                f"{self.directory} contains a run on different audio or labels. To continue from its weights, train "
                f"into a new output directory with --set training.start_from={self.directory}."
            )

    def write_description(self, recipe: Recipe, classes: tuple[str, ...], data_fingerprint: str) -> None:
        base_run = self._get_base_run(recipe)
        description = {
            "format": migrations.FORMAT_VERSION,
            # The format of the first run that these weights descend from.
            "base_format": base_run._read_description()["base_format"] if base_run else migrations.FORMAT_VERSION,
            "classes": classes,
            "data_fingerprint": data_fingerprint,
            "recipe": recipe.model_dump(mode="json"),
        }
        if base_run is not self:
            self._checkpoint_path.unlink(missing_ok=True)  # Exists only with `overwrite`.
        _write_json(self._description_path, description)

    def save_checkpoint(
        self, objective: nn.Module, optimisers: list[torch.optim.Optimizer], state: TrainingState
    ) -> None:
        tensors = objective.state_dict(prefix="objective.")
        tensors |= {f"optimiser.{key}": value for key, value in get_optimiser_state(objective, optimisers).items()}
        _write_tensors(self._checkpoint_path, tensors, training_state=json.dumps(asdict(state)))

    def load_checkpoint(self, objective: nn.Module, optimisers: list[torch.optim.Optimizer]) -> TrainingState:
        if not self.has_checkpoint:
            return TrainingState()
        tensors, metadata = _read_tensors(self._checkpoint_path)
        self.load_weights(objective, select_prefix(tensors, "objective."))
        if "format" not in metadata:
            uses_muon = any(isinstance(optimiser, Muon) for optimiser in optimisers)
            tensors = migrations.migrate_optimiser_state(tensors, objective, uses_muon)
        load_optimiser_state(objective, optimisers, select_prefix(tensors, "optimiser."))
        return TrainingState(**json.loads(metadata["training_state"]))

    def save_kept_weights(self, objective: nn.Module, is_teacher: bool = False) -> None:
        _write_tensors(self._teacher_path if is_teacher else self._kept_path, objective.state_dict())

    def read_kept_weights(self, is_teacher: bool = False) -> dict[str, Tensor]:
        return _read_tensors(self._teacher_path if is_teacher else self._kept_path)[0]

    def save_results(self, network: nn.Module, state: TrainingState) -> None:
        _write_tensors(self._network_path, network.state_dict())
        _write_json(self._results_path, asdict(state))

    def read_network_weights(self) -> dict[str, Tensor]:
        if not self._network_path.is_file():
            raise UsageError(f"{self.directory}: not the directory of a finished training run.")
        return _read_tensors(self._network_path)[0]

    def load_network(self, network: nn.Module) -> None:
        self.load_weights(network, self.read_network_weights())

    def load_weights(self, module: nn.Module, tensors: dict[str, Tensor]) -> None:
        try:
            module.load_state_dict(tensors)
        except RuntimeError as error:
            raise UsageError(f"{self.directory}: the run's weights are for a different network.") from error

    def _get_base_run(self, recipe: Recipe) -> "Run | None":
        """Return the run that provides the initial weights."""
        if self.has_checkpoint:
            return self
        return Run(recipe.training.start_from) if recipe.training.start_from else None

    def _has_description(self) -> bool:
        try:
            return {"format", "classes", "recipe"}.issubset(json.loads(self._description_path.read_bytes()).keys())
        except (OSError, ValueError, AttributeError):
            return False

    def _read_description(self) -> dict[str, Any]:
        if not self._has_description():
            raise UsageError(f"{self.directory}: not the directory of a training run.")
        path = self._description_path
        return migrations.migrate_run_description(json.loads(path.read_bytes()), path)


def select_prefix(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """Return the tensors whose names start with `prefix`, with that prefix removed."""
    return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}


def _read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    try:
        with safe_open(path, "pt") as file:
            tensors, metadata = {name: file.get_tensor(name) for name in file.offset_keys()}, file.metadata() or {}
    except (SafetensorError, FileNotFoundError) as error:
        raise InputError(f"{path}: the file is missing or damaged.") from error
    if "format" not in metadata:
        return migrations.migrate_tensor_names(tensors), {"training_state": metadata.get("standing", "")}
    migrations.check_format(int(metadata["format"]), path)
    return tensors, metadata


def _write_tensors(path: Path, tensors: dict[str, Tensor], **metadata: str) -> None:
    copies = {
        name: value.to("cpu", memory_format=torch.contiguous_format, copy=True) for name, value in tensors.items()
    }
    if not all(value.isfinite().all() for value in copies.values()):
        raise InputError(
            "Training diverged: the weights are not finite, and were not saved. Lower training.learning_rate."
        )
    with write_atomically(path) as temporary_path:  # `save_file` would create the file with mode 0600.
        temporary_path.write_bytes(save(copies, metadata | {"format": str(migrations.FORMAT_VERSION)}))


def _write_json(path: Path, content: dict[str, Any]) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(content, indent=1))
