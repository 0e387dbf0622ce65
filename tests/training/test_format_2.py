"""Recipe keys and tensor names are stored in users' files. Changing one requires a new format and a migration.

After ADDING a key or a network, update the snapshot: `PYTHONPATH=tests python tests/training/test_format_2.py`.
"""

import json
import re
import shutil
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from tone_bank import make_tone_bank

from auricle.core.errors import InputError
from auricle.networks.class_separator import ClassSeparator, ClassSeparatorSettings
from auricle.networks.tdcn import Tdcn, TdcnSettings
from auricle.training.loop import train
from auricle.training.objectives.separated_detection import SeparatedDetector
from auricle.training.optimiser import get_optimiser_state, load_optimiser_state
from auricle.training.recipe import load_recipe, parse_recipe
from auricle.training.recipe_files import flatten_table
from auricle.training.run import Run

SNAPSHOT_PATH = Path(__file__).with_name("format_2.json")
FORMAT_1_RUN = Path(__file__).parents[1] / "format_1/run"
DETECTOR_TABLES = [
    *({"network": {"front": {"kind": kind}}} for kind in ("residual", "skip", "compact")),
    {"network": {"scaling": "bin-range", "front": {"kind": "plain", "kernels": 2, "activation": "glu"}}},
    {"network": {"context": {"kind": "conformer"}, "batch_norm": {}}},
    {"network": {"front": {"kind": "compact", "causal": True}, "context": {"kind": "strided-gru"}}},
]
OTHER_TABLES = [
    {"network": {"encoder": {"kind": "yamnet"}}},
    {"network": {"encoder": {"kind": "huggingface", "name": "name"}}},
    *(
        {"objective": name}
        for name in ("distillation", "class-separation", "pit", "mixit", "pretraining", "guided-separation")
    ),
    {"objective": "ensemble", "members": ["a", "b"]},
    {"objective": "separated-detection", "detector": "a", "separator": "b"},
]


def create_snapshot():
    """Tensor names are listed in order, on which the migration of format 1 optimiser state depends."""
    recipes = [parse_recipe(table) for table in (*DETECTOR_TABLES, *OTHER_TABLES)]
    networks = [recipe.build_network(("Cat",)) for recipe in recipes[: len(DETECTOR_TABLES)]]
    networks += [
        ClassSeparator(1, ClassSeparatorSettings()),
        SeparatedDetector(networks[0], Tdcn(TdcnSettings(front="learned", width=2, hidden=2, repeats=2))),
    ]
    module_names = (
        dict.fromkeys(re.sub(r"\.(weight|bias|running_|num_batches)\w*$", "", name) for name in network.state_dict())
        for network in networks
    )
    return {
        "recipe_keys": sorted({key for recipe in recipes for key in flatten_table(recipe.model_dump(mode="json"))}),
        "tensor_names": [" ".join(names) for names in module_names],
    }


def test_stored_names_match_snapshot():
    expected, actual = json.loads(SNAPSHOT_PATH.read_text()), create_snapshot()
    assert set(expected["recipe_keys"]) - set(actual["recipe_keys"]) == set()
    assert actual["tensor_names"] == expected["tensor_names"]


def test_optimiser_state_is_independent_of_parameter_order():
    module = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2))
    original, reordered = (torch.optim.Adam(list(module.parameters())[::step]) for step in (1, -1))
    module(torch.ones(2)).square().sum().backward()
    original.step()
    load_optimiser_state(module, [reordered], get_optimiser_state(module, [original]))
    for weight in module.parameters():
        torch.testing.assert_close(reordered.state[weight], original.state[weight])


@pytest.mark.parametrize("header", ["", "format = 1\n"])
def test_format_1_recipe_keys_are_renamed(tmp_path, header):
    (tmp_path / "recipe.toml").write_text(f'{header}objective = "class-separation"\nmissed = 0.2\naveraging = 0.5')
    recipe = load_recipe(tmp_path / "recipe.toml")
    assert (recipe.hint_drop_probability, recipe.ema_decay) == (0.2, 0.5)


def test_newer_recipe_format_is_refused(tmp_path):
    (tmp_path / "recipe.toml").write_text('format = 3\nextends = "crnn"')
    with pytest.raises(InputError, match="format 3 is not supported"):
        load_recipe(tmp_path / "recipe.toml")


def test_format_1_settings_persist_across_resumes_and_warm_starts(tmp_path):
    directory, bank = shutil.copytree(FORMAT_1_RUN, tmp_path / "run"), make_tone_bank(tmp_path / "bank")
    format_2_setting = "network.batch_norm={epsilon=0.001, momentum=0.99}"  # As in the bundled recipe.
    for steps in (61, 62):
        train(Run(directory).read_recipe(), bank, directory, [format_2_setting, f"training.steps={steps}"])
    assert Run(directory).read_recipe().network.batch_norm is None
    with safe_open(directory / "checkpoint.safetensors", "pt") as file:
        assert file.metadata()["format"] == "2"
        assert file.get_tensor("optimiser.network.classifier.weight.step") == 62
    recipe = load_recipe("fdy-crnn", [f"training.start_from={directory}"])
    assert Run(tmp_path / "next").resolve_recipe(recipe).network.batch_norm is None


if __name__ == "__main__":
    SNAPSHOT_PATH.write_text(json.dumps(create_snapshot(), indent=1) + "\n")
