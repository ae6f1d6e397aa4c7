"""Least-squares Tucker fits by alternating subspace steps, with extrapolation."""

from typing import Annotated, Any

import numpy as np
from numba import from_dtype

from .._compiler.arrays import ConstMatrix, Matrix, Vector, assign, copy, flat, transpose
from .._compiler.decorators import kernel, routine
from .gaps import SHRINKAGE, Gaps, impute
from .linalg import add_scaled, column_signs, dot, eigh, orthonormalize, scale, squares, whiten
from .matmul import cross, matmul
from .products import Tensor
from .projection import (
    ALL_MODES,
    Modes,
    Workspace,
    core_shape,
    factor_of,
    multiply,
    project,
    rows_of,
)
from .starts import power_step

_JOINED = 0.01  # Squared sines of the angles between two fits' subspaces, summed.

PROGRESS = np.dtype(
    [
        ("total", np.float64),  # The sum of squares of the observed cells.
        ("tolerance", np.float64),
        ("known_sse", np.float64),
        ("sse", np.float64),
        ("fitted_gaps", np.float64),  # The model's sum of squares over the gaps.
        ("gain", np.float64),  # Of the last sweep.
        ("sweeps", np.int64),
        ("streak", np.int64),  # Extrapolated sweeps since the last restart.
        ("quiet", np.int64),  # Sweeps in a row that gained less than the tolerance.
        ("joined", np.int64),
        ("guess", np.float64),  # Of the final SSE, or 0.
    ]
)
Progress = Annotated[Any, from_dtype(PROGRESS)]


@routine
def _extrapolate(basis: Matrix, previous: ConstMatrix, momentum: float) -> Matrix:
    """Go on in the direction that the subspace moved, whatever turns its basis took."""
    ahead = matmul(previous, cross(previous, basis))
    scale(flat(ahead), -momentum)
    add_scaled(flat(ahead), 1.0 + momentum, flat(basis))
    return orthonormalize(ahead)


@routine
def _contraction(y: ConstMatrix, basis: ConstMatrix) -> float:
    """A bound on the share of its error that a subspace step leaves, near the optimum."""
    right = cross(y, basis)
    root, smallest = whiten(cross(right, right))
    ratio = (squares(y) - squares(right)) * squares(root)  # What is left, over the weakest kept.
    return min(1.0, ratio * ratio) if smallest > 0.0 else 1.0


@routine
def _sweep(
    x: Tensor, work: Workspace, previous: Vector, momentum: float, bounded: bool
) -> tuple[float, float, float]:
    """Update every factor once.

    Returns the core's sum of squares before and after, and if asked the worst `_contraction`.
    """
    modes, factors, _ = work
    cells = 1.0
    for m in range(modes.size):
        cells *= modes[m].length
    before, contraction = -1.0, 0.0 if bounded else 1.0
    for k in range(modes.size):
        mode = modes[k].visit
        if modes[mode].rank == 0:
            continue
        y, factor = project(x, work, mode), factor_of(factors, modes, mode)
        basis, energy = power_step(y, factor)
        before = energy if before < 0.0 else before
        # Where a pass over the tensor costs far more than a step, finish the small problem.
        first_gain = -1.0
        for _step in range(min(8, int(cells / (12.0 * y.size + 12000.0)))):
            basis, reached = power_step(y, basis)
            gain, energy = reached - energy, reached
            if gain <= max(0.02 * first_gain, 1e-13 * energy):
                break
            first_gain = max(first_gain, gain)
        if contraction < 1.0:
            contraction = max(contraction, _contraction(y, basis))
        old = factor_of(previous, modes, mode)
        ahead = _extrapolate(basis, old, momentum) if momentum > 0.0 else basis
        assign(flat(old), flat(basis))
        assign(flat(factor), flat(ahead))
    return before, squares(cross(y, factor)), contraction


@routine
def _distance(work: Workspace, others: Vector) -> float:
    total = 0.0
    for mode in range(work.modes.size):
        ours, theirs = (
            factor_of(work.factors, work.modes, mode),
            factor_of(others, work.modes, mode),
        )
        total += ours.shape[1] - squares(cross(ours, theirs))
    return total


@kernel
def advance(
    x: Tensor,
    work: Workspace,
    previous: Vector,
    gaps: Gaps,
    known: Vector,
    progress: Progress,
    sweeps: int,
) -> bool:
    """Run up to this many more sweeps, and return whether the fit has converged.

    With gaps, the objective adds the shrinkage times the model's squares over them. The fit also
    ends, with ``joined`` set, once it is about to reach the ``known`` factors of another start.
    """
    total, gappy = progress.total, gaps.places.size > 0
    for _ in range(sweeps):
        momentum = progress.streak / (progress.streak + 3.0)
        bounded = momentum == 0.0 and progress.sweeps > 0
        # With gaps only they are extrapolated. Doing so to the factors as well is unstable.
        before, after, contraction = _sweep(x, work, previous, 0.0 if gappy else momentum, bounded)
        sse, fitted_gaps, distance = total - after, 0.0, 0.0
        # After one sweep over empty gaps, the SSE is still far too high to set the shrinkage.
        estimate = progress.sse if progress.sweeps > 1 else progress.guess
        shrinkage = SHRINKAGE * min(1.0, max(0.0, estimate / total))
        if gappy:
            fitted_gaps, surplus, distance = impute(
                x, work, work.factors, gaps, 1.0 - shrinkage, momentum
            )
            sse -= surplus
        gain = progress.sse - sse + shrinkage * (progress.fitted_gaps - fitted_gaps)
        if progress.sweeps == 0:
            gain = after - before
        size = max(abs(gain), distance)
        fast = size < (0.2 if gappy else 0.05) * progress.gain and momentum == 0.0
        quiet = size <= progress.tolerance * sse + 4e-15 * total
        if fast and contraction < 0.05:
            # No slow direction can hide, so the next gain can be foreseen, which saves a sweep.
            # The forecast runs about a hundred times too high.
            ahead = size * max(contraction, size / progress.gain * (4.0 if gappy else 1.0))
            quiet |= ahead <= max(progress.tolerance, min(100.0 * progress.tolerance, 1e-8)) * sse
        progress.quiet = progress.quiet + 1 if quiet else 0
        progress.streak = (
            0 if gain < 0.0 or fast or progress.sweeps <= gappy else progress.streak + 1
        )
        progress.sse, progress.fitted_gaps, progress.gain = sse, fitted_gaps, size
        progress.sweeps += 1
        # Components too small to show in the sum of squares need the second quiet sweep.
        if progress.quiet >= (1 if fast and sse > 1e-10 * total else 2):
            return True
        if known.size and sse >= progress.known_sse and _distance(work, known) < _JOINED:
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
    work.partial[-1] = -1.0
    return core, dot(core, core)
