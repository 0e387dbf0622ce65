"""`auricle sweep`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from auricle.cli.console import create_console, escape_control_characters, print_message, show_progress_bar
from auricle.cli.options import OverwriteOption


def command(
    recipe: Annotated[str, Argument(help="A recipe's name or a TOML file; for decoding keys, also a finished run.")],
    values: Annotated[
        list[str], Argument(metavar="KEY=A,B,...", help="The values to try. Several keys give every combination.")
    ],
    data: Annotated[Path, Option(help="A DESED tree, a sound bank, or a directory of audio with label tables.")],
    output: Annotated[Path, Option("--output", "-o", help="A directory for the runs, the table and the chart.")],
    steps: Annotated[int | None, Option(min=1, help="The number of training steps per run.")] = None,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a key of the recipe for all runs.")
    ] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Run a recipe over a list of settings, and compare the scores in a table and a chart."""
    from rich.table import Column, Table

    from auricle.training.sweep import format_value, parse_values, sweep

    overrides = [*(settings or ()), *([f"training.steps={steps}"] if steps else ())]
    with show_progress_bar("Training") as progress:
        trials = sweep(recipe, parse_values(values), data, output, overrides, progress, overwrite=overwrite)
    column_names = [*trials[0].settings, *trials[0].figures]
    table = Table(
        *(Column(escape_control_characters(name), justify="right", overflow="fold") for name in column_names), box=None
    )
    for trial in trials:
        table.add_row(
            *(escape_control_characters(format_value(value)) for value in trial.settings.values()),
            *(f"{value:.3f}" for value in trial.figures.values()),
        )
    create_console().print(table)
    print_message(f"Wrote {output / 'sweep.tsv'} and {output / 'sweep.png'}.")
