"""Sweeps: train and evaluate a recipe for every combination of some settings."""

import csv
import logging
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any
from urllib.parse import quote

from pydantic_core import to_jsonable_python

from auricle.audio.features import SAMPLE_RATE
from auricle.core.errors import InputError, UsageError, create_unknown_choice_error
from auricle.core.events import FrameScores
from auricle.core.files import write_atomically
from auricle.core.outputs import OVERWRITE_HINT, PNG_FILE, read_file_prefix
from auricle.core.parallel import get_cpu_count, map_in_threads
from auricle.core.progress import Progress
from auricle.data.clips import Clip, Split
from auricle.data.corpus import open_corpus
from auricle.detection.decoding import Decoding
from auricle.formats.writers import escape_spreadsheet_text
from auricle.loading import load
from auricle.models.model_file import RUN_MODEL_FILENAME
from auricle.networks.encoders import PrecomputedEncoder
from auricle.report.bar_chart import write_bar_chart
from auricle.training.loop import resolve_run_recipe, train
from auricle.training.objectives.mean_teacher import SemiSupervisedRecipe
from auricle.training.recipe import Recipe, load_recipe
from auricle.training.recipe_files import parse_value
from auricle.training.run import Run
from auricle.training.validation import compute_event_metrics, get_annotated_class_mask

MAX_COMBINATIONS = 200
DECODING_TABLES = ("decoding.", "medians.")
TUNING_SPLIT = "validation"  # DESED's real clips, on which the thesis tunes. Sweeps never use a test set.

Combination = dict[str, Any]  # A value for each key. A string is the text that would follow `--set KEY=`.

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trial:
    """One row of a sweep's table."""

    settings: dict[str, Any]  # Each value has its recipe type: 512, not "512".
    figures: dict[str, float]
    run: Path


def sweep(
    recipe: str | Path,
    values: Mapping[str, Sequence[object]],
    data: str | Path,
    folder: str | Path,
    settings: Iterable[str] = (),
    progress: Progress | None = None,
    *,
    overwrite: bool = False,
) -> list[Trial]:
    """Score every combination of `values`, and write `sweep.tsv` and `sweep.png` beside the runs in `folder`.

    Combinations that differ only in decoding share a run; for those alone, `recipe` may be a finished run.
    A second call resumes. With `overwrite`, output files that no sweep wrote are replaced.
    """
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise UsageError("A sweep runs in one process. Start it without torchrun.")
    if not 1 <= math.prod(map(len, values.values())) <= MAX_COMBINATIONS or not values:
        raise UsageError(f"A sweep takes from 1 to {MAX_COMBINATIONS} combinations of values.")
    output_directory, settings = Path(folder), list(settings)
    if not overwrite:
        _check_outputs(output_directory)
    decoding_values = {key: options for key, options in values.items() if key.startswith(DECODING_TABLES)}
    decodings = _list_combinations(decoding_values)
    trainings = _list_combinations({key: values[key] for key in values if key not in decoding_values})
    for decoding in decodings:
        _override_decoding(Decoding(), decoding, label="")
    if is_run := (Path(recipe) / RUN_MODEL_FILENAME).is_file():
        if settings or trainings[0]:
            raise UsageError(f"{recipe} is a finished run, so only decoding keys can change. Pass a recipe.")
        runs = [(Path(recipe), _require_semi_supervised(Run(Path(recipe)).read_recipe()))]
    else:
        runs = [
            _plan_run(recipe, settings, combination, Path(data), output_directory, overwrite)
            for combination in trainings
        ]
    trials = []
    for index, (combination, (run, run_recipe)) in enumerate(zip(trainings, runs, strict=True), 1):
        logger.info("Run %d of %d: %s", index, len(runs), run)
        clips = _open_scoring_split(Path(data), run_recipe, values)
        if not is_run:
            train(run_recipe, data, run, progress=progress, overwrite=overwrite)
        for decoding, figures in zip(decodings, _evaluate_run(run, clips, decodings), strict=True):
            trials.append(Trial({key: _parse_text((combination | decoding)[key]) for key in values}, figures, run))
        _write_results(trials, output_directory)
    return trials


def parse_values(arguments: Iterable[str]) -> dict[str, list[str]]:
    """Parse arguments such as `features.window=hann,kaiser` or `data.mixer.snr=[0,9],[6,30]`."""
    values: dict[str, list[str]] = {}
    for argument in arguments:
        key, _, text = (part.strip() for part in argument.partition("="))
        parts = _split_values(text)
        if not key or not parts:
            raise UsageError(f"Expected KEY=A,B,..., such as features.window_size=512,1024, got {argument!r}.")
        values.setdefault(key, []).extend(part.strip() for part in parts)
    return values


