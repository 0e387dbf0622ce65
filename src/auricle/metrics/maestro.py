"""MAESTRO's conventions in DCASE 2024: soft labels per second, and overlapping clips of long recordings."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from auricle.core.errors import InputError
from auricle.core.events import Event, FloatArray, FrameScores
from auricle.metrics.timeline import Events

CLIP_NAME = re.compile(r"(.+)-(\d{1,6})00-(\d{3,8})(\.\w+)?")  # RECORDING-ONSET-OFFSET, in centiseconds.


def parse_clip_names(names: Iterable[str]) -> dict[str, tuple[str, int, float]]:
    """Return each clip's (recording, onset, offset) in seconds. The result is empty unless all names are clips."""
    clips = {}
    for name in names:
        if not (match := CLIP_NAME.fullmatch(name)) or int(match[3]) <= 100 * int(match[2]):
            return {}
        clips[name] = match[1], int(match[2]), int(match[3]) / 100
    return clips


def merge_clip_events(events: Events) -> dict[str, list[Event]]:
    """Shift the clips' events to the times of their recordings, and merge those of a class that overlap."""
    if not (clips := parse_clip_names(events)):
        return {name: list(recording_events) for name, recording_events in events.items()}
    shifted: dict[str, list[Event]] = defaultdict(list)
    for name, (recording, start, _) in clips.items():
        shifted[recording] += [
            replace(event, onset=start + event.onset, offset=start + event.offset) for event in events[name]
        ]
    merged: dict[str, list[Event]] = {recording: [] for recording in shifted}
    for recording, result in merged.items():
        for event in sorted(shifted[recording], key=lambda event: (event.label, event.onset)):
            if result and result[-1].label == event.label and event.onset <= result[-1].offset:
                result[-1] = replace(result[-1], offset=max(result[-1].offset, event.offset))
            else:
                result.append(event)
    return merged


def merge_clip_durations(durations: Mapping[str, float]) -> dict[str, float]:
    ends: dict[str, float] = {}
    for name, (recording, start, _) in parse_clip_names(durations).items():
        ends[recording] = max(ends.get(recording, 0), start + durations[name])
    return ends or dict(durations)


def merge_clip_scores(scores: Mapping[str, FrameScores]) -> dict[str, FrameScores]:
    """Average the scores within each second of a clip, then over the clips that contain that second."""
    clips_by_recording = defaultdict(list)
    for name, (recording, start, end) in parse_clip_names(scores).items():
        clips_by_recording[recording].append((start, end, scores[name]))
    merged = {}
    for recording, clips in clips_by_recording.items():
        classes, duration = clips[0][2].classes, max(end for _, end, _ in clips)
        edges = np.append(np.arange(0, duration), duration)
        sums, counts = np.zeros((len(edges) - 1, len(classes))), np.zeros((len(edges) - 1, 1))
        for start, end, frames in clips:
            if frames.classes != classes:
                raise InputError(f"The score files of the clips of {recording} have different class columns.")
            means = _average_per_second(frames, end - start)
            sums[start : start + len(means)] += means
            counts[start : start + len(means)] += 1
        merged[recording] = FrameScores(classes, edges, sums / np.maximum(counts, 1))
    return merged or dict(scores)


def _average_per_second(frames: FrameScores, duration: float) -> FloatArray:
    edges = frames.edges
    onsets = np.arange(0, min(duration, edges[-1]))
    bounds = np.union1d(edges, np.append(onsets, len(onsets)).clip(edges[0], edges[-1]))
    bounds = bounds[bounds <= len(onsets)]
    seconds, lengths = bounds[:-1].astype(np.intp), np.diff(bounds)[:, None]
    sums, totals = np.zeros((len(onsets), len(frames.classes))), np.zeros((len(onsets), 1))
    np.add.at(sums, seconds, lengths * frames.values[np.searchsorted(edges, bounds[:-1], "right") - 1])
    np.add.at(totals, seconds, lengths)
    return sums / np.where(totals, totals, 1)
