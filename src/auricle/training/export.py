"""Export of PyTorch modules to the ONNX graphs of model files."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import replace
from io import BytesIO
from unittest.mock import patch

import numpy as np
import onnx
import torch
from onnx import external_data_helper, helper, numpy_helper
from torch import Tensor, nn

from auricle.detection.decoding import Decoding
from auricle.detection.scorer import DetectorDescription
from auricle.models.model_file import ModelFile
from auricle.networks.base import DetectionNetwork
from auricle.networks.modular import ModularNetwork
from auricle.networks.yamnet import Yamnet

OPSET = 18
MIN_FLOAT16_ELEMENTS = 2048  # Smaller tensors, such as biases, save little and are sensitive to rounding.

Axes = Mapping[int, str]


def export_graph(module: nn.Module, inputs: Mapping[str, tuple[Tensor, Axes]], outputs: Sequence[str]) -> bytes:
    """Trace a module on example inputs, each paired with its dynamic axes."""
    graph = BytesIO()
    with warnings.catch_warnings(action="ignore"), torch.no_grad(), ExitStack() as stack:
        stack.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
        torch.backends.mha.set_fastpath_enabled(False)  # The fused attention operators cannot be exported.
        stack.enter_context(patch.object(Tensor, "unflatten", _unflatten_by_reshape))
        torch.onnx.export(
            module.eval(),
            tuple(example for example, _ in inputs.values()),
            graph,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=outputs,
            dynamic_axes={name: axes for name, (_, axes) in inputs.items()},
            opset_version=OPSET,
            dynamo=False,  # The newer exporter fixes the length of a GRU's input.
        )
    return graph.getvalue()


def _unflatten_by_reshape(tensor: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """`unflatten` exports with the traced shape, which would fix the input length of `nn.MultiheadAttention`."""
    return tensor.reshape(*tensor.shape[:dim], *sizes, *tensor.shape[dim:][1:])


def export_detector(
    members: Sequence[DetectionNetwork], decoding: Decoding, window_samples: int = 163_840
) -> ModelFile:
    """Export one model that averages the scores of `members`, which must have equal classes and frame lengths."""
    first, audio = members[0], torch.rand(2, 20 * members[0].stride_samples) - 0.5
    inputs = {
        f"mel{index}": (member.log_mel(audio), {0: "batch", 1: f"hops{index}"}) for index, member in enumerate(members)
    }
    inputs["audio"] = audio, {0: "batch", 1: "samples"}
    ensemble = _MeanEnsemble(deepcopy(members))
    yamnets = [module for module in ensemble.modules() if isinstance(module, Yamnet)]
    for yamnet in yamnets:
        for name, weight in list(yamnet.named_buffers()):
            yamnet.register_buffer(name, weight, persistent=True)  # Only persistent buffers keep their names.
    graph = export_graph(ensemble, inputs, ["frames", "embedding"])
    description = DetectorDescription(
        classes=first.classes,
        features=tuple(member.features for member in members),
        frame_samples=first.frame_samples,
        stride_samples=first.stride_samples,
        window_samples=max(window_samples // first.stride_samples, 1) * first.stride_samples,
        decoding=dict.fromkeys(first.classes, decoding),
        network=first.settings.model_dump(mode="json")
        if len(members) == 1 and isinstance(first, ModularNetwork)
        else None,
        needs_yamnet=bool(yamnets) and not any(list(yamnet.parameters()) for yamnet in yamnets),
    )
    graph = _externalise_yamnet_weights(graph) if description.needs_yamnet else graph
    return ModelFile("detector", description.model_dump(mode="json"), {"network.onnx": graph})


class _MeanEnsemble(nn.ModuleList):
    def forward(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        *features, audio = inputs
        frames, _, embeddings, _ = zip(
            *(member(mels, audio) for member, mels in zip(self, features, strict=True)), strict=True
        )
        if len(self) == 1:
            return frames[0], embeddings[0]
        return torch.stack(frames).mean(0), torch.cat(embeddings, 2)


def _externalise_yamnet_weights(graph: bytes) -> bytes:
    """Replace YAMNet's weights by references, so that the model file contains only trained weights.

    As inputs of the graph, they would prevent the layout optimisation of their convolutions.
    """
    model = onnx.load_from_string(graph)
    for weight in model.graph.initializer:
        if ".yamnet_" in weight.name:
            external_data_helper.set_external_data(weight, location=weight.name.rpartition(".")[2])
            weight.ClearField("raw_data")
    return bytes(model.SerializeToString())


def convert_to_float16(model: ModelFile) -> ModelFile:
    """Store large weights as float16. They are cast to float32 when the model is loaded."""
    parts = {
        name: _convert_graph_to_float16(part) if name.endswith(".onnx") else part for name, part in model.parts.items()
    }
    return replace(model, parts=parts)


def _convert_graph_to_float16(graph: bytes) -> bytes:
    model = onnx.load_from_string(graph)
    for weight in (tensor for tensor in model.graph.initializer if not tensor.external_data):
        values, name = numpy_helper.to_array(weight), weight.name
        if values.dtype == np.float32 and values.size >= MIN_FLOAT16_ELEMENTS and np.abs(values).max() < 60_000:
            weight.CopyFrom(numpy_helper.from_array(values.astype(np.float16), f"{name}.half"))
            model.graph.node.insert(0, helper.make_node("Cast", [weight.name], [name], to=onnx.TensorProto.FLOAT))
    return bytes(model.SerializeToString())
