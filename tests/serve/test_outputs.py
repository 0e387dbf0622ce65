import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import soundfile
from live.servers import HOST, MOSQUITTO, Broker, create_http_wav_handler, wait_until
from tone_model import generate_tones

from auricle.serve import notifications


@pytest.fixture
def webhook(exit_stack):
    """A server for Apprise's json:// URLs, which fails its first `failure_count` requests."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.failure_count -= 1
            if server.failure_count < 0:
                server.messages.append((self.path, message["title"], message["message"]))
            self.send_response(200 if server.failure_count < 0 else 500)
            self.end_headers()

    server = HTTPServer((HOST, 0), Handler)
    server.messages, server.failure_count, server.url = [], 0, f"json://{HOST}:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=(0.02,)).start()
    exit_stack.callback(server.server_close)
    exit_stack.callback(server.shutdown)
    return server


def test_rules_select_by_class_source_hours_duration_and_cooldown(open_server, webhook, tmp_path):
    audio = generate_tones(12, ("Dog", 1, 2), ("Dog", 4, 7), ("Cat", 9, 10))
    soundfile.write(tmp_path / "20270301_221500.wav", audio, 16000)
    rules = {
        "/cooldown": {"classes": "dog"},
        "/each": {"classes": "dog", "cooldown": 0, "hours": "22-7"},
        "/long": {"min_duration": "2s"},
        "/day": {"hours": "7-22"},
        "/elsewhere": {"sources": "absent"},
        "/offline": {"offline_after": "1h"},
    }
    rules = [rule | {"urls": webhook.url + path} for path, rule in rules.items()]
    sources = {"hall": tmp_path / "20270301_221500.wav", "absent": tmp_path / "absent"}
    with open_server(sources=sources, notifications=rules):
        wait_until(lambda: len(webhook.messages) >= 4)
    assert sorted(path for path, *_ in webhook.messages) == ["/cooldown", "/each", "/each", "/long"]
    assert max(webhook.messages)[1] == "Dog: hall"
    assert max(webhook.messages)[2].startswith("Dog in hall for 3 s, from 2027-03-01 22:15:0")


def test_long_event_is_notified_before_it_ends(open_server, webhook, start_stream, monkeypatch):
    monkeypatch.setattr("auricle.serve.runners.live.READING_INTERVAL_SECONDS", 0)
    source = {"source": start_stream(create_http_wav_handler(generate_tones(9, ("Dog", 1, 9)))), "timeout": "1m"}
    rule = {"urls": webhook.url, "min_duration": 5, "cooldown": 0}
    with open_server(sources={"hall": source}, notifications=[rule]) as server:
        wait_until(lambda: webhook.messages)
        assert server.get_source("hall")["active_labels"] == ["Dog"]
    assert len(webhook.messages) == 1


def test_outage_and_recovery_are_notified_after_failed_delivery(open_server, webhook, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(notifications, "RETRY_DELAYS_SECONDS", [0])
    webhook.failure_count = 1
    rule = {"urls": f"{webhook.url}/secret-topic", "offline_after": "0.1s"}
    with open_server(sources={"yard": tmp_path / "disk"}, notifications=[rule]):
        wait_until(lambda: webhook.messages)
        (tmp_path / "disk").mkdir()
        wait_until(lambda: len(webhook.messages) == 2)
    assert [title for _, title, _ in webhook.messages] == ["yard is offline", "yard is online"]
    assert "delivery failed" in caplog.text and "secret-topic" not in caplog.text


@pytest.mark.skipif(not MOSQUITTO, reason="Mosquitto is not installed")
def test_every_source_is_published_although_broker_starts_late(open_server, start_stream, exit_stack, tmp_path):
    broker = Broker(tmp_path)
    exit_stack.callback(broker.stop)
    broker.stop()
    (tmp_path / "yard").mkdir()
    stream = {"source": start_stream(create_http_wav_handler(generate_tones(4, ("Dog", 1, 4)))), "timeout": "1m"}
    with open_server(sources={"hall": stream, "yard": tmp_path / "yard"}, mqtt={"url": broker.address}) as server:
        wait_until(lambda: server.get_json("/api/events")["events"])
        broker.start()
        subscriber = broker.subscribe_all()
        expected = {"auricle/hall/audio/Dog": "ON", "auricle/hall/source": "online", "auricle/yard/source": "online"}
        wait_until(lambda: subscriber.latest_payloads.items() >= expected.items())
        assert "homeassistant/binary_sensor/auricle-yard-Cat/config" in subscriber.latest_payloads
        soundfile.write(tmp_path / "yard/a.wav", generate_tones(3, ("Cat", 1, 2)), 16000)
        (event,) = wait_until(lambda: subscriber.get_payloads("auricle/yard/event"))
        assert json.loads(event)["event_type"] == "Cat"
    wait_until(lambda: subscriber.latest_payloads["auricle/hall/available"] == "offline")
    assert subscriber.latest_payloads["auricle/hall/audio/Dog"] == "OFF"
