"""Sparse principal axes (Zou, Hastie and Tibshirani, 2006) of ``S = ZᵀZ``, on a working set.

The Procrustes step needs only ``ZΦ = K·ZΘ·(ΘᵀZᵀ·K·ZΘ)^(-1/2)``, with ``K = ZZᵀ``. So it never
touches a variable outside the working set. S is scaled to a leading eigenvalue of 1.
"""

import math
from typing import NamedTuple

from ..._compiler.arrays import Integers, Matrix, Vector, assign, copy, flat, new_matrix, transpose
from ..._compiler.decorators import kernel, routine
from ..._kernels.coordinate_descent import HOLD_ZEROS, soft_threshold
from ..._kernels.elastic_net import solve_one
from ..._kernels.linalg import add_scaled, cutoff, eigh
from ..._kernels.matmul import matmul


class Outer(NamedTuple):
    """``K = stretch² · matrix``. A scaled copy would cost as much as many steps."""

    matrix: Matrix
    stretch: float


class WorkingSet(NamedTuple):
    """Θ and its last value have a row for each axis."""

    columns: Matrix  # Of Z.
    rows: Matrix  # The same, transposed.
    gram: Matrix  # Their part of S, for coordinate descent; empty for variable projection.
    theta: Matrix
    previous: Matrix


@routine
def _procrustes(scores: Matrix, outer: Outer) -> Matrix:
    """``(ZΦ)ᵀ`` from ``(ZΘ)ᵀ``."""
    pushed = matmul(scores, outer.matrix)
    square = matmul(pushed, transpose(scores))
    values, vectors = eigh(square)
    scaled = transpose(vectors)
    for k in range(values.size):
        size = 0.0
        for j in range(values.size):
            size += scaled[k, j] * scaled[k, j] * square[j, j]
        weight = outer.stretch / math.sqrt(values[k]) if values[k] > 1e-13 * size else 0.0
        for j in range(values.size):
            scaled[k, j] *= weight
    return matmul(matmul(vectors, scaled), pushed)


@kernel
def pull_on(scores: Matrix, outer: Outer) -> Matrix:
    """``(Z(Φ − Θ))ᵀ`` from ``(ZΘ)ᵀ``. Times Z, it is every variable's steepest descent."""
    pull = _procrustes(scores, outer)
    add_scaled(flat(pull), -1.0, flat(scores))
    return pull


@kernel
def advance_axes(
    working: WorkingSet,
    outer: Outer,
    thresholds: Vector,
    counts: Integers,
    l2: float,
    tolerance: float,
    streak: int,
    steps: int,
) -> tuple[bool, int, int]:
    """Take extrapolated steps. Return whether they converged, how many, and the new ``streak``.

    A positive count moves that axis's threshold so as to keep this many variables, and
    `HOLD_ZEROS` keeps its present zeros. Both need variable projection.
    """
    columns, rows, gram, theta, previous = working
    n_axes, size = theta.shape
    ahead = new_matrix(n_axes, size)
    for step in range(steps):
        momentum = streak / (streak + 3.0)
        for k in range(n_axes):
            for j in range(size):
                ahead[k, j] = theta[k, j] + momentum * (theta[k, j] - previous[k, j])
        if gram.size:
            rhs, new = matmul(_procrustes(matmul(ahead, rows), outer), columns), copy(theta)
            for k in range(n_axes):
                solve_one(gram, rhs[k], new[k], thresholds[k], l2, 3e7 + 20.0 * gram.size)
        else:
            new = matmul(pull_on(matmul(ahead, rows), outer), columns)
            add_scaled(flat(new), 1.0, flat(ahead))
            for k in range(n_axes):
                if counts[k] > 0:
                    thresholds[k] = cutoff(new[k], counts[k])
                for j in range(size):
                    held = counts[k] == HOLD_ZEROS and theta[k, j] == 0.0
                    new[k, j] = (
                        0.0 if held else soft_threshold(new[k, j], thresholds[k]) / (1.0 + l2)
                    )
        agreement = change = 0.0
        for k in range(n_axes):
            moved, length = 0.0, 1e-300
            for j in range(size):
                pull, velocity = new[k, j] - ahead[k, j], new[k, j] - theta[k, j]
                agreement += pull * velocity
                moved += pull * pull + velocity * velocity
                length += new[k, j] * new[k, j]
            change = max(change, moved / length)
        streak = streak + 1 if agreement > 0.0 else 0
        assign(flat(previous), flat(theta))
        assign(flat(theta), flat(new))
        if change <= tolerance * tolerance:
            return True, step + 1, streak
    return False, steps, streak
