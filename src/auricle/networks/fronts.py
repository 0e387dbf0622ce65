"""The convolutional fronts of the papers. Each maps (batch, 1, hops, mels) to (batch, hops // 4, width)."""

from collections.abc import Sequence
from typing import Annotated, Literal

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from auricle.networks.dropout import Dropout, DropoutRate
from auricle.networks.registry import FrontSettings

TIME_POOLING_BLOCKS = 2  # These first blocks halve the time axis. Every pooling layer halves the frequency axis.
FDY_TEMPERATURE = 31.0

Widths = Annotated[tuple[PositiveInt, ...], Field(min_length=TIME_POOLING_BLOCKS)]


class PlainFront(FrontSettings):
    """A stack of 3x3 blocks: the thesis's CRNN, the official baseline (`glu`), or FDY (several `kernels`)."""

    kind: Literal["plain"] = "plain"
    widths: Widths = Field((16, 32, 64, 128, 128, 128, 128), description="The channels of each block.")
    activation: Literal["relu", "glu", "context-gating"] = Field("relu", description="The activation of each block.")
    kernels: PositiveInt = Field(
        1, description="Basis kernels of the frequency dynamic convolutions, from the second block on."
    )
    dropout: DropoutRate = Field(0.5, description="The dropout rate after each block.")

    def build(self, mel_count: int) -> "PooledBlocks":
        blocks: list[nn.Module] = []
        for in_channels, out_channels in zip((1, *self.widths), self.widths, strict=False):
            is_dynamic = self.kernels > 1 and blocks
            convolution = (
                DynamicConvolution(in_channels, out_channels, self.kernels)
                if is_dynamic
                else build_conv(in_channels, out_channels)
            )
            activation = nn.ReLU(inplace=True) if self.activation == "relu" else Gate(out_channels, self.activation)
            blocks.append(nn.Sequential(convolution, nn.BatchNorm2d(out_channels), activation, Dropout(self.dropout)))
        return PooledBlocks(blocks, self.widths[-1], mel_count)


class ResidualFront(FrontSettings):
    """The thesis's RCRNN: a stem of two 7x7 blocks, then residual blocks."""

    kind: Literal["residual"] = "residual"
    widths: Widths = Field((16, 32, 64, 128, 128, 128, 128), description="The channels of each block.")
    dropout: DropoutRate = Field(0.5, description="The dropout rate after each block.")

    def build(self, mel_count: int) -> "PooledBlocks":
        sizes = list(zip((1, *self.widths), self.widths, strict=False))
        stem = [build_conv_block(*size, kernel=7) for size in sizes[:TIME_POOLING_BLOCKS]]
        residual = [ResidualBlock(*size) for size in sizes[TIME_POOLING_BLOCKS:]]
        blocks = [nn.Sequential(block, Dropout(self.dropout)) for block in stem + residual]
        return PooledBlocks(blocks, self.widths[-1], mel_count)


class SkipFront(FrontSettings):
    """The report's ten blocks. Block 6 receives the concatenated outputs of blocks 3, 4 and 5."""

    kind: Literal["skip"] = "skip"
    filters: PositiveInt = Field(16, description="Channels of the first block.")
    width: PositiveInt = Field(128, description="Channels of the last two blocks.")
    dropout: DropoutRate = Field(0.2, description="The dropout rate after each block.")

    def build(self, mel_count: int) -> "PooledBlocks":
        def build_block(in_channels: int, out_channels: int) -> nn.Sequential:
            return nn.Sequential(*build_conv_block(in_channels, out_channels), Dropout(self.dropout))

        base = self.filters
        sizes = [(1, base), (base, base), (base, 2 * base), (2 * base, 2 * base), (2 * base, 4 * base)]
        sizes += [(8 * base, 4 * base), (4 * base, 8 * base), (8 * base, 8 * base), (8 * base, self.width)]
        blocks = [build_block(*size) for size in sizes]
        stages = [*blocks[:2], ConcatenatedBlocks(blocks[2:5]), *blocks[5:]]
        return PooledBlocks(stages, self.width, mel_count, final_block=build_block(self.width, self.width))


