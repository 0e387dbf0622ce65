import tracemalloc

import numpy as np
import pytest
import soundfile
from tone_model import PITCHES, generate_tones, make_tone_model
from tone_separators import build_band_logits, make_band_separator, make_constant_separator

import auricle
from auricle.audio import open_audio
from auricle.core.errors import InputError, UsageError
from auricle.detection.detector import Detector
from auricle.detection.scorer import ModelScorer
from auricle.metrics.separation import compute_si_snr
from auricle.separation.by_source import PermutationAligner
from auricle.separation.detection import StemScorer
from auricle.separation.graphs import ClassGraph
from auricle.separation.spectrum import apply_masks, compute_band_power
from auricle.separation.windows import OverlapAdder, split_track

SCENE = ("Dog", 0.5, 2), ("Speech", 1, 2.5)


@pytest.fixture(scope="module")
def separator(tone_model):
    return auricle.Separator(make_band_separator(), detector=tone_model)


@pytest.fixture
def run_separate(cli, tone_model, tmp_path_factory):
    model = tmp_path_factory.mktemp("separator") / "bands.auricle"
    make_band_separator().write(model)
    return lambda *arguments: cli("separate", *arguments, "--model", model, "--detector", tone_model)


@pytest.fixture
def scene(tmp_path):
    soundfile.write(tmp_path / "scene.wav", generate_tones(3, *SCENE), 16_000)
    return tmp_path / "scene.wav"


def list_files(directory):
    return sorted(
        path.relative_to(directory).as_posix()
        for path in directory.rglob("*")
        if path.is_file() and path.name != ".auricle-outputs"
    )


