"""Files stored in format 1 must open in every later release. Never regenerate the files in format_1/.

`runs.tar.xz` holds three-step runs, trained by commit b17e73e, of every objective, optimiser and network part.
`runs.json` has their outputs for `AUDIO`, as stored and after that commit resumed them for two more steps. To keep
the archive small, the runs in `RUNS_WITHOUT_MODEL` lack their exported model, and the largest matrix of `companion`
is constant. The Hugging Face encoders have random weights.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from tone_bank import SAMPLE_RATE, generate_tone, make_tone_bank
from tone_corpus import write_corpus

import auricle
from auricle.training.detector_recipe import load_trained_network
from auricle.training.run import Run

FIXTURE_DIRECTORY = Path(__file__).parent / "format_1"
AUDIO = (generate_tone(700, 0.3, 0.1, 0.112) + generate_tone(2000, 0.2, 0.312) + 0.1 * generate_tone(50, 0.512)).astype(
    np.float32
)
EXPECTED = json.loads((FIXTURE_DIRECTORY / "expected.json").read_text())
EXPECTED_OUTPUTS = json.loads((FIXTURE_DIRECTORY / "runs.json").read_text())
RUN_NAMES = [name for name, outputs in EXPECTED_OUTPUTS.items() if "resumed" in outputs]
RUNS_WITHOUT_MODEL = ("pit", "separated")
STORED_TOLERANCE = 2e-4
RESUMED_TOLERANCE = 2e-3  # The two steps change each run's outputs by at least twice this.


@pytest.fixture(scope="module")
def archive_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("format_1")
    shutil.unpack_archive(FIXTURE_DIRECTORY / "runs.tar.xz", directory, filter="data")
    make_tone_bank(directory / "bank")
    write_corpus(directory)
    return directory


@pytest.fixture
def run_name(request, archive_directory, monkeypatch):
    monkeypatch.chdir(archive_directory)  # Recipes refer to other runs and to encoders by relative paths.
    if request.param in ("yamnet", "companion"):
        monkeypatch.setenv("AURICLE_YAMNET", str(request.getfixturevalue("shared") / "yamnet/yamnet.tflite"))
    return request.param


def compute_outputs(path):
    """Return a detector's raw scores, or the levels of a separator's stems in eight segments."""
    if path.name in ("pit", "mixit", "class_separation"):
        options = {"detector": "glu"} if path.name == "class_separation" else {}
        stems = auricle.Separator(path, **options).separate(AUDIO, sample_rate=SAMPLE_RATE)
        return [stems[name].reshape(8, -1).std(1) for name in sorted(stems)]
    return auricle.load(path, separate=path.stem == "separated").scores(AUDIO, sample_rate=SAMPLE_RATE, raw=True).values


def resume_run(directory, steps, data):
    recipe = Run(directory).read_recipe()
    recipe = recipe.model_copy(update={"training": recipe.training.model_copy(update={"steps": steps})})
    assert auricle.train(recipe, data, directory).step == steps


@pytest.mark.parametrize("run_name", EXPECTED_OUTPUTS, indirect=True)
def test_stored_model_reproduces_outputs(run_name, tmp_path):
    path = Path(run_name)
    if run_name in RUNS_WITHOUT_MODEL:
        path = shutil.copytree(run_name, tmp_path / run_name)
        resume_run(path, 3, "bank")
    np.testing.assert_allclose(compute_outputs(path), EXPECTED_OUTPUTS[run_name]["stored"], atol=STORED_TOLERANCE)


@pytest.mark.filterwarnings("ignore:At least one mel filter")
@pytest.mark.parametrize("run_name", RUN_NAMES, indirect=True)
def test_resumed_run_reproduces_outputs(run_name, tmp_path):
    directory = shutil.copytree(run_name, tmp_path / run_name)
    resume_run(directory, 5, "tones" if run_name == "tables" else "bank")
    np.testing.assert_allclose(
        compute_outputs(directory), EXPECTED_OUTPUTS[run_name]["resumed"], atol=RESUMED_TOLERANCE
    )


@pytest.mark.parametrize("run_name", ["dynamic"], indirect=True)
def test_user_recipe_resumes_its_run(run_name, tmp_path):
    directory = shutil.copytree(run_name, tmp_path / run_name)
    auricle.train(FIXTURE_DIRECTORY / "recipe.toml", "bank", directory, ["training.steps=5"])
    np.testing.assert_allclose(
        compute_outputs(directory), EXPECTED_OUTPUTS[run_name]["resumed"], atol=RESUMED_TOLERANCE
    )


@pytest.mark.parametrize("name", ["run", "learned.auricle"])
def test_detector_reproduces_decoded_scores(name):
    scores = auricle.load(FIXTURE_DIRECTORY / name).scores(AUDIO, sample_rate=SAMPLE_RATE)
    np.testing.assert_allclose(scores.values, EXPECTED[name], atol=1e-3)


def test_separator_reproduces_stem_levels():
    separator = auricle.Separator(FIXTURE_DIRECTORY / "separator.auricle", detector=FIXTURE_DIRECTORY / "run")
    levels = {name: stem.std() for name, stem in separator.separate(AUDIO, sample_rate=SAMPLE_RATE).items()}
    assert levels == pytest.approx(EXPECTED["separator.auricle"], abs=1e-3)


def test_network_matches_exported_model():
    output = load_trained_network(FIXTURE_DIRECTORY / "run").forward_audio(torch.from_numpy(AUDIO[None] - AUDIO.mean()))
    exported = auricle.load(FIXTURE_DIRECTORY / "run").scores(AUDIO, sample_rate=SAMPLE_RATE, raw=True)
    np.testing.assert_allclose(output.frames.detach()[0], exported.values, atol=1e-3)


def test_run_resumes_from_its_checkpoint_step(archive_directory, tmp_path, caplog):
    with caplog.at_level("INFO", "auricle"):
        resume_run(shutil.copytree(FIXTURE_DIRECTORY / "run", tmp_path / "run"), 62, archive_directory / "bank")
    assert "step 60" in caplog.text
