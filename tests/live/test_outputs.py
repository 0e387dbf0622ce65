import threading
from types import SimpleNamespace

import pytest
import soundfile
from live.servers import wait_until
from tone_model import generate_tones

from auricle.live.listener import Listener
from auricle.live.messages import Announcement, Reading
from auricle.live.outputs import worker
from auricle.live.outputs.dispatcher import Dispatcher
from auricle.live.outputs.worker import QueueWorker
from auricle.live.session import listen


class BlockedOutput:
    def __init__(self):
        self.messages, self.release_event = [], threading.Event()

    def send(self, message):
        self.messages.append(message)
        self.release_event.wait()


@pytest.fixture
def blocked_output():
    output = BlockedOutput()
    yield output
    output.release_event.set()


@pytest.fixture
def bark_path(tmp_path):
    soundfile.write(tmp_path / "barks.wav", generate_tones(8, ("Dog", 1, 2), ("Dog", 4, 5)), 16000)
    return tmp_path / "barks.wav"


def test_blocked_output_does_not_delay_detection_and_is_drained(detector, bark_path, blocked_output):
    announcements = listen(bark_path, Listener(detector), [blocked_output])
    received = [next(announcements) for _ in range(4)]
    assert len(blocked_output.messages) <= 1
    blocked_output.release_event.set()
    announcements.close()
    assert [message for message in blocked_output.messages if isinstance(message, Announcement)] == received


def test_failing_output_is_logged_once_and_affects_no_other(detector, bark_path, caplog):
    messages = []
    outputs = [SimpleNamespace(send=lambda _: 1 / 0), SimpleNamespace(send=messages.append)]
    announcements = list(listen(bark_path, Listener(detector), outputs))
    assert [message for message in messages if isinstance(message, Announcement)] == announcements
    assert (len(announcements), caplog.text.count("ZeroDivisionError")) == (4, 1)


def test_queued_readings_are_coalesced_with_maximum_level(blocked_output):
    dispatcher = Dispatcher([blocked_output], None)
    dispatcher.dispatch_messages([Reading(-90, {}, {})])
    wait_until(lambda: blocked_output.messages)
    dispatcher.dispatch_messages(Reading(-index, {"Dog": index / 100}, {}) for index in range(10, 51))
    blocked_output.release_event.set()
    dispatcher.close()
    assert blocked_output.messages[1:] == [Reading(-10, {"Dog": 0.5}, {})]


def test_full_queue_drops_and_counts_oldest_items(blocked_output, caplog):
    queue_worker = QueueWorker("output", blocked_output.send, capacity=3)
    for index in range(10):
        queue_worker.submit_item(index)
        wait_until(lambda: blocked_output.messages)
    blocked_output.release_event.set()
    queue_worker.close()
    assert blocked_output.messages == [0, 7, 8, 9]
    assert caplog.messages[1:] == ["output dropped 6 items in total."]


def test_backpressure_drops_nothing():
    items = []
    queue_worker = QueueWorker("output", items.append, capacity=2)
    for index in range(200):
        queue_worker.submit_item(index, threading.Event())
    queue_worker.close()
    assert items == list(range(200))


def test_close_abandons_hung_output(blocked_output, monkeypatch):
    monkeypatch.setattr(worker, "DRAIN_TIMEOUT_SECONDS", 0.05)
    queue_worker = QueueWorker("output", blocked_output.send, capacity=5)
    for index in range(3):
        queue_worker.submit_item(index)
    wait_until(lambda: blocked_output.messages)
    queue_worker.close()
    assert queue_worker.dropped_count == 2
