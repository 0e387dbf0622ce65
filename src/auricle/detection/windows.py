"""Overlapping windows over audio of any length, for files and live streams."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from auricle.audio.features import SAMPLE_RATE
from auricle.core.errors import InputError
from auricle.core.events import FloatArray
from auricle.detection.ensemble import WindowScorer
from auricle.detection.scorer import DetectorDescription

CONTEXT_RATIO = 0.05  # The fraction of a window, at each end, whose scores are discarded.
SCORE_TOLERANCE = 1e-3  # An approximate sigmoid may exceed [0, 1] by this much.


@dataclass(frozen=True, slots=True)
class Window:
    """The network's input, and the slice of its frames to output. The slices of successive windows are contiguous."""

    samples: FloatArray
    output_frames: slice


class WindowSplitter:
    """Splits a stream of 16 kHz samples into windows, independently of the stream's block sizes.

    Each window outputs `step` seconds of frames, followed by `lookahead` seconds of context and preceded by as much
    as fits. Both are rounded to the network's stride. The default `step` leaves equal context on both sides.
    """

    def __init__(
        self, description: DetectorDescription, step: float | None = None, lookahead: float | None = None
    ) -> None:
        self._frame_samples, self._stride_samples = description.frame_samples, description.stride_samples
        window_strides = max(description.window_samples // self._stride_samples, 1)
        lookahead_strides = round(window_strides * CONTEXT_RATIO) if lookahead is None else self._to_strides(lookahead)
        lookahead_strides = min(lookahead_strides, window_strides - 1)
        step_strides = window_strides - 2 * lookahead_strides if step is None else self._to_strides(step)
        step_strides = min(max(step_strides, 1), window_strides - lookahead_strides)
        self._window_samples = window_strides * self._stride_samples
        self._lookahead_samples = lookahead_strides * self._stride_samples
        self._step_samples = step_strides * self._stride_samples
        # A live stream cannot wait for a full window, so its first windows are shorter.
        short_window_count = 0 if step is None else (window_strides - lookahead_strides - 1) // step_strides
        self._next_end = self._window_samples - short_window_count * self._step_samples
        self._blocks: list[FloatArray] = []
        self._received_samples = 0
        self._output_samples = 0

    def split_blocks(self, blocks: Iterable[FloatArray]) -> Iterator[Window]:
        for block in blocks:
            yield from self.push(block)
        yield from self.finish()

    def push(self, samples: FloatArray) -> list[Window]:
        self._blocks.append(samples)
        self._received_samples += len(samples)
        if self._received_samples <= self._next_end:
            return []
        buffer, windows = np.concatenate(self._blocks), []
        while self._received_samples > self._next_end:
            windows.append(self._extract_window(buffer, self._next_end, self._next_end - self._lookahead_samples))
            self._next_end += self._step_samples
        self._blocks = [buffer[-self._window_samples :]]
        return windows

    def finish(self) -> list[Window]:
        """Return the last window, with full left context. Its last frame may extend past the end of the audio."""
        if self._received_samples == self._output_samples:
            return []
        end, output_end = (
            -(-self._received_samples // unit) * unit for unit in (self._stride_samples, self._frame_samples)
        )
        return [self._extract_window(np.concatenate(self._blocks), end, output_end)]

    def _extract_window(self, buffer: FloatArray, end: int, output_end: int) -> Window:
        start, buffer_start = max(end - self._window_samples, 0), self._received_samples - len(buffer)
        audio = buffer[start - buffer_start : end - buffer_start]
        samples = np.zeros(end - start, np.float32)
        np.subtract(audio, audio.mean(), out=samples[: len(audio)])  # Padding would turn a DC offset into a click.
        first_frame = (self._output_samples - start) // self._frame_samples
        self._output_samples = output_end
        return Window(samples, slice(first_frame, (output_end - start) // self._frame_samples))

    def _to_strides(self, seconds: float) -> int:
        return round(seconds * SAMPLE_RATE / self._stride_samples)


def score_batch(scorer: WindowScorer, windows: Sequence[Window]) -> FloatArray:
    """Return the raw scores (frames, classes) of equal-length windows."""
    audio = np.stack([window.samples for window in windows])
    scores = finalise_scores(scorer.score_windows(audio), scorer.description, *audio.shape)
    scores[audio.max(axis=1) == audio.min(axis=1)] = 0  # Input normalisation can cause detections in digital silence.
    return np.concatenate([frames[window.output_frames] for frames, window in zip(scores, windows, strict=True)])


def finalise_scores(
    scores: FloatArray, description: DetectorDescription, window_count: int, window_samples: int
) -> FloatArray:
    """Validate a scorer's output (windows, frames, classes), and raise each parent's score to its children's."""
    expected_shape = (window_count, window_samples // description.frame_samples, len(description.classes))
    if scores.shape != expected_shape or not -SCORE_TOLERANCE <= scores.min() <= scores.max() <= 1 + SCORE_TOLERANCE:
        raise InputError(f"The model is invalid: expected scores in [0, 1] with shape {expected_shape}.")
    scores = scores.clip(0, 1)
    for child, parent in description.get_parent_indices().items():
        np.maximum(scores[..., parent], scores[..., child], out=scores[..., parent])
    return scores
