"""Inspection and simplification of exported ONNX graphs."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from auricle.models.model_file import import_onnxruntime


def fold_constants(graph: bytes) -> onnx.ModelProto:
    """Apply the optimisations that suit any device. Weights become direct initializers, and nodes are sorted."""
    runtime = import_onnxruntime()
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "folded.onnx"
        options.optimized_model_filepath = str(path)
        runtime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        network = onnx.load(path)
    _fuse_padding(network.graph)
    remove_unused_weights(network.graph)
    return network


def remove_unused_weights(graph: onnx.GraphProto) -> None:
    used_names = {name for node in graph.node for name in node.input}
    for weight in [weight for weight in graph.initializer if weight.name not in used_names]:
        graph.initializer.remove(weight)


def _fuse_padding(graph: onnx.GraphProto) -> None:
    """Move zero padding into the convolution that follows it, where it costs no copy and no requantisation."""
    weights = {weight.name: weight for weight in graph.initializer}
    for pad in [node for node in graph.node if node.op_type == "Pad" and node.input[1] in weights]:
        consumers = [node for node in graph.node if pad.output[0] in node.input]
        is_zero_padding = helper.get_node_attr_value(pad, "mode") == b"constant" and not any(pad.input[2:])
        widths = numpy_helper.to_array(weights[pad.input[1]]).reshape(2, -1)
        if (
            not is_zero_padding
            or [node.op_type for node in consumers] != ["Conv"]
            or widths[:, :2].any()
            or widths.min() < 0
        ):
            continue
        pads = next(attribute for attribute in consumers[0].attribute if attribute.name == "pads").ints
        pads[:] = (widths[:, 2:].ravel() + list(pads)).tolist()
        consumers[0].input[0] = pad.input[0]
        graph.node.remove(pad)


def find_ancestors(graph: onnx.GraphProto, tensor_name: str) -> list[onnx.NodeProto]:
    """Return the nodes that `tensor_name` depends on, in the order of `graph`, which must be topological."""
    required_names, ancestors = {tensor_name}, []
    for node in reversed(graph.node):
        if required_names.intersection(node.output):
            required_names.update(node.input)
            ancestors.append(node)
    return ancestors[::-1]


def compute_tensors(
    network: onnx.ModelProto, names: Sequence[str], feeds: Iterable[Mapping[str, NDArray[Any]]]
) -> Iterator[list[NDArray[Any]]]:
    """Yield the intermediate tensors `names` for each of `feeds`."""
    probe = deepcopy(network)
    del probe.graph.output[:]
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(names))
    session = import_onnxruntime().InferenceSession(probe.SerializeToString(), providers=["CPUExecutionProvider"])
    for feed in feeds:
        yield session.run(names, feed)
