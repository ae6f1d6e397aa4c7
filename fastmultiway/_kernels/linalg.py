"""Linear algebra on thin matrices, where a call to LAPACK costs more than the arithmetic."""

import math

from .._compiler.arrays import (
    ConstMatrix,
    ConstVector,
    Matrix,
    Vector,
    copy,
    flat,
    new_matrix,
    new_vector,
    transpose,
    zeros,
)
from .._compiler.decorators import inline, kernel, routine
from .._compiler.lapack import eigh_work_size, lapack_eigh
from .._compiler.target import CHECKED
from .matmul import cross, matmul

_ROUNDING = 2e-16  # The relative spacing of float64.
_UNDERFLOW = 1e-290  # A smaller pivot has a reciprocal whose products overflow.

# Shares of a column's square that earlier columns leave. Cholesky QR errs by rounding over this.
_DEPENDENT = 1e-13  # Below this, what is left is the Gram matrix's rounding error.
_TWO_PASSES = 1e-10  # Above this, a second pass restores all digits.
_ONE_PASS = 0.05  # Above this, one pass is orthonormal to 14 digits,
_ONE_ROUGH_PASS = 0.01  # and above this, to 13.

# Lengths that Gram–Schmidt leaves of a unit column.
_ORTHOGONAL = 0.5  # With more, nothing cancelled, so no further pass is needed.
_NOTHING_NEW = 1e-14  # Less is rounding error.

_MAX_JACOBI_ROWS = 12  # LAPACK is faster beyond: 2.4 times at 30 rows, and 12 times at 200.
_MAX_JACOBI_SWEEPS = 40  # They converge quadratically, in about ten.
_GRADED = 1e-6  # A diagonal that spans more would cost LAPACK's small eigenvalues six digits.

# Magnitudes this close are equal, so that rounding cannot choose between them.
_SIGN_TIE = 1e-9
_CUTOFF_TIE = 1e-12
_SIGN_RUN = 32  # Rows.


@routine
def dot(a: ConstVector, b: ConstVector) -> float:
    """``Σ a[i] · b[i]``, over the length of ``a``."""
    total = 0.0
    for i in range(a.size):
        total += a[i] * b[i]
    return total


@inline
def squares(matrix: ConstMatrix) -> float:
    """``Σ matrix[i, j]²``."""
    return dot(flat(matrix), flat(matrix))


@routine
def scale(values: Vector, factor: float) -> None:
    """``values *= factor``."""
    for i in range(values.size):
        values[i] *= factor


@routine
def add_scaled(target: Vector, factor: float, source: ConstVector) -> None:
    """``target += factor · source``, over the length of ``target``."""
    for i in range(target.size):
        target[i] += factor * source[i]


@routine
def normalize(values: Vector) -> float:
    """Scale a non-zero vector to length 1. Return the length that it had."""
    length = math.sqrt(dot(values, values))
    if length > 0.0:
        scale(values, 1.0 / length)
    return length


@routine
def weigh_rows(matrix: Matrix, weights: ConstVector) -> Matrix:
    """``diag(weights) @ matrix``. With no weights, the matrix itself."""
    if weights.size == 0:
        return matrix
    result = new_matrix(matrix.shape[0], matrix.shape[1])
    for i in range(matrix.shape[0]):
        for j in range(matrix.shape[1]):
            result[i, j] = weights[i] * matrix[i, j]
    return result


@routine
def identity(size: int) -> Matrix:
    """The identity matrix."""
    result = zeros(size, size)
    for i in range(size):
        result[i, i] = 1.0
    return result


@kernel
def whiten(gram: Matrix) -> tuple[Matrix, float]:
    """The upper triangular ``t`` with ``t.T @ gram @ t = I``. Overwrites ``gram``.

    A column that depends on earlier ones gets zeros. Also returns the smallest share of a
    column's square that earlier ones leave: ``t`` is accurate to rounding error over that share.
    """
    size = gram.shape[0]
    result = zeros(size, size)
    smallest = 1.0
    for j in range(size):
        # Row j of the Cholesky factor replaces row j of the Gram matrix's lower triangle.
        pivot = gram[j, j]
        for k in range(j):
            value = gram[j, k]
            for i in range(k):
                value -= gram[j, i] * gram[k, i]
            gram[j, k] = value * result[k, k]
            pivot -= gram[j, k] * gram[j, k]
        if not pivot > _DEPENDENT * gram[j, j] + _UNDERFLOW:
            smallest = 0.0
            continue
        smallest = min(smallest, pivot / gram[j, j])
        result[j, j] = 1.0 / math.sqrt(pivot)
        for i in range(j):
            value = 0.0
            for k in range(i, j):
                value -= result[i, k] * gram[j, k]
            result[i, j] = value * result[j, j]
    return result, smallest


