"""The comparisons of the papers at equal steps, with paired bootstrap intervals.

Trains each system on a sound bank, scores it on a strongly labelled test set, and prints two Markdown tables. Run the
same command again to resume. The intervals resample the test recordings; vary --seed to see the training variance.
"""

import argparse
import json
import os
import subprocess
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import auricle
from auricle.core.parallel import get_cpu_count

FRONT_WIDTHS = (16, 32, 64, 128, 128, 128, 128)
FINE_TUNING_FRACTION = 0.1  # The papers fine-tune for about a tenth of the steps.
# (system that the papers rank higher, system that they rank lower, metric)
ORDERINGS = (
    ("rcrnn", "crnn", "psds1"),
    ("rcrnn", "crnn", "psds2"),
    ("rcrnn", "conformer", "psds1"),
    ("conformer", "rcrnn", "psds2"),
    ("skip-crnn", "dcase2021", "psds1"),
    ("skip-crnn", "dcase2021", "psds2"),
    ("crnn", "crnn-supervised", "psds1"),
    ("crnn", "crnn-supervised", "psds2"),
    ("ensemble", "rcrnn-continued", "psds1"),
    ("ensemble", "rcrnn-continued", "psds2"),
    ("separated", "rcrnn-continued", "psds1"),
    ("separated", "rcrnn-continued", "psds2"),
)


class System(NamedTuple):
    recipe: str
    steps: int
    settings: list[str]
    dependencies: tuple[str, ...] = ()  # Systems that must finish first.


def list_systems(options: argparse.Namespace) -> dict[str, System]:
    """Each system follows its dependencies. `rcrnn-continued` gives `rcrnn` the steps of the fine-tuned systems."""

    def scale_width(width: int) -> int:
        return max(round(width * options.scale / 4), 1) * 4

    def get_run(name: str) -> str:
        return json.dumps(str(options.output / name))

    steps, extra_steps = options.steps, max(round(options.steps * FINE_TUNING_FRACTION), 1)
    count = options.strong_clips
    data = [f"data={{clip_seconds={options.seconds}, strong={count}, weak={count}, unlabelled={2 * count}}}"]
    data += [f"data.validation_scenes={8 * count}", f"loss.teacher_decay={min(1 - 1 / max(steps / 20, 1), 0.999)}"]
    common = [*data, *options.settings, f"network.context.width={scale_width(128)}"]
    stacked = [*common, f"network.front.widths={[scale_width(width) for width in FRONT_WIDTHS]}"]
    skip_front = f"network.front={{filters={scale_width(16)}, width={scale_width(128)}}}"
    fine_tuning = [*data, "training={learning_rate=0.0001, schedule='decay'}"]
    separator_size = f"network={{width={scale_width(128)}, hidden={scale_width(256)}}}"
    separator_data = f"data={{batch={2 * count}, clip_seconds={min(options.seconds, 5)}, validation_batches=2}}"
    return {
        "rcrnn": System("rcrnn", steps, stacked),
        "rcrnn-512": System("rcrnn", steps, [*stacked, "features.window_size=512"]),
        "separator": System("tdcn-small", steps, [separator_size, separator_data]),
        "dcase2021": System("dcase2021", steps, stacked),
        "crnn": System("crnn", steps, stacked),
        "crnn-supervised": System("crnn", steps, [*stacked, "loss.consistency_weight=0"]),
        "conformer": System("conformer", steps, [*stacked, f"network.context.width={scale_width(144)}"]),
        "skip-crnn": System("skip-crnn", steps, [*common, skip_front]),
        "rcrnn-continued": System(
            "rcrnn", extra_steps, [*stacked, *fine_tuning, f"training.start_from={get_run('rcrnn')}"], ("rcrnn",)
        ),
        "ensemble": System(
            "ensemble",
            extra_steps,
            [*fine_tuning, f"members=[{get_run('rcrnn')}, {get_run('rcrnn-512')}]"],
            ("rcrnn", "rcrnn-512"),
        ),
        "separated": System(
            "separated",
            extra_steps,
            [*fine_tuning, f"detector={get_run('rcrnn')}", f"separator={get_run('separator')}"],
            ("rcrnn", "separator"),
        ),
    }


