from pathlib import Path

import numpy as np
import pytest
import soundfile
from tone_model import generate_tones, make_tone_model

import auricle
from auricle import audio
from auricle.core.event_record import EventRecord
from auricle.core.events import Event
from auricle.detection.clips import ClipRecorder
from auricle.detection.speech_filter import SpeechFilter


@pytest.fixture(scope="module")
def speech():
    directory = Path(__file__).parents[2] / "examples"
    (events,) = auricle.read_events(directory / "home.tsv").values()
    onset = next(event.onset for event in events if event.label == "Speech")
    return audio.read_audio(directory / "home.flac")[round(onset * 16000) :][: 2 * 16000]


def save_clips(directory, samples, *events):
    records = [EventRecord(event, source="rooms/porch.wav") for event in events]
    return ClipRecorder(directory, None).save_recording_clips(np.array_split(samples, 17), records)


def test_recording_clips_contain_events_with_margins(tmp_path):
    samples = generate_tones(70, noise_level=0.1)
    records = save_clips(tmp_path, samples, Event("Dog", 0.5, 1), Event("Cat", 5, 60), Event("Dog", 68, 70))
    assert records[2].clip_path.name == "porch_00h01m08.000s_Dog.wav"
    for record, (start, stop) in zip(records, [(0, 2), (4, 34), (67, 70)], strict=True):
        np.testing.assert_allclose(
            soundfile.read(record.clip_path)[0], samples[start * 16000 : stop * 16000], atol=1e-4
        )


def test_clip_never_replaces_different_file(tmp_path):
    records = [
        save_clips(tmp_path, generate_tones(3, noise_level=level), Event("../Dog", 1, 2))[0]
        for level in (0.1, 0.01, 0.1)
    ]
    assert records[0].clip_path == records[2].clip_path != records[1].clip_path
    assert set(tmp_path.iterdir()) == {record.clip_path for record in records}


def test_filter_uses_speech_metadata_and_child_classes():
    sound_classes = [{"name": "Voice", "is_speech": True}, {"name": "Whisper", "parent": "Voice"}, {"name": "Dog"}]
    model = make_tone_model({"Voice": 300, "Whisper": 2000, "Dog": 1000}, sound_classes=sound_classes)
    speech_filter = SpeechFilter(auricle.load(model, classes=["Dog"]))
    assert [speech_filter.contains_speech(generate_tones(3, (hz, 1, 2))) for hz in (300, 2000, 1000)] == [
        True,
        True,
        False,
    ]


def test_filter_uses_default_model_if_model_has_no_speech_class(speech):
    assert SpeechFilter(auricle.load(make_tone_model({"Dog": 1000}))).contains_speech(speech)


@pytest.mark.parametrize("masker_kind", ["motor", "chord"])
def test_filter_detects_speech_10_db_below_masker(speech, masker_kind):
    if masker_kind == "motor":
        masker = generate_tones(2, *[(hz, 0, 2) for hz in range(240, 2000, 240)], amplitude=0.05, noise_level=0.1)
    else:
        masker = generate_tones(
            2, *[(hz * harmonic, 0, 2) for hz in (262, 330, 392) for harmonic in (1, 2, 3)], amplitude=0.05
        )
    masker *= speech.std() / masker.std() * 10 ** (10 / 20)
    speech_filter = SpeechFilter(auricle.load())
    assert speech_filter.contains_speech(masker + speech)
    assert not speech_filter.contains_speech(masker)
