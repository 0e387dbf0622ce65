"""Warm starts, resuming, output safety, and settings that training would ignore."""

import json
import shutil

import numpy as np
import pytest
import soundfile
import torch
from tone_bank import make_tone_bank
from tone_corpus import SHORT_RUN_SETTINGS, TINY_NETWORK_SETTINGS, write_corpus
from tone_model import generate_tones

import auricle
from auricle.core.errors import UsageError
from auricle.core.events import FrameScores
from auricle.data.corpus import open_corpus
from auricle.detection.decoding import Decoding
from auricle.networks.base import find_detectors
from auricle.training.detector_recipe import load_trained_network
from auricle.training.loop import train
from auricle.training.objective import DistributedContext
from auricle.training.optimiser import build_optimisers
from auricle.training.recipe import load_recipe
from auricle.training.run import Run, TrainingState
from auricle.training.sweep import sweep
from auricle.training.validation import compute_event_metrics
from auricle.training.warm_start import load_initial_weights


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("data"), strong=9, weak=6, unlabelled=2)


@pytest.fixture(scope="module")
def finished_run(data, tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    train("crnn", data, directory, TINY_NETWORK_SETTINGS)
    return directory


def save_untrained_run(directory, recipe, data):
    objective, run = recipe.build_objective(data, DistributedContext()), Run(directory)
    run.write_description(recipe, objective.classes, "")
    run.save_results(objective.network, TrainingState())
    return objective.eval()


def test_warm_start_matches_detector_classes_by_name(tmp_path):
    bank, recipe = (
        make_tone_bank(tmp_path / "bank"),
        load_recipe("crnn", [*TINY_NETWORK_SETTINGS, "network.frames_per_step=2"]),
    )
    source = save_untrained_run(tmp_path / "run", recipe, bank)
    (bank / "foreground/Cat").rename(bank / "foreground/Whistle")
    shutil.copytree(bank / "foreground/Dog", bank / "foreground/Zither")
    target = recipe.build_objective(bank, DistributedContext()).eval()
    initial_bias = target.network.classifier.bias.detach().clone()
    load_initial_weights(target, Run(tmp_path / "run"))

    assert (source.classes, target.classes) == (("Cat", "Dog"), ("Dog", "Whistle", "Zither"))
    audio = torch.from_numpy(generate_tones(1.024, ("Dog", 0.2, 0.7))[None])
    torch.testing.assert_close(target.predict_audio(audio).frames[..., 0], source.predict_audio(audio).frames[..., 1])
    assert torch.equal(target.network.classifier.bias.view(2, 3)[:, 1:], initial_bias.view(2, 3)[:, 1:])


def test_warm_start_matches_separator_classes_by_name(tmp_path):
    bank = make_tone_bank(tmp_path / "bank")
    (tmp_path / "recipe.toml").write_text('objective = "class-separation"\nnetwork.widths = [4, 4, 4]')
    recipe = load_recipe(tmp_path / "recipe.toml")
    source = save_untrained_run(tmp_path / "run", recipe, bank)
    shutil.copytree(bank / "foreground/Dog", bank / "foreground/Bell")
    target = recipe.build_objective(bank, DistributedContext()).eval()
    load_initial_weights(target, Run(tmp_path / "run"))

    power = torch.rand(1, 16, target.bands.shape[1])
    expected = source.network(power, torch.tensor([[0.3, 0.9]]))
    torch.testing.assert_close(target.network(power, torch.tensor([[0, 0.3, 0.9]]))[:, 1:], expected)


def test_warm_start_refuses_different_network(data, finished_run, tmp_path):
    with pytest.raises(UsageError, match="different network"):
        train(
            "crnn",
            data,
            tmp_path,
            [*TINY_NETWORK_SETTINGS, "network.context.width=4", f"training.start_from={finished_run}"],
        )


@pytest.mark.parametrize("change", ["audio", "label", "removal"])
def test_resume_refuses_different_data(data, finished_run, tmp_path, change):
    run, data = shutil.copytree(finished_run, tmp_path / "run"), shutil.copytree(data, tmp_path / "data")
    if change == "audio":
        soundfile.write(data / "strong0.wav", generate_tones(1.024, ("Dog", 0, 1)), 16_000)
    elif change == "label":
        (data / "weak.tsv").write_text((data / "weak.tsv").read_text().replace("Cat", "Dog", 1))
    else:
        (data / "unlabelled0.wav").unlink()
    with pytest.raises(UsageError, match="different audio or labels"):
        train("crnn", data, run, [*TINY_NETWORK_SETTINGS, "training.steps=3"])
    assert (run / "run.json").read_bytes() == (finished_run / "run.json").read_bytes()


def test_resume_accepts_moved_data_and_overrides_of_recipe_object(data, finished_run, tmp_path):
    run, data = shutil.copytree(finished_run, tmp_path / "run"), shutil.copytree(data, tmp_path / "data")
    assert train(Run(run).read_recipe(), data, run, ["training.steps=3"]).step == 3


@pytest.mark.parametrize("name", ["model.auricle", "results.json", "run.json", "checkpoint.safetensors"])
def test_train_refuses_to_replace_foreign_file(data, tmp_path, name):
    (tmp_path / name).write_text("[1]")
    with pytest.raises(UsageError, match=f"{name} exists"):
        train("crnn", data, tmp_path, TINY_NETWORK_SETTINGS)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "[1]")]


