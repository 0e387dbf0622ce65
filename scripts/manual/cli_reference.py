"""The command-line reference, from the commands' help texts."""

import inspect
from collections.abc import Iterator
from typing import Any

import typer
from rendering import format_table, join_paragraphs

from auricle.cli import COMMANDS, _build_app

INTRODUCTION = """# Command line

Results go to standard output, and progress and messages to standard error. Every command takes `--help`.

| Exit status | Meaning |
|---|---|
| 0 | Success |
| 1 | At least one input failed |
| 2 | Usage error |
| 130, 143 | Stopped by Ctrl-C or SIGTERM |"""


def render_cli_reference() -> str:
    root = typer.main.get_command(_build_app(COMMANDS))
    commands = [root.commands[name] for name in COMMANDS]
    return join_paragraphs([INTRODUCTION, *(text for command in commands for text in _render_command(command))])


def _render_command(command: Any, parent_name: str = "auricle") -> Iterator[str]:
    name = f"{parent_name} {command.name}"
    yield f"## {name}"
    yield inspect.cleandoc(command.help or "")
    if hasattr(command, "commands"):
        for subcommand in command.commands.values():
            yield from _render_command(subcommand, name)
        return
    context = typer.Context(command)
    yield f"```text\n{name} {' '.join(command.collect_usage_pieces(context))}\n```"
    parameters = [parameter for parameter in command.params if not parameter.hidden]
    yield format_table(["Parameter", "Description"], (_format_row(item, context) for item in parameters))


def _format_row(parameter: Any, context: typer.Context) -> list[str]:
    names, description = parameter.get_help_record(context)
    if parameter.param_type_name == "argument":
        names = names.partition(" <")[0]  # Without its Python type.
    return [f"`{names}`", description]
