"""Whether noise has a floor in the spectra of the unfoldings, and what lies above it."""

import math

import numpy as np

from .._algebra.spectrum import decompose
from .._data.checks import Array

_MARGIN = 1.15  # On the Marchenko–Pastur edge, for the spread of the largest eigenvalue.
_CLEAR = 2.0  # Over that. Spectra that only decay have a component right on the edge.
_FEWEST = 3  # Eigenvalues that make a floor.
_ROUNDING = 1e-13  # Of the largest eigenvalue.


def _eigenvalues(cells: Array) -> list[Array]:
    return [np.square(decompose(cells, mode, 1, False)[0]) for mode in range(cells.ndim)]


def _edge(rows: int, columns: int) -> float:
    """Of the eigenvalues of a matrix of unit noise."""
    return _MARGIN * (math.sqrt(rows) + math.sqrt(columns)) ** 2


def _floor_of(values: Array, rows: int, columns: int) -> float:
    """The variance of the first tail of eigenvalues that noise alone could give, or infinity."""
    tails = np.cumsum(values[::-1])[::-1]
    for k in range(len(values) - _FEWEST + 1):
        variance = tails[k] / ((rows - k) * (columns - k))
        if values[k] <= variance * _edge(rows - k, columns - k) + _ROUNDING * values[0]:
            return float(variance)
    return math.inf


def clear_ranks(cells: Array) -> tuple[tuple[int, ...], tuple[bool, ...]] | None:
    """How many components of each mode lie above the floor, and whether they stand clear of it."""
    spectra, sides = _eigenvalues(cells), [(n, cells.size // n) for n in cells.shape]
    variance = min(_floor_of(values, *side) for values, side in zip(spectra, sides, strict=True))
    if variance == math.inf:
        return None
    edges = [
        variance * _edge(*side) + _ROUNDING * v[0] for v, side in zip(spectra, sides, strict=True)
    ]
    ranks = [int((values > edge).sum()) for values, edge in zip(spectra, edges, strict=True)]
    clear = (
        k > 0 and v[k - 1] >= _CLEAR * edge
        for v, k, edge in zip(spectra, ranks, edges, strict=True)
    )
    return tuple(ranks), tuple(map(bool, clear))


def is_white(residuals: Array) -> bool:
    """Whether no direction of any mode has more of the residual than noise would give it."""
    variance = float(np.square(residuals).mean())
    return all(
        np.square(decompose(residuals, mode, 1, False)[0][0])
        <= variance * _edge(residuals.shape[mode], residuals.size // residuals.shape[mode])
        for mode in range(residuals.ndim)
    )
