"""`decode`, `ensemble` and `submit`."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from pytest import approx
from score_tables import generate_typed_case, write_event_table, write_score_directory

import auricle
from auricle import FrameScores

METADATA = """
submission:
  label: Author_Institute_task4_1
  name: Example system
  abbreviation: EX
  authors: [{firstname: First, lastname: Last, corresponding: true}]
system:
  description: {input_sampling_rate: 16, acoustic_features: log-mel energies}
  complexity: {total_parameters: 1000}
  source_code: null
results:
  devtest: {desed: {PSDS1: 0.5}, maestro: {mPAUC: 0.7}}
"""
SUBMIT_OPTIONS = "--metadata", "meta.yaml", "--report", "report.pdf", "--recording-count", 6, "-o", "entry.zip"


@pytest.fixture(autouse=True)
def case_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    reference, raw = generate_typed_case(0, recording_count=6)
    write_event_table(Path("labels.tsv"), reference)
    write_score_directory(Path("raw"), raw)
    decoding = {"cat": {"median_frames": 3}, "dog": {"method": "boxes"}, "speech": {"midpoint": 0.4}}
    Path("decoding.json").write_text(json.dumps(decoding))
    Path("meta.yaml").write_text(METADATA)
    Path("report.pdf").write_bytes(b"%PDF-1.4\n")


def test_decoded_files_score_like_evaluate_with_decoding(cli):
    arguments = "decode", "raw", "--decoding", "decoding.json"
    assert cli(*arguments, "-o", "events.tsv", "--scores", "final").status == 0
    expected = auricle.evaluate("labels.tsv", "raw", decoding="decoding.json")
    for predictions in ("events.tsv", "final"):
        actual = auricle.evaluate("labels.tsv", predictions)
        assert [actual[name] for name in actual.metrics] == approx([expected[name] for name in actual.metrics])
    assert cli(*arguments).out == Path("events.tsv").read_text()
    assert sorted(path.name for path in Path("final").iterdir()) == [f"{index}.tsv" for index in range(6)]
    assert auricle.decode_scores("raw", "decoding.json")[0].name == "0.wav"


@pytest.mark.parametrize(
    "arguments",
    [
        ["decode", "raw", "--decoding", "decoding.json", "--scores", "raw", "--overwrite"],
        ["decode", "raw", "--decoding", "decoding.json", "-o", "decoding.json", "--overwrite"],
        ["decode", "raw", "--decoding", "decoding.json", "--scores", "user"],
        ["ensemble", "raw", "raw", "-o", "raw", "--overwrite"],
        ["ensemble", "raw", "raw", "-o", "user"],
        ["submit", "raw", "raw", "raw", *SUBMIT_OPTIONS],
    ],
)
def test_inputs_and_user_files_are_not_replaced(cli, arguments):
    write_score_directory(Path("user"), generate_typed_case(1, recording_count=2)[1])
    with zipfile.ZipFile("entry.zip", "w") as archive:
        archive.writestr("notes.txt", "user")
    expected = {path: path.read_bytes() for path in Path().rglob("*.*")}
    assert cli(*arguments).status == 2
    assert {path: path.read_bytes() for path in Path().rglob("*.*")} == expected


def test_ensemble_averages_different_frames_and_classes(cli):
    first = {"a_30.000": FrameScores(("Dog", "Cat"), np.array([0.0, 1, 2]), np.array([[0.0, 0.1], [1, 0.2]]))}
    second = {"a_30.000": FrameScores(("dog",), np.array([0, 1.5, 3]), np.array([[0.4], [0.8]]))}
    arguments = "ensemble", write_score_directory(Path("first"), first), write_score_directory(Path("second"), second)
    for _ in range(2):  # Repeating the command replaces its own output.
        assert cli(*arguments, "--weight", 3, "--weight", 1, "-o", "mean").status == 0
    for scores in (auricle.read_scores("mean"), auricle.ensemble_scores([first, second], weights=[3, 1])):
        assert scores["a_30.000"].classes == ("Dog", "Cat")
        assert scores["a_30.000"].edges.tolist() == [0, 1, 1.5, 2, 3]
        assert approx(np.array([[0.1, 0.85, 0.95, 0.8], [0.1, 0.2, 0.2, 0]]), abs=1e-6) == scores["a_30.000"].values.T


def test_ensemble_rejects_different_recordings_and_invalid_weights():
    partial = generate_typed_case(0, recording_count=5)[1]
    with pytest.raises(auricle.InputError, match="recordings: 5"):
        auricle.ensemble_scores(["raw", partial])
    with pytest.raises(auricle.UsageError, match="weights"):
        auricle.ensemble_scores(["raw", "raw"], weights=[1])


def test_submission_has_challenge_layout_and_classes(cli):
    for _ in range(2):
        result = cli("submit", "raw", "raw", "raw", "--decoding", "decoding.json", *SUBMIT_OPTIONS)
        assert result.status == 0 and "submitted as 0 (24)" in result.err
    prefix = "task4/Author_Institute_task4_1/Author_Institute_task4_1"
    runs = [f"{prefix}_run{run}{suffix}.output" for run in (1, 2, 3) for suffix in ("", "_unprocessed")]
    with zipfile.ZipFile("entry.zip") as archive:
        assert set(archive.namelist()) == {
            "task4/Author_Institute_task4.technical_report.pdf",
            f"{prefix}.meta.yaml",
            *(f"{run}/{index}.tsv" for run in runs for index in range(6)),
        }
        archive.extractall()
    assert len(auricle.read_scores(runs[0])["0"].classes) == 27
    for run, decoding in zip(runs[:2], ["decoding.json", None], strict=True):
        expected = auricle.evaluate("labels.tsv", "raw", decoding=decoding)["psds1"]
        assert auricle.evaluate("labels.tsv", run)["psds1"] == approx(expected)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Author_Institute_task4_1", "../entry", "submission.label"),
        ("Example system", "My baseline", "baseline"),
        (", corresponding: true", "", "corresponding"),
        ("1000", "1M", "total_parameters"),
        ("mPAUC", "AUC", "maestro.mPAUC"),
        ("authors: [", "authors: [[", "invalid YAML"),
    ],
)
def test_submission_rejects_invalid_metadata(cli, old, new, message):
    Path("meta.yaml").write_text(METADATA.replace(old, new))
    result = cli("submit", "raw", "raw", "raw", *SUBMIT_OPTIONS)
    assert result.status == 1 and message in result.err and not Path("entry.zip").exists()


def test_submission_requires_three_complete_runs():
    options = {"metadata": "meta.yaml", "report": "report.pdf"}
    with pytest.raises(auricle.UsageError, match="3 training runs"):
        auricle.write_submission(["raw"], "entry.zip", **options)
    with pytest.raises(auricle.InputError, match="2,200"):
        auricle.write_submission(["raw"] * 3, "entry.zip", **options)
