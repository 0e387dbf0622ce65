"""Clock times and clips for the events of completed recordings."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from itertools import pairwise

from auricle.audio import open_audio, read_mono_blocks
from auricle.audio.sequence import chain_start_times
from auricle.audio.start_time import compute_clock_time
from auricle.core.errors import InputError
from auricle.detection.clips import ClipRecorder
from auricle.formats.writers import FileResult

logger = logging.getLogger(__name__)


def apply_start_time(results: Sequence[FileResult], start: datetime) -> list[FileResult]:
    """Start the first recording at `start`, and each recording without a start time at the end of the previous one.

    If the first recording has a start time, the recorder's clock was wrong: all start times are shifted so that the
    earliest is `start`. Consecutive recordings with equal start times are taken as the parts of one recording.
    """
    zone, own_times = start.tzinfo, [result.start_time for result in results]
    shift = start.timestamp() - min(filter(None, own_times)).timestamp() if own_times[0] else 0
    results = [
        replace(result, start_time=compute_clock_time(time, shift, zone) if time and time != previous_time else None)
        for result, (previous_time, time) in zip(results, pairwise([None, *own_times]), strict=True)
    ]
    return [
        replace(result, start_time=start_time and start_time.astimezone(zone), error=error, timezone=zone)
        for result, (start_time, error) in zip(results, chain_start_times(results, start), strict=True)
    ]


def save_clips(result: FileResult, clip_recorder: ClipRecorder) -> FileResult:
    """Decode the recording again and save the clip of each event. Return `result` with its `clip_paths`."""
    if not result.events:
        return replace(result, clip_paths=())
    previous_error_count = clip_recorder.write_error_count
    try:
        with open_audio(result.path) as track:
            records = clip_recorder.save_recording_clips(read_mono_blocks(track, result.channel), result.records)
    except InputError as error:  # The recording was moved or deleted after detection.
        logger.warning("%s", error)
        return replace(result, error=str(error))
    if clip_recorder.write_error_count > previous_error_count:
        result = replace(result, error=result.error or f"{result.path}: some clips could not be saved.")
    return replace(result, clip_paths=[record.clip_path for record in records])
