"""One start of a least-squares CP fit. See "CP" in docs/methods.md.

Each iteration takes a damped Gauss–Newton step, and then solves every mode's rows in turn. The step
moves along the narrow valleys where alternating least squares crawls. The sweep returns to the
valley's floor, and is what enforces constraints and gives each row its own weights.
"""

import math

from ...._compiler.arrays import (
    ConstMatrix,
    Matrix,
    assign,
    copy,
    flat,
    matrix_at,
    new_matrix,
    zeros,
)
from ...._compiler.decorators import inline, kernel, routine
from ...._kernels.constraints import FIXED, NONNEGATIVE, UNIMODAL, solve_constrained
from ...._kernels.linalg import add_scaled, squares
from ...._kernels.momentum import momentum, next_streak
from .contraction import rows_of
from .equations import (
    Equations,
    Problem,
    find_slopes,
    gram_without,
    new_equations,
    note_all,
    note_change,
    row_problems,
)
from .newton import add_newton_step

RUNNING, CONVERGED, DIVERGING = 0, 1, 2

ROUNDING = 2e-15  # The objective is a difference of sums, known to this share of the total.
_EPSILON = 2.2e-16
_VANISHED = 1e-12  # Of the total. A ridge would shrink such a component on, until it underflowed.
_LEAST_DAMPING, _MOST_DAMPING = 1e-12, 1e6
_RAISE, _LOWER = 10.0, 4.0  # The damping, after a step that failed and after one that is trusted.
_TRUSTED = 0.5  # A step is trusted if it gains this share of what it predicted.
# A larger share than this means that the steps are too short, as they are when the residual is
# large. Momentum then lengthens them.
_TIMID = 1.3
_CAUTION = 0.3  # A step that predicts this share of the tolerance is not worth a sweep.
# Components that cancel can grow for ever, for ever smaller gains. Stop when their own sums of
# squares add up to this many times the model's, and an iteration gains less than this share.
_CANCELLATION, _CRAWL = 200.0, 1e-7
# So can a component in the gaps. Stop when the model has this many times the sum of squares that
# the observed cells suggest, and an iteration gains less than this share.
_RUNAWAY, _SLOW = 100.0, 1e-4


@inline
def support_of(problem: Problem, mode: int) -> Matrix:
    if problem.support.size:
        return rows_of(problem.support, problem.starts, mode)
    return matrix_at(problem.support, 0, 0, 0)


@routine
def _balance(problem: Problem, factors: Matrix) -> None:
    """Give each component the same length in every mode that is not fixed. The model stays."""
    modes, rank = problem.order.size, factors.shape[1]
    lengths = zeros(modes, rank)
    for mode in range(modes):
        for i in range(problem.starts[mode], problem.starts[mode + 1]):
            for r in range(rank):
                lengths[mode, r] += factors[i, r] * factors[i, r]
    for r in range(rank):
        product, count = 1.0, 0
        for mode in range(modes):
            if not problem.constraints[mode] & FIXED:
                product, count = product * math.sqrt(lengths[mode, r]), count + 1
        for mode in range(modes if product > 0.0 else 0):
            if not problem.constraints[mode] & FIXED:
                change = product ** (1.0 / count) / math.sqrt(lengths[mode, r])
                if problem.ridge > 0.0 and product * product < _VANISHED * problem.total:
                    change = 0.0
                for i in range(problem.starts[mode], problem.starts[mode + 1]):
                    factors[i, r] *= change


@routine
def _sums_of_squares(grams: ConstMatrix, rank: int) -> tuple[float, float]:
    """Those of the components added up, and that of their sum. Gaps count too."""
    products, own, whole = gram_without(grams, rank, -1, -1), 0.0, 0.0
    for r in range(rank):
        own += products[r, r]
        for s in range(rank):
            whole += products[r, s]
    return own, whole


@routine
def _sweep(problem: Problem, equations: Equations, factors: Matrix, slopes: Matrix) -> float:
    """Solve each mode in turn. Sets the last one's slopes, and returns the objective."""
    explained = penalty = 0.0
    for k in range(problem.order.size):
        mode = problem.order[k]
        last, constraint = k + 1 == problem.order.size, problem.constraints[mode]
        if constraint & FIXED and not last:
            continue
        problems = row_problems(problem, equations, mode)
        factor = rows_of(factors, problem.starts, mode)
        solve_constrained(problems, constraint, support_of(problem, mode), factor)
        note_change(problem, equations, factors, mode)
        if not constraint & FIXED:
            penalty += problem.ridge * squares(factor)
        if last:
            explained = find_slopes(problems, factor, rows_of(slopes, problem.starts, mode))
    # Huge components cancel with an error, which must never pass for a gain.
    doubt = _EPSILON * _sums_of_squares(equations.grams, factors.shape[1])[0] * problem.mean_weight
    return problem.total - explained + penalty + doubt


