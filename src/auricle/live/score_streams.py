"""The raw scores of a 16 kHz stream, as one overlapping window for each step."""

import math
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from auricle.audio.features import SAMPLE_RATE, transform_frames
from auricle.core.events import FloatArray
from auricle.detection.ensemble import WindowScorer
from auricle.detection.scorer import PAST_MELS_INPUT, ModelScorer
from auricle.detection.windows import Window, WindowSplitter, finalise_scores, score_batch

# The future context that a frame needs before its score is used.
WINDOW_LOOKAHEAD_SECONDS, INCREMENTAL_LOOKAHEAD_SECONDS = 0.77, 0.128
# A non-causal front runs again on the audio whose steps lacked future context, preceded by a margin of past context.
RECOMPUTED_SECONDS, MARGIN_SECONDS = 0.5, 0.5
HISTORY_SECONDS = 3.5  # The audio before each step that the context processes again.
WARM_UP_RATIO = 0.3  # This first part of the history lacks past context, so it keeps its earlier scores.
MAX_BATCH_STEPS = 16


class ScoredWindow(NamedTuple):
    scores: FloatArray  # (frames, classes)
    new_frames: slice  # The slices of successive windows are contiguous. Later frames are look-ahead.


class ScoreStream(Protocol):
    """The windows are independent of the sizes of the pushed blocks."""

    def push_samples(self, samples: FloatArray) -> Iterator[ScoredWindow]: ...

    def finish(self) -> Iterator[ScoredWindow]:
        """Yield the last window, which has no look-ahead."""


def create_score_stream(scorer: WindowScorer, step: float) -> ScoreStream:
    # Subclasses of `ModelScorer` separate the audio of whole windows.
    if type(scorer) is ModelScorer and (block_samples := scorer.description.block_samples):
        return IncrementalStream(scorer, block_samples, step)
    return WindowStream(scorer, step)


class WindowStream:
    """Runs the whole network on the latest window at each step, which suits any model."""

    def __init__(self, scorer: WindowScorer, step: float) -> None:
        self._scorer, self._splitter = scorer, WindowSplitter(scorer.description, step, WINDOW_LOOKAHEAD_SECONDS)

    def push_samples(self, samples: FloatArray) -> Iterator[ScoredWindow]:
        return map(self._score_window, self._splitter.push(samples))

    def finish(self) -> Iterator[ScoredWindow]:
        return map(self._score_window, self._splitter.finish())

    def _score_window(self, window: Window) -> ScoredWindow:
        return ScoredWindow(score_batch(self._scorer, [Window(window.samples, slice(None))]), window.output_frames)


