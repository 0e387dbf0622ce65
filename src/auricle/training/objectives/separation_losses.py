"""Losses, in dB, for separators whose outputs come in no fixed order (Wisdom et al., 2020 and 2021).

`references` are (batch, references, samples) and add up to the mixture. `estimates` are (batch, sources, samples).
"""

from functools import cache
from itertools import permutations, product

import torch
from torch import Tensor
from torch.nn import functional

SNR_CLAMP_RATIO = 0.001  # Soft-clamps the SNR loss at 30 dB.
SILENCE_CLAMP_RATIO = 0.01  # Soft-clamps the loss of an inactive output at 20 dB below the mixture.
EPSILON = 1e-8


def compute_pairwise_losses(references: Tensor, estimates: Tensor) -> Tensor:
    """Return the (batch, references, sources) loss of each estimate against each reference, which may be silent."""
    energies = references.square().sum(2, keepdim=True)
    errors = energies - 2 * references @ estimates.mT + estimates.square().sum(2)[:, None]
    return _convert_to_clamped_decibels(errors, references)


def compute_pit_loss(references: Tensor, estimates: Tensor) -> Tensor:
    """Return the (batch,) total loss under the best permutation. `references` must be padded with silence."""
    permutation_matrices = _list_permutations(references.shape[1], references.device)
    return (compute_pairwise_losses(references, estimates).flatten(1) @ permutation_matrices.T).amin(1)


def find_best_remix(references: Tensor, estimates: Tensor) -> Tensor:
    """Return (batch, 2, samples): the sums of the estimates under the lowest-loss assignment to two references."""
    with torch.no_grad():
        assignments = _list_assignments(estimates.shape[1], estimates.device)
        remixed = torch.einsum("wrs,bst,wrt->brw", assignments, estimates @ estimates.mT, assignments)
        cross_terms = torch.einsum("wrs,brs->brw", assignments, references @ estimates.mT)
        errors = references.square().sum(2, keepdim=True) - 2 * cross_terms + remixed
        best = assignments[_convert_to_clamped_decibels(errors, references).sum(1).argmin(1)]
    return best @ estimates


def compute_mixit_loss(references: Tensor, estimates: Tensor) -> Tensor:
    """Return the (batch,) total loss over two references, each of which is a mixture."""
    errors = (references - find_best_remix(references, estimates)).square().sum(2, keepdim=True)
    return _convert_to_clamped_decibels(errors, references).sum((1, 2))


def _convert_to_clamped_decibels(errors: Tensor, references: Tensor) -> Tensor:
    """Convert error energies, shaped (batch, references, any), to soft-clamped losses."""
    energies = references.square().sum(2, keepdim=True)
    mixture = references.sum(1, keepdim=True).square().sum(2, keepdim=True)
    floors = torch.where(energies > 0, SNR_CLAMP_RATIO * energies, SILENCE_CLAMP_RATIO * mixture)
    return 10 * torch.log10(errors.clamp(min=0) + floors + EPSILON)


@cache
def _list_permutations(source_count: int, device: torch.device) -> Tensor:
    """Every permutation matrix, flattened."""
    return functional.one_hot(torch.tensor(list(permutations(range(source_count))))).flatten(1).float().to(device)


@cache
def _list_assignments(source_count: int, device: torch.device) -> Tensor:
    """Return (assignments, 2, sources): every assignment of the sources to two mixtures."""
    return functional.one_hot(torch.tensor(list(product((0, 1), repeat=source_count)))).mT.float().to(device)
