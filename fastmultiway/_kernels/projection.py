"""Contractions of a tensor with the factors of a Tucker model, with no Kronecker product.

A model's factors lie end to end in one vector, and a table of `MODE` records describes them.
One partial product, of the tensor with the factor of an *anchor* mode, serves every other mode
until the anchor itself is updated. So a sweep over three modes reads the tensor 1.5 times.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np
from numba import from_dtype, types

from .._compiler.arrays import (
    ConstIntegers,
    ConstMatrix,
    ConstVector,
    Integers,
    Matrix,
    Vector,
    address,
    flat,
    matrix_at,
    new_integers,
    new_matrix,
    new_vector,
    pointer,
    transpose,
)
from .._compiler.decorators import inline, kernel, routine
from .products import Tensor, contract, view_from

MODE = np.dtype(
    [
        ("length", np.int64),
        ("rank", np.int64),  # 0 leaves the mode unreduced.
        ("offset", np.int64),  # Of its factor.
        ("anchor", np.int64),  # The mode to contract first when updating this one, or -1.
        ("visit", np.int64),  # Read down the table: the modes in the order of a sweep.
        ("cheapest", np.int64),  # Read down the table: the modes, most shrinking first.
    ]
)
Modes = Annotated[Any, types.Array(from_dtype(MODE), 1, "C")]
ALL_MODES = NO_ANCHOR = -1
_COPIED_ROWS = 128  # Of an unfolding, which stay in the cache while they are filled.


class Workspace(NamedTuple):
    modes: Modes
    factors: Vector
    partial: Vector  # The tensor times the factor of one mode.
    held: Integers  # In its one cell: that mode, or `NO_ANCHOR` if the product is out of date.


@inline
def factor_of(factors: Vector, modes: Modes, mode: int) -> Matrix:
    """A mode's (I, R) matrix, as a view of a vector that holds them end to end."""
    return matrix_at(factors, modes[mode].offset, modes[mode].length, modes[mode].rank)


@routine
def full_shape(modes: Modes) -> Integers:
    """The tensor's shape, as a new array."""
    shape = new_integers(modes.size)
    for m in range(modes.size):
        shape[m] = modes[m].length
    return shape


@routine
def core_shape(modes: Modes) -> Integers:
    """The core's shape, as a new array."""
    shape = full_shape(modes)
    for m in range(modes.size):
        if modes[m].rank > 0:
            shape[m] = modes[m].rank
    return shape


@routine
def multiply(
    cells: ConstVector, shape: Integers, mode: int, matrix: ConstMatrix, parallel_product: int
) -> Vector:
    """Contract a mode with the rows of ``matrix``, and update ``shape`` to match."""
    view = view_from(shape, mode)
    shape[mode] = matrix.shape[1]
    out = new_vector(view[0] * shape[mode] * view[2])
    contract(Tensor(address(cells), 8, parallel_product, 0), view, matrix, out)
    return out


@routine
def copy_rows(source: int, view: tuple[int, int, int]) -> Matrix:
    """The float64 tensor at an address, with one row for each index of the middle axis."""
    before, size, after = view
    cells, rows = pointer(source, np.float64), new_matrix(size, before * after)
    for first in range(0, size, _COPIED_ROWS):
        for b in range(before):
            for i in range(first, min(size, first + _COPIED_ROWS)):
                for a in range(after):
                    rows[i, b * after + a] = cells[(b * size + i) * after + a]
    return rows


@routine
def rows_of(cells: Vector, shape: ConstIntegers, mode: int) -> Matrix:
    """The unfolding with a row for each index of a mode. It may be a view of the cells."""
    before, size, after = view_from(shape, mode)
    if before == 1:
        return matrix_at(cells, 0, size, after)
    if after == 1:
        return transpose(matrix_at(cells, 0, before, size))
    return copy_rows(address(cells), (before, size, after))


@routine
def hold_anchor(x: Tensor, work: Workspace, anchor: int) -> None:
    """Contract the tensor with one factor, into the workspace."""
    view = view_from(full_shape(work.modes), anchor)
    contract(x, view, factor_of(work.factors, work.modes, anchor), work.partial)
    work.held[0] = anchor


@kernel
def project(x: Tensor, work: Workspace, mode: int) -> Matrix:
    """The tensor contracted with every factor but this mode's, with a row for each of its indices.

    `ALL_MODES` gives the core, as one row. The result may be a view of the workspace.
    """
    modes, factors, partial = work.modes, work.factors, work.partial
    shape = full_shape(modes)
    anchor = work.held[0]
    if anchor in (NO_ANCHOR, mode):
        anchor = modes[0].cheapest if mode == ALL_MODES else modes[mode].anchor
        if anchor == NO_ANCHOR:  # No other mode is reduced.
            work.held[0] = NO_ANCHOR
            return copy_rows(x.address, view_from(shape, mode))
        hold_anchor(x, work, anchor)
    before, _, after = view_from(shape, anchor)
    shape[anchor] = modes[anchor].rank
    cells = flat(matrix_at(partial, 0, before * shape[anchor], after))
    for k in range(modes.size):
        m = modes[k].cheapest
        if m != mode and m != anchor and modes[m].rank > 0:
            cells = multiply(cells, shape, m, factor_of(factors, modes, m), x.parallel_product)
    if mode == ALL_MODES:
        return matrix_at(cells, 0, 1, cells.size)
    return rows_of(cells, shape, mode)
