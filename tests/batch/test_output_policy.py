import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from recordings import save_audio
from tone_model import generate_tones

import auricle
from auricle.formats.provenance import is_detection_table
from auricle.formats.writers import FORMATS


@pytest.fixture(autouse=True)
def create_recordings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_audio(Path("a/take.wav"), generate_tones(2, ("Speech", 0.5, 1.5)))
    save_audio(Path("b/take.wav"), generate_tones(2, ("Dog", 0.5, 1.5)))


@pytest.fixture
def run_command(cli, tone_model):
    """Run `detect` or `separate`, with the tone model as the detector."""

    def run_with_tone_model(command_line):
        command, *arguments = command_line.split()
        return cli(command, *arguments, "--model" if command == "detect" else "--detector", tone_model)

    return run_with_tone_model


def read_tree():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def write_user_file(name, text="The user's own file.\n"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def assert_refused(run_command, command_line, name):
    before = read_tree()
    result = run_command(command_line)
    assert result.status == 2
    assert name in result.err
    assert read_tree() == before


@pytest.mark.parametrize(
    ("command_line", "name"),
    [
        ("detect b --format srt -o b", "b/take.srt"),
        ("detect b --format vtt -o b", "b/take.vtt"),
        ("detect b --format audacity -o b", "b/take.txt"),
        ("detect b -o out", "out/take.tsv"),
        ("detect b --scores out", "out/take.tsv"),
        ("detect b -o notes.txt", "notes.txt"),
        ("detect b -o budget.csv", "budget.csv"),
        ("detect b -o package.json", "package.json"),
        ("detect b --report index.html", "index.html"),
        ("separate a -o out", "out/take/other.wav"),
        ("separate a -o out --keep Speech", "out/take.wav"),
    ],
)
def test_user_file_is_replaced_only_with_overwrite(run_command, command_line, name):
    write_user_file(name)
    assert_refused(run_command, command_line, name)
    assert run_command(f"{command_line} --overwrite").status == 0
    assert b"own file" not in Path(name).read_bytes()
    assert run_command(command_line).status == 0


@pytest.mark.parametrize("template", ["detect {} --format srt -o out/", "detect {} --scores out", "separate {} -o out"])
def test_output_of_another_input_is_not_replaced(run_command, template):
    assert run_command(template.format("a/take.wav")).status == 0
    assert_refused(run_command, template.format("b/take.wav"), "output of another input")
    assert run_command(template.format("a")).status == 0


@pytest.mark.parametrize("suffix", [event_format.suffix for event_format in FORMATS.values()])
def test_named_event_file_is_replaced(run_command, suffix):
    contents = []
    for arguments in ("a", "a --classes Cat", "b"):
        assert run_command(f"detect {arguments} -o events{suffix}").status == 0
        contents.append(Path(f"events{suffix}").read_text())
    assert "Speech" in contents[0]
    assert "Dog" in contents[2]


@pytest.mark.parametrize("name", ["a/labels.tsv", "metadata/labels.tsv"])
def test_replaced_reference_labels_are_backed_up(run_command, name):
    tables = [f"filename\tonset\toffset\tevent_label\ntake.wav\t0.4\t1.6\t{label}\n" for label in ("Speech", "Cat")]
    for table, backup_name in zip(tables, [f"{name}.bak", f"{name}.2.bak"], strict=True):
        write_user_file(name, table)
        assert backup_name in run_command(f"detect a -o {name}").err
        assert run_command(f"detect a --classes Dog -o {name}").err == ""
    assert [Path(name + suffix).read_text() for suffix in (".bak", ".2.bak")] == tables
    write_user_file(name, tables[0])
    assert run_command(f"detect a -o {name} --overwrite").status == 0
    assert len(list(Path().rglob("*.bak"))) == 2


def test_named_subtitles_with_dialogue_are_not_replaced(run_command):
    write_user_file("film.srt", "1\n00:00:01,000 --> 00:00:02,000\nGood morning.\n")
    assert_refused(run_command, "detect a -o film.srt", "film.srt")


def test_write_events_applies_policy(tone_model):
    results = auricle.detect_files("a", models=[tone_model])
    write_user_file("notes.txt")
    with pytest.raises(auricle.UsageError, match=r"notes\.txt"):
        auricle.write_events(results, "notes.txt")
    auricle.write_events(results, "notes.txt", overwrite=True)
    assert "Speech" in Path("notes.txt").read_text()


def test_input_is_not_replaced_with_overwrite(run_command):
    save_audio(Path("a/old/take.wav"), generate_tones(1))
    assert_refused(run_command, "separate a -o a/old --remove Dog --overwrite", "a/old/take.wav is an input")


def test_only_own_stale_stems_are_deleted(run_command):
    write_user_file("out/take/Cat.wav")
    assert run_command("separate a/take.wav -o out").status == 0
    shutil.copy("b/take.wav", "a/take.wav")
    assert run_command("separate a/take.wav -o out").status == 0
    assert sorted(path.stem for path in Path("out/take").iterdir()) == ["Cat", "Dog", "other"]
    assert "own file" in Path("out/take/Cat.wav").read_text()


def test_user_file_named_after_detected_class_is_not_replaced(run_command):
    write_user_file("out/take/Speech.wav")
    assert_refused(run_command, "separate a -o out", "out/take/Speech.wav")


@pytest.mark.parametrize("output", ["a", "a/stems"])
def test_earlier_stems_are_not_inputs(run_command, output):
    first, second = (run_command(f"separate a -o {output}") for _ in range(2))
    assert (second.status, second.out) == (0, first.out)


def test_outputs_of_dot_name_stay_inside_directory(run_command):
    shutil.copy("a/take.wav", "a/...wav")
    assert run_command("separate a/...wav -o out").status == 0
    assert sorted(path.name for path in Path().iterdir()) == ["a", "b", "out"]
    assert len(list(Path("out").rglob("Speech.wav"))) == 1


def test_sigterm_leaves_no_partial_stem(tone_model):
    script = """
import signal, sys, auricle.cli
def raise_sigterm_on_rename(event, details):
    if event == "os.rename" and ".partial" in str(details[0]):
        signal.raise_signal(signal.SIGTERM)
sys.addaudithook(raise_sigterm_on_rename)
sys.exit(auricle.cli.main())"""
    command = [sys.executable, "-c", script, "separate", "a", "-o", "out", "--detector", tone_model]
    assert subprocess.run(command, capture_output=True).returncode == 128 + signal.SIGTERM
    assert not [path for path in Path("out").rglob("*") if path.is_file()]


def test_concurrent_runs_share_directory_unless_identical(run_command, tone_model):
    shutil.copy("b/take.wav", "b/other.wav")
    results = []

    def run_concurrent_commands(done, total):
        if not results:
            results.append(run_command("detect a --scores scores -o a.tsv"))
            results.append(run_command("detect b/other.wav --scores scores -o b.tsv"))

    auricle.detect_files("a", output="a.tsv", scores="scores", models=[tone_model], progress=run_concurrent_commands)
    assert [result.status for result in results] == [2, 0]
    assert "already running" in results[0].err
    assert sorted(path.name for path in Path("scores").iterdir()) == ["other.tsv", "take.tsv"]


def test_detection_tables_are_recognised_until_edited(run_command):
    run_command("detect a -o events.tsv")
    Path("redirected.tsv").write_text(run_command("detect b").out)
    Path("edited.tsv").write_text(Path("events.tsv").read_text().replace("Speech", "Cat"))
    auricle.write_events([auricle.FileResult("x.wav", Path("x.wav"), 2, [auricle.Event("Dog", 0, 1)])], "labels.tsv")
    detection_tables = {path.stem for path in Path().glob("*.tsv") if is_detection_table(path)}
    assert detection_tables == {"events", "redirected"}
