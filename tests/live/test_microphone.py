import sys
from types import SimpleNamespace

import numpy as np
import pytest
from live.servers import wait_until
from tone_model import generate_tones

from auricle.live.messages import Announcement, Status
from auricle.live.sources import microphone
from auricle.live.sources.microphone import microphones


class FakeSoundDevice:
    """Its microphones support only 48 kHz stereo, and stall after one bark."""

    class PortAudioError(Exception):
        pass

    def __init__(self):
        self.names, self.opened_names = ["Speakers", "Built-in Mic", "USB Mic"], []
        self.opened_numbers, self.overflow_index = [], None
        self.default = SimpleNamespace(device=(1, 0))
        self._terminate = self._initialize = lambda: None

    def query_devices(self):
        return [
            {"name": name, "default_samplerate": 48000.0, "max_input_channels": 2 * ("Mic" in name)}
            for name in self.names
        ]

    def InputStream(self, device, samplerate, channels, blocksize, callback):  # noqa: N802
        if (samplerate, channels) != (48000, 2):
            raise self.PortAudioError("Invalid sample rate")
        self.opened_names.append(self.names[device])
        self.opened_numbers.append(device)
        left = generate_tones(2, ("Dog", 1, 2), rate=48000)
        for index, block in enumerate(np.stack([left, -left], axis=1).reshape(-1, blocksize, 2)):
            callback(block, blocksize, None, SimpleNamespace(input_overflow=index == self.overflow_index))
        return memoryview(b"")  # Any context manager.


@pytest.fixture
def sounddevice(monkeypatch):
    monkeypatch.setitem(sys.modules, "sounddevice", FakeSoundDevice())
    return sys.modules["sounddevice"]


@pytest.mark.parametrize(("query", "name"), [(None, "Built-in Mic"), ("usb", "USB Mic"), ("2", "USB Mic")])
def test_microphone_is_opened_in_native_format(sounddevice, start_session, query, name):
    session = start_session(query, timeout=0.2)
    wait_until(lambda: "Dog end" in session.transitions)
    assert sounddevice.opened_names[0] == name
    assert session.get_messages(Announcement)[0].onset == pytest.approx(1, abs=0.05)


def test_microphone_is_reopened_under_new_number(sounddevice, start_session, caplog):
    session = start_session("2", timeout=0.2)
    wait_until(lambda: "online" in session.transitions)
    sounddevice.names = ["Speakers", "Webcam", "Built-in Mic"]
    wait_until(lambda: "no input device matches" in caplog.text)
    sounddevice.names = ["USB Mic", "Speakers", "Built-in Mic"]
    wait_until(lambda: session.transitions.count("online") > 1)
    assert set(sounddevice.opened_names) == {"USB Mic"}


def test_list_devices_prints_input_devices(sounddevice, cli):
    assert [device.number for device in microphones()] == [1, 2]
    assert cli("listen", "--list-devices").out.splitlines() == [
        "  1  Built-in Mic  (48000 Hz, 2 in, default)",
        "  2  USB Mic  (48000 Hz, 2 in)",
    ]


@pytest.mark.parametrize(
    ("names", "query", "expected_message"),
    [
        ([], [], "no input device is connected"),
        (["USB Mic"], ["Yeti"], "0 'USB Mic'"),
        (["Mic", "Mic"], ["Mic"], "ambiguous"),
        (["A Mic", "B Mic"], ["mic"], "ambiguous"),
    ],
)
def test_missing_or_ambiguous_microphone_exits_with_status_1(
    sounddevice, cli, tone_model, names, query, expected_message
):
    sounddevice.names = names
    result = cli("listen", *query, "--model", tone_model)
    assert (result.status, result.err.count("\n")) == (1, 1)
    assert expected_message in result.err


def test_microphone_is_reopened_under_new_card_number(sounddevice, start_session, caplog):
    sounddevice.names = ["Speakers", "Mic (hw:1,0)", "Mic (hw:2,0)"]
    session = start_session("1", timeout=0.2)
    wait_until(lambda: "online" in session.transitions)
    sounddevice.names = ["Speakers", "Mic (hw:2,0)"]
    wait_until(lambda: "no input device matches" in caplog.text)
    sounddevice.names = ["Speakers", "Mic (hw:2,0)", "Mic (hw:3,0)"]
    wait_until(lambda: sounddevice.opened_names[-1] == "Mic (hw:3,0)")
    assert "Mic (hw:2,0)" not in sounddevice.opened_names


def test_second_of_two_identical_microphones_is_reopened(sounddevice, start_session):
    sounddevice.names = ["Speakers", "Mic", "Mic"]
    start_session("2", timeout=0.2)
    wait_until(lambda: len(sounddevice.opened_numbers) > 1)
    assert set(sounddevice.opened_numbers) == {2}


def test_input_overflow_is_reported_as_gap(sounddevice, start_session, caplog):
    sounddevice.overflow_index = 3
    session = start_session(None, timeout=0.2)
    wait_until(lambda: "Dog end" in session.transitions)
    assert session.transitions[:3] == ["online", "offline", "online"]
    assert "overflowed" in session.get_messages(Status)[1].reason
    assert "overflowed" in caplog.text


def test_full_queue_is_reported_as_gap(sounddevice, start_session, monkeypatch):
    monkeypatch.setattr(microphone, "MAX_QUEUED_BLOCKS", 5)
    session = start_session(None, timeout=0.2)
    assert wait_until(lambda: any("overflowed" in str(status.reason) for status in session.get_messages(Status)))
