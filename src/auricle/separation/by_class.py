"""One stem for each class: a detector finds a window's classes, and a network estimates a mask for each."""

import logging
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from auricle.audio.features import SAMPLE_RATE
from auricle.core.errors import UsageError
from auricle.core.events import FloatArray
from auricle.detection.detector import Detector
from auricle.separation.by_timing import compute_log_scores, estimate_log_odds
from auricle.separation.graphs import (
    KEPT_STEM,
    OTHER_STEM,
    ClassGraph,
    compute_softmax,
    is_valid_stem_name,
    subtract_child_scores,
)
from auricle.separation.spectrum import HOP_SAMPLES, apply_masks, compute_band_power
from auricle.separation.windows import Stems, Window

HINT_THRESHOLD = 0.03  # A class gets a mask in a window where its peak score exceeds this.
TIMING_HINT_THRESHOLD = 0.1  # The same for a class that the network lacks, and so cannot reject.
REMOVAL_HINT_THRESHOLD = 0.02
DETECTION_THRESHOLD = 0.3
MIN_STEM_ENERGY_RATIO = 0.003  # Below DETECTION_THRESHOLD, a stem needs this fraction of the window's energy.
DILATION_FRAMES = 8  # Scores are dilated by this radius, to cover attack and reverberation.
RESIDUAL_THRESHOLD = 0.3  # A removed class is still present where its score in the residual exceeds this.
REMOVAL_LOGIT_BOOSTS = (4, 30)  # Added in turn where a removed class is still present. The last mutes those frames.

Indices = NDArray[np.intp]

logger = logging.getLogger(__name__)


