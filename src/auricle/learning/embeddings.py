"""Training rows from recordings. A row is the detector's pooled embedding at one step."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from auricle.audio.features import SAMPLE_RATE
from auricle.core.events import FloatArray
from auricle.data import effects, synthetic
from auricle.data.activity import ACTIVITY_STEP_SAMPLES, Spans, compute_step_powers, find_active_spans
from auricle.detection.learned import LONG_RADIUS_SECONDS, PEAK_RADIUS_SECONDS, count_steps, pool_embedding
from auricle.detection.scorer import ModelScorer
from auricle.detection.windows import Window, WindowSplitter

ORIGINAL_ROWS = 24  # Active rows from an unmodified example.
AUGMENTATION_COUNT, AUGMENTED_ROWS = 6, 4  # Augmented copies of an example, and active rows from each.
INACTIVE_ROWS = 2  # From the example, and from each augmented copy.
EXCERPT_SAMPLES, AUGMENTED_SAMPLES = 3 * SAMPLE_RATE, 5 * SAMPLE_RATE
MAX_PITCH_SEMITONES, EQUALIZER_DB, SNR_RANGE_DB = 2, 8, (6, 40)


@dataclass(frozen=True)
class ExampleEmbeddings:
    """Rows (count, width) of one example: where its sound is active, and where only the background is."""

    active: FloatArray
    inactive: FloatArray


def embed_window(scorer: ModelScorer, window: Window) -> FloatArray:
    """Return the rows (steps, width) of all of `window`, including its context."""
    return pool_embedding(scorer.compute_embedding(window.samples[None])[0], scorer.description.stride_samples)


def embed_blocks(scorer: ModelScorer, blocks: Iterable[FloatArray], row_interval: int = 1) -> FloatArray:
    """Return a row for every `row_interval` steps of the audio, using the same windows as detection."""
    frames_per_step = scorer.description.stride_samples // scorer.description.frame_samples
    rows = []
    for window in WindowSplitter(scorer.description).split_blocks(blocks):
        start, stop = window.output_frames.start // frames_per_step, -(-window.output_frames.stop // frames_per_step)
        rows.append(embed_window(scorer, window)[start:stop:row_interval].copy())
    return np.concatenate(rows) if rows else np.empty((0, 0), np.float32)


def extract_embeddings(scorer: ModelScorer, audio: FloatArray, spans: Spans) -> ExampleEmbeddings:
    """Return the rows of `audio` inside `spans`, and those whose pooling does not overlap `spans`."""
    rows, stride = embed_blocks(scorer, [audio]), scorer.description.stride_samples
    is_active: NDArray[np.bool_] = np.zeros(len(rows), bool)
    for start, stop in spans * ACTIVITY_STEP_SAMPLES:
        is_active[start // stride : -(-stop // stride)] = True
    radius = count_steps(LONG_RADIUS_SECONDS + PEAK_RADIUS_SECONDS, stride) + 1
    return ExampleEmbeddings(rows[is_active], rows[~ndimage.maximum_filter1d(is_active, 2 * radius + 1)])


def embed_example(scorer: ModelScorer, recording: FloatArray, rng: np.random.Generator) -> ExampleEmbeddings:
    """Return a fixed number of rows from `recording` and its augmented copies, so that its length has no effect."""
    spans = find_active_spans(compute_step_powers(recording))
    original = extract_embeddings(scorer, recording, spans)
    augmented = [extract_embeddings(scorer, *augment_example(recording, spans, rng)) for _ in range(AUGMENTATION_COUNT)]
    augmented_rows = (sample_rows(embeddings.active, AUGMENTED_ROWS) for embeddings in augmented)
    return ExampleEmbeddings(
        np.concatenate([sample_rows(original.active, ORIGINAL_ROWS), *augmented_rows]),
        np.concatenate([sample_rows(embeddings.inactive, INACTIVE_ROWS) for embeddings in (original, *augmented)]),
    )


def sample_rows(rows: FloatArray, count: int) -> FloatArray:
    """Return `count` evenly spaced rows, repeated if necessary. Empty `rows` are returned as they are."""
    return rows[((np.arange(count) + 0.5) * len(rows) / count).astype(int)] if len(rows) else rows


def augment_example(recording: FloatArray, spans: Spans, rng: np.random.Generator) -> tuple[FloatArray, Spans]:
    """Return an excerpt with random pitch, equalisation, reverberation and noise, and its active spans."""
    centre = rng.integers(*spans[rng.integers(len(spans))]) * ACTIVITY_STEP_SAMPLES
    start = max(min(centre - EXCERPT_SAMPLES // 2, len(recording) - EXCERPT_SAMPLES), 0)
    speed = effects.semitones_to_speed(MAX_PITCH_SEMITONES * rng.triangular(-1, 0, 1))
    excerpt = effects.change_speed(effects.apply_fades(recording[start : start + EXCERPT_SAMPLES].copy()), speed)
    delay = rng.integers(AUGMENTED_SAMPLES - len(excerpt))
    signal = np.pad(
        effects.apply_equalizer(excerpt, rng, EQUALIZER_DB), (delay, AUGMENTED_SAMPLES - len(excerpt) - delay)
    )
    sample_spans = ((spans * ACTIVITY_STEP_SAMPLES - start) / speed).clip(0, len(excerpt))
    sample_spans = (sample_spans[sample_spans[:, 0] < sample_spans[:, 1]] + delay).astype(np.intp)
    if rng.random() < 0.5:
        signal = effects.apply_reverb(
            signal, effects.build_impulse_response(effects.simulate_reverberation(rng), rng.uniform(0.1, 1))
        )
    rms = np.sqrt(signal @ signal / np.diff(sample_spans).sum())
    noise = (synthetic.generate_noise if rng.random() < 0.8 else synthetic.generate_hum)(rng, AUGMENTED_SAMPLES)
    noise_gain = np.float32(rms * 10 ** (-rng.uniform(*SNR_RANGE_DB) / 20))
    return signal + noise_gain * noise, sample_spans // ACTIVITY_STEP_SAMPLES
