"""Runs sed_scores_eval or sebbs in their own environment, and prints the result and the seconds of the call alone.

python scoring.py psds|tune REFERENCE SCORES DURATIONS
"""

import sys
import time
from math import inf
from pathlib import Path

from sed_scores_eval import intersection_based, io

PSDS1 = {"dtc_threshold": 0.7, "gtc_threshold": 0.7, "alpha_st": 1, "max_efpr": 100}
PSDS2 = PSDS1 | {"dtc_threshold": 0.1, "gtc_threshold": 0.1, "cttc_threshold": 0.3, "alpha_ct": 0.5}


def compute_psds(**data: dict) -> list[float]:
    return [intersection_based.psds(**data, **scenario)[0] for scenario in (PSDS1, PSDS2)]


def tune_boxes(scores: dict, **labels: dict) -> list[float]:
    """Search sebbs's default grid of 18 directly, because its `tune` raises a TypeError in 1.0.2."""
    from sebbs.csebbs import CSEBBsPredictor

    merge_thresholds = [(absolute, inf) for absolute in (0.15, 0.2, 0.3)] + [
        (inf, relative) for relative in (1.5, 2, 3)
    ]
    predictors = [CSEBBsPredictor(step, *thresholds) for step in (0.32, 0.48, 0.64) for thresholds in merge_thresholds]
    boxes = (predictor.predict(scores, return_sed_scores=True) for predictor in predictors)
    areas = [intersection_based.psds(box_scores, **labels, **PSDS1)[1] for box_scores in boxes]
    return [max(area[label] for area in areas) for label in areas[0]]


if __name__ == "__main__":
    task, reference, scores, durations = sys.argv[1:]
    data = {
        "scores": {path.stem: io.read_sed_scores(path) for path in Path(scores).iterdir()},
        "ground_truth": io.read_ground_truth_events(reference),
        "audio_durations": io.read_audio_durations(durations),
    }
    start, cpu_start = time.perf_counter(), time.process_time()
    result = {"psds": compute_psds, "tune": tune_boxes}[task](**data)
    print(*result)
    print(time.perf_counter() - start, time.process_time() - cpu_start)
