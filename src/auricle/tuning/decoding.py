"""Selects each class's smoothing and calibration on labelled recordings.

A class with few events cannot discriminate between settings, so its results are shrunk towards the mean of all classes.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from auricle.core.errors import InputError
from auricle.core.events import FloatArray, FrameScores
from auricle.core.progress import Progress
from auricle.detection.decoding import Decoding, check_unit_range
from auricle.formats.names import format_names
from auricle.metrics.fscores import compute_mean
from auricle.metrics.psds import PSDS1, PSDS2, combine_curves
from auricle.metrics.timeline import Bools, Events
from auricle.tuning.sweeps import LOG_ODDS, THRESHOLDS, F1Name, ThresholdSweeper

MetricName = Literal["psds1", "psds2", "collar_f1", "intersection_f1", "segment_f1", "clip_f1"]
Method = Literal["median", "boxes", "keep"]

SCENARIOS = {"psds1": PSDS1, "psds2": PSDS2}
MEDIAN_SECONDS = (0, 0.2, 0.32, 0.45, 0.7, 1.1, 1.7, 2.6)
STEP_SECONDS = (0.08, 0.16, 0.24, 0.32, 0.5)
# (join_ratio, join_within, temperature)
JOIN_SETTINGS = ((1, 0.15, 1), (1, 0.3, 1), (2, 0, 1), (1.3, 0, 2), (1.5, 0, 2), (1.8, 0, 2))
# The recording counts at which a class's own results have the same weight as the mean of all classes.
SMOOTHING_PRIOR, THRESHOLD_PRIOR = 30, 5
THRESHOLD_SIGMA = 0.4  # Log-odds. F1 curves are smoothed, so that a broad maximum outranks a narrow one.
SLOPES = np.geomspace(0.5, 1.5, 12)  # A larger slope would round high scores to 1 and lose their order.


@dataclass(frozen=True)
class Tuning:
    """Each tuned class's decoding, and the metric before and after tuning, on the tuning recordings."""

    metric: MetricName
    decoding: dict[str, Decoding]
    before: dict[str, float]
    after: dict[str, float]
    recordings: dict[str, int]  # The number that contain the class.
    overall_before: float  # As `evaluate` reports it: PSDS includes the cost of instability across classes.
    overall_after: float

    def rename_classes(self, names: Mapping[str, str]) -> "Tuning":
        fields: dict[str, Any] = {
            field: {names[label]: value for label, value in getattr(self, field).items()}
            for field in ("decoding", "before", "after", "recordings")
        }
        return replace(self, **fields)


