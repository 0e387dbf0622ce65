import os
import shutil
import threading
from datetime import datetime, timedelta

import pytest
import soundfile
from live.servers import AudioServer, create_http_handler, create_http_wav_handler, encode_audio, wait_until
from tone_model import generate_tones

from auricle.serve.hours import get_local_now
from auricle.serve.runners import live

BARK = generate_tones(5, ("Dog", 1, 2))

# The first device disappears after one block, in every process that opens it.
FAKE_SOUNDDEVICE = """
import contextlib, threading, time, types, numpy
PortAudioError, default, generation = OSError, types.SimpleNamespace(device=(1, 0)), [0]
def _terminate(): generation[0] += 1
def _initialize(): pass
def query_devices():
    return [{"name": name, "default_samplerate": 16000, "max_input_channels": 1} for name in ("Loose", "Steady")]
@contextlib.contextmanager
def InputStream(device, blocksize, callback, **_):
    def deliver_blocks(start=generation[0]):
        while generation[0] == start:
            callback(numpy.random.rand(blocksize, 1).astype("f4") / 100, blocksize, None, None)
            time.sleep(0.1 if device else 60)
    threading.Thread(target=deliver_blocks, daemon=True).start()
    yield
"""


@pytest.fixture
def recorder(tmp_path):
    """Write a recording into a watched directory."""

    def write_recording(name, audio=BARK):
        (write_recording.path / name).parent.mkdir(exist_ok=True)
        soundfile.write(write_recording.path / name, audio, 16000)
        return write_recording.path / name

    write_recording.path = tmp_path / "recorder"
    write_recording.path.mkdir()
    return write_recording


def wait_for_files(server, count):
    wait_until(lambda: server.service.database.read_rows("SELECT count(*) FROM seen_files")[0][0] == count)


def test_source_that_fails_at_start_is_retried_and_stops_no_other(open_server, start_stream, caplog):
    is_ready = threading.Event()
    send_bark, refuse = create_http_wav_handler(BARK), create_http_handler(b"", lambda _: None, "404 Not Found")
    late_url = start_stream(lambda connection: (send_bark if is_ready.is_set() else refuse)(connection))
    sources = {"late": late_url.replace("//", "//user:hunter2@") + "/secret-path", "hall": start_stream(send_bark)}
    with open_server(sources=sources) as server:
        (event,) = wait_until(server.get_events)
        assert (event["source"], event["label"]) == ("hall", "Dog")
        assert abs(datetime.fromisoformat(event["start"]) - get_local_now()) < timedelta(seconds=60)
        wait_until(lambda: server.get_source("late")["state"] == "offline")
        replies = server.client.get("/api/status").text + server.client.get("/api/outages").text
        assert "404" in replies and not any(secret in replies + caplog.text for secret in ("hunter2", "secret-path"))
        is_ready.set()
        wait_until(lambda: server.get_events(source="late"))
        assert server.get_json("/api/outages", source="late")[1]["end"]
    with open_server(sources=sources) as server:
        reasons = [outage["reason"] for outage in server.get_json("/api/outages", source="hall")]
        assert reasons[-1] == "the service was not running"


def test_time_before_first_start_is_one_outage(open_server, start_stream):
    start_time = get_local_now()
    for _ in range(2):
        with open_server(sources={"hall": start_stream(create_http_wav_handler(BARK))}) as server:
            wait_until(server.get_events)
            (outage,) = server.get_json("/api/outages", end=(start_time - timedelta(days=30)).isoformat())
            assert (outage["start"], outage["reason"]) == (None, "the source had not been added yet")
            assert start_time <= datetime.fromisoformat(outage["end"]) <= get_local_now()


def test_directory_is_offline_without_recordings_until_it_is_removed(open_server, recorder):
    for _ in range(2):
        with open_server(sources={"yard": recorder.path}) as server:
            (outage,) = server.get_json("/api/outages")
            assert (outage["start"], outage["end"]) == (None, None)
    with open_server() as server:
        assert server.get_json("/api/outages")[0]["end"]


