"""Coordinate descent for ``bᵀGb − 2cᵀb + 2t‖b‖₁ + l2‖b‖²``, on many right-hand sides at once."""

import math

from .arrays import ConstMatrix, Matrix, Vector, address, copy, new_vector
from .compiler import inline, kernel
from .linalg import cutoff
from .matmul import gemm

HOLD_ZEROS = -1


@inline
def soft_threshold(value: float, threshold: float) -> float:
    return value - min(max(value, -threshold), threshold)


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

    The work is vectorised across the problems. A positive ``count`` moves each coordinate's
    threshold so that this many problems use it, and `HOLD_ZEROS` keeps the present zeros.
    Returns whether a pass moved the fitted values, all together, by at most ``tolerance``.
    """
    size, problems = rhs.shape
    coupling, pull = copy(gram), new_vector(problems)
    for j in range(size):
        coupling[j, j] = 0.0
    for _ in range(max_passes):
        moved = 0.0
        for j in range(size):
            gemm(
                (1, problems, size),
                (address(coupling) + 8 * j * size, 0, 8),
                (address(coefficients), 8 * problems),
                (address(pull), 0),
                False,
                0,
            )
            if count > 0:
                partial = new_vector(problems)
                for i in range(problems):
                    partial[i] = rhs[j, i] - pull[i]
                thresholds[j] = cutoff(partial, count)
            curvature = gram[j, j] + l2
            inverse = 1.0 / curvature if curvature > 0.0 else 0.0
            threshold, change = thresholds[j], 0.0
            frozen = 0.0 if count == HOLD_ZEROS else math.nan
            for i in range(problems):
                old = coefficients[j, i]
                new = soft_threshold(rhs[j, i] - pull[i], threshold) * inverse
                new = old if old == frozen else new
                coefficients[j, i] = new
                change += (new - old) * (new - old)
            moved += curvature * change
        if moved <= tolerance * tolerance:
            return True
    return False
