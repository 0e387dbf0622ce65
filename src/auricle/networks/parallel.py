"""Several compact fronts on the same input, which combines fronts that were trained apart."""

from typing import Literal

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from auricle.networks.compact import CompactFront
from auricle.networks.registry import FrontSettings


class ParallelFront(FrontSettings):
    kind: Literal["parallel"] = "parallel"
    branch: CompactFront = Field(CompactFront(), description="The settings of each front.")
    branch_count: PositiveInt = Field(2, description="The number of fronts, whose outputs are concatenated.")

    def build(self, mel_count: int) -> "ParallelBranches":
        return ParallelBranches(self, mel_count)


class ParallelBranches(nn.Module):
    def __init__(self, settings: ParallelFront, mel_count: int) -> None:
        super().__init__()
        self.width = settings.branch_count * settings.branch.width
        self.branches = nn.ModuleList(settings.branch.build(mel_count) for _ in range(settings.branch_count))

    def forward(self, feature_maps: Tensor) -> Tensor:
        return torch.cat([branch(feature_maps) for branch in self.branches], 2)
