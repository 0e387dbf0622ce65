"""A U-Net that splits a spectrogram among the classes that a detector found, guided by their frame scores."""

import torch
from torch import Tensor, nn

from auricle.networks.class_separator import (
    BANDS_PER_ROW,
    Bottleneck,
    ClassSeparatorSettings,
    ResidualBlock,
    UpsampleBlock,
    build_conv_block,
    compute_level_features,
)
from auricle.networks.functional import repeat_steps
from auricle.separation.spectrum import BAND_COUNT, FRAME_STRIDE

ROW_COUNT = BAND_COUNT // BANDS_PER_ROW
GUIDE_WIDTH = 64
SCORE_FLOOR = 0.01


class GuidedSeparator(nn.Module):
    """It computes masks for the given classes only, so its cost does not depend on how many it knows."""

    def __init__(self, class_count: int, settings: ClassSeparatorSettings) -> None:
        super().__init__()
        fine, middle, coarse = settings.widths
        self.class_guides = nn.Embedding(class_count, 3 * GUIDE_WIDTH)
        self.row_guide = nn.Linear(GUIDE_WIDTH, fine * ROW_COUNT)
        self.stem = nn.Sequential(nn.Conv2d(4 * BANDS_PER_ROW, fine, 3, padding=1, bias=False), nn.BatchNorm2d(fine))
        self.middle = nn.Sequential(build_conv_block(fine, middle, stride=2), ResidualBlock(middle))
        self.coarse = nn.Sequential(build_conv_block(middle, coarse, stride=2), ResidualBlock(coarse))
        self.bottleneck = Bottleneck(coarse, GUIDE_WIDTH, settings)
        self.upsample_middle, self.upsample_fine = UpsampleBlock(coarse, middle), UpsampleBlock(middle, fine)
        self.head = nn.Sequential(nn.Conv2d(fine, 2 * fine, 1), nn.ReLU(inplace=True))
        self.mask_weights = nn.Embedding(class_count + 1, BANDS_PER_ROW * 2 * fine)  # The last is for all other sound.
        self.score_gain = nn.Parameter(torch.tensor(0.7))
        nn.init.normal_(self.class_guides.weight, std=0.5)
        nn.init.normal_(self.mask_weights.weight, std=0.05)

    def forward(self, power: Tensor, scores: Tensor, classes: Tensor) -> Tensor:
        """Return mask logits (batch, stems + 1, frames, bands), the last for all other sound.

        `power` is (batch, frames, bands), `scores` (batch, stems, frames // 4) from 0 to 1, and `classes`
        (batch, stems) holds each stem's class index.
        """
        batch_size, frame_count, _ = power.shape
        peaks = scores.amax(2, keepdim=True)
        views = torch.stack([scores, scores / (peaks + SCORE_FLOOR), peaks.sqrt().expand_as(scores)], 2)
        guides = views.flatten(1, 2).transpose(1, 2) @ self.class_guides(classes).reshape(batch_size, -1, GUIDE_WIDTH)
        rows = repeat_steps(self.row_guide(guides), FRAME_STRIDE, frame_count)
        rows = rows.reshape(batch_size, frame_count, ROW_COUNT, -1).permute(0, 3, 1, 2)
        fine = torch.relu_(self.stem(compute_level_features(power)) + rows)
        middle = self.middle(fine)
        coarse = self.bottleneck(self.coarse(middle), guides)
        cells = self.head(self.upsample_fine(self.upsample_middle(coarse, middle), fine))

        other = torch.full_like(classes[:, :1], self.mask_weights.num_embeddings - 1)
        weights = self.mask_weights(torch.cat([classes, other], 1)).reshape(batch_size, -1, cells.shape[1])
        logits = cells.permute(0, 2, 3, 1).flatten(1, 2) @ weights.transpose(1, 2)
        logits = logits.reshape(batch_size, frame_count, ROW_COUNT, -1, BANDS_PER_ROW).permute(0, 3, 1, 2, 4).flatten(3)
        priors = torch.cat([scores + SCORE_FLOOR, torch.full_like(scores[:, :1], 0.25)], 1).log() * self.score_gain
        total: Tensor = (
            logits + repeat_steps(priors.transpose(1, 2), FRAME_STRIDE, frame_count).transpose(1, 2)[..., None]
        )
        return total
