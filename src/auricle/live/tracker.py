"""Tracks events across overlapping windows, each of which may revise the previous one."""

from collections.abc import Mapping
from dataclasses import replace

from auricle.core.events import Event
from auricle.detection.decoding import Decoding, sort_events

# An event can be detected this long after its offset, and a low-confidence one is deferred for this long.
REVISION_SECONDS = 2.0
CONFIDENCE_MARGIN = 0.15  # The fraction of the range from the threshold to 1 above which an event is not deferred.
BOUNDARY_TOLERANCE_SECONDS = 0.3  # How far a boundary of one event may move between windows.


class EventTracker:
    """An onset is final once it is emitted, and an offset once the event has ended."""

    def __init__(self, decodings: Mapping[str, Decoding]) -> None:
        self._confident_scores = {
            label: decoding.threshold + CONFIDENCE_MARGIN * (1 - decoding.threshold)
            for label, decoding in decodings.items()
        }
        self._last_offsets = dict.fromkeys(decodings, -BOUNDARY_TOLERANCE_SECONDS)
        self.position = 0.0
        self.ongoing_events: dict[str, Event] = {}  # By label, the events that extend to `position`.

    def push_events(self, events: list[Event], position: float, is_last: bool = False) -> list[Event]:
        """Return the events that have ended. `events` are one window's, by onset, and reliable up to `position`."""
        ended_events, active_labels = [], set()
        for event in events:
            if event.onset >= position or event.offset < self.position - REVISION_SECONDS:
                continue
            tracked = self.ongoing_events.get(event.label)
            if tracked and event.onset > tracked.offset:
                ended_events.append(self._end_event(event.label))
                tracked = None
            if tracked and event.offset > tracked.onset:
                event = replace(event, onset=tracked.onset, score=max(tracked.score, event.score))
            elif not tracked and self._should_start(event, position, is_last):
                event = replace(event, onset=max(event.onset, self._last_offsets[event.label]))
            else:
                continue
            self.ongoing_events[event.label] = replace(event, offset=min(event.offset, position))
            if event.offset >= position and not is_last:
                active_labels.add(event.label)
        self.position = position
        ended_events += [self._end_event(label) for label in list(self.ongoing_events) if label not in active_labels]
        return sort_events(ended_events)

    def _should_start(self, event: Event, position: float, is_last: bool) -> bool:
        last_offset = self._last_offsets[event.label]
        if event.onset <= last_offset and min(event.offset, position) < last_offset + BOUNDARY_TOLERANCE_SECONDS:
            return False
        is_confident = event.score > self._confident_scores[event.label]
        return is_last or is_confident or position - event.onset >= REVISION_SECONDS

    def _end_event(self, label: str) -> Event:
        event = self.ongoing_events.pop(label)
        self._last_offsets[label] = event.offset
        return event
