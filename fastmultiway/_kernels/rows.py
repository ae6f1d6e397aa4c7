"""The least-squares problem of each row of a mode, given by its Gram matrix.

Row i minimises ``aᵀ(G_i + p_i·D)a − 2·b_iᵀa``, where D is a diagonal prior that all rows share and
p_i its strength. Gaps and weights change only G_i. See "Gaps and weights" in docs/methods.md.
"""

import math
from typing import NamedTuple

from .._compiler.arrays import ConstMatrix, ConstVector, Matrix, Vector, new_matrix, new_vector
from .._compiler.decorators import inline, kernel, routine

_DEPENDENT = 1e-13  # A pivot below this share of its diagonal is rounding error.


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
