"""The statistic that tests whether a row shares structure with the others.

The data come contracted in every mode but two, as z of shape (I, Q·J): I samples, Q components
and J rows. Row j's slice Z_j is I × Q. Its regression on orthonormal scores A gives Y_j = AᵀZ_j
and a residual covariance S_j. The statistic is ‖L·vec Y_j‖² over tr(K·S_j). See "Which rows are
more than noise" in docs/methods.md.
"""

from typing import NamedTuple

from .._compiler.arrays import (
    ConstIntegers,
    ConstMatrix,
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
    zeros,
)
from .._compiler.decorators import kernel, routine
from .linalg import add_scaled, dot, scale, whiten
from .matmul import cross, matmul
from .noise import moderate

_MEMBER_WEIGHT = 0.1  # A row that made the scores has too small a residual, so it counts less.
_LEAST_RESIDUAL = 0.05  # The share of a sample's noise that its residual is taken to keep.
_RIDGE = 1e-9  # Keeps the scores defined where one row alone made a component.
_ROUNDING = 1e-12  # Of a row's sum of squares. A smaller residual is rounding error.


class Contrast(NamedTuple):
    """What rows are tested against."""

    scores: ConstMatrix  # A, (I, R + 1). The last column is what centring removed, or zero.
    directions: ConstMatrix  # L, (S, R·Q). Under noise, its products are independent.
    mixing: ConstMatrix  # K, (Q, Q). It weighs the residual as L weighs Y.


@routine
def _scores(total: Matrix, terms: Matrix, centred: ConstVector) -> Matrix:
    """Orthonormalise ``total = Σ_j Z_j c_j``, and rescale the terms c, (n·Q, R), to match."""
    direction = matrix_at(centred, 0, centred.size, 1)
    add_scaled(flat(total), -1.0, flat(matmul(direction, cross(direction, total))))
    change = whiten(cross(total, total))[0]
    assign(flat(terms), flat(matmul(terms, change)))
    basis, scores = matmul(total, change), new_matrix(len(total), total.shape[1] + 1)
    for i in range(len(scores)):
        assign(scores[i], basis[i])
        scores[i, -1] = centred[i]
    return scores


@routine
def _sample_covariances(z: ConstMatrix, is_member: ConstVector, scores: ConstMatrix) -> Matrix:
    """Each sample's Q × Q residual covariance, pooled over rows of equal size; shape (I, Q²)."""
    count, width, residuals = is_member.size, z.shape[1] // is_member.size, copy(z)
    add_scaled(flat(residuals), -1.0, flat(matmul(scores, cross(scores, residuals))))
    lines, sizes = matrix_at(residuals, 0, len(z) * width, count), flat(zeros(1, count))
    for at in range(len(lines)):
        line = lines[at]
        for k in range(count):
            sizes[k] += line[k] * line[k]
    for k in range(count):
        weight = _MEMBER_WEIGHT if is_member[k] else 1.0
        sizes[k] = weight / sizes[k] if sizes[k] > 0.0 else 0.0
    covariances = new_matrix(len(z), width * width)
    for i in range(len(z)):
        for q in range(width):
            for p in range(q + 1):
                first, second, total = lines[i * width + q], lines[i * width + p], 0.0
                for k in range(count):
                    total += sizes[k] * first[k] * second[k]
                covariances[i, q * width + p] = covariances[i, p * width + q] = total
    return covariances


@routine
def _trace(square: ConstMatrix) -> float:
    total = 0.0
    for k in range(len(square)):
        total += square[k, k]
    return total


@routine
def _sandwich(scores: ConstMatrix, covariances: ConstMatrix, width: int) -> Matrix:
    """The covariance of vec Y under noise: ``Σ_i a_i a_iᵀ ⊗ V_i``, with V_i raised for leverage."""
    rank = scores.shape[1] - 1
    pairs = new_matrix(len(scores), rank * rank)
    for i in range(len(scores)):
        kept = max(1.0 - dot(scores[i], scores[i]), _LEAST_RESIDUAL)
        for r in range(rank):
            for s in range(rank):
                pairs[i, r * rank + s] = scores[i, r] * scores[i, s] / kept
    blocks, result = cross(pairs, covariances), new_matrix(rank * width, rank * width)
    for r in range(rank):
        for s in range(rank):
            for q in range(width):
                for p in range(width):
                    result[r * width + q, s * width + p] = blocks[r * rank + s, q * width + p]
    return result


