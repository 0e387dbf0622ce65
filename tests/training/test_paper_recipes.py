import numpy as np
import pytest
import torch
from tone_corpus import CLASSES, SHORT_RUN_SETTINGS, TINY_NETWORK_SETTINGS, write_corpus
from tone_model import generate_tones
from torch import nn

import auricle
from auricle.core.errors import UsageError
from auricle.detection.scorer import ModelScorer
from auricle.models.model_file import ModelFile
from auricle.training.detector_recipe import load_trained_network
from auricle.training.loop import train
from auricle.training.optimiser import Muon, build_optimisers
from auricle.training.recipe import load_recipe

RECIPES = ["dcase2021", "crnn", "rcrnn", "conformer", "skip-crnn", "skip-crnn-8", "skip-crnn-augmented", "fdy-crnn"]
AUDIO = np.stack([generate_tones(2.56, (label, 1, 2)) for label in CLASSES])


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("data"), strong=9, weak=6, unlabelled=2)


@pytest.mark.parametrize(
    ("name", "count"),
    [("dcase2021", 1_112_420), ("crnn", 1_040_884), ("rcrnn", 1_700_852), ("fdy-crnn", pytest.approx(11e6, rel=0.01))],
)
def test_parameter_count_matches_publication(name, count):
    network = load_recipe(name).build_network(tuple("abcdefghij"))
    assert sum(weight.numel() for weight in network.parameters()) == count


@pytest.mark.parametrize("name", RECIPES)
def test_exported_recipe_matches_network_at_other_lengths(name, data, tmp_path):
    narrow = ["network.front.widths=[4, 8, 8]"] if name in ("conformer", "fdy-crnn") else []
    train(name, data, tmp_path, [*SHORT_RUN_SETTINGS, *narrow, "data.strong=2", "training.steps=1"])
    with torch.no_grad():
        expected = load_trained_network(tmp_path).forward_audio(torch.from_numpy(AUDIO[:2])).frames
    assert expected.shape == (2, 40, 3)
    np.testing.assert_allclose(ModelScorer(ModelFile.read(tmp_path)).score_windows(AUDIO[:2]), expected, atol=1e-3)


@pytest.mark.parametrize("name", RECIPES)
def test_batch_norm_matches_official_baseline(name):
    front = load_recipe(name).build_network(CLASSES).front
    norms = [module for module in front.modules() if isinstance(module, nn.BatchNorm2d)]
    assert {(norm.eps, norm.momentum) for norm in norms} == {(0.001, 0.99)}


def test_fdy_scales_each_bin_to_unit_range_independently_of_batch():
    network, audio = load_recipe("fdy-crnn").build_network(CLASSES), torch.from_numpy(AUDIO)
    network.fit_scaling(audio)
    scaled = network.scaling(network.log_mel(audio))
    torch.testing.assert_close(scaled.amin((0, 1)), torch.zeros(128))
    torch.testing.assert_close(scaled.amax((0, 1)), torch.ones(128))
    torch.testing.assert_close(network.scaling(network.log_mel(audio[:1])), scaled[:1])


def test_muon_covers_wide_matrices_of_fdy():
    recipe = load_recipe("fdy-crnn", ["training={optimiser='muon', weight_decay=0.1}"])
    network = recipe.build_network(CLASSES)
    _, muon = build_optimisers(network, recipe.training)
    [group] = muon.param_groups
    assert isinstance(muon, Muon) and group["weight_decay"] == 0.1
    assert sum(map(torch.numel, group["params"])) > 0.99 * sum(map(torch.numel, network.parameters()))


def test_model_stores_per_class_medians(data, tmp_path):
    train("crnn", data, tmp_path, [*TINY_NETWORK_SETTINGS, "medians.Dog=11", "decoding.median_frames=3"])
    medians = {label: decoding.median_frames for label, decoding in auricle.load(tmp_path).decoding.items()}
    assert medians == {"Cat": 3, "Dog": 11, "Speech": 3}


def test_unknown_key_exits_with_suggestion_before_training(cli, tmp_path):
    result = cli("train", "crnn", "--data", tmp_path / "absent", "-o", tmp_path / "run", "--set", "augmentation.mixp=1")
    assert result.status == 2
    assert "Did you mean 'augmentation.mixup'" in result.err
    assert not (tmp_path / "run").exists()


def test_ensemble_averages_members_with_different_features(data, tmp_path):
    train("crnn", data, tmp_path / "a", TINY_NETWORK_SETTINGS)
    train(
        "crnn",
        data,
        tmp_path / "b",
        [*TINY_NETWORK_SETTINGS, "features.window=kaiser", "features.window_size=500", "features.mels=24"],
    )
    members = f"members=['{tmp_path / 'a'}', '{tmp_path / 'b'}']"
    for directory, rate in (("frozen", 1e-12), ("tuned", 0.05)):
        train("ensemble", data, tmp_path / directory, [*SHORT_RUN_SETTINGS, members, f"training.learning_rate={rate}"])
    first_scores, second_scores, frozen, tuned = (
        ModelScorer(ModelFile.read(tmp_path / run)).score_windows(AUDIO) for run in ("a", "b", "frozen", "tuned")
    )
    # Only the batch-norm statistics change in the frozen run.
    assert (
        abs(frozen - (first_scores + second_scores) / 2).mean()
        < min(abs(frozen - other).mean() for other in (first_scores, second_scores, tuned)) / 2
    )


def test_ensemble_refuses_different_frame_lengths(data, tmp_path):
    train("crnn", data, tmp_path / "a", TINY_NETWORK_SETTINGS)
    train("crnn", data, tmp_path / "b", [*TINY_NETWORK_SETTINGS, "features.hop=128"])
    with pytest.raises(UsageError, match="different hop"):
        train(
            "ensemble",
            data,
            tmp_path / "both",
            [*SHORT_RUN_SETTINGS, f"members=['{tmp_path / 'a'}', '{tmp_path / 'b'}']"],
        )


@pytest.mark.parametrize("settings", [[], ["members=runs/a,runs/b"], ["members=['runs/a']"]])
def test_ensemble_requires_two_members(settings):
    with pytest.raises(UsageError, match="two or more finished runs"):
        load_recipe("ensemble", settings)
