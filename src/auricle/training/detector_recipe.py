"""The recipe tables of a single detector, and loading the network of a finished run."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Self

from pydantic import BeforeValidator, SerializeAsAny, model_validator

from auricle.audio.features import Features
from auricle.core.errors import UsageError
from auricle.detection.decoding import Decoding
from auricle.networks.base import NETWORKS, DetectionNetwork, NetworkSettings
from auricle.networks.modular import HOPS_PER_STEP, ModularSettings
from auricle.networks.yamnet import STEP_SAMPLES
from auricle.training.recipe import Recipe
from auricle.training.recipe_files import find_factories
from auricle.training.run import Run


class DetectorRecipe(Recipe):
    features: Features = Features()
    network: Annotated[SerializeAsAny[NetworkSettings], BeforeValidator(NETWORKS.parse_table)] = ModularSettings()
    decoding: Decoding = Decoding()

    @model_validator(mode="after")
    def _check_hop(self) -> Self:
        if self.network.has_encoder and self.features.hop * HOPS_PER_STEP != STEP_SAMPLES:
            raise ValueError(f"a pretrained encoder requires features.hop = {STEP_SAMPLES // HOPS_PER_STEP}")
        return self

    @property
    def can_quantise(self) -> bool:
        return not self.network.has_encoder

    def build_network(self, classes: tuple[str, ...]) -> DetectionNetwork:
        return self.network.build(self.features, classes)


def load_trained_network(run_directory: Path, factories: Iterable[str] = ()) -> DetectionNetwork:
    """Return the network of a finished run, in evaluation mode. It may import only the code in `factories`."""
    run = Run(run_directory)
    recipe = run.read_recipe()
    if not isinstance(recipe, DetectorRecipe):
        raise UsageError(f"{run_directory}: expected a run of a single detector, got objective {recipe.objective}.")
    if unlisted := sorted(find_factories(recipe.network.model_dump()).difference(factories)):
        raise UsageError(
            f"{run_directory} needs the code {', '.join(unlisted)}, which a run cannot import by itself. "
            "If you trust it, list it in training.factories (--factory for `predict`)."
        )
    network = recipe.build_network(run.read_classes())
    run.load_network(network)
    return network.eval()
