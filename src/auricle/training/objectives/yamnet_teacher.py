"""YAMNet as a teacher: targets for distillation, and pseudo-labels for unlabelled audio."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from auricle.core.classes import get_sound_class
from auricle.models.yamnet import read_labels
from auricle.networks.functional import repeat_steps
from auricle.networks.yamnet import EMBEDDING_WIDTH, LABEL_COUNT, PatchEmbeddings, YamnetEncoder

POSITIVE_THRESHOLD = 0.6  # A class is present if one of its `audioset_labels` scores above this.
NEGATIVE_THRESHOLD = 0.08  # It is absent if those and its `related_audioset_labels` all score below this.
SCORE_WEIGHT, EMBEDDING_WEIGHT = 0.1, 2.0
HIDDEN_WIDTH = 768


class YamnetTeacher(nn.Module):
    """YAMNet, and a head that predicts its outputs from a detector's embedding. Neither is exported."""

    def __init__(self, classes: tuple[str, ...], embedding_width: int) -> None:
        super().__init__()
        self.yamnet = YamnetEncoder().build()
        self.projection = nn.Sequential(
            nn.Linear(embedding_width, HIDDEN_WIDTH), nn.ReLU(), nn.Linear(HIDDEN_WIDTH, EMBEDDING_WIDTH + LABEL_COUNT)
        )
        labels, sound_classes = read_labels(), [get_sound_class(name) for name in classes]
        positive = [[label in sound_class.audioset_labels for sound_class in sound_classes] for label in labels]
        related = [[label in sound_class.related_audioset_labels for sound_class in sound_classes] for label in labels]
        self.positive_mask = nn.Buffer(torch.tensor(positive), persistent=False)
        # A class without a label in YAMNet is related to all of its labels.
        is_unmapped = ~self.positive_mask.any(0)
        self.related_mask = nn.Buffer(torch.tensor(related) | self.positive_mask | is_unmapped, persistent=False)

    @torch.no_grad()
    def predict_patches(self, audio: Tensor) -> tuple[PatchEmbeddings, Tensor]:
        """Return YAMNet's embeddings, and its scores shaped (batch, patches, labels)."""
        chunks = audio.split(4 if audio.is_cpu else len(audio))  # The activations of 4 clips fit in a CPU's cache.
        patches = PatchEmbeddings(*map(torch.cat, zip(*map(self.yamnet.embed_patches, chunks), strict=True)))
        return patches, self.yamnet.compute_logits(patches.embedding).sigmoid()

    def compute_pseudo_labels(self, scores: Tensor, frames_per_step: int, frame_count: int) -> tuple[Tensor, Tensor]:
        """Return masks (batch, frames, classes) of where each class is present, and of where it is absent.

        Patches are long, so a label requires both neighbouring patches to agree, which excludes event boundaries.
        """
        positive_scores, related_scores = (
            (scores[..., None] * mask).amax(2).transpose(1, 2) for mask in (self.positive_mask, self.related_mask)
        )
        present = (-functional.max_pool1d(-positive_scores, 3, 1, 1) > POSITIVE_THRESHOLD).transpose(1, 2)
        absent = (functional.max_pool1d(related_scores, 3, 1, 1) < NEGATIVE_THRESHOLD).transpose(1, 2)
        repeat_count = self.yamnet.patch_steps * frames_per_step
        return repeat_steps(present, repeat_count, frame_count), repeat_steps(absent, repeat_count, frame_count)

    def compute_distillation_loss(self, student_embedding: Tensor, embedding: Tensor, scores: Tensor) -> Tensor:
        pooled = functional.avg_pool1d(student_embedding.transpose(1, 2), self.yamnet.patch_steps, ceil_mode=True)
        predicted_embedding, predicted_logits = (
            self.projection(pooled.transpose(1, 2)).float().split([EMBEDDING_WIDTH, LABEL_COUNT], 2)
        )
        # The offset of -6 matches the prior: nearly all labels are absent.
        score_loss = functional.binary_cross_entropy_with_logits(predicted_logits - 6, scores) * LABEL_COUNT
        embedding_loss = functional.mse_loss(predicted_embedding, embedding.float())
        return SCORE_WEIGHT * score_loss + EMBEDDING_WEIGHT * embedding_loss
