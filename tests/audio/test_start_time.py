import os
import struct
import time
from datetime import UTC, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from recordings import encode_tracks, save_audio

from auricle.audio.start_time import compute_clock_time, read_start_time

BERLIN = ZoneInfo("Europe/Berlin")
SAMPLES = np.zeros(48_000, np.float32)


def read_iso_start_time(path, timezone=BERLIN):
    start_time = read_start_time(Path(path), timezone)
    return start_time and start_time.isoformat()


@pytest.mark.parametrize(
    "name",
    [
        "20270301_221500.WAV",
        "S4A01234_20270301_221500.wav",
        "VID_20270301_221500_001.mp4",
        "Recording 2027-03-01 22-15-00.m4a",
        "2027_03_01_22_15_00.mp3",
        "2027-03-01 22.15.mp3",
        "20270301T2215.flac",
        "Screen Recording 2027-03-01 at 10.15.00\u202fPM.mov",
        "NVR_ch1_main_20270301221500_20270301223000.mp4",
        "20270301-221500-0100.mp4",
        "2027-03-01/22-15-00.mp4",
        "PXL_20270301_211500000.mp4",
        "20270301_211500Z.wav",
        "20270301_211500_UTC.wav",
        "2027-03-01T16:15:00-05:00.wav",
        "20270302_024500+0530.wav",
        "recordings/2027-03-01/21/porch/15.00.mp4",
    ],
)
def test_file_name_formats_give_the_same_time(name):
    assert read_iso_start_time(name) == "2027-03-01T22:15:00+01:00"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("25.03.2027 22.15.00.wav", "2027-03-25T22:15:00+01:00"),
        ("Front Door 3-25-2027, 9.15.00.mp4", "2027-03-25T09:15:00+01:00"),
        ("03-03-2027_221500.wav", "2027-03-03T22:15:00+01:00"),
        ("2027-07-01 at 12.05.00 AM.m4a", "2027-07-01T00:05:00+02:00"),
        ("20270328_023000.wav", "2027-03-28T03:30:00+02:00"),
    ],
)
def test_unambiguous_names_are_parsed(name, expected):
    assert read_iso_start_time(name) == expected


@pytest.mark.parametrize(
    "name",
    [
        "01-03-2027_221500.wav",
        "270301_221500.wav",
        "20270301_0001.wav",
        "2027-03-01.wav",
        "2027-03-01/000001.wav",
        "20271301_221500.wav",
        "20270301_251500.wav",
        "19700101_000000.WAV",
        "20000101_000512.WAV",
        "120270301221500.wav",
        "take.wav",
    ],
)
def test_ambiguous_or_invalid_names_give_no_time(name):
    assert read_iso_start_time(name) is None


@settings(max_examples=100, deadline=None, derandomize=True)
@given(
    timestamp=st.datetimes(datetime(2001, 1, 1), datetime(2099, 1, 1)),
    pattern=st.sampled_from(["%Y%m%d_%H%M%S", "cam2-%Y-%m-%d-%H-%M-%S", "%Y.%m.%d - %H.%M.%S", "%Y%m%d%H%M%S_7"]),
)
def test_formatted_names_round_trip(timestamp, pattern):
    expected = timestamp.replace(microsecond=0, tzinfo=UTC)
    assert read_start_time(Path(f"{timestamp:{pattern}}.wav"), UTC) == expected


@pytest.mark.parametrize("suffix", [".WAV", ".flac"])
@pytest.mark.parametrize(
    ("zone", "expected"), [("UTC", "23:15"), ("UTC+1", "22:15"), ("UTC+11", "12:15"), ("UTC+5:30", "17:45")]
)
def test_audiomoth_comment_overrides_the_local_reading_of_the_name(tmp_path, suffix, zone, expected):
    path = tmp_path / f"20270301_221500{suffix}"
    with soundfile.SoundFile(path, "w", 16_000, 1) as file:
        file.comment = f"Recorded at 22:15:00 01/03/2027 ({zone}) by AudioMoth 0123456789ABCDEF at medium gain."
        file.write(SAMPLES)
    assert read_iso_start_time(path) == f"2027-03-01T{expected}:00+01:00"


