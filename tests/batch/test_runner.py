import os
import signal
import subprocess
import sys
import threading
import tracemalloc
from contextlib import ExitStack

import numpy as np
import pytest
from recordings import encode_audio, save_audio
from tone_model import PITCHES, generate_tones

import auricle
from auricle import InputError
from auricle.audio import discovery
from auricle.batch import tasks
from auricle.core.parallel import map_in_threads

FILE_COUNT = 200


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    directory = tmp_path_factory.mktemp("archive")
    for n in range(FILE_COUNT):
        save_audio(
            directory / f"{n // 100}/{n:03}.wav", generate_tones(1.5, (list(PITCHES)[n % 4], n / FILE_COUNT, 1.4))
        )
    return directory


@pytest.fixture(scope="module")
def expected_files(archive, tone_model, tmp_path_factory):
    directory = tmp_path_factory.mktemp("expected")
    run_detection(archive, tone_model, directory, threads=1)
    return read_tree(directory)


def run_detection(archive, model, output_directory, **options):
    return auricle.detect_files(
        archive, models=[model], output=output_directory / "events.csv", scores=output_directory / "scores", **options
    )


def read_tree(directory):
    """Hidden files and directories are included, to detect temporary files."""
    return {path.relative_to(directory): path.is_file() and path.read_bytes() for path in directory.rglob("*")}


def interrupt_after(fraction):
    def report_progress(done, total):
        if done > fraction * total:
            raise KeyboardInterrupt

    return report_progress


def test_local_pool_matches_single_process(archive, tone_model, expected_files, tmp_path):
    fractions = []
    results = run_detection(
        archive, tone_model, tmp_path, threads=2, progress=lambda done, total: fractions.append(done / total)
    )
    assert read_tree(tmp_path) == expected_files
    assert [result.events[0].label for result in results] == list(PITCHES) * (FILE_COUNT // 4)
    assert fractions == sorted(fractions)
    assert fractions[-1] == 1


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
def test_interrupted_run_resumes(archive, tone_model, expected_files, tmp_path, cli, signal_number):
    arguments = [
        "detect",
        archive,
        "--model",
        tone_model,
        "-o",
        tmp_path / "events.csv",
        "--scores",
        tmp_path / "scores",
    ]
    # Raise the signal just before the 51st score file is renamed.
    script = f"""
import os, signal, sys, auricle.cli
signal.signal(signal.SIGINT, signal.default_int_handler)
def raise_signal_on_rename(event, details):
    if event == "os.rename" and str(details[1]).endswith("050.tsv"):
        signal.raise_signal({signal_number})
sys.addaudithook(raise_signal_on_rename)
sys.exit(auricle.cli.main())"""
    first = subprocess.run([sys.executable, "-c", script, *arguments, "--threads", "1"], capture_output=True, text=True)
    if signal_number == signal.SIGKILL:
        assert (first.returncode, first.stderr) == (-signal_number, "")
    else:
        assert (first.returncode, first.stderr) == (128 + signal_number, "Interrupted.\n")
        assert not list(tmp_path.rglob("*.partial"))
    assert not (tmp_path / "events.csv").exists()
    finished = {path: path.stat().st_ino for path in tmp_path.rglob("*.tsv")}
    assert all(path.read_bytes() == expected_files[path.relative_to(tmp_path)] for path in finished)

    second = cli(*arguments, "--threads", 1)
    assert (second.status, second.err) == (0, "Resuming: 50 of 200 files are complete.\n")
    assert all(path.stat().st_ino == inode for path, inode in finished.items())
    assert read_tree(tmp_path) == expected_files


def test_workers_exit_when_parent_is_killed(archive, tone_model):
    script = "import auricle, signal, sys; auricle.detect_files(sys.argv[1], models=sys.argv[2:], threads=2, "
    script += "progress=lambda *_: signal.raise_signal(signal.SIGKILL))"
    # The pipes close only when the last process that holds them has exited.
    killed = subprocess.run([sys.executable, "-c", script, archive, tone_model], capture_output=True, timeout=120)
    assert killed.returncode == -signal.SIGKILL


def test_resume_discards_invalid_journal_entries(tone_model, tmp_path, caplog):
    paths = [save_audio(tmp_path / f"in/{n}.wav", generate_tones(1, ("Dog", 0, 1))) for n in range(5)]
    output_directory = tmp_path / "out"
    with pytest.raises(KeyboardInterrupt):
        run_detection(paths, tone_model, output_directory, progress=interrupt_after(0.9))
    (journal,) = output_directory.glob(".*/events.jsonl")
    os.truncate(journal, journal.stat().st_size - 10)
    save_audio(paths[0], generate_tones(2, ("Cat", 0, 1)))
    (output_directory / "scores/1.tsv").unlink()

    assert not any(result.events for result in run_detection(paths, tone_model, tmp_path / "other", threshold=1))
    with caplog.at_level("INFO"):
        results = run_detection(paths, tone_model, output_directory)
    assert caplog.messages == ["Resuming: 1 of 5 files are complete."]
    assert [result.events[0].label for result in results] == ["Cat", "Dog", "Dog", "Dog", "Dog"]
    assert len(list(output_directory.glob("scores/*"))) == 5


def test_changed_options_ignore_journal(tone_model, tmp_path):
    paths = [save_audio(tmp_path / f"in/{n}.wav", generate_tones(1, ("Dog", 0, 1))) for n in range(3)]
    with pytest.raises(KeyboardInterrupt):
        auricle.detect_files(paths, models=[tone_model], progress=interrupt_after(0.9))
    assert not any(result.events for result in auricle.detect_files(paths, models=[tone_model], threshold=1))


def test_cluster_with_killed_worker_matches_single_process(archive, tone_model, expected_files, tmp_path):
    distributed = pytest.importorskip("distributed")
    output_directory = tmp_path / "out"
    with ExitStack() as stack:
        cluster = stack.enter_context(
            distributed.LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0", silence_logs=50)
        )
        command = [sys.executable, "-m", "dask", "worker", cluster.scheduler_address, "--host", "127.0.0.1"]
        command += ["--nthreads", "1", "--no-nanny", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        workers = [stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL)) for _ in range(2)]
        for worker in workers:
            stack.callback(worker.kill)
        cluster.wait_for_workers(2, timeout=120)
        # A stopped worker keeps its assigned tasks, so it has some when it is killed.
        workers[0].send_signal(signal.SIGSTOP)
        run_detection(
            archive,
            tone_model,
            output_directory,
            cluster=cluster.scheduler_address,
            progress=lambda *_: workers[0].kill(),
        )
        assert len(cluster.scheduler.workers) == 1
    assert read_tree(output_directory) == expected_files


