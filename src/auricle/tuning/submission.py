"""Packages score files as a submission to DCASE 2024 task 4.

task4/AUTHOR_INSTITUTE_task4.technical_report.pdf
task4/LABEL/LABEL.meta.yaml                           LABEL is AUTHOR_INSTITUTE_task4_N
task4/LABEL/LABEL_runK.output/RECORDING.tsv           K is 1, 2 or 3
task4/LABEL/LABEL_runK_unprocessed.output/RECORDING.tsv
"""

import io
import tomllib
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import numpy as np
import yaml
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from auricle.core.classes import normalize_label
from auricle.core.errors import InputError, UsageError
from auricle.core.events import FrameScores
from auricle.core.files import write_atomically
from auricle.core.outputs import FileKind, check_output_file, read_file_prefix
from auricle.core.settings import get_validation_message
from auricle.detection.decoding_file import DecodingSource, apply_decoding, read_decoding
from auricle.formats.names import format_names
from auricle.formats.readers import PathLike
from auricle.formats.table import read_text
from auricle.metrics.inputs import Source, is_path
from auricle.tuning.score_files import get_score_stem, load_aligned_scores, log_names, write_score_file

ARCHIVE_COMMENT = b"auricle submission"
MAX_METADATA_BYTES = 2**20


def _check_not_baseline(text: str) -> str:
    if "baseline" in text.lower():
        raise ValueError("the organisers reject names that contain 'baseline'")
    return text


SystemName = Annotated[str, AfterValidator(_check_not_baseline)]


class MetadataSection(BaseModel):
    """The keys of meta.yaml that the organisers' validator reads. Other keys are allowed."""

    model_config = ConfigDict(strict=True)


class Author(MetadataSection):
    firstname: str
    lastname: str
    corresponding: bool | None = None


class Identity(MetadataSection):
    label: SystemName = Field(pattern=r"^[A-Za-z0-9-]+_[A-Za-z0-9-]+_task4_\d+$")
    name: SystemName
    abbreviation: SystemName
    authors: list[Author]


class SystemDescription(MetadataSection):
    input_sampling_rate: float
    acoustic_features: str | list[str] | None


class Complexity(MetadataSection):
    total_parameters: int


class System(MetadataSection):
    description: SystemDescription
    complexity: Complexity
    source_code: str | None


class DesedResults(MetadataSection):
    psds1: float = Field(alias="PSDS1")


class MaestroResults(MetadataSection):
    mpauc: float = Field(alias="mPAUC")


class DevtestResults(MetadataSection):
    desed: DesedResults
    maestro: MaestroResults


class Results(MetadataSection):
    devtest: DevtestResults


class Metadata(MetadataSection):
    submission: Identity
    system: System
    results: Results


