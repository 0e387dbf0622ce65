"""The generated references cover the product, and describe each entry."""

import re
from pathlib import Path

import pytest
from api_reference import render_api_reference
from class_reference import render_class_reference
from cli_reference import render_cli_reference
from recipe_reference import collect_sections, list_key_rows, render_recipe_reference

import auricle
from auricle.cli import COMMANDS
from auricle.training.recipe_files import RECIPE_DIRECTORY, flatten_table, read_recipe_table

REPOSITORY = Path(__file__).parents[2]


def test_cli_reference_describes_every_command_and_parameter():
    page = render_cli_reference()
    assert set(COMMANDS) <= set(re.findall(r"^## auricle (\w+)$", page, re.MULTILINE))
    assert "| `--classes A,B` |" in page
    assert re.findall(r"^\| (`[^`]*`) \| *(?:\[[^]]*\])? *\|$", page, re.MULTILINE) == []


def test_api_reference_has_signatures_and_docstrings():
    page = render_api_reference()
    assert "auricle.read_scores(source: PathLike) -> dict[str, FrameScores]" in page
    assert re.findall(r"^## (\w+)$", page, re.MULTILINE) == sorted(
        auricle._MODULE_BY_NAME, key=lambda name: (name[0].isupper(), name)
    )
    assert [name for name in auricle._MODULE_BY_NAME if not getattr(auricle, name).__doc__] == []


def test_every_recipe_key_has_a_description():
    undescribed = [
        f"{section.title}: {key}"
        for section in collect_sections()
        for key, _, description in list_key_rows(section.settings_class)
        if not description or description.startswith("One of")
    ]
    assert undescribed == []


@pytest.mark.parametrize("name", ["dcase2021", "conformer", "separator", "tdcn"])
def test_recipe_reference_lists_the_keys_of_bundled_recipe(name):
    page = render_recipe_reference()
    keys = {key.rpartition(".")[2] for key in flatten_table(read_recipe_table(RECIPE_DIRECTORY / f"{name}.toml"))}
    missing = {key for key in keys - {"kind", "objective"} if key.islower() and f"| `{key}` |" not in page}
    assert f"| `{name}` |" in page
    assert missing == set()


def test_class_reference_has_parents_and_groups():
    page = render_class_reference()
    assert "| `Doorbell` | `Alarm_bell_ringing` |" in page
    assert page.count("| `desed` |") == 10


def test_modules_named_in_the_papers_page_exist():
    paths = re.findall(r"`([\w/]+\.py)`", (REPOSITORY / "docs/papers.md").read_text("utf-8"))
    assert paths
    assert [path for path in paths if not (REPOSITORY / "src/auricle" / path).is_file()] == []
