"""Inference with a stored detection network on windows of audio."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from auricle.audio.features import Features, compute_log_mel
from auricle.core.batching import CallBatcher
from auricle.core.classes import ClassList
from auricle.core.events import FloatArray
from auricle.core.parallel import get_cpu_count
from auricle.detection.decoding import Decoding
from auricle.detection.learned import HeadDescription, LearnedHeads
from auricle.models.model_file import DETECTOR_KIND, Device, ModelFile, OnnxGraph

NETWORK_PART = "network.onnx"
STATE_PREFIX, NEXT_STATE_PREFIX, HISTORY_INPUT, WINDOWS_INPUT = "state", "next_state", "history", "window_indices"
PAST_MELS_INPUT = "past_mels"
MAX_MERGED_CALLS = 16

Tensors = Mapping[str, NDArray[Any]]


class DetectorDescription(ClassList):
    """The stored description of a detector's graph.

    The graph takes `mel0`, `mel1`... (batch, hops, mels), one for each of `features`, and `audio` (batch, samples) if
    it has an encoder. It outputs `frames` (batch, frames, classes) and `embedding` (batch, steps, width), with one step
    for each `stride_samples`.

    A graph with `block_samples` appends the front's steps to `history` (batch, steps, width), from which
    `window_indices` (windows, steps) selects the context's input. `frames` and `embedding` then have batch * windows
    rows. A causal graph also takes the front's `state0`, `state1`... and outputs `next_state0`... Any other takes
    `past_mels` (batch, hops, mels), which precede `mel0` and affect only its scaling.
    """

    classes: tuple[str, ...] = Field(min_length=1)
    features: tuple[Features, ...] = Field(min_length=1, max_length=64)
    frame_samples: int = Field(default=1024, ge=16)
    stride_samples: int = Field(default=1024, ge=1)  # The input length is a multiple of this.
    window_samples: int = Field(default=163_840, ge=1, le=4_800_000)  # The maximum input length.
    decoding: dict[str, Decoding]
    needs_yamnet: bool = False  # The graph refers to YAMNet's weights, which the file omits.
    learned_class_count: int = Field(default=0, ge=0)  # The last classes, which the graph does not output.
    learned_heads: tuple[HeadDescription, ...] = ()  # Applied to the graph's scores in this order.
    block_samples: int | None = Field(default=None, ge=1)  # A stream advances by multiples of this.
    network: dict[str, Any] | None = None  # The recipe's `[network]` table. It is data: nothing is imported from it.

    @property
    def network_classes(self) -> tuple[str, ...]:
        return self.classes[: len(self.classes) - self.learned_class_count]

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if not self.decoding.keys() >= set(self.classes):
            raise ValueError("decoding must have an entry for each of classes")
        if self.stride_samples % self.frame_samples or self.stride_samples > self.window_samples:
            raise ValueError("stride_samples must be a multiple of frame_samples, and <= window_samples")
        if self.block_samples and (self.block_samples % self.stride_samples or len(self.features) > 1):
            raise ValueError("block_samples must be a multiple of stride_samples, and needs one entry in features")
        if self.learned_class_count >= len(self.classes):
            raise ValueError("learned_class_count must be less than the number of classes")
        if any(head.label not in self.classes for head in self.learned_heads):
            raise ValueError("each label in learned_heads must be one of classes")
        return self


@dataclass(frozen=True, slots=True)
class _GraphCall:
    outputs: tuple[str, ...]
    inputs: Tensors  # The first axis of each is the batch.
    window_indices: NDArray[np.int64]


class ModelScorer:
    """Computes a detector's raw scores for windows of 16 kHz audio, or for the steps of a stream."""

    def __init__(self, model: ModelFile, device: Device = "cpu") -> None:
        self.description = model.parse_description(DETECTOR_KIND, DetectorDescription)
        encoder_weights = {}
        if self.description.needs_yamnet:
            from auricle.models.yamnet import read_weights

            encoder_weights = read_weights()
        self._graph, self._device = OnnxGraph(model, NETWORK_PART, device, encoder_weights), device
        self._state_names = [name for name in self._graph.input_names if name.startswith(STATE_PREFIX)]
        self._batcher = CallBatcher(self._run_calls, get_cpu_count() if device == "cpu" else 1, MAX_MERGED_CALLS)
        head_count = len(self.description.learned_heads)
        self.learned_heads = LearnedHeads.from_model(model, head_count) if head_count else None
        self._applies_corrections = True

    def without_corrections(self) -> Self:
        """Return a scorer that shares the graph, and skips the heads that suppress false alarms."""
        scorer = copy(self)
        scorer._applies_corrections = False
        return scorer

    def score_windows(self, windows: FloatArray) -> FloatArray:
        """Map (batch, samples) to (batch, samples // frame_samples, classes)."""
        scores, embedding = self._run_windows(windows)
        return self._apply_heads(self._refine_scores(windows, scores), embedding)

    def run_network(self, windows: FloatArray) -> FloatArray:
        """Return the graph's own scores, without learned heads."""
        return self._run_windows(windows)[0]

    def compute_embedding(self, windows: FloatArray) -> FloatArray:
        """Map (batch, samples) to (batch, samples // stride_samples, width)."""
        return self._run_windows(windows)[1]

    def create_state(self, batch_size: int = 1) -> Tensors:
        """Return the state at the start of a stream. It is empty for a graph without `block_samples`."""
        names = [*self._state_names, *self._graph.input_names & {HISTORY_INPUT, PAST_MELS_INPUT}]
        return {name: self._graph.create_zeros(name, batch_size) for name in names}

    def score_stream(
        self, mels: FloatArray, state: Tensors, window_indices: NDArray[np.int64]
    ) -> tuple[FloatArray, Tensors]:
        """Return the scores (windows, frames, classes) and the next state, given the next `mels` (hops, mels).

        The last window becomes the history. The calls of concurrent streams are merged while all cores are busy.
        """
        outputs = "frames", "embedding", *(name.replace(STATE_PREFIX, NEXT_STATE_PREFIX) for name in self._state_names)
        scores, embedding, *states = self._run_merged(
            _GraphCall(outputs, {"mel0": mels[None], **state}, window_indices)
        )
        next_state = dict(zip(self._state_names, states, strict=True)) | {HISTORY_INPUT: embedding[-1:]}
        return self._apply_heads(scores, embedding), next_state

    def _run_windows(self, windows: FloatArray) -> Sequence[FloatArray]:
        description = self.description
        inputs = {f"mel{index}": compute_log_mel(windows, item) for index, item in enumerate(description.features)}
        if "audio" in self._graph.input_names:
            inputs["audio"] = windows.astype(np.float32, copy=False)
        window_indices = np.arange(windows.shape[1] // description.stride_samples, dtype=np.int64)[None]
        call = _GraphCall(("frames", "embedding"), {**inputs, **self.create_state(len(windows))}, window_indices)
        # On a CPU, merging would make the rounding of a file's scores depend on the number of threads.
        return self._run_graph(call) if self._device == "cpu" else self._run_merged(call)

    def _run_merged(self, call: _GraphCall) -> Sequence[FloatArray]:
        shapes = tuple(tensor.shape[1:] for tensor in call.inputs.values())
        return self._batcher.run_request((call.outputs, shapes, call.window_indices.tobytes()), call)

    def _run_calls(self, calls: list[_GraphCall]) -> list[Sequence[FloatArray]]:
        first = calls[0]
        if len(calls) == 1:
            return [self._run_graph(first)]
        inputs = {name: np.concatenate([call.inputs[name] for call in calls]) for name in first.inputs}
        *starts, batch_size = np.cumsum([len(call.inputs["mel0"]) for call in calls])
        outputs = self._run_graph(_GraphCall(first.outputs, inputs, first.window_indices))
        parts = (np.split(output, np.multiply(starts, len(output) // batch_size)) for output in outputs)
        return list(zip(*parts, strict=True))

    def _run_graph(self, call: _GraphCall) -> Sequence[FloatArray]:
        return self._graph.run_all(call.outputs, {**call.inputs, WINDOWS_INPUT: call.window_indices})

    def _refine_scores(self, windows: FloatArray, scores: FloatArray) -> FloatArray:
        """Subclasses fuse the graph's `scores` with those of separated audio. Learned heads use the mixture only."""
        return scores

    def _apply_heads(self, scores: FloatArray, embedding: FloatArray) -> FloatArray:
        if self.learned_heads is None:
            return scores
        description = self.description
        head_outputs = self.learned_heads.compute_outputs(embedding, description.stride_samples)
        scores = np.pad(scores, [(0, 0), (0, 0), (0, description.learned_class_count)])
        frames_per_step = description.stride_samples // description.frame_samples
        for index, head in enumerate(description.learned_heads):
            if head.effect == "suppress" and not self._applies_corrections:
                continue
            class_scores = scores[..., description.classes.index(head.label)]
            combine = np.maximum if head.effect == "raise" else np.multiply
            combine(class_scores, head_outputs[head.effect][..., index].repeat(frames_per_step, 1), out=class_scores)
        return scores
