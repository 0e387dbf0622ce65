"""Extracting frame embeddings with a pretrained encoder, and scoring recordings from precomputed ones."""

import hashlib
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch

from auricle import audio as audio_files
from auricle.audio.discovery import get_output_stems
from auricle.core.errors import InputError, UsageError
from auricle.core.events import FloatArray
from auricle.core.outputs import OutputDirectory
from auricle.core.progress import Progress
from auricle.data.embeddings import STEP_SAMPLES
from auricle.data.segments import AudioSegment, RecordingSplit
from auricle.data.store import AudioStore
from auricle.detection.decoding import smooth_scores
from auricle.formats.names import format_names
from auricle.training.detector_recipe import DetectorRecipe, load_trained_network
from auricle.training.devices import select_device
from auricle.training.objective import DistributedContext
from auricle.training.objectives.mean_teacher import MeanTeacherRecipe
from auricle.training.prediction import open_embeddings, predict_mean_scores
from auricle.training.recipe import Recipe, TrainingSettings, load_recipe
from auricle.training.run import Run
from auricle.training.validation import Validator, join_recordings
from auricle.tuning.score_files import ScoreDirectoryWriter

WINDOW_SAMPLES = 160 * STEP_SAMPLES  # 10.24 s, the longest input of AST.


def embed(
    recipe: Recipe | str | Path,
    data: str | Path,
    output: str | Path,
    settings: Iterable[str] = (),
    progress: Progress | None = None,
    *,
    overwrite: bool = False,
) -> list[Path]:
    """Write the output of the recipe's `network.encoder` for each recording in `data`, and return the paths.

    Each file is `NAME.npy`, float32 (steps, width) with a step of 64 ms. A second call skips the finished files.
    """
    recipe = load_recipe(recipe, settings)
    encoder_settings = getattr(recipe.network, "encoder", None) if isinstance(recipe, DetectorRecipe) else None
    if encoder_settings is None:
        raise UsageError("The recipe has no encoder. Pass one, as in --set network.encoder.kind=yamnet.")
    sources, device = _find_recordings(data), select_device(recipe.training)
    directory = OutputDirectory(Path(output), overwrite=overwrite)
    paths = {name: Path(output, f"{stem}.npy") for name, stem in get_output_stems(sources).items()}
    # The encoder is part of an output's source, so that another encoder neither skips nor replaces the file.
    digest = hashlib.sha256(encoder_settings.model_dump_json().encode()).hexdigest()
    for name, path in paths.items():
        directory.check_file(path, sources[name] / digest)
    torch.manual_seed(recipe.training.seed)
    encoder = encoder_settings.build().eval().to(device)
    for count, (name, path) in enumerate(paths.items(), 1):
        source = sources[name]
        if overwrite or not path.exists() or path.stat().st_mtime_ns < source.stat().st_mtime_ns:
            with torch.no_grad():
                steps = [
                    encoder(torch.from_numpy(window[None]).to(device))[0].cpu() for window in _read_windows(source)
                ]
            with directory.write_file(path, source / digest) as temporary_path, temporary_path.open("wb") as file:
                np.save(file, torch.cat(steps).numpy())
        if progress:
            progress(count, len(paths))
    return list(paths.values())


def predict(
    run: str | Path,
    data: str | Path,
    embeddings: str | Path,
    output: str | Path,
    *,
    raw: bool = False,
    factories: Iterable[str] = (),
    overwrite: bool = False,
) -> None:
    """Write a score file for each recording in `data`, from a finished `run` and precomputed `embeddings`.

    With `raw`, the scores are not smoothed. `factories` may be imported if the run's network names them.
    """
    recipe, network = Run(Path(run)).read_recipe(), load_trained_network(Path(run), factories)
    if not isinstance(recipe, MeanTeacherRecipe):
        raise UsageError(f"{run}: expected a mean-teacher run, got objective {recipe.objective}.")
    sources = _find_recordings(data)
    writer = ScoreDirectoryWriter(output, sources, [Path(run, "run.json")], overwrite)
    store = open_embeddings(Path(embeddings), network, sources)
    recordings = AudioStore(list(sources.values()))
    segments = [
        AudioSegment(name, recordings, index, 0, recordings.get_length(index)) for index, name in enumerate(sources)
    ]
    if unreadable := [segment.name for segment in segments if not segment.length]:
        raise InputError(f"{data}: no audio in {format_names(unreadable)}.")
    window_samples = -(-recipe.data.clip_samples // network.stride_samples) * network.stride_samples
    device, decoding = select_device(TrainingSettings()), recipe.get_class_decoding(network.classes)
    predict_scores = partial(predict_mean_scores, network.to(device))
    validator = Validator(predict_scores, decoding, window_samples, device, DistributedContext(), store)
    clips = validator.score_split(RecordingSplit(segments, window_samples))
    scores = join_recordings((clip, frames) for clip, frames, _ in clips)
    writer.write({name: frames if raw else smooth_scores(frames, decoding) for name, frames in scores.items()})


def _find_recordings(directory: str | Path) -> dict[str, Path]:
    if not (paths := audio_files.find_audio(directory)):
        raise InputError(f"{directory}: no audio found.")
    return paths


def _read_windows(path: Path) -> Iterator[FloatArray]:
    """Yield consecutive windows. The last is padded to a whole number of steps."""
    samples = audio_files.read_audio(path)
    samples = np.pad(samples, (0, -len(samples) % STEP_SAMPLES if len(samples) else STEP_SAMPLES))
    yield from np.split(samples, range(WINDOW_SAMPLES, len(samples), WINDOW_SAMPLES))
