"""What the rows of a mode are tested against, under each of several sets of weights.

The data come contracted in every mode but two, as z of shape (I, Q·J): I samples, Q components
and J rows. One step of a Tucker fit to the members' slices Z_j, from a model that guides it, gives
the samples' scores. See "Which rows are more than noise" in docs/methods.md.

Arrays have a line for each set of weights.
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
    fill,
    flat,
    matrix_at,
    new_matrix,
    new_vector,
    transpose,
    zeros,
)
from .._compiler.decorators import inline, kernel, routine
from .linalg import add_scaled, dot, independent_basis, scale, weigh_rows, whiten
from .matmul import cross, matmul

_MEMBER_WEIGHT = 0.1  # A row that made the scores has too small a residual, so it counts less.
_LEAST_RESIDUAL = 0.05  # The share of a sample's noise that its residual is taken to keep.


class Weighting(NamedTuple):
    """What a resample does to the samples."""

    roots: ConstMatrix  # Of their weights.
    centred: ConstMatrix  # The unit vector that centring then removes, or zeros.
    ranks: ConstIntegers  # How many scores they can bear.


class Contrasts(NamedTuple):
    """Each line holds a matrix of the shape given."""

    scores: ConstMatrix  # A, (I, R + 1). The last column is what centring removed, or zero.
    directions: ConstMatrix  # L, (S, R·Q). Under noise, its products are independent.
    mixing: ConstMatrix  # K, (Q, Q). It weighs the residual as L weighs Y.
    terms: ConstMatrix  # (S, Q·R). A member's loadings times this are its c in ``A = Σ_j Z_j c_j``.


@inline
def line_as(lines: ConstMatrix, index: int, rows: int) -> ConstMatrix:
    """One line, as a matrix with this many rows."""
    return matrix_at(lines, index * lines.shape[1], rows, lines.shape[1] // rows)


@routine
def _weighed(cells: ConstMatrix, weighting: Weighting, index: int) -> Matrix:
    """Cells with a line for each sample, times the roots and centred again."""
    lines = line_as(matrix_at(cells, 0, 1, cells.size), 0, weighting.roots.shape[1])
    result, centred = weigh_rows(copy(lines), weighting.roots[index]), weighting.centred[index]
    means = flat(cross(matrix_at(centred, 0, centred.size, 1), result))
    for i in range(len(result)):
        add_scaled(result[i], -centred[i], means)
    return result


@kernel
def member_sums(
    z: ConstMatrix, profiles: ConstMatrix, gains: ConstMatrix, weighting: Weighting
) -> tuple[Matrix, Matrix, Matrix]:
    """Regress some members on the guide's ``profiles``, (I·Q, S), to get their loadings b_j.

    Returns ``Σ g_j·vec(Z_j)·b_jᵀ``, ``Σ b_j·b_jᵀ`` and each ``g_j·b_j``, for the gains g.
    """
    (count, n_members), (cells, rank) = gains.shape, profiles.shape
    members = matrix_at(z, 0, cells, n_members)
    sums, grams = new_matrix(count, cells * rank), new_matrix(count, rank * rank)
    loadings = new_matrix(count, n_members * rank)
    for k in range(count):
        weighed = weigh_rows(_weighed(profiles, weighting, k), weighting.roots[k])
        own = weigh_rows(cross(members, matrix_at(weighed, 0, cells, rank)), gains[k])
        assign(grams[k], flat(cross(own, own)))
        assign(loadings[k], flat(weigh_rows(own, gains[k])))
        assign(sums[k], flat(matmul(members, line_as(loadings, k, n_members))))
    return sums, grams, loadings


@routine
def _step(
    start: ConstMatrix, sums: ConstMatrix, gram: ConstMatrix, weighting: Weighting, index: int
) -> tuple[Matrix, Matrix, Matrix]:
    """The scores that follow from the ``start``, the model's core (S, R·Q), and the terms."""
    (size, rank), count = start.shape, len(gram)
    change, width = whiten(copy(gram))[0], len(sums) // size
    cells = _weighed(matmul(sums, change), weighting, index)  # The members, in S rows.
    old = independent_basis(_weighed(start, weighting, index), new_vector(0))
    for i in range(size):
        fill(old[i, weighting.ranks[index] :], 0.0)
    old_core = cross(cells, old)
    total = matmul(cells, old_core)
    turn = whiten(cross(total, total))[0]
    basis, scores, turned = matmul(total, turn), new_matrix(size, rank + 1), matmul(old_core, turn)
    for i in range(size):
        assign(scores[i], basis[i])
        scores[i, rank] = weighting.centred[index, i]
    core = transpose(matrix_at(cross(basis, cells), 0, rank * width, count))
    terms = new_matrix(count, width * rank)
    for s in range(count):
        for q in range(width):
            assign(terms[s, q * rank :], turned[q * count + s])
        if s >= weighting.ranks[index] * width:  # Fewer scores leave no room for this component.
            fill(core[s], 0.0)
    return scores, core, matmul(change, terms)


@routine
def _sample_covariances(z: Matrix, is_member: ConstVector, scores: ConstMatrix) -> Matrix:
    """Each sample's Q × Q residual covariance, pooled over rows of equal size; shape (I, Q²).

    Overwrites ``z`` with the residuals.
    """
    count, width, residuals = is_member.size, z.shape[1] // is_member.size, z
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


@routine
def _calibrate(
    z: Matrix, is_member: ConstVector, scores: ConstMatrix, core: ConstMatrix
) -> tuple[Matrix, Matrix, float]:
    """L, K, and how many of the Q components the residual amounts to. Overwrites ``z``."""
    width = z.shape[1] // is_member.size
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
    return directions, mixing, 1.0 / unevenness if unevenness > 0.0 else 1.0


@kernel
def find_contrasts(
    z: ConstMatrix,
    is_member: ConstVector,
    start: ConstMatrix,
    sums: ConstMatrix,
    grams: ConstMatrix,
    weighting: Weighting,
) -> tuple[Matrix, Matrix, Matrix, Matrix, Vector]:
    """The fields of `Contrasts`, and how many of the Q components each residual amounts to.

    ``z`` holds only the rows that are pooled for the shape of the noise. ``start`` has the guide's
    scores, and ``sums`` and ``grams`` are those of `member_sums`.
    """
    count, (size, rank), width = len(sums), start.shape, z.shape[1] // is_member.size
    n_directions = sums.shape[1] // (size * width)
    scores, mixing = new_matrix(count, size * (rank + 1)), new_matrix(count, width * width)
    directions = new_matrix(count, n_directions * rank * width)
    terms, widths = new_matrix(count, directions.shape[1]), new_vector(count)
    for k in range(count):
        own, gram = line_as(sums, k, size * width), line_as(grams, k, n_directions)
        basis, core, term = _step(start, own, gram, weighting, k)
        found = _calibrate(weigh_rows(copy(z), weighting.roots[k]), is_member, basis, core)
        assign(scores[k], flat(basis))
        assign(terms[k], flat(term))
        assign(directions[k], flat(found[0]))
        assign(mixing[k], flat(found[1]))
        widths[k] = found[2]
    return scores, directions, mixing, terms, widths
