"""Metrics of a network on held-out clips. Each process scores a shard, and all return the same metrics."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from auricle.audio.features import SAMPLE_RATE
from auricle.core.events import FloatArray, FrameScores
from auricle.data.clips import Clip, Corpus, Split
from auricle.data.embeddings import EmbeddingStore
from auricle.detection.decoding import Decoding, extract_events, smooth_scores
from auricle.formats.soft_labels import SOFT_LABEL_THRESHOLD
from auricle.metrics.clips import clip_f1
from auricle.metrics.fscores import collar_f1, intersection_f1
from auricle.metrics.maestro import merge_clip_events, merge_clip_scores
from auricle.metrics.psds import compute_psds_scenarios
from auricle.metrics.segments import segment_mpauc
from auricle.training.objective import DistributedContext, Item

BATCH_SIZE = 16
TAG_THRESHOLD = 0.5


class Scores(Protocol):
    @property
    def frames(self) -> Tensor:
        """(batch, frames, classes), in [0, 1]."""

    @property
    def clip(self) -> Tensor:
        """(batch, classes), in [0, 1]."""


class ScoredClip(NamedTuple):
    clip: Clip  # Without audio.
    frame_scores: FrameScores
    tag_scores: FloatArray


def compute_event_metrics(
    split: Split, clips: Sequence[tuple[Clip, FrameScores]], decoding: Mapping[str, Decoding]
) -> dict[str, float]:
    """Return PSDS, F1 and segment mpAUC for the raw scores of each clip of `split`.

    Clips that partition a recording are joined first, and scored against its uncut events. If there are clips with
    soft labels and clips without, as in DCASE 2024, mpAUC is that of the former, and the rest that of the latter.
    """
    whole_recordings = split.get_references()
    if whole_recordings is None:
        reference, raw_scores = (
            {clip.name: clip.events for clip, _ in clips},
            {clip.name: scores for clip, scores in clips},
        )
    else:
        reference, raw_scores = whole_recordings, join_recordings(clips)
    reference = {
        name: [event for event in events if event.score > SOFT_LABEL_THRESHOLD] for name, events in reference.items()
    }
    final_scores = {name: smooth_scores(scores, decoding) for name, scores in raw_scores.items()}
    soft_names = {clip.recording if whole_recordings else clip.name for clip, _ in clips if clip.has_soft_labels}
    segment_reference, segment_scores = (
        _select_recordings(reference, soft_names),
        _select_recordings(final_scores, soft_names),
    )
    if soft_names and whole_recordings:
        segment_reference, segment_scores = merge_clip_events(segment_reference), merge_clip_scores(segment_scores)
    hard_names = reference.keys() - soft_names
    reference, final_scores = _select_recordings(reference, hard_names), _select_recordings(final_scores, hard_names)
    events = {name: extract_events(scores, decoding) for name, scores in final_scores.items()}
    psds1, psds2 = compute_psds_scenarios(reference, final_scores)
    return {
        "psds1": psds1.value,
        "psds2": psds2.value,
        "collar_f1": collar_f1(reference, events).macro_f1,
        "intersection_f1": intersection_f1(reference, events).macro_f1,
        "segment_mpauc": segment_mpauc(segment_reference, segment_scores).value,
        "coverage": split.coverage,
    }


def _select_recordings(values: dict[str, Item], names: set[str]) -> dict[str, Item]:
    """Return the entries of `names`, or all entries if `names` is empty."""
    return {name: value for name, value in values.items() if name in names or not names}


def get_annotated_class_mask(clip: Clip, classes: Iterable[str]) -> NDArray[np.bool_]:
    """Return, for each class, whether `clip` is known to contain it or known not to."""
    return np.array([label in clip.tags or label not in clip.unsure for label in classes])


def join_recordings(clips: Iterable[tuple[Clip, FrameScores]]) -> dict[str, FrameScores]:
    segments = defaultdict(list)
    for clip, scores in sorted(clips, key=lambda pair: pair[0].start_seconds):
        segments[clip.recording].append(replace(scores, edges=scores.edges + clip.start_seconds))
    return {
        name: FrameScores(
            parts[0].classes,
            np.concatenate([*(part.edges[:-1] for part in parts), parts[-1].edges[-1:]]),
            np.concatenate([part.values for part in parts]),
        )
        for name, parts in segments.items()
    }


@dataclass(frozen=True)
class Validator:
    predict: Callable[[Tensor, Tensor | None], Scores]  # Scores (batch, samples) and their embeddings on `device`.
    decoding: Mapping[str, Decoding]  # By class, in the order of the scores.
    window_samples: int  # Every clip is padded to this length, so that its scores do not depend on its batch.
    device: torch.device
    distributed: DistributedContext
    embeddings: EmbeddingStore | None = None

    def validate(self, corpus: Corpus) -> dict[str, float]:
        """Return metrics on the validation splits.

        As in the papers, `score` is weak F1 plus intersection F1. With soft labels, it also adds segment mpAUC.
        """
        clips = [(clip, scores) for clip, scores, _ in self.score_split(corpus.strong_validation)]
        metrics = compute_event_metrics(corpus.strong_validation, clips, self.decoding) if clips else {}
        metrics |= self._evaluate_weak(corpus.weak_validation)
        terms = ["weak_f1", "intersection_f1", *["segment_mpauc"] * any(clip.has_soft_labels for clip, _ in clips)]
        return {"score": sum(metrics.get(name, 0) for name in terms), **metrics}

    def evaluate_test_sets(self, corpus: Corpus) -> dict[str, float]:
        """Return metrics on the test splits, keyed by `SPLIT/METRIC`."""
        return {
            f"{name}/{key}": value
            for name, split in corpus.tests.items()
            for key, value in self._evaluate_strong(split).items()
        }

    def _evaluate_strong(self, split: Split) -> dict[str, float]:
        clips = [(clip, scores) for clip, scores, _ in self.score_split(split)]
        return compute_event_metrics(split, clips, self.decoding) if clips else {}

    def _evaluate_weak(self, split: Split) -> dict[str, float]:
        clips = self.score_split(split)
        if not clips:
            return {}
        classes = np.array(list(self.decoding))
        predictions = {clip.name: classes[scores > TAG_THRESHOLD].tolist() for clip, _, scores in clips}
        reference = {clip.name: clip.tags for clip, _, _ in clips}
        return {"weak_f1": clip_f1(reference, predictions).macro_f1, "weak_coverage": split.coverage}

    @torch.no_grad()
    def score_split(self, split: Split) -> list[ScoredClip]:
        return [clip for shard in self.distributed.all_gather(list(self._score_shard(split))) for clip in shard]

    def _score_shard(self, split: Split) -> Iterator[ScoredClip]:
        indices = range(self.distributed.rank, len(split), self.distributed.size)
        for start in range(0, len(indices), BATCH_SIZE):
            clips = [split[index] for index in indices[start : start + BATCH_SIZE]]
            audio = np.stack([clip.pad_audio(self.window_samples) for clip in clips])
            embeddings = None
            if self.embeddings:
                embeddings = torch.from_numpy(self.embeddings.read_batch(clips, self.window_samples)).to(self.device)
            scores = self.predict(torch.from_numpy(audio).to(self.device), embeddings)
            frames, tags = (values.float().nan_to_num().cpu().numpy() for values in (scores.frames, scores.clip))
            for clip, clip_frames, clip_tags in zip(clips, frames, tags, strict=True):
                mask = get_annotated_class_mask(clip, self.decoding)
                frame_scores = self._trim_padding(clip_frames * mask, len(clip.audio))
                yield ScoredClip(replace(clip, audio=np.empty(0)), frame_scores, clip_tags * mask)

    def _trim_padding(self, values: FloatArray, sample_count: int) -> FrameScores:
        end = min(max(sample_count, 1), self.window_samples)
        edges = np.append(np.arange(0, end, self.window_samples // len(values)), end) / SAMPLE_RATE
        return FrameScores(tuple(self.decoding), edges, values[: len(edges) - 1])
