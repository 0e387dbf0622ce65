"""The mean scores of the detectors in a module, from audio or from precomputed embeddings."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from auricle.core.errors import UsageError
from auricle.data.embeddings import EmbeddingStore
from auricle.networks.base import find_detectors
from auricle.training.validation import Scores


class Prediction(NamedTuple):
    frames: Tensor  # (batch, frames, classes), in [0, 1].
    clip: Tensor  # (batch, classes)


def open_embeddings(source: Path, network: nn.Module, recording_names: Iterable[str]) -> EmbeddingStore:
    encoders = [encoder for detector in find_detectors(network) if (encoder := detector.get_encoder()) is not None]
    widths = {cast(int, encoder.width) for encoder in encoders}
    if len(widths) != 1 or not set(encoders) <= set(list_frozen_encoders(network)):
        raise UsageError(
            "Precomputed embeddings require one frozen encoder, such as network.encoder.kind = precomputed."
        )
    store = EmbeddingStore(source, widths.pop())
    store.add_recordings(recording_names)
    return store


def predict_mean_scores(network: nn.Module, audio: Tensor, embeddings: Tensor | None) -> Prediction:
    """Average the detectors in `network`. `embeddings` replace the output of their encoders."""
    return average_scores(
        [
            detector.forward_audio(audio)
            if embeddings is None or detector.get_encoder() is None
            else detector.forward_encoded(detector.scaling(detector.log_mel(audio)), embeddings)
            for detector in find_detectors(network)
        ]
    )


def list_frozen_encoders(network: nn.Module) -> list[nn.Module | None]:
    return [detector.get_frozen_encoder() for detector in find_detectors(network)]


def average_scores(members: Sequence[Scores]) -> Prediction:
    return Prediction(
        torch.stack([member.frames for member in members]).mean(0),
        torch.stack([member.clip for member in members]).mean(0),
    )
