import json
import os

import numpy as np
import pytest
import soundfile
from pytest import approx
from score_tables import (
    generate_typed_case,
    to_event_objects,
    to_frame_scores,
    write_event_table,
    write_score_directory,
)
from scoring_cases import extract_detections, generate_case

from auricle.core.errors import InputError, UsageError
from auricle.core.events import Event, FrameScores
from auricle.detection.decoding import Decoding
from auricle.metrics.confusions import count_confusions
from auricle.metrics.evaluation import Criteria, evaluate
from auricle.metrics.fscores import intersection_f1
from auricle.metrics.psds import psds

F_SCORES = ("collar_f1", "intersection_f1", "segment_f1", "clip_f1")
DOG, CAT = Event("Dog", 1, 3), Event("Cat", 5, 7)


def make_scores(*events, classes=("Dog", "Cat"), seconds=10):
    """Frames of one second, with the score of the event that covers them."""
    values = np.zeros((seconds, len(classes)))
    for event in events:
        values[event.onset : event.offset, classes.index(event.label)] = event.score
    return FrameScores(classes, np.arange(seconds + 1.0), values)


def has_note(result, *words):
    return any(all(word in note for word in words) for note in result.notes)


def test_overlapping_reference_events_are_merged():
    reference = {"a": [Event("Dog", 1, 2), Event("Dog", 2, 2.5), Event("Dog", 1.5, 3), Event("Dog", 1.6, 1.7)]}
    result = evaluate(reference, {"a": make_scores(DOG)})
    assert [result[name] for name in result.metrics] == [1] * 8
    assert result.joined_events == 3 and has_note(result, "merged", "3")


def test_recording_without_events_contributes_duration_and_false_positives():
    reference, scores = {"a": [DOG], "b": []}, {"a": make_scores(Event("Dog", 1, 3, 0.8)), "b": make_scores(DOG)}
    result = evaluate(reference, scores, {"a": 10, "b": 62})  # One false positive in 72 s is 50 an hour.
    assert (result["psds1"], result["collar_f1"]) == approx((0.5, 2 / 3))
    from_durations = evaluate({"a": [DOG]}, scores, {"a": 10, "b": 62})
    assert from_durations["psds1"] == approx(0.5) and has_note(from_durations, "no reference events", "b")


def test_unpredicted_class_scores_zero():
    result = evaluate({"a": [DOG, CAT]}, {"a": [DOG]})
    assert [result[name] for name in F_SCORES] == [0.5] * 4
    assert has_note(result, "never predicted", "Cat")


def test_single_perfect_class_has_psds_1():
    result = evaluate({"a": [DOG]}, {"a": make_scores(DOG, classes=("Dog",))})
    assert (result["psds1"], result["psds2"], psds({"a": [DOG]}, [{"a": [DOG]}], {"a": 10}).value) == (1, 1, 1)


def test_empty_predictions_score_zero():
    for predictions in ({}, {"a": []}):
        assert [evaluate({"a": [DOG]}, predictions)[name] for name in F_SCORES] == [0] * 4
    assert psds({"a": [DOG]}, [{}], {"a": 10}).value == 0
    assert evaluate({"a": [DOG]}, {"a": make_scores()})["psds1"] == 0
    assert {metric.value for metric in evaluate({"a": [DOG]}, {"a": make_scores(seconds=0)}).metrics.values()} == {0}


def test_class_without_reference_events_is_ignored():
    result = evaluate({"a": [DOG]}, {"a": make_scores(DOG, CAT)})
    assert [result[name] for name in result.metrics] == [1] * 8
    assert has_note(result, "without reference events", "Cat")
    assert result.metrics["collar_f1"].micro_f1 == 1


