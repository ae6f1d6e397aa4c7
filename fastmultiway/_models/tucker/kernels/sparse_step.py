"""One mode's step of a sparse Tucker fit: minimise ``‖Y − A H‖² + penalty(A)``, rows of H unit.

Weights multiply a row's loss and its penalty alike, so they never change its solution given H.
Rows of weight zero are solved too, which is how a resample judges subjects that it did not draw.
"""

import math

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
from ...._kernels.linalg import add_scaled, dot, independent_basis, weigh_rows
from ...._kernels.matmul import cross, matmul
from ...._kernels.starts import power_step

_POWER_STEPS = 6  # A rough direction is enough, since the next step improves it.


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
        direction = matrix_at(residual, largest * y.shape[1], y.shape[1], 1)
        columns = transpose(residual)
        for _ in range(_POWER_STEPS):
            direction = power_step(columns, direction)[0]
        assign(h[r], flat(direction))
        return  # The next unused row would get the same direction, so it waits a sweep.


@routine
def subspace_step(y: Matrix, weights: ConstVector, a: Matrix, h: Matrix) -> Matrix:
    """Make H the orthonormal rows that suit A best. Return the rows' scores ``Y Hᵀ``."""
    right = independent_basis(cross(y, weigh_rows(a, weights)), new_vector(0))
    assign(flat(h), flat(transpose(right)))
    return matmul(y, right)
