"""HTML reports and plots."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from pathlib import Path

from auricle.core.errors import InputError, UsageError
from auricle.core.files import write_atomically
from auricle.core.outputs import PNG_FILE, FileKind, check_output_file, read_file_prefix
from auricle.core.progress import Progress
from auricle.report.recording import Recording
from auricle.report.timeline import build_timeline

__all__ = ["Recording", "check_report_path", "write_report"]

HTML_REPORT_FILE = FileKind("an auricle report", lambda path: " · auricle</title>".encode() in read_file_prefix(path))
FILE_KINDS = {".html": HTML_REPORT_FILE, ".htm": HTML_REPORT_FILE, ".png": PNG_FILE}


def check_report_path(path: Path, *, inputs: Iterable[Path] = (), overwrite: bool = False) -> None:
    """Raise `UsageError` unless a report may be written to `path`."""
    if path.suffix.lower() not in FILE_KINDS:
        raise UsageError(f"{path}: the suffix of a report must be .html or .png.")
    check_output_file(path, FILE_KINDS[path.suffix.lower()], inputs=inputs, overwrite=overwrite)


def write_report(
    path: Path | str,
    recordings: Iterable[Recording],
    thresholds: Mapping[str, float],
    *,
    start: datetime | None = None,
    channel: int | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> None:
    """Write an HTML page (`.html`) or an image (`.png`) of `recordings`.

    `start` is the clock time of the first recording, in local time if it has no time zone. With it, each recording
    without a `start_time` begins at the end of the previous one. A file of another kind at `path` is replaced only
    with `overwrite`.
    """
    path = Path(path)
    timeline = build_timeline(recordings, thresholds, start, channel)
    check_report_path(path, inputs=[track.path for track in timeline.tracks], overwrite=overwrite)
    if not timeline.audio_duration:
        raise InputError(f"{path}: the recordings contain no audio to report on.")
    if path.suffix.lower() == ".png":
        from auricle.report.image import render_image

        content = render_image(timeline, progress)
    else:
        from auricle.report.page import render_page

        content = render_page(timeline, path.parent, progress)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)
