"""Decodes and ensembles the score files of any system."""

import logging
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from auricle.audio.discovery import AUDIO_SUFFIXES
from auricle.core.classes import normalize_label
from auricle.core.errors import InputError, UsageError
from auricle.core.events import FrameScores
from auricle.core.outputs import check_not_inputs
from auricle.detection.decoding import check_unit_range
from auricle.detection.decoding_file import (
    IDENTITY_DECODING,
    DecodingSource,
    apply_decoding,
    match_decoding,
    read_decoding,
    threshold_scores,
)
from auricle.formats.names import format_names, match_names
from auricle.formats.outputs import EventWriter, open_score_directory
from auricle.formats.readers import PathLike, find_tables
from auricle.formats.score_writer import format_score_header, write_score_rows
from auricle.formats.writers import FileResult
from auricle.metrics.inputs import Source, is_path, load_scores

logger = logging.getLogger(__name__)


def decode_scores(
    scores: Source,
    decoding: DecodingSource,
    output: PathLike | None = None,
    *,
    format: str | None = None,
    score_directory: PathLike | None = None,
    overwrite: bool = False,
) -> list[FileResult]:
    """Smooth, calibrate and threshold raw `scores` with `decoding`, a model or a JSON file from `tune`.

    The events are written to `output` and the final scores to `score_directory`, if given. A recording's name gets
    the suffix .wav unless it has an audio suffix.
    """
    parameters, raw = read_decoding(decoding), load_scores(scores)
    file_names = {name: name if get_score_stem(name) != name else f"{name}.wav" for name in raw}
    source_path, writer = _get_source_path([scores]), None
    if output is not None:
        writer = EventWriter(output, format, dict.fromkeys(file_names.values(), source_path), overwrite=overwrite)
        writer.check_paths(list_input_files([scores, decoding]))
    score_writer = None if score_directory is None else ScoreDirectoryWriter(score_directory, raw, [scores], overwrite)
    classes = {label for frames in raw.values() for label in frames.classes}
    if not (matched := match_decoding(classes, parameters)):
        raise InputError(f"The decoding has none of the scored classes: {format_names(classes)}.")
    final = apply_decoding(raw, matched, log_names)
    events = threshold_scores(final, dict.fromkeys(classes, IDENTITY_DECODING) | matched)
    results = [FileResult(file_names[name], source_path, float(raw[name].edges[-1]), events[name]) for name in raw]
    if score_writer:
        score_writer.write(final)
    if writer:
        writer.write(results, are_detections=True)
    return results


def ensemble_scores(
    systems: Sequence[Source],
    output: PathLike | None = None,
    *,
    weights: Sequence[float] | None = None,
    overwrite: bool = False,
) -> dict[str, FrameScores]:
    """Return the weighted mean of the scores of `systems`, and write it to the directory `output`, if given.

    All systems must have the same recordings. The result's frame boundaries are the union of theirs, to the
    millisecond. Each score is the mean of the systems that have its class and time.
    """
    if is_path(systems) or len(systems) < 2:
        raise UsageError("An ensemble requires at least 2 directories of score files.")
    weights = [1.0] * len(systems) if weights is None else weights
    if len(weights) != len(systems) or not all(0 < weight < np.inf for weight in weights):
        raise UsageError(f"weights must be {len(systems)} finite numbers > 0, one per system, got {list(weights)}.")
    members = load_aligned_scores(systems)
    writer = None if output is None else ScoreDirectoryWriter(output, members[0], systems, overwrite)
    spellings: dict[str, str] = {}
    layouts = {
        layout: [spellings.setdefault(normalize_label(label), label) for label in layout]
        for layout in dict.fromkeys(frames.classes for scores in members for frames in scores.values())
    }
    columns = {label: column for column, label in enumerate(spellings.values())}
    layout_columns = {layout: [columns[label] for label in labels] for layout, labels in layouts.items()}
    common = set(columns).intersection(*layouts.values())
    log_names("Classes that some systems lack are averaged over the others", columns.keys() - common)
    ensemble = {
        name: _average_frames([scores[name] for scores in members], weights, tuple(columns), layout_columns)
        for name in members[0]
    }
    if writer:
        writer.write(ensemble)
    return ensemble


