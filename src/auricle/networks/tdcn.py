"""TDCN++, the improved time-dilated convolutional network of Kavalerov et al. (2019). Its outputs are unlabelled."""

from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from auricle.core.settings import Settings
from auricle.separation.spectrum import create_sqrt_hann_window

BLOCKS_PER_REPEAT = 8  # Their dilations are 1, 2, 4, ..., 128.
GAIN_DECAY = 0.9


class TdcnSettings(Settings):
    front: Literal["stft", "learned"] = Field(
        "stft", description="The basis: a 32 ms STFT, or learned filters of 2.5 ms."
    )
    sources: int = Field(4, ge=2, le=8, description="The number of outputs.")
    width: int = Field(256, ge=1, description="The channels between blocks.")
    hidden: int = Field(512, ge=1, description="The channels within a block.")
    repeats: int = Field(4, ge=1, description="The number of stacks of 8 blocks.")


class StftBasis(nn.Module):
    """32 ms root-Hann frames every 8 ms. The DFT is a matrix product, which every ONNX runtime supports."""

    size, hop, width = 512, 128, 257
    matrix: Tensor

    def __init__(self) -> None:
        super().__init__()
        bins = torch.fft.rfft(torch.diag(torch.from_numpy(create_sqrt_hann_window(self.size))), norm="ortho")
        bins[:, [0, -1]] *= 0.5**0.5  # The other bins count twice. This scaling makes the transpose the inverse.
        self.register_buffer("matrix", torch.cat([bins.real, bins.imag], dim=1), persistent=False)

    def analyse_frames(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Map (batch, frames, size) to the coefficients that are masked, and the network's input features."""
        coefficients = frames @ self.matrix
        real, imaginary = coefficients.chunk(2, dim=-1)
        return coefficients, (real.square() + imaginary.square() + 1e-6) ** 0.25

    def synthesise_frames(self, coefficients: Tensor, masks: Tensor) -> Tensor:
        return (coefficients * torch.cat([masks, masks], dim=-1)) @ self.matrix.T


class LearnedBasis(nn.Module):
    """2.5 ms frames that overlap by half."""

    size, hop, width = 40, 20, 256

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Linear(self.size, self.width, bias=False)
        self.decoder = nn.Linear(self.width, self.size, bias=False)

    def analyse_frames(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        coefficients = torch.relu(self.encoder(frames))
        return coefficients, coefficients

    def synthesise_frames(self, coefficients: Tensor, masks: Tensor) -> Tensor:
        frames: Tensor = self.decoder(coefficients * masks)
        return frames


class DilatedBlock(nn.Module):
    def __init__(self, index: int, width: int, hidden: int) -> None:
        super().__init__()
        dilation = 2 ** (index % BLOCKS_PER_REPEAT)
        self.layers = nn.Sequential(
            nn.Conv1d(width, hidden, 1),
            nn.PReLU(hidden),
            nn.GroupNorm(hidden, hidden),
            nn.Conv1d(hidden, hidden, 3, padding=dilation, dilation=dilation, groups=hidden),
            nn.PReLU(hidden),
            nn.GroupNorm(hidden, hidden),
            nn.Conv1d(hidden, width, 1),
        )
        self.gain = nn.Parameter(torch.tensor(GAIN_DECAY**index))

    def forward(self, steps: Tensor) -> Tensor:
        result: Tensor = steps + self.gain * self.layers(steps)
        return result


class Tdcn(nn.Module):
    def __init__(self, settings: TdcnSettings) -> None:
        super().__init__()
        width, self.sources = settings.width, settings.sources
        self.basis = StftBasis() if settings.front == "stft" else LearnedBasis()
        self.input_projection = nn.Conv1d(self.basis.width, width, 1)
        self.repeats = nn.ModuleList(
            nn.Sequential(
                *(
                    DilatedBlock(repeat * BLOCKS_PER_REPEAT + n, width, settings.hidden)
                    for n in range(BLOCKS_PER_REPEAT)
                )
            )
            for repeat in range(settings.repeats)
        )
        # One dense layer over the inputs of all earlier repeats is the sum of a dense skip from each.
        self.skips = nn.ModuleList(
            nn.Conv1d(input_count * width, width, 1) for input_count in range(1, settings.repeats)
        )
        self.masks = nn.Linear(width, self.sources * self.basis.width)

    def forward(self, audio: Tensor) -> Tensor:
        """(batch, samples) to (batch, sources, samples) whose sum is the input."""
        level = (audio.square().mean(1, keepdim=True) + 1e-12).sqrt()
        coefficients, features = self.basis.analyse_frames(
            split_padded_frames(audio / level, self.basis.size, self.basis.hop)
        )
        masks = torch.sigmoid(self.masks(self._apply_blocks(features.transpose(1, 2)).transpose(1, 2)))
        masks = masks.reshape(audio.shape[0], -1, self.sources, self.basis.width).transpose(1, 2)
        frames = self.basis.synthesise_frames(coefficients[:, None], masks)
        sources = overlap_add(frames.float(), self.basis.hop)[:, :, : audio.shape[1]] * level[:, None]
        return sources + (audio[:, None] - sources.sum(1, keepdim=True)) / self.sources

    def _apply_blocks(self, features: Tensor) -> Tensor:
        inputs = [self.input_projection(features)]
        steps: Tensor = self.repeats[0](inputs[0])
        for repeat, skip in zip(self.repeats[1:], self.skips, strict=True):
            inputs.append(steps + skip(torch.cat(inputs, dim=1)))
            steps = repeat(inputs[-1])
        return steps


def split_padded_frames(audio: Tensor, size: int, hop: int) -> Tensor:
    """(batch, samples) to (batch, frames, size), padded so that all samples are in equally many frames."""
    padded = functional.pad(audio, (size - hop, size - 1))
    hops = padded[:, : padded.shape[1] // hop * hop].reshape(audio.shape[0], -1, hop)
    overlap = size // hop
    return torch.cat([hops[:, n : n + 1 - overlap or None] for n in range(overlap)], dim=-1)


def overlap_add(frames: Tensor, hop: int) -> Tensor:
    """(batch, sources, frames, size) to (batch, sources, samples), the inverse of `split_padded_frames`."""
    segments = frames.split(hop, dim=-1)
    hops = [segment[:, :, len(segments) - 1 - n : -n or None] for n, segment in enumerate(segments)]
    total: Tensor = sum(hops[1:], hops[0])
    return total.flatten(2)
