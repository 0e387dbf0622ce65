"""The service: 16 live streams, queries on a large history, memory over a long run, and kills at random moments.

The default sizes are reduced. BENCH_FULL=1 selects 5 million events, a week of audio and 100 kills.
"""

import json
import os
import random
import signal
import socketserver
import sqlite3
import struct
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import date, timedelta
from itertools import cycle
from pathlib import Path

import httpx
import numpy as np
import soundfile

from auricle import audio
from auricle.audio.features import SAMPLE_RATE
from auricle.core.classes import load_builtin_classes
from auricle.serve.database import Database
from auricle.serve.hours import DAY_MS, Hours
from auricle.serve.totals import Totals
from benchmarks.harness import EXAMPLE_PATH, BenchmarkResult, Timing

IS_FULL = bool(os.environ.get("BENCH_FULL"))
EVENT_COUNT, AUDIO_HOURS, KILL_COUNT, STREAM_SECONDS = (5_000_000, 168, 100, 60) if IS_FULL else (100_000, 0.5, 4, 12)
STREAM_COUNT = 16
MODEL = os.environ.get("BENCH_MODEL", "default")
WAV_HEADER = (
    b"RIFF\xff\xff\xff\xffWAVEfmt " + struct.pack("<IHHIIHH", 16, 1, 1, 16000, 32000, 2, 16) + b"data\xff\xff\xff\xff"
)
# The recordings are complete, so waiting for them to settle would only lengthen each restart.
LAUNCHER = "from auricle.serve.runners import directory as d; d.SETTLE_SECONDS = 0; import auricle.cli as c; c.main()"


def run_benchmarks(work_directory: Path) -> Iterator[BenchmarkResult]:
    for measure in measure_streams, measure_queries, measure_long_run, measure_kills:
        yield measure(work_directory / measure.__name__)


def measure_streams(directory: Path) -> BenchmarkResult:
    with serve_streams() as url:
        sources = {f"room {index}": url for index in range(STREAM_COUNT)}
        with run_service(directory, sources) as (process, client):
            while set(client.get("/healthz").json()["sources"].values()) != {"online"}:
                time.sleep(0.2)
            time.sleep(3)
            start, start_cpu = time.monotonic(), read_cpu_seconds(client)
            while time.monotonic() - start < STREAM_SECONDS:
                client.get("/api/status")  # As an open page does.
                time.sleep(2)
            seconds, cpu_seconds = time.monotonic() - start, read_cpu_seconds(client) - start_cpu
            timing = Timing(cpu_seconds, cpu_seconds, read_megabytes(process, "VmHWM"))
            outage_count = len(client.get("/api/outages").json())
    description = f"{seconds:.0f} s: {cpu_seconds / seconds:.0%} of a core, {outage_count} outages"
    return BenchmarkResult(f"serve, {STREAM_COUNT} live streams (CPU time)", description, timing)


def measure_queries(directory: Path) -> BenchmarkResult:
    """The history has the density of 5 million events a year. The worst case: rooms and classes are uniform."""
    last_day = date(2027, 12, 31)
    day, month = (f"start={last_day - timedelta(days=days)}&end={last_day}" for days in (1, 31))
    queries = [f"events?{query}" for query in ("limit=1000", "pinned=true", "verdict=wrong", "has_clip=true")]
    queries += ["status", "source-names", "threshold-preview?label=Dog&threshold=0.7", "outages", f"outages?{day}"]
    for selection in "", "source=room 3", "label=Dog", "source=room 3&label=Dog", "source=none&label=Dog&has_clip=true":
        queries += [f"{path}&{selection}" for path in ("events?", f"events?{day}", f"timeline?{day}", "totals?")]
        queries.append(f"totals?period=night&by_label=true&{month}&{selection}")
    create_history(directory, Hours().get_bounds(last_day)[0])
    with run_service(directory, {"none": str(directory / "absent")}) as (process, client):
        durations = {}
        for query in queries:
            repeats = []
            for event_id in range(EVENT_COUNT - 3, EVENT_COUNT):  # A change makes the latest totals stale.
                client.patch(f"/api/events/{event_id}", json={"verdict": "right"}).raise_for_status()
                start_cpu, reply = read_cpu_seconds(client), client.get(f"/api/{query}").raise_for_status()
                repeats.append((reply.elapsed.total_seconds(), read_cpu_seconds(client) - start_cpu))
            durations[query] = min(repeats)
        slowest = max(durations, key=durations.__getitem__)
        timing = Timing(*durations[slowest], read_megabytes(process, "VmHWM"))
    description = f"{EVENT_COUNT:,} events; the slowest of {len(queries)} is {slowest.partition('?')[0]}"
    return BenchmarkResult("serve, history query over HTTP", description, timing)


