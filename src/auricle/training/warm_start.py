"""`training.start_from`: initial weights from a finished run, with classes matched by name."""

import logging
from collections.abc import Sequence

from torch import Tensor, nn

from auricle.core.classes import find_class_name
from auricle.core.errors import UsageError
from auricle.formats.names import format_names
from auricle.networks.base import ClassAxis
from auricle.training.objective import Objective
from auricle.training.run import Run, select_prefix

logger = logging.getLogger(__name__)


def load_initial_weights(objective: Objective, run: Run) -> None:
    """Copy the weights of `run`. The outputs of classes that `run` lacks keep their random initial weights."""
    sources = [(objective.network, run.read_network_weights())]
    for name, module in objective.named_children():
        if name in objective.warm_start_modules and (tensors := select_prefix(run.read_kept_weights(), f"{name}.")):
            sources.append((module, tensors))
    load_class_weights(sources, run.read_classes(), objective.classes, str(run.directory))


def load_class_weights(
    sources: Sequence[tuple[nn.Module, dict[str, Tensor]]],
    old_classes: tuple[str, ...],
    classes: tuple[str, ...],
    source_name: str,
) -> None:
    """Load each module, whose outputs are `classes`, from its tensors, whose outputs are `old_classes`."""
    matches = {name: find_class_name(name, old_classes) for name in classes}
    old_indices = [None if match is None else old_classes.index(match) for match in matches.values()]
    if old_indices != list(range(len(old_classes))) and not _find_class_axes(sources[0][0]):
        raise UsageError(f"{source_name} has different classes, and the network declares no class_axes to match them.")
    if new_names := [name for name, match in matches.items() if match is None]:
        logger.info("Classes that %s lacks start from random weights: %s.", source_name, format_names(new_names))
    for module, tensors in sources:
        initial_tensors = module.state_dict()
        for name, axis in _find_class_axes(module).items():
            if name in tensors:
                tensors[name] = _copy_classes(tensors[name], initial_tensors[name], axis, old_indices, len(old_classes))
        try:
            module.load_state_dict(tensors)
        except RuntimeError as error:
            raise UsageError(f"{source_name}: the weights are for a different network.") from error


def _find_class_axes(module: nn.Module) -> dict[str, ClassAxis]:
    return {
        f"{prefix}.{name}".lstrip("."): axis
        for prefix, submodule in module.named_modules()
        for name, axis in getattr(submodule, "class_axes", {}).items()
    }


def _copy_classes(
    old: Tensor, initial: Tensor, axis: ClassAxis, old_indices: list[int | None], old_count: int
) -> Tensor:
    """Return a copy of `initial` in which each class `i` has the weights of class `old_indices[i]` of `old`."""
    expected_shape = list(initial.shape)
    expected_shape[axis.dim] += (old_count - len(old_indices)) * axis.outer_size * axis.inner_size
    if list(old.shape) != expected_shape:
        return old.new_empty(0)  # A different network, which `load_state_dict` reports.
    result = initial.clone()
    source, target = (
        tensor.movedim(axis.dim, 0).unflatten(0, (axis.outer_size, -1, axis.inner_size)) for tensor in (old, result)
    )
    for index, old_index in enumerate(old_indices):
        if old_index is not None:
            target[:, index] = source[:, old_index]
    target[:, len(old_indices) :] = source[:, old_count:]  # Outputs after the classes, such as a separator's "other".
    return result
