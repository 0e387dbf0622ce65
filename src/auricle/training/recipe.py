"""The recipe schema: the settings of a training run, validated before any work starts."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, Self, get_args

from pydantic import (
    BaseModel,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from auricle.core.errors import UsageError, create_unknown_choice_error
from auricle.core.settings import Settings, get_validation_message
from auricle.networks.registry import PartSettings, Registry
from auricle.training.objective import DistributedContext, Objective
from auricle.training.recipe_files import Override, Table, apply_overrides, flatten_table, read_recipe_table


class TrainingSettings(Settings):
    """The `[training]` table: the settings of the loop, for any objective."""

    steps: PositiveInt = Field(23_600, description="The number of optimiser steps.")
    minutes: PositiveFloat | None = Field(None, description="A time limit for the run and its schedule.")
    seed: NonNegativeInt = Field(0, description="Of the initial weights, the data order and the augmentations.")
    optimiser: Literal["adam", "muon"] = Field("adam", description="Muon suits short runs, at a rate of about 0.003.")
    learning_rate: PositiveFloat = Field(0.001, description="The peak learning rate.")
    encoder_learning_rate: NonNegativeFloat | None = Field(
        0.00005, description="That of a pretrained encoder or front. 0 freezes it."
    )
    weight_decay: float = Field(0, ge=0, description="Decoupled weight decay of the weight matrices.")
    max_matrix_size: PositiveInt | None = Field(
        None, description="Matrices with a larger short side use neither Muon nor weight decay."
    )
    schedule: Literal["ramp", "decay"] = Field(
        "ramp", description="An exponential ramp-up to a constant rate, or a linear warm-up and decay."
    )
    ramp_steps: NonNegativeInt = Field(5900, description="The ramp-up of the rate and of the consistency weight.")
    gradient_limit: PositiveFloat | None = Field(None, description="The maximum gradient norm.")
    accumulation: PositiveInt = Field(1, description="The parts in which a batch is processed, to need less memory.")
    validate_every: PositiveInt = Field(118, description="Steps between validations.")
    checkpoint_every: PositiveInt = Field(118, description="Steps between checkpoints.")
    keep: Literal["best", "last"] = Field("best", description="Which validated step's weights are kept.")
    select: Literal["student", "teacher", "best"] = Field(
        "student", description="The network that is tested and exported. `best` has the higher validation score."
    )
    repeats: PositiveInt = Field(1, description="Steps per loaded batch, for a device that outruns its loaders.")
    workers: NonNegativeInt | None = Field(None, description="Loader processes: up to 8 with a GPU, otherwise 0.")
    device: Literal["auto", "cpu", "cuda"] = Field("auto", description="`auto` uses CUDA if PyTorch finds it.")
    precision: Literal["auto", "bfloat16", "float32"] = Field(
        "auto", description="`auto` uses bfloat16 if the hardware has it."
    )
    start_from: Path | None = Field(None, description="A finished run that provides the initial weights.")
    factories: tuple[str, ...] = Field(
        (), description="The code, as `MODULE:CALLABLE`, that may be imported to load members and teachers."
    )
    storage: Literal["float32", "float16", "int8"] = Field("float32", description="The type of the exported weights.")


class Recipe(Settings):
    """The base class of recipes. Each objective has a subclass that adds its own tables."""

    objective: str = Field(description="What is trained. It determines the other tables.")
    training: TrainingSettings = TrainingSettings()

    @model_validator(mode="after")
    def _check_storage(self) -> Self:
        if self.training.storage == "int8" and not self.can_quantise:
            raise ValueError("training.storage = int8 requires a guided separator or one detector without an encoder")
        return self

    @property
    def can_quantise(self) -> bool:
        return False

    @abstractmethod
    def build_objective(self, data_directory: Path, distributed: DistributedContext) -> Objective:
        """Open the data and build the networks, on the CPU."""

    def load_pretrained_weights(self, objective: Objective) -> None:
        """Called for a new run without `training.start_from`."""

    def check_settings_apply(self, data_directory: Path) -> None:
        """Raise `UsageError` if a key is set that training would ignore. Called for new runs only."""

    def require_defaults(self, keys: Iterable[str], reason: str) -> None:
        """Raise `UsageError` if any of `keys`, or a key in a table of that name, differs from its default."""
        prefixes = tuple(f"{key}." for key in keys)
        for key in flatten_table(self.model_dump(mode="json", exclude_defaults=True)):
            if f"{key}.".startswith(prefixes):
                raise UsageError(f"Recipe key {key} has no effect: {reason}.")


OBJECTIVES = Registry[Recipe](
    "objective",
    {
        "mean-teacher": "auricle.training.objectives.mean_teacher:MeanTeacherRecipe",
        "fine-tuning": "auricle.training.objectives.fine_tuning:FineTuningRecipe",
        "distillation": "auricle.training.objectives.distillation:DistillationRecipe",
        "pretraining": "auricle.training.pretraining.detector:PretrainingRecipe",
        "guided-separation": "auricle.training.pretraining.separator:GuidedSeparationRecipe",
        "ensemble": "auricle.training.objectives.ensemble:EnsembleRecipe",
        "class-separation": "auricle.training.objectives.class_separation:ClassSeparationRecipe",
        "pit": "auricle.training.objectives.source_separation:PitRecipe",
        "mixit": "auricle.training.objectives.source_separation:MixitRecipe",
        "separated-detection": "auricle.training.objectives.separated_detection:SeparatedDetectionRecipe",
    },
    key="objective",
    default="mean-teacher",
)


def load_recipe(source: Recipe | str | Path, overrides: Iterable[Override] = ()) -> Recipe:
    """Load a bundled recipe by name, or a TOML file, and apply `overrides` such as `training.steps=100`."""
    if isinstance(source, Recipe):
        overrides = list(overrides)
        return parse_recipe(apply_overrides(source.model_dump(mode="json"), overrides)) if overrides else source
    return parse_recipe(read_recipe_table(source, overrides))


def parse_recipe(table: Table) -> Recipe:
    try:
        recipe: Recipe = OBJECTIVES.parse_table(table)
    except ValidationError as error:
        raise _create_usage_error(error, OBJECTIVES.get_class(table)) from error
    return recipe


def list_recipe_keys(annotation: Any, prefix: str = "") -> Iterator[str]:
    """Yield the dotted keys of a settings class, including those of every imported kind of network part."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield prefix + name
            yield from list_recipe_keys(field.annotation, f"{prefix}{name}.")
        for subclass in annotation.__subclasses__() if issubclass(annotation, PartSettings) else ():
            yield from list_recipe_keys(subclass, prefix)
    for argument in get_args(annotation):
        yield from list_recipe_keys(argument, prefix)


def _create_usage_error(error: ValidationError, schema: type[BaseModel]) -> UsageError:
    detail = min(error.errors(), key=lambda candidate: candidate["type"] != "extra_forbidden")
    key = ".".join(map(str, detail["loc"]))
    if detail["type"] != "extra_forbidden":
        return UsageError(
            f"{f'Recipe key {key}' if key else 'Invalid recipe'}: {get_validation_message(detail).rstrip('.')}."
        )
    table_name, _, name = key.rpartition(".")
    valid_keys = [valid for valid in dict.fromkeys(list_recipe_keys(schema)) if valid != key]
    same_name_keys = [valid for valid in valid_keys if valid.rpartition(".")[2] == name]
    same_table_keys = [valid for valid in valid_keys if valid.rpartition(".")[0] == table_name]
    return create_unknown_choice_error("recipe key", key, same_name_keys or same_table_keys)
