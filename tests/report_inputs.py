"""Recordings with given scores, for tests of reports."""

import numpy as np
import soundfile
from tone_model import generate_tones

from auricle.core.events import FrameScores
from auricle.detection.decoding import Decoding, extract_events
from auricle.report import Recording

CLASSES = ("Dog", "Running_water")
DETECTIONS = [("Dog", 2, 3, 0.9), ("Running_water", 8, 14, 0.7), ("Dog", 16, 17, 0.3)]
FRAME_RATE = 20


def decode_events(scores, threshold):
    return extract_events(scores, dict.fromkeys(scores.classes, Decoding(threshold=threshold)))


def create_recording(path, detections=DETECTIONS, seconds=20, classes=CLASSES, name=None, **fields):
    """Score each (label, onset, offset, score) of `detections`. Unless `path` exists, write it with a tone for each."""
    if not path.exists():
        soundfile.write(
            path, generate_tones(seconds, *((1000, onset, offset) for _, onset, offset, _ in detections)), 16_000
        )
    values = np.zeros((seconds * FRAME_RATE, len(classes)), np.float32)
    for label, onset, offset, score in detections:
        values[round(onset * FRAME_RATE) : round(offset * FRAME_RATE), classes.index(label)] = score
    scores = FrameScores(classes, np.arange(len(values) + 1) / FRAME_RATE, values)
    return Recording(name or path.name, path, scores, decode_events(scores, 0.5), **fields)
