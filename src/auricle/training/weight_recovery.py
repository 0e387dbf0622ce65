"""The PyTorch weights of a modular network, read back from its exported ONNX graph."""

from itertools import pairwise
from typing import Any

import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn

from auricle.core.errors import UsageError
from auricle.detection.scorer import NETWORK_PART, DetectorDescription
from auricle.models.model_file import DETECTOR_KIND, ModelFile
from auricle.networks.modular import ModularNetwork, ModularSettings
from auricle.training.recipe_files import find_factories
from auricle.training.warm_start import load_class_weights

GRAPH_PREFIX = "0."  # The network is the first member of the exported ensemble.
GATE_ORDER = [1, 0, 2]  # ONNX orders a GRU's gates as update, reset, new, and PyTorch as reset, update, new.


def read_network_description(model: ModelFile) -> tuple[DetectorDescription, dict[str, Any]]:
    """Return the model's description, and its `[network]` table, which names no code."""
    description = model.parse_description(DETECTOR_KIND, DetectorDescription)
    network = description.network
    if not network or find_factories(network) or (network.get("encoder") and not description.needs_yamnet):
        raise UsageError(
            f"{model.name} does not describe a network to train from. Use its run, as in training.start_from."
        )
    return description, network


def recover_network(model: ModelFile) -> ModularNetwork:
    """Return the model's network in evaluation mode, without any learned classes."""
    description, table = read_network_description(model)
    network = ModularSettings.from_user_values(**table).build(description.features[0], description.network_classes)
    network.load_state_dict(recover_weights(model, network))
    return network.eval()


def load_model_weights(model: ModelFile, network: ModularNetwork) -> None:
    """Load the model's weights into `network`, with classes matched by name."""
    model_classes = read_network_description(model)[0].network_classes
    load_class_weights([(network, recover_weights(model, network))], model_classes, network.classes, model.name)


def recover_weights(model: ModelFile, network: ModularNetwork) -> dict[str, Tensor]:
    """Return a state dict for `network`, which has the model's settings. Its class tensors have the model's classes.

    A batch norm that the export folded into its convolution becomes a bias, so its statistics must stay frozen.
    """
    graph = onnx.load_from_string(model.get_part(NETWORK_PART), "protobuf").graph
    stored = (tensor for tensor in graph.initializer if not tensor.external_data)  # Reading those would open files.
    constants = {tensor.name: torch.tensor(numpy_helper.to_array(tensor)).float() for tensor in stored}
    for node in graph.node:
        if node.op_type in ("Cast", "Identity") and node.input[0] in constants:
            constants[node.output[0]] = constants[node.input[0]]
    initial, modules = network.state_dict(), dict(network.named_modules())
    weights = {name: constants[GRAPH_PREFIX + name] for name in initial if GRAPH_PREFIX + name in constants}
    for node in graph.node:
        name = _get_module_name(node)
        module, inputs = modules.get(name), [constants.get(source, torch.empty(0)) for source in node.input]
        if node.op_type == "MatMul" and isinstance(module, nn.Linear):
            weights[f"{name}.weight"] = inputs[1].T
        elif node.op_type == "GRU" and isinstance(module, nn.GRU):
            layer_index = sum(f"{name}.weight_ih_l{index}" in weights for index in range(module.num_layers))
            weights |= _convert_gru(f"{name}.", layer_index, *inputs[1:4])
        elif node.op_type == "Conv" and isinstance(module, nn.Conv1d | nn.Conv2d):
            weights |= _convert_convolution(name, modules, *inputs[1:])
        elif node.op_type == "QLinearConv" and isinstance(module, nn.Conv1d | nn.Conv2d):
            _, input_scale, _, weight, scale, zero_point, _, _, *bias = inputs
            weight = ((weight.movedim(0, -1) - zero_point) * scale).movedim(-1, 0)
            weights |= _convert_convolution(name, modules, weight, *(values * scale * input_scale for values in bias))
    for suffix in ("weight", "bias"):  # Detection needs no clip scores, so the graph may lack their attention.
        weights.setdefault(f"attention.{suffix}", weights.get(f"classifier.{suffix}", torch.empty(0)))
    if missing := [name for name in initial if name not in weights and not name.endswith("num_batches_tracked")]:
        raise UsageError(f"{model.name}: cannot recover {missing[0]}. Pass its run as training.start_from instead.")
    return initial | weights


def _get_module_name(node: onnx.NodeProto) -> str:
    """`/0/front/stages.2/stages.2.2/path/path.0/Conv` is a node of `front.stages.2.2.path.0`."""
    scopes = pairwise(node.name.split("/")[2:])
    return ".".join(scope for scope, inner_scope in scopes if not inner_scope.startswith(f"{scope}."))


def _convert_convolution(
    name: str, modules: dict[str, nn.Module], weight: Tensor, bias: Tensor | None = None
) -> dict[str, Tensor]:
    zeros, (parent_name, _, index) = torch.zeros(len(weight)), name.rpartition(".")
    weights, bias = {f"{name}.weight": weight}, zeros if bias is None else bias
    norm_name = f"{parent_name}.{int(index) + 1}" if index.isdigit() else ""
    if isinstance(norm := modules.get(norm_name), nn.BatchNorm2d):
        identity = {"weight": zeros + 1, "bias": bias, "running_mean": zeros, "running_var": zeros + 1 - norm.eps}
        weights, bias = weights | {f"{norm_name}.{key}": values for key, values in identity.items()}, zeros
    return weights if modules[name].bias is None else weights | {f"{name}.bias": bias}


def _convert_gru(
    prefix: str, layer_index: int, input_weight: Tensor, state_weight: Tensor, biases: Tensor
) -> dict[str, Tensor]:
    """Each argument is (directions, gates * width, ...), and `biases` has those of the input and then of the state."""
    names = "weight_ih", "weight_hh", "bias_ih", "bias_hh"
    return {
        f"{prefix}{name}_l{layer_index}{suffix}": values.unflatten(0, (3, -1))[GATE_ORDER].flatten(0, 1)
        for name, directions in zip(names, (input_weight, state_weight, *biases.chunk(2, 1)), strict=True)
        for suffix, values in zip(("", "_reverse"), directions, strict=False)
    }
