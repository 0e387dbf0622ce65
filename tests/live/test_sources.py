import os
import sys
import threading
import time
from contextlib import closing
from itertools import islice, pairwise
from types import SimpleNamespace

import av
import numpy as np
import pytest
import requests
import soundfile
from live.servers import (
    close_connection,
    create_directory_handler,
    create_http_handler,
    create_http_wav_handler,
    create_rtsp_handler,
    create_wav_header,
    encode_audio,
    encode_pcm,
    find_free_port,
    stall_connection,
    wait_until,
)
from tone_model import generate_tones

from auricle.core.errors import InputError
from auricle.live import capture, mute_monitor
from auricle.live.listener import Listener
from auricle.live.messages import Announcement, Status
from auricle.live.session import listen
from auricle.live.sources.base import AudioBlock
from auricle.live.sources.factory import create_source
from auricle.live.streaming_detector import StreamingDetector

BARK_AUDIO = generate_tones(3, ("Dog", 2, 3))
BARK_AND_GAP = ["online", "Dog start", "Dog end", "offline"]
parametrize_protocols = pytest.mark.parametrize(
    ("scheme", "handler"), [("http", create_http_wav_handler), ("rtsp", create_rtsp_handler)]
)


@parametrize_protocols
@pytest.mark.parametrize("failure", [stall_connection, close_connection])
def test_failed_stream_ends_event_and_reconnects_with_new_clock(start_server, start_session, scheme, handler, failure):
    server = start_server(handler(BARK_AUDIO, failure), handler(generate_tones(3, ("Cat", 0.5, 1))))
    session = start_session(f"{scheme}://{server.address}/live")
    wait_until(lambda: "Cat end" in session.transitions)
    transitions = [step for step, next_step in pairwise([*session.transitions, None]) if step != next_step]
    assert transitions[:7] == [*BARK_AND_GAP, "online", "Cat start", "Cat end"]
    online_status = [status for status in session.get_messages(Status) if status.state == "online"][1]
    assert online_status.gap >= capture.MIN_RETRY_SECONDS
    # The 3 s of audio arrive at once, so the event at 0.5 s was captured up to 2.5 s before the reconnect.
    assert -2.6 < (session.get_messages(Announcement)[2].time - online_status.time).total_seconds() < 0.5


@pytest.mark.parametrize(
    ("scheme", "silent_handler"),
    [
        ("http", stall_connection),
        ("http", create_http_handler(b"")),
        ("http", create_http_handler(create_wav_header())),
        ("rtsp", stall_connection),
    ],
)
def test_silent_server_is_offline_until_audio_arrives(start_server, start_session, caplog, scheme, silent_handler):
    server = start_server(
        silent_handler, (create_rtsp_handler if scheme == "rtsp" else create_http_wav_handler)(BARK_AUDIO)
    )
    session = start_session(f"{scheme}://{server.address}/live")
    wait_until(lambda: "Dog start" in session.transitions)
    assert session.transitions[0] == "offline"
    assert "it sends no audio" in caplog.text


@pytest.mark.skipif(sys.platform != "linux", reason="descriptors are counted in /proc")
def test_repeated_disconnects_leak_no_threads_descriptors_or_log_lines(
    start_server, start_session, monkeypatch, caplog
):
    monkeypatch.setattr(capture, "MIN_RETRY_SECONDS", 0)
    server = start_server(close_connection)
    session = start_session(f"http://{server.address}/live")

    def count_resources_after(count):
        wait_until(lambda: server.connection_count >= count)
        return np.array([len(os.listdir(f"/proc/self/{kind}")) for kind in ("task", "fd")])  # noqa: PTH208

    initial_counts = count_resources_after(20)
    assert (count_resources_after(1020) - initial_counts).max() < 10  # Some connection_count are open at any moment.
    assert (session.transitions, len(caplog.records)) == (["offline"], 1)


