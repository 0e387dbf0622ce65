"""Real servers on loopback: audio over HTTP and RTSP, and Mosquitto."""

import base64
import getpass
import io
import shutil
import socket
import socketserver
import struct
import subprocess
import threading
import time
from contextlib import suppress

import numpy as np
import soundfile
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

HOST = "127.0.0.1"
MOSQUITTO = shutil.which("mosquitto") or shutil.which("mosquitto", path="/usr/sbin:/usr/local/sbin")


def wait_until(condition, timeout=30):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was not met within {timeout} s"
        time.sleep(0.02)
    return result


def find_free_port():
    with socket.create_server((HOST, 0)) as server:
        return server.getsockname()[1]


def encode_pcm(audio, order="<"):
    return (np.asarray(audio) * 32767).astype(f"{order}i2").tobytes()


def create_wav_header(rate=16000, channels=1, length=0xFFFFFFFF):
    layout = struct.pack("<IHHIIHH", 16, 1, channels, rate, 2 * rate * channels, 2 * channels, 16)
    return b"RIFF" + struct.pack("<I", length) + b"WAVEfmt " + layout + b"data" + struct.pack("<I", length)


def encode_audio(audio, format, subtype=None):
    file = io.BytesIO()
    soundfile.write(file, audio, 16000, subtype, format=format)
    return file.getvalue()


class AudioServer(socketserver.ThreadingTCPServer):
    """Passes the nth `Connection` to the nth handler, and any later one to the last handler."""

    def __init__(self, handlers, login=None, tls=None):
        super().__init__((HOST, 0), Connection)
        self.handlers, self.login, self.tls = handlers, login, tls
        self.address = f"{HOST}:{self.server_address[1]}"
        self.connection_count = 0
        self.closing_event = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.02,)).start()

    def finish_request(self, request, address):
        with suppress(OSError), self.tls.wrap_socket(request, server_side=True) if self.tls else request as stream:
            super().finish_request(stream, address)

    def close(self):
        self.closing_event.set()
        self.shutdown()
        self.server_close()


class Connection(socketserver.StreamRequestHandler):
    def handle(self):
        handlers, self.server.connection_count = self.server.handlers, self.server.connection_count + 1
        handlers[min(self.server.connection_count, len(handlers)) - 1](self)

    def read_request(self):
        method, _, target = self.rfile.readline().decode().partition(" ")
        self.path = target.partition(" ")[0]
        lines = iter(lambda: self.rfile.readline().decode().strip(), "")
        return method, {name.lower(): value for name, _, value in (line.partition(": ") for line in lines)}

    def is_authorized(self, headers):
        login = self.server.login
        return not login or headers.get("authorization") == f"Basic {base64.b64encode(login.encode()).decode()}"

    def send_response(self, first_line, *headers, body=b""):
        self.wfile.write("\r\n".join([first_line, *headers, "", ""]).encode() + body)


AUTHENTICATE_HEADER = 'WWW-Authenticate: Basic realm="test"'


def close_connection(connection):
    pass


def stall_connection(connection):
    connection.server.closing_event.wait()


def create_http_handler(body, after=stall_connection, status="200 OK", with_length=False):
    def handler(connection):
        if not connection.is_authorized(connection.read_request()[1]):
            return connection.send_response("HTTP/1.0 401 Unauthorized", AUTHENTICATE_HEADER)
        connection.send_response(f"HTTP/1.0 {status}", *[f"Content-Length: {len(body)}"] * with_length, body=body)
        return after(connection)

    return handler


def create_http_wav_handler(audio, after=stall_connection):
    return create_http_handler(create_wav_header() + encode_pcm(audio), after)


def create_directory_handler(directory):
    def handler(connection):
        connection.read_request()
        body = (directory / connection.path.lstrip("/")).read_bytes()
        connection.send_response("HTTP/1.0 200 OK", f"Content-Length: {len(body)}", body=body)

    return handler


def create_rtsp_handler(audio, after=stall_connection):
    """A camera that sends 16-bit PCM in RTP packets over the control connection."""
    media = b"v=0\r\ns=camera\r\nt=0 0\r\nm=audio 0 RTP/AVP 96\r\na=rtpmap:96 L16/16000/1\r\na=control:sound\r\n"
    responses = {
        "DESCRIBE": (["Content-Type: application/sdp", f"Content-Length: {len(media)}"], media),
        "SETUP": (["Transport: RTP/AVP/TCP;unicast;interleaved=0-1", "Session: 1"], b""),
    }

    def handler(connection):
        is_playing = False
        while not is_playing:
            method, headers = connection.read_request()
            if not method:
                return
            sequence = f"CSeq: {headers['cseq']}"
            if connection.is_authorized(headers):
                details, body = responses.get(method, ([], b""))
                connection.send_response("RTSP/1.0 200 OK", sequence, *details, body=body)
                is_playing = method == "PLAY"
            else:
                connection.send_response("RTSP/1.0 401 Unauthorized", sequence, AUTHENTICATE_HEADER)
        for index, start in enumerate(range(0, len(audio), 320)):
            packet = struct.pack(">BBHII", 0x80, 96, index, start, 1) + encode_pcm(audio[start : start + 320], ">")
            connection.wfile.write(struct.pack(">cBH", b"$", 0, len(packet)) + packet)
        after(connection)

    return handler


class Broker:
    """Mosquitto, without persistence."""

    def __init__(self, directory, login=None, certificate=None):
        self.port, self._config = find_free_port(), directory / "mosquitto.conf"
        self.address = f"{HOST}:{self.port}"
        lines = [
            f"user {getpass.getuser()}",
            f"listener {self.port} {HOST}",
            f"allow_anonymous {str(not login).lower()}",
        ]
        if login:
            subprocess.run(["mosquitto_passwd", "-c", "-b", directory / "passwords", *login], check=True)
            lines.append(f"password_file {directory / 'passwords'}")
        if certificate:
            lines += [f"certfile {certificate}", f"keyfile {certificate.with_suffix('.key')}"]
        self._config.write_text("\n".join(lines) + "\n")
        self._subscribers = []
        self.start()

    def start(self):
        self._process = subprocess.Popen([MOSQUITTO, "-c", self._config], stderr=subprocess.DEVNULL)
        wait_until(self._is_listening)

    def stop(self):
        while self._subscribers:
            self._subscribers.pop().close()
        self._process.kill()
        self._process.wait()

    def subscribe_all(self):
        self._subscribers.append(Subscriber(self.port))
        return self._subscribers[-1]

    def _is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0


class Subscriber:
    """Subscribes to all topics. Retained messages have arrived when the constructor returns."""

    def __init__(self, port):
        self.messages = []
        self.client = Client(CallbackAPIVersion.VERSION2)
        self.client.on_message = lambda _, __, message: self.messages.append(
            (message.topic, message.payload.decode("latin-1"))
        )
        self.client.connect(HOST, port)
        self.client.subscribe("#")
        self.client.loop_start()
        self.client.publish("ready", "yes")
        wait_until(lambda: "ready" in self.latest_payloads)

    @property
    def latest_payloads(self):
        return dict(self.messages)

    def get_payloads(self, topic):
        return [payload for message_topic, payload in self.messages if message_topic == topic]

    def close(self):
        self.client.disconnect()
        self.client.loop_stop()
