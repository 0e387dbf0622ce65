import time
from contextlib import ExitStack

import pytest
from live.servers import AudioServer
from serve_helpers import start_server

from auricle.serve.runners import base, directory


@pytest.fixture(autouse=True)
def shorten_delays(monkeypatch):
    monkeypatch.setattr(directory, "SETTLE_SECONDS", 0.1)
    monkeypatch.setattr(directory, "POLL_MS", 50)
    monkeypatch.setattr(base, "MIN_RETRY_SECONDS", 0.05)
    monkeypatch.setattr(base, "MAX_RETRY_SECONDS", 0.2)
    for name in ("http_proxy", "HTTP_PROXY", "AURICLE_TOKEN", "AURICLE_MQTT_PASSWORD", "AURICLE_STREAM_PASSWORD"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def exit_stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def open_server(tmp_path, tone_model):
    """Return a context manager for the service. All calls of a test share one data directory."""
    return lambda **config: start_server(tmp_path / "data", **{"model": tone_model} | config)


@pytest.fixture
def server(open_server):
    with open_server() as running_server:
        yield running_server


@pytest.fixture
def start_stream(exit_stack):
    """Return the URL of a new `AudioServer`."""

    def create_stream(*handlers, **options):
        stream = AudioServer(handlers, **options)
        exit_stack.callback(stream.close)
        return f"http://{stream.address}"

    return create_stream


@pytest.fixture
def berlin_time():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "Europe/Berlin")
        time.tzset()
        yield
    time.tzset()
