"""A `dcase2021` step and epoch, beside DESED_task's network rebuilt from stock layers; and `auricle train`.

`python -m benchmarks.train` prints only the step timings on one core. With `--device cuda` it prints those of a step
and of an epoch on the GPU.
"""

import argparse
import os
import resource
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from copy import deepcopy
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy, mse_loss

from auricle.audio.features import Features, build_analysis_window, build_mel_filters
from auricle.training.devices import load_batches, select_device
from auricle.training.memory import keep_freed_memory
from auricle.training.objective import Batch, DistributedContext
from auricle.training.optimiser import compute_ramp_factor, supports_bfloat16
from auricle.training.recipe import load_recipe
from auricle.training.steps import TrainingLoop
from benchmarks.harness import (
    EXAMPLE_PATH,
    BenchmarkResult,
    Timing,
    format_markdown,
    get_environment_path,
    time_auricle,
)

BATCH_SIZE = 48
EPOCH_STEP_COUNT, WARM_UP_STEP_COUNT = 118, 10  # An epoch of DESED.
BASELINE_NAME = "DESED_task's network in stock layers, float32"
CPU = torch.device("cpu")
PRECISION = "bfloat16" if supports_bfloat16(CPU) else "float32 (this processor has no bfloat16)"
SMALL_BATCH_SETTINGS = (
    "data.clip_seconds=2",
    "data.strong=2",
    "data.weak=1",
    "data.unlabelled=1",
    "training.ramp_steps=10",
)
SMALL_BATCH_STEP_COUNT = 40


class BaselineGlu(nn.Linear):
    def forward(self, maps: Tensor) -> Tensor:
        return super().forward(maps.permute(0, 2, 3, 1)).permute(0, 3, 1, 2) * maps.sigmoid()


class BaselineNetwork(nn.Module):
    """The official baseline from PyTorch's stock layers. Its parameters have the order of auricle's."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        widths, self.front = (1, 16, 32, 64, 128, 128, 128, 128), nn.Sequential()
        for index, width in enumerate(widths[1:]):
            self.front.extend([nn.Conv2d(widths[index], width, 3, padding=1), nn.BatchNorm2d(width, 0.001, 0.99)])
            self.front.extend([BaselineGlu(width, width), nn.Dropout(0.5), nn.AvgPool2d((2 if index < 2 else 1, 2))])
        self.context, self.dropout = nn.GRU(128, 128, 2, batch_first=True, bidirectional=True), nn.Dropout(0.5)
        self.classifier, self.attention = nn.Linear(256, classes), nn.Linear(256, classes)

    def forward(self, magnitudes: Tensor) -> tuple[Tensor, Tensor]:
        mels = (20 * magnitudes.clamp(min=1e-5).log10()).clamp(-50, 80)
        mels = mels - mels.amin((1, 2), keepdim=True)
        maps = self.front((mels / (mels.amax((1, 2), keepdim=True) + 1e-8))[:, None])
        states = self.dropout(self.context(maps.squeeze(3).transpose(1, 2))[0])
        frames, weights = self.classifier(states).sigmoid(), self.attention(states).softmax(2).clamp(min=1e-7)
        return frames, (frames * weights).sum(1) / weights.sum(1)


def build_baseline_step(loop: TrainingLoop) -> Callable[[Batch, int], dict[str, Tensor]]:
    """Return a mean-teacher step function whose student starts from the loop's weights."""
    student = BaselineNetwork(len(loop.objective.corpus.classes)).to(loop.device)
    for target, source in zip(student.parameters(), loop.objective.network.parameters(), strict=True):
        target.data.copy_(source.reshape(target.shape))
    teacher, optimiser = deepcopy(student).requires_grad_(False), torch.optim.Adam(student.parameters())
    window, filters = (
        torch.tensor(build(Features()), device=loop.device) for build in (build_analysis_window, build_mel_filters)
    )

    def step(batch: Batch, index: int) -> dict[str, Tensor]:
        audio, strong = nn.functional.pad(batch["audio"], Features().padding), len(batch["frames"])
        spectra = torch.stft(audio, 2048, 256, window=window, center=False, return_complex=True)
        magnitudes, ramp_factor = (
            spectra.abs().transpose(1, 2) @ filters,
            compute_ramp_factor(index, loop.training.ramp_steps),
        )
        (frames, clip), (teacher_frames, teacher_clip) = student(magnitudes), teacher(magnitudes)
        weak, known = slice(strong, len(batch["tags"])), batch["known"]
        loss = binary_cross_entropy(frames[:strong], batch["frames"], known[:strong, None])
        loss += binary_cross_entropy(clip[weak], batch["tags"][weak], known[weak])
        loss += 2 * ramp_factor * (mse_loss(frames, teacher_frames) + mse_loss(clip, teacher_clip))
        optimiser.zero_grad()
        loss.backward()
        optimiser.param_groups[0]["lr"] = 0.001 * ramp_factor
        optimiser.step()
        for target, source in zip(teacher.parameters(), student.parameters(), strict=True):
            target.lerp_(source.detach(), max(1 / (index + 1), 0.001))
        return {"loss": loss.detach()}

    return step


