"""Level-based activity detection in isolated sounds, which gives synthesised scenes their labels."""

import numpy as np
from numpy.typing import NDArray

from auricle.audio.features import SAMPLE_RATE
from auricle.core.classes import SoundClass
from auricle.core.events import FloatArray, find_runs

ACTIVITY_STEP_SAMPLES = SAMPLE_RATE // 100  # One step is 10 ms.
SMOOTHING_STEPS = 5
MIN_EVENT_STEPS = 25  # As in DESED.
MIN_GAP_STEPS = 15  # As in DESED.
MIN_SPEECH_GAP_STEPS = 30
MIN_SUSTAINED_GAP_STEPS = 50

Spans = NDArray[np.intp]  # (spans, 2): the start step and the exclusive stop step.


def compute_step_powers(audio: FloatArray) -> FloatArray:
    steps = audio[: len(audio) // ACTIVITY_STEP_SAMPLES * ACTIVITY_STEP_SAMPLES].reshape(-1, ACTIVITY_STEP_SAMPLES)
    powers: FloatArray = np.einsum("ij,ij->i", steps, steps) / ACTIVITY_STEP_SAMPLES
    return powers


def find_active_spans(powers: FloatArray, sound_class: SoundClass | None = None) -> Spans:
    """Threshold a sustained sound relative to its typical level, and any other relative to its noise floor."""
    if not powers.any():
        return np.empty((0, 2), np.intp)
    kernel = np.ones(SMOOTHING_STEPS) / SMOOTHING_STEPS
    levels_db = 10 * np.log10(np.convolve(np.pad(powers, SMOOTHING_STEPS // 2, "edge"), kernel, "valid") + 1e-20)
    noise_db, typical_db, peak_db = np.sort(levels_db)[(np.array([0.15, 0.9, 0.99]) * len(levels_db)).astype(int)]
    if sound_class and sound_class.is_sustained:
        is_active = levels_db > max(typical_db - 22, peak_db - 50)
        return merge_spans(np.column_stack(find_runs(is_active)), MIN_SUSTAINED_GAP_STEPS)
    starts, stops = find_runs(levels_db > np.clip(noise_db + 8, peak_db - 25, peak_db - 10))
    stops = np.maximum(stops, starts + MIN_EVENT_STEPS).clip(max=len(powers))
    min_gap = MIN_SPEECH_GAP_STEPS if sound_class and sound_class.is_speech else MIN_GAP_STEPS
    return merge_spans(np.column_stack([starts, stops]), min_gap)


def merge_spans(spans: Spans, min_gap: int = MIN_GAP_STEPS) -> Spans:
    """Sort `spans`, and merge those that are fewer than `min_gap` steps apart."""
    if len(spans) < 2:
        return spans
    starts, stops = spans[spans[:, 0].argsort()].T
    stops = np.maximum.accumulate(stops)
    is_gap = starts[1:] - stops[:-1] >= min_gap
    return np.column_stack([starts[np.r_[True, is_gap]], stops[np.r_[is_gap, True]]])
