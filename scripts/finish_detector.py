"""Set a trained detector's decoding, and store the background embeddings that `auricle learn` needs."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from fit_midpoints import MidpointPrior, cross_validate_midpoints, fit_midpoints, format_metrics, score_clips
from onnx import numpy_helper
from scipy.special import logit

import auricle
from auricle.core.classes import SoundClass, get_sound_class
from auricle.core.events import FloatArray
from auricle.detection.decoding import Decoding
from auricle.detection.scorer import NETWORK_PART
from auricle.learning import add_background_embeddings
from auricle.learning.background import BACKGROUND_PART
from auricle.models.model_file import ModelFile

# Chosen on the `dev` split. Settings that are tuned on training recordings split long events on new ones.
BRIEF_DECODING = Decoding(method="boxes", step_frames=8, join_ratio=1.5, temperature=2)
SUSTAINED_DECODING = Decoding(method="boxes", step_frames=16, join_ratio=1.8, temperature=2)


def set_decoding(model: ModelFile, classes: Sequence[SoundClass], midpoints: Sequence[float]) -> ModelFile:
    decoding = {
        entry.name: (SUSTAINED_DECODING if entry.is_sustained else BRIEF_DECODING).model_dump() | {"midpoint": midpoint}
        for entry, midpoint in zip(classes, midpoints, strict=True)
    }
    return replace(model, description=model.description | {"decoding": decoding})


def shift_logits(model: ModelFile, offsets: FloatArray) -> ModelFile:
    """Add `offsets` (classes,) to the classifier's bias, which has an entry for each frame of a step and each class."""
    network = onnx.load_from_string(model.get_part(NETWORK_PART))
    (bias,) = (tensor for tensor in network.graph.initializer if tensor.name.endswith(".classifier.bias"))
    values = numpy_helper.to_array(bias).reshape(-1, len(offsets)) + offsets
    bias.CopyFrom(numpy_helper.from_array(values.ravel().astype(np.float32), bias.name))
    return replace(model, parts=model.parts | {NETWORK_PART: network.SerializeToString()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "catalog", "output"):
        parser.add_argument(name, type=Path)
    parser.add_argument(
        "--midpoints",
        nargs=4,
        type=float,
        default=(0.65, 0.54, 0.58, 0.37),
        metavar=("PARENT", "CHILD", "DESED", "OTHER"),
    )
    arguments = parser.parse_args()
    model, (*group_midpoints, other_midpoint) = ModelFile.read(arguments.model), arguments.midpoints
    names = model.description["classes"]
    classes = [get_sound_class(name) for name in names]
    is_parent = np.isin(names, [entry.parent for entry in classes if entry.parent])
    is_child = np.array([bool(entry.parent) for entry in classes])
    is_desed = np.array(["desed" in entry.groups for entry in classes])
    initial = np.select([is_parent, is_child, is_desed], group_midpoints, other_midpoint)
    # The children are alarms, whose misses cost more than F1 counts, so the fit may only lower their midpoints.
    prior = MidpointPrior(initial, np.where(is_desed, initial, 0), np.where(is_desed | is_child, initial, 1))

    clips = score_clips(auricle.load(set_decoding(model, classes, [0.5] * len(classes))), arguments.catalog)
    midpoints = fit_midpoints(clips, prior).round(2)
    print("Initial midpoints:", format_metrics(clips, initial))
    print("Fitted:", format_metrics(clips, midpoints))
    print("Cross-validated:", format_metrics(clips, cross_validate_midpoints(clips, prior)))
    # A child needs its parent's midpoint, so that its events are the parent's too. Its bias makes up the difference.
    stored_midpoints = midpoints[[names.index(item.parent if item.parent in names else item.name) for item in classes]]
    model = shift_logits(model, logit(stored_midpoints) - logit(midpoints))
    model = set_decoding(model, classes, stored_midpoints.tolist())
    if BACKGROUND_PART not in model.parts:
        model = add_background_embeddings(model, arguments.catalog)
    model.write(arguments.output)


if __name__ == "__main__":
    main()
