"""One start of a PARAFAC2 fit. See "PARAFAC2" in docs/methods.md.

Table k, of shape (I_k, J), is modelled as ``P_k·H·diag(c_k)·Bᵀ`` with orthonormal columns in P_k.
An iteration finds each P_k by a Procrustes step, and then sweeps over H, C and B, which are a CP
model of the (R, J) projections ``P_kᵀ·X_k``.
"""

import math
from typing import NamedTuple

from ..._compiler.arrays import (
    ConstMatrix,
    Integers,
    Matrix,
    Vector,
    assign,
    copy,
    flat,
    matrix_at,
    new_matrix,
    transpose,
    zeros,
)
from ..._compiler.decorators import inline, kernel, routine
from ..._kernels.constraints import FREE, solve_constrained
from ..._kernels.linalg import add_scaled, dot, eigh, orthonormalize, scale
from ..._kernels.matmul import cross, matmul, matmul_into
from ..._kernels.momentum import momentum, next_streak
from ..._kernels.rows import RowProblems, packed

ROUNDING = 4e-15  # The SSE is a difference of sums, known to this share of the total.


class Stack(NamedTuple):
    """The tables, one above the other."""

    cells: Matrix  # (Σ I_k, J) The gaps are overwritten.
    starts: Integers  # Each table's first row, and the end of the last.
    gaps: Integers  # Flat positions, in rising order.
    total: float  # Over the observed cells.
    weights_constraint: int
    loadings_constraint: int


@inline
def _parts(stack: Stack, state: Vector, rank: int) -> tuple[Matrix, Matrix, Matrix, Vector]:
    """The state holds H (R, R), C (K, R), B (J, R) and the gaps' values, in turn."""
    tables, variables = stack.starts.size - 1, stack.cells.shape[1]
    return (
        matrix_at(state, 0, rank, rank),
        matrix_at(state, rank * rank, tables, rank),
        matrix_at(state, rank * (rank + tables), variables, rank),
        flat(matrix_at(state, rank * (rank + tables + variables), 1, stack.gaps.size)),
    )


@inline
def _table(stacked: Matrix, starts: Integers, k: int) -> Matrix:
    width = stacked.shape[1]
    return matrix_at(stacked, starts[k] * width, starts[k + 1] - starts[k], width)


@routine
def _weighted(mixing: ConstMatrix, weights: ConstMatrix) -> Matrix:
    """``H·diag(c_k)`` for each table, one above the other: (K·R, R)."""
    rank = len(mixing)
    result = new_matrix(len(weights) * rank, rank)
    for k in range(len(weights)):
        for q in range(rank):
            for r in range(rank):
                result[k * rank + q, r] = mixing[q, r] * weights[k, r]
    return result


@routine
def _project(stack: Stack, weighted: Matrix, loadings: ConstMatrix, bases: Matrix) -> Matrix:
    """Set each P_k to the polar factor of ``X_k·B·diag(c_k)·Hᵀ``. Returns all ``P_kᵀ·X_k``."""
    rank, variables = loadings.shape[1], len(loadings)
    products, projections = matmul(stack.cells, loadings), new_matrix(len(weighted), variables)
    for k in range(stack.starts.size - 1):
        turned = transpose(matrix_at(weighted, k * rank * rank, rank, rank))
        target = matmul(_table(products, stack.starts, k), turned)
        axes, basis = eigh(cross(target, target))[1], _table(bases, stack.starts, k)
        matmul_into(orthonormalize(matmul(target, axes)), transpose(axes), basis)
        own = matrix_at(projections, k * rank * variables, rank, variables)
        matmul_into(transpose(basis), _table(stack.cells, stack.starts, k), own)
    return projections


@routine
def _solve(
    first: ConstMatrix, second: ConstMatrix, rhs: Matrix, constraint: int, out: Matrix
) -> float:
    """Fit one CP factor, given the other two. Returns the sum of squares that is explained."""
    rank, left, right = out.shape[1], cross(first, first), cross(second, second)
    gram, none = new_matrix(1, packed(rank, 0)), flat(zeros(1, rank))
    for r in range(rank):
        for s in range(r + 1):
            gram[0, packed(r, s)] = left[r, s] * right[r, s]
    solve_constrained(RowProblems(gram, rhs, none, none), constraint, new_matrix(0, 0), out)
    own, explained = cross(out, out), 2.0 * dot(flat(rhs), flat(out))
    for r in range(rank):
        for s in range(rank):
            explained -= left[r, s] * right[r, s] * own[r, s]
    return explained


