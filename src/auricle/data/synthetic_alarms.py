"""Synthetic smoke alarms, fire horns, sirens and appliance beeps, of which banks hold few recordings."""

import numpy as np
from scipy import ndimage

from auricle.audio.features import SAMPLE_RATE
from auricle.core.events import FloatArray

PulsePattern = tuple[float, float, int, float]  # Pulse seconds, gap seconds, pulse count, pause seconds.

THREE_PULSE_PATTERN = (0.5, 0.5, 3, 1.0)  # ISO 8201, for fire.
FOUR_PULSE_PATTERN = (0.1, 0.1, 4, 4.0)  # For carbon monoxide.
LOW_FREQUENCY_SOUNDER_HZ = 520
SIREN_PERIOD_SECONDS = {"wail": (2.5, 9), "yelp": (0.22, 0.5), "two-tone": (0.8, 2)}
RAMP_SAMPLES = 64


def generate_smoke_alarm(rng: np.random.Generator, sample_count: int) -> FloatArray:
    """A piezo sounder near 3 kHz, or a 520 Hz square wave, in a standard or a fast pulse pattern."""
    fast_pattern = (rng.uniform(0.06, 0.45), rng.uniform(0.02, 0.3), 60, 0.0)
    pattern = [THREE_PULSE_PATTERN, FOUR_PULSE_PATTERN, fast_pattern][rng.choice(3, p=[0.35, 0.4, 0.25])]
    if pattern is not fast_pattern and rng.random() < 0.45:
        frequency = np.full(sample_count, LOW_FREQUENCY_SOUNDER_HZ * rng.uniform(0.95, 1.05))
        harmonics = {float(order): 1 / order for order in range(1, 14, 2)}
    else:
        vibrato = np.sin(2 * np.pi * rng.uniform(2, 60) * np.arange(sample_count) / SAMPLE_RATE)
        frequency = rng.uniform(2750, 3650) * (1 + rng.choice([0, 0, 0.003, 0.04, 0.1]) * vibrato)
        harmonics = {1: 1, 2: 0.35 * rng.random() ** 2} | dict.fromkeys((0.5, 1.5), rng.choice([0, 0, 0.02]))
    return _synthesize_tone(frequency, harmonics, _create_pattern_gate(rng, pattern, sample_count))


def generate_fire_horn(rng: np.random.Generator, sample_count: int) -> FloatArray:
    """A building's horn: a buzz whose harmonics excite the resonances of its housing, in slow pulses."""
    pitch, resonances = np.exp(rng.uniform(np.log(110), np.log(700))), rng.uniform(1200, 4200, (3, 1))
    orders = np.arange(1, int(6000 / pitch))
    gains = (rng.uniform(0.2, 1, (3, 1)) / (1 + ((orders * pitch - resonances) / rng.uniform(80, 500)) ** 2)).sum(0)
    jitter = ndimage.uniform_filter1d(rng.standard_normal(sample_count), SAMPLE_RATE // 100) * rng.uniform(0, 0.2)
    march_pattern = (beat_seconds := rng.uniform(0.25, 0.6), beat_seconds, 1, 0.0)
    gate = _create_pattern_gate(rng, THREE_PULSE_PATTERN if rng.random() < 0.75 else march_pattern, sample_count)
    return _synthesize_tone(pitch * (1 + jitter), dict(zip(orders.tolist(), gains.tolist(), strict=True)), gate)


def generate_siren(rng: np.random.Generator, sample_count: int) -> FloatArray:
    """A wail, a yelp or two alternating tones, with the Doppler shift and the level of a passing vehicle."""
    seconds, style = np.arange(sample_count) / SAMPLE_RATE, rng.choice(list(SIREN_PERIOD_SECONDS), p=[0.55, 0.25, 0.2])
    cycle = (seconds / rng.uniform(*SIREN_PERIOD_SECONDS[style]) + rng.random()) % 1
    sweep = np.interp(cycle, [0, rng.uniform(0.25, 0.65), 1], [0, 1, 0]) ** rng.uniform(0.5, 1)
    ratio = rng.uniform(1.2, 1.45) ** (cycle < 0.5) if style == "two-tone" else 1 + rng.uniform(0.6, 1.4) * sweep
    position = (seconds - rng.uniform(-5, 15)) / rng.uniform(1, 10)
    frequency = rng.uniform(400, 800) * ratio * (1 - 0.04 * np.tanh(position))
    harmonics = {float(order): rng.random() ** (order > 1) * order ** -rng.uniform(0.7, 2) for order in range(1, 8)}
    return _synthesize_tone(frequency, harmonics, (1 + position**2) ** -0.25)


def generate_appliance_beeps(rng: np.random.Generator, sample_count: int) -> FloatArray:
    """End-of-cycle beeps, at a pitch that smoke alarms do not use."""
    frequency = rng.choice([rng.uniform(900, 2500), 2048, 2000, rng.uniform(3950, 4200)])
    pulse_seconds, gap_seconds = np.exp(rng.uniform(np.log([0.07, 0.06]), np.log([0.8, 1.2])))
    gate = _create_gate(pulse_seconds, gap_seconds, int(rng.integers(2, 8)))[:sample_count]
    harmonics = {float(order): rng.random() ** (3 * (order - 1)) / order for order in (1, 2, 3)}
    return _synthesize_tone(np.full(len(gate), frequency), harmonics, gate)


def _create_pattern_gate(rng: np.random.Generator, pattern: PulsePattern, sample_count: int) -> FloatArray:
    pulse_seconds, gap_seconds, pulse_count, pause_seconds = pattern
    tempo = rng.uniform(0.8, 1.15)
    gate = _create_gate(tempo * pulse_seconds * rng.uniform(0.85, 1.25), tempo * gap_seconds, pulse_count)
    return np.resize(np.pad(gate, (0, int(tempo * pause_seconds * SAMPLE_RATE))), sample_count)


def _create_gate(pulse_seconds: float, gap_seconds: float, pulse_count: int) -> FloatArray:
    pulse = np.ones(int(pulse_seconds * SAMPLE_RATE), np.float32)
    return np.tile(np.pad(pulse, (0, int(gap_seconds * SAMPLE_RATE))), pulse_count)


def _synthesize_tone(frequency: FloatArray, harmonics: dict[float, float], gate: FloatArray) -> FloatArray:
    """`harmonics` maps multiples of `frequency` to amplitudes. Those above the Nyquist frequency are omitted."""
    phase = (2 * np.pi * (np.cumsum(frequency) / SAMPLE_RATE % 2)).astype(np.float32)  # 2 periods, for subharmonics.
    max_order = SAMPLE_RATE / 2 / frequency.max()
    wave = sum(amplitude * np.sin(order * phase) for order, amplitude in harmonics.items() if order < max_order)
    return np.asarray(wave * ndimage.uniform_filter1d(gate, RAMP_SAMPLES), np.float32)
