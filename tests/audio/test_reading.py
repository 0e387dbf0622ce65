import os
import socket
import struct

import av
import numpy as np
import pytest
import soundfile
import soxr
from recordings import SCENE, assert_events_match, encode_audio, make_scene, save_audio
from tone_model import generate_tones

import auricle
from auricle import InputError, UsageError, audio
from auricle.audio.mono import Downmixer


@pytest.fixture(scope="module")
def detector(tone_model):
    return auricle.load(tone_model)


@pytest.mark.parametrize("rate", [8000, 11_025, 16_000, 22_050, 44_100, 48_000, 96_000])
def test_events_are_independent_of_sample_rate(detector, tmp_path, rate):
    assert_events_match(
        detector.detect(save_audio(tmp_path / "a.wav", generate_tones(3, *SCENE, rate=rate, noise_level=0), rate)),
        tolerance=0.033,
    )


@pytest.mark.parametrize(
    ("container", "subtype"),
    [
        *[("WAV", subtype) for subtype in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW")],
        *[("WAV", "IMA_ADPCM"), ("WAVEX", "PCM_24"), ("RF64", "PCM_16"), ("W64", "PCM_16"), ("AIFF", "PCM_16")],
        *[("CAF", "PCM_16"), ("FLAC", "PCM_24"), ("OGG", "VORBIS"), ("OGG", "OPUS")],
    ],
)
def test_events_are_independent_of_encoding_and_suffix(detector, tmp_path, container, subtype):
    assert_events_match(
        detector.detect(save_audio(tmp_path / "a.mp3", make_scene(48_000), 48_000, format=container, subtype=subtype))
    )


@pytest.mark.parametrize(
    ("name", "codec", "video"),
    [("a.mp3", "mp3", False), ("a.m4a", "aac", False), ("a.mp4", "aac", True), ("a.avi", "pcm_s16le", True)],
)
def test_compressed_audio_and_video_are_decoded(detector, tmp_path, name, codec, video):
    path = encode_audio(tmp_path / name, codec, make_scene(44_100), video=video)
    assert_events_match(detector.detect(path))
    assert audio.read_duration(path) == pytest.approx(3, abs=0.03)


def test_delayed_audio_stream_keeps_video_time(detector, tmp_path):
    path = encode_audio(tmp_path / "a.mkv", "flac", make_scene(44_100), video=True, delay=1)
    assert_events_match(detector.detect(path), [(label, onset + 1, offset + 1) for label, onset, offset in SCENE])


def test_short_timestamp_gaps_do_not_accumulate(detector, tmp_path):
    samples, packet_samples = make_scene(16_000), 256
    with av.open(str(tmp_path / "a.mkv"), "w") as container:
        stream = container.add_stream("pcm_f32le", rate=16_000, layout="mono")
        for index, start in enumerate(range(0, len(samples), packet_samples)):
            frame = av.AudioFrame.from_ndarray(samples[None, start : start + packet_samples], "flt", "mono")
            frame.rate, frame.pts = 16_000, start
            if index % 8 != 7:  # A lost packet of 16 ms.
                container.mux(stream.encode(frame))
    assert len(audio.read_audio(tmp_path / "a.mkv")) == pytest.approx(len(samples), abs=0.07 * 16_000)
    assert detector.detect(tmp_path / "a.mkv")[-1].offset == pytest.approx(SCENE[-1][2], abs=0.1)


def test_excessive_timestamp_gap_is_reported_as_damage(tmp_path, caplog):
    assert (
        len(audio.read_audio(encode_audio(tmp_path / "a.mkv", "flac", make_scene(44_100), video=True, delay=10**6)))
        == 48_000
    )
    assert "damaged" in caplog.text


def test_sample_rate_change_in_raw_stream_keeps_event_times(detector, tmp_path):
    parts = [
        encode_audio(tmp_path / f"{rate}.mp2", "mp2", make_scene(rate), rate).read_bytes() for rate in (44_100, 32_000)
    ]
    (tmp_path / "joined.mp2").write_bytes(b"".join(parts))
    shifted_events = [(label, onset + 3, offset + 3) for label, onset, offset in SCENE]
    assert_events_match(detector.detect(tmp_path / "joined.mp2"), SCENE + shifted_events, tolerance=0.1)


@pytest.mark.parametrize("rates", [(48_000, 32_000), (32_000, 48_000), (48_000, 16_000, 48_000)])
def test_sample_rate_change_in_transport_stream_keeps_event_times(detector, tmp_path, rates):
    parts = [
        encode_audio(tmp_path / "part.ts", "aac", np.tile(make_scene(rate), 2), rate).read_bytes() for rate in rates
    ]
    (tmp_path / "joined.ts").write_bytes(b"".join(parts))
    expected = [(label, 3 * n + onset, 3 * n + offset) for n in range(2 * len(rates)) for label, onset, offset in SCENE]
    assert_events_match(detector.detect(tmp_path / "joined.ts"), expected, tolerance=0.2)


@pytest.mark.parametrize("rate", [16_000, 48_000])
@pytest.mark.parametrize("block_samples", [512, 200_000])
@pytest.mark.parametrize("frequency", [200, 2000, 4000])
def test_opposite_phase_signal_survives_independent_noise(rate, block_samples, frequency):
    signal = 0.1 * np.sin(2 * np.pi * frequency * np.arange(2 * rate) / rate)
    noise = np.random.default_rng(0).normal(0, signal.std() / 2, (len(signal), 2))
    stereo, downmixer = (np.c_[signal, -signal] + noise).astype(np.float32), Downmixer(rate, 2)
    mono = np.concatenate([downmixer.push(stereo[n : n + block_samples]) for n in range(0, len(stereo), block_samples)])
    assert mono @ signal / (signal @ signal) == pytest.approx(1, abs=0.05)


def test_inverted_channel_does_not_cancel_an_in_phase_sound(detector):
    opposite, in_phase = generate_tones(3, ("Dog", 0.5, 2.5)), generate_tones(3, ("Speech", 1, 2))
    events = detector.detect(np.c_[in_phase + opposite, in_phase - opposite], sample_rate=16_000)
    assert_events_match(events, [("Dog", 0.5, 2.5), ("Speech", 1, 2)])


@pytest.mark.parametrize(
    "gains", [(1, 1), (1, 0), (0, 1), (1, -1), (-0.8, 1), (0, 0, 1, 0, 0, 0), (1, -1, 0, 0, 1, -1)]
)
def test_events_are_independent_of_channel_gains(detector, tmp_path, gains):
    channel_noise = np.random.default_rng(1).normal(0, 1e-3, (48_000, len(gains)))
    assert_events_match(detector.detect(save_audio(tmp_path / "a.wav", make_scene()[:, None] * gains + channel_noise)))


def test_polarity_change_is_crossfaded():
    tone = generate_tones(16, (250, 0, 16), noise_level=0)
    tone *= np.hanning(len(tone)) ** 0.1
    right = tone * np.interp(np.arange(len(tone)), [0, 64_000, 66_000], [1, 1, -1])
    mono = audio.read_audio(np.c_[tone, right], sample_rate=16_000)
    assert np.abs(mono[80_000:] - tone[80_000:]).max() < 1e-6
    assert np.abs(np.diff(mono[1000:-1000])).max() < 1.1 * np.abs(np.diff(tone[1000:-1000])).max()


def test_uncorrelated_channels_are_averaged():
    stereo = np.random.default_rng(0).normal(0, 0.1, (200_000, 2))
    assert np.abs(audio.read_audio(stereo, sample_rate=16_000) - stereo.mean(axis=1)).max() < 1e-6


def test_channel_option_selects_one_channel(cli, tone_model, tmp_path):
    path = save_audio(tmp_path / "a.wav", np.c_[generate_tones(2, ("Dog", 0, 1)), generate_tones(2, ("Cat", 0, 1))])
    first, second, third, zeroth = (cli("detect", path, "--model", tone_model, "--channel", n) for n in (1, 2, 3, 0))
    assert (first.out.split()[7:], second.out.split()[7:]) == (["Dog"], ["Cat"])
    assert (third.status, third.err) == (1, f"{path}: There is no channel 3: the audio has 2.\n")
    assert zeroth.status == 2


def test_events_are_independent_of_gain(detector, tmp_path):
    assert_events_match(detector.detect(save_audio(tmp_path / "a.wav", make_scene() / 10)))


@pytest.mark.parametrize("rate", [16_000, 44_100])
@pytest.mark.parametrize("seconds", [0, 1e-4, 0.05, 0.0644])
def test_short_recording_has_no_event_past_its_end(detector, tmp_path, seconds, rate):
    samples = generate_tones(seconds, ("Dog", 0, 1), rate=rate)
    path = save_audio(tmp_path / "a.wav", samples, rate)
    events, scores = detector.detect(path), detector.scores(path)
    assert len(events) == (seconds >= 0.05)
    assert all(event.offset <= len(samples) / rate for event in events)
    assert np.all(np.diff(scores.edges) >= 0.000999)


@pytest.mark.parametrize("rate", [16_000, 44_100])
def test_scores_are_independent_of_dc_offset(detector, rate):
    expected, actual = (detector.scores(make_scene(rate) + dc, sample_rate=rate).values for dc in (0, 0.5))
    assert np.abs(expected - actual).max() < 0.01


def test_invalid_samples_do_not_affect_events(detector, tmp_path):
    samples = make_scene()
    samples[[100, 12_000, 30_000, 47_999]] = np.nan, np.inf, -np.inf, 3e38
    path = save_audio(tmp_path / "a.wav", samples, subtype="FLOAT")
    assert_events_match(detector.detect(path))
    assert np.isfinite(detector.scores(path).values).all()


@pytest.mark.parametrize(("riff", "data"), [(0, 0), (36, 0), (2**32 - 1, 2**32 - 1), (2**31 - 1,) * 2, (1036, 1000)])
def test_wav_with_wrong_header_length_is_read_completely(tmp_path, riff, data):
    path = save_audio(tmp_path / "a.wav", make_scene())
    expected, content = audio.read_audio(path), bytearray(path.read_bytes())
    content[4:8], content[40:44] = struct.pack("<I", riff), struct.pack("<I", data)
    path.write_bytes(content)
    assert np.array_equal(audio.read_audio(path), expected)
    assert audio.read_duration(path) == 3


@pytest.mark.parametrize(
    "trailer", [b"LIST\x04\0\0\0INFO", b"id3 \x10\0\0\0" + bytes(16), b"TAG" + b"title".ljust(125)]
)
def test_trailing_wav_tags_are_not_decoded(tmp_path, trailer):
    path = save_audio(tmp_path / "a.wav", make_scene())
    path.write_bytes(path.read_bytes() + trailer)
    assert len(audio.read_audio(path)) == 48_000


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "FLOAT"])
def test_big_endian_wav_is_decoded(tmp_path, caplog, subtype):
    np.testing.assert_allclose(
        audio.read_audio(save_audio(tmp_path / "a.wav", make_scene(), subtype=subtype, endian="BIG")),
        make_scene(),
        atol=1e-4,
    )
    assert caplog.text == ""


