"""A context that runs its recurrence at half the step rate, which halves its cost."""

from typing import Literal

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from auricle.networks.registry import ContextSettings


class StridedGruContext(ContextSettings):
    kind: Literal["strided-gru"] = "strided-gru"
    width: PositiveInt = Field(160, description="The state's size in each direction.")
    output_width: PositiveInt = Field(192, description="The size of each step's output.")

    def build(self, input_width: int) -> "StridedGru":
        return StridedGru(self, input_width)


class StridedGru(nn.Module):
    """A BiGRU over pairs of steps identifies a sound, and a convolution over single steps locates its boundaries."""

    def __init__(self, settings: StridedGruContext, input_width: int) -> None:
        super().__init__()
        self.width = settings.output_width
        self.recurrence = nn.GRU(input_width, settings.width, batch_first=True, bidirectional=True)
        self.upsample = nn.Linear(2 * settings.width, 2 * self.width)
        self.reduce = nn.Linear(input_width, self.width // 3)
        self.local = nn.Conv1d(self.width // 3, self.width, 3, padding=1)

    def forward(self, steps: Tensor) -> Tensor:
        """(batch, steps, input width) to (batch, steps, output width)."""
        batch_size, step_count, input_width = steps.shape
        padded = torch.cat([steps, steps[:, -1:]], 1)[:, : (step_count + 1) // 2 * 2]
        with torch.autocast(steps.device.type, enabled=False):  # The recurrence needs more precision than bfloat16.
            states = self.recurrence(padded.reshape(batch_size, -1, 2, input_width).float().mean(2))[0]
        upsampled = self.upsample(states).reshape(batch_size, -1, self.width)[:, :step_count]
        return functional.relu(upsampled + self.local(self.reduce(steps).transpose(1, 2)).transpose(1, 2))
