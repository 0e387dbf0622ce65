"""The migration of runs and recipes from format 1 to format 2. It is applied on reading, and rewrites no file.

Each file states its own format, because a resumed run can contain files of both.
"""

import re
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from auricle.core.errors import InputError

FORMAT_VERSION = 2

RENAMED_RECIPE_KEYS = {
    "missed": "hint_drop_probability",
    "imagined": "false_hint_probability",
    "share_weight": "mask_loss_weight",
    "averaging": "ema_decay",
}
RENAMED_MODULES = {  # Applied in order. Each pattern matches whole components of a tensor name.
    "scorer": "classifier",
    r"(context\.\d+)\.first": r"\1.feed_forward_in",
    r"(context\.\d+)\.second": r"\1.feed_forward_out",
    "entry": "input_projection",
    "balance": "mixture_logit",
    "copier": "projection",
    "waist": "bottleneck",
    r"bottleneck\.first": "bottleneck.band_attention_in",
    r"bottleneck\.last": "bottleneck.band_attention_out",
    r"bottleneck\.gather": "bottleneck.frame_projection",
    r"(bottleneck\..+)\.project": r"\1.input_projection",
    r"(bottleneck\..+)\.merge": r"\1.output_projection",
    r"(bottleneck\..+)\.feed": r"\1.feed_forward",
    r"rise_(middle|fine)\.spread": r"upsample_\1.upsample",
    r"rise_(middle|fine)\.join": r"upsample_\1.residual",
}
FORMAT_1_MATRIX_SIZES = range(32, 513)
# Settings that the same recipe resolves differently in the two formats: (format 1 value, format 2 value).
CHANGED_SETTINGS: dict[str, tuple[Any, Any]] = {
    "network.batch_norm": (None, {"epsilon": 0.001, "momentum": 0.99}),
    "network.scaling": ("clip", "bin-range"),
    "network.encoder.pad_whisper": (True, False),
    "training.accumulation": (1, 6),
    "training.max_matrix_size": (FORMAT_1_MATRIX_SIZES[-1], None),
    "training.encoder_learning_rate": (None, ...),  # Any value.
}


def check_format(version: object, path: Path) -> None:
    if version not in (1, FORMAT_VERSION):
        raise InputError(f"{path}: format {version!r} is not supported; this auricle reads 1 to {FORMAT_VERSION}.")


def migrate_recipe(table: dict[str, Any], version: object, path: Path) -> dict[str, Any]:
    check_format(version, path)
    return {RENAMED_RECIPE_KEYS.get(key, key): value for key, value in table.items()} if version == 1 else table


def migrate_run_description(description: dict[str, Any], path: Path) -> dict[str, Any]:
    """Migrate the content of `run.json`. Behaviour that format 1 implied becomes explicit settings."""
    recipe = migrate_recipe(description["recipe"], description["format"], path)
    if description["format"] == FORMAT_VERSION:
        return description
    training = dict(recipe["training"])
    if training["optimiser"] == "muon" or training["weight_decay"]:
        training["max_matrix_size"] = FORMAT_1_MATRIX_SIZES[-1]
    if recipe["objective"] in ("ensemble", "separated-detection"):
        training["encoder_learning_rate"] = None
    if (encoder := recipe.get("network", {}).get("encoder")) and encoder["kind"] == "huggingface":
        recipe = recipe | {"network": recipe["network"] | {"encoder": encoder | {"pad_whisper": True}}}
    return description | {"format": FORMAT_VERSION, "base_format": 1, "recipe": recipe | {"training": training}}


def keep_format_1_settings(table: dict[str, Any], stored_table: dict[str, Any], names: tuple[str, ...]) -> list[str]:
    """Reset the `CHANGED_SETTINGS` of `table` to those of a format 1 run, and return their keys.

    Only the sub-tables `names` are changed. This lets the command that started the run resume it.
    """
    kept_keys = []
    for key, (old_value, new_value) in CHANGED_SETTINGS.items():
        *table_names, name = key.split(".")
        stored, current = stored_table, table
        for table_name in table_names:
            stored, current = stored.get(table_name) or {}, current.get(table_name) or {}
        value = current.get(name, old_value)
        if table_names[0] in names and stored.get(name, ...) == old_value != value and new_value in (value, ...):
            current[name] = old_value
            kept_keys.append(key)
    return kept_keys


def migrate_tensor_names(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {_migrate_tensor_name(name): value for name, value in tensors.items()}


def migrate_optimiser_state(tensors: dict[str, Tensor], objective: nn.Module, uses_muon: bool) -> dict[str, Tensor]:
    """Rename `optimiser.OPTIMISER_INDEX.PARAMETER_INDEX.STATE` to `optimiser.PARAMETER_NAME.STATE`.

    Format 1 numbered the parameters by group, in order of first appearance. The tests pin the parameter order.
    """
    groups: dict[str, list[str]] = {}
    for name, weight in objective.named_parameters():
        if weight.requires_grad:
            is_matrix = weight.ndim > 1 and min(len(weight), weight[0].numel()) in FORMAT_1_MATRIX_SIZES
            group_name = "encoder" if "network.encoder." in name else "matrix" if is_matrix else "other"
            groups.setdefault(group_name, []).append(name)
    muon_names = groups.pop("matrix", []) if uses_muon else []
    names = [[name for group in groups.values() for name in group], muon_names]
    return {
        re.sub(r"(?<=^optimiser\.)(\d)\.(\d+)", lambda match: names[int(match[1])][int(match[2])], key): value
        for key, value in tensors.items()
    }


def _migrate_tensor_name(name: str) -> str:
    if re.search(r"(^|\.)encoder\.model\.", name):  # Hugging Face's own names.
        return name
    for pattern, replacement in RENAMED_MODULES.items():
        name = re.sub(rf"(?<![^.]){pattern}(?![^.])", replacement, name)
    return name
