"""Tucker fits with non-negative factors or core, in which each block is solved exactly.

The first mode stands for all the unreduced ones, and may have a single row. Gram matrices come from
contracting the weights with each factor's columns in pairs, so complete data are the case of one
weight. See "Non-negative Tucker" in docs/methods.md.
"""

import math
from typing import NamedTuple

from ...._compiler.arrays import (
    ConstMatrix,
    Integers,
    Matrix,
    Vector,
    assign,
    copy,
    fill,
    flat,
    matrix_at,
    new_matrix,
    new_vector,
    transpose,
    zeros,
)
from ...._compiler.decorators import kernel, routine
from ...._kernels.linalg import dot, squares
from ...._kernels.matmul import matmul
from ...._kernels.momentum import momentum, next_streak
from ...._kernels.products import Tensor, view_from
from ...._kernels.projection import (
    ALL_MODES,
    NO_ANCHOR,
    Workspace,
    core_shape,
    factor_of,
    project,
    rows_of,
)
from ...._kernels.rows import RowProblems, packed, solve_nonnegative_rows, solve_rows

ROUNDING = 2e-15  # The SSE is a difference of sums, known to this share of the total.
_MOST_RIDGE = 0.05  # Of a row's own curvature, so that a row of little weight is still solved.


class Problem(NamedTuple):
    """The data, and the model that is being fitted to them."""

    data: Tensor  # Times the weights.
    work: Workspace  # The factors, whose columns have length 1.
    weights: Tensor  # Of size 1 along a mode where they are constant.
    pairs: Workspace  # Per factor, the R² products of its columns; summed for constant weights.
    core: Matrix  # (rows of the first mode, C)
    # Core cells c and d make the cell ``firsts[c] + seconds[d]`` of a tensor of pairs.
    firsts: Integers
    seconds: Integers
    nonnegative: Integers  # A flag for each mode. That of the first is for the core.
    support: Vector  # Laid out as the factors, whose loadings stay zero where it is; or empty.
    total: float
    ridge: float  # On the core, for factors with columns of length 1.


@routine
def _pair_up(problem: Problem, mode: int) -> None:
    factor = factor_of(problem.work.factors, problem.work.modes, mode)
    pairs, rank = factor_of(problem.pairs.factors, problem.pairs.modes, mode), factor.shape[1]
    fill(flat(pairs), 0.0)
    for i in range(len(factor)):
        own = i if len(pairs) > 1 else 0
        for r in range(rank):
            for s in range(rank):
                pairs[own, r * rank + s] += factor[i, r] * factor[i, s]


@kernel
def note_factors(problem: Problem) -> None:
    """Call this after writing to the factors."""
    problem.work.held[0] = problem.pairs.held[0] = NO_ANCHOR
    for mode in range(1, problem.work.modes.size):
        _pair_up(problem, mode)


@routine
def _core_pairs(problem: Problem) -> Vector:
    """The products of core cells in pairs, summed over rows that have the same weights."""
    core, count = problem.core, problem.core.shape[1]
    pairs = zeros(problem.pairs.modes[0].length, count * count)
    for u in range(len(core)):
        own = u if len(pairs) > 1 else 0
        for c in range(count):
            if core[u, c] != 0.0:
                for d in range(count):
                    pairs[own, problem.firsts[c] + problem.seconds[d]] += core[u, c] * core[u, d]
    return flat(pairs)


@routine
def _with_ridge(grams: Matrix, rhs: Matrix, ridge: float, diagonal: Vector) -> RowProblems:
    priors, size = new_vector(len(grams)), 0.0
    for r in range(diagonal.size):
        size += diagonal[r]
    for i in range(len(grams)):
        trace = 0.0
        for r in range(diagonal.size):
            trace += grams[i, packed(r, r)]
        priors[i] = min(ridge, _MOST_RIDGE * trace / size) if size > 0.0 else 0.0
    return RowProblems(grams, rhs, priors, diagonal)


@kernel
def mode_problems(problem: Problem, mode: int) -> RowProblems:
    """The problem of each row of a mode, given the core and the other factors."""
    lines = rows_of(flat(problem.core), core_shape(problem.work.modes), mode)
    rhs, rank = matmul(project(problem.data, problem.work, mode), transpose(lines)), len(lines)
    products = rows_of(_core_pairs(problem), core_shape(problem.pairs.modes), mode)
    whole = matmul(project(problem.weights, problem.pairs, mode), transpose(products))
    grams = new_matrix(len(whole), packed(rank, 0))
    for i in range(len(whole)):
        for r in range(rank):
            for s in range(r + 1):
                grams[i, packed(r, s)] = whole[i, r * rank + s]
    sizes = new_vector(rank)
    for r in range(rank):  # A column's length will move into its slice of the core.
        sizes[r] = dot(lines[r], lines[r])
    return _with_ridge(grams, rhs, problem.ridge, sizes)


