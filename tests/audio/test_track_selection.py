import av
import numpy as np
import pytest
from recordings import encode_tracks, make_scene

from auricle import audio
from auricle.audio.ffmpeg import FrameConverter
from auricle.audio.track_selection import TrackSelector

SILENCE, SIGNAL = np.zeros(48_000, np.float32), make_scene()
CASES = {
    "silent default": ([np.r_[SILENCE, SILENCE], np.r_[SIGNAL, SIGNAL]], 1),
    "short": ([SILENCE[:16_000], SIGNAL[:16_000]], 1),
    "late third track": ([np.r_[SILENCE, SILENCE]] * 2 + [np.r_[SILENCE, SIGNAL]], 2),
    "dc offset": ([SILENCE + 0.01, SIGNAL], 1),
    "both audible": ([SIGNAL / 4, SIGNAL], 0),
    "late default": ([np.r_[SILENCE[:16_000], SIGNAL[:32_000]], SIGNAL], 0),
    "all silent": ([SILENCE, SILENCE], 0),
    "single track": ([SIGNAL], 0),
}


def read_as_stream(path):
    with av.open(str(path)) as container:
        selector, frames = TrackSelector(container, str(path)), []
        for packet in container.demux():
            for frame in packet.decode() if selector.is_candidate(packet.stream) else []:
                frames += selector.push(packet.stream, frame)
        frames += selector.flush()
    converter = FrameConverter(frames[0])
    return np.concatenate([block for frame in frames for block in converter.push(frame)])[:, 0]


@pytest.mark.parametrize("read_samples", [audio.read_audio, read_as_stream])
@pytest.mark.parametrize(("tracks", "expected_index"), CASES.values(), ids=CASES)
def test_default_track_is_used_unless_silent(tmp_path, caplog, read_samples, tracks, expected_index):
    samples = read_samples(encode_tracks(tmp_path / "a.mkv", tracks, "flac"))
    np.testing.assert_allclose(samples, tracks[expected_index], atol=1e-4)
    notice = f"{tmp_path / 'a.mkv'}: audio track 1 is silent; using audio track {expected_index + 1}."
    assert caplog.messages == ([notice] if expected_index else [])


def test_file_keeps_its_default_track_after_a_long_silence(tmp_path):
    tracks = [np.r_[SILENCE, SIGNAL], np.r_[SIGNAL, SILENCE]]
    np.testing.assert_allclose(
        audio.read_audio(encode_tracks(tmp_path / "a.mkv", tracks, "flac")), tracks[0], atol=1e-4
    )
