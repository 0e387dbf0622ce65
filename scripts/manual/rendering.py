"""Markdown tables and field descriptions, for the generated references."""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import pairwise, takewhile


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(map(_escape_cell, row)) + " |" for row in rows]
    return "\n".join([f"| {' | '.join(header)} |", "|" + "---|" * len(header), *lines]) if lines else ""


def format_code_list(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def join_paragraphs(paragraphs: Iterable[str]) -> str:
    return "\n\n".join(filter(None, paragraphs))


def get_own_docstring(value: object) -> str:
    """Return the docstring, unless it is inherited or is the signature that `dataclass` generates."""
    docstring = inspect.cleandoc(value.__doc__ or "")
    return "" if docstring.startswith(f"{getattr(value, '__name__', '')}(") else docstring


@cache
def read_field_descriptions(cls: type) -> dict[str, str]:
    """Map each field to its `Field` description, the docstring below it, or the comment beside or above it."""
    descriptions: dict[str, str] = {}
    for base in reversed(cls.__mro__):
        if base.__module__.startswith("auricle."):
            descriptions |= _read_source_descriptions(base)
    fields = getattr(cls, "model_fields", {})
    return descriptions | {name: field.description for name, field in fields.items() if field.description}


def _read_source_descriptions(cls: type) -> dict[str, str]:
    source = textwrap.dedent(inspect.getsource(cls))
    lines, descriptions = source.splitlines(), {}
    for statement, successor in pairwise([*ast.parse(source).body[0].body, ast.Pass()]):
        if not isinstance(statement, ast.AnnAssign):
            continue
        if isinstance(successor, ast.Expr) and isinstance(successor.value, ast.Constant):
            text = successor.value.value
        else:
            above = takewhile(lambda line: line.lstrip().startswith("#"), reversed(lines[: statement.lineno - 1]))
            trailing_comment = lines[statement.end_lineno - 1].encode()[statement.end_col_offset :].decode()
            text = " ".join(line.strip().removeprefix("#") for line in [*reversed(list(above)), trailing_comment])
        if text.strip():
            descriptions[ast.unparse(statement.target)] = " ".join(text.split())
    return descriptions


def _escape_cell(text: str) -> str:
    """Escape the characters that are markup outside code spans."""
    parts = re.split(r"(`[^`]*`)", " ".join(text.split()))
    parts[::2] = [part.replace("|", r"\|").replace("<", "&lt;") for part in parts[::2]]
    return "".join(parts)
