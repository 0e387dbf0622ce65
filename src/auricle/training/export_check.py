"""The check, before training, that a user's own module exports to a correct model."""

import numpy as np
import torch

from auricle.core.errors import UsageError
from auricle.detection.decoding import Decoding
from auricle.detection.scorer import ModelScorer
from auricle.networks.base import DetectionNetwork
from auricle.training.export import export_detector

TOLERANCE = 1e-3
HINT = "Its forward must not branch on values, or convert sizes to Python numbers."


def check_export(network: DetectionNetwork) -> None:
    """Compare the exported and the original scores, at other input shapes than the one that export traces."""
    was_training, rng = network.training, np.random.default_rng(0)
    try:
        scorer = ModelScorer(export_detector([network.eval()], Decoding()))
        for batch_size, samples in ((3, network.stride_samples), (1, scorer.description.window_samples)):
            audio = rng.normal(0, 0.1, (batch_size, samples)).astype(np.float32)
            with torch.no_grad():
                expected = network.forward_audio(torch.from_numpy(audio)).frames.numpy()
            if not np.allclose(scorer.score_windows(audio), expected, atol=TOLERANCE):
                raise ValueError(f"the exported scores differ for {samples} samples")
    except Exception as error:  # The exporter and the user's code can raise any type.
        cause = str(error).partition("\n")[0].rstrip(".")
        raise UsageError(f"The network does not export to ONNX: {cause}. {HINT}") from error
    finally:
        network.train(was_training)