class IncrementalStream:
    """Computes the features once, the front once (if causal) or on a short crop, and the context on each window."""

    def __init__(self, scorer: ModelScorer, block_samples: int, step: float) -> None:
        self._scorer, self._state = scorer, scorer.create_state()
        self._description = description = scorer.description
        self._features = description.features[0]
        self._lookahead_frames = round(INCREMENTAL_LOOKAHEAD_SECONDS * SAMPLE_RATE / description.frame_samples)
        max_blocks = max(description.window_samples // block_samples, 2)
        history_blocks = min(math.ceil(HISTORY_SECONDS * SAMPLE_RATE / block_samples), max_blocks // 2)
        step_blocks = min(max(round(step * SAMPLE_RATE / block_samples), 1), max_blocks - history_blocks)
        self._step_samples = step_blocks * block_samples
        self._window_samples = (history_blocks + step_blocks) * block_samples
        self._is_causal = PAST_MELS_INPUT not in self._state
        self._recomputed_samples, self._margin_samples = (
            min(math.ceil(seconds * SAMPLE_RATE / block_samples), history_blocks) * block_samples
            for seconds in (RECOMPUTED_SECONDS, MARGIN_SECONDS)
        )
        self._mels: FloatArray = np.empty((0, self._features.mels), np.float32)  # For a non-causal front.
        self._overlap = sum(self._features.padding)
        self._pending: FloatArray = np.empty(0, np.float32)  # Starts with the left overlap of the next step.
        self._scores: FloatArray = np.empty((0, len(description.classes)), np.float32)  # Of the latest frames.
        self._scored_samples = self._output_frame_count = 0
        self._dc_offset = self._dc_step_count = 0.0
        self._sound_end = -self._window_samples  # The end of the last step that was not digital silence.

    def push_samples(self, samples: FloatArray) -> Iterator[ScoredWindow]:
        if len(samples) and not len(self._pending):  # Zero padding would turn a DC offset into a click.
            self._pending = np.full(self._features.padding[0], samples[0], np.float32)
        self._pending = np.concatenate([self._pending, samples])
        while (step_count := (len(self._pending) - self._overlap - 1) // self._step_samples) > 0:
            has_full_window = self._scored_samples + self._step_samples >= self._window_samples
            batch_size = min(step_count, MAX_BATCH_STEPS) if has_full_window and self._is_causal else 1
            yield from self._score_steps(batch_size, self._step_samples, self._lookahead_frames)

    def finish(self) -> Iterator[ScoredWindow]:
        if (sample_count := len(self._pending) - self._features.padding[0]) > 0:
            padding = -sample_count % self._description.stride_samples
            self._pending = np.pad(self._pending, (0, padding + self._features.padding[1]), "mean")
            yield from self._score_steps(1, sample_count + padding, padding // self._description.frame_samples)

    def _score_steps(self, step_count: int, step_samples: int, lookahead_frames: int) -> Iterator[ScoredWindow]:
        steps = sliding_window_view(self._pending, step_samples + self._overlap)[::step_samples][:step_count]
        self._pending = self._pending[step_count * step_samples :]
        frame_samples = self._description.frame_samples
        for scores, has_sound in zip(self._run_network(steps), steps.max(axis=1) > steps.min(axis=1), strict=True):
            self._scored_samples += step_samples
            self._sound_end = self._scored_samples if has_sound else self._sound_end
            if self._scored_samples - self._sound_end >= self._window_samples:
                scores[:] = 0  # As in `score_batch`.
            self._merge_scores(scores, step_samples // frame_samples)
            first_frame = self._scored_samples // frame_samples - len(self._scores)
            new_frames = slice(self._output_frame_count - first_frame, len(self._scores) - lookahead_frames)
            if new_frames.stop > new_frames.start:
                self._output_frame_count = first_frame + new_frames.stop
                yield ScoredWindow(self._scores, new_frames)

    def _run_network(self, steps: FloatArray) -> FloatArray:
        """Map consecutive `steps` (count, samples + overlap) to the scores of the window that ends with each."""
        features, stride = self._features, self._description.stride_samples
        frames = sliding_window_view(self._remove_dc_offset(steps), features.window_size, axis=1)
        mels = transform_frames(frames[:, :: features.hop], features).reshape(-1, features.mels)
        step_samples, history_samples = steps.shape[1] - self._overlap, min(self._scored_samples, self._window_samples)
        window_samples = min(history_samples + step_samples, self._window_samples)
        window_ends = (history_samples + step_samples * np.arange(1, len(steps) + 1, dtype=np.int64)) // stride
        window_indices = window_ends[:, None] + np.arange(-window_samples // stride, 0)
        state = self._state
        if not self._is_causal:
            recomputed_samples = min(self._recomputed_samples, self._scored_samples)
            repeated_samples = min(recomputed_samples + self._margin_samples, self._scored_samples)
            window_indices[window_indices >= (history_samples - recomputed_samples) // stride] += (
                repeated_samples // stride
            )
            past_mels, mels = self._crop_mels(mels, len(mels) + repeated_samples // features.hop)
            state = {**state, PAST_MELS_INPUT: past_mels[None]}
        scores, self._state = self._scorer.score_stream(mels, state, window_indices)
        return finalise_scores(scores, self._description, len(steps), window_samples)

    def _remove_dc_offset(self, steps: FloatArray) -> FloatArray:
        """Subtract a running mean over about one window. A single step's mean would distort the lowest mel band."""
        offsets = steps.mean(axis=1, keepdims=True)
        for offset in offsets:
            self._dc_step_count = min(self._dc_step_count + 1, self._description.window_samples / self._step_samples)
            offset[:] = self._dc_offset = self._dc_offset + (float(offset[0]) - self._dc_offset) / self._dc_step_count
        centred: FloatArray = steps - offsets
        return centred

    def _crop_mels(self, new_mels: FloatArray, crop_hops: int) -> tuple[FloatArray, FloatArray]:
        """Return the log-mels of a whole window, split before its last `crop_hops`."""
        window_hops = max(self._description.window_samples // self._features.hop, crop_hops)
        self._mels = np.concatenate([self._mels, new_mels])[-window_hops:]
        return self._mels[:-crop_hops], self._mels[-crop_hops:]

    def _merge_scores(self, scores: FloatArray, new_frame_count: int) -> None:
        """Keep the scores of frames before the window too, because a box is scored by the mean of all its frames."""
        frame_samples = self._description.frame_samples
        start = len(self._scores) + new_frame_count - len(scores)
        warm_up_frames = int(WARM_UP_RATIO * (len(scores) - new_frame_count)) if start else 0
        merged = np.concatenate([self._scores[: start + warm_up_frames], scores[warm_up_frames:]])
        self._scores = merged[-(self._window_samples + self._description.window_samples // 2) // frame_samples :]