@pytest.mark.parametrize("rate", [8000, 11_025, 16_000, 44_100, 96_000])
def test_unit_masks_reconstruct_audio(rate):
    audio = np.random.default_rng(0).standard_normal((rate // 3, 2), np.float32)
    power = compute_band_power(np.ones(16_000 // 3, np.float32)) + 1
    np.testing.assert_allclose(apply_masks(audio, rate, np.ones_like(power)[None], power)[0], audio, atol=1e-5)


@pytest.mark.parametrize(("rate", "channels"), [(16_000, 1), (22_050, 1), (44_100, 2), (48_000, 6)])
def test_stems_keep_format_and_sum_to_mixture(rate, channels, run_separate, tmp_path):
    pans = np.linspace(1, 0.2, channels)
    dog, speech = (generate_tones(3, event, rate=rate, noise_level=0)[:, None] for event in SCENE)
    audio = dog * pans + speech * pans[::-1] + generate_tones(3, rate=rate)[:, None]
    soundfile.write(tmp_path / "a.b.flac", audio, rate, "PCM_24")
    result = run_separate(tmp_path / "a.b.flac", "-o", tmp_path / "out")
    assert (result.status, result.err, len(result.out.splitlines())) == (0, "", 3)
    assert list_files(tmp_path / "out") == ["a.b/Dog.wav", "a.b/Speech.wav", "a.b/other.wav"]
    stems = {path.stem: soundfile.read(path, always_2d=True) for path in (tmp_path / "out/a.b").glob("*.wav")}
    assert {(stem.shape, stem_rate) for stem, stem_rate in stems.values()} == {(audio.shape, rate)}
    np.testing.assert_allclose(sum(stem for stem, _ in stems.values()), audio, atol=1e-5)
    assert compute_si_snr((dog * pans).ravel(), stems["Dog"][0].ravel()) > 25


def test_stems_are_continuous_and_aligned_across_windows(separator):
    dog, cat = generate_tones(20, ("Dog", 0, 20), noise_level=0), generate_tones(20, ("Cat", 13, 14), noise_level=0)
    stems = separator.separate(dog + cat + generate_tones(20, noise_level=1e-4), sample_rate=16_000)
    assert np.abs(stems["Dog"] - dog)[1000:-1000].max() < 0.03
    assert np.abs(stems["Dog"] - dog)[1000 : 12 * 16_000].max() < 0.002
    assert compute_si_snr(cat, stems["Cat"]) > 25


def test_stem_is_silent_in_windows_that_lack_its_class(run_separate, separator, tmp_path):
    audio = generate_tones(70, ("Dog", 1, 2), ("Cat", 25, 26), ("Dog", 44, 45))
    soundfile.write(tmp_path / "a.wav", audio, 16_000, "FLOAT")
    assert run_separate(tmp_path / "a.wav", "-o", tmp_path / "out").status == 0
    stems = {path.stem: soundfile.read(path, dtype="float32")[0] for path in (tmp_path / "out/a").glob("*.wav")}
    np.testing.assert_equal(stems, separator.separate(tmp_path / "a.wav"))
    np.testing.assert_allclose(sum(stems.values()), audio, atol=1e-5)
    assert not stems["Dog"][20 * 16_000 : 30 * 16_000].any()
    assert compute_si_snr(generate_tones(70, ("Dog", 1, 2), ("Dog", 44, 45), noise_level=0), stems["Dog"]) > 20


def test_stems_are_independent_of_thread_count(tone_model):
    single_threaded, multi_threaded = (
        auricle.Separator(make_band_separator(), detector=tone_model, threads=threads).separate(
            generate_tones(9, *SCENE, ("Cat", 7, 8)), sample_rate=16_000
        )
        for threads in (1, 3)
    )
    np.testing.assert_equal(single_threaded, multi_threaded)


def test_remove_covers_high_frequencies_in_opposite_phase_channels(tone_model):
    voice = generate_tones(3, ("Speech", 1, 2), (6000, 1, 2), (12_000, 1, 2), rate=48_000, noise_level=0)
    dog = generate_tones(3, ("Dog", 0, 3), rate=48_000)
    separator = auricle.Separator(make_band_separator(high_band_class="Speech"), detector=tone_model, remove=["speech"])
    kept = separator.separate(np.column_stack([voice + dog, -voice - dog]), sample_rate=48_000)["kept"]
    assert compute_si_snr(dog, kept.T).min() > 20


@pytest.mark.parametrize(
    "audio",
    [
        np.zeros(0),
        np.ones(1),
        np.zeros(40_000),
        np.full(9000, 0.5),
        generate_tones(0.05, ("Dog", 0, 1)),
        generate_tones(1, ("Dog", 0, 1), amplitude=30).clip(-1, 1),
        np.r_[generate_tones(1, ("Dog", 0, 1)), np.nan],
    ],
    ids=["empty", "one sample", "silence", "offset", "50 ms", "clipped", "nan"],
)
@pytest.mark.parametrize("rate", [16_000, 44_100])
@pytest.mark.parametrize("options", [{}, {"remove": ["Speech"]}])
def test_degenerate_audio_gives_finite_stems_of_same_length(audio, rate, options, load_bundled):
    stems = load_bundled(**options).separate(audio, sample_rate=rate)
    assert all(stem.shape == audio.shape and np.isfinite(stem).all() for stem in stems.values())
    if not options:
        np.testing.assert_allclose(sum(stems.values()), np.nan_to_num(audio), atol=1e-5)


@pytest.fixture(scope="module")
def load_bundled():
    loaded = {}
    return lambda **options: loaded.get(str(options)) or loaded.setdefault(str(options), auricle.Separator(**options))


@pytest.mark.parametrize("shape", [(-1,), (-1, 1), (1, -1), (-1, 2), (2, -1)])
def test_stems_have_shape_of_input_array(shape, separator):
    audio = generate_tones(1, ("Dog", 0, 1)).reshape(shape)
    assert {stem.shape for stem in separator.separate(audio, sample_rate=16_000).values()} == {audio.shape}


@pytest.mark.parametrize(
    ("option", "names", "kept_index"), [("--keep", "dog", 0), ("--remove", "Speech", 0), ("--remove", "Dog, other", 1)]
)
def test_keep_and_remove_write_one_file(option, names, kept_index, run_separate, scene, tmp_path):
    assert run_separate(scene, "-o", tmp_path / "out", option, names).status == 0
    assert list_files(tmp_path / "out") == ["scene.wav"]
    assert (
        compute_si_snr(
            generate_tones(3, SCENE[kept_index], noise_level=0), soundfile.read(tmp_path / "out/scene.wav")[0]
        )
        > 20
    )


def test_repeated_remove_options_accumulate(run_separate, scene, tmp_path):
    assert run_separate(scene, "-o", tmp_path / "out", "--remove", "Speech", "--remove", "Dog").status == 0
    assert soundfile.read(tmp_path / "out/scene.wav")[0].std() < 0.1 * soundfile.read(scene)[0].std()


def test_keeping_absent_class_gives_silence(run_separate, scene, tmp_path):
    result = run_separate(scene, "-o", tmp_path / "out", "--keep", "Cat")
    np.testing.assert_array_equal(soundfile.read(tmp_path / "out/scene.wav")[0], np.zeros(48_000))
    assert result.status == 0 and "scene.wav is silent" in result.err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--keep", "Dgo"], "Choose from: Speech, Dog, Cat, Alarm_bell_ringing, other, desed."),
        (["--remove", ""], "No class was given"),
        (["--keep", "Dog", "--remove", "Cat"], "not both"),
        (["--threads", "0"], "at least 1"),
    ],
)
def test_invalid_options_exit_with_status_2(options, message, run_separate, scene, tmp_path):
    result = run_separate(scene, "-o", tmp_path / "out", *options)
    assert result.status == 2 and message in result.err and not (tmp_path / "out").exists()


def test_incompatible_models_are_rejected(tone_model):
    with pytest.raises(UsageError, match="a separator is needed"):
        auricle.Separator(tone_model)
    with pytest.raises(UsageError, match="a detector with these classes: Kettle"):
        auricle.Separator(make_band_separator({"Dog": 1000, "Kettle": 7000}), detector=tone_model, remove=["Kettle"])
    with pytest.raises(InputError, match="not a valid stem file name"):
        auricle.Separator(make_band_separator({"../Dog": 1000}), detector=tone_model)


def test_unreadable_files_are_reported_and_others_processed(run_separate, scene, tmp_path):
    (tmp_path / "notes.wav").write_text("no audio")
    soundfile.write(tmp_path / "scene.flac", generate_tones(8, ("Cat", 0, 1)), 16_000)
    (tmp_path / "cut.flac").write_bytes((tmp_path / "scene.flac").read_bytes()[:40_000])
    result = run_separate(tmp_path, "-o", tmp_path / "out")
    assert result.status == 1 and "notes.wav" in result.err and "cut.flac" in result.err
    assert sorted(path.name for path in (tmp_path / "out").glob("[!.]*")) == ["cut", "scene.flac", "scene.wav"]


def test_second_run_replaces_own_output_and_does_not_read_it(run_separate, scene, tmp_path):
    run_separate(tmp_path, "-o", tmp_path / "out")
    soundfile.write(scene, generate_tones(1, ("Cat", 0, 1)), 16_000)
    assert run_separate(tmp_path, "-o", tmp_path / "out").status == 0
    assert list_files(tmp_path / "out") == ["scene/Cat.wav", "scene/other.wav"]


def test_recordings_are_not_overwritten(run_separate, scene, tmp_path):
    before = scene.read_bytes()
    soundfile.write(tmp_path / "scene.flac", generate_tones(1), 16_000)
    for input_path in (scene, tmp_path / "scene.flac"):
        result = run_separate(input_path, "-o", tmp_path, "--remove", "Speech")
        assert result.status == 2 and "scene.wav" in result.err
    assert run_separate(tmp_path / "scene.flac", "-o", scene).status == 2
    assert scene.read_bytes() == before


def test_interrupted_run_leaves_no_partial_file(tone_model, tmp_path):
    def interrupt(done, total):
        if done > 0.6:
            raise KeyboardInterrupt

    soundfile.write(tmp_path / "long.wav", generate_tones(20, *SCENE), 16_000)
    separator = auricle.Separator(make_band_separator(), detector=tone_model, threads=1)
    with pytest.raises(KeyboardInterrupt):
        auricle.separate_files(tmp_path / "long.wav", tmp_path / "out", separator, progress=interrupt)
    assert list_files(tmp_path / "out") == []


def test_memory_is_independent_of_duration(tone_model, tmp_path):
    separator, peaks = auricle.Separator(make_band_separator(), detector=tone_model, threads=1), []
    for seconds in (20, 120):
        soundfile.write(tmp_path / "long.wav", generate_tones(seconds, ("Dog", 0, seconds)), 16_000)
        tracemalloc.start()
        auricle.separate_files(tmp_path / "long.wav", tmp_path / "out", separator)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.3 * peaks[0]


def test_source_order_is_stable_across_windows_and_pauses():
    rng = np.random.default_rng(0)
    sources = np.stack(
        [
            generate_tones(12, (500, 0, 12), noise_level=0),
            generate_tones(12, (1500, 0, 1), (1500, 6, 6.5), (1500, 9.5, 10), noise_level=0),
            generate_tones(12, (3000, 0.5, 1), (3000, 7.6, 8), (3000, 9.5, 10), noise_level=0),
        ]
    )
    aligner, adder, blocks = PermutationAligner(), OverlapAdder(), []
    with open_audio(sources.T, 16_000) as track:
        for index, window in enumerate(split_track(track, 2)):
            shuffled = window.audio.T[rng.permutation(3) if index else [0, 1, 2], :, None]
            mono = type(window)(shuffled.sum(0), window.rate, window.left_overlap, window.right_overlap)
            blocks.append(adder.push(mono, aligner.align_stems(mono, dict(zip("123", shuffled, strict=True)))))
    np.testing.assert_allclose(
        [np.concatenate([block[name][:, 0] for block in blocks]) for name in "123"], sources, atol=1e-6
    )


def test_stem_rescoring_raises_score_of_masked_sound():
    model = make_tone_model()
    detectors = Detector(ModelScorer(model)), Detector(StemScorer(model, ClassGraph(make_band_separator())))
    audio = generate_tones(2, ("Dog", 0.5, 1.5), amplitude=0.02) + generate_tones(
        2, ("Speech", 0, 2), noise_level=0, amplitude=0.15
    )
    before, after = (detector.scores(audio, sample_rate=16_000).values[20:40] for detector in detectors)
    dog, cat = (list(PITCHES).index(name) for name in ("Dog", "Cat"))
    assert after[:, dog].min() > before[:, dog].max()
    np.testing.assert_array_equal(after[:, cat], before[:, cat])
    with pytest.raises(UsageError, match="none of this model's classes"):
        StemScorer(model, ClassGraph(make_band_separator({"Kettle": 7000})))


def test_remove_covers_opposite_phase_channels_with_independent_noise(tone_model):
    speech = generate_tones(3, ("Speech", 1, 2), noise_level=0)
    noise = 0.01 * np.random.default_rng(1).standard_normal((len(speech), 2), np.float32)
    separator = auricle.Separator(make_band_separator(), detector=tone_model, remove=["Speech"])
    kept = separator.separate(np.column_stack([speech, -speech]) + noise, sample_rate=16_000)["kept"]
    assert (abs(speech @ kept) < 0.01 * (speech @ speech)).all()


def test_classes_unknown_to_detector_get_no_stem(tone_model):
    separator = auricle.Separator(make_band_separator({"Kettle": 5000, "Dog": 1000}), detector=tone_model)
    assert set(separator.separate(generate_tones(1, (5000, 0, 1), ("Dog", 0, 1)), sample_rate=16_000)) == {
        "Dog",
        "other",
    }


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"remove": ["Alarm_bell_ringing"]}, ["Dog"]),
        ({"keep": ["Alarm_bell_ringing"]}, ["Alarm_bell_ringing", "Doorbell"]),
        ({"remove": ["Doorbell"]}, ["Alarm_bell_ringing", "Dog"]),
        ({"keep": ["Doorbell"]}, ["Doorbell"]),
        ({"keep": ["desed"]}, ["Alarm_bell_ringing", "Doorbell", "Dog"]),
    ],
)
def test_keep_and_remove_of_parent_include_children(options, expected):
    pitches = {"Alarm_bell_ringing": 3200, "Doorbell": 2000, "Dog": 1000}
    events = {name: (hz, 3 * index + 0.5, 3 * index + 1.5) for index, (name, hz) in enumerate(pitches.items())}
    separator = auricle.Separator(make_band_separator(pitches), detector=make_tone_model(pitches), **options)
    kept = separator.separate(generate_tones(9, *events.values()), sample_rate=16_000)["kept"]
    assert compute_si_snr(generate_tones(9, *(events[name] for name in expected), noise_level=0), kept) > 20


