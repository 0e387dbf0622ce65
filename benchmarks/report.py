"""The cost of `detect --report`, and the page's latency in Chromium, which must be on the PATH.

BENCH_LARGE adds a recording of eight hours.
"""

import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from playwright.sync_api import sync_playwright

import auricle
from benchmarks.harness import BenchmarkResult, Timing, make_recording, time_auricle, time_call

FILE_COUNT = 1000
WAIT_FOR_FRAME_SCRIPT = "await new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"
INTERACTION_SCRIPTS = {
    "zooming": "document.getElementById('zoom-in').click()",
    "moving the threshold": "const slider = document.getElementById('threshold'); slider.stepDown(); slider.oninput()",
}


def run_benchmarks(work_directory: Path) -> Iterator[BenchmarkResult]:
    short_path, directory = make_recording(work_directory, 10), work_directory / "report-inputs"
    directory.mkdir()
    for index in range(FILE_COUNT):
        shutil.copy(short_path, directory / f"{index}.wav")
    page, image_path = work_directory / "report.html", work_directory / "report.png"
    inputs = {
        "10 s": short_path,
        f"{FILE_COUNT:,} files of 10 s": directory,
    }
    if "BENCH_LARGE" in os.environ:
        inputs["8 hours"] = make_recording(work_directory, 8 * 3600)
    for description, path in inputs.items():
        options = {"cores": 2, "repeats": 3 if path == short_path else 1}
        baseline_timing = time_auricle("detect", path, **options)
        for target in (page, image_path) if path == short_path else (page,):
            timing = time_auricle("detect", path, "--report", target, **options)
            yield BenchmarkResult(
                f"`detect --report x{target.suffix}`, two cores", description, timing, "`detect` alone", baseline_timing
            )
        yield from benchmark_page(page, f"{description}, a page of {page.stat().st_size / 1e6:.1f} MB")
    detector = auricle.load()
    recording_result = auricle.Recording(
        short_path.name, short_path, detector.scores(short_path), detector.detect(short_path)
    )
    thresholds = {label: decoding.threshold for label, decoding in detector.decoding.items()}
    yield BenchmarkResult(
        "`auricle.write_report()`",
        "10 s",
        time_call(lambda: auricle.write_report(page, [recording_result], thresholds)),
    )


def benchmark_page(path: Path, description: str) -> Iterator[BenchmarkResult]:
    """Each timing ends one frame after the result is shown, so the minimum is about 33 ms."""
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags).new_page()
        start = time.perf_counter()
        page.goto(path.as_uri())
        page.wait_for_selector("#totals td")
        page.evaluate(f"async () => {{ {WAIT_FOR_FRAME_SCRIPT} }}")
        yield BenchmarkResult("The page: opening", description, Timing(time.perf_counter() - start))
        for name, script in INTERACTION_SCRIPTS.items():
            body = f"const start = performance.now(); {script}; {WAIT_FOR_FRAME_SCRIPT}"
            timed_script = f"async () => {{ {body}; return performance.now() - start }}"
            yield BenchmarkResult(
                f"The page: {name}", description, Timing(sum(page.evaluate(timed_script) for _ in range(5)) / 5000)
            )
