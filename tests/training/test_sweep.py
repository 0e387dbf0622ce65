import numpy as np
import pytest
from tone_corpus import TINY_NETWORK_SETTINGS, write_corpus
from tone_model import make_tone_model

from auricle.core.errors import InputError, UsageError
from auricle.training.run import Run
from auricle.training.sweep import parse_values, sweep


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("data"))


def test_sweep_trains_once_per_non_decoding_value(cli, data, tmp_path):
    arguments = ["sweep", "crnn", "features.window=hann,kaiser", "decoding.median_frames=3,7", "--data", data]
    arguments += ["-o", tmp_path, *(f"--set={setting}" for setting in TINY_NETWORK_SETTINGS)]
    result = cli(*arguments)
    assert result.status == 0
    runs = sorted(path for path in tmp_path.iterdir() if path.is_dir())
    assert [Run(run).read_recipe().features.window for run in runs] == ["hann", "kaiser"]
    table = (tmp_path / "sweep.tsv").read_text()
    header, *rows = (line.split("\t") for line in table.splitlines())
    assert header[:4] == ["features.window", "decoding.median_frames", "psds1", "psds2"]
    assert [row[:2] for row in rows] == [["hann", "3"], ["hann", "7"], ["kaiser", "3"], ["kaiser", "7"]]
    assert "kaiser" in result.out
    assert (tmp_path / "sweep.png").read_bytes().startswith(b"\x89PNG")

    checkpoint_mtime = (runs[0] / "checkpoint.safetensors").stat().st_mtime_ns
    assert cli(*arguments).status == 0
    assert (runs[0] / "checkpoint.safetensors").stat().st_mtime_ns == checkpoint_mtime
    assert (tmp_path / "sweep.tsv").read_text() == table


def test_finished_run_is_scored_per_decoding(data, tmp_path):
    values = {"decoding.threshold": ["0.5"], "augmentation.noise_snr": [(3, 9)], "network.context": [{"layers": 1}]}
    (trial,) = sweep("crnn", values | {"training.seed": np.arange(1)}, data, tmp_path, TINY_NETWORK_SETTINGS)
    assert list(trial.settings.values()) == [0.5, [3, 9], {"layers": 1}, 0]
    assert Run(trial.run).read_recipe().augmentation.noise_snr == (3, 9)
    make_tone_model().write(Run(trial.run).model_path)  # Replaces the two-step model with an accurate one.
    correct, no_events = sweep(trial.run, {"decoding.threshold": [0.5, 1]}, data, tmp_path)
    assert (correct.figures["intersection_f1"], no_events.figures["intersection_f1"]) == (1, 0)
    correct, oversmoothed = sweep(trial.run, {"medians.Dog": [3, 63]}, data, tmp_path)
    assert correct.figures["psds1"] == pytest.approx(1)
    assert oversmoothed.figures["collar_f1"] == pytest.approx(2 / 3)
    with pytest.raises(UsageError, match="only decoding keys"):
        sweep(trial.run, {"features.window": ["hann"]}, data, tmp_path)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"features.window": ["hann", "square"]}, "features.window"),
        ({"features.windw_size": [512]}, "Did you mean 'features.window_size'"),
        ({"decoding.median": [3]}, "Did you mean 'decoding.median_frames'"),
        ({"decoding.median_frames": [3, 0]}, "median_frames"),
        ({"medians.Dgo": [3]}, "Did you mean 'Dog'"),
        ({"training.seed": range(20), "features.mels": range(8, 28)}, "200 combinations"),
    ],
)
def test_invalid_value_is_refused_before_training(data, tmp_path, values, message):
    with pytest.raises(UsageError, match=message):
        sweep("crnn", values, data, tmp_path, TINY_NETWORK_SETTINGS)
    assert not list(tmp_path.iterdir())


def test_data_without_strong_labels_is_refused_before_training(tmp_path):
    with pytest.raises(InputError, match="strong labels"):
        sweep("crnn", {"training.seed": [0]}, write_corpus(tmp_path, strong=0), tmp_path / "out", TINY_NETWORK_SETTINGS)
    assert not (tmp_path / "out").exists()


def test_parse_values_keeps_commas_inside_brackets():
    assert parse_values(["a=[0, 9],[6,30]", "b = x, {k=1, j=2}"]) == {
        "a": ["[0, 9]", "[6,30]"],
        "b": ["x", "{k=1, j=2}"],
    }
    assert parse_values(["a=[[4,0],[4,1]],'x,y'"]) == {"a": ["[[4,0],[4,1]]", "'x,y'"]}
    with pytest.raises(UsageError, match="KEY=A,B"):
        parse_values(["a"])


def test_self_training_uses_first_round_labels(cli, data, tmp_path):
    settings = [f"--set={setting}" for setting in TINY_NETWORK_SETTINGS]
    assert cli("train", "crnn", "--data", data, "-o", tmp_path / "first", *settings).status == 0
    settings.append(f"--set=data.first_round={tmp_path / 'first'}")
    result = cli("train", "crnn", "--data", data, "-o", tmp_path / "second", *settings)
    assert result.status == 0
    assert "Labelling 8 unlabelled clips" in result.err
    assert len({(tmp_path / run / "network.safetensors").read_bytes() for run in ("first", "second")}) == 2
