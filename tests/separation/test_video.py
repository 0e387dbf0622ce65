from fractions import Fraction

import av
import numpy as np
import pytest
from tone_model import generate_tones
from tone_separators import make_band_separator

from auricle.audio import read_audio

SECONDS, FRAME_RATE = 5, 10
SCENE = ("Dog", 3, 4), ("Speech", 1, 3.5)


@pytest.fixture
def remove_speech(cli, tone_model, tmp_path):
    make_band_separator().write(model := tmp_path / "bands.auricle")
    options = "--remove", "Speech", "--model", model, "--detector", tone_model
    return lambda source, output, *arguments: cli("separate", source, "-o", output, *options, *arguments)


def write_video(path, video_codec="libx264", audio_codec="aac", rate=48_000, layout="stereo", delay=0.0, track_count=1):
    """Write `SCENE` on each audio track, `delay` seconds after the start of a rotated video."""
    with av.open(str(path), "w") as container:
        video = container.add_stream(video_codec, rate=FRAME_RATE, width=32, height=32)
        video.set_display_rotation(90)
        tracks = [container.add_stream(audio_codec, rate=rate, layout=layout) for _ in range(track_count)]
        for index in range(SECONDS * FRAME_RATE):
            frame = av.VideoFrame.from_ndarray(np.full((32, 32, 3), 4 * index, np.uint8))
            frame.pts = index
            container.mux(video.encode(frame))
        container.mux(video.encode())
        for track in tracks:
            samples = np.tile(generate_tones(SECONDS, *SCENE, rate=rate), (av.AudioLayout(layout).nb_channels, 1))
            frame = av.AudioFrame.from_ndarray(samples, "fltp", layout)
            frame.rate, frame.pts, frame.time_base = rate, round(delay * rate), Fraction(1, rate)
            container.mux(track.encode(frame) + track.encode())
    return path


def read_video_frames(path):
    with av.open(str(path)) as container:
        return [(frame.time, frame.rotation, frame.to_ndarray().tobytes()) for frame in container.decode(video=0)]


def get_dog_offset(path):
    """Return the time from the first video frame to the end of the last tone, from the file's timestamps."""
    with av.open(str(path)) as container:
        times = [
            frame.time + index / frame.sample_rate
            for frame in container.decode(audio=0)
            for converted in av.AudioResampler("fltp").resample(frame)
            for index in np.flatnonzero(abs(converted.to_ndarray()[0]) > 0.1)[-1:]
        ]
    return times[-1] - read_video_frames(path)[0][0]


@pytest.mark.parametrize(
    ("input_suffix", "output_suffix", "options"),
    [
        (".mp4", ".mp4", {}),
        (".mp4", ".mp4", {"delay": 0.04, "rate": 44_100}),
        (".mov", ".MOV", {"delay": 0.5, "layout": "5.1"}),
        (".mkv", ".mp4", {"audio_codec": "libopus"}),
        (".ts", ".mp4", {"audio_codec": "mp2", "delay": 0.2}),
        (".mp4", ".mkv", {"layout": "mono", "rate": 16_000}),
        (".mkv", ".webm", {"video_codec": "libvpx-vp9", "audio_codec": "flac", "rate": 44_100}),
    ],
)
def test_video_is_copied_in_sync_without_speech(input_suffix, output_suffix, options, remove_speech, tmp_path):
    source, output = write_video(tmp_path / f"in{input_suffix}", **options), tmp_path / f"clean{output_suffix}"
    result = remove_speech(source, output)
    assert (result.status, result.out, result.err) == (0, f"{output}\n", "")
    before, after = read_video_frames(source), read_video_frames(output)
    assert [frame[1:] for frame in after] == [frame[1:] for frame in before]
    np.testing.assert_allclose(np.diff([frame[0] for frame in after]), 1 / FRAME_RATE, atol=0.002)
    assert get_dog_offset(output) == pytest.approx(get_dog_offset(source), abs=0.005)
    assert read_audio(output)[26_000:42_000].std() < 0.02 * read_audio(source)[26_000:42_000].std()


def test_other_audio_tracks_are_not_copied(remove_speech, tmp_path):
    result = remove_speech(write_video(tmp_path / "in.mp4", track_count=2), tmp_path / "clean.mp4")
    assert "are not copied" in result.err
    with av.open(str(tmp_path / "clean.mp4")) as container:
        assert [stream.type for stream in container.streams] == ["video", "audio"]


@pytest.mark.parametrize("suffix", [".wav", ".flac", ".m4a"])
def test_audio_output_has_no_video(suffix, remove_speech, tmp_path):
    output = tmp_path / f"clean{suffix}"
    assert remove_speech(write_video(tmp_path / "in.mp4"), output).status == 0
    with av.open(str(output)) as container:
        assert [stream.type for stream in container.streams] == ["audio"]
    levels = read_audio(output)[: SECONDS * 16_000].reshape(SECONDS, -1).std(axis=1)
    assert list(levels > 0.05) == [False, False, False, True, False]


def test_existing_file_is_replaced_only_with_overwrite(remove_speech, tmp_path):
    source, output = write_video(tmp_path / "in.mp4"), write_video(tmp_path / "holiday.mp4")
    before = output.read_bytes()
    assert remove_speech(source, output).status == remove_speech(output, output, "--overwrite").status == 2
    assert output.read_bytes() == before
    assert remove_speech(source, output, "--overwrite").status == 0


@pytest.mark.parametrize(
    ("source", "output", "status", "message"),
    [
        ("in.mp4", "clean.webm", 1, "Try .mkv"),
        ("in.mp4", "clean.avi", 2, "the suffix must be one of"),
        (".", "clean.mp4", 2, "needs one recording"),
        ("text.mp4", "clean.mp4", 1, "not audio or video"),
    ],
)
def test_failure_leaves_no_file(source, output, status, message, remove_speech, tmp_path):
    write_video(tmp_path / "in.mp4")
    (tmp_path / "text.mp4").write_text("no video")
    result = remove_speech(tmp_path / source, tmp_path / "out" / output)
    assert result.status == status and message in result.err
    assert list(tmp_path.glob("out/*")) == []
