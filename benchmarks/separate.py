"""Separating, detecting with separation, and scoring stems.

No other tool separates these classes, so the baseline is the thesis's separator, TDCN++ at its published size, run by
the same command. Its weights are untrained, which does not change its speed.
"""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import soxr

from auricle import audio
from auricle.audio.features import SAMPLE_RATE
from auricle.networks.tdcn import Tdcn, TdcnSettings
from auricle.training.objectives.source_separation import export_tdcn
from benchmarks.harness import BenchmarkResult, Timing, make_recording, time_auricle

BASELINE = "TDCN++"
CLIP_COUNT = 60


def run_benchmarks(work_directory: Path) -> Iterator[BenchmarkResult]:
    short_path, minute_path, long_path = (make_recording(work_directory, seconds) for seconds in (10, 60, 600))
    directory = work_directory / "separate"
    export_tdcn(Tdcn(TdcnSettings())).write(tdcn := directory / "tdcn.auricle")

    def time_separate(path: Path, *options: object, cores: int = 1, repeats: int = 1) -> Timing:
        """Each run has its own output directory, since replacing earlier stems adds the time to verify them."""
        with TemporaryDirectory(dir=directory) as output:
            return min(
                time_auricle("separate", path, "-o", f"{output}/{index}", *options, cores=cores, repeats=1)
                for index in range(repeats)
            )

    baseline_timing = time_separate(short_path, "--model", tdcn)
    yield BenchmarkResult("`auricle separate`", "10 s", time_separate(short_path, repeats=3), BASELINE, baseline_timing)
    yield BenchmarkResult("`auricle separate`", "10 min", time_separate(long_path))
    yield BenchmarkResult("`auricle separate`, 2 cores", "10 min", time_separate(long_path, cores=2))
    stereo_path = _make_stereo_recording(make_recording(work_directory, 300), directory)
    yield BenchmarkResult("`auricle separate`", "5 min, 48 kHz stereo", time_separate(stereo_path))
    timing = time_separate(minute_path, "--remove", "Speech")
    yield BenchmarkResult("`auricle separate --remove Speech`", "1 min", timing)
    timing, baseline_timing = (time_auricle("detect", minute_path, *flags, repeats=1) for flags in (["--separate"], []))
    yield BenchmarkResult("`auricle detect --separate`", "1 min", timing, "`auricle detect`", baseline_timing)

    stems = _make_stems(long_path, directory)
    timing = time_auricle("evaluate", stems, stems, repeats=1)
    yield BenchmarkResult("`auricle evaluate`, stems", f"{CLIP_COUNT} mixtures of 4 sources", timing)


def _make_stereo_recording(source: Path, directory: Path) -> Path:
    samples = soxr.resample(audio.read_audio(source), SAMPLE_RATE, 48_000)
    audio.write_wav(directory / "stereo.wav", np.column_stack([samples, 0.5 * samples]), 48_000)
    return directory / "stereo.wav"


def _make_stems(source: Path, directory: Path) -> Path:
    clips = audio.read_audio(source).reshape(CLIP_COUNT, -1)
    for index in range(4 * CLIP_COUNT):
        audio.write_wav(directory / "stems" / str(index // 4) / f"{index % 4}.wav", clips[index % CLIP_COUNT])
    return directory / "stems"
