import json
from dataclasses import replace

import numpy as np
import pytest
import soundfile
from pytest import approx
from score_tables import generate_typed_case, write_event_table, write_score_directory
from tone_model import generate_tones

import auricle
from auricle.core.events import Event, FrameScores
from auricle.detection.decoding import Decoding, smooth_scores
from auricle.detection.decoding_file import read_decoding
from auricle.metrics.evaluation import evaluate
from auricle.models.model_file import ModelFile
from auricle.tuning.model import tune


@pytest.mark.parametrize("metric", ["psds1", "psds2", "collar_f1", "intersection_f1", "segment_f1", "clip_f1"])
@pytest.mark.parametrize("method", ["median", "boxes"])
def test_tuning_results_match_evaluate(metric, method):
    reference, raw = generate_typed_case(0)
    tuning = tune(reference, raw, metric=metric, method=method)
    assert {decoding.method for decoding in tuning.decoding.values()} == {method}
    for decoding, per_class, overall in (
        (tuning.decoding, tuning.after, tuning.overall_after),
        (dict.fromkeys(tuning.before, Decoding()), tuning.before, tuning.overall_before),
    ):
        result = evaluate(reference, raw, decoding=decoding)
        assert result.metrics[metric].per_class == approx(per_class)
        assert result[metric] == approx(overall)


def test_summary_row_is_psds_with_instability_cost(cli, tmp_path):
    reference, raw = generate_typed_case(0)
    paths = write_event_table(tmp_path / "labels.tsv", reference), write_score_directory(tmp_path / "raw", raw)
    *class_rows, _, summary = cli("tune", *paths, "-o", tmp_path / "d.json").out.splitlines()[1:]
    expected = evaluate(*paths, decoding=tmp_path / "d.json")["psds1"]
    assert summary.split()[-1] == f"{expected:.3f}"
    assert expected < np.mean([float(row.split()[-1]) for row in class_rows]) - 0.01


@pytest.mark.parametrize("name", ["notes.json", "notes.auricle"])
def test_output_replaces_only_files_of_its_kind(cli, labelled_recordings, tone_model, tmp_path, name):
    (tmp_path / name).write_text('{"user": "notes"}')
    arguments = "tune", "reference.tsv", "audio", "--model", tone_model, "--method", "keep", "-o", name
    refused = cli(*arguments)
    assert refused.status == 2 and name in refused.err
    assert (tmp_path / name).read_text() == '{"user": "notes"}'
    assert cli(*arguments, "--overwrite").status == cli(*arguments).status == 0
    assert "Dog" in read_decoding(name)


def test_calibration_aligns_thresholds_across_classes():
    def generate_skewed_case(seed):
        reference, raw = generate_typed_case(seed, 40)
        return reference, {name: replace(frames, values=frames.values ** [3, 1, 0.3]) for name, frames in raw.items()}

    decoding = tune(*generate_skewed_case(1), metric="segment_f1").decoding
    assert [parameters.threshold for parameters in decoding.values()] == [0.5] * 3
    assert evaluate(*generate_skewed_case(2))["segment_f1"] < 0.7
    assert min(evaluate(*generate_skewed_case(2), decoding=decoding).metrics["segment_f1"].per_class.values()) > 0.85


def test_single_event_does_not_determine_threshold(caplog):
    reference, raw = generate_typed_case(3, 40)
    reference = {name: [event for event in events if event.label != "Cat"] for name, events in reference.items()}
    reference["0.wav"].append(Event("Cat", 1, 2))
    for frames in raw.values():
        frames.values[:, 0] = 0.001
    raw["0.wav"].values[8:16, 0] = 0.03
    assert tune(reference, raw, metric="intersection_f1").decoding["Cat"].midpoint > 0.3
    assert "Cat" in caplog.text


