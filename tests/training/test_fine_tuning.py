from pathlib import Path

import numpy as np
import pytest
import torch
from tone_bank import generate_tone, write_bank
from tone_corpus import write_corpus

import auricle
from auricle.detection.decoding import Decoding
from auricle.detection.scorer import ModelScorer
from auricle.models.model_file import ModelFile
from auricle.training.export import convert_to_float16, export_detector
from auricle.training.objective import DistributedContext
from auricle.training.quantise import quantise_detector
from auricle.training.recipe import load_recipe, parse_recipe
from auricle.training.streaming import add_stream_state
from auricle.training.weight_recovery import recover_weights

CLASSES = ("Speech", "Siren", "DOG")
AUDIO = np.random.default_rng(0).normal(0, 0.1, (2, 32 * 1024)).astype(np.float32) * np.linspace(
    0, 1, 32 * 1024, dtype=np.float32
)
FRONT = {"kind": "compact", "stages": [[4, 0], [8, 0], [8, 1], [8, 1]], "width": 24, "causal": True}
CONTEXTS = [{"kind": "strided-gru", "width": 8, "output_width": 12}, {"kind": "gru", "width": 32}]


@pytest.fixture(scope="module", params=CONTEXTS, ids=lambda context: context["kind"])
def model(request, tmp_path_factory):
    """A random network, exported in the same steps as the bundled one."""
    torch.manual_seed(0)
    table = {"scaling": "running", "front": FRONT, "context": request.param, "frames_per_step": 2}
    network = parse_recipe({"features": {"mels": 16, "window_size": 256}, "network": table}).build_network(CLASSES)
    for name, tensor in network.state_dict().items():
        if name.endswith(("running_mean", "running_var")) or name.startswith("classifier"):
            tensor.uniform_(*(0.1, 0.4) if name.endswith("var") else (-0.5, 0.5))
    exported = quantise_detector(export_detector([network.eval()], Decoding()), AUDIO)
    path = tmp_path_factory.mktemp("model") / "base.auricle"
    convert_to_float16(add_stream_state(exported)).write(path)
    return path


def test_matching_classes_keep_their_scores_and_others_are_reset(model, tmp_path):
    recipe = load_recipe("fine-tune", [f"model={model}", "data.held_out=0.4"])
    data = write_corpus(tmp_path, 6, 0, 0)
    recipe.check_settings_apply(data)
    objective = recipe.build_objective(data, DistributedContext())
    recipe.load_pretrained_weights(objective)
    assert objective.classes == ("Cat", "Dog", "Speech")
    assert not any(
        isinstance(module, torch.nn.BatchNorm2d) and module.training for module in objective.train().modules()
    )
    scores = objective.eval().network.forward_audio(torch.from_numpy(AUDIO)).frames.detach().numpy()
    expected = ModelScorer(ModelFile.read(model)).score_windows(AUDIO)[..., [2, 0]]
    assert np.abs(scores[..., 1:] - expected).mean() < 0.1 * expected.std((0, 1)).min()
    assert scores[..., 0].max() < 0.2


@pytest.mark.parametrize("model", CONTEXTS[:1], indirect=True, ids=["strided-gru"])
def test_directory_per_class_trains_and_resumes(model, cli, tmp_path):
    frequencies = {"Kettle": 700, "Siren": 2000, "other": 5000}
    sounds = {
        f"{name}/{index}.wav": generate_tone(hertz, 0.5, 0.1)
        for name, hertz in frequencies.items()
        for index in range(2)
    }
    data = write_bank(tmp_path / "examples", sounds)
    assert auricle.check(data).classes == ("Kettle", "Siren")
    for steps in (2, 3):
        settings = f"--set=model={model}", "--set=data={clip_seconds=1, validation_scenes=4}"
        result = cli("train", "fine-tune", "--data", data, "-o", tmp_path / "run", "--steps", steps, *settings)
        assert result.status == 0
        assert ("random weights: Kettle." in result.err) == (steps == 2)
    assert auricle.load(tmp_path / "run").classes == ("Kettle", "Siren")


def test_weights_are_recovered_beside_frozen_yamnet(shared, monkeypatch):
    monkeypatch.setenv("AURICLE_YAMNET", str(shared / "yamnet/yamnet.tflite"))
    table = {"scaling": "level", "front": FRONT, "context": CONTEXTS[0], "encoder": {"kind": "yamnet"}}
    recipe = parse_recipe({"features": {"mels": 16, "window_size": 256}, "network": table})
    original, recovered = (recipe.build_network(CLASSES).eval() for _ in range(2))
    recovered.load_state_dict(recover_weights(export_detector([original], Decoding()), recovered))
    audio = torch.from_numpy(AUDIO[:1])
    torch.testing.assert_close(recovered.forward_audio(audio).frames, original.forward_audio(audio).frames)


def test_model_without_network_settings_is_refused(cli, tmp_path):
    old_model = Path(__file__).parents[1] / "format_1/run"
    result = cli("train", "fine-tune", "--data", tmp_path, "-o", tmp_path / "run", f"--set=model={old_model}")
    assert result.status == 2 and "training.start_from" in result.err