@kernel
def set_factor(problem: Problem, mode: int, loadings: ConstMatrix) -> None:
    """Take the loadings' directions as the factor, and move their lengths into the core.

    A column of zeros keeps its old direction, so that the core can bring it back.
    """
    factor, cells = factor_of(problem.work.factors, problem.work.modes, mode), flat(problem.core)
    before, rank, after = view_from(core_shape(problem.work.modes), mode)
    for r in range(rank):
        length = 0.0
        for i in range(len(factor)):
            length += loadings[i, r] * loadings[i, r]
        length = math.sqrt(length)
        for i in range(len(factor) if length > 0.0 else 0):
            factor[i, r] = loadings[i, r] / length
        for b in range(before):
            for a in range(after):
                cells[(b * rank + r) * after + a] *= length
    _pair_up(problem, mode)


@routine
def _solve(problems: RowProblems, nonnegative: int, support: ConstMatrix, out: Matrix) -> None:
    if nonnegative:
        solve_nonnegative_rows(problems, support, out)
    else:
        solve_rows(problems, support, out)


@kernel
def update_mode(problem: Problem, mode: int) -> None:
    """Solve a mode's rows under their constraints."""
    modes, support = problem.work.modes, matrix_at(problem.support, 0, 0, 0)
    if problem.support.size:
        support = factor_of(problem.support, modes, mode)
    loadings = copy(factor_of(problem.work.factors, modes, mode))
    _solve(mode_problems(problem, mode), problem.nonnegative[mode], support, loadings)
    set_factor(problem, mode, loadings)


@kernel
def update_core(problem: Problem) -> float:
    """Solve the core, with the factors held. Return the SSE, plus the ridge's term."""
    core, count, n_grams = problem.core, problem.core.shape[1], problem.pairs.modes[0].length
    rhs = copy(matrix_at(project(problem.data, problem.work, ALL_MODES), 0, len(core), count))
    products = project(problem.weights, problem.pairs, ALL_MODES)
    grams = new_matrix(n_grams, packed(count, 0))
    for u in range(n_grams):
        for c in range(count):
            first = u * count * count + problem.firsts[c]
            for d in range(c + 1):
                grams[u, packed(c, d)] = products[0, first + problem.seconds[d]]
    ones = new_vector(count)
    fill(ones, 1.0)
    _solve(_with_ridge(grams, rhs, problem.ridge, ones), problem.nonnegative[0], core[:0], core)
    sse = problem.total + problem.ridge * squares(core)
    for u in range(len(core)):
        own = u if n_grams > 1 else 0
        for c in range(count):
            pull = rhs[u, c] - 0.5 * grams[own, packed(c, c)] * core[u, c]
            for d in range(c):
                pull -= grams[own, packed(c, d)] * core[u, d]
            sse -= 2.0 * pull * core[u, c]
    return sse


@routine
def _state(problem: Problem) -> Vector:
    """A copy of the factors, and then the core."""
    count = problem.work.factors.size
    state = new_vector(count + problem.core.size)
    assign(state, problem.work.factors)
    assign(state[count:], flat(problem.core))
    return state


@routine
def _move(problem: Problem, state: Vector, before: Vector, weight: float) -> None:
    """Go to ``state + weight·(state − before)``, or as near as the constraints allow."""
    modes, factors, cells = problem.work.modes, problem.work.factors, flat(problem.core)
    for mode in range(1, modes.size):
        floor, first = 0.0 if problem.nonnegative[mode] else -math.inf, modes[mode].offset
        for k in range(first, first + modes[mode].length * modes[mode].rank):
            factors[k] = max(state[k] + weight * (state[k] - before[k]), floor)
    floor = 0.0 if problem.nonnegative[0] else -math.inf
    for c in range(cells.size):
        k = factors.size + c
        cells[c] = max(state[k] + weight * (state[k] - before[k]), floor)
    note_factors(problem)


@kernel
def advance_nonnegative(
    problem: Problem, before: Vector, streak: int, tol: float, sweeps: int
) -> tuple[float, int, int, bool]:
    """Sweep with momentum, and undo any sweep that it makes worse.

    ``before`` holds the state before the last sweep, and is read only while there is a ``streak``.
    Returns the SSE, the streak, the sweeps taken, and whether the fit has converged.
    """
    sse, noise = update_core(problem), ROUNDING * problem.total
    for sweep in range(sweeps):
        state, plain = _state(problem), streak == 0
        if not plain:
            _move(problem, state, before, momentum(streak))
        for mode in range(1, problem.work.modes.size):
            update_mode(problem, mode)
        gain = sse - update_core(problem)
        if gain < 0.0 and not plain:
            _move(problem, state, state, 0.0)
        else:
            sse -= gain
        assign(before, state)
        quiet = not gain > tol * sse + noise
        if quiet and plain:
            return sse, 0, sweep + 1, True
        streak = next_streak(streak, not quiet)
    return sse, streak, sweeps, False