def test_ongoing_event_is_stored_and_ends_at_shutdown(open_server, start_stream):
    url = start_stream(create_http_wav_handler(generate_tones(5, ("Dog", 1, 5))))
    with open_server(sources={"hall": {"source": url, "timeout": "1m"}}) as server:
        (event,) = wait_until(lambda: server.get_json("/api/events")["events"])
        assert event["is_ongoing"] and server.client.delete(f"/api/events/{event['id']}").status_code == 409
    with open_server() as server:
        assert get_ids(server.get_events()) == [event["id"]]


def get_ids(events):
    return [event["id"] for event in events]


def test_source_is_closed_outside_active_hours(open_server, exit_stack, monkeypatch):
    stream = AudioServer([create_http_wav_handler(BARK)])
    exit_stack.callback(stream.close)
    monkeypatch.setattr(live, "ACTIVE_HOURS_POLL_SECONDS", 0.05)
    monkeypatch.setattr(live, "get_local_now", lambda: datetime(2027, 3, 1, 12).astimezone())
    with open_server(sources={"hall": {"source": f"http://{stream.address}", "active_hours": "22:00-7:00"}}) as server:
        wait_until(lambda: server.get_source("hall")["state"] == "inactive")
        assert stream.connection_count == 0
        monkeypatch.setattr(live, "get_local_now", lambda: datetime(2027, 3, 1, 6, 59).astimezone())
        wait_until(server.get_events)


def test_file_behind_url_is_stored_once(open_server, start_stream):
    url = start_stream(create_http_handler(encode_audio(BARK, "WAV"), lambda _: None, with_length=True))
    for _ in range(2):
        with open_server(sources={"web": url}) as server:
            wait_until(lambda: server.get_source("web")["state"] == "finished")
            assert len(wait_until(server.get_events)) == 1


def test_failing_microphone_does_not_interrupt_another(open_server, tmp_path, monkeypatch):
    (tmp_path / "sounddevice.py").write_text(FAKE_SOUNDDEVICE)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    with open_server(sources={"loose": {"source": "Loose", "timeout": 0.3}, "steady": ""}) as server:
        wait_until(lambda: server.get_source("steady")["level_dbfs"])
        since = server.get_source("steady")["since"]
        count = len(server.get_json("/api/outages", source="loose"))
        wait_until(lambda: len(server.get_json("/api/outages", source="loose")) >= count + 2)
        assert (server.get_source("steady")["state"], server.get_source("steady")["since"]) == ("online", since)


def test_directory_dates_events_keeps_gaps_and_adds_no_duplicates(open_server, recorder, berlin_time):
    first_path = recorder("20270301_221500.WAV")
    (recorder.path / "text.wav").write_text("not audio")
    with open_server(sources={"yard": recorder.path}) as server:
        wait_for_files(server, 2)
        recorder("new/20270301_222000.flac")
        wait_for_files(server, 3)
        recorder("20270301_221505.wav", generate_tones(5))
        wait_for_files(server, 4)
        events = server.get_events()
        starts = [datetime.fromisoformat(event["start"]).timestamp() for event in events]
        assert starts == pytest.approx([datetime(2027, 3, 1, 22, m, 1).timestamp() for m in (15, 20)], abs=0.1)
        before, gap, after = server.get_json("/api/outages")
        assert (before["start"], before["end"][11:19]) == (None, "22:15:00")
        assert (after["start"][11:19], after["end"]) == ("22:20:05", None)
        assert (gap["start"][11:19], gap["end"][11:19]) == ("22:15:10", "22:20:00")
        server.client.delete(f"/api/events/{events[0]['id']}")
    shutil.copy(first_path, recorder.path / "new")
    first_path.touch()
    with open_server(sources={"yard": recorder.path}) as server:
        wait_for_files(server, 6)
        assert server.get_events() == events[1:]


