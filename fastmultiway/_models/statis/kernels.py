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
from ..._kernels.momentum import momentum, next_streak

_RANK_TOL = 1e-13  # A direction of the scores with less than this share of its size is rounding.
_DESCENT_BUDGET = 3e7  # Multiplications for one elastic net, so that Ctrl-C is prompt...
_DESCENT_PASSES = 20.0  # ...but enough for this many passes over a large Gram matrix.


class Outer(NamedTuple):
    """``K = stretch² · matrix``. A scaled copy would cost as much as many steps."""

    matrix: Matrix
    stretch: float


class WorkingSet(NamedTuple):
    """W variables of Z, which has N rows. Θ and its last value have shape (K, W)."""

    columns: Matrix  # Of Z: (N, W).
    rows: Matrix  # The same, transposed.
    gram: Matrix  # Their part of S, for coordinate descent; empty for variable projection.
    theta: Matrix
    previous: Matrix


@routine
def _procrustes(scores: Matrix, outer: Outer) -> Matrix:
    """``(ZΦ)ᵀ = (T·K·Tᵀ)^(-1/2)·T·K`` from the scores ``T = (ZΘ)ᵀ``, both of shape (K, N)."""
    pushed = matmul(scores, outer.matrix)
    square = matmul(pushed, transpose(scores))
    values, vectors = eigh(square)
    scaled = transpose(vectors)
    for k in range(values.size):
        size = 0.0
        for j in range(values.size):
            size += scaled[k, j] * scaled[k, j] * square[j, j]
        weight = outer.stretch / math.sqrt(values[k]) if values[k] > _RANK_TOL * size else 0.0
        for j in range(values.size):
            scaled[k, j] *= weight
    return matmul(matmul(vectors, scaled), pushed)


@kernel
def pull_on(scores: Matrix, outer: Outer) -> Matrix:
    """``(Z(Φ − Θ))ᵀ`` from ``(ZΘ)ᵀ``. Times Z, it is every variable's steepest descent."""
    pull = _procrustes(scores, outer)
    add_scaled(flat(pull), -1.0, flat(scores))
    return pull


@routine
def _descent_step(
    working: WorkingSet, scores: Matrix, outer: Outer, thresholds: Vector, l2: float
) -> Matrix:
    """Each ``θ_k = argmin θᵀSθ − 2φ_kᵀSθ + l2·‖θ‖² + 2t_k·‖θ‖₁``, for the Φ of these scores."""
    rhs, new = matmul(_procrustes(scores, outer), working.columns), copy(working.theta)
    budget = _DESCENT_BUDGET + _DESCENT_PASSES * working.gram.size
    for k in range(thresholds.size):
        solve_one(working.gram, rhs[k], new[k], thresholds[k], l2, budget)
    return new


@routine
def _shrink(new: Matrix, theta: Matrix, thresholds: Vector, counts: Integers, l2: float) -> None:
    """The proximal step ``soft(new_k, t_k) / (1 + l2)``, in place on shape (K, W)."""
    for k in range(thresholds.size):
        if counts[k] > 0:
            thresholds[k] = cutoff(new[k], counts[k])
        for j in range(new.shape[1]):
            held = counts[k] == HOLD_ZEROS and theta[k, j] == 0.0
            new[k, j] = 0.0 if held else soft_threshold(new[k, j], thresholds[k]) / (1.0 + l2)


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

    Each starts at ``Θ + momentum·(Θ − previous)``. With a Gram matrix it solves the elastic nets,
    and without one it shrinks ``Θ + S(Φ − Θ)``, which is variable projection. They have converged
    when no axis moves by more than ``tolerance`` of its length.

    A positive count moves that axis's threshold so as to keep this many variables, and
    `HOLD_ZEROS` keeps its present zeros. Both need variable projection.
    """
    theta, previous = working.theta, working.previous
    n_axes, size = theta.shape
    ahead = new_matrix(n_axes, size)
    for step in range(steps):
        weight = momentum(streak)
        for k in range(n_axes):
            for j in range(size):
                ahead[k, j] = theta[k, j] + weight * (theta[k, j] - previous[k, j])
        scores = matmul(ahead, working.rows)
        if working.gram.size:
            new = _descent_step(working, scores, outer, thresholds, l2)
        else:
            new = matmul(pull_on(scores, outer), working.columns)
            add_scaled(flat(new), 1.0, flat(ahead))
            _shrink(new, theta, thresholds, counts, l2)
        agreement = change = 0.0
        for k in range(n_axes):
            moved, length = 0.0, 1e-300
            for j in range(size):
                pull, velocity = new[k, j] - ahead[k, j], new[k, j] - theta[k, j]
                agreement += pull * velocity
                moved += pull * pull + velocity * velocity
                length += new[k, j] * new[k, j]
            change = max(change, moved / length)
        streak = next_streak(streak, agreement > 0.0)
        assign(flat(previous), flat(theta))
        assign(flat(theta), flat(new))
        if change <= tolerance * tolerance:
            return True, step + 1, streak
    return False, steps, streak