def test_retries_back_off_after_short_connections(start_server, start_session, monkeypatch):
    monkeypatch.setattr(capture, "MIN_RETRY_SECONDS", 0.05)
    server = start_server(create_http_wav_handler(generate_tones(0.5), close_connection))
    session = start_session(f"http://{server.address}/live")
    wait_until(lambda: session.transitions.count("online") >= 6)
    gaps = [status.gap for status in session.get_messages(Status) if status.gap is not None]
    assert gaps[4] >= 0.8


@pytest.mark.parametrize("format", ["WAV", "FLAC", "OGG"])
def test_served_file_is_read_once(start_server, detector, format):
    server = start_server(create_http_handler(encode_audio(BARK_AUDIO, format), close_connection, with_length=True))
    announcements = list(listen(f"http://{server.address}/bark", Listener(detector)))
    assert [(message.state, message.label) for message in announcements] == [("start", "Dog"), ("end", "Dog")]


@parametrize_protocols
def test_tls_requires_trusted_certificate(start_server, detector, certificate, tls_context, scheme, handler):
    url = f"{scheme}s://{start_server(handler(BARK_AUDIO, close_connection), tls=tls_context).address}/live"
    assert next(listen(url, Listener(detector), ca_file=certificate)).label == "Dog"
    with pytest.raises(InputError, match="certificate is not trusted"):
        next(listen(url, Listener(detector)))


def test_stream_with_video_but_no_audio_is_reopened(start_server, start_session):
    def send_video_only(connection):
        create_http_handler(b"", close_connection)(connection)
        with av.open(
            SimpleNamespace(write=connection.wfile.write), "w", "nut", options={"max_interleave_delta": "1"}
        ) as container:
            video = container.add_stream("rawvideo", rate=10, width=160, height=120)
            container.add_stream("pcm_s16le", rate=16000)
            while not connection.server.closing_event.wait(0.02):
                container.mux(video.encode(av.VideoFrame(160, 120)))

    server = start_server(send_video_only, create_http_wav_handler(BARK_AUDIO))
    session = start_session(f"http://{server.address}/live")
    assert wait_until(lambda: "Dog start" in session.transitions)


@parametrize_protocols
@pytest.mark.parametrize(
    ("password", "url_password"), [("a#b@c%d:e?f+g", "a#b@c%d:e?f+g"), ("x/y%41", "x%2Fy%2541"), ("x/y%41", None)]
)
def test_passwords_with_special_characters_work_and_are_never_logged(
    start_server, start_session, monkeypatch, caplog, scheme, handler, password, url_password
):
    monkeypatch.setenv("AURICLE_STREAM_PASSWORD", "" if url_password else password)
    server = start_server(handler(BARK_AUDIO, close_connection), login=f"admin:{password}")
    session = start_session(
        f"{scheme}://admin{f':{url_password}' if url_password else ''}@{server.address}/live?token=hidden"
    )
    wait_until(lambda: "offline" in session.transitions)
    assert session.transitions[:4] == BARK_AND_GAP
    assert caplog.messages[0] == f"{scheme}://{server.address} is offline: it closed the connection."


@parametrize_protocols
def test_stream_login_failure_exits_with_status_1(start_server, cli, tone_model, scheme, handler):
    server = start_server(handler(BARK_AUDIO), login="admin:right")
    result = cli("listen", f"{scheme}://admin:wr#ng@{server.address}/live", "--model", tone_model)
    assert (result.status, result.out, result.err.count("\n")) == (1, "", 1)
    assert "refused the login" in result.err
    assert "wr#" not in result.err


