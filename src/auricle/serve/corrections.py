"""Fits a corrected model to all verdicts. It starts from the configured model, so that a verdict can be withdrawn."""

from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from auricle.audio import read_audio
from auricle.core.classes import add_child_classes
from auricle.core.errors import InputError
from auricle.core.events import FloatArray
from auricle.detection.learned import HeadDescription
from auricle.detection.scorer import ModelScorer
from auricle.learning import learn
from auricle.learning.background import load_background
from auricle.learning.examples import MAX_EXAMPLES, MIN_NEW_CLASS_EXAMPLES, read_example
from auricle.learning.false_alarms import fit_suppression_head
from auricle.learning.fitting import fit_whitening
from auricle.learning.learner import add_heads
from auricle.models.model_file import ModelFile
from auricle.serve.clips import ClipStore
from auricle.serve.database import Database
from auricle.serve.fingerprints import compute_fingerprint, decode_fingerprint
from auricle.serve.models import ModelStore

MAX_VERDICTS = 5000  # The newest are used.

RowsByLabel = dict[str, list[FloatArray]]


def fit_corrected_model(
    models: ModelStore, database: Database, clips: ClipStore, work_directory: Path
) -> tuple[ModelFile, str]:
    """Return the model and a summary. Wrong and right events need a fingerprint or a clip; examples need a clip."""
    false_rows: RowsByLabel = defaultdict(list)
    true_rows: RowsByLabel = defaultdict(list)
    examples: dict[str, list[Path]] = defaultdict(list)
    unusable_count = 0
    query = "SELECT * FROM fingerprints WHERE verdict IS NOT NULL AND verdict_ms IS NOT NULL ORDER BY verdict_ms DESC"
    for verdict in database.read_rows(f"{query} LIMIT ?", [MAX_VERDICTS]):
        clip_path, true_label = clips.get_clip_path(verdict["event_id"]), verdict["true_label"]
        if verdict["network_digest"] == models.network_digest:
            rows = decode_fingerprint(verdict["embeddings"])
        elif clip_path:
            rows = decode_fingerprint(compute_fingerprint(models.base.scorer, read_audio(clip_path)))
        else:
            unusable_count += 1
            continue
        if true_label:
            true_rows[true_label].append(rows)
        if verdict["verdict"] != "right" and not _is_related(models.base.scorer, true_label, verdict["detected_label"]):
            false_rows[verdict["detected_label"]].append(rows)
        if verdict["verdict"] == "relabeled":
            examples[true_label] += [clip_path] if clip_path and read_example(clip_path) is not None else []
    model, notes = _learn_examples(models, examples, work_directory)
    model = _suppress_false_alarms(model, false_rows, true_rows)
    notes += [f"{label}: {_format_count(len(rows), 'false alarm')} learned." for label, rows in false_rows.items()]
    if unusable_count:
        notes.append(f"{_format_count(unusable_count, 'verdict')} skipped: no clip or fingerprint is stored.")
    if model is models.base_file and not models.current.learned_ms:
        raise InputError(" ".join(notes) or "There is nothing to learn. Mark an event as wrong or as another sound.")
    return model, " ".join(notes) or "No corrections remain."


def _is_related(scorer: ModelScorer, true_label: str | None, detected_label: str) -> bool:
    """A parent class is also right for the sound of its child."""
    return true_label in add_child_classes([detected_label], scorer.description.sound_classes)


def _learn_examples(
    models: ModelStore, examples: dict[str, list[Path]], work_directory: Path
) -> tuple[ModelFile, list[str]]:
    notes = []
    with TemporaryDirectory(dir=work_directory, prefix=".learn-") as directory:
        for label, paths in examples.items():
            min_count = 1 if label in models.base.scorer.description.classes else MIN_NEW_CLASS_EXAMPLES
            if len(paths) < min_count:
                notes.append(f"{label} needs {_format_count(min_count, 'example')} with a clip, and has {len(paths)}.")
                continue
            notes.append(f"{label}: {_format_count(len(paths[:MAX_EXAMPLES]), 'example')} learned.")
            Path(directory, label).mkdir()
            for path in paths[:MAX_EXAMPLES]:
                Path(directory, label, path.name).symlink_to(path.absolute())
        has_examples = any(Path(directory).iterdir())
        return learn(directory, model=models.base_file) if has_examples else models.base_file, notes


def _suppress_false_alarms(model: ModelFile, false_rows: RowsByLabel, true_rows: RowsByLabel) -> ModelFile:
    if not false_rows:
        return model
    scorer = ModelScorer(model)
    background = load_background(scorer, model, None, None)
    heads = scorer.learned_heads or fit_whitening(background)
    background_rows, weights = heads.whiten_embeddings(background.rows), {}
    for sound_class in scorer.description.sound_classes:
        # A child's score raises that of its parent, so the false alarms of a parent apply to its children too.
        if blocks := false_rows.get(sound_class.name, []) + false_rows.get(sound_class.parent or "", []):
            family = add_child_classes([sound_class.name], scorer.description.sound_classes)
            protected = [np.concatenate(true_rows[name]) for name in family if name in true_rows]
            weights[HeadDescription(label=sound_class.name, effect="suppress")] = fit_suppression_head(
                [*map(heads.whiten_embeddings, blocks)], [*map(heads.whiten_embeddings, protected)], background_rows
            )
    return add_heads(model, heads, weights)[0]


def _format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
