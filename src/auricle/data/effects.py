"""Audio effects for augmentation: speed, fades, equalisation and reverberation."""

import numpy as np
import soxr
from scipy import fft

from auricle.audio.features import SAMPLE_RATE
from auricle.core.events import FloatArray

FADE_SAMPLES = SAMPLE_RATE // 100
MAX_RESPONSE_SAMPLES = SAMPLE_RATE // 2
SPEED_STEPS = 64  # Speeds are multiples of 1/64, for which the resampler's filters are fast to design.


def semitones_to_speed(semitones: float) -> float:
    return round(2 ** (semitones / 12) * SPEED_STEPS) / SPEED_STEPS


def change_speed(audio: FloatArray, speed: float) -> FloatArray:
    """Resample `audio`, which changes both its pitch and its length."""
    if speed == 1:
        return audio
    shifted: FloatArray = soxr.resample(audio, round(speed * SPEED_STEPS), SPEED_STEPS, quality="MQ")
    return shifted


def apply_fades(audio: FloatArray) -> FloatArray:
    """Fade both ends in place, to avoid clicks."""
    ramp = np.linspace(0, 1, min(FADE_SAMPLES, len(audio) // 4), dtype=np.float32)
    audio[: len(ramp)] *= ramp
    audio[len(audio) - len(ramp) :] *= ramp[::-1]
    return audio


def apply_equalizer(audio: FloatArray, rng: np.random.Generator, max_gain_db: float) -> FloatArray:
    """Apply two random peaking filters, each with a gain within `max_gain_db`."""
    from scipy import signal  # Deferred: the import takes as long as mixing 100 scenes.

    gain = 10 ** (rng.uniform(-max_gain_db, max_gain_db, 2) / 40)
    angle = 2 * np.pi * np.exp(rng.uniform(np.log([80, 900]), np.log([900, 7000]))) / SAMPLE_RATE
    bandwidth, cosine_term = np.sin(angle) * rng.uniform(0.3, 1.5, 2), -2 * np.cos(angle)
    sections = np.column_stack(
        [
            1 + bandwidth * gain,
            cosine_term,
            1 - bandwidth * gain,
            1 + bandwidth / gain,
            cosine_term,
            1 - bandwidth / gain,
        ]
    )
    # The offset prevents slow denormal filter states during digital silence.
    filtered: FloatArray = signal.sosfilt((sections / sections[:, 3:4]).astype(np.float32), audio + np.float32(1e-18))
    return filtered


def simulate_reverberation(rng: np.random.Generator) -> FloatArray:
    """Return exponentially decaying noise, whose high frequencies decay faster."""
    decay = np.exp(-6.9 * np.arange(MAX_RESPONSE_SAMPLES) / (rng.uniform(0.1, 0.8) * SAMPLE_RATE))
    treble, noise = rng.standard_normal((2, MAX_RESPONSE_SAMPLES))
    reverberation: FloatArray = (
        treble * decay**2 + np.convolve(noise, 0.6 * 0.8 ** np.arange(16), "same") * decay
    ).astype(np.float32)
    return reverberation


def build_impulse_response(reverberation: FloatArray, wet_gain: float) -> FloatArray:
    """Return a unit-energy impulse response: an undelayed impulse plus `wet_gain` times `reverberation`."""
    reverberation = reverberation[np.abs(reverberation).argmax() :][:MAX_RESPONSE_SAMPLES]
    response: FloatArray = reverberation * np.float32(
        np.copysign(wet_gain, reverberation[0]) / (np.linalg.norm(reverberation) + 1e-12)
    )
    response[0] += 1
    response /= np.linalg.norm(response)
    return response


def apply_reverb(audio: FloatArray, response: FloatArray) -> FloatArray:
    """Convolve (..., samples) with an impulse response, and truncate to the input length."""
    # Overlap-save, so that the FFT is vectorised over the blocks.
    fft_size, sample_count = 4 * fft.next_fast_len(MAX_RESPONSE_SAMPLES), audio.shape[-1]
    hop = fft_size - MAX_RESPONSE_SAMPLES
    padded = np.pad(audio, [(0, 0)] * (audio.ndim - 1) + [(MAX_RESPONSE_SAMPLES, -sample_count % hop)])
    blocks = np.lib.stride_tricks.sliding_window_view(padded, fft_size, axis=-1)[..., ::hop, :]
    convolved: FloatArray = fft.irfft(fft.rfft(blocks) * fft.rfft(response, fft_size))[..., MAX_RESPONSE_SAMPLES:]
    return convolved.reshape(*audio.shape[:-1], -1)[..., :sample_count]
