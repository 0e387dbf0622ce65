"""Modules as a user would write them, for `factory` keys."""

from dataclasses import replace

import torch
from torch import nn

from auricle.training.objectives.mean_teacher import MeanTeacher

calls = []


class Transformer(nn.Module):
    """Its convolution is unpadded, and its `view` fails on channels-last tensors."""

    def __init__(self, mel_count, class_count, width=4):
        super().__init__()
        self.convolution = nn.Conv2d(1, width, (7, mel_count - 1), (2, 1))
        self.layer = nn.TransformerEncoderLayer(2 * width, 2, 8, batch_first=True)
        self.head = nn.Linear(2 * width, class_count)

    def forward(self, mels):
        maps = self.convolution(mels[:, None]).transpose(2, 3).contiguous()
        return self.head(self.layer(maps.view(maps.shape[0], -1, maps.shape[3]).transpose(1, 2)))


class Branching(nn.Linear):
    def forward(self, mels):
        return super().forward(mels) + (5 if mels.shape[1] > 200 else 0)


def build_front(mel_count):
    return nn.Sequential(nn.AvgPool2d((4, 1)), nn.Flatten(1, 2), nn.Linear(mel_count, 4))


def build_context(input_width):
    return nn.Linear(input_width, 4)


class Encoder(nn.Conv1d):
    def __init__(self):
        super().__init__(1, 6, 320, 320)

    def forward(self, audio):
        calls.append(("encoder", len(audio)))
        return super().forward(audio[:, None]).transpose(1, 2)


def build_augmentation(decibels):
    def add_gain(batch):
        calls.append(("augmentation", decibels))
        return replace(batch, mels=[mels + decibels for mels in batch.mels])

    return add_gain


class SparseObjective(MeanTeacher):
    def compute_losses(self, scores, teacher_scores, inputs, step):
        calls.append(("objective", step))
        return super().compute_losses(scores, teacher_scores, inputs, step) | {"sparsity": torch.mean(scores.frames)}
