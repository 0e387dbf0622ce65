"""Recognition of the tables that `detect` wrote, so that they are not mistaken for reference labels.

A DCASE table has no field for its origin, so the digest of its content is recorded in the cache directory. A copy is
recognised too; an edited table is not.
"""

from contextlib import suppress
from pathlib import Path

from auricle.core.files import compute_digest, compute_file_digest, get_cache_directory


def register_detection_table(content: bytes) -> None:
    if not content:  # Every empty label track has this digest.
        return
    marker_path = _get_marker_path(compute_digest(content))
    with suppress(OSError):  # The cache directory may be read-only.
        marker_path.parent.mkdir(parents=True, exist_ok=True)
        marker_path.touch()


def is_detection_table(path: Path) -> bool:
    """Return whether `path` is an unmodified event table from `detect`, run with the same cache directory."""
    return _get_marker_path(compute_file_digest(path)).exists()


def _get_marker_path(digest: str) -> Path:
    return get_cache_directory() / "detections" / digest
