"""Gradient accumulation, the selection of the EMA teacher, and the export of an unfinished run."""

import pytest
import torch
from safetensors.torch import load_file
from tone_bank import make_tone_bank
from tone_corpus import TINY_NETWORK_SETTINGS, write_corpus

from auricle.core.errors import UsageError
from auricle.models.model_file import ModelFile
from auricle.training.loop import export_run, train
from auricle.training.objective import DistributedContext
from auricle.training.objectives.mean_teacher import MeanTeacher
from auricle.training.recipe import load_recipe
from auricle.training.steps import TrainingLoop


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("data"), strong=9, weak=6, unlabelled=2)


def compute_gradients(data, part_count):
    deterministic = ["network={dropout=0, front.dropout=0, pretrained_front=true}", "augmentation.mixup=0"]
    recipe = load_recipe("dcase2021", [*TINY_NETWORK_SETTINGS, *deterministic, f"training.accumulation={part_count}"])
    torch.manual_seed(0)
    objective, gradients, batch_sizes = recipe.build_objective(data, DistributedContext()).train(), [], []
    loop = TrainingLoop(objective, recipe.training, torch.device("cpu"), DistributedContext())
    objective.register_forward_pre_hook(lambda _, arguments: batch_sizes.append(len(arguments[0]["audio"])))
    loop.optimisers[0].register_step_pre_hook(
        lambda *_: gradients.extend(weight.grad for weight in objective.network.parameters())
    )
    losses = loop.train_step({name: torch.from_numpy(values) for name, values in objective.batches(0).items()}, 0)
    return batch_sizes, (gradients, losses)


def test_accumulation_gives_the_gradients_of_the_whole_batch(data):
    (whole_sizes, expected), (part_sizes, actual) = compute_gradients(data, 1), compute_gradients(data, 3)
    assert (whole_sizes, part_sizes) == ([8], [4, 4])
    torch.testing.assert_close(actual, expected)


def test_teacher_is_kept_at_its_own_best_step(data, tmp_path, monkeypatch):
    scores = iter([0.1, 0.2, 0.2, 0.9, 0.3, 0.4])  # Student and teacher in turn.
    monkeypatch.setattr(MeanTeacher, "validate", lambda _: {"score": next(scores)})
    state = train(
        "crnn", data, tmp_path, [*TINY_NETWORK_SETTINGS, "training={steps=3, validate_every=1, select='best'}"]
    )
    assert (state.kept_step, state.teacher_step, state.selected) == (3, 2, "teacher")
    kept, network = (load_file(tmp_path / f"{name}.safetensors") for name in ("kept_teacher", "network"))
    assert torch.equal(network["classifier.weight"], kept["teacher.classifier.weight"])
    assert not torch.equal(network["classifier.weight"], kept["network.classifier.weight"])


def test_unfinished_run_exports_student_and_teacher(data, tmp_path):
    def interrupt(step, _):
        if step >= 3:
            raise KeyboardInterrupt

    run, settings = tmp_path / "run", [*TINY_NETWORK_SETTINGS, "training={steps=8, checkpoint_every=3}"]
    with pytest.raises(UsageError, match="no checkpoint"):
        export_run("crnn", data, run, tmp_path / "model.auricle", settings)
    with pytest.raises(KeyboardInterrupt):
        train("crnn", data, run, settings, interrupt)
    for name in ("student", "teacher"):
        assert export_run("crnn", data, run, tmp_path / name, [*settings, f"training.select={name}"]).step == 3
    assert ModelFile.read(tmp_path / "student").parts != ModelFile.read(tmp_path / "teacher").parts
    assert not (run / "model.auricle").exists()


def test_unknown_favoured_class_is_refused(tmp_path):
    with pytest.raises(UsageError, match=r"remix\.favoured 'dog'\. Did you mean 'Dog'"):
        train("separator", make_tone_bank(tmp_path / "bank"), tmp_path / "run", ["remix.favoured.dog=2"])
