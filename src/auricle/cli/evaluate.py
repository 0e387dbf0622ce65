"""`auricle evaluate`."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from auricle.cli.console import print_message, print_table, show_progress_bar, split_names
from auricle.cli.options import JsonOption, OverwriteOption

if TYPE_CHECKING:
    from auricle.metrics.evaluation import Evaluation, Interval

METRIC_TITLES = {
    "psds1": "PSDS1",
    "psds2": "PSDS2",
    "psds": "PSDS",
    "collar_f1": "Collar F1",
    "intersection_f1": "Inter. F1",
    "segment_f1": "Segm. F1",
    "clip_f1": "Clip F1",
    "segment_mpauc": "Segm. pAUC",
    "clip_map": "Clip AP",
}
PSDS_PANEL = "A custom PSDS (omitted parameters are those of PSDS1)"


def command(
    reference: Annotated[
        Path, Argument(metavar="REFERENCE", help="Events, soft or clip labels: DCASE, CSV, Audacity or Raven tables.")
    ],
    predictions: Annotated[
        Path,
        Argument(
            metavar="PREDICTIONS",
            help="An event table, or a directory of score files, of predictions_th_*.tsv, or of stems.",
        ),
    ],
    durations: Annotated[
        Path | None, Option(metavar="TSV", help="A table of all recordings' durations, or the directory of the audio.")
    ] = None,
    as_json: JsonOption = False,
    plots: Annotated[Path | None, Option(metavar="DIR", help="Write PSD-ROC and confusion plots to DIR.")] = None,
    bootstrap: Annotated[
        int | None, Option(metavar="N", help="Compute 95% confidence intervals from N resamples, such as 1000.")
    ] = None,
    against: Annotated[
        Path | None, Option(metavar="PREDICTIONS", help="Compare with a second system, by a paired bootstrap.")
    ] = None,
    threshold: Annotated[float, Option(metavar="T", help="The decision threshold of the F-scores.")] = 0.5,
    decoding: Annotated[
        str | None, Option(metavar="FILE", help="Apply this output of `auricle tune` to the raw scores first.")
    ] = None,
    against_decoding: Annotated[str | None, Option(metavar="FILE", help="Like --decoding, for --against.")] = None,
    classes: Annotated[
        list[str] | None, Option(metavar="A,B", help="Evaluate only these classes. Default: those of the reference.")
    ] = None,
    label: Annotated[str | None, Option(metavar="NAME", help="The class of events that have no label.")] = None,
    label_threshold: Annotated[
        float | None,
        Option(metavar="T", help="Keep reference events whose confidence exceeds T. Default: 0.5 for soft labels."),
    ] = None,
    protocol: Annotated[
        Literal["exact", "dcase2021"], Option(help="PSDS over all thresholds, or as in DCASE 2021.")
    ] = "exact",
    collar: Annotated[float, Option(metavar="S", help="The collar of the collar F1, in seconds.")] = 0.2,
    segment: Annotated[float, Option(metavar="S", help="The segment length of the segment F1, in seconds.")] = 1.0,
    overwrite: OverwriteOption = False,
    dtc: Annotated[float | None, Option(help="Detection tolerance.", rich_help_panel=PSDS_PANEL)] = None,
    gtc: Annotated[float | None, Option(help="Ground truth intersection.", rich_help_panel=PSDS_PANEL)] = None,
    cttc: Annotated[float | None, Option(help="Cross-trigger tolerance.", rich_help_panel=PSDS_PANEL)] = None,
    alpha_ct: Annotated[float | None, Option(help="Cost of cross-triggers.", rich_help_panel=PSDS_PANEL)] = None,
    alpha_st: Annotated[float | None, Option(help="Cost of instability.", rich_help_panel=PSDS_PANEL)] = None,
    max_efpr: Annotated[
        float | None, Option(help="Maximum false positives per hour.", rich_help_panel=PSDS_PANEL)
    ] = None,
) -> None:
    """Score any system's detections against reference labels: PSDS, F-scores, mpAUC and mAP.

    Two directories of stems are scored by SI-SNR.
    """
    from auricle.metrics.evaluation import Criteria, evaluate
    from auricle.metrics.psds import Scenario

    if reference.is_dir():
        from auricle.metrics.stems import contains_stems

        if contains_stems(predictions):
            _print_stem_scores(reference, predictions, as_json)
            return
    options = {"dtc": dtc, "gtc": gtc, "cttc": cttc, "alpha_ct": alpha_ct, "alpha_st": alpha_st, "max_efpr": max_efpr}
    scenario = {name: value for name, value in options.items() if value is not None}
    criteria = Criteria.from_user_values(
        threshold=threshold,
        protocol=protocol,
        scenario=Scenario.from_user_values(**scenario) if scenario else None,
        collar=collar,
        segment=segment,
        bootstrap=bootstrap,
        classes=split_names(classes),
        label_threshold=label_threshold,
    )
    if plots:
        from auricle.report.plots import check_plot_paths, write_plots

        check_plot_paths(plots, source=predictions, overwrite=overwrite)
    with show_progress_bar("Scoring") as progress:
        result = evaluate(
            reference,
            predictions,
            durations,
            criteria,
            decoding=decoding,
            against=against,
            against_decoding=against_decoding,
            label=label,
            progress=progress,
        )
    if as_json:
        print(json.dumps(result.as_dict(), indent=1))
    else:
        _print_evaluation(result)
    if plots:
        paths = write_plots(result, plots, source=predictions, overwrite=overwrite)
        print_message(f"Wrote {', '.join(map(str, paths))}." if paths else "No plots: there are no detected events.")


def _print_stem_scores(reference: Path, estimates: Path, as_json: bool) -> None:
    from auricle.metrics.stems import evaluate_stems

    with show_progress_bar("Scoring") as progress:
        scores = evaluate_stems(reference, estimates, progress=progress)
    if as_json:
        print(json.dumps(asdict(scores), indent=1))
        return
    decibels = {
        "SI-SNR, one source": scores.single_source_si_snr,
        "SI-SNR gain, several sources": scores.multi_source_si_snri,
        **{f"  {count} sources": gain for count, gain in scores.si_snri_by_sources.items()},
    }
    fractions = {
        "Under-separated": scores.under_separation,
        "Equal source count": scores.equal_separation,
        "Over-separated": scores.over_separation,
    }
    rows = [[title, f"{value:.1f} dB"] for title, value in decibels.items() if value is not None]
    rows += [[title, f"{fraction:.0%}"] for title, fraction in fractions.items()]
    print_table([["Mixtures", f"{scores.mixtures:,}"], *rows], text_column_count=1)


def _print_evaluation(result: "Evaluation") -> None:
    from auricle.metrics.clips import AveragePrecision
    from auricle.metrics.fscores import FScores

    per_class = {name: metric.per_class for name, metric in result.metrics.items()}
    labels = sorted({label for values in per_class.values() for label in values})
    f_scores = {name: metric for name, metric in result.metrics.items() if isinstance(metric, FScores)}
    micro = {name: metric.micro for name, metric in result.metrics.items() if isinstance(metric, AveragePrecision)}
    rows = [[label, *(f"{values[label]:.3f}" for values in per_class.values())] for label in labels] + [[]]

    def add_row(title: str, values: Mapping[str, float], sign: str = "") -> None:
        if values:
            rows.append([title, *(f"{values[name]:{sign}.3f}" if name in values else "" for name in per_class)])

    def add_interval_rows(intervals: Mapping[str, "Interval"], sign: str = "") -> None:
        add_row("  95% from", {name: low for name, (low, _) in intervals.items()}, sign)
        add_row("  to", {name: high for name, (_, high) in intervals.items()}, sign)

    add_row("Overall (macro)", {name: result[name] for name in per_class})
    add_interval_rows(result.intervals)
    add_row("Micro", {name: metric.micro_f1 for name, metric in f_scores.items()} | micro)
    add_row("Error rate (micro)", {name: metric.error_rate for name, metric in f_scores.items()})
    add_row("Other system", {name: result[name] - difference for name, difference in result.differences.items()})
    add_row("Difference", result.differences, "+")
    add_interval_rows(result.difference_intervals, "+")
    upper_titles, lower_titles = zip(*(METRIC_TITLES[name].rpartition(" ")[::2] for name in per_class), strict=True)
    print_table([["", *upper_titles], ["Class", *lower_titles], *rows], text_column_count=1)
    suffix = f", F-scores at a threshold of {result.criteria.threshold:g}" if len(f_scores) < len(per_class) else ""
    print_message(f"{result.recordings:,} recording{'s' * (result.recordings != 1)}{suffix}.")
    if result.difference_intervals:
        significant = [name for name, (low, high) in result.difference_intervals.items() if low > 0 or high < 0]
        print_message(f"The systems differ, with 95% confidence, in: {', '.join(significant) or 'no metric'}.")
