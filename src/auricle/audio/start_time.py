"""The clock time at which a recording starts, from its file name or its metadata.

A `timezone` of None is the system's. It applies to times that have no UTC offset, and to every result.
"""

import logging
import os
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from pathlib import Path

from auricle.audio.headers import read_wav_header
from auricle.audio.reading import read_duration
from auricle.audio.sndfile import open_sound_file
from auricle.audio.timestamps import parse_audiomoth_comment, parse_path_timestamp, parse_timestamp
from auricle.core.errors import InputError

BEXT_TIMESTAMP = slice(320, 338)  # OriginationDate and OriginationTime in the `bext` chunk of a BWF file.
MAX_REFERENCE_ERROR = timedelta(minutes=20)  # Less than half of a daylight saving shift of one hour.

logger = logging.getLogger(__name__)


def read_start_time(path: Path, timezone: tzinfo | None = None) -> datetime | None:
    """Return the timezone-aware start of the recording, or None if it is unknown or ambiguous.

    In order of precedence: a recorder's tag with a UTC offset, the file name, and the file's creation time in its
    BWF or container metadata. The last is reset by some editors.
    """
    recorder_time, creation_time = _read_metadata(path)
    start_time = recorder_time or parse_path_timestamp(path) or creation_time
    if start_time is None:
        return None
    if start_time.tzinfo is not None:
        return start_time.astimezone(timezone)
    first, second = (start_time.replace(tzinfo=timezone, fold=fold).timestamp() for fold in (0, 1))
    if first >= second:  # If greater, the time was skipped in spring: the recorder's clock has not changed yet.
        return datetime.fromtimestamp(first, UTC).astimezone(timezone)
    references = [creation_time.timestamp()] if creation_time and creation_time.tzinfo else []
    with suppress(OSError, InputError):
        references.append(path.stat().st_mtime - read_duration(path))
    for reference in references:
        for timestamp in (first, second):
            if abs(reference - timestamp) < MAX_REFERENCE_ERROR.total_seconds():
                return datetime.fromtimestamp(timestamp, UTC).astimezone(timezone)
    logger.warning("%s: the start time %s is ambiguous: it occurs twice as daylight saving ends.", path, start_time)
    return None


def compute_clock_time(start_time: datetime, offset_seconds: float, timezone: tzinfo | None = None) -> datetime:
    """Return the time `offset_seconds` after `start_time`, also across a daylight saving transition."""
    return (start_time.astimezone(UTC) + timedelta(seconds=offset_seconds)).astimezone(timezone)


def _read_metadata(path: Path) -> tuple[datetime | None, datetime | None]:
    """Return the recorder's start time with its UTC offset, and the creation time."""
    with suppress(OSError, InputError):  # Decoding reports the error, and the file name may still have the time.
        if not path.is_file():
            return None, None
        with path.open("rb") as file:
            wav_header = read_wav_header(file)
            if wav_header and wav_header.chunks.keys() == {b"fmt "}:
                file.seek(wav_header.data_size, os.SEEK_CUR)
                if not file.read(1):  # It has no tags. Opening it again would add a tenth to a short file's time.
                    return None, None
        is_sndfile_format = wav_header is not None or path.suffix.lower() == ".flac"
        if not is_sndfile_format or (sound_file := open_sound_file(path)) is None:
            return _read_container_metadata(path)
        with sound_file:
            bext = (wav_header.chunks.get(b"bext", b"") if wav_header else b"")[BEXT_TIMESTAMP].decode("latin-1")
            # BWF allows any separator inside the date and the time.
            creation_time = parse_timestamp(re.sub(r"\D", "", bext)) or parse_timestamp(sound_file.date)
            return parse_audiomoth_comment(sound_file.comment), creation_time
    return None, None


def _read_container_metadata(path: Path) -> tuple[datetime | None, datetime | None]:
    import av

    from auricle.audio.ffmpeg import open_container

    with open_container(path) as container:
        tags = {
            key.lower(): value for source in (*container.streams, container) for key, value in source.metadata.items()
        }
        duration = (container.duration or 0) / av.time_base
    recorder_time = parse_timestamp(tags.get("com.apple.quicktime.creationdate", ""))
    creation_time = parse_timestamp(tags.get("creation_time", "")) or parse_timestamp(tags.get("date", ""))
    if creation_time and "com.android.version" in tags:  # Android stores the time at which recording stopped.
        creation_time -= timedelta(seconds=duration)
    return recorder_time or parse_audiomoth_comment(tags.get("comment", "")), creation_time
