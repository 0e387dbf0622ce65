import itertools
from dataclasses import replace

import numpy as np
import pytest
import soundfile
import torch
from tone_bank import make_tone_bank
from tone_corpus import SHORT_RUN_SETTINGS, TINY_NETWORK_SETTINGS, write_corpus
from tone_model import generate_tones

import auricle
from auricle.core.errors import InputError, UsageError
from auricle.models.model_file import ModelFile
from auricle.networks.tdcn import StftBasis, Tdcn, TdcnSettings, overlap_add, split_padded_frames
from auricle.separation.graphs import ClassGraph, SourceGraph
from auricle.separation.spectrum import compute_band_power
from auricle.training.detector_recipe import load_trained_network
from auricle.training.loop import train
from auricle.training.objective import DistributedContext
from auricle.training.objectives.class_separation import _compute_error_energy
from auricle.training.objectives.separated_detection import SeparatedDetector
from auricle.training.objectives.separation_losses import compute_mixit_loss, compute_pit_loss
from auricle.training.objectives.source_separation import export_tdcn, load_tdcn
from auricle.training.recipe import load_recipe
from auricle.training.run import Run

ON_CPU = ("training.device=cpu", "training.precision=float32", "training.ramp_steps=2")
TINY_TDCN = (
    *ON_CPU,
    "network={width=16, hidden=16, repeats=1}",
    "data={batch=8, clip_seconds=0.25, validation_batches=2}",
    "training.learning_rate=0.01",
)
TINY_CLASSES = (
    *ON_CPU,
    "network={widths=[8, 8, 8], frame_width=32, frame_layers=1}",
    "remix={scenes=8, loaded=4, frames=32}",
    "mixer={semitones=0, reverb=0, synthetic=0, colour=0}",
    "training={optimiser='adam', learning_rate=0.02, repeats=20, storage='float32'}",
)


