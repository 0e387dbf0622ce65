"""Batches for semi-supervised training, as a pure function of the seed, the step and the rank."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from auricle.audio.features import SAMPLE_RATE
from auricle.core.errors import InputError
from auricle.core.events import FloatArray
from auricle.data.clips import Clip, Corpus, Split
from auricle.data.embeddings import EmbeddingStore
from auricle.data.settings import DataSettings


class Batches:
    """The rows of a batch are strong, weak and unlabelled clips, in that order. An empty split contributes no rows."""

    def __init__(
        self,
        corpus: Corpus,
        settings: DataSettings,
        seed: int = 0,
        rank: int = 0,
        processes: int = 1,
        frame_samples: int = 1024,
        embeddings: EmbeddingStore | None = None,
    ) -> None:
        self.classes, self.embeddings = corpus.classes, embeddings
        self.frame_samples = frame_samples
        self.samples = settings.clip_samples // frame_samples * frame_samples
        requested_rows = [
            (corpus.strong, settings.strong),
            (corpus.self_labelled, settings.self_labelled),
            (corpus.weak, settings.weak),
            (corpus.unlabelled, settings.unlabelled),
        ]
        self._samplers = [
            _ClipSampler(split, row_count if split else 0, (seed, index), rank, processes)
            for index, (split, row_count) in enumerate(requested_rows)
        ]
        strong, self_labelled, self.weak, self.unlabelled = (sampler.row_count for sampler in self._samplers)
        self.strong = strong + self_labelled
        if not self.strong + self.weak:
            raise InputError(
                "A batch would have no labelled clip. See data.strong, data.weak and `auricle data check`."
            )
        self.steps_per_epoch = min(sampler.steps_per_epoch for sampler in self._samplers if sampler.row_count)

    def __call__(self, step: int) -> dict[str, FloatArray]:
        """`audio` (rows, samples), `frames` (strong, frames, classes), `tags` and `known` (strong + weak, classes).

        With precomputed embeddings there is also `embeddings` (rows, steps, width).
        """
        clips = [clip for sampler in self._samplers for clip in sampler.sample_clips(step)]
        audio = np.zeros((len(clips), self.samples), np.float32)
        for row, clip in zip(audio, clips, strict=True):
            row[: len(clip.audio)] = clip.audio[: self.samples]
        labelled_clips = clips[: self.strong + self.weak]
        return {
            "audio": audio,
            "frames": self._encode_events(clips[: self.strong]),
            "tags": self._encode_labels([clip.tags for clip in labelled_clips]),
            "known": 1 - self._encode_labels([clip.unsure for clip in labelled_clips]),
            **({"embeddings": self.embeddings.read_batch(clips, self.samples)} if self.embeddings else {}),
        }

    def _encode_events(self, clips: Sequence[Clip]) -> FloatArray:
        targets = np.zeros((len(clips), self.samples // self.frame_samples, len(self.classes)), np.float32)
        for row, clip in zip(targets, clips, strict=True):
            for event in clip.events:
                start = round(event.onset * SAMPLE_RATE) // self.frame_samples
                stop = math.ceil(round(event.offset * SAMPLE_RATE) / self.frame_samples)
                frames = row[start:stop, self.classes.index(event.label)]
                frames[:] = frames.clip(event.score if clip.has_soft_labels else 1)
        return targets

    def _encode_labels(self, label_sets: Sequence[frozenset[str]]) -> FloatArray:
        return np.array([[label in labels for label in self.classes] for labels in label_sets], np.float32)


@dataclass(frozen=True)
class _ClipSampler:
    """Shuffles a split in each epoch, and shards it across the processes."""

    split: Split
    row_count: int
    seed: tuple[int, int]
    rank: int
    process_count: int

    @property
    def steps_per_epoch(self) -> int:
        return max(len(self.split) // (self.row_count * self.process_count), 1)

    def sample_clips(self, step: int) -> list[Clip]:
        if not self.row_count:
            return []
        epoch, epoch_step = divmod(step, self.steps_per_epoch)
        order = _get_permutation(len(self.split), (*self.seed, epoch))
        shard = order[self.rank % len(order) :: self.process_count]
        indices = shard.take(range(epoch_step * self.row_count, (epoch_step + 1) * self.row_count), mode="wrap")
        rng = np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=(step, self.rank)))
        return [self.split.get_clip(int(index), rng) for index in indices]


@lru_cache(maxsize=8)
def _get_permutation(length: int, seed: tuple[int, ...]) -> NDArray[np.int64]:
    return np.random.default_rng(seed).permutation(length)
