"""`auricle train`."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from auricle.cli.console import print_message, show_progress_bar
from auricle.cli.options import OverwriteOption


def command(
    recipe: Annotated[str, Argument(help="A recipe's name, such as crnn or fine-tune, or a TOML file.")],
    data: Annotated[
        Path, Option(help="A DESED tree, a sound bank, audio with label tables, or a directory per class.")
    ],
    output: Annotated[Path, Option("--output", "-o", help="The run directory. An interrupted run is resumed.")],
    steps: Annotated[int | None, Option(min=1, help="The number of training steps.")] = None,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a key of the recipe.")
    ] = None,
    export: Annotated[
        Path | None, Option(metavar="MODEL", help="Do not train: write the run's model so far to this file.")
    ] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Train a detector or a separator."""
    from auricle.models.model_file import RUN_MODEL_FILENAME
    from auricle.training.loop import export_run, train

    overrides = [*(settings or ()), *([f"training.steps={steps}"] if steps else ())]
    if export:
        state = export_run(recipe, data, output, export, overrides, overwrite=overwrite)
    else:
        with show_progress_bar("Training") as progress:
            state = train(recipe, data, output, overrides, progress, overwrite=overwrite)
    if os.environ.get("RANK", "0") == "0":
        kept = (
            f"the teacher of step {state.teacher_step or state.step}"
            if state.selected == "teacher"
            else f"step {state.kept_step or state.step}"
        )
        has_model = export or (output / RUN_MODEL_FILENAME).exists()
        usage = f"--model {export or output}" if has_model else "`auricle predict`"
        print_message(f"Trained to step {state.step}, and kept {kept}. Use it with {usage}")
