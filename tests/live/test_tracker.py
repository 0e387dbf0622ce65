from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from auricle.core.events import Event
from auricle.detection.decoding import Decoding
from auricle.live.tracker import EventTracker


def track_events(*windows, step=0.5):
    """Each window lists (onset, offset, score). Return (onset, offset, time of first report) for each event."""
    tracker, ended, report_times = EventTracker({"Dog": Decoding()}), [], {}
    for index, window in enumerate(windows, 1):
        ended += tracker.push_events(
            [Event("Dog", *event) for event in window], index * step, is_last=index == len(windows)
        )
        report_times = {
            event.onset: index * step for event in [*ended, *tracker.ongoing_events.values()]
        } | report_times
    return [(event.onset, event.offset, report_times[event.onset]) for event in ended]


def test_late_detection_keeps_true_onset():
    assert track_events([], [], [], [(0.2, 3, 0.9)], [(0.1, 2.2, 0.9)], []) == [(0.2, 2.2, 2)]


def test_event_is_detected_only_within_revision_period():
    assert track_events(*[[]] * 3, [(0.2, 0.6, 0.9)], []) == [(0.2, 0.6, 2)]
    assert track_events(*[[]] * 8, [(0.2, 0.6, 0.9)], []) == []


def test_low_confidence_event_is_deferred_and_can_be_retracted():
    weak_events = [(0.2, 0.6, 0.55)]
    assert track_events(*[weak_events] * 8) == [(0.2, 0.6, 2.5)]
    assert track_events(*[weak_events] * 3, *[[]] * 5) == []


def test_offset_jitter_creates_no_second_event():
    assert track_events([], [(0.2, 0.6, 0.9)], [(0.2, 0.7, 0.9)], [(0.1, 0.8, 0.9)]) == [(0.2, 0.6, 1)]


def test_retracted_event_ends_at_last_decoded_position():
    assert track_events([(0.2, 1.2, 0.9)], [(0.2, 1.7, 0.9)], [], []) == [(0.2, 1, 0.5)]


@settings(max_examples=200, derandomize=True)
@given(st.lists(st.tuples(st.sets(st.integers(0, 70), max_size=8), st.floats(0.5, 1)), min_size=1, max_size=12))
def test_events_have_positive_duration_and_never_overlap(samples):
    windows = [[(a / 10, b / 10, score) for a, b in [*pairwise(sorted(edges))][::2]] for edges, score in samples]
    events = track_events(*windows)
    assert all(onset < offset for onset, offset, _ in events)
    assert all(earlier[1] <= later[0] for earlier, later in pairwise(events))
