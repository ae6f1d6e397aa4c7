"""Mode products of NumPy arrays, for code that has already checked its input."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from .._compiler.decorators import address_of
from .._data.checks import Array
from .._data.pending import Cells, Pending, Where, plain, slabs
from .._data.pending import view_from as view_from
from .._kernels.columns import slice_squares
from .._kernels.products import Tensor, contract, product_in_parallel


def tensor_of(values: Cells, parallel: bool) -> Tensor:
    """It holds only addresses, so the caller keeps ``values`` alive."""
    parallel_product = address_of(product_in_parallel) if parallel else 0
    if isinstance(values, Pending):
        raw = values.raw
        return Tensor(raw.ctypes.data, raw.itemsize, parallel_product, values.table.ctypes.data)
    return Tensor(values.ctypes.data, values.itemsize, parallel_product, 0)


def contracted(
    values: Cells, matrix: Array, mode: int, parallel: bool = False, room: Array | None = None
) -> Array:
    """Contract a mode of a float array with the rows of a matrix, into any given ``room``."""
    if not values.flags.c_contiguous:
        if values.flags.f_contiguous:
            return contracted(values.T, matrix, values.ndim - 1 - mode, parallel, room).T
        values = np.ascontiguousarray(plain(values))
    shape = (*values.shape[:mode], matrix.shape[1], *values.shape[mode + 1 :])
    if values.size == 0 or matrix.size == 0:
        return np.zeros(shape)
    out = np.empty(shape) if room is None else room[: math.prod(shape)].reshape(shape)
    view = view_from(values.shape, mode)
    contract(tensor_of(values, parallel), view, np.ascontiguousarray(matrix), out.reshape(-1))
    return out


def project_on(values: Cells, matrices: Sequence[Array | None], parallel: bool = False) -> Array:
    """Contract each mode that has a matrix, the most shrinking first."""
    steps = [(mode, matrix) for mode, matrix in enumerate(matrices) if matrix is not None]
    for mode, matrix in sorted(steps, key=lambda step: step[1].shape[1] / max(1, len(step[1]))):
        values = contracted(values, matrix, mode, parallel)
    return plain(values)


def expand(core: Array, factors: Sequence[Array | None], parallel: bool = False) -> Array:
    """The cells of a model, as a new array. A vector is the diagonal of a core, as in CP."""
    if core.ndim == 1 < len(factors):
        *others, last = (np.eye(len(core)) if f is None else f for f in factors)
        for factor in others:
            core = core[..., None, :] * factor
        return contracted(core, last.T, core.ndim - 1, parallel)
    cells = project_on(core, [None if f is None else f.T for f in factors], parallel)
    return np.array(core) if cells is core else cells


def expand_slab(core: Array, factors: Sequence[Array | None], where: Where) -> Array:
    """The cells of a model in one of the `slabs`."""
    mode, parts = len(where) - 1, list(factors)
    if (own := factors[mode]) is None:
        return expand(core[where], parts)
    parts[mode] = own[where[mode]]
    return expand(core, parts)


def without(factors: Sequence[Array | None], mode: int) -> list[Array | None]:
    return [None if m == mode else factor for m, factor in enumerate(factors)]


def rows_along(values: Array, mode: int) -> Array:
    """A matrix with a row for each index of a mode. Later modes vary fastest."""
    before, size, after = view_from(values.shape, mode)
    return values.reshape(before, size, after).swapaxes(0, 1).reshape(size, before * after)


def cut_rows(factors: Sequence[Array | None], rows: Sequence[Array | None]) -> list[Array | None]:
    """These rows of each factor."""
    return [f if f is None or r is None else f[r] for f, r in zip(factors, rows, strict=True)]


def pad_rows(
    factors: Sequence[Array | None], rows: Sequence[Array | None], shape: Sequence[int]
) -> list[Array | None]:
    """Undo `cut_rows`, with zeros in the other rows."""
    padded = list(factors)
    for mode, (factor, chosen) in enumerate(zip(factors, rows, strict=True)):
        if factor is not None and chosen is not None:
            padded[mode] = whole = np.zeros((shape[mode], factor.shape[1]))
            whole[chosen] = factor
    return padded


def row_squares(values: Array, mode: int) -> Array:
    """The sum of squares of each slice of a mode, without its NaN cells."""
    return slice_squares(np.asarray(values, np.float64).ravel(), view_from(values.shape, mode))


def residual_blocks(
    values: Cells, core: Array, factors: Sequence[Array | None]
) -> Iterator[tuple[Where, Array]]:
    """The model less the data, a slab at a time, so that no second tensor is formed."""
    mode = int(np.argmax(values.shape))
    for where in slabs(values.shape, mode):
        block = expand_slab(core, factors, where)
        block -= values[where]
        yield where, block


def identity(size: int) -> Array:
    """A read-only identity matrix. A large one is a view of 2n cells, not n²."""
    if size <= 1024:
        matrix = np.eye(size)
        matrix.setflags(write=False)
        return matrix
    line = np.zeros(2 * size - 1)
    line[size - 1] = 1.0
    return np.lib.stride_tricks.sliding_window_view(line, size)[::-1]
