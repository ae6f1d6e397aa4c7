"""Matching components to a reference, whatever their order and signs."""

import math

import numpy as np

from .._data.checks import Array
from .._data.preprocessing import reciprocal


def best_matching(scores: Array) -> Array:
    """A distinct column for each row, with the largest sum of ``|scores|``.

    There must be no fewer columns than rows.
    """
    sizes = np.abs(scores)
    if sizes.size and len(set((favourites := sizes.argmax(1)).tolist())) == len(sizes):
        return favourites
    from scipy.optimize import linear_sum_assignment  # Slow to import, and most fits need none.

    return linear_sum_assignment(sizes, maximize=True)[1]


def align(loadings: Array, reference: Array) -> Array:
    """Unit-length columns of ``loadings`` (..., I, R), in the order and sign of ``reference``'s.

    ``reference`` has at most R columns. A column of zeros stays zero.
    """
    stack = loadings.reshape(math.prod(loadings.shape[:-2]), *loadings.shape[-2:])
    lengths = np.sqrt(np.einsum("bir,bir->br", stack, stack))
    scores = (reference.T @ stack) * reciprocal(lengths)[:, None]
    matches = np.abs(scores).argmax(2)
    for index in np.flatnonzero((np.diff(np.sort(matches)) == 0).any(1)):
        matches[index] = best_matching(scores[index])
    each = np.arange(len(stack))[:, None]
    signs = np.where(scores[each, np.arange(matches.shape[1]), matches] < 0.0, -1.0, 1.0)
    matched = stack[each, :, matches] * (signs * reciprocal(lengths[each, matches]))[..., None]
    return matched.swapaxes(1, 2).reshape(*loadings.shape[:-1], matches.shape[1])
