"""Properties that any bundled default model must have."""

from pathlib import Path

import numpy as np
import pytest
import soxr
from recordings import assert_events_match, encode_audio, save_audio

import auricle
from auricle import audio

EXAMPLE = Path(__file__).parents[2] / "examples" / "home.flac"
TIME = np.arange(12 * 44_100) / 44_100
NOISE = np.random.default_rng(0).standard_normal(len(TIME))


def make_hum(hz, harmonics):
    return sum(0.02 / harmonic * np.sin(2 * np.pi * hz * harmonic * TIME) for harmonic in range(1, harmonics + 1))


def make_music():
    """Return plucked chords, two per second."""
    roots = 220 * 2 ** (np.array([0, 5, 7, 3, 0, 8, 7, 5])[(2 * TIME).astype(int) % 8] / 12)
    notes = (
        np.sin(2 * np.pi * roots * ratio * harmonic * TIME) / harmonic**2
        for ratio in (0.5, 1, 1.25, 1.5)
        for harmonic in range(1, 6)
    )
    return 0.1 * sum(notes) * np.exp(-5 * (TIME % 0.5))


@pytest.fixture(scope="module")
def detector():
    return auricle.load(classes=["desed"])


@pytest.fixture(scope="module")
def example_events(detector):
    return [(event.label, event.onset, event.offset) for event in detector.detect(EXAMPLE)]


@pytest.mark.parametrize(("name", "codec"), [(None, None), ("a.mp3", "mp3"), ("a.m4a", "aac")])
def test_example_events_match_reference(detector, tmp_path, name, codec):
    path = (
        encode_audio(tmp_path / name, codec, soxr.resample(audio.read_audio(EXAMPLE), 16_000, 44_100))
        if codec
        else EXAMPLE
    )
    (reference_events,) = auricle.read_events(EXAMPLE.with_suffix(".tsv")).values()
    reference, events = {event.label: event for event in reference_events}, detector.detect(path)
    assert {event.label for event in events} == set(reference)
    for event in events:
        assert reference[event.label].onset - 0.4 < event.onset < event.offset < reference[event.label].offset + 0.4


@pytest.mark.parametrize(
    "make_audio",
    [
        pytest.param(lambda: 0 * TIME, id="silence"),
        pytest.param(lambda: 0 * TIME + 0.3, id="DC"),
        pytest.param(lambda: 3e-5 * NOISE, id="dither"),
        pytest.param(lambda: 1e-3 * NOISE, id="hiss"),
        pytest.param(lambda: 1e-3 * NOISE + 0.3, id="hiss and DC"),
        pytest.param(lambda: make_hum(50, 1), id="pure hum"),
        pytest.param(lambda: make_hum(60, 5), id="hum"),
        pytest.param(lambda: make_hum(50, 7) + 3e-4 * NOISE, id="hum and hiss"),
        pytest.param(lambda: 0.2 * NOISE, id="white noise"),
        pytest.param(make_music, id="music"),
    ],
)
def test_noise_hum_and_music_give_no_desed_event(detector, tmp_path, make_audio):
    assert detector.detect(save_audio(tmp_path / "a.wav", make_audio(), 44_100)) == []


@pytest.mark.parametrize("hz", [1000, 2000, 3200])
def test_beeps_are_detected_as_alarm(detector, hz):
    beeps = 0.2 * np.sin(2 * np.pi * hz * TIME) * (TIME % 0.4 < 0.2) * (abs(TIME - 6) < 2) + 1e-3 * NOISE
    assert {event.label for event in detector.detect(beeps, sample_rate=44_100)} == {"Alarm_bell_ringing"}


@pytest.mark.parametrize(
    ("rate", "gain", "offset"), [(16_000, 0.1, 0), (22_050, 1, 0), (44_100, 1, 0.3), (96_000, 1, 0)]
)
def test_events_are_invariant_to_rate_gain_and_dc_offset(detector, example_events, tmp_path, rate, gain, offset):
    samples = soxr.resample(audio.read_audio(EXAMPLE), 16_000, rate) * gain + offset
    assert_events_match(detector.detect(save_audio(tmp_path / "a.wav", samples, rate)), example_events, tolerance=0.1)
