"""Plots of an evaluation: PSD-ROC curves and the confusion matrix."""

import os
from pathlib import Path

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.figure import Figure

from auricle.core.outputs import OutputDirectory
from auricle.metrics.evaluation import Evaluation
from auricle.metrics.psds import PsdRoc

PLOT_NAMES = ("psds", "psds1", "psds2", "confusions")
MAX_CURVES = 20  # The number of distinct line styles.
MAX_MATRIX_CLASSES = 50
NO_REFERENCE_LABEL = "(no event)"


def check_plot_paths(directory: str | os.PathLike[str], *, source: Path, overwrite: bool = False) -> None:
    """Raise `UsageError` unless the plots of the predictions in `source` may be written to `directory`."""
    output = OutputDirectory(Path(directory), overwrite=overwrite)
    for name in PLOT_NAMES:
        output.check_file(output.path / f"{name}.png", source)


def write_plots(
    evaluation: Evaluation, directory: str | os.PathLike[str], *, source: Path | None = None, overwrite: bool = False
) -> list[Path]:
    """Write `<metric>.png` for each PSDS, and `confusions.png`, if `evaluation` contains their data.

    Existing files are replaced only if they are plots of the same `source`, or with `overwrite`.
    """
    output = OutputDirectory(Path(directory), overwrite=overwrite)
    source = source or output.path
    with rc_context({"text.parse_math": False}):  # A dollar sign in a label is literal text.
        figures = {name: plot_roc(name, roc) for name, roc in evaluation.metrics.items() if isinstance(roc, PsdRoc)}
        if evaluation.confusions:
            figures["confusions"] = plot_confusion_matrix(evaluation.confusions)
        paths = [output.path / f"{name}.png" for name in figures]
        for path in paths:
            output.check_file(path, source)
        for path, figure in zip(paths, figures.values(), strict=True):
            with output.write_file(path, source) as temporary_path:
                figure.savefig(temporary_path, format="png", dpi=130)
    return paths


def plot_roc(name: str, roc: PsdRoc) -> Figure:
    """Plot the overall curve, whose area is the score, and those of the `MAX_CURVES` lowest-scoring classes."""
    figure = Figure(figsize=(9, 5), layout="constrained")
    axes, areas = figure.add_subplot(), roc.per_class
    axes.fill_between(roc.overall.rates, roc.overall.recall, step="post", color="0.92")
    lines = axes.step(roc.overall.rates, roc.overall.recall, where="post", color="black", linewidth=2.5, zorder=3)
    names = [f"{roc.value:.3f}  Overall"]
    for index, label in enumerate(sorted(areas, key=areas.__getitem__, reverse=True)[-MAX_CURVES:]):
        curve, style = roc.curves[label], "-" if index < 10 else "--"
        lines += axes.step(curve.rates, curve.recall, style, where="post", color=f"C{index % 10}", linewidth=1.2)
        names.append(f"{areas[label]:.3f}  {label}")
    axes.set(xlim=(0, roc.scenario.max_efpr), ylim=(0, 1.01), title=f"{name.upper()} = {roc.value:.3f}")
    axes.set(xlabel="Effective false positives per hour", ylabel="True positive rate")
    axes.grid(color="0.85", linewidth=0.5)
    figure.legend(lines, names, loc="outside right center", frameon=False, title="Area", alignment="left")
    return figure


def plot_confusion_matrix(confusions: dict[str, dict[str, int]]) -> Figure:
    """Plot counts, shaded by row fraction, for the `MAX_MATRIX_CLASSES` classes with the most detections."""
    rows = sorted(sorted(confusions, key=lambda label: sum(confusions[label].values()))[-MAX_MATRIX_CLASSES:])
    references = list(dict.fromkeys(label for counts in confusions.values() for label in counts if label))
    columns = [
        *(references if len(references) <= MAX_MATRIX_CLASSES else [label for label in rows if label in references]),
        "",
    ]
    counts = np.array([[confusions[row].get(column, 0) for column in columns] for row in rows])
    fractions = counts / counts.sum(axis=1, keepdims=True).clip(min=1)

    figure = Figure(figsize=(4 + 0.45 * len(columns), 3 + 0.3 * len(rows)), layout="constrained")
    axes = figure.add_subplot(title="Confusion matrix", xlabel="Reference class", ylabel="Detected class")
    axes.imshow(np.sqrt(fractions), cmap=colormaps["Blues"], vmin=0, vmax=1, aspect="auto")
    axes.set_xticks(range(len(columns)), [label or NO_REFERENCE_LABEL for label in columns], rotation=40, ha="right")
    axes.set_yticks(range(len(rows)), rows)
    for row, column in np.argwhere(counts):
        color = "white" if fractions[row, column] > 0.35 else "black"
        axes.text(column, row, f"{counts[row, column]:,}", ha="center", va="center", color=color, fontsize=9)
    return figure
