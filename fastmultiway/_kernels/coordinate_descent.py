"""Coordinate descent for ``bᵀGb − 2cᵀb + 2t‖b‖₁ + l2‖b‖²``.

The minimum along coordinate j is ``soft_threshold(c_j − Σ_{k≠j} G_jk b_k, t) / (G_jj + l2)``. There
are two orders of work. `descend` runs across many small problems, and `descend_once` along the
rows of one large Gram matrix, where it skips the coefficients that stay zero.
"""

import math
from typing import Any

import numpy as np

from .._compiler.arrays import (
    ConstMatrix,
    ConstVector,
    Matrix,
    Vector,
    flat,
    new_matrix,
    zeros,
)
from .._compiler.decorators import inline, kernel, routine
from .._compiler.lanes import LANES, add_lanes, choose, load, padded, splat, store
from .linalg import add_scaled, cutoff

HOLD_ZEROS = -1  # As a `count`: keep the present zeros.


@inline
def soft_threshold(value: Any, threshold: Any) -> Any:
    """``sign(value) · max(|value| − threshold, 0)``, for floats or lanes."""
    raised = choose(-threshold, value, value, -threshold)
    return value - choose(raised, threshold, raised, threshold)


@inline
def firm_threshold(value: Any, threshold: Any, slope: Any) -> Any:
    """The step of the minimax concave penalty: the soft one times ``slope``, up to ``value``.

    The slope is ``1 / (1 − 1/γ)``, so a value beyond γ thresholds is not shrunk.
    """
    steep = soft_threshold(value, threshold) * slope
    return choose(steep * steep, value * value, steep, value)


@inline
def _pulls(gram: ConstMatrix, rhs: ConstMatrix, b: Matrix, j: int, at: int, to: int) -> Any:
    """What the other coordinates leave of coordinate j's right-hand sides, at two places.

    One chain of sums alone would wait on its own latency.
    """
    first, second, k = load(rhs, j, at), load(rhs, j, to), j
    for _ in range(b.shape[0] - 1):  # The latest values come last, so that less waits for them.
        k = k + 1 if k + 1 < b.shape[0] else 0
        first -= splat(gram[j, np.uint64(k)]) * load(b, k, at)
        second -= splat(gram[j, np.uint64(k)]) * load(b, k, to)
    return first, second


@inline
def _at_least(pull: Any, floor: float) -> Any:
    return choose(pull, splat(floor), splat(floor), pull)


@inline
def _shrunk(pull: Any, old: Any, threshold: float, inverse: float, slope: float, hold: bool) -> Any:
    """The minima along a coordinate. With ``hold``, what was zero stays zero."""
    zero, new = splat(0.0), firm_threshold(pull, splat(threshold), splat(slope)) * splat(inverse)
    return choose(zero, old * old, new, zero) if hold else new


@routine
def _threshold_keeping(
    gram: ConstMatrix, rhs: ConstMatrix, b: Matrix, j: int, count: int, floor: float
) -> float:
    """The threshold at which ``count`` problems use coordinate j."""
    pulls = new_matrix(1, b.shape[1])
    for at in range(0, b.shape[1], LANES):
        store(pulls, 0, at, _at_least(_pulls(gram, rhs, b, j, at, at)[0], floor))
    return cutoff(flat(pulls), count)


@kernel
def descend(
    gram: ConstMatrix,
    rhs: ConstMatrix,
    coefficients: Matrix,
    thresholds: Vector,
    l2: float,
    concavity: float,
    count: int,
    tolerance: float,
    max_passes: int,
    nonnegative: bool,
) -> bool:
    """Improve ``coefficients`` (p, n) in place. Each column of it and of ``rhs`` is one problem.

    The work is vectorised across the problems, whose number is padded. A positive ``count`` moves
    each coordinate's threshold so that this many problems use it, and `HOLD_ZEROS` keeps the
    present zeros. A ``concavity`` of 1/γ makes the penalty minimax concave, for a Gram matrix with
    a unit diagonal. Returns whether a pass moved the fitted values, together, by at most
    ``tolerance``.
    """
    size, problems = coefficients.shape
    hold, slope = count == HOLD_ZEROS, 1.0 / (1.0 - concavity)
    floor = 0.0 if nonnegative else -math.inf
    for _ in range(max_passes):
        moved = splat(0.0)
        for j in range(size):
            if count > 0:
                thresholds[j] = _threshold_keeping(gram, rhs, coefficients, j, count, floor)
            curvature, threshold = gram[j, j] + l2, thresholds[j]
            inverse = 1.0 / curvature if curvature > 0.0 else 0.0
            for at in range(0, problems, 2 * LANES):
                to = min(at + LANES, problems - LANES)
                a, b = load(coefficients, j, at), load(coefficients, j, to)
                pull_a, pull_b = _pulls(gram, rhs, coefficients, j, at, to)
                new_a = _shrunk(_at_least(pull_a, floor), a, threshold, inverse, slope, hold)
                new_b = _shrunk(_at_least(pull_b, floor), b, threshold, inverse, slope, hold)
                store(coefficients, j, at, new_a)
                store(coefficients, j, to, new_b)
                moved += splat(curvature) * ((new_a - a) * (new_a - a) + (new_b - b) * (new_b - b))
        if add_lanes(moved) <= tolerance * tolerance:
            return True
    return False


@inline
def descend_once(
    gram: ConstMatrix, slope: Vector, b: Vector, threshold: float, l2: float
) -> tuple[float, int]:
    """One pass over one problem's ``b`` (p), which keeps ``slope = c − Gb`` up to date.

    Returns the most that a coefficient moved the fitted values, and how many coefficients moved.
    """
    moved, n_moved = 0.0, 0
    for j in range(b.size):
        curvature = gram[j, j] + l2
        new = soft_threshold(slope[j] + gram[j, j] * b[j], threshold)
        new = new / curvature if new != 0.0 else 0.0
        if new != b[j]:
            add_scaled(slope, b[j] - new, gram[j])
            moved = max(moved, abs(new - b[j]) * math.sqrt(curvature))
            b[j] = new
            n_moved += 1
    return moved, n_moved


@inline
def scale_of(scales: ConstVector, row: int) -> float:
    """What multiplies a row's thresholds. An empty vector gives 1."""
    return scales[row] if scales.size else 1.0


@routine
def as_problems(rows: ConstMatrix, scales: ConstVector) -> Matrix:
    """The transpose, padded for `descend`. Over their scales, all rows share one threshold."""
    problems = zeros(rows.shape[1], padded(len(rows)))
    for i in range(len(rows)):
        for j in range(rows.shape[1]):
            problems[j, i] = rows[i, j]
    for j in range(rows.shape[1]):
        for i in range(scales.size):
            problems[j, i] /= scales[i]
    return problems


@routine
def store_solutions(coefficients: ConstMatrix, scales: ConstVector, rows: Matrix) -> None:
    """Undo `as_problems`."""
    for i in range(len(rows)):
        for j in range(rows.shape[1]):
            rows[i, j] = coefficients[j, i] * scale_of(scales, i)
