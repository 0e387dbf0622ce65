from pathlib import Path

import numpy as np
import pytest

from auricle.core.errors import InputError
from auricle.core.events import Event
from auricle.formats.names import match_names
from auricle.formats.outputs import write_events
from auricle.formats.readers import detect_table_kind, read_durations, read_events, read_scores, read_tags
from auricle.formats.table import MAX_TABLE_BYTES
from auricle.formats.writers import FileResult

HEADER = "filename\tonset\toffset\tevent_label\n"
EVENTS = {"a.wav": [Event("Dog", 0.5, 2.25), Event("Cat", 3, 4)], "b.wav": []}


@pytest.fixture
def write_table(tmp_path):
    def write(text, name="table.tsv"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "a.wav\t0.5\t2.25\tDog\na.wav\t3\t4\tCat\nb.wav\t\t\t\n",
        ",event_label,onset,offset,filename\n0,Dog,0.5,2.25,a.wav\n1,Cat,3,4,a.wav\n2,,,,b.wav",
        "\ufeffMy labels;;;\r\n\r\nFilename;Onset;Offset;Event Label\r\n"
        "a.wav;0,5;2,25;Dog\r\n;;;\r\na.wav;3;4;Cat\r\nb.wav\r\n",
        'File, Start, End, Label, Notes\na.wav, "0,5", "2,25", Dog, "loud, near"\n./a.wav, 3, 4, Cat\nb.wav\n',
        HEADER + "a.wav\t5e-1\t2.25\tDog\n" + HEADER + "a.wav\t3\t4\tCat \nb.wav\n",
    ],
)
def test_events_are_independent_of_table_dialect(write_table, text):
    assert read_events(write_table(text)) == EVENTS


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a.wav\t1\t2\tDog\n\na.wav\t3\t2\tDog\n", "line 4: the offset 2 is before the onset 3"),
        ("a.wav\t1.5\t1,234\tDog\n", "line 2: '1,234' is ambiguous"),
        ("a.wav\tnan\t2\tDog\n", "line 2: the onset 'nan' is not a plain number"),
        ("a.wav\t-1\t2\tDog\n", "line 2: times must be between"),
        ("a.wav\t1\t1e12\tDog\n", "line 2: times must be between"),
        ("a.wav\t1\t2\t\n", "line 2: the label is missing"),
        ("a.wav\t\t\tDog\n", "line 2: the onset is missing"),
        ("\t1\t2\tDog\n", "line 2: the file name is missing"),
        ("a.wav\t1\t2\tDog\tCat\n", "line 2: 5 cells for 4 columns"),
        ('a.wav\t1\t2\t"Dog\nb.wav\t1\t2\tCat\n', "a quotation mark is misplaced"),
        ("Total\t\t\t\n", "line 2: this is a row of totals"),
    ],
)
def test_invalid_row_is_rejected_with_line_number(write_table, rows, message):
    with pytest.raises(InputError, match=message):
        read_events(write_table(HEADER + rows))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no header"),
        (b"a\tb\tc\n", "no header"),
        (b"onset,offset,label,label\n", "two columns are named label"),
        (HEADER.encode("utf-16"), "not UTF-8"),
    ],
)
def test_invalid_table_error_names_the_file(tmp_path, content, message):
    (tmp_path / "x.tsv").write_bytes(content)
    with pytest.raises(InputError, match=f"x.tsv.*{message}"):
        read_events(tmp_path / "x.tsv")


def test_oversized_table_is_rejected(write_table):
    path = write_table(HEADER)
    with path.open("ab") as file:
        file.truncate(MAX_TABLE_BYTES + 1)
    with pytest.raises(InputError, match="limit of 128 MiB"):
        read_events(path)


def test_audacity_tracks_are_named_after_their_files(write_table, tmp_path):
    write_table('0,5\t2,25\t"Dog"\n\\\t100.0\t900.0\n3\t3\tpoint\n', "up/a.txt")
    write_table("", "b.txt")
    assert read_events(tmp_path) == {"up/a.txt": [Event('"Dog"', 0.5, 2.25), Event("point", 3, 3)], "b.txt": []}


