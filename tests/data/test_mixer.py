import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal
from tone_bank import SAMPLE_RATE, generate_tone, make_tone_bank, write_bank

import auricle
from auricle.data import effects
from auricle.data.bank import Bank
from auricle.data.mixer import Mixer, MixerSettings
from auricle.formats.readers import read_durations, read_events

SINGLE_EVENT_SETTINGS = {"events": (1, 1), "others": (0, 0), "semitones": 0, "reverb": 0}


@pytest.fixture(scope="module")
def bank_directory(tmp_path_factory):
    return make_tone_bank(tmp_path_factory.mktemp("bank"))


def mix_scene(bank_directory, seed=0, samples=3 * SAMPLE_RATE, **overrides):
    return Mixer(Bank.from_directory(bank_directory), MixerSettings(**overrides)).sample_scene(
        np.random.default_rng(seed), samples, stems=True
    )


@settings(max_examples=60, derandomize=True, deadline=None)
@given(seed=st.integers(0, 10**6), samples=st.integers(1600, 3 * SAMPLE_RATE))
def test_scene_has_requested_length_and_stems_sum_to_mixture(bank_directory, seed, samples):
    extreme_settings = {"snr": (0, 60), "semitones": 12, "colour": 20, "lone": 0.3, "unlabelled": 0.2, "synthetic": 0.4}
    scene = mix_scene(bank_directory, seed, samples, **extreme_settings)
    assert scene.audio.shape == (samples,)
    assert np.abs(scene.audio).max() < 1
    np.testing.assert_allclose(sum(source.audio for source in scene.sources), scene.audio, atol=1e-5)
    assert all(0 <= event.onset < event.offset <= samples / SAMPLE_RATE for event in scene.events)


@pytest.mark.parametrize("seed", range(3))
def test_labels_exclude_leading_and_trailing_silence(bank_directory, seed):
    scene = mix_scene(bank_directory, seed, **SINGLE_EVENT_SETTINGS | {"semitones": 3})
    active_times = (
        np.flatnonzero(np.abs(scene.sources[1].audio) > 0.1 * np.abs(scene.sources[1].audio).max()) / SAMPLE_RATE
    )
    (event,) = scene.events
    assert (event.onset, event.offset) == pytest.approx((active_times[0], active_times[-1]), abs=0.04)


@pytest.mark.parametrize(
    "sound", [generate_tone(900, 1, 0.5, 0.5), generate_tone(4000, 0.1, 0.5, 1)], ids=["tone", "clink"]
)
def test_event_has_requested_snr(tmp_path, sound):
    scene = mix_scene(write_bank(tmp_path, {"foreground/Dishes/a.wav": sound}), **SINGLE_EVENT_SETTINGS, snr=(12, 12))
    (event,), (background, source) = scene.events, scene.sources
    event_audio = source.audio[round(event.onset * SAMPLE_RATE) : round(event.offset * SAMPLE_RATE)]
    assert 10 * np.log10(np.mean(event_audio**2) / np.mean(background.audio**2)) == pytest.approx(12, abs=0.1)
    assert event.duration >= 0.2499


def test_silent_recording_has_no_events(tmp_path):
    scene = mix_scene(write_bank(tmp_path, {"foreground/Dog/a.wav": np.zeros(SAMPLE_RATE)}))
    assert scene.events == []
    assert np.isfinite(scene.audio).all()


def test_twelve_semitones_double_frequency():
    shifted = effects.change_speed(generate_tone(500, 1).astype(np.float32), effects.semitones_to_speed(12))
    assert np.abs(np.fft.rfft(shifted, SAMPLE_RATE)).argmax() == 1000


def test_reverb_equals_convolution_without_delay():
    rng = np.random.default_rng(0)
    audio, response = rng.normal(size=70_001), effects.build_impulse_response(effects.simulate_reverberation(rng), 1)
    assert np.abs(response).argmax() == 0
    np.testing.assert_allclose(
        effects.apply_reverb(audio, response), signal.convolve(audio, response)[:70_001], atol=1e-4
    )


def test_manifest_sets_groups_and_unsure_classes(tmp_path):
    names = [f"foreground/Dog/{n}.wav" for n in range(10)]
    write_bank(tmp_path / "train", dict.fromkeys([*names, "other/sink/a.wav"], generate_tone(500, 0.2)))
    rows = [f"train/{name}\t{'long' if n else 'short'}\t" for n, name in enumerate(names)]
    (tmp_path / "manifest.tsv").write_text("\n".join(["path\tgroup\tunsure", *rows, "train/other/sink/a.wav\t\tDog"]))
    bank, rng = Bank.from_directory(tmp_path), np.random.default_rng(0)
    assert 450 < sum(bank.foreground["Dog"].sample_recording(rng).group == "short" for _ in range(1000)) < 550
    assert sorted(len(side.foreground["Dog"]) for side in bank.split_groups(0.5)) == [1, 9]
    assert mix_scene(tmp_path, others=(1, 1)).unsure == {"Dog"}


