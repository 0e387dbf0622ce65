import tracemalloc

import numpy as np
import pytest
from pytest import approx
from scipy import ndimage

from auricle.core.events import Event, FrameScores
from auricle.detection import decoding as decoding_module
from auricle.detection.boxes import compute_box_scores
from auricle.detection.decoding import (
    Decoding,
    EventSegmenter,
    ScoreSmoother,
    apply_median_filter,
    extract_events,
    smooth_scores,
    sort_events,
)

HOP = 0.032
DECODINGS = {
    "median": Decoding(),
    "even": Decoding(median_frames=40, midpoint=0.3, slope=1.4),
    "ratio": Decoding(method="boxes", step_frames=5),
    "within": Decoding(method="boxes", step_frames=10, join_ratio=1, join_within=0.3, midpoint=0.6),
    "soft": Decoding(method="boxes", step_frames=8, join_ratio=1.5, temperature=2),
}


def make_scores(column, first_frame=0):
    """Return the same scores for each of the decodings."""
    values = np.repeat(np.asarray(column, np.float32)[:, None], len(DECODINGS), axis=1)
    return FrameScores(tuple(DECODINGS), np.arange(first_frame, first_frame + len(values) + 1) * HOP, values)


def make_noisy_scores(*segments, seed=0):
    """Concatenate segments given as (frame count, level or levels), and add noise."""
    levels = np.concatenate([np.broadcast_to(level, count) for count, level in segments])
    return levels + 0.02 * np.random.default_rng(seed).random(len(levels))


@pytest.mark.parametrize("size", [1, 2, 3, 7, 40])
@pytest.mark.parametrize("length", [1, 25, 5000])
def test_median_filter_matches_scipy(size, length):
    scores = np.random.default_rng(size).random(length)
    assert np.array_equal(apply_median_filter(scores, size), ndimage.median_filter(scores, size))


def compute_reference_boxes(scores, step, within, ratio):
    padded = [0] * step + list(scores) + [0] * step
    change = [sum(padded[t + step : t + 2 * step]) - sum(padded[t : t + step]) for t in range(len(scores) + 1)]
    before, after = [-np.inf, *change], [*change[1:], np.inf]
    onsets = [t for t, value in enumerate(change) if before[t] < value > after[t]]
    offsets = [t for t, value in enumerate(change) if before[t] > value < after[t]]
    boxes, last_peak = [], None
    for onset, offset in zip(onsets, offsets, strict=True):
        peak = max(scores[onset:offset])
        if boxes and max(peak, last_peak) <= min(scores[boxes[-1][1] : onset]) * ratio + within:
            onset = boxes.pop()[0]
        boxes, last_peak = [*boxes, (onset, offset)], peak
    result = np.zeros(len(scores))
    for onset, offset in boxes:
        result[onset:offset] = np.mean(scores[onset:offset])
    return result


@pytest.mark.parametrize("seed", range(12))
def test_box_scores_match_reference_implementation(seed):
    rng = np.random.default_rng(seed)
    scores = 0.2 + 0.8 * ndimage.uniform_filter1d(rng.random(200) ** 3, 4)
    settings = rng.integers(1, 9), *[(0.2, 1), (0, 1.5)][seed % 2]
    assert compute_box_scores(scores, *settings) == approx(compute_reference_boxes(scores, *settings))


def test_box_extent_is_independent_of_threshold():
    raw = make_scores(make_noisy_scores((50, 0), (20, 0.6), (20, 0.9), (20, 0.6), (50, 0)))
    for threshold in (0.2, 0.65):
        decoding = dict.fromkeys(DECODINGS, Decoding(method="boxes", threshold=threshold))
        event = extract_events(smooth_scores(raw, decoding), decoding)[0]
        assert (event.onset, event.offset, event.score) == approx((50 * HOP, 110 * HOP, 0.71), abs=0.01)