def measure_long_run(directory: Path) -> BenchmarkResult:
    """Pipe audio through the service as fast as it reads, with clips on, retention at work and the page polling."""
    minute, start, megabytes = create_pcm_minute(), time.monotonic(), []
    settings = "clips = true\nretention.clip_megabytes = 20\nstep = 4"  # A long step shortens the run.
    with run_service(directory, {"hall": "-"}, settings) as (process, client):
        assert process.stdin
        process.stdin.write(WAV_HEADER)
        for _ in range(round(60 * AUDIO_HOURS)):
            process.stdin.write(minute)
            for path in "status", "events", "totals":
                client.get(f"/api/{path}").raise_for_status()
            megabytes.append(read_megabytes(process, "VmRSS"))
        process.stdin.close()
        event_count = sum(total["count"] for total in client.get("/api/totals").json())
    second, last = (np.median(part) for part in np.array_split(megabytes, 7)[1::5])
    description = (
        f"{AUDIO_HOURS} h, {event_count:,} events: {second:.0f} MB in the second seventh, {last:.0f} MB in the last"
    )
    return BenchmarkResult("serve, long run", description, Timing(time.monotonic() - start, None, max(megabytes)))


def measure_kills(directory: Path) -> BenchmarkResult:
    """Kill the service while it stores a stream and new recordings. Compare with its replies and an undisturbed run."""
    recordings, rng, start = directory / "recordings", random.Random(0), time.monotonic()
    recordings.mkdir(parents=True)
    samples, settings, reported = (
        audio.read_audio(EXAMPLE_PATH)[: 10 * SAMPLE_RATE],
        "clips.enabled = true\nclips.with_speech = true",
        set(),
    )
    with serve_streams(speed=20) as url:
        for kill_index in range(KILL_COUNT):
            for minute in range(8):
                name = f"{date(2026, 1, 1) + timedelta(days=kill_index):%Y%m%d}_12{minute:02}00.wav"
                soundfile.write(recordings / name, samples, SAMPLE_RATE)
            with run_service(directory / "killed", {"files": str(recordings), "live": url}, settings) as (
                process,
                client,
            ):
                threading.Timer(rng.uniform(0, 1.5), process.kill).start()
                with suppress(httpx.TransportError):
                    while True:
                        reported |= {
                            (event["id"], event["start"]) for event in client.get("/api/events").json()["events"]
                        }
                        time.sleep(0.02)
    stored, expected = (finish_recordings(directory / name, recordings, settings) for name in ("killed", "undisturbed"))
    keys = [(event["source"], event["label"], event["start"]) for event in stored if event["source"] == "files"]
    expected_keys = {(event["source"], event["label"], event["start"]) for event in expected}
    lost_count = len(reported - {(event["id"], event["start"]) for event in stored}) + len(expected_keys - set(keys))
    doubled_count = len(keys) - len(expected_keys & set(keys))
    orphan_count = len(list((directory / "killed/clips").iterdir())) - sum(bool(event["clip_url"]) for event in stored)
    description = f"{len(stored):,} events: {lost_count} lost, {doubled_count} doubled, {orphan_count} orphaned clips"
    return BenchmarkResult(f"serve, {KILL_COUNT} kills", description, Timing(time.monotonic() - start))


def finish_recordings(directory: Path, recordings: Path, settings: str) -> list[dict]:
    """Run the service until it has processed `recordings`, and return all stored events."""
    with (
        run_service(directory, {"files": str(recordings)}, settings) as (_, client),
        closing(sqlite3.connect(directory / "history.sqlite")) as connection,
    ):
        while connection.execute("SELECT count(*) FROM seen_files").fetchone()[0] < len(list(recordings.iterdir())):
            time.sleep(0.1)
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        events, cursor = [], ""
        while cursor is not None:
            page = client.get("/api/events", params={"cursor": cursor, "limit": 1000}).json()
            events, cursor = events + page["events"], page["next_cursor"]
    return events


