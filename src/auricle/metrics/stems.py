"""Scores directories of separated audio against directories of reference sources."""

import logging
from collections import defaultdict
from pathlib import Path

import numpy as np

from auricle.audio import find_audio, read_audio
from auricle.audio.discovery import AUDIO_SUFFIXES, PathLike
from auricle.audio.features import SAMPLE_RATE
from auricle.core.errors import InputError
from auricle.core.progress import Progress
from auricle.formats.names import SOURCES_SUFFIX, format_names
from auricle.formats.readers import TABLE_SUFFIXES
from auricle.metrics.separation import MixtureScore, SeparationScores, score_mixture, summarize_mixture_scores

MAX_SOURCES = 64
LENGTH_TOLERANCE_SAMPLES = SAMPLE_RATE // 10  # Allows for codec padding.

logger = logging.getLogger(__name__)


def evaluate_stems(reference: PathLike, estimates: PathLike, *, progress: Progress | None = None) -> SeparationScores:
    """Compute the FUSS measures in mono at 16 kHz. Each directory has one subdirectory of audio files per mixture.

    Subdirectories are matched by name, without FUSS's suffix `_sources`. A mixture without estimates is scored as
    unseparated.
    """
    reference_paths, estimate_paths = _group_by_mixture(Path(reference)), _group_by_mixture(Path(estimates))
    if len(reference_paths) == len(estimate_paths) == 1 and "" in (*reference_paths, *estimate_paths):
        estimate_paths = dict(zip(reference_paths, estimate_paths.values(), strict=True))
    if reference_paths.keys().isdisjoint(estimate_paths):
        raise InputError(
            f"No subdirectory of {estimates} has the name of one in {reference}, such as {min(reference_paths)!r}."
        )
    if missing := reference_paths.keys() - estimate_paths.keys():
        logger.warning("Mixtures without estimates are scored as unseparated: %s.", format_names(missing))
    if unmatched := estimate_paths.keys() - reference_paths.keys():
        logger.warning("Ignored estimates without references: %s.", format_names(unmatched))
    scores = []
    for name, paths in reference_paths.items():
        scores.append(_score_files(paths, estimate_paths.get(name, [])))
        if progress:
            progress(len(scores), len(reference_paths))
    return summarize_mixture_scores(scores)


def contains_stems(directory: Path) -> bool:
    """Return whether `directory` contains audio files and no tables."""
    suffixes = {path.suffix.lower() for path in directory.rglob("[!.]*")}
    return suffixes.isdisjoint(TABLE_SUFFIXES) and not suffixes.isdisjoint(AUDIO_SUFFIXES)


def _group_by_mixture(directory: Path) -> dict[str, list[Path]]:
    """Top-level files are one mixture's sources if there are no subdirectories; otherwise they are the mixtures."""
    mixtures = defaultdict(list)
    for name, path in find_audio(directory).items():
        mixtures[name.rpartition("/")[0].removesuffix(SOURCES_SUFFIX)].append(path)
    if not mixtures:
        raise InputError(f"{directory}: no stems found. To score a detector, pass the output of `detect --scores`.")
    if len(mixtures) > 1:
        mixtures.pop("", None)
    if oversized := [paths[0].parent for paths in mixtures.values() if len(paths) > MAX_SOURCES]:
        raise InputError(f"{oversized[0]}: more than the limit of {MAX_SOURCES} sources for one mixture.")
    return mixtures


def _score_files(reference_paths: list[Path], estimate_paths: list[Path]) -> MixtureScore:
    paths, reference_count = reference_paths + estimate_paths, len(reference_paths)
    signals = [read_audio(path) for path in paths]
    length = max(map(len, signals[:reference_count]))
    for path, signal in zip(paths, signals, strict=True):
        if abs(len(signal) - length) > LENGTH_TOLERANCE_SAMPLES:
            raise InputError(
                f"{path}: its duration is {len(signal) / SAMPLE_RATE:.2f} s, "
                f"but that of its mixture is {length / SAMPLE_RATE:.2f} s."
            )
    padded = np.stack([np.pad(signal[:length], (0, max(length - len(signal), 0))) for signal in signals])
    references = padded[:reference_count]
    return score_mixture(references, padded[reference_count:] if estimate_paths else references.sum(0, keepdims=True))
