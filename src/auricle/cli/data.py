"""`auricle data`: fetch data sets, and list the contents of a data directory."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from auricle.cli.console import print_message, print_table, show_progress_bar
from auricle.formats.names import format_names

if TYPE_CHECKING:
    from auricle.data.check import DataReport

app = typer.Typer(help="Fetch DESED and FUSS, and check a directory of training data.")


@app.command()
def fetch(
    names: Annotated[
        list[str],
        typer.Argument(
            help="desed (or desed-labels, desed-eval, desed-synthetic), desed-soundbank, fuss or fuss-reverb.",
        ),
    ],
    output: Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="The directory to unpack into.")],
    server: Annotated[str, typer.Option(metavar="URL", help="Zenodo, or a mirror of it.")] = "https://zenodo.org",
) -> None:
    """Download and unpack data sets from Zenodo. Run it again to resume."""
    from auricle.data.fetch import fetch

    with show_progress_bar("Downloading") as progress:
        fetch(names, output, server, progress)


@app.command()
def check(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="DESED, FUSS, a sound bank, or audio with tables.")],
    detections: Annotated[
        list[str] | None,
        typer.Option(metavar="GLOB", help="Use these detection tables as labels, like the recipe key data.detections."),
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", metavar="", help="Print JSON, which names each absent file.")
    ] = False,
) -> None:
    """Report what is present, absent and unreadable in each subset of a data directory."""
    from auricle.data.check import check

    with show_progress_bar("Checking") as progress:
        report = check(directory, progress, detections=detections or ())
    if as_json:
        print(json.dumps(asdict(report), indent=2))
    else:
        _print_report(report)
    if any(part.unreadable for part in report.parts):
        raise typer.Exit(1)


def _print_report(report: "DataReport") -> None:
    print(f"Layout: {report.layout}")
    rows = [["part", "use", "listed", "present", "absent", "unreadable", "hours"]]
    for part in report.parts:
        counts = (part.listed, part.present, len(part.absent), len(part.unreadable))
        rows.append([part.name, part.use, *(f"{count:,}" for count in counts), f"{part.seconds / 3600:.2f}"])
    print_table(rows, text_column_count=2)
    if purposes := list(dict.fromkeys(part.use for part in report.parts if part.recordings)):
        rows = [[], ["Recordings present", *purposes]]
        for label in report.classes:
            totals = (
                sum(part.recordings.get(label, 0) for part in report.parts if part.use == purpose)
                for purpose in purposes
            )
            rows.append([label, *(f"{total:,}" for total in totals)])
        print_table(rows, text_column_count=1)
    if absent := [name for part in report.parts for name in part.absent]:
        print_message(
            f"No audio file matches {format_names(absent, 3)}. A label track must have the name of its recording."
        )
    if unreadable := [name for part in report.parts for name in part.unreadable]:
        print_message(f"Unreadable: {format_names(unreadable, 3)}.")
