"""Singular values and vectors of unfoldings.

Gram matrices are the fast way, but they square the condition number. Where that would show in
the result, a QR factorisation takes their place. Both read the tensor a slab at a time.
"""

import functools
from collections.abc import Iterator

import numpy as np

from .._data.checks import Array
from .._kernels.linalg import column_signs, orthonormalize
from .._runtime.tasks import checkpoint
from .._runtime.threads import serial_blas
from .tensors import contracted, rows_along, view_from

_SLAB_CELLS = 1 << 18  # Two megabytes: long enough for BLAS, and short enough for Ctrl-C.
_GRAM_CONDITION = 1e-6  # An eigenvalue above this share of the largest keeps ten digits.


def _slabs(values: Array, mode: int) -> Iterator[Array]:
    """The unfolding, some columns at a time and in any order."""
    if not values.flags.c_contiguous:
        values, mode = values.T, values.ndim - 1 - mode
    before, size, after = view = view_from(values.shape, mode)
    cells, columns = values.reshape(view), max(4 * size, _SLAB_CELLS // size)
    height = max(1, columns // after)
    for b in range(0, before, height):
        for a in range(0, after, columns):
            checkpoint()
            yield np.asarray(rows_along(cells[b : b + height, :, a : a + columns], 1), np.float64)


def triangle_of(matrix: Array) -> Array:
    """The R of a QR factorisation."""
    return np.asarray(np.linalg.qr(matrix, mode="r"))


def _square_root(values: Array, mode: int) -> Array:
    """A square matrix with the left singular vectors and values of a wide unfolding."""
    root = np.empty((0, values.shape[mode]))
    for slab in _slabs(values, mode):
        root = triangle_of(np.vstack([root, slab.T]))
    return root.T


def decompose(values: Array, mode: int, count: int | None, vectors: bool) -> tuple[Array, Array]:
    """An unfolding's singular values, and as many left vectors if asked.

    The leading ``count`` are accurate; None asks that of all. The caller holds BLAS to one thread.
    """
    size = values.shape[mode]
    tall = size * size > values.size
    if tall or values.size <= _SLAB_CELLS:
        matrix = np.asarray(rows_along(values, mode), np.float64)
        gram = matrix.T @ matrix if tall else matrix @ matrix.T
    else:
        gram = functools.reduce(np.add, (slab @ slab.T for slab in _slabs(values, mode)))
    squares, basis = np.linalg.eigh(gram) if vectors else (np.linalg.eigvalsh(gram), gram)
    squares, basis = squares[::-1], basis[:, ::-1][:, :count]
    if squares[:count][-1] > _GRAM_CONDITION * squares[0]:
        singular = np.sqrt(np.maximum(squares, 0.0))
        if tall and vectors:
            basis = orthonormalize(contracted(matrix, basis / singular[:count], 1).copy("C"))
        return singular, basis
    matrix = matrix if tall else _square_root(values, mode)
    if not vectors:
        return np.linalg.svd(matrix, compute_uv=False), basis
    basis, singular, _ = np.linalg.svd(matrix, full_matrices=False)
    return singular, basis[:, :count]


def signed(basis: Array) -> Array:
    basis = np.ascontiguousarray(basis)
    return basis * column_signs(basis)


def leading_vectors(values: Array, mode: int, rank: int) -> Array:
    with serial_blas():
        return signed(decompose(values, mode, rank, vectors=True)[1])
