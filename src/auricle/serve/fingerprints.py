"""Fingerprints let a verdict correct the model when no audio was stored.

A fingerprint is a few of the network's embeddings, each pooled over two seconds, which discards the order of sounds.
"""

import io

import numpy as np

from auricle.audio.features import SAMPLE_RATE
from auricle.core.events import FloatArray
from auricle.detection.clips import MARGIN_SECONDS
from auricle.detection.learned import pool_embedding
from auricle.detection.scorer import ModelScorer

MAX_ROWS = 12
TRIM_SECONDS = 0.8 * MARGIN_SECONDS


def compute_fingerprint(scorer: ModelScorer, samples: FloatArray) -> bytes:
    """Return the encoded rows of the event in a clip of 16 kHz `samples`."""
    stride, window_size = scorer.description.stride_samples, scorer.description.window_samples
    padded = np.pad(samples, (0, -len(samples) % stride or stride * (not len(samples))))
    windows = (padded[None, start : start + window_size] for start in range(0, len(padded), window_size))
    rows = pool_embedding(np.concatenate([scorer.compute_embedding(window)[0] for window in windows]), stride)
    trim_count = min(round(TRIM_SECONDS * SAMPLE_RATE / stride), len(rows) // 3)
    indices = np.unique(np.linspace(trim_count, len(rows) - 1 - trim_count, MAX_ROWS).round().astype(int))
    encoded = io.BytesIO()
    np.save(encoded, rows[indices].astype(np.float16))
    return encoded.getvalue()


def decode_fingerprint(encoded: bytes) -> FloatArray:
    """Return the rows, as (count, width)."""
    return np.asarray(np.load(io.BytesIO(encoded)), np.float32)