def test_raven_selection_in_several_views_is_one_event(write_table):
    text = "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tAnnotation\n"
    text += "1\tWaveform 1\t1\t0.5\t2.25\tDog\n1\tSpectrogram 1\t1\t0.5\t2.25\tDog\n"
    assert read_events(write_table(text, "a.Table.1.selections.txt")) == {"a.txt": [Event("Dog", 0.5, 2.25)]}


@pytest.mark.parametrize("format", ["tsv", "csv", "raven", "audacity"])
def test_written_events_round_trip(tmp_path, format):
    events = {
        "=a;ü.wav": [Event("Dog", 0.5, 2.25)],
        "x/b.wav": [Event("-Cat", 1.001, 4)],
        "y/b.wav": [Event("Dog", 1, 2)],
    }
    results = [
        FileResult(name, Path("/audio", name), 10.1, recording_events) for name, recording_events in events.items()
    ]
    write_events(results, tmp_path / "out", format)
    actual = read_events(tmp_path / "out")
    assert {name: actual[read_name] for read_name, name in match_names(actual, events).items()} == events


def test_tag_and_duration_tables_are_read(write_table):
    tags = write_table('filename,event_labels\na.wav,"Dog, Cat"\nb.wav,\na.wav,Speech\n')
    assert (detect_table_kind(tags), read_tags(tags)) == ("tags", {"a.wav": {"Dog", "Cat", "Speech"}, "b.wav": set()})
    durations = write_table("filename;duration\na.wav;9,5\na.wav;9,5\n")
    assert (detect_table_kind(durations), read_durations(durations)) == ("durations", {"a.wav": 9.5})
    with pytest.raises(InputError, match=r"line 3: a\.wav has another duration"):
        read_durations(write_table("filename,duration\na.wav,1\na.wav,2\n"))


@pytest.mark.parametrize(
    "text",
    [
        "onset\toffset\tDog\tCat\n0\t0.5\t0.1\t0.2\n0.5\t1\t0.3\t-4\n",
        "\ufeffScores\r\n;Dog;Onset;Offset;Cat\r\n0;0,1;0;0,5;0,2\r\n\r\n1;0,3;0,5;1;-4\r\n",
    ],
)
def test_scores_are_independent_of_table_dialect(write_table, tmp_path, text):
    write_table(text, "up/Y1_0.000_1.000.tsv")
    ((name, scores),) = read_scores(tmp_path).items()
    assert (name, scores.classes, scores.edges.tolist()) == ("up/Y1_0.000_1.000", ("Dog", "Cat"), [0, 0.5, 1])
    assert np.array_equal(scores.values, [[0.1, 0.2], [0.3, -4]])


@pytest.mark.parametrize("row", ["0.6\t1\t0.1", "0.5\t0.5\t0.1", "0.5\t1\tnan", "0.5\t1"])
def test_invalid_frame_is_rejected_with_line_number(write_table, row):
    with pytest.raises(InputError, match="line 3"):
        read_scores(write_table(f"onset\toffset\tDog\n0\t0.5\t0.1\n{row}\n"))


@pytest.mark.parametrize(
    ("names", "known_names", "expected"),
    [
        (["a.flac", "B.WAV"], ["a.wav", "b.wav"], ["a.wav", "b.wav"]),
        (
            ["Y_1.000_2.000", "Y_1.000_2.500"],
            ["Y_1.000_2.500.wav", "Y_1.000_2.000.wav"],
            ["Y_1.000_2.000.wav", "Y_1.000_2.500.wav"],
        ),
        (["my.take", "my"], ["my.wav", "my.take.wav"], ["my.take.wav", "my.wav"]),
        (["C:\\data\\x\\1.wav", "/data/y/1.wav"], ["y/1.wav", "x/1.wav"], ["x/1.wav", "y/1.wav"]),
        (["ku\u0308che.wav"], ["küche.wav"], ["küche.wav"]),
        (["a"], ["a.wav", "a.flac"], [None]),
        (["x/1.wav", "y/1.wav"], ["1.wav"], [None, None]),
        (["x/1.wav"], ["y/1.wav"], [None]),
    ],
)
def test_names_match_only_if_unique(names, known_names, expected):
    assert [match_names(names, known_names).get(name) for name in names] == expected
