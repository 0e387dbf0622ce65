"""A bidirectional GRU as a detector's context."""

from typing import Literal

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from auricle.networks.registry import ContextSettings


class GruContext(ContextSettings):
    kind: Literal["gru"] = "gru"
    layers: PositiveInt = Field(2, description="The number of bidirectional layers.")
    width: PositiveInt = Field(128, description="The state's size in each direction.")

    def build(self, input_width: int) -> "BiGru":
        return BiGru(self, input_width)


class BiGru(nn.Module):
    def __init__(self, settings: GruContext, input_width: int) -> None:
        super().__init__()
        self.width = 2 * settings.width
        self.layers = nn.GRU(input_width, settings.width, settings.layers, batch_first=True, bidirectional=True)

    def forward(self, steps: Tensor) -> Tensor:
        # bfloat16 is too imprecise for a state that is updated over hundreds of steps.
        with torch.autocast(steps.device.type, enabled=False):
            states: Tensor = self.layers(steps.float())[0]
        return states
