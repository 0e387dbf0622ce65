"""Self-training: the model of a first round labels the unlabelled clips for a second."""

import logging
from dataclasses import replace
from itertools import compress

import numpy as np

from auricle.audio.features import SAMPLE_RATE
from auricle.core.errors import UsageError
from auricle.core.events import Event
from auricle.core.parallel import get_cpu_count, map_in_threads
from auricle.data.clips import Clip, Corpus, Split
from auricle.detection.decoding import extract_events
from auricle.loading import load
from auricle.models.model_file import ModelSource

CONFIDENCE_MARGIN = 0.5  # A peak score is confident beyond this fraction of the distance from the threshold to 0 or 1.

logger = logging.getLogger(__name__)


class SelfLabelledSplit(Split):
    """Clips with model-labelled events. Classes with a low confidence, or that the model lacks, are `unsure`."""

    def __init__(self, clips: Split, model: ModelSource, classes: tuple[str, ...]) -> None:
        self.clips = clips
        self.labels = _label_clips(clips, model, classes)

    def __len__(self) -> int:
        return len(self.clips)

    def list_recordings(self) -> list[str]:
        return self.clips.list_recordings()

    def get_clip(self, index: int, rng: np.random.Generator | None = None) -> Clip:
        events, unsure = self.labels[index]
        return replace(self.clips[index], events=events, tags=frozenset(event.label for event in events), unsure=unsure)


def add_self_labels(corpus: Corpus, model: ModelSource) -> Corpus:
    if not corpus.unlabelled:
        raise UsageError("Self-training (data.first_round) requires unlabelled audio, but the data has none.")
    logger.info("Labelling %d unlabelled clips with %s.", len(corpus.unlabelled), model)
    labelled = SelfLabelledSplit(corpus.unlabelled, model, corpus.classes)
    logger.info("%d clips contain confident events.", sum(bool(events) for events, _ in labelled.labels))
    return replace(corpus, self_labelled=labelled)


def _label_clips(
    clips: Split, model: ModelSource, classes: tuple[str, ...]
) -> list[tuple[list[Event], frozenset[str]]]:
    detector = load(model, threads=1)
    if set(classes).isdisjoint(detector.classes):
        raise UsageError(f"{model} (data.first_round) has none of the data's classes.")
    thresholds = np.array([detector.decoding[name].threshold for name in detector.classes])
    lower_bounds, upper_bounds = thresholds * (1 - CONFIDENCE_MARGIN), thresholds + (1 - thresholds) * CONFIDENCE_MARGIN

    def label_clip(clip: Clip) -> tuple[list[Event], frozenset[str]]:
        scores = detector.scores(clip.audio, sample_rate=SAMPLE_RATE)
        peaks = scores.values.max(axis=0, initial=0)
        is_confident = (peaks < lower_bounds) | (peaks > upper_bounds)
        confident_classes = set(compress(detector.classes, is_confident)).intersection(classes)
        events = [event for event in extract_events(scores, detector.decoding) if event.label in confident_classes]
        return events, frozenset(classes) - confident_classes

    return list(map_in_threads(label_clip, clips, get_cpu_count()))
