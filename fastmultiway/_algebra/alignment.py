"""Matching components to a reference, whatever their order and signs."""

import numpy as np

from .._data.checks import Array


def best_matching(scores: Array) -> Array:
    """A distinct column for each row, with the largest sum of ``|scores|``.

    There must be no fewer columns than rows.
    """
    from scipy.optimize import linear_sum_assignment  # Slow to import, and most fits need none.

    return linear_sum_assignment(np.abs(scores), maximize=True)[1]


def align(loadings: Array, reference: Array) -> Array:
    """Unit-length columns of ``loadings`` (I, R), in the order and sign of ``reference``'s.

    ``reference`` has at most R columns. A column of zeros stays zero.
    """
    lengths = np.sqrt(np.einsum("ir,ir->r", loadings, loadings))
    units = loadings / np.where(lengths > 0.0, lengths, 1.0)
    scores = reference.T @ units
    match = best_matching(scores)
    return units.take(match, 1) * np.where(scores[np.arange(len(match)), match] < 0.0, -1.0, 1.0)
