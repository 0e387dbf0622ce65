import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from tone_bank import SAMPLE_RATE, generate_tone, make_tone_bank, write_bank

import auricle
from auricle.core.errors import InputError, UsageError
from auricle.data.catalog import Catalog
from auricle.data.scene_plans import ScenePlanner, SceneSettings, SourcePlan
from auricle.data.synthetic_alarms import generate_fire_horn, generate_siren, generate_smoke_alarm
from auricle.models.model_file import ModelFile
from auricle.networks.scaling import LevelScaling, LocalLevelScaling
from auricle.separation.graphs import SEPARATOR_PART, ClassGraph, compute_softmax
from auricle.separation.spectrum import compute_band_power
from auricle.training.detector_recipe import load_trained_network
from auricle.training.objective import DistributedContext
from auricle.training.pretraining.device_bank import DeviceBank
from auricle.training.pretraining.device_mixer import FRAME_SAMPLES, mix_scenes, render_sources
from auricle.training.recipe import load_recipe
from auricle.training.weight_recovery import recover_network

HEADER = "path\tsplit\trole\tlabels\tunsure\tgroup\tkind\tannotated\n"
SMALL_NETWORK = (
    "{front={kind='compact', stages=[[4,0],[8,0],[8,1],[8,1]], width=16}, encoder_width=8,"
    " context={kind='strided-gru', width=8, output_width=12}}"
)
SMALL_RUN = [
    f"network={SMALL_NETWORK}",
    "scenes.synthetic_count=0",
    "pretraining={batch_size=2, render_size=2, render_count=1}",
    "training={ramp_steps=1, workers=0, precision='float32'}",
]
WITHOUT_TEACHERS = [
    ("pretraining.companion", None),
    "pretraining.teachers=[]",
    "scenes.distorted_ratio=0",
    "training.storage='float32'",
]


@pytest.fixture(scope="module")
def catalog_directory(tmp_path_factory):
    directory = make_tone_bank(tmp_path_factory.mktemp("catalog"))
    write_bank(
        directory, {"foreground/Doorbell/0.wav": generate_tone(3500, 1), "weak/0.wav": generate_tone(700, 1, 1, 1)}
    )
    rows = []
    for path in sorted(path.relative_to(directory) for path in directory.rglob("*.wav")):
        role = path.parts[0]
        labels = {"foreground": path.parent.name, "weak": "Cat"}.get(role, "")
        labels += ",Alarm_bell_ringing" * (labels == "Doorbell")
        if role != "unlabelled":
            rows.append(f"{path}\t{'dev' if path.stem == '2' else 'train'}\t{role}\t{labels}\t\t\t\t1\n")
    (directory / "home.tsv").write_text(HEADER + "".join(rows))
    return directory


@pytest.fixture(scope="module")
def bank(catalog_directory):
    return DeviceBank(Catalog(catalog_directory / "home.tsv", "train"), torch.device("cpu"))


def render_scenes(bank, **settings):
    planner = ScenePlanner(bank.entries, bank.lengths.numpy(), SceneSettings(semitones=0.5, **settings))
    torch.manual_seed(0)
    plan = torch.tensor(planner.plan_scenes(np.random.default_rng(0), 16, 128 * FRAME_SAMPLES, 80))
    sources = render_sources(bank, plan, 128 * FRAME_SAMPLES)
    return sources, mix_scenes(bank, sources, 16, reverb_ratio=0)


def test_catalog_reads_only_requested_split(catalog_directory):
    catalog = Catalog(catalog_directory / "home.tsv", "train")
    assert catalog.classes == ("Alarm_bell_ringing", "Cat", "Dog", "Doorbell")
    assert not any(entry.group.endswith("2.wav") for entry in catalog.entries)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("absent.wav\ttrain\tother\t", "absent.wav does not exist"),
        ("weak/0.wav\ttrain\tforeground\t", "has no label"),
        ("weak/0.wav\ttrain\tfront\tCat", "must be one of foreground"),
        ("weak/0.wav\ttrian\tweak\tCat", "split of weak/0.wav must be one of train"),
        ("weak/0.wav\tdev\tweak\tCat", "no row has the split train"),
    ],
)
def test_invalid_catalog_row_is_refused(catalog_directory, row, message):
    (catalog_directory / "invalid.txt").write_text(f"{HEADER}{row}\t\t\t\t1\n")
    with pytest.raises(InputError, match=message):
        Catalog(catalog_directory / "invalid.txt", "train")
    (catalog_directory / "invalid.txt").unlink()


