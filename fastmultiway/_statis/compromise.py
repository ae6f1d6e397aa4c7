"""From tables to their interstructure, their compromise and its axes.

STATIS and STATIS-dual differ only in their blocks B, whose cross-products ``BᵀB`` are compared.
Callers hold BLAS to one thread.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._data.arrays import sum_of_squares
from .._data.checks import Array, within_limit
from .._kernels.linalg import orthonormalize
from .._runtime.tasks import checkpoint
from .._tucker.algebra import contracted
from .._tucker.spectrum import signed

_DIRECT_SIZE = 100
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


def is_wide(root: Array) -> bool:
    """Whether to work with the rows' Gram matrix. The sparse solver needs that one anyway."""
    return len(root) < 1.5 * root.shape[1]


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
    blocks = [root[start:end] for start, end in itertools.pairwise(starts)]
    for table, trace, block in zip(tables, traces, blocks, strict=True):
        np.multiply(table, 1.0 / math.sqrt(trace), out=block)
    outer = crosses = None
    if is_wide(root) or (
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


def _block_lanczos(gram: Array, count: int) -> tuple[Array, Array] | None:
    """Leading eigenpairs, unless they take too long. A block finds repeated eigenvalues too."""
    size, width = len(gram), count + 2
    block = np.random.default_rng(0).standard_normal((size, width))
    basis, images = np.empty((2, 0, size))
    for step in range(1, min(size // (2 * width), 60)):
        checkpoint()
        for _ in range(2):
            block = orthonormalize(block - basis.T @ (basis @ block))
        basis, block = np.vstack([basis, block.T]), contracted(gram, block, 1)
        images = np.vstack([images, block.T])
        if step % (3 + step // 12) == 0:
            values, turn = np.linalg.eigh(basis @ images.T)
            values, turn = values[: -count - 1 : -1], turn[:, : -count - 1 : -1]
            vectors = basis.T @ turn
            if np.abs(images.T @ turn - vectors * values).max() < 1e-14 * values[0]:
                return (
                    (values, vectors)
                    if np.allclose(vectors.T @ vectors, np.eye(count), 0, 1e-12)
                    else None
                )
    return None


def _top_eigenpairs(gram: Array, count: int) -> tuple[Array, Array]:
    if len(gram) > _DIRECT_SIZE and (found := _block_lanczos(gram, count)):
        return found
    values, vectors = np.linalg.eigh(gram)
    return values[::-1][:count], vectors[:, ::-1][:, :count]


def leading_axes(compromise: Compromise, count: int) -> tuple[Array, Array]:
    """The leading shares of the trace, and their axes. Fewer come back if the rank is lower."""
    root = compromise.root
    wide = is_wide(root)
    gram = compromise.outer if wide else compromise.inner
    if gram is None:
        gram = root @ root.T if wide else root.T @ root
    shares, vectors = _top_eigenpairs(gram, count)
    if shares[-1] > _GRAM_CONDITION * shares[0]:
        return shares, signed(root.T @ (vectors / np.sqrt(shares)) if wide else vectors)
    _, singular, axes = np.linalg.svd(root, full_matrices=False)
    count = min(count, int((singular > 1e-13 * singular[0]).sum()))
    return np.square(singular[:count]), signed(axes[:count].T)
