import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from recordings import SCENE, assert_events_match, make_scene
from tone_model import PITCHES, generate_tones, make_tone_model

import auricle
from auricle import Detector, UsageError
from auricle.audio.features import Features
from auricle.audio.track import Track
from auricle.detection.decoding import Decoding
from auricle.detection.scorer import DetectorDescription
from auricle.detection.windows import WindowSplitter, score_batch


def make_description(frame_samples, stride_samples, window_samples):
    return DetectorDescription(
        classes=("Dog",),
        features=(Features(),),
        frame_samples=frame_samples,
        stride_samples=stride_samples,
        window_samples=window_samples,
        decoding={"Dog": Decoding(median_frames=1)},
    )


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    sizes=st.lists(st.integers(0, 3000), max_size=8),
    strides=st.integers(1, 40),
    step=st.none() | st.floats(0, 0.2),
    lookahead=st.none() | st.floats(0, 0.2),
)
def test_output_frames_cover_audio_exactly_once(sizes, strides, step, lookahead):
    ramp = np.arange(sum(sizes), dtype=np.float32)
    model = make_description(32, 64, 64 * strides)
    windows = list(WindowSplitter(model, step, lookahead).split_blocks(np.split(ramp, np.cumsum(sizes))))
    unblocked = list(WindowSplitter(model, step, lookahead).split_blocks([ramp]))
    assert [(window.output_frames, window.samples.tobytes()) for window in windows] == [
        (window.output_frames, window.samples.tobytes()) for window in unblocked
    ]
    assert all(
        len(window.samples) % 64 == 0 and window.output_frames.stop * 32 <= len(window.samples) <= 64 * strides
        for window in windows
    )
    assert all(0 <= window.output_frames.start < window.output_frames.stop for window in windows)
    assert sum(window.output_frames.stop - window.output_frames.start for window in windows) == -(-len(ramp) // 32)


def test_ten_second_clip_uses_one_window():
    assert len(list(WindowSplitter(make_description(512, 1024, 163_840)).split_blocks([generate_tones(10)]))) == 1


def test_windowed_scores_match_single_pass():
    samples = generate_tones(24.96, ("Dog", 1, 9.7), ("Cat", 9.75, 19), ("Speech", 18.9, 24.96))
    detector = auricle.load(make_tone_model())
    whole = detector.scorer.score_windows(samples[None])[0]
    live = WindowSplitter(detector.scorer.description, step=0.64, lookahead=0.25).split_blocks(
        np.array_split(samples, 100)
    )
    streamed = np.concatenate([score_batch(detector.scorer, [window]) for window in live])
    assert np.abs(detector.scores(samples, sample_rate=16_000, raw=True).values - whole).max() < 0.01
    assert np.abs(streamed - whole).max() < 0.01


def test_event_spans_windows_and_final_frames_are_scored(tone_model):
    expected = [("Dog", 5, 65), ("Cat", 70, 70.3)]
    events = auricle.detect(generate_tones(70.3, *expected), sample_rate=16_000, model=tone_model)
    assert_events_match(events, expected)
    assert events[-1].offset == 70.3


def test_scores_are_independent_of_thread_count(tone_model):
    samples = generate_tones(130, *[("Dog", n, n + 1.3) for n in range(0, 130, 3)])
    single_threaded, multi_threaded = (
        auricle.load(tone_model, threads=n).scores(samples, sample_rate=16_000) for n in (1, 3)
    )
    assert np.array_equal(single_threaded.values, multi_threaded.values)
    assert np.array_equal(single_threaded.edges, multi_threaded.edges)


class AmplitudeScorer:
    """A fast scorer that thresholds the amplitude."""

    description = make_description(512, 1024, 163_840)

    def score_windows(self, windows):
        return (windows[:, ::512, None] > 0.5).astype(np.float32)


class TenHourTrack(Track):
    """Ten hours of silence, and then a pulse."""

    def _decode_blocks(self):
        yield from [np.zeros((160_000, 1), np.float32)] * 3600
        yield np.repeat(np.float32([0, 1, 0]), [1024, 2048, 16_000])[:, None]


def test_timestamps_do_not_drift_after_ten_hours():
    detector = Detector(AmplitudeScorer(), threads=1)
    events = detector.extract_events(
        detector.smooth_blocks(detector.iter_raw_scores(TenHourTrack("night", 16_000, 1, None), None, None))
    )
    assert [(event.onset, event.offset) for event in events] == [(36_000.064, 36_000.192)]


def test_ensemble_combines_different_features_frame_rates_and_classes():
    fine = make_tone_model({name: PITCHES[name] for name in ("Dog", "Speech")})
    other_features = Features(window="hann", window_size=1024, hop=320, mels=96)
    pitches = {name: PITCHES[name] for name in ("Alarm_bell_ringing", "Dog")}
    coarse = make_tone_model(pitches, other_features, frame_samples=640, stride_samples=1280)
    ensemble = auricle.load(fine, coarse)
    assert ensemble.classes == ("Dog", "Speech", "Alarm_bell_ringing")
    assert_events_match(ensemble.detect(make_scene(), sample_rate=16_000), tolerance=0.06)
    assert {decoding.median_frames * ensemble.frame_seconds for decoding in ensemble.decoding.values()} == {
        3 * 0.032,
        3 * 0.04,
    }


def test_ensemble_averages_only_members_with_the_class():
    members = make_tone_model({"Dog": 1000, "Cat": 2000}), make_tone_model({"Dog": 300})
    scores = auricle.load(*members).scores(generate_tones(1, (1000, 0, 1), (2000, 0, 1)), sample_rate=16_000)
    assert scores.values[10] == pytest.approx([0.5, 1], abs=0.01)


def test_class_selection_ignores_case_and_separators(tone_model):
    events = auricle.detect(make_scene(), sample_rate=16_000, model=tone_model, classes=["alarm bell ringing", "DOG"])
    assert_events_match(events, SCENE[::2])
    with pytest.raises(UsageError, match="Did you mean 'Dog'"):
        auricle.load(tone_model, classes=["dogs"])


def test_threshold_overrides_model_thresholds(tone_model):
    assert auricle.detect(make_scene(), sample_rate=16_000, model=tone_model, threshold=1) == []