@dataclass(frozen=True)
class StepMeasurements:
    step: Timing  # The fastest, without loading.
    loading: Timing  # The mean.
    losses: list[float]


def run_steps(data: Path, is_baseline: bool, count: int, settings: Sequence[str]) -> StepMeasurements:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-1:])
    torch.set_num_threads(1)
    torch.manual_seed(0)
    recipe = load_recipe("dcase2021", ["augmentation.mixup=0", *settings])
    loop = TrainingLoop(recipe.build_objective(data, DistributedContext()), recipe.training, CPU, DistributedContext())
    step = build_baseline_step(loop) if is_baseline else loop.train_step
    if not is_baseline:
        keep_freed_memory()
    losses, durations = [], []
    for index in range(count):
        start_time = time.process_time()
        batch = {name: torch.from_numpy(values) for name, values in loop.objective.batches(index).items()}
        loaded_time = time.process_time()
        losses.append(float(sum(step(batch, index).values())))
        durations.append((time.process_time() - loaded_time, loaded_time - start_time))
    step_seconds, loading = np.transpose(durations).tolist()
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return StepMeasurements(Timing(min(step_seconds), megabytes=megabytes), Timing(sum(loading) / count), losses)


def run_steps_in_subprocess(
    data: Path, is_baseline: bool, count: int, settings: Sequence[str] = ()
) -> StepMeasurements:
    """The allocator's settings are process-wide, so each measurement gets its own process."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(run_steps, data, is_baseline, count, settings).result()


def time_epoch(data: Path, is_baseline: bool, device_name: str, step_count: int) -> tuple[Timing, Timing]:
    """Return the wall-clock time of a step on a loaded batch, and of an epoch with loading. Both use one loader."""
    settings = ["augmentation.mixup=0", f"training={{device='{device_name}', steps={step_count}}}"]
    recipe, distributed = load_recipe("dcase2021", settings), DistributedContext()
    device = select_device(recipe.training)
    if is_baseline:  # PyTorch's defaults, which DESED_task keeps.
        torch.backends.cudnn.benchmark = False
    else:
        keep_freed_memory()
    loop = TrainingLoop(recipe.build_objective(data, distributed), recipe.training, device, distributed)
    step = build_baseline_step(loop) if is_baseline else loop.train_step

    def time_steps(batches: Iterable[Batch]) -> float:
        start_time = time.perf_counter()
        for index, batch in enumerate(batches):
            step(batch, index + 1)
        if device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter() - start_time

    batch = {name: torch.from_numpy(values).to(device) for name, values in loop.objective.batches(0).items()}
    time_steps([batch] * min(WARM_UP_STEP_COUNT, step_count))
    step_seconds = time_steps([batch] * step_count) / step_count
    return Timing(step_seconds), Timing(time_steps(load_batches(loop.objective.batches, recipe.training, 0, device)))


def benchmark_epoch(work_directory: Path, device_name: str, step_count: int) -> Iterator[BenchmarkResult]:
    data = make_example_corpus(work_directory, 90)
    measured, baseline = (time_epoch(data, is_baseline, device_name, step_count) for is_baseline in (False, True))
    device = torch.cuda.get_device_name() if device_name == "cuda" else device_name
    tasks = f"`dcase2021` step, {device}", f"An epoch of {step_count} steps, with loading and without validation"
    for task, timing, baseline_timing in zip(tasks, measured, baseline, strict=True):
        yield BenchmarkResult(task, f"{BATCH_SIZE} clips of 10 s", timing, BASELINE_NAME, baseline_timing)


def make_example_corpus(work_directory: Path, clips: int) -> Path:
    """Copy the example `clips` times: a third each with strong labels, weak labels and no labels."""
    directory = work_directory / f"corpus-{clips}"
    directory.mkdir()
    header, *events = EXAMPLE_PATH.with_suffix(".tsv").read_text().splitlines()
    tags = ",".join(event.split("\t")[-1] for event in events)
    names = [shutil.copy(EXAMPLE_PATH, directory / f"{index}.flac").name for index in range(clips)]
    strong = [event.replace(EXAMPLE_PATH.name, name) for name in names[::3] for event in events]
    (directory / "strong.tsv").write_text("\n".join([header, *strong]))
    (directory / "weak.tsv").write_text(
        "\n".join(["filename\tevent_labels", *(f"{name}\t{tags}" for name in names[1::3])])
    )
    return directory


def benchmark_steps(work_directory: Path) -> Iterator[BenchmarkResult]:
    data = get_environment_path("BENCH_BANK") or make_example_corpus(work_directory, 90)
    measured, baseline = run_steps_in_subprocess(data, False, 4), run_steps_in_subprocess(data, True, 2)
    yield BenchmarkResult(
        f"`dcase2021` step, {PRECISION}",
        f"{BATCH_SIZE} clips of 10 s",
        measured.step,
        BASELINE_NAME,
        baseline.step,
    )
    yield BenchmarkResult(
        "Loading its batch", f"{BATCH_SIZE} clips of 10 s", measured.loading, "the step", Timing(measured.step.seconds)
    )
    measured, baseline = (
        run_steps_in_subprocess(data, is_baseline, SMALL_BATCH_STEP_COUNT, SMALL_BATCH_SETTINGS)
        for is_baseline in (False, True)
    )
    task = f"The same step; loss by tens of steps {format_loss_curve(measured)}"
    yield BenchmarkResult(
        task, "4 clips of 2 s", measured.step, f"plain PyTorch; loss {format_loss_curve(baseline)}", baseline.step
    )


def format_loss_curve(steps: StepMeasurements) -> str:
    return ", ".join(f"{mean:.3f}" for mean in np.reshape(steps.losses, (-1, 10)).mean(1))


def run_benchmarks(work_directory: Path) -> Iterator[BenchmarkResult]:
    os.environ["AURICLE_CACHE"] = os.environ.get("AURICLE_CACHE", str(work_directory / "cache"))
    yield from benchmark_steps(work_directory)
    settings = [f"--set={setting}" for setting in (*SMALL_BATCH_SETTINGS, "data.validation_clips=16")]
    for clips in (30, 1800):
        arguments = (
            "--data",
            make_example_corpus(work_directory, clips),
            "-o",
            work_directory / f"run-{clips}",
            "--steps",
            10,
        )
        timing = time_auricle("train", "dcase2021", *arguments, *settings, repeats=1)
        yield BenchmarkResult(
            "`auricle train`, 10 small steps, with decoding and export", f"{clips} clips of 10 s", timing
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], help="Time a step and an epoch on this device.")
    parser.add_argument("--steps", type=int, default=EPOCH_STEP_COUNT, help="The steps of an epoch.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        os.environ.setdefault("AURICLE_CACHE", str(directory / "cache"))
        if options.device:
            print(format_markdown(benchmark_epoch(directory, options.device, options.steps)))
        else:
            print(format_markdown(benchmark_steps(directory)))
