"""From tables to their interstructure, their compromise and its axes.

STATIS and STATIS-dual differ only in their blocks B, whose cross-products ``BᵀB`` are compared.
Callers hold BLAS to one thread.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._algebra.eigen import leading_eigenpairs
from ..._algebra.spectrum import signed
from ..._data.arrays import sum_of_squares
from ..._data.checks import Array, within_limit
from ..._runtime.tasks import Runner, checkpoint

_GRAM_CONDITION = 1e-7  # Below this share of the first, a Gram matrix's eigenvalues lose digits.
_RANK_TOL = 1e-13  # Singular values below this share of the first are rounding.
_BAND_CELLS = 1 << 22  # Of the products that are held at once, unless the tables are larger.
_TIED = 1e-12
_UNRELATED = 1e-6  # An RV above this links two tables firmly enough to rule out ties.


class Compromise(NamedTuple):
    """``S = size · rootᵀ·root``, where the root has a sum of squares of 1."""

    rv: Array
    weights: Array
    norms: Array  # What each cross-product was divided by.
    root: Array
    size: float
    outer: Array | None  # root·rootᵀ, if it came for free.
    inner: Array | None  # rootᵀ·root, likewise.

    def on(self, variables: Array) -> "Compromise":
        """Its part on these variables. Shares remain those of the whole trace."""
        if variables.all():
            return self
        return self._replace(root=self.root.compress(variables, 1), outer=None, inner=None)

    def axes(self, count: int) -> tuple[Array, Array]:
        """The leading shares of the trace, and their axes."""
        gram = self.outer if is_wide(self.root) else self.inner
        return leading_axes(self.root, min(count, *self.root.shape), gram)


def is_wide(root: Array) -> bool:
    """Whether to work with the rows' Gram matrix. The sparse solver needs that one anyway."""
    return len(root) < 1.5 * root.shape[1]


def _multiply_into(left: Array, right: Array, out: Array, mirror: Array | None = None) -> None:
    checkpoint()
    np.matmul(left, right, out=out)
    if mirror is not None:
        mirror[:] = out.T


