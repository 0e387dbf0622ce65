"""DataFrames, sed_scores_eval's dictionaries, and MAESTRO's soft labels as inputs of `evaluate`."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from score_tables import generate_typed_case, write_event_table, write_score_directory

from auricle import Criteria, Event, FrameScores, InputError, UsageError, evaluate, tune
from auricle.metrics.maestro import merge_clip_scores

REFERENCE = {"a.wav": [Event("Dog", 1, 2)]}


def get_values(result):
    return {name: result[name] for name in result.metrics}


def test_dataframes_and_tuples_give_same_results_as_files(tmp_path):
    reference, scores = generate_typed_case(0, recording_count=6)
    reference["5.wav"] = []
    table, directory = write_event_table(tmp_path / "a.tsv", reference), write_score_directory(tmp_path / "s", scores)
    score_frames = {path.stem: pd.read_csv(path, sep="\t") for path in directory.iterdir()}
    tuples = {name[:-4]: [(item.onset, item.offset, item.label) for item in items] for name, items in reference.items()}
    durations = pd.DataFrame({"filename": list(reference), "duration": 12})
    expected = get_values(evaluate(table, directory, dict.fromkeys(reference, 12)))
    for source in (table, tuples, pd.read_csv(table, sep="\t")):
        assert get_values(evaluate(source, score_frames, durations)) == approx(expected)
    assert tune(tuples, score_frames, method="keep") == tune(table, directory, method="keep")


def test_event_dataframe_is_accepted_directly_or_by_recording():
    table = pd.DataFrame({"filename": ["a.wav"], "onset": [1.0], "offset": [2.0], "event_label": ["Dog"]})
    for predictions in (table, {"a.wav": table}, {"a.wav": table.drop(columns="filename")}):
        assert evaluate(REFERENCE, predictions)["collar_f1"] == 1


def test_weak_label_dataframe_gives_clip_metrics():
    table = pd.DataFrame({"filename": ["a.wav", "b.wav"], "event_labels": ["Dog,Cat", None]})
    assert get_values(evaluate(table, REFERENCE)) == {"clip_f1": 0.5}


@pytest.mark.parametrize(
    ("predictions", "error_type", "message"),
    [
        (pd.DataFrame({"onset": [0], "offset": [1], "Dog": [1]}), UsageError, "recording name"),
        (pd.DataFrame({"filename": ["a.wav"], "onset": [0], "offset": [1]}), UsageError, "no column event_label"),
        ({"a.wav": pd.DataFrame({"Dog": [1]})}, UsageError, "no column onset"),
        ({"a.wav": pd.DataFrame({"onset": [0], "offset": [1], "Dog": [np.nan]})}, InputError, "finite"),
        ({"a.wav": pd.DataFrame({"onset": [0], "offset": [1], "Dog": ["high"]})}, InputError, "numbers"),
        ({"a.wav": pd.DataFrame({"onset": [0, 2], "offset": [1, 3], "Dog": [1, 1]})}, InputError, "last offset"),
        ({"a.wav": [("Dog", 1, 2)]}, InputError, r"\(onset, offset, label\)"),
        ({"a.wav": [(2, 1, "Dog")]}, InputError, "onset <= offset"),
        ([Event("Dog", 1, 2)], UsageError, "got list"),
    ],
)
def test_invalid_in_memory_predictions_raise_errors(predictions, error_type, message):
    with pytest.raises(error_type, match=message):
        evaluate(REFERENCE, predictions)


def test_soft_labels_are_thresholded_and_merged(tmp_path):
    rows = [f"a.wav\t{second}\t{second + 1}\tcar\t{value}" for second, value in enumerate([0.2, 0.7, 0.9, 0.5])]
    (tmp_path / "soft.tsv").write_text("\n".join(["filename\tonset\toffset\tevent_label\tconfidence", *rows]))
    for reference in (tmp_path / "soft.tsv", pd.read_csv(tmp_path / "soft.tsv", sep="\t")):
        assert evaluate(reference, {"a": [(1, 3, "car")]})["collar_f1"] == 1
        assert evaluate(reference, {"a": [(1, 4, "car")]}, criteria=Criteria(label_threshold=0.3))["collar_f1"] == 1


def test_detections_with_low_scores_remain_reference_events():
    detections = {"a": [Event("Dog", 0, 3, 0.2), Event("Dog", 6, 9, 0.9)]}
    assert evaluate(detections, detections)["collar_f1"] == 1


def test_overlapping_maestro_clips_are_scored_as_one_recording():
    edges = np.array([0, 0.5, 1.25, 2])
    scores = {
        "park_01-000000-000200": FrameScores(("car",), edges, np.array([[0.0], [0.4], [0.8]])),
        "park_01-000100-000300": FrameScores(("car",), edges, np.array([[1.0], [0.8], [0.0]])),
    }
    assert merge_clip_scores(scores)["park_01"].values[:, 0] == approx([0.2, (0.7 + 0.9) / 2, 0.2])
    clip_labels = {
        "park_01-000000-000200.wav": [(0, 1, "car", 0.1), (1, 2, "car", 0.8)],
        "park_01-000100-000300.wav": [(0, 1, "car", 0.8)],
    }
    for reference in (clip_labels, {"park_01.wav": [(1, 2, "car", 0.8)]}):
        result = evaluate(reference, scores)
        assert (result.recordings, result["segment_mpauc"], result["collar_f1"]) == (1, 1, 1)
