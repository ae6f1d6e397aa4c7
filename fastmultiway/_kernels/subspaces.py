"""Least-squares subspaces of a complete tensor, by alternating steps with extrapolation.

See "Tucker" in docs/methods.md.
"""

from typing import Annotated, Any

import numpy as np
from numba import from_dtype

from .._compiler.arrays import (
    ConstMatrix,
    Matrix,
    Vector,
    assign,
    copy,
    flat,
    new_matrix,
    transpose,
)
from .._compiler.decorators import kernel, routine
from .linalg import add_scaled, column_signs, dot, eigh, orthonormalize, scale, squares, whiten
from .matmul import cross, matmul
from .momentum import momentum, next_streak
from .products import Tensor
from .projection import (
    ALL_MODES,
    NO_ANCHOR,
    Modes,
    Workspace,
    core_shape,
    factor_of,
    multiply,
    project,
    rows_of,
)
from .starts import power_step

JOINED = 0.01  # Squared sines of the angles between two fits' subspaces, summed.
ROUNDING = 4e-15  # Of the total: the error of an SSE that is found as a difference of sums.
_FAST = 0.05  # A sweep that gains less than this share of the last needs no momentum.
# While each sweep gains less than this share of the last, more momentum than this overshoots.
_STEADY, _GENTLE = 0.3, 0.07
_OPENING_SWEEPS = 3  # Their gains do not yet tell the rate.
_FORECAST_SLACK = 100.0  # The forecast of the next gain runs about this many times too high,
_FORECAST_LIMIT = 1e-8  # but it is trusted only below this share of the SSE.
_NEARLY_EXACT = 1e-10  # With an SSE below this share of the total, small components can hide.
_MAX_INNER_STEPS = 8
_STEP_COST, _CALL_COST = 12.0, 12000.0  # Of an inner step, in cells of a pass: per cell, and fixed.
_INNER_GAIN = 0.02  # Inner steps stop at this share of the first one's gain,
_INNER_ROUNDING = 1e-13  # or this share of the sum of squares.
_TALL = 64  # With this many rows for each column, steps on the Gram matrix cost next to nothing.
_GRAM_WIDTH = 4  # Forming it costs as much as a step at this many columns for each component.
_GRAM_STEPS = 12
_WEAKEST = 1e-5  # Of the core's sum of squares. The Gram matrix keeps 11 digits of that.

PROGRESS = np.dtype(
    [
        ("total", np.float64),  # The sum of squares of the observed cells.
        ("tolerance", np.float64),
        ("known_sse", np.float64),
        ("sse", np.float64),
        ("gain", np.float64),  # Of the last sweep.
        ("sweeps", np.int64),
        ("streak", np.int64),  # Extrapolated sweeps since the last restart.
        ("quiet", np.int64),  # Sweeps in a row that gained less than the tolerance.
        ("joined", np.int64),
        ("gentle", np.int64),  # Whether momentum is held down, as it is until gains stop falling.
        ("rounding", np.float64),  # The most that a plain sweep has seemed to lose.
    ]
)
Progress = Annotated[Any, from_dtype(PROGRESS)]


@routine
def extrapolate(basis: Matrix, previous: ConstMatrix, weight: float) -> Matrix:
    """Go on in the direction that the subspace moved, whatever turns its basis took."""
    ahead = matmul(previous, cross(previous, basis))
    scale(flat(ahead), -weight)
    add_scaled(flat(ahead), 1.0 + weight, flat(basis))
    return orthonormalize(ahead)


@routine
def _contraction(y: ConstMatrix, basis: ConstMatrix) -> float:
    """A bound on the share of its error that a subspace step leaves, near the optimum."""
    right = cross(y, basis)
    root, smallest = whiten(cross(right, right))
    ratio = (squares(y) - squares(right)) * squares(root)  # What is left, over the weakest kept.
    return min(1.0, ratio * ratio) if smallest > 0.0 else 1.0


@routine
def _leading_columns(y: ConstMatrix, right: ConstMatrix, energy: float) -> Matrix:
    """The leading right singular vectors of a tall ``y``, by steps on yᵀy from ``right``.

    Returns no columns if one is so weak that yᵀy has lost its digits.
    """
    gram = cross(y, y)
    scale(flat(gram), 1.0 / energy)
    vectors = orthonormalize(right)
    for _ in range(_GRAM_STEPS):
        vectors = orthonormalize(matmul(gram, vectors))
    kept = cross(vectors, matmul(gram, vectors))
    for r in range(len(kept)):
        if not kept[r, r] > _WEAKEST:
            return new_matrix(len(gram), 0)
    return vectors


@routine
def _improved(y: ConstMatrix, factor: ConstMatrix, steps: int) -> tuple[Matrix, float]:
    """`power_step`, followed by up to this many more, or by what does their work for less."""
    width = y.shape[1]
    if len(y) >= _TALL * width and width <= _GRAM_WIDTH * factor.shape[1] * steps:
        right = cross(y, factor)
        start = squares(right)
        right = _leading_columns(y, right, start)
        if right.size:
            return orthonormalize(matmul(y, right)), start
    basis, start = power_step(y, factor)
    energy, first_gain = start, -1.0
    for _ in range(steps):
        basis, reached = power_step(y, basis)
        gain, energy = reached - energy, reached
        if gain <= max(_INNER_GAIN * first_gain, _INNER_ROUNDING * energy):
            break
        first_gain = max(first_gain, gain)
    return basis, start


