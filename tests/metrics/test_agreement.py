"""The fast metrics against naive implementations, against results recorded from other tools, and on DESED."""

import json
import random
from itertools import permutations
from pathlib import Path

import naive_metrics as naive
import numpy as np
import pytest
from pytest import approx
from score_tables import to_event_objects, to_frame_scores
from scoring_cases import CLASSES, HOP_SECONDS, extract_detections, generate_case

from auricle.core.events import Event, FrameScores
from auricle.detection.decoding import Decoding, smooth_scores
from auricle.formats.readers import read_durations, read_events
from auricle.metrics.clips import clip_map
from auricle.metrics.confusions import count_confusions
from auricle.metrics.evaluation import Criteria, evaluate
from auricle.metrics.fscores import collar_f1, intersection_f1, segment_f1
from auricle.metrics.psds import PSDS1, PSDS2, Scenario, psds
from auricle.metrics.segments import segment_mpauc
from auricle.tuning.decoding import tune_decoding

RECORDED = json.loads(Path(__file__).with_name("reference_tools.json").read_text())


def compute_hours(scores):
    return sum(map(len, scores.values())) * HOP_SECONDS / 3600


def list_operating_points(scores):
    levels = {value for rows in scores.values() for row in rows for value in row}
    return [extract_detections(scores, level - 1e-9) for level in levels]


@pytest.mark.parametrize("seed", range(24))
def test_exact_psds_matches_naive_implementation(seed):
    choose_value = random.Random(seed).choice
    reference, scores = generate_case(
        seed, recording_count=choose_value([1, 2, 5]), level_count=choose_value([3, 10, 60])
    )
    scenario = Scenario(
        dtc=choose_value([0.1, 0.5, 0.7, 1]),
        gtc=choose_value([0.1, 0.5, 0.7, 1]),
        cttc=choose_value([0.1, 0.3]),
        alpha_ct=choose_value([0, 0.5]),
        alpha_st=choose_value([0, 1]),
        max_efpr=choose_value([100, 1000, 5000]),
    )
    expected = naive.compute_psds(reference, list_operating_points(scores), compute_hours(scores), scenario)
    assert psds(to_event_objects(reference), to_frame_scores(scores), scenario=scenario).value == approx(expected)


def test_psds_is_exact_when_many_recordings_lack_the_classes():
    reference, scores = generate_case(0, recording_count=90, level_count=15)
    scores = {name: rows if index < 5 else rows[:5] for index, (name, rows) in enumerate(scores.items())}
    reference = {name: events if index < 5 else [] for index, (name, events) in enumerate(reference.items())}
    scenario = PSDS2.model_copy(update={"max_efpr": 700})
    expected = naive.compute_psds(reference, list_operating_points(scores), compute_hours(scores), scenario)
    assert 0 < psds(to_event_objects(reference), to_frame_scores(scores), scenario=scenario).value == approx(expected)


def test_dcase2021_protocol_uses_50_thresholds_and_divides_by_class_count():
    reference, scores = generate_case(3, recording_count=4)
    scenario = PSDS2.model_copy(update={"max_efpr": 2000})
    points = [extract_detections(scores, percent / 100) for percent in range(1, 100, 2)]
    expected = naive.compute_psds(reference, points, compute_hours(scores), scenario, divide_by_all_classes=True)
    assert psds(
        to_event_objects(reference), to_frame_scores(scores), scenario=scenario, dcase2021=True
    ).value == approx(expected)


