"""Decoding of raw scores to final scores and events, for a whole recording or block by block in constant memory."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import Field

from auricle.core.errors import InputError
from auricle.core.events import Event, FloatArray, FrameScores, find_runs
from auricle.core.settings import Settings
from auricle.detection.boxes import MEAN_RADIUS_FRAMES, compute_box_scores

BLOCK_FRAMES = 16_384  # Blocks start at fixed frame indices, so results do not depend on the input block size.
ROUNDING_TOLERANCE = 1e-4


class Decoding(Settings):
    """The smoothing, calibration and threshold that convert one class's raw scores to events."""

    method: Literal["median", "boxes"] = "median"  # The smoothing: a running median, or sound event bounding boxes.
    median_frames: int = Field(default=7, ge=1, le=1001)  # The length of the running median.
    step_frames: int = Field(default=4, ge=1, le=250)  # Half the length of the change-point filter.
    # Two boxes merge if neither peak exceeds `join_ratio * (minimum score between them) + join_within`.
    join_ratio: float = Field(default=2.0, ge=1)
    join_within: float = Field(default=0.0, ge=0, le=1)  # See `join_ratio`.
    temperature: float = Field(default=1.0, ge=1, le=4)  # Divides the log-odds before boxes are found.
    midpoint: float = Field(default=0.5, gt=0, lt=1)  # The score that calibration moves to 0.5.
    slope: float = Field(default=1.0, ge=0.1, le=10)  # The factor of the log-odds around `midpoint`.
    threshold: float = Field(default=0.5, ge=0, le=1)  # The final score that an event must exceed.

    @property
    def context_frames(self) -> int:
        """The number of frames on each side that a final score depends on."""
        return self.median_frames // 2 if self.method == "median" else MEAN_RADIUS_FRAMES + 2 * self.step_frames

    def compute_final_scores(self, raw: FloatArray) -> FloatArray:
        """Smooth and calibrate one recording's raw scores (frames,)."""
        if self.method == "median":
            return self.calibrate_scores(apply_median_filter(raw, self.median_frames))
        return self.calibrate_scores(self.compute_boxes(raw))

    def compute_boxes(self, raw: FloatArray) -> FloatArray:
        settings = self.step_frames, self.join_within, self.join_ratio
        if self.temperature == 1:
            return compute_box_scores(raw, *settings)
        tempered = np.where(raw < 0, raw, _scale_log_odds(raw.clip(min=0), 1 / self.temperature))  # Keeps -inf.
        return _scale_log_odds(compute_box_scores(tempered, *settings), self.temperature)

    def calibrate_scores(self, scores: FloatArray) -> FloatArray:
        if (self.midpoint, self.slope) == (0.5, 1):
            return scores
        return _scale_log_odds(scores, self.slope, self.midpoint)

    def invert_calibration(self, final: FloatArray) -> FloatArray:
        positive: FloatArray = final ** (1 / self.slope) * self.midpoint
        negative: FloatArray = (1 - final) ** (1 / self.slope) * (1 - self.midpoint)
        return positive / (positive + negative)


class ClassCalibration:
    """The calibrations and thresholds of several classes, as vectors."""

    def __init__(self, decodings: Sequence[Decoding]) -> None:
        rows = [(decoding.slope, decoding.midpoint, decoding.threshold) for decoding in decodings]
        self._slopes, self._midpoints, self._thresholds = np.array(rows).T

    def calibrate_scores(self, scores: FloatArray) -> FloatArray:
        """Calibrate one raw score for each class."""
        return _scale_log_odds(scores, self._slopes, self._midpoints)

    def find_active_classes(self, raw: FloatArray) -> list[int]:
        """Return the rows of `raw` (classes, frames) that can have an event. Smoothing never exceeds the maximum."""
        is_active = self.calibrate_scores(raw.max(axis=1)) + ROUNDING_TOLERANCE > self._thresholds
        return np.flatnonzero(is_active).tolist()


def _scale_log_odds(scores: FloatArray, factor: float | FloatArray, midpoint: float | FloatArray = 0.5) -> FloatArray:
    positive: FloatArray = (scores / midpoint) ** factor
    negative: FloatArray = ((1 - scores) / (1 - midpoint)) ** factor
    return positive / (positive + negative)


