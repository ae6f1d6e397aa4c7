"""One mode's step of a sparse Tucker fit: minimise ``‖Y − A H‖² + penalty(A)``, rows of H unit.

Weights multiply a row's loss and its penalty alike, so they never change its solution given H.
Rows of weight zero are solved too, which is how a resample judges subjects that it did not draw.
"""

import math
from typing import Annotated, Any

import numpy as np
from numba import from_dtype

from ...._compiler.arrays import (
    ConstVector,
    Matrix,
    assign,
    copy,
    flat,
    matrix_at,
    new_vector,
    transpose,
)
from ...._compiler.decorators import routine
from ...._kernels.linalg import add_scaled, cutoff, dot, independent_basis, weigh_rows
from ...._kernels.matmul import cross, matmul
from ...._kernels.starts import power_step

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
