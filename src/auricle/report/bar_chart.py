"""Bar charts that compare configurations."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from auricle.core.files import write_atomically

MAX_BAR_COLOR, BAR_COLOR = "#1f5fa8", "#a9c1dd"


def write_bar_chart(path: Path, title: str, labels: Sequence[str], panels: Mapping[str, Sequence[float]]) -> None:
    """Write a PNG with a panel for each metric and a bar for each label. The maximum is highlighted."""
    figure = Figure(figsize=(2 + 3.5 * len(panels), 1.2 + 0.35 * len(labels)), dpi=150, layout="constrained")
    all_axes = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (metric, values) in zip(all_axes, panels.items(), strict=True):
        colors = [MAX_BAR_COLOR if value == max(values) else BAR_COLOR for value in values]
        axes.bar_label(axes.barh(range(len(labels)), values, color=colors), fmt="%.3f", padding=3)
        axes.set(title=metric, xlim=(0, 1.18 * max(*values, 0.01)))
        axes.locator_params(axis="x", nbins=4)
        axes.spines[["top", "right"]].set_visible(False)
    all_axes[0].set_yticks(range(len(labels)), labels, parse_math=False)
    all_axes[0].invert_yaxis()
    figure.suptitle(title, parse_math=False)
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, format="png")