def format_value(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _parse_text(value: Any) -> Any:
    return (
        parse_value(value)
        if isinstance(value, str)
        else to_jsonable_python(value, fallback=lambda array: array.tolist())
    )


def _split_values(text: str) -> list[str]:
    """Split at the commas outside brackets, braces and quotes."""
    parts, depth = [""], 0
    for token in re.findall(r"""(?:"[^"]*"|'[^']*'|.)""", text):
        depth += (token in "[{") - (token in "]}")
        if token == "," and not depth:
            parts.append("")
        else:
            parts[-1] += token
    return [part for part in parts if part.strip()]


def _check_outputs(directory: Path) -> None:
    """Raise `UsageError` if `sweep.tsv` or `sweep.png` exists, and is not from an earlier sweep."""
    table_path, chart_path = directory / "sweep.tsv", directory / "sweep.png"
    has_results = table_path.is_file() and b"\tpsds1\tpsds2\t" in read_file_prefix(table_path)
    if not has_results or (chart_path.exists() and not PNG_FILE.matches(chart_path)):
        for path in filter(Path.exists, (chart_path, table_path)):
            raise UsageError(f"{path} exists and is not the output of a sweep. {OVERWRITE_HINT}")


def _list_combinations(values: Mapping[str, Sequence[object]]) -> list[Combination]:
    distinct = [{format_value(value): value for value in options}.values() for options in values.values()]
    return [dict(zip(values, combination, strict=True)) for combination in product(*distinct)]


def _plan_run(
    recipe: str | Path,
    settings: list[str],
    combination: Combination,
    data: Path,
    output_directory: Path,
    overwrite: bool,
) -> tuple[Path, SemiSupervisedRecipe]:
    changes = [(key, _parse_text(value)) for key, value in combination.items()]
    run_name = ",".join(sorted(f"{key}={format_value(value)}" for key, value in combination.items()))
    run = output_directory / (quote(run_name, safe="=,") or "run")
    run_recipe = resolve_run_recipe(Run(run), load_recipe(recipe, [*settings, *changes]), data, overwrite)
    return run, _require_semi_supervised(run_recipe)


def _require_semi_supervised(recipe: Recipe) -> SemiSupervisedRecipe:
    if not isinstance(recipe, SemiSupervisedRecipe):
        raise UsageError(f"A sweep requires a mean-teacher or ensemble recipe, got objective {recipe.objective}.")
    if isinstance(getattr(getattr(recipe, "network", None), "encoder", None), PrecomputedEncoder):
        raise UsageError("A sweep scores the exported model, and a network with a precomputed encoder has none.")
    return recipe


def _open_scoring_split(data: Path, recipe: SemiSupervisedRecipe, keys: Iterable[str]) -> Split:
    corpus = open_corpus(data, recipe.data)
    for table, _, label in (key.partition(".") for key in keys):
        if table == "medians" and label not in corpus.classes:
            raise create_unknown_choice_error("class", label, corpus.classes)
    clips = corpus.tests.get(TUNING_SPLIT, corpus.strong_validation)
    if not clips:
        raise InputError(f"{data}: a sweep requires held-out clips with strong labels, and there are none.")
    return clips


def _override_decoding(decoding: Decoding, combination: Combination, label: str) -> Decoding:
    """Return the `decoding` of the class `label` with the keys of `combination` applied."""
    changes = {}
    for key, value in combination.items():
        table, name = key.split(".", 1)
        if table == "decoding" and name not in Decoding.model_fields:
            raise create_unknown_choice_error(
                "recipe key", key, (f"decoding.{field}" for field in Decoding.model_fields)
            )
        if table == "decoding" or label in (name, ""):
            changes[name if table == "decoding" else "median_frames"] = _parse_text(value)
    return Decoding.from_user_values(**decoding.model_dump() | changes)


def _evaluate_run(run: Path, clips: Split, combinations: Sequence[Combination]) -> Iterator[dict[str, float]]:
    """Yield the metrics of each decoding. The exported model scores each clip only once."""
    detector = load(run, threads=1)

    def score_clip(index: int) -> tuple[Clip, FrameScores]:
        clip = clips[index]
        scores = detector.scores(clip.audio, sample_rate=SAMPLE_RATE, raw=True)
        masked_scores = replace(scores, values=scores.values * get_annotated_class_mask(clip, scores.classes))
        return replace(clip, audio=clip.audio[:0].copy()), masked_scores

    scored_clips = list(map_in_threads(score_clip, range(len(clips)), get_cpu_count()))
    for combination in combinations:
        decoding = {label: _override_decoding(base, combination, label) for label, base in detector.decoding.items()}
        yield compute_event_metrics(clips, scored_clips, decoding)


def _write_results(trials: Sequence[Trial], directory: Path) -> None:
    with (
        write_atomically(directory / "sweep.tsv") as temporary_path,
        temporary_path.open("w", encoding="utf-8", newline="") as file,
    ):
        table = csv.writer(file, delimiter="\t", lineterminator="\n")
        table.writerow([*trials[0].settings, *trials[0].figures])
        for trial in trials:
            table.writerow(
                [
                    *(escape_spreadsheet_text(format_value(value)) for value in trial.settings.values()),
                    *(f"{value:.4f}" for value in trial.figures.values()),
                ]
            )
    write_bar_chart(
        directory / "sweep.png",
        ", ".join(trials[0].settings),
        [", ".join(map(format_value, trial.settings.values())) for trial in trials],
        {name.upper(): [trial.figures[name] for trial in trials] for name in ("psds1", "psds2")},
    )
