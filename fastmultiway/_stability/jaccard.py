"""Jaccard indices between supports."""

import math
from typing import Any

import numpy as np

from .._compiler.bits import PANEL
from .._data.arrays import as_floats
from .._data.checks import MAX_RESAMPLES, Array, whole, within_limit
from .._kernels.bitsets import BAND, compare_bands, compare_bands_in_parallel
from .._runtime.tasks import slices
from .._runtime.threads import team

_PARALLEL_WORK = 2e7  # Below this, waking threads costs more than they save.


def as_booleans(values: Any, name: str) -> Array:
    if type(values) is np.ndarray and values.dtype == np.bool_:
        return values
    numbers = as_floats(values, name)
    booleans = numbers == 1.0
    if not (booleans | (numbers == 0.0)).all():
        raise ValueError(f"{name} must hold only True and False, or 1 and 0. Try {name} != 0.")
    return booleans


def read_supports(supports: Any) -> Array:
    booleans = as_booleans(supports, "supports")
    if booleans.ndim != 2 or booleans.size == 0:
        raise ValueError(f"supports must have a row for each resample, not shape {booleans.shape}.")
    whole(len(booleans), "The number of supports", 1, MAX_RESAMPLES)
    within_limit(booleans.shape, "supports", "Use fewer.")
    return booleans


def _pack(supports: Array) -> Array:
    """One row of 64-bit words for each support."""
    packed = np.packbits(supports, axis=1)
    padded = np.zeros((len(packed), -(-packed.shape[1] // 8) * 8), np.uint8)
    padded[:, : packed.shape[1]] = packed
    return padded.view(np.uint64)


def _panels(packed: Array) -> Array:
    """The layout that the kernels read, filled up with empty sets."""
    whole_panels = np.zeros((-(-len(packed) // PANEL) * PANEL, packed.shape[1]), np.int64)
    whole_panels[: len(packed)] = packed.view(np.int64)
    return whole_panels.reshape(-1, PANEL, packed.shape[1]).swapaxes(1, 2).copy()


def _compare(packed: Array, repeats: Array, matrix: Array, workers: int | None) -> float:
    sizes = np.bitwise_count(packed).sum(1, dtype=np.float64)
    panels, sums = _panels(packed), np.zeros(-(-len(packed) // BAND))
    cost = 4.0 * BAND * (packed.size + 8 * len(packed))
    with team(workers, cost * len(sums) > _PARALLEL_WORK) as parallel:
        compare = compare_bands_in_parallel if parallel else compare_bands
        for bands in slices(len(sums), cost):
            compare(panels, sizes, repeats, matrix, sums, bands.start, bands.stop)
    return math.fsum(sums)


def mean_jaccard(supports: Array) -> float:
    """The mean over pairs, with no matrix. Equal supports are compared only once."""
    count = len(supports)
    if count < 2:
        return math.nan
    packed = _pack(supports)
    repeats = np.ones(count)
    if count > 4 * BAND:  # Fewer are quicker to compare than to sort.
        keys = packed.view(f"V{packed.shape[1] * 8}")[:, 0]
        _, first, copies = np.unique(keys, return_index=True, return_counts=True)
        packed, repeats = packed[first], copies.astype(np.float64)
    different = _compare(packed, repeats, np.empty((0, 0)), None)
    return (different + (np.square(repeats).sum().item() - count) / 2) / (count * (count - 1) / 2)


def pairwise_jaccard(supports: Any, *, workers: int | None = None) -> Array:
    """The Jaccard index ``|S ∩ T| / |S ∪ T|`` of every pair of supports. Two empty ones score 1.

    Parameters
    ----------
    supports : boolean array-like of shape (B, p)
    workers : int, optional

    Returns
    -------
    ndarray of shape (B, B)

    Examples
    --------
    >>> import fastmultiway as fm
    >>> fm.pairwise_jaccard([[1, 1, 0], [0, 1, 0]])
    array([[1. , 0.5],
           [0.5, 1. ]])
    """
    booleans = read_supports(supports)
    shape = len(booleans), len(booleans)
    within_limit(shape, "The Jaccard matrix", "support_stability gives its mean without it.")
    matrix = np.empty(shape)
    _compare(_pack(booleans), np.ones(len(booleans)), matrix, workers)
    return matrix
