"""ONNX Runtime sessions on an NVIDIA GPU."""

from collections.abc import Iterator
from contextlib import redirect_stdout
from io import StringIO
from types import ModuleType
from typing import TYPE_CHECKING, Any

from auricle.core.errors import UsageError

if TYPE_CHECKING:
    from onnx import NodeProto

CUDA_PROVIDER = "CUDAExecutionProvider"
# TF32 would change the scores, and an exhaustive algorithm search would be repeated for every input shape.
CUDA_OPTIONS = {"use_tf32": 0, "cudnn_conv_algo_search": "HEURISTIC"}


def create_cuda_session(onnxruntime: ModuleType, graph: bytes, options: Any) -> Any:
    """Return a session on the first visible GPU, or raise a one-line `UsageError`. It never falls back to the CPU."""
    if CUDA_PROVIDER not in onnxruntime.get_available_providers():
        raise UsageError("The device cuda needs an NVIDIA GPU and the package onnxruntime-gpu, from the extra [cuda].")
    onnxruntime.set_default_logger_severity(4)
    with redirect_stdout(StringIO()):  # It prints each missing library.
        onnxruntime.preload_dlls()
    options.add_session_config_entry("session.disable_quant_qdq", "1")  # Weights are dequantised once, on loading.
    graph, error_prefix = expand_int8_operators(graph), "The device cuda found no usable GPU"
    try:
        session = onnxruntime.InferenceSession(graph, options, [(CUDA_PROVIDER, CUDA_OPTIONS)], enable_fallback=False)
    except Exception as error:  # ONNX Runtime's errors have no common base class.
        raise UsageError(f"{error_prefix}: {' '.join(str(error).split())[-200:]}") from error
    if CUDA_PROVIDER not in session.get_providers():
        raise UsageError(f"{error_prefix}. Check the NVIDIA driver with nvidia-smi.")
    return session


def expand_int8_operators(graph: bytes) -> bytes:
    """Replace the int8 operators, which CUDA would leave to the CPU, with float32 ones that round in the same way."""
    import onnx

    network = onnx.load_from_string(graph)
    nodes = [replacement for node in network.graph.node for replacement in _expand_node(node)]
    del network.graph.node[:]
    network.graph.node.extend(nodes)
    return bytes(network.SerializeToString())


def _expand_node(node: "NodeProto") -> Iterator["NodeProto"]:
    from onnx.helper import make_node

    if node.op_type not in ("QLinearConv", "QLinearAdd"):
        yield node
        return
    # The inputs are two triples (tensor, scale, zero point), the output's scale and zero point, and an optional bias.
    prefix, operands = node.output[0], [node.input[:3], node.input[3:6]]
    if len(node.input) > 8:
        yield make_node("Mul", [node.input[1], node.input[4]], [f"{prefix}.bias_scale"])
        operands.append([node.input[8], f"{prefix}.bias_scale"])
    names = [f"{prefix}.operand{index}" for index in range(len(operands))]
    for operand, name in zip(operands, names, strict=True):
        yield make_node("DequantizeLinear", operand, [name], axis=0)
    operator = make_node(node.op_type.removeprefix("QLinear"), names, [f"{prefix}.float"])
    operator.attribute.extend(node.attribute)
    yield operator
    yield make_node("QuantizeLinear", [f"{prefix}.float", *node.input[6:8]], node.output)
