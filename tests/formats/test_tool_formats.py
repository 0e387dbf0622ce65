"""Event tables of Raven, BirdNET, sed_eval, Audacity and Label Studio."""

import json

import pytest

from auricle import Event, InputError, read_events
from auricle.formats.readers import detect_table_kind

DISHES, DOG = Event("Dishes", 1, 2.5), Event("Dog", 4, 7)
SCORED_EVENTS = [Event("Dishes", 1, 2.5, 0.7), Event("Dog", 4, 7, 0.7)]
RAVEN_HEADER = "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\tHigh Freq (Hz)"


@pytest.fixture
def read_text_events(tmp_path):
    def read(text, name="porch.txt", **options):
        (tmp_path / name).write_text(text)
        assert detect_table_kind(tmp_path / name) == "events"
        return read_events(tmp_path / name, **options)

    return read


def format_raven_table(extra_header, *extra_cells, intervals=((1, 2.5), (4, 7))):
    rows = [
        f"{number}\tSpectrogram 1\t1\t{start}\t{end}\t0\t8000\t{cells}"
        for number, ((start, end), cells) in enumerate(zip(intervals, extra_cells, strict=True), 1)
    ]
    return "\n".join([f"{RAVEN_HEADER}\t{extra_header}", *rows, ""])


def create_task(location, *annotations, **fields):
    return {"data": {"audio": location}, "annotations": list(annotations), **fields}


def create_annotation(*events, **fields):
    regions = [{"value": {"start": e.onset, "end": e.offset, "labels": [e.label]}} for e in events]
    notes = [{"value": {"choices": ["noisy"]}}, {"value": {"start": 1, "end": 2.5, "text": ["distant"]}}]
    return {"result": regions + notes, **fields}


@pytest.mark.parametrize(
    "columns",
    [
        ("Annotation\tNotes", 'Dishes\t"near" the gate', 'Dog\t"near" the gate'),
        ("Notes\tAnnotation", '"unclosed\tDishes', 'closed"\tDog'),
        ("Annotation\tNotes", '"Dishes"\t"a ""b"""', "Dog\t"),
        ("Annotation\tSpecies", "\tDishes", "\tDog"),
        ("Annotation\tSpecies", "faint\tDishes", "\tDog"),
        ("Begin Date\tPeak Freq (Hz)\tCall type\tNotes", "2027/3/1\tNaN\tDishes\tloud", "2027/3/1\t500.0\tDog\t"),
    ],
)
def test_raven_label_is_found_in_any_annotation_column(read_text_events, columns):
    assert read_text_events(format_raven_table(*columns), "porch.Table.1.selections.txt") == {
        "porch.txt": [DISHES, DOG]
    }


def test_raven_table_with_several_custom_columns_is_ambiguous(read_text_events):
    with pytest.raises(InputError, match=r"ambiguous \(Call, Quality\)"):
        read_text_events(format_raven_table("Call\tQuality", "Dishes\tgood", "Dog\tpoor"))


@pytest.mark.parametrize("header", ["Begin File\tFile Offset", "Begin Path\tFile Offset (s)"])
def test_raven_file_sequence_uses_file_offsets(read_text_events, header):
    rows = "a.wav\t1\tDishes", "b.wav\t4\tDog"
    text = format_raven_table(f"{header}\tAnnotation", *rows, intervals=[(1, 2.5), (14, 17)])
    assert read_text_events(text) == {"a.wav": [DISHES], "b.wav": [DOG]}


def test_raven_file_sequence_without_offsets_is_rejected(read_text_events):
    with pytest.raises(InputError, match="File Offset"):
        read_text_events(format_raven_table("Begin File\tAnnotation", "a.wav\tDishes", "b.wav\tDog"))


@pytest.mark.parametrize(
    "text",
    [
        format_raven_table("", "", ""),
        format_raven_table("Annotation", "", ""),
        "1\t2.5\t\n4\t7\t\n",
        "1\t2.5\n4\t7\n",
        "onset,offset\n1,2.5\n4,7\n",
    ],
)
def test_unlabelled_table_requires_a_default_label(read_text_events, text):
    assert read_text_events(text, default_label="Dog") == {"porch.txt": [Event("Dog", 1, 2.5), DOG]}
    with pytest.raises(InputError, match="--label NAME"):
        read_text_events(text)


