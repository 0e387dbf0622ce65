"""The timeline as a PNG image."""

import io
import warnings
from collections.abc import Iterator
from datetime import datetime

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from auricle.core.progress import Progress
from auricle.report.clock import DAY, HOUR, add_seconds, get_utc_offset
from auricle.report.spectrogram import Spectrogram, build_colormap, compute_frequency_ticks
from auricle.report.timeline import MAX_UNFILTERED_LANES, ByteArray, Timeline, accumulate_maxima, replace_surrogates

WIDTH, SPECTROGRAM_HEIGHT, LANE_HEIGHT, MARGIN_HEIGHT = 10, 1.6, 0.27, 0.8  # inches
DPI = 200
COLUMN_COUNT = 1600
TICK_SECONDS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, HOUR, 2 * HOUR, 3 * HOUR, 6 * HOUR)
MAX_TICKS = 11
MAX_TICK_CHARACTERS = 12
MAX_SEPARATORS = 100
GRID_COLOR, GAP_COLOR = "#d9d9de", "#efeff2"


def render_image(timeline: Timeline, progress: Progress | None) -> bytes:
    labels, detected_labels = list(timeline.thresholds), timeline.detected_labels
    if len(labels) > MAX_UNFILTERED_LANES:
        labels = [label for label in labels if label in detected_labels]
    heights = SPECTROGRAM_HEIGHT, LANE_HEIGHT * max(len(labels), 1)
    figure = Figure((WIDTH, sum(heights) + MARGIN_HEIGHT), DPI, layout="constrained")
    top, bottom = figure.subplots(2, sharex=True, height_ratios=heights)
    top.set_title(timeline.title, loc="left", fontweight="bold", parse_math=False)
    top.set_title(format_omissions(timeline, len(labels)), loc="right", fontsize=9, color="gray")
    draw_spectrogram(top, timeline, progress)
    draw_lanes(bottom, timeline, labels)
    draw_time_axis(bottom, timeline)
    gaps = [(track.position + track.duration, extent - track.duration) for track, extent in timeline.iter_extents()]
    for axes in (top, bottom):
        axes.broken_barh(gaps, (0, 1), transform=axes.get_xaxis_transform(), color=GAP_COLOR, linewidth=0, zorder=0.9)
        axes.spines[:].set_visible(False)
        axes.tick_params(length=0, labelsize=9, pad=6)
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The image shows a replacement glyph.
        figure.savefig(buffer, format="png")
    return buffer.getvalue()


def format_omissions(timeline: Timeline, lane_count: int) -> str:
    class_count, error_count = len(timeline.thresholds), sum(bool(track.error) for track in timeline.tracks)
    notes = [f"Damaged files: {error_count:,}"] if error_count else []
    if lane_count < class_count:
        notes.append(f"{lane_count} of {class_count} classes detected")
    return " · ".join(notes)


def draw_spectrogram(axes: Axes, timeline: Timeline, progress: Progress | None) -> None:
    spectrogram = Spectrogram(timeline.duration, COLUMN_COUNT)
    for track, seconds, block in timeline.iter_audio(progress):
        spectrogram.add_block(track.position + seconds, block)
    pixels = build_colormap()[spectrogram.compute_color_indices()]
    axes.imshow(pixels, aspect="auto", extent=(0, pixels.shape[1] * spectrogram.column_seconds, 0, 1))
    ticks = compute_frequency_ticks()
    axes.set_yticks(list(ticks.values()), ticks)


def compute_score_peaks(timeline: Timeline, bin_seconds: float) -> dict[str, ByteArray]:
    """Map each label to its maximum score percent in each bin of the time axis."""
    peaks = np.zeros((int(timeline.duration / bin_seconds) + 1, len(timeline.thresholds)), np.uint8)
    for track in timeline.tracks:
        if track.score_percents.size:
            positions = track.position + np.arange(track.score_percents.shape[1]) * track.frame_seconds
            accumulate_maxima(peaks, positions / bin_seconds, track.score_percents.T)
    return dict(zip(timeline.thresholds, peaks.T, strict=True))


def draw_lanes(axes: Axes, timeline: Timeline, labels: list[str]) -> None:
    """Draw events as bars, and scores as translucent areas. Lane `index` spans `index` to `index + 1` from the top."""
    tracks = timeline.tracks
    bin_seconds = max(timeline.duration / COLUMN_COUNT, 1.01 * max(track.frame_seconds for track in tracks))
    colors, peaks = timeline.assign_colors(), compute_score_peaks(timeline, bin_seconds)
    for index, label in enumerate(labels):
        positions, baseline = (np.arange(len(peaks[label])) + 0.5) * bin_seconds, index + 1
        axes.fill_between(positions, baseline, baseline - 0.0075 * peaks[label], color=colors[label], alpha=0.2, lw=0)
        bars = [
            (track.position + event.onset, event.duration)
            for track in tracks
            for event in track.events
            if event.label == label
        ]
        axes.broken_barh(bars, (index + 0.25, 0.75), color=colors[label], lw=0.4)  # The edge shows short events.
        axes.axhline(baseline, color=GRID_COLOR, lw=0.6, clip_on=False)
    if len(tracks) <= MAX_SEPARATORS:
        axes.vlines([track.position for track in tracks[1:]], 0, len(labels), color="gray", lw=0.5, linestyle=":")
    axes.set_yticks(np.arange(len(labels)) + 0.62, [label.replace("_", " ") for label in labels], parse_math=False)
    axes.set(xlim=(0, timeline.duration), ylim=(max(len(labels), 1), 0))


def draw_time_axis(axes: Axes, timeline: Timeline) -> None:
    min_step = timeline.duration / MAX_TICKS
    step = next((step for step in TICK_SECONDS if step >= min_step), np.ceil(2 * min_step / DAY) * DAY / 2)
    positions: list[float] = []
    labels = []
    for position, label in iter_ticks(timeline, step):
        if not positions or position - positions[-1] >= 0.9 * min_step:
            positions.append(position)
            labels.append(label)
    axes.set_xticks(positions, labels, parse_math=False)
    axes.grid(axis="x", color=GRID_COLOR, linewidth=0.4)
    axes.set_axisbelow(True)
    if start := timeline.tracks[0].start_time:
        axes.set_xlabel(f"Time of day, from {start.astimezone(start.tzinfo):%Y-%m-%d %H:%M %Z}", fontsize=9)
    else:
        axes.set_xlabel(f"Time in the recording ({'s' if step < 60 else 'h:min'})", fontsize=9)


def iter_ticks(timeline: Timeline, step: float) -> Iterator[tuple[float, str]]:
    """Yield (position, label) at multiples of `step`: of the clock time if known, else of the time in the recording."""
    for track, extent in timeline.iter_extents():
        start = track.start_time
        local_start = start.timestamp() + get_utc_offset(start.timestamp(), start.tzinfo) if start else 0
        for seconds in np.arange(-local_start % step, extent, step).round(4):
            if start:
                label = format_clock_tick(add_seconds(start, seconds + 5e-4), step, timeline.duration > DAY)
            elif seconds == 0 and len(timeline.tracks) > 1:
                label = replace_surrogates(track.path.stem)[-MAX_TICK_CHARACTERS:]
            else:
                label = f"{seconds:g}" if step < 60 else f"{seconds // HOUR:.0f}:{seconds % HOUR // 60:02.0f}"
            yield track.position + seconds, label


def format_clock_tick(time: datetime, step: float, include_date: bool) -> str:
    text = time.time().isoformat("minutes" if step >= 60 else "seconds" if step >= 1 else "milliseconds")
    return f"{time:%d %b}\n{text}" if include_date else text
