import json
import os
import pty
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from recordings import assert_events_match, encode_audio, make_scene, save_audio
from tone_model import generate_tones, make_tone_model

import auricle
from auricle.detection.decoding import extract_events


@pytest.fixture
def detect(cli, tone_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_audio(Path("in/a.wav"), make_scene())
    return lambda *arguments: cli("detect", "--model", tone_model, *arguments)


def parse_labels(result):
    return {entry["filename"]: [event["label"] for event in entry["events"]] for entry in json.loads(result.out)}


def list_files(directory):
    return sorted(str(path.relative_to(directory)) for path in Path(directory).rglob("*") if not path.is_dir())


def test_stdout_matches_tsv_file(detect):
    piped, to_file = detect("in"), detect("in/a.wav", "-o", "out/events.tsv")
    assert (piped.status, piped.err, to_file.status, to_file.out) == (0, "", 0, "")
    assert piped.out == Path("out/events.tsv").read_text()
    assert_events_match(auricle.read_events(Path("out/events.tsv"))["a.wav"])
    assert list(Path("out").iterdir()) == [Path("out/events.tsv")]


def test_terminal_table_escapes_file_names(tone_model, tmp_path):
    for name in ("[red]a.wav", "b\x1b[2J.wav"):
        save_audio(tmp_path / name, make_scene())
    reader, terminal = pty.openpty()
    command = [sys.executable, "-m", "auricle", "detect", tmp_path, "--model", tone_model]
    subprocess.run(command, stdout=terminal, stderr=terminal, check=True, env=os.environ | {"TERM": "xterm"})
    screen = os.read(reader, 65_536).decode()
    for text in ("[red]a.wav", r"b\x1b[2J.wav", "Dog", "00:02.496", "6 events in 00:00:06 of audio in 2 files."):
        assert text in screen


def test_ffmpeg_decoding_leaves_stderr_empty(tone_model, tmp_path):
    command = [sys.executable, "-m", "auricle", "detect", encode_audio(tmp_path / "a.m4a", "aac", generate_tones(1))]
    assert subprocess.run([*command, "--model", tone_model], capture_output=True, check=True).stderr == b""


def test_repeated_classes_option_accumulates(detect):
    assert detect("in", "--classes", "Dog", "--classes", "Cat").out == detect("in", "--classes", "Dog,Cat").out
    assert detect("in", "--classes", "Dog", "--classes", "Cat").out != detect("in", "--classes", "Cat").out


def test_train_without_torch_names_missing_extra():
    program = "import sys; sys.modules['torch'] = None; from auricle.cli import main; sys.exit(main())"
    result = subprocess.run([sys.executable, "-c", program, "train", "crnn", "--data=a", "-oa"], capture_output=True)
    assert result.returncode == 2 and result.stderr.endswith(b"pip install '.[train]'\n")


def test_score_files_decode_to_same_events(detect, tone_model):
    save_audio(Path("in/deep/Y1_30.000_40.000.flac"), generate_tones(0.51, ("Cat", 0.2, 0.51)))
    detect("in", "--scores", "scores", "-o", "events.tsv")
    assert list_files("scores") == ["a.tsv", "deep/Y1_30.000_40.000.tsv"]
    assert sorted(path.name for path in Path("scores").iterdir()) == ["a.tsv", "deep"]
    decoding, events = auricle.load(tone_model).decoding, auricle.read_events(Path("events.tsv"))
    for scores, expected in zip(auricle.read_scores(Path("scores")).values(), events.values(), strict=True):
        assert_events_match(
            extract_events(scores, decoding), [(e.label, e.onset, e.offset) for e in expected], tolerance=1e-6
        )


def test_raw_option_writes_network_scores_and_keeps_events(detect, tone_model):
    assert detect("in", "--scores", "raw", "--raw").out == detect("in").out
    (written,) = auricle.read_scores(Path("raw")).values()
    assert np.abs(written.values - auricle.load(tone_model).scores("in/a.wav", raw=True).values).max() < 2e-7


def test_unreadable_files_are_reported_and_others_processed(detect):
    Path("in/empty.wav").touch()
    Path("in/text.wav").write_text("These are not samples.\n" * 10)
    Path("in/notes.txt").write_text("Not a recording, so not an input.")
    Path("in/._a.wav").write_text("What macOS leaves on a memory stick.")
    encode_audio(Path("in/mute.mp4"), None, video=True)
    truncated = save_audio(Path("in/cut.flac"), make_scene())
    os.truncate(truncated, truncated.stat().st_size * 3 // 4)
    result = detect("in", "missing.wav", "--format", "json", "--scores", "scores")
    assert result.status == 1
    assert parse_labels(result) == {"a.wav": ["Dog", "Speech", "Alarm_bell_ringing"], "cut.flac": ["Dog", "Speech"]}
    messages = ["cut.flac: damaged", "empty.wav: the file is empty", "mute.mp4: it has no sound", "text.wav: not audio"]
    for line, expected_message in zip(result.err.splitlines(), [*messages, "missing.wav: No such file"], strict=True):
        assert expected_message in line
    assert list_files("scores") == ["a.tsv", "cut.tsv"]


def test_colliding_names_get_distinct_outputs(detect):
    files = {"x/s/b.wav": "Dog", "y/s/b.wav": "Cat", "y/c.wav": "Dog", "y/C.flac": "Cat", "y/=é\t 1.wav": "Speech"}
    for name, label in files.items():
        save_audio(Path(name), generate_tones(1, (label, 0, 1)))
    result = detect("x", "y", "y/c.wav", "--format", "json", "--scores", "scores")
    assert parse_labels(result) == {name if "/s/" in name else name[2:]: [label] for name, label in files.items()}
    assert list_files("scores") == ["=é\t 1.tsv", "C.flac.tsv", "c.wav.tsv", "x/s/b.tsv", "y/s/b.tsv"]


@pytest.mark.parametrize("name", ["caf\udce9.flac", "caf\udce9.mp3", "12:30.mp3", "-"])
def test_file_names_with_decoder_syntax_are_read(detect, name):
    source = encode_audio(Path("b.mp3"), "mp3", make_scene(44_100)) if name.endswith("mp3") else Path("in/a.wav")
    source.rename(name)
    result = detect(name)
    assert (result.status, len(result.out.splitlines())) == (0, 4)


def test_symlink_cycle_is_not_followed(detect):
    Path("in/again").symlink_to(".")
    assert list(parse_labels(detect("in", "--format", "json"))) == ["a.wav"]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("in -o in/a.wav --format tsv", "is an input"),
        ("in -o link.tsv", "is an input"),
        ("in --report link.html", "is an input"),
        ("in -o other.wav --format tsv", "suffix of a recording"),
        ("in --scores in", "not an unmodified output"),
        ("in --scores s -o s/a.tsv", "the same file"),
        ("in --scores in/a.wav", "is a file"),
        ("in -o x.xlsx", "names no format"),
        ("in --format xml", "Unknown format"),
        ("in other.wav --format srt", "holds one recording"),
        ("in --classes Dgo", "Did you mean 'Dog'"),
        ("in --threshold 50", "between 0 and 1"),
        ("in --threshold nan", "is not a threshold"),
        ("in --device tpu", "cuda"),
        ("in --threads 0", "at least 1"),
        ("in --model nothing", "No model"),
        ("in --hold-off Dgo=1", "Did you mean 'Dog'"),
        ("in --min-level 40", "<= 0 dBFS"),
        ("in --clips-with-speech", "needs --clips"),
        ("in --clips other.wav", "is a file"),
        ("in --report r.html --start 2025-03-14 22:30", "in quotes"),
        ("in --report r.html --start tonight", "not a date"),
        ("in --colour", "No such option"),
        ("", "Missing argument"),
    ],
)
def test_usage_error_prints_one_line_and_modifies_no_file(detect, arguments, expected_message):
    save_audio(Path("other.wav"), make_scene())
    Path("in/a.tsv").write_text("onset\toffset\tevent_label\n0.5\t1.2\tDog\n")
    for link in ("link.tsv", "link.html"):
        Path(link).symlink_to("in/a.wav")
    before = {name: Path(name).read_bytes() for name in list_files(".")}
    result = detect(*arguments.split())
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1)
    assert expected_message in result.err
    assert {name: Path(name).read_bytes() for name in list_files(".")} == before