def test_parent_does_not_take_energy_of_child():
    detector = make_tone_model({"Alarm_bell_ringing": 3200, "Doorbell": 2000})
    separator = make_band_separator({"Alarm_bell_ringing": 2000, "Doorbell": 2000})
    stems = auricle.Separator(separator, detector=detector).separate(
        generate_tones(2, (2000, 0.5, 1.5)), sample_rate=16_000
    )
    assert set(stems) == {"Doorbell", "other"}


@pytest.mark.parametrize("known_pitches", [{"Dog": 1000}, {"Kettle": 7000}])
def test_class_unknown_to_separator_gets_stem(known_pitches, tone_model):
    cat, hum = generate_tones(2, ("Cat", 0.7, 1.2), noise_level=0), generate_tones(2, (600, 0, 2))
    separator = auricle.Separator(make_band_separator(known_pitches), detector=tone_model)
    stems = separator.separate(cat + hum, sample_rate=16_000)
    assert set(stems) == {"Cat", "other"}
    assert compute_si_snr(cat, stems["Cat"]) > compute_si_snr(cat, cat + hum) + 10
    np.testing.assert_allclose(sum(stems.values()), cat + hum, atol=1e-5)


def test_class_unknown_to_separator_can_be_removed(tone_model):
    cat, dog = generate_tones(2, ("Cat", 0.2, 0.6), noise_level=0), generate_tones(2, ("Dog", 1.3, 1.8))
    separator = auricle.Separator(make_band_separator({"Dog": 1000}), detector=tone_model, remove=["Cat"])
    assert compute_si_snr(dog, separator.separate(cat + dog, sample_rate=16_000)["kept"]) > 20