def _outer_product(root: Array, runner: Runner) -> Array:
    """``root @ root.T``, in blocks that its size alone sets."""
    size = len(root)
    outer, count = np.empty((size, size)), 1 if size < 200 else max(2, size // 400)
    cuts = [slice(k * size // count, (k + 1) * size // count) for k in range(count)]
    tasks = [
        (root[a], root[b].T, outer[a, b], outer[b, a]) for a, b in itertools.combinations(cuts, 2)
    ]
    runner.map(_multiply_into, [*tasks, *((root[a], root[a].T, outer[a, a]) for a in cuts)])
    return outer


def _squares_by_table(outer: Array, row_starts: Array, column_starts: Array) -> Array:
    """The sum of squares of each pair of tables' block of a rows' Gram matrix."""
    bands = (outer[start:end] for start, end in itertools.pairwise(row_starts))
    sums = [np.einsum("ij,ij->j", band, band) for band in bands]
    return np.add.reduceat(sums, column_starts[:-1], 1)


def _band_by_rows(root: Array, starts: Array, first: int, last: int) -> Array:
    """``⟨S_g, S_h⟩ = ‖B_g·B_hᵀ‖²``, for g from ``first`` to before ``last``, and h from it on."""
    checkpoint()
    outer = root[starts[first] : starts[last]] @ root[starts[first] :].T
    offsets = starts[first:] - starts[first]
    return _squares_by_table(outer, offsets[: last - first + 1], offsets)


def _products_by_rows(root: Array, starts: Array, runner: Runner) -> Array:
    """The ``(H, H)`` inner products, from a band of the rows' Gram matrix at a time."""
    count, height = len(starts) - 1, max(_BAND_CELLS, root.size) // len(root)
    cuts = [*np.unique(starts[:-1] // height, return_index=True)[1].tolist(), count]
    products = np.zeros((count, count))
    bands = runner.map(_band_by_rows, [(root, starts, *pair) for pair in itertools.pairwise(cuts)])
    for first, band in zip(cuts, bands, strict=False):
        products[first : first + len(band), first:] = band
    return np.triu(products) + np.triu(products, 1).T


def _products_by_columns(blocks: list[Array], runner: Runner) -> tuple[Array, Array | None]:
    """The inner products, from a band of every S_h at a time; and the S_h, if one band held all."""
    count, width = len(blocks), blocks[0].shape[1]
    height = max(_BAND_CELLS, sum(block.size for block in blocks)) // (count * width)
    products = np.zeros((count, count))
    for start in range(0, width, height):
        band = np.empty((count, min(height, width - start), width))
        parts = zip(blocks, band, strict=True)
        runner.map(_multiply_into, [(b[:, start : start + height].T, b, out) for b, out in parts])
        flat = band.reshape(count, -1)
        products += flat @ flat.T
    return products, flat if height >= width else None


def _weights(rv: Array) -> Array:
    """The first eigenvector, scaled to add up to 1. Unrelated tables tie, and share alike."""
    values, vectors = leading_eigenpairs(rv, 1 if rv.min() > _UNRELATED else len(rv))
    leading = vectors[:, values > values[0] - _TIED * len(rv)]
    weights = np.abs(leading @ leading.sum(0))
    return np.asarray(weights / weights.sum())


def weigh(
    tables: Sequence[Array], divisors: Sequence[float], normalize: bool, runner: Runner
) -> Compromise:
    """The compromise of the cross-products ``table.T @ table / divisor``."""
    counts, width = [len(table) for table in tables], tables[0].shape[1]
    starts, rows = np.cumsum([0, *counts]), sum(counts)
    within_limit([len(tables)] * 2, "The RV matrix", "Use fewer tables.")
    within_limit([min(rows, width)] * 2, "The compromise", "Use fewer rows or variables.")
    # Unit blocks keep fourth powers of the data from overflowing.
    traces, root = np.array([sum_of_squares(table) for table in tables]), np.empty((rows, width))
    blocks = [root[start:end] for start, end in itertools.pairwise(starts)]
    for table, trace, block in zip(tables, traces, blocks, strict=True):
        np.multiply(table, 1.0 / math.sqrt(trace), out=block)
    outer = crosses = None
    runner = runner.unless_small(root.size * min(root.shape) / 2)
    if is_wide(root):
        outer = _outer_product(root, runner)
        products = _squares_by_table(outer, starts, starts)
    elif rows * rows < width * (rows + len(tables) ** 2):  # Multiplications, for each variable.
        products = _products_by_rows(root, starts, runner)
    else:
        products, crosses = _products_by_columns(blocks, runner)
    lengths, traces = np.sqrt(products.diagonal()), traces / divisors
    rv = np.minimum((products + products.T) / (2.0 * np.outer(lengths, lengths)), 1.0)
    np.fill_diagonal(rv, 1.0)
    weights = _weights(rv)
    norms = traces * lengths if normalize else np.ones(len(tables))
    parts = weights * traces / norms
    size = float(parts.sum())
    by_row = np.repeat(np.sqrt(parts / size), counts)
    root *= by_row[:, None]
    if outer is not None:
        outer *= by_row
        outer *= by_row[:, None]
    inner = None if crosses is None else (parts / size @ crosses).reshape(width, width)
    return Compromise(rv, weights, norms, root, size, outer, inner)


def leading_axes(root: Array, count: int, gram: Array | None = None) -> tuple[Array, Array]:
    """The leading eigenpairs of ``rootᵀ·root``. Fewer come back if the rank is lower.

    ``gram`` is the Gram matrix of the side that `is_wide` chooses, if it is known.
    """
    wide = is_wide(root)
    if gram is None:
        gram = root @ root.T if wide else root.T @ root
    shares, vectors = leading_eigenpairs(gram, count)
    if shares[-1] > _GRAM_CONDITION * shares[0]:
        return shares, signed(root.T @ (vectors / np.sqrt(shares)) if wide else vectors)
    _, singular, axes = np.linalg.svd(root, full_matrices=False)
    count = min(count, int((singular > _RANK_TOL * singular[0]).sum()))
    return np.square(singular[:count]), signed(axes[:count].T)
