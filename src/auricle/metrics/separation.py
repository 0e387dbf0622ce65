"""Separation metrics: SI-SNR, and the measures of FUSS (Wisdom et al., 2021).

References come first. Signals are (samples,) or (sources, samples), and their mean is not removed. Estimates are
assigned to references so as to maximize the total SI-SNR, regardless of their order or names.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from scipy.optimize import linear_sum_assignment

from auricle.core.events import FloatArray

EPSILON = 1e-8  # Limits SI-SNR to +/-80 dB.
MIN_ACTIVE_POWER_RATIO = 0.01  # Relative to the weakest reference. An estimate below it is inactive.


@dataclass(frozen=True, slots=True)
class MixtureScore:
    """One mixture's counts of active signals, and the scores in dB of the pairs in which both are active."""

    reference_count: int
    estimate_count: int
    si_snr: tuple[float, ...]
    si_snri: tuple[float, ...]


@dataclass(frozen=True, slots=True)
class SeparationScores:
    """Means in dB (None if no mixture has that number of sources), and fractions of the mixtures."""

    mixtures: int
    single_source_si_snr: float | None
    multi_source_si_snri: float | None
    si_snri_by_sources: dict[int, float | None]
    under_separation: float
    equal_separation: float
    over_separation: float


def compute_si_snr(references: FloatArray, estimates: FloatArray) -> FloatArray:
    """Return the scale-invariant SNR in dB, with shape (references, estimates); a 1-D input drops its axis."""
    references, estimates = references.astype(np.float64), estimates.astype(np.float64)
    energies = np.multiply.outer(np.square(references).sum(-1), np.square(estimates).sum(-1))
    squared_cosines = (np.square(references @ estimates.T) / (energies + np.finfo(float).tiny)).clip(max=1)
    decibels: FloatArray = 10 * np.log10((squared_cosines + EPSILON) / (1 - squared_cosines + EPSILON))
    return decibels


def score_mixture(references: FloatArray, estimates: FloatArray) -> MixtureScore:
    """The mixture is the sum of `references`."""
    references = references[references.any(axis=1)]
    min_energy = np.square(references).sum(1).min() if len(references) else 0
    is_active = np.square(estimates).sum(1) > MIN_ACTIVE_POWER_RATIO * min_energy
    matrix = compute_si_snr(references, estimates)
    rows, columns = linear_sum_assignment(matrix, maximize=True)
    rows, columns = rows[is_active[columns]], columns[is_active[columns]]
    scores = matrix[rows, columns]
    improvements = scores - compute_si_snr(references, references.sum(0))[rows]
    return MixtureScore(len(references), int(is_active.sum()), tuple(scores.tolist()), tuple(improvements.tolist()))


def summarize_mixture_scores(mixture_scores: Iterable[MixtureScore]) -> SeparationScores:
    scores = list(mixture_scores)
    multi_source = [score for score in scores if score.reference_count > 1]
    return SeparationScores(
        mixtures=len(scores),
        single_source_si_snr=_compute_pooled_mean(score.si_snr for score in scores if score.reference_count == 1),
        multi_source_si_snri=_compute_pooled_mean(score.si_snri for score in multi_source),
        si_snri_by_sources={
            count: _compute_pooled_mean(score.si_snri for score in multi_source if score.reference_count == count)
            for count in sorted({score.reference_count for score in multi_source})
        },
        under_separation=fmean(score.estimate_count < score.reference_count for score in scores),
        equal_separation=fmean(score.estimate_count == score.reference_count for score in scores),
        over_separation=fmean(score.estimate_count > score.reference_count for score in scores),
    )


def _compute_pooled_mean(groups: Iterable[tuple[float, ...]]) -> float | None:
    values = [value for group in groups for value in group]
    return fmean(values) if values else None