def tune_decoding(
    reference: Events,
    raw: Mapping[str, FrameScores],
    metric: MetricName = "psds1",
    *,
    method: Method | None = None,
    current: Mapping[str, Decoding] | None = None,
    progress: Progress | None = None,
) -> Tuning:
    """Tune the classes that have both reference events and raw scores.

    `method` restricts the search for a smoothing, or keeps the `current` one, which is the default for `clip_f1`.
    The best threshold is calibrated to 0.5. PSDS has no threshold, so it uses the best one for `intersection_f1`.
    """
    check_unit_range(raw)
    method = method or ("keep" if metric == "clip_f1" else None)
    choices = _list_smoothing_choices(measure_frame_seconds(raw), method)
    decodings = [Decoding(), *choices, *(current or {}).values()]
    gap = max(max(decoding.median_frames // 2, decoding.step_frames) for decoding in decodings)
    sweeper = ThresholdSweeper(reference, raw, gap)
    labels = [label for label in sweeper.tracks.classes if label in sweeper.index.spans]
    if not labels:
        raise InputError(f"None of the scored classes has reference events: {format_names(sweeper.tracks.classes)}.")
    initial = {label: (current or {}).get(label, Decoding()) for label in labels}
    counts = np.array([len(np.unique(sweeper.index.spans[label].recording_indices)) for label in labels])

    smoothing = initial
    if choices:
        objectives = []
        for label in labels:
            objectives.append([_compute_objective(sweeper, label, choice, metric) for choice in choices])
            if progress:
                progress(len(objectives), len(labels))
        best_indices = _shrink_to_mean(np.array(objectives), counts, SMOOTHING_PRIOR).argmax(axis=1)
        smoothing = {label: choices[index] for label, index in zip(labels, best_indices, strict=True)}
    tuned = _fit_calibration(sweeper, smoothing, counts, "intersection_f1" if metric in ("psds1", "psds2") else metric)
    before, overall_before = _evaluate_decoding(sweeper, initial, metric)
    after, overall_after = _evaluate_decoding(sweeper, tuned, metric)
    recording_counts = dict(zip(labels, counts.tolist(), strict=True))
    return Tuning(metric, tuned, before, after, recording_counts, overall_before, overall_after)


def measure_frame_seconds(raw: Mapping[str, FrameScores]) -> float:
    if not any(len(frames.values) for frames in raw.values()):
        raise InputError("The scores have no frames to tune on.")
    return float(np.median(np.diff(max((frames.edges for frames in raw.values()), key=len))))


def _list_smoothing_choices(frame_seconds: float, method: Method | None) -> list[Decoding]:
    medians = sorted({min(round(seconds / frame_seconds / 2 - 0.5), 500) * 2 + 1 for seconds in MEDIAN_SECONDS})
    steps = sorted({int(np.clip(seconds / frame_seconds + 0.51, 1, 250)) for seconds in STEP_SECONDS})
    choices = [Decoding(median_frames=size) for size in medians] + [
        Decoding(method="boxes", step_frames=step, join_ratio=ratio, join_within=within, temperature=temperature)
        for step in steps
        for ratio, within, temperature in JOIN_SETTINGS
    ]
    return [choice for choice in choices if method in (None, choice.method)]


def _compute_objective(sweeper: ThresholdSweeper, label: str, smoothing: Decoding, metric: MetricName) -> float:
    scores = sweeper.smooth_scores(label, smoothing)
    if metric in ("psds1", "psds2"):
        return sweeper.compute_psd_curve(label, scores, SCENARIOS[metric]).area
    return float(_smooth_curve(sweeper.compute_f1_curve(label, scores, metric)).max())


def _evaluate_decoding(
    sweeper: ThresholdSweeper, decoding: Mapping[str, Decoding], metric: MetricName
) -> tuple[dict[str, float], float]:
    """Return the metric of each class in `decoding`, and overall. A class without scores counts as 0."""
    values, curves = {}, []
    for label in sweeper.index.spans:
        parameters = decoding.get(label, Decoding())
        scores = sweeper.smooth_scores(label, parameters)
        if metric in ("psds1", "psds2"):
            curves.append(sweeper.compute_psd_curve(label, scores, SCENARIOS[metric]))
            values[label] = curves[-1].area
        else:
            is_active = parameters.calibrate_scores(scores.clip(min=0)) > parameters.threshold
            values[label] = float(sweeper.compute_f1_curve(label, 1.0 * is_active, metric)[0])
    overall = combine_curves(curves, SCENARIOS[metric]).area if curves else compute_mean(values.values())
    return {label: values[label] for label in decoding}, overall


def _fit_calibration(
    sweeper: ThresholdSweeper, smoothing: Mapping[str, Decoding], counts: FloatArray, metric: F1Name
) -> dict[str, Decoding]:
    curves, segment_peaks = [], []
    for label, decoding in smoothing.items():
        scores = sweeper.smooth_scores(label, decoding)
        curves.append(_smooth_curve(sweeper.compute_f1_curve(label, scores, metric)))
        segment_peaks.append(sweeper.compute_segment_peaks(label, scores, metric))
    # Penalize thresholds far from 0.5, the more strongly the fewer recordings a class has.
    penalties = np.outer(0.015 * THRESHOLD_PRIOR / (counts + THRESHOLD_PRIOR), LOG_ODDS**2)
    best_indices = (_shrink_to_mean(np.array(curves), counts, THRESHOLD_PRIOR) - penalties).argmax(axis=1)
    calibrated = {}
    for (label, decoding), index, peaks in zip(smoothing.items(), best_indices, segment_peaks, strict=True):
        midpoint, slope = round(float(THRESHOLDS[index]), 4), _fit_slope(*peaks, LOG_ODDS[index])
        calibrated[label] = decoding.model_copy(update={"midpoint": midpoint, "slope": slope, "threshold": 0.5})
    return calibrated


def _fit_slope(peaks: FloatArray, targets: Bools, midpoint_log_odds: float) -> float:
    """Return the slope that minimizes the log loss of the calibrated `peaks`, regularized towards 1."""
    peaks = peaks.clip(1e-4, 1 - 1e-4)
    margins = np.where(targets, 1, -1) * (np.log(peaks / (1 - peaks)) - midpoint_log_odds)
    losses = [np.logaddexp(0, -slope * margins).sum() + 10 * np.log(slope) ** 2 for slope in SLOPES]
    return round(float(SLOPES[np.argmin(losses)]), 2)


def _shrink_to_mean(results: FloatArray, counts: FloatArray, prior: float) -> FloatArray:
    """(classes, settings): interpolate between each class's `results` and the weighted mean of all classes."""
    weights = (counts / (counts + prior))[:, None]
    shrunk: FloatArray = weights * results + (1 - weights) * np.average(results, axis=0, weights=weights[:, 0])
    return shrunk


def _smooth_curve(curve: FloatArray) -> FloatArray:
    kernel = np.exp(-0.5 * ((LOG_ODDS[:, None] - LOG_ODDS) / THRESHOLD_SIGMA) ** 2)
    smoothed: FloatArray = kernel @ curve / kernel.sum(axis=1)
    return smoothed
