"""`auricle learn`: its time, and with `python -m benchmarks.learn` its accuracy.

$BENCH_BANK is a sound bank, whose `other/<class>/` directories provide the examples. Accuracy also needs $BENCH_CLIPS:
a table next to a directory `clips`, with each clip's `filename` and source `path`, whose directory names its class.
"""

import argparse
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

import auricle
from auricle import audio
from auricle.formats.table import read_table
from auricle.learning import add_background_embeddings
from auricle.metrics.clips import clip_f1
from auricle.models.model_file import ModelFile
from benchmarks.harness import BenchmarkResult, get_environment_path, make_recording, time_auricle

EXAMPLE_COUNT, CLASSES_PER_SET = 5, 3
LABEL_PREFIX = "new "  # Without it, a name such as "rain" would extend the built-in class.
MIN_CLIPS = 3  # A class with fewer test clips is skipped.


def find_recordings_by_class(bank: Path) -> dict[str, list[Path]]:
    directories = sorted((bank / "other").iterdir())
    recordings = {directory.name: list(audio.find_audio(directory).values()) for directory in directories}
    return {f"{LABEL_PREFIX}{label}": paths for label, paths in recordings.items() if len(paths) >= EXAMPLE_COUNT}


def copy_examples(directory: Path, recordings: dict[str, list[Path]], labels: Sequence[str], seed: int = 0) -> Path:
    rng = np.random.default_rng(seed)
    for label in labels:
        (directory / label).mkdir(parents=True)
        for index in rng.permutation(len(recordings[label]))[:EXAMPLE_COUNT]:
            shutil.copy(recordings[label][index], directory / label)
    return directory


def run_benchmarks(work_directory: Path) -> Iterator[BenchmarkResult]:
    if not (bank := get_environment_path("BENCH_BANK")):
        return
    recordings, model = find_recordings_by_class(bank), work_directory / "learned.auricle"
    for count in (30, CLASSES_PER_SET):
        directory = copy_examples(work_directory / f"examples-{count}", recordings, list(recordings)[:count])
        description = f"{count} sounds, {EXAMPLE_COUNT} examples each"
        timing = time_auricle("learn", directory, "-o", model, cores=2, repeats=1)
        yield BenchmarkResult(
            "`learn`, two cores",
            description,
            timing,
            "`detect` on the examples",
            time_auricle("detect", directory, cores=2, repeats=1),
        )
    hour = make_recording(work_directory, 3600)
    baseline_timing, timing = (
        time_auricle("detect", hour, "--model", model_source, repeats=2) for model_source in ("default", model)
    )
    yield BenchmarkResult(
        f"`detect` with {CLASSES_PER_SET} learned sounds", "1 hour", timing, "the default model", baseline_timing
    )


def print_accuracy(model: ModelFile, bank: Path, table: Path, seed: int) -> None:
    """Learn the classes in random sets of `CLASSES_PER_SET`, and print each set's mean clip F1 over all clips."""
    label_by_clip = {
        name: LABEL_PREFIX + Path(path).parent.name
        for name, path in read_table(table, "filename", "path").iter_records("filename", "path")
    }
    recordings, counts = find_recordings_by_class(bank), Counter(label_by_clip.values())
    labels = (
        np.random.default_rng(seed).permutation([label for label in recordings if counts[label] >= MIN_CLIPS]).tolist()
    )
    class_sets = list(zip(*[iter(labels)] * CLASSES_PER_SET, strict=False))
    for class_set in class_sets:  # Learning does not change earlier classes, so one model holds all sets.
        with tempfile.TemporaryDirectory() as work_directory:
            model = auricle.learn(copy_examples(Path(work_directory), recordings, class_set, seed), model=model)
    detector = auricle.load(model, classes=[label for class_set in class_sets for label in class_set])
    predictions = {
        name: {event.label for event in detector.detect(table.parent / "clips" / name)} for name in label_by_clip
    }
    f1 = clip_f1(
        {name: {label} & set(detector.classes) for name, label in label_by_clip.items()}, predictions
    ).per_class
    means = [np.mean([f1[label] for label in class_set]) for class_set in class_sets]
    print("| Classes and F1 | Mean |\n|---|--:|")
    for class_set, mean in zip(class_sets, means, strict=True):
        cells = (f"{label.removeprefix(LABEL_PREFIX)} {f1[label]:.2f}" for label in class_set)
        print(f"| {', '.join(cells)} | {mean:.2f} |")
    passed_count = sum(mean >= 0.6 for mean in means)
    print(f"\nMean clip F1 {np.mean(means):.3f}. {passed_count} of {len(class_sets)} sets reach 0.6.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="default")
    parser.add_argument("--background", type=Path, help="A bank or catalog, for a model without background embeddings.")
    parser.add_argument("--seed", type=int, default=0, help="The seed for sampling sets and examples.")
    arguments = parser.parse_args()
    if (bank := get_environment_path("BENCH_BANK")) and (table := get_environment_path("BENCH_CLIPS")):
        model_file = ModelFile.read(arguments.model)
        if arguments.background:
            model_file = add_background_embeddings(model_file, arguments.background)
        print_accuracy(model_file, bank, table, arguments.seed)
