"""The detector: audio, windows, raw scores, final scores, events. Every stage runs block by block."""

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice

import numpy as np

from auricle.audio import AudioSource, Track, open_audio, read_mono_blocks
from auricle.audio.features import SAMPLE_RATE
from auricle.core.classes import select_classes
from auricle.core.errors import UsageError
from auricle.core.events import Event, FrameScores
from auricle.core.parallel import get_cpu_count, map_in_threads, raise_malloc_thresholds
from auricle.core.progress import Progress
from auricle.detection.decoding import Decoding, EventSegmenter, ScoreSmoother, sort_events
from auricle.detection.ensemble import WindowScorer
from auricle.detection.windows import WindowSplitter, score_batch

DEFAULT_MODEL = "default"
BATCH_WINDOWS = 4
MAX_THREADS_PER_RECORDING = 4  # Audio decoding is the bottleneck above this, and each thread uses memory.

log = logging.getLogger(__name__)


class Detector:
    """Detects sound events in files and arrays. Create one with `load`."""

    def __init__(
        self,
        scorer: WindowScorer,
        *,
        classes: Iterable[str] | None = None,
        threshold: float | None = None,
        threads: int | None = None,
    ) -> None:
        if threshold is not None and not 0 <= threshold <= 1:
            raise UsageError(f"threshold must be from 0 to 1, got {threshold}.")
        if threads is not None and threads < 1:
            raise UsageError(f"threads must be at least 1, got {threads}.")
        raise_malloc_thresholds()
        description = scorer.description
        self.scorer = scorer
        self.threads = threads or get_cpu_count()
        self.classes = description.classes if classes is None else select_classes(classes, description.sound_classes)
        self.sound_classes = {entry.name: entry for entry in description.sound_classes if entry.name in self.classes}
        overrides = {} if threshold is None else {"threshold": threshold}
        self.decoding: dict[str, Decoding] = {
            name: description.decoding[name].model_copy(update=overrides) for name in self.classes
        }
        self._columns = [description.classes.index(name) for name in self.classes]

    @property
    def frame_seconds(self) -> float:
        return self.scorer.description.frame_samples / SAMPLE_RATE

    def detect(
        self,
        source: AudioSource,
        *,
        sample_rate: int | None = None,
        channel: int | None = None,
        progress: Progress | None = None,
    ) -> list[Event]:
        """Return the events in a file, or in an array with `sample_rate`, sorted by onset. `channel` is 1-based."""
        with open_audio(source, sample_rate) as track:
            raw_blocks = self.iter_raw_scores(track, channel, progress)
            events = self.extract_events(self.smooth_blocks(raw_blocks, events_only=True))
        _report_damage(track)
        return events

    def scores(
        self,
        source: AudioSource,
        *,
        sample_rate: int | None = None,
        channel: int | None = None,
        raw: bool = False,
        progress: Progress | None = None,
    ) -> FrameScores:
        """Return the final scores, to which the thresholds apply, or the `raw` scores before decoding."""
        with open_audio(source, sample_rate) as track:
            blocks = self.iter_raw_scores(track, channel, progress)
            scores = concatenate_scores(self.classes, list(blocks if raw else self.smooth_blocks(blocks)))
        _report_damage(track)
        return scores

    def iter_raw_scores(self, track: Track, channel: int | None, progress: Progress | None) -> Iterator[FrameScores]:
        """Yield consecutive blocks of raw scores. The last frame ends with the audio, rounded down to 1 ms."""
        windows = WindowSplitter(self.scorer.description).split_blocks(read_mono_blocks(track, channel))
        batches = iter(lambda: list(islice(windows, BATCH_WINDOWS)), [])
        threads = min(self.threads, MAX_THREADS_PER_RECORDING)
        frame_samples, frame_index = self.scorer.description.frame_samples, 0
        for values in map_in_threads(partial(score_batch, self.scorer), batches, threads):
            edges = np.arange(frame_index, frame_index + len(values) + 1) * frame_samples / SAMPLE_RATE
            end = math.floor(track.samples_read * 1000 / track.sample_rate) / 1000
            frame_count = np.count_nonzero(edges[:-1] < end)
            frame_index += len(values)
            if frame_count:
                frame_edges = edges[: frame_count + 1].clip(max=end)
                yield FrameScores(self.classes, frame_edges, values[:frame_count, self._columns])
            if progress:
                progress(min(edges[-1], end), track.duration)

    def smooth_blocks(self, raw_blocks: Iterable[FrameScores], events_only: bool = False) -> Iterator[FrameScores]:
        """Yield consecutive blocks of final scores, which may be empty. `events_only` skips inactive classes."""
        smoother = ScoreSmoother(self.classes, self.decoding, events_only)
        yield from map(smoother.push, raw_blocks)
        yield smoother.finish()

    def extract_events(self, final_blocks: Iterable[FrameScores]) -> list[Event]:
        segmenter = EventSegmenter(self.decoding)
        return sort_events([event for block in final_blocks for event in segmenter.push(block)] + segmenter.finish())


def concatenate_scores(classes: tuple[str, ...], blocks: Sequence[FrameScores]) -> FrameScores:
    """Concatenate the consecutive blocks of one recording."""
    edges = np.concatenate([[0.0], *(block.edges[1:] for block in blocks)])
    values = np.concatenate([np.empty((0, len(classes)), np.float32), *(block.values for block in blocks)])
    return FrameScores(classes, edges, values)


def _report_damage(track: Track) -> None:
    if track.damage_message:
        log.warning("%s", track.damage_message)
