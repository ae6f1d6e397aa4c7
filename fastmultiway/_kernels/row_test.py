"""The statistic that tests whether a row shares structure with the others.

The data come contracted in every mode but two, as z of shape (I, Q·J): I samples, Q components
and J rows. Row j's slice Z_j is I × Q. Its regression on orthonormal scores A gives Y_j = AᵀZ_j
and a residual covariance S_j. The statistic is ‖L·vec Y_j‖² over tr(K·S_j). See "Which rows are
more than noise" in docs/methods.md.

Arrays have a line for each set of weights.
"""

import math

from .._compiler.arrays import (
    ConstIntegers,
    ConstMatrix,
    ConstVector,
    Matrix,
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
from .._compiler.lanes import LANES, choose, load, padded, splat, store
from .contrasts import Contrasts, line_as
from .linalg import weigh_rows
from .matmul import cross, matmul
from .noise import moderate, pool_variances

_RIDGE = 1e-9  # Keeps the scores defined where one row alone made a component.
_DEPENDENT = 1e-13  # Of a score's square. With less left of it, a score is rounding error.
_ROUNDING = 1e-12  # Of a row's sum of squares. A smaller residual is rounding error.
_UNDRAWN = 1e-6  # A sample whose weight has a smaller root is not in the resample.


@routine
def _columns(matrix: ConstMatrix, chosen: ConstIntegers) -> Matrix:
    """These columns, padded with zeros."""
    result = zeros(len(matrix), padded(chosen.size))
    for c in range(len(matrix)):
        for k in range(chosen.size):
            result[c, k] = matrix[c, chosen[k]]
    return result


@routine
def _take_off_own_terms(y: Matrix, squares: Matrix, terms: Matrix, width: int) -> None:
    """Make each member's Y, (R, Q), what it would be had it not helped to make the scores.

    The others' scores are ``A − Z·c``, whose Gram matrix follows from Y, ZᵀZ (Q, Q) and c (Q, R)
    alone. Each cell of those is a row here, with a column for each member.
    """
    rank, zero = len(y) // width, splat(0.0)
    rest, root = new_matrix(len(y), LANES), new_matrix(rank * rank, LANES)
    for at in range(0, y.shape[1], LANES):
        for r in range(rank):
            for q in range(width):
                cell = load(y, r * width + q, at)
                for p in range(width):
                    cell -= load(terms, p * rank + r, at) * load(squares, p * width + q, at)
                store(rest, r * width + q, 0, cell)
        for r in range(rank):  # The Gram matrix's Cholesky factor, with its diagonal inverted.
            for s in range(r + 1):
                gram = splat((1.0 + _RIDGE) * (r == s))
                for q in range(width):
                    gram -= load(y, s * width + q, at) * load(terms, q * rank + r, at)
                    gram -= load(rest, r * width + q, 0) * load(terms, q * rank + s, at)
                left = gram
                for t in range(s):
                    left -= load(root, r * rank + t, 0) * load(root, s * rank + t, 0)
                if s < r:
                    store(root, r * rank + s, 0, left * load(root, s * rank + s, 0))
                    continue
                floor = choose(zero, gram, splat(_DEPENDENT) * gram, zero)
                store(root, r * rank + r, 0, choose(floor, left, left, zero))
                pivots = root[r * rank + r]
                for lane in range(LANES):
                    pivots[lane] = 1.0 / math.sqrt(pivots[lane]) if pivots[lane] > 0.0 else 0.0
        for r in range(rank):
            for q in range(width):
                cell = load(rest, r * width + q, 0)
                for s in range(r):
                    cell -= load(root, r * rank + s, 0) * load(y, s * width + q, at)
                store(y, r * width + q, at, cell * load(root, r * rank + r, 0))


@routine
def _cross_products(z: ConstMatrix, n_rows: int, roots: ConstVector, out: Matrix) -> None:
    """Add ``Z_jᵀ·diag(roots²)·Z_j`` for each row j to ``out``, (Q², J). With no roots, subtract."""
    width = z.shape[1] // n_rows
    for i in range(len(z)):
        lines, weight = line_as(z, i, width), roots[i] * roots[i] if roots.size else -1.0
        for q in range(width if abs(weight) > _UNDRAWN**2 else 0):
            for p in range(q + 1):
                first, second, target = lines[q], lines[p], out[q * width + p]
                for j in range(n_rows):
                    target[j] += weight * first[j] * second[j]
    for q in range(width):
        for p in range(q):
            assign(out[p * width + q], out[q * width + p])


@kernel
def row_statistics(
    z: ConstMatrix,
    n_rows: int,
    roots: ConstMatrix,
    contrasts: Contrasts,
    members: ConstIntegers,
    loadings: ConstMatrix,
) -> tuple[Matrix, Matrix]:
    """For each row, ``‖L·vec Y‖²`` and the size ``tr(K·S)`` of its noise.

    ``roots`` are those of the samples' weights, and ``loadings`` those of `member_sums`.
    """
    width, rank = z.shape[1] // n_rows, contrasts.scores.shape[1] // len(z) - 1
    count, nothing = contrasts.directions.shape[1] // (rank * width), new_vector(0)
    statistics, sizes = zeros(len(roots), n_rows), new_matrix(len(roots), n_rows)
    for k in range(len(roots)):
        y = cross(weigh_rows(copy(line_as(contrasts.scores, k, len(z))), roots[k]), z)
        cells, squares = matrix_at(y, 0, rank * width, n_rows), zeros(width * width, n_rows)
        _cross_products(z, n_rows, roots[k], squares)
        _cross_products(y[rank:], n_rows, nothing, squares)
        if members.size:
            own, given = _columns(cells, members), zeros(padded(members.size), count)
            assign(flat(given), loadings[k])
            terms = cross(line_as(contrasts.terms, k, count), transpose(given))
            _take_off_own_terms(own, _columns(squares, members), terms, width)
            for c in range(len(cells)):
                for m in range(members.size):
                    cells[c, members[m]] = own[c, m]
        mixing = line_as(contrasts.mixing, k, 1)
        floors = flat(matmul(mixing, squares))
        _cross_products(y[:rank], n_rows, nothing, squares)
        products = matmul(line_as(contrasts.directions, k, count), cells)
        left = flat(matmul(mixing, squares))
        for j in range(n_rows):
            sizes[k, j] = max(left[j], _ROUNDING * floors[j])
            for s in range(count):
                statistics[k, j] += products[s, j] * products[s, j]
    return statistics, sizes


@kernel
def pool_noise(sizes: ConstMatrix, variances: ConstVector, freedom: ConstVector) -> Matrix:
    """The arguments of `moderate` for the rows' noise. ``variances`` are as for `f_ratios`."""
    pooling, noise = new_matrix(len(sizes), 3), new_vector(variances.size)
    for k in range(len(sizes)):
        for j in range(noise.size):
            noise[j] = sizes[k, j] * variances[j]
        pooling[k, 0] = freedom[k]
        pooling[k, 1], pooling[k, 2] = pool_variances(noise, freedom[k])
    return pooling


@kernel
def f_ratios(
    statistics: ConstMatrix, sizes: ConstMatrix, variances: ConstVector, pooling: ConstMatrix
) -> Matrix:
    """Each statistic over its row's moderated noise.

    ``variances`` are what the rows were divided by, squared.
    """
    ratios = new_matrix(len(sizes), variances.size)
    for k in range(len(sizes)):
        own = ratios[k]
        for j in range(own.size):
            own[j] = sizes[k, j] * variances[j]
        moderate(own, pooling[k, 0], pooling[k, 1], pooling[k, 2])
        for j in range(own.size):
            own[j] = statistics[k, j] * variances[j] / own[j] if own[j] > 0.0 else 0.0
    return ratios
