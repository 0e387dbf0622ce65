"""Conversion of a detector's graph to one that also processes a stream, with the same weights.

A causal front pads time with zeros at the start only. Each such padding becomes a state input, and the last frames of
the padded tensor become the matching output. Any other compact front runs on a crop, scaled as part of a whole window.
With initial states, the scores are those of the original graph.
"""

from dataclasses import replace

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from auricle.detection.scorer import (
    HISTORY_INPUT,
    NETWORK_PART,
    NEXT_STATE_PREFIX,
    PAST_MELS_INPUT,
    STATE_PREFIX,
    WINDOWS_INPUT,
    DetectorDescription,
)
from auricle.models.model_file import DETECTOR_KIND, ModelFile
from auricle.training.graphs import compute_tensors, find_ancestors, fold_constants, remove_unused_weights

CAUSAL_SCALINGS = ("running", "bin", "bin-range")
TIME_AXIS = 2  # Of every tensor that the scaling or the front pads.


def add_stream_state(model: ModelFile) -> ModelFile:
    """Add the stream inputs of `DetectorDescription`, unless the model has an encoder or no compact front."""
    settings = model.description.get("network") or {}
    front = settings.get("front", {})
    front = front["branch"] if front.get("kind") == "parallel" else front
    if front.get("kind") != "compact" or settings["encoder"]:
        return model
    features = model.parse_description(DETECTOR_KIND, DetectorDescription).features[0]
    network, block_hops = fold_constants(model.get_part(NETWORK_PART)), 2 ** (len(front["stages"]) - 1)
    graph, is_causal = network.graph, front["causal"] and settings["scaling"] in CAUSAL_SCALINGS
    front_nodes = find_ancestors(graph, "embedding")
    padded_nodes = [node for node in front_nodes if is_causal and _get_past_padding(graph, node)]
    feed = {"mel0": np.zeros((1, block_hops, features.mels), np.float32)}
    *examples, embedding = next(
        compute_tensors(network, [*(node.input[0] for node in padded_nodes), "embedding"], [feed])
    )
    for index, (node, example) in enumerate(zip(padded_nodes, examples, strict=True)):
        shape = ["batch", *example.shape[1:]]
        shape[TIME_AXIS] = _get_past_padding(graph, node)
        _replace_padding(graph, node, index, helper.np_dtype_to_tensor_dtype(example.dtype), shape)
    if not is_causal:
        _add_past_mels(graph, next(node.input[0] for node in front_nodes if node.op_type == "Conv"), features.mels)
    _add_window_selection(graph, embedding.shape[2])
    remove_unused_weights(graph)
    del graph.value_info[:]
    return replace(
        model,
        description=model.description | {"block_samples": block_hops * features.hop},
        parts=model.parts | {NETWORK_PART: network.SerializeToString()},
    )


def _add_past_mels(graph: onnx.GraphProto, front_input: str, mel_count: int) -> None:
    """Scale the past log-mels together with `mel0`, and remove them from `front_input` (batch, 1, hops, mels)."""
    for node in graph.node:
        node.input[:] = ["all_mels" if name == "mel0" else name for name in node.input]
        node.output[:] = ["all_scaled_mels" if name == front_input else name for name in node.output]
    graph.input.append(helper.make_tensor_value_info(PAST_MELS_INPUT, TensorProto.FLOAT, ["batch", "older", mel_count]))
    bounds = {"crop.stop": 2**62, "crop.axis": TIME_AXIS}
    graph.initializer.extend(numpy_helper.from_array(np.array([value]), name) for name, value in bounds.items())
    graph.node.extend(
        [
            helper.make_node("Concat", [PAST_MELS_INPUT, "mel0"], ["all_mels"], axis=1),
            helper.make_node("Shape", [PAST_MELS_INPUT], ["crop.start"], start=1, end=2),
            helper.make_node("Slice", ["all_scaled_mels", "crop.start", *bounds], [front_input]),
        ]
    )


def _get_past_padding(graph: onnx.GraphProto, node: onnx.NodeProto) -> int:
    if node.op_type == "Pad":
        (pads,) = (weight for weight in graph.initializer if weight.name == node.input[1])
        return int(numpy_helper.to_array(pads)[TIME_AXIS])
    return helper.get_node_attr_value(node, "pads")[0] if node.op_type in ("Conv", "QLinearConv") else 0


def _replace_padding(
    graph: onnx.GraphProto, node: onnx.NodeProto, index: int, data_type: int, shape: list[int | str]
) -> None:
    state, next_state = f"{STATE_PREFIX}{index}", f"{NEXT_STATE_PREFIX}{index}"
    graph.input.append(helper.make_tensor_value_info(state, data_type, shape))
    graph.output.append(helper.make_tensor_value_info(next_state, data_type, shape))
    bounds = {f"{state}.start": -int(shape[TIME_AXIS]), f"{state}.stop": 2**62, f"{state}.axis": TIME_AXIS}
    graph.initializer.extend(numpy_helper.from_array(np.array([value]), name) for name, value in bounds.items())
    graph.node.append(helper.make_node("Concat", [state, node.input[0]], [f"{state}.joined"], axis=TIME_AXIS))
    graph.node.append(helper.make_node("Slice", [f"{state}.joined", *bounds], [next_state]))
    if node.op_type == "Pad":
        node.CopyFrom(helper.make_node("Identity", [f"{state}.joined"], node.output))
    else:
        node.input[0] = f"{state}.joined"
        next(attribute for attribute in node.attribute if attribute.name == "pads").ints[0] = 0


def _add_window_selection(graph: onnx.GraphProto, width: int) -> None:
    """Run the context on windows of the history followed by the front's new steps."""
    next(node for node in graph.node if "embedding" in node.output).output[0] = "new_steps"
    graph.input.append(helper.make_tensor_value_info(HISTORY_INPUT, TensorProto.FLOAT, ["batch", "past", width]))
    graph.input.append(helper.make_tensor_value_info(WINDOWS_INPUT, TensorProto.INT64, ["windows", "steps"]))
    graph.initializer.append(numpy_helper.from_array(np.array([-1]), "windows.rows"))
    graph.node.extend(
        [
            helper.make_node("Concat", [HISTORY_INPUT, "new_steps"], ["all_steps"], axis=1),
            helper.make_node("Gather", ["all_steps", WINDOWS_INPUT], ["windows.steps"], axis=1),
            helper.make_node("Shape", ["windows.steps"], ["windows.size"], start=2),
            helper.make_node("Concat", ["windows.rows", "windows.size"], ["windows.shape"], axis=0),
            helper.make_node("Reshape", ["windows.steps", "windows.shape"], ["embedding"]),
        ]
    )
    for output in graph.output[:2]:
        output.type.tensor_type.ClearField("shape")
