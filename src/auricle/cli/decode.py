"""`auricle decode`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from auricle.cli.console import print_message
from auricle.cli.options import OverwriteOption


def command(
    raw_scores: Annotated[Path, Argument(metavar="SCORES", help="A directory of raw score files, from 0 to 1.")],
    decoding: Annotated[str, Option(metavar="FILE", help="The output of `auricle tune`: a JSON file or a model.")],
    output: Annotated[
        str | None, Option("--output", "-o", metavar="PATH", help="Write the events here instead of printing them.")
    ] = None,
    format_name: Annotated[
        str | None, Option("--format", metavar="NAME", help="An event format of `detect`. Default: by the suffix.")
    ] = None,
    scores: Annotated[Path | None, Option(metavar="DIR", help="Also write the final scores to DIR.")] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Convert any system's raw score files to events and final scores, with tuned parameters."""
    from auricle.cli.event_table import print_events
    from auricle.tuning.score_files import decode_scores

    results = decode_scores(
        raw_scores, decoding, output, format=format_name, score_directory=scores, overwrite=overwrite
    )
    if output is None:
        print_events(results, format_name)
    print_message(f"Recordings: {len(results):,}. Events: {sum(len(result.events) for result in results):,}.")