@pytest.mark.parametrize("source_bits", [16, 24])
@pytest.mark.parametrize(("shift", "mask"), [(0, -1), (0, 0xFFFFFF), (8, -1)])
def test_24_bit_samples_in_32_bit_words_keep_their_level(tmp_path, source_bits, shift, mask):
    samples = np.concatenate([generate_tones(35), make_scene()])  # The first blocks are too quiet to show the layout.
    words = np.round(samples * 2 ** (source_bits - 1)).astype("<i4") << (24 - source_bits + shift)
    data = (words & mask).tobytes()
    fields = b"RIFF", 36 + len(data), b"WAVEfmt ", 16, 1, 1, 16_000, 64_000, 4, 24, b"data", len(data)
    (tmp_path / "a.wav").write_bytes(struct.pack("<4sI8sIHHIIHH4sI", *fields) + data)
    np.testing.assert_allclose(audio.read_audio(tmp_path / "a.wav"), samples, atol=2**-source_bits * 1.01)


@pytest.mark.parametrize("data_size", [0, 1000])
def test_rf64_with_wrong_header_length_is_read_completely(tmp_path, caplog, data_size):
    path = save_audio(tmp_path / "a.wav", make_scene(), format="RF64")
    expected, content = audio.read_audio(path), bytearray(path.read_bytes())
    content[20:44] = struct.pack("<3Q", 0, data_size, 0)
    path.write_bytes(content)
    assert np.array_equal(audio.read_audio(path), expected)
    assert caplog.text == ""


