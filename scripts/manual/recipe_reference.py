"""The recipe reference, from the settings classes of every objective and network part."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python
from rendering import format_code_list, format_table, get_own_docstring, join_paragraphs, read_field_descriptions

from auricle.networks.registry import Registry
from auricle.training.recipe import OBJECTIVES
from auricle.training.recipe_files import RECIPE_DIRECTORY

INTRODUCTION = """# Recipe keys

A [recipe](../training.md) is a TOML file. Its `objective` determines which tables and keys it can have, and a table's
`kind` determines the keys of that table. The defaults below are those of a file that extends no recipe.

| Directive | Meaning |
|---|---|
| `format` | The [format version](formats.md#recipes): 2. A file without it has format 1. |
| `extends` | The bundled recipe or the file that this one modifies. A table with another `kind` replaces the base's. |
| `requires` | Keys that must be set, in a recipe or with `--set`. |"""
SELECTOR_KEYS = ("objective", "kind")


@dataclass
class Section:
    """The keys of one settings class, and the tables and objectives in which it occurs."""

    settings_class: type[BaseModel]
    kind: str | None
    table_names: dict[str, None] = field(default_factory=dict)  # An ordered set, as is `objectives`.
    objectives: dict[str, None] = field(default_factory=dict)

    @property
    def title(self) -> str:
        name = next(iter(self.table_names))
        if not name:
            return f"Objective {self.kind}"
        return f"{name}: {self.kind}" if self.kind else name


def collect_sections() -> list[Section]:
    sections: dict[type[BaseModel], Section] = {}

    def visit_class(settings_class: type[BaseModel], kind: str | None, table_name: str, objective: str) -> None:
        section = sections.setdefault(settings_class, Section(settings_class, kind))
        section.table_names[table_name] = section.objectives[objective] = None
        for name, info in settings_class.model_fields.items():
            for nested_kind, nested_class in list_table_classes(info):
                visit_class(nested_class, nested_kind, f"{table_name}.{name}".lstrip("."), objective)

    for objective, recipe_class in _list_entries(OBJECTIVES):
        visit_class(recipe_class, objective, "", objective)
    return sorted(sections.values(), key=lambda section: next(iter(section.table_names)))


def list_table_classes(info: FieldInfo) -> list[tuple[str | None, type[BaseModel]]]:
    """Return the kind and settings class of each table that the field accepts."""
    for validator in info.metadata:
        if isinstance(registry := getattr(getattr(validator, "func", None), "__self__", None), Registry):
            return _list_entries(registry)
    members = _flatten_annotation(info.annotation)
    return [(None, member) for member in members if isinstance(member, type) and issubclass(member, BaseModel)]


def render_recipe_reference() -> str:
    recipes = [[f"`{path.stem}`", _read_leading_comment(path)] for path in sorted(RECIPE_DIRECTORY.glob("*.toml"))]
    paragraphs = [INTRODUCTION, "## Bundled recipes", format_table(["Recipe", "Description"], recipes)]
    titles = []
    for section in collect_sections():
        qualifier = f" ({', '.join(section.objectives)})" if section.title in titles else ""
        titles.append(section.title)
        paragraphs += [f"## {section.title}{qualifier}", get_own_docstring(section.settings_class)]
        if any(section.table_names):
            tables = format_code_list(f"[{name}]" for name in section.table_names)
            kind = f', with `kind = "{section.kind}"`' if section.kind else ""
            paragraphs.append(f"In {tables}{kind}. Objectives: {format_code_list(section.objectives)}.")
        paragraphs.append(format_table(["Key", "Default", "Description"], list_key_rows(section.settings_class)))
    return join_paragraphs(paragraphs)


def list_key_rows(settings_class: type[BaseModel]) -> Iterator[list[str]]:
    descriptions = read_field_descriptions(settings_class)
    for name, info in settings_class.model_fields.items():
        if name in SELECTOR_KEYS:
            continue
        description = descriptions.get(name, "")
        literals = [member for member in _flatten_annotation(info.annotation) if get_origin(member) is Literal]
        if tables := list_table_classes(info):
            kinds = format_code_list(kind for kind, _ in tables if kind)
            description = f"A table{f' whose `kind` is one of {kinds}' if kinds else ''}. {description}"
        elif literals:
            choices = (json.dumps(choice) for literal in literals for choice in get_args(literal))
            description += f" One of {format_code_list(choices)}."
        yield [f"`{name}`", _format_default(info), description.strip()]


def _list_entries(registry: Registry[Any]) -> list[tuple[str | None, type[BaseModel]]]:
    return [(name, registry.get_class({registry._key: name})) for name in registry._entries]


def _flatten_annotation(annotation: Any) -> list[Any]:
    return [annotation, *(member for argument in get_args(annotation) for member in _flatten_annotation(argument))]


def _format_default(info: FieldInfo) -> str:
    if info.is_required():
        return "required"
    default = info.get_default(call_default_factory=True)
    if isinstance(default, BaseModel):
        changes = default.model_dump(mode="json", exclude_defaults=True)
        changes = {"kind": default.kind, **changes} if hasattr(default, "kind") else changes
        return format_code_list(f"{key} = {json.dumps(value)}" for key, value in changes.items())
    return "none" if default is None else f"`{json.dumps(to_jsonable_python(default))}`"


def _read_leading_comment(path: Path) -> str:
    lines = takewhile(lambda line: line.startswith("#"), path.read_text("utf-8").splitlines())
    return " ".join(line.removeprefix("#") for line in lines)
