"""Recipe files: TOML tables with `extends`, `requires` and `format` directives, and `KEY=VALUE` overrides."""

import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from auricle.core.errors import UsageError, create_unknown_choice_error
from auricle.training.migrations import migrate_recipe

RECIPE_DIRECTORY = Path(__file__).parent / "recipes"

PART_TABLES = ("network", "front", "encoder", "context")  # In these, a `factory` implies `kind = "factory"`.

Table = dict[str, Any]
Override = str | tuple[str, Any]  # `KEY=VALUE`, or a key and its value.


def read_recipe_table(source: str | Path, overrides: Iterable[Override] = ()) -> Table:
    """Read a bundled recipe or a file, merged with the recipes that it extends and with `overrides`."""
    table = apply_overrides(_read_with_bases(source, Path(), ()), overrides)
    required_keys = table.pop("requires", [])
    if not isinstance(required_keys, list):
        raise UsageError(f"{source}: requires must be a list of recipe keys, got {required_keys!r}.")
    for key in map(str, required_keys):
        if key not in flatten_table(table):
            raise UsageError(f"Recipe {source} requires {key}. Pass --set {key}=VALUE.")
    return table


def apply_overrides(table: Table, overrides: Iterable[Override]) -> Table:
    for override in overrides:
        if isinstance(override, str):
            key, separator, text = (part.strip() for part in override.partition("="))
            if not separator:
                raise UsageError(f"A setting must be KEY=VALUE, such as training.steps=100, got {override!r}.")
            override = key, parse_value(text)
        table = set_key(table, *override)
    return table


def parse_value(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text  # An unquoted string or path.


def find_factories(table: Table) -> set[str]:
    """Return the code that a table names."""
    return {str(value) for key, value in flatten_table(table).items() if value and key.split(".")[-1] == "factory"}


def set_key(table: Table, key: str, value: Any) -> Table:
    """Return a copy of `table` with `value` merged in at the dotted `key`."""
    for name in reversed(key.split(".")):
        value = {name: value}
    return merge_tables(table, value)


def flatten_table(table: Table, prefix: str = "") -> Table:
    """Map the dotted key of each value in a nested table to that value."""
    flat: Table = {}
    for key, value in table.items():
        flat |= flatten_table(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


def _read_with_bases(source: str | Path, directory: Path, visited_paths: tuple[Path, ...]) -> Table:
    bundled_paths = {path.stem: path for path in sorted(RECIPE_DIRECTORY.glob("*.toml"))}
    path = bundled_paths.get(str(source), directory / source).resolve()
    if not path.is_file():
        raise create_unknown_choice_error("recipe", str(source), bundled_paths)
    if path in visited_paths:
        raise UsageError(f"{path}: the recipe extends itself.")
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise UsageError(f"{path}: not valid TOML in UTF-8: {error}") from error
    table = migrate_recipe(table, table.pop("format", 1), path)
    if not flatten_table(table):
        raise UsageError(f'{path}: the recipe is empty. Set keys, or start with a line such as: extends = "crnn"')
    if "extends" not in table:
        return table
    return merge_tables(_read_with_bases(str(table.pop("extends")), path.parent, (*visited_paths, path)), table)


def merge_tables(base: Table, changes: Table, name: str = "") -> Table:
    """Merge recursively. A table with a different `kind` replaces the base, whose keys do not apply to it."""
    base_kind = base.get("kind", "factory" if "factory" in base else None)
    if name in PART_TABLES and "factory" in changes and base_kind != "factory":
        return ({"scaling": base["scaling"]} if "scaling" in base else {}) | changes
    if changes.get("kind", base_kind) != base_kind:
        return changes
    return base | {
        key: merge_tables(base[key], value, key)
        if isinstance(value, dict) and isinstance(base.get(key), dict)
        else value
        for key, value in changes.items()
    }
