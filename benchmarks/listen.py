"""The cost of `listen`, compared with YAMNet (BENCH_YAMNET, as in `detect`). BENCH_MODEL replaces the default model.

Run as `python -m benchmarks.listen`, it measures the latency, the agreement with `detect`, the CPU load in real
time, and memory over hours of piped audio.
"""

import argparse
import os
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import auricle
from auricle import audio
from auricle.audio.features import SAMPLE_RATE
from auricle.core.events import Event, FloatArray
from auricle.detection.detector import Detector
from auricle.formats.readers import read_events
from auricle.live.listener import STEP_SECONDS, Listener
from auricle.live.messages import Announcement
from auricle.metrics.fscores import segment_f1
from benchmarks.harness import (
    AURICLE_EXECUTABLE,
    BenchmarkResult,
    get_environment_path,
    make_recording,
    time_auricle,
    time_call,
    time_command,
)

MODEL = os.environ.get("BENCH_MODEL", "default")
SOURCE_COUNT = 16
CHUNK_SAMPLES = SAMPLE_RATE // 10
ONSET_TOLERANCE_SECONDS = 0.25  # A live event may start this long before the reference event that it matches.
STREAMING_WAV_HEADER = struct.pack(
    "<4si8sIHHIIHH4si", b"RIFF", -1, b"WAVEfmt ", 16, 1, 1, SAMPLE_RATE, 2 * SAMPLE_RATE, 2, 16, b"data", -1
)


def run_benchmarks(work_directory: Path) -> Iterator[BenchmarkResult]:
    yamnet_script, path = get_environment_path("BENCH_YAMNET"), make_recording(work_directory, 600)
    baseline_command = sys.executable, yamnet_script, path, "--events", work_directory / "events.tsv"
    baseline = ("YAMNet", time_command(*baseline_command, repeats=2)) if yamnet_script else ()
    timing = time_auricle("listen", "-", "--model", MODEL, stdin=path, repeats=2)
    yield BenchmarkResult("`auricle listen -`", "10 min WAV", timing, *baseline)
    detector, samples = auricle.load(MODEL, threads=1), audio.read_audio(path)
    timing = time_call(lambda: collect_announcements(detector, samples), repeats=1)
    yield BenchmarkResult("`Listener.feed`, 0.1 s a call", "10 min array", timing, *baseline)
    sources = np.split(samples, SOURCE_COUNT)
    timing = time_call(lambda: feed_concurrently(auricle.load(MODEL), sources), repeats=1)
    yield BenchmarkResult(f"{SOURCE_COUNT} listeners on threads, 0.1 s a call", "10 min in all", timing, *baseline)


def feed_concurrently(detector: Detector, sources: list[FloatArray]) -> None:
    with ThreadPoolExecutor(len(sources)) as executor:
        list(executor.map(partial(collect_announcements, detector), sources))


def collect_announcements(detector: Detector, samples: FloatArray) -> list[tuple[float, Announcement]]:
    """Return each announcement with the stream position, in seconds, at which it was emitted."""
    listener, timed_announcements = Listener(detector), []
    for start in range(0, len(samples), CHUNK_SAMPLES):
        announcements = listener.feed(samples[start : start + CHUNK_SAMPLES])
        timed_announcements += [(listener.position, announcement) for announcement in announcements]
    return timed_announcements + [(listener.position, announcement) for announcement in listener.finish()]


def report_accuracy(scenes: Path, labels: Path, count: int | None) -> None:
    detector, reference = auricle.load(MODEL, threads=1), read_events(labels)
    recordings = {name: audio.read_audio(path) for name, path in list(audio.find_audio(scenes).items())[:count]}
    starts = np.cumsum([0, *map(len, recordings.values())]) / SAMPLE_RATE
    shifted_events = [
        Event(event.label, start + event.onset, start + event.offset)
        for name, start in zip(recordings, starts, strict=False)
        for event in reference[name]
    ]
    print(f"{len(recordings)} scenes, as one stream")
    report_stream(detector, np.concatenate([*recordings.values()]), shifted_events)


