"""The timeline, the embedded audio, the spectrogram and the PNG image."""

import io
import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
import soundfile
from PIL import Image, ImageColor
from report_inputs import CLASSES, create_recording
from tone_model import generate_tones

import auricle
from auricle.core.classes import load_builtin_classes
from auricle.core.errors import InputError, UsageError
from auricle.core.events import Event, FrameScores
from auricle.report import Recording, write_report
from auricle.report.clips import BUDGET_SECONDS, ENCODER_DELAY_SECONDS, ClipCollector, select_seconds
from auricle.report.spectrogram import Spectrogram, compute_frequency_ticks
from auricle.report.timeline import PALETTE, build_timeline

THRESHOLDS = dict.fromkeys(CLASSES, 0.5)
START = datetime(2026, 1, 1, tzinfo=UTC)


def create_stub(seconds, *events, path=Path("missing.wav"), **fields):
    scores = FrameScores(CLASSES, np.arange(seconds + 1.0), np.zeros((seconds, 2)))
    return Recording(path.name, path, scores, events, **fields)


def list_start_seconds(recordings):
    tracks = build_timeline(recordings, THRESHOLDS, START).tracks
    return [track.start_time and (track.start_time - START).total_seconds() for track in tracks]


def find_color_columns(path, color):
    pixels = np.asarray(Image.open(path).convert("RGB"))
    return np.flatnonzero((pixels == ImageColor.getrgb(color)).all(axis=2).sum(axis=0) > 20)


def test_frequent_class_does_not_exhaust_audio_budget():
    water = [Event("Running_water", onset, onset + 8, 0.99) for onset in range(0, 20_000, 10)]
    recording = create_stub(8 * 3600, *water, Event("Dog", 25_000, 25_001, 0.51))
    mask = select_seconds(build_timeline([recording], THRESHOLDS))
    assert mask.sum() == BUDGET_SECONDS
    assert mask[24_999:25_002].all()


def test_clip_contains_only_event_audio_at_correct_time():
    audio = generate_tones(30, ("Speech", 2, 6), ("Dog", 20.5, 21), amplitude=0.02)
    collector = ClipCollector(
        build_timeline([create_stub(30, Event("Dog", 20.5, 21))], THRESHOLDS), ThreadPoolExecutor(1)
    )
    for start in range(0, len(audio), 7001):
        collector.add_block(start / 16_000, audio[start : start + 7001])
    [clip] = collector.finish_clips()
    assert (clip.audio_position, clip.duration) == (20, 2)
    tone_times = np.flatnonzero(abs(soundfile.read(io.BytesIO(clip.mp3))[0]) > 0.1) / 16_000 - ENCODER_DELAY_SECONDS
    assert tone_times[[0, -1]] == pytest.approx((0.5, 1), abs=0.02)


def test_coarse_spectrogram_shows_short_sound():
    audio, spectrogram = generate_tones(100, (1000, 61.2, 61.3), (100, 0, 100)), Spectrogram(100, max_columns=100)
    for start in range(0, len(audio), 50_001):
        spectrogram.add_block(start / 16_000, audio[start : start + 50_001])
    indices = spectrogram.compute_color_indices()
    assert indices.shape[1] == 100
    row = round((1 - compute_frequency_ticks()["1 kHz"]) * len(indices))
    assert np.flatnonzero(indices[row] > 200).tolist() == [61]


@pytest.mark.parametrize("suffix", [".wav", ".flac"])
def test_truncated_file_keeps_duration_from_header(tmp_path, suffix):
    soundfile.write(path := tmp_path / f"cut{suffix}", generate_tones(30), 16_000)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 3])
    recordings = [create_stub(7), create_stub(10, path=path, error="Truncated."), create_stub(9)]
    assert list_start_seconds(recordings) == [0, 7, 37]


@pytest.mark.parametrize(
    ("durations", "expected"), [((60, 60, 13), [0, 60, 120, 180]), ((60, 45, 13), [0, 60, None, None])]
)
def test_unreadable_file_has_common_duration_or_ends_clock(durations, expected):
    recordings = [create_stub(seconds) for seconds in durations]
    recordings.insert(1, Recording("b.wav", Path("b.wav"), None, [], error="Empty."))
    assert list_start_seconds(recordings) == expected