def apply_median_filter(scores: FloatArray, size: int) -> FloatArray:
    """Return the running median with mirrored ends. An even `size` takes the upper middle value, like SciPy."""
    windows = sliding_window_view(np.pad(scores, (size // 2, (size - 1) // 2), mode="symmetric"), size)
    starts = range(0, len(windows), 2048)  # Chunks that fit in the CPU cache.
    return np.concatenate([np.sort(windows[start : start + 2048])[:, size // 2].copy() for start in starts])


class ScoreSmoother:
    """Converts consecutive blocks of raw scores to final scores. The output is delayed, and has other block sizes.

    With `events_only`, a class that cannot reach its threshold in a block gets zeros, which gives the same events.
    """

    def __init__(self, classes: Sequence[str], decoding: Mapping[str, Decoding], events_only: bool = False) -> None:
        self._classes = tuple(classes)
        self._decodings = [decoding[label] for label in classes]
        self._calibration = ClassCalibration(self._decodings) if events_only else None
        self._context_frames = max(settings.context_frames for settings in self._decodings)
        self._values: FloatArray = np.empty((len(classes), 0), np.float32)  # (classes, frames): history, then pending.
        self._edges: FloatArray = np.zeros(1)  # Of the pending frames.

    def push(self, raw: FrameScores) -> FrameScores:
        self._values = np.concatenate([self._values, np.ascontiguousarray(raw.values.T)], axis=1)
        self._edges = np.concatenate([self._edges[:-1], raw.edges])
        return self._emit_frames(max(len(self._edges) - 1 - self._context_frames, 0) // BLOCK_FRAMES * BLOCK_FRAMES)

    def finish(self) -> FrameScores:
        return self._emit_frames(len(self._edges) - 1)

    def _emit_frames(self, frame_count: int) -> FrameScores:
        history = self._values.shape[1] - (len(self._edges) - 1)
        final = np.zeros((len(self._classes), frame_count), self._values.dtype)
        for offset in range(0, frame_count, BLOCK_FRAMES):
            start, length = history + offset, min(BLOCK_FRAMES, frame_count - offset)
            for row in self._select_rows(max(start - self._context_frames, 0), start + length + self._context_frames):
                decoding = self._decodings[row]
                left_context = min(start, decoding.context_frames)
                block = decoding.compute_final_scores(
                    self._values[row, start - left_context : start + length + decoding.context_frames]
                )
                final[row, offset : offset + length] = block[left_context : left_context + length]
        edges, self._edges = self._edges[: frame_count + 1], self._edges[frame_count:]
        self._values = self._values[:, max(history + frame_count - self._context_frames, 0) :]
        return FrameScores(self._classes, edges, final.T)

    def _select_rows(self, start: int, stop: int) -> Sequence[int]:
        if self._calibration is None:
            return range(len(self._classes))
        return self._calibration.find_active_classes(self._values[:, start:stop])


class EventSegmenter:
    """Converts consecutive blocks of final scores to events: runs above the threshold, scored by their maximum."""

    def __init__(self, decoding: Mapping[str, Decoding]) -> None:
        self._decoding = decoding
        self._open_events: dict[str, Event] = {}  # Events that extend to the end of the last block, by label.

    def push(self, final: FrameScores) -> list[Event]:
        """Return the events that have ended, sorted by onset. An open event may have an earlier onset."""
        if not len(final.values):
            return []
        ended = []
        for label, scores, peak in zip(final.classes, final.values.T, final.values.max(axis=0), strict=True):
            threshold = self._decoding[label].threshold
            if peak <= threshold and label not in self._open_events:
                continue
            events = find_events(label, scores, final.edges, threshold)
            if open_event := self._open_events.pop(label, None):
                if scores[0] > threshold:
                    events[0] = Event(label, open_event.onset, events[0].offset, max(open_event.score, events[0].score))
                else:
                    ended.append(open_event)
            if scores[-1] > threshold:
                self._open_events[label] = events.pop()
            ended += events
        return sort_events(ended)

    def finish(self) -> list[Event]:
        ended, self._open_events = self._open_events, {}
        return sort_events(list(ended.values()))


def find_events(label: str, scores: FloatArray, edges: FloatArray, threshold: float) -> list[Event]:
    """Return the runs of one class's final `scores` above `threshold`."""
    starts, stops = find_runs(scores > threshold)
    spans = zip(
        edges[starts].tolist(), edges[stops].tolist(), np.maximum.reduceat(scores, starts).tolist(), strict=True
    )
    return [Event(label, *span) for span in spans]


def sort_events(events: list[Event]) -> list[Event]:
    return sorted(events, key=lambda event: (event.onset, event.label))


def check_unit_range(raw: Mapping[str, FrameScores]) -> None:
    for name, scores in raw.items():
        if not ((scores.values >= 0) & (scores.values <= 1)).all():
            raise InputError(f"{name}: decoding needs scores from 0 to 1.")


def smooth_scores(raw: FrameScores, decoding: Mapping[str, Decoding]) -> FrameScores:
    """Return the final scores of a whole recording."""
    smoother = ScoreSmoother(raw.classes, decoding)
    return FrameScores(raw.classes, raw.edges, np.concatenate([smoother.push(raw).values, smoother.finish().values]))


def extract_events(final: FrameScores, decoding: Mapping[str, Decoding]) -> list[Event]:
    """Return the events of a whole recording, sorted by onset."""
    segmenter = EventSegmenter(decoding)
    return sort_events(segmenter.push(final) + segmenter.finish())
