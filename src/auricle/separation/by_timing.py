"""Masks for classes that the separator's network lacks, from the detector's timing and the spectrogram."""

import numpy as np

from auricle.core.events import FloatArray

POWER_FLOOR = 1e-5  # Relative to the mean power.
MIN_RELATIVE_SCORE = 0.01
MIN_WIENER_GAIN = 0.03
HALF_WEIGHT_FRAMES = 40  # With this many inactive frames, the terms for the bands have half their weight.
# The weights of the terms of the log odds, fitted for SI-SNR on mixtures.
BIAS, TIMING_WEIGHT, PEAK_WEIGHT, CONTRAST_WEIGHT, WIENER_WEIGHT, LEVEL_WEIGHT = 0.9, 0.9, 2.4, 0.15, 0.7, 0.2


def estimate_log_odds(power: FloatArray, relative_scores: FloatArray, peaks: FloatArray) -> FloatArray:
    """Return the log odds (classes, frames, bands) that a cell of `power` (frames, bands) belongs to each class.

    `relative_scores` (classes, frames) are divided by their `peaks` (classes,). The odds are high where the class is
    active, in the bands that are louder then than at other times, and in cells above the usual level of their band.
    """
    power = power / (power.mean() + np.float32(1e-30)) + POWER_FLOOR
    active_weights, inactive_weights = relative_scores**2, (1 - relative_scores) ** 4 + 1e-6
    active_power, inactive_power = (
        weights @ power / weights.sum(axis=1, keepdims=True) for weights in (active_weights, inactive_weights)
    )
    band_terms = CONTRAST_WEIGHT * np.log(active_power / inactive_power).clip(-3, 4)
    band_terms += WIENER_WEIGHT * peaks[:, None] * np.log((1 - inactive_power / active_power).clip(MIN_WIENER_GAIN))
    band_terms /= 1 + HALF_WEIGHT_FRAMES / inactive_weights.sum(axis=1, keepdims=True)
    levels = np.log(power)
    frame_terms = BIAS + TIMING_WEIGHT * compute_log_scores(relative_scores) + PEAK_WEIGHT * np.log(peaks)[:, None]
    cell_terms = LEVEL_WEIGHT * (levels - levels.mean(axis=0)).clip(-2, 5)
    log_odds: FloatArray = frame_terms[..., None] + band_terms[:, None] + cell_terms
    return log_odds


def compute_log_scores(relative_scores: FloatArray) -> FloatArray:
    log_scores: FloatArray = np.log(relative_scores.clip(MIN_RELATIVE_SCORE))
    return log_scores
