import json

import numpy as np
import pytest
import soundfile

import auricle
from auricle.core.errors import InputError
from auricle.metrics.separation import compute_si_snr, score_mixture, summarize_mixture_scores

# Sines of different integer frequencies are orthogonal, so every ratio below is exact.
A, B, C, D = (np.sin(2 * np.pi * hz * np.arange(16_000) / 16_000) / 4 for hz in (100, 200, 300, 400))


def write_stems(directory, **signals):
    directory.mkdir(parents=True)
    for name, signal in signals.items():
        soundfile.write(directory / f"{name}.wav", signal, 16_000, "FLOAT")


@pytest.mark.parametrize("gain", [1e-6, -1, 30])
def test_si_snr_ignores_scale(gain):
    assert compute_si_snr(A, gain * (A + 0.1 * B)) == pytest.approx(20, abs=1e-4)


def test_si_snr_is_limited_to_80_db():
    assert [compute_si_snr(A, A), compute_si_snr(A, 0 * A), compute_si_snr(0 * A, 0 * A)] == pytest.approx(
        [80, -80, -80], abs=1e-3
    )


def test_estimates_are_paired_in_any_order():
    score = score_mixture(np.stack([A, 0 * A, 0.1 * B]), np.stack([0.1 * B + 0.01 * A, 0 * A, A + 0.01 * B]))
    assert (score.reference_count, score.estimate_count) == (2, 2)
    assert score.si_snr == pytest.approx((40, 20), abs=1e-2)
    assert score.si_snri == pytest.approx((20, 40), abs=1e-2)


@pytest.mark.parametrize(("level", "active_count"), [(0.009, 2), (0.011, 3)])
def test_estimate_is_active_above_1_percent_of_weakest_reference_power(level, active_count):
    assert score_mixture(np.stack([A, 0.1 * B]), np.stack([A, 0.1 * B, level * C])).estimate_count == active_count


def test_summary_groups_mixtures_by_source_count():
    scores = summarize_mixture_scores(
        [
            score_mixture(A[None], np.stack([A + 0.1 * B, 0.5 * C])),
            score_mixture(np.stack([A, B]), np.stack([A + 0.1 * B, B + 0.1 * A])),
            score_mixture(np.stack([A, B, C]), np.stack([A + B + C, 0 * A, 0 * A])),
            score_mixture(0 * A[None], 0 * A[None]),
        ]
    )
    assert scores.single_source_si_snr == pytest.approx(20, abs=1e-3)
    assert scores.si_snri_by_sources == pytest.approx({2: 20, 3: 0}, abs=1e-3)
    assert scores.multi_source_si_snri == pytest.approx(40 / 3, abs=1e-3)
    assert (scores.under_separation, scores.equal_separation, scores.over_separation) == (0.25, 0.5, 0.25)


def test_command_reports_unmatched_mixtures(cli, tmp_path):
    write_stems(tmp_path / "reference/one", Dog=A, other=B)
    write_stems(tmp_path / "reference/two", Cat=C, other=D)
    write_stems(tmp_path / "estimates/one", x=B + 0.1 * A, y=A + 0.1 * B)
    write_stems(tmp_path / "estimates/three", x=A)
    command_result = cli("evaluate", tmp_path / "reference", tmp_path / "estimates", "--json")
    assert command_result.status == 0 and "two" in command_result.err and "three" in command_result.err
    assert json.loads(command_result.out)["under_separation"] == 0.5
    scores = auricle.evaluate_stems(tmp_path / "reference/one", tmp_path / "estimates/one")
    assert scores.multi_source_si_snri == pytest.approx(20, abs=1e-3)


def test_mismatched_directories_raise_input_error(tmp_path):
    write_stems(tmp_path / "reference/one", Dog=A)
    write_stems(tmp_path / "short/one", Dog=A[:8000])
    write_stems(tmp_path / "unmatched/two", Dog=A)
    with pytest.raises(InputError, match=r"duration is 0\.50 s"):
        auricle.evaluate_stems(tmp_path / "reference", tmp_path / "short")
    with pytest.raises(InputError, match="No subdirectory"):
        auricle.evaluate_stems(tmp_path / "reference", tmp_path / "unmatched")
