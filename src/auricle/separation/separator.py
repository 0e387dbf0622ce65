"""The separator: a recording is split into windows, each window into stems, and the stems are overlap-added."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from auricle.audio import AudioSource, Track, open_audio
from auricle.audio.features import SAMPLE_RATE
from auricle.core.classes import SoundClass, add_child_classes, select_classes
from auricle.core.errors import UsageError
from auricle.core.events import FloatArray
from auricle.core.parallel import get_cpu_count, map_in_threads
from auricle.core.progress import Progress
from auricle.detection.detector import DEFAULT_MODEL, Detector
from auricle.detection.scorer import ModelScorer
from auricle.models.model_file import ModelFile, ModelSource
from auricle.separation.by_class import ClassSplitter
from auricle.separation.graphs import (
    DEFAULT_SEPARATOR,
    KEPT_STEM,
    OTHER_STEM,
    SEPARATOR_KIND,
    ClassGraph,
    SeparatorDescription,
    SourceGraph,
    is_valid_stem_name,
)
from auricle.separation.windows import OverlapAdder, Stems, Window, split_track

MAX_THREADS = 8  # I/O is the bottleneck above this, and each thread uses memory.

logger = logging.getLogger(__name__)


class Separator:
    """Separates recordings into stems. One instance can be reused for many recordings.

    `model` is a separator's name, file or run directory, and `detector` finds the classes in each window. With `keep`
    or `remove`, the result is the single stem "kept". They take stem and group names; a parent includes its children.
    """

    def __init__(
        self,
        model: ModelSource | ModelFile = DEFAULT_SEPARATOR,
        *,
        detector: ModelSource | ModelFile = DEFAULT_MODEL,
        keep: Iterable[str] | None = None,
        remove: Iterable[str] | None = None,
        threads: int | None = None,
    ) -> None:
        if keep is not None and remove is not None:
            raise UsageError("Pass keep or remove, not both.")
        if threads is not None and threads < 1:
            raise UsageError(f"threads must be at least 1, got {threads}.")
        model_file = ModelFile.read(model, SEPARATOR_KIND)
        self._description = model_file.parse_description(SEPARATOR_KIND, SeparatorDescription)
        self.threads = min(threads or get_cpu_count(), MAX_THREADS)
        class_detector = None
        if self._description.classes:
            class_detector = Detector(ModelScorer(ModelFile.read(detector)), threads=1)
        stem_classes = _get_stem_classes(self._description, class_detector)
        self.stem_names = tuple(stem_class.name for stem_class in stem_classes)
        selection = remove if keep is None else keep
        requested = () if selection is None else select_classes(selection, stem_classes)
        selected = set(add_child_classes(requested, stem_classes))
        removed = selected if keep is None else set()
        kept = set(self.stem_names) - removed if keep is None else selected
        self.kept_stem_names = None if selection is None else kept
        if class_detector:
            graph = ClassGraph(model_file)
            splitter = ClassSplitter(graph, class_detector, requested, removed, self.kept_stem_names)
            self.split_window = splitter.split_window
        else:
            from auricle.separation.by_source import SourceSplitter  # Defers the import of SciPy.

            self.split_window = SourceSplitter(SourceGraph(model_file), self.stem_names).split_window

    def separate(
        self, source: AudioSource, *, sample_rate: int | None = None, progress: Progress | None = None
    ) -> Stems:
        """Return stems that sum to the recording, at its sample rate.

        Their shape is that of an input array, (samples,) for a mono file, or else (samples, channels).
        """
        blocks: dict[str, dict[int, FloatArray]] = defaultdict(dict)  # By stem, and then by first sample.
        with open_audio(source, sample_rate) as track:
            split_windows = map_in_threads(
                lambda window: (window, self.split_window(window)), self.iter_windows(track), self.threads
            )
            sample_count = 0
            for stems in self.merge_windows(split_windows):
                for name, block in stems.items():
                    blocks[name][sample_count] = block
                sample_count += len(block)
                if progress:
                    progress(sample_count / track.sample_rate, track.duration)
        if track.damage_message:
            logger.warning("%s", track.damage_message)
        shape = sample_count, track.channel_count
        return {name: _match_source_shape(source, _join_blocks(blocks.pop(name), shape)) for name in sorted(blocks)}

    def iter_windows(self, track: Track) -> Iterator[Window]:
        return split_track(track, self._description.window_samples / SAMPLE_RATE)

    def merge_windows(self, split_windows: Iterable[tuple[Window, Stems]]) -> Iterator[Stems]:
        """Yield consecutive blocks of one recording's stems. A stem is zero in the blocks that lack it."""
        if not self._description.classes:
            from auricle.separation.by_source import PermutationAligner

            aligner = PermutationAligner()
            split_windows = ((window, aligner.align_stems(window, stems)) for window, stems in split_windows)
        adder = OverlapAdder()
        for window, stems in split_windows:
            if self.kept_stem_names is not None and not self._description.classes:
                kept_stems = (stem for name, stem in stems.items() if name in self.kept_stem_names)
                stems = {KEPT_STEM: sum(kept_stems, np.zeros_like(window.audio))}
            yield adder.push(window, stems)


def separate(
    source: AudioSource,
    *,
    sample_rate: int | None = None,
    model: ModelSource = DEFAULT_SEPARATOR,
    detector: ModelSource = DEFAULT_MODEL,
    keep: Iterable[str] | None = None,
    remove: Iterable[str] | None = None,
) -> Stems:
    """Return a stem for each class detected in a file or an array, and "other". See `Separator` for the options."""
    return Separator(model, detector=detector, keep=keep, remove=remove).separate(source, sample_rate=sample_rate)


def _get_stem_classes(description: SeparatorDescription, detector: Detector | None) -> tuple[SoundClass, ...]:
    if detector:
        sound_classes = {entry.name: entry for entry in description.sound_classes} | detector.sound_classes
        return (
            *(entry for entry in sound_classes.values() if is_valid_stem_name(entry.name)),
            SoundClass(name=OTHER_STEM),
        )
    return tuple(SoundClass(name=str(index + 1)) for index in range(description.source_count))


def _join_blocks(blocks: dict[int, FloatArray], shape: tuple[int, int]) -> FloatArray:
    stem = np.zeros(shape, np.float32)
    for start, block in blocks.items():
        stem[start : start + len(block)] = block
    return stem


def _match_source_shape(source: AudioSource, stem: FloatArray) -> FloatArray:
    if isinstance(source, np.ndarray) and source.ndim == 2:
        return stem if stem.shape == source.shape else stem.T
    return stem[:, 0] if stem.shape[1] == 1 else stem
