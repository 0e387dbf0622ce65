"""Creates the source that a user's SOURCE argument names."""

import math
import re
import sys
from pathlib import Path

from auricle.audio.discovery import AUDIO_SUFFIXES
from auricle.core.errors import UsageError
from auricle.live.address import Address
from auricle.live.sources.audio_file import AudioFile
from auricle.live.sources.base import Source
from auricle.live.sources.microphone import Microphone
from auricle.live.sources.wav_pipe import WavPipe

HOST_WITHOUT_SCHEME = re.compile(r"[\w.-]+\.\w+[:/]")


def create_source(name: str | Path | None, channel: int | None, timeout: float, ca_file: str | Path | None) -> Source:
    """`name` is a microphone's number or name, a URL, a file, "-" for standard input, or None for the default input."""
    if not 0 < timeout < math.inf:
        raise UsageError(f"timeout must be finite and > 0 seconds, got {timeout:g}.")
    if name is None or name == "":
        return Microphone(None, channel, timeout)
    name = str(name)
    if name == "-":
        if sys.stdin.isatty():
            raise UsageError("Standard input is a terminal. Pipe a WAV stream into it.")
        return WavPipe(sys.stdin.fileno())
    if "://" not in name and Path(name).is_file():
        return AudioFile(Path(name))
    if "://" in name or "@" in name:  # `parse_url` rejects a missing scheme without displaying the password.
        from auricle.live.sources.network import SCHEMES, NetworkStream

        return NetworkStream(Address.parse_url(name, SCHEMES, "AURICLE_STREAM_PASSWORD"), timeout, ca_file)
    if Path(name).is_dir() and not name.isdecimal():
        raise UsageError(f"{name} is a directory. Use `auricle detect` for a directory of recordings.")
    if Path(name).suffix.lower() in AUDIO_SUFFIXES or HOST_WITHOUT_SCHEME.match(name):
        raise UsageError("No file has that name. For a stream, begin the address with rtsp:// or http://.")
    return Microphone(name, channel, timeout)
