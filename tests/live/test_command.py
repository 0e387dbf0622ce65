import io
import json
import signal
import struct
import subprocess
import sys
from datetime import datetime

import numpy as np
import pytest
import soundfile
from live.servers import create_wav_header, encode_audio, encode_pcm, wait_until
from tone_model import generate_tones

from auricle.cli.meter import Meter
from auricle.core.classes import load_builtin_classes
from auricle.live.listener import Listener
from auricle.live.messages import Reading
from auricle.live.outputs.event_log import EventLog


def parse_json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


@pytest.fixture
def run_listen(cli, tone_model, tmp_path, monkeypatch):
    """Run the command with these bytes on its standard input."""

    def run_with_input(content, *options):
        (tmp_path / "input").write_bytes(content)
        with (tmp_path / "input").open("rb") as stdin:
            monkeypatch.setattr(sys, "stdin", stdin)
            return cli("listen", "-", "--model", tone_model, *options)

    return run_with_input


def test_pipe_receives_json_lines(run_listen):
    result = run_listen(create_wav_header(44100, length=0) + encode_pcm(generate_tones(4, ("Dog", 1, 2), rate=44100)))
    start, end = parse_json_lines(result.out)
    assert (result.status, result.err) == (0, "")
    assert list(start) == ["state", "label", "score", "onset", "level_dbfs", "time"]
    assert list(end) == ["state", "label", "score", "onset", "offset", "level_dbfs", "time"]
    assert (end["label"], end["onset"], end["offset"]) == ("Dog", start["onset"], pytest.approx(2, abs=0.05))
    assert datetime.fromisoformat(end["time"]).utcoffset() is not None


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW"])
@pytest.mark.parametrize("format", ["WAV", "WAVEX", "RF64"])
def test_uncompressed_wav_formats_are_decoded(run_listen, format, subtype):
    stereo = generate_tones(2, ("Dog", 1, 2), amplitude=0.8, noise_level=0.01)[:, None].repeat(2, axis=1)
    _, end = parse_json_lines(run_listen(encode_audio(stereo, format, subtype)).out)
    assert (end["label"], end["onset"], end["offset"]) == ("Dog", pytest.approx(1, abs=0.05), 2)


def test_trailing_riff_chunk_is_not_decoded(run_listen):
    tag_content = encode_pcm(generate_tones(2, ("Cat", 0, 2)))
    content = (
        encode_audio(generate_tones(1, ("Dog", 0, 1)), "WAV")
        + b"id3 "
        + len(tag_content).to_bytes(4, "little")
        + tag_content
    )
    result = run_listen(b"RIFF" + (len(content) - 8).to_bytes(4, "little") + content[8:])
    assert [line["label"] for line in parse_json_lines(result.out)] == ["Dog", "Dog"]


def test_durations_accept_units_and_per_class_overrides(run_listen):
    audio = encode_audio(generate_tones(6, ("Dog", 0, 1), ("Dog", 3, 4), ("Cat", 1, 3), ("Speech", 4, 6)), "WAV")
    result = run_listen(audio, "--min-duration", "cat=0.02m", "--min-duration", "3", "--hold-off", "dog = 2.5s")
    assert sorted(line["label"] for line in parse_json_lines(result.out) if line["state"] == "end") == ["Cat", "Dog"]


@pytest.mark.parametrize(
    ("options", "status", "expected_message"),
    [
        ([], 1, "not a WAV stream"),
        (["--hold-off", "Dog=1,5"], 2, "not a duration"),
        (["--hold-off", "Dgo=1"], 2, "Did you mean 'Dog'"),
        (["--timeout", "0"], 2, "> 0 seconds"),
        (["--threshold", "Dog=1.5"], 2, "between 0 and 1"),
        (["--threshold", "nan"], 2, "not a threshold"),
        (["--min-level", "40"], 2, "<= 0 dBFS"),
        (["--classes", "Cat", "--min-level", "Dog=-40"], 2, "only to the selected classes"),
        (["--clips-with-speech"], 2, "needs --clips"),
    ],
)
def test_invalid_call_prints_one_line(run_listen, options, status, expected_message):
    result = run_listen(b"some text", *options)
    assert (result.status, result.out, result.err.count("\n")) == (status, "", 1)
    assert expected_message in result.err


