"""A front of strided convolutions, optimised for CPU inference."""

from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from auricle.networks.functional import repeat_steps
from auricle.networks.registry import FrontSettings

FINE_STAGE = 2  # Index of the last stage with four hops per step. Each later stage halves the frame rate.


class CompactFront(FrontSettings):
    """Narrow early stages provide temporal resolution, and wide coarse stages provide class information."""

    kind: Literal["compact"] = "compact"
    stages: tuple[tuple[PositiveInt, NonNegativeInt], ...] = Field(
        default=((16, 0), (48, 0), (64, 1), (128, 2), (256, 2)),
        min_length=FINE_STAGE + 1,
        description="The channels and the number of residual blocks of each stage.",
    )
    width: PositiveInt = Field(256, description="The size of each step's output.")
    causal: bool = Field(
        False, description="No output depends on audio after its coarsest step, so a stream computes each step once."
    )

    def build(self, mel_count: int) -> "FeaturePyramid":
        return FeaturePyramid(self, mel_count)


class FeaturePyramid(nn.Module):
    """(batch, 1, hops, mels) to (batch, hops // 4, width): the sum of the fine stage and of all coarser ones."""

    def __init__(self, settings: CompactFront, mel_count: int) -> None:
        super().__init__()
        self.width, self.stages, self.taps = settings.width, nn.ModuleList(), nn.ModuleList()
        input_channels = 1
        for index, (channels, depth) in enumerate(settings.stages):
            stride, kernel = (1 if index == FINE_STAGE else 2, 2), 5 if index == 0 else 3
            downsample = add_batch_norm(build_convolution(input_channels, channels, kernel, stride, settings.causal))
            self.stages.append(
                nn.Sequential(
                    downsample, nn.ReLU(inplace=True), *(ResidualBlock(channels, settings.causal) for _ in range(depth))
                )
            )
            input_channels, mel_count = channels, (mel_count + 1) // 2
            if index >= FINE_STAGE:
                self.taps.append(add_batch_norm(nn.Conv2d(channels, self.width, (1, mel_count), bias=False)))

    def forward(self, feature_maps: Tensor) -> Tensor:
        tap_outputs = []
        for index, stage in enumerate(self.stages):
            feature_maps = stage(feature_maps)
            if index >= FINE_STAGE:
                tap_outputs.append(self.taps[index - FINE_STAGE](feature_maps).flatten(2).transpose(1, 2))
        total: Tensor = tap_outputs.pop()
        for finer in reversed(tap_outputs):
            total = finer + repeat_steps(total, 2, finer.shape[1])
        return total.relu()


class ResidualBlock(nn.Module):
    def __init__(self, channels: int, causal: bool) -> None:
        super().__init__()
        self.path = add_batch_norm(build_convolution(channels, channels, 3, (1, 1), causal))

    def forward(self, feature_maps: Tensor) -> Tensor:
        total: Tensor = self.path(feature_maps) + feature_maps
        return total.relu()


class CausalConv2d(nn.Conv2d):
    """Pads time at the start only, so that an output depends on no input after its own stride."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(
            nn.functional.pad(input, (0, 0, self.kernel_size[0] - self.stride[0], self.stride[0] - 1))
        )


def build_convolution(
    in_channels: int, out_channels: int, kernel: int, stride: tuple[int, int], causal: bool
) -> nn.Conv2d:
    if causal and kernel - stride[0] != kernel // 2:  # Otherwise symmetric padding is causal already.
        return CausalConv2d(in_channels, out_channels, kernel, stride, (0, kernel // 2), bias=False)
    return nn.Conv2d(in_channels, out_channels, kernel, stride, kernel // 2, bias=False)


def add_batch_norm(convolution: nn.Conv2d) -> nn.Sequential:
    return nn.Sequential(convolution, nn.BatchNorm2d(convolution.out_channels))
