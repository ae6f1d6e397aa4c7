"""One mode's step of a sparse Tucker fit: minimise ``‖Y − A H‖² + penalty(A)``, rows of H unit.

Weights multiply a row's loss and its penalty alike, so they never change its solution given H.
Rows of weight zero are solved too, which is how a resample judges subjects that it did not draw.
"""

import math
from typing import Annotated, Any

import numpy as np
from numba import from_dtype

from .arrays import (
    ConstVector,
    Matrix,
    Vector,
    assign,
    copy,
    flat,
    matrix_at,
    new_matrix,
    new_vector,
    transpose,
)
from .compiler import kernel, routine
from .coordinate_descent import HOLD_ZEROS, descend
from .linalg import add_scaled, cutoff, dot, independent_basis, normalize, squares, weigh_rows
from .matmul import cross, matmul
from .starts import power_step

NONE, ROWS, LOADINGS = 0, 1, 2

PENALTY = np.dtype(
    [
        ("kind", np.int64),
        ("threshold", np.float64),  # l1 / 2, for data scaled to a sum of squares of 1.
        ("l2", np.float64),
        ("refit_l2", np.float64),
        ("count", np.int64),  # Rows to keep, in place of a threshold; or 0.
        ("quantile", np.float64),  # The threshold in noise SDs, if it is to be retuned; or 0.
        ("atoms", np.int64),  # The offset of H.
    ]
)
Penalty = Annotated[Any, from_dtype(PENALTY)]


@routine
def revive(y: Matrix, weights: ConstVector, a: Matrix, h: Matrix) -> None:
    """Point each row of ``h`` that no weighted row uses along the residual's leading direction."""
    usage = cross(weigh_rows(a, weights), a)
    for r in range(h.shape[0]):
        if usage[r, r] > 0.0 and dot(h[r], h[r]) > 0.0:
            continue
        residual = copy(y)
        add_scaled(flat(residual), -1.0, flat(matmul(a, h)))
        largest, size = 0, -1.0
        for i in range(y.shape[0]):
            if weights.size:
                add_scaled(residual[i], math.sqrt(weights[i]) - 1.0, residual[i])
            if dot(residual[i], residual[i]) > size:
                largest, size = i, dot(residual[i], residual[i])
        direction, columns = (
            matrix_at(residual, largest * y.shape[1], y.shape[1], 1),
            transpose(residual),
        )
        for _ in range(6):
            direction = power_step(columns, direction)[0]
        assign(h[r], flat(direction))
        return  # The next unused row would get the same direction, so it waits a sweep.


@routine
def subspace_step(
    y: Matrix, weights: ConstVector, a: Matrix, h: Matrix, penalty: Penalty, hold: bool
) -> float:
    """One step with orthonormal H, shrinking whole rows. Returns the threshold that it used."""
    right = independent_basis(cross(y, weigh_rows(a, weights)), new_vector(0))
    assign(flat(h), flat(transpose(right)))
    scores = matmul(y, right)
    rows, rank = a.shape
    if penalty.kind != ROWS:
        assign(flat(a), flat(scores))
        return 0.0
    lengths = new_vector(rows)
    for i in range(rows):
        total = 0.0
        for r in range(rank):
            total += a[i, r] * a[i, r] if hold else scores[i, r] * scores[i, r]
        lengths[i] = math.sqrt(total)
    threshold = cutoff(lengths, penalty.count) if penalty.count > 0 else penalty.threshold
    threshold = 0.0 if hold else threshold
    for i in range(rows):
        shrink = 1.0 - threshold / lengths[i] if lengths[i] > threshold else 0.0
        for r in range(rank):
            a[i, r] = shrink * scores[i, r]
    return threshold


@routine
def _update_atoms(h: Matrix, pull: Matrix, usage: Matrix) -> None:
    """Least squares for each row of H in turn, on the unit sphere."""
    for r in range(h.shape[0]):
        if usage[r, r] > 0.0:
            for s in range(h.shape[0]):
                coupling = usage[r, s] if s != r else 0.0
                for j in range(h.shape[1]):
                    pull[r, j] -= coupling * h[s, j]
            if normalize(pull[r]) > 0.0:
                assign(h[r], pull[r])


@kernel
def dictionary_step(
    y: Matrix,
    weights: ConstVector,
    a: Matrix,
    h: Matrix,
    thresholds: Vector,
    penalty: Penalty,
    hold: bool,
    tolerance: float,
    max_steps: int,
) -> int:
    """Alternate elastic nets for A and updates of H until H moves less than ``tolerance``.

    ``hold`` drops the penalty and keeps the zeros of A. Returns the number of steps.
    """
    rank, width = h.shape
    l2, count = (penalty.refit_l2, HOLD_ZEROS) if hold else (penalty.l2, penalty.count)
    for r in range(rank):
        thresholds[r] = 0.0 if hold else penalty.threshold
        normalize(h[r])
    columns, coefficients, weighted_y = transpose(y), transpose(a), weigh_rows(y, weights)
    reach = math.sqrt(squares(y))
    previous, updated = copy(h), new_matrix(rank, width)
    streak, move, steps, passes = 0, 30.0 * tolerance, 0, 40 if max_steps else 2000
    while True:
        gram, rhs = matmul(h, transpose(h)), matmul(h, columns)
        descend(gram, rhs, coefficients, thresholds, l2, count, 0.03 * move * reach, passes)
        for r in range(rank):
            for i in range(a.shape[0]):
                a[i, r] = coefficients[r, i]
        if steps == max_steps or (steps > 0 and move <= tolerance):
            return steps
        steps += 1
        assign(flat(updated), flat(h))
        usage = matmul(coefficients, weigh_rows(a, weights))
        _update_atoms(updated, matmul(coefficients, weighted_y), usage)
        agreement = step = speed = 0.0
        for r in range(rank):
            for j in range(width):
                pull, velocity = updated[r, j] - h[r, j], updated[r, j] - previous[r, j]
                agreement += pull * velocity
                step += pull * pull
                speed += velocity * velocity
        # Restart the extrapolation when the update pulls against it.
        streak = streak + 1 if agreement > 0.0 else 0
        momentum, move = streak / (streak + 3.0), math.sqrt(max(step, speed))
        for r in range(rank):
            for j in range(width):
                h[r, j] = updated[r, j] + momentum * (updated[r, j] - previous[r, j])
                previous[r, j] = updated[r, j]
            normalize(h[r])
