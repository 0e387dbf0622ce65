import json
import os
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from recordings import make_scene
from tone_model import make_tone_model

import auricle
from auricle import AuricleError, InputError
from auricle.models.model_file import ModelFile, OnnxGraph


def detect_scene(model):
    return auricle.load(model).detect(make_scene()[:16_000], sample_rate=16_000)


def test_corrupt_file_gives_one_line_error_or_same_events(tone_model, tmp_path):
    content, expected, path, error_count = tone_model.read_bytes(), detect_scene(tone_model), tmp_path / "m.auricle", 0
    bit_flips = [
        content[:index] + bytes([content[index] ^ 0xA5]) + content[index + 1 :] for index in range(0, len(content), 7)
    ]
    for corrupt in bit_flips + [content[:index] for index in range(0, len(content), 100)]:
        path.write_bytes(corrupt)
        try:
            assert detect_scene(path) == expected
        except InputError as error:
            assert str(error).startswith(str(path))
            assert r"\index" not in str(error)
            error_count += 1
    assert error_count > 100


@pytest.mark.parametrize(
    "overrides",
    [
        {"classes": []},
        {"classes": ["Dog"]},
        {"classes": ["Dog"] * 4},
        {"decoding": {}},
        {"sound_classes": []},
        {"learned_class_count": 4},
        {"learned_heads": [{"label": "Kettle", "effect": "raise"}]},
        {"frame_samples": 256},
        {"frame_samples": 700},
        {"stride_samples": 2**40},
        {"window_samples": 2**40},
        {"features": [{"mels": 32}]},
        {"run": "import os"},
    ],
)
def test_inconsistent_description_is_rejected(overrides):
    model = make_tone_model()
    with pytest.raises(InputError):
        detect_scene(replace(model, description=model.description | overrides))


@pytest.mark.parametrize("parts", [{}, {"network.onnx": b""}, {"network.onnx": b"not a graph"}])
def test_missing_or_corrupt_graph_is_rejected(parts, capfd):
    with pytest.raises(InputError, match="the model"):
        detect_scene(replace(make_tone_model(), parts=parts))
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ([], "not an auricle model"),
        ({"format": 3, "kind": "detector"}, "newer"),
        ({"format": 1, "kind": "x"}, "is a x"),
        ({"format": 1, "kind": "detector", "classes": 7}, "corrupt"),
    ],
)
def test_unsupported_archive_is_rejected(tmp_path, header, message):
    with zipfile.ZipFile(tmp_path / "m.auricle", "w") as archive:
        archive.writestr("model.json", json.dumps(header))
    with pytest.raises(AuricleError, match=message):
        detect_scene(tmp_path / "m.auricle")


def test_oversized_model_is_rejected_before_decompression(tmp_path):
    with zipfile.ZipFile(tmp_path / "m.auricle", "w") as archive:
        archive.writestr("model.json", "{}")
        archive.filelist[0].file_size = 3 * 2**30
    with pytest.raises(InputError, match="limit of 2 GiB"):
        detect_scene(tmp_path / "m.auricle")


@pytest.mark.parametrize("location", ["{name}", "./{name}", "{directory}/{name}", "../../..{directory}/{name}"])
@pytest.mark.parametrize("as_constant", [False, True])
@pytest.mark.parametrize("external_weights", [{}, {"other": np.zeros(1, np.float32)}])
def test_graph_cannot_read_external_data(tmp_path, monkeypatch, location, as_constant, external_weights):
    monkeypatch.chdir(tmp_path)
    np.float32(22).tofile("private.bin")  # The correct value, so the model would load if it were read.
    model = make_tone_model()
    graph = onnx.load_from_string(model.parts["network.onnx"])
    weight = next(weight for weight in graph.graph.initializer if weight.name == "above_mean")
    weight.ClearField("raw_data")
    weight.data_location = onnx.TensorProto.EXTERNAL
    weight.external_data.add(key="location", value=location.format(directory=tmp_path, name="private.bin"))
    if as_constant:
        graph.graph.node.insert(0, onnx.helper.make_node("Constant", [], [weight.name], value=weight))
        graph.graph.initializer.remove(weight)
    model = replace(model, parts={"network.onnx": graph.SerializeToString()})
    with pytest.raises(InputError, match="can't be loaded"):
        OnnxGraph(model, "network.onnx", external_weights=external_weights)


@pytest.mark.parametrize("as_input", [False, True])
def test_graph_gets_external_weights_by_name(as_input):
    weight = onnx.TensorProto(name="gain", data_type=onnx.TensorProto.FLOAT, dims=[2], data_location="EXTERNAL")
    weight.external_data.add(key="location", value="gain")
    x, gain, y = (onnx.helper.make_tensor_value_info(name, weight.data_type, [2]) for name in ("x", "gain", "y"))
    inputs, initializers = ([x, gain], []) if as_input else ([x], [weight])
    graph = onnx.helper.make_graph([onnx.helper.make_node("Mul", ["x", "gain"], ["y"])], "", inputs, [y], initializers)
    content = onnx.helper.make_model_gen_version(graph, opset_imports=[onnx.helper.make_opsetid("", 18)])
    model = ModelFile("detector", {}, {"graph": content.SerializeToString()})
    session = OnnxGraph(model, "graph", external_weights={"gain": np.float32([2, 3])})
    assert session.run("y", {"x": np.float32([1, 10])}).tolist() == [2, 30]


def test_detection_starts_no_telemetry_and_imports_no_heavy_library(tone_model, tmp_path):
    """With telemetry enabled, ONNX Runtime stores a device id and an event queue in the home directory."""
    home = tmp_path / "home"
    home.mkdir()
    script = "import sys, auricle.cli; auricle.cli.main(sys.argv[1:]); print(*sys.modules)"
    example = Path(__file__).parents[2] / "examples" / "home.flac"
    command = [sys.executable, "-c", script, "detect", example, "--model", tone_model, "-o", tmp_path / "a.tsv"]
    environment = {name: value for name, value in os.environ.items() if name.startswith("PYTHON")}
    environment |= {"HOME": str(home), "AURICLE_CACHE": str(tmp_path / "cache")}
    modules = set(subprocess.check_output(command, env=environment, text=True).split())
    assert "onnxruntime" in modules
    assert not modules & {"torch", "scipy", "av", "matplotlib", "pooch", "rich", "loky", "distributed"}
    assert list(home.iterdir()) == []


@pytest.mark.parametrize(
    ("command", "model", "message"),
    [
        ("detect", "larg", "Did you mean 'large'? Pass a model file, a run directory, or one of: default, large."),
        ("detect", "separato", "separato. Pass a model file, a run directory, or one of: default, large."),
        ("separate", "larg", "larg. Pass a model file, a run directory, or one of: separator."),
    ],
)
def test_unknown_model_error_lists_only_models_of_required_kind(cli, tmp_path, command, model, message):
    result = cli(command, Path(__file__).parents[2] / "examples" / "home.flac", "--model", model, "-o", tmp_path)
    assert result.status == 2 and message in result.err
