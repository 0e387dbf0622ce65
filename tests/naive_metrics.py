"""Slow implementations of the metrics, directly from their definitions. Events are {name: [(label, onset, offset)]}."""

import math
from statistics import fmean, pstdev

from scoring_cases import CLASSES, HOP_SECONDS


def select_class(events, label):
    return [(name, onset, offset) for name, rows in events.items() for other, onset, offset in rows if other == label]


def is_covered(span, others, min_fraction):
    name, onset, offset = span
    overlap = sum(max(min(offset, end) - max(onset, start), 0) for other, start, end in others if other == name)
    return overlap / (offset - onset) >= min_fraction - 1e-9


def apply_intersection_criteria(reference, predictions, label, dtc, gtc):
    """Return the number of true positives, and the false positives."""
    events, detections = select_class(reference, label), select_class(predictions, label)
    valid = [span for span in detections if is_covered(span, events, dtc)]
    return sum(is_covered(span, valid, gtc) for span in events), [span for span in detections if span not in valid]


def compute_psds(reference, operating_points, hours, scenario, divide_by_all_classes=False):
    labels = [label for label in CLASSES if select_class(reference, label)]
    points = {label: [(0, 0)] for label in labels}
    for predictions in operating_points:
        for label in labels:
            hits, false_positives = apply_intersection_criteria(
                reference, predictions, label, scenario.dtc, scenario.gtc
            )
            rate = len(false_positives) / hours
            for other in set(labels) - {label}:
                events = select_class(reference, other)
                cross_trigger_count = sum(is_covered(span, events, scenario.cttc) for span in false_positives)
                class_hours = sum(offset - onset for _, onset, offset in events) / 3600
                rate += (
                    scenario.alpha_ct * cross_trigger_count / class_hours / (len(labels) - (not divide_by_all_classes))
                )
            points[label].append((rate, hits / len(select_class(reference, label))))
    rates = sorted({rate for label in labels for rate, _ in points[label] if rate < scenario.max_efpr})
    area = 0
    for rate, next_rate in zip(rates, [*rates[1:], scenario.max_efpr], strict=True):
        recalls = [max(recall for point_rate, recall in points[label] if point_rate <= rate) for label in labels]
        area += max(fmean(recalls) - scenario.alpha_st * pstdev(recalls), 0) * (next_rate - rate)
    return area / scenario.max_efpr


def count_by_intersection(reference, predictions, label):
    hits, false_positives = apply_intersection_criteria(reference, predictions, label, 0.5, 0.5)
    return hits, len(false_positives), len(select_class(reference, label)) - hits


def count_by_collar(reference, predictions, label):
    def count_max_pairs(events, detections):
        if not events:
            return 0
        (_, onset, offset), remaining = events[0], events[1:]
        offset_collar = max(0.2, 0.2 * (offset - onset))
        counts = [
            1 + count_max_pairs(remaining, detections[:index] + detections[index + 1 :])
            for index, (_, start, end) in enumerate(detections)
            if abs(start - onset) <= 0.2 and abs(end - offset) <= offset_collar
        ]
        return max([count_max_pairs(remaining, detections), *counts])

    sides = reference, predictions
    hits = sum(count_max_pairs(*(select_class({name: side[name]}, label) for side in sides)) for name in reference)
    return hits, len(select_class(predictions, label)) - hits, len(select_class(reference, label)) - hits


def list_segments(events, label):
    spans = select_class(events, label)
    return {(name, second) for name, onset, offset in spans for second in range(math.floor(onset), math.ceil(offset))}


def count_by_segment(reference, predictions, label):
    expected, actual = list_segments(reference, label), list_segments(predictions, label)
    return len(expected & actual), len(actual - expected), len(expected - actual)


def compute_partial_auc(reference, scores, label, max_fpr=0.1):
    frames_per_second, column = round(1 / HOP_SECONDS), CLASSES.index(label)
    peaks = {
        (name, start // frames_per_second): max(row[column] for row in rows[start : start + frames_per_second])
        for name, rows in scores.items()
        for start in range(0, len(rows), frames_per_second)
    }
    targets = list_segments(reference, label)
    points = [(0, 0)] + [
        tuple(fmean(peaks[segment] >= level for segment in subset) for subset in (peaks.keys() - targets, targets))
        for level in set(peaks.values())
    ]
    rates = sorted({fpr for fpr, _ in points if fpr < max_fpr})
    intervals = zip(rates, [*rates[1:], max_fpr], strict=True)
    return sum((end - start) * max(tpr for fpr, tpr in points if fpr <= start) for start, end in intervals) / max_fpr


def compute_average_precision(targets, scores):
    pairs = list(zip(targets, scores, strict=True))
    return fmean(fmean(target for target, other in pairs if other >= score) for target, score in pairs if target)
