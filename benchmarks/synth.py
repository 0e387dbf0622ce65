"""Scene synthesis compared with scaper; and loading, checking, fetching and sweeping training data.

$BENCH_BANK is a sound bank. $BENCH_SCAPER is the Python of an environment with scaper, which needs `numpy<2` and SoX.
"""

import hashlib
import json
import os
import shutil
import tarfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path
from unittest.mock import patch

from auricle import audio
from auricle.data.batches import Batches
from auricle.data.check import check
from auricle.data.corpus import open_corpus
from auricle.data.fetch import DATA_SETS, fetch
from auricle.data.mixer import MixerSettings
from auricle.data.settings import DataSettings
from auricle.data.synth import synth
from auricle.training.loop import train
from auricle.training.sweep import sweep
from benchmarks.harness import (
    EXAMPLE_PATH,
    BenchmarkResult,
    Timing,
    get_environment_path,
    time_auricle,
    time_call,
    time_command,
)

FILES_PER_DIRECTORY = 20
# Both tools mix a background and 1 to 4 events, each shifted by up to 3 semitones, and reverb on every scene.
# scaper's pitch shift preserves length and its reverb is SoX's; auricle resamples and convolves.
SYNTH_OPTIONS = ("--reverb", 1, "--others", 0, 0)
MIXER_SETTINGS = MixerSettings(reverb=1, others=(0, 0))
SCAPER_SCRIPT = """
import random, sys, time, warnings
import scaper

warnings.simplefilter("ignore")
bank, directory, count = sys.argv[1:]
started = time.perf_counter(), time.process_time()
random.seed(0)
mixer = scaper.Scaper(10, f"{bank}/foreground", f"{bank}/background", random_state=0)
mixer.sr, mixer.ref_db = 16000, -50
for index in range(int(count)):
    mixer.reset_fg_event_spec()
    mixer.reset_bg_event_spec()
    mixer.add_background(("choose", []), ("choose", []), ("const", 0))
    for _ in range(random.randint(1, 4)):
        mixer.add_event(
            ("choose", []), ("choose", []), ("const", 0), ("uniform", 0, 9), ("const", 10), ("uniform", 6, 30),
            pitch_shift=("uniform", -3, 3), time_stretch=None,
        )
    mixer.generate(f"{directory}/{index}.wav", txt_path=f"{directory}/{index}.txt", reverb=0.3, fix_clipping=True,
                   quick_pitch_time=True)
open(f"{directory}/seconds", "w").write(str(time.perf_counter() - started[0]))
"""


def run_benchmarks(work_directory: Path) -> Iterator[BenchmarkResult]:
    work_directory = work_directory / "synth"
    bank, directories = make_wav_bank(work_directory / "bank"), (work_directory / str(index) for index in count())
    with patch.dict(os.environ, AURICLE_CACHE=str(work_directory / "cache"), no_proxy="127.0.0.1"):
        yield from benchmark_synth(bank, directories)
        scenes = next(directories)
        synth(bank, scenes, 500)
        yield from benchmark_batch_loading(bank, scenes)
        yield from benchmark_check(bank, scenes)
        yield from benchmark_fetch(scenes, directories)
        yield from benchmark_sweep(bank, directories)


