import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from tone_bank import PITCHES, generate_tone, make_tone_bank, write_bank
from tone_model import generate_tones, make_tone_model

import auricle
from auricle.metrics.separation import compute_si_snr
from auricle.models.model_file import ModelFile
from auricle.networks.class_separator import ClassSeparatorSettings
from auricle.networks.guided_separator import GuidedSeparator
from auricle.separation.graphs import ClassGraph
from auricle.separation.spectrum import compute_band_power

SETTINGS = [
    "network={widths=[8,8,8], frame_width=32, frame_layers=0}",
    "guidance={batch_size=2, frames=32}",
    "scenes={synthetic_count=0, semitones=1}",
    "training={steps=10, ramp_steps=1, workers=0, precision='float32', storage='float16'}",
]
EVENTS = {"Dog": (2000, 0.2, 0.8), "Doorbell": (3500, 1.3, 1.9), "Alarm_bell_ringing": (6000, 2.4, 3)}


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    directory = make_tone_bank(tmp_path_factory.mktemp("catalog"))
    write_bank(directory, {"foreground/Doorbell/0.wav": generate_tone(3500, 1)})
    labels = {name: name for name in PITCHES} | {"Doorbell": "Doorbell,Alarm_bell_ringing"}
    paths = [path.relative_to(directory) for path in directory.rglob("*.wav") if path.parent.name != "unlabelled"]
    rows = [f"{path}\ttrain\t{path.parts[0]}\t{labels.get(path.parent.name, '')}\n" for path in sorted(paths)]
    (directory / "home.tsv").write_text("path\tsplit\trole\tlabels\n" + "".join(rows))
    auricle.train("household-separator", directory, directory / "run", SETTINGS)
    return directory / "run"


def test_graph_matches_network_on_scores_with_raised_peaks(run_directory):
    network = GuidedSeparator(3, ClassSeparatorSettings(widths=(8, 8, 8), frame_width=32, frame_layers=0)).eval()
    network.load_state_dict(load_file(run_directory / "network.safetensors"))
    power = compute_band_power(generate_tones(1, EVENTS["Dog"]))
    step_scores, indices = np.random.default_rng(0).random((3, len(power) // 4), np.float32), np.array([2, 0, 0])
    step_scores *= np.float32([[1], [0.25], [0.04]]) / step_scores.max(axis=1, keepdims=True)
    raised_scores = step_scores * np.float32([[1], [2], [5]])
    expected = network(*(torch.tensor(values[None]) for values in (power, raised_scores, indices)))[0].detach()
    logits = ClassGraph(ModelFile.read(run_directory)).compute_logits(power, indices, step_scores.repeat(4, axis=1))
    np.testing.assert_allclose(logits, expected, atol=0.02)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {"Dog": ["Dog"], "Alarm_bell_ringing": ["Doorbell", "Alarm_bell_ringing"]}),
        ({"keep": ["Doorbell"]}, {"kept": ["Doorbell"]}),
        ({"remove": ["Doorbell"]}, {"kept": ["Dog", "Alarm_bell_ringing"]}),
    ],
)
def test_stems_follow_scores_of_detector(options, expected, run_directory):
    detector = make_tone_model({name: hz for name, (hz, _, _) in EVENTS.items()})
    separator = auricle.Separator(run_directory, detector=detector, **options)
    stems = separator.separate(generate_tones(3.2, *EVENTS.values()), sample_rate=16_000)
    assert stems.keys() - {"other"} == expected.keys()
    for stem_name, names in expected.items():
        assert compute_si_snr(generate_tones(3.2, *map(EVENTS.get, names), noise_level=0), stems[stem_name]) > 10


def test_bundled_separator_has_each_root_class_of_default_detector():
    roots = tuple(name for name, sound_class in auricle.load().sound_classes.items() if not sound_class.parent)
    assert ClassGraph(ModelFile.read("separator")).classes == roots
