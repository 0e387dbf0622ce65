import csv
import io
import json
import os
import time
from datetime import datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
import soundfile
from recordings import assert_events_match, encode_tracks, save_audio
from tone_model import generate_tones

import auricle
from auricle.batch.tasks import detect_recording
from auricle.detection.clips import ClipRecorder

BARK = generate_tones(4, ("Dog", 1.024, 2.048))
BARK_DBFS = -17.0  # A sine with an amplitude of 0.2.


@pytest.fixture(autouse=True)
def set_directory_and_time_zone(tmp_path):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path)
        patch.setenv("TZ", "Europe/Berlin")
        time.tzset()
        yield
    time.tzset()


@pytest.fixture
def detect_rows(cli, tone_model):
    def run_detect(*arguments, status=0):
        result = cli("detect", "--model", tone_model, "--format", "csv", *arguments)
        assert result.status == status, result.err
        return list(csv.DictReader(io.StringIO(result.out)))

    return run_detect


def save_barks(*names):
    return [save_audio(Path("in", name), BARK) for name in names]


def list_times(rows):
    """Drop the milliseconds, which depend on the frame grid."""
    return [row["time"] and datetime.fromisoformat(row["time"]).isoformat(timespec="seconds") for row in rows]


def test_times_come_from_names_and_metadata(detect_rows):
    save_barks("20270301_221500.WAV", "20270302_031000.flac", "undated 01-03-2027 22.15.00.wav")
    encode_tracks(Path("in/memo.m4a"), [BARK], tags={"creation_time": "2027-07-01T10:00:00.200000Z"})
    assert list_times(detect_rows("in")) == [
        "2027-03-01T22:15:01+01:00",
        "2027-03-02T03:10:01+01:00",
        "2027-07-01T12:00:01+02:00",
        "",
    ]


def test_times_follow_daylight_saving_inside_recording(detect_rows):
    save_audio(Path("20270328_015957.wav"), generate_tones(6, ("Dog", 1.2, 2), ("Dog", 4.2, 5)))
    assert list_times(detect_rows(".")) == ["2027-03-28T01:59:58+01:00", "2027-03-28T03:00:01+02:00"]


@pytest.mark.parametrize(
    ("names", "expected_times"),
    [
        (["rec1.wav", "rec2.wav", "rec10.wav"], ["22:00:01", "22:00:05", "22:00:09"]),
        (["20200101_000000.wav", "20200101_010000.wav"], ["22:00:01", "23:00:01"]),
        (["2020-01-01 01.00.00.wav", "20200101_000000.wav"], ["23:00:01", "22:00:01"]),
        (["20200101_000000_part1.wav", "20200101_000000_part2.wav"], ["22:00:01", "22:00:05"]),
        (["1.wav", "20270301_230000.wav", "x.wav"], ["22:00:01", "23:00:01", "23:00:05"]),
    ],
)
def test_start_option_chains_undated_files_and_shifts_dated_ones(detect_rows, names, expected_times):
    save_barks(*names)
    rows = detect_rows("in", "--start", "2027-03-01 22:00")
    assert [row["filename"] for row in rows] == names
    assert list_times(rows) == [f"2027-03-01T{clock_time}+01:00" for clock_time in expected_times]


def test_truncated_file_shifts_no_later_time(detect_rows):
    first_path, _ = save_barks("1.wav", "2.wav")
    os.truncate(first_path, 80_000)
    rows = detect_rows("in", "--start", "2027-03-01 22:00", status=1)
    assert list_times(rows) == ["2027-03-01T22:00:01+01:00", "2027-03-01T22:00:05+01:00"]


def test_times_are_in_the_zone_of_start(tone_model):
    start = datetime(2027, 3, 14, 1, 59, 57, tzinfo=ZoneInfo("America/New_York"))
    results = auricle.detect_files(save_barks("1.wav", "2.wav"), models=[tone_model], start=start)
    assert [f"{result.records[0].start_time:%H:%M:%S%z}" for result in results] == ["01:59:58-0500", "03:00:02-0400"]


def test_json_and_csv_have_levels_and_dcase_table_has_four_columns(cli, detect_rows, tone_model):
    save_barks("20270301_221500.wav", "undated.wav")
    dated, undated = json.loads(cli("detect", "in", "--model", tone_model, "--format", "json").out)
    (row, _), (event,) = detect_rows("in"), dated["events"]
    assert (event["time"], event["level_dbfs"]) == (row["time"], float(row["level_dbfs"]))
    assert event["level_dbfs"] == BARK_DBFS
    assert datetime.fromisoformat(event["time"]) - datetime.fromisoformat(dated["start_time"]) == timedelta(
        seconds=event["onset"]
    )
    assert list(undated["events"][0]) == ["label", "onset", "offset", "score", "level_dbfs"]
    assert "time" not in detect_rows("in/undated.wav")[0]
    assert {line.count("\t") for line in cli("detect", "in", "--model", tone_model).out.splitlines()} == {3}
    cli("detect", "in", "--model", tone_model, "-o", "events.csv", "--clips", "clips")
    assert_events_match(auricle.read_events("events.csv")["20270301_221500.wav"], [("Dog", 1, 2.05)])


