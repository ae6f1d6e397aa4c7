"""What a mode's loadings may be: non-negative, unimodal or fixed.

Each applies to the `RowProblems` of a mode, so any model can choose them mode by mode.
"""

import math

from .._compiler.arrays import (
    ConstMatrix,
    ConstVector,
    Matrix,
    Vector,
    new_integers,
    new_vector,
)
from .._compiler.decorators import kernel, routine
from .rows import RowProblems, gram_cell, solve_nonnegative_rows, solve_rows

# Flags, which add up to a mode's constraint.
FREE, NONNEGATIVE, UNIMODAL, FIXED = 0, 1, 2, 4

_UNIMODAL_PASSES = 3  # The other modes move next, so solving one exactly would be wasted.
_LEAST_WEIGHT = 1e-12  # Of the largest. It lets a row with no data follow its neighbours.


@routine
def _column_problem(
    problems: RowProblems, loadings: ConstMatrix, r: int, pulls: Vector, curvatures: Vector
) -> None:
    """With the other columns held, row i minimises ``curvatures[i]·a² − 2·pulls[i]·a``."""
    for i in range(len(loadings)):
        pull = problems.rhs[i, r]
        for s in range(loadings.shape[1]):
            if s != r:
                pull -= gram_cell(problems, i, r, s) * loadings[i, s]
        pulls[i], curvatures[i] = pull, gram_cell(problems, i, r, r)


@routine
def _rise(
    pulls: ConstVector, weights: ConstVector, span: tuple[int, int, int], floor: float,
    fitted: Vector, gains: Vector,
) -> None:  # fmt: skip
    """Fit values that never fall along ``span = (first, step, count)``, by pooling violators.

    ``gains[k]`` becomes the sum of squares that the best such fit to the first k values explains.
    """
    first, step, count = span
    sums, masses, starts = new_vector(count), new_vector(count), new_integers(count)
    top, gains[0] = -1, 0.0
    for k in range(count):
        top += 1
        sums[top], masses[top], starts[top] = pulls[first + k * step], weights[first + k * step], k
        while top > 0 and sums[top - 1] * masses[top] >= sums[top] * masses[top - 1]:
            top -= 1
            sums[top] += sums[top + 1]
            masses[top] += masses[top + 1]
        level = max(sums[top] / masses[top], floor)
        gains[k + 1] = gains[starts[top]] + level * level * masses[top]
    for k in range(count - 1, -1, -1):
        if k < starts[top]:
            top -= 1
        fitted[first + k * step] = max(sums[top] / masses[top], floor)


@kernel
def fit_unimodal(pulls: ConstVector, weights: ConstVector, floor: float, fitted: Vector) -> None:
    """Minimise ``Σ weights·a² − 2·pulls·a`` over values that rise and then fall.

    The weights are positive. ``floor`` is 0 for non-negative values, or else minus infinity.
    """
    size = pulls.size
    rising, falling = new_vector(size + 1), new_vector(size + 1)
    _rise(pulls, weights, (0, 1, size), floor, fitted, rising)
    _rise(pulls, weights, (size - 1, -1, size), floor, fitted, falling)
    peak = 0
    for k in range(size + 1):
        if rising[k] + falling[size - k] > rising[peak] + falling[size - peak]:
            peak = k
    _rise(pulls, weights, (0, 1, peak), floor, fitted, rising)
    _rise(pulls, weights, (size - 1, -1, size - peak), floor, fitted, falling)


@routine
def _improve_unimodal(problems: RowProblems, floor: float, out: Matrix) -> None:
    """Passes over the columns of ``out``, each fitted exactly with the others held."""
    rows, rank = out.shape
    pulls, weights, fitted = new_vector(rows), new_vector(rows), new_vector(rows)
    for step in range(_UNIMODAL_PASSES * rank):
        r, largest = step % rank, 0.0
        _column_problem(problems, out, r, pulls, weights)
        for i in range(rows):
            largest = max(largest, weights[i])
        for i in range(rows):
            pulls[i] = pulls[i] / largest if largest > 0.0 else 0.0
            weights[i] = max(weights[i] / largest, _LEAST_WEIGHT) if largest > 0.0 else 1.0
        fit_unimodal(pulls, weights, floor, fitted)
        for i in range(rows):
            out[i, r] = fitted[i]


@kernel
def solve_constrained(
    problems: RowProblems, constraint: int, support: ConstMatrix, out: Matrix
) -> None:
    """Improve ``out``, of shape (I, R), under a sum of the flags above.

    ``support`` is as for `solve_rows`. Unimodal loadings take none.
    """
    if constraint & FIXED:
        return
    if constraint & UNIMODAL:
        _improve_unimodal(problems, 0.0 if constraint & NONNEGATIVE else -math.inf, out)
    elif constraint & NONNEGATIVE:
        solve_nonnegative_rows(problems, support, out)
    else:
        solve_rows(problems, support, out)
