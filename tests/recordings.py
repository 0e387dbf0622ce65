"""Generation of audio files in many formats, with auricle's own dependencies."""

import av
import numpy as np
import pytest
import soundfile
from tone_model import generate_tones

SCENE = [("Dog", 0.5, 1.25), ("Speech", 1.0, 2.0), ("Alarm_bell_ringing", 2.5, 2.75)]


def make_scene(rate=16_000):
    return generate_tones(3, *SCENE, rate=rate)


def save_audio(path, samples, rate=16_000, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, rate, **options)
    return path


def encode_audio(path, codec, samples=None, rate=44_100, *, video=False, delay=0.0):
    """Encode mono `samples` with an FFmpeg codec. The audio starts `delay` seconds after the video."""
    with av.open(str(path), "w", options={"movflags": "faststart"} if path.suffix == ".m4a" else {}) as container:
        video_stream = container.add_stream("mpeg4", rate=5, width=32, height=32) if video else None
        audio_stream = container.add_stream(codec, rate=rate, layout="mono") if codec else None
        if video_stream:
            for index in range(10):
                video_frame = av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8))
                video_frame.pts = index
                container.mux(video_stream.encode(video_frame))
            container.mux(video_stream.encode())
        if audio_stream:
            frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
            frame.rate, frame.pts = rate, round(delay * rate)
            container.mux(audio_stream.encode(frame) + audio_stream.encode())
    return path


def encode_tracks(path, tracks, codec="aac", tags=None):
    """Encode each mono 16 kHz array as an audio track. The first is the default track."""
    options = {"movflags": "use_metadata_tags"} if path.suffix in (".mov", ".mp4") else {}
    with av.open(str(path), "w", options=options) as container:
        container.metadata.update(tags or {})
        streams = [container.add_stream(codec, rate=16_000, layout="mono") for _ in tracks]
        streams[0].disposition = av.stream.Disposition.default
        for stream, samples in zip(streams, tracks, strict=True):
            frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
            frame.rate, frame.pts = 16_000, 0
            container.mux(stream.encode(frame) + stream.encode())
    return path


def assert_events_match(events, expected=SCENE, tolerance=0.05):
    assert [event.label for event in events] == [label for label, _, _ in expected]
    times = [time for event in events for time in (event.onset, event.offset)]
    assert times == pytest.approx([time for _, *interval in expected for time in interval], abs=tolerance)
