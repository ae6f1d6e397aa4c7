"""Rotating components to simple structure."""

import math

from .._compiler.arrays import ConstMatrix, ConstVector, Matrix, new_vector, transpose
from .._compiler.decorators import kernel, routine
from .linalg import identity, turn_rows

_MAX_SWEEPS = 200  # Over all pairs of columns. A few dozen are usual.
_SETTLED_ANGLE = 1e-8  # Radians. The criterion changes by its square, which is rounding error.
_FLAT = 1e-24  # With smaller terms, every angle is as good.


@routine
def _varimax_terms(a: ConstVector, b: ConstVector, weights: ConstVector) -> tuple[float, float]:
    """Turning two columns by φ gives the criterion ``sine·sin 4φ + cosine·cos 4φ``."""
    count = sum_u = sum_v = sine = cosine = 0.0
    for i in range(a.size):
        weight = weights[i] if weights.size else 1.0
        u, v = a[i] * a[i] - b[i] * b[i], 2.0 * a[i] * b[i]
        count += weight
        sum_u += weight * u
        sum_v += weight * v
        sine += weight * u * v
        cosine += weight * (u * u - v * v)
    return 2.0 * (sine - sum_u * sum_v / count), cosine - (sum_u * sum_u - sum_v * sum_v) / count


@kernel
def varimax(loadings: ConstMatrix, weights: ConstVector, companion: ConstMatrix) -> Matrix:
    """The rotation (R, R) that maximises the criterion of ``loadings`` plus that of ``companion``.

    For a matrix A (I, R), the varimax criterion is ``Σ_r [Σ_i A_ir⁴ − (Σ_i A_ir²)² / I]``.
    ``weights`` count the rows of ``loadings``. They and ``companion`` may be empty.
    """
    columns, others = transpose(loadings), transpose(companion)
    rank = columns.shape[0]
    rotation = identity(rank)
    for _ in range(_MAX_SWEEPS):
        largest = 0.0
        for p in range(rank):
            for q in range(p + 1, rank):
                sine, cosine = _varimax_terms(columns[p], columns[q], weights)
                if companion.size:
                    more = _varimax_terms(others[p], others[q], new_vector(0))
                    sine, cosine = sine + more[0], cosine + more[1]
                if abs(sine) + abs(cosine) < _FLAT:
                    continue
                angle = math.atan2(sine, cosine) / 4.0
                largest = max(largest, abs(angle))
                sine, cosine = math.sin(angle), math.cos(angle)
                turn_rows(columns, p, q, cosine, sine)
                turn_rows(others, p, q, cosine, sine)
                turn_rows(rotation, p, q, cosine, sine)
        if largest < _SETTLED_ANGLE:
            break
    return transpose(rotation)
