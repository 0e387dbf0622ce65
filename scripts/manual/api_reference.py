"""The Python reference, from the signatures and docstrings of the names that `auricle` exports."""

import ast
import dataclasses
import inspect
import textwrap
from collections.abc import Iterator
from typing import Any

from rendering import format_table, get_own_docstring, join_paragraphs, read_field_descriptions

import auricle

INTRODUCTION = """# Python API

Every command is also a Python call. The package is typed, and times are in seconds. Names that the manual does not
mention may change between releases.

An input that cannot be used raises [`InputError`](#inputerror), and an invalid call [`UsageError`](#usageerror). Both
derive from `AuricleError`, and have a one-line message. Notices go to the logger `auricle`. Long calls take
`progress=`, a function of the completed work and the total, which is `None` if it is unknown."""
MAX_SIGNATURE_WIDTH = 88


def render_api_reference() -> str:
    names = sorted(auricle._MODULE_BY_NAME, key=lambda name: (name[0].isupper(), name))
    return join_paragraphs([INTRODUCTION, *(text for name in names for text in _render_export(name))])


def _render_export(name: str) -> Iterator[str]:
    value = getattr(auricle, name)
    yield f"## {name}"
    if not inspect.isclass(value):
        yield from (_format_signature(f"auricle.{name}", value), get_own_docstring(value))
        return
    if dataclasses.is_dataclass(value) or hasattr(value, "model_fields") or issubclass(value, tuple):
        yield from (get_own_docstring(value), format_table(["Field", "Description"], _list_field_rows(value)))
    else:
        if inspect.isfunction(value.__init__) and "__init__" in vars(value):
            yield from (_format_signature(f"auricle.{name}", value.__init__), get_own_docstring(value.__init__))
        yield get_own_docstring(value)
    for member_name, member in list(vars(value).items()):
        function = getattr(member, "fget", None) or getattr(member, "__func__", member)
        if not member_name.startswith("_") and inspect.isfunction(function):
            yield f"### {name}.{member_name}"
            yield "" if isinstance(member, property) else _format_signature(member_name, function)
            yield get_own_docstring(function)


def _parse_definition(value: Any) -> Any:
    """Return the syntax tree of a definition. Unlike `inspect.signature`, it keeps the names of type aliases."""
    return ast.parse(textwrap.dedent(inspect.getsource(value))).body[0]


def _list_field_rows(cls: type) -> Iterator[list[str]]:
    descriptions = read_field_descriptions(cls)
    for statement in _parse_definition(cls).body:
        if isinstance(statement, ast.AnnAssign) and not statement.target.id.startswith("_"):
            yield [f"`{ast.unparse(statement)}`", descriptions.get(statement.target.id, "")]


def _format_signature(name: str, function: Any) -> str:
    definition = _parse_definition(function)
    arguments = definition.args
    positional = [*arguments.posonlyargs, *arguments.args]
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults
    parameters = [_format_parameter(*pair) for pair in zip(positional, defaults, strict=True)]
    if arguments.vararg or arguments.kwonlyargs:
        parameters.append("*" + (ast.unparse(arguments.vararg) if arguments.vararg else ""))
    parameters += map(_format_parameter, arguments.kwonlyargs, arguments.kw_defaults)
    if arguments.kwarg:
        parameters.append(f"**{ast.unparse(arguments.kwarg)}")
    parameters = [parameter for parameter in parameters if parameter not in ("self", "cls")]
    returns = f" -> {ast.unparse(definition.returns)}" if definition.name != "__init__" else ""
    signature = f"{name}({', '.join(parameters)}){returns}"
    if len(signature) > MAX_SIGNATURE_WIDTH:
        signature = "".join([f"{name}(\n", *(f"    {parameter},\n" for parameter in parameters), f"){returns}"])
    return f"```python\n{signature}\n```"


def _format_parameter(argument: ast.arg, default: ast.expr | None) -> str:
    return ast.unparse(argument) + ("" if default is None else f" = {ast.unparse(default)}")
