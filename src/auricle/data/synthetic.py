"""Generators of sounds that banks rarely contain: stationary noise, mains hum, music and electronic alarms."""

import numpy as np
from scipy import fft

from auricle.audio.features import SAMPLE_RATE
from auricle.core.events import FloatArray

# A generated sound is labelled with the class that has this AudioSet label.
ALARM_AUDIOSET_LABEL, MUSIC_AUDIOSET_LABEL = "Alarm clock", "Music"
WAVETABLE_SIZE = 2048
SCALES = ((0, 2, 4, 5, 7, 9, 11), (0, 2, 3, 5, 7, 8, 10), (0, 3, 5, 7, 10))  # Semitones: major, minor, pentatonic.


def generate_noise(rng: np.random.Generator, sample_count: int) -> FloatArray:
    """Return white, pink or brown noise, or noise with a random spectral slope."""
    fft_size = fft.next_fast_len(sample_count, real=True)
    spectrum = rng.standard_normal(2 * (fft_size // 2 + 1), np.float32).view(np.complex64)
    slope = float(rng.choice([0, 0, 0.5, 1, rng.uniform(-0.3, 1.2)]))
    tilt = np.linspace(rng.uniform(10, 200), SAMPLE_RATE / 2, len(spectrum), dtype=np.float32) ** -slope
    return _normalize_power(fft.irfft(spectrum * tilt, fft_size)[:sample_count])


def generate_hum(rng: np.random.Generator, sample_count: int) -> FloatArray:
    """Return mains hum with harmonics, plus noise at a random level."""
    harmonic_count = rng.integers(1, 12)
    harmonics = np.exp(rng.normal(0, 0.6, harmonic_count)) * np.arange(1, harmonic_count + 1) ** -rng.uniform(0.7, 2.5)
    wave = _normalize_power(_generate_tone(float(rng.choice([50, 60, 50, 60, 100, 120])), harmonics, sample_count))
    return wave + generate_noise(rng, sample_count) * 10 ** rng.uniform(-5, -0.5)


def generate_music(rng: np.random.Generator, sample_count: int) -> FloatArray:
    """Return bass, chords, melody and optional drums, in one key and tempo."""
    beat_samples, scale = int(SAMPLE_RATE * 60 / rng.uniform(70, 170)), SCALES[rng.integers(len(SCALES))]
    root, track = rng.uniform(50, 100), np.zeros(sample_count, np.float32)
    for octave, voice_count, note_beats in ((0, 1, (1, 2)), (2, 3, (1, 2, 4)), (rng.integers(2, 4), 1, (0.25, 0.5, 1))):
        if voice_count == 1 and rng.random() < 0.25:
            continue
        length, harmonic_count = int(beat_samples * rng.choice(note_beats)), rng.integers(1, 14)
        harmonics = rng.random(harmonic_count) ** 0.5 * np.arange(1, harmonic_count + 1) ** -rng.uniform(0.7, 2)
        envelope = _generate_envelope(length, rng.uniform(0.002, 0.08), rng.uniform(0.1, 3)) * rng.uniform(0.3, 1)
        notes = [
            _generate_tone(root * 2 ** (octave + n // len(scale) + scale[n % len(scale)] / 12), harmonics, length)
            for n in range(12)
        ]
        for start in range(0, sample_count, length):
            lowest_note = rng.integers(8)
            _add_sound(track, np.sum(notes[lowest_note : lowest_note + 2 * voice_count : 2], axis=0) * envelope, start)
    if rng.random() < 0.6:
        drums = [
            generate_noise(rng, beat_samples) * _generate_envelope(beat_samples, 0.001, rng.uniform(0.01, 0.1))
            for _ in range(3)
        ]
        for index, start in enumerate(range(0, sample_count, beat_samples // 2)):
            _add_sound(track, drums[(0, 1, 2, 1)[index % 4]], start)
    return track


def generate_alarm(rng: np.random.Generator, sample_count: int) -> FloatArray:
    """Return bursts of a two-tone chime (style 0), a warbling ringer (style 1) or beeps."""
    pitch, style = np.exp(rng.uniform(np.log(500), np.log(4200))), rng.integers(5)
    harmonics = np.r_[1, rng.random(6) ** 2 / np.arange(2, 8) * rng.choice([0, 0, 0.3, 2])]
    if rng.random() < 0.5:
        harmonics[1::2] = 0
    length = int(SAMPLE_RATE * np.exp(rng.uniform(np.log(0.05), np.log(0.7))))
    if style == 0:
        length = int(SAMPLE_RATE * rng.uniform(0.3, 0.8))
        burst, ring = np.zeros(4 * length, np.float32), _generate_envelope(3 * length, 0.002, rng.uniform(0.2, 0.6))
        for start, note in ((0, min(pitch, 1200)), (length, 0.8 * min(pitch, 1200))):
            _add_sound(burst, _generate_tone(note, harmonics, len(ring)) * ring, start)
    elif style == 1:
        pair = [
            _generate_tone(pitch * ratio, harmonics, int(SAMPLE_RATE * rng.uniform(0.02, 0.06))) for ratio in (1, 0.8)
        ]
        burst = np.resize(np.concatenate(pair), int(SAMPLE_RATE * rng.uniform(0.4, 2)))
    else:
        beep = _generate_tone(pitch, harmonics, length) * _generate_envelope(length, 0.003, 10)
        gap = min(int(length * 0.3 * 30 ** rng.random() ** 1.5), SAMPLE_RATE)
        burst = np.tile(np.pad(beep, (0, gap)), rng.integers(2, 13))
    pause = int(SAMPLE_RATE * rng.uniform(0, 1.5) * rng.choice([0, 1, 1]))
    return np.tile(np.pad(burst, (0, pause)), rng.integers(1, 6))[:sample_count]


def _generate_tone(pitch: float, harmonics: FloatArray, sample_count: int) -> FloatArray:
    wavetable = (
        fft.irfft(np.r_[0, -1j * harmonics[: int(SAMPLE_RATE / 2 / pitch)]], WAVETABLE_SIZE) * WAVETABLE_SIZE / 2
    )
    phase = (np.arange(sample_count) * (pitch * WAVETABLE_SIZE / SAMPLE_RATE)).astype(np.intp)
    wave: FloatArray = wavetable.astype(np.float32)[phase & (WAVETABLE_SIZE - 1)]
    return wave


def _generate_envelope(sample_count: int, attack: float, decay: float) -> FloatArray:
    seconds = np.arange(sample_count, dtype=np.float32) / SAMPLE_RATE
    envelope: FloatArray = np.minimum(seconds / attack, seconds[::-1] / 0.003).clip(max=1) * np.exp(
        -(seconds / decay).clip(max=30)
    )
    return envelope


def _add_sound(track: FloatArray, sound: FloatArray, start: int) -> None:
    track[start : start + len(sound)] += sound[: len(track) - start]


def _normalize_power(sound: FloatArray) -> FloatArray:
    scaled: FloatArray = sound / (sound.std() + 1e-12)
    return scaled
