"""`auricle learn`."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from auricle.cli.console import print_message, show_progress_bar
from auricle.cli.options import OverwriteOption


def command(
    examples: Annotated[
        Path, Argument(metavar="EXAMPLES", help="A directory with a subdirectory of recordings for each sound.")
    ],
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="Write the model here.")],
    model: Annotated[str, Option(metavar="M", help="The model to add the sounds to.")] = "default",
    bank: Annotated[
        Path | None, Option(metavar="PATH", help="A directory or catalog of more background recordings.")
    ] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Learn new sounds from about five recordings of each.

    A subdirectory named like an existing class extends it. Sounds in `other` are corrected as false alarms.
    """
    from auricle.learning import learn

    with show_progress_bar("Learning") as progress:
        learn(examples, output, model=model, bank=bank, overwrite=overwrite, progress=progress)
    print_message(f"Written to {output}. Use it with: auricle detect RECORDING --model {shlex.quote(str(output))}")