def test_slow_fade_in_is_detected():
    fade = np.linspace(0, 0.95, 150)
    raw = make_scores(make_noisy_scores((2000, 0), (150, fade), (100, 0.95), (150, fade[::-1]), (2000, 0)))
    labels = {event.label for event in extract_events(smooth_scores(raw, DECODINGS), DECODINGS)}
    assert labels == set(DECODINGS)


@pytest.mark.parametrize("count", [0, 1, 2, 2000])
def test_constant_scores_give_one_event_or_none(count):
    events = extract_events(smooth_scores(make_scores([1.0] * count), DECODINGS), DECODINGS)
    assert events == sort_events([Event(label, 0, count * HOP, 1) for label in DECODINGS if count])
    assert not extract_events(smooth_scores(make_scores([0.0] * count), DECODINGS), DECODINGS)


def test_calibration_is_monotonic_and_maps_midpoint_to_half():
    decoding, scores = Decoding(midpoint=0.2, slope=1.5), np.linspace(0, 1, 11)
    final = decoding.calibrate_scores(scores)
    assert (np.diff(final) > 0).all()
    assert final[[0, 2, 10]] == approx([0, 0.5, 1])
    assert decoding.invert_calibration(final) == approx(scores)


@pytest.mark.parametrize("seed", range(4))
def test_block_size_does_not_change_results(seed, monkeypatch):
    monkeypatch.setattr(decoding_module, "BLOCK_FRAMES", 700)
    rng = np.random.default_rng(seed)
    column = make_noisy_scores(
        *[(rng.choice([3, 30, 1500], p=[0.4, 0.5, 0.1]), rng.choice([0, 0.4, 0.9])) for _ in range(40)]
    )
    smoother, split_indices = ScoreSmoother(tuple(DECODINGS), DECODINGS), np.sort(rng.integers(len(column), size=30))
    blocks = [
        smoother.push(make_scores(part, first))
        for part, first in zip(np.split(column, split_indices), [0, *split_indices], strict=True)
    ]
    blocks.append(smoother.finish())
    segmenter = EventSegmenter(DECODINGS)
    events = [event for block in blocks for event in segmenter.push(block)] + segmenter.finish()

    whole = smooth_scores(make_scores(column), DECODINGS)
    assert np.array_equal(np.concatenate([block.values for block in blocks]), whole.values)
    assert sort_events(events) == extract_events(whole, DECODINGS)
    unblocked = [decoding.compute_final_scores(column.astype(np.float32)) for decoding in DECODINGS.values()]
    assert np.allclose(whole.values.T, unblocked, atol=1e-6)


def test_memory_is_constant_during_long_event():
    def measure_peak_bytes(minutes):
        smoother, segmenter, minute = (
            ScoreSmoother(tuple(DECODINGS), DECODINGS),
            EventSegmenter(DECODINGS),
            make_noisy_scores((1875, 0.9)),
        )
        tracemalloc.start()
        ended = [segmenter.push(smoother.push(make_scores(minute, index * len(minute)))) for index in range(minutes)]
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert not any(ended) and len(segmenter.finish()) == len(DECODINGS)
        return peak

    assert measure_peak_bytes(180) < 1.2 * measure_peak_bytes(30)


@pytest.mark.parametrize("peak", [0.2, 0.45, 0.9])
def test_skipping_inactive_classes_keeps_events(monkeypatch, peak):
    monkeypatch.setattr(decoding_module, "BLOCK_FRAMES", 1000)
    raw = make_scores(make_noisy_scores((1990, 0.01), (60, peak), (2950, 0.01)))
    smoother, segmenter = ScoreSmoother(raw.classes, DECODINGS, events_only=True), EventSegmenter(DECODINGS)
    blocks = smoother.push(raw), smoother.finish()
    events = [event for block in blocks for event in segmenter.push(block)] + segmenter.finish()
    assert sort_events(events) == extract_events(smooth_scores(raw, DECODINGS), DECODINGS)
    assert not blocks[1].values.any()