def report_stream(detector: Detector, samples: FloatArray, reference: list[Event]) -> None:
    timed_announcements = collect_announcements(detector, samples)
    delays = [delay for event in reference if (delay := measure_delay(event, timed_announcements)) is not None]
    print(f"  Delay from the reference onset, {len(delays)} events: median {statistics.median(delays):.2f} s")
    ends = [announcement for _, announcement in timed_announcements if announcement.offset is not None]
    file_events, labels = detector.detect(samples, sample_rate=SAMPLE_RATE), {event.label for event in reference}
    # Moving the window boundaries by half a window shows how well `detect` agrees with itself.
    padding = samples[: detector.scorer.description.window_samples // 2]
    shift = len(padding) / SAMPLE_RATE
    padded_events = detector.detect(np.concatenate([padding, samples]), sample_rate=SAMPLE_RATE)
    systems = {
        "`listen`": [Event(end.label, end.onset, end.offset) for end in ends],
        "`detect`, windows shifted": [
            Event(event.label, max(event.onset - shift, 0), event.offset - shift)
            for event in padded_events
            if event.offset > shift
        ],
        "`detect`": file_events,
    }
    for name, events in systems.items():
        agreement = segment_f1({"stream": file_events}, {"stream": events})
        accuracy = segment_f1({"stream": reference}, {"stream": [event for event in events if event.label in labels]})
        print(
            f"  Segment F1 of {name}: against `detect` micro {agreement.micro_f1:.3f}, macro {agreement.macro_f1:.3f}; "
            f"against the reference micro {accuracy.micro_f1:.3f}"
        )


def measure_delay(event: Event, timed_announcements: list[tuple[float, Announcement]]) -> float | None:
    for position, announcement in timed_announcements:
        is_class_start = announcement.state == "start" and announcement.label == event.label
        if is_class_start and event.onset - ONSET_TOLERANCE_SECONDS <= announcement.onset < event.offset:
            return position - event.onset
    return None


def start_listener(step: float = STEP_SECONDS) -> subprocess.Popen[bytes]:
    command = [AURICLE_EXECUTABLE, "listen", "-", "--model", MODEL, "--step", str(step)]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, bufsize=0)
    process.stdin.write(STREAMING_WAV_HEADER)
    return process


def read_resource_usage(process: subprocess.Popen[bytes]) -> tuple[float, float]:
    """Return the CPU seconds and the resident megabytes of `process`."""
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    ticks, pages = int(fields[11]) + int(fields[12]), int(fields[21])
    return ticks / os.sysconf("SC_CLK_TCK"), pages * os.sysconf("SC_PAGE_SIZE") / 2**20


def report_cpu_load(pcm: bytes, seconds: int) -> None:
    """Feed audio in real time, so that CPU caches are as cold as in use. The first 15 s are a warm-up."""
    chunks = [pcm[start : start + 2 * CHUNK_SAMPLES] for start in range(0, len(pcm), 2 * CHUNK_SAMPLES)]
    with start_listener() as process:
        start_time = time.monotonic()
        for index in range(10 * (15 + seconds)):
            if index == 150:
                warm_up_cpu_seconds, _ = read_resource_usage(process)
            process.stdin.write(chunks[index % len(chunks)])
            time.sleep(max(start_time + (index + 1) / 10 - time.monotonic(), 0))
        cpu_seconds = read_resource_usage(process)[0] - warm_up_cpu_seconds
        print(f"CPU load over {seconds} s in real time: {cpu_seconds / seconds:.2%}")


def report_memory(minute_pcm: bytes, hours: float, step: float) -> None:
    minutes, megabytes = max(round(hours * 60), 2), []
    with start_listener(step) as process:
        for _ in range(minutes):
            process.stdin.write(minute_pcm)
            megabytes.append(read_resource_usage(process)[1])
        cpu_load = read_resource_usage(process)[0] / (60 * minutes)
    checkpoints = sorted({2, *(max(minutes * quarter // 4, 2) for quarter in (1, 2, 3, 4))})
    print(
        "Memory: " + ", ".join(f"{megabytes[checkpoint - 1]:.1f} MB at {checkpoint} min" for checkpoint in checkpoints)
    )
    print(f"Processor time for piped audio: {cpu_load:.2%} of its length")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.listen", description=__doc__)
    parser.add_argument(
        "--scenes", type=Path, nargs=2, metavar=("DIR", "TABLE"), help="Audio and its reference events."
    )
    parser.add_argument("--count", type=int, help="Use only the first scenes.")
    parser.add_argument("--seconds", type=int, default=30, help="Of audio in real time; 0 skips it.")
    parser.add_argument("--hours", type=float, default=0.5, help="Of piped audio; 0 skips it.")
    parser.add_argument("--step", type=float, default=STEP_SECONDS, help="For the piped audio.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as work_directory:
        minute_pcm = (audio.read_audio(make_recording(Path(work_directory), 60)) * 32767).astype("<i2").tobytes()
    if arguments.scenes:
        report_accuracy(*arguments.scenes, arguments.count)
    if arguments.seconds:
        report_cpu_load(minute_pcm, arguments.seconds)
    if arguments.hours:
        report_memory(minute_pcm, arguments.hours, arguments.step)


if __name__ == "__main__":
    main()
