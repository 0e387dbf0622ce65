"""Hand-built separators for the tone model."""

from dataclasses import replace

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from tone_model import PITCHES

from auricle.models.model_file import ModelFile
from auricle.separation.spectrum import BAND_COUNT, BAND_OF_BIN, BIN_HZ


def serialize_graph(nodes, input_name, output_name, constants):
    inputs, outputs = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in (input_name, output_name)
    )
    weights = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "separator", inputs, outputs, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9).SerializeToString()


def build_band_logits(pitches, high_band_class=None):
    """Return logits (classes + 1, bands) that pass the bands around each pitch, and above 4 kHz for one class."""
    logits = np.zeros((len(pitches) + 1, BAND_COUNT), np.float32)
    for row, (name, hz) in zip(logits, pitches.items(), strict=False):
        row[:] = -20
        centre = round(hz / BIN_HZ)
        row[BAND_OF_BIN[centre - 7 : centre + 8]] = 20
        row[BAND_OF_BIN[128:]] = 20 if name == high_band_class else -20
    return logits


def make_band_separator(pitches=PITCHES, high_band_class=None):
    return make_constant_separator(pitches, build_band_logits(pitches, high_band_class))


def make_constant_separator(classes, logits):
    """Return a separator with 2 s windows that outputs `logits` (classes + 1, bands) for every frame."""
    nodes = [
        helper.make_node("Unsqueeze", ["power", "axis"], ["cells"]),
        helper.make_node("Mul", ["cells", "zero"], ["zeros"]),
        helper.make_node("Add", ["zeros", "logit"], ["logits"]),
    ]
    graph = serialize_graph(
        nodes, "power", "logits", {"logit": logits[None, :, None], "zero": np.float32(0), "axis": np.array([1])}
    )
    return ModelFile("separator", {"classes": list(classes), "window_samples": 32_000}, {"separator.onnx": graph})


def add_identity_separator(detector):
    """Return `detector` with the parts that the `separated` recipe adds. Its only source is the mixture."""
    nodes = [helper.make_node("Unsqueeze", ["audio", "axis"], ["sources"])]
    parts = {
        "separator.onnx": serialize_graph(nodes, "audio", "sources", {"axis": np.array([1])}),
        "separated.onnx": detector.parts["network.onnx"],
        "separation.json": b'{"mixture_weight": 0.5}',
    }
    return replace(detector, parts=detector.parts | parts)
