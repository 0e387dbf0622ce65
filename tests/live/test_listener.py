import time
import tracemalloc
from datetime import datetime

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from tone_model import generate_tones

import auricle
from auricle.core.errors import UsageError
from auricle.detection.debouncer import debounce_events
from auricle.detection.levels import LevelMeter
from auricle.detection.rules import EventRules
from auricle.live.clock import StreamClock
from auricle.live.listener import Listener

SCENE = generate_tones(14, ("Dog", 0, 0.7), ("Cat", 2, 12), ("Dog", 5, 6), ("Speech", 13.6, 14))


def feed_audio(listener, audio, rate=16000, chunk_size=1600):
    chunks = (audio[start : start + chunk_size] for start in range(0, len(audio), chunk_size))
    return [message for samples in chunks for message in listener.feed(samples, rate)] + listener.finish()


def get_intervals(announcements):
    ends = [message for message in announcements if message.state == "end"]
    return sorted((message.label, round(message.onset, 1), round(message.offset, 1)) for message in ends)


@settings(max_examples=6, deadline=None, derandomize=True)
@given(chunk_size=st.integers(200, 250_000))
def test_events_match_file_detection_for_any_chunk_size(detector, chunk_size):
    announcements = feed_audio(Listener(detector), SCENE, chunk_size=chunk_size)
    live_events = {
        (message.label, message.onset, message.offset) for message in announcements if message.state == "end"
    }
    file_events = {(event.label, event.onset, event.offset) for event in detector.detect(SCENE, sample_rate=16000)}
    assert {(label, round(onset, 3), round(offset, 3)) for label, onset, offset in live_events} == file_events
    assert [message.state for message in announcements if message.label == "Dog"] == ["start", "end"] * 2


@pytest.mark.parametrize("onset", [0.0, 0.4, 3.1, 3.3, 11.0])
def test_start_latency_is_at_most_1_5_seconds(detector, onset):
    audio = generate_tones(onset + 1.5, ("Dog", onset, onset + 1.5))
    assert [(message.state, message.label) for message in Listener(detector).feed(audio)] == [("start", "Dog")]


def test_event_ends_in_digital_silence(detector):
    audio = np.concatenate([generate_tones(1, ("Dog", 0.5, 1)), np.zeros(32000)])
    assert [message.state for message in Listener(detector).feed(audio)] == ["start", "end"]


def test_caller_can_reuse_buffer(detector):
    listener, buffer, announcements = Listener(detector), np.empty(1600, np.float32), []
    for chunk in generate_tones(3, ("Dog", 1, 1.3)).reshape(-1, 1600):
        buffer[:] = chunk
        announcements += listener.feed(buffer)
    assert get_intervals(announcements) == [("Dog", 1, 1.3)]


def test_integer_stereo_with_selected_channel(detector):
    stereo = np.stack([generate_tones(3, (label, 1, 2), rate=44100) for label in ("Dog", "Cat")], axis=1)
    announcements = feed_audio(Listener(detector, channel=2), (stereo * 32767).astype(np.int16), 44100)
    assert get_intervals(announcements) == [("Cat", 1, 2)]


def test_position_continues_across_sample_rate_change(detector):
    listener = Listener(detector)
    announcements = listener.feed(generate_tones(2, ("Dog", 1, 2))) + listener.feed(np.empty(0))
    announcements += feed_audio(listener, generate_tones(2, ("Cat", 0.5, 1), rate=32000), 32000)
    assert get_intervals(announcements) == [("Cat", 2.5, 3), ("Dog", 1, 2)]


def test_reading_reports_score_below_threshold(tone_model):
    listener = Listener(auricle.load(tone_model, classes=["Cat", "Dog"], threshold=1))
    assert listener.feed(generate_tones(2, ("Dog", 0, 2), amplitude=0.1)) == []
    assert listener.reading.level == pytest.approx(-23, abs=0.1)
    assert listener.reading.scores == pytest.approx({"Dog": 1, "Cat": 0}, abs=0.05)


