import subprocess
import sys
import zipfile
from dataclasses import replace

import numpy as np
import pytest
import soundfile
from tone_model import PITCHES, generate_tones, make_tone_model
from tone_separators import add_identity_separator

import auricle
from auricle.detection.speech_filter import SpeechFilter
from auricle.learning import add_background_embeddings
from auricle.learning import examples as example_files
from auricle.models.model_file import ModelFile

BELL, WHISTLE, KETTLE = 600, 5000, 1450  # Hz


def write_tones(directory, pitch, count=3, extra=(), **options):
    directory.mkdir(parents=True, exist_ok=True)
    for index in range(count):
        audio = generate_tones(
            3, *[(hz * (0.99 + 0.01 * (index % 3)), 0.5 + 0.1 * (index % 5), 2) for hz in (pitch, *extra)], **options
        )
        soundfile.write(directory / f"{pitch}-{index}.wav", audio, 16_000)
    return directory


def detect_tones(model, *events, classes=None):
    return auricle.load(model, classes=classes).detect(generate_tones(25, *events, amplitude=0.05), sample_rate=16_000)


@pytest.fixture(scope="module")
def base(tone_model, tmp_path_factory):
    """The tone model with background embeddings, which include one recording of the bell."""
    bank = tmp_path_factory.mktemp("bank")
    for pitch in (*PITCHES.values(), 150, 420, 800, 2500, 4000, 6500):
        write_tones(bank / "other" / str(pitch), pitch, 20)
    write_tones(bank / "other" / "bell", BELL, 1)
    add_background_embeddings(ModelFile.read(tone_model), bank).write(bank / "base.auricle")
    return bank / "base.auricle"


@pytest.fixture(scope="module")
def learned(base, tmp_path_factory):
    directory = tmp_path_factory.mktemp("examples")
    write_tones(directory / "Door bell", BELL)
    write_tones(directory / "whistle", WHISTLE)
    auricle.learn(directory, directory / "mine.auricle", model=base)
    return directory / "mine.auricle"


def test_new_classes_are_detected_across_window_boundaries(learned):
    events = detect_tones(learned, (BELL, 2, 4), (WHISTLE, 8, 12), ("Dog", 15, 16), (4000, 20, 22))
    assert [event.label for event in events if event.label != "Alarm_bell_ringing"] == ["Door bell", "whistle", "Dog"]
    assert [time for event in events[:2] for time in (event.onset, event.offset)] == pytest.approx(
        [2, 4, 8, 12], abs=0.6
    )


@pytest.mark.parametrize(
    "audio", [np.zeros(48_000), generate_tones(3), generate_tones(3, (50, 0, 3)), np.zeros(1), generate_tones(0.05)]
)
def test_silence_noise_and_hum_give_no_event(learned, audio):
    assert auricle.detect(audio, sample_rate=16_000, model=learned) == []


def test_new_classes_leave_existing_scores_unchanged(learned, tone_model):
    audio = generate_tones(12, ("Dog", 1, 2), (BELL, 1.5, 5), ("Speech", 4, 11))
    before, after = (auricle.load(model).scores(audio, sample_rate=16_000) for model in (tone_model, learned))
    assert after.classes == (*before.classes, "Door bell", "whistle")
    np.testing.assert_array_equal(after.values[:, : len(before.classes)], before.values)


def test_learn_can_be_repeated_on_learned_model(learned, tmp_path):
    write_tones(tmp_path / "kettle", KETTLE)
    extended = auricle.learn(tmp_path, model=learned)
    events = detect_tones(extended, (BELL, 2, 4), (KETTLE, 8, 10))
    assert {(event.label, event.onset > 6) for event in events} == {("Door bell", False), ("kettle", True)}
    assert detect_tones(extended, (BELL, 2, 4)) == pytest.approx(detect_tones(learned, (BELL, 2, 4)))


def test_negative_examples_remove_false_alarm_of_new_class(base, learned, tmp_path):
    similar_tone = (BELL * 1.05, 2, 4)
    assert detect_tones(learned, similar_tone, classes=["Door bell"])
    write_tones(tmp_path / "Door bell", BELL)
    write_tones(tmp_path / "Other", similar_tone[0], 9)
    model = auricle.learn(tmp_path, model=base)
    assert [round(event.onset) for event in detect_tones(model, similar_tone, (BELL, 10, 12))] == [10]


def test_command_reports_skipped_and_missed_examples(cli, base, tmp_path):
    bell = write_tones(tmp_path / "examples" / "bell", BELL, 4)
    write_tones(bell, 2500, 1)
    write_tones(bell.parent, 100, 1)
    soundfile.write(bell / "mute.wav", np.full(8000, 0.1), 8000)
    (bell.parent / "__MACOSX").mkdir()
    result = cli("learn", bell.parent, "-o", tmp_path / "m.auricle", "--model", base)
    assert (result.status, result.out) == (0, "")
    assert "mute.wav is silent" in result.err
    assert "100-0.wav is not in a subdirectory" in result.err
    assert "bell: cross-validation detects 4 of 5 examples. Missed: 2500-0.wav." in result.err
    assert "\tbell" in cli("detect", bell / "600-0.wav", "--model", tmp_path / "m.auricle").out