def test_decoding_thread_changes_no_result(tone_model, tmp_path, monkeypatch):
    monkeypatch.setattr(tasks, "MIN_PREFETCH_BYTES", 0)
    path = encode_audio(tmp_path / "a.mp3", "mp3", generate_tones(50, ("Dog", 1, 2), ("Cat", 45, 50)), 16_000)
    results = [run_detection(path, tone_model, tmp_path / str(threads), threads=threads) for threads in (1, 2)]
    assert results[0] == results[1]
    assert len(results[0][0].events) == 2
    assert read_tree(tmp_path / "1") == read_tree(tmp_path / "2")


def test_closed_thread_map_stops_running_calls():
    stop, outcomes = threading.Event(), []
    barrier = threading.Barrier(2)

    def wait_for_stop(index):
        barrier.wait()
        outcomes.append(stop.wait(timeout=60 * index))

    results = map_in_threads(wait_for_stop, range(2), 2, stop)
    next(results)
    results.close()
    assert outcomes == [False, True]


def test_file_count_above_limit_is_rejected(archive, monkeypatch):
    monkeypatch.setattr(discovery, "MAX_FILES", FILE_COUNT - 1)
    with pytest.raises(InputError, match="limit of 199 recordings"):
        discovery.find_audio(archive)


def test_peak_memory_is_independent_of_duration(tone_model, tmp_path):
    def measure_peak_memory(minutes):
        path = save_audio(tmp_path / "long.wav", np.tile(np.int16(generate_tones(60, ("Dog", 1, 2)) * 2**15), minutes))
        tracemalloc.start()
        (result,) = run_detection(path, tone_model, tmp_path, threads=1)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert len(result.events) == minutes
        return peak_bytes

    assert measure_peak_memory(40) < measure_peak_memory(20) + 300_000
