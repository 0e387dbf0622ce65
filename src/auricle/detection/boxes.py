"""Change-point sound event bounding boxes (cSEBBs; Ebbers et al., 2024): extents independent of the threshold."""

import numpy as np
from numpy.typing import NDArray

from auricle.core.events import FloatArray, find_runs

MEAN_RADIUS_FRAMES = 512  # A frame's score is the mean of its box within this radius, which bounds memory.
LOW_PEAK_SCORE, HIGH_PEAK_SCORE = 0.1, 0.5


def compute_box_scores(scores: FloatArray, step_frames: int, join_within: float, join_ratio: float) -> FloatArray:
    """Return the mean score of each frame's box, and 0 between boxes, as (frames,).

    `scores` may hold several recordings, separated by at least `step_frames` of -inf.
    """
    # The step filter's output decreases from an onset (a maximum) to an offset (a minimum). It decreases across a
    # frame if and only if that frame exceeds the mean of the two frames at a distance of `step_frames`.
    padded = np.zeros(len(scores) + 2 * step_frames, scores.dtype)
    clipped = np.maximum(scores, 0, out=padded[step_frames:-step_frames])
    onsets, offsets = find_runs(2 * clipped > padded[: -2 * step_frames] + padded[2 * step_frames :])
    box_scores = np.zeros_like(scores)
    if not len(onsets):
        return box_scores

    bounds = np.array([onsets, offsets]).T.ravel()[:-1]
    peaks = np.maximum.reduceat(scores[: offsets[-1]], bounds)[::2]
    gap_minima = np.minimum.reduceat(scores[: offsets[-1]], bounds)[1::2]
    is_split = np.maximum(peaks[:-1], peaks[1:]) > gap_minima * join_ratio + join_within
    is_split |= _find_fade_boundaries(peaks, is_split)
    is_boundary = np.concatenate([[True], is_split, [True]])
    onsets, offsets = onsets[is_boundary[:-1]], offsets[is_boundary[1:]]

    lengths, sums = offsets - onsets, padded[step_frames - 1 : -step_frames].cumsum(dtype=np.float64)
    frames = np.arange(lengths.sum()) + (offsets - lengths.cumsum()).repeat(lengths)
    box_scores[frames] = ((sums[offsets] - sums[onsets]) / lengths).repeat(lengths)
    for index in (lengths > MEAN_RADIUS_FRAMES).nonzero()[0]:
        onset, offset = onsets[index], offsets[index]
        frames = np.arange(onset, offset)
        starts, stops = (
            (frames - MEAN_RADIUS_FRAMES).clip(min=onset),
            (frames + MEAN_RADIUS_FRAMES + 1).clip(max=offset),
        )
        box_scores[onset:offset] = (sums[stops] - sums[starts]) / (stops - starts)
    return np.minimum(box_scores, 1, out=box_scores)


def _find_fade_boundaries(peaks: FloatArray, is_split: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Mark the gaps where a chain of merged boxes passes between low and high peaks.

    Without a split there, a sound that fades in would be averaged with the silence before it.
    """
    is_chain_start = np.concatenate([[True], is_split])
    chain_peaks = np.maximum.reduceat(peaks, is_chain_start.nonzero()[0])[is_chain_start.cumsum() - 1]
    is_faded = (peaks < LOW_PEAK_SCORE) & (chain_peaks > HIGH_PEAK_SCORE)
    is_cut: NDArray[np.bool_] = np.diff(is_faded)
    return is_cut