@routine
def _sweep(
    x: Tensor, work: Workspace, previous: Vector, weight: float, bounded: bool
) -> tuple[float, float, float]:
    """Update every factor once.

    Returns the core's sum of squares before and after, and if asked the worst `_contraction`.
    """
    modes, factors = work.modes, work.factors
    cells = 1.0
    for m in range(modes.size):
        cells *= modes[m].length
    before, contraction = -1.0, 0.0 if bounded else 1.0
    for k in range(modes.size):
        mode = modes[k].visit
        if modes[mode].rank == 0:
            continue
        y, factor = project(x, work, mode), factor_of(factors, modes, mode)
        # Where a pass over the tensor costs far more than a step, finish the small problem.
        steps = min(_MAX_INNER_STEPS, int(cells / (_STEP_COST * y.size + _CALL_COST)))
        basis, energy = _improved(y, factor, steps)
        before = energy if before < 0.0 else before
        if contraction < 1.0:
            contraction = max(contraction, _contraction(y, basis))
        old = factor_of(previous, modes, mode)
        ahead = extrapolate(basis, old, weight) if weight > 0.0 else basis
        assign(flat(old), flat(basis))
        assign(flat(factor), flat(ahead))
    return before, squares(cross(y, factor)), contraction


@routine
def distance(work: Workspace, others: Vector) -> float:
    """The squared sines of the angles between two sets of bases, summed over the modes."""
    total = 0.0
    for mode in range(work.modes.size):
        ours = factor_of(work.factors, work.modes, mode)
        theirs = factor_of(others, work.modes, mode)
        total += ours.shape[1] - squares(cross(ours, theirs))
    return total


@kernel
def advance(
    x: Tensor, work: Workspace, previous: Vector, known: Vector, progress: Progress, sweeps: int
) -> bool:
    """Run up to this many more sweeps, and return whether the fit has converged.

    The fit also ends, with ``joined`` set, once it is about to reach the ``known`` factors of
    another start.
    """
    total, tolerance = progress.total, progress.tolerance
    for _ in range(sweeps):
        plain = progress.streak == 0
        weight = min(momentum(progress.streak), _GENTLE if progress.gentle else 1.0)
        before, after, contraction = _sweep(
            x, work, previous, weight, plain and progress.sweeps > 0
        )
        sse = total - after
        gain = progress.sse - sse if progress.sweeps else after - before
        size = abs(gain)
        fast = plain and size < _FAST * progress.gain
        steady = progress.gentle != 0 and size < _STEADY * progress.gain
        if not steady and progress.sweeps >= _OPENING_SWEEPS:
            progress.gentle = 0
        # A plain sweep cannot lose, so a loss shows the rounding error, which large means raise.
        progress.rounding = max(progress.rounding, -gain if plain else 0.0)
        quiet = size <= tolerance * sse + ROUNDING * total + 2.0 * progress.rounding
        if fast and contraction < _FAST:
            # No slow direction can hide, so the next gain can be foreseen, which saves a sweep.
            forecast = size * max(contraction, size / progress.gain)
            allowed = max(tolerance, min(_FORECAST_SLACK * tolerance, _FORECAST_LIMIT))
            quiet |= forecast <= allowed * sse
        progress.quiet = progress.quiet + 1 if quiet else 0
        slow = not fast and progress.sweeps > 0
        progress.streak = next_streak(progress.streak, slow and gain >= 0.0)
        progress.sse, progress.gain = sse, size
        progress.sweeps += 1
        if progress.quiet >= (1 if (fast or steady) and sse > _NEARLY_EXACT * total else 2):
            return True
        if known.size and sse >= progress.known_sse and distance(work, known) < JOINED:
            progress.joined = 1
            return True
    return False


@routine
def to_principal_axes(core: Vector, modes: Modes, factors: Vector, mode: int) -> Vector:
    """Turn a factor so that the core's slices are orthogonal and ordered. Return the new core."""
    shape, factor = core_shape(modes), factor_of(factors, modes, mode)
    rows = rows_of(core, shape, mode)
    rotation = eigh(matmul(rows, transpose(rows)))[1]
    signs = column_signs(matmul(factor, rotation))
    for r in range(signs.size):
        for s in range(signs.size):
            rotation[r, s] *= signs[s]
    assign(flat(factor), flat(matmul(factor, rotation)))
    return multiply(core, shape, mode, rotation, 0)


@kernel
def finish(x: Tensor, work: Workspace) -> tuple[Vector, float]:
    """Put the factors in principal-axes form. Return the core and its sum of squares."""
    core = flat(copy(project(x, work, ALL_MODES)))
    for mode in range(work.modes.size):
        if work.modes[mode].rank > 0:
            core = to_principal_axes(core, work.modes, work.factors, mode)
    work.held[0] = NO_ANCHOR
    return core, dot(core, core)
