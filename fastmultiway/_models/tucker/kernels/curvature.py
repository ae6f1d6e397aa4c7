"""The normal matrices of a Tucker model under cell weights.

The model is expanded only along the *open* modes. Along a mode where the weights are constant it
never is, so a missing visit costs no work. Nor is it along the *inner* mode: each of that mode's
fibres keeps the Gram matrix ``Cᵀ diag(w) C`` of its factor C, which the other modes and the core
share. So a sweep reads the weights twice.
"""

from typing import NamedTuple

from ...._compiler.arrays import (
    ConstIntegers,
    ConstMatrix,
    ConstVector,
    Integers,
    Matrix,
    Vector,
    assign,
    flat,
    matrix_at,
    new_integers,
    new_vector,
    transpose,
    zeros,
)
from ...._compiler.decorators import kernel, routine
from ...._kernels.linalg import add_scaled
from ...._kernels.matmul import matmul
from ...._kernels.products import Tensor, view_from
from ...._kernels.projection import (
    ALL_MODES,
    Workspace,
    core_shape,
    factor_of,
    multiply,
    rows_of,
)
from ...._kernels.rows import packed

NO_INNER = -2  # No mode, and not `ALL_MODES` either.


class Weights(NamedTuple):
    cells: ConstVector
    shape: Integers  # The data's, with 1 where the weights are constant.
    inner: int
    fibres: Matrix  # (S(S+1)/2, fibres): their packed Gram matrices, for an inner rank of S.
    priors: Vector  # Each row's p, in noise variances. Modes lie end to end, as long as in `shape`.
    core_prior: float  # Likewise, for each cell of the core.
    freedom: float  # Of the SSE.


@routine
def _permuted(cells: ConstVector, shape: ConstIntegers, order: ConstIntegers) -> Vector:
    """A tensor with its modes in this order, as ``np.transpose`` gives."""
    out, strides, index = new_vector(cells.size), new_integers(shape.size), new_integers(shape.size)
    for k in range(shape.size):
        strides[k], index[k] = view_from(shape, order[k])[2], 0
    at = 0
    for cell in range(cells.size):
        out[cell] = cells[at]
        for k in range(shape.size - 1, -1, -1):
            index[k], at = index[k] + 1, at + strides[k]
            if index[k] < shape[order[k]]:
                break
            index[k], at = 0, at - strides[k] * shape[order[k]]
    return out


@routine
def _folded(work: Workspace, weights: Weights, mode: int) -> tuple[ConstVector, Integers, int]:
    """The fibres' Gram matrices, the shape of the fibres, and S.

    The inner mode's own rows get the weights themselves, as 1 × 1 matrices.
    """
    shape, inner = new_integers(weights.shape.size), weights.inner
    for m in range(shape.size):
        shape[m] = 1 if m == inner and m != mode else weights.shape[m]
    if inner in (NO_INNER, mode):
        return weights.cells, shape, 1
    return flat(weights.fibres), shape, work.modes[inner].rank


@routine
def _arrangement(weights: Weights, mode: int) -> tuple[Integers, int]:
    """The constant modes, the inner one, ``mode``, and the open ones; and where the last start."""
    order, placed, first_open = new_integers(weights.shape.size), 0, 0
    for group in range(4):
        first_open = placed
        for m in range(order.size):
            own = 2 if m == mode else 1 if m == weights.inner else 3 if weights.shape[m] > 1 else 0
            if own == group:
                order[placed] = m
                placed += 1
    return order, first_open


@routine
def _expanded(
    core: ConstVector, work: Workspace, order: ConstIntegers, first: int, shape: Integers, x: Tensor
) -> Vector:
    """The core with its modes in this order, times the factors of those from ``first`` on.

    Writes the result's shape.
    """
    ranks = core_shape(work.modes)
    cells = _permuted(core, ranks, order)
    for k in range(order.size):
        shape[k] = ranks[order[k]]
    for k in range(order.size - 1, first - 1, -1):
        if work.modes[order[k]].rank > 0:
            factor = factor_of(work.factors, work.modes, order[k])
            cells = multiply(cells, shape, k, transpose(factor), x.parallel_product)
    return cells