def make_wav_bank(directory: Path) -> Path:
    """Copy part of $BENCH_BANK, or else excerpts of the example, as 16 kHz WAV, which scaper reads fastest."""
    source = get_environment_path("BENCH_BANK")
    if source is None:
        example = audio.read_audio(EXAMPLE_PATH)
        for index, subdirectory in enumerate(["foreground/a", "foreground/a", "foreground/b", "foreground/b"]):
            audio.write_wav(
                directory / subdirectory / f"{index}.wav", example[index * 48_000 :][:48_000], subtype="PCM_16"
            )
        audio.write_wav(directory / "background/all/0.wav", example, subtype="PCM_16")
        return directory
    subdirectories = {f"foreground/{path.name}": path for path in (source / "foreground").iterdir()}
    for subdirectory, path in (subdirectories | {"background/all": source / "background"}).items():
        files = list(audio.find_audio(path).values())
        for index, file in enumerate(files[:: max(len(files) // FILES_PER_DIRECTORY, 1)]):
            audio.write_wav(directory / subdirectory / f"{index}.wav", audio.read_audio(file), subtype="PCM_16")
    return directory


def benchmark_synth(bank: Path, directories: Iterator[Path]) -> Iterator[BenchmarkResult]:
    """The first run decodes the bank into the cache, and is timed with it."""
    scaper = get_environment_path("BENCH_SCAPER")
    for scenes in (10, 500):
        command_timing = loop_timing = None
        if scaper:
            (directory := next(directories)).mkdir()
            command_timing = time_command(scaper, "-c", SCAPER_SCRIPT, bank, directory, scenes, repeats=1)
            loop_timing = Timing(float((directory / "seconds").read_text()))
        shutil.rmtree(os.environ["AURICLE_CACHE"], ignore_errors=True)
        timing = time_auricle("synth", bank, "-o", next(directories), "--count", scenes, *SYNTH_OPTIONS, repeats=1)
        yield BenchmarkResult("`auricle synth`, empty cache", f"{scenes} scenes", timing, "scaper", command_timing)
        timing = time_call(lambda scenes=scenes: synth(bank, next(directories), scenes, settings=MIXER_SETTINGS))
        yield BenchmarkResult("`synth()`", f"{scenes} scenes", timing, "scaper's loop", loop_timing)


def benchmark_batch_loading(bank: Path, scenes: Path) -> Iterator[BenchmarkResult]:
    settings = DataSettings(strong=48, weak=0, unlabelled=0)
    files = list(audio.find_audio(scenes).values())[:48]
    read_timing = time_call(lambda: [audio.read_audio(file) for file in files])
    for name, directory in ("recordings", scenes), ("new scenes", bank):
        batches = Batches(open_corpus(directory, settings), settings)
        yield BenchmarkResult(
            "Loading a batch", f"48 {name}", time_call(partial(batches, 0)), "Reading 48 WAV files", read_timing
        )


def benchmark_check(*directories: Path) -> Iterator[BenchmarkResult]:
    for directory in directories:
        files = list(audio.find_audio(directory).values())
        read_timing = time_call(
            lambda files=files: all(audio.read_audio(file) is not None for file in files), repeats=1
        )
        size = f"{len(files)} files"
        yield BenchmarkResult(
            "`auricle data check`", size, time_auricle("data", "check", directory), "Reading them", read_timing
        )
        yield BenchmarkResult("`check()`", size, time_call(partial(check, directory)), "Reading them", read_timing)


def benchmark_fetch(scenes: Path, directories: Iterator[Path]) -> Iterator[BenchmarkResult]:
    shell_script = 'mkdir "$2" && cd "$2" && curl -sS -o a.tar.gz "$1" && md5sum a.tar.gz && tar xzf a.tar.gz'
    for files in (5, 300):
        with serve_archive(next(directories), sorted((scenes / "audio").iterdir())[:files]) as (server, url, megabytes):
            size, baseline = f"{megabytes:.0f} MB over loopback", "curl, md5sum and tar"
            baseline_timing = time_command("sh", "-c", shell_script, "sh", url, next(directories), repeats=1)
            timing = time_auricle("data", "fetch", "desed-eval", "-o", next(directories), "--server", server, repeats=1)
            yield BenchmarkResult("`auricle data fetch`", size, timing, baseline, baseline_timing)
            yield BenchmarkResult(
                "`fetch()`",
                size,
                time_call(lambda: fetch(["desed-eval"], next(directories), server)),
                baseline,
                baseline_timing,
            )


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def serve_archive(directory: Path, files: list[Path]) -> Iterator[tuple[str, str, float]]:
    """Serve the files as one Zenodo archive. Yield the server's URL, the archive's URL and its size in MB."""
    (download,) = DATA_SETS["desed-eval"]
    archive_name = f"records/{download.record}/files/{download.name}"
    for path in directory / archive_name, directory / f"api/records/{download.record}":
        path.parent.mkdir(parents=True)
    with tarfile.open(directory / archive_name, "w:gz", compresslevel=1) as archive:
        for file in files:
            archive.add(file, file.name)
    content = (directory / archive_name).read_bytes()
    metadata = {"key": download.name, "size": len(content), "checksum": hashlib.md5(content).hexdigest()}
    (directory / f"api/records/{download.record}").write_text(json.dumps({"files": [metadata]}))
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=directory)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        server_url = f"http://127.0.0.1:{server.server_port}"
        yield server_url, f"{server_url}/{archive_name}", len(content) / 1e6
        server.shutdown()


def benchmark_sweep(bank: Path, directories: Iterator[Path]) -> Iterator[BenchmarkResult]:
    run, medians = next(directories), (3, 7, 15, 25, 40, 50)
    sizes = ["data.strong=1", "data.weak=1", "data.scenes=1", "data.validation_scenes=50"]
    train("crnn", bank, run, ["training.steps=1", "training.ramp_steps=0", *sizes])
    single_timing = time_call(
        lambda: sweep(run, {"decoding.median_frames": medians[:1]}, bank, next(directories)), repeats=2
    )
    size, baseline, baseline_timing = (
        "6 medians, 50 clips",
        "6 times a sweep of one",
        Timing(len(medians) * single_timing.seconds),
    )
    timing = time_call(lambda: sweep(run, {"decoding.median_frames": medians}, bank, next(directories)), repeats=2)
    yield BenchmarkResult("`sweep()`", size, timing, baseline, baseline_timing)
    arguments = "--data", bank, "-o", next(directories)
    single_timing = time_auricle("sweep", run, "decoding.median_frames=3", *arguments, repeats=1)
    timing = time_auricle("sweep", run, f"decoding.median_frames={','.join(map(str, medians))}", *arguments, repeats=1)
    yield BenchmarkResult("`auricle sweep`", size, timing, baseline, Timing(len(medians) * single_timing.seconds))