@routine
def _move_lengths(factor: Matrix, weights: Matrix) -> None:
    """Give a factor unit columns, and the weights their lengths."""
    for r in range(factor.shape[1]):
        squares = 0.0
        for i in range(len(factor)):
            squares += factor[i, r] * factor[i, r]
        length = math.sqrt(squares) if squares > 0.0 else 1.0
        for i in range(len(factor)):
            factor[i, r] /= length
        for k in range(len(weights)):
            weights[k, r] *= length


@routine
def _refill(
    stack: Stack, weighted: Matrix, loadings: Matrix, bases: Matrix, fills: Vector
) -> float:
    """Put the model in the gaps. Returns the sum of squares of the changes."""
    (variables, rank), moved, k = loadings.shape, 0.0, -1
    scores = bases
    for gap in range(fills.size):
        row, column = stack.gaps[gap] // variables, stack.gaps[gap] % variables
        while row >= stack.starts[k + 1]:
            k += 1
            own = matrix_at(weighted, k * rank * rank, rank, rank)
            scores = matmul(_table(bases, stack.starts, k), own)
        value = dot(scores[row - stack.starts[k]], loadings[column])
        moved += (value - fills[gap]) ** 2
        fills[gap] = value
    return moved


@routine
def _iterate(stack: Stack, state: Vector, bases: Matrix) -> float:
    """Improve the state in place, and return its SSE over the observed cells."""
    rank, cells = bases.shape[1], flat(stack.cells)
    mixing, weights, loadings, fills = _parts(stack, state, rank)
    for gap in range(fills.size):
        cells[stack.gaps[gap]] = fills[gap]
    projections = _project(stack, _weighted(mixing, weights), loadings, bases)
    products, for_mixing = matmul(projections, loadings), zeros(rank, rank)
    for k in range(len(weights)):
        for q in range(rank):
            for r in range(rank):
                for_mixing[q, r] += products[k * rank + q, r] * weights[k, r]
    _solve(weights, loadings, for_mixing, FREE, mixing)
    for_weights = zeros(len(weights), rank)
    for k in range(len(weights)):
        for q in range(rank):
            for r in range(rank):
                for_weights[k, r] += products[k * rank + q, r] * mixing[q, r]
    _solve(mixing, loadings, for_weights, stack.weights_constraint, weights)
    weighted = _weighted(mixing, weights)
    for_loadings = transpose(cross(weighted, projections))
    sse = stack.total + dot(fills, fills)
    sse -= _solve(mixing, weights, for_loadings, stack.loadings_constraint, loadings)
    sse -= _refill(stack, weighted, loadings, bases, fills)
    _move_lengths(mixing, weights)
    _move_lengths(loadings, weights)
    return sse


@kernel
def advance(
    stack: Stack, state: Matrix, bases: Matrix, tol: float, max_iter: int
) -> tuple[float, int, bool]:
    """Improve the state, a matrix of one row, and the (Σ I_k, R) bases that go with it.

    Returns the SSE, the iterations taken, and whether they converged.
    """
    noise, sse = ROUNDING * stack.total, _iterate(stack, flat(state), bases)
    previous, trial_bases, streak = copy(state), copy(bases), 0
    for iteration in range(1, max_iter):
        push, trial = momentum(streak), copy(state)
        scale(flat(trial), 1.0 + push)
        add_scaled(flat(trial), -push, flat(previous))
        gain = sse - _iterate(stack, flat(trial), trial_bases)
        if gain >= 0.0:
            assign(flat(previous), flat(state))
            assign(flat(state), flat(trial))
            assign(flat(bases), flat(trial_bases))
            sse -= gain
        settled = not gain > tol * sse + noise
        if settled and push == 0.0:
            return sse, iteration + 1, True
        streak = next_streak(streak, not settled)
    return sse, max_iter, False