def test_blank_audacity_label_is_skipped_with_a_warning(read_text_events, caplog):
    assert read_text_events("1\t2.5\tDishes\n4\t7\tDog\n8\t9\t\n") == {"porch.txt": [DISHES, DOG]}
    assert "skipped 1 event(s) without a label, the first on line 3" in caplog.text


def test_birdnet_output_directory_is_read(tmp_path):
    (tmp_path / "BirdNET_analysis_params.csv").write_text("File splitting duration,Segment length\n600,3.0\n")
    (tmp_path / "a.BirdNET.results.csv").write_text(
        "Start (s),End (s),Scientific name,Common name,Confidence\n1,2.5,-,Dishes,0.7\n4,7,Canis,Dog,0.7\n"
    )
    header = "Common Name\tSpecies Code\tConfidence\tBegin Path\tFile Offset (s)"
    (tmp_path / "b.BirdNET.selection.table.txt").write_text(
        format_raven_table(header, "nocall\tnocall\t1.0\tb.wav\t0", intervals=[(0, 3)])
    )
    assert read_events(tmp_path) == {"a.csv": SCORED_EVENTS, "b.wav": []}


@pytest.mark.parametrize("delimiter", ["\t", ",", ";"])
@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("1 2.5 Dishes\n4 7 Dog", {"porch.txt": [DISHES, DOG]}),
        ("1 2.5 Dishes 0.7\n4 7 Dog 0.7", {"porch.txt": SCORED_EVENTS}),
        ("c.wav\na.wav 1 2.5 Dishes\nb.wav 4 7 Dog", {"a.wav": [DISHES], "b.wav": [DOG], "c.wav": []}),
        ("a.wav 1 2.5 Dishes 0.7\na.wav 4 7 Dog 0.7", {"a.wav": SCORED_EVENTS}),
        ("a.wav home 1 2.5 Dishes", {"a.wav": [DISHES]}),
        ("a.wav home 1 2.5 Dishes mixture a001", {"a.wav": [DISHES]}),
    ],
)
def test_headerless_sed_eval_layouts_are_read(read_text_events, rows, expected, delimiter):
    assert read_text_events(rows.replace(" ", delimiter)) == expected


def test_headerless_score_matrix_is_not_read_as_events(tmp_path):
    (tmp_path / "a.tsv").write_text("0\t0.5\t0.1\t0.9\n")
    with pytest.raises(InputError, match="no header"):
        read_events(tmp_path / "a.tsv")


@pytest.mark.parametrize(
    ("location", "expected_name"),
    [
        ("/data/upload/1/3f2a9c1d-porch.wav", "porch.wav"),
        ("/data/upload/1/3f2a9c1d-20270301-221500.wav", "20270301-221500.wav"),
        ("/data/local-files/?d=night/back%20porch.wav", "night/back porch.wav"),
        ("s3://bucket/20270301-221500.wav?signature=1", "20270301-221500.wav"),
    ],
)
def test_label_studio_export_names_the_original_recording(read_text_events, location, expected_name):
    tasks = [create_task(location, create_annotation(DISHES, DOG))]
    assert read_text_events(json.dumps(tasks), "export.json") == {expected_name: [DISHES, DOG]}


def test_label_studio_uses_the_valid_annotation_of_each_task(read_text_events, caplog):
    tasks = [
        create_task("a.wav", create_annotation(DISHES), create_annotation(DOG, ground_truth=True)),
        create_task("b.wav", create_annotation()),
        create_task("c.wav", create_annotation(DOG, was_cancelled=True)),
    ]
    assert read_text_events(json.dumps(tasks, indent=2), "export.json") == {"a.wav": [DOG], "b.wav": []}
    assert "without an annotation: c.wav" in caplog.text


@pytest.mark.parametrize(
    ("tasks", "message"),
    [
        ([create_task("a.wav", create_annotation(DOG), create_annotation(DISHES))], "several annotations"),
        ([create_task("a.png", create_annotation(DOG))], "task 1 names no audio file"),
        ([create_task("a.wav", create_annotation(Event("Dog", 2, 1)))], "before the start"),
        ([create_task("a.wav", create_annotation(Event("Dog", None, 1)))], "no start"),
        ([{"audio": "a.wav"}], "not a Label Studio export"),
    ],
)
def test_invalid_label_studio_export_is_rejected(read_text_events, tasks, message):
    with pytest.raises(InputError, match=message):
        read_text_events(json.dumps(tasks), "export.json")
