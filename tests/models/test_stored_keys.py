"""A snapshot of model format 2. A failure here means that stored files would no longer load.

To rename a field, keep its stored key with an alias, or add a format version and a migration.
"""

import json
import zipfile
from pathlib import Path

import pytest

import auricle
from auricle.detection.learned import LEARNED_PART
from auricle.detection.scorer import NETWORK_PART, DetectorDescription
from auricle.learning.background import BACKGROUND_PART
from auricle.models.model_file import ModelFile
from auricle.separation.detection import FUSION_PART, TUNED_NETWORK_PART, FusionSettings
from auricle.separation.graphs import SEPARATOR_PART, SeparatorDescription

FORMAT_1 = Path(__file__).parents[1] / "format_1"
CLASS_KEYS = "name parent groups is_sustained is_speech has_fixed_pitch is_ambient device_class"


def join_keys(mapping):
    return " ".join(mapping)


def write_and_read_description(model, schema, path):
    description = model.parse_description(model.kind, schema).model_dump(mode="json")
    ModelFile(model.kind, description, model.parts).write(path)
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("model.json"))


def test_detector_keys(tmp_path):
    model = ModelFile.read(FORMAT_1 / "learned.auricle")
    stored = write_and_read_description(model, DetectorDescription, tmp_path / "m.auricle")
    assert stored["format"] == 2
    assert join_keys(stored) == (
        "format kind classes sound_classes features frame_samples stride_samples window_samples decoding needs_yamnet "
        "learned_class_count learned_heads block_samples network"
    )
    assert join_keys(stored["sound_classes"][0]) == CLASS_KEYS
    assert join_keys(stored["features"][0]) == "window window_size hop mels low_hz high_hz"
    assert join_keys(stored["decoding"][stored["classes"][0]]) == (
        "method median_frames step_frames join_ratio join_within temperature midpoint slope threshold"
    )
    assert stored["learned_heads"][-1] == {"label": stored["classes"][-1], "effect": "raise"}


def test_separator_keys(tmp_path):
    model = ModelFile.read(FORMAT_1 / "separator.auricle")
    stored = write_and_read_description(model, SeparatorDescription, tmp_path / "m.auricle")
    assert join_keys(stored) == (
        "format kind classes sound_classes sources window_samples network_weight timing_weight peak_exponent "
        "overlap_boost stem_threshold"
    )
    assert join_keys(stored["sound_classes"][0]) == CLASS_KEYS
    assert join_keys(FusionSettings(mixture_weight=0).model_dump()) == "mixture_weight"


def test_part_names():
    assert (NETWORK_PART, LEARNED_PART, BACKGROUND_PART) == ("network.onnx", "learned.f32", "background.bin")
    assert (SEPARATOR_PART, TUNED_NETWORK_PART, FUSION_PART) == ("separator.onnx", "separated.onnx", "separation.json")


@pytest.fixture
def format_1_path(tmp_path):
    """A format 1 detector with background embeddings, whose classes are a built-in parent and child."""
    description = {
        "format": 1,
        "kind": "detector",
        "classes": ["Alarm_bell_ringing", "Doorbell", "Speech"],
        "features": [{}],
        "decoding": {"Alarm_bell_ringing": {}, "Doorbell": {}, "Speech": {}},
        "learned_classes": 0,
    }
    with zipfile.ZipFile(tmp_path / "old.auricle", "w") as archive:
        archive.writestr("model.json", json.dumps(description))
        archive.writestr("ordinary.bin", b"rows")
    return tmp_path / "old.auricle"


def test_migration_adds_builtin_metadata_without_hierarchy(format_1_path):
    model = ModelFile.read(format_1_path)
    alarm, doorbell, speech = model.parse_description("detector", DetectorDescription).sound_classes
    assert alarm.groups == ("desed",) and speech.is_speech and doorbell.parent is None
    assert model.parts == {"background.bin": b"rows"}


def test_migrated_model_round_trips_as_format_2(tmp_path):
    migrated = ModelFile.read(FORMAT_1 / "learned.auricle")
    migrated.write(tmp_path / "m.auricle")
    reloaded = ModelFile.read(tmp_path / "m.auricle")
    assert (reloaded.description, reloaded.parts) == (migrated.description, migrated.parts)
    assert auricle.load(reloaded).classes == tuple(migrated.description["classes"])
