"""A digest of a data directory, with which a resumed run verifies that its data is unchanged."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from auricle.audio import find_audio
from auricle.core.errors import InputError
from auricle.core.files import compute_file_digest
from auricle.data.bank import find_bank, find_bank_audio
from auricle.data.desed import find_desed_subsets
from auricle.data.manifest import find_manifest
from auricle.data.subsets import check_data_directory
from auricle.data.tables import get_label_type
from auricle.formats.provenance import is_detection_table
from auricle.formats.readers import find_tables

BLOCK_COUNT, BLOCK_BYTES = 8, 2048  # Read from each audio file, because hashing a whole corpus takes minutes.


def compute_data_fingerprint(directory: Path) -> str:
    """Hash the relative names and contents of the audio and labels. Location and timestamps are ignored."""
    check_data_directory(directory)
    digest = hashlib.sha256()
    for item in _iterate_fingerprint_inputs(directory):
        digest.update(ascii(item).encode())
    return digest.hexdigest()


def _iterate_fingerprint_inputs(directory: Path) -> Iterator[object]:
    if subsets := find_desed_subsets(directory):
        for subset in (subset for subset in subsets if subset.purpose != "test"):
            for entry in subset.entries:
                events = [(event.label, float(event.onset), float(event.offset), event.score) for event in entry.events]
                yield subset.name, entry.name, events, sorted(entry.tags), entry.path and _hash_audio(entry.path)
    elif bank_root := find_bank(directory.resolve()):
        yield from ((role, name, _hash_audio(path)) for role, name, path in find_bank_audio(bank_root))
        if manifest_path := find_manifest(bank_root):
            yield compute_file_digest(manifest_path)
    else:
        yield from ((name, _hash_audio(path)) for name, path in find_audio(directory).items())
        with suppress(InputError):  # Separators train on directories without tables.
            for path in find_tables(directory):
                if get_label_type(path) and path.stat().st_size and not is_detection_table(path):
                    yield path.relative_to(directory).as_posix(), compute_file_digest(path)


def _hash_audio(path: Path) -> str:
    digest = hashlib.sha256()
    with suppress(OSError), path.open("rb") as file:  # Training skips an unreadable file too.
        size = path.stat().st_size
        digest.update(str(size).encode())
        for index in range(BLOCK_COUNT):
            file.seek(index * size // BLOCK_COUNT)
            digest.update(file.read(BLOCK_BYTES))
    return digest.hexdigest()
