"""Detection on continuous audio. Each step decodes the latest window in full, in the same way as a file."""

from collections.abc import Mapping

import numpy as np

from auricle.core.events import FloatArray
from auricle.detection.debouncer import EventChange, EventDebouncer
from auricle.detection.decoding import ClassCalibration, find_events, sort_events
from auricle.detection.detector import Detector
from auricle.detection.levels import LevelMeter
from auricle.detection.rules import ClassRules
from auricle.live.score_streams import ScoredWindow, create_score_stream
from auricle.live.tracker import REVISION_SECONDS, EventTracker

LEVEL_HISTORY_SECONDS = 60.0


class StreamingDetector:
    """Detects events in the 16 kHz audio between two gaps, which begins `start_position` seconds into the stream."""

    def __init__(
        self, detector: Detector, class_rules: Mapping[str, ClassRules], step: float, start_position: float
    ) -> None:
        self._detector, self._start_position = detector, start_position
        self._class_indices = [detector.scorer.description.classes.index(label) for label in detector.classes]
        self._stream = create_score_stream(detector.scorer, step)
        self._calibration = ClassCalibration([detector.decoding[label] for label in detector.classes])
        self._level_meter = LevelMeter(LEVEL_HISTORY_SECONDS, start_position)
        self._unmeasured_blocks: list[FloatArray] = []  # One measurement per step is cheaper than one per block.
        self._frame_count = 0
        self.tracker = EventTracker(detector.decoding)
        self.debouncer = EventDebouncer(class_rules, self._level_meter)
        self.scores = dict.fromkeys(detector.classes, 0.0)  # The maximum final scores of the latest step.

    def push_samples(self, samples: FloatArray) -> list[EventChange]:
        self._unmeasured_blocks.append(samples)
        return [change for window in self._stream.push_samples(samples) for change in self._decode_window(window)]

    def flush_events(self, end_position: float) -> list[EventChange]:
        changes = [change for window in self._stream.finish() for change in self._decode_window(window, end_position)]
        return changes + self.debouncer.close_events()

    def _decode_window(self, window: ScoredWindow, end_position: float | None = None) -> list[EventChange]:
        """`end_position` is the end of the audio, for the last window."""
        if self._unmeasured_blocks:
            self._level_meter.push_samples(np.concatenate(self._unmeasured_blocks))
            self._unmeasured_blocks.clear()
        classes, decoding = self._detector.classes, self._detector.decoding
        new_frames, is_last = window.new_frames, end_position is not None
        raw = window.scores[: new_frames.stop if is_last else None].T[self._class_indices]
        frame_indices = self._frame_count - new_frames.start + np.arange(raw.shape[1] + 1)
        edges = (self._start_position + frame_indices * self._detector.frame_seconds).clip(max=end_position)
        self._frame_count += new_frames.stop - new_frames.start
        self.scores = dict(
            zip(classes, self._calibration.calibrate_scores(raw[:, new_frames].max(axis=1)).tolist(), strict=True)
        )
        events = []
        for index in self._select_classes(raw, new_frames):
            label = classes[index]
            final = decoding[label].compute_final_scores(raw[index])
            self.scores[label] = float(final[new_frames].max())
            events += find_events(label, final, edges, decoding[label].threshold)
        position = float(edges[new_frames.stop])
        ended_events = self.tracker.push_events(sort_events(events), position, is_last)
        return self.debouncer.push_events(ended_events, self.tracker.ongoing_events.values(), position)

    def _select_classes(self, raw: FloatArray, new_frames: slice) -> set[int]:
        """Return the rows of `raw` (classes, frames) with an ongoing event, or with scores that can start one."""
        revision_start = max(new_frames.start - round(REVISION_SECONDS / self._detector.frame_seconds), 0)
        ongoing_indices = map(self._detector.classes.index, self.tracker.ongoing_events)
        return {*self._calibration.find_active_classes(raw[:, revision_start:]), *ongoing_indices}
