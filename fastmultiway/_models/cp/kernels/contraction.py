"""A tensor times a column of every factor but one, for all components at once.

For three modes and the first, that is ``out[i, r] = Σ x[i, j, k]·b[j, r]·c[k, r]``. No Khatri–Rao
matrix is formed. One mode product with a long mode, the anchor, reads the tensor. What it leaves
is small, and serves every other mode until the anchor's loadings change.
"""

from typing import NamedTuple

from ...._compiler.arrays import (
    ConstIntegers,
    ConstMatrix,
    Integers,
    Matrix,
    Vector,
    assign,
    fill,
    flat,
    matrix_at,
    new_integers,
    new_matrix,
    new_vector,
    transpose,
    zeros,
)
from ...._compiler.decorators import inline, routine
from ...._kernels.products import Tensor, contract, view_from

_NONE = -1


class Cells(NamedTuple):
    """A tensor in C order or, if ``fibres`` has any, only its observed fibres along one mode."""

    tensor: Tensor
    shape: Integers
    along: int
    fibres: Integers  # For each fibre in turn, its rows in the other modes' stacked factors.


class Contraction(NamedTuple):
    cells: Cells
    starts: Integers  # Where each mode's rows start in `loadings`.
    loadings: Matrix  # (Σ shape, width)
    anchor: Integers  # One number: the mode that `partial` has contracted, if any.
    partial: Vector  # (width, cells that are left) or, for fibres, (fibres, width)


@inline
def rows_of(stacked: Matrix, starts: ConstIntegers, mode: int) -> Matrix:
    """One mode's part of factors that are stacked one above the other."""
    width = stacked.shape[1]
    return matrix_at(stacked, starts[mode] * width, starts[mode + 1] - starts[mode], width)


@routine
def longest_other(shape: ConstIntegers, mode: int) -> int:
    """The last of the longest modes other than ``mode``."""
    found = _NONE
    for other in range(shape.size):
        if other != mode and (found == _NONE or shape[other] >= shape[found]):
            found = other
    return found


@routine
def new_contraction(cells: Cells, width: int) -> Contraction:
    shape = cells.shape
    starts, anchor, size = new_integers(shape.size + 1), new_integers(1), 1
    for mode in range(shape.size):
        starts[mode + 1] = starts[mode] + shape[mode]
        size *= shape[mode]
    left = size // shape[longest_other(shape, longest_other(shape, _NONE))]
    if cells.fibres.size:
        left = cells.fibres.size // (shape.size - 1)
    anchor[0] = _NONE
    loadings = new_matrix(starts[shape.size], width)
    return Contraction(cells, starts, loadings, anchor, new_vector(left * width))


@inline
def rows_to_change(contraction: Contraction, mode: int) -> Matrix:
    """A mode's loadings, for the caller to overwrite."""
    if contraction.anchor[0] == mode:
        contraction.anchor[0] = _NONE
    return rows_of(contraction.loadings, contraction.starts, mode)


@routine
def _hold(contraction: Contraction, anchor: int) -> None:
    """Contract the anchor, and put the components first."""
    before, size, after = view_from(contraction.cells.shape, anchor)
    matrix, partial = rows_of(contraction.loadings, contraction.starts, anchor), contraction.partial
    width = matrix.shape[1]
    product = partial if before == 1 else new_vector(before * width * after)
    contract(contraction.cells.tensor, (before, size, after), matrix, product)
    contraction.anchor[0] = anchor
    if before == 1:
        return
    if after == 1:
        source, target = matrix_at(product, 0, before, width), matrix_at(partial, 0, width, before)
        for r in range(width):
            for b in range(before):
                target[r, b] = source[b, r]
        return
    source = matrix_at(product, 0, before * width, after)
    target = matrix_at(partial, 0, width * before, after)
    for b in range(before):
        for r in range(width):
            assign(target[r * before + b], source[b * width + r])


@routine
def _outer_columns(contraction: Contraction, first: int, last: int) -> Matrix:
    """For each component, the outer product of its columns in these modes, less the anchor."""
    loadings, starts = contraction.loadings, contraction.starts
    width = loadings.shape[1]
    result = new_matrix(width, 1)
    fill(flat(result), 1.0)
    for mode in range(first, last):
        if mode != contraction.anchor[0]:
            factor = rows_of(loadings, starts, mode)
            longer = new_matrix(width, result.shape[1] * len(factor))
            for r in range(width):
                for k in range(result.shape[1]):
                    for i in range(len(factor)):
                        longer[r, k * len(factor) + i] = result[r, k] * factor[i, r]
            result = longer
    return result


@routine
def _finish(partial: Vector, left: ConstMatrix, right: ConstMatrix, size: int) -> Matrix:
    """``out[i, r] = Σ left[r, b]·partial[r, b, i, a]·right[r, a]``."""
    (width, before), after = left.shape, right.shape[1]
    out = zeros(width, size)
    for r in range(width):
        for b in range(before):
            block = matrix_at(partial, (r * before + b) * size * after, size, after)
            if after == 1:
                column, weight = flat(block), left[r, b] * right[r, 0]
                for i in range(size):
                    out[r, i] += weight * column[i]
                continue
            for i in range(size):
                total = 0.0
                for a in range(after):
                    total += block[i, a] * right[r, a]
                out[r, i] += left[r, b] * total
    return transpose(out)


@routine
def _contract_fibres(contraction: Contraction, mode: int) -> Matrix:
    """The same product, with work only for the fibres that were observed."""
    cells, starts, loadings = contraction.cells, contraction.starts, contraction.loadings
    others, length, width = cells.shape.size - 1, cells.shape[cells.along], loadings.shape[1]
    count = cells.fibres.size // others
    terms, out = new_matrix(count, width), zeros(cells.shape[mode], width)
    if mode == cells.along:
        fill(flat(terms), 1.0)
    else:
        if contraction.anchor[0] == _NONE:
            matrix = rows_of(loadings, starts, cells.along)
            contract(cells.tensor, (count, length, 1), matrix, contraction.partial)
            contraction.anchor[0] = cells.along
        assign(flat(terms), contraction.partial)
    for fibre in range(count):
        own = _NONE
        for k in range(others):
            row = cells.fibres[fibre * others + k]
            if starts[mode] <= row < starts[mode + 1]:
                own = row - starts[mode]
            else:
                for r in range(width):
                    terms[fibre, r] *= loadings[row, r]
        for r in range(width if own != _NONE else 0):
            out[own, r] += terms[fibre, r]
    if mode != cells.along:
        return out
    turned = new_matrix(width, length)
    contract(cells.tensor, (1, count, length), terms, flat(turned))
    return transpose(turned)


@routine
def contract_others(contraction: Contraction, mode: int) -> Matrix:
    """Contract every mode but one with its loadings. The result is (rows of that mode, width)."""
    shape = contraction.cells.shape
    if contraction.cells.fibres.size:
        return _contract_fibres(contraction, mode)
    if contraction.anchor[0] == _NONE or contraction.anchor[0] == mode:
        _hold(contraction, longest_other(shape, mode))
    left = _outer_columns(contraction, 0, mode)
    right = _outer_columns(contraction, mode + 1, shape.size)
    return _finish(contraction.partial, left, right, shape[mode])
