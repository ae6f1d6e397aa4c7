"""Matching components to a reference, whatever their order and signs."""

import numpy as np

from .._data.checks import Array
from .._kernels.columns import nearest_columns, to_unit_length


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
    """Unit-length columns of ``loadings`` (I, R), in the order and sign of ``reference``'s.

    ``reference`` has at most R columns. A column of zeros stays zero.
    """
    loadings = np.ascontiguousarray(loadings, np.float64)
    matched, distinct = nearest_columns(loadings, np.ascontiguousarray(reference, np.float64))
    if distinct:
        return matched
    units = to_unit_length(loadings)[0]
    scores = reference.T @ units
    match = best_matching(scores)
    return units.take(match, 1) * np.where(scores[np.arange(len(match)), match] < 0.0, -1.0, 1.0)