def test_muted_source_is_logged_once(detector, caplog):
    assert feed_audio(Listener(detector, step=9), np.zeros(130 * 16000), chunk_size=16000) == []
    assert caplog.text.count("muted") == 1


def test_min_duration_implies_default_hold_off(detector):
    listener = Listener(detector, min_duration={"cat": 8})
    audio = generate_tones(22, ("Cat", 1, 6), ("Dog", 7, 7.5), ("Cat", 10, 14), ("Cat", 14.5, 20))
    assert {message.label for message in listener.feed(audio[: 18 * 16000])} == {"Dog"}
    assert listener.reading.pending_durations == {"Cat": pytest.approx(7, abs=0.5)}
    assert get_intervals(feed_audio(listener, audio[18 * 16000 :])) == [("Cat", 10, 20)]


def test_hold_off_merges_events(detector):
    audio = generate_tones(14, *[(label, onset, onset + 0.5) for label in ("Dog", "Cat") for onset in (1, 3, 5, 11)])
    intervals = get_intervals(feed_audio(Listener(detector, hold_off={"Dog": 3}), audio))
    assert intervals[4:] == [("Dog", 1, 5.5), ("Dog", 11, 11.5)]
    assert [label for label, *_ in intervals[:4]] == ["Cat"] * 4


@pytest.mark.parametrize("options", [{"hold_off": {"Dgo": 1}}, {"min_duration": -1}, {"step": 0}, {"channel": 0}])
def test_invalid_options_raise_usage_error(detector, options):
    with pytest.raises(UsageError):
        Listener(detector, **options)


def test_memory_usage_is_constant(detector, tmp_path):
    listener, minute = Listener(detector, clips=tmp_path, step=4), generate_tones(60, ("Dog", 5, 6), ("Cat", 0, 60))
    tracemalloc.start()
    try:
        memory_sizes = []
        for _ in range(5):
            listener.feed(minute)
            memory_sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert memory_sizes[-1] - memory_sizes[1] < 300_000  # A minute of audio is 3,840,000 bytes.


@pytest.fixture
def berlin_timezone():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("now", "expected"),
    [
        ("2026-06-30T22:00:02+00:00", ["2026-06-30T23:59:59+02:00", "2026-07-01T00:00:01+02:00"]),
        ("2026-10-25T01:00:02+00:00", ["2026-10-25T02:59:59+02:00", "2026-10-25T02:00:01+01:00"]),
    ],
    ids=["midnight", "daylight saving"],
)
def test_times_are_capture_times_with_utc_offset_of_that_moment(detector, berlin_timezone, monkeypatch, now, expected):
    queue_delay = 100
    offset = datetime.fromisoformat(now).timestamp() + queue_delay - time.monotonic()
    monkeypatch.setattr(time, "time", lambda: time.monotonic() + offset)
    announcements = Listener(detector).feed(
        generate_tones(5, ("Dog", 1.7, 3.7)), arrived=time.monotonic() - queue_delay + 0.7
    )
    assert [message.time.isoformat(timespec="seconds") for message in announcements] == expected


def test_clock_follows_drift_but_not_jitter():
    clock = StreamClock(startup_seconds=15)
    for second in range(1, 86_400):
        clock.record_arrival(1.0001, second)
    position = clock.record_arrival(1.0001, 86_403)
    assert clock.get_capture_time(position) == pytest.approx(86_400, abs=0.5)


