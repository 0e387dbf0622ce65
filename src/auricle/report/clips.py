"""Selection and encoding of the audio that is embedded in a page. Times are audio positions, in seconds."""

from collections import Counter
from collections.abc import Iterable
from concurrent.futures import Executor, Future
from dataclasses import dataclass

import av
import numpy as np
from numpy.typing import NDArray

from auricle.audio.features import SAMPLE_RATE
from auricle.core.events import FloatArray, find_runs
from auricle.report.timeline import Timeline, Track, accumulate_maxima

BUDGET_SECONDS = 1200  # 6.4 MB of page.
# Events that a browser cannot play from their recording may exceed the budget, up to these totals.
UNSEEKABLE_EVENT_BUDGET_SECONDS = 3600
UNSEEKABLE_HEAD_BUDGET_SECONDS = 7200
MARGIN_SECONDS = 0.3
HEAD_SECONDS = 3
MAX_GAIN = 10  # 20 dB
BIT_RATE = 32_000
ENCODER_DELAY_SECONDS = 1105 / SAMPLE_RATE  # LAME's 576 samples and the decoder's 529.
# Not FLAC: after a seek in it, Firefox can skip to the end of the file.
SEEKABLE_SUFFIXES = {".wav", ".m4a", ".mp4", ".mov", ".ogg", ".opus", ".webm"}
MAX_SEEKABLE_MP3_SECONDS = 20  # The seek error in variable-bit-rate MP3 is proportional to the file's duration.

Interval = tuple[float, float]


@dataclass(frozen=True)
class Clip:
    audio_position: float
    duration: float
    mp3: bytes


class ClipCollector:
    """Receives a timeline's audio block by block, and keeps the seconds that `select_seconds` returns."""

    def __init__(self, timeline: Timeline, encoding_executor: Executor) -> None:
        self._starts, self._ends = (seconds * SAMPLE_RATE for seconds in find_runs(select_seconds(timeline)))
        self._buffers = [np.zeros(length, np.int16) for length in self._ends - self._starts]
        self._executor = encoding_executor
        self._encodings: list[Future[bytes]] = []

    def add_block(self, audio_position: float, block: FloatArray) -> None:
        start = round(audio_position * SAMPLE_RATE)
        end = start + len(block)
        for index in range(np.searchsorted(self._ends, start, "right"), np.searchsorted(self._starts, end)):
            clip_start = self._starts[index]
            low, high = max(start, clip_start), min(end, self._ends[index])
            samples = block[low - start : high - start].clip(-1, 1) * np.iinfo(np.int16).max
            self._buffers[index][low - clip_start : high - clip_start] = samples
        self._encode_until(int(np.searchsorted(self._ends, start, "right")))

    def finish_clips(self) -> list[Clip]:
        self._encode_until(len(self._buffers))
        return [
            Clip(start / SAMPLE_RATE, len(samples) / SAMPLE_RATE, encoding.result())
            for start, samples, encoding in zip(self._starts, self._buffers, self._encodings, strict=True)
        ]

    def _encode_until(self, end_index: int) -> None:
        for samples in self._buffers[len(self._encodings) : end_index]:
            self._encodings.append(self._executor.submit(encode_mp3, samples))


def is_seekable(track: Track) -> bool:
    """Whether browsers can play the recording of `track` from an exact time."""
    suffix = track.path.suffix.lower()
    is_short_mp3 = suffix == ".mp3" and track.duration <= MAX_SEEKABLE_MP3_SECONDS
    return not track.error and (suffix in SEEKABLE_SUFFIXES or is_short_mp3)


def select_seconds(timeline: Timeline) -> NDArray[np.bool_]:
    """Mask the seconds to embed: the head of each event, then the rest of it, then those with sub-threshold scores."""
    peaks = np.zeros((int(timeline.audio_duration) + 1, 1), np.uint8)
    for track in timeline.tracks:
        if track.score_percents.size:
            times = track.audio_position + np.arange(track.score_percents.shape[1]) * track.frame_seconds
            accumulate_maxima(peaks, times, track.score_percents.max(axis=0)[:, None])
    scored_seconds = np.argsort(peaks[:, 0], stable=True)[::-1][: np.count_nonzero(peaks)]
    events = rank_events(timeline.tracks)
    unseekable_events = rank_events(track for track in timeline.tracks if not is_seekable(track))

    mask = np.zeros(len(peaks), bool)
    extend_mask(mask, [*truncate_intervals(events), *events], BUDGET_SECONDS)
    extend_mask(mask, truncate_intervals(unseekable_events), UNSEEKABLE_HEAD_BUDGET_SECONDS)
    extend_mask(mask, unseekable_events, UNSEEKABLE_EVENT_BUDGET_SECONDS)
    extend_mask(mask, ((second, second + 1) for second in scored_seconds), BUDGET_SECONDS)
    return mask


def extend_mask(mask: NDArray[np.bool_], intervals: Iterable[Interval], max_count: int) -> None:
    """Set the seconds of `intervals` in `mask`, in order, until `max_count` seconds are set."""
    remaining_count = max_count - np.count_nonzero(mask)
    for onset, offset in intervals:
        if remaining_count <= 0:
            return
        seconds = mask[int(max(onset - MARGIN_SECONDS, 0)) : int(offset + MARGIN_SECONDS) + 1]
        indices = np.flatnonzero(~seconds)[:remaining_count]
        seconds[indices] = True
        remaining_count -= len(indices)


def truncate_intervals(intervals: Iterable[Interval]) -> list[Interval]:
    return [(onset, min(offset, onset + HEAD_SECONDS)) for onset, offset in intervals]


def rank_events(tracks: Iterable[Track]) -> list[Interval]:
    """Order events round-robin by class, highest score first, so that a frequent class cannot exhaust the budget."""
    events = [(event, track.audio_position) for track in tracks for event in track.events]
    counts: Counter[str] = Counter()
    ranked = []
    for event, start in sorted(events, key=lambda pair: -pair[0].score):
        counts[event.label] += 1
        ranked.append((counts[event.label], start + event.onset, start + event.offset))
    return [(onset, offset) for _, onset, offset in sorted(ranked)]


def encode_mp3(samples: NDArray[np.int16]) -> bytes:
    """Encode at a constant bit rate, in which browsers seek exactly. Quiet clips are amplified by up to `MAX_GAIN`."""
    encoder = av.CodecContext.create("libmp3lame", "w")
    assert isinstance(encoder, av.AudioCodecContext)
    encoder.sample_rate, encoder.layout, encoder.format, encoder.bit_rate = SAMPLE_RATE, "mono", "fltp", BIT_RATE
    encoder.options = {"compression_level": "7"}  # No noise shaping: twice as fast as the default level.
    peak = max(int(samples.max()), -int(samples.min()))
    scale = np.float32(0.9 / max(peak, 0.9 * np.iinfo(np.int16).max / MAX_GAIN))
    packets: list[bytes] = []
    for start in range(0, len(samples), 60 * SAMPLE_RATE):
        block = samples[None, start : start + 60 * SAMPLE_RATE] * scale
        frame = av.AudioFrame.from_ndarray(block, format="fltp", layout="mono")
        frame.sample_rate = SAMPLE_RATE
        packets += map(bytes, encoder.encode(frame))
    return b"".join([*packets, *map(bytes, encoder.encode(None))])