@pytest.mark.parametrize(
    ("url", "status", "expected_message"),
    [
        ("rtsp://me:secret@127.0.0.1:{closed_port}/live", 1, "Connection refused"),
        ("http://me:secret@{server}/secret", 1, "404"),
        ("http://me:sec/secret@{server}/live", 2, "ambiguous"),
        ("rtsp://me:secret", 2, "no valid host"),
        ("me:secret@{server}/live", 2, "must begin with"),
        ("gopher://me:secret@{server}", 2, "must begin with"),
    ],
)
def test_invalid_address_prints_one_line_without_password(start_server, cli, tone_model, url, status, expected_message):
    server = start_server(create_http_handler(b"", close_connection, status="404 Not Found"))
    result = cli("listen", url.format(server=server.address, closed_port=find_free_port()), "--model", tone_model)
    assert (result.status, result.err.count("\n")) == (status, 1)
    assert expected_message in result.err
    assert "secret" not in result.err


def test_stalled_pipe_is_offline_until_it_resumes(start_session, monkeypatch):
    read_end, write_end = os.pipe()
    with os.fdopen(read_end, "rb") as stdin, os.fdopen(write_end, "wb", buffering=0) as pipe:
        monkeypatch.setattr(sys, "stdin", stdin)
        session = start_session("-")
        pipe.write(create_wav_header(length=100) + encode_pcm(generate_tones(1, ("Dog", 0, 1))))
        wait_until(lambda: session.transitions[-4:] == BARK_AND_GAP)
        pipe.write(encode_pcm(generate_tones(1, ("Cat", 0, 1))))
        pipe.close()
        wait_until(lambda: "Cat end" in session.transitions)
    assert session.get_messages(Announcement)[-1].offset == pytest.approx(2, abs=0.032)


@pytest.fixture
def slow_listener(detector, monkeypatch):
    monkeypatch.setattr(capture, "LAG_WARNING_SECONDS", 0.1)
    monkeypatch.setattr(capture, "MAX_LAG_SECONDS", 0.3)
    decode_window = StreamingDetector._decode_window

    def decode_slowly(*arguments):
        time.sleep(0.1)
        return decode_window(*arguments)

    monkeypatch.setattr(StreamingDetector, "_decode_window", decode_slowly)
    return Listener(detector)


def test_slow_model_skips_live_audio_with_warning(start_server, start_session, slow_listener, caplog):
    server = start_server(create_http_wav_handler(generate_tones(120), close_connection), stall_connection)
    session = start_session(f"http://{server.address}/live", listener=slow_listener)
    wait_until(lambda: "it closed the connection" in caplog.text)
    assert slow_listener.position < 60
    assert caplog.text.count("behind the audio") == 1
    assert "audio is skipped" in session.get_messages(Status)[1].reason


def test_slow_model_processes_whole_file_without_warning(slow_listener, tmp_path, caplog):
    (tmp_path / "bark.wav").write_bytes(encode_audio(generate_tones(5, ("Dog", 4, 5)), "WAV"))
    assert [message.onset for message in listen(tmp_path / "bark.wav", slow_listener)] == pytest.approx(
        [4, 4], abs=0.05
    )
    assert caplog.messages == []


def test_capture_queue_is_bounded():
    produced_blocks = []

    def read_blocks():
        while True:
            produced_blocks.append(1)
            yield AudioBlock(np.zeros((1600, 1)), 16000)

    source = SimpleNamespace(name="source", is_live=True, is_recording=False, read_blocks=read_blocks)
    items = iter(capture.Capture(source, 5, threading.Event()))
    next(items)
    wait_until(lambda: len(produced_blocks) > capture.MAX_QUEUED_BLOCKS)
    time.sleep(0.1)
    items.close()
    assert len(produced_blocks) <= capture.MAX_QUEUED_BLOCKS + 2


def write_aac_tracks(path, tracks, **options):
    with av.open(str(path), "w", options=options) as container:
        streams = [container.add_stream("aac", rate=16000, layout="mono") for _ in tracks]
        for stream, samples in zip(streams, tracks, strict=True):
            frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), format="fltp", layout="mono")
            frame.sample_rate, frame.pts = 16000, 0
            container.mux([*stream.encode(frame), *stream.encode(None)])


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_finished_hls_playlist_is_read_once(start_server, detector, tmp_path, certificate, tls_context, caplog, scheme):
    write_aac_tracks(
        tmp_path / "list.m3u8", [generate_tones(4, ("Dog", 2.5, 3.5))], hls_time="1", hls_playlist_type="vod"
    )
    server = start_server(create_directory_handler(tmp_path), tls=tls_context if scheme == "https" else None)
    announcements = listen(f"{scheme}://{server.address}/list.m3u8", Listener(detector), ca_file=certificate)
    states = [(message.state, message.label, message.time) for message in islice(announcements, 3)]
    assert states == [("start", "Dog", None), ("end", "Dog", None)]
    assert caplog.messages == []


