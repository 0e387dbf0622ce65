"""`auricle submit`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from auricle.cli.console import print_message
from auricle.cli.options import OverwriteOption


def command(
    runs: Annotated[list[Path], Argument(metavar="SCORES", help="The score directories of 3 training runs.")],
    output: Annotated[Path, Option("--output", "-o", metavar="ZIP", help="The archive to write.")],
    metadata: Annotated[Path, Option(metavar="YAML", help="The system's meta.yaml, in the organisers' format.")],
    report: Annotated[Path, Option(metavar="PDF", help="The technical report.")],
    decoding: Annotated[
        list[str] | None,
        Option(metavar="FILE", help="Decode raw scores with this output of `auricle tune`. Once, or once per run."),
    ] = None,
    recording_count: Annotated[
        int | None, Option(metavar="N", min=1, help="The expected number of recordings. Default: 2200.")
    ] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Package score files as a submission to DCASE 2024 task 4. The archive is not uploaded."""
    from auricle.tuning.submission import write_submission

    path = write_submission(
        runs,
        output,
        metadata=metadata,
        report=report,
        decoding=decoding or (),
        recording_count=recording_count,
        overwrite=overwrite,
    )
    print_message(f"Wrote {path}.")
