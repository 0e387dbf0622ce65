"""Audio input devices, through PortAudio."""

import re
from dataclasses import dataclass
from queue import Empty, Full, Queue
from typing import Any

from auricle.core.errors import InputError
from auricle.core.events import FloatArray
from auricle.live.sources.base import (
    BLOCK_SECONDS,
    MAX_QUEUED_BLOCKS,
    NO_AUDIO_REASON,
    AudioBlock,
    Blocks,
    DropoutError,
    Gap,
    Source,
)

# The parts of a name that change when a device is reconnected: "(hw:1,0)" on Linux, "(2- USB Mic)" on Windows.
CARD_NUMBER = re.compile(r"(?<=hw:)\d+|(?<=\()\d+- ")
OVERFLOW = Gap("its input buffer overflowed, so audio was lost")


@dataclass(frozen=True, slots=True)
class Device:
    number: int
    name: str
    sample_rate: int
    channel_count: int
    is_default: bool
    host_api: int = 0  # Windows lists each device once per host API.


def microphones() -> list[Device]:
    """Return the devices that can record."""
    sounddevice = _import_sounddevice()
    default_number = sounddevice.default.device[0]
    return [
        Device(
            number=number,
            name=info["name"],
            sample_rate=round(info["default_samplerate"]),
            channel_count=info["max_input_channels"],
            is_default=number == default_number,
            host_api=info.get("hostapi", 0),
        )
        for number, info in enumerate(sounddevice.query_devices())
        if info["max_input_channels"]
    ]


def rescan_devices() -> None:
    """Reinitialize PortAudio, which enumerates devices only then. This stops every open stream of the process."""
    sounddevice = _import_sounddevice()
    sounddevice._terminate()
    sounddevice._initialize()


class Microphone(Source):
    """The device that `query` selects by number or part of its name, or the default one, at its native sample rate."""

    is_live = True

    def __init__(self, query: str | None, channel: int | None, timeout: float) -> None:
        self.name = "the microphone" if query is None else f"the microphone {query!r}"
        self._query, self._timeout = query, timeout
        self._max_channel_count = max(channel or 0, 2)  # Sound servers report dozens of channels.
        self._needs_rescan = False
        self._previous_device: Device | None = None
        self._previous_devices: list[Device] = []

    def read_blocks(self) -> Blocks:
        sounddevice = _import_sounddevice()
        queue: Queue[tuple[FloatArray, bool]] = Queue(MAX_QUEUED_BLOCKS)
        has_overflowed = False

        def enqueue_samples(samples: FloatArray, _frame_count: int, _time: object, status: Any) -> None:
            nonlocal has_overflowed
            try:
                queue.put_nowait((samples.copy(), has_overflowed or bool(status and status.input_overflow)))
                has_overflowed = False
            except Full:
                has_overflowed = True

        try:
            if self._needs_rescan:
                rescan_devices()
            self._needs_rescan = True
            device = self._select_device(microphones())
            with sounddevice.InputStream(
                device=device.number,
                samplerate=device.sample_rate,
                channels=min(device.channel_count, self._max_channel_count),
                blocksize=round(BLOCK_SECONDS * device.sample_rate),
                callback=enqueue_samples,
            ):
                while True:
                    samples, follows_overflow = queue.get(timeout=self._timeout)
                    if follows_overflow:
                        yield OVERFLOW
                    yield AudioBlock(samples, device.sample_rate)
        except sounddevice.PortAudioError as error:
            raise InputError(str(error)) from None
        except Empty:
            raise DropoutError(OVERFLOW.reason if has_overflowed else NO_AUDIO_REASON) from None

    def _select_device(self, devices: list[Device]) -> Device:
        if self._query is None:
            matches = [device for device in devices if device.is_default]
        elif self._previous_device:
            matches = _match_previous_device(devices, self._previous_device, self._previous_devices)
        else:
            matches = _match_query(devices, self._query)
        if not devices:
            raise InputError("no input device is connected")
        if not matches:
            raise InputError(f"no input device matches. Choose from: {_format_devices(devices)}")
        if len(matches) > 1:
            raise InputError(f"the name is ambiguous. Choose a number from: {_format_devices(matches)}")
        self._previous_device, self._previous_devices = matches[0], devices
        return matches[0]


def _match_query(devices: list[Device], query: str) -> list[Device]:
    if query.isdecimal():
        return [device for device in devices if device.number == int(query)]
    matches = [device for device in devices if device.name == query]
    matches = matches or [device for device in devices if query.casefold() in device.name.casefold()]
    return [device for device in matches if device.name != matches[0].name or device.host_api == matches[0].host_api]


def _match_previous_device(devices: list[Device], previous: Device, previous_devices: list[Device]) -> list[Device]:
    """Find `previous` after a reconnect, which can change its number and its card number, but never another device."""

    def select_same_model(candidates: list[Device]) -> list[Device]:
        key = (previous.host_api, CARD_NUMBER.sub("", previous.name))
        return [device for device in candidates if (device.host_api, CARD_NUMBER.sub("", device.name)) == key]

    previous_matches = select_same_model(previous_devices)
    other_names = {device.name for device in previous_matches} - {previous.name}
    matches = [device for device in select_same_model(devices) if device.name not in other_names]
    duplicates = [device for device in previous_matches if device.name == previous.name]
    if len(duplicates) > 1:  # Only their order distinguishes them, so all must be present.
        return [matches[duplicates.index(previous)]] if len(matches) == len(duplicates) else []
    return [device for device in matches if device.name == previous.name] or matches


def _format_devices(devices: list[Device]) -> str:
    return ", ".join(f"{device.number} {device.name!r}" for device in devices)


def _import_sounddevice() -> Any:
    try:
        import sounddevice
    except OSError:
        raise InputError("microphones need the PortAudio library (on Debian: apt install libportaudio2)") from None
    return sounddevice
