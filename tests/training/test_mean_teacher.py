import json
import math
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from tone_corpus import TINY_NETWORK_SETTINGS, write_corpus
from tone_model import generate_tones

import auricle
from auricle.core.errors import InputError
from auricle.training.loop import train
from auricle.training.objective import DistributedContext
from auricle.training.recipe import load_recipe
from auricle.training.steps import TrainingLoop

ALL_AUGMENTATIONS = (
    "augmentation={mix=0.5, pitch=0.5, gain=0.5, shift_seconds=0.2, mixup=1, time_mask=[0.1, 0.2], filter=true}",
    "augmentation.frequency_mask=[0, 0.2]",
)
KILLED_AFTER_FOUR_STEPS = """
import os, signal, sys
from auricle.training.loop import train
train("crnn", *sys.argv[1:3], sys.argv[3:], lambda done, _: done > 3.5 and os.kill(os.getpid(), signal.SIGKILL))
"""


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("data"))


def create_loop(data, *settings, name="crnn"):
    """Return a training loop and its first batch."""
    recipe = load_recipe(name, [*TINY_NETWORK_SETTINGS, *settings])
    torch.manual_seed(0)
    loop = TrainingLoop(
        recipe.build_objective(data, DistributedContext()), recipe.training, torch.device("cpu"), DistributedContext()
    )
    return loop, {name: torch.from_numpy(values) for name, values in loop.objective.batches(0).items()}


def test_mean_teacher_learns_tone_classes_and_times(data, tmp_path):
    settings = [
        "training.steps=60",
        "training.validate_every=20",
        "training.learning_rate=0.02",
        "network.front.dropout=0",
    ]
    state = train("crnn", data, tmp_path, [*TINY_NETWORK_SETTINGS, *settings, "decoding.median_frames=3"])
    assert state.kept_figures["score"] > 1.8
    [event] = auricle.load(tmp_path).detect(generate_tones(1, ("Dog", 0.3, 0.8)), sample_rate=16_000)
    assert (event.label, event.onset, event.offset) == (
        "Dog",
        pytest.approx(0.3, abs=0.13),
        pytest.approx(0.8, abs=0.13),
    )


def test_teacher_is_running_mean_then_ema(data):
    loop, batch = create_loop(data, "loss.teacher_decay=0.75", "training.learning_rate=0.1")
    students = []
    for step in range(6):
        loop.train_step(batch, step)
        students.append(loop.objective.network.classifier.weight.detach().clone())
    expected = torch.stack(students[:4]).mean(0).lerp(students[4], 0.25).lerp(students[5], 0.25)
    torch.testing.assert_close(loop.objective.teacher.classifier.weight, expected)
    torch.testing.assert_close(loop.objective.teacher.scaling.mean, loop.objective.network.scaling.mean)


@pytest.mark.parametrize("consistency", ["mse", "bce"])
def test_ramp_scales_only_consistency_losses(data, consistency):
    loop, batch = create_loop(data, f"loss.consistency={consistency}", "training.ramp_steps=10")
    early, late = ((torch.manual_seed(0), loop.objective(batch, step))[1] for step in (0, 10))
    ratios = {name: (early[name] / late[name]).item() for name in late}
    low = math.exp(-5)
    assert ratios == pytest.approx({"strong": 1, "weak": 1, "frame_consistency": low, "clip_consistency": low})


def test_supervised_training_skips_teacher_and_unlabelled_clips(data):
    loop, batch = create_loop(data, "loss.consistency_weight=0")
    assert loop.train_step(batch, 0).keys() == {"strong", "weak"}
    assert len(batch["audio"]) == 6


def test_unannotated_classes_have_zero_loss(data):
    loop, batch = create_loop(data, "loss.consistency_weight=0")
    assert sum(loop.train_step(batch | {"known": torch.zeros(6, 3)}, 0).values()) == 0


