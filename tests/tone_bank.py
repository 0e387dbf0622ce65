"""A small sound bank of tones, with known times and levels."""

import numpy as np
import soundfile

SAMPLE_RATE = 16_000
PITCHES = {"Cat": 700, "Dog": 2000}


def generate_tone(frequency, seconds, before=0.0, after=0.0):
    wave = 0.3 * np.sin(2 * np.pi * frequency * np.arange(round(seconds * SAMPLE_RATE)) / SAMPLE_RATE)
    return np.pad(wave, (round(before * SAMPLE_RATE), round(after * SAMPLE_RATE)))


def write_bank(directory, sounds):
    for name, samples in sounds.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(directory / name, samples, SAMPLE_RATE)
    return directory


def make_tone_bank(directory):
    rng = np.random.default_rng(0)
    sounds = {
        f"foreground/{label}/{index}.wav": generate_tone(frequency, 0.5 + index / 4, 0.3, 0.2)
        for label, frequency in PITCHES.items()
        for index in range(3)
    }
    sounds["other/whistle/a.wav"] = generate_tone(5000, 0.6)
    sounds["background/room.wav"] = rng.normal(0, 0.01, 2 * SAMPLE_RATE)
    sounds["unlabelled/a.wav"] = rng.normal(0, 0.01, SAMPLE_RATE) + generate_tone(700, 1)
    sounds["rir/room.wav"] = np.r_[np.zeros(200), 0.9, rng.normal(0, 0.05, 2000) * np.linspace(1, 0, 2000)]
    return write_bank(directory, sounds)
