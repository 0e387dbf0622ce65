"""Detection of files whose header states the wrong audio length, which libsndfile would silently truncate."""

import os
import re
from dataclasses import dataclass
from enum import Enum, auto
from typing import BinaryIO, Literal

MIN_PLACEHOLDER_SIZE = 0x7FFF_0000  # Programs that write WAV to a pipe state a data size above this.
SIZE_TOLERANCE_BYTES = 4096  # Some recorders include the header in the data size.
MAX_HEADER_BYTES = 2**24
MAX_HEADER_CHUNKS = 1000
MAX_OGG_PAGE_BYTES = 65_307
WAV_SIGNATURES = (b"RIFF", b"RIFX", b"RF64")
CHUNK_ID = re.compile(rb"\w[\w ]{3}")
TAG_SIGNATURES = (b"ID3", b"TAG", b"APET")


class LengthStatus(Enum):
    """The actual audio length relative to the length in the header."""

    AS_STATED = auto()
    SHORTER = auto()  # The file is truncated.
    LONGER = auto()  # The file was piped, concatenated, not finalised, or exceeds the 4 GiB limit of WAV.


@dataclass(frozen=True)
class WavHeader:
    """The bytes before the first sample of a WAV file, and the fields that libsndfile does not expose."""

    content: bytes
    byte_order: Literal["little", "big"]
    riff_size: int
    data_size: int
    sample_bytes: int
    is_24_in_32: bool  # The layout of `arecord -f S24_LE`.
    chunks: dict[bytes, bytes]


def read_wav_header(file: BinaryIO) -> WavHeader | None:
    """Read up to the first sample without seeking. Return None if `file` has no valid RIFF, RIFX or RF64 header."""
    content = bytearray(file.read(12))
    if not content.startswith(WAV_SIGNATURES) or content[8:] != b"WAVE":
        return None
    byte_order: Literal["little", "big"] = "big" if content.startswith(b"RIFX") else "little"

    def parse_integer(data: bytes | bytearray, offset: int, size: int) -> int:
        return int.from_bytes(data[offset : offset + size], byte_order)

    chunks: dict[bytes, bytes] = {}
    for _ in range(MAX_HEADER_CHUNKS):
        content += (chunk_header := file.read(8))
        chunk_id, size = chunk_header[:4], parse_integer(chunk_header, 4, 4)
        if chunk_id == b"data" and len(chunk_header) == 8:
            sizes, layout = (parse_integer(content, 4, 4), size), chunks.get(b"fmt ", b"")
            if ds64 := chunks.get(b"ds64"):
                sizes = parse_integer(ds64, 0, 8), parse_integer(ds64, 8, 8)
            sample_bytes = parse_integer(layout, 12, 2) // max(parse_integer(layout, 2, 2), 1)
            is_24_in_32 = sample_bytes == 4 and parse_integer(layout, 14, 2) == 24
            return WavHeader(bytes(content), byte_order, *sizes, sample_bytes, is_24_in_32, chunks)
        if not CHUNK_ID.fullmatch(chunk_id) or len(content) + size > MAX_HEADER_BYTES:
            break
        chunks[chunk_id] = file.read(size + size % 2)
        content += chunks[chunk_id]
    return None


def get_length_status(file: BinaryIO, wav_header: WavHeader | None) -> LengthStatus:
    file_size = os.fstat(file.fileno()).st_size
    if wav_header is not None:
        return _get_wav_length_status(file, file_size, wav_header)
    file.seek(0)
    first_page = file.read(18)
    if first_page.startswith(b"OggS"):
        file.seek(max(file_size - MAX_OGG_PAGE_BYTES, 0))
        last_serial_number = file.read().rpartition(b"OggS")[2][10:14]
        if last_serial_number != first_page[14:18]:
            return LengthStatus.LONGER
    return LengthStatus.AS_STATED


def _get_wav_length_status(file: BinaryIO, file_size: int, header: WavHeader) -> LengthStatus:
    def is_metadata(offset: int) -> bool:
        file.seek(offset)
        chunk_id, size = file.read(4), int.from_bytes(file.read(4), header.byte_order)
        is_chunk = CHUNK_ID.fullmatch(chunk_id) and chunk_id not in WAV_SIGNATURES and offset + size <= file_size
        return bool(is_chunk) or chunk_id.startswith(TAG_SIGNATURES)

    data_end = len(header.content) + header.data_size
    padded_end = data_end + header.data_size % 2
    if data_end > file_size + SIZE_TOLERANCE_BYTES:
        return LengthStatus.SHORTER if header.data_size < MIN_PLACEHOLDER_SIZE else LengthStatus.AS_STATED
    if padded_end + 8 <= file_size and not is_metadata(padded_end) and not is_metadata(data_end):
        return LengthStatus.LONGER
    return LengthStatus.AS_STATED
