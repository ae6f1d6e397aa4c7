"""Penalised sweeps, which choose a sparse CP model's zeros. See "Sparse CP" in docs/methods.md.

The mode that is being solved carries the components' weights, and the others have unit columns. So
a threshold is in the units of the data, and no mode can escape its penalty by rescaling.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np
from numba import from_dtype, types
from numpy.typing import NDArray

from ...._compiler.arrays import ConstMatrix, Integers, Matrix, Vector, assign, copy, flat
from ...._compiler.decorators import kernel, routine
from ...._kernels.constraints import FIXED, solve_constrained
from ...._kernels.selection import RULE, select_loadings
from .contraction import rows_of
from .descent import support_of
from .equations import Problem, gram_without, new_equations, note_change, row_problems

RUNNING, CONVERGED, CYCLING = 0, 1, 2
# Sweeps that converge, however slowly, get further in this many than twice their last move.
LAP = 24


class Terms(NamedTuple):
    """The penalties of every mode."""

    penalised: Integers  # (N,) 1 or 0.
    rules: Annotated[NDArray[np.void], types.Array(from_dtype(RULE), 1, "C")]  # (N,)
    thresholds: Matrix  # (N, R) A rule that keeps a count writes its own.
    scales: Matrix  # (Σ I, 1) What multiplies each row's thresholds.


class Selection(NamedTuple):
    """The state of the sweeps."""

    factors: Matrix  # (Σ I, R) with unit columns.
    previous: Matrix  # The same, before the last sweep.
    lengths: Matrix  # (N, R) Of each mode's columns, when it was last solved.
    weights: Vector  # (R,)


@routine
def _take_weights(factor: Matrix, weights: Vector) -> None:
    """Move the columns' lengths to the weights."""
    for r in range(weights.size):
        squares = 0.0
        for i in range(len(factor)):
            squares += factor[i, r] * factor[i, r]
        weights[r] = math.sqrt(squares)
        for i in range(len(factor)):
            factor[i, r] = factor[i, r] / weights[r] if squares > 0.0 else 0.0


@routine
def _compare(factors: ConstMatrix, previous: ConstMatrix) -> tuple[float, bool]:
    """The squared distance between two sets of factors, and whether their zeros differ."""
    moved, changed = 0.0, False
    for i in range(factors.shape[0]):
        for r in range(factors.shape[1]):
            moved += (factors[i, r] - previous[i, r]) ** 2
            changed = changed or (factors[i, r] == 0.0) != (previous[i, r] == 0.0)
    return moved, changed


@kernel
def select(
    problem: Problem, terms: Terms, state: Selection, tol: float, max_iter: int
) -> tuple[int, int]:
    """Sweep until the unit factors move by less than ``tol``, squared. The data have no weights.

    Returns the sweeps taken, and a state above.
    """
    factors, weights, rank = state.factors, state.weights, state.weights.size
    equations, earlier = new_equations(problem, factors), copy(factors)
    for iteration in range(max_iter):
        assign(flat(state.previous), flat(factors))
        for k in range(problem.order.size):
            mode = problem.order[k]
            if problem.constraints[mode] & FIXED:
                continue
            problems = row_problems(problem, equations, mode)
            factor = rows_of(factors, problem.starts, mode)
            for i in range(len(factor)):
                for r in range(rank):
                    factor[i, r] *= weights[r]
            if terms.penalised[mode]:
                gram = gram_without(equations.grams, rank, mode, mode)
                scales = flat(rows_of(terms.scales, problem.starts, mode))
                rule, thresholds = terms.rules[mode], terms.thresholds[mode]
                select_loadings(gram, problems.rhs, scales, rule, thresholds, factor)
            else:
                constraint = problem.constraints[mode]
                solve_constrained(problems, constraint, support_of(problem, mode), factor)
            _take_weights(factor, weights)
            assign(state.lengths[mode], weights)
            note_change(problem, equations, factors, mode)
        moved, changed = _compare(factors, state.previous)
        if moved <= tol and not changed:
            return iteration + 1, CONVERGED
        if (iteration + 1) % LAP == 0:
            if _compare(factors, earlier)[0] <= 4.0 * moved:
                return iteration + 1, CYCLING
            assign(flat(earlier), flat(factors))
    return max_iter, RUNNING