def test_terminal_shows_meter(run_listen, monkeypatch):
    monkeypatch.setattr(type(sys.stdout), "isatty", lambda self: self is sys.stdout)
    result = run_listen(encode_audio(generate_tones(4, ("Dog", 1, 2)), "WAV"))
    assert all(text in result.out for text in (" dBFS", "Cat", "Alarm_bell_ringing", "Dog ended after 1.0 s"))
    assert "{" not in result.out


def test_log_continues_after_truncated_line(run_listen, tmp_path):
    log = tmp_path / "events.jsonl"
    log.write_text('{"state": "sta')
    result = run_listen(encode_audio(generate_tones(3, ("Dog", 1, 2)), "WAV"), "--log", log)
    online, *events = parse_json_lines(log.read_text().partition("\n")[2])
    assert (online["state"], events) == ("online", parse_json_lines(result.out))


def test_log_refuses_audio_file(run_listen, tmp_path):
    audio = encode_audio(generate_tones(1), "WAV")
    assert run_listen(audio, "--log", tmp_path / "input").status == 2
    assert (tmp_path / "input").read_bytes() == audio


def test_disk_failure_is_logged_once_and_detection_continues(detector, tmp_path, caplog):
    listener, log = Listener(detector, clips=tmp_path / "disk/clips"), EventLog(tmp_path / "disk/events.jsonl")
    (tmp_path / "disk").rename(tmp_path / "unplugged")
    (tmp_path / "disk").touch()
    announcements = listener.feed(generate_tones(7, ("Dog", 1, 2), ("Dog", 4, 5)))
    for announcement in announcements:
        log.send(announcement)
    assert (len(announcements), len(caplog.records)) == (4, 2)


@pytest.mark.parametrize(
    ("signal_number", "status", "logged_states", "sensor_state"),
    [(signal.SIGTERM, 0, ["start", "end"], "OFF"), (signal.SIGKILL, -9, ["start"], "ON")],
)
def test_signal_during_event_leaves_consistent_state(
    start_broker, tone_model, tmp_path, signal_number, status, logged_states, sensor_state
):
    broker, log = start_broker(), tmp_path / "events.jsonl"
    subscriber = broker.subscribe_all()
    options = ["--model", tone_model, "--log", log, "--mqtt", broker.address, "--name", "hall", "--timeout", "60"]
    command = [sys.executable, "-m", "auricle", "listen", "-", *options]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        process.stdin.write(create_wav_header() + encode_pcm(generate_tones(3, ("Dog", 1, 3))))
        assert json.loads(process.stdout.readline())["state"] == "start"
        wait_until(lambda: "ON" in subscriber.get_payloads("auricle/hall/audio/Dog"))
        wait_until(lambda: '"start"' in log.read_text())
        process.send_signal(signal_number)
        assert process.wait() == status
    assert [line["state"] for line in parse_json_lines(log.read_text())] == ["online", *logged_states]
    wait_until(lambda: subscriber.latest_payloads["auricle/hall/available"] == "offline")
    retained = broker.subscribe_all().latest_payloads
    assert (retained["auricle/hall/available"], retained["auricle/hall/audio/Dog"]) == ("offline", sensor_state)


def get_intervals(result):
    ends = [line for line in parse_json_lines(result.out) if line["state"] == "end"]
    return [
        (line["label"], round(line["onset"], 1), round(line["offset"], 1), round(line["level_dbfs"])) for line in ends
    ]


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "FLOAT"])
def test_big_endian_wav_is_decoded(run_listen, subtype):
    file = io.BytesIO()
    soundfile.write(file, generate_tones(3, ("Dog", 1, 2)), 16000, subtype, endian="BIG", format="WAV")
    assert get_intervals(run_listen(file.getvalue())) == [("Dog", 1, 2, -17)]


@pytest.mark.parametrize("mask", [0xFFFFFFFF, 0x00FFFFFF, 0xFFFFFF00], ids=["signed", "zero-padded", "16-bit source"])
def test_arecord_s24_le_layout_is_decoded(run_listen, mask):
    words = (generate_tones(3, ("Dog", 1, 2)) * 2**23).astype("<i4").view("<u4") & np.uint32(mask)
    header = struct.pack(
        "<4sI8sIHHIIHH4sI", b"RIFF", 2**31 + 36, b"WAVEfmt ", 16, 1, 1, 16000, 64000, 4, 24, b"data", 2**31
    )
    assert get_intervals(run_listen(header + words.tobytes())) == [("Dog", 1, 2, -17)]