@pytest.mark.parametrize("protocol", ["exact", "dcase2021"])
def test_additional_predicted_classes_change_no_figure(protocol):
    reference, scores = generate_typed_case(0)
    rng, extra_classes = np.random.default_rng(0), tuple(f"Extra_{index}" for index in range(26))
    wide_scores = {
        name: FrameScores(
            extra_classes + frames.classes,
            frames.edges,
            np.hstack([rng.random((len(frames.values), 26)), frames.values]),
        )
        for name, frames in scores.items()
    }
    wide_events = {
        name: [*events[1:], *(Event(label, 0, 1) for label in extra_classes)] for name, events in reference.items()
    }
    events = {name: events[1:] for name, events in reference.items()}
    criteria = Criteria(protocol=protocol, bootstrap=3)
    for narrow, wide in ((scores, wide_scores), (events, wide_events)):
        expected, actual = (evaluate(reference, system, criteria=criteria).as_dict() for system in (narrow, wide))
        (note,) = set(actual.pop("notes")) - set(expected.pop("notes"))
        assert actual == expected
        assert "(26)" in note and len(note) < 120


def test_classes_option_restricts_reference():
    result = evaluate({"a": [DOG, CAT]}, {"a": make_scores(DOG)}, criteria=Criteria(classes=("dog",)))
    assert [result[name] for name in result.metrics] == [1] * 8
    with pytest.raises(UsageError, match="Bird"):
        evaluate({"a": [DOG]}, {"a": [DOG]}, criteria=Criteria(classes=("Bird",)))


def test_1000_classes_are_scored_with_sparse_confusions():
    classes = tuple(f"c{index}" for index in range(1000))
    events = {"a": [Event(label, index % 100, index % 100 + 1) for index, label in enumerate(classes)]}
    result = evaluate(events, {"a": FrameScores(classes, np.arange(101.0), np.tile(np.eye(100), 10))})
    assert [result[name] for name in result.metrics] == approx([1] * 8)
    assert result.confusions["c7"] == {"c7": 1, "": 0}


def test_empty_reference_scores_zero():
    assert {metric.value for metric in evaluate({"a": []}, {"a": make_scores(DOG)}).metrics.values()} == {0}


def test_unmatched_names_and_classes_are_reported():
    predictions = {"a.flac": [Event("dog", 1, 3), Event("Bird", 1, 2), Event("Dog", 4, 4)], "z.wav": [DOG]}
    result = evaluate({"a.wav": [DOG]}, predictions)
    assert result["collar_f1"] == 1
    for words in (("Ignored", "z.wav"), ("Bird",), ("'dog'", "'Dog'"), ("zero-length", "Dog at 4 s")):
        assert has_note(result, *words)
    with pytest.raises(InputError, match=r"z\.wav.*a\.wav"):
        evaluate({"a.wav": [DOG]}, {"z.wav": [DOG]})
    with pytest.raises(UsageError, match=r"z\.wav"):
        intersection_f1({"a.wav": [DOG]}, predictions)


def test_recording_without_scores_counts_as_missed():
    result = evaluate({"a": [DOG], "b": [DOG]}, {"a": make_scores(DOG)})
    assert (result["psds1"], result["clip_map"]) == (0.5, 0.5) and has_note(result, "without scores", "b")


def test_score_column_order_is_irrelevant():
    scores = {"a": make_scores(DOG, CAT), "b": make_scores(DOG, CAT, classes=("Cat", "Dog"))}
    assert evaluate({"a": [DOG, CAT], "b": [DOG, CAT]}, scores)["psds1"] == 1


def test_class_limit_raises_input_error():
    with pytest.raises(InputError, match="limit of 1,000 classes"):
        evaluate({"a": [Event(f"c{index}", 0, 1) for index in range(1001)]}, {})


def test_confusions_count_covering_classes():
    predictions = {"a": [DOG, Event("Dog", 5, 7), Event("Dog", 8, 9)]}
    assert count_confusions({"a": [DOG, CAT]}, predictions) == {"Dog": {"Cat": 1, "Dog": 1, "": 1}}


