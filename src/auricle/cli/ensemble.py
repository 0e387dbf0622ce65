"""`auricle ensemble`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from auricle.cli.console import print_message
from auricle.cli.options import OverwriteOption


def command(
    systems: Annotated[list[Path], Argument(metavar="SCORES", help="Two or more directories of score files.")],
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="The directory for the mean scores.")],
    weights: Annotated[
        list[float] | None,
        Option("--weight", metavar="W", help="Repeat it once per directory. Default: equal weights."),
    ] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Average the score files of several systems. Their frame lengths and classes may differ."""
    from auricle.tuning.score_files import ensemble_scores

    scores = ensemble_scores(systems, output, weights=weights or None, overwrite=overwrite)
    print_message(f"Wrote the mean of {len(systems)} systems to {output}. Recordings: {len(scores):,}.")