def load_aligned_scores(sources: Sequence[Source]) -> list[dict[str, FrameScores]]:
    """Load scores in 0..1 of the same recordings from each source, under the names of the first."""
    aligned: list[dict[str, FrameScores]] = []
    for number, source in enumerate(sources, 1):
        scores = load_scores(source)
        check_unit_range(scores)
        expected = aligned[0] if aligned else scores
        names = match_names(scores, expected)
        if unmatched := (scores.keys() - names.keys()) | (expected.keys() - set(names.values())):
            description = source if is_path(source) else f"Input {number}"
            raise InputError(
                f"{description} and the first input differ in these recordings: {format_names(unmatched)}."
            )
        aligned.append({names[name]: frames for name, frames in scores.items()})
    return aligned


def _average_frames(
    members: Sequence[FrameScores],
    weights: Sequence[float],
    classes: tuple[str, ...],
    layout_columns: Mapping[tuple[str, ...], list[int]],
) -> FrameScores:
    edges = np.unique(np.concatenate([frames.edges for frames in members]).round(3))
    centers = (edges[:-1] + edges[1:]) / 2
    sums, totals = np.zeros((2, len(centers), len(classes)))
    for frames, weight in zip(members, weights, strict=True):
        indices = np.searchsorted(frames.edges, centers, "right") - 1
        rows = np.flatnonzero((indices >= 0) & (indices < len(frames.values)))
        cells = np.ix_(rows, np.array(layout_columns[frames.classes], np.intp))
        sums[cells] += weight * frames.values[indices[rows]]
        totals[cells] += weight
    return FrameScores(classes, edges, (sums / np.where(totals, totals, 1)).clip(max=1))


class ScoreDirectoryWriter:
    """Applies the output policy to the score files of `names` when it is constructed, and writes them later."""

    def __init__(self, path: PathLike, names: Iterable[str], sources: Sequence[Source], overwrite: bool) -> None:
        self._directory = open_score_directory(Path(path), overwrite=overwrite)
        self._paths = {name: Path(path, f"{get_score_stem(name)}.tsv") for name in names}
        self._source_path = _get_source_path(sources)
        if len(set(self._paths.values())) < len(self._paths):
            raise UsageError("Two recording names differ only in their suffix, and would share a score file.")
        check_not_inputs(self._paths.values(), list_input_files(sources))
        for file_path in self._paths.values():
            self._directory.check_file(file_path, self._source_path)

    def write(self, scores: Mapping[str, FrameScores]) -> None:
        for name, path in self._paths.items():
            with (
                self._directory.write_file(path, self._source_path) as temporary_path,
                temporary_path.open("wb") as file,
            ):
                write_score_file(scores[name], file)


def write_score_file(frames: FrameScores, file: BinaryIO) -> None:
    file.write(format_score_header(frames.classes))
    write_score_rows(frames, file)


def get_score_stem(name: str) -> str:
    """Remove an audio suffix, and no other: DESED's names contain dots."""
    suffix = Path(name).suffix
    return name.removesuffix(suffix) if suffix.lower() in AUDIO_SUFFIXES else name


def list_input_files(sources: Iterable[object]) -> list[Path]:
    return [file for source in sources if is_path(source) for file in find_tables(Path(source))]


def log_names(message: str, names: Collection[str]) -> None:
    if names:
        logger.warning("%s (%d): %s.", message, len(names), format_names(names))


def _get_source_path(sources: Sequence[Source]) -> Path:
    """Return a path that identifies the combination of `sources` in an output directory's manifest."""
    return Path(os.pathsep.join(str(Path(source).resolve()) if is_path(source) else "memory" for source in sources))
