"""The files that the manual's examples refer to."""

import shutil
from pathlib import Path

import numpy as np
import soundfile
from recordings import encode_audio, save_audio
from score_tables import generate_typed_case, write_event_table, write_score_directory
from tone_bank import SAMPLE_RATE, generate_tone, make_tone_bank
from tone_corpus import write_corpus

from auricle.formats.readers import read_events

EXAMPLES = Path(__file__).parents[2] / "examples"


def write_example_inputs(directory):
    shutil.copytree(EXAMPLES, directory / "examples")
    write_recordings(directory)
    write_learning_examples(directory / "my_sounds")
    write_scored_set(directory)
    write_corpus(directory)
    make_tone_bank(directory / "bank")


def write_recordings(directory):
    """Write copies of the example recording in several formats. `recordings.tsv` labels those in `recordings/`."""
    samples, rate = soundfile.read(EXAMPLES / "home.flac", dtype="float32")
    for name in ("kitchen.wav", "archive/20260301_220000.wav", "archive/20260302_220000.flac", "recordings/home.wav"):
        save_audio(directory / name, samples, rate)
    for name in ("garden.m4a", "night.m4a", "doorbell.mp4"):
        encode_audio(directory / name, "aac", samples, rate, video=name.endswith(".mp4"))
    write_event_table(directory / "recordings.tsv", read_events(EXAMPLES / "home.tsv"))


def write_learning_examples(directory):
    rng = np.random.default_rng(0)
    for label, frequencies in {"Door_bell": (660, 520), "Microwave_beep": (2050, 2050)}.items():
        for index in range(5):
            samples = np.concatenate([generate_tone(hertz, 0.4 + index / 50, 0.2, 0.1) for hertz in frequencies])
            save_audio(directory / label / f"{index}.wav", samples + rng.normal(0, 1e-3, len(samples)), SAMPLE_RATE)


def write_scored_set(directory):
    """Write reference labels, two systems' frame scores, and silent audio of the same duration in `clips/`."""
    reference, scores = generate_typed_case(seed=0, recording_count=12)
    write_event_table(directory / "labels.tsv", reference)
    write_score_directory(directory / "scores", scores)
    squared_scores = {
        name: type(frames)(frames.classes, frames.edges, frames.values**2) for name, frames in scores.items()
    }
    write_score_directory(directory / "other-scores", squared_scores)
    rows = [f"{name}\t{frames.edges[-1]:g}" for name, frames in scores.items()]
    (directory / "durations.tsv").write_text("\n".join(["filename\tduration", *rows]))
    for name, frames in scores.items():
        save_audio(directory / "clips" / name, np.zeros(round(frames.edges[-1] * SAMPLE_RATE)), SAMPLE_RATE)
