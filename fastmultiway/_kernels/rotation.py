"""Rotating components to simple structure, and matching them to a reference."""

import math

from .._compiler.arrays import (
    ConstMatrix,
    ConstVector,
    Integers,
    Matrix,
    fill,
    new_integers,
    new_matrix,
    new_vector,
    transpose,
    zeros,
)
from .._compiler.decorators import kernel, routine
from .linalg import identity, normalize, turn_rows
from .matmul import matmul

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


@kernel
def best_matching(scores: ConstMatrix) -> Integers:
    """A distinct column for each row, with the largest sum of ``|scores|`` (Hungarian method).

    There must be no fewer columns than rows.
    """
    rows, columns = scores.shape
    work = zeros(4, columns + 1)
    row_price, column_price, slack, visited = work[0], work[1], work[2], work[3]
    owner, trail, match = new_integers(columns + 1), new_integers(columns + 1), new_integers(rows)
    for j in range(columns):
        owner[j] = -1
    for row in range(rows):
        column = columns  # A spare column holds the row that is being placed.
        owner[column] = row
        fill(slack, math.inf)
        fill(visited, 0.0)
        while owner[column] >= 0:
            visited[column] = 1.0
            i, nearest = owner[column], -1
            for j in range(columns):
                if visited[j] == 0.0:
                    cost = -abs(scores[i, j]) - row_price[i] - column_price[j]
                    if not cost >= slack[j]:
                        slack[j], trail[j] = cost, column
                    if nearest < 0 or slack[j] < slack[nearest]:
                        nearest = j
            step = slack[nearest]
            for j in range(columns + 1):
                if visited[j] == 0.0:
                    slack[j] -= step
                else:
                    row_price[owner[j]] += step
                    column_price[j] -= step
            column = nearest
        while column != columns:
            owner[column] = owner[trail[column]]
            column = trail[column]
    for j in range(columns):
        if owner[j] >= 0:
            match[owner[j]] = j
    return match


@kernel
def align(loadings: ConstMatrix, reference: ConstMatrix) -> Matrix:
    """Unit-length columns of ``loadings``, in the order and sign of the reference's."""
    columns = transpose(loadings)
    for r in range(columns.shape[0]):
        normalize(columns[r])
    scores = transpose(matmul(columns, reference))
    match = best_matching(scores)
    aligned = new_matrix(reference.shape[0], reference.shape[1])
    for r in range(match.size):
        sign = -1.0 if scores[r, match[r]] < 0.0 else 1.0
        for i in range(aligned.shape[0]):
            aligned[i, r] = sign * columns[match[r], i]
    return aligned
