"""Models that are a sum of rank-one components: their unit columns, and how two of them match."""

import functools
from collections.abc import Sequence

import numpy as np

from .._data.checks import Array
from .._kernels.columns import to_unit_length
from .alignment import best_matching

MAX_COMPONENTS = 256  # Each row with gaps solves a system of this size, in every sweep.


def unit_columns(factors: Sequence[Array]) -> tuple[Array, list[Array]]:
    """The components' weights, and factors whose columns have length 1, or 0 if they vanished."""
    units, lengths = zip(
        *(to_unit_length(np.ascontiguousarray(f, np.float64)) for f in factors), strict=True
    )
    weights = functools.reduce(np.multiply, lengths)
    return weights, list(units) if weights.all() else [unit * (weights > 0.0) for unit in units]


def match_components(first: Sequence[Array], second: Sequence[Array]) -> tuple[Array, Array]:
    """Pair the components of two models with unit columns, by one permutation for all modes.

    Returns the partner of each of the first's R components, and the pairs' (N, R) signed cosines.
    A partner beyond the second's components means none, and has cosines of zero.
    """
    rank, others = first[0].shape[1], second[0].shape[1]
    cosines = np.zeros((len(first), rank, max(rank, others)))
    for mode, (ours, theirs) in enumerate(zip(first, second, strict=True)):
        cosines[mode, :, :others] = np.dot(ours.T, theirs)
    partners = best_matching(cosines.prod(0))
    return partners, np.minimum(np.maximum(cosines[:, np.arange(rank), partners], -1.0), 1.0)
