"""Opening training data: a DESED tree, a sound bank, or a directory of audio with label tables."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from auricle.audio.features import SAMPLE_RATE
from auricle.core.errors import InputError
from auricle.data.bank import Bank, find_bank_or_classes
from auricle.data.clips import Corpus, Split
from auricle.data.desed import MAESTRO_PREFIX, REAL_STRONG_SUBSET, find_desed_subsets
from auricle.data.scenes import build_bank_corpus
from auricle.data.segments import AudioSegment, RecordingSplit, SegmentSplit, hold_out_segments
from auricle.data.settings import DataSettings
from auricle.data.store import AudioStore
from auricle.data.subsets import (
    LabelType,
    Purpose,
    Subset,
    check_data_directory,
    find_unannotated_classes,
    unify_classes,
    warn_about_late_events,
)
from auricle.data.tables import find_table_subsets
from auricle.formats.names import format_names

logger = logging.getLogger(__name__)


def open_corpus(folder: str | os.PathLike[str], settings: DataSettings | None = None) -> Corpus:
    """Return the splits of a data directory, and log their sizes. The first call decodes its audio into the cache."""
    directory, settings = Path(folder), settings or DataSettings()
    check_data_directory(directory)
    subsets = find_desed_subsets(directory)
    if not subsets and (bank_root := find_bank_or_classes(directory)):
        corpus = build_bank_corpus(Bank.from_directory(bank_root), settings)
    else:
        subsets = subsets or find_table_subsets(directory, settings.detections, settings.datasets)
        subsets = [subset for subset in subsets if settings.real_strong or subset.name != REAL_STRONG_SUBSET]
        subsets = [subset for subset in subsets if settings.maestro or not subset.name.startswith(MAESTRO_PREFIX)]
        corpus = _build_table_corpus(directory, subsets, settings)
    training = f"{len(corpus.strong)} strong, {len(corpus.weak)} weak, {len(corpus.unlabelled)} unlabelled"
    validation = f"{len(corpus.strong_validation)} strong, {len(corpus.weak_validation)} weak"
    logger.info("Classes: %d. Training clips: %s. Validation clips: %s.", len(corpus.classes), training, validation)
    return corpus


def _build_table_corpus(directory: Path, subsets: Sequence[Subset], settings: DataSettings) -> Corpus:
    classes, subsets = unify_classes(subsets)
    clip_samples = settings.clip_samples
    unannotated = find_unannotated_classes(subsets, classes)
    segments = {subset.name: _load_segments(subset, clip_samples, unannotated) for subset in subsets}

    def select_segments(label_type: LabelType, purpose: Purpose) -> tuple[list[AudioSegment], float]:
        """Return the segments of the matching subsets, and their coverage."""
        matching = [subset for subset in subsets if (subset.label_type, subset.purpose) == (label_type, purpose)]
        selected = [segment for subset in matching for segment in segments[subset.name]]
        return selected, len(selected) / max(sum(len(subset.entries) for subset in matching), 1)

    def build_splits(label_type: LabelType) -> tuple[Split, Split]:
        training, coverage = select_segments(label_type, "train")
        validation, validation_coverage = select_segments(label_type, "validation")
        if not validation:
            training, validation = hold_out_segments(training, settings.held_out, clip_samples)
            validation_coverage = coverage
        return (
            SegmentSplit(training, clip_samples, coverage),
            SegmentSplit(validation, clip_samples, validation_coverage, settings.validation_clips),
        )

    (strong, strong_validation), (weak, weak_validation) = build_splits("strong"), build_splits("weak")
    if not classes or not (strong or weak):
        raise InputError(f"{directory}: no labelled audio to train on. `auricle data check` lists its contents.")
    if not (strong_validation or weak_validation):
        raise InputError(f"{directory}: too little audio for validation. A class needs two recordings or a longer one.")
    return Corpus(
        classes,
        strong=strong,
        weak=weak,
        unlabelled=SegmentSplit(select_segments("unlabelled", "train")[0], clip_samples),
        strong_validation=strong_validation,
        weak_validation=weak_validation,
        tests={
            subset.name: RecordingSplit(recordings, clip_samples, len(recordings) / len(subset.entries))
            for subset in subsets
            if (subset.label_type, subset.purpose) == ("strong", "test") and (recordings := segments[subset.name])
        },
    )


def _load_segments(
    subset: Subset, clip_samples: int, unannotated: Mapping[tuple[str, bool], frozenset[str]]
) -> list[AudioSegment]:
    """Return one segment for each readable recording of `subset`, and log its problems."""
    store = AudioStore([entry.path for entry in subset.entries if entry.path])
    segments = [
        AudioSegment(
            entry.name,
            store,
            index,
            0,
            store.get_length(index),
            entry.events if entry.has_soft_labels else [replace(event, score=1) for event in entry.events],
            entry.tags,
            unannotated.get((entry.dataset, entry.has_soft_labels), frozenset()),
            entry.has_soft_labels,
        )
        for index, entry in enumerate(entry for entry in subset.entries if entry.path)
        if store.get_length(index)
    ]
    durations = {segment.name: segment.length / SAMPLE_RATE for segment in segments}
    if missing_names := {entry.name for entry in subset.entries} - durations.keys():
        message = "%s: %d of %d recordings are absent or unreadable: %s."
        logger.warning(message, subset.name, len(missing_names), len(subset.entries), format_names(missing_names, 3))
    else:
        logger.info("%s: all %d recordings are present.", subset.name, len(segments))
    warn_about_late_events(subset, [durations.get(entry.name, 0) for entry in subset.entries])
    if long_names := [segment.name for segment in segments if segment.tags and segment.length > 2 * clip_samples]:
        logger.warning(
            "%s: each clip of a long recording gets all its tags: %s.", subset.name, format_names(long_names, 3)
        )
    return segments
