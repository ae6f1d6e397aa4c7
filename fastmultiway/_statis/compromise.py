"""From tables to their interstructure, their compromise and its axes.

STATIS and STATIS-dual differ only in their blocks B, whose cross-products ``BᵀB`` are compared.
Callers hold BLAS to one thread.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._data.arrays import sum_of_squares
from .._data.checks import Array, within_limit
from .._tucker.spectrum import signed

_DIRECT_SIZE = 1500  # LAPACK cannot be interrupted, and above this Lanczos is faster anyway.
_GRAM_CONDITION = 1e-7


class Compromise(NamedTuple):
    """``S = size · rootᵀ·root``, where the root has a sum of squares of 1."""

    rv: Array
    weights: Array
    norms: Array  # What each cross-product was divided by.
    root: Array
    size: float
    outer: Array | None  # root·rootᵀ, if it came for free.
    inner: Array | None  # rootᵀ·root, likewise.


def weigh(tables: Sequence[Array], divisors: Sequence[float], normalize: bool) -> Compromise:
    """The compromise of the cross-products ``table.T @ table / divisor``."""
    counts, width = [len(table) for table in tables], tables[0].shape[1]
    starts, rows = np.cumsum([0, *counts]), sum(counts)
    within_limit(
        [min(rows * rows, len(tables) * width * width) + len(tables) ** 2],
        "The tables' cross-products",
        "Use fewer rows or variables.",
    )
    # Unit blocks keep fourth powers of the data from overflowing.
    traces, root = np.array([sum_of_squares(table) for table in tables]), np.empty((rows, width))
    blocks = [root[start:end] for start, end in zip(starts, starts[1:], strict=False)]
    for table, trace, block in zip(tables, traces, blocks, strict=True):
        np.multiply(table, 1.0 / math.sqrt(trace), out=block)
    outer = crosses = None
    if rows < width or (
        rows * rows < len(tables) * width * width and len(tables) * width > 8 * rows
    ):
        outer = root @ root.T
        products = np.add.reduceat(
            np.add.reduceat(np.square(outer), starts[:-1], 1), starts[:-1], 0
        )
    else:
        crosses = np.empty((len(tables), width * width))
        for block, cross in zip(blocks, crosses, strict=True):
            np.matmul(block.T, block, out=cross.reshape(width, width))
        products = crosses @ crosses.T
    lengths, traces = np.sqrt(products.diagonal()), traces / divisors
    rv = np.minimum((products + products.T) / (2.0 * np.outer(lengths, lengths)), 1.0)
    np.fill_diagonal(rv, 1.0)
    values, vectors = np.linalg.eigh(rv)
    leading = vectors[:, values > values[-1] - 1e-12]  # Unrelated tables tie, and share alike.
    weights = np.abs(leading @ leading.sum(0))
    weights /= weights.sum()
    norms = traces * lengths if normalize else np.ones(len(tables))
    parts = weights * traces / norms
    size = float(parts.sum())
    by_row = np.repeat(np.sqrt(parts / size), counts)
    root *= by_row[:, None]
    if outer is not None:
        outer *= np.outer(by_row, by_row)
    inner = None if crosses is None else (parts / size @ crosses).reshape(width, width)
    return Compromise(rv, weights, norms, root, size, outer, inner)


def _top_eigenpairs(gram: Array, count: int) -> tuple[Array, Array]:
    size = len(gram)
    if size <= 24 or 4 * count > size:
        values, vectors = np.linalg.eigh(gram)
    elif size <= _DIRECT_SIZE:
        from scipy.linalg import eigh

        values, vectors = eigh(gram, subset_by_index=(size - count, size - 1), check_finite=False)
    else:
        from scipy.sparse.linalg import eigsh

        values, vectors = eigsh(
            gram, count, which="LA", v0=np.random.default_rng(0).normal(size=size)
        )
    return values[::-1][:count], vectors[:, ::-1][:, :count]


def leading_axes(compromise: Compromise, count: int) -> tuple[Array, Array]:
    """The leading shares of the trace, and their axes. Fewer come back if the rank is lower."""
    root = compromise.root
    wide = len(root) < root.shape[1]
    gram = compromise.outer if wide else compromise.inner
    shares, vectors = _top_eigenpairs(root.T @ root if gram is None else gram, count)
    if shares[-1] > _GRAM_CONDITION * shares[0]:
        return shares, signed(root.T @ (vectors / np.sqrt(shares)) if wide else vectors)
    _, singular, axes = np.linalg.svd(root, full_matrices=False)
    count = min(count, int((singular > 1e-13 * singular[0]).sum()))
    return np.square(singular[:count]), signed(axes[:count].T)
