"""The confusion matrix of detections."""

import numpy as np

from auricle.metrics.timeline import EMPTY_SPANS, Events, ReferenceIndex

MAX_DENSE_CLASSES = 100  # With more reference classes, zero counts are omitted.


def count_confusions(
    reference: Events, predictions: Events, dtc: float = 0.5, cttc: float = 0.3
) -> dict[str, dict[str, int]]:
    """Count detections by predicted class, then by reference class.

    A valid detection counts for its own class. A false positive counts for every other class that covers `cttc` of
    it, or for the key "" if none does.
    """
    index = ReferenceIndex(reference)
    labels = list(index.spans)
    zeros = dict.fromkeys(labels if len(labels) <= MAX_DENSE_CLASSES else [], 0)
    matrix = {}
    for label, spans in index.group_by_class(predictions).items():
        detections = spans.merge_overlaps(include_adjacent=False)
        is_valid = index.spans.get(label, EMPTY_SPANS).measure_overlap(detections) / detections.lengths >= dtc
        false_positives = detections[~is_valid]
        rows, classes = index.coverage.find_covering_classes(false_positives, cttc)
        own_index = index.class_indices.get(label, -1)
        is_other = classes != own_index
        counts = np.bincount(np.append(classes[is_other], np.full(is_valid.sum(), own_index)))
        row = zeros | {labels[column]: int(counts[column]) for column in np.flatnonzero(counts)}
        matrix[label] = row | {"": len(false_positives) - int(np.count_nonzero(np.bincount(rows[is_other])))}
    return matrix
