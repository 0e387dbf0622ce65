import functools
import http.server
import json
import threading

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from tone_bank import SAMPLE_RATE, generate_tone, make_tone_bank

from auricle.core.errors import InputError
from auricle.detection.scorer import ModelScorer
from auricle.models import yamnet
from auricle.models.model_file import ModelFile
from auricle.networks.encoders import HuggingFaceEncoder, WhisperEncoder
from auricle.networks.yamnet import YamnetEncoder
from auricle.training.detector_recipe import load_trained_network
from auricle.training.loop import train
from auricle.training.objective import DistributedContext
from auricle.training.recipe import load_recipe
from auricle.training.run import Run

AUDIO = (generate_tone(440, 1.024) + np.random.default_rng(0).normal(0, 0.05, 16 * 1024)).astype(np.float32)
SMALL = [
    "network.front.stages=[[4,0],[4,0],[4,0]]",
    "network.context.width=8",
    "distillation={batch=2, seconds=[1], companion=false}",
    "training={steps=1, storage='float32'}",
]


@pytest.fixture
def yamnet_file(shared, monkeypatch):
    monkeypatch.setenv("AURICLE_YAMNET", str(shared / "yamnet/yamnet.tflite"))
    return shared / "yamnet/yamnet.tflite"


@pytest.fixture
def served_file(tmp_path, monkeypatch):
    """Return the path of the file that a loopback server provides as the download."""
    (tmp_path / "site").mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setattr(yamnet, "URL", f"http://127.0.0.1:{server.server_port}/file")
        monkeypatch.setenv("AURICLE_CACHE", str(tmp_path / "cache"))
        monkeypatch.delenv("AURICLE_YAMNET", raising=False)
        yield tmp_path / "site/file"
        server.shutdown()


@pytest.fixture(scope="module", params=["openai/whisper-tiny", "ast", "wav2vec2"])
def encoder_name(request, tmp_path_factory):
    import transformers

    if "/" in request.param:
        try:
            HuggingFaceEncoder(name=request.param).build()
        except InputError as error:
            pytest.skip(str(error))
        return request.param
    size = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    if request.param == "ast":
        parts = transformers.ASTModel(transformers.ASTConfig(**size)), transformers.ASTFeatureExtractor()
    else:
        config = transformers.Wav2Vec2Config(**size, conv_dim=[8] * 7)
        parts = transformers.Wav2Vec2Model(config), transformers.Wav2Vec2FeatureExtractor()
    directory = tmp_path_factory.mktemp("encoder")
    for part in parts:
        part.save_pretrained(directory)
    return str(directory)


def assert_export_matches_network(tmp_path, *settings):
    train("default", make_tone_bank(tmp_path / "bank"), tmp_path, [*SMALL, *settings])
    expected = load_trained_network(tmp_path).forward_audio(torch.from_numpy(AUDIO[None])).frames.detach()
    np.testing.assert_allclose(ModelScorer(ModelFile.read(tmp_path)).score_windows(AUDIO[None]), expected, atol=1e-3)


@pytest.mark.filterwarnings("ignore:At least one mel filter")
def test_encoder_features_match_hugging_face_extractor(encoder_name):
    encoder, model_inputs = HuggingFaceEncoder(name=encoder_name, pad_whisper=True).build(), []
    getattr(encoder.model, "conv1", encoder.model).register_forward_pre_hook(
        lambda _, inputs: model_inputs.append(inputs[0])
    )
    assert encoder(torch.from_numpy(AUDIO[None])).shape == (1, 16, encoder.width)
    expected = encoder.extractor(AUDIO, sampling_rate=SAMPLE_RATE, return_tensors="np")
    np.testing.assert_allclose(model_inputs[0], expected[encoder.extractor.model_input_names[0]], atol=2e-3)


@pytest.mark.filterwarnings("ignore:At least one mel filter")
def test_hugging_face_encoder_trains_and_exports(encoder_name, tmp_path):
    assert_export_matches_network(
        tmp_path, f"network.encoder={{kind='huggingface', name='{encoder_name}'}}", "distillation.yamnet=0"
    )


