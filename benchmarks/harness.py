"""Timing helpers. A benchmark module defines `run_benchmarks(work_directory) -> Iterable[BenchmarkResult]`."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from auricle import audio
from auricle.audio.features import SAMPLE_RATE

EXAMPLE_PATH = Path(__file__).parent.parent / "examples" / "home.flac"
AURICLE_EXECUTABLE = str(Path(sys.executable).with_name("auricle"))

# A child's peak memory starts at its parent's, so commands are started and measured by this small process.
LAUNCHER = """
import os, resource, subprocess, sys, time
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(sys.argv[1])])
start = time.perf_counter()
status = subprocess.call(sys.argv[2:], stdout=subprocess.DEVNULL)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
sys.exit(status)
"""


@dataclass(frozen=True, order=True)
class Timing:
    seconds: float
    cpu_seconds: float | None = None
    megabytes: float | None = None  # The peak of the largest process.


@dataclass(frozen=True)
class BenchmarkResult:
    """One row of the results table. `baseline` names the tool or configuration of `baseline_timing`."""

    task: str
    input_description: str
    timing: Timing
    baseline: str = ""
    baseline_timing: Timing | None = None


def time_command(*command: object, cores: int = 1, repeats: int = 3, stdin: Path | None = None) -> Timing:
    """Return the fastest of `repeats` runs of `command`, pinned to `cores` cores. It must exit with status 0."""
    timings = []
    for _ in range(repeats):
        with (stdin or Path(os.devnull)).open("rb") as source:
            launch_command = [sys.executable, "-S", "-c", LAUNCHER, str(cores), *map(str, command)]
            process = subprocess.run(launch_command, stdin=source, capture_output=True, text=True)
        if process.returncode:
            raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{process.stderr[-2000:]}")
        timings.append(Timing(*map(float, process.stdout.split())))
    return min(timings)


def time_auricle(*arguments: object, cores: int = 1, repeats: int = 3, stdin: Path | None = None) -> Timing:
    return time_command(AURICLE_EXECUTABLE, *arguments, cores=cores, repeats=repeats, stdin=stdin)


def time_call(function: Callable[[], object], repeats: int = 3) -> Timing:
    """Return the fastest of `repeats` calls of `function` in this process, on one core."""
    affinity, timings = os.sched_getaffinity(0), []
    os.sched_setaffinity(0, sorted(affinity)[:1])
    try:
        for _ in range(repeats):
            start, cpu_start = time.perf_counter(), time.process_time()
            function()
            timings.append(Timing(time.perf_counter() - start, time.process_time() - cpu_start))
    finally:
        os.sched_setaffinity(0, affinity)
    return min(timings)


def get_environment_path(variable: str) -> Path | None:
    """Return the path in the environment variable, or None if it is not set."""
    if variable not in os.environ:
        print(f"{variable} is not set.", file=sys.stderr)
        return None
    return Path(os.environ[variable])


def make_recording(work_directory: Path, seconds: float) -> Path:
    """Write a 16 kHz mono WAV of `seconds`, by repeating the files in $BENCH_AUDIO or else the example."""
    path = work_directory / f"{seconds:g}s.wav"
    if not path.exists():
        sources = audio.find_audio(os.environ.get("BENCH_AUDIO", EXAMPLE_PATH)).values()
        remaining_count = round(seconds * SAMPLE_RATE)
        with audio.open_wav_writer(path, subtype="PCM_16") as writer:
            while remaining_count:
                for block in (block for source in sources if remaining_count for block in audio.stream_audio(source)):
                    writer.write(np.clip(block[:remaining_count], -1, 1))
                    remaining_count = max(remaining_count - len(block), 0)
    return path


def format_markdown(results: Iterable[BenchmarkResult]) -> str:
    lines = [
        "| Task | Input | Time | Memory | Baseline | Baseline time | Baseline memory | Speed-up |",
        "|---|---|--:|--:|---|--:|--:|--:|",
    ]
    for result in results:
        ratio = f"{result.baseline_timing.seconds / result.timing.seconds:.2f}x" if result.baseline_timing else ""
        cells = result.task, result.input_description, *_format_timing(result.timing)
        baseline_cells = result.baseline, *_format_timing(result.baseline_timing), ratio
        lines.append(f"| {' | '.join([*cells, *baseline_cells])} |")
    return "\n".join(lines)


def _format_timing(timing: Timing | None) -> tuple[str, str]:
    if timing is None:
        return "", ""
    seconds = f"{timing.seconds * 1000:.3g} ms" if timing.seconds < 0.1 else f"{timing.seconds:.2f} s"
    return seconds, "" if timing.megabytes is None else f"{timing.megabytes:.0f} MB"
