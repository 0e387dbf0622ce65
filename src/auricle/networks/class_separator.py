"""A U-Net that predicts the time-frequency masks of all hinted classes in one pass."""

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from auricle.core.settings import Settings
from auricle.networks.base import ClassAxis
from auricle.separation.spectrum import BAND_COUNT

BANDS_PER_ROW = 2  # At the finest level.
BOTTLENECK_ROWS = BAND_COUNT // BANDS_PER_ROW // 4
HEAD_WIDTH = 32
POWER_FLOOR = 1e-6  # 60 dB below the mean of the input


class ClassSeparatorSettings(Settings):
    widths: tuple[int, int, int] = Field((32, 48, 64), description="From the finest level to the bottleneck.")
    frame_width: int = Field(
        192, ge=HEAD_WIDTH, multiple_of=HEAD_WIDTH, description="The width of the attention over time."
    )
    frame_layers: int = Field(3, ge=0, description="The number of attention layers over time.")
    dropout: float = Field(0.1, ge=0, lt=1, description="The dropout rate.")


def build_conv_block(in_channels: int, out_channels: int, size: int = 3, stride: int = 1) -> nn.Sequential:
    layer = nn.Conv2d(in_channels, out_channels, size, stride, padding=size // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))


class ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.layer = nn.Conv2d(width, width, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(width)

    def forward(self, feature_maps: Tensor) -> Tensor:
        return torch.relu_(self.norm(self.layer(feature_maps)) + feature_maps)


class UpsampleBlock(nn.Module):
    """Upsamples a coarse level by 2 and adds it to the next finer level."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.upsample = nn.ConvTranspose2d(in_channels, out_channels, 2, stride=2)
        self.residual = ResidualBlock(out_channels)

    def forward(self, coarse: Tensor, fine: Tensor) -> Tensor:
        result: Tensor = self.residual(self.upsample(coarse) + fine)
        return result


class TimeAttention(nn.Module):
    """A Transformer layer over (sequences, steps, width). It has no positional encoding, so any length works."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.heads = max(width // HEAD_WIDTH, 1)
        self.input_projection = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.output_projection = nn.Linear(width, width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.ReLU(inplace=True), nn.Linear(2 * width, width)
        )

    def forward(self, steps: Tensor) -> Tensor:
        sequences, length, width = steps.shape
        projected = self.input_projection(steps).reshape(sequences, length, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(*projected.unbind())
        steps = steps + self.output_projection(attended.transpose(1, 2).reshape(sequences, length, width))
        result: Tensor = steps + self.feed_forward(steps)
        return result


class Bottleneck(nn.Module):
    """Attention over time: per band, to find repetitions of a sound, and over whole frames, to classify it."""

    def __init__(self, width: int, class_count: int, settings: ClassSeparatorSettings) -> None:
        super().__init__()
        self.band_attention_in, self.band_attention_out = TimeAttention(width), TimeAttention(width)
        self.hint = nn.Linear(class_count, settings.frame_width)
        self.frame_projection = nn.Sequential(
            nn.Dropout(settings.dropout), nn.Linear(BOTTLENECK_ROWS * width, settings.frame_width)
        )
        self.frames = nn.Sequential(
            *(TimeAttention(settings.frame_width) for _ in range(settings.frame_layers)),
            nn.LayerNorm(settings.frame_width),
            nn.Dropout(settings.dropout),
            nn.Linear(settings.frame_width, BOTTLENECK_ROWS * width),
        )

    def forward(self, feature_maps: Tensor, hints: Tensor) -> Tensor:
        """(batch, width, steps, rows) to the same."""
        batch, width, steps, rows = feature_maps.shape
        bands = self.band_attention_in(feature_maps.permute(0, 3, 2, 1).reshape(batch * rows, steps, width))
        frames = bands.reshape(batch, rows, steps, width).transpose(1, 2).reshape(batch, steps, rows * width)
        frames = frames + self.frames(
            self.frame_projection(frames) + self.hint(hints).reshape(batch, -1, self.hint.out_features)
        )
        bands = frames.reshape(batch, steps, rows, width).transpose(1, 2).reshape(batch * rows, steps, width)
        result: Tensor = self.band_attention_out(bands).reshape(batch, rows, steps, width)
        return result.transpose(1, 2).contiguous().permute(0, 3, 1, 2)


class ClassSeparator(nn.Module):
    def __init__(self, class_count: int, settings: ClassSeparatorSettings) -> None:
        super().__init__()
        fine, middle, bottleneck = settings.widths
        self.stem = nn.Sequential(nn.Conv2d(4 * BANDS_PER_ROW, fine, 3, padding=1, bias=False), nn.BatchNorm2d(fine))
        # Convolutions have no access to absolute frequency or to the hints, so this layer adds both.
        self.row_hint = nn.Linear(class_count, fine * BAND_COUNT // BANDS_PER_ROW)
        self.middle = nn.Sequential(build_conv_block(fine, middle, stride=2), ResidualBlock(middle))
        self.coarse = nn.Sequential(build_conv_block(middle, bottleneck, stride=2), ResidualBlock(bottleneck))
        self.bottleneck = Bottleneck(bottleneck, class_count, settings)
        self.upsample_middle, self.upsample_fine = UpsampleBlock(bottleneck, middle), UpsampleBlock(middle, fine)
        self.head = nn.Sequential(
            nn.Conv2d(fine, 2 * fine, 1),
            nn.ReLU(inplace=True),
            nn.Conv2d(2 * fine, BANDS_PER_ROW * (class_count + 1), 1),
        )
        self.class_axes = {
            **dict.fromkeys(("row_hint.weight", "bottleneck.hint.weight"), ClassAxis(1)),
            **dict.fromkeys(("head.2.weight", "head.2.bias"), ClassAxis(0, inner_size=BANDS_PER_ROW)),
        }

    def forward(self, power: Tensor, hints: Tensor) -> Tensor:
        """Map band power (batch, frames, bands) and class probabilities `hints` (batch, classes) to mask logits.

        The result is (batch, classes + 1, frames, bands). The last mask is for all other sound.
        """
        batch, frames, _ = power.shape
        feature_maps = self.stem(compute_level_features(power))
        rows = self.row_hint(hints).reshape(batch, 1, BAND_COUNT // BANDS_PER_ROW, -1).permute(0, 3, 1, 2)
        fine = torch.relu_(feature_maps + rows)
        middle = self.middle(fine)
        coarse = self.bottleneck(self.coarse(middle), hints)
        logits: Tensor = self.head(self.upsample_fine(self.upsample_middle(coarse, middle), fine))
        logits = logits.reshape(batch, -1, BANDS_PER_ROW, frames, BAND_COUNT // BANDS_PER_ROW)
        return logits.permute(0, 1, 3, 4, 2).reshape(batch, -1, frames, BAND_COUNT)


def compute_level_features(power: Tensor) -> Tensor:
    """Map (batch, frames, bands) to four gain-invariant features per band: (batch, channels, frames, rows)."""
    relative = power / (power.mean((1, 2), keepdim=True) + 1e-20) + POWER_FLOOR
    level = relative.log() / 4
    band_relative, frame_relative = level - level.mean(1, keepdim=True), level - level.mean(2, keepdim=True)
    features = torch.stack([level + 1, 2 * band_relative, frame_relative, level.exp()], dim=-1)
    return features.reshape(power.shape[0], power.shape[1], BAND_COUNT // BANDS_PER_ROW, 4 * BANDS_PER_ROW).permute(
        0, 3, 1, 2
    )
