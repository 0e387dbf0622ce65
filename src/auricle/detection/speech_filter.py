"""Decides whether a clip may contain speech, including speech that a louder sound masks."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from auricle.audio.features import SAMPLE_RATE
from auricle.core.classes import get_speech_classes
from auricle.core.events import FloatArray
from auricle.detection.decoding import apply_median_filter
from auricle.detection.detector import DEFAULT_MODEL, Detector
from auricle.detection.scorer import ModelScorer
from auricle.models.model_file import ModelFile

# Far below an event's threshold, because a withheld clip does less harm than a stored conversation.
# `python -m benchmarks.speech_filter` measures the trade-off for the bundled model.
SPEECH_THRESHOLD = 0.02
EXCERPT_SAMPLES = SAMPLE_RATE
MEDIAN_FRAMES = 3

HOP_SAMPLES = 256
NOISE_BLOCK_HOPS = 190  # The noise spectrum is estimated per 3 s.
NOISE_OVERSUBTRACTION = 1.9  # Times the median power, which is 0.69 of the mean for Gaussian noise.
MIN_GAIN = 0.1
SNR_SMOOTHING_SHAPE = (3, 3)  # Hops and frequency bins.


class SpeechFilter:
    """Uses the speech classes of `detector`'s model, selected or not, or else those of the default model."""

    def __init__(self, detector: Detector, threshold: float = SPEECH_THRESHOLD) -> None:
        scorer = detector.scorer.without_corrections()  # A correction must not let a clip with speech pass.
        if not get_speech_classes(scorer.description.sound_classes):
            scorer = ModelScorer(ModelFile.read(DEFAULT_MODEL))
        self._detector = Detector(scorer, classes=get_speech_classes(scorer.description.sound_classes), threads=1)
        self._threshold = threshold

    def contains_speech(self, samples: FloatArray) -> bool:
        return self.compute_speech_score(samples) > self._threshold

    def compute_speech_score(self, samples: FloatArray) -> float:
        """Return the highest raw speech score of the 16 kHz `samples`, of a denoised copy, and of excerpts."""
        if not len(samples):
            return 0.0
        clip_score = max(self._compute_peak_score(samples), self._compute_peak_score(suppress_steady_noise(samples)))
        # A loud sound hides quiet speech elsewhere in the window, so overlapping excerpts are scored separately.
        starts = range(0, max(len(samples) - EXCERPT_SAMPLES // 2, 1), EXCERPT_SAMPLES // 2)
        excerpt_score = max(self._compute_peak_score(samples[start : start + EXCERPT_SAMPLES]) for start in starts)
        return max(clip_score, excerpt_score**2)  # Squared, because excerpts without speech score higher than clips.

    def _compute_peak_score(self, samples: FloatArray) -> float:
        scores = self._detector.scores(samples, sample_rate=SAMPLE_RATE, raw=True).values.max(axis=1)
        return float(apply_median_filter(scores, MEDIAN_FRAMES).max()) if len(scores) else 0.0


def suppress_steady_noise(samples: FloatArray) -> FloatArray:
    """Attenuate stationary sounds, such as a vacuum cleaner, by spectral subtraction."""
    from scipy.ndimage import uniform_filter

    window = np.sin(np.pi * (np.arange(2 * HOP_SAMPLES) + 0.5) / (2 * HOP_SAMPLES))
    padded = np.pad(samples, (HOP_SAMPLES, 2 * HOP_SAMPLES))
    spectrum = np.fft.rfft(sliding_window_view(padded, len(window))[::HOP_SAMPLES] * window)
    blocks = np.array_split(np.abs(spectrum) ** 2 + 1e-20, max(len(spectrum) // NOISE_BLOCK_HOPS, 1))
    snr = np.concatenate([power / np.median(power, axis=0) for power in blocks])
    snr = uniform_filter(snr.clip(max=1e6), SNR_SMOOTHING_SHAPE)
    gain = np.maximum(1 - NOISE_OVERSUBTRACTION / np.maximum(snr, NOISE_OVERSUBTRACTION), MIN_GAIN)
    frames = np.fft.irfft(spectrum * gain) * window
    denoised: FloatArray = (frames[:-1, HOP_SAMPLES:] + frames[1:, :HOP_SAMPLES]).ravel()[: len(samples)]
    return denoised
