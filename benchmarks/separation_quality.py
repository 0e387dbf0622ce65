"""`python -m benchmarks.separation_quality BENCH` scores isolated sounds, and removal of speech and of a dog.

BENCH is a built benchmark: `scenes/` with `strong.tsv` and `stems/`, and `clips/` with `clips.tsv`.
"""

import argparse
import csv
import json
from pathlib import Path

import numpy as np

import auricle
from auricle.audio import read_audio
from auricle.audio.features import SAMPLE_RATE
from auricle.formats.readers import read_events
from auricle.metrics.separation import compute_si_snr

MAX_SI_SNR_DB = 30  # An unmodified recording has an unbounded SI-SNR, which would dominate a mean.


def evaluate_isolated_sounds(benchmark_directory: Path) -> dict[str, float]:
    """Score each unmixed recording against the stem of its class, and against its best-matching stem."""
    separator, own_stem_scores, best_stem_scores = auricle.Separator(), [], []
    for name, role, label in _read_clip_table(benchmark_directory):
        if role == "foreground":
            sound = read_audio(benchmark_directory / "clips" / name)
            stems = separator.separate(sound, sample_rate=SAMPLE_RATE)
            si_snrs = {
                stem: min(float(compute_si_snr(sound, samples)), MAX_SI_SNR_DB) for stem, samples in stems.items()
            }
            own_stem_scores += [si_snrs[label]] if label in si_snrs else []
            best_stem_scores.append(max(si_snrs.values()))
    return {
        "recordings": len(best_stem_scores),
        "share_with_own_stem": len(own_stem_scores) / len(best_stem_scores),
        "own_stem_mean": np.mean(own_stem_scores),
        "own_stem_median": np.median(own_stem_scores),
        "own_stem_share_over_20": np.mean(np.array(own_stem_scores) >= 20),
        "best_stem_mean": np.mean(best_stem_scores),
    }


def evaluate_speech_removal(benchmark_directory: Path) -> dict[str, float]:
    separator, detector = auricle.Separator(remove=["Speech"]), auricle.load(classes=["Speech"])
    has_residual_speech, improvements, speechless_scores = [], [], []
    for name, events in read_events(benchmark_directory / "strong.tsv").items():
        mixture = read_audio(benchmark_directory / "scenes" / name)
        estimate = separator.separate(mixture, sample_rate=SAMPLE_RATE)["kept"]
        if any(event.label == "Speech" for event in events):
            reference = mixture - read_audio(benchmark_directory / "stems" / Path(name).stem / "Speech.flac")
            has_residual_speech.append(bool(detector.detect(estimate, sample_rate=SAMPLE_RATE)))
            improvements.append(compute_si_snr(reference, estimate) - compute_si_snr(reference, mixture))
        else:
            speechless_scores.append(min(compute_si_snr(mixture, estimate), MAX_SI_SNR_DB))
    return {
        "scenes_with_speech": len(has_residual_speech),
        "share_with_speech_left": np.mean(has_residual_speech),
        "si_snri_of_the_rest": np.mean(improvements),
        "si_snr_without_speech": np.mean(speechless_scores),
    }


def evaluate_masked_removal(benchmark_directory: Path) -> dict[str, float]:
    """Remove Dog from the sum of two clips at the same level, a dog and speech, and return its attenuation in dB."""
    separator, table, attenuations = auricle.Separator(remove=["Dog"]), _read_clip_table(benchmark_directory), []
    paths = (
        [benchmark_directory / "clips" / row[0] for row in table if row[2] == label] for label in ("Dog", "Speech")
    )
    for dog_path, speech_path in zip(*paths, strict=False):
        dog = read_audio(dog_path)
        speech = np.resize(read_audio(speech_path), len(dog))
        kept = separator.separate(dog + speech * dog.std() / speech.std(), sample_rate=SAMPLE_RATE)["kept"]
        attenuations.append(min(-20 * np.log10(abs(kept @ dog) / (dog @ dog) + 1e-9), MAX_SI_SNR_DB))
    return {"masked_dog_median_attenuation": np.median(attenuations), "masked_dog_min_attenuation": min(attenuations)}


def _read_clip_table(benchmark_directory: Path) -> list[list[str]]:
    with (benchmark_directory / "clips.tsv").open(encoding="utf-8") as file:
        return [[row["filename"], row["role"], row["labels"]] for row in csv.DictReader(file, delimiter="\t")]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bench", type=Path)
    directory = parser.parse_args().bench
    metrics = (
        evaluate_isolated_sounds(directory) | evaluate_speech_removal(directory) | evaluate_masked_removal(directory)
    )
    print(json.dumps({name: round(float(value), 3) for name, value in metrics.items()}, indent=1))