def write_submission(
    runs: Sequence[Source],
    output: PathLike,
    *,
    metadata: PathLike,
    report: PathLike,
    decoding: Sequence[DecodingSource] = (),
    recording_count: int | None = None,
    overwrite: bool = False,
) -> Path:
    """Write the zip archive `output` from the score files of 3 training `runs`, a meta.yaml and a PDF `report`.

    With `decoding` (one for all runs, or one per run) the scores are raw, and are packaged both unprocessed and
    decoded. Challenge classes without scores get a score of 0, and other classes are omitted. `recording_count`
    defaults to the size of the evaluation set, 2,200.
    """
    rules = tomllib.loads(Path(__file__).with_name("dcase2024.toml").read_text("utf-8"))
    output, metadata, report = Path(output), Path(metadata), Path(report)
    if is_path(runs) or len(runs) != rules["run_count"]:
        raise UsageError(f"The challenge requires the score directories of {rules['run_count']} training runs.")
    if is_path(decoding) or len(decoding) not in (0, 1, len(runs)):
        raise UsageError(f"decoding must list 1 file for all runs, or {len(runs)} files.")
    if output.suffix.lower() != ".zip":
        raise UsageError(f"{output}: the output must be NAME.zip.")
    check_output_file(output, SUBMISSION_FILE, inputs=[metadata, report], overwrite=overwrite)
    metadata_text = read_text(metadata, MAX_METADATA_BYTES)
    label = _validate_metadata(metadata, metadata_text).submission.label
    if not read_file_prefix(report).startswith(b"%PDF"):
        raise InputError(f"{report}: the technical report must be a PDF file.")
    decodings = [read_decoding(source) for source in decoding]
    run_scores = load_aligned_scores(runs)
    stems = {name: Path(get_score_stem(name)).name for name in run_scores[0]}
    expected_count = recording_count or rules["recording_count"]
    if not len(stems) == len(set(stems.values())) == expected_count:
        raise InputError(
            f"Expected score files of {expected_count:,} distinct recordings, found {len(stems):,} files with "
            f"{len(set(stems.values())):,} names. For a set other than the evaluation set, pass --recording-count."
        )
    _check_classes(run_scores, rules["classes"])

    with (
        write_atomically(output) as temporary_path,
        zipfile.ZipFile(temporary_path, "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        archive.comment = ARCHIVE_COMMENT
        archive.writestr(f"task4/{label.rpartition('_')[0]}.technical_report.pdf", report.read_bytes())
        archive.writestr(f"task4/{label}/{label}.meta.yaml", metadata_text)
        for index, scores in enumerate(run_scores):
            variants = {"": scores}
            if decodings:
                variants = {
                    "": apply_decoding(scores, decodings[index % len(decodings)], log_names),
                    "_unprocessed": scores,
                }
            for suffix, variant in variants.items():
                for name, frames in variant.items():
                    content = io.BytesIO()
                    write_score_file(_select_columns(frames, rules["classes"]), content)
                    directory = f"task4/{label}/{label}_run{index + 1}{suffix}.output"
                    archive.writestr(f"{directory}/{stems[name]}.tsv", content.getvalue())
    return output


def _validate_metadata(path: Path, text: str) -> Metadata:
    try:
        metadata = Metadata.model_validate(yaml.safe_load(text))
    except yaml.YAMLError as error:
        raise InputError(f"{path}: invalid YAML: {' '.join(str(error).split())}") from error
    except ValidationError as error:
        messages = [
            f"{'.'.join(map(str, item['loc'])) or 'top level'}: {get_validation_message(item)}"
            for item in error.errors()
        ]
        raise InputError(f"{path}: {'; '.join(messages)}.") from error
    if not any(author.corresponding for author in metadata.submission.authors):
        raise InputError(f"{path}: one of submission.authors must have `corresponding: true`.")
    return metadata


def _check_classes(run_scores: Sequence[Mapping[str, FrameScores]], classes: Sequence[str]) -> None:
    layouts = {frames.classes for scores in run_scores for frames in scores.values()}
    keys = [set(map(normalize_label, layout)) for layout in layouts]
    missing = [label for label in classes if not all(normalize_label(label) in layout for layout in keys)]
    scored, required = set[str]().union(*layouts), set(map(normalize_label, classes))
    if len(missing) == len(classes):
        raise InputError(f"The scores have none of the challenge's classes; they have {format_names(scored)}.")
    log_names("Challenge classes without scores are submitted as 0", missing)
    log_names(
        "Omitted classes outside the challenge", [name for name in scored if normalize_label(name) not in required]
    )


def _select_columns(frames: FrameScores, classes: Sequence[str]) -> FrameScores:
    columns = {normalize_label(label): column for column, label in enumerate(frames.classes)}
    padded = np.pad(frames.values, ((0, 0), (0, 1)))  # The last column is the zeros of a missing class.
    return FrameScores(
        tuple(classes), frames.edges, padded[:, [columns.get(normalize_label(name), -1) for name in classes]]
    )


def _is_submission(path: Path) -> bool:
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return archive.comment == ARCHIVE_COMMENT
    return False


SUBMISSION_FILE = FileKind("a submission that auricle wrote", _is_submission)
