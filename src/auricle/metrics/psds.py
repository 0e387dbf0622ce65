"""The polyphonic sound detection score (Bilen et al., 2020), exact over all thresholds (Ebbers et al., 2022).

Rates are per hour. Each class's curve is the running maximum of its recall. Classes without reference events are
excluded. Events that extend past the end of a recording are not clipped.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from pydantic import Field

from auricle.core.errors import InputError
from auricle.core.events import FloatArray, FrameScores
from auricle.core.settings import Settings
from auricle.formats.names import format_names
from auricle.metrics.candidates import Candidates, ScoreTracks
from auricle.metrics.intersection import CountDeltas, count_true_positives
from auricle.metrics.timeline import EMPTY_SPANS, Events, ReferenceIndex, Spans

DCASE_2021_THRESHOLDS = np.arange(1, 100, 2) / 100
MIN_VARIANCE = 1e-12  # A smaller variance of the recalls is rounding error.


class Scenario(Settings):
    """The parameters of a PSDS. The defaults are those of PSDS1."""

    dtc: float = Field(default=0.7, gt=0, le=1)  # The fraction of a detection that reference events must cover.
    gtc: float = Field(default=0.7, gt=0, le=1)  # The fraction of a reference event that valid detections must cover.
    cttc: float = Field(default=0.3, gt=0, le=1)  # The fraction of a false positive that makes it a cross-trigger.
    alpha_ct: float = Field(default=0.0, ge=0)  # The cost of cross-triggers.
    alpha_st: float = Field(default=1.0, ge=0)  # The cost of instability across classes.
    max_efpr: float = Field(default=100.0, gt=0)  # The upper limit of the area, in effective false positives per hour.


PSDS1 = Scenario()
PSDS2 = Scenario(dtc=0.1, gtc=0.1, alpha_ct=0.5)

Predictions = Mapping[str, FrameScores] | Sequence[Events]  # Scores, or the events at several operating points.


@dataclass(frozen=True)
class Curve:
    """A step function: `recall[n]` applies from `rates[n]` to the next rate. The last rate is `max_efpr`."""

    rates: FloatArray
    recall: FloatArray

    @property
    def area(self) -> float:
        return float(np.diff(self.rates) @ self.recall[:-1] / self.rates[-1])


def combine_curves(curves: Sequence[Curve], scenario: Scenario) -> Curve:
    """Return the mean recall over classes minus `alpha_st` standard deviations."""
    curves = curves or [Curve(np.array([0, scenario.max_efpr]), np.zeros(2))]
    rates, inverse = np.unique(np.concatenate([curve.rates for curve in curves]), return_inverse=True)

    def compute_moment(power: int) -> FloatArray:
        """Sum increments: sampling every curve at every rate would be quadratic in the number of classes."""
        increments = np.concatenate([np.diff(curve.recall**power, prepend=0) for curve in curves])
        moment: FloatArray = np.bincount(inverse, increments).cumsum(dtype=np.float64) / len(curves)
        return moment

    mean = compute_moment(1)
    variance = compute_moment(2) - mean**2
    deviation = np.sqrt(np.where(variance < MIN_VARIANCE, 0, variance))
    return Curve(rates, (mean - scenario.alpha_st * deviation).clip(0, 1))


def compute_error_costs(
    index: ReferenceIndex, scenario: Scenario, weights: FloatArray, hours: float, dcase2021: bool = False
) -> FloatArray:
    """Return the effective rate that one false positive adds, then that of one cross-trigger with each class."""
    class_hours = index.class_hours @ weights
    divisor = max(int(np.count_nonzero(class_hours)) - (not dcase2021), 1)
    return np.append(1 / (hours or np.inf), scenario.alpha_ct / divisor / np.where(class_hours, class_hours, np.inf))


class ClassCounts:
    """One class's true positives, false positives and cross-triggers, at thresholds up to about `max_efpr`."""

    def __init__(
        self, label: str, candidates: Candidates, index: ReferenceIndex, scenario: Scenario, hours: float
    ) -> None:
        self._max_efpr, reference = scenario.max_efpr, index.spans[label]
        self.reference_counts = index.count_by_recording(reference)
        invalid = candidates[candidates.measure_covered_fraction(reference) < scenario.dtc]
        false_positive_counts = CountDeltas.from_candidates(invalid).compute_counts()
        candidates = candidates.select_ranks(false_positive_counts <= _get_false_positive_limit(scenario, hours))
        is_valid = candidates.measure_covered_fraction(reference) >= scenario.dtc
        invalid = candidates[~is_valid]
        true_positives = count_true_positives(candidates[is_valid], reference, scenario.gtc)
        # An error's group is (index into `compute_error_costs`, recording index).
        parts = [CountDeltas.from_candidates(invalid)]
        if scenario.alpha_ct:
            rows, classes = index.coverage.find_covering_classes(invalid.spans, scenario.cttc)
            is_other = classes != index.class_indices[label]
            group_offsets = (classes[is_other] + 1) * index.recording_count
            parts.append(CountDeltas.from_candidates(invalid[rows[is_other]], group_offsets=group_offsets))
        errors = CountDeltas.from_sum(parts)
        used_ranks = np.unique(np.concatenate([[0], true_positives.ranks, errors.ranks]))
        self._true_positives = true_positives.renumber_ranks(used_ranks)
        self._errors = errors.renumber_ranks(used_ranks)
        self._error_types, self._error_recordings = np.divmod(errors.groups, index.recording_count)

    def compute_curve(self, weights: FloatArray, error_costs: FloatArray) -> Curve:
        """`weights` is the multiplicity of each recording."""
        rates = self._errors.compute_counts(error_costs[self._error_types] * weights[self._error_recordings])
        rates = np.maximum(rates - rates[0], 0)  # Rank 0 has no errors: its rate is rounding error.
        order = np.argsort(rates)
        order = order[rates[order] < self._max_efpr]
        true_positives = self._true_positives.compute_counts(weights[self._true_positives.groups])
        recall = np.maximum.accumulate(true_positives[order]) / (weights @ self.reference_counts)
        increases = np.flatnonzero(np.diff(recall, prepend=-1))
        return Curve(np.append(rates[order[increases]], self._max_efpr), np.append(recall[increases], recall[-1]))


