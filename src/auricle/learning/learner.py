"""`learn`: from a directory of examples to a model with additional heads."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from auricle import audio
from auricle.core.classes import add_child_classes, get_sound_class
from auricle.core.events import FloatArray
from auricle.core.outputs import MODEL_FILE, check_output_file
from auricle.core.parallel import get_cpu_count, map_in_threads
from auricle.core.progress import Progress
from auricle.detection.decoding import Decoding
from auricle.detection.detector import DEFAULT_MODEL
from auricle.detection.learned import LEARNED_PART, HeadDescription, LearnedHeads
from auricle.detection.scorer import DetectorDescription, ModelScorer
from auricle.formats.names import format_names
from auricle.learning.background import MIN_BACKGROUND_ROWS, load_background
from auricle.learning.embeddings import ExampleEmbeddings, embed_blocks, embed_example, sample_rows
from auricle.learning.examples import ExampleFiles, check_example_count, read_example
from auricle.learning.false_alarms import fit_suppression_heads
from auricle.learning.fitting import INACTIVE_WEIGHT, OTHER_CLASS_WEIGHT, TrainingSet, fit_whitening
from auricle.models.model_file import DETECTOR_KIND, RUN_MODEL_FILENAME, ModelFile, ModelSource, resolve_model_path

NEGATIVE_ROW_INTERVAL = 4  # A negative example gives one row for this many steps.
OTHER_CLASS_ROWS = 30
NEW_CLASS_DECODING = Decoding(median_frames=9)  # Pooling makes any true event longer than this.

logger = logging.getLogger(__name__)


def learn(
    examples: Path | str,
    output: Path | str | None = None,
    *,
    model: ModelSource | ModelFile = DEFAULT_MODEL,
    bank: Path | str | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> ModelFile:
    """Return `model` adapted to the subdirectories of `examples`, and write it to `output` if that is given.

    A subdirectory adds a class, or extends the class of the same name. `other/` holds sounds that must not fire any
    class, and `other/CLASS/` sounds that must not fire that class. `background/` holds negative examples that leave
    the existing scores unchanged. `bank` is a directory of additional background recordings.
    """
    model_file = ModelFile.read(model)
    scorer = ModelScorer(model_file)
    files = ExampleFiles.from_directory(Path(examples), scorer.description.classes)
    if output is not None:
        output = Path(output) / RUN_MODEL_FILENAME if Path(output).is_dir() else Path(output)
        inputs = files.paths if isinstance(model, ModelFile) else [*files.paths, resolve_model_path(model)]
        check_output_file(output, MODEL_FILE, inputs=inputs, overwrite=overwrite)
    positives = _embed_positives(scorer, files, progress)
    background = load_background(scorer, model_file, bank, progress)
    if len(background.rows) < MIN_BACKGROUND_ROWS:
        logger.warning("%s has no background embeddings, which lowers accuracy. Pass --bank DIR.", model_file.name)
    heads = scorer.learned_heads or fit_whitening(background)
    background_rows = heads.whiten_embeddings(background.rows)

    weights = _fit_raising_heads(scorer, heads, positives, files, background_rows)
    model_file, heads = add_heads(model_file, heads, weights)
    # Suppression is fitted last, so that it also covers false alarms of the new heads.
    active_rows = {
        name: heads.whiten_embeddings(np.concatenate([example.active for example in class_examples.values()]))
        for name, class_examples in positives.items()
    }
    weights = fit_suppression_heads(ModelScorer(model_file), heads, files, active_rows, background_rows)
    model_file, _ = add_heads(model_file, heads, weights)
    if output is not None:
        model_file.write(output)
    return model_file


def _embed_positives(
    scorer: ModelScorer, files: ExampleFiles, progress: Progress | None
) -> dict[str, dict[Path, ExampleEmbeddings]]:
    def embed_file(task: tuple[int, Path]) -> ExampleEmbeddings | None:
        seed, path = task
        recording = read_example(path)
        return None if recording is None else embed_example(scorer, recording, np.random.default_rng(seed))

    positives: dict[str, dict[Path, ExampleEmbeddings]] = {name: {} for name in files.positives}
    done_count, total_count = 0, sum(map(len, files.positives.values()))
    for name, paths in files.positives.items():
        for path, example in zip(paths, map_in_threads(embed_file, enumerate(paths), get_cpu_count()), strict=True):
            if example is None:
                logger.warning("%s is silent, and is skipped.", path)
            else:
                positives[name][path] = example
            done_count += 1
            if progress:
                progress(done_count, total_count)
        usable_count = len(positives[name])
        check_example_count(name, usable_count, name not in scorer.description.classes, len(paths) - usable_count)
    return positives


def _fit_raising_heads(
    scorer: ModelScorer,
    heads: LearnedHeads,
    positives: Mapping[str, Mapping[Path, ExampleEmbeddings]],
    files: ExampleFiles,
    background_rows: FloatArray,
) -> dict[HeadDescription, FloatArray]:
    """Return the weights (width + 1,) of one head for each class in `positives`."""
    description = scorer.description
    negative_rows = {
        path: heads.whiten_embeddings(rows)
        for path in (files.negative_paths if positives else ())
        if len(rows := embed_blocks(scorer, audio.stream_audio(path), NEGATIVE_ROW_INTERVAL))
    }
    active_rows = {
        name: [heads.whiten_embeddings(example.active) for example in examples.values()]
        for name, examples in positives.items()
    }
    weights = {}
    for name, examples in positives.items():
        inactive_rows = heads.whiten_embeddings(np.concatenate([example.inactive for example in examples.values()]))
        negatives = [(inactive_rows, INACTIVE_WEIGHT)]
        negatives += [(rows, len(rows)) for path, rows in negative_rows.items() if files.is_negative_for(path, {name})]
        family = {name, *add_child_classes([name], description.sound_classes)}
        negatives += [
            (sample_rows(np.concatenate(rows), OTHER_CLASS_ROWS), OTHER_CLASS_WEIGHT)
            for other_name, rows in active_rows.items()
            if other_name not in family
        ]
        training_set = TrainingSet(active_rows[name], background_rows, negatives)
        head_weights = training_set.fit_weights()
        midpoint = description.decoding.get(name, NEW_CLASS_DECODING).midpoint
        head_weights[-1] += np.log(midpoint / (1 - midpoint))  # The class's calibration maps `midpoint` to 0.5.
        weights[HeadDescription(label=name, effect="raise")] = head_weights
        if len(examples) > 1:
            _log_validation(name, list(examples), training_set.find_missed_examples())
    return weights


def _log_validation(name: str, paths: list[Path], missed_indices: list[int]) -> None:
    missed = f" Missed: {format_names([paths[index].name for index in missed_indices])}." if missed_indices else ""
    found_count = len(paths) - len(missed_indices)
    logger.info("%s: cross-validation detects %d of %d examples.%s", name, found_count, len(paths), missed)
    if 2 * found_count < len(paths):
        logger.warning("%s will often be missed. Add more examples, or split dissimilar ones into two classes.", name)


def add_heads(
    model: ModelFile, heads: LearnedHeads, weights: Mapping[HeadDescription, FloatArray]
) -> tuple[ModelFile, LearnedHeads]:
    """Append heads to `model` and `heads`. A label that `model` lacks becomes a new class."""
    if not weights:
        return model, heads
    base = model.parse_description(DETECTOR_KIND, DetectorDescription)
    new_classes = [head.label for head in weights if head.label not in base.classes]
    updates = {
        "classes": (*base.classes, *new_classes),
        "sound_classes": (*base.sound_classes, *map(get_sound_class, new_classes)),
        "decoding": base.decoding | dict.fromkeys(new_classes, NEW_CLASS_DECODING),
        "learned_class_count": base.learned_class_count + len(new_classes),
        "learned_heads": (*base.learned_heads, *weights),
    }
    heads = replace(heads, weights=np.column_stack([heads.weights, *weights.values()]))
    description = base.model_copy(update=updates).model_dump(mode="json")
    return ModelFile(model.kind, description, model.parts | {LEARNED_PART: heads.to_bytes()}), heads
