import ssl
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from live.servers import HOST, MOSQUITTO, AudioServer, Broker

import auricle
from auricle.live.listener import Listener
from auricle.live.messages import Announcement, Status
from auricle.live.session import listen


class Session:
    """`listen` in a thread, which records the messages to its outputs."""

    def __init__(self, source, listener, outputs, **options):
        self.messages, self._stop = [], threading.Event()
        self._pool = ThreadPoolExecutor(1)
        self._result = self._pool.submit(list, listen(source, listener, [*outputs, self], stop=self._stop, **options))

    def send(self, message):
        self.messages.append(message)

    def get_messages(self, message_type):
        if self._result.done():
            self._result.result()  # Raises what the thread raised.
        return [message for message in self.messages if isinstance(message, message_type)]

    @property
    def transitions(self):
        messages = self.get_messages(Announcement | Status)
        return [f"{getattr(message, 'label', '')} {message.state}".strip() for message in messages]

    def close(self):
        self._stop.set()
        self._pool.shutdown()


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in ("http_proxy", "AURICLE_MQTT_PASSWORD", "AURICLE_STREAM_PASSWORD"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def detector(tone_model):
    return auricle.load(tone_model)


@pytest.fixture
def add_cleanup():
    with ExitStack() as stack:
        yield stack.callback


@pytest.fixture
def start_server(add_cleanup):
    def create_server(*handlers, **options):
        server = AudioServer(handlers, **options)
        add_cleanup(server.close)
        return server

    return create_server


@pytest.fixture
def start_broker(add_cleanup, tmp_path):
    if not MOSQUITTO:
        pytest.skip("Mosquitto is not installed")

    def create_broker(**options):
        broker = Broker(tmp_path, **options)
        add_cleanup(broker.stop)
        return broker

    return create_broker


@pytest.fixture
def start_session(add_cleanup, detector):
    def create_session(source, *outputs, listener=None, timeout=0.5, **options):
        session = Session(source, listener or Listener(detector), outputs, timeout=timeout, **options)
        add_cleanup(session.close)
        return session

    return create_session


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    """A self-signed certificate for loopback, with its key in the same directory."""
    path = tmp_path_factory.mktemp("tls") / "server.crt"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    request += f" -subj /CN={HOST} -addext subjectAltName=IP:{HOST}"
    files = ["-out", path, "-keyout", path.with_suffix(".key")]
    subprocess.run(["openssl", *request.split(), *files], check=True, capture_output=True)
    return path


@pytest.fixture
def tls_context(certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, certificate.with_suffix(".key"))
    return context
