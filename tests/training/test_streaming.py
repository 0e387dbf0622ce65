"""Streaming graphs: their state, merged calls, and the graph that a GPU runs."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import onnx
import pytest
import soundfile
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from tone_model import FEATURES, generate_tones

import auricle
from auricle.audio.features import compute_log_mel
from auricle.core.events import Event
from auricle.detection.decoding import Decoding
from auricle.detection.learned import LEARNED_PART, LearnedHeads, pool_embedding
from auricle.detection.scorer import NETWORK_PART, ModelScorer
from auricle.live.score_streams import IncrementalStream, WindowStream, create_score_stream
from auricle.metrics.fscores import segment_f1
from auricle.models import model_file
from auricle.models.cuda import expand_int8_operators
from auricle.networks.modular import ModularSettings
from auricle.training.export import export_detector
from auricle.training.quantise import quantise_detector
from auricle.training.streaming import add_stream_state

FRONT = {"kind": "compact", "stages": [(8, 0), (8, 0), (8, 1), (16, 1), (16, 1)], "width": 16, "causal": True}
CONTEXT = {"kind": "strided-gru", "width": 8, "output_width": 12}
AUDIO = generate_tones(9.216, (300, 0.4, 1.5), (1000, 2, 2.3), (2000, 3, 7), (5000, 6, 6.1), noise_level=0.01)


def export_network(scaling="running", front=FRONT, context=CONTEXT):
    torch.manual_seed(0)
    network_settings = ModularSettings(scaling=scaling, front=front, context=context, frames_per_step=2)
    network = network_settings.build(FEATURES, ("Dog", "Cat"))
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
    network.forward_audio(torch.tensor(AUDIO[None]))  # Fits the batch norms, so that the scores depend on the input.
    return export_detector([network], Decoding())


@pytest.fixture(scope="module", params=["causal float32", "causal int8", "parallel int8"])
def plain_model(request):
    parallel_front = {"kind": "parallel", "branch": FRONT | {"causal": False}}
    is_causal = request.param.startswith("causal")
    model = (
        export_network()
        if is_causal
        else export_network("level", parallel_front, {"kind": "gru", "layers": 1, "width": 8})
    )
    return quantise_detector(model, AUDIO[None]) if request.param.endswith("int8") else model


@pytest.fixture(scope="module")
def streaming_model(plain_model):
    return add_stream_state(plain_model)


@pytest.fixture(scope="module")
def scorer(streaming_model):
    return ModelScorer(streaming_model)


def collect_windows(scorer, audio, chunk_size=1600, step=0.5):
    stream, starts = create_score_stream(scorer, step), range(0, len(audio), chunk_size)
    windows = [window for start in starts for window in stream.push_samples(audio[start : start + chunk_size])]
    return [*windows, *stream.finish()]


def collect_scores(*arguments, **options):
    return np.concatenate([scores[new_frames] for scores, new_frames in collect_windows(*arguments, **options)])


@pytest.mark.parametrize("step_count", [1, 7, 144])
def test_stream_state_does_not_change_window_scores(plain_model, scorer, step_count):
    windows = np.stack([AUDIO, AUDIO[::-1]])[:, : step_count * 1024]
    np.testing.assert_allclose(
        scorer.score_windows(windows), ModelScorer(plain_model).score_windows(windows), atol=1e-5
    )


@pytest.mark.parametrize("plain_model", ["causal float32", "causal int8"], indirect=True)
def test_causal_front_in_blocks_equals_front_in_one_pass(scorer):
    mels = compute_log_mel(AUDIO[None], FEATURES)[0]
    state = scorer.create_state()
    for end in range(16, len(mels) + 1, 16):
        scores, state = scorer.score_stream(mels[end - 16 : end], state, np.arange(end // 4)[None])
    np.testing.assert_allclose(state["history"], scorer.compute_embedding(AUDIO[None]), atol=1e-4)
    np.testing.assert_allclose(scores, scorer.score_windows(AUDIO[None]), atol=1e-4)


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.integers(1, len(AUDIO)), st.integers(500, 200_000), st.sampled_from([0.1, 0.5, 2, 60]))
def test_stream_scores_each_frame_once_for_any_chunk_size(scorer, sample_count, chunk_size, step):
    audio = AUDIO[:sample_count]
    scores = collect_scores(scorer, audio, chunk_size, step)
    assert len(scores) == -(-sample_count // 512)
    np.testing.assert_allclose(scores, collect_scores(scorer, audio, sample_count, step), atol=1e-5)


@pytest.mark.parametrize("plain_model", ["causal float32", "causal int8"], indirect=True)
def test_stream_scores_are_close_to_file_scores_despite_dc_offset(scorer):
    expected = scorer.score_windows(AUDIO[None])[0]
    assert np.abs(collect_scores(scorer, AUDIO + 0.3) - expected).mean() < 0.1 * expected.std(axis=0).mean()


@pytest.mark.parametrize("plain_model", ["parallel int8"], indirect=True)
def test_crop_is_scaled_as_part_of_its_window(scorer):
    mels = compute_log_mel(AUDIO[None], FEATURES)
    state = {**scorer.create_state(), "past_mels": mels[:, :-128]}
    _, state = scorer.score_stream(mels[0, -128:], state, np.arange(24, 32)[None])
    np.testing.assert_allclose(state["history"], scorer.compute_embedding(AUDIO[None])[:, -8:], atol=1e-4)


def test_digital_silence_scores_zero(scorer):
    scores = collect_scores(scorer, np.concatenate([AUDIO[:16_000], np.zeros(160_000, np.float32)]), 16_000)
    assert scores[:31].all()
    assert not scores[-31:].any()


def test_crops_with_wide_margins_equal_one_pass(monkeypatch):
    monkeypatch.setattr("auricle.live.score_streams.RECOMPUTED_SECONDS", 1.3)
    monkeypatch.setattr("auricle.live.score_streams.MARGIN_SECONDS", 1.3)
    scorer = ModelScorer(add_stream_state(export_network("bin", FRONT | {"causal": False})))
    stream, audio = create_score_stream(scorer, 0.5), AUDIO[:-1024]
    assert [*stream.push_samples(audio), *stream.finish()]
    history = stream._state["history"]
    _, state = scorer.score_stream(stream._mels, scorer.create_state(), np.arange(len(audio) // 1024)[None])
    np.testing.assert_allclose(history, state["history"][:, -history.shape[1] :], atol=1e-3)


def test_other_front_is_unchanged_and_uses_whole_windows():
    model = export_network(front={"kind": "plain"})
    assert add_stream_state(model) is model
    assert isinstance(create_score_stream(ModelScorer(model), 0.5), WindowStream)


def test_concurrent_streams_share_network_calls(streaming_model, monkeypatch):
    monkeypatch.setattr("auricle.detection.scorer.get_cpu_count", lambda: 1)
    scorer, streams = ModelScorer(streaming_model), [np.roll(AUDIO, 9000 * index) for index in range(6)]
    assert isinstance(create_score_stream(scorer, 0.5), IncrementalStream)
    expected = [collect_scores(scorer, audio, 16_000) for audio in streams]
    batch_sizes = record_batch_sizes(monkeypatch)
    with ThreadPoolExecutor(len(streams)) as executor:
        actual = list(executor.map(lambda audio: collect_scores(scorer, audio, 16_000), streams))
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    assert max(batch_sizes) > 1


def record_batch_sizes(monkeypatch):
    """Record the batch size of each network call. The first call is delayed, so that others queue behind it."""
    batch_sizes, run_all = [], model_file.OnnxGraph.run_all

    def run_and_record(graph, outputs, inputs):
        time.sleep(0 if batch_sizes else 0.3)
        batch_sizes.append(len(inputs["mel0"]))
        return run_all(graph, outputs, inputs)

    monkeypatch.setattr(model_file.OnnxGraph, "run_all", run_and_record)
    return batch_sizes


def test_graph_for_cuda_has_no_int8_operators_and_equal_scores(streaming_model, scorer):
    graph = expand_int8_operators(streaming_model.parts[NETWORK_PART])
    assert not any(node.op_type.startswith("QLinear") for node in onnx.load_from_string(graph).graph.node)
    expanded = ModelScorer(replace(streaming_model, parts={NETWORK_PART: graph}))
    np.testing.assert_allclose(expanded.score_windows(AUDIO[None]), scorer.score_windows(AUDIO[None]), atol=0.01)


def test_cuda_batches_windows_across_files(streaming_model, tmp_path, monkeypatch):
    """The CPU provider stands in for CUDA. Everything around the session is the code that a GPU runs."""

    def create_cpu_session(onnxruntime, graph, options):
        return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])

    streaming_model.write(model_path := tmp_path / "model.auricle")
    for index in range(5):
        soundfile.write(tmp_path / f"{index}.wav", np.roll(AUDIO, 9000 * index)[: 48_000 if index else 20_000], 16_000)

    def detect_events(device):
        results = auricle.detect_files(tmp_path, models=[model_path], device=device)
        return {
            result.name: [(event.label, event.onset, event.offset) for event in result.events] for result in results
        }

    expected = detect_events("cpu")
    monkeypatch.setattr(model_file, "create_cuda_session", create_cpu_session)
    batch_sizes = record_batch_sizes(monkeypatch)
    assert detect_events("cuda") == expected
    assert any(expected.values())
    assert sum(batch_sizes) == 5 > len(batch_sizes)


def test_learned_heads_score_a_stream_like_a_file(streaming_model):
    embedding = pool_embedding(ModelScorer(streaming_model).compute_embedding(AUDIO[None])[0], 1024)
    direction = embedding[80] - embedding.mean(axis=0)
    weights = np.append(10 * direction / np.linalg.norm(direction), -3)[:, None]
    heads = LearnedHeads(embedding.mean(axis=0), np.eye(len(direction)), weights)
    description = streaming_model.description | {
        "classes": ["Dog", "Cat", "Beep"],
        "decoding": {name: {} for name in ("Dog", "Cat", "Beep")},
        "learned_class_count": 1,
        "learned_heads": [{"label": "Beep", "effect": "raise"}],
    }
    del description["sound_classes"]
    model = replace(
        streaming_model, description=description, parts=streaming_model.parts | {LEARNED_PART: heads.to_bytes()}
    )
    detector = auricle.load(model, classes=["Beep"])
    listener = auricle.Listener(detector)
    live_events = [message for message in listener.feed(AUDIO) + listener.finish() if message.state == "end"]
    events = [Event("Beep", message.onset, message.offset) for message in live_events]
    assert segment_f1({"a": detector.detect(AUDIO, sample_rate=16_000)}, {"a": events}).micro_f1 > 0.8


def test_cuda_without_gpu_prints_one_line(cli, tone_model, tmp_path):
    if "CUDAExecutionProvider" in model_file.import_onnxruntime().get_available_providers():
        pytest.skip("onnxruntime-gpu is installed")
    soundfile.write(tmp_path / "a.wav", AUDIO, 16_000)
    result = cli("detect", tmp_path / "a.wav", "--model", tone_model, "--device", "cuda")
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1)
    assert "onnxruntime-gpu" in result.err
