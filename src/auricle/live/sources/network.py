"""Cameras and other network streams, through FFmpeg."""

import errno
import io
import ssl
import time
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import av
from av.container import InputContainer

from auricle.audio.ffmpeg import FrameConverter
from auricle.audio.track_selection import TrackSelector
from auricle.core.errors import InputError
from auricle.live.address import Address
from auricle.live.sources.base import BLOCK_SECONDS, NO_AUDIO_REASON, AudioBlock, Blocks, DropoutError, Source

SCHEMES = ("rtsp", "rtsps", "http", "https", "rtmp")
FFMPEG_OPTIONS = {
    "ignore_length": "1",  # A recorder cannot know the length, and WAV cannot state more than 4 GiB.
    "analyzeduration": "300000",  # Microseconds of probing before the first audio is returned.
    "rtsp_flags": "prefer_tcp",
    "allowed_media_types": "audio",  # A camera then sends no video.
    "tls_verify": "1",
}
MIN_HLS_TIMEOUT_SECONDS = 30.0  # Audio arrives once per segment, typically every 2 to 10 s.
MAX_SEGMENT_BYTES = 2**28
DISCONNECT_REASON = "it closed the connection"
CERTIFICATE_REASON = "its certificate is not trusted (see --ca-file)"


class NetworkStream(Source):
    """A file that is served with its length, or a finished HLS playlist, is a recording. Anything else is live."""

    def __init__(self, address: Address, timeout: float, ca_file: str | Path | None) -> None:
        self.name, self.is_live = str(address), True
        self._is_playlist = ".m3u" in address.path.lower()
        self.min_timeout = MIN_HLS_TIMEOUT_SECONDS if self._is_playlist else 0.0
        self._address, self._timeout, self._ca_file = address, max(timeout, self.min_timeout), ca_file

    def read_blocks(self) -> Blocks:
        is_open = False
        try:
            with self._open_container() as container:
                length = container.duration if container.format.name == "hls" else container.size
                is_open, self.is_recording = True, (length or 0) > 0
                self.is_live = not self.is_recording
                yield from _convert_frames(_decode_frames(container, self.name, self._timeout))
        except av.FFmpegError as error:
            self.is_live = True
            raise self._convert_error(error, is_open) from None  # The original message contains the password.
        if self.is_live:
            raise DropoutError(DISCONNECT_REASON)

    def _open_container(self) -> InputContainer:
        options = dict(FFMPEG_OPTIONS)
        if ca_file := self._ca_file or ssl.get_default_verify_paths().cafile:
            options["ca_file"] = str(ca_file)
        # FFmpeg does not apply `ca_file` to the segments of a playlist, so those are downloaded for it.
        needs_custom_io = self._ca_file and self._address.scheme == "https" and self._is_playlist
        if needs_custom_io:
            options |= {"http_persistent": "0", "http_multiple": "0"}
        return av.open(
            self._address.secret_url,
            container_options=options,
            timeout=(2 * self._timeout, self._timeout),
            io_open=self._download_hls_file if needs_custom_io else None,
        )

    def _download_hls_file(self, url: str, _flags: int, _options: dict[str, str]) -> io.BytesIO:
        import requests
        import urllib3

        try:
            with requests.get(url, verify=str(self._ca_file), timeout=self._timeout, stream=True) as response:
                if response.status_code in (401, 403):
                    raise InputError(self._address.describe_login_failure())
                if not response.ok:
                    error_type = DropoutError if response.status_code >= 500 else InputError
                    raise error_type(f"it returned HTTP status {response.status_code}")
                return io.BytesIO(response.raw.read(MAX_SEGMENT_BYTES, decode_content=True))
        except requests.exceptions.SSLError:  # The original messages contain the path, which may be secret.
            raise InputError(CERTIFICATE_REASON) from None
        except (OSError, urllib3.exceptions.HTTPError):
            raise InputError("a playlist or segment cannot be downloaded") from None

    def _convert_error(self, error: av.FFmpegError, is_open: bool) -> InputError:
        match error:
            case av.error.HTTPUnauthorizedError() | av.error.HTTPForbiddenError():
                return InputError(self._address.describe_login_failure())
            case av.error.ExitError() | TimeoutError():
                return DropoutError(NO_AUDIO_REASON)
            case EOFError() | ConnectionResetError() | BrokenPipeError():
                return DropoutError(DISCONNECT_REASON)
            case av.error.InvalidDataError():
                return DropoutError("it sends nothing that can be decoded")
            case av.error.HTTPServerError():
                return DropoutError(str(error.strerror))
            case OSError(errno=errno.EIO) if is_open:
                return DropoutError(DISCONNECT_REASON)
            case OSError(errno=errno.EIO) if self._address.scheme.endswith("s"):  # FFmpeg has one code for both.
                return InputError(f"its host name is unknown, or {CERTIFICATE_REASON}")
            case OSError(errno=errno.EIO):
                return InputError("its host name is unknown")
        return InputError(str(error.strerror))


def _convert_frames(frames: Iterator[av.AudioFrame]) -> Blocks:
    if (first_frame := next(frames, None)) is None:
        raise DropoutError(NO_AUDIO_REASON)
    converter = FrameConverter(first_frame, round(BLOCK_SECONDS * first_frame.sample_rate))
    for frame in chain([first_frame], frames):
        yield from (AudioBlock(samples, converter.sample_rate) for samples in converter.push(frame))
    yield from (AudioBlock(samples, converter.sample_rate) for samples in converter.flush())


def _decode_frames(container: InputContainer, name: str, timeout: float) -> Iterator[av.AudioFrame]:
    """`timeout` applies to audio. FFmpeg's own timeout is reset by any data, such as video without audio."""
    selector, deadline = TrackSelector(container, name), time.monotonic() + timeout
    for packet in container.demux():
        if packet.stream is None:
            continue
        try:
            frames = packet.decode() if selector.is_candidate(packet.stream) else []
        except av.FFmpegError:  # One corrupt packet.
            frames = []
        for frame in frames:
            if isinstance(frame, av.AudioFrame):
                yield from selector.push(packet.stream, frame)
                deadline = time.monotonic() + timeout
        if time.monotonic() > deadline:
            raise DropoutError(NO_AUDIO_REASON)
    yield from selector.flush()