def test_hls_rejects_certificate_outside_ca_file(start_server, detector, tmp_path, tls_context):
    server = start_server(create_directory_handler(tmp_path), tls=tls_context)
    with pytest.raises(InputError, match="certificate is not trusted"):
        next(listen(f"https://{server.address}/list.m3u8", Listener(detector), ca_file=requests.certs.where()))


def test_stream_with_silent_first_track_uses_second(start_server, detector, tmp_path, caplog):
    write_aac_tracks(tmp_path / "camera.mp4", [np.zeros(48000), generate_tones(3, ("Dog", 1, 2))], movflags="faststart")
    server = start_server(create_directory_handler(tmp_path))
    start, _ = listen(f"http://{server.address}/camera.mp4", Listener(detector))
    assert (start.label, start.onset) == ("Dog", pytest.approx(1, abs=0.15))
    assert "track 2" in caplog.text


def test_clock_steps_back_for_initial_burst(start_server, detector):
    source = create_source(f"http://{start_server(create_http_wav_handler(generate_tones(8))).address}", None, 5, None)
    with closing(iter(capture.Capture(source, 5, threading.Event()))) as items:
        _, first, *_, last = islice(items, 50)
    assert first.get_capture_time() <= last.arrival_time - (last.end_position - first.end_position) + 1e-6


def test_muted_source_is_offline_until_sound_returns(start_session, tmp_path, monkeypatch):
    monkeypatch.setattr(mute_monitor, "MUTE_TIMEOUT_SECONDS", 2)
    soundfile.write(tmp_path / "muted.wav", np.concatenate([np.zeros(2 * 64_000), BARK_AUDIO]), 16000)
    session = start_session(tmp_path / "muted.wav", timeout=30)
    wait_until(lambda: "Dog end" in session.transitions)
    assert session.transitions == ["online", "offline", "online", "Dog start", "Dog end"]
    _, offline, online = session.get_messages(Status)
    assert ("muted" in offline.reason, online.gap) == (True, pytest.approx(8, abs=0.1))


def test_muted_source_stays_offline_after_reconnect(start_server, start_session, monkeypatch):
    monkeypatch.setattr(mute_monitor, "MUTE_TIMEOUT_SECONDS", 2)
    server = start_server(create_http_wav_handler(np.zeros(48000), close_connection))
    session = start_session(f"http://{server.address}/live")
    wait_until(lambda: session.transitions.count("offline") >= 4)
    assert session.transitions.count("online") == 1


def test_live_hls_stays_online_between_segments(start_server, start_session, tmp_path):
    playlist_path = tmp_path / "list.m3u8"
    write_aac_tracks(playlist_path, [generate_tones(6, ("Cat", 4.5, 5.5))], hls_time="2", hls_list_size="0")
    playlist = playlist_path.read_text()
    playlist_path.write_text(playlist[: playlist.index("list1.ts")] + "list1.ts\n")
    server = start_server(create_directory_handler(tmp_path))
    session = start_session(f"http://{server.address}/list.m3u8", timeout=0.2)
    wait_until(lambda: server.connection_count >= 4)  # The playlist has been reloaded, a segment later.
    (tmp_path / "next.m3u8").write_text(playlist)
    (tmp_path / "next.m3u8").replace(playlist_path)
    wait_until(lambda: "Cat start" in session.transitions)
    assert session.transitions[:2] == ["online", "Cat start"]
