"""Tunes on labels with score files or recordings, and writes a tuned model or a decoding file."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from auricle.audio import find_audio
from auricle.audio.discovery import AUDIO_SUFFIXES
from auricle.audio.features import SAMPLE_RATE
from auricle.core.errors import UsageError
from auricle.core.events import FrameScores
from auricle.core.files import write_atomically
from auricle.core.outputs import MODEL_FILE, check_output_file
from auricle.core.parallel import get_cpu_count, map_in_threads
from auricle.core.progress import Progress
from auricle.detection.decoding import Decoding
from auricle.detection.decoding_file import DECODING_ADAPTER, DECODING_FILE
from auricle.detection.detector import DEFAULT_MODEL
from auricle.detection.scorer import DetectorDescription
from auricle.formats.names import format_names
from auricle.formats.readers import PathLike
from auricle.loading import load
from auricle.metrics.inputs import Source, is_path, load_scores
from auricle.metrics.reference import Reference
from auricle.metrics.timeline import Events
from auricle.models.model_file import MODEL_SUFFIX, ModelFile, ModelSource, resolve_model_path
from auricle.tuning.decoding import Method, MetricName, Tuning, measure_frame_seconds, tune_decoding

OUTPUT_KINDS = {MODEL_SUFFIX: MODEL_FILE, ".json": DECODING_FILE}
MIN_RELIABLE_RECORDINGS = 10


def tune(
    reference: Source,
    source: Source,
    *,
    model: ModelSource | None = None,
    output: PathLike | None = None,
    metric: MetricName | None = None,
    method: Method | None = None,
    label: str | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Tuning:
    """Tune on raw scores, or on a directory of recordings, which `model` scores first.

    `output` is a model file (a copy of `model` with the new decoding) or a JSON file of only the decoding.
    `metric` defaults to `psds1`, or to `clip_f1` if the reference has no times.
    `label` is the class of unlabelled events.
    """
    output_path = None if output is None else Path(output)
    recordings = _find_recordings(Path(source)) if is_path(source) else {}
    if model is None and (recordings or (output_path and output_path.suffix.lower() == MODEL_SUFFIX)):
        model = DEFAULT_MODEL
    if output_path:
        if output_path.suffix.lower() not in OUTPUT_KINDS:
            raise UsageError(
                f"{output_path}: the output must be a model, NAME{MODEL_SUFFIX}, or a decoding, NAME.json."
            )
        inputs = [Path(path) for path in (reference, source, model and resolve_model_path(model)) if is_path(path)]
        check_output_file(output_path, OUTPUT_KINDS[output_path.suffix.lower()], inputs=inputs, overwrite=overwrite)
    aligned = Reference(reference, default_label=label)
    metric = metric or ("psds1" if aligned.has_times else "clip_f1")
    if not aligned.has_times and metric != "clip_f1":
        raise UsageError(f"The reference has no onsets and offsets, so it can tune clip_f1, but not {metric}.")

    model_file = None if model is None else ModelFile.read(model)
    if model_file and recordings:
        source = _score_recordings(model_file, recordings, aligned, progress)
    scores = aligned.align_scores(load_scores(source))
    aligned.add_note("Ignored recordings without scores", aligned.events.keys() - scores.keys())
    if model_file:
        description = model_file.parse_description("detector", DetectorDescription)
        tuning = _tune_model(description, aligned, scores, metric, method, progress)
    else:
        tuning = tune_decoding(aligned.events, scores, metric, method=method, progress=progress)
    rare_classes = [name for name, count in tuning.recordings.items() if count < MIN_RELIABLE_RECORDINGS]
    aligned.add_note(
        f"Classes in fewer than {MIN_RELIABLE_RECORDINGS} recordings are tuned mainly by the others", rare_classes
    )
    if output_path:
        _write_decoding(tuning.decoding, output_path, model_file)
    return tuning


def _find_recordings(path: Path) -> dict[str, Path]:
    return {name: file for name, file in find_audio(path).items() if file.suffix.lower() in AUDIO_SUFFIXES}


def _score_recordings(
    model: ModelFile, recordings: Mapping[str, Path], reference: Reference, progress: Progress | None
) -> dict[str, FrameScores]:
    names = list(reference.match_recordings(recordings))
    detector, scores = load(model, threads=1), {}
    results = map_in_threads(lambda name: detector.scores(recordings[name], raw=True), names, get_cpu_count())
    for name, frames in zip(names, results, strict=True):
        scores[name] = frames
        if progress:
            progress(len(scores), len(names))
    return scores


def _tune_model(
    model: DetectorDescription,
    reference: Reference,
    scores: Mapping[str, FrameScores],
    metric: MetricName,
    method: Method | None,
    progress: Progress | None,
) -> Tuning:
    """Tune on the scores of `model`. The result uses the model's spelling of the classes."""
    model_labels = {reference.canonicalize_label(label): label for label in model.classes}
    current = {label: model.decoding[model_label] for label, model_label in model_labels.items()}
    hint = "Pass the --model that produced these scores."
    if unknown := {label for frames in scores.values() for label in frames.classes} - model_labels.keys():
        raise UsageError(f"The model has no class {format_names(unknown)}. {hint}")
    if abs(measure_frame_seconds(scores) - model.frame_samples / SAMPLE_RATE) > 0.0015:
        raise UsageError(f"The frame length of the scores differs from the model's. {hint}")
    if reference.classes.isdisjoint(model_labels):
        raise UsageError(f"The model has none of the classes {format_names(reference.classes)}. Pass another --model.")
    if _are_smoothed(scores):
        reference.add_note("The scores are already smoothed, so only the calibration is tuned. See `detect --raw`.")
        tuning = _recalibrate(reference.events, scores, metric, current)
    else:
        tuning = tune_decoding(reference.events, scores, metric, method=method, current=current, progress=progress)
    return tuning.rename_classes(model_labels)


def _are_smoothed(scores: Mapping[str, FrameScores]) -> bool:
    """Median filters and boxes repeat a value in consecutive frames, which a network rarely does."""
    matrices = [frames.values for frames in scores.values()]
    repeats = [(values[1:] == values[:-1])[np.abs(values[1:] - 0.5) < 0.48] for values in matrices]
    return sum(map(np.count_nonzero, repeats)) > 0.1 * sum(map(len, repeats))


def _recalibrate(
    reference: Events, final: Mapping[str, FrameScores], metric: MetricName, current: Mapping[str, Decoding]
) -> Tuning:
    """Invert the calibration of `final` scores, and refit it while keeping their smoothing."""
    smoothed = {}
    for name, frames in final.items():
        columns = [
            current[label].invert_calibration(frames.values[:, index]) for index, label in enumerate(frames.classes)
        ]
        smoothed[name] = replace(frames, values=np.stack(columns, axis=1))
    no_smoothing = {"method": "median", "median_frames": 1}
    initial = {label: decoding.model_copy(update=no_smoothing) for label, decoding in current.items()}
    tuning = tune_decoding(reference, smoothed, metric, method="keep", current=initial)
    restored = {
        label: decoding.model_copy(update=current[label].model_dump(include=set(no_smoothing)))
        for label, decoding in tuning.decoding.items()
    }
    return replace(tuning, decoding=restored)


def _write_decoding(decoding: dict[str, Decoding], path: Path, model: ModelFile | None) -> None:
    if model and path.suffix.lower() == MODEL_SUFFIX:
        merged = model.description["decoding"] | DECODING_ADAPTER.dump_python(decoding)
        replace(model, description=model.description | {"decoding": merged}).write(path)
        return
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(DECODING_ADAPTER.dump_json(decoding, indent=1) + b"\n")
