"""`auricle predict`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from auricle.cli.options import OverwriteOption


def command(
    run: Annotated[Path, Argument(help="A finished run whose network has a frozen or precomputed encoder.")],
    data: Annotated[Path, Option(help="The directory of the audio to score.")],
    embeddings: Annotated[Path, Option(help="The embeddings of that audio: a directory or an HDF5 file.")],
    output: Annotated[Path, Option("--output", "-o", help="The directory for one score file per recording.")],
    raw: Annotated[bool, Option("--raw", help="Write the scores without smoothing, for tuning.")] = False,
    factories: Annotated[
        list[str] | None, Option("--factory", metavar="MODULE:CALLABLE", help="Code that the run's network may import.")
    ] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Write frame scores from a run and precomputed embeddings."""
    from auricle.training.embedding import predict

    predict(run, data, embeddings, output, raw=raw, factories=factories or (), overwrite=overwrite)
