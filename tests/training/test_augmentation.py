import numpy as np
import pytest
import torch
from tone_model import generate_tones

from auricle.audio.features import Features, compute_log_mel
from auricle.networks.modular import ModularNetwork, ModularSettings
from auricle.training.augmentation import transforms
from auricle.training.augmentation.pipeline import AugmentationSettings, augment_batch, create_view

FEATURES = Features(window_size=256, mels=32)
LABELS = ["Speech", "Dog", "Cat"]
SECONDS = 2.048


@pytest.fixture(autouse=True)
def set_seed():
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def detector():
    return ModularNetwork(ModularSettings(), FEATURES, tuple(LABELS))


def make_tone_batch():
    """Six strong, three weak and three unlabelled clips, each with one tone of eight frames."""
    audio = np.stack(
        [
            generate_tones(SECONDS, (LABELS[index % 3], index * 0.128, index * 0.128 + 0.512), noise_level=0)
            for index in range(12)
        ]
    )
    frames = torch.zeros(6, 32, 3)
    for index in range(6):
        frames[index, 2 * index : 2 * index + 8, index % 3] = 1
    return {
        "audio": torch.from_numpy(audio),
        "frames": frames,
        "tags": torch.eye(3).repeat(3, 1),
        "known": torch.ones(9, 3),
    }


def measure_tone_levels(mels):
    """(clips, frames, classes): each tone's magnitude, relative to its unaugmented magnitude."""
    steady = torch.from_numpy(
        compute_log_mel(np.stack([generate_tones(1, (label, 0, 1)) for label in LABELS]), FEATURES)
    )[:, 30]
    levels, bins = steady.max(1)
    return (10 ** ((mels[:, :, bins] - levels) / 20)).unflatten(1, (-1, 4)).mean(2)


@pytest.mark.parametrize(
    "changes",
    [
        {"mix": 1},
        {"mixup": 1, "mixup_alpha": 5},
        {"shift_seconds": 1},
        {"time_mask": (0.3, 0.5)},
        {"mix": 0.5, "mixup": 1, "mixup_alpha": 5, "shift_seconds": 1, "time_mask": (0.1, 0.2)},
    ],
)
def test_augmented_labels_match_features(detector, changes):
    batch = make_tone_batch()
    augmented = augment_batch(batch, [detector, detector], AugmentationSettings(**changes))
    assert not torch.equal(augmented.frames, batch["frames"])
    torch.testing.assert_close(measure_tone_levels(augmented.mels[0])[:6], augmented.frames, atol=0.06, rtol=0)
    torch.testing.assert_close(
        measure_tone_levels(augmented.mels[0])[6:9].sum(1) / 8, augmented.tags[6:], atol=0.06, rtol=0
    )
    torch.testing.assert_close(*augmented.mels)
    torch.testing.assert_close(batch, make_tone_batch())


def test_mixed_clips_have_disjoint_classes():
    tags = torch.tensor([[1.0, 0], [0, 1], [1, 1], [1, 0]])
    partners, added = transforms.sample_disjoint_pairs(tags, 1)
    assert added.tolist() == [True, True, False, True]
    assert not (tags * tags[partners])[added].any()


def test_gain_has_both_signs_and_skips_unlabelled_clips(detector):
    batch = make_tone_batch()
    decibels = (
        20
        * (augment_batch(batch, [detector], AugmentationSettings(gain=1)).audio.std(1) / batch["audio"].std(1)).log10()
    )
    assert ((decibels[:9].abs() >= 10) & (decibels[:9].abs() <= 20)).all()
    assert decibels.min() < 0 < decibels.max()
    assert not decibels[9:].any()


@pytest.mark.parametrize("semitones", [-3.0, 0.0, 1.0])
def test_pitch_shift_moves_tone_to_expected_bin(semitones):
    audio = np.stack([generate_tones(1, (hertz, 0, 1)) for hertz in (2000, 2000 * 2 ** (semitones / 12))])
    original, expected = torch.from_numpy(compute_log_mel(audio, Features()))
    shifted = transforms.shift_pitch(original[None], torch.tensor([semitones]), Features())[0]
    assert abs(shifted[30].argmax() - expected[30].argmax()) <= (semitones != 0)


def test_filter_augment_applies_one_gain_per_band():
    gains = transforms.apply_filter_augment(torch.zeros(200, 3, 128), (2, 5), (-4.5, 6))
    assert {len(clip.unique()) for clip in gains} == {2, 3, 4, 5}
    assert (gains.min(), gains.max()) == pytest.approx((-4.5, 6), abs=0.1)
    assert not gains.diff(dim=1).any()


def test_frequency_mask_covers_one_contiguous_band():
    mels = torch.randn(5, 8, 40)
    changed = (transforms.mask_frequencies(mels, (0.25, 0.25)) != mels).all(1)
    assert all(clip.nonzero().flatten().diff().tolist() == [1] * 9 for clip in changed)


def test_teacher_noise_has_requested_snr_and_skips_student(detector):
    mels, settings = torch.randn(2, 400, 32) * 7, AugmentationSettings(teacher_noise=True, noise_snr=(20, 20))
    student, teacher = (create_view(mels, detector, settings, for_teacher) for for_teacher in (False, True))
    torch.testing.assert_close(student, mels)
    assert (teacher - mels).std() == pytest.approx(0.7, rel=0.03)