@routine
def independent_basis(a: Matrix, weights: ConstVector) -> Matrix:
    """``Q`` with the span of ``a`` (n, r) and ``Qᵀ diag(weights) Q = I``, by Cholesky QR.

    Dependent columns become zero. ``weights`` may be empty.
    """
    for _ in range(2):
        change, smallest = whiten(cross(weigh_rows(a, weights), a))
        a = matmul(a, change)
        if smallest > _ONE_ROUGH_PASS:
            break
    return a


@routine
def outside(a: ConstMatrix, basis: ConstMatrix) -> Matrix:
    """The part of ``a`` that an orthonormal basis does not span, negated."""
    rest = matmul(basis, cross(basis, a))
    add_scaled(flat(rest), -1.0, flat(a))
    return rest


@kernel
def pseudo_inverse(a: ConstMatrix) -> Matrix:
    """``(aᵀa)⁻¹aᵀ`` for ``a`` (n, r), with a zero row for each dependent column."""
    first = whiten(cross(a, a))[0]
    basis = matmul(a, first)
    second = whiten(cross(basis, basis))[0]
    return matmul(matmul(first, second), transpose(matmul(basis, second)))


@routine
def _gram_schmidt(a: ConstMatrix) -> Matrix:
    """Orthonormal columns, with a coordinate axis in place of each that adds nothing."""
    columns = transpose(a)
    spare = 0
    for j in range(columns.shape[0]):
        column = columns[j]
        for _ in range(3 * column.size + 8):  # Enough for three passes on every axis.
            normalize(column)
            for k in range(j):
                add_scaled(column, -dot(column, columns[k]), columns[k])
            left = normalize(column)
            if left > _ORTHOGONAL:
                break
            if not left > _NOTHING_NEW:  # Nothing new here, so try a coordinate axis.
                for i in range(column.size):
                    column[i] = 1.0 if i == spare % column.size else 0.0
                spare += 1
    return transpose(columns)


@kernel
def orthonormalize(a: ConstMatrix) -> Matrix:
    """The Q of a QR factorisation of ``a`` (n, r ≤ n), completed to full rank where it has less.

    It is ``a @ whiten(aᵀa)``, done twice where once loses digits.
    """
    change, smallest = whiten(cross(a, a))
    if smallest < _TWO_PASSES:
        return _gram_schmidt(a)
    basis = matmul(a, change)
    if smallest < _ONE_PASS:
        return matmul(basis, whiten(cross(basis, basis))[0])
    return basis


@routine
def turn_rows(matrix: Matrix, p: int, q: int, cosine: float, sine: float) -> None:
    """Replace rows p and q by ``cosine·p + sine·q`` and ``cosine·q − sine·p``."""
    for k in range(matrix.shape[1]):
        first, second = matrix[p, k], matrix[q, k]
        matrix[p, k] = cosine * first + sine * second
        matrix[q, k] = cosine * second - sine * first


@routine
def _diagonalize(a: Matrix, rows: Matrix) -> None:
    """Jacobi's method: turn symmetric ``a`` until it is diagonal, and turn ``rows`` alike."""
    size = len(a)
    for _ in range(_MAX_JACOBI_SWEEPS):
        turned = False
        for p in range(size):
            for q in range(p + 1, size):
                off, first, second = a[p, q], a[p, p], a[q, q]
                if not abs(off) > _ROUNDING * math.sqrt(abs(first)) * math.sqrt(abs(second)):
                    continue
                turned = True
                ratio = (first - second) / (2.0 * off)
                tangent = math.copysign(1.0, ratio) / (abs(ratio) + math.sqrt(ratio * ratio + 1.0))
                cosine = 1.0 / math.sqrt(tangent * tangent + 1.0)
                turn_rows(a, p, q, cosine, tangent * cosine)
                turn_rows(rows, p, q, cosine, tangent * cosine)
                a[p, p], a[q, q] = first + tangent * off, second - tangent * off
                a[p, q] = a[q, p] = 0.0
                for k in range(size):
                    a[k, p], a[k, q] = a[p, k], a[q, k]
        if not turned:
            break


