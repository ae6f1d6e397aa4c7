"""The least-squares problem of each row of a mode, given by its Gram matrix.

Row i minimises ``aᵀ(G_i + p_i·D)a − 2·b_iᵀa``, where D is a diagonal prior that all rows share and
p_i its strength. Gaps and weights change only G_i. See "Gaps and weights" in docs/methods.md.
"""

import math
from typing import NamedTuple

from .._compiler.arrays import ConstMatrix, ConstVector, Matrix, Vector, new_matrix, new_vector
from .._compiler.decorators import inline, kernel, routine

_DEPENDENT = 1e-13  # A pivot below this share of its diagonal is rounding error.
_NO_SLOPE = 1e-13  # So is a slope below this share of the terms that it sums.
_BLOCK_PIVOTS = 4  # Exchanging many unknowns at once is fast, but can cycle. One at a time cannot.


class RowProblems(NamedTuple):
    """I problems in R unknowns."""

    grams: Matrix  # (I, R(R+1)/2) lower triangles, row by row; or one that all rows share.
    rhs: Matrix  # (I, R)
    priors: Vector  # (I,) or, if the Gram matrix is shared, (1,)
    diagonal: Vector  # (R,)


@inline
def packed(r: int, s: int) -> int:
    """The place of cell (r, s) in a lower triangle, for s ≤ r."""
    return r * (r + 1) // 2 + s


@routine
def _factorize(
    gram: ConstVector, prior: float, diagonal: ConstVector, free: ConstVector, root: Matrix
) -> None:
    """The Cholesky factor on the unknowns where ``free`` is not zero, with its diagonal inverted.

    A held or dependent unknown gets a zero there, which makes its solution zero.
    """
    for r in range(len(root)):
        full = pivot = gram[packed(r, r)] + prior * diagonal[r]
        for s in range(r):
            value = gram[packed(r, s)]
            for k in range(s):
                value -= root[r, k] * root[s, k]
            root[r, s] = value * root[s, s]
            pivot -= root[r, s] * root[r, s]
        usable = free[r] != 0.0 and pivot > _DEPENDENT * full
        root[r, r] = 1.0 / math.sqrt(pivot) if usable else 0.0


@inline
def _substitute(root: ConstMatrix, rhs: ConstMatrix, i: int, out: Matrix) -> None:
    rank = len(root)
    for r in range(rank):
        value = rhs[i, r]
        for s in range(r):
            value -= root[r, s] * out[i, s]
        out[i, r] = value * root[r, r]
    for r in range(rank - 1, -1, -1):
        value = out[i, r]
        for s in range(r + 1, rank):
            value -= root[s, r] * out[i, s]
        out[i, r] = value * root[r, r]


@kernel
def solve_rows(problems: RowProblems, support: ConstMatrix, out: Matrix) -> None:
    """Solve every row into ``out``, of shape (I, R).

    Unknowns stay zero where ``support``, of that shape, is zero. An empty one frees them all.
    """
    rows, rank = out.shape
    shared = len(problems.grams) == 1
    root, everything = new_matrix(rank, rank), new_vector(rank)
    for r in range(rank):
        everything[r] = 1.0
    for i in range(rows):
        own = 0 if shared else i
        gram, prior = problems.grams[own], problems.priors[own]
        if support.size:
            _factorize(gram, prior, problems.diagonal, support[i], root)
        elif i == own:
            _factorize(gram, prior, problems.diagonal, everything, root)
        _substitute(root, problems.rhs, i, out)


@inline
def gram_cell(problems: RowProblems, i: int, r: int, s: int) -> float:
    """Cell (r, s) of ``G_i + p_i·D``."""
    own = 0 if len(problems.grams) == 1 else i
    value = problems.grams[own, packed(max(r, s), min(r, s))]
    return value + problems.priors[own] * problems.diagonal[r] if r == s else value


@inline
def _pulls_up(gram: ConstVector, rhs: ConstMatrix, i: int, r: int, out: Matrix) -> bool:
    """Whether row i would gain by raising unknown r from zero."""
    slope, size = rhs[i, r], abs(rhs[i, r])
    for s in range(out.shape[1]):
        term = gram[packed(max(r, s), min(r, s))] * out[i, s]
        slope -= term
        size += abs(term)
    return slope > _NO_SLOPE * size


@kernel
def solve_nonnegative_rows(problems: RowProblems, support: ConstMatrix, out: Matrix) -> None:
    """As `solve_rows`, with no unknown below zero. The solution is exact.

    This is block principal pivoting. It starts from the unknowns that are positive in ``out``,
    so a row whose zeros stay where they are costs one solve.
    """
    rows, rank = out.shape
    shared = len(problems.grams) == 1
    root, free = new_matrix(rank, rank), new_vector(rank)
    for r in range(rank):
        free[r] = 0.0
    for i in range(rows):
        own = 0 if shared else i
        gram, stale = problems.grams[own], i == own
        for r in range(rank):
            guess = 1.0 if out[i, r] > 0.0 and (support.size == 0 or support[i, r] != 0.0) else 0.0
            stale = stale or guess != free[r]
            free[r] = guess
        for pivot in range(_BLOCK_PIVOTS + 4 * rank * rank):
            if stale:
                _factorize(gram, problems.priors[own], problems.diagonal, free, root)
            _substitute(root, problems.rhs, i, out)
            stale = False
            for r in range(rank):
                if free[r] != 0.0:
                    wrong = out[i, r] < 0.0
                else:
                    allowed = support.size == 0 or support[i, r] != 0.0
                    wrong = allowed and _pulls_up(gram, problems.rhs, i, r, out)
                if wrong and (pivot < _BLOCK_PIVOTS or not stale):
                    free[r], stale = 1.0 - free[r], True
            if not stale:
                break
        if stale:  # Rounding error made the pivots cycle, next to the solution.
            _factorize(gram, problems.priors[own], problems.diagonal, free, root)
            for r in range(rank):
                out[i, r] = max(out[i, r], 0.0)