def test_class_that_fails_cross_validation_gets_warning(base, tmp_path, caplog):
    for pitch in BELL, 2500, WHISTLE:
        write_tones(tmp_path / "examples" / "mixed", pitch, 1)
    write_tones(tmp_path / "examples" / "kettle", KETTLE)
    auricle.learn(tmp_path / "examples", tmp_path / "m.auricle", model=base)
    assert "mixed will often be missed" in caplog.text and "kettle will" not in caplog.text


def test_learn_works_with_short_examples_without_background_or_torch(tone_model, tmp_path):
    (tmp_path / "tick").mkdir()
    for index in range(3):
        soundfile.write(
            tmp_path / "tick" / f"{index}.flac", generate_tones(0.02 + 0.1 * index, (BELL, 0, 1), rate=44_100), 44_100
        )
    script = "import sys; from auricle.cli import main; sys.exit(main() or 'torch' in sys.modules)"
    command = [sys.executable, "-c", script, "learn", tmp_path, "-o", tmp_path, "--model", tone_model]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert "no background embeddings" in process.stderr
    assert [event.label for event in detect_tones(tmp_path, (BELL, 5, 5.5))] == ["tick"]


@pytest.mark.parametrize(
    ("name", "count", "amplitude", "message"),
    [
        ("bell", 2, 0.2, "bell: too few examples (2)"),
        ("bell", 0, 0.2, "bell: too few examples (0)"),
        ("bell", 5, 0, "bell: too few examples (0, besides 5 silent)"),
        ("dog", 0, 0.2, "Dog: too few examples (0)"),
        ("Onset", 3, 0.2, "the name onset is already in use"),
        ("ding,dong", 3, 0.2, "must not contain a comma"),
        ("=bell", 3, 0.2, "or start with ="),
        ("", 3, 0.2, "a subdirectory of recordings for each class"),
        ("background", 3, 0.2, "has no examples"),
    ],
)
def test_invalid_examples_give_error_and_no_model(cli, base, tmp_path, name, count, amplitude, message):
    write_tones(tmp_path / name, BELL, count, amplitude=amplitude)
    result = cli("learn", tmp_path, "-o", tmp_path / "m.auricle", "--model", base)
    assert result.status == 1
    assert message in result.err.splitlines()[-1]
    assert not (tmp_path / "m.auricle").exists()


def test_overlong_example_is_rejected(base, tmp_path, monkeypatch):
    monkeypatch.setattr(example_files, "MAX_EXAMPLE_MINUTES", 0.01)
    with pytest.raises(auricle.InputError, match="longer than the limit"):
        auricle.learn(write_tones(tmp_path / "bell", BELL).parent, model=base)


def test_output_replaces_only_model_files_unless_overwrite(cli, base, tmp_path):
    bell = write_tones(tmp_path / "bell", BELL)
    (tmp_path / "notes.txt").write_text("keep")
    with zipfile.ZipFile(tmp_path / "notes.odt", "w") as archive:
        archive.writestr("content.xml", "keep")
    for target in (bell / "600-0.wav", base, tmp_path / "notes.txt", tmp_path / "notes.odt"):
        before = target.read_bytes()
        assert cli("learn", tmp_path, "-o", target, "--model", base).status == 2
        assert target.read_bytes() == before
    assert cli("learn", tmp_path, "-o", tmp_path / "notes.odt", "--model", base, "--overwrite").status == 0
    assert "bell" in auricle.load(tmp_path / "notes.odt").classes


@pytest.mark.parametrize("content", [b"", b"\xff" * 4 * 65 * 66, b"\0" * 1001, b"\0" * 4 * 3 * 4])
def test_corrupt_weights_raise_input_error(learned, content):
    model = ModelFile.read(learned)
    with pytest.raises(auricle.InputError, match="learned weights"):
        detect_tones(replace(model, parts=model.parts | {"learned.f32": content}))


# A chord that contains the pitch of Dog is a false alarm of that class, and one with the pitch of Cat too, of both.
DOG_CHORD = (PITCHES["Dog"], 2, 4), (KETTLE, 2, 4)
DOG_AND_CAT_CHORD = (PITCHES["Dog"], 2, 4), (PITCHES["Cat"], 2, 4)


def detect_onsets(model, *events):
    return [(event.label, round(event.onset)) for event in detect_tones(model, *events)]


@pytest.mark.parametrize("model_fixture", ["base", "tone_model"])
def test_other_directory_suppresses_false_alarm_and_keeps_true_events(request, model_fixture, tmp_path):
    original = request.getfixturevalue(model_fixture)
    write_tones(tmp_path / "other", PITCHES["Dog"], 1, extra=[KETTLE])
    corrected = auricle.learn(tmp_path, model=original)
    true_events = ("Dog", 10, 12), ("Cat", 15, 16)
    assert detect_onsets(original, *DOG_CHORD) == [("Dog", 2)]
    assert detect_tones(corrected, *DOG_CHORD, *true_events) == detect_tones(original, *DOG_CHORD, *true_events)[1:]


