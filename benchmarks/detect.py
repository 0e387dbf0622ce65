"""`auricle detect`, compared with YAMNet, on two cores compared with one, and at ten times the size.

BENCH_YAMNET is a script that runs YAMNet as `SCRIPT INPUT --events TSV [--scores DIR]`. The size rows compare 1 hour
and 1,000 files with a tenth of each. With BENCH_LARGE they have 100 hours (12 GB) and 100,000 files, and
`--scores` is timed too.
"""

import compileall
import os
import sys
from collections.abc import Iterator
from fractions import Fraction
from functools import partial
from pathlib import Path

import av
import numpy as np
import soundfile

import auricle
from auricle import audio
from auricle.audio.features import SAMPLE_RATE
from benchmarks.harness import (
    BenchmarkResult,
    get_environment_path,
    make_recording,
    time_auricle,
    time_call,
    time_command,
)

HOUR_SECONDS = 3600


def run_benchmarks(work_directory: Path) -> Iterator[BenchmarkResult]:
    compileall.compile_dir(Path(auricle.__file__).parent, quiet=1)  # As pip does, except in an editable install.
    yield from compare_with_yamnet(work_directory)
    yield from compare_core_counts(work_directory, "1 h WAV", make_recording(work_directory, HOUR_SECONDS))
    yield from compare_core_counts(work_directory, "1,000 WAVs of 1 s", make_short_files(work_directory, 1000))
    for name, codec in (("MP3", "mp3"), ("M4A", "aac")):
        path = make_compressed_recording(work_directory, name, codec, minutes=60)
        yield from compare_core_counts(work_directory, f"1 h {name}, 44.1 kHz stereo", path)
    yield from benchmark_python_calls(work_directory)
    yield from compare_sizes(work_directory, *((100, 100_000) if "BENCH_LARGE" in os.environ else (1, 1000)))


def compare_sizes(work_directory: Path, hours: int, file_count: int) -> Iterator[BenchmarkResult]:
    """If the time is linear, the speed-up over a tenth of the input is at least 0.1."""
    for name, make_input, size in (
        (f"{hours} h WAV", make_recording, hours * HOUR_SECONDS),
        (f"{file_count:,} WAVs of 1 s", make_short_files, file_count),
    ):
        timing, baseline_timing = (
            time_auricle(
                "detect", make_input(work_directory, n), "-o", work_directory / "events.csv", cores=2, repeats=1
            )
            for n in (size, size // 10)
        )
        yield BenchmarkResult("detect, two cores", name, timing, "a tenth of the input", baseline_timing)


def compare_with_yamnet(work_directory: Path) -> Iterator[BenchmarkResult]:
    yamnet_script, events_path = get_environment_path("BENCH_YAMNET"), work_directory / "events.tsv"
    cases = [("10 s WAV", 10, []), ("1 h WAV", HOUR_SECONDS, [])]
    if "BENCH_LARGE" in os.environ:
        cases.append(("1 h WAV", HOUR_SECONDS, ["--scores", work_directory / "scores"]))
    for name, seconds, options in cases:
        source, repeats = make_recording(work_directory, seconds), 5 if seconds < HOUR_SECONDS else 1
        timing = time_auricle("detect", source, "-o", events_path, *options, repeats=repeats)
        baseline_command = sys.executable, yamnet_script, source, "--events", events_path, *options
        baseline = ("YAMNet", time_command(*baseline_command, repeats=repeats)) if yamnet_script else ()
        yield BenchmarkResult("detect --scores" if options else "detect", name, timing, *baseline)
        if baseline and seconds == HOUR_SECONDS and not options:  # `large` needs YAMNet's file, like the baseline.
            timing = time_auricle("detect", source, "-o", events_path, "--model", "large", repeats=repeats)
            yield BenchmarkResult("detect --model large", name, timing, *baseline)


def compare_core_counts(work_directory: Path, name: str, source: Path) -> Iterator[BenchmarkResult]:
    one_core_timing, two_core_timing = (
        time_auricle("detect", source, "-o", work_directory / "events.tsv", cores=n, repeats=1) for n in (1, 2)
    )
    yield BenchmarkResult("detect, two cores", name, two_core_timing, "one core", one_core_timing)


def benchmark_python_calls(work_directory: Path) -> Iterator[BenchmarkResult]:
    detector = auricle.load(threads=1)
    yield BenchmarkResult("auricle.load()", "the default model", time_call(auricle.load))
    for name, seconds, repeats in (("10 s array", 10, 20), ("1 h array", HOUR_SECONDS, 1)):
        samples = audio.read_audio(make_recording(work_directory, seconds))
        call = partial(detector.detect, samples, sample_rate=SAMPLE_RATE)
        yield BenchmarkResult("Detector.detect()", name, time_call(call, repeats))


def make_short_files(work_directory: Path, count: int) -> Path:
    """Create a directory of `count` hard links to 100 distinct one-second files."""
    directory = work_directory / f"{count}-files"
    if directory.exists():
        return directory
    directory.mkdir()
    for index, second in enumerate(np.split(audio.read_audio(make_recording(work_directory, 100)), 100)):
        soundfile.write(directory / f"{index}.wav", second, SAMPLE_RATE)
    for index in range(100, count):
        (directory / f"{index}.wav").hardlink_to(directory / f"{index % 100}.wav")
    return directory


def make_compressed_recording(work_directory: Path, name: str, codec: str, minutes: int) -> Path:
    """Encode one minute, and repeat its packets `minutes` times."""
    minute_frame = av.AudioFrame.from_ndarray(audio.read_audio(make_recording(work_directory, 60))[None], "flt", "mono")
    minute_frame.rate = SAMPLE_RATE
    path = work_directory / f"compressed.{name.lower()}"
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate=44_100, layout="stereo", bit_rate=128_000)
        payloads = [bytes(packet) for packet in stream.encode(minute_frame)]
        for index, payload in enumerate(payloads * minutes):
            packet = av.Packet(payload)
            packet.stream, packet.time_base = stream, Fraction(stream.frame_size, stream.rate)
            packet.pts, packet.dts, packet.duration = index, index, 1
            container.mux(packet)
    return path