def test_detector_class_that_is_no_file_name_gets_no_stem():
    separator = auricle.Separator(
        make_band_separator({"Dog": 1000}), detector=make_tone_model({"Dog": 1000, "../a": 2000})
    )
    assert set(separator.separate(generate_tones(1, (2000, 0, 1)), sample_rate=16_000)) == {"other"}


@pytest.mark.parametrize(
    ("options", "stem_name", "expected"),
    [
        ({}, "Alarm_bell_ringing", [0, 1]),
        ({"keep": ["Doorbell"]}, "kept", [0]),
        ({"remove": ["Doorbell"]}, "kept", [1]),
    ],
)
def test_child_unknown_to_separator_uses_mask_of_parent(options, stem_name, expected):
    events = (4500, 0.2, 0.6), (6000, 1.3, 1.8)
    detector = make_tone_model({"Alarm_bell_ringing": 6000, "Doorbell": 4500})
    separator = make_band_separator({"Alarm_bell_ringing": 6000}, high_band_class="Alarm_bell_ringing")
    stems = auricle.Separator(separator, detector=detector, **options).separate(
        generate_tones(2, *events), sample_rate=16_000
    )
    assert "Doorbell" not in stems
    reference = generate_tones(2, *(events[index] for index in expected), noise_level=0)
    assert compute_si_snr(reference, stems[stem_name]) > 12


