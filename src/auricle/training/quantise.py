"""int8 weights, which run about twice as fast on a CPU and need a quarter of the storage."""

import logging
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper

from auricle.audio.features import compute_log_mel
from auricle.core.events import FloatArray
from auricle.detection.scorer import NETWORK_PART, DetectorDescription
from auricle.models.model_file import DETECTOR_KIND, ModelFile, import_onnxruntime
from auricle.separation.graphs import SEPARATOR_PART
from auricle.training.graphs import compute_tensors, find_ancestors, fold_constants

MAX_CALIBRATION_WINDOWS = 32  # The calibration holds every layer's output for all of them in memory.

Feed = dict[str, NDArray[Any]]


def quantise_detector(model: ModelFile, windows: FloatArray) -> ModelFile:
    """`windows` (count, samples) is representative audio that calibrates each layer's range."""
    network = fold_constants(model.get_part(NETWORK_PART))
    feeds = list(_build_feeds(model.parse_description(DETECTOR_KIND, DetectorDescription), network.graph, windows))
    quantised = _quantise_convolutions(network, feeds)
    return replace(model, parts=model.parts | {NETWORK_PART: quantised.SerializeToString()})


def quantise_separator(model: ModelFile, feeds: Sequence[Feed]) -> ModelFile:
    """`feeds` are representative inputs. Most weights are in matrix products, whose inputs are scaled at run time."""
    import_onnxruntime()
    from onnxruntime.quantization import quantize_dynamic

    network = _quantise_convolutions(fold_constants(model.get_part(SEPARATOR_PART)), feeds)
    with tempfile.TemporaryDirectory() as directory, _suppress_output():
        path = Path(directory) / "int8.onnx"
        options = {"DefaultTensorType": onnx.TensorProto.FLOAT}  # Shape inference stops at the int8 additions.
        quantize_dynamic(network, path, ["MatMul"], per_channel=True, reduce_range=True, extra_options=options)
        return replace(model, parts=model.parts | {SEPARATOR_PART: path.read_bytes()})


def _quantise_convolutions(network: onnx.ModelProto, feeds: Sequence[Feed]) -> onnx.ModelProto:
    import_onnxruntime()
    from onnxruntime.quantization import CalibrationMethod, QuantFormat, QuantType, quantize_static

    with tempfile.TemporaryDirectory() as directory, _suppress_output():
        float_path, int8_path = Path(directory) / "float32.onnx", Path(directory) / "int8.onnx"
        onnx.save(network, float_path)
        quantize_static(
            float_path,
            int8_path,
            CalibrationReader(feeds),
            quant_format=QuantFormat.QOperator,
            op_types_to_quantize=["Conv", "Relu", "Add"],
            nodes_to_exclude=_find_float_nodes(network.graph),
            per_channel=True,
            reduce_range=True,  # With weights of 8 bits, sums overflow on x86 processors without VNNI.
            activation_type=QuantType.QUInt8,
            weight_type=QuantType.QInt8,
            calibrate_method=CalibrationMethod.Percentile,  # 99.999, so that rare peaks do not coarsen every value.
            extra_options={"CalibTensorRangeSymmetric": False},  # The symmetric histogram fails on constant tensors.
        )
        quantised = onnx.load(int8_path)
    _correct_biases(quantised.graph, network, feeds)
    return quantised


class CalibrationReader:
    """Provides the graph's inputs for one window at a time to ONNX Runtime's calibration."""

    def __init__(self, feeds: Iterable[Feed]) -> None:
        self._feeds = iter(feeds)

    def get_next(self) -> Feed | None:
        return next(self._feeds, None)


def _build_feeds(description: DetectorDescription, graph: onnx.GraphProto, windows: FloatArray) -> Iterator[Feed]:
    for window in windows[:MAX_CALIBRATION_WINDOWS, None]:
        mels = {f"mel{index}": compute_log_mel(window, features) for index, features in enumerate(description.features)}
        yield {graph_input.name: mels.get(graph_input.name, window) for graph_input in graph.input}


def _find_float_nodes(graph: onnx.GraphProto) -> list[str]:
    """Return the first convolutions, the depthwise ones, and the additions other than residual connections.

    float32 is faster for those convolutions, and preserves the resolution of the features.
    """
    depthwise_weights = {weight.name for weight in graph.initializer if weight.dims[1:2] == [1]}
    convolutions = [node for node in graph.node if node.op_type == "Conv"]
    int8_outputs = {
        node.output[0]
        for node in convolutions
        if node.input[1] not in depthwise_weights
        and any(ancestor.op_type == "Conv" for ancestor in find_ancestors(graph, node.input[0]))
    }
    additions = [node for node in graph.node if node.op_type == "Add" and int8_outputs.isdisjoint(node.input)]
    return [node.name for node in additions + convolutions if node.output[0] not in int8_outputs]


def _correct_biases(graph: onnx.GraphProto, original: onnx.ModelProto, feeds: Sequence[Feed]) -> None:
    """Cancel the mean error that rounded weights cause in each channel (Nagel et al., 2019)."""
    initializers = {weight.name: weight for weight in (*original.graph.initializer, *graph.initializer)}
    int8_nodes = {node.name: node for node in graph.node if node.op_type == "QLinearConv" and len(node.input) > 8}
    nodes = [node for node in original.graph.node if f"{node.name}_quant" in int8_nodes]
    window_means = [
        [np.moveaxis(tensor, 1, 0).reshape(tensor.shape[1], -1).mean(axis=1) for tensor in tensors]
        for tensors in compute_tensors(original, [node.input[0] for node in nodes], feeds if nodes else [])
    ]
    for node, input_means in zip(nodes, zip(*window_means, strict=True), strict=True):
        names = int8_nodes[f"{node.name}_quant"].input
        weight, input_scale, rounded, weight_scales, bias = (
            numpy_helper.to_array(initializers[name]) for name in (node.input[1], *(names[i] for i in (1, 3, 4, 8)))
        )
        # In units of the weight scale, summed over the kernel: (output channels, input channels of a group).
        errors = (rounded - (weight.T / weight_scales).T).reshape(*weight.shape[:2], -1).sum(axis=2)
        group_means = np.mean(input_means, axis=0).reshape(-1, weight.shape[1])
        mean_errors = (errors * group_means.repeat(len(errors) // len(group_means), axis=0)).sum(axis=1) / input_scale
        initializers[names[8]].CopyFrom(numpy_helper.from_array(bias - mean_errors.round().astype(np.int32), names[8]))


@contextmanager
def _suppress_output() -> Iterator[None]:
    """The quantiser prints its progress, and logs advice through the root logger, which would gain a handler."""
    handler = logging.NullHandler()
    logging.root.addHandler(handler)
    try:
        with redirect_stdout(StringIO()):
            yield
    finally:
        logging.root.removeHandler(handler)
