"""`auricle embed`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from auricle.cli.console import print_message, show_progress_bar
from auricle.cli.options import OverwriteOption


def command(
    recipe: Annotated[str, Argument(help="A recipe's name or a TOML file. Its network.encoder is run.")],
    data: Annotated[Path, Option(help="A directory with audio at any depth.")],
    output: Annotated[Path, Option("--output", "-o", help="The directory for one .npy file per recording.")],
    settings: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a key of the recipe.")
    ] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Extract a pretrained encoder's frame embeddings, for training with data.embeddings."""
    from auricle.training.embedding import embed

    with show_progress_bar("Embedding") as progress:
        paths = embed(recipe, data, output, settings or (), progress, overwrite=overwrite)
    print_message(f"Embedded {len(paths)} recordings. Train with --set data.embeddings={output}")
