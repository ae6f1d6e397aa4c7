"""Unfoldings and mode products."""

import math
from typing import Any

import numpy as np

from ._algebra.tensors import contracted, project_on
from ._data import checks
from ._data.arrays import as_floats, read_array
from ._data.checks import Array
from ._data.labels import Labels, Mode
from ._data.matching import in_order
from ._kernels.products import PARALLEL_CELLS
from ._runtime.threads import team


def unfold(x: Any, mode: Mode) -> Array:
    """The matrix with a row for each index of a mode. Earlier modes vary fastest in each row.

    Parameters
    ----------
    x : array-like of shape (I_1, ..., I_N)
    mode : int or str

    Returns
    -------
    ndarray of shape (I_mode, x.size / I_mode)

    Examples
    --------
    >>> import fastmultiway as fm
    >>> fm.unfold([[[1, 5], [2, 6]], [[3, 7], [4, 8]]], 0)
    array([[1., 2., 5., 6.],
           [3., 4., 7., 8.]])
    """
    values, labels = read_array(x, min_modes=1)
    mode = labels.mode(mode)
    moved = values.transpose(mode, *range(mode), *range(mode + 1, values.ndim))
    return np.array(moved, np.float64, order="F").reshape(len(moved), -1, order="F")


def fold(matrix: Any, mode: int, shape: Any) -> Array:
    """Undo `unfold`.

    Parameters
    ----------
    matrix : array-like of shape (I_mode, the product of the other sizes)
    mode : int
    shape : sequence of int

    Returns
    -------
    ndarray of shape ``shape``
        As with ``reshape``, it is a view of ``matrix`` where that is possible.

    Examples
    --------
    >>> import fastmultiway as fm
    >>> fm.fold([[1, 2, 5, 6], [3, 4, 7, 8]], 0, (2, 2, 2))[1, 0, 1].item()
    7.0
    """
    values = as_floats(matrix, "matrix")
    sizes = [
        checks.whole(size, "Each size in shape")
        for size in (shape if checks.is_sequence(shape) else [shape])
    ]
    mode = Labels(tuple(sizes)).mode(mode)
    size = sizes.pop(mode)
    if values.shape != (size, math.prod(sizes)):
        raise ValueError(
            f"matrix has shape {values.shape}, but mode {mode} of {shape} unfolds to "
            f"{(size, math.prod(sizes))}."
        )
    moved = np.asarray(values, np.float64).reshape(size, *sizes, order="F")
    return moved.transpose(*range(1, mode + 1), 0, *range(mode + 1, moved.ndim))


def _contraction(matrix: Any, labels: Labels, mode: int, transposed: bool, name: str) -> Array:
    """A checked ``(old size, new size)`` matrix, or a vector."""
    axis, size = 0 if transposed else -1, labels.shape[mode]
    plain = type(matrix) is np.ndarray
    values = (
        as_floats(matrix, name) if plain else in_order(matrix, labels.only(mode), name, axis % 2)[0]
    )
    if values.ndim not in (1, 2) or values.shape[axis] != size:
        wanted = f"({size}, new size)" if transposed else f"(new size, {size})"
        raise ValueError(
            f"{name} has shape {values.shape}, but {labels.phrase(mode)} needs {wanted}, or a "
            f"vector of {size}."
        )
    return np.ascontiguousarray(values if transposed else values.T, np.float64)


def mode_product(x: Any, matrix: Any, mode: Mode, *, workers: int | None = None) -> Array:
    """Multiply every fibre along a mode by a matrix or a vector, without unfolding.

    Parameters
    ----------
    x : array-like of shape (I_1, ..., I_N)
    matrix : array-like of shape (new size, I_mode), or (I_mode,)
        A vector removes the mode. Labelled columns are matched to the mode's labels.
    mode : int or str
    workers : int, optional

    Returns
    -------
    float64 ndarray
        NaN and infinity spread as they do in ``@``.

    Examples
    --------
    >>> import numpy as np, fastmultiway as fm
    >>> fm.mode_product(np.ones((2, 3, 4)), np.ones((5, 3)), 1).shape
    (2, 5, 4)
    """
    values, labels = read_array(x, min_modes=1)
    mode = labels.mode(mode)
    factor = _contraction(matrix, labels, mode, False, "matrix")
    cells = values.size // len(factor) * (factor.size // len(factor))
    checks.within_limit([cells], "The product", "Use a matrix with fewer rows.")
    with team(workers, max(cells, values.size) >= PARALLEL_CELLS) as parallel:
        product = contracted(
            values, factor[:, None] if factor.ndim == 1 else factor, mode, parallel
        )
    return product.squeeze(mode) if factor.ndim == 1 else product


def multi_mode_product(
    x: Any, matrices: Any, *, skip: Any = None, transpose: bool = False, workers: int | None = None
) -> Array:
    """Multiply each mode by its own matrix, in the cheapest order and with no Kronecker product.

    Parameters
    ----------
    x : array-like of shape (I_1, ..., I_N)
    matrices : sequence or dict
        One ``(new size, I_n)`` matrix for each mode. None leaves a mode as it is, and a vector
        removes it.
    skip : mode or sequence of modes, optional
        Modes to leave as they are.
    transpose : bool
        Use each matrix's transpose, as when projecting on factors.
    workers : int, optional

    Returns
    -------
    float64 ndarray

    Examples
    --------
    >>> import numpy as np, fastmultiway as fm
    >>> factors = [np.ones((2, 1)), np.ones((3, 2)), np.ones((4, 2))]
    >>> fm.multi_mode_product(np.ones((2, 3, 4)), factors, skip=1, transpose=True).shape
    (1, 3, 2)
    """
    values, labels = read_array(x, min_modes=1)
    skipped, transpose = labels.modes(skip, "skip"), checks.flag(transpose, "transpose")
    factors = [
        None
        if matrix is None or m in skipped
        else _contraction(matrix, labels, m, transpose, f"matrices[{m}]")
        for m, matrix in enumerate(labels.per_mode(matrices, "matrices"))
    ]
    removed = tuple(m for m, f in enumerate(factors) if f is not None and f.ndim == 1)
    factors = [f if f is None or f.ndim == 2 else f[:, None] for f in factors]
    shape = [
        size if f is None else f.shape[1] for f, size in zip(factors, labels.shape, strict=True)
    ]
    checks.within_limit(shape, "The product", "Use smaller matrices.")
    with team(workers, max(math.prod(shape), values.size) >= PARALLEL_CELLS) as parallel:
        product = project_on(values, factors, parallel)
    return np.array(values, np.float64) if product is values else product.squeeze(removed)