def test_frame_labels_mark_frames_that_contain_class_tone(bank):
    _, scenes = render_scenes(bank, weak_ratio=0, transient_ratio=0)
    power = torch.fft.rfft(scenes.audio.unflatten(1, (-1, FRAME_SAMPLES)) * torch.hann_window(FRAME_SAMPLES)).abs() ** 2
    tone_bin = 700 * FRAME_SAMPLES // SAMPLE_RATE
    prominence = power[..., tone_bin - 1 : tone_bin + 3].amax(2) / power[..., tone_bin + 8 : tone_bin + 16].mean(2)
    labels = scenes.labels[..., bank.classes.index("Cat")]
    assert (prominence[labels == 1] > 30).float().mean() > 0.9
    assert (prominence[labels == 0] > 300).float().mean() < 0.05


def test_sources_have_planned_level(bank):
    sources, _ = render_scenes(bank, weak_ratio=0)
    powers = sources.audio.unflatten(1, (-1, FRAME_SAMPLES)).square().mean(2)
    levels = 10 * (powers.sum(1) / sources.activity.sum(1)).log10()
    is_used = sources.plan.scene < 16
    np.testing.assert_allclose(levels[is_used], sources.plan.level_db[is_used, 0], atol=1)


def test_weak_recording_gives_tag_without_known_frames(bank):
    sources, scenes = render_scenes(bank, weak_ratio=1, transient_ratio=0)
    is_single_source = torch.bincount(sources.plan.scene)[:16] == 1
    cat_index = bank.classes.index("Cat")
    assert scenes.tags[:, cat_index].all()
    assert not scenes.labels[is_single_source].any()
    assert scenes.known[is_single_source][..., cat_index].float().mean() < 0.3


def test_smoke_alarms_have_sounder_pitch():
    for seed in range(20):
        audio = generate_smoke_alarm(np.random.default_rng(seed), 4 * SAMPLE_RATE)
        pitch = np.abs(np.fft.rfft(audio)).argmax() / 4
        assert 490 < pitch < 550 or 2400 < pitch < 4100


def test_fire_horns_are_pulsed():
    for seed in range(10):
        levels = generate_fire_horn(np.random.default_rng(seed), 8 * SAMPLE_RATE).reshape(-1, 800).std(axis=1)
        assert 0.25 < np.mean(levels > levels.max() / 2) < 0.65


def test_sirens_are_continuous_and_change_pitch():
    for seed in range(10):
        frames = generate_siren(np.random.default_rng(seed), 10 * SAMPLE_RATE).reshape(-1, 800)
        pitches = 20 * np.abs(np.fft.rfft(frames)).argmax(axis=1)
        assert frames.std(axis=1).min() > 0.1
        assert 350 < pitches.min() < pitches.max() / 1.15


def test_causal_front_ignores_later_audio():
    network = load_recipe("household").build_network(("Cat",)).eval()
    mels = torch.randn(1, 96, 64) * 10
    with torch.no_grad():
        torch.testing.assert_close(network(mels).embedding[:, :12], network(mels[:, :48]).embedding, atol=1e-5, rtol=0)


def test_running_scaling_ignores_gain_and_distant_loud_sound():
    scaling = load_recipe("household").build_network(("Cat",)).scaling
    mels = torch.randn(1, 640, 64)
    changed = mels - 20
    changed[:, 300:310] += 40
    difference = (scaling(changed) - scaling(mels)).abs()
    assert difference[:, :300].max() < 1e-3
    assert difference[:, 570:].max() < 1e-3


def test_student_learns_from_teacher_run_and_resumes_exactly(catalog_directory, shared, tmp_path, monkeypatch):
    monkeypatch.setenv("AURICLE_YAMNET", str(shared / "yamnet/yamnet.tflite"))
    auricle.train("teacher-yamnet", catalog_directory, tmp_path / "teacher", [*SMALL_RUN, "training.steps=1"])
    settings = [
        *SMALL_RUN,
        f"pretraining.companion={SMALL_NETWORK}",
        f"pretraining.teachers=['{tmp_path / 'teacher'}']",
        "training={repeats=2, schedule='ramp'}",
    ]
    for name, step_count in ("whole", 2), ("resumed", 1), ("resumed", 2):
        state = auricle.train(
            "household", catalog_directory, tmp_path / name, [*settings, f"training.steps={step_count}"]
        )
    assert 0 < state.kept_figures["score"] <= 1
    torch.testing.assert_close(*(load_file(tmp_path / name / "network.safetensors") for name in ("whole", "resumed")))
    for name in "model", "companion":
        scores = auricle.load(tmp_path / "whole" / f"{name}.auricle").scores(
            generate_tone(700, 0.96), sample_rate=SAMPLE_RATE
        )
        assert scores.values.shape == (30, 4)