def test_trailing_rf64_chunk_is_not_decoded(tmp_path):
    path = save_audio(tmp_path / "a.wav", make_scene(), format="RF64")
    path.write_bytes(path.read_bytes() + b"axml" + struct.pack("<I", 10_000) + b"x" * 10_000)
    assert len(audio.read_audio(path)) == 48_000


@pytest.mark.parametrize("id3v2_tag", [b"", b"ID3\x03\0\0\0\0\0\x10" + bytes(16)])
def test_flac_with_id3_tags_is_read_without_warning(tmp_path, caplog, id3v2_tag):
    path = save_audio(tmp_path / "a.flac", make_scene())
    expected = audio.read_audio(path)
    path.write_bytes(id3v2_tag + path.read_bytes() + b"TAG" + b"Kitchen".ljust(125, b"\0"))
    assert np.array_equal(audio.read_audio(path), expected)
    assert caplog.text == ""


def test_flac_without_length_is_read_completely(tmp_path, caplog):
    path = save_audio(tmp_path / "a.flac", make_scene())
    content = bytearray(path.read_bytes())
    content[22:26] = bytes(4)
    path.write_bytes(content)
    assert (len(audio.read_audio(path)), audio.read_duration(path), caplog.text) == (48_000, 3, "")


@pytest.mark.parametrize("name", ["a.flac", "a.wav", "a.m4a"])
def test_truncated_file_gives_decodable_audio_and_warning(tmp_path, caplog, name):
    path = (
        encode_audio(tmp_path / name, "aac", make_scene(), 16_000)
        if name == "a.m4a"
        else save_audio(tmp_path / name, make_scene())
    )
    expected = audio.read_audio(path)
    os.truncate(path, path.stat().st_size * 3 // 4)
    decoded = audio.read_audio(path)
    assert len(decoded) > 30_000
    assert np.array_equal(decoded, expected[: len(decoded)])
    assert f"{name}: damaged or cut short" in caplog.text


@pytest.mark.parametrize("name", ["a.ogg", "a.mp3", "a.wav"])
def test_concatenated_files_are_read_completely(tmp_path, caplog, name):
    path = tmp_path / name
    parts = [
        (
            encode_audio(path, "mp3", make_scene(), 16_000) if "mp3" in name else save_audio(path, make_scene())
        ).read_bytes()
        for _ in "ab"
    ]
    path.write_bytes(b"".join(parts))
    assert (audio.read_duration(path), len(audio.read_audio(path)) / 16_000) == pytest.approx((6, 6), abs=0.25)
    assert caplog.text == ""


def test_streaming_resampling_equals_one_shot_resampling():
    samples = generate_tones(10, ("Dog", 1, 9), rate=44_100)
    assert np.abs(audio.read_audio(samples, sample_rate=44_100) - soxr.resample(samples, 44_100, 16_000)).max() < 1e-5


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x.astype(np.float64),
        lambda x: (x * 2**15).astype(np.int16),
        lambda x: (x * 128 + 128.5).astype(np.uint8),
        lambda x: np.c_[x, x],
        lambda x: np.stack([x, x]),
        lambda x: x.tolist(),
    ],
)
def test_arrays_of_any_dtype_and_layout_are_read(convert):
    assert np.abs(audio.read_audio(convert(make_scene()), sample_rate=16_000) - make_scene()).max() < 0.01


