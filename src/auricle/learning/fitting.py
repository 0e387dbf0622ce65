"""Whitening, and the weighted logistic regression of one head."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

from auricle.core.events import FloatArray
from auricle.detection.learned import LearnedHeads
from auricle.learning.background import BackgroundEmbeddings

SHRINKAGE = 2.0  # This multiple of the mean variance is added to each variance, so that noise is not amplified.
L2_PENALTY = 0.3
# The total weight of each group of rows. A row of a negative example has weight 1.
POSITIVE_WEIGHT, BACKGROUND_WEIGHT, OTHER_CLASS_WEIGHT, INACTIVE_WEIGHT = 200, 3000, 20, 50
EXCLUDED_BACKGROUND_RATIO = 0.005  # The background may contain the class, so its most similar rows are excluded.
MAX_BACKGROUND_ROWS = 1000  # Less similar rows than these have almost no effect on a fit.
FOLD_COUNT = 5

WeightedRows = tuple[FloatArray, float]  # Rows (count, width), and their total weight.


@dataclass(frozen=True)
class TrainingSet:
    """Whitened rows for one class: one array for each positive example, the background, and other negatives."""

    examples: Sequence[FloatArray]
    background: FloatArray
    negatives: Sequence[WeightedRows]

    def fit_weights(self, examples: Sequence[FloatArray] | None = None) -> FloatArray:
        """Return the weights and then the bias, as (width + 1,)."""
        positives = np.concatenate(examples or self.examples)
        order = np.argsort(-self.background @ positives.mean(axis=0))
        nearest = order[int(EXCLUDED_BACKGROUND_RATIO * len(order)) : MAX_BACKGROUND_ROWS]
        background = self.background[nearest], BACKGROUND_WEIGHT * len(nearest) / len(order)
        row_weights = np.full(len(positives), POSITIVE_WEIGHT / len(positives))
        return fit_logistic_regression(positives, row_weights, [background, *self.negatives])

    def find_missed_examples(self) -> list[int]:
        """Return the indices of the examples that are not detected in cross-validation."""
        missed = []
        for fold in range(min(FOLD_COUNT, len(self.examples))):
            weights = self.fit_weights([rows for index, rows in enumerate(self.examples) if index % FOLD_COUNT != fold])
            held_out = range(fold, len(self.examples), FOLD_COUNT)
            missed += [index for index in held_out if (self.examples[index] @ weights[:-1]).max() + weights[-1] <= 0]
        return sorted(missed)


def fit_whitening(background: BackgroundEmbeddings) -> LearnedHeads:
    """Return a transform, with no heads yet, that whitens the within-group covariance of `background`."""
    groups = [background.rows[background.group_ids == group_id] for group_id in np.unique(background.group_ids)]
    variances, axes = np.linalg.eigh(np.cov(np.concatenate([rows - rows.mean(axis=0) for rows in groups]).T))
    whitening = axes / np.sqrt(variances + SHRINKAGE * variances.mean() + 1e-9)
    empty_weights = np.empty((len(axes) + 1, 0), np.float32)
    return LearnedHeads(background.rows.mean(axis=0), whitening.astype(np.float32), empty_weights)


def fit_logistic_regression(
    positives: FloatArray, positive_weights: FloatArray, negatives: Sequence[WeightedRows]
) -> FloatArray:
    """Return the weights and then the bias that separate `positives`, with a weight for each row, from `negatives`."""
    rows = np.concatenate([positives, *(group for group, _ in negatives)])
    negative_weights = (np.full(len(group), weight / max(len(group), 1)) for group, weight in negatives)
    row_weights = np.concatenate([positive_weights, *negative_weights])
    signs = np.where(np.arange(len(rows)) < len(positives), 1.0, -1.0)

    def compute_loss_and_gradient(parameters: FloatArray) -> tuple[float, FloatArray]:
        weights, bias = parameters[:-1], parameters[-1]
        margins = signs * (rows @ weights.astype(np.float32) + bias)
        logit_gradients = -row_weights * signs * special.expit(-margins)
        loss = row_weights @ np.logaddexp(0, -margins) + L2_PENALTY / 2 * weights @ weights
        return loss, np.append(logit_gradients.astype(np.float32) @ rows + L2_PENALTY * weights, logit_gradients.sum())

    initial = np.zeros(rows.shape[1] + 1)
    result = optimize.minimize(compute_loss_and_gradient, initial, jac=True, method="L-BFGS-B", tol=1e-5)
    return np.asarray(result.x, np.float32)
