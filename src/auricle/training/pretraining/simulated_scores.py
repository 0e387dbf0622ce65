"""Simulates the frame scores of a detector on unfamiliar sounds, from the true activity of each source."""

import torch
from torch import Tensor
from torch.nn import functional

from auricle.training.pretraining.device_mixer import Sources

FRAMES_PER_STEP = 2
CONFUSION_PROBABILITY = 0.08  # That a source raises the score of a class that is present for another reason.
CONSTANT_PROBABILITY = 0.06  # That a stem's scores carry no timing.


def simulate_scores(sources: Sources, source_stems: Tensor, scene_count: int, stem_count: int) -> Tensor:
    """Return (scenes, stems, steps of 64 ms), from 0 to 1. Sources whose stem is `stem_count` have no class."""
    device, scenes = sources.audio.device, sources.plan.scene.clamp(max=scene_count)
    activity = functional.avg_pool1d(sources.activity[:, None], FRAMES_PER_STEP)
    source_count, _, step_count = activity.shape
    is_member = source_stems[:, None] == torch.arange(stem_count, device=device)
    has_source = torch.zeros(scene_count + 1, stem_count, device=device).index_add_(0, scenes, is_member.float()) > 0
    # The scores of an absent class always come from some other source.
    confusion_draw, confidence = torch.rand(2, source_count, stem_count, device=device)
    is_confused = confusion_draw < torch.where(has_source[scenes], CONFUSION_PROBABILITY, 0.35)
    weights = torch.where(is_member, 1 - 0.95 * confidence**3, is_confused * (0.02 + 0.7 * confidence**3))
    scores = torch.zeros(scene_count + 1, stem_count, step_count, device=device)
    scores = scores.index_add_(0, scenes, weights[..., None] * activity)[:-1].clamp(max=1)

    blur, noise_level, floor, constant_draw = torch.rand(4, scene_count, stem_count, 1, device=device)
    sharp, blurred = (functional.avg_pool1d(scores, 2 * radius + 1, 1, radius, False, False) for radius in (1, 7))
    scores = sharp.lerp(blurred, blur**3)
    scores = torch.where(constant_draw < CONSTANT_PROBABILITY, scores.amax(2, keepdim=True), scores)
    noise = sum(
        functional.interpolate(
            torch.randn(scene_count, stem_count, point_count, device=device), step_count, mode="linear"
        )
        for point_count in (4, step_count // 6 + 2)
    )
    logits: Tensor = (0.97 * scores + 0.0005 * 40**floor).logit() + 1.3 * noise_level * noise
    return logits.sigmoid()