def test_student_starts_from_model_file_and_keeps_frozen_front(catalog_directory, shared, tmp_path, monkeypatch):
    monkeypatch.setenv("AURICLE_YAMNET", str(shared / "yamnet/yamnet.tflite"))
    model = tmp_path / "teacher/model.auricle"
    settings = [*SMALL_RUN, "training.steps=2"]
    auricle.train("household", catalog_directory, model.parent, [*settings, *WITHOUT_TEACHERS])
    settings += ["network.pretrained_front=true", "training={seed=1, encoder_learning_rate=0}", *WITHOUT_TEACHERS]
    settings += [f"pretraining={{teachers=['{model}'], initial_model='{model}', feature_weight=0}}"]
    settings += ["pretraining.initial_model_weight=0.5"]
    auricle.train("household", catalog_directory, tmp_path / "student", settings)
    audio = torch.tensor(generate_tone(700, 1.024), dtype=torch.float32)[None]
    teacher, student = (load_trained_network(tmp_path / name).forward_audio(audio) for name in ("teacher", "student"))
    torch.testing.assert_close(student.embedding, teacher.embedding, atol=1e-4, rtol=1e-4)
    assert 1e-3 < (student.logits - teacher.logits).abs().max() < 0.5
    exported = recover_network(ModelFile.read(tmp_path / "student")).classifier.weight
    weights = [load_trained_network(tmp_path / name).classifier.weight for name in ("teacher", "student")]
    torch.testing.assert_close(exported, sum(weights) / 2)


def test_local_level_scaling_ignores_gain_and_distant_loud_sound():
    torch.manual_seed(0)
    mels = torch.randn(1, 640, 64)
    changed = mels - 20
    changed[:, 500:510] += 40
    scalings = LocalLevelScaling(), LevelScaling()
    local_error, plain_error = (20 * (scaling(changed) - scaling(mels))[:, :350].abs().max() for scaling in scalings)
    assert local_error < 5 < 20 < plain_error


def test_omitted_class_becomes_other_sound(catalog_directory):
    catalog = Catalog(catalog_directory / "home.tsv", "train", omitted_classes=["Cat"])
    assert catalog.classes == ("Alarm_bell_ringing", "Dog", "Doorbell")
    assert {entry.role for entry in catalog.entries if entry.path.parent.name == "Cat"} == {"other"}


def test_distorted_scenes_require_teachers():
    with pytest.raises(UsageError, match=r"distorted_ratio needs pretraining\.teachers"):
        load_recipe("teacher-yamnet", ["scenes.distorted_ratio=0.1"])


SMALL_SEPARATOR = [
    "network={widths=[8,8,8], frame_width=32, frame_layers=0}",
    "guidance={batch_size=4, frames=64}",
    "scenes={synthetic_count=0, semitones=1}",
    "training={ramp_steps=1, workers=0, learning_rate=0.01, precision='float32', storage='float32'}",
]


def test_child_class_shares_parent_stem(catalog_directory):
    settings = [*SMALL_SEPARATOR, "guidance={batch_size=32, miss_probability=0, relabel_probability=0}"]
    objective = load_recipe("household-separator", settings).build_objective(catalog_directory, DistributedContext())
    assert objective.classes == ("Alarm_bell_ringing", "Cat", "Dog")
    batch, entries = objective.batches(0), Catalog(catalog_directory / "home.tsv", "train").entries
    plan = SourcePlan(*batch["plan"].astype(int))
    stem_classes = {
        objective.classes[batch["stem_classes"][scene, stem]]
        for scene, recording, stem in zip(plan.scene, plan.recording, batch["source_stems"], strict=True)
        if scene < 32 and "Doorbell" in entries[recording].labels
    }
    assert stem_classes == {"Alarm_bell_ringing"}


def test_separator_training_reduces_loss(catalog_directory, tmp_path):
    objective = load_recipe("household-separator", SMALL_SEPARATOR).build_objective(
        catalog_directory, DistributedContext()
    )

    def compute_loss():
        torch.manual_seed(0)
        batches = (
            {name: torch.tensor(values) for name, values in objective.batches(index).items()} for index in range(90, 95)
        )
        with torch.no_grad():
            return sum(objective(batch, 0)["error"] for batch in batches)

    initial_loss = compute_loss()
    auricle.train("household-separator", catalog_directory, tmp_path, [*SMALL_SEPARATOR, "training.steps=45"])
    objective.network.load_state_dict(load_file(tmp_path / "network.safetensors"))
    assert compute_loss() < 0.88 * initial_loss


def test_int8_separator_is_smaller_and_gives_similar_masks(catalog_directory):
    torch.manual_seed(0)
    recipe = load_recipe("household-separator", SMALL_SEPARATOR[1:])
    objective = recipe.build_objective(catalog_directory, DistributedContext()).eval()
    models = [model := objective.export_model(), objective.quantise_model(model)]
    power = compute_band_power(np.float32(generate_tone(700, 1) + generate_tone(1500, 1)))
    scores = np.linspace([0, 1], [1, 0], len(power), dtype=np.float32).T
    expected, actual = (
        compute_softmax(ClassGraph(model).compute_logits(power, np.array([1, 2]), scores)) for model in models
    )
    assert np.abs(actual - expected).mean() < 0.01
    assert len(models[1].parts[SEPARATOR_PART]) < 0.35 * len(models[0].parts[SEPARATOR_PART])
