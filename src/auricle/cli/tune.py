"""`auricle tune`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from auricle.cli.console import print_message, print_table, show_progress_bar
from auricle.cli.options import JsonOption, OverwriteOption

if TYPE_CHECKING:
    from auricle.detection.decoding import Decoding
    from auricle.tuning.decoding import Tuning


def command(
    reference: Annotated[Path, Argument(metavar="REFERENCE", help="Reference events, or clip labels.")],
    scores: Annotated[
        Path,
        Argument(
            metavar="SCORES|AUDIO", help="Raw score files (`auricle detect --scores DIR --raw`), or the recordings."
        ),
    ],
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="The tuned model (.auricle), or only the decoding (.json)."),
    ] = None,
    model: Annotated[str | None, Option(metavar="M", help="The model to tune, if it is not the default.")] = None,
    metric: Annotated[
        Literal["psds1", "psds2", "collar_f1", "intersection_f1", "segment_f1", "clip_f1"] | None,
        Option(metavar="NAME", help="psds1 (default), psds2, collar_f1, intersection_f1, segment_f1 or clip_f1."),
    ] = None,
    method: Annotated[
        Literal["median", "boxes", "keep"] | None, Option(help="Try only this smoothing, or keep the model's.")
    ] = None,
    label: Annotated[str | None, Option(metavar="NAME", help="The class of events that have no label.")] = None,
    as_json: JsonOption = False,
    overwrite: OverwriteOption = False,
) -> None:
    """Choose each class's smoothing, and calibrate its scores so that 0.5 is its best threshold."""
    from auricle.tuning.model import tune

    with show_progress_bar("Tuning") as progress:
        tuning = tune(
            reference,
            scores,
            model=model,
            output=output,
            metric=metric,
            method=method,
            label=label,
            overwrite=overwrite,
            progress=progress,
        )
    if as_json:
        print(json.dumps(vars(tuning), indent=1, default=lambda decoding: decoding.model_dump()))
    else:
        _print_tuning(tuning)
    output_note = f"Written to {output}." if output else "Add -o NAME.auricle or -o NAME.json to save it."
    print_message(f"{tuning.metric} is measured on the tuning recordings; validate it on others. {output_note}")


def _print_tuning(tuning: "Tuning") -> None:
    rows = [
        [
            label,
            _format_smoothing(decoding),
            f"{decoding.midpoint:.3f}",
            f"{tuning.before[label]:.3f}",
            f"{tuning.after[label]:.3f}",
        ]
        for label, decoding in tuning.decoding.items()
    ]
    rows += [[], [f"Overall {tuning.metric}", "", "", f"{tuning.overall_before:.3f}", f"{tuning.overall_after:.3f}"]]
    print_table([["Class", "Smoothing (frames)", "Raw threshold", "Before", "After"], *rows], text_column_count=2)


def _format_smoothing(decoding: "Decoding") -> str:
    if decoding.method == "median":
        return f"median {decoding.median_frames}"
    ratio = f" x{decoding.join_ratio:g}" * (decoding.join_ratio > 1)
    within = f" +{decoding.join_within:g}" * (decoding.join_within > 0)
    temperature = f", temperature {decoding.temperature:g}" * (decoding.temperature > 1)
    return f"boxes {decoding.step_frames}, join{ratio}{within}{temperature}"
