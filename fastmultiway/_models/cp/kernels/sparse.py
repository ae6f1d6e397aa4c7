"""Penalised sweeps, which choose a sparse CP model's zeros. See "Sparse CP" in docs/methods.md.

The mode that is being solved carries the components' weights, and the others have unit columns. So
a threshold is in the units of the data, and no mode can escape its penalty by rescaling.
"""

import math
from typing import NamedTuple

from ...._compiler.arrays import Integers, Matrix, Vector, copy, flat
from ...._compiler.decorators import kernel, routine
from ...._kernels.constraints import FIXED, Penalty, shrink_columns, solve_constrained
from .contraction import rows_of
from .descent import support_of
from .equations import Problem, new_equations, note_change, row_problems

_PASSES = 3  # Over a penalised mode's columns. They cost little beside a pass over the data.


class Penalties(NamedTuple):
    """The fields of a `Penalty`, for every mode."""

    penalised: Integers  # (N,) 1 or 0.
    thresholds: Matrix  # (Σ I, 1)
    standardized: Integers  # (N,) 1 or 0.
    concavities: Vector  # (N,)
    l2: Vector  # (N,)
    counts: Integers  # (N,)


@routine
def _take_weights(factor: Matrix, before: Matrix, weights: Vector) -> float:
    """Move the columns' lengths to the weights. Returns how far the unit columns moved, squared."""
    moved = 0.0
    for r in range(weights.size):
        squares = 0.0
        for i in range(len(factor)):
            squares += factor[i, r] * factor[i, r]
        weights[r] = math.sqrt(squares)
        for i in range(len(factor)):
            factor[i, r] = factor[i, r] / weights[r] if squares > 0.0 else 0.0
            moved += (factor[i, r] - before[i, r]) ** 2
    return moved


@kernel
def select(
    problem: Problem,
    penalties: Penalties,
    factors: Matrix,
    weights: Vector,
    tol: float,
    max_iter: int,
) -> tuple[int, bool]:
    """Sweep until the stacked unit factors move by less than ``tol``, squared.

    Returns the sweeps taken, and whether they converged.
    """
    equations = new_equations(problem, factors)
    for iteration in range(max_iter):
        moved = 0.0
        for k in range(problem.order.size):
            mode = problem.order[k]
            constraint = problem.constraints[mode]
            if constraint & FIXED:
                continue
            problems = row_problems(problem, equations, mode)
            factor = rows_of(factors, problem.starts, mode)
            before = copy(factor)
            for i in range(len(factor)):
                for r in range(weights.size):
                    factor[i, r] *= weights[r]
            if penalties.penalised[mode]:
                penalty = Penalty(
                    flat(rows_of(penalties.thresholds, problem.starts, mode)),
                    penalties.standardized[mode] != 0,
                    penalties.concavities[mode],
                    penalties.l2[mode],
                    penalties.counts[mode],
                )
                for _ in range(_PASSES):
                    shrink_columns(problems, penalty, constraint, factor)
            else:
                solve_constrained(problems, constraint, support_of(problem, mode), factor)
            moved += _take_weights(factor, before, weights)
            note_change(problem, equations, factors, mode)
        if moved <= tol:
            return iteration + 1, True
    return max_iter, False
