"""A hand-built detector whose classes fire on pure tones, and a generator of such audio."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from auricle.audio.features import SAMPLE_RATE, Features, build_mel_filters
from auricle.detection.decoding import Decoding
from auricle.detection.scorer import DetectorDescription
from auricle.models.model_file import ModelFile

PITCHES = {"Speech": 300, "Dog": 1000, "Cat": 2000, "Alarm_bell_ringing": 3200}  # Hz
FEATURES = Features(window="hann", window_size=512, mels=64)


def generate_tones(seconds, *events, rate=SAMPLE_RATE, amplitude=0.2, noise_level=1e-3):
    """Return low-level noise with a sine tone for each event, given as (class or Hz, onset, offset)."""
    audio = np.random.default_rng(0).standard_normal(round(seconds * rate), np.float32) * np.float32(noise_level)
    for pitch, onset, offset in events:
        segment = audio[round(onset * rate) : round(offset * rate)]
        segment += amplitude * np.sin(2 * np.pi * PITCHES.get(pitch, pitch) * np.arange(len(segment)) / rate)
    return audio


def make_tone_model(pitches=PITCHES, features=FEATURES, frame_samples=512, stride_samples=1024, **description):
    """Return a detector that scores near 1 where a class's mel band dominates the others, at any level, else near 0."""
    bins = [round(hz * features.window_size / SAMPLE_RATE) for hz in pitches.values()]
    constants = {
        "bands": build_mel_filters(features)[bins].argmax(axis=1),
        "mel_axis": np.array([2]),
        "time_axis": np.array([1]),
        "frame_shape": np.array([0, -1, frame_samples // features.hop, len(pitches)]),
        "step_shape": np.array([0, -1, stride_samples // features.hop, features.mels]),
        "above_mean": np.float32(22),
        "below_peak": np.float32(20),
        "scale": np.float32(20),
    }
    node = helper.make_node
    nodes = [
        node("ReduceMean", ["mel0", "mel_axis"], ["mean"]),
        node("ReduceMax", ["mel0", "mel_axis"], ["peak"]),
        node("Add", ["mean", "above_mean"], ["mean_threshold"]),
        node("Sub", ["peak", "below_peak"], ["peak_threshold"]),
        node("Max", ["mean_threshold", "peak_threshold"], ["threshold"]),
        node("Gather", ["mel0", "bands"], ["levels"], axis=2),
        node("Sub", ["levels", "threshold"], ["margins"]),
        node("Sigmoid", ["margins"], ["hop_scores"]),
        node("Reshape", ["hop_scores", "frame_shape"], ["by_frame"]),
        node("ReduceMean", ["by_frame", "mel_axis"], ["frames"], keepdims=0),
        node("ReduceMax", ["frames", "time_axis"], ["clip"], keepdims=0),
        node("Sub", ["mel0", "mean"], ["contrast"]),
        node("Div", ["contrast", "scale"], ["scaled"]),
        node("Reshape", ["scaled", "step_shape"], ["by_step"]),
        node("ReduceMean", ["by_step", "mel_axis"], ["embedding"], keepdims=0),
    ]
    shapes = {
        "mel0": ["batch", "hops", features.mels],
        "frames": ["batch", "frames", len(pitches)],
        "clip": ["batch", len(pitches)],
        "embedding": ["batch", "steps", features.mels],
    }
    mel, *outputs = (helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in shapes.items())
    weights = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "tones", [mel], outputs, weights)
    network = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    model_description = DetectorDescription(
        classes=tuple(pitches),
        features=(features,),
        frame_samples=frame_samples,
        stride_samples=stride_samples,
        decoding={name: Decoding(median_frames=3) for name in pitches},
        **description,
    )
    return ModelFile(
        "detector", model_description.model_dump(mode="json"), {"network.onnx": network.SerializeToString()}
    )
