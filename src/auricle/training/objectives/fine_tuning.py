"""Fine-tuning an exported detector, such as the bundled one, on the user's classes."""

from pathlib import Path
from typing import Any

import torch
from pydantic import Field, model_validator

from auricle.core.errors import UsageError
from auricle.data.mixer import MixerSettings
from auricle.models.model_file import ModelFile
from auricle.networks.modular import ModularNetwork
from auricle.training.objective import Objective
from auricle.training.objectives.mean_teacher import MeanTeacherRecipe
from auricle.training.recipe_files import merge_tables, read_recipe_table
from auricle.training.weight_recovery import load_model_weights, read_network_description

NEW_CLASS_LOGIT = -3.0  # A new class starts inactive, so that its first gradients do not disturb the network.


class FineTuningRecipe(MeanTeacherRecipe):
    model: str = Field("default", description="The detector to start from. It provides `features` and `network`.")

    @model_validator(mode="before")
    @classmethod
    def _add_model_tables(cls, table: dict[str, Any]) -> dict[str, Any]:
        if isinstance(table.get("network"), dict) and "kind" in table["network"]:  # The recipe of a stored run.
            return table
        description, network = read_network_description(ModelFile.read(str(table.get("model", "default"))))
        tables = {"features": description.features[0].model_dump(), "network": network | {"pretrained_front": True}}
        return merge_tables(tables, table)

    def check_settings_apply(self, data_directory: Path) -> None:
        """The bundled recipe's own mixer is accepted for any data, although only a sound bank uses it."""
        is_bundled = self.data.mixer == MixerSettings(**read_recipe_table("fine-tune")["data"]["mixer"])
        data = self.data.model_copy(update={"mixer": MixerSettings()}) if is_bundled else self.data
        MeanTeacherRecipe.check_settings_apply(self.model_copy(update={"data": data}), data_directory)

    def load_pretrained_weights(self, objective: Objective) -> None:
        model, network = ModelFile.read(self.model), objective.network
        if not isinstance(network, ModularNetwork):
            raise UsageError("Fine-tuning requires network.kind = modular.")
        torch.nn.init.constant_(network.classifier.bias, NEW_CLASS_LOGIT)
        load_model_weights(model, network)
