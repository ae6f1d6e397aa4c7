"""Models that are a sum of rank-one components: their unit columns, and how two of them match."""

from collections.abc import Sequence

import numpy as np

from .._data.checks import Array
from .alignment import best_matching
from .tensors import contracted

MAX_COMPONENTS = 256  # Each row with gaps solves a system of this size, in every sweep.


def unit_columns(factors: Sequence[Array]) -> tuple[Array, list[Array]]:
    """The components' weights, and factors whose columns have length 1, or 0 if they vanished."""
    lengths = np.sqrt([np.einsum("ir,ir->r", factor, factor) for factor in factors])
    weights = lengths.prod(0)
    lengths[:, weights == 0.0] = np.inf
    return weights, [factor / length for factor, length in zip(factors, lengths, strict=True)]


def match_components(first: Sequence[Array], second: Sequence[Array]) -> tuple[Array, Array]:
    """Pair the components of two models with unit columns, by one permutation for all modes.

    Returns the partner of each of the first's R components, and the pairs' (N, R) signed cosines.
    A partner beyond the second's components means none, and has cosines of zero.
    """
    rank, others = first[0].shape[1], second[0].shape[1]
    cosines = np.zeros((len(first), rank, max(rank, others)))
    for mode, (ours, theirs) in enumerate(zip(first, second, strict=True)):
        cosines[mode, :, :others] = contracted(theirs, ours, 0)
    partners = best_matching(np.abs(cosines.prod(0)))
    return partners, np.clip(cosines[:, np.arange(rank), partners], -1.0, 1.0)
