"""Clip-level average precision on a catalog's `dev` split, to monitor pretraining."""

from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from auricle.data.catalog import Catalog
from auricle.networks.modular import ModularNetwork
from auricle.training.pretraining.device_bank import encode_labels

WINDOW_SAMPLES = 163_840
BATCH_SIZE = 32
SMOOTHING_FRAMES = 7


class ClipValidator:
    def __init__(self, table_path: Path, classes: tuple[str, ...]) -> None:
        catalog = Catalog(table_path, "dev")
        pairs = zip(catalog.entries, catalog.iterate_audio(), strict=True)
        clips = [(entry, audio[:WINDOW_SAMPLES]) for entry, audio in pairs if entry.role != "rir"]
        self._audio = torch.zeros(len(clips), WINDOW_SAMPLES)
        for row, (_, audio) in zip(self._audio, clips, strict=True):
            row[: len(audio)] = torch.from_numpy(audio)
        self._positive = encode_labels([entry.labels for entry, _ in clips], classes).numpy()
        self._uncertain = encode_labels([entry.uncertain_labels for entry, _ in clips], classes).numpy()

    def compute_mean_average_precision(self, network: ModularNetwork, device: torch.device) -> float | None:
        """Return None if the split has no labelled recording."""
        if not self._positive.any():
            return None
        logits = torch.cat([network.forward_audio(audio.to(device)).logits for audio in self._audio.split(BATCH_SIZE)])
        peaks = functional.avg_pool1d(logits.mT, SMOOTHING_FRAMES, 1).amax(2).cpu().numpy()
        precisions = []
        for scores, positive, uncertain in zip(peaks.T, self._positive.T, self._uncertain.T, strict=True):
            known = positive | ~uncertain
            if (ranked := positive[known][np.argsort(-scores[known])]).any():
                precisions.append((ranked.cumsum() / np.arange(1, len(ranked) + 1))[ranked].mean())
        return float(np.mean(precisions))
