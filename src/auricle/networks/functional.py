"""Tensor utilities. Framing, spectra and upsampling export to ONNX for any input length."""

import math

import torch
from torch import Tensor, nn

MAX_MASK_RATIO = 0.15


def split_frames(values: Tensor, size: int, hop: int) -> Tensor:
    """(batch, time, ...) to (batch, frames, size, ...). `Tensor.unfold` would export with a fixed length."""
    starts = torch.arange(0, values.shape[1] - size + 1, hop, device=values.device)
    return values[:, starts[:, None] + torch.arange(size, device=values.device)]


def compute_power_spectra(frames: Tensor, size: int) -> Tensor:
    """(..., samples) to (..., size // 2 + 1), by a Fourier transform of `size` points."""
    if not torch.onnx.is_in_onnx_export():
        return torch.view_as_real(torch.fft.rfft(frames, size)).square().sum(-1)
    bins = torch.arange(size // 2 + 1, device=frames.device)
    phases = torch.arange(frames.shape[-1], device=frames.device)[:, None] * bins % size
    angles = phases.float() * (2 * math.pi / size)
    return (frames @ angles.cos()).square() + (frames @ angles.sin()).square()


def repeat_steps(values: Tensor, repeat_count: int, length: int) -> Tensor:
    """Repeat each step of (batch, steps, width), and truncate the result to `length` steps."""
    return values.unsqueeze(2).expand(-1, -1, repeat_count, -1).flatten(1, 2)[:, :length]


def resample_steps(states: Tensor, step_count: int) -> Tensor:
    """Resample (batch, time, width) to (batch, step_count, width). Each step averages three points."""
    state_count = states.shape[1]
    points = (torch.arange(3 * step_count, device=states.device) + 0.5) * state_count / (3 * step_count) - 0.5
    points = points.clamp(min=0).clamp(max=state_count - 1)
    distances = points[:, None] - torch.arange(state_count, device=states.device)
    return (1 - distances.abs()).clamp(min=0).reshape(-1, 3, state_count).mean(1) @ states


def mask_random_band(mels: Tensor, is_masked: Tensor | bool = True) -> Tensor:
    """Set a random band of each item of (batch, frames, mels) to the frame's mean, where `is_masked`."""
    width, position = torch.rand(2, len(mels), 1, 1, device=mels.device)
    width = width * MAX_MASK_RATIO * is_masked
    offset = torch.linspace(0, 1, mels.shape[2], device=mels.device) - position * (1 - width)
    return torch.where((offset > 0) & (offset < width), mels.mean(2, keepdim=True), mels)


def convert_to_channels_last(module: nn.Module) -> None:
    for tensor in (*module.parameters(), *module.buffers()):
        if tensor.ndim == 4:
            tensor.data = tensor.data.to(memory_format=torch.channels_last)