def test_run_without_readable_input_keeps_previous_output(detect):
    detect("in", "-o", "events.tsv")
    previous_content = Path("events.tsv").read_text()
    Path("empty").mkdir()
    assert [detect(source, "-o", "events.tsv").status for source in ("typo.wav", "empty")] == [1, 1]
    assert Path("events.tsv").read_text() == previous_content


@pytest.mark.parametrize("outputs", [["-o", "out/a.json"], ["--scores", "out"]])
def test_write_failure_keeps_previous_output(detect, tone_model, outputs):
    detect("in", *outputs)
    (output_path,) = Path("out").iterdir()
    previous_content = output_path.read_bytes()
    save_audio(Path("in/a.wav"), np.tile(make_scene(), 5))
    result = subprocess.run(
        [sys.executable, "-B", "-m", "auricle", "detect", "in", "--model", tone_model, *outputs],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "File too large" in result.stderr
    assert output_path.read_bytes() == previous_content


def test_trailing_slash_selects_output_directory(detect):
    assert detect("in", "--format", "srt", "-o", "subtitles/").status == 0
    assert list_files("subtitles") == [".auricle-outputs", "a.srt"]


def test_named_pipe_is_written_in_place(detect):
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    assert detect("in", "-o", "pipe").status == 0
    assert os.read(reader, 4096).decode() == detect("in").out


def test_repeated_model_option_forms_ensemble(detect):
    make_tone_model({"Hum": 300}).write(Path("run/model.auricle"))
    result = detect("in", "--model", "run", "--classes", "hum, Dog", "--format", "json")
    assert parse_labels(result) == {"a.wav": ["Dog", "Hum"]}


def test_report_option_keeps_event_output(detect):
    result = detect("in", "--report", "page.html", "--start", "2025-03-14 22:30")
    assert (result.status, result.out) == (0, detect("in").out)
    assert "a.wav" in Path("page.html").read_text()


def test_every_public_name_and_command_exists(cli):
    assert all(getattr(auricle, name).__name__ == name for name in auricle._MODULE_BY_NAME)
    assert set(auricle.cli.COMMANDS) <= set(cli("--help").out.split())