def test_paired_bootstrap_separates_different_systems():
    reference, scores = generate_case(0, recording_count=30)
    reference, better, worse = (
        to_event_objects(side)
        for side in (reference, extract_detections(scores, 0.5), extract_detections(scores, 0.72))
    )
    criteria = Criteria(bootstrap=100)
    result = evaluate(reference, better, criteria=criteria, against=worse)
    low, high = result.intervals["segment_f1"]
    assert low < result["segment_f1"] < high
    assert result.difference_intervals["segment_f1"][0] > 0
    assert set(evaluate(reference, better, criteria=criteria, against=better).difference_intervals.values()) == {(0, 0)}
    assert has_note(evaluate({"a": [DOG]}, {"a": [DOG]}, criteria=criteria), "No intervals")


def test_comparison_has_paired_intervals_by_default(monkeypatch):
    monkeypatch.setattr("auricle.metrics.evaluation.COMPARISON_RESAMPLE_COUNT", 30)
    reference, raw = generate_typed_case(0)
    decoding = dict.fromkeys(("Cat", "Dog", "Speech"), Decoding(median_frames=41))
    result = evaluate(reference, raw, against=raw, against_decoding=decoding)
    assert result.difference_intervals.keys() == result.metrics.keys()
    assert result.differences["psds1"] == approx(result["psds1"] - evaluate(reference, raw, decoding=decoding)["psds1"])
    assert 0 < result.difference_intervals["psds1"][0] < result.difference_intervals["psds1"][1]


@pytest.fixture
def case_directory(tmp_path):
    reference, scores = generate_case(2, recording_count=12)
    for threshold in (0.3, 0.49, 0.7):
        write_event_table(
            tmp_path / f"points/predictions_th_{threshold}.tsv", to_event_objects(extract_detections(scores, threshold))
        )
    (tmp_path / "audio").mkdir()
    for name, rows in scores.items():
        soundfile.write((tmp_path / "audio" / name).with_suffix(".flac"), np.zeros(len(rows) * 1000), 8000)
    write_score_directory(tmp_path / "scores", to_frame_scores(scores))
    write_event_table(tmp_path / "reference.tsv", to_event_objects(reference))
    return tmp_path


def test_metrics_depend_on_prediction_type(cli, case_directory):
    def run_evaluate(predictions, *options):
        command_result = cli(
            "evaluate", case_directory / "reference.tsv", case_directory / predictions, "--json", *options
        )
        assert command_result.status == 0, command_result.err
        return {name: value for name, value in json.loads(command_result.out).items() if isinstance(value, float)}

    events = run_evaluate("points/predictions_th_0.49.tsv")
    points, scores = (
        run_evaluate("points", "--durations", case_directory / "audio"),
        run_evaluate("scores", "--threshold", 0.49),
    )
    assert tuple(events) == F_SCORES
    assert points.keys() - events.keys() == {"psds1", "psds2"}
    assert scores.keys() - points.keys() == {"segment_mpauc", "clip_map"}
    assert events.items() <= points.items() and events.items() <= scores.items()
    custom = run_evaluate("scores", "--dtc", 0.1, "--gtc", 0.1, "--alpha-ct", 0.5)
    assert custom["psds"] == custom["psds2"] > points["psds2"]


def test_command_prints_table_and_writes_plots(cli, case_directory):
    options = (
        "--against",
        case_directory / "points/predictions_th_0.7.tsv",
        "--bootstrap",
        20,
        "--plots",
        case_directory / "plots",
    )
    command_result = cli("evaluate", case_directory / "reference.tsv", case_directory / "scores", *options)
    overall = next(line for line in command_result.out.splitlines() if line.startswith("Overall"))
    expected = evaluate(case_directory / "reference.tsv", case_directory / "scores")
    assert overall.split()[-8:] == [f"{expected[name]:.3f}" for name in expected.metrics]
    assert "differ" in command_result.err and "segment_f1" in command_result.err
    image_names = {
        path.name for path in (case_directory / "plots").iterdir() if path.read_bytes().startswith(b"\x89PNG")
    }
    assert image_names == {"psds1.png", "psds2.png", "confusions.png"}


