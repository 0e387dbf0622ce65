import csv
import io
import json
from pathlib import Path

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import auricle
from auricle import Event, FileResult, FrameScores, UsageError
from auricle.formats.score_writer import write_score_rows

EVENTS = [Event("Dog", 0.5, 1.25, 0.9), Event("Cat", 59.9996, 36_000.064, 0.75)]
RESULTS = [
    FileResult("a.wav", Path("/night/a.wav"), 40_000, EVENTS),
    FileResult("quiet.wav", Path("/night/quiet.wav"), 10, []),
    FileResult("b/c.wav", Path("/night/b/c.wav"), 5, EVENTS[:1]),
]


def write_to_text(path, results, **options):
    auricle.write_events(results, path, **options)
    return path.read_text()


def read_rows(path, delimiter):
    with path.open(newline="") as file:
        return list(csv.reader(file, delimiter=delimiter))


def test_dcase_table_has_expected_text(tmp_path):
    assert write_to_text(tmp_path / "x.tsv", RESULTS) == (
        "filename\tonset\toffset\tevent_label\n"
        "a.wav\t0.500\t1.250\tDog\na.wav\t60.000\t36000.064\tCat\nquiet.wav\t\t\t\nb/c.wav\t0.500\t1.250\tDog\n"
    )


def test_csv_table_has_expected_text(tmp_path):
    assert write_to_text(tmp_path / "x.CSV", RESULTS[1:]) == (
        "filename,onset,offset,event_label,score\nquiet.wav,,,,\nb/c.wav,0.500,1.250,Dog,0.9000\n"
    )


def test_json_has_expected_records(tmp_path):
    assert json.loads(write_to_text(tmp_path / "x.json", RESULTS[1:])) == [
        {"filename": "quiet.wav", "duration": 10, "events": []},
        {
            "filename": "b/c.wav",
            "duration": 5,
            "events": [{"label": "Dog", "onset": 0.5, "offset": 1.25, "score": 0.9}],
        },
    ]


def test_audacity_track_has_expected_text(tmp_path):
    assert write_to_text(tmp_path / "x.txt", RESULTS[:1]) == "0.500\t1.250\tDog\n60.000\t36000.064\tCat\n"


def test_raven_times_are_cumulative(tmp_path):
    *_, last_row = csv.DictReader(io.StringIO(write_to_text(tmp_path / "x.selections.txt", RESULTS)), delimiter="\t")
    columns = ("Selection", "Begin Time (s)", "End Time (s)", "Annotation", "Begin Path", "File Offset (s)")
    assert [last_row[column] for column in columns] == ["3", "40010.500", "40011.250", "Dog", "/night/b/c.wav", "0.500"]


@pytest.mark.parametrize("name", ["x.srt", "x.vtt"])
def test_subtitles_are_decoded_by_ffmpeg(tmp_path, name):
    auricle.write_events(RESULTS[:1], tmp_path / name)
    with av.open(str(tmp_path / name)) as container:
        cues = [
            (packet.pts, packet.pts + packet.duration, bytes(packet)) for packet in container.demux() if packet.size
        ]
    assert cues == [(500, 1250, b"[Dog]"), (60_000, 36_000_064, b"[Cat]")]


def test_webvtt_escapes_labels(tmp_path):
    result = FileResult("a.wav", Path("a.wav"), 1, [Event("<b>&\n\n-->", 0, 1)])
    assert write_to_text(tmp_path / "x.vtt", [result]).endswith("\n[&lt;b&gt;&amp; --&gt;]\n")


def test_single_recording_format_writes_directory(tmp_path):
    auricle.write_events(RESULTS, tmp_path / "labels", format="audacity")
    assert (tmp_path / "labels/b/c.txt").read_text() == "0.500\t1.250\tDog\n"
    assert (tmp_path / "labels/quiet.txt").read_text() == ""
    with pytest.raises(UsageError, match="holds one recording"):
        auricle.write_events(RESULTS, tmp_path / "x.srt")


@pytest.mark.parametrize(("file", "delimiter"), [("x.tsv", "\t"), ("x.csv", ",")])
@pytest.mark.parametrize("name", ["=1+1.wav", "@a.wav", "-2+cmd|' c'!A0.wav", "a\tb.wav", 'é "a", b.wav', "a\nb.wav"])
def test_file_name_is_escaped_and_round_trips(tmp_path, file, delimiter, name):
    auricle.write_events([FileResult(name, Path(name), 2, EVENTS[:1])], tmp_path / file)
    _, row = read_rows(tmp_path / file, delimiter)
    assert row[0].endswith(name)
    assert row[0][0] not in "=+-@"
    assert list(auricle.read_events(tmp_path / file)) == [name]


def test_youtube_clip_name_is_unchanged_in_dcase_table(tmp_path):
    auricle.write_events([FileResult("-0Ab_30.000.wav", Path("a"), 2, [])], tmp_path / "x.tsv")
    assert read_rows(tmp_path / "x.tsv", "\t")[1][0] == "-0Ab_30.000.wav"


@settings(max_examples=30, deadline=None, derandomize=True)
@given(frames=st.integers(0, 2500), classes=st.integers(1, 4), start=st.sampled_from([0, 9, 99, 35_990, 99_990]))
def test_score_rows_equal_reference_formatting(frames, classes, start):
    values = np.random.default_rng(frames).uniform(-0.1, 1.1, (frames, classes)).clip(0, 1).astype(np.float32)
    edges, file = start + np.arange(frames + 1) * 0.032, io.BytesIO()
    write_score_rows(FrameScores(("a",) * classes, edges, values), file)
    rounded_up = np.ceil(values.astype(float) * 1e7) / 1e7
    lines = [[f"{edges[n]:.3f}", f"{edges[n + 1]:.3f}", *(f"{v:.7f}" for v in rounded_up[n])] for n in range(frames)]
    assert file.getvalue().decode() == "".join("\t".join(line) + "\n" for line in lines)
