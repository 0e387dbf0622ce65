"""The report as one self-contained HTML file. Its scripts and styles are in `assets/`."""

import hashlib
import html
import io
import json
import math
import os
import zlib
from base64 import b64encode
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from string import Template
from typing import Any
from urllib.parse import quote

from PIL import Image

from auricle.core.parallel import limit_blas_threads, map_in_threads
from auricle.core.progress import Progress
from auricle.report.clips import ENCODER_DELAY_SECONDS, ClipCollector, is_seekable
from auricle.report.spectrogram import Spectrogram, build_colormap, compute_frequency_ticks
from auricle.report.timeline import MAX_UNFILTERED_LANES, MIN_SCORE_PERCENT, ByteArray, Timeline, Track

ASSETS_DIRECTORY = Path(__file__).parent / "assets"
SCRIPT_NAMES = ("dom", "data", "time", "player", "chart", "gestures", "totals", "tables", "diary", "export", "main")
MAX_COLUMNS = 240_000  # About 5 MB of page, and one column per 120 ms of eight hours.
TILE_COLUMNS = 2048
TILE_THREADS = 2
MAX_PENDING_BLOCKS = 8
ZOOM_LEVEL_RATIO = 4  # Of the column counts of consecutive zoom levels.


def render_page(timeline: Timeline, output_directory: Path, progress: Progress | None) -> bytes:
    """Return the page, whose links to the recordings are relative to `output_directory`."""
    spectrogram = Spectrogram(timeline.audio_duration, MAX_COLUMNS)
    # Decoding, the spectrogram and MP3 encoding each have a thread.
    with limit_blas_threads(), ThreadPoolExecutor(1) as executor, ThreadPoolExecutor(1) as encoding_executor:
        collector = ClipCollector(timeline, encoding_executor)
        pending: deque[Future[None]] = deque()
        for track, seconds, block in timeline.iter_audio(progress):
            pending.append(executor.submit(spectrogram.add_block, track.audio_position + seconds, block))
            collector.add_block(track.audio_position + seconds, block)
            if len(pending) > MAX_PENDING_BLOCKS:
                pending.popleft().result()
        clips = collector.finish_clips()
        for future in pending:
            future.result()
    data = {
        **serialize_timeline(timeline, output_directory.resolve()),
        "zoomLevels": list(iter_zoom_levels(spectrogram)),
        "frequencyTicks": compute_frequency_ticks(),
        "encoderDelay": ENCODER_DELAY_SECONDS,
        "clips": [
            {"audioPosition": clip.audio_position, "duration": clip.duration, "mp3": encode_base64(clip.mp3)}
            for clip in clips
        ],
    }
    script = "\n".join(read_asset(f"{name}.js") for name in SCRIPT_NAMES)
    page = Template(read_asset("page.html")).substitute(
        title=html.escape(timeline.title),
        style=read_asset("page.css") + read_asset("print.css"),
        script=script,
        script_hash=encode_base64(hashlib.sha256(script.encode()).digest()),
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),  # A name cannot close the element.
    )
    return page.encode()


def serialize_timeline(timeline: Timeline, output_directory: Path) -> dict[str, Any]:
    lane_indices = {label: index for index, label in enumerate(timeline.thresholds)}
    colors = timeline.assign_colors()
    score_bytes = b"".join(track.score_percents.tobytes() for track in timeline.tracks)
    return {
        "duration": timeline.duration,
        "audioDuration": timeline.audio_duration,
        "lanes": [
            {"label": label, "threshold": threshold, "color": colors[label]}
            for label, threshold in timeline.thresholds.items()
        ],
        "tracks": [serialize_track(track, lane_indices, output_directory) for track in timeline.tracks],
        "utcOffsets": [{"time": time, "offset": offset} for time, offset in timeline.list_utc_offsets()],
        "maxUnfilteredLanes": MAX_UNFILTERED_LANES,
        "minScorePercent": MIN_SCORE_PERCENT,
        "scorePercents": encode_base64(zlib.compress(score_bytes, level=3)),
    }


def serialize_track(track: Track, lane_indices: dict[str, int], output_directory: Path) -> dict[str, Any]:
    levels = [math.nan] * len(track.events) if track.levels_dbfs is None else track.levels_dbfs
    return {
        "name": track.name,
        "url": build_relative_url(track.path, output_directory) if is_seekable(track) else None,
        "error": track.error and track.error.removeprefix(f"{track.path.absolute()}: "),
        "startTime": track.start_time and track.start_time.timestamp(),
        "position": track.position,
        "audioPosition": track.audio_position,
        "duration": track.duration,
        "frameSeconds": track.frame_seconds,
        "frameCount": track.score_percents.shape[1],
        "events": [
            [
                lane_indices[event.label],
                *(round(float(value), 3) for value in (event.onset, event.offset, event.score)),
                round(float(level), 1) if math.isfinite(level) else None,
            ]
            for event, level in zip(track.events, levels, strict=True)
        ],
    }


def build_relative_url(path: Path, directory: Path) -> str:
    """Return the URL of `path` relative to the resolved `directory`, so that the two can be moved together."""
    path = path.resolve()
    if path.anchor != directory.anchor:  # Windows has no relative path to another drive.
        return path.as_uri()
    return quote(os.fsencode(Path(os.path.relpath(path, directory)).as_posix()))


def iter_zoom_levels(spectrogram: Spectrogram) -> Iterator[dict[str, Any]]:
    """Yield tiled copies at decreasing resolution, so that the browser draws only a few tiles at any zoom."""
    pool_size, colormap = 1, build_colormap().tobytes()
    while True:
        indices = spectrogram.compute_color_indices(pool_size)
        tiles = [indices[:, start : start + TILE_COLUMNS] for start in range(0, indices.shape[1], TILE_COLUMNS)]
        yield {
            "columnSeconds": spectrogram.column_seconds * pool_size,
            "tileColumns": TILE_COLUMNS,
            "tiles": list(map_in_threads(partial(encode_tile, colormap=colormap), tiles, TILE_THREADS)),
        }
        if len(tiles) == 1:
            return
        pool_size *= ZOOM_LEVEL_RATIO


def encode_tile(color_indices: ByteArray, colormap: bytes) -> str:
    image, buffer = Image.fromarray(color_indices), io.BytesIO()
    image.putpalette(colormap)
    image.convert("RGB").save(buffer, "JPEG", quality=72, optimize=True)
    return encode_base64(buffer.getvalue())


def encode_base64(content: bytes) -> str:
    return b64encode(content).decode()


def read_asset(name: str) -> str:
    return (ASSETS_DIRECTORY / name).read_text(encoding="utf-8")
