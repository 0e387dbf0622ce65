"""`auricle detect`."""

import os
import sys
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Option

from auricle.cli.console import print_message, show_progress_bar, split_names
from auricle.cli.options import (
    ChannelOption,
    ClassesOption,
    InputsArgument,
    ModelsOption,
    OverwriteOption,
    ThreadsOption,
)
from auricle.cli.rule_options import (
    ClipsOption,
    ClipsWithSpeechOption,
    HoldOffOption,
    MinDurationOption,
    MinLevelOption,
    ThresholdOption,
    parse_event_rules,
)


def _parse_start_time(text: str) -> datetime:
    with suppress(ValueError):
        if len(text) > len("2025-03-14"):  # Without quotes, the shell passes only the date.
            return datetime.fromisoformat(text)
    raise typer.BadParameter(f"{text!r} is not a date and time, in quotes, such as '2025-03-14 22:30'.")


def command(
    inputs: InputsArgument,
    output: Annotated[
        str | None,
        Option("--output", "-o", metavar="FILE", help="Write the events here, in the format that the suffix names."),
    ] = None,
    format: Annotated[
        str | None, Option("--format", metavar="F", help="tsv (DCASE), csv, json, raven, audacity, vtt or srt.")
    ] = None,
    scores: Annotated[Path | None, Option(metavar="DIR", help="Write each recording's frame scores here.")] = None,
    raw: Annotated[
        bool, Option("--raw", metavar="", help="With --scores: write them unsmoothed, for `auricle tune`.")
    ] = False,
    report: Annotated[
        Path | None, Option(metavar="FILE", help="Write an HTML report (.html) or an image (.png).")
    ] = None,
    start: Annotated[
        datetime | None,
        Option(
            metavar="TIME",
            parser=_parse_start_time,
            help="When the first recording began, as '2025-03-14 22:30'. Default: from its name or metadata.",
        ),
    ] = None,
    clips: ClipsOption = None,
    clips_with_speech: ClipsWithSpeechOption = False,
    overwrite: OverwriteOption = False,
    model: ModelsOption = None,
    classes: ClassesOption = None,
    threshold: ThresholdOption = None,
    hold_off: HoldOffOption = None,
    min_duration: MinDurationOption = None,
    min_level: MinLevelOption = None,
    separate: Annotated[
        bool, Option("--separate", metavar="", help="Also detect in the separated sounds. Slower.")
    ] = False,
    channel: ChannelOption = None,
    threads: ThreadsOption = None,
    device: Annotated[
        Literal["cpu", "cuda"], Option(help="Where the network runs. cuda needs an NVIDIA GPU and the extra [cuda].")
    ] = "cpu",
    cluster: Annotated[
        str | None, Option(metavar="ADDRESS", help="Distribute the files to the workers of this Dask scheduler.")
    ] = None,
) -> None:
    """Find the sounds in recordings, and when each starts and ends.

    Shows a table on a terminal, and writes a DCASE table to a pipe. Repeat an interrupted command to resume it.
    """
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Idle BLAS threads slow start-up and compete for cores.
    from auricle.batch.runner import detect_files
    from auricle.cli.event_table import format_summary, print_events

    rules = parse_event_rules(threshold=threshold, hold_off=hold_off, min_duration=min_duration, min_level=min_level)
    output = None if output == "-" else output
    with show_progress_bar("Detecting") as progress:
        results = detect_files(
            inputs,
            output=output,
            format=format,
            scores=scores,
            raw=raw,
            report=report,
            start=start,
            clips=clips,
            clips_with_speech=clips_with_speech,
            overwrite=overwrite,
            models=model or (),
            classes=split_names(classes),
            rules=rules,
            separate=separate,
            channel=channel,
            threads=threads,
            device=device,
            cluster=cluster,
            progress=progress,
        )
    readable_results = [result for result in results if result.was_read]
    if readable_results and output is None:
        print_events(readable_results, format)
    elif readable_results and sys.stderr.isatty():
        print_message(f"{format_summary(readable_results)} Written to {output}.")
    if readable_results and report and sys.stderr.isatty():
        print_message(f"The report is {report}.")
    if any(result.error for result in results):
        raise typer.Exit(1)
