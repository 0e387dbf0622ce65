from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from tone_corpus import TINY_NETWORK_SETTINGS, write_corpus

import auricle
from auricle.core.errors import InputError, UsageError
from auricle.data.clips import Clip
from auricle.data.embeddings import EmbeddingStore
from auricle.training.objective import DistributedContext
from auricle.training.recipe import load_recipe

RAMP = np.tile((np.arange(496, dtype=np.float32) + 0.5) / 496, (2, 1))  # Each frame holds its relative time.


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("data"), strong=9, weak=6, unlabelled=2)


def write_hdf5(path, names, frames):
    with h5py.File(path, "w") as file:
        file.create_dataset("filenames", data=list(names))
        file.create_dataset("frame_embeddings", data=np.stack([frames] * len(names)))
    return path


def read_steps(source, name="audio/a.1.wav", seconds=4, start_seconds=0, width=2):
    store = EmbeddingStore(source, width)
    store.add_recordings([name])
    clip = Clip(name, np.zeros(0), recording=name, start_seconds=start_seconds, recording_samples=seconds * 16_000)
    return store.read_batch([clip], 16 * 1024)[0, :, 0]


def test_frames_are_aligned_with_steps(tmp_path):
    times = 2 + (np.arange(16) + 0.5) * 0.064
    hdf5_path = write_hdf5(tmp_path / "train.hdf5", ["a.1"], RAMP)
    np.testing.assert_allclose(10 * read_steps(hdf5_path, start_seconds=2), times, atol=0.011)
    (tmp_path / "arrays").mkdir()
    np.save(tmp_path / "arrays/a.1.npy", RAMP.T)
    np.testing.assert_allclose(4 * read_steps(tmp_path / "arrays", start_seconds=2), times, atol=0.005)


def test_mismatched_embeddings_are_refused(tmp_path):
    path = write_hdf5(tmp_path / "train.hdf5", ["a.1"], RAMP)
    for arguments, message in [
        ({"name": "b.wav"}, "no embeddings for b.wav"),
        ({"width": 3}, r"\(frames, 3\)"),
        ({"seconds": 30}, "span 10 s"),
    ]:
        with pytest.raises(InputError, match=message):
            read_steps(path, **arguments)
    with pytest.raises(InputError, match="matches both"):
        EmbeddingStore(path, 2).add_recordings(["train/a.1.wav", "test/a.1.wav"])


def test_extracted_embeddings_replace_the_encoder(data, tmp_path, monkeypatch):
    monkeypatch.chdir(Path(__file__).parent)
    settings = [*TINY_NETWORK_SETTINGS, "network.encoder.factory=user_parts:Encoder"]
    paths = auricle.embed("crnn", data, tmp_path / "arrays", settings)
    assert len(paths) == 17 and np.load(paths[0]).shape == (16, 6)
    modification_time = paths[0].stat().st_mtime_ns
    assert auricle.embed("crnn", data, tmp_path / "arrays", settings)[0].stat().st_mtime_ns == modification_time
    with pytest.raises(UsageError, match="--overwrite"):
        auricle.embed("crnn", data, tmp_path / "arrays", [*settings, "network.encoder.fine_tune=true"])

    recipe = load_recipe("crnn", [*settings, f"data.embeddings={tmp_path / 'arrays'}"])
    objective = recipe.build_objective(data, DistributedContext())
    torch.manual_seed(0)
    batch = {name: torch.from_numpy(values) for name, values in objective.batches(0).items()}
    torch.testing.assert_close(batch["embeddings"], recipe.network.encoder.build()(batch["audio"]))
    objective.network.encoder.register_forward_pre_hook(lambda *_: pytest.fail("The encoder ran."))
    assert objective(batch, 0)["strong"] > 0 and objective.eval().validate()


def test_precomputed_encoder_trains_and_predicts(data, cli, tmp_path):
    path = write_hdf5(tmp_path / "all.hdf5", [path.stem for path in data.glob("*.wav")], RAMP)
    settings = [*TINY_NETWORK_SETTINGS, "network.encoder={kind='precomputed', width=2}", f"data.embeddings={path}"]
    settings += ["network.frames_per_step=2", "augmentation={mixup=1, shift_seconds=0.2, time_mask=[0.1, 0.2]}"]
    result = cli("train", "crnn", "--data", data, "-o", tmp_path / "run", *(f"--set={setting}" for setting in settings))
    assert result.status == 0 and "auricle predict" in result.err
    assert cli("predict", tmp_path / "run", "--data", data, "--embeddings", path, "-o", tmp_path / "scores").status == 0
    scores = auricle.read_scores(tmp_path / "scores")
    assert len(scores) == 17 and next(iter(scores.values())).values.shape == (32, 3)
