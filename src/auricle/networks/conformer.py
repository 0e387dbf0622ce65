"""The Conformer (Gulati et al., 2020) as a detector's context, with Transformer-XL's relative positions."""

from typing import Literal, Self

import torch
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor, nn
from torch.nn import functional

from auricle.networks.dropout import Dropout, DropoutRate
from auricle.networks.registry import ContextSettings

FEED_FORWARD_EXPANSION = 4
MAX_PERIOD = 10_000.0  # Of the sinusoids that encode a distance, in steps per radian.


class ConformerContext(ContextSettings):
    kind: Literal["conformer"] = "conformer"
    blocks: PositiveInt = Field(1, description="The number of Conformer blocks.")
    width: PositiveInt = Field(144, description="The model dimension.")
    heads: PositiveInt = Field(4, description="The number of attention heads.")
    kernel: PositiveInt = Field(31, description="The depthwise convolution's length, in steps.")
    dropout: DropoutRate = Field(0.1, description="The dropout rate within a block.")

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if self.width % self.heads or self.width % 2 or self.kernel % 2 == 0:
            raise ValueError("width must be even and a multiple of heads, and kernel must be odd")
        return self

    def build(self, input_width: int) -> "ConformerStack":
        return ConformerStack(self, input_width)


class ConformerStack(nn.Sequential):
    """(batch, steps, input_width) to (batch, steps, width)."""

    def __init__(self, settings: ConformerContext, input_width: int) -> None:
        blocks = [ConformerBlock(settings) for _ in range(settings.blocks)]
        super().__init__(nn.Linear(input_width, settings.width), Dropout(settings.dropout), *blocks)
        self.width = settings.width


class ConformerBlock(nn.Module):
    def __init__(self, settings: ConformerContext) -> None:
        super().__init__()
        width, dropout = settings.width, settings.dropout
        self.feed_forward_in = build_feed_forward(width, dropout)
        self.attention = nn.Sequential(nn.LayerNorm(width), RelativeAttention(width, settings.heads), Dropout(dropout))
        self.convolution = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 2 * width),
            nn.GLU(),
            DepthwiseConvolution(width, settings.kernel),
            nn.SiLU(),
            nn.Linear(width, width),
            Dropout(dropout),
        )
        self.feed_forward_out = build_feed_forward(width, dropout)
        self.norm = nn.LayerNorm(width)

    def forward(self, steps: Tensor) -> Tensor:
        steps = steps + self.feed_forward_in(steps) / 2
        steps = steps + self.attention(steps)
        steps = steps + self.convolution(steps)
        result: Tensor = self.norm(steps + self.feed_forward_out(steps) / 2)
        return result


def build_feed_forward(width: int, dropout: float) -> nn.Sequential:
    hidden_width = FEED_FORWARD_EXPANSION * width
    return nn.Sequential(
        nn.LayerNorm(width),
        nn.Linear(width, hidden_width),
        nn.SiLU(),
        Dropout(dropout),
        nn.Linear(hidden_width, width),
        Dropout(dropout),
    )


class DepthwiseConvolution(nn.Module):
    """A convolution of each channel over time, then batch norm, on (batch, steps, width)."""

    def __init__(self, width: int, kernel: int) -> None:
        super().__init__()
        self.convolution = nn.Conv1d(width, width, kernel, padding=kernel // 2, groups=width)
        self.norm = nn.BatchNorm1d(width)

    def forward(self, steps: Tensor) -> Tensor:
        result: Tensor = self.norm(self.convolution(steps.transpose(1, 2)))
        return result.transpose(1, 2)


class RelativeAttention(nn.Module):
    """Self-attention with relative positional encoding."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.head_width = heads, width // heads
        self.query, self.key, self.value, self.output = (nn.Linear(width, width) for _ in range(4))
        self.distance = nn.Linear(width, width, bias=False)
        self.content_bias = nn.Parameter(torch.zeros(heads, 1, self.head_width))
        self.distance_bias = nn.Parameter(torch.zeros(heads, 1, self.head_width))
        self.frequencies = nn.Buffer(MAX_PERIOD ** -(torch.arange(0, width, 2) / width), persistent=False)

    def forward(self, steps: Tensor) -> Tensor:
        step_count = steps.shape[1]
        query, key, value = (self._split_heads(layer(steps)) for layer in (self.query, self.key, self.value))
        angles = (
            torch.arange(step_count - 1, -step_count - 1, -1, device=steps.device)[None, :, None] * self.frequencies
        )
        distances = self._split_heads(self.distance(torch.cat([angles.sin(), angles.cos()], dim=2)))
        content_scores = (query + self.content_bias) @ key.transpose(2, 3)
        distance_scores = shift_relative((query + self.distance_bias) @ distances.transpose(2, 3))
        weights = functional.softmax((content_scores + distance_scores) * self.head_width**-0.5, dim=3)
        result: Tensor = self.output((weights @ value).transpose(1, 2).flatten(2))
        return result

    def _split_heads(self, steps: Tensor) -> Tensor:
        """(batch, steps, width) to (batch, heads, steps, head width)."""
        return steps.reshape(steps.shape[0], -1, self.heads, self.head_width).transpose(1, 2)


def shift_relative(scores: Tensor) -> Tensor:
    """From (batch, heads, n, 2 n), for the distances n - 1 down to -n, to (batch, heads, n, n) with i - j at [i, j]."""
    batch, heads, step_count, _ = scores.shape
    # Reshaping to rows that are one element shorter shifts each row one column to the left.
    return scores.flatten(2)[:, :, step_count - 1 : -1].reshape(batch, heads, step_count, -1)[..., :step_count]
