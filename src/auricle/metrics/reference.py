"""A reference, and the alignment of predictions with it. Notes report what is renamed, merged or ignored."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cache

from auricle.core.classes import find_class_name, normalize_label
from auricle.core.errors import InputError, create_unknown_choice_error
from auricle.core.events import Event, FrameScores
from auricle.formats.names import format_names, match_names
from auricle.formats.readers import TABLE_SUFFIXES
from auricle.formats.soft_labels import SOFT_LABEL_THRESHOLD, has_soft_labels
from auricle.metrics.inputs import Source, load_durations, load_labels
from auricle.metrics.maestro import (
    merge_clip_durations,
    merge_clip_events,
    merge_clip_scores,
)
from auricle.metrics.timeline import Events, ReferenceIndex

logger = logging.getLogger(__name__)


class Reference:
    """The reference `events` of each recording. Unless `has_times`, only their labels are meaningful."""

    def __init__(
        self,
        source: Source,
        durations: Source | None = None,
        *,
        default_label: str | None = None,
        classes: Collection[str] | None = None,
        label_threshold: float | None = None,
    ) -> None:
        self.notes: list[str] = []
        self._canonical_labels: dict[str, str] = {}
        events, self.has_times = load_labels(source, default_label)
        if not events:
            raise InputError("The reference lists no recording.")
        self._has_soft_labels = has_soft_labels(events.values())
        if label_threshold is not None or self._has_soft_labels:
            threshold = SOFT_LABEL_THRESHOLD if label_threshold is None else label_threshold
            self.add_note(f"Soft labels count as reference events where their confidence exceeds {threshold:g}.")
            events = {name: [event for event in items if event.score > threshold] for name, items in events.items()}
        events = self._normalize_events(events, "reference")
        self.classes = set(self._canonical_labels.values())
        if classes is not None:
            self.classes = {self._resolve_class(label) for label in classes}
        self.events = self._filter_events(merge_clip_events(events) if self._has_soft_labels else events)
        self.durations = {} if durations is None else self._align_durations(load_durations(durations))
        self.merged_event_count = ReferenceIndex(self.events).merged_event_count if self.has_times else 0
        if self.merged_event_count and not self._has_soft_labels:
            self.add_note(f"Overlapping or adjacent reference events were merged: {self.merged_event_count:,} fewer.")

    def add_note(self, text: str, names: Collection[str] | None = None) -> None:
        """Record and log a caveat of the results. With `names`, append them, or do nothing if there are none."""
        if names is not None:
            if not names:
                return
            text = f"{text} ({len(names):,}): {format_names(names)}."
        if text not in self.notes:
            self.notes.append(text)
            logger.warning("%s", text)

    def canonicalize_label(self, label: str) -> str:
        """Return the first spelling seen of `label`, such as `Dog` for `dog`."""
        canonical = self._canonical_labels.setdefault(normalize_label(label), label)
        if canonical != label:
            self.add_note(f"The class {label!r} is interpreted as {canonical!r}.")
        return canonical

    def align_events(self, *tables: Events) -> list[dict[str, list[Event]]]:
        """Return one system's event tables with the reference's recording names, and only its classes."""
        if self._has_soft_labels:
            tables = tuple(map(merge_clip_events, tables))
        names = self.match_recordings({name: None for table in tables for name in table})
        aligned = [
            self._normalize_events({names[name]: table[name] for name in table if name in names}, "predicted")
            for table in tables
        ]
        self._note_classes({event.label for table in aligned for events in table.values() for event in events})
        return [self._filter_events(table) for table in aligned]

    def align_scores(self, scores: Mapping[str, FrameScores]) -> dict[str, FrameScores]:
        """Return `scores` with the reference's recording names and spelling of classes."""
        if self._has_soft_labels:
            scores = merge_clip_scores(scores)

        @cache
        def canonicalize_columns(labels: tuple[str, ...]) -> tuple[str, ...]:
            canonical = tuple(map(self.canonicalize_label, labels))
            if len(set(canonical)) < len(canonical):
                raise InputError("The scores have two columns for one class.")
            return canonical

        aligned = {
            reference_name: replace(scores[name], classes=canonicalize_columns(scores[name].classes))
            for name, reference_name in self.match_recordings(scores).items()
        }
        classes = set[str]().union(*{frames.classes for frames in aligned.values()})
        self._note_classes(classes)
        incomplete = [name for name, frames in aligned.items() if len(frames.classes) < len(classes)]
        self.add_note("Recordings whose scores lack a class count as having no detections of it", incomplete)
        truncated = [
            name
            for name, frames in aligned.items()
            if any(event.onset > frames.edges[-1] + 1 for event in self.events[name])
        ]
        self.add_note("Are the times in seconds? Reference events start after the scores end in", truncated)
        return aligned

    def filter_scores(self, frames: FrameScores) -> FrameScores:
        """Return only the columns of the reference's classes."""
        if self.classes.issuperset(frames.classes):
            return frames
        columns = [column for column, label in enumerate(frames.classes) if label in self.classes]
        return FrameScores(tuple(frames.classes[column] for column in columns), frames.edges, frames.values[:, columns])

    def match_recordings(self, predicted_names: Collection[str]) -> dict[str, str]:
        """Map each predicted recording name that the reference has to the reference's name."""
        names = match_names(predicted_names, self.events)
        pair = [*predicted_names, *self.events] if len(predicted_names) == len(self.events) == 1 else []
        if not names and any(name.lower().endswith(TABLE_SUFFIXES) for name in pair):
            names = {pair[0]: pair[1]}  # A label file exported from an editor does not name its recording.
            self.add_note(f"{pair[0]} is assumed to be the same recording as {pair[1]}.")
        if predicted_names and not names:
            raise InputError(
                f"No predicted recording is in the reference: the predictions list {format_names(predicted_names, 2)}, "
                f"and the reference lists {format_names(self.events, 2)}."
            )
        unmatched = [name for name in predicted_names if name not in names]
        self.add_note("Ignored recordings that neither the reference nor the durations list", unmatched)
        return names

    def _resolve_class(self, label: str) -> str:
        if (name := find_class_name(label, self.classes)) is None:
            raise create_unknown_choice_error("reference class", label, sorted(self.classes))
        return name

    def _note_classes(self, predicted_classes: set[str]) -> None:
        self.add_note("Ignored classes without reference events", predicted_classes - self.classes)
        self.add_note("Classes that are never predicted score 0", self.classes - predicted_classes)

    def _filter_events(self, events: Events) -> dict[str, list[Event]]:
        return {name: [event for event in items if event.label in self.classes] for name, items in events.items()}

    def _normalize_events(self, events: Events, side: str) -> dict[str, list[Event]]:
        """Canonicalize the labels, and drop zero-length events."""
        normalized: dict[str, list[Event]] = {name: [] for name in events}
        dropped, canonicalize_label = [], cache(self.canonicalize_label)
        for name, recording_events in events.items():
            for event in recording_events:
                if event.duration > 0:
                    label = canonicalize_label(event.label)
                    normalized[name].append(event if label == event.label else replace(event, label=label))
                else:
                    dropped.append(f"{event.label} at {event.onset:g} s in {name}")
        self.add_note(f"Ignored zero-length {side} events", dropped)
        return normalized

    def _align_durations(self, durations: dict[str, float]) -> dict[str, float]:
        """Return `durations` with the reference's names. Additional recordings join the reference, without events."""
        if self._has_soft_labels:
            durations = merge_clip_durations(durations)
        names = match_names(durations, self.events)
        if len(durations) == len(self.events) == 1 and next(iter(self.events)).lower().endswith(TABLE_SUFFIXES):
            names = dict(zip(durations, self.events, strict=True))
        if missing := self.events.keys() - set(names.values()):
            raise InputError(f"The durations lack recordings of the reference: {format_names(missing)}.")
        additional = [name for name in durations if name not in names]
        self.add_note("Recordings that only the durations list count as having no reference events", additional)
        self.events |= {name: [] for name in additional}
        return {names.get(name, name): seconds for name, seconds in durations.items()}
