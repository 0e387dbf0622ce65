import signal
import subprocess
import sys

import httpx
import pytest
from live.servers import create_http_wav_handler, wait_until
from tone_model import generate_tones

from auricle.serve.config import load_config
from auricle.serve.service import Service


def test_kill_loses_no_event_and_sigterm_exits_cleanly(tmp_path, tone_model, start_stream, exit_stack):
    url = start_stream(create_http_wav_handler(generate_tones(5, ("Dog", 1, 2))), create_http_wav_handler([0] * 16000))
    (tmp_path / "home.toml").write_text(f"model = '{tone_model}'\ndata = 'history'\n", "utf-8-sig")
    event_ids = []
    for stop_signal, status in (signal.SIGKILL, -signal.SIGKILL), (signal.SIGTERM, 0):
        command = [sys.executable, "-m", "auricle", "serve", tmp_path / "home.toml", "--port=0", f"--source=hall={url}"]
        process = exit_stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        exit_stack.callback(process.kill)
        login_url, _, token = process.stdout.readline().strip().partition("?token=")
        assert token == (tmp_path / "history/token").read_text()
        with httpx.Client(base_url=login_url.removesuffix("login"), trust_env=False, verify=False) as client:
            client.get("/login", params={"token": token})
            event_ids.append([event["id"] for event in wait_until(lambda: client.get("/api/events").json()["events"])])
        process.send_signal(stop_signal)
        assert process.wait(30) == status
    assert event_ids == [[1], [1]]


def test_default_source_is_microphone(tmp_path, tone_model):
    service = Service(load_config(data=tmp_path, model=tone_model))  # Not started, so nothing is opened.
    assert [(source.name, source.kind) for source in service.get_status().sources] == [("microphone", "microphone")]
    service.close()


def test_second_service_cannot_share_data_or_port(server, cli, tmp_path):
    source = f"--source=a={tmp_path}/absent"
    result = cli("serve", source, "--data", tmp_path / "data")
    assert result.status == 1 and "Another auricle serve" in result.err
    result = cli("serve", source, "--data", tmp_path / "other", "--port", server.url.rpartition(":")[2])
    assert result.status == 1 and "in use" in result.err


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("prot = 1", "Did you mean 'port'?"),
        ("port = ", "not valid TOML"),
        ("[sources.hall]\nclases = []", "Did you mean 'classes'?"),
        ("[sources.hall]\nactive_hours = '10pm-7am'", "sources.hall.active_hours: '10pm-7am' is not a range"),
        ("[sources.hall]\nsource = 'ftp://u:hunter2@camera'", "hall: The address must begin with"),
        ("[sources.hall]\nclasses = ['Dgo']", "hall: Unknown class 'Dgo'"),
        ("sources = {hall = './a', Hall = './b'}", "already in use"),
        ("hold_off = 30s", "in straight quotes"),
        ("[sources]\nhall = './a'\nport = 8000", "'port' is a top-level key"),
        ("[sources]\nhall = './a'\nhold_off = { Dog = '30s' }", "'hold_off' is a top-level key"),
        ('[sources.hall]\nsource = "D:\\recordings"', "sources.hall contains a control character"),
        ("[[sources]]\nname = 'hall'", "expected a table [sources]"),
        ("[[notifications]]\nurl = 'json://hunter2'", "Did you mean 'urls'?"),
        ("hold_off.Dog = 'soon'", "hold_off.Dog: 'soon' is not a duration"),
        ("threshold = 50", "threshold must be between 0 and 1"),
        ("mqtt.url = 'amqp://u:hunter2@broker'", "must begin with one of: mqtt://"),
        ("[[notifications]]\nurls = 'nothing://hunter2'", "Notification 1, URL 1: not an Apprise URL"),
        ("[[notifications]]\nurls = 'json://127.0.0.1'\nsources = 'attic'", "Unknown notification source 'attic'"),
    ],
)
def test_invalid_config_is_named_before_anything_starts(cli, tmp_path, tone_model, monkeypatch, text, expected):
    monkeypatch.setattr(Service, "start", lambda _: pytest.fail("the configuration was accepted"))
    (tmp_path / "home.toml").write_text(f"model = '{tone_model}'\ndata = 'history'\n{text}")
    result = cli("serve", tmp_path / "home.toml")
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1)
    assert expected in result.err and "hunter2" not in result.err


@pytest.mark.parametrize(
    ("text", "equivalent_text"),
    [
        ("min_level = { Dog = '-45 dB' }", "min_level.Dog = -45"),
        ("mqtt = 'mqtt://broker'", "[mqtt]\nurl = 'mqtt://broker'"),
        ("[notifications]\nurls = 'json://host'", "[[notifications]]\nurls = ['json://host']"),
        ("[sources.night]\nsource = 2", "sources.night.source = '2'"),
    ],
)
def test_equivalent_notations_give_same_config(tmp_path, text, equivalent_text):
    (tmp_path / "a.toml").write_text(text)
    (tmp_path / "b.toml").write_text(equivalent_text)
    assert load_config(tmp_path / "a.toml") == load_config(tmp_path / "b.toml")


def test_source_option_needs_name(cli):
    result = cli("serve", "--source", "rtsp://camera/stream?password=hunter2")
    assert result.status == 2 and "NAME=SOURCE" in result.err and "hunter2" not in result.err