def make_noise(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


@pytest.fixture(scope="module")
def bank(tmp_path_factory):
    return make_tone_bank(tmp_path_factory.mktemp("bank"))


@pytest.fixture(scope="module")
def fuss(tmp_path_factory):
    """Each mixture is a low hum with a high beep, or the hum alone."""
    directory = tmp_path_factory.mktemp("fuss")
    for split, index in itertools.product(("train", "validation"), range(6)):
        sources = {"background0_sound": generate_tones(0.25, (200 + 20 * index, 0, 1))}
        if index:
            sources["foreground0_sound"] = generate_tones(0.25, (3000 + 50 * index, 0.02 * index, 0.2), noise_level=0)
        (source_directory := directory / split / f"example{index}_sources").mkdir(parents=True)
        soundfile.write(directory / split / f"example{index}.wav", sum(sources.values()), 16_000)
        for name, audio in sources.items():
            soundfile.write(source_directory / f"{name}.wav", audio, 16_000)
    return directory


@pytest.fixture(scope="module")
def pit_run(fuss, tmp_path_factory):
    directory = tmp_path_factory.mktemp("pit")
    return directory, train("tdcn-small", fuss, directory, [*TINY_TDCN, "training.steps=50"])


@pytest.mark.parametrize(("recipe", "millions"), [("tdcn", 9.3), ("tdcn-mixit", 9.6), ("tdcn-small", 1.3)])
def test_tdcn_parameter_count(recipe, millions):
    network = Tdcn(load_recipe(recipe).network)
    assert sum(weight.numel() for weight in network.parameters()) / 1e6 == pytest.approx(millions, abs=0.08)


def test_unit_masks_reconstruct_audio():
    basis, audio = StftBasis(), make_noise(2, 1001)
    parts, features = basis.analyse_frames(split_padded_frames(audio, basis.size, basis.hop))
    frames = basis.synthesise_frames(parts[:, None], torch.ones_like(features)[:, None])
    torch.testing.assert_close(overlap_add(frames, basis.hop)[:, 0, :1001], audio, atol=1e-5, rtol=0)


@pytest.mark.parametrize("front", ["stft", "learned"])
def test_sources_sum_to_input_in_torch_and_onnx(front):
    network = Tdcn(TdcnSettings(front=front, sources=3, width=8, hidden=8, repeats=2))
    graph = SourceGraph(export_tdcn(network))
    for audio in (make_noise(1, 1), make_noise(3, 777), torch.zeros(1, 300)):
        sources = network(audio).detach()
        torch.testing.assert_close(sources.sum(1), audio, atol=1e-5, rtol=0)
        np.testing.assert_allclose(graph.separate_sources(audio.numpy()), sources, atol=2e-3)


def compute_reference_loss(reference, estimate, mixture):
    floor = 0.001 * reference.square().sum() if reference.any() else 0.01 * mixture.square().sum()
    return 10 * torch.log10((reference - estimate).square().sum() + floor)


@pytest.mark.parametrize("seed", range(4))
def test_losses_match_exhaustive_search(seed):
    references, estimates = make_noise(4, 200, seed=seed), make_noise(4, 200, seed=seed + 9)
    references[seed + 1 :] = 0
    estimates = 0.3 * estimates + references.roll(seed, 0)
    mixture, pair = references.sum(0), torch.stack([references[::2].sum(0), references[1::2].sum(0)])
    pit = min(
        sum(map(compute_reference_loss, references, order, [mixture] * 4))
        for order in itertools.permutations(estimates)
    )
    assignments = map(torch.tensor, itertools.product([False, True], repeat=4))
    mixit = min(
        sum(
            map(
                compute_reference_loss,
                pair,
                [estimates[assignment].sum(0), estimates[~assignment].sum(0)],
                [mixture] * 2,
            )
        )
        for assignment in assignments
    )
    assert compute_pit_loss(references[None], estimates[None]).item() == pytest.approx(pit.item(), abs=1e-3)
    assert compute_mixit_loss(pair[None], estimates[None]).item() == pytest.approx(mixit.item(), abs=1e-3)


@pytest.mark.parametrize("loss", [compute_pit_loss, compute_mixit_loss])
@pytest.mark.parametrize("levels", [(0, 0), (1, 0), (1, 1)])
def test_silence_gives_finite_losses_and_gradients(loss, levels):
    network = Tdcn(TdcnSettings(sources=2, width=4, hidden=4, repeats=1))
    references = make_noise(1, 2, 600) * torch.tensor(levels)[:, None]
    total = loss(references, network(references.sum(1))) + loss(references, torch.zeros_like(references))
    total.backward()
    assert total.isfinite() and all(weight.grad.isfinite().all() for weight in network.parameters())


def test_pit_run_separates_fuss_mixtures(pit_run, fuss, cli, tmp_path):
    directory, state = pit_run
    assert state.kept_figures["score"] > 8
    mixtures = sorted((fuss / "validation").glob("*.wav"))
    assert cli("separate", *mixtures, "-o", tmp_path, "--model", directory).status == 0
    assert sorted(path.name for path in (tmp_path / "example1").iterdir()) == ["1.wav", "2.wav", "3.wav", "4.wav"]
    scores = auricle.evaluate_stems(fuss / "validation", tmp_path)
    assert scores.mixtures == 6 and scores.multi_source_si_snri > 8


def test_pit_refuses_mixer_settings_for_fuss(fuss, tmp_path):
    with pytest.raises(UsageError, match=r"mixer\.\w+ has no effect"):
        train("tdcn-small", fuss, tmp_path, [*TINY_TDCN, "mixer.reverb=0"])


def test_pit_on_bank_requires_enough_outputs(bank, tmp_path):
    assert train("tdcn-small", bank, tmp_path / "a", [*TINY_TDCN, "training.steps=1"]).step == 1
    with pytest.raises(UsageError, match=r"may have 4 sources, but network\.sources is 2"):
        train("tdcn-small", bank, tmp_path / "b", [*TINY_TDCN, "network.sources=2"])


def test_mixit_learns_from_unlabelled_recordings(tmp_path):
    for index in range(12):
        soundfile.write(tmp_path / f"{index}.wav", generate_tones(0.4, ((300, 1200, 3000)[index % 3], 0, 1)), 16_000)
    settings = [*TINY_TDCN, "training.steps=50", "data.held_out=0.3"]
    assert train("tdcn-mixit-small", tmp_path, tmp_path / "run", settings).kept_figures["score"] > 8
    (tmp_path / "none").mkdir()
    with pytest.raises(InputError, match="no audio found"):
        train("tdcn-mixit-small", tmp_path / "none", tmp_path / "other", settings)


def test_class_separator_learns_and_export_matches_network(bank, tmp_path):
    assert train("separator", bank, tmp_path, [*TINY_CLASSES, "training.steps=40"]).kept_figures["score"] > 4
    objective = Run(tmp_path).read_recipe().build_objective(bank, DistributedContext())
    Run(tmp_path).load_network(objective.network)
    power, hints = compute_band_power(generate_tones(3.05, ("Dog", 1, 2))), np.ones(len(objective.classes), np.float32)
    expected = objective.network.eval()(torch.tensor(power[None]), torch.tensor(hints[None]))[0].detach()
    logits = ClassGraph(ModelFile.read(tmp_path)).compute_logits(
        power, hints.nonzero()[0], np.ones((len(hints), len(power)))
    )
    np.testing.assert_allclose(logits, expected, atol=2e-3)


def test_band_error_equals_masked_spectrum_error(bank):
    objective = load_recipe("separator", [*TINY_CLASSES, "hint_drop_probability=0"]).build_objective(
        bank, DistributedContext()
    )
    batch = {name: torch.as_tensor(values) for name, values in objective.batches(0).items()}
    torch.manual_seed(0)
    spectra, labels = objective.remixer(batch)
    torch.manual_seed(0)
    targets = objective._compute_targets(batch)
    masks = torch.rand_like(targets.ideal_masks)
    mixture = spectra.sum(1).flatten(2)
    for stem in range(len(objective.classes) + 1):
        expected = (spectra.flatten(3) * (labels == stem)[..., None, None]).sum(1)
        error = (masks[:, stem] @ objective.bands.T * mixture - expected).square().sum((1, 2))
        expected = error / (mixture.square().sum((1, 2)) + 1e-9)
        is_active = mixture.square().sum((1, 2)) > 1e-3
        torch.testing.assert_close(
            _compute_error_energy(masks, targets)[is_active, stem], expected[is_active], atol=1e-3, rtol=0
        )


@pytest.fixture(scope="module")
def detector_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("detector")
    data = write_corpus(directory)
    train("crnn", data, directory / "run", TINY_NETWORK_SETTINGS)
    return data, directory / "run"


@pytest.mark.parametrize("recipe", ["separated", "separated-joint"])
def test_detection_with_separation(recipe, detector_run, pit_run, tmp_path):
    (data, detector), (separator, _) = detector_run, pit_run
    train(recipe, data, tmp_path, [*SHORT_RUN_SETTINGS, f"detector={detector}", f"separator={separator}"])
    before, after = (SeparatedDetector(load_trained_network(detector), load_tdcn(separator)).eval() for _ in range(2))
    Run(tmp_path).load_network(after)
    changed = {name for name, value in after.state_dict().items() if not value.equal(before.state_dict()[name])}
    assert {name.split(".")[0] for name in changed} == {"tuned", "mixture_logit", *["separator"] * ("joint" in recipe)}
    assert not any("running" in name for name in changed)

    audio = generate_tones(1.024, ("Dog", 0.2, 0.7))
    audio -= audio.mean()
    unseparated, original, fused = (
        auricle.load(model, separate=separate).scores(audio, sample_rate=16_000, raw=True).values
        for model, separate in [(tmp_path, False), (detector, False), (tmp_path, True)]
    )
    np.testing.assert_array_equal(unseparated, original)
    np.testing.assert_allclose(fused, after(torch.tensor(audio[None])).frames[0].detach(), atol=2e-3)
    model = ModelFile.read(tmp_path)
    with pytest.raises(InputError, match=r"separation\.json"):
        auricle.load(replace(model, parts=model.parts | {"separation.json": b"{}"}), separate=True)


def test_detector_run_is_refused_as_separator(detector_run, tmp_path):
    data, detector = detector_run
    with pytest.raises(UsageError, match="pit or mixit"):
        train("separated", data, tmp_path, [*SHORT_RUN_SETTINGS, f"detector={detector}", f"separator={detector}"])
