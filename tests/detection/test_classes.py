import numpy as np
import pytest
from tone_model import generate_tones, make_tone_model

import auricle
from auricle.audio.features import Features
from auricle.core.classes import (
    ClassList,
    SoundClass,
    get_speech_classes,
    load_builtin_classes,
    normalize_label,
)

PITCHES = {name: 1200 * 1.052**index for index, name in enumerate(load_builtin_classes())}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """The file of a tone model with all built-in classes."""
    path = tmp_path_factory.mktemp("models") / "all.auricle"
    make_tone_model(PITCHES, Features(window="hann", window_size=1024, mels=256)).write(path)
    return path


def test_each_builtin_class_fires_only_itself_and_its_parent(model):
    detector = auricle.load(model)
    assert len(detector.classes) == 36
    for name, sound_class in detector.sound_classes.items():
        events = detector.detect(generate_tones(1, (PITCHES[name], 0, 1)), sample_rate=16_000)
        # The abrupt ends of a tone leak into neighbouring bands, so only its middle is checked.
        assert {event.label for event in events if event.onset < 0.5 < event.offset} == {name, sound_class.parent} - {
            None
        }


def test_desed_group_selects_ten_classes_and_children_still_raise_parent(model):
    detector = auricle.load(model, classes=["DESED"])
    assert detector.classes == tuple(detector.sound_classes) == tuple(PITCHES)[:10]
    events = detector.detect(generate_tones(1, (PITCHES["Smoke_alarm"], 0, 1)), sample_rate=16_000)
    assert [event.label for event in events] == ["Alarm_bell_ringing"]
    assert auricle.load(model, classes=["knock", "desed"]).classes == (*detector.classes, "Knock")


def test_child_raises_parent_of_other_ensemble_member():
    ensemble = auricle.load(make_tone_model({"Alarm_bell_ringing": 3200}), make_tone_model({"Doorbell": 1000}))
    parent, child = ensemble.scores(generate_tones(1, (1000, 0, 1)), sample_rate=16_000).values[10]
    assert parent == child > 0.9


def test_stored_metadata_overrides_builtin_table(tmp_path):
    sound_classes = (
        SoundClass(name="Dog", is_speech=True),
        SoundClass(name="Pup", parent="Dog"),
        SoundClass(name="Speech"),
    )
    make_tone_model({"Dog": 300, "Pup": 1000, "Speech": 2000}, sound_classes=sound_classes).write(
        tmp_path / "m.auricle"
    )
    detector = auricle.load(tmp_path / "m.auricle")
    assert tuple(detector.sound_classes.values()) == sound_classes
    assert get_speech_classes(sound_classes) == ("Dog", "Pup")
    np.testing.assert_allclose(
        detector.scores(generate_tones(1, (1000, 0, 1)), sample_rate=16_000).values[10], [1, 1, 0], atol=0.01
    )


def test_nested_hierarchy_is_rejected():
    sound_classes = [{"name": "a", "parent": "b"}, {"name": "b", "parent": "c"}]
    with pytest.raises(ValueError, match="must not have a parent"):
        ClassList(classes=("a", "b"), sound_classes=sound_classes)


@pytest.mark.parametrize("label", ["Café noise", " café_NOISE ", "cafe\u0301-noise", "Café, noise."])
def test_normalize_label_ignores_case_punctuation_and_unicode_form(label):
    assert normalize_label(label) == "café_noise"
