"""Embeddings of background audio, which serve as negative examples and define the whitening."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from auricle import audio
from auricle.audio.features import SAMPLE_RATE
from auricle.core.errors import InputError
from auricle.core.events import FloatArray
from auricle.core.parallel import get_cpu_count, map_in_threads
from auricle.core.progress import Progress
from auricle.data import synthetic
from auricle.data.activity import compute_step_powers, find_active_spans
from auricle.detection.scorer import ModelScorer
from auricle.formats.table import read_table
from auricle.learning.embeddings import augment_example, embed_blocks, extract_embeddings
from auricle.models.model_file import ModelFile

BACKGROUND_PART = "background.bin"  # A float32 scale per column, then each row's group (uint16) and values (int8).
MAX_STORED_RECORDINGS, MAX_STORED_VALUES = 1500, 800_000  # The values compress to under 500 KB.
MAX_BANK_RECORDINGS = 1000
MIN_BACKGROUND_ROWS = 500  # Fewer rows do not represent background audio.
QUANTISATION_LEVELS = 31  # On each side of zero.
EXCERPT_SAMPLES = 10 * SAMPLE_RATE
INACTIVE_ROW_PROBABILITY = 0.1
SYNTHETIC_ROWS = 100
GENERATORS = (synthetic.generate_noise, synthetic.generate_noise, synthetic.generate_hum, synthetic.generate_music)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class BackgroundEmbeddings:
    rows: FloatArray  # (count, width)
    group_ids: NDArray[np.intp]  # (count,). A group is one kind of sound in a bank, or one generator.


def add_background_embeddings(model: ModelFile, bank: Path) -> ModelFile:
    """Return `model` with quantised embeddings of a sample of `bank`, a directory or a catalog. No audio is stored."""
    background = _embed_bank(ModelScorer(model), bank, MAX_STORED_RECORDINGS)
    width = background.rows.shape[1]
    scales = (abs(background.rows).max(axis=0) / QUANTISATION_LEVELS + 1e-9).astype("<f4")
    records = np.empty(len(background.rows), _get_record_dtype(width))
    records["group_id"], records["values"] = background.group_ids, np.rint(background.rows / scales)
    content = scales.tobytes() + records[: MAX_STORED_VALUES // width].tobytes()
    return replace(model, parts=model.parts | {BACKGROUND_PART: content})


def load_background(
    scorer: ModelScorer, model: ModelFile, bank: Path | str | None, progress: Progress | None
) -> BackgroundEmbeddings:
    """Concatenate the embeddings of synthetic audio, those stored in `model`, and those of `bank`."""
    embedding_sets = [_embed_synthetic_audio(scorer)]
    embedding_sets.append(_read_stored_embeddings(model, embedding_sets[0].rows.shape[1]))
    if bank is not None:
        embedding_sets.append(_embed_bank(scorer, Path(bank), MAX_BANK_RECORDINGS, progress))
    group_ids = [item.group_ids * len(embedding_sets) + index for index, item in enumerate(embedding_sets)]
    return BackgroundEmbeddings(np.concatenate([item.rows for item in embedding_sets]), np.concatenate(group_ids))


def _read_stored_embeddings(model: ModelFile, width: int) -> BackgroundEmbeddings:
    content = model.parts.get(BACKGROUND_PART, bytes(4 * width))
    try:
        scales = np.asarray_chkfinite(np.frombuffer(content, "<f4", width))
        records = np.frombuffer(content, _get_record_dtype(width), offset=scales.nbytes)
    except ValueError as error:
        raise InputError(f"{model.name}: the part {BACKGROUND_PART} is corrupt.") from error
    return BackgroundEmbeddings(records["values"] * scales, records["group_id"].astype(np.intp))


def _embed_synthetic_audio(scorer: ModelScorer) -> BackgroundEmbeddings:
    rng, group_ids = np.random.default_rng(0), np.arange(SYNTHETIC_ROWS) % len(GENERATORS)
    signals = (GENERATORS[group_id](rng, 2 * SAMPLE_RATE) * np.float32(0.02) for group_id in group_ids)
    return BackgroundEmbeddings(np.stack([rng.choice(embed_blocks(scorer, [signal])) for signal in signals]), group_ids)


def _embed_bank(
    scorer: ModelScorer, bank: Path, max_count: int, progress: Progress | None = None
) -> BackgroundEmbeddings:
    """Embed the start of up to `max_count` recordings, sampled so that large groups do not dominate."""
    groups = _list_bank_groups(bank)
    paths, (_, file_group_ids, sizes) = (
        list(groups),
        np.unique([*groups.values()], return_inverse=True, return_counts=True),
    )
    indices = np.argsort(np.random.default_rng(0).exponential(sizes[file_group_ids] ** 0.5))[:max_count]
    results = map_in_threads(lambda index: _embed_bank_file(scorer, paths[index], index), indices, get_cpu_count())
    rows, group_ids = [], []
    for done_count, (index, file_rows) in enumerate(zip(indices, results, strict=True), 1):
        rows += file_rows
        group_ids += [file_group_ids[index]] * len(file_rows)
        if progress:
            progress(done_count, len(indices))
    if not rows:
        raise InputError(f"{bank}: no audio found.")
    return BackgroundEmbeddings(np.stack(rows), np.array(group_ids))


def _list_bank_groups(bank: Path) -> dict[Path, str]:
    """Map each recording to its directory or, in the `train` split of a catalog, to its primary label or its kind."""
    if bank.suffix.lower() != ".tsv":
        return {path: str(path.parent) for name, path in audio.find_audio(bank).items() if not name.startswith("rir/")}
    records = read_table(bank, "path").iter_records("path", "split", "role", "labels", "kind")
    return {
        bank.parent / path: {"foreground": labels.split(",")[0], "other": kind}.get(role.casefold(), role)
        for path, split, role, labels, kind in records
        if split.casefold() == "train" and role.casefold() != "rir"
    }


def _embed_bank_file(scorer: ModelScorer, path: Path, seed: int) -> list[FloatArray]:
    excerpt = np.empty(0, np.float32)
    try:
        for block in audio.stream_audio(path):
            excerpt = np.concatenate([excerpt, block])[:EXCERPT_SAMPLES]
            if len(excerpt) == EXCERPT_SAMPLES:
                break
    except InputError as error:
        logger.warning("%s", error)
    if not len(spans := find_active_spans(compute_step_powers(excerpt))):
        return []
    rng = np.random.default_rng(seed)
    # Negatives are augmented like positives, or a head would learn the augmentation's noise and reverberation.
    rows = []
    for signal, signal_spans in (excerpt, spans), augment_example(excerpt, spans, rng):
        embeddings = extract_embeddings(scorer, signal, signal_spans)
        is_inactive = len(embeddings.inactive) and rng.random() < INACTIVE_ROW_PROBABILITY
        rows.append(rng.choice(embeddings.inactive if is_inactive else embeddings.active))
    return rows


def _get_record_dtype(width: int) -> np.dtype[np.void]:
    return np.dtype([("group_id", "<u2"), ("values", "i1", (width,))])
