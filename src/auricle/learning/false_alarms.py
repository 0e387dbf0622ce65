"""Heads that suppress a class on audio that resembles its false alarms in `other/`."""

import logging
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from auricle import audio
from auricle.core.classes import add_child_classes
from auricle.core.events import FloatArray
from auricle.detection.learned import HeadDescription, LearnedHeads
from auricle.detection.scorer import DetectorDescription, ModelScorer
from auricle.detection.windows import WindowSplitter
from auricle.formats.names import format_names
from auricle.learning.background import MIN_BACKGROUND_ROWS
from auricle.learning.embeddings import embed_window, sample_rows
from auricle.learning.examples import ExampleFiles
from auricle.learning.fitting import BACKGROUND_WEIGHT, POSITIVE_WEIGHT, fit_logistic_regression

SCORE_MARGIN_RATIO = 0.5  # In a false alarm, steps above this fraction of the threshold are training rows.
MAX_ROWS_PER_FILE = 1000
FALSE_ALARM_WEIGHT = 200  # The initial total weight of one file's rows.
MIN_LOGIT = 1.0  # The gain is 0 from this logit up.
MAX_REWEIGHTING_ROUNDS, REWEIGHTING_FACTOR = 6, 3

logger = logging.getLogger(__name__)


def fit_suppression_heads(
    scorer: ModelScorer,
    heads: LearnedHeads,
    files: ExampleFiles,
    active_rows: Mapping[str, FloatArray],
    background_rows: FloatArray,
) -> dict[HeadDescription, FloatArray]:
    """Return the weights (width + 1,) of one head for each class that fires on `files.false_alarms`.

    `active_rows` has the whitened rows of the positive examples of each class, which must not be suppressed.
    """
    sound_classes = {sound_class.name: sound_class for sound_class in scorer.description.sound_classes}
    false_alarms: dict[str, dict[Path, FloatArray]] = defaultdict(dict)
    for path in files.false_alarms:
        for name, rows in _find_false_alarm_rows(scorer, path).items():
            if files.is_negative_for(path, {name, sound_classes[name].parent}):
                false_alarms[name][path] = heads.whiten_embeddings(sample_rows(rows, min(len(rows), MAX_ROWS_PER_FILE)))
    if files.false_alarms and not false_alarms and not files.positives:
        logger.warning("No class fires on the recordings in other/, so the model is unchanged.")
    weights = {}
    for name, rows_by_path in false_alarms.items():
        family = add_child_classes([name], sound_classes.values())
        true_rows = [active_rows[member] for member in family if member in active_rows]
        head_weights = fit_suppression_head(list(rows_by_path.values()), true_rows, background_rows)
        weights[HeadDescription(label=name, effect="suppress")] = head_weights
        remaining = [path.name for path, rows in rows_by_path.items() if _compute_logits(rows, head_weights).min() < 0]
        logger.info("%s: suppressed in %d of %d files.", name, len(rows_by_path) - len(remaining), len(rows_by_path))
        if remaining:
            logger.warning("%s may still fire on %s: too similar to its true events.", name, format_names(remaining))
    return weights


def _find_false_alarm_rows(scorer: ModelScorer, path: Path) -> dict[str, FloatArray]:
    """Return pooled embeddings (rows, width) of the high-scoring steps, for each class that exceeds its threshold."""
    description = scorer.description
    thresholds = _compute_raw_thresholds(description)
    frames_per_step = description.stride_samples // description.frame_samples
    rows: dict[str, list[FloatArray]] = defaultdict(list)
    for window in WindowSplitter(description).split_blocks(audio.stream_audio(path)):
        scores = scorer.score_windows(window.samples[None])[0]
        if not window.samples.any() or not len(columns := np.flatnonzero(scores.max(axis=0) > thresholds)):
            continue
        embeddings = embed_window(scorer, window)
        step_scores = scores.reshape(len(embeddings), frames_per_step, -1).max(axis=1)
        for column in columns:
            is_high = step_scores[:, column] > SCORE_MARGIN_RATIO * thresholds[column]
            rows[description.classes[column]].append(embeddings[is_high])
    return {name: np.concatenate(blocks) for name, blocks in rows.items()}


def _compute_raw_thresholds(description: DetectorDescription) -> FloatArray:
    """Return, for each class, the lowest raw score at which it or its parent can fire."""
    decodings = [description.decoding[name] for name in description.classes]
    thresholds = np.concatenate([decoding.invert_calibration(np.array([decoding.threshold])) for decoding in decodings])
    for child, parent in description.get_parent_indices().items():
        thresholds[child] = min(thresholds[child], thresholds[parent])
    return thresholds


def _blend_rows(rows: FloatArray, background_rows: FloatArray) -> FloatArray:
    """Return unit vectors midway between `rows` and background rows.

    As negatives, they restrict a head to close matches when there are no true events of its class to protect.
    """
    blended: FloatArray = rows + sample_rows(background_rows, len(rows))
    blended /= np.linalg.norm(blended, axis=1, keepdims=True) + 1e-9
    return blended


def fit_suppression_head(
    file_rows: list[FloatArray], true_rows: list[FloatArray], background_rows: FloatArray
) -> FloatArray:
    """Return weights that separate each false alarm's whitened rows from those of true events and the background.

    The fit is repeated, with more weight on the rows below `MIN_LOGIT`, until every false alarm is suppressed.
    """
    rows = np.concatenate(file_rows)
    if not true_rows and len(background_rows) < MIN_BACKGROUND_ROWS:
        true_rows = [_blend_rows(rows, background_rows)]
    negatives = [*((block, POSITIVE_WEIGHT) for block in true_rows), (background_rows, BACKGROUND_WEIGHT)]
    row_weights = np.concatenate([np.full(len(block), FALSE_ALARM_WEIGHT / len(block)) for block in file_rows])
    for _ in range(MAX_REWEIGHTING_ROUNDS):
        weights = fit_logistic_regression(rows, row_weights, negatives)
        is_unsuppressed = _compute_logits(rows, weights) < MIN_LOGIT
        if not is_unsuppressed.any():
            break
        row_weights[is_unsuppressed] *= REWEIGHTING_FACTOR
    return weights


def _compute_logits(rows: FloatArray, weights: FloatArray) -> FloatArray:
    logits: FloatArray = rows @ weights[:-1] + weights[-1]
    return logits