def _get_false_positive_limit(scenario: Scenario, hours: float) -> float:
    # A bootstrap resample can have fewer false positives than the full set, hence the margin.
    return 1.5 * scenario.max_efpr * hours + 25


def mask_low_scores(
    tracks: ScoreTracks, scores: FloatArray, reference: Spans, scenario: Scenario, hours: float
) -> FloatArray:
    """Replace by -inf the scores whose thresholds are far beyond `max_efpr`, which is usually the majority.

    A recording without the class has a false positive at every threshold up to its peak score.
    """
    is_negative = ~np.isin(tracks.recording_indices, reference.recording_indices)
    peaks = np.maximum.reduceat(scores, tracks.first_frames)[is_negative]
    limit = int(_get_false_positive_limit(scenario, hours))
    return scores if len(peaks) <= limit else np.where(scores > np.sort(peaks)[-limit - 1], scores, -np.inf)


@dataclass(frozen=True)
class PsdRoc:
    """A detector's curve for each class under one scenario, and the resulting PSDS."""

    scenario: Scenario
    curves: dict[str, Curve]
    weight_recordings: Callable[[FloatArray], "PsdRoc"]  # Recomputes it with a multiplicity for each recording.

    @cached_property
    def overall(self) -> Curve:
        return combine_curves(list(self.curves.values()), self.scenario)

    @property
    def value(self) -> float:
        return self.overall.area

    @property
    def per_class(self) -> dict[str, float]:
        return {label: curve.area for label, curve in self.curves.items()}

    def as_dict(self) -> dict[str, Any]:
        return {"scenario": self.scenario.model_dump(), "per_class": self.per_class}


def psds(
    reference: Events,
    predictions: Predictions,
    durations: Mapping[str, float] | None = None,
    scenario: Scenario = PSDS1,
    *,
    dcase2021: bool = False,
) -> PsdRoc:
    """Compute the PSDS of scores or operating points. Without `durations`, a recording ends with its scores.

    `dcase2021` uses that challenge's 50 thresholds, and divides cross-triggers by C classes instead of C - 1.
    """
    return compute_psds_scenarios(reference, predictions, durations, [scenario], dcase2021=dcase2021)[0]


def compute_psds_scenarios(
    reference: Events,
    predictions: Predictions,
    durations: Mapping[str, float] | None = None,
    scenarios: Sequence[Scenario] = (PSDS1, PSDS2),
    *,
    dcase2021: bool = False,
) -> list[PsdRoc]:
    """Compute `psds` for several scenarios, which share the candidate detections."""
    index = ReferenceIndex(reference)
    hours = _get_recording_hours(reference, predictions, durations)
    widest_scenario = max(scenarios, key=lambda scenario: scenario.max_efpr)
    counts: dict[Scenario, dict[str, ClassCounts]] = {scenario: {} for scenario in scenarios}
    for label, candidates in _iterate_candidates(index, predictions, widest_scenario, hours.sum(), dcase2021):
        for scenario, counts_by_class in counts.items():
            counts_by_class[label] = ClassCounts(label, candidates, index, scenario, hours.sum())

    def build_roc(scenario: Scenario, weights: FloatArray) -> PsdRoc:
        costs = compute_error_costs(index, scenario, weights, float(weights @ hours), dcase2021)
        curves = {
            label: class_counts.compute_curve(weights, costs)
            for label, class_counts in counts[scenario].items()
            if weights @ class_counts.reference_counts
        }
        return PsdRoc(scenario, curves, partial(build_roc, scenario))

    return [build_roc(scenario, np.ones(len(hours))) for scenario in scenarios]


def _get_recording_hours(
    reference: Events, predictions: Predictions, durations: Mapping[str, float] | None
) -> FloatArray:
    scores = predictions if isinstance(predictions, Mapping) else {}
    seconds = {name: frames.edges[-1] for name, frames in scores.items()} | dict(durations or {})
    if missing := [name for name in reference if name not in seconds]:
        raise InputError(f"PSDS requires the duration of every recording; it is missing for {format_names(missing)}.")
    return np.array([seconds[name] for name in reference], np.float64) / 3600


def _iterate_candidates(
    index: ReferenceIndex, predictions: Predictions, scenario: Scenario, hours: float, dcase2021: bool
) -> Iterator[tuple[str, Candidates]]:
    if not isinstance(predictions, Mapping):
        points = [index.group_by_class(events) for events in predictions]
        for label in index.spans:
            yield label, Candidates.from_operating_points([point.get(label, EMPTY_SPANS) for point in points])
        return
    tracks = ScoreTracks(index, predictions)
    for label, reference in index.spans.items():
        scores = tracks[label]
        if dcase2021:
            scores = np.append(-np.inf, DCASE_2021_THRESHOLDS)[np.searchsorted(DCASE_2021_THRESHOLDS, scores)]
        yield label, Candidates.from_scores(tracks.edges, mask_low_scores(tracks, scores, reference, scenario, hours))
