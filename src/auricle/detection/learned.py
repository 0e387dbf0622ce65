"""Heads that `auricle learn` adds to a detector: linear classifiers on its embedding, pooled over time."""

import math
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from auricle.audio.features import SAMPLE_RATE
from auricle.core.errors import InputError
from auricle.core.events import FloatArray
from auricle.core.settings import Settings
from auricle.models.model_file import ModelFile

LEARNED_PART = "learned.f32"  # The float32 matrix [[whitening, weights], [mean, biases]].
PEAK_RADIUS_SECONDS = 0.15
LONG_RADIUS_SECONDS = 1.0  # Long pooling identifies a sound.
SHORT_RADIUS_SECONDS = 0.15  # Short pooling locates it.
SHORT_LOGIT_MARGIN = 3.0  # Added to the logit of short pooling, which is noisier.


class HeadDescription(Settings):
    """The class whose score a head changes, and whether a match raises or suppresses that score."""

    label: str
    effect: Literal["raise", "suppress"]


def count_steps(seconds: float, stride_samples: int) -> int:
    return int(seconds * SAMPLE_RATE / stride_samples)


def pool_embedding(
    embedding: FloatArray, stride_samples: int, radius_seconds: float = LONG_RADIUS_SECONDS
) -> FloatArray:
    """Return the signed square root of the running mean of local maxima. The shape (..., steps, width) is kept."""
    peaks = embedding.copy()
    for shift in range(1, count_steps(PEAK_RADIUS_SECONDS, stride_samples) + 1):
        np.maximum(peaks[..., shift:, :], embedding[..., :-shift, :], out=peaks[..., shift:, :])
        np.maximum(peaks[..., :-shift, :], embedding[..., shift:, :], out=peaks[..., :-shift, :])
    steps, radius = np.arange(embedding.shape[-2]), count_steps(radius_seconds, stride_samples)
    starts, stops = (steps - radius).clip(min=0), (steps + radius + 1).clip(max=len(steps))
    sums = np.insert(peaks.cumsum(axis=-2), 0, 0, axis=-2)
    means = (sums[..., stops, :] - sums[..., starts, :]) / (stops - starts)[:, None].astype(np.float32)
    roots: FloatArray = np.copysign(np.sqrt(abs(means)), means)
    return roots


@dataclass(frozen=True)
class LearnedHeads:
    """A whitening transform fitted on background audio, and one linear classifier for each head."""

    mean: FloatArray  # (width,)
    whitening: FloatArray  # (width, width)
    weights: FloatArray  # (width + 1, heads). The last row is the bias.

    @classmethod
    def from_model(cls, model: ModelFile, head_count: int) -> Self:
        content = model.get_part(LEARNED_PART)
        values = np.frombuffer(content, "<f4", len(content) // 4)
        width = (math.isqrt((head_count - 1) ** 2 + 4 * len(values)) - head_count - 1) // 2
        if width < 1 or (width + 1) * (width + head_count) != len(values) or not np.isfinite(values).all():
            raise InputError(f"{model.name}: the learned weights in {LEARNED_PART} are corrupt.")
        matrix = values.reshape(width + 1, -1)
        return cls(matrix[-1, :width], matrix[:-1, :width].copy(), matrix[:, width:].copy())

    def to_bytes(self) -> bytes:
        return np.hstack([np.vstack([self.whitening, self.mean]), self.weights]).astype("<f4").tobytes()

    def whiten_embeddings(self, pooled: FloatArray) -> FloatArray:
        """Map pooled embeddings (..., width) to whitened unit vectors."""
        if pooled.shape[-1] != len(self.mean):
            raise InputError(f"The learned weights have width {len(self.mean)}, the embedding {pooled.shape[-1]}.")
        whitened = (pooled - self.mean) @ self.whitening
        unit_vectors: FloatArray = whitened / (np.linalg.norm(whitened, axis=-1, keepdims=True) + 1e-9)
        return unit_vectors

    def compute_outputs(self, embedding: FloatArray, stride_samples: int) -> dict[str, FloatArray]:
        """Map (batch, steps, width) to (batch, steps, heads) in [0, 1], for each effect.

        The output for "raise" is a lower bound on the score. That for "suppress" is a gain, which is exactly 1 below a
        logit of -1, so that the scores of other sounds are unchanged.
        """
        long_logits, short_logits = (
            self.whiten_embeddings(pool_embedding(embedding, stride_samples, radius)) @ self.weights[:-1]
            + self.weights[-1]
            for radius in (LONG_RADIUS_SECONDS, SHORT_RADIUS_SECONDS)
        )
        return {
            "raise": 0.5 + 0.5 * np.tanh(np.minimum(long_logits, short_logits + SHORT_LOGIT_MARGIN) / 2),
            "suppress": (0.5 - long_logits / 2).clip(0, 1),
        }