def test_remove_covers_sound_that_another_class_masks(tone_model):
    # The dog is 21 dB below the speech, so its score is low, and the network gives it to Speech.
    dog = generate_tones(2, ("Dog", 0.5, 1.5), amplitude=0.015, noise_level=0)
    speech = generate_tones(2, ("Speech", 0, 2), noise_level=1e-5)
    logits = build_band_logits({"Speech": 300, "Dog": 1000})
    logits[0] = np.maximum(logits[0], 22)
    separator = auricle.Separator(
        make_constant_separator(["Speech", "Dog"], logits), detector=tone_model, remove=["Dog"]
    )
    kept = separator.separate(speech + dog, sample_rate=16_000)["kept"]
    assert kept @ dog < 0.2 * (dog @ dog)
    assert compute_si_snr(speech, kept) > 30


@pytest.mark.parametrize(("stem_threshold", "expected"), [(0.01, {"Dog", "Cat", "other"}), (0.2, {"Dog", "other"})])
def test_stem_threshold_of_separator_drops_low_energy_stems(stem_threshold, expected, tone_model):
    model = make_band_separator()
    model.description["stem_threshold"] = stem_threshold
    audio = generate_tones(2, ("Dog", 0, 2), ("Cat", 1, 1.2))
    assert set(auricle.Separator(model, detector=tone_model).separate(audio, sample_rate=16_000)) == expected
