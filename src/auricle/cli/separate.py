"""`auricle separate`."""

import os
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from auricle.cli.console import escape_control_characters, show_progress_bar, split_names
from auricle.cli.options import InputsArgument, OverwriteOption, ThreadsOption


def command(
    inputs: InputsArgument,
    output: Annotated[
        Path,
        Option(
            "--output", "-o", metavar="PATH", help="A directory or, with --keep or --remove, an audio or video file."
        ),
    ],
    keep: Annotated[
        list[str] | None, Option(metavar="A,B", help="Write one file with only these sounds, such as Dog,Cat.")
    ] = None,
    remove: Annotated[
        list[str] | None, Option(metavar="A,B", help="Write one file without these sounds, such as Speech.")
    ] = None,
    model: Annotated[str, Option(metavar="M", help="A separator's name, file or run directory.")] = "separator",
    detector: Annotated[
        str, Option(metavar="M", help="The detector that selects the classes to separate.")
    ] = "default",
    threads: ThreadsOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Separate recordings into one file for each sound, or keep or remove some sounds.

    Writes PATH/<name>/<Class>.wav for each detected class, and other.wav. The files sum to the recording.
    An output such as clean.mp4 gets a copy of the input's video.
    """
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Idle BLAS threads slow start-up and compete for cores.
    from auricle.batch.separation import separate_files
    from auricle.separation.separator import Separator

    separator = Separator(model, detector=detector, keep=split_names(keep), remove=split_names(remove), threads=threads)
    with show_progress_bar("Separating") as progress:
        results = separate_files(inputs, output, separator, overwrite=overwrite, progress=progress)
    for result in results:
        for path in result.files.values():
            print(escape_control_characters(str(path)))
    if any(result.error for result in results):
        raise typer.Exit(1)