@pytest.mark.parametrize(
    ("directory", "expected"),
    [("other", []), ("other/dog", [("Cat", 2)]), ("other/misc", []), ("Other/Cat/a", [("Dog", 2)])],
)
def test_class_subdirectory_of_other_limits_suppression(base, tmp_path, directory, expected):
    write_tones(tmp_path / directory, PITCHES["Dog"], extra=[PITCHES["Cat"]])
    assert detect_onsets(auricle.learn(tmp_path, model=base), *DOG_AND_CAT_CHORD) == expected


def test_background_directory_does_not_suppress_existing_classes(base, tmp_path):
    write_tones(tmp_path / "bell", BELL)
    write_tones(tmp_path / "background", PITCHES["Dog"])
    assert detect_onsets(auricle.learn(tmp_path, model=base), ("Dog", 2, 4)) == [("Dog", 2)]


def test_other_without_false_alarms_leaves_model_unchanged(base, tmp_path, caplog):
    write_tones(tmp_path / "other", KETTLE)
    assert auricle.learn(tmp_path, model=base) == ModelFile.read(base)
    assert "the model is unchanged" in caplog.text


@pytest.mark.parametrize("count", [1, 3])
def test_directory_named_like_existing_class_extends_it(base, tmp_path, count):
    write_tones(tmp_path / "dog", BELL, count)
    extended = auricle.learn(tmp_path, model=base)
    assert auricle.load(extended).classes == tuple(PITCHES)
    assert detect_onsets(extended, (BELL, 2, 4), ("Dog", 10, 12), (WHISTLE, 15, 17)) == [("Dog", 2), ("Dog", 10)]


def test_corrections_accumulate_over_repeated_calls(learned, tmp_path):
    write_tones(tmp_path / "first" / "other", PITCHES["Dog"], extra=[KETTLE])
    write_tones(tmp_path / "second" / "door_bell", 7000)
    write_tones(tmp_path / "third" / "other" / "whistle", WHISTLE)
    model = learned
    for name in ("first", "second", "third"):
        auricle.learn(tmp_path / name, tmp_path / f"{name}.auricle", model=model)
        model = tmp_path / f"{name}.auricle"
    onsets = detect_onsets(model, *DOG_CHORD, ("Dog", 7, 8), (BELL, 11, 13), (7000, 16, 18), (WHISTLE, 21, 23))
    assert onsets == [("Dog", 7), ("Door bell", 11), ("Door bell", 16)]


def test_suppressing_parent_includes_children(tmp_path):
    original = make_tone_model({"Alarm_bell_ringing": 3200, "Doorbell": 1000})
    write_tones(tmp_path / "other" / "Alarm_bell_ringing", 1000, extra=[KETTLE])
    onsets = detect_onsets(auricle.learn(tmp_path, model=original), *DOG_CHORD, (1000, 10, 12))
    assert onsets == [("Alarm_bell_ringing", 10), ("Doorbell", 10)]


@pytest.mark.parametrize("has_own_separator", [False, True])
def test_separation_keeps_learned_classes_and_corrections(base, tmp_path, has_own_separator):
    model = ModelFile.read(base)
    write_tones(tmp_path / "bell", BELL)
    write_tones(tmp_path / "other", PITCHES["Dog"], extra=[KETTLE])
    model = auricle.learn(tmp_path, model=add_identity_separator(model) if has_own_separator else model)
    audio = generate_tones(10, *DOG_CHORD, (BELL, 7, 9))
    plain, separating = (auricle.load(model, separate=separate) for separate in (False, True))
    assert [event.label for event in separating.detect(audio, sample_rate=16_000)] == ["bell"]
    np.testing.assert_array_equal(
        *(detector.scores(audio, sample_rate=16_000).values[:, -1] for detector in (plain, separating))
    )


@pytest.mark.parametrize("member_count", [1, 2])
def test_corrections_do_not_affect_speech_filter(base, tmp_path, member_count):
    write_tones(tmp_path / "other", PITCHES["Speech"], 1, extra=[KETTLE])
    auricle.learn(tmp_path, tmp_path / "corrected.auricle", model=base)
    original, corrected = (auricle.load(*[model] * member_count) for model in (base, tmp_path / "corrected.auricle"))
    audio = generate_tones(3, ("Speech", 0.5, 2), (KETTLE, 0.5, 2))
    assert SpeechFilter(corrected).compute_speech_score(audio) == SpeechFilter(original).compute_speech_score(audio)
    assert original.detect(audio, sample_rate=16_000) and not corrected.detect(audio, sample_rate=16_000)


def test_background_of_catalog_uses_train_split_only(tone_model, tmp_path):
    write_tones(tmp_path, BELL, 2)
    rows = f"{BELL}-0.wav\ttrain\tother", f"{BELL}-1.wav\tdev\tother"
    models = []
    for row_count in (1, 2):
        (tmp_path / "catalog.tsv").write_text("\n".join(["path\tsplit\trole", *rows[:row_count]]))
        models.append(add_background_embeddings(ModelFile.read(tone_model), tmp_path / "catalog.tsv"))
    assert models[0] == models[1] != ModelFile.read(tone_model)
