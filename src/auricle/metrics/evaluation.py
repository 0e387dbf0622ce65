"""Computes every metric that a system's output supports, with optional bootstrap confidence intervals."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import Field

from auricle.core.errors import InputError, UsageError
from auricle.core.progress import Progress
from auricle.core.settings import Settings
from auricle.detection.decoding import Decoding
from auricle.detection.decoding_file import DecodingSource, apply_decoding, read_decoding, threshold_scores
from auricle.formats.readers import find_tables, read_events
from auricle.metrics.clips import AveragePrecision, clip_f1, clip_map, compute_clip_scores, extract_tags
from auricle.metrics.confusions import count_confusions
from auricle.metrics.fscores import FScores, collar_f1, intersection_f1, segment_f1
from auricle.metrics.inputs import Source, contains_scores, is_path, load_labels, load_scores
from auricle.metrics.psds import PSDS1, PSDS2, Predictions, PsdRoc, Scenario, compute_psds_scenarios
from auricle.metrics.reference import Reference
from auricle.metrics.segments import PartialAuc, segment_mpauc
from auricle.metrics.timeline import Events

OPERATING_POINT_NAME = re.compile(r"predictions_th_(\d*\.?\d+)\.\w+")
MIN_BOOTSTRAP_RECORDINGS = 10
COMPARISON_RESAMPLE_COUNT = 1000

Metric = PsdRoc | FScores | AveragePrecision | PartialAuc
Interval = tuple[float, float]


class Criteria(Settings):
    """The parameters of an evaluation."""

    threshold: float = 0.5  # The decision threshold of the F-scores; it also selects an operating point.
    protocol: Literal["exact", "dcase2021"] = "exact"
    scenario: Scenario | None = None  # A custom PSDS, in addition to PSDS1 and PSDS2.
    collar: float = Field(default=0.2, ge=0, le=10)  # Seconds.
    segment: float = Field(default=1.0, ge=0.001, le=86_400)  # Seconds, for the segment F1.
    bootstrap: int | None = Field(default=None, ge=0, le=100_000)  # Resamples. Default: 1000 in a comparison, else 0.
    classes: tuple[str, ...] | None = Field(default=None, min_length=1)  # Default: all reference classes.
    label_threshold: float | None = Field(default=None, ge=0, lt=1)  # Reference events must exceed this confidence.


@dataclass(frozen=True)
class Evaluation:
    """The metrics by name. `intervals` are 95% bootstrap intervals; `differences` are this system minus `against`."""

    metrics: dict[str, Metric]
    criteria: Criteria
    recordings: int
    joined_events: int
    confusions: dict[str, dict[str, int]]
    notes: list[str]
    intervals: dict[str, Interval] = field(default_factory=dict)
    differences: dict[str, float] = field(default_factory=dict)
    difference_intervals: dict[str, Interval] = field(default_factory=dict)

    def __getitem__(self, name: str) -> float:
        return self.metrics[name].value

    def as_dict(self) -> dict[str, Any]:
        """Return the macro averages at the top level, and the other figures under `detail`."""
        return {
            **{name: metric.value for name, metric in self.metrics.items()},
            "detail": {name: metric.as_dict() for name, metric in self.metrics.items()},
            **{name: value for name, value in vars(self).items() if name != "metrics"},
            "criteria": self.criteria.model_dump(),
        }


def evaluate(
    reference: Source,
    predictions: Source,
    durations: Source | None = None,
    criteria: Criteria | None = None,
    *,
    decoding: DecodingSource | None = None,
    against: Source | None = None,
    against_decoding: DecodingSource | None = None,
    label: str | None = None,
    progress: Progress | None = None,
) -> Evaluation:
    """Score events, clip labels, frame scores or a directory of operating points on the reference's classes.

    Inputs are paths, pandas DataFrames or mappings by recording name. `durations` may also be a directory of audio;
    frame scores need none. `decoding` is applied to the raw scores in `predictions`, and `against_decoding` to those
    in `against`, a second system that is compared by a paired bootstrap. `label` is the class of unlabelled events.
    """
    criteria = criteria or Criteria()
    if against is None and against_decoding is not None:
        raise UsageError("--against-decoding requires --against.")
    resample_count = criteria.bootstrap
    if resample_count is None:
        resample_count = 0 if against is None else COMPARISON_RESAMPLE_COUNT
    criteria = criteria.model_copy(update={"bootstrap": resample_count})
    aligned = Reference(
        reference, durations, default_label=label, classes=criteria.classes, label_threshold=criteria.label_threshold
    )
    result = _evaluate_system(aligned, predictions, criteria, decoding, label)
    baseline = {} if against is None else _evaluate_system(aligned, against, criteria, against_decoding, label).metrics
    baseline = {name: baseline[name] for name in result.metrics if name in baseline}
    result = replace(result, differences={name: result[name] - metric.value for name, metric in baseline.items()})
    if resample_count and result.recordings < MIN_BOOTSTRAP_RECORDINGS:
        aligned.add_note(f"No intervals: the bootstrap requires at least {MIN_BOOTSTRAP_RECORDINGS} recordings.")
    elif resample_count:
        result = _add_intervals(result, baseline, resample_count, progress)
    return result


def _evaluate_system(
    reference: Reference, source: Source, criteria: Criteria, decoding: DecodingSource | None, label: str | None
) -> Evaluation:
    metrics: dict[str, Metric] = {}
    ranking_metrics: dict[str, Metric] = {}
    events: Events
    has_times, tags = reference.has_times, extract_tags(reference.events)
    if contains_scores(source):
        scores = reference.align_scores(load_scores(source))
        scores = {name: reference.filter_scores(frames) for name, frames in scores.items()}
        reference.add_note("Recordings without scores count as having no detections", tags.keys() - scores.keys())
        if decoding is not None:
            scores = apply_decoding(scores, read_decoding(decoding), reference.add_note)
        # Not validated, because scores, and therefore the threshold, may be outside 0..1.
        threshold = Decoding.model_construct(threshold=criteria.threshold)
        events = threshold_scores(scores, dict.fromkeys(reference.classes, threshold))
        metrics |= _compute_psds_metrics(reference, scores, criteria)
        if has_times:
            ranking_metrics["segment_mpauc"] = segment_mpauc(reference.events, scores, reference.durations)
        ranking_metrics["clip_map"] = clip_map(tags, compute_clip_scores(scores))
    elif decoding is not None:
        raise UsageError("A decoding applies only to frame scores, but the predictions are events.")
    elif points := _read_operating_points(source, reference):
        tables = reference.align_events(*points.values())
        nearest = min(points, key=lambda threshold: round(abs(threshold - criteria.threshold), 9))
        events, criteria = tables[list(points).index(nearest)], criteria.model_copy(update={"threshold": nearest})
        metrics |= _compute_psds_metrics(reference, tables, criteria)
    else:
        table, table_has_times = load_labels(source, label)
        (events,), has_times = reference.align_events(table), has_times and table_has_times
    if criteria.scenario and "psds" not in metrics:
        raise UsageError("A PSDS requires a reference with times, and frame scores or operating points.")
    if has_times:
        metrics["collar_f1"] = collar_f1(reference.events, events, criteria.collar)
        metrics["intersection_f1"] = intersection_f1(reference.events, events)
        metrics["segment_f1"] = segment_f1(reference.events, events, criteria.segment)
    else:
        reference.add_note("Only clip-level metrics apply, because one of the tables has no onsets and offsets.")
    metrics |= {"clip_f1": clip_f1(tags, extract_tags(events)), **ranking_metrics}
    confusions = count_confusions(reference.events, events) if has_times else {}
    return Evaluation(metrics, criteria, len(tags), reference.merged_event_count, confusions, reference.notes)


def _compute_psds_metrics(reference: Reference, predictions: Predictions, criteria: Criteria) -> dict[str, PsdRoc]:
    if not reference.has_times:
        return {}
    durations = reference.durations
    if not durations:
        if not isinstance(predictions, Mapping):
            raise UsageError("Operating points require --durations: a table, or the directory of the audio.")
        durations = {
            name: max((event.offset for event in events), default=0)
            for name, events in reference.events.items()
            if name not in predictions
        }
        reference.add_note("Without --durations, recordings without scores end at their last event", durations)
    scenarios = {"psds1": PSDS1, "psds2": PSDS2} | ({"psds": criteria.scenario} if criteria.scenario else {})
    dcase2021 = criteria.protocol == "dcase2021"
    rocs = compute_psds_scenarios(
        reference.events, predictions, durations, list(scenarios.values()), dcase2021=dcase2021
    )
    return dict(zip(scenarios, rocs, strict=True))


def _read_operating_points(source: Source, reference: Reference) -> dict[float, Events]:
    if not is_path(source) or not Path(source).is_dir():
        return {}
    tables = find_tables(Path(source))
    thresholds = {path: float(match[1]) for path in tables if (match := OPERATING_POINT_NAME.fullmatch(path.name))}
    if len(set(thresholds.values())) < len(thresholds):
        raise InputError(f"{source}: several tables have the same threshold. Pass the directory of one system.")
    if thresholds:
        ignored = [str(path) for path in tables if path not in thresholds]
        reference.add_note("Ignored tables that are not operating points", ignored)
    return {threshold: read_events(path) for path, threshold in thresholds.items()}


def _add_intervals(
    result: Evaluation, baseline: Mapping[str, Metric], resample_count: int, progress: Progress | None
) -> Evaluation:
    """Resample the recordings with replacement. Both systems use the same resamples, so shared variance cancels."""
    rng, count = np.random.default_rng(0), result.recordings
    values: dict[str, list[float]] = {name: [] for name in result.metrics}
    differences: dict[str, list[float]] = {name: [] for name in baseline}
    for resample_index in range(resample_count):
        weights = np.bincount(rng.integers(count, size=count), minlength=count).astype(np.float64)
        for name, metric in result.metrics.items():
            values[name].append(metric.weight_recordings(weights).value)
        for name, metric in baseline.items():
            differences[name].append(values[name][-1] - metric.weight_recordings(weights).value)
        if progress:
            progress(resample_index + 1, resample_count)
    return replace(result, intervals=_compute_intervals(values), difference_intervals=_compute_intervals(differences))


def _compute_intervals(samples: Mapping[str, Sequence[float]]) -> dict[str, Interval]:
    return {name: tuple(np.quantile(values, [0.025, 0.975]).tolist()) for name, values in samples.items()}