@routine
def _suits_lapack(symmetric: ConstMatrix) -> bool:
    """Whether LAPACK would be faster than Jacobi's method, and as accurate."""
    smallest, largest = math.inf, 0.0
    for j in range(len(symmetric)):
        smallest, largest = min(smallest, abs(symmetric[j, j])), max(largest, abs(symmetric[j, j]))
    return len(symmetric) > _MAX_JACOBI_ROWS and smallest > _GRADED * largest


@kernel
def eigh(symmetric: ConstMatrix) -> tuple[Vector, Matrix]:
    """``symmetric = V diag(λ) Vᵀ``. Returns λ (n) in falling order, and V (n, n).

    LAPACK solves large matrices. Jacobi's method solves small ones, and graded ones, whose tiny
    eigenvalues only it keeps accurate.
    """
    size = len(symmetric)
    if CHECKED and symmetric.shape[1] != size:
        raise ValueError("eigh needs a square matrix.")
    rows, unsorted = copy(symmetric), new_vector(size)
    large = _suits_lapack(symmetric)
    if not (large and lapack_eigh(rows, unsorted, new_vector(eigh_work_size(size)))):
        diagonal, rows = copy(symmetric), identity(size)
        _diagonalize(diagonal, rows)
        for j in range(size):
            unsorted[j] = diagonal[j, j]
    values, vectors = new_vector(size), new_matrix(size, size)
    for j in range(size):
        best = 0
        for i in range(size):
            if unsorted[i] > unsorted[best]:
                best = i
        values[j], unsorted[best] = unsorted[best], -math.inf
        for i in range(size):
            vectors[i, j] = rows[best, i]
    return values, vectors


@kernel
def column_signs(matrix: ConstMatrix) -> Vector:
    """The sign rule: ±1 to make each column's largest entry positive, the first among ties."""
    rows, columns = matrix.shape
    # Runs of whole rows are long enough to be vectorised.
    run, cells = columns * (_SIGN_RUN if rows >= _SIGN_RUN else 1), flat(matrix)
    extremes, signs = zeros(2, run), new_vector(columns)
    high, low = extremes[0], extremes[1]
    for start in range(0, cells.size, max(run, 1)):
        line = cells[start : start + run]
        for c in range(line.size):
            high[c] = line[c] if line[c] > high[c] else high[c]
            low[c] = line[c] if line[c] < low[c] else low[c]
    for j in range(columns):
        above = below = 0.0
        for c in range(j, run, columns):
            above, below = max(above, high[c]), max(below, -low[c])
        tied, first = max(above, below) / (1.0 + _SIGN_TIE), 0
        if min(above, below) >= tied > 0.0:
            while abs(matrix[first, j]) < tied:
                first += 1
            above, below = matrix[first, j], 0.0
        signs[j] = -1.0 if below > above else 1.0
    return signs


@kernel
def cutoff(values: ConstVector, count: int) -> float:
    """The largest magnitude below the ``count`` largest: a threshold that keeps those and ties."""
    size = values.size
    if count >= size:
        return 0.0
    work = new_vector(size)
    for i in range(size):
        work[i] = abs(values[i])
    low, high = 0, size - 1
    while low < high:  # Hoare's selection, largest first.
        pivot, i, j = work[count - 1], low, high
        while i <= j:
            while work[i] > pivot:
                i += 1
            while work[j] < pivot:
                j -= 1
            if i <= j:
                work[i], work[j] = work[j], work[i]
                i, j = i + 1, j - 1
        if j < count - 1:
            low = i
        if i > count - 1:
            high = j
    below = 0.0
    for i in range(count, size):
        if below < work[i] < (1.0 - _CUTOFF_TIE) * work[count - 1]:
            below = work[i]
    return below
