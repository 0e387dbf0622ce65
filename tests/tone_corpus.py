"""A corpus of labelled tones, and settings that shrink a recipe to train on it in a test."""

import numpy as np
import soundfile
from tone_model import generate_tones

CLASSES = ("Cat", "Dog", "Speech")
SECONDS = 1.024
SHORT_RUN_SETTINGS = (
    f"data.clip_seconds={SECONDS}",
    "data.strong=4",
    "data.weak=2",
    "data.unlabelled=2",
    "data.held_out=0.25",
    "training.steps=2",
    "training.ramp_steps=2",
    "training.device=cpu",
    "training.precision=float32",
)
TINY_NETWORK_SETTINGS = (
    *SHORT_RUN_SETTINGS,
    "features.mels=16",
    "features.window_size=256",
    "network.front.widths=[4, 8]",
    "network.context.width=8",
)


def write_corpus(directory, strong=28, weak=12, unlabelled=8, level=0.2, hiss=1e-3):
    """Write clips with one tone of 0.5 s each into `directory/tones`, and return that path."""
    rng, directory = np.random.default_rng(0), directory / "tones"
    directory.mkdir()
    tables = {"strong": ["filename\tonset\toffset\tevent_label"], "weak": ["filename\tevent_labels"], "unlabelled": []}
    for label_type, count in {"strong": strong, "weak": weak, "unlabelled": unlabelled}.items():
        for index in range(count):
            name, label, onset = f"{label_type}{index}.wav", CLASSES[index % 3], round(rng.uniform(0, 0.5), 3)
            audio = generate_tones(SECONDS, (label, onset, onset + 0.5), amplitude=level, noise_level=hiss)
            soundfile.write(directory / name, audio, 16_000)
            times = f"{onset}\t{onset + 0.5}\t" if label_type == "strong" else ""
            tables[label_type].append(f"{name}\t{times}{label}")
        if count and label_type != "unlabelled":
            (directory / f"{label_type}.tsv").write_text("\n".join(tables[label_type]) + "\n")
    return directory