@pytest.fixture
def labelled_recordings(tmp_path, monkeypatch):
    """Recordings with four barks, which the reference labels as one event."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "audio").mkdir()
    rows = ["filename\tonset\toffset\tevent_label"]
    for index in range(3):
        barks = [("Dog", 1 + 0.7 * bark, 1.45 + 0.7 * bark) for bark in range(4)]
        soundfile.write(f"audio/{index}.flac", generate_tones(6, *barks, ("Cat", 4, 5)), 16000)
        rows += [f"{index}.wav\t1\t3.55\tdog", f"{index}.wav\t4\t5\tcat"]
    (tmp_path / "reference.tsv").write_text("\n".join(rows))


def test_tuned_model_reproduces_reference_events(cli, labelled_recordings, tone_model):
    command_result = cli(
        "tune", "reference.tsv", "audio", "--model", tone_model, "--metric", "collar_f1", "-o", "tuned.auricle"
    )
    assert command_result.status == 0 and "Dog" in command_result.out and "Speech" in command_result.err
    assert len(auricle.detect("audio/0.flac", model=tone_model)) == 5
    assert [event.label for event in auricle.detect("audio/0.flac", model="tuned.auricle")] == ["Dog", "Cat"]
    assert read_decoding("tuned.auricle")["Speech"] == read_decoding(tone_model)["Speech"]
    assert ModelFile.read("tuned.auricle").parts == ModelFile.read(tone_model).parts


def test_evaluate_applies_decoding_tuned_on_score_files(cli, labelled_recordings, tone_model):
    cli("detect", "audio", "--model", tone_model, "--scores", "raw", "--raw")
    tuned = json.loads(cli("tune", "reference.tsv", "raw", "--metric", "collar_f1", "-o", "d.json", "--json").out)
    assert set(tuned["after"].values()) == {1}
    assert json.loads(cli("evaluate", "reference.tsv", "raw", "--decoding", "d.json", "--json").out)["collar_f1"] == 1


def test_final_scores_are_not_smoothed_twice(tone_model, tmp_path, caplog):
    reference, raw = generate_typed_case(4)
    reference = {
        name: [Event(event.label, event.onset * 0.256, event.offset * 0.256) for event in events]
        for name, events in reference.items()
    }
    raw = {
        name: FrameScores(frames.classes, np.arange(len(frames.edges)) * 0.032, frames.values)
        for name, frames in raw.items()
    }
    first = tune(reference, raw, model=tone_model, output=tmp_path / "first.auricle", method="boxes").decoding
    assert "already smoothed" not in caplog.text
    final = {name: smooth_scores(frames, first) for name, frames in raw.items()}
    assert tune(reference, final, model=tmp_path / "first.auricle").decoding == first
    assert "already smoothed" in caplog.text


def test_clip_labels_tune_only_calibration():
    reference, raw = generate_typed_case(5)
    tuning = tune({name: {event.label for event in events} for name, events in reference.items()}, raw)
    assert tuning.metric == "clip_f1"
    assert {(decoding.method, decoding.median_frames) for decoding in tuning.decoding.values()} == {("median", 7)}
    assert sum(tuning.after.values()) >= sum(tuning.before.values())


@pytest.mark.parametrize(
    ("scores", "options", "status", "message"),
    [
        ("0\t0.032\t0.5", ["-o", "reference.tsv"], 2, "NAME.auricle"),
        ("0\t0.032\t0.5", ["-o", "model.auricle"], 2, "overwritten"),
        ("0\t0.5\t0.5", [], 2, "frame length"),
        ("0\t0.032\t7", [], 1, "from 0 to 1"),
        ("", [], 1, "no frames"),
    ],
)
def test_invalid_arguments_report_cause(
    cli, labelled_recordings, tone_model, tmp_path, scores, options, status, message
):
    (tmp_path / "model.auricle").write_bytes(tone_model.read_bytes())
    (tmp_path / "0.tsv").write_text(f"onset\toffset\tDog\n{scores}")
    command_result = cli("tune", "reference.tsv", "0.tsv", "--model", "model.auricle", *options)
    assert command_result.status == status and message in command_result.err
