"""Applies `hold_off`, `min_duration` and `min_level` to decoded events."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from auricle.core.event_record import EventRecord
from auricle.core.events import Event
from auricle.detection.levels import LevelMeter
from auricle.detection.rules import ClassRules


@dataclass(frozen=True, slots=True)
class EventChange:
    """A reported event has started, has been extended ("update"), or has ended."""

    state: Literal["start", "update", "end"]
    record: EventRecord


class EventDebouncer:
    """Drops detections below `min_level`, merges the rest across `hold_off`, and reports them after `min_duration`."""

    def __init__(self, class_rules: Mapping[str, ClassRules], level_meter: LevelMeter) -> None:
        self._class_rules, self._level_meter = class_rules, level_meter
        self._open_events: dict[str, Event] = {}
        self._levels: dict[str, float] = {}  # Of the open events.
        self._started_labels: set[str] = set()

    @property
    def pending_durations(self) -> dict[str, float]:
        """The duration so far of each open event that is shorter than its `min_duration`."""
        return {
            label: event.duration for label, event in self._open_events.items() if label not in self._started_labels
        }

    def push_events(self, ended: Iterable[Event], ongoing: Iterable[Event], position: float) -> list[EventChange]:
        """Process the detections up to `position` seconds. Those of one class must be in order of onset."""
        changes = [change for event in ended for change in self._merge_event(event)]
        active_labels = set()
        for event in ongoing:
            changes += self._merge_event(event)
            if (open_event := self._open_events.get(event.label)) and open_event.offset == event.offset:
                active_labels.add(event.label)
        for label, event in list(self._open_events.items()):
            if label not in active_labels and position - event.offset >= self._class_rules[label].hold_off:
                changes += self._close_event(label)
        return changes

    def close_events(self) -> list[EventChange]:
        return [change for label in list(self._open_events) for change in self._close_event(label)]

    def _merge_event(self, event: Event) -> Iterator[EventChange]:
        label, rules = event.label, self._class_rules[event.label]
        previous = self._open_events.get(label)
        level = self._level_meter.get_max_level(event.onset, event.offset)
        is_continuation = previous is not None and event.onset <= previous.offset
        if level < rules.min_level and not is_continuation:
            return
        if previous and (is_continuation or event.onset - previous.offset < rules.hold_off):
            event = Event(label, previous.onset, event.offset, max(previous.score, event.score))
            level = max(level, self._levels[label])
        elif previous:
            yield from self._close_event(label)
        self._open_events[label], self._levels[label] = event, level
        if label in self._started_labels:
            yield EventChange("update", EventRecord(event, level_dbfs=level))
        elif event.duration >= rules.min_duration:
            self._started_labels.add(label)
            yield EventChange("start", EventRecord(event, level_dbfs=level))

    def _close_event(self, label: str) -> Iterator[EventChange]:
        record = EventRecord(self._open_events.pop(label), level_dbfs=self._levels.pop(label))
        if label in self._started_labels:
            self._started_labels.remove(label)
            yield EventChange("end", record)


def debounce_events(
    events: Iterable[Event], class_rules: Mapping[str, ClassRules], level_meter: LevelMeter
) -> list[EventRecord]:
    """Apply the rules to all `events` of a recording, whose audio `level_meter` has measured. Sorted by onset."""
    debouncer = EventDebouncer(class_rules, level_meter)
    changes = (change for event in events for change in debouncer.push_events([event], [], position=0))
    records = [change.record for change in changes if change.state == "end"]
    records += [change.record for change in debouncer.close_events()]
    return sorted(records, key=lambda record: (record.event.onset, record.event.label))
