"""A training run from its recipe to its exported model."""

import logging
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch

from auricle.core.errors import UsageError
from auricle.core.outputs import MODEL_FILE, check_output_file
from auricle.core.progress import Progress
from auricle.data.fingerprint import compute_data_fingerprint
from auricle.models.model_file import ModelFile
from auricle.networks.base import find_detectors
from auricle.training.devices import join_process_group, select_device
from auricle.training.export import convert_to_float16
from auricle.training.export_check import check_export
from auricle.training.memory import keep_freed_memory
from auricle.training.objective import DistributedContext, Objective
from auricle.training.optimiser import build_optimisers, find_encoder_parameters
from auricle.training.recipe import Recipe, TrainingSettings, load_recipe
from auricle.training.recipe_files import Override, find_factories
from auricle.training.run import Run, TrainingState
from auricle.training.steps import TrainingLoop, log_metrics
from auricle.training.streaming import add_stream_state
from auricle.training.warm_start import load_initial_weights

logger = logging.getLogger(__name__)


def train(
    recipe: Recipe | str | Path,
    data: str | Path,
    folder: str | Path,
    settings: Iterable[Override] = (),
    progress: Progress | None = None,
    *,
    overwrite: bool = False,
) -> TrainingState:
    """Train `recipe` on `data` in the run directory `folder`, or resume the run there, and export its model.

    `settings` override recipe keys, as in `training.steps=100`. With `overwrite`, files in `folder` that do not
    belong to a resumable run are replaced.
    """
    run = Run(Path(folder))
    recipe = resolve_run_recipe(run, load_recipe(recipe, settings), Path(data), overwrite)
    training, is_resumed = recipe.training, run.has_checkpoint
    if training.ramp_steps > training.steps:
        message = "training.ramp_steps (%d) exceeds training.steps (%d): the learning rate never reaches its peak."
        logger.warning(message, training.ramp_steps, training.steps)
    device = select_device(training)
    keep_freed_memory()
    with join_process_group(device) as distributed:
        if training.minutes and distributed.size > 1:
            raise UsageError("training.minutes is not supported with several processes. Set training.steps.")
        torch.manual_seed(training.seed)
        objective = recipe.build_objective(Path(data), distributed)
        data_fingerprint = compute_data_fingerprint(Path(data))
        run.check_data(objective.classes, data_fingerprint)
        if training.select == "teacher" and not objective.has_teacher:
            raise UsageError("training.select = teacher requires a mean-teacher recipe with consistency_weight > 0.")
        if not is_resumed:
            _initialise_objective(objective, recipe)
        distributed.all_gather(None)  # Barrier: all ranks check the directory before rank 0 writes to it.
        if distributed.rank == 0:
            run.write_description(recipe, objective.classes, data_fingerprint)
        # A user's module may call `view`, which fails on channels-last tensors.
        channels_last = not (training.factories or find_factories(recipe.model_dump()))
        state = TrainingLoop(objective, training, device, distributed, channels_last).run_steps(run, progress)
        state = distributed.all_gather(state)[0]  # Also a barrier: rank 0 has written the kept weights.
        _load_selected_weights(run, objective, training, state)
        with torch.no_grad():
            state.test_figures = objective.evaluate_test_sets()
        if distributed.rank == 0:
            log_metrics("Test", state.test_figures)
            run.save_results(objective.cpu().network, state)
            for name, model in objective.export_auxiliary_models().items():
                convert_to_float16(model).write(run.model_path.with_stem(name))
            if objective.can_export:
                _export_model(objective, training).write(run.model_path)
    return state


def export_run(
    recipe: Recipe | str | Path,
    data: str | Path,
    folder: str | Path,
    output: str | Path,
    settings: Iterable[Override] = (),
    *,
    overwrite: bool = False,
) -> TrainingState:
    """Write the model of the run in `folder` to `output`, without training. The run may be unfinished or in progress.

    The other arguments are those of `train`. Before the first validation, the last checkpoint's weights are used.
    """
    run = Run(Path(folder))
    if not run.has_checkpoint:
        raise UsageError(f"{folder} has no checkpoint to export. See training.checkpoint_every.")
    check_output_file(Path(output), MODEL_FILE, overwrite=overwrite)
    recipe = run.resolve_recipe(load_recipe(recipe, settings))
    objective = recipe.build_objective(Path(data), DistributedContext()).eval()
    run.check_data(objective.classes, compute_data_fingerprint(Path(data)))
    if not objective.can_export:
        raise UsageError("A network with a precomputed encoder has no model file. Use `auricle predict`.")
    state = run.load_checkpoint(objective, build_optimisers(objective, recipe.training))
    _load_selected_weights(run, objective, recipe.training, state)
    _export_model(objective, recipe.training).write(Path(output))
    return state


def _initialise_objective(objective: Objective, recipe: Recipe) -> None:
    if not find_encoder_parameters(objective):
        recipe.require_defaults(["training.encoder_learning_rate"], "no pretrained encoder has fine_tune = true")
    if recipe.training.start_from:
        load_initial_weights(objective, Run(recipe.training.start_from))
    else:
        recipe.load_pretrained_weights(objective)
    if objective.can_export and find_factories(recipe.model_dump(include={"network"})):
        check_export(find_detectors(objective.network)[0])


def _load_selected_weights(run: Run, objective: Objective, training: TrainingSettings, state: TrainingState) -> None:
    """Make `objective.network` the network that `training.select` names, at its kept step if it has one."""
    is_better = state.teacher_figures.get("score", -np.inf) > state.kept_figures.get("score", np.inf)
    is_teacher = objective.has_teacher and (training.select == "teacher" or (training.select == "best" and is_better))
    state.selected = "teacher" if is_teacher else "student"
    if state.teacher_step if is_teacher else state.kept_step:
        run.load_weights(objective, run.read_kept_weights(is_teacher))
    if is_teacher:
        objective.swap_teacher()
    objective.eval()


def resolve_run_recipe(run: Run, recipe: Recipe, data_directory: Path, overwrite: bool) -> Recipe:
    """Return the recipe that `run` will use, after all checks that do not read the data."""
    if not overwrite:
        run.check_outputs()
    if not run.has_checkpoint:
        recipe.check_settings_apply(data_directory)
    return run.resolve_recipe(recipe)


def _export_model(objective: Objective, training: TrainingSettings) -> ModelFile:
    model = objective.export_model()
    if training.storage == "int8":
        model = objective.quantise_model(model)
    model = add_stream_state(model)
    return model if training.storage == "float32" else convert_to_float16(model)