def test_start_times_order_recordings_and_keep_gaps():
    recordings = [create_stub(5), *(create_stub(90, start_time=START.replace(minute=minute)) for minute in (10, 0, 1))]
    tracks = build_timeline(recordings, THRESHOLDS).tracks
    assert [track.start_time and track.start_time.minute for track in tracks] == [0, 1, 10, None]
    assert [(track.position, track.audio_position) for track in tracks] == [(0, 0), (90, 90), (630, 180), (720, 270)]


def test_local_start_follows_end_of_daylight_saving():
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
            time.tzset()
            timeline = build_timeline([create_stub(3600)] * 3, THRESHOLDS, datetime(2026, 10, 25, 1, 30))
            assert np.diff([track.start_time.timestamp() for track in timeline.tracks]).tolist() == [3600, 3600]
            assert timeline.list_utc_offsets()[1:] == [(datetime(2026, 10, 25, 1, tzinfo=UTC).timestamp(), 3600)]
    finally:
        time.tzset()


@pytest.mark.parametrize("start", [None, datetime(2026, 12, 31, 23, 59, 55)])
def test_image_draws_events_at_their_times(tmp_path, tone_model, start):
    soundfile.write(path := tmp_path / "a.wav", generate_tones(10, ("Speech", 0, 10), ("Dog", 6, 8)), 16_000)
    detector = auricle.load(tone_model)
    recording = Recording(r"$\oops$ 犬" "\udcff", path, detector.scores(path), detector.detect(path))
    write_report(tmp_path / "a.png", [recording], dict.fromkeys(detector.classes, 0.5), start=start)
    speech, dog = (find_color_columns(tmp_path / "a.png", color) for color in PALETTE[:2])
    assert 10 * (dog[[0, -1]] - speech[0]) / np.ptp(speech) == pytest.approx([6, 8], abs=0.1)


@pytest.mark.parametrize("detections", [[], [("Dog", 2, 3, 0.9)]])
def test_image_of_36_classes_omits_lanes_without_events(tmp_path, detections):
    classes = tuple(load_builtin_classes())
    recording = create_recording(tmp_path / "a.wav", detections, classes=classes)
    write_report(tmp_path / "a.png", [recording, recording], dict.fromkeys(classes, 0.5))
    assert Image.open(tmp_path / "a.png").height < 600
    assert find_color_columns(tmp_path / "a.png", PALETTE[0]).any() == bool(detections)


def test_report_without_audio_raises_and_writes_no_file(tmp_path):
    with pytest.raises(InputError, match="no audio"):
        write_report(tmp_path / "a.html", [], {})
    assert not list(tmp_path.iterdir())


def test_report_replaces_only_another_report(tmp_path):
    recordings = [create_recording(tmp_path / "a.wav")]
    (path := tmp_path / "index.html").write_text("<!doctype html><title>Notes</title>")
    with pytest.raises(UsageError, match="not an auricle report"):
        write_report(path, recordings, THRESHOLDS)
    assert "Notes" in path.read_text()
    write_report(path, recordings, THRESHOLDS, overwrite=True)
    write_report(path, recordings * 2, THRESHOLDS)
    assert "2 recordings" in path.read_text("utf-8")


def test_detect_lists_files_in_natural_order_with_errors(tmp_path, tone_model):
    for name in ("rec10", "rec1", "rec3"):
        soundfile.write(tmp_path / f"{name}.wav", generate_tones(3, ("Dog", 1, 2)), 16_000)
    (tmp_path / "rec2.wav").touch()
    auricle.detect_files(tmp_path, models=[tone_model], report=tmp_path / "a.html", start=START, threads=1)
    data = re.search('type="application/json">(.*)</script>', (tmp_path / "a.html").read_text("utf-8"))[1]
    assert [
        (Path(track["name"]).stem, bool(track["error"]), track["startTime"] - START.timestamp())
        for track in json.loads(data)["tracks"]
    ] == [("rec1", False, 0), ("rec2", True, 3), ("rec3", False, 6), ("rec10", False, 9)]