def test_trailing_rf64_chunk_is_not_decoded(run_listen):
    chunk = encode_pcm(generate_tones(2, ("Cat", 0, 2)))
    content = encode_audio(generate_tones(1, ("Dog", 0, 1)), "RF64") + b"axml" + struct.pack("<I", len(chunk)) + chunk
    content = content[:20] + struct.pack("<Q", len(content) - 8) + content[28:]
    assert get_intervals(run_listen(content)) == [("Dog", 0, 1, -17)]


@pytest.mark.parametrize(
    ("options", "expected_labels"),
    [
        (["--threshold", "Dog=1"], ["Cat"]),
        (["--threshold", "dog=0.5", "--threshold", "1"], ["Dog"]),
        (["--min-level", "-30"], ["Dog"]),
        (["--min-level", "Dog=-10dB,Cat=-50"], ["Cat"]),
    ],
)
def test_threshold_and_min_level_apply_per_class(run_listen, options, expected_labels):
    audio = generate_tones(4, ("Dog", 0.5, 1.5), noise_level=1e-4) + generate_tones(
        4, ("Cat", 2.5, 3.5), amplitude=0.02, noise_level=0
    )
    intervals = get_intervals(run_listen(encode_audio(audio, "WAV"), *options))
    assert [label for label, *_ in intervals] == expected_labels


@pytest.mark.parametrize("content", ['{"state": "Ohio", "city": "Akron"}', '{\n  "name": 1\n}', "notes"])
def test_log_refuses_other_text_file(run_listen, tmp_path, content):
    (tmp_path / "user.json").write_text(content)
    assert run_listen(encode_audio(generate_tones(1), "WAV"), "--log", tmp_path / "user.json").status == 2
    assert (tmp_path / "user.json").read_text() == content


def test_directory_source_exits_with_status_2(cli, tone_model, tmp_path):
    result = cli("listen", tmp_path, "--model", tone_model)
    assert result.status == 2
    assert "auricle detect" in result.err


@pytest.mark.parametrize(
    ("file_name", "clip_prefix", "time_prefix"),
    [("porch.wav", "porch_00h00m01.", "None"), ("20200301_221500.wav", "20200301T221501.", "2020-03-01T22:15:01")],
)
def test_file_events_never_get_current_time(cli, tone_model, tmp_path, file_name, clip_prefix, time_prefix):
    soundfile.write(tmp_path / file_name, generate_tones(3, ("Dog", 1.2, 2)), 16000)
    options = ["--model", tone_model, "--clips", tmp_path / "clips", "--log", tmp_path / "log"]
    start, _ = parse_json_lines(cli("listen", tmp_path / file_name, *options).out)
    (clip_path,) = (tmp_path / "clips").iterdir()
    assert clip_path.name.startswith(clip_prefix)
    assert str(start["time"]).startswith(time_prefix)
    assert parse_json_lines((tmp_path / "log").read_text())[-1]["path"] == str(clip_path)


def test_withheld_clips_are_counted(run_listen, tmp_path):
    audio = generate_tones(8, ("Speech", 1, 2), ("Speech", 3, 4), ("Speech", 6, 7))
    result = run_listen(encode_audio(audio, "WAV"), "--clips", tmp_path / "clips")
    assert [line.partition(" withheld")[0] for line in result.err.splitlines()] == ["1 clip", "3 clips"]
    assert list((tmp_path / "clips").iterdir()) == []


def test_meter_with_all_builtin_classes_fits_terminal():
    labels = list(load_builtin_classes())
    meter = Meter(dict.fromkeys(labels, 0.5))
    meter.send(Reading(-30, dict.fromkeys(labels, 0.01) | {labels[-1]: 0.4}, {labels[-2]: 3}))
    text = "".join(segment.text for segment in meter.__rich__().segments)
    assert text.count("\n") <= 16
    assert labels[-1] in text
    assert labels[-2] in text