def test_array_requires_sample_rate(detector):
    with pytest.raises(UsageError, match="sample_rate"):
        detector.detect(make_scene())


@pytest.mark.parametrize(
    ("rate", "channels", "message"), [(1, 1, "1 Hz"), (10**6, 1, "768,000"), (8000, 65, "65 chan")]
)
def test_unsupported_sample_rate_or_channel_count_is_rejected(tmp_path, rate, channels, message):
    with pytest.raises(InputError, match=message):
        audio.read_audio(save_audio(tmp_path / "a.wav", np.zeros((100, channels)), rate))


def test_playlist_opens_no_connection(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        address = f"http://127.0.0.1:{server.getsockname()[1]}/a.ts"
        (tmp_path / "a.m3u8").write_text(f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{address}\n#EXT-X-ENDLIST\n")
        with pytest.raises(InputError):
            audio.read_audio(tmp_path / "a.m3u8")
        with pytest.raises(BlockingIOError):
            server.accept()


def test_small_output_is_plain_wav(tmp_path):
    audio.write_wav(tmp_path / "a.wav", make_scene())
    assert (tmp_path / "a.wav").read_bytes()[:4] == b"RIFF"
    assert np.array_equal(audio.read_audio(tmp_path / "a.wav"), make_scene())


def test_output_above_4_gib_is_written_completely(tmp_path):
    path, length = tmp_path / "a.wav", 2**30 + 1000
    with audio.open_wav_writer(path) as writer:
        writer.write(make_scene())
        writer.seek(length - 48_000)  # The gap is sparse, and uses no disk space.
        writer.write(make_scene())
    assert audio.read_duration(path) == length / 16_000
    assert np.array_equal(soundfile.read(path, start=-48_000, dtype="float32")[0], make_scene())
