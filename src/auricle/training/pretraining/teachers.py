"""Loading the teachers of pretraining."""

from collections.abc import Iterable
from pathlib import Path

from auricle.core.errors import UsageError
from auricle.models.model_file import ModelFile
from auricle.networks.modular import ModularNetwork
from auricle.training.detector_recipe import load_trained_network
from auricle.training.pretraining.device_mixer import FRAME_SAMPLES
from auricle.training.weight_recovery import recover_network


def load_teacher(source: Path, classes: tuple[str, ...], factories: Iterable[str]) -> ModularNetwork:
    """`source` is a finished run, a model file or the name of a bundled model."""
    is_run = source.is_dir()
    teacher = load_trained_network(source, factories) if is_run else recover_network(ModelFile.read(str(source)))
    if not isinstance(teacher, ModularNetwork) or (teacher.classes, teacher.frame_samples) != (classes, FRAME_SAMPLES):
        raise UsageError(
            f"{source}: a teacher must be a modular network with the catalog's classes and frames of 32 ms."
        )
    return teacher.requires_grad_(False)