@pytest.mark.parametrize(
    ("name", "origination", "expected"),
    [
        ("ZOOM0001.WAV", b"2027-03-0122:15:00", "2027-03-01T22:15:00+01:00"),
        ("ZOOM0001.WAV", b"2027:03:0122.15.00", "2027-03-01T22:15:00+01:00"),
        ("20270401_080000.wav", b"2027-05-0122:15:00", "2027-04-01T08:00:00+02:00"),
        ("ZOOM0001.WAV", b"", None),
    ],
)
def test_bwf_origination_time_is_used_if_the_name_has_none(tmp_path, name, origination, expected):
    content = save_audio(tmp_path / name, SAMPLES).read_bytes()
    body = b"WAVEbext" + struct.pack("<I", 602) + (bytes(320) + origination).ljust(602, b"\0") + content[12:]
    (tmp_path / name).write_bytes(b"RIFF" + struct.pack("<I", len(body)) + body)
    assert read_iso_start_time(tmp_path / name) == expected


@pytest.mark.parametrize(
    ("name", "tags", "expected"),
    [
        ("a.m4a", {"creation_time": "2027-03-01T21:15:00Z"}, "2027-03-01T22:15:00+01:00"),
        ("a.mkv", {"creation_time": "2027-03-01T21:15:00Z"}, "2027-03-01T22:15:00+01:00"),
        (
            "a.mov",
            {"creation_time": "2027-04-01T10:00:00Z", "com.apple.quicktime.creationdate": "2027-03-01T16:15:00-0500"},
            "2027-03-01T22:15:00+01:00",
        ),
        ("a.mp4", {"creation_time": "2027-03-01T21:15:03Z", "com.android.version": "15"}, "2027-03-01T22:15:00+01:00"),
        ("a.m4a", {"date": "2027"}, None),
        ("a.m4a", {}, None),
    ],
)
def test_container_metadata_gives_the_start(tmp_path, name, tags, expected):
    assert read_iso_start_time(encode_tracks(tmp_path / name, [SAMPLES], tags=tags)) == expected


@pytest.mark.parametrize(
    ("modification_time", "expected"),
    [
        ("2027-10-31T00:30:03Z", "2027-10-31T02:30:00+02:00"),
        ("2027-10-31T01:30:03Z", "2027-10-31T02:30:00+01:00"),
        ("2027-11-05T12:00:00Z", None),
    ],
)
def test_repeated_hour_is_resolved_by_the_modification_time(tmp_path, caplog, modification_time, expected):
    path = save_audio(tmp_path / "20271031_023000.wav", SAMPLES)
    os.utime(path, (datetime.fromisoformat(modification_time).timestamp(),) * 2)
    assert read_iso_start_time(path) == expected
    assert ("ambiguous" in caplog.text) == (expected is None)


def test_unreadable_file_has_the_time_of_its_name(tmp_path):
    (tmp_path / "20270301_221500.wav").write_text("not audio")
    assert read_iso_start_time(tmp_path / "20270301_221500.wav") == "2027-03-01T22:15:00+01:00"


@pytest.mark.skipif(not hasattr(time, "tzset"), reason="time.tzset is unavailable")
def test_default_timezone_is_the_system_timezone(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "America/New_York")
        time.tzset()
        names = ["20270101_120000.wav", "20270701_120000.wav", "20270314_023000.wav", "20271107_013000.wav"]
        start_times = [read_iso_start_time(name, None) for name in names]
    time.tzset()
    assert start_times == ["2027-01-01T12:00:00-05:00", "2027-07-01T12:00:00-04:00", "2027-03-14T03:30:00-04:00", None]


@pytest.mark.parametrize(
    ("name", "expected"),
    [("20270328_013000.wav", "2027-03-28T04:30:00+02:00"), ("20271031_013000.wav", "2027-10-31T02:30:00+01:00")],
)
def test_clock_time_follows_daylight_saving_transitions(name, expected):
    assert compute_clock_time(read_start_time(Path(name), BERLIN), 7200, BERLIN).isoformat() == expected