def test_psds_scales_to_monotonic_scores_over_many_events():
    frame_count = 200_000  # Each is a detection at some threshold, over up to 10,000 events.
    scores = {"a": FrameScores(("Dog",), np.arange(frame_count + 1) / 10, np.linspace(0, 1, frame_count)[:, None])}
    reference = {"a": [Event("Dog", 2 * index, 2 * index + 1.9) for index in range(frame_count // 20)]}
    assert psds(reference, scores).value == 1


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize(
    ("metric", "count_naively"),
    [
        (intersection_f1, naive.count_by_intersection),
        (collar_f1, naive.count_by_collar),
        (segment_f1, naive.count_by_segment),
    ],
)
def test_f_score_counts_match_naive_implementation(metric, count_naively, seed):
    reference, scores = generate_case(seed)
    predictions = extract_detections(scores, 0.35 + seed / 40)
    result = metric(to_event_objects(reference), to_event_objects(predictions))
    counts = np.stack([result.hits, result.false_alarms, result.misses]).sum(axis=1).T
    assert counts.tolist() == [list(count_naively(reference, predictions, label)) for label in CLASSES]


@pytest.mark.parametrize("seed", range(8))
def test_segment_mpauc_matches_naive_implementation(seed):
    reference, scores = generate_case(seed, recording_count=12, level_count=[4, 10, 1000][seed % 3])
    expected = {label: naive.compute_partial_auc(reference, scores, label) for label in CLASSES}
    assert segment_mpauc(to_event_objects(reference), to_frame_scores(scores)).per_class == approx(expected)


@pytest.mark.parametrize("seed", range(8))
def test_confusions_match_naive_cross_triggers(seed):
    reference, scores = generate_case(seed)
    predictions = extract_detections(scores, 0.3 + seed / 50)
    matrix = count_confusions(to_event_objects(reference), to_event_objects(predictions))
    for label, other in permutations(CLASSES, 2):
        _, false_positives = naive.apply_intersection_criteria(reference, predictions, label, 0.5, 0.5)
        events = naive.select_class(reference, other)
        assert matrix[label][other] == sum(naive.is_covered(span, events, 0.3) for span in false_positives)


def test_collar_f1_uses_maximum_matching():
    reference = {"a": [Event("Dog", 1.0, 1.1), Event("Dog", 1.2, 1.3)]}
    predictions = {"a": [Event("Dog", 0.85, 1.2), Event("Dog", 1.1, 1.2)]}  # Greedy matching finds one pair.
    assert collar_f1(reference, predictions).macro_f1 == 1


@pytest.mark.parametrize("seed", range(5))
def test_average_precision_with_ties(seed):
    rng = np.random.default_rng(seed)
    targets, scores = rng.random(40) < 0.3, rng.integers(6, size=40) / 5
    tags = {str(index): {"Dog"} if target else set() for index, target in enumerate(targets)}
    ranking = clip_map(tags, {str(index): {"Dog": score} for index, score in enumerate(scores)})
    assert ranking.value == ranking.micro == approx(naive.compute_average_precision(targets.tolist(), scores))


def test_recording_weights_equal_duplicated_recordings():
    reference, scores = generate_case(1)
    weights = np.array([2.0, 0, 1, 0, 3, 1])
    copies = [
        (f"{index}/{name}", name) for name, count in zip(reference, weights, strict=True) for index in range(int(count))
    ]
    criteria = Criteria(scenario=PSDS2.model_copy(update={"max_efpr": 2000}))
    original = evaluate(to_event_objects(reference), to_frame_scores(scores), criteria=criteria)
    reference, scores = ({copy: side[name] for copy, name in copies} for side in (reference, scores))
    copied = evaluate(to_event_objects(reference), to_frame_scores(scores), criteria=criteria)
    for name, metric in original.metrics.items():
        assert metric.weight_recordings(weights).value == approx(copied[name]), name


@pytest.mark.parametrize("seed", range(len(RECORDED)))
def test_metrics_match_recorded_reference_tools(seed):
    reference, scores = generate_case(seed)
    reference, predictions = to_event_objects(reference), to_event_objects(extract_detections(scores, 0.48))
    points = [to_event_objects(extract_detections(scores, threshold)) for threshold in (0.3, 0.4, 0.5, 0.6)]
    durations = {name: len(rows) * HOP_SECONDS for name, rows in scores.items()}
    actual = {"intersection macro": intersection_f1(reference, predictions).macro_f1}
    actual["segment mpauc"] = segment_mpauc(reference, to_frame_scores(scores)).value
    padded_durations = {name: seconds + 1.5 for name, seconds in durations.items()}
    actual["padded mpauc"] = segment_mpauc(reference, to_frame_scores(scores), padded_durations).value
    for name, standard in {"psds1": PSDS1, "psds2": PSDS2}.items():
        scenario = standard.model_copy(update={"max_efpr": 2000})
        actual[f"exact {name}"] = psds(reference, to_frame_scores(scores), durations, scenario).value
        actual[f"points {name}"] = psds(reference, points, durations, scenario).value
    for name, result in {
        "collar": collar_f1(reference, predictions),
        "segment": segment_f1(reference, predictions),
    }.items():
        actual |= {
            f"{name} macro": result.macro_f1,
            f"{name} micro": result.micro_f1,
            f"{name} errors": result.error_rate,
        }
    assert actual == approx(RECORDED[seed], abs=1e-6)


@pytest.fixture(scope="module")
def desed(shared):
    """The labels, durations and baseline scores of the validation set, and the other tools' results on them."""
    directory = shared / "desed"
    stored = dict(np.load(directory / "baseline/scores.npz"))
    classes, values = tuple(stored["classes"].tolist()), stored["scores"].astype("f8").round(5)
    scores = {
        name: FrameScores(classes, np.arange(count + 1) * 0.064, rows[:count])
        for name, count, rows in zip(stored["filenames"].tolist(), stored["frame_counts"], values, strict=True)
    }
    expected = json.loads((directory / "baseline/expected.json").read_text())
    labels = directory / "labels"
    return read_events(labels / "validation.tsv"), read_durations(labels / "validation_durations.tsv"), scores, expected


def test_desed_exact_psds_and_mpauc(desed):
    reference, durations, scores, expected = desed
    result = evaluate(reference, scores, durations)
    assert result["segment_mpauc"] == approx(0.745560987, abs=1e-9)  # sed_scores_eval 0.0.4: segment_based.auroc.
    for name, figures in expected["scores.npz (sed_scores_eval c7a3b71)"].items():
        assert result[name] == approx(figures["value"], abs=1e-9)
        assert result.metrics[name].per_class == approx(figures["per_class"], abs=1e-9)


@pytest.mark.parametrize(
    ("protocol", "tool"), [("exact", "psds_eval 0.5.3"), ("dcase2021", "psds_eval 0.4.0, as in DCASE 2021")]
)
def test_desed_operating_points(desed, shared, protocol, tool):
    reference, durations, _, expected = desed
    result = evaluate(reference, shared / "desed/baseline/operating_points", durations, Criteria(protocol=protocol))
    for name, value in expected[f"operating_points ({tool})"].items():
        assert result[name] == approx(value, abs=1e-4)


def test_desed_f_scores(desed, shared):
    reference, _, _, expected = desed
    metrics = evaluate(reference, shared / "desed/baseline/predictions0.5.csv").metrics
    recorded = expected["predictions0.5.csv (psds_eval 0.5.3)"] | expected["predictions0.5.csv (sed_eval 0.2.1)"]
    for name, figures in recorded.items():
        actual = metrics[f"{name}_f1"]
        overall = {"macro_f1": actual.macro_f1, "micro_f1": actual.micro_f1, "micro_error_rate": actual.error_rate}
        for key, value in figures.items():
            assert overall.get(key, actual.per_class) == approx(value, abs=1e-9)


@pytest.mark.parametrize(("first", "split"), [(0, "tune_even_test_odd"), (1, "tune_odd_test_even")])
def test_desed_tuned_boxes_outperform_median_on_test_half(desed, first, split):
    reference, durations, scores, expected = desed
    tuning_names, test_names = list(scores)[first::2], list(scores)[1 - first :: 2]
    boxes = tune_decoding(reference, {name: scores[name] for name in tuning_names}, method="boxes").decoding

    def compute_test_psds1(decoding):
        final = {name: smooth_scores(scores[name], decoding) for name in test_names}
        return psds({name: reference[name] for name in test_names}, final, durations).value

    figures = expected["scores.npz, PSDS1 on alternate files (sebbs 1.0.1)"][split]
    assert compute_test_psds1(dict.fromkeys(boxes, Decoding(median_frames=1))) == approx(figures["psds1_raw"], abs=1e-4)
    assert compute_test_psds1(dict.fromkeys(boxes, Decoding())) == approx(figures["psds1_median7"], abs=1e-4)
    assert compute_test_psds1(boxes) >= figures["psds1_median7"] + 0.02