@pytest.mark.parametrize(
    ("options", "keywords", "expected"),
    [
        ("", {}, [("Dog", 1, 2), ("Dog", 3, 4), ("Cat", 5, 6), ("Dog", 9, 10)]),
        ("--threshold dog=1", {"threshold": {"Dog": 1}}, [("Cat", 5, 6)]),
        ("--hold-off Dog=1500ms", {"hold_off": {"Dog": 1.5}}, [("Dog", 1, 4), ("Cat", 5, 6), ("Dog", 9, 10)]),
        ("--hold-off 2 --min-duration 2s", {"hold_off": 2, "min_duration": 2}, [("Dog", 1, 4)]),
        ("--min-level -30 --hold-off 1m", {"min_level": -30, "hold_off": 60}, [("Dog", 1, 4), ("Cat", 5, 6)]),
    ],
)
def test_event_rules_match_listener(detect_rows, tone_model, options, keywords, expected):
    samples = generate_tones(12, ("Dog", 1, 2), ("Dog", 3, 4), ("Cat", 5, 6))
    samples += generate_tones(12, ("Dog", 9, 10), amplitude=0.02, noise_level=0)
    path = save_audio(Path("a.wav"), samples)
    (result,) = auricle.detect_files(path, models=[tone_model], **keywords)
    assert_events_match(result.events, expected)
    assert [float(row["offset"]) for row in detect_rows(path, *options.split())] == [
        event.offset for event in result.events
    ]
    listener = auricle.Listener(auricle.load(tone_model), **keywords)
    records = [message.record for message in listener.feed(samples) + listener.finish() if message.state == "end"]
    records.sort(key=lambda record: record.event.onset)
    assert_events_match([record.event for record in records], expected)
    assert result.levels_dbfs == pytest.approx([record.level_dbfs for record in records], abs=0.1)


def test_clips_are_named_by_time_and_withheld_for_speech(detect_rows):
    save_audio(Path("in/a.wav"), generate_tones(10, ("Dog", 2.016, 3), ("Cat", 7, 8), ("Speech", 7.5, 8.5)))
    arguments = "in", "--start", "2027-03-01 22:00", "--clips", "in/clips"
    rows = detect_rows(*arguments)
    (clip_path,) = Path("in/clips").iterdir()
    assert [row["clip_path"] for row in rows] == [str(clip_path), "", ""]
    assert clip_path.match("20270301T22000?.???+0100_Dog.wav")
    assert soundfile.info(clip_path).duration == pytest.approx(3, abs=0.1)
    assert detect_rows(*arguments) == rows  # The clip is neither an input nor saved twice.
    assert all(row["clip_path"] for row in detect_rows(*arguments, "--clips-with-speech"))
    assert len(list(Path("in/clips").iterdir())) == 3


def test_failed_clip_write_keeps_events_and_sets_error(tone_model):
    def replace_clip_directory(done, total):
        if Path("clips").is_dir():
            Path("clips").rmdir()
            Path("clips").touch()

    paths = save_barks("a.wav")
    (result,) = auricle.detect_files(paths, models=[tone_model], clips="clips", progress=replace_clip_directory)
    assert (len(result.events), result.clip_paths) == (1, [None])
    assert "clips could not be saved" in result.error


def test_resumed_run_passes_same_times_levels_and_scores_to_report(tone_model, monkeypatch):
    def interrupt_in_second_file(done, total):
        if done > 0.6 * total:
            raise KeyboardInterrupt

    recordings = []
    monkeypatch.setattr("auricle.report.write_report", lambda path, items, *_, **__: recordings.extend(items))
    paths, options = (
        save_barks("20270301_221500.wav", "20270301_231500.wav"),
        {"models": [tone_model], "report": "r.html"},
    )
    with pytest.raises(KeyboardInterrupt):
        auricle.detect_files(paths, **options, progress=interrupt_in_second_file)
    auricle.detect_files(paths, **options)
    assert [recording.start_time for recording in recordings] == [datetime(2027, 3, 1, hour, 15) for hour in (22, 23)]
    for recording in recordings:
        assert recording.levels_dbfs == pytest.approx([BARK_DBFS], abs=0.1)
        assert (recording.scores.values == auricle.load(tone_model).scores(recording.path).values).all()


def test_detect_recording_returns_records_or_error(tone_model):
    detector, (path,) = auricle.load(tone_model), save_barks("20270301_221500.wav")
    (record,) = detect_recording(detector, path, clip_recorder=ClipRecorder(Path("clips"), None)).records
    assert (record.source, record.start_time.hour, record.clip_path.is_file()) == (path.name, 22, True)
    assert not detect_recording(detector, path, auricle.EventRules(threshold=1)).records
    assert "No such file" in detect_recording(detector, "missing.wav").error