def test_synth_is_deterministic_for_seed(cli, bank_directory, tmp_path):
    for name, seed, count in ("a", 1, 3), ("b", 1, 2), ("c", 2, 2):
        assert (
            cli("synth", bank_directory, "-o", tmp_path / name, "--count", count, "--seed", seed, "--seconds", 2).status
            == 0
        )
    a, b, c = ((tmp_path / name / "audio/00001.wav").read_bytes() for name in "abc")
    assert a == b != c
    assert read_durations(tmp_path / "a/durations.tsv") == {f"0000{n}.wav": 2 for n in range(3)}


def test_synth_writes_stem_for_each_class(cli, bank_directory, tmp_path):
    cli("synth", bank_directory, "-o", tmp_path, "--count", 1, "--stems")
    stems = {path.stem: soundfile.read(path)[0] for path in (tmp_path / "stems/00000").iterdir()}
    assert set(stems) == {event.label for event in read_events(tmp_path / "strong.tsv")["00000.wav"]} | {"other"}
    np.testing.assert_allclose(sum(stems.values()), soundfile.read(tmp_path / "audio/00000.wav")[0], atol=1e-5)


def test_synth_errors_are_one_line(cli, bank_directory, tmp_path):
    for arguments, status, message in [
        ((tmp_path, "-o", tmp_path / "out"), 1, "not a sound bank"),
        ((bank_directory, "-o", bank_directory), 2, "not empty"),
        ((bank_directory, "-o", tmp_path / "out", "--snr", 20, 10), 2, "lower bound"),
    ]:
        result = cli("synth", *arguments)
        assert (result.status, result.err.count("\n")) == (status, 1)
        assert message in result.err


def test_desed_suffix_directories_belong_to_their_class(cli, tmp_path):
    names = ["Blender", "Blender_nOn", "Dog_nOff", "Running_water_nOn_nOff"]
    directory = write_bank(tmp_path / "bank", {f"foreground/{name}/a.wav": generate_tone(500, 1) for name in names})
    assert cli("synth", directory, "-o", tmp_path / "scenes", "--count", 10).status == 0
    labels = {event.label for events in read_events(tmp_path / "scenes/strong.tsv").values() for event in events}
    assert labels == {"Blender", "Dog", "Running_water"}
    assert auricle.check(directory).parts[0].recordings == {"Blender": 2, "Dog": 1, "Running_water": 1}


@pytest.mark.parametrize(("suffix", "expected"), [("_nOn", (0, 1)), ("_nOff", (2, 3)), ("_nOn_nOff", (0, 3))])
def test_sound_without_onset_or_offset_touches_scene_edge(tmp_path, suffix, expected):
    directory = write_bank(tmp_path, {f"foreground/Blender{suffix}/a.wav": generate_tone(500, 1)})
    (event,) = mix_scene(directory, **SINGLE_EVENT_SETTINGS).events
    assert (event.onset, event.offset) == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(("label", "expected_count"), [("Hair_dryer", 1), ("Speech", 2), ("Dog", 3)])
def test_class_metadata_sets_minimum_gap(tmp_path, label, expected_count):
    sound = np.r_[generate_tone(500, 0.5, 0.2, 0.25), generate_tone(500, 0.5, 0, 0.45), generate_tone(500, 0.5, 0, 0.2)]
    directory = write_bank(tmp_path, {f"foreground/{label}/a.wav": sound})
    assert len(mix_scene(directory, **SINGLE_EVENT_SETTINGS).events) == expected_count


def test_child_event_also_has_parent_label(tmp_path):
    sounds = {
        "foreground/Doorbell/a.wav": generate_tone(500, 1),
        "foreground/Alarm_bell_ringing/a.wav": generate_tone(900, 1),
    }
    scenes = [mix_scene(write_bank(tmp_path, sounds), seed, **SINGLE_EVENT_SETTINGS) for seed in range(8)]
    labels = {(scene.sources[1].label, *(event.label for event in scene.events)) for scene in scenes}
    assert labels == {("Doorbell", "Alarm_bell_ringing", "Doorbell"), ("Alarm_bell_ringing", "Alarm_bell_ringing")}


def test_generated_music_has_music_label(tmp_path):
    directory = write_bank(tmp_path, dict.fromkeys(["foreground/Music/a.wav", "other/a.wav"], generate_tone(500, 1)))
    scene = mix_scene(directory, events=(0, 0), others=(8, 8), synthetic=1)
    assert {event.label for event in scene.events} == {"Music"}


def test_interrupted_synth_leaves_no_files(bank_directory, tmp_path):
    def interrupt(completed_count, total_count):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        auricle.synth(bank_directory, tmp_path, 2, seconds=1, progress=interrupt)
    assert not list(tmp_path.iterdir())


def test_synth_does_not_replace_concurrent_output(bank_directory, tmp_path):
    with pytest.raises(auricle.UsageError, match=r"strong\.tsv"):
        auricle.synth(bank_directory, tmp_path, 1, progress=lambda *_: (tmp_path / "strong.tsv").write_text("other"))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["other"]
