import itertools

import pytest
import soundfile
from live.servers import create_wav_header, encode_pcm, wait_until
from tone_model import generate_tones

BARK = generate_tones(4, ("Dog", 1, 2.5))
FALSE_BARK = generate_tones(4, ("Dog", 1, 2.5), (5000, 1, 2.5), (6500, 1, 2.5))


@pytest.fixture
def detect_audio(tmp_path):
    """Pass audio through the watched directory `tmp_path / "in"`, and return its events."""
    (tmp_path / "in").mkdir()
    days = itertools.count(1)

    def add_recording(server, audio):
        day = next(days)
        soundfile.write(tmp_path / f"in/202703{day:02}_120000.wav", audio, 16000)
        wait_until(lambda: server.service.database.read_rows("SELECT count(*) FROM seen_files")[0][0] == day)
        return server.get_events(start=f"2027-03-{day:02}")

    return add_recording


def learn_verdicts(server):
    server.client.post("/api/model/learn").raise_for_status()
    return wait_until(lambda: not (model := server.get_json("/api/status")["model"])["is_learning"] and model, 120)


def update_event(server, event, **update):
    server.client.patch(f"/api/events/{event['id']}", json=update).raise_for_status()


def test_false_alarm_stops_without_stored_audio_until_undo(open_server, detect_audio, tmp_path):
    with open_server(sources={"hall": tmp_path / "in"}) as server:
        assert "nothing to learn" in learn_verdicts(server)["message"]
        (wrong,), (right,) = detect_audio(server, FALSE_BARK), detect_audio(server, BARK)
        update_event(server, wrong, verdict="wrong")
        update_event(server, right, verdict="right")
        server.client.delete(f"/api/events/{wrong['id']}").raise_for_status()
        assert server.get_json("/api/status")["model"]["new_verdict_count"] == 2
        model = learn_verdicts(server)
        assert (model["message"], model["new_verdict_count"]) == ("Dog: 1 false alarm learned.", 0)
        assert not detect_audio(server, 0.5 * FALSE_BARK) and not list((tmp_path / "data/clips").iterdir())
    with open_server(sources={"hall": tmp_path / "in"}) as server:
        assert not detect_audio(server, FALSE_BARK) and detect_audio(server, BARK)
        assert not server.client.post("/api/model/undo").json()["model"]["is_corrected"]
        assert detect_audio(server, FALSE_BARK)


def test_live_source_uses_corrected_model_without_reconnecting(open_server, start_stream):
    connections = []

    def hold_connection(connection):
        connection.read_request()
        connection.send_response("HTTP/1.0 200 OK", body=create_wav_header() + encode_pcm([*FALSE_BARK] * 2))
        connections.append(connection)
        connection.server.closing_event.wait()

    with open_server(sources={"hall": {"source": start_stream(hold_connection), "timeout": "5m"}}) as server:
        wrong, *_ = wait_until(lambda: [event for event in server.get_events() if event["no_clip_reason"]])
        update_event(server, wrong, verdict="wrong")
        assert learn_verdicts(server)["is_corrected"]
        (connection,) = connections
        connection.wfile.write(encode_pcm([*FALSE_BARK, *generate_tones(6, ("Cat", 1, 2))]))
        wait_until(lambda: server.get_events(label="Cat"))
        assert len(server.get_events(label="Dog")) == 2


def test_relabeled_clips_teach_new_class(open_server, detect_audio, tmp_path):
    with open_server(sources={"hall": tmp_path / "in"}, clips=True) as server:
        for count, label in enumerate(["Squeaky door", "squeaky door", "squeaky_door"], 1):
            update_event(server, *detect_audio(server, FALSE_BARK / count), label=label)
        assert "Squeaky door: 3 examples learned" in learn_verdicts(server)["message"]
        assert [event["label"] for event in detect_audio(server, FALSE_BARK)] == ["Squeaky door"]