@kernel
def calibrate(
    z: ConstMatrix,
    is_member: ConstVector,
    total: Matrix,
    terms: Matrix,
    core: ConstMatrix,
    centred: ConstVector,
) -> tuple[Matrix, Matrix, Matrix, float]:
    """The fields of a `Contrast`, and how many of the Q components its residual amounts to.

    The members made a model whose core, of shape (S, R·Q), has a line for each component of the
    tested mode. ``terms`` has their loadings times that core, and is rescaled in place. ``total``
    is as for `_scores`. ``z`` holds only the rows that are pooled for the shape of the noise.
    """
    width, scores = z.shape[1] // is_member.size, _scores(total, terms, centred)
    covariances, shape = _sample_covariances(z, is_member, scores), zeros(width, width)
    for i in range(len(z)):
        add_scaled(flat(shape), 1.0, covariances[i])
    # An estimate from few cells leans toward equal, independent noise.
    steady, lean = copy(shape), width / (width + len(z) * is_member.size)
    for q in range(width):
        steady[q, q] += lean * _trace(shape) / width
    root = whiten(steady)[0]
    lines = matrix_at(core, 0, core.size // width, width)
    raw = matrix_at(matmul(matmul(lines, root), transpose(root)), 0, len(core), core.shape[1])
    spread = matmul(matmul(raw, _sandwich(scores, covariances, width)), transpose(raw))
    directions = cross(whiten(spread)[0], raw)
    lines = matrix_at(directions, 0, directions.size // width, width)
    mixing = cross(lines, lines)
    weight = dot(flat(mixing), flat(shape))
    scale(flat(mixing), 1.0 / weight if weight > 0.0 else 0.0)
    product = matmul(mixing, shape)
    unevenness = dot(flat(product), flat(transpose(product)))
    return scores, directions, mixing, 1.0 / unevenness if unevenness > 0.0 else 1.0


@routine
def _without_own_term(y: Matrix, squares: ConstMatrix, term: ConstMatrix) -> Matrix:
    """Y for a member, had it not helped to make the scores. ``term`` is its c, as (Q, R).

    The others' scores are ``A − Z·c``, whose Gram matrix follows from Y and ZᵀZ alone.
    """
    rank = len(y)
    rest = copy(y)
    add_scaled(flat(rest), -1.0, flat(cross(term, squares)))
    first, second, gram = matmul(y, term), matmul(rest, term), new_matrix(rank, rank)
    for r in range(rank):
        for s in range(rank):
            gram[r, s] = (1.0 + _RIDGE) * (r == s) - first[s, r] - second[r, s]
    return cross(whiten(gram)[0], rest)


@routine
def _cross_products(z: ConstMatrix, n_rows: int, sign: float, out: Matrix) -> None:
    """Add ``sign · Z_jᵀZ_j`` for each row j to ``out``, of shape (Q², J)."""
    width = z.shape[1] // n_rows
    for i in range(len(z)):
        lines = matrix_at(z[i], 0, width, n_rows)
        for q in range(width):
            for p in range(q + 1):
                first, second, target = lines[q], lines[p], out[q * width + p]
                for j in range(n_rows):
                    target[j] += sign * first[j] * second[j]
    for q in range(width):
        for p in range(q):
            assign(out[p * width + q], out[q * width + p])


@kernel
def row_statistics(
    z: ConstMatrix, n_rows: int, contrast: Contrast, members: ConstIntegers, terms: ConstMatrix
) -> tuple[Vector, Vector]:
    """For each row, ``‖L·vec Y‖²`` and the size ``tr(K·S)`` of its noise."""
    width, rank = z.shape[1] // n_rows, contrast.scores.shape[1] - 1
    y, squares = cross(contrast.scores, z), zeros(width * width, n_rows)
    _cross_products(z, n_rows, 1.0, squares)
    _cross_products(y[rank:], n_rows, -1.0, squares)
    cells = matrix_at(y, 0, rank * width, n_rows)
    own_y, own_squares = new_matrix(rank, width), new_matrix(width, width)
    for k in range(members.size):
        for c in range(rank * width):
            flat(own_y)[c] = cells[c, members[k]]
        for c in range(width * width):
            flat(own_squares)[c] = squares[c, members[k]]
        term = matrix_at(terms, k * width * rank, width, rank)
        fair = flat(_without_own_term(own_y, own_squares, term))
        for c in range(rank * width):
            cells[c, members[k]] = fair[c]
    mixing = matrix_at(contrast.mixing, 0, 1, width * width)
    floors = flat(matmul(mixing, squares))
    _cross_products(y[:rank], n_rows, -1.0, squares)
    products, sizes = matmul(contrast.directions, cells), flat(matmul(mixing, squares))
    statistics = new_vector(n_rows)
    for j in range(n_rows):
        sizes[j], statistics[j] = max(sizes[j], _ROUNDING * floors[j]), 0.0
        for s in range(len(products)):
            statistics[j] += products[s, j] * products[s, j]
    return statistics, sizes


@kernel
def f_ratios(
    statistics: ConstVector,
    sizes: ConstVector,
    variances: ConstVector,
    directions: ConstMatrix,
    pooling: tuple[float, float, float],
    inflation: float,
) -> tuple[Vector, int]:
    """Each statistic over its row's moderated noise, and the numerator's degrees of freedom.

    ``variances`` are what the rows were divided by, squared. ``pooling`` is as `moderate` takes it.
    """
    count, ratios = 0, new_vector(sizes.size)
    for s in range(len(directions)):
        count += 1 if dot(directions[s], directions[s]) > 0.0 else 0
    count = max(1, count)
    for j in range(sizes.size):
        ratios[j] = sizes[j] * variances[j]
    moderate(ratios, pooling[0], pooling[1], pooling[2])
    for j in range(sizes.size):
        noise = ratios[j] * count / inflation
        ratios[j] = statistics[j] * variances[j] / noise if noise > 0.0 else 0.0
    return ratios, count