def test_overwrite_replaces_foreign_files(cli, data, tmp_path):
    for name in ("results.json", "checkpoint.safetensors"):
        (tmp_path / name).write_text("[1]")
    assert (
        cli(
            "train",
            "crnn",
            "--data",
            data,
            "-o",
            tmp_path,
            "--overwrite",
            *(f"--set={item}" for item in TINY_NETWORK_SETTINGS),
        ).status
        == 0
    )
    assert json.loads((tmp_path / "results.json").read_text())["step"] == 2


@pytest.mark.parametrize("name", ["sweep.tsv", "sweep.png"])
def test_sweep_refuses_to_replace_foreign_file(data, tmp_path, name):
    (tmp_path / name).write_text("notes")
    with pytest.raises(UsageError, match=f"{name} exists"):
        sweep("crnn", {"training.seed": [0]}, data, tmp_path, TINY_NETWORK_SETTINGS)
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("content", ["", "# A comment.\n", "\ufeffformat = 2\n[training]\n"])
def test_empty_recipe_exits_with_status_2(cli, data, tmp_path, content):
    (tmp_path / "empty.toml").write_text(content, "utf-8")
    result = cli("train", tmp_path / "empty.toml", "--data", data, "-o", tmp_path / "run", "--steps", 1)
    assert result.status == 2
    assert "the recipe is empty" in " ".join(result.err.split())


def test_recipe_requires_its_listed_keys(tmp_path):
    (tmp_path / "refine.toml").write_text('extends = "crnn"\nrequires = ["training.start_from"]')
    with pytest.raises(UsageError, match=r"requires training\.start_from"):
        load_recipe(tmp_path / "refine.toml")
    assert load_recipe(tmp_path / "refine.toml", ["training.start_from=run"]).training.start_from.name == "run"


@pytest.mark.parametrize(
    ("recipe", "setting"),
    [
        ("crnn", "training.encoder_learning_rate=0.01"),
        ("crnn", "network.encoder_width=8"),
        ("crnn", "data.mixer.reverb=0"),
        ("crnn", "data.self_labelled=4"),
        ("separated", "augmentation.pitch=0.5"),
        ("separated", "augmentation.filter=true"),
        ("separated", "augmentation.frequency_mask=[0, 0.1]"),
        ("separated", "augmentation.teacher_noise=true"),
        ("separated", "decoding.threshold=0.4"),
        ("separated", "medians.Dog=3"),
    ],
)
def test_ignored_setting_is_refused(data, tmp_path, recipe, setting):
    base_settings = TINY_NETWORK_SETTINGS if recipe == "crnn" else ("detector=a", "separator=b")
    with pytest.raises(UsageError, match=f"{setting.partition('=')[0]} has no effect"):
        train(recipe, data, tmp_path / "run", [*base_settings, setting])
    assert not (tmp_path / "run").exists()


def test_ensemble_trains_encoders_at_encoder_learning_rate(data, tmp_path):
    import transformers

    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 4}
    transformers.Wav2Vec2Model(transformers.Wav2Vec2Config(**sizes, conv_dim=[4] * 7)).save_pretrained(tmp_path)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(tmp_path)
    encoder = f"network.encoder={{kind='huggingface', name='{tmp_path}', fine_tune=true}}"
    save_untrained_run(tmp_path / "run", load_recipe("crnn", [*TINY_NETWORK_SETTINGS, encoder]), data)
    recipe = load_recipe("ensemble", [*SHORT_RUN_SETTINGS, f"members={[str(tmp_path / 'run')] * 2}"])
    objective = recipe.build_objective(data, DistributedContext())

    [optimiser] = build_optimisers(objective, recipe.training)
    rates = {weight: group["peak_lr"] for group in optimiser.param_groups for weight in group["params"]}
    for member in find_detectors(objective.network):
        assert {rates[weight] for weight in member.encoder.parameters()} == {0.00005}
        assert rates[member.classifier.weight] == 0.0001


def test_test_metrics_use_uncut_reference_events(data, tmp_path):
    data = shutil.copytree(data, tmp_path / "data")
    soundfile.write(data / "long.wav", generate_tones(4.096, ("Dog", 0.512, 3.584)), 16_000)
    (data / "test.tsv").write_text("filename\tonset\toffset\tevent_label\nlong.wav\t0.512\t3.584\tDog\n")
    [split] = open_corpus(data, load_recipe("crnn", TINY_NETWORK_SETTINGS).data).tests.values()

    def compute_collar_f1(offset):
        clips = []
        for clip in split:
            edges = np.linspace(0, clip.duration, 17)
            times = clip.start_seconds + edges[:-1, None] + 0.01
            clips.append((clip, FrameScores(("Dog",), edges, ((times > 0.512) & (times < offset)).astype(np.float32))))
        return compute_event_metrics(split, clips, {"Dog": Decoding(median_frames=1)})["collar_f1"]

    assert len(split) == 4
    assert compute_collar_f1(3.584) == 1
    assert compute_collar_f1(2.048) == 0  # Two of the four windows match, but the event does not.


def test_exported_model_stores_class_metadata(finished_run):
    sound_classes = auricle.load(finished_run).sound_classes
    assert tuple(sound_classes) == load_trained_network(finished_run).classes
    assert [name for name, sound_class in sound_classes.items() if sound_class.is_speech] == ["Speech"]
