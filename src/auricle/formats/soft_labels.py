"""MAESTRO's soft labels: a confidence for each class and second."""

from collections.abc import Iterable

from auricle.core.events import Event

SOFT_LABEL_THRESHOLD = 0.5  # A soft label above this confidence is an event.


def has_soft_labels(recordings: Iterable[Iterable[Event]]) -> bool:
    """Whether the events are 1 s segments with confidences, as opposed to detections that have kept their scores."""
    events = [event for recording_events in recordings for event in recording_events]
    return any(event.score < 1 for event in events) and all(
        event.onset % 1 == 0 and event.duration <= 1 for event in events
    )