@routine
def _add_products(target: Vector, a: ConstVector, b: ConstVector) -> None:
    """``target += a · b``, cell by cell, over the length of ``target``."""
    for v in range(target.size):
        target[v] += a[v] * b[v]


@kernel
def weigh_fibres(x: Tensor, work: Workspace, weights: Weights) -> None:
    """Bring the fibres' Gram matrices up to date with the inner mode's factor."""
    if weights.inner == NO_INNER:
        return
    columns = transpose(factor_of(work.factors, work.modes, weights.inner))
    pairs, shape = zeros(len(weights.fibres), columns.shape[1]), new_integers(weights.shape.size)
    for p in range(len(columns)):
        for q in range(p + 1):
            _add_products(pairs[packed(p, q)], columns[p], columns[q])
    for m in range(shape.size):
        shape[m] = weights.shape[m]
    grams = multiply(weights.cells, shape, weights.inner, transpose(pairs), x.parallel_product)
    assign(flat(weights.fibres), flat(rows_of(grams, shape, weights.inner)))


@routine
def curvature_along(core: ConstVector, x: Tensor, work: Workspace, weights: Weights) -> Vector:
    """The normal matrix of the core's least squares times ``core``: expand, weigh and project."""
    order, first = _arrangement(weights, ALL_MODES)
    shape, back = new_integers(order.size), new_integers(order.size)
    given, _, depth = _folded(work, weights, ALL_MODES)
    model, count = _expanded(core, work, order, first, shape, x), given.size // packed(depth, 0)
    weighed = zeros(model.size // count, count)
    for line in range(0, len(weighed), depth):
        for p in range(depth):
            for q in range(depth):
                at = packed(max(p, q), min(p, q)) * count
                _add_products(weighed[line + p], given[at:], model[(line + q) * count :])
    cells = flat(weighed)
    for k in range(order.size):
        back[order[k]] = k
        if k >= first and work.modes[order[k]].rank > 0:
            factor = factor_of(work.factors, work.modes, order[k])
            cells = multiply(cells, shape, k, factor, x.parallel_product)
    return _permuted(cells, shape, back)


@routine
def _pair_products(profiles: ConstMatrix, depth: int, rank: int) -> Matrix:
    """What each cell of a fibre's Gram matrix adds to a row's: (R(R+1)/2, S(S+1)/2 · V).

    ``profiles`` is H as (C·S·R, V): C cells of the constant modes, and V of the open ones.
    """
    count = profiles.shape[1]
    pairs = zeros(packed(rank, 0), packed(depth, 0) * count)
    for line in range(0, len(profiles), depth * rank):
        for p in range(depth):
            for q in range(depth):
                at = packed(max(p, q), min(p, q)) * count
                for r in range(rank):
                    left = profiles[line + p * rank + r]
                    for s in range(r + 1):
                        right = profiles[line + q * rank + s]
                        _add_products(pairs[packed(r, s), at : at + count], left, right)
    return pairs


@routine
def row_grams(core: Vector, x: Tensor, work: Workspace, weights: Weights, mode: int) -> Matrix:
    """``H W_i Hᵀ`` for each row, packed; or one for all, if the weights are the same for all."""
    order, first = _arrangement(weights, mode)
    cells = _expanded(core, work, order, first, new_integers(order.size), x)
    given, shape, depth = _folded(work, weights, mode)
    before, size, after = view_from(shape, mode)
    profiles = matrix_at(cells, 0, cells.size // (before * after), before * after)
    pairs = _pair_products(profiles, depth, work.modes[mode].rank)
    if after == 1:
        return transpose(matmul(pairs, matrix_at(given, 0, pairs.shape[1], size)))
    grams, pairs = zeros(size, len(pairs)), transpose(pairs)
    for b in range(len(pairs) // after):
        slab = matrix_at(given, b * size * after, size, after)
        add_scaled(flat(grams), 1.0, flat(matmul(slab, pairs[b * after : (b + 1) * after])))
    return grams
