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
from .matmul import cross, matmul


@routine
def dot(a: ConstVector, b: ConstVector) -> float:
    total = 0.0
    for i in range(a.size):
        total += a[i] * b[i]
    return total


@inline
def squares(matrix: ConstMatrix) -> float:
    return dot(flat(matrix), flat(matrix))


@routine
def scale(values: Vector, factor: float) -> None:
    for i in range(values.size):
        values[i] *= factor


@routine
def add_scaled(target: Vector, factor: float, source: ConstVector) -> None:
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
    """Rows times their weights. With no weights, the matrix itself."""
    if weights.size == 0:
        return matrix
    result = new_matrix(matrix.shape[0], matrix.shape[1])
    for i in range(matrix.shape[0]):
        for j in range(matrix.shape[1]):
            result[i, j] = weights[i] * matrix[i, j]
    return result


@routine
def identity(size: int) -> Matrix:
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
        if not pivot > 1e-13 * gram[j, j] + 1e-290:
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


@kernel
def independence(a: ConstMatrix) -> float:
    """The least share of a non-zero column's square that earlier columns leave."""
    gram = cross(a, a)
    for j in range(len(gram)):
        gram[j, j] = gram[j, j] if gram[j, j] > 0.0 else 1.0
    return whiten(gram)[1]


@routine
def independent_basis(a: Matrix, weights: ConstVector) -> Matrix:
    """Orthonormalise columns under row weights. Dependent columns become zero."""
    for _ in range(2):
        change, smallest = whiten(cross(weigh_rows(a, weights), a))
        a = matmul(a, change)
        if smallest > 0.01:
            break
    return a


@kernel
def pseudo_inverse(a: ConstMatrix) -> Matrix:
    """A left inverse, with a row of zeros for each column that depends on earlier ones."""
    first = whiten(cross(a, a))[0]
    basis = matmul(a, first)
    second = whiten(cross(basis, basis))[0]
    return matmul(matmul(first, second), transpose(matmul(basis, second)))


@routine
def _gram_schmidt(a: ConstMatrix) -> Matrix:
    columns = transpose(a)
    spare = 0
    for j in range(columns.shape[0]):
        column = columns[j]
        for _ in range(3 * column.size + 8):
            normalize(column)
            for k in range(j):
                add_scaled(column, -dot(column, columns[k]), columns[k])
            left = normalize(column)
            if left > 0.5:
                break
            if not left > 1e-14:  # Nothing new here, so try a coordinate axis.
                for i in range(column.size):
                    column[i] = 1.0 if i == spare % column.size else 0.0
                spare += 1
    return transpose(columns)


@kernel
def orthonormalize(a: ConstMatrix) -> Matrix:
    """The Q of a QR factorisation, completed to full rank where ``a`` has less."""
    change, smallest = whiten(cross(a, a))
    if smallest < 1e-10:
        return _gram_schmidt(a)
    basis = matmul(a, change)
    if smallest < 0.05:
        return matmul(basis, whiten(cross(basis, basis))[0])
    return basis


@routine
def turn_rows(matrix: Matrix, p: int, q: int, cosine: float, sine: float) -> None:
    for k in range(matrix.shape[1]):
        first, second = matrix[p, k], matrix[q, k]
        matrix[p, k] = cosine * first + sine * second
        matrix[q, k] = cosine * second - sine * first


@kernel
def eigh(symmetric: ConstMatrix) -> tuple[Vector, Matrix]:
    """Eigenvalues in falling order, and eigenvectors as columns, by Jacobi rotations.

    Unlike tridiagonal methods, these keep tiny eigenvalues of a nearly diagonal matrix accurate.
    """
    size = symmetric.shape[0]
    a, rows = copy(symmetric), identity(size)
    for _ in range(40):
        turned = False
        for p in range(size):
            for q in range(p + 1, size):
                off, first, second = a[p, q], a[p, p], a[q, q]
                if not abs(off) > 2e-16 * math.sqrt(abs(first)) * math.sqrt(abs(second)):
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
    values, vectors = new_vector(size), new_matrix(size, size)
    for j in range(size):
        best = 0
        for i in range(size):
            if a[i, i] > a[best, best]:
                best = i
        values[j], a[best, best] = a[best, best], -math.inf
        for i in range(size):
            vectors[i, j] = rows[best, i]
    return values, vectors


@kernel
def column_signs(matrix: ConstMatrix) -> Vector:
    """The sign rule: ±1 to make each column's largest entry positive, the first among ties."""
    signs = new_vector(matrix.shape[1])
    for j in range(signs.size):
        largest = 0.0
        for i in range(matrix.shape[0]):
            if abs(matrix[i, j]) > (1.0 + 1e-9) * abs(largest):
                largest = matrix[i, j]
        signs[j] = -1.0 if largest < 0.0 else 1.0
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
        if below < work[i] < (1.0 - 1e-12) * work[count - 1]:
            below = work[i]
    return below
