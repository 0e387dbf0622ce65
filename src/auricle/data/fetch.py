"""Downloads of DESED and FUSS from Zenodo, resumable, and verified against Zenodo's checksums."""

import filecmp
import hashlib
import logging
import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import requests
from pydantic import AliasChoices, BaseModel, Field, ValidationError

from auricle.core.errors import InputError, create_unknown_choice_error
from auricle.core.progress import Progress
from auricle.data.unpack import unpack_archive

ZENODO = "https://zenodo.org"
MAX_DOWNLOAD_BYTES = 50 * 10**9
TIMEOUT_SECONDS = 60
MAX_STALLED_ATTEMPTS = 3
BLOCK_BYTES = 2**16

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Download:
    """A file of a Zenodo record, and the subdirectory into which it is unpacked or moved."""

    record: int
    name: str
    subdirectory: str = ""


_LABEL_FILES = (
    Download(4639776, "audioset_metadata.tar.gz"),
    Download(6444477, "audioset_strong.tsv", "metadata/train"),
)
_EVALUATION_FILES = (Download(4560759, "DESED_public_eval.tar.gz"),)
_SYNTHETIC_FILES = (Download(6026841, "dcase_synth.zip"),)
DATA_SETS = {
    "desed": _LABEL_FILES + _EVALUATION_FILES + _SYNTHETIC_FILES,
    "desed-labels": _LABEL_FILES,
    "desed-eval": _EVALUATION_FILES,
    "desed-synthetic": _SYNTHETIC_FILES,
    "desed-soundbank": (Download(4307908, "DESED_synth_soundbank.tar.gz", "soundbank"),),
    "fuss": (Download(3743844, "FUSS_ssdata.tar.gz"),),
    "fuss-reverb": (Download(3743844, "FUSS_ssdata_reverb.tar.gz"),),
}


class _FileMetadata(BaseModel):
    """One file of a record. Zenodo's API has used both sets of keys."""

    name: str = Field(validation_alias=AliasChoices("key", "filename"))
    size: int = Field(validation_alias=AliasChoices("size", "filesize"))
    checksum: str


class _Record(BaseModel):
    files: list[_FileMetadata]


def fetch(
    names: Iterable[str],
    folder: str | os.PathLike[str],
    server: str = ZENODO,
    progress: Progress | None = None,
) -> None:
    """Download and unpack the named `DATA_SETS`. A repeated call resumes an interrupted one."""
    directory, server = Path(folder), server.rstrip("/")
    downloads: dict[Download, None] = {}
    for name in names:
        if name not in DATA_SETS:
            raise create_unknown_choice_error("data set", name, DATA_SETS)
        downloads |= dict.fromkeys(DATA_SETS[name])
    for download in downloads:
        path = directory / ".downloads" / download.name
        marker_path = path.with_name(f"{path.name}.done")
        if marker_path.exists():
            logger.info("%s is already installed.", download.name)
            continue
        try:
            metadata = _fetch_metadata(download, server)
            _download_file(f"{server}/records/{download.record}/files/{download.name}", metadata, path, progress)
        except requests.RequestException as error:
            cause = type(error).__name__ if error.response is None else f"HTTP {error.response.status_code}"
            raise InputError(f"{download.name}: the download failed ({cause}). Run it again to resume.") from error
        _verify_checksum(path, metadata)
        _install_file(path, directory / download.subdirectory)
        marker_path.touch()
        path.unlink(missing_ok=True)
    if _LABEL_FILES[0] in downloads:
        logger.warning(
            "DESED's real training and validation audio is on YouTube. To download the remaining clips, "
            "`pip install desed` and call desed.download_audioset_data(%r).",
            str(directory),
        )


def _fetch_metadata(download: Download, server: str) -> _FileMetadata:
    response = requests.get(f"{server}/api/records/{download.record}", timeout=TIMEOUT_SECONDS)
    response.raise_for_status()
    with suppress(ValidationError):
        for metadata in _Record.model_validate_json(response.content).files:
            if metadata.name == download.name:
                return metadata
    raise InputError(f"{download.name}: record {download.record} on the server does not list this file.")


def _download_file(url: str, metadata: _FileMetadata, path: Path, progress: Progress | None) -> None:
    if metadata.size > MAX_DOWNLOAD_BYTES:
        raise InputError(
            f"{path.name}: {metadata.size / 1e9:.0f} GB exceeds the limit of {MAX_DOWNLOAD_BYTES / 1e9:.0f} GB."
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    required_bytes = 2 * metadata.size - path.stat().st_size  # The archive and its unpacked contents.
    if required_bytes > shutil.disk_usage(path.parent).free:
        raise InputError(
            f"{path.name}: it needs at least {required_bytes / 1e9:.1f} GB of free space in {path.parent}."
        )
    logger.info("Downloading %s (%.1f MB).", path.name, metadata.size / 1e6)
    max_size, stalled_count = path.stat().st_size, 0
    while path.stat().st_size < metadata.size and stalled_count < MAX_STALLED_ATTEMPTS:
        with suppress(requests.ConnectionError, requests.Timeout, requests.exceptions.ChunkedEncodingError):
            _resume_download(url, path, metadata.size, progress)
        size = path.stat().st_size
        max_size, stalled_count = (size, 0) if size > max_size else (max_size, stalled_count + 1)
    if path.stat().st_size < metadata.size:
        raise InputError(f"{path.name}: the download stalled {MAX_STALLED_ATTEMPTS} times. Run it again to resume.")


def _resume_download(url: str, path: Path, size: int, progress: Progress | None) -> None:
    headers = {"Range": f"bytes={path.stat().st_size}-", "Accept-Encoding": "identity"}
    with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response:
        response.raise_for_status()
        with path.open("ab" if response.status_code == requests.codes.partial_content else "wb") as output:
            for block in response.iter_content(BLOCK_BYTES):
                output.write(block)
                if output.tell() > size:
                    return  # Larger than the published size, so verification fails.
                if progress:
                    progress(output.tell(), size)


def _verify_checksum(path: Path, metadata: _FileMetadata) -> None:
    with path.open("rb") as content:
        checksum = hashlib.file_digest(content, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
    if checksum != metadata.checksum.removeprefix("md5:"):
        path.unlink()
        raise InputError(f"{path.name}: the download does not match its checksum, and was deleted. Run it again.")


def _install_file(path: Path, directory: Path) -> None:
    if path.suffix != ".tsv":
        logger.info("Unpacking %s.", path.name)
        unpack_archive(path, directory)
    elif not (directory / path.name).exists():
        directory.mkdir(parents=True, exist_ok=True)
        shutil.move(path, directory / path.name)
    elif not filecmp.cmp(path, directory / path.name, shallow=False):
        logger.warning("%s differs from the download, and is kept.", directory / path.name)
