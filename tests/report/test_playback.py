"""Compares the audio that a browser sends to its output device with the audio of the clicked event."""

import subprocess
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import groupby

import numpy as np
import pytest
import soundfile
from browser import SAMPLE_RATE, record_output, run_in_all_browsers
from report_inputs import CLASSES, create_recording

from auricle.report import clips
from auricle.report.timeline import build_timeline

SLOT_SECONDS = 0.5
SLOT_COUNT = 97
BASE_HZ, SPACING_HZ = 400, 31.25
WINDOW_SAMPLES = 1024
LONG_SECONDS = 300
LATE_EVENT = ("Dog", 260, 261, 0.9)
SHORT_SECONDS = 25
EARLY_EVENT = ("Dog", 22, 23, 0.9)


def generate_time_code(seconds):
    """A tone whose frequency identifies each half second. Intermittent noise makes an encoder's bit rate vary."""
    slots = np.arange(round(seconds / SLOT_SECONDS))
    times = np.arange(round(SLOT_SECONDS * SAMPLE_RATE)) / SAMPLE_RATE
    table = 0.3 * np.sin(2 * np.pi * (BASE_HZ + SPACING_HZ * np.arange(SLOT_COUNT))[:, None] * times)
    audio = table.astype(np.float32)[slots % SLOT_COUNT]
    audio[slots % 41 < 9] += np.random.default_rng(0).normal(0, 0.03, len(times))
    return audio.ravel()


def decode_time_code(samples):
    """The sequence of slots in `samples`, without those under 0.13 s."""
    windows = samples[: len(samples) // WINDOW_SAMPLES * WINDOW_SAMPLES].reshape(-1, WINDOW_SAMPLES)
    spectra = abs(np.fft.rfft(windows[windows.std(axis=1) > 0.05] * np.hanning(WINDOW_SAMPLES), SAMPLE_RATE))
    slots = np.round((spectra.argmax(axis=1) - BASE_HZ) / SPACING_HZ).astype(int).tolist()
    return [slot for slot, _ in groupby(slot for slot, run in groupby(slots) if len(list(run)) >= 2)]


def write_time_code(path, seconds):
    command = ["ffmpeg", "-v", "error", "-f", "f32le", "-ar", str(SAMPLE_RATE), "-i", "-"]
    subprocess.run([*command, path], input=generate_time_code(seconds).tobytes(), check=True)
    return path


@pytest.fixture(scope="session")
def long_recording(tmp_path_factory):
    soundfile.write(path := tmp_path_factory.mktemp("audio") / "a.wav", generate_time_code(LONG_SECONDS), SAMPLE_RATE)
    return path


@pytest.fixture
def assert_plays_event(audio_server):
    def click_and_compare(page, detection):
        """Click the last event in the table. Its audio must play in full, with at most one more slot on each side."""

        def play_event():
            page.click_element("#events tbody tr:last-child")
            page.wait_for_text("#play", "Play")

        played = decode_time_code(record_output(audio_server, play_event))
        assert not page.get_texts("#status.error")
        _, onset, offset, _ = detection
        expected = [slot % SLOT_COUNT for slot in range(int(onset / SLOT_SECONDS) - 1, int(offset / SLOT_SECONDS) + 1)]
        assert played in (expected, expected[1:], expected[:-1], expected[1:-1])

    return click_and_compare


@pytest.fixture
def disable_embedding(monkeypatch):
    monkeypatch.setattr(clips, "BUDGET_SECONDS", 0)


@contextmanager
def serve_without_ranges(directory):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=directory)) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@run_in_all_browsers
def test_event_at_end_of_long_clip_plays_from_server(open_report, assert_plays_event, tmp_path, long_recording):
    recording = create_recording(long_recording, [("Running_water", 0, 260, 0.9), LATE_EVENT], LONG_SECONDS)
    with serve_without_ranges(tmp_path) as base_url:
        assert_plays_event(open_report([recording], base_url=base_url), LATE_EVENT)


@pytest.mark.usefixtures("disable_embedding")
@pytest.mark.parametrize("suffix", [".mp3", ".flac"])
def test_unseekable_format_is_embedded_beyond_budget(tmp_path, suffix):
    recording = create_recording(tmp_path / f"a{suffix}", [EARLY_EVENT], SHORT_SECONDS)
    mask = clips.select_seconds(build_timeline([recording], dict.fromkeys(CLASSES, 0.5)))
    assert np.flatnonzero(mask).tolist() == [21, 22, 23]


@run_in_all_browsers
@pytest.mark.usefixtures("disable_embedding")
@pytest.mark.parametrize("suffix", [".m4a", ".ogg"])
def test_event_beyond_budget_plays_from_recording(open_report, assert_plays_event, tmp_path, suffix):
    path = write_time_code(tmp_path / f"50% #1?{suffix}", SHORT_SECONDS)
    assert_plays_event(open_report([create_recording(path, [EARLY_EVENT], SHORT_SECONDS)]), EARLY_EVENT)


@run_in_all_browsers
@pytest.mark.usefixtures("disable_embedding")
def test_recording_plays_from_server_without_range_requests(open_report, assert_plays_event, tmp_path, long_recording):
    (path := tmp_path / "long.wav").hardlink_to(long_recording)
    with serve_without_ranges(tmp_path) as base_url:
        page = open_report([create_recording(path, [LATE_EVENT], LONG_SECONDS)], base_url=base_url)
        assert_plays_event(page, LATE_EVENT)


def test_playback_continues_from_clip_into_recording(open_report, assert_plays_event, tmp_path, monkeypatch):
    monkeypatch.setattr(clips, "BUDGET_SECONDS", 2)
    detection = ("Dog", 5, 7, 0.9)
    recordings = [
        create_recording(tmp_path / "silence.wav", [], 3),
        create_recording(write_time_code(tmp_path / "a.wav", 10), [detection], 10),
    ]
    assert_plays_event(open_report(recordings), detection)


@pytest.mark.usefixtures("disable_embedding")
def test_missing_recording_shows_error_in_viewport(open_report, tmp_path):
    page = open_report([create_recording(path := tmp_path / "a.wav")], width=360)
    path.unlink()
    page.click_element("#events tbody tr:last-child")
    page.wait_for_text("#status", "a.wav has moved")
    assert 0 < page.get_bounds("#status")["y"] < 900
    assert page.get_texts("#play") == ["Play"]


@pytest.mark.usefixtures("disable_embedding")
def test_unseekable_audio_that_is_not_embedded_shows_error(open_report, tmp_path):
    page = open_report([create_recording(write_time_code(tmp_path / "a.mp3", 30), [], 30)])
    page.press_keys(" ")
    page.wait_for_text("#status", "cannot seek exactly in a.mp3")
