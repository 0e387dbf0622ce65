"""Synthesise `home.flac` and its labels with NumPy and espeak-ng: `python examples/make_example.py`."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import soundfile
from scipy import signal

from auricle import audio
from auricle.audio.features import SAMPLE_RATE

SECONDS = 10
OUTPUT_DIRECTORY = Path(__file__).parent
rng = np.random.default_rng(0)


def generate_noise(sample_count, low_hz, high_hz):
    band = signal.butter(1, [low_hz, high_hz], "bandpass", fs=SAMPLE_RATE, output="sos")
    return scale_to_rms(signal.sosfilt(band, rng.standard_normal(sample_count)), 1)


def scale_to_rms(sound, rms):
    return sound * rms / np.sqrt(np.mean(sound**2))


def generate_speech(text):
    with tempfile.TemporaryDirectory() as directory:
        subprocess.run(["espeak-ng", "-v", "en-us", "-s", "165", "-w", f"{directory}/speech.wav", text], check=True)
        sound = audio.read_audio(f"{directory}/speech.wav")
    active_indices = np.flatnonzero(np.abs(sound) > 0.01)
    return sound[active_indices[0] : active_indices[-1]]


def generate_beeps(seconds):
    """Simulate a kitchen timer: a gated piezo tone."""
    time = np.arange(int(seconds * SAMPLE_RATE)) / SAMPLE_RATE
    gate = signal.convolve(time % 0.25 < 0.15, signal.windows.hann(64), "same")
    return gate * (np.sin(2 * np.pi * 2048 * time) + 0.3 * np.sin(2 * np.pi * 4096 * time))


def generate_motor(seconds):
    """Simulate a vacuum cleaner: band-limited noise, and the harmonics of an accelerating fan."""
    time = np.arange(int(seconds * SAMPLE_RATE)) / SAMPLE_RATE
    speed = 1 - np.exp(-time / 0.15)
    phase = 2 * np.pi * np.cumsum(430 * speed * (1 + 0.004 * np.sin(2 * np.pi * 0.7 * time))) / SAMPLE_RATE
    whine = sum(
        gain * np.sin(harmonic * phase)
        for harmonic, gain in [(1, 0.6), (2, 0.25), (3, 0.15), (4, 0.1), (7, 0.3), (14, 0.1)]
    )
    return (generate_noise(len(time), 200, 3000) + whine) * speed * np.clip((seconds - time) / 0.2, 0, 1)


def apply_reverb(sound):
    time = np.arange(int(0.3 * SAMPLE_RATE)) / SAMPLE_RATE
    response = 0.025 * rng.standard_normal(len(time)) * np.exp(-time / 0.04)
    response[0] = 1
    return signal.fftconvolve(sound, response)[: len(sound)]


def main():
    sounds = [
        ("Alarm_bell_ringing", 0.6, generate_beeps(1.9)),
        ("Speech", 3.0, generate_speech("Dinner is ready when you have done the floor")),
        ("Vacuum_cleaner", 5.8, generate_motor(3.9)),
    ]
    scene = 0.001 * generate_noise(SECONDS * SAMPLE_RATE, 40, 800)
    rows = ["filename\tonset\toffset\tevent_label"]
    for label, onset, sound in sounds:
        start = int(onset * SAMPLE_RATE)
        scene[start : start + len(sound)] += scale_to_rms(sound, 0.06)
        rows.append(f"home.flac\t{onset:.3f}\t{onset + len(sound) / SAMPLE_RATE:.3f}\t{label}")
    soundfile.write(OUTPUT_DIRECTORY / "home.flac", apply_reverb(scene), SAMPLE_RATE)
    (OUTPUT_DIRECTORY / "home.tsv").write_text("\n".join(rows) + "\n")


if __name__ == "__main__":
    main()