def test_plots_do_not_replace_user_files(cli, case_directory):
    (case_directory / "psds1.png").write_bytes(b"\x89PNG user")
    arguments = "evaluate", case_directory / "reference.tsv", case_directory / "scores", "--plots", case_directory
    refused = cli(*arguments)
    assert (refused.status, refused.out) == (2, "") and "psds1.png" in refused.err
    assert (case_directory / "psds1.png").read_bytes() == b"\x89PNG user"
    assert cli(*arguments, "--overwrite").status == cli(*arguments).status == 0


def test_label_option_names_class_of_unlabelled_raven_table(cli, tmp_path):
    header = "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\n"
    (tmp_path / "a.selections.txt").write_text(f"{header}1\tSpectrogram 1\t1\t1\t3\n")
    arguments = "evaluate", write_event_table(tmp_path / "labels.tsv", {"a.wav": [DOG]}), tmp_path / "a.selections.txt"
    assert "--label" in cli(*arguments).err
    assert json.loads(cli(*arguments, "--label", "Dog", "--json").out)["collar_f1"] == 1


def test_events_are_read_from_pipe(case_directory):
    read_descriptor, write_descriptor = os.pipe()
    with os.fdopen(read_descriptor) as pipe:
        with os.fdopen(write_descriptor, "w") as source:
            source.write((case_directory / "reference.tsv").read_text())
        assert evaluate(case_directory / "reference.tsv", f"/dev/fd/{pipe.fileno()}")["collar_f1"] == 1


def test_clip_labels_give_clip_scores(cli, tmp_path):
    (tmp_path / "weak.tsv").write_text("filename\tevent_labels\na.wav\tDog,Cat\nb.wav\tDog\n")
    scores = write_score_directory(tmp_path / "scores", {"a": make_scores(DOG, CAT), "b": make_scores(CAT)})
    result = json.loads(cli("evaluate", tmp_path / "weak.tsv", scores, "--json").out)
    assert result["detail"].keys() == {"clip_f1", "clip_map"}
    assert (result["clip_f1"], result["clip_map"]) == approx((2 / 3, 0.75))


def test_audacity_track_is_accepted_as_reference(tmp_path):
    (tmp_path / "Label Track.txt").write_text("1.0\t3.0\tDog\n")
    result = evaluate(tmp_path / "Label Track.txt", {"kitchen.m4a": make_scores(DOG)}, {"kitchen.m4a": 10})
    assert (result["psds1"], result.recordings) == (1, 1)


def test_stem_directories_are_scored_by_si_snr(cli, tmp_path):
    dog, cat = 0.1 * np.random.default_rng(0).standard_normal((2, 8000))
    for directory, stems in {"reference": (dog, cat), "estimated": (dog + 0.1 * cat, cat + 0.1 * dog)}.items():
        (tmp_path / directory / "mix").mkdir(parents=True)
        for index, stem in enumerate(stems):
            soundfile.write(tmp_path / directory / "mix" / f"{index}.wav", stem, 16000)
    arguments = "evaluate", tmp_path / "reference", tmp_path / "estimated"
    gain = json.loads(cli(*arguments, "--json").out)["multi_source_si_snri"]
    assert gain == approx(20, abs=0.3)
    assert f"{gain:.1f} dB" in cli(*arguments).out


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["points"], 2, "--durations"),
        (["missing"], 1, "No such file"),
        (["scores", "--dtc", "7"], 2, "dtc"),
        (["scores", "--threshold", "nan"], 2, "threshold"),
        (["scores", "--durations", "reference.tsv"], 1, "no header"),
        (["scores", "--durations", "audio/1.flac"], 1, "durations lack"),
        (["reference.tsv", "--max-efpr", "50"], 2, "A PSDS requires"),
    ],
)
def test_invalid_arguments_print_one_error_line(cli, case_directory, monkeypatch, arguments, status, message):
    monkeypatch.chdir(case_directory)
    command_result = cli("evaluate", "reference.tsv", *arguments)
    assert (command_result.status, command_result.out, command_result.err.count("\n")) == (status, "", 1)
    assert message in command_result.err