class PooledBlocks(nn.Module):
    """Blocks, each followed by average pooling. Remaining frequency bins are flattened into the channels."""

    def __init__(
        self, blocks: Sequence[nn.Module], channels: int, mel_count: int, final_block: nn.Module | None = None
    ) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for index, block in enumerate(blocks):
            self.layers.extend([block, nn.AvgPool2d((2 if index < TIME_POOLING_BLOCKS else 1, min(mel_count, 2)))])
            mel_count = max(mel_count // 2, 1)
        if final_block is not None:
            self.layers.append(final_block)
        self.width = channels * mel_count

    def forward(self, features: Tensor) -> Tensor:
        # With one channel, only these strides make convolutions select the faster channels-last layout.
        feature_maps: Tensor = self.layers(features.squeeze(1).contiguous().unsqueeze(3).permute(0, 3, 1, 2))
        return feature_maps.permute(0, 2, 3, 1).flatten(2)


def build_conv(in_channels: int, out_channels: int, kernel: int = 3) -> nn.Conv2d:
    return nn.Conv2d(in_channels, out_channels, kernel, padding=kernel // 2)


def build_conv_block(in_channels: int, out_channels: int, kernel: int = 3) -> nn.Sequential:
    return nn.Sequential(
        build_conv(in_channels, out_channels, kernel), nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True)
    )


class Gate(nn.Module):
    """`linear(x) * sigmoid(x)` over channels for "glu", and `x * sigmoid(linear(x))` for "context-gating"."""

    def __init__(self, channels: int, variant: str) -> None:
        super().__init__()
        self.linear = build_conv(channels, channels, kernel=1)
        self.variant = variant

    def forward(self, feature_maps: Tensor) -> Tensor:
        mixed: Tensor = self.linear(feature_maps)
        return mixed * feature_maps.sigmoid() if self.variant == "glu" else feature_maps * mixed.sigmoid()


class ResidualBlock(nn.Module):
    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.path = nn.Sequential(
            *build_conv_block(in_channels, out_channels), *build_conv_block(out_channels, out_channels)
        )
        self.shortcut = (
            nn.Identity() if in_channels == out_channels else build_conv(in_channels, out_channels, kernel=1)
        )

    def forward(self, feature_maps: Tensor) -> Tensor:
        result: Tensor = self.path(feature_maps) + self.shortcut(feature_maps)
        return result


class ConcatenatedBlocks(nn.ModuleList):
    """Sequential blocks whose outputs are concatenated along the channel axis."""

    def forward(self, feature_maps: Tensor) -> Tensor:
        results = [feature_maps]
        for block in self:
            results.append(block(results[-1]))
        return torch.cat(results[1:], dim=1)


class DynamicConvolution(nn.Module):
    """Frequency dynamic convolution (Nam et al., 2022): each bin mixes the kernels by attention."""

    def __init__(self, in_channels: int, out_channels: int, kernels: int) -> None:
        super().__init__()
        hidden = max(in_channels // 4, 4)
        self.kernels = nn.Conv2d(in_channels, kernels * out_channels, 3, padding=1, bias=False)
        self.attention = nn.Sequential(
            nn.Conv1d(in_channels, hidden, 3, padding=1, bias=False),
            nn.BatchNorm1d(hidden),
            nn.ReLU(),
            nn.Conv1d(hidden, kernels, 1),
        )
        self.kernel_count, self.out_channels = kernels, out_channels
        nn.init.kaiming_normal_(self.kernels.weight)
        for layer in self.attention:
            if isinstance(layer, nn.Conv1d):
                nn.init.kaiming_normal_(layer.weight, mode="fan_out")
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)

    def forward(self, feature_maps: Tensor) -> Tensor:
        """Mix the kernels before applying them, which costs a third as much as mixing their outputs."""
        batch, in_channels, steps, bins = feature_maps.shape
        kernels, out_channels = self.kernel_count, self.out_channels
        kernel_weights = (self.attention(feature_maps.mean(2)) / FDY_TEMPERATURE).softmax(1).transpose(1, 2)
        mixed = kernel_weights.reshape(-1, kernels) @ self.kernels.weight.permute(0, 2, 3, 1).reshape(kernels, -1)
        padded = functional.pad(feature_maps.permute(0, 3, 2, 1), (0, 0, 1, 1, 1, 1))
        patches = torch.cat([padded[:, f : f + bins, t : t + steps] for t in range(3) for f in range(3)], 3)
        result: Tensor = patches.flatten(0, 1) @ mixed.reshape(-1, out_channels, 9 * in_channels).transpose(1, 2)
        return result.reshape(batch, bins, steps, out_channels).permute(0, 3, 2, 1)
