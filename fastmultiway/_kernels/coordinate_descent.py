"""Coordinate descent for ``bᵀGb − 2cᵀb + 2t‖b‖₁ + l2‖b‖²``, on many right-hand sides at once."""

from typing import Any

from .arrays import ConstMatrix, Matrix, Vector, flat, new_matrix, zeros
from .compiler import inline, kernel, routine
from .lanes import LANES, add_lanes, choose, load, padded, splat, store
from .linalg import cutoff

HOLD_ZEROS = -1


@inline
def soft_threshold(value: float, threshold: float) -> float:
    return value - min(max(value, -threshold), threshold)


@inline
def _pull(gram: ConstMatrix, rhs: ConstMatrix, coefficients: Matrix, j: int, at: int) -> Any:
    """What the other coordinates leave of coordinate j's right-hand sides."""
    pull = load(rhs, j, at)
    for k in range(j + 1, coefficients.shape[0]):
        pull -= splat(gram[j, k]) * load(coefficients, k, at)
    for k in range(j):  # The latest values come last, so that less waits for them.
        pull -= splat(gram[j, k]) * load(coefficients, k, at)
    return pull


@routine
def _threshold_keeping(gram: ConstMatrix, rhs: ConstMatrix, b: Matrix, j: int, count: int) -> float:
    pulls = new_matrix(1, b.shape[1])
    for at in range(0, b.shape[1], LANES):
        store(pulls, 0, at, _pull(gram, rhs, b, j, at))
    return cutoff(flat(pulls), count)


@kernel
def descend(
    gram: ConstMatrix,
    rhs: ConstMatrix,
    coefficients: Matrix,
    thresholds: Vector,
    l2: float,
    count: int,
    tolerance: float,
    max_passes: int,
) -> bool:
    """Improve ``coefficients`` in place. Each column of it and of ``rhs`` is one problem.

    The work is vectorised across the problems, whose number is padded. A positive ``count`` moves
    each coordinate's threshold so that this many problems use it, and `HOLD_ZEROS` keeps the
    present zeros. Returns whether a pass moved the fitted values, together, by at most
    ``tolerance``.
    """
    size, problems = coefficients.shape
    zero = splat(0.0)
    for _ in range(max_passes):
        moved = zero
        for j in range(size):
            if count > 0:
                thresholds[j] = _threshold_keeping(gram, rhs, coefficients, j, count)
            curvature = gram[j, j] + l2
            inverse = splat(1.0 / curvature if curvature > 0.0 else 0.0)
            low, high = splat(-thresholds[j]), splat(thresholds[j])
            for at in range(0, problems, LANES):
                old, pull = load(coefficients, j, at), _pull(gram, rhs, coefficients, j, at)
                clipped = choose(low, pull, pull, low)
                new = (pull - choose(clipped, high, clipped, high)) * inverse
                if count == HOLD_ZEROS:
                    new = choose(zero, old * old, new, zero)
                store(coefficients, j, at, new)
                moved += splat(curvature) * (new - old) * (new - old)
        if add_lanes(moved) <= tolerance * tolerance:
            return True
    return False


@kernel
def as_problems(rows: ConstMatrix) -> Matrix:
    """The transpose, padded for `descend`."""
    problems = zeros(rows.shape[1], padded(rows.shape[0]))
    for i in range(rows.shape[0]):
        for j in range(rows.shape[1]):
            problems[j, i] = rows[i, j]
    return problems


@routine
def store_solutions(coefficients: ConstMatrix, rows: Matrix) -> None:
    """Undo `as_problems`."""
    for i in range(rows.shape[0]):
        for j in range(rows.shape[1]):
            rows[i, j] = coefficients[j, i]
