"""`auricle train fine-tune` against `auricle learn` and training from random weights, on classes that the model lacks.

All three get the same directory of examples from a catalog's `train` split, and are scored on its `dev` split, where
recordings of other sounds are negatives: as they are, and mixed into scenes for PSDS.
The model's pretraining may have had these kinds as unlabelled sounds.
"""

import argparse
import shutil
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np

import auricle
from auricle.detection.decoding import extract_events
from auricle.formats.table import read_table
from auricle.metrics.clips import clip_f1, clip_map, compute_clip_scores
from auricle.training.recipe import load_recipe, parse_recipe

DEFAULT_KINDS = "woodchop,whistling,frog,engine_idling,rooster"
OTHER_EXAMPLE_COUNT, OTHER_TEST_COUNT, SCENE_COUNT = 100, 300, 200


def read_recordings(table: Path, split: str, kinds: list[str]) -> dict[str, list[Path]]:
    """Return one recording of each group, by kind. `other` has the isolated sounds that resemble none of `kinds`."""
    rows = read_table(table, "path").iter_records("path", "split", "role", "kind", "group")
    groups: dict[str, dict[str, Path]] = defaultdict(dict)
    for path, row_split, role, kind, group in rows:
        if row_split == split and role in ("foreground", "other"):
            if kind in kinds:
                groups[kind][group] = table.parent / path
            elif not any(name.split("_")[0] in kind for name in kinds):
                groups["other"][group] = table.parent / path
    return {kind: list(paths.values()) for kind, paths in groups.items()}


def sample_paths(paths: list[Path], count: int, seed: int) -> list[Path]:
    return [paths[index] for index in np.random.default_rng(seed).permutation(len(paths))[:count]]


def copy_recordings(paths_by_kind: dict[str, list[Path]], directory: Path) -> Path:
    for kind, paths in paths_by_kind.items():
        (directory / kind).mkdir(parents=True)
        for index, path in enumerate(paths):
            shutil.copy(path, directory / kind / f"{index}{path.suffix}")
    return directory


def score_model(model: Path, kinds: list[str], test_paths: dict[str, list[Path]], scenes: Path) -> Iterable[float]:
    """Return PSDS1, PSDS2, clip mAP, clip F1, and the fraction of other recordings with an event."""
    detector = auricle.load(model, classes=kinds)
    reference = {str(path): {kind} - {"other"} for kind, paths in test_paths.items() for path in paths}
    scores = {name: detector.scores(name) for name in reference}
    tags = {
        name: {event.label for event in extract_events(frames, detector.decoding)} for name, frames in scores.items()
    }
    false_alarm_ratio = np.mean([bool(tags[name]) for name, labels in reference.items() if not labels])
    scene_scores = {path.name: detector.scores(path) for path in (scenes / "audio").iterdir()}
    scene_metrics = auricle.evaluate(scenes / "strong.tsv", scene_scores)
    clip_metrics = clip_map(reference, compute_clip_scores(scores)).value, clip_f1(reference, tags).value
    return scene_metrics["psds1"], scene_metrics["psds2"], *clip_metrics, false_alarm_ratio


def compare_methods(options: argparse.Namespace, directory: Path) -> None:
    kinds = options.kinds.split(",")
    example_paths = {
        kind: sample_paths(paths, OTHER_EXAMPLE_COUNT if kind == "other" else options.examples, options.seed)
        for kind, paths in read_recordings(options.table, "train", kinds).items()
    }
    examples = copy_recordings(example_paths, directory / "examples")
    test_paths = read_recordings(options.table, "dev", kinds)
    test_paths["other"] = sample_paths(test_paths["other"], OTHER_TEST_COUNT, 0)
    scenes = directory / "scenes"
    auricle.synth(copy_recordings(test_paths, directory / "test"), scenes, SCENE_COUNT)
    recipe = load_recipe("fine-tune", [("model", options.model), ("training.seed", options.seed), *options.settings])
    table = recipe.model_dump(mode="json", exclude={"model": True, "training": {"encoder_learning_rate"}})
    table["network"]["pretrained_front"] = False
    methods = {
        "learn": lambda output: auricle.learn(examples, output, model=options.model),
        "fine-tune": lambda output: auricle.train(recipe, examples, output),
        "random weights": lambda output: auricle.train(
            parse_recipe(table | {"objective": "mean-teacher"}), examples, output
        ),
    }
    print("| Method | PSDS1 | PSDS2 | Clip mAP | Clip F1 | Other recordings with an event | CPU time |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name in options.methods or methods:
        start_time = time.process_time()
        methods[name](directory / name)
        seconds = time.process_time() - start_time
        cells = " | ".join(f"{value:.3f}" for value in score_model(directory / name, kinds, test_paths, scenes))
        print(f"| {name} | {cells} | {seconds:.0f} s |", flush=True)
    print(f"\nTest recordings: {', '.join(f'{kind} {len(paths)}' for kind, paths in test_paths.items())}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="A catalog.")
    parser.add_argument("--model", default="default")
    parser.add_argument("--kinds", default=DEFAULT_KINDS, help="The kinds of the catalog that become classes.")
    parser.add_argument("--examples", type=int, default=20, help="Recordings per class.")
    parser.add_argument("--seed", type=int, default=0, help="Of the examples and the training.")
    parser.add_argument("--method", action="append", dest="methods", help="Run only this row.")
    parser.add_argument("--set", action="append", default=[], dest="settings", help="KEY=VALUE for both trainings.")
    with tempfile.TemporaryDirectory() as directory_name:
        compare_methods(parser.parse_args(), Path(directory_name))
