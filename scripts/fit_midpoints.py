"""Fits the raw score that becomes 0.5 for each class, on a catalog's `dev` recordings, which no network trains on."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from auricle.audio import read_audio
from auricle.audio.features import SAMPLE_RATE
from auricle.core.events import FloatArray
from auricle.data import effects
from auricle.data.catalog import read_catalog_entries
from auricle.detection.detector import Detector

CANDIDATES = np.linspace(0.08, 0.7, 32)
SOFTNESS = 0.5  # In logits. Soft decisions make the F1 of a few clips a smooth function of the midpoint.
PRIOR_WEIGHT = 0.05  # Pulls a midpoint towards its initial value, more so for a class with few clips.
FALSE_ALARM_WEIGHT = 3  # The cost in F1 of a false alarm in every clip.
MIN_POSITIVE_CLIPS, FOLD_COUNT = 4, 5
MAX_SAMPLES, ROOM_SNR_DB = 10 * SAMPLE_RATE, (10, 25)


class ScoredClips(NamedTuple):
    """Each field is (clips, classes), except `groups`, which numbers the original recording of each clip."""

    peaks: FloatArray
    positive: NDArray[np.bool_]
    known: NDArray[np.bool_]
    groups: NDArray[np.intp]


class MidpointPrior(NamedTuple):
    """Each field is (classes,)."""

    initial: FloatArray
    minimum: FloatArray
    maximum: FloatArray


def score_clips(detector: Detector, table_path: Path) -> ScoredClips:
    """Score each recording, and each isolated sound again in a reverberant, noisy room."""
    entries, rng = (
        [entry for entry in read_catalog_entries(table_path) if entry.split == "dev"],
        np.random.default_rng(0),
    )
    responses = [read_audio(entry.path) for entry in entries if entry.role == "rir"]
    noises = [read_audio(entry.path) for entry in entries if entry.role == "background" and not entry.uncertain_labels]
    rows = []
    for entry in (entry for entry in entries if entry.role != "rir"):
        versions = [read_audio(entry.path)[:MAX_SAMPLES]]
        if entry.role == "foreground":
            response = effects.build_impulse_response(responses[rng.integers(len(responses))], 2)
            audio = effects.apply_reverb(np.pad(versions[0], SAMPLE_RATE), response)
            noise = np.resize(noises[rng.integers(len(noises))], len(audio))
            level = np.percentile(audio[: len(audio) // 1600 * 1600].reshape(-1, 1600).std(axis=1), 95)
            versions.append(audio + noise / noise.std() * level * 10 ** (-rng.uniform(*ROOM_SNR_DB) / 20))
        positive, uncertain = (np.isin(detector.classes, names) for names in (entry.labels, entry.uncertain_labels))
        for audio in versions:
            peaks = detector.scores(audio, sample_rate=SAMPLE_RATE).values.max(axis=0)
            rows.append((peaks, positive, positive | ~uncertain, entry.group))
    peaks, positive, known, groups = map(np.array, zip(*rows, strict=True))
    return ScoredClips(peaks, positive, known, np.unique(groups, return_inverse=True)[1])


def fit_midpoints(clips: ScoredClips, prior: MidpointPrior) -> FloatArray:
    """Return the midpoint of each class, from uncalibrated scores."""
    candidates, positive_counts = logit(CANDIDATES)[:, None], clips.positive.sum(axis=0)
    decisions = expit((logit(clips.peaks.clip(1e-6, 1 - 1e-6)) - candidates[:, None]) / SOFTNESS) * clips.known
    hits, false_alarms = (decisions * clips.positive).sum(axis=1), (decisions * ~clips.positive).sum(axis=1)
    utility = (
        2 * hits / (hits + false_alarms + positive_counts + 1e-9)
        - FALSE_ALARM_WEIGHT * false_alarms / len(clips.peaks)
        - PRIOR_WEIGHT * (candidates - logit(prior.initial)) ** 2 / np.sqrt(positive_counts + 1)
    )
    fitted = CANDIDATES[utility.argmax(axis=0)].clip(prior.minimum, prior.maximum)
    return np.where(positive_counts < MIN_POSITIVE_CLIPS, prior.initial, fitted)


def cross_validate_midpoints(clips: ScoredClips, prior: MidpointPrior) -> FloatArray:
    """Return (clips, classes): for each clip, the midpoints that were fitted without its fold."""
    folds = clips.groups % FOLD_COUNT
    subsets = (ScoredClips(*(values[folds != fold] for values in clips)) for fold in range(FOLD_COUNT))
    return np.stack([fit_midpoints(subset, prior) for subset in subsets])[folds]


def format_metrics(clips: ScoredClips, midpoints: FloatArray) -> str:
    detected, positive_counts = (clips.peaks > midpoints) & clips.known, clips.positive.sum(axis=0)
    f1 = 2 * (detected & clips.positive).sum(axis=0) / (detected.sum(axis=0) + positive_counts).clip(min=1)
    wrong_ratio = (detected & ~clips.positive).any(axis=1).mean()
    return f"F1 {f1[positive_counts >= MIN_POSITIVE_CLIPS].mean():.3f}, clips with a wrong class {wrong_ratio:.3f}"
