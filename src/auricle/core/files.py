"""Atomic writes, file digests and the cache directory."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

import xxhash

HASH_FUNCTION = xxhash.xxh3_128  # Digests only detect changes, and SHA-256 would take a tenth of a separation.


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which atomically replaces `path` if the block succeeds and is deleted otherwise."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid4().hex}.partial")
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def compute_digest(content: bytes) -> str:
    return HASH_FUNCTION(content).hexdigest()


def compute_file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, HASH_FUNCTION).hexdigest()


def get_cache_directory() -> Path:
    """Return the directory for downloads, decoded training audio and records of outputs."""
    from platformdirs import user_cache_path

    return Path(os.environ.get("AURICLE_CACHE") or user_cache_path("auricle"))