class ClassSplitter:
    """Splits windows by class, or returns the sum of the `kept` stems.

    The masks of `removed` classes are enlarged, at some cost to the other sounds. A child class that the network lacks
    stays in its parent's stem, unless it is `requested` without that parent.
    """

    def __init__(
        self,
        graph: ClassGraph,
        detector: Detector,
        requested: Collection[str] = (),
        removed: Collection[str] = (),
        kept: Collection[str] | None = None,
    ) -> None:
        missing = [name for name in graph.classes if name not in detector.classes]
        if required := [name for name in missing if name in requested]:
            raise UsageError(f"The separator needs a detector with these classes: {', '.join(required)}.")
        if missing:
            logger.info("The detector lacks these classes, so they get no stem: %s.", ", ".join(missing))
        # A class that the network lacks could take energy from a removed class, and so leak it.
        has_all_roots = not removed or OTHER_STEM in removed
        self._classes = [
            entry
            for name, entry in detector.sound_classes.items()
            if name in graph.classes
            or (name in requested and entry.parent not in requested)
            or (has_all_roots and entry.parent not in detector.classes and is_valid_stem_name(name))
        ]
        rows = {name: row for row, name in enumerate(graph.classes)}
        self._graph, self._detector, self._kept = graph, detector, kept
        self._graph_rows = np.array([rows.get(entry.name, rows.get(entry.parent or "", -1)) for entry in self._classes])
        self._columns = [detector.classes.index(entry.name) for entry in self._classes]
        self._is_removed = np.array([entry.name in removed for entry in self._classes], bool)
        thresholds = np.where(self._graph_rows < 0, TIMING_HINT_THRESHOLD, HINT_THRESHOLD)
        self._thresholds = np.where(self._is_removed & (self._graph_rows >= 0), REMOVAL_HINT_THRESHOLD, thresholds)

    def split_window(self, window: Window) -> Stems:
        mono = window.to_mono()
        if len(mono) < HOP_SAMPLES:
            return self._extract_stems(window, {}, mono)
        mono = mono - mono.mean()
        scores = self._compute_scores(mono)
        if not len(indices := np.flatnonzero(scores.max(axis=1) > self._thresholds)):
            return self._extract_stems(window, {}, mono)
        power, scores, is_removed = compute_band_power(mono), scores[indices], self._is_removed[indices]
        logits = self._compute_logits(power, indices, scores)
        if is_removed.any():
            logits = self._unmask_removed_classes(logits, indices, scores, mono, power)
            self._boost_removed_logits(logits, indices, mono, power)
        masks = compute_softmax(logits)
        has_stem = self._select_stems(masks[:-1], power, indices, scores.max(axis=1)) | is_removed
        masks = masks[np.append(has_stem, True)]
        names = [self._classes[index].name for index in indices[has_stem]]
        return self._extract_stems(window, dict(zip(names, masks[:-1] / masks.sum(axis=0), strict=True)), power)

    def _compute_logits(self, power: FloatArray, indices: Indices, scores: FloatArray) -> FloatArray:
        """Return (`indices`, and then "other"; frames; bands)."""
        description, peaks = self._graph.description, scores.max(axis=1)
        relative_scores = _dilate_scores(scores) / peaks[:, None]
        is_known = self._graph_rows[indices] >= 0
        logits, network_rows = np.zeros((len(indices) + 1, *power.shape), np.float32), np.append(is_known, True)
        if is_known.any():
            # Softer masks would leave more of a removed class, and boosting that away distorts the other sounds more.
            is_removal = self._is_removed[indices].any()
            network_logits = self._graph.compute_logits(power, self._graph_rows[indices[is_known]], scores[is_known])
            network_logits *= 1 if is_removal else description.network_weight
            network_logits[:-1] += description.timing_weight * compute_log_scores(relative_scores[is_known, :, None])
            logits[network_rows] = network_logits
        if not is_known.all():
            # The network may have given such a sound to any stem, so the odds are against the most probable one.
            log_odds = estimate_log_odds(power, relative_scores[~is_known], peaks[~is_known])
            logits[~network_rows] = logits[network_rows].max(axis=0) + log_odds
        return logits

    def _select_stems(
        self, masks: FloatArray, power: FloatArray, indices: Indices, peaks: FloatArray
    ) -> NDArray[np.bool_]:
        """Return whether each class has enough score and energy for a stem of its own."""
        energy_ratios = np.square(masks).reshape(len(masks), -1) @ power.ravel() / (power.sum() + 1e-30)
        has_stem: NDArray[np.bool_] = (peaks > DETECTION_THRESHOLD) | (energy_ratios > MIN_STEM_ENERGY_RATIO)
        if (threshold := self._graph.description.stem_threshold) is None:
            return has_stem
        return np.where(self._graph_rows[indices] < 0, has_stem, peaks**2 * energy_ratios > threshold)

    def _extract_stems(self, window: Window, masks: dict[str, FloatArray], power: FloatArray) -> Stems:
        """Apply the `masks` of the classes. "other" is the remainder, and includes the DC offset."""
        if self._kept is None:
            stems = _apply_masks(window, list(masks.values()), power)
            return dict(zip(masks, stems, strict=True)) | {OTHER_STEM: window.audio - stems.sum(axis=0)}
        has_other = OTHER_STEM in self._kept
        selected = [mask for name, mask in masks.items() if (name in self._kept) != has_other]
        stem = _apply_masks(window, [np.sum(selected, axis=0)] if selected else [], power).sum(axis=0)
        return {KEPT_STEM: window.audio - stem if has_other else stem}

    def _unmask_removed_classes(
        self, logits: FloatArray, indices: Indices, scores: FloatArray, mono: FloatArray, power: FloatArray
    ) -> FloatArray:
        """Return logits that favour the removed classes in the frames that they share with another class.

        A masked sound has low scores, so the network gives it to the louder class. It is scored again without that.
        """
        is_removed = self._is_removed[indices]
        masker_scores = _dilate_scores(scores[~is_removed]).max(axis=0, initial=0)
        if masker_scores.max() < DETECTION_THRESHOLD:
            return logits
        mask = np.sqrt(compute_softmax(logits)[np.append(is_removed, True)].sum(axis=0))
        unmasked = np.maximum(scores, self._rescore_masked_audio(mono, mask, power)[indices] * is_removed[:, None])
        logits = self._compute_logits(power, indices, unmasked)
        overlaps = np.sqrt(_dilate_scores(unmasked[is_removed]) * masker_scores)
        logits[np.flatnonzero(is_removed)] += self._graph.description.overlap_boost * overlaps[..., None]
        return logits

    def _boost_removed_logits(self, logits: FloatArray, indices: Indices, mono: FloatArray, power: FloatArray) -> None:
        """Score the residual, and raise the `logits` of each removed class in the frames where it is still detected."""
        rows = np.flatnonzero(self._is_removed[indices])
        for boost in REMOVAL_LOGIT_BOOSTS:
            scores = self._rescore_masked_audio(mono, 1 - compute_softmax(logits)[rows].sum(axis=0), power)
            is_present = _dilate_scores(scores[indices[rows]]) > RESIDUAL_THRESHOLD
            if not is_present.any():
                return
            logits[rows] += boost * _get_neighbours(is_present, DILATION_FRAMES // 2).mean(axis=-1, keepdims=True)

    def _rescore_masked_audio(self, mono: FloatArray, mask: FloatArray, power: FloatArray) -> FloatArray:
        return self._compute_scores(apply_masks(mono[:, None], SAMPLE_RATE, mask[None], power)[0, :, 0])

    def _compute_scores(self, mono: FloatArray) -> FloatArray:
        """Return raw scores (classes, spectrogram frames). Calibration would lower those of low-level sounds."""
        scores = self._detector.scores(mono, sample_rate=SAMPLE_RATE, raw=True)
        times = np.arange(-(-len(mono) // HOP_SAMPLES) + 1) * HOP_SAMPLES / SAMPLE_RATE
        values = scores.values[:, self._columns].T[:, np.searchsorted(scores.edges[1:-1], times)]
        return subtract_child_scores(values, self._classes)


def _apply_masks(window: Window, masks: list[FloatArray], power: FloatArray) -> FloatArray:
    if not masks:
        return np.empty((0, *window.audio.shape), np.float32)
    offsets = np.array([channel.mean() for channel in window.audio.T])  # Much faster than a mean over axis 0.
    return apply_masks(window.audio - offsets, window.rate, np.stack(masks), power)


def _dilate_scores(scores: FloatArray) -> FloatArray:
    dilated: FloatArray = _get_neighbours(scores, DILATION_FRAMES).max(axis=-1)
    return dilated


def _get_neighbours(values: NDArray[Any], radius: int) -> NDArray[Any]:
    """Return a view (rows, frames, 2 * radius + 1) of the neighbours of each value in (rows, frames)."""
    return sliding_window_view(np.pad(values, [(0, 0), (radius, radius)], "edge"), 2 * radius + 1, axis=1)
