"""Optimisers, their stored state, and learning-rate schedules."""

import math
from collections import defaultdict

import torch
from torch import Tensor, nn

from auricle.networks.base import find_detectors
from auricle.training.recipe import TrainingSettings

MIN_MATRIX_SIZE = 32  # Weights with a shorter side, such as a first layer or a head, use Adam without weight decay.
MOMENTUM = 0.95
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
ADAM_UPDATE_RMS = 0.2  # The typical RMS of Adam's update. Muon's is scaled to it, so both use one learning rate.
DECAY_START_FRACTION = 0.3  # The fraction of a run after which the learning rate decays.


class Muon(torch.optim.Optimizer):
    """Momentum with orthogonalised updates (Jordan et al., 2024). `torch.optim.Muon` rejects convolution weights."""

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in (parameter for parameter in group["params"] if parameter.grad is not None):
                if not self.state[weight]:
                    self.state[weight]["momentum"] = torch.zeros_like(weight)
                momentum = self.state[weight]["momentum"].lerp_(weight.grad, 1 - MOMENTUM)
                update = orthogonalise_matrix(weight.grad.lerp(momentum, MOMENTUM).reshape(len(weight), -1))
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.add_(
                    update.reshape(weight.shape), alpha=-group["lr"] * ADAM_UPDATE_RMS * max(update.shape) ** 0.5
                )


def orthogonalise_matrix(matrix: Tensor) -> Tensor:
    if len(matrix) > matrix.shape[1]:
        return orthogonalise_matrix(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-12)
    # Accumulating the iterations on the short side needs two products with the long side instead of ten.
    gram = matrix @ matrix.T
    total = factor = _compute_newton_schulz_factor(gram)
    for _ in range(4):
        gram = factor @ gram @ factor
        factor = _compute_newton_schulz_factor(gram)
        total = factor @ total
    return total @ matrix


def _compute_newton_schulz_factor(gram: Tensor) -> Tensor:
    """Return the factor that moves the singular values of a matrix towards 1, given its Gram matrix."""
    a, b, c = NEWTON_SCHULZ_COEFFICIENTS
    factor = torch.addmm(gram, gram, gram, beta=b, alpha=c)
    factor.diagonal().add_(a)
    return factor


def supports_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu._is_avx512_bf16_supported())


def find_encoder_parameters(module: nn.Module) -> set[nn.Parameter]:
    """Return the trainable parameters of all pretrained encoders and fronts in `module`."""
    parts = [part for detector in find_detectors(module) for part in detector.list_pretrained_modules()]
    return {weight for part in parts for weight in part.parameters() if weight.requires_grad}


def build_optimisers(module: nn.Module, training: TrainingSettings) -> list[torch.optim.Optimizer]:
    """Each parameter group gets a `peak_lr`, which the schedule scales."""
    encoder_parameters = find_encoder_parameters(module) if training.encoder_learning_rate is not None else set()
    weights = defaultdict(list)
    for weight in module.parameters():
        if weight.requires_grad:
            short_side = min(len(weight), weight[0].numel()) if weight.ndim > 1 else 0
            is_matrix = MIN_MATRIX_SIZE <= short_side <= (training.max_matrix_size or math.inf)
            weights["encoder" if weight in encoder_parameters else "matrix" if is_matrix else "other"].append(weight)
    groups = {
        role: {
            "params": members,
            "peak_lr": training.encoder_learning_rate if role == "encoder" else training.learning_rate,
            "weight_decay": training.weight_decay if role == "matrix" else 0,
        }
        for role, members in weights.items()
    }
    muon = [Muon([groups.pop("matrix")], {})] if training.optimiser == "muon" and "matrix" in groups else []
    return [torch.optim.AdamW(groups.values(), fused=next(module.parameters()).is_cuda), *muon]


def get_optimiser_state(module: nn.Module, optimisers: list[torch.optim.Optimizer]) -> dict[str, Tensor]:
    """Return the state tensors, keyed by `PARAMETER_NAME.STATE_NAME`."""
    return {
        f"{name}.{state_name}": value
        for name, weight in module.named_parameters()
        for optimiser in optimisers
        for state_name, value in optimiser.state.get(weight, {}).items()
    }


def load_optimiser_state(
    module: nn.Module, optimisers: list[torch.optim.Optimizer], tensors: dict[str, Tensor]
) -> None:
    """Restore the result of `get_optimiser_state`."""
    parameters = dict(module.named_parameters())
    states: dict[Tensor, dict[str, Tensor]] = defaultdict(dict)
    for key, value in tensors.items():
        name, _, state_name = key.rpartition(".")
        # Fused optimisers require the state to have the memory layout of its parameter.
        states[parameters[name]][state_name] = torch.empty_like(parameters[name]).copy_(value) if value.ndim else value
    for optimiser in optimisers:
        weights = [weight for group in optimiser.param_groups for weight in group["params"]]
        indexed_states = {index: states[weight] for index, weight in enumerate(weights) if weight in states}
        optimiser.load_state_dict(optimiser.state_dict() | {"state": indexed_states})


def compute_ramp_factor(step: int, ramp_steps: int) -> float:
    """Return the papers' exponential ramp-up, from exp(-5) to 1."""
    return math.exp(-5 * (1 - step / ramp_steps) ** 2) if step < ramp_steps else 1.0


def compute_lr_factor(training: TrainingSettings, step: int, completed_fraction: float) -> float:
    """Return the learning rate as a fraction of its peak."""
    if training.schedule == "ramp":
        return compute_ramp_factor(step, training.ramp_steps)
    return min((step + 1) / (training.ramp_steps + 1), (1 - completed_fraction) / (1 - DECAY_START_FRACTION), 1)