def run_system(name: str, system: System, options: argparse.Namespace, dependencies: list[Future[None]]) -> None:
    """Train the system, and write its scores for the test audio into its run directory."""
    for dependency in dependencies:
        dependency.result()
    run, thread_count = options.output / name, max(get_cpu_count() // options.jobs, 1)
    interval = max(system.steps // 4, 1)
    training = f"seed={options.seed}, device='{options.device}', ramp_steps={system.steps // 4}, keep='last'"
    training += f", validate_every={system.steps}, checkpoint_every={interval}, workers={thread_count - 1}"
    settings = [f"--set={setting}" for setting in (f"training={{{training}}}", *system.settings)]
    commands = [["train", system.recipe, "--data", options.bank, "-o", run, "--steps", system.steps, *settings]]
    if name != "separator":
        outputs = ["--scores", run / "scores", "-o", run / "events.tsv", "--overwrite"]
        commands.append(["detect", options.audio, "--model", run, *outputs, *["--separate"] * (name == "separated")])
    record_path, record = run / "commands.json", json.dumps(commands, default=str)
    if record_path.exists() and record_path.read_text() == record:
        return
    environment = os.environ | {"OMP_NUM_THREADS": str(thread_count)}
    for arguments in commands:
        command = [sys.executable, "-m", "auricle", *map(str, arguments)]
        process = subprocess.run(command, env=environment, capture_output=True, text=True)
        if process.returncode:
            raise RuntimeError(f"{name}: {arguments[0]} failed:\n{process.stderr[-2000:]}")
    record_path.write_text(record)
    print(f"Finished {name}.", file=sys.stderr)


def print_tables(systems: dict[str, System], options: argparse.Namespace) -> None:
    criteria = auricle.Criteria(bootstrap=options.resamples)
    print("| System | Steps | PSDS1 | PSDS2 | Clip mAP |\n|---|--:|--:|--:|--:|")
    for name, system in systems.items():
        if name != "separator":
            result = auricle.evaluate(options.reference, options.output / name / "scores")
            steps = system.steps + (options.steps if system.dependencies else 0)
            print(f"| {name} | {steps} | {result['psds1']:.3f} | {result['psds2']:.3f} | {result['clip_map']:.3f} |")
    print("\n| The papers' ordering | Metric | Difference | 95% interval | Result |\n|---|---|--:|---|---|")
    comparisons = {}
    for higher, lower, metric in ORDERINGS:
        if (higher, lower) not in comparisons:
            scores, baseline = (options.output / name / "scores" for name in (higher, lower))
            comparisons[higher, lower] = auricle.evaluate(options.reference, scores, None, criteria, against=baseline)
        result = comparisons[higher, lower]
        low, high = result.difference_intervals[metric]
        verdict = "holds" if low > 0 else "reversed" if high < 0 else "not significant"
        cells = f"{result.differences[metric]:+.3f} | {low:+.3f} to {high:+.3f} | {verdict}"
        print(f"| {higher} > {lower} | {metric.upper()} | {cells} |", flush=True)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("bank", type=Path, help="The sound bank to train on.")
    parser.add_argument("audio", type=Path, help="A directory of at least 10 test recordings.")
    parser.add_argument("reference", type=Path, help="Their strong labels.")
    parser.add_argument("output", type=Path, help="The directory of the runs.")
    parser.add_argument("--steps", type=int, default=2000, help="The steps of each system.")
    parser.add_argument("--scale", type=float, default=1, help="The factor on every network's widths.")
    parser.add_argument("--seconds", type=float, default=10, help="The length of a clip.")
    parser.add_argument("--strong-clips", type=int, default=12, help="Per batch, which has four times as many clips.")
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto", help="The training device.")
    parser.add_argument("--jobs", type=int, default=1, help="Parallel runs, which share the cores and the device.")
    parser.add_argument("--seed", type=int, default=0, help="The training seed.")
    parser.add_argument("--resamples", type=int, default=1000, help="Of the bootstrap.")
    parser.add_argument("--set", action="append", default=[], dest="settings", help="KEY=VALUE for single detectors.")
    return parser.parse_args()


if __name__ == "__main__":
    options = parse_options()
    systems, futures = list_systems(options), {}
    with ThreadPoolExecutor(options.jobs) as pool:
        for name, system in systems.items():
            dependencies = [futures[dependency] for dependency in system.dependencies]
            futures[name] = pool.submit(run_system, name, system, options, dependencies)
    for future in futures.values():
        future.result()
    print_tables(systems, options)