def test_no_audio_is_saved_by_default(detector, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert feed_audio(Listener(detector), SCENE)
    assert list(tmp_path.iterdir()) == []


def test_clip_contains_event_with_margins(detector, tmp_path):
    audio = generate_tones(50, ("Dog", 45, 46))
    start, end = feed_audio(Listener(detector, clips=tmp_path, step=2), audio)
    (clip,) = tmp_path.glob("*_Dog.wav")
    expected = audio[round((start.onset - 1) * 16000) : round((end.offset + 1) * 16000)]
    np.testing.assert_allclose(soundfile.read(clip)[0], expected, atol=1e-4)


def test_clip_of_long_event_is_first_30_seconds(detector, tmp_path):
    feed_audio(Listener(detector, clips=tmp_path, step=4), generate_tones(50, ("Dog", 2, 50)))
    assert [soundfile.info(clip).duration for clip in tmp_path.iterdir()] == [30]


@pytest.mark.parametrize(("with_speech", "clip_count"), [(False, 1), (True, 2)])
@pytest.mark.parametrize("speech", [(1.2, 1.7), (3.4, 3.9)], ids=["before", "after"])
def test_clip_with_adjacent_quiet_speech_requires_clips_with_speech(
    tone_model, tmp_path, speech, with_speech, clip_count
):
    audio = generate_tones(9, ("Dog", 2, 3), ("Dog", 7, 8), noise_level=1e-4) + generate_tones(
        9, ("Speech", *speech), amplitude=0.003, noise_level=0
    )
    dog_detector = auricle.load(tone_model, classes=["Dog"], threshold=0.9)
    announcements = feed_audio(Listener(dog_detector, clips=tmp_path, clips_with_speech=with_speech), audio)
    assert get_intervals(announcements) == [("Dog", 2, 3), ("Dog", 7, 8)]
    assert len(list(tmp_path.iterdir())) == clip_count


@pytest.mark.parametrize(("offset", "expected_duration"), [(4, 4), (18.5, 18.5), (28.5, 28.5)])
def test_hold_off_does_not_lengthen_clip(detector, tmp_path, offset, expected_duration):
    feed_audio(Listener(detector, clips=tmp_path, hold_off=15, step=4), generate_tones(50, ("Dog", 2, offset)))
    assert [soundfile.info(path).duration for path in tmp_path.iterdir()] == [pytest.approx(expected_duration, abs=0.1)]


def test_clip_after_long_min_duration_is_last_30_seconds(detector, tmp_path):
    feed_audio(Listener(detector, clips=tmp_path, min_duration=45, step=4), generate_tones(60, ("Dog", 2, 60)))
    assert [soundfile.info(path).duration for path in tmp_path.iterdir()] == [30]


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.sampled_from([0, 1.5, 3.5]), st.sampled_from([0, 0.7, 2.5]), st.sampled_from([-60, -25]))
def test_rules_give_same_records_for_stream_and_file(detector, hold_off, min_duration, min_level):
    audio = generate_tones(13, ("Dog", 1, 1.5), ("Dog", 2.5, 3.5), ("Dog", 10, 12), noise_level=1e-4)
    audio += generate_tones(13, ("Dog", 5.5, 7), amplitude=0.02, noise_level=0)
    rules, level_meter = EventRules(hold_off=hold_off, min_duration=min_duration, min_level=min_level), LevelMeter()
    level_meter.push_samples(audio)
    events = detector.detect(audio, sample_rate=16000)
    expected = debounce_events(events, rules.resolve_class_rules(detector), level_meter)
    records = [message.record for message in feed_audio(Listener(detector, rules=rules), audio) if message.offset]

    def get_values(records):
        return [(record.event.onset, record.event.offset, record.level_dbfs) for record in records]

    np.testing.assert_allclose(get_values(records), get_values(expected), atol=0.01)


def test_listeners_share_detector_with_separate_thresholds(detector):
    strict, default = Listener(detector, threshold={"Dog": 1}), Listener(detector, source_name="hall")
    audio = generate_tones(3, ("Dog", 1, 2))
    assert feed_audio(strict, audio) == []
    start, end = feed_audio(default, audio)
    assert (end.record.source, end.record.start_time) == ("hall", start.time)
    assert end.record.level_dbfs == pytest.approx(-17, abs=0.1)
