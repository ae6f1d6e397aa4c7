"""Comparing an estimate with the truth."""

import math
from typing import Any, NamedTuple

import numpy as np

from ._algebra.alignment import best_matching
from ._algebra.tensors import contracted
from ._data.checks import MAX_SQUARE, Array, flag
from ._data.matching import matched_cells, matched_pair
from ._runtime.threads import serial_blas
from ._stability.jaccard import as_booleans


class SupportScores(NamedTuple):
    """How a found support compares with the true one. A ratio of 0 to 0 counts as 1."""

    precision: float
    recall: float
    f1: float
    false_positives: int
    false_negatives: int


def _parts(supports: Any) -> list[Any]:
    several = isinstance(supports, list | tuple) and len(supports) > 0 and np.ndim(supports[0]) > 0
    return list(supports) if several else [supports]


def _pooled(found: Any, truth: Any) -> tuple[Array, Array]:
    """Every cell of both, in the same order."""
    first, second = _parts(found), _parts(truth)
    pairs = [
        (a, b)
        if type(a) is np.ndarray and type(b) is np.ndarray
        else matched_cells(a, b, ("found", "truth"))
        for a, b in zip(first, second, strict=False)
    ]
    if len(first) != len(second) or any(a.shape != b.shape for a, b in pairs):
        raise ValueError(
            f"found has shapes {list(map(np.shape, first))}, but truth has "
            f"{list(map(np.shape, second))}. They must match."
        )
    return (
        np.concatenate([as_booleans(a, "found").ravel() for a, _ in pairs]),
        np.concatenate([as_booleans(b, "truth").ravel() for _, b in pairs]),
    )


def support_scores(found: Any, truth: Any) -> SupportScores:
    """Precision, recall and F1 of a support.

    Parameters
    ----------
    found, truth : boolean array-like, or a sequence of them
        Of equal shapes. A sequence, such as ``fit.supports``, is pooled over its modes.
        Labelled ones are matched by label.

    Returns
    -------
    SupportScores

    Examples
    --------
    >>> import fastmultiway as fm
    >>> fm.support_scores([True, True, False], [True, False, False]).precision
    0.5
    """
    found, truth = _pooled(found, truth)
    hits, n_found, n_true = (int(np.count_nonzero(s)) for s in (found & truth, found, truth))
    return SupportScores(
        hits / n_found if n_found else 1.0,
        hits / n_true if n_true else 1.0,
        2 * hits / (n_found + n_true) if n_found + n_true else 1.0,
        n_found - hits,
        n_true - hits,
    )


def _with_lengths(matrix: Array) -> tuple[Array, Array]:
    """A matrix whose squares are safe to take, and the lengths of its columns, with 1 for none."""
    squares = np.einsum("ij,ij->j", matrix, matrix)
    if not all(1e-200 < value < 1e200 for value in squares.tolist()):
        matrix = matrix / np.maximum(np.abs(matrix).max(0, initial=0.0), 1e-300)
        squares = np.maximum(np.einsum("ij,ij->j", matrix, matrix), 1.0)
    return matrix, np.sqrt(squares)


def _read_pair(a: Any, b: Any) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    first, second = map(_with_lengths, matched_pair(a, b))
    if len(first[0]) != len(second[0]):
        raise ValueError(f"a has {len(first[0])} rows and b has {len(second[0])}. They must match.")
    return first, second


def subspace_distance(a: Any, b: Any) -> float:
    """The sine of the largest principal angle between two column spaces.

    It is the spectral norm of the difference of their projectors: 0 for the same space, and 1
    if either has a direction orthogonal to all of the other.

    Parameters
    ----------
    a, b : array-like of shapes (I, R) and (I, S)
        The columns need not be orthonormal. Labelled rows are matched by label.

    Returns
    -------
    float

    Examples
    --------
    >>> import fastmultiway as fm
    >>> round(fm.subspace_distance([1.0, 0.0], [1.0, 1.0]), 4)
    0.7071
    """
    with serial_blas():
        parts = (np.linalg.svd(m / lengths, full_matrices=False) for m, lengths in _read_pair(a, b))
        first, second = (u[:, s > 1e-13] for u, s, _ in parts)
        if first.shape != second.shape or not first.size:
            return float(first.shape != second.shape)
        outside = second - first @ (first.T @ second)
        return min(1.0, math.sqrt(max(0.0, np.linalg.eigvalsh(outside.T @ outside)[-1])))


def congruence(a: Any, b: Any, *, match: bool = True) -> Array:
    """Tucker's congruence, the absolute cosine, of each column of ``a`` with its partner in ``b``.

    Parameters
    ----------
    a, b : array-like of shapes (I, R) and (I, S)
        Labelled rows are matched by label.
    match : bool
        Pair the columns one to one, for the greatest total. Otherwise pair them in order.

    Returns
    -------
    ndarray of shape (R,)
        Zero for a column of zeros, or one left without a partner.

    Examples
    --------
    >>> import fastmultiway as fm
    >>> fm.congruence([[1, 0], [0, 1]], [[0, -2], [3, 0]])
    array([1., 1.])
    """
    (first, lengths), (second, others) = _read_pair(a, b)
    count = first.shape[1]
    if not flag(match, "match"):
        paired = np.s_[: min(count, len(others))]
        products = np.einsum("ir,ir->r", first[:, paired], second[:, paired])
        found = np.minimum(np.abs(products) / lengths[paired] / others[paired], 1.0)
        return np.append(found, np.zeros(count - len(found)))
    shape = count, max(count, len(others))
    if math.prod(shape) > MAX_SQUARE**2:
        raise ValueError(
            f"Matching would compare {math.prod(shape):,} pairs of columns, above the limit of "
            f"{MAX_SQUARE**2:,}. Pass match=False, or transpose if the components are in rows."
        )
    cosines = np.zeros(shape)
    products = contracted(second, first, 0) / lengths[:, None] / others
    cosines[:, : len(others)] = np.minimum(np.abs(products), 1.0)
    return cosines[np.arange(count), best_matching(cosines)]
