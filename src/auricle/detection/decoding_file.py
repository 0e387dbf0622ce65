"""Stored decoding parameters, from a JSON file or a model, and their application to any system's scores."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from auricle.core.classes import normalize_label
from auricle.core.errors import InputError
from auricle.core.events import Event, FrameScores
from auricle.core.outputs import FileKind
from auricle.detection.decoding import Decoding, check_unit_range, extract_events, smooth_scores
from auricle.detection.scorer import DetectorDescription
from auricle.formats.table import read_text
from auricle.models.model_file import ModelFile, ModelSource

DECODING_ADAPTER = TypeAdapter(dict[str, Decoding])
IDENTITY_DECODING = Decoding(median_frames=1)

DecodingSource = ModelSource | Mapping[str, Decoding]


def read_decoding(source: DecodingSource) -> dict[str, Decoding]:
    """Read each class's decoding from a JSON file that `tune` wrote, or from a model."""
    if isinstance(source, Mapping):
        return dict(source)
    if Path(source).suffix.lower() != ".json":
        return ModelFile.read(source).parse_description("detector", DetectorDescription).decoding
    try:
        return DECODING_ADAPTER.validate_json(read_text(Path(source)))
    except ValidationError as error:
        details = error.errors()[0]
        raise InputError(": ".join(map(str, [source, *details["loc"], details["msg"]])) + ".") from error


def match_decoding(classes: Collection[str], decoding: Mapping[str, Decoding]) -> dict[str, Decoding]:
    """Return the entries of `decoding` for `classes`, keyed by their spelling."""
    normalized = {normalize_label(label): parameters for label, parameters in decoding.items()}
    return {label: normalized[key] for label in classes if (key := normalize_label(label)) in normalized}


def apply_decoding(
    raw: Mapping[str, FrameScores], decoding: Mapping[str, Decoding], notify: Callable[[str, Collection[str]], None]
) -> dict[str, FrameScores]:
    """Smooth and calibrate `raw`. Classes that `decoding` lacks are unchanged, and are passed to `notify`."""
    check_unit_range(raw)
    classes = set[str]().union(*{frames.classes for frames in raw.values()})
    matched = match_decoding(classes, decoding)
    if missing := classes - matched.keys():
        notify("The scores are unchanged for classes that the decoding lacks", missing)
    complete = dict.fromkeys(missing, IDENTITY_DECODING) | matched
    return {name: smooth_scores(frames, complete) if frames.classes else frames for name, frames in raw.items()}


def threshold_scores(final: Mapping[str, FrameScores], decoding: Mapping[str, Decoding]) -> dict[str, list[Event]]:
    return {name: extract_events(frames, decoding) for name, frames in final.items()}


def _is_decoding_file(path: Path) -> bool:
    with suppress(InputError):
        return bool(read_decoding(path))
    return False


DECODING_FILE = FileKind("a decoding file", _is_decoding_file)
