"""The intersection criteria (Bilen et al., 2020), for all thresholds at once.

A detection is valid if reference events of its class cover `dtc` of it; otherwise it is a false positive. A reference
event is a true positive if valid detections cover `gtc` of it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from auricle.core.events import FloatArray
from auricle.metrics.candidates import Candidates
from auricle.metrics.timeline import Ints, Spans


@dataclass(frozen=True)
class CountDeltas:
    """A count that changes by `amounts` when the threshold decreases to `ranks`.

    Each change belongs to one of `groups`, by default its recording index, so that a caller can weight it.
    """

    ranks: Ints
    amounts: Ints
    groups: Ints
    rank_count: int

    @classmethod
    def from_candidates(
        cls, candidates: Candidates, amounts: Ints | int = 1, group_offsets: Ints | int = 0
    ) -> "CountDeltas":
        amounts = np.ones_like(candidates.high_ranks) * amounts
        groups = candidates.spans.recording_indices + group_offsets
        ranks = np.concatenate([candidates.high_ranks, candidates.low_ranks])
        return cls(ranks, np.concatenate([amounts, -amounts]), np.concatenate([groups, groups]), len(candidates.levels))

    @classmethod
    def from_sum(cls, parts: Sequence["CountDeltas"]) -> "CountDeltas":
        """Sum `parts` and drop the changes that cancel, as they do whenever a detection grows by a frame."""
        rank_count = parts[0].rank_count
        all_keys = np.concatenate([part.groups * rank_count + part.ranks for part in parts])
        keys, inverse = np.unique(all_keys, return_inverse=True)
        amounts = np.bincount(inverse, np.concatenate([part.amounts for part in parts])).astype(np.int64)
        groups, ranks = np.divmod(keys[amounts != 0], rank_count)
        return cls(ranks, amounts[amounts != 0], groups, rank_count)

    def renumber_ranks(self, used_ranks: Ints) -> "CountDeltas":
        """Replace each rank by its index in `used_ranks`, a sorted superset of `ranks`."""
        return CountDeltas(np.searchsorted(used_ranks, self.ranks), self.amounts, self.groups, len(used_ranks))

    def compute_counts(self, weights: FloatArray | float = 1) -> FloatArray:
        """Return the count at each rank. `weights` has one entry per change."""
        return np.bincount(self.ranks, self.amounts * weights, self.rank_count)[::-1].cumsum(dtype=np.float64)[::-1]


def count_true_positives(valid: Candidates, reference: Spans, gtc: float) -> CountDeltas:
    """Count the reference events of which the `valid` detections cover at least `gtc`."""
    spans, rank_count = valid.spans, len(valid.levels)
    first = np.searchsorted(reference.offsets, spans.onsets, "right")
    last = np.searchsorted(reference.onsets, spans.offsets) - 1
    # Only the first and the last event under a detection can be partially covered. The events between them are
    # counted without being enumerated, which keeps the work linear in the recording's length.
    has_last, has_interior = np.flatnonzero(last > first), np.flatnonzero(last > first + 1)
    rows, events = np.concatenate([np.arange(len(first)), has_last]), np.concatenate([first, last[has_last]])
    overlap_ends = np.minimum(spans.offsets[rows], reference.offsets[events])
    overlap = overlap_ends - np.maximum(spans.onsets[rows], reference.onsets[events])

    ranks, events = np.concatenate([valid.high_ranks[rows], valid.low_ranks[rows]]), np.concatenate([events, events])
    order = np.argsort(events * rank_count - ranks)
    ranks, events = ranks[order], events[order]
    coverage = np.concatenate([overlap, -overlap])[order].cumsum()  # Returns to 0 after each event's last change.
    changes = np.diff((coverage / reference.lengths[events] >= gtc).astype(np.int64), prepend=0)
    changed = np.flatnonzero(changes)
    partial = CountDeltas(ranks[changed], changes[changed], reference.recording_indices[events[changed]], rank_count)
    interior = CountDeltas.from_candidates(valid[has_interior], (last - first - 1)[has_interior])
    return CountDeltas.from_sum([partial, interior])