@pytest.mark.parametrize("absent", [("weak",), ("unlabelled",), ("weak", "unlabelled"), ("strong",)])
def test_training_handles_absent_streams(tmp_path, absent):
    loop, batch = create_loop(write_corpus(tmp_path, **dict.fromkeys(absent, 0)), *ALL_AUGMENTATIONS)
    losses = loop.train_step(batch, 0)
    assert losses.keys() == {"strong", "weak", "frame_consistency", "clip_consistency"} - set(absent)
    assert all(0 < loss < 10 for loss in losses.values())
    figures = loop.objective.eval().validate()
    assert ("weak_f1" in figures, "psds1" in figures) == ("weak" not in absent, "strong" not in absent)


def test_missing_audio_is_logged_and_reported_as_coverage(cli, tmp_path):
    data = write_corpus(tmp_path)
    for number in range(7):
        (data / f"strong{number}.wav").unlink()
    result = cli(
        "train", "crnn", "--data", data, "-o", tmp_path / "run", *(f"--set={item}" for item in TINY_NETWORK_SETTINGS)
    )
    stderr_text = " ".join(result.err.split())
    assert result.status == 0
    assert stderr_text.index("7 of 28") < stderr_text.index("coverage 0.750")


@pytest.mark.parametrize("scaling", ["bin", "bin-range", "clip", "level", "local-level"])
def test_silence_gives_finite_loss_and_gradients(tmp_path, scaling):
    silence = write_corpus(tmp_path, level=0, hiss=0)
    loop, batch = create_loop(silence, f"network.scaling={scaling}", "loss.consistency=bce", *ALL_AUGMENTATIONS)
    loss = sum(loop.objective(batch, 5).values())
    loss.backward()
    assert loss.isfinite()
    assert all(weight.grad.isfinite().all() for weight in loop.objective.network.parameters())


def test_diverged_weights_are_not_saved(data, tmp_path):
    with pytest.raises(InputError, match="diverged"):
        train("crnn", data, tmp_path, [*TINY_NETWORK_SETTINGS, "training.learning_rate=1e30", "training.steps=4"])
    assert not [*tmp_path.glob("*.safetensors"), *tmp_path.glob("*.auricle")]


def test_resume_after_sigkill_is_bit_exact(data, tmp_path):
    settings = [
        *TINY_NETWORK_SETTINGS,
        *ALL_AUGMENTATIONS,
        "training={steps=6, ramp_steps=5, checkpoint_every=3, validate_every=2}",
    ]
    train("crnn", data, tmp_path / "whole", settings)
    killed = subprocess.run([sys.executable, "-c", KILLED_AFTER_FOUR_STEPS, data, tmp_path / "killed", *settings])
    assert killed.returncode == -signal.SIGKILL
    steps = []
    train("crnn", data, tmp_path / "killed", settings, lambda done, _: steps.append(round(done)))
    assert steps == [4, 5, 6]
    for name in ("checkpoint", "network"):
        uninterrupted, resumed = (load_file(tmp_path / run / f"{name}.safetensors") for run in ("whole", "killed"))
        torch.testing.assert_close(resumed, uninterrupted, rtol=0, atol=0)


def test_distributed_ranks_use_disjoint_clips(data, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", f"--master-port={port}"]
    recorder = [Path(__file__).with_name("record_training.py"), tmp_path]
    command = [
        "train",
        "crnn",
        "--data",
        data,
        "-o",
        tmp_path / "run",
        *(f"--set={item}" for item in TINY_NETWORK_SETTINGS),
    ]
    loopback = {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
    subprocess.run([*torchrun, *recorder, *command], env=os.environ | loopback, check=True, timeout=300)
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    assert first["shapes"] == second["shapes"] == [[8, 4, 6]] * 2
    assert len({*first["trained"], *second["trained"]}) == 32
    assert len({*first["scored"], *second["scored"]}) == len(first["scored"] + second["scored"]) == first["held_out"]
    assert first["scored"] and second["scored"]
    assert (first["figures"], first["weights"]) == (second["figures"], second["weights"])
    assert auricle.load(tmp_path / "run").classes == ("Cat", "Dog", "Speech")