@routine
def _other_slopes(problem: Problem, equations: Equations, factors: Matrix, slopes: Matrix) -> None:
    """Set the slopes that a sweep has not, in the order that reads the data only once."""
    for k in range(problem.order.size - 2, -1, -1):
        mode = problem.order[k]
        if not problem.constraints[mode] & FIXED:
            problems = row_problems(problem, equations, mode)
            factor = rows_of(factors, problem.starts, mode)
            find_slopes(problems, factor, rows_of(slopes, problem.starts, mode))


@routine
def _movable(problem: Problem, factors: ConstMatrix, slopes: ConstMatrix) -> Matrix:
    """1 for each loading that no constraint holds where it is, and 0 for the rest."""
    movable = new_matrix(factors.shape[0], factors.shape[1])
    for mode in range(problem.order.size):
        first, end = problem.starts[mode], problem.starts[mode + 1]
        constraint = problem.constraints[mode]
        for i in range(first, end):
            for r in range(factors.shape[1]):
                value = factors[i, r]
                held = constraint & FIXED != 0
                if constraint & NONNEGATIVE and value <= 0.0 and slopes[i, r] <= 0.0:
                    held = True
                if constraint & UNIMODAL and i > first and value == factors[i - 1, r]:
                    held = True
                if constraint & UNIMODAL and i + 1 < end and value == factors[i + 1, r]:
                    held = True
                if problem.support.size and problem.support[i, r] == 0.0:
                    held = True
                movable[i, r] = 0.0 if held else 1.0
    return movable


@routine
def _diverges(problem: Problem, grams: ConstMatrix, rank: int, gain: float) -> bool:
    """Whether components grow without bound, given the last gain as a share of the objective."""
    own, whole = _sums_of_squares(grams, rank)
    cancelling = gain <= _CRAWL and own > _CANCELLATION * whole
    return cancelling or (gain <= _SLOW and whole * problem.mean_weight > _RUNAWAY * problem.total)


@kernel
def advance(
    problem: Problem, factors: Matrix, damping: float, tol: float, max_iter: int
) -> tuple[float, float, int, int]:
    """Improve the stacked factors in place, for at most ``max_iter`` iterations.

    Returns the objective, the damping to go on with, the iterations taken, and a state above.
    """
    rank, noise = factors.shape[1], ROUNDING * problem.total
    slopes, trial_slopes = zeros(len(factors), rank), zeros(len(factors), rank)
    _balance(problem, factors)
    equations = new_equations(problem, factors)
    objective = _sweep(problem, equations, factors, slopes)
    velocity, streak, moved = zeros(len(factors), rank), 0, True
    foreseeable = True  # The step does not see all that a unimodal mode can gain.
    for mode in range(problem.order.size):
        foreseeable = foreseeable and not problem.constraints[mode] & UNIMODAL
    for iteration in range(1, max_iter):
        if moved:
            _other_slopes(problem, equations, factors, slopes)
        trial, movable = copy(factors), _movable(problem, factors, slopes)
        predicted = add_newton_step(problem, factors, slopes, movable, damping, trial)
        idle = foreseeable and moved and damping <= 1.0 and predicted <= _CAUTION * tol * objective
        if idle and not _diverges(problem, equations.grams, rank, 0.0):
            return objective, damping, iteration, CONVERGED
        push = momentum(streak)
        add_scaled(flat(trial), push, flat(velocity))
        _balance(problem, trial)
        note_all(problem, equations, trial)
        gain = objective - _sweep(problem, equations, trial, trial_slopes)
        moved = gain >= -noise
        if moved:
            assign(flat(velocity), flat(trial))
            add_scaled(flat(velocity), -1.0, flat(factors))
            assign(flat(factors), flat(trial))
            assign(flat(slopes), flat(trial_slopes))
            objective -= gain
        elif push > 0.0 or damping < _MOST_DAMPING:
            damping, streak = damping if push > 0.0 else damping * _RAISE, 0
            continue
        settled = not gain > tol * objective + noise
        share = 0.0 if settled else gain / max(objective, noise)
        if _diverges(problem, equations.grams, rank, share):
            return objective, damping, iteration + 1, DIVERGING
        if settled and push == 0.0:
            return objective, damping, iteration + 1, CONVERGED
        streak = next_streak(streak, gain > _TIMID * predicted and not settled)
        if gain > _TRUSTED * predicted:
            damping = max(damping / _LOWER, _LEAST_DAMPING)
    return objective, damping, max_iter, RUNNING