def test_undated_file_that_grows_or_is_renamed_adds_no_duplicates(open_server, recorder):
    with open_server(sources={"yard": recorder.path}) as server:
        for count, seconds in enumerate((5, 9), 1):
            path = recorder(".hidden.wav", generate_tones(seconds, ("Dog", 1, 2), ("Cat", 6, 7)))
            os.utime(path, (0, 1.8e9 + 1.01 * seconds))
            path = path.rename(path.with_name("rec.wav"))
            wait_for_files(server, count)
        shutil.copy(path, path.with_name("copy.wav"))
        wait_for_files(server, 3)
        assert [event["label"] for event in server.get_events()] == ["Dog", "Cat"]


def test_rules_of_source_override_top_level_and_page_overrides_threshold(open_server, recorder):
    audio = generate_tones(8, ("Dog", 1, 2), ("Cat", 3, 4), ("Cat", 5, 6))
    sources = {
        "all": recorder.path,
        "cats": {"source": recorder.path, "classes": "cat", "hold_off": "2s"},
        "day": {"source": recorder.path, "active_hours": "7-22"},
    }
    with open_server(sources=sources, min_duration={"Dog": "5s"}) as server:
        recorder("20270301_221500.wav", audio)
        wait_for_files(server, 3)
        assert sorted(f"{e['source']} {e['label']}" for e in server.get_events()) == ["all Cat", "all Cat", "cats Cat"]
        server.client.put("/api/threshold", json={"label": "cat", "threshold": 1}).raise_for_status()
    with open_server(sources=sources) as server:
        recorder("20270302_221500.wav", audio)
        wait_for_files(server, 6)
        assert [event["label"] for event in server.get_events(start="2027-03-02")] == ["Dog"]


@pytest.mark.parametrize(
    ("config", "events", "reason"),
    [
        ({}, [], "disabled"),
        ({"clips": True}, [], None),
        ({"clips": True}, [("Speech", 0.2, 0.9)], "speech"),
        ({"clips": {"enabled": True, "with_speech": True}}, [("Speech", 0.2, 0.9)], None),
        ({"clips": True, "retention": {"min_free_megabytes": 1e12}}, [], "disk_full"),
    ],
)
def test_clip_is_stored_only_if_enabled_and_safe(open_server, start_stream, tmp_path, config, events, reason):
    url = start_stream(create_http_wav_handler(generate_tones(5, ("Dog", 1, 2), *events)))
    with open_server(sources={"hall": url}, classes=["Dog"], **config) as server:
        (event,) = wait_until(lambda: [e for e in server.get_events() if e["clip_url"] or e["no_clip_reason"]])
        assert event["no_clip_reason"] == reason
        assert len(list((tmp_path / "data/clips").iterdir())) == (reason is None)
        assert bool(server.get_json("/api/status")["clips_problem"]) == (reason == "disk_full")


def test_events_wait_while_history_cannot_grow(open_server, recorder):
    with open_server() as server:
        pipeline, database = server.service.pipeline, server.service.database
        database.write_rows("PRAGMA max_page_count = 1")
        pipeline.write_worker.submit_item(lambda: server.add_event("hall" * 5000, "Dog", get_local_now()))
        wait_until(lambda: server.client.get("/healthz").status_code == 503)
        database.write_rows("PRAGMA max_page_count = 100000")
        wait_until(lambda: server.get_events() and server.client.get("/healthz").is_success)


def test_added_source_and_clip_switch_persist(open_server, recorder):
    with open_server() as server:
        source = {"name": "Küche/1", "source": str(recorder.path / "later")}
        assert server.client.post("/api/sources", json=source).json()["sources"][0]["is_removable"]
        assert "already in use" in server.client.post("/api/sources", json=source | {"name": "kuche 1"}).text
        server.client.put("/api/clips", json={"enabled": True})
    with open_server() as server:
        wait_until(lambda: server.get_source("Küche/1")["state"] == "offline")
        recorder("later/a.wav")
        wait_until(lambda: server.get_events(has_clip=True))
        assert server.client.delete("/api/sources", params={"name": "Küche/1"}).json()["sources"] == []
        assert server.get_json("/api/source-names") == ["Küche/1"]
