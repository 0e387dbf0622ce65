"""Prints reference_tools.json: what psds_eval, sed_eval and sed_scores_eval give for the seeded cases.

PYTHONPATH=tests REFERENCE_ENV/bin/python tests/metrics/record_reference_tools.py > tests/metrics/reference_tools.json

docs/scoring.md says how to make the environment REFERENCE_ENV.
"""

import json

import pandas as pd
import sed_eval
from psds_eval import PSDSEval
from scoring_cases import CLASSES, HOP_SECONDS, extract_detections, generate_case
from sed_scores_eval import intersection_based, segment_based

MAX_EFPR = 2000
SCENARIOS = {"psds1": (0.7, None, 0), "psds2": (0.1, 0.3, 0.5)}  # The tolerance, the CTTC and its cost.


def to_dataframe(events):
    rows = [(name, onset, offset, label) for name, items in events.items() for label, onset, offset in items]
    return pd.DataFrame(rows, columns=["filename", "onset", "offset", "event_label"])


def compute_reference_values(seed):
    reference, scores = generate_case(seed)
    durations = {name: len(rows) * HOP_SECONDS for name, rows in scores.items()}
    metadata = pd.DataFrame(durations.items(), columns=["filename", "duration"])
    frames = {
        name: pd.DataFrame(
            [[index * HOP_SECONDS, (index + 1) * HOP_SECONDS, *row] for index, row in enumerate(rows)],
            columns=["onset", "offset", *CLASSES],
        )
        for name, rows in scores.items()
    }
    tuples = {name: [(onset, offset, label) for label, onset, offset in items] for name, items in reference.items()}
    result = {"segment mpauc": segment_based.auroc(frames, tuples, durations, segment_length=1, max_fpr=0.1)[0]["mean"]}
    # Longer than the scores, so that the last segments have no frames.
    padded_durations = {name: seconds + 1.5 for name, seconds in durations.items()}
    result["padded mpauc"] = segment_based.auroc(frames, tuples, padded_durations, segment_length=1, max_fpr=0.1)[0][
        "mean"
    ]
    for name, (tolerance, cttc, cost) in SCENARIOS.items():
        result[f"exact {name}"] = intersection_based.psds(
            frames, tuples, durations, dtc_threshold=tolerance, gtc_threshold=tolerance, cttc_threshold=cttc,
            alpha_ct=cost, alpha_st=1, max_efpr=MAX_EFPR,
        )[0]  # fmt: skip
        tool = PSDSEval(tolerance, tolerance, 0.3, ground_truth=to_dataframe(reference), metadata=metadata)
        for threshold in (0.3, 0.4, 0.5, 0.6):
            tool.add_operating_point(to_dataframe(extract_detections(scores, threshold)))
        result[f"points {name}"] = tool.psds(cost, 1, MAX_EFPR).value

    predictions = to_dataframe(extract_detections(scores, 0.48))
    tool = PSDSEval(0.5, 0.5, 0.3, ground_truth=to_dataframe(reference), metadata=metadata)
    result["intersection macro"] = tool.compute_macro_f_score(predictions)[0]
    for name, tool in {
        "collar": sed_eval.sound_event.EventBasedMetrics(list(CLASSES), t_collar=0.2, percentage_of_length=0.2),
        "segment": sed_eval.sound_event.SegmentBasedMetrics(list(CLASSES), time_resolution=1.0),
    }.items():
        for file in reference:
            tool.evaluate(
                *(side[side.filename == file].to_dict("records") for side in (to_dataframe(reference), predictions))
            )
        overall = tool.results_overall_metrics()
        result[f"{name} macro"] = tool.results_class_wise_average_metrics()["f_measure"]["f_measure"]
        result[f"{name} micro"] = overall["f_measure"]["f_measure"]
        result[f"{name} errors"] = overall["error_rate"]["error_rate"]
    return {name: round(float(value), 9) for name, value in result.items()}


if __name__ == "__main__":
    print(json.dumps([compute_reference_values(seed) for seed in range(8)], indent=1))
