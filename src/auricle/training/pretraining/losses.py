"""The losses of detector pretraining."""

from torch import Tensor, nn
from torch.nn import functional

from auricle.networks.base import NetworkOutput
from auricle.networks.yamnet import EMBEDDING_WIDTH, LABEL_COUNT

PATCH_STEPS = 10  # Steps of 64 ms per YAMNet patch.
PEAK_WEIGHT, TAG_WEIGHT, CLIP_WEIGHT = 0.1, 0.25, 0.02
SCORE_WEIGHT, EMBEDDING_WEIGHT, TEACHER_FEATURE_WEIGHT = 0.1, 2.0, 0.7
HIDDEN_WIDTH = 768
YAMNET_PRIOR_LOGIT = -6


def compute_detection_loss(output: NetworkOutput, targets: Tensor, known: Tensor, tags: Tensor) -> Tensor:
    """Frame, peak, clip and weak-label losses, summed over classes.

    `targets` and `known` are (scenes, frames, classes). `output` may hold several consecutive windows per scene.
    """
    cross_entropy, logits = functional.binary_cross_entropy_with_logits, output.logits
    window_targets, window_known = targets.reshape(logits.shape), known.reshape(logits.shape)
    peaks = (window_targets * window_known).amax(1)
    peak_known = (window_known.all(1) | (peaks > 0.5)).float()
    scores = output.frames.reshape(targets.shape)
    pooled = scores.square().sum(1) / scores.sum(1).clamp(min=1e-6)  # Linear softmax pooling.
    loss = (
        cross_entropy(logits, window_targets, window_known.float())
        + PEAK_WEIGHT * cross_entropy(logits.amax(1), peaks, peak_known)
        + CLIP_WEIGHT * cross_entropy(output.clip.logit(1e-6), peaks, peak_known)
        - TAG_WEIGHT * (pooled.clamp(min=1e-5).log() * tags).mean()
    )
    return loss * targets.shape[2]


class FeatureRegressor(nn.Module):
    """Predicts YAMNet's and the teachers' features from a network's own, which keeps those general."""

    def __init__(self, input_width: int, teacher_width: int) -> None:
        super().__init__()
        self.widths = [EMBEDDING_WIDTH, LABEL_COUNT, teacher_width]
        self.layers = nn.Sequential(
            nn.Linear(input_width, HIDDEN_WIDTH), nn.ReLU(), nn.Linear(HIDDEN_WIDTH, sum(self.widths))
        )

    def forward(self, steps: Tensor, embedding: Tensor, scores: Tensor, teacher_features: Tensor) -> Tensor:
        """Return the loss. `steps` is (batch, steps, width), and the targets are (batch, patches, width)."""
        predictions = self.layers(steps.unflatten(1, (-1, PATCH_STEPS)).mean(2)).float()
        predicted_embedding, logits, predicted_features = predictions.split(self.widths, 2)
        score_loss = functional.binary_cross_entropy_with_logits(logits + YAMNET_PRIOR_LOGIT, scores) * LABEL_COUNT
        loss = SCORE_WEIGHT * score_loss + EMBEDDING_WEIGHT * functional.mse_loss(predicted_embedding, embedding)
        if teacher_features.numel():
            loss = loss + TEACHER_FEATURE_WEIGHT * functional.mse_loss(predicted_features, teacher_features)
        return loss