def create_history(directory: Path, end_ms: int) -> None:
    """Insert in bulk, without the indexes and triggers, and then restore those and the derived tables."""
    directory.mkdir(parents=True)
    with closing(Database(directory / "history.sqlite")) as database:
        query = "SELECT type, name, sql FROM sqlite_master WHERE tbl_name = 'events' AND type != 'table'"
        schema, labels = database.read_rows(query), list(load_builtin_classes())
        for kind, name, _ in schema:
            database.write_rows(f"DROP {kind} {name}")
        step_ms, rng = 365 * DAY_MS // 5_000_000, np.random.default_rng(0)
        choices = zip(
            *(rng.integers(count, size=EVENT_COUNT).tolist() for count in (STREAM_COUNT, len(labels), 500)), strict=True
        )
        starts = range(end_ms - EVENT_COUNT * step_ms, end_ms, step_ms)
        with database.begin_transaction() as connection:
            connection.executemany(
                """INSERT INTO events (source, label, detected_label, start_ms, end_ms, score, level_dbfs)
                VALUES ('room ' || ?1, ?2, ?2, ?3, ?3 + 2000, ?4 / 1e3, -30)""",
                (
                    (room, labels[label], start, 500 + score)
                    for start, (room, label, score) in zip(starts, choices, strict=True)
                ),
            )
            connection.execute("UPDATE events SET is_pinned = 1, verdict = 'wrong' WHERE id % 5000 = 0")
            clip_values = [time.time() * 1000, EVENT_COUNT - 15_000]
            connection.execute(
                "UPDATE events SET clip_name = id, clip_bytes = 128000, clip_saved_ms = ? WHERE id > ?", clip_values
            )
            connection.execute(
                "INSERT INTO outages SELECT source, start_ms, end_ms, 'stall' FROM events WHERE id % 100 = 0"
            )
            connection.execute(
                "INSERT INTO score_counts SELECT label, score, verdict NOT NULL, count(*) FROM events GROUP BY 1, 2, 3"
            )
            for *_, statement in schema:
                connection.execute(statement)
        Totals(database, Hours.parse_range("22-7")).refresh_cache()


def create_pcm_minute() -> bytes:
    """A busy minute: the example recording, and then faint noise."""
    samples = np.random.default_rng(0).normal(0, 1e-3, 60 * SAMPLE_RATE)
    example = audio.read_audio(EXAMPLE_PATH)[: 20 * SAMPLE_RATE]
    samples[: len(example)] += example
    return (samples.clip(-1, 1) * 32767).astype("<i2").tobytes()


@contextmanager
def serve_streams(speed: float = 1) -> Iterator[str]:
    """Yield a loopback URL at which each client gets endless WAV, from a random position, in blocks of 0.1 s."""
    minute, block_size = create_pcm_minute(), SAMPLE_RATE // 10 * 2

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            offsets, shift, start = range(0, len(minute), block_size), random.randrange(600), time.monotonic()
            with suppress(OSError):
                self.request.sendall(b"HTTP/1.0 200 OK\r\n\r\n" + WAV_HEADER)
                for index, offset in enumerate(cycle([*offsets[shift:], *offsets[:shift]])):
                    time.sleep(max(start + index / 10 / speed - time.monotonic(), 0))
                    self.request.sendall(minute[offset : offset + block_size])

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler, bind_and_activate=False) as server:
        server.request_queue_size = STREAM_COUNT
        server.server_bind()
        server.server_activate()
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


@contextmanager
def run_service(
    directory: Path, sources: dict[str, str], settings: str = ""
) -> Iterator[tuple[subprocess.Popen, httpx.Client]]:
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "config.toml").write_text(f"data = '.'\nport = 0\nmodel = {json.dumps(MODEL)}\n{settings}\n")
    command = [sys.executable, "-c", LAUNCHER, "serve", directory / "config.toml"]
    command += [f"--source={name}={source}" for name, source in sources.items()]
    environment = os.environ | {"AURICLE_TOKEN": "benchmark", "no_proxy": "127.0.0.1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=environment, **pipes) as process:
        try:
            url, headers = process.stdout.readline().decode().strip(), {"Authorization": "Bearer benchmark"}
            with httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=60) as client:
                yield process, client
        finally:
            process.send_signal(signal.SIGTERM)


def read_cpu_seconds(client: httpx.Client) -> float:
    return float(client.get("/metrics").text.rpartition("process_cpu_seconds_total ")[2])


def read_megabytes(process: subprocess.Popen, key: str) -> float:
    return int(Path(f"/proc/{process.pid}/status").read_text().partition(f"{key}:")[2].split()[0]) / 1024