def test_whisper_is_padded_only_on_request():
    import transformers

    sizes = {"d_model": 12, "encoder_layers": 2, "decoder_layers": 1, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
    model, extractor = (
        transformers.WhisperModel(transformers.WhisperConfig(**sizes)),
        transformers.WhisperFeatureExtractor(),
    )
    unpadded, padded = (
        WhisperEncoder(model, extractor, HuggingFaceEncoder(name="", pad_whisper=is_padded)).compute_states(
            torch.from_numpy(AUDIO[None])
        )[0]
        for is_padded in (False, True)
    )
    expected = model.encoder(extractor(AUDIO, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features)
    torch.testing.assert_close(padded, expected.last_hidden_state, atol=1e-3, rtol=0)
    assert unpadded.shape == (1, len(AUDIO) // 320, 12)


def test_format_1_run_keeps_padded_whisper(tmp_path):
    settings = ["network.encoder={kind='huggingface', name='whisper'}"]
    table = load_recipe("crnn", settings).model_dump(mode="json", exclude={"network": {"encoder": {"pad_whisper"}}})
    (tmp_path / "run.json").write_text(json.dumps({"format": 1, "classes": [], "recipe": table}))
    (tmp_path / "checkpoint.safetensors").touch()
    assert Run(tmp_path).resolve_recipe(load_recipe("crnn", settings)).network.encoder.pad_whisper


def test_frozen_yamnet_weights_are_not_exported(yamnet_file, tmp_path):
    assert_export_matches_network(tmp_path, "network.encoder.kind=yamnet")
    assert (tmp_path / "model.auricle").stat().st_size < yamnet_file.stat().st_size / 2


def test_exported_companion_matches_network(yamnet_file, tmp_path):
    bank, recipe = make_tone_bank(tmp_path / "bank"), load_recipe("default", [*SMALL, "distillation.companion=true"])
    train(recipe, bank, tmp_path)
    objective = recipe.build_objective(bank, DistributedContext()).eval()
    objective.load_state_dict(Run(tmp_path).read_kept_weights())
    expected = objective.companion.forward_audio(torch.from_numpy(AUDIO[None])).frames.detach()
    companion = ModelFile.read(tmp_path / "companion.auricle")
    np.testing.assert_allclose(ModelScorer(companion).score_windows(AUDIO[None]), expected, atol=2e-3)
    assert companion.description["needs_yamnet"] and not ModelFile.read(tmp_path).description["needs_yamnet"]


def test_warm_start_copies_companion_and_projection(yamnet_file, tmp_path):
    bank, settings = make_tone_bank(tmp_path / "bank"), [*SMALL, "distillation.companion=true"]
    train("default", bank, tmp_path / "first", settings)
    overrides = [f"training.start_from={tmp_path / 'first'}", "training.learning_rate=1e-9"]
    train("default-refined", bank, tmp_path / "second", [*settings, *overrides])
    first, second = (load_file(tmp_path / name / "kept.safetensors") for name in ("first", "second"))
    for name in ("network.classifier.weight", "companion.classifier.weight", "yamnet.projection.0.weight"):
        torch.testing.assert_close(second[name], first[name])


def test_yamnet_classifies_sine_wave(yamnet_file):
    network = YamnetEncoder().build()
    scores = network.compute_logits(
        network.embed_patches(torch.tensor(generate_tone(440, 2), dtype=torch.float32)[None]).embedding
    )
    assert "Sine wave" in [yamnet.read_labels()[n] for n in scores[0, 1].topk(3).indices]


def test_yamnet_is_downloaded_once(shared, served_file):
    served_file.symlink_to(shared / "yamnet/yamnet.tflite")
    path = yamnet.fetch_model_file()
    served_file.unlink()
    assert yamnet.fetch_model_file().read_bytes() == path.read_bytes() == (shared / "yamnet/yamnet.tflite").read_bytes()


@pytest.mark.parametrize("content", [None, b"another file"])
def test_download_error_names_file_and_variable(served_file, tmp_path, content):
    if content:
        served_file.write_bytes(content)
    with pytest.raises(InputError, match=r"could not be fetched.*yamnet\.tflite.*AURICLE_YAMNET"):
        yamnet.fetch_model_file()
    assert not (tmp_path / "cache/yamnet.tflite").exists()
