from collections import Counter

import numpy as np
import onnx
import torch
from tone_model import FEATURES, generate_tones

import auricle
from auricle.detection.decoding import Decoding
from auricle.networks.modular import ModularNetwork, ModularSettings
from auricle.training.export import export_detector
from auricle.training.quantise import quantise_detector


def test_int8_convolutions_preserve_embedding():
    torch.manual_seed(0)
    front = {"kind": "compact", "stages": [(8, 0), (16, 0), (16, 1)], "width": 32}
    network = ModularNetwork(ModularSettings(scaling="level", front=front), FEATURES, ("Dog", "Cat"))
    model = export_detector([network], Decoding())
    windows = np.stack([generate_tones(1.28, (hz, 0.3, 0.9)) for hz in (200, 700, 2000, 5000)])
    quantised = quantise_detector(model, windows)

    operators = Counter(node.op_type for node in onnx.load_from_string(quantised.get_part("network.onnx")).graph.node)
    assert (operators["Conv"], operators["QLinearConv"]) == (1, 4)
    audio = generate_tones(2.56, (1000, 1, 2))[None]
    expected, actual = (auricle.load(source).scorer.compute_embedding(audio) for source in (model, quantised))
    assert np.linalg.norm(actual - expected) < 0.05 * np.linalg.norm(expected)


def test_bias_correction_reduces_mean_error(monkeypatch):
    torch.manual_seed(0)
    front = {"kind": "compact", "stages": [(8, 0), (16, 0), (16, 1)], "width": 32}
    model = export_detector([ModularSettings(scaling="level", front=front).build(FEATURES, ("Dog",))], Decoding())
    windows = np.stack([generate_tones(1.28, (hz, 0.3, 0.9), noise_level=0.05) for hz in (200, 700, 2000, 5000)])

    def compute_mean_error():
        expected, actual = (
            auricle.load(source).scorer.compute_embedding(windows)
            for source in (model, quantise_detector(model, windows))
        )
        return np.linalg.norm((actual - expected).mean(axis=(0, 1)))

    corrected_error = compute_mean_error()
    monkeypatch.setattr("auricle.training.quantise._correct_biases", lambda *_: None)
    assert corrected_error < 0.8 * compute_mean_error()
