"""Finds classes that a scene or background may contain although its labels omit them, from YAMNet's scores."""

import torch

from auricle.core.classes import get_sound_class
from auricle.models.yamnet import read_labels
from auricle.networks.yamnet import LABEL_COUNT, PATCH_SAMPLES, Yamnet
from auricle.training.pretraining.device_bank import DeviceBank, encode_labels

REVIEWED_SAMPLES = 163_840
BATCH_SIZE = 8


@torch.no_grad()
def mark_uncertain_classes(bank: DeviceBank, yamnet: Yamnet) -> None:
    """Update `bank.uncertain`, and `bank.positive` where a weakly labelled recording clearly has a further class."""
    device, sound_classes = bank.device, [get_sound_class(name) for name in bank.classes]
    indices = [index for index, entry in enumerate(bank.entries) if entry.role in ("weak", "background")]
    rows = torch.tensor(indices, device=device)
    peaks = torch.zeros(len(bank.entries), LABEL_COUNT, device=device)
    for batch in rows[bank.lengths[rows].argsort(stable=True)].split(BATCH_SIZE):  # Sorting minimises the padding.
        audio = bank.read_windows(batch, min(max(int(bank.lengths[batch].max()), PATCH_SAMPLES), REVIEWED_SAMPLES))
        peaks[batch] = yamnet.compute_logits(yamnet.embed_patches(audio).embedding).sigmoid().amax(1)
    direct = encode_labels([entry.audioset_labels for entry in sound_classes], read_labels()).to(device)
    related = encode_labels([entry.related_audioset_labels for entry in sound_classes], read_labels()).to(device)
    direct_score, related_score = (
        torch.stack([(peaks * mask).amax(1) for mask in masks], 1) for masks in (direct, related)
    )
    is_ambient = torch.tensor([sound_class.is_ambient for sound_class in sound_classes], device=device)
    is_annotated = torch.tensor([[entry.is_annotated] for entry in bank.entries], device=device)
    is_background = torch.tensor([[entry.role == "background"] for entry in bank.entries], device=device)
    is_weak = bank.is_weak[:, None]
    bank.uncertain |= is_weak & ~is_annotated & ((direct_score > 0.05) | (related_score > 0.15) | ~direct.any(1))
    bank.uncertain |= is_weak & is_annotated & (direct_score > torch.where(is_ambient, 0.1, 0.5))
    bank.uncertain |= is_background & is_ambient & (direct_score > 0.2)
    bank.positive |= is_weak & (direct_score > 0.9) & (is_ambient | ~is_annotated)
