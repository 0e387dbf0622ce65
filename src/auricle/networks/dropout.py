"""Dropout with fast mask generation on a CPU."""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

BYTE_VALUES = 256

DropoutRate = Annotated[float, Field(ge=0, lt=1)]


class Dropout(nn.Dropout):
    """On a CPU, uses one random byte per element, seeded from torch. The rate is rounded to a multiple of 1/256."""

    def forward(self, input: Tensor) -> Tensor:
        threshold = min(round(self.p * BYTE_VALUES), BYTE_VALUES - 1)
        if not (self.training and threshold and input.is_cpu):
            return super().forward(input)
        random_words = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw(input.numel() // 8 + 1)
        is_kept = torch.from_numpy((random_words.view(np.uint8) >= threshold).view(np.uint8))
        mask = is_kept.to(input.dtype).mul_(BYTE_VALUES / (BYTE_VALUES - threshold))
        return input * mask.as_strided(input.shape, torch.empty_like(input, device="meta").stride())
