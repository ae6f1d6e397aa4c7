"""Sweeps of a sparse Tucker fit, with weights on one mode and gaps in the data."""

from typing import Annotated, Any, NamedTuple

import numpy as np
from numba import from_dtype, types

from ...._compiler.arrays import (
    ConstVector,
    Matrix,
    Vector,
    assign,
    copy,
    flat,
    matrix_at,
    new_integers,
    new_matrix,
    new_vector,
    transpose,
)
from ...._compiler.decorators import kernel, routine
from ...._kernels.gaps import Gaps, impute
from ...._kernels.linalg import independent_basis, scale, weigh_rows
from ...._kernels.matmul import cross, matmul
from ...._kernels.products import Tensor
from ...._kernels.projection import Modes, Workspace, core_shape, factor_of, multiply, project
from ...._kernels.rotation import varimax
from .dictionary import dictionary_step
from .sparse_step import LOADINGS, NONE, PENALTY, revive, subspace_step

Penalties = Annotated[Any, types.Array(from_dtype(PENALTY), 1, "C")]

RUNNING, CONVERGED, CYCLING, SETTLED = 0, 1, 2, 3  # SETTLED: see `_settle`.
SELECT, REFIT = 0, 1

SWEEPS = np.dtype(
    [
        ("unit", np.float64),  # Multiplies the data to a sum of squares of about 1.
        ("keep", np.float64),  # The share of the model that fills a gap.
        ("weighted", np.int64),  # The mode that has weights, which each sweep visits first.
        ("carries", np.int64),  # Whether H is needed from one sweep to the next.
        ("stage", np.int64),
        ("tolerance", np.float64),
        ("sweeps", np.int64),
        ("change", np.float64),  # Of the last sweep.
        ("best_change", np.float64),
        ("stalled", np.int64),  # Sweeps that changed the supports since `best_change` halved.
    ]
)
Sweeps = Annotated[Any, from_dtype(SWEEPS)]


class Model(NamedTuple):
    """Per-mode matrices, end to end. The workspace's factors are the bases times the weights."""

    penalties: Penalties
    loadings: Vector  # A
    bases: Vector  # Orthonormal, under the weights, and spanning A.
    atoms: Vector  # H, in the other modes' bases.
    thresholds: Matrix  # Per mode and component, as last used.


@routine
def atoms_of(model: Model, modes: Modes, mode: int) -> Matrix:
    shape, width = core_shape(modes), 1
    for m in range(modes.size):
        width *= shape[m] if m != mode else 1
    return matrix_at(model.atoms, model.penalties[mode].atoms, modes[mode].rank, width)


@routine
def _scaled_projection(x: Tensor, work: Workspace, mode: int, unit: float) -> Matrix:
    y = copy(project(x, work, mode))
    scale(flat(y), unit)
    return y


@kernel
def start_sparse(
    x: Tensor, work: Workspace, model: Model, weights: ConstVector, state: Sweeps
) -> None:
    """Set A and H from the orthonormal bases of a dense fit, turned by varimax where penalised."""
    modes = work.modes
    for mode in range(modes.size):
        if modes[mode].rank == 0:
            continue
        own = weights if mode == state.weighted else weights[:0]
        y = _scaled_projection(x, work, mode, state.unit)
        right = independent_basis(cross(y, factor_of(work.factors, modes, mode)), weights[:0])
        a = matmul(y, right)
        if model.penalties[mode].kind == LOADINGS:
            rotation = varimax(a, own, new_matrix(0, a.shape[1]))
            a, right = matmul(a, rotation), matmul(right, rotation)
        assign(flat(factor_of(model.loadings, modes, mode)), flat(a))
        assign(flat(atoms_of(model, modes, mode)), flat(transpose(right)))


@routine
def _carry_atoms(model: Model, modes: Modes, changed: int, transition: Matrix) -> None:
    """Express the other modes' H in this mode's new basis. Deriving H afresh causes cycles."""
    ranks, shape = core_shape(modes), new_integers(modes.size)
    for mode in range(modes.size):
        if mode != changed and model.penalties[mode].kind != NONE:
            shape[0] = ranks[mode]
            for m in range(modes.size - 1):
                shape[m + 1] = ranks[m if m < mode else m + 1]
            h = flat(atoms_of(model, modes, mode))
            assign(h, multiply(h, shape, changed + 1 if changed < mode else changed, transition, 0))


@routine
def _compare(old: Matrix, expected: Matrix, new: Matrix) -> tuple[float, int]:
    """The summed relative change of the columns, squared, and how many zeros came or went."""
    change, flips = 0.0, 0
    for r in range(old.shape[1]):
        moved, size = 0.0, 1e-14
        for i in range(old.shape[0]):
            moved += (new[i, r] - expected[i, r]) * (new[i, r] - expected[i, r])
            size += new[i, r] * new[i, r] + old[i, r] * old[i, r]
            flips += 1 if (old[i, r] == 0.0) != (new[i, r] == 0.0) else 0
        change += 2.0 * moved / size
    return change, flips


@routine
def _update_mode(
    y: Matrix, work: Workspace, model: Model, mode: int, weights: ConstVector, state: Sweeps
) -> tuple[float, int]:
    modes, penalty, hold = work.modes, model.penalties[mode], state.stage == REFIT
    a, h = factor_of(model.loadings, modes, mode), atoms_of(model, modes, mode)
    basis, old = factor_of(model.bases, modes, mode), copy(a)
    if penalty.kind == LOADINGS:
        if state.sweeps < 8 and not hold:
            revive(y, weights, a, h)
        # The inner tolerance follows the progress, so the outer one never changes the path.
        tolerance = 0.01 * np.sqrt(min(state.change, 1e-2))
        steps = max(1, min(60, int(2e8 / (y.size * a.shape[1]))))
        thresholds = model.thresholds[mode]
        dictionary_step(y, weights, a, h, thresholds, penalty, hold, tolerance, steps)
        expected = old
    else:
        for _ in range(1 if state.sweeps < 6 else 4):  # Slow fits have close singular values.
            model.thresholds[mode, 0] = subspace_step(y, weights, a, h, penalty, hold)
        # Only the subspace counts: compare A with its projection on the old one.
        expected = matmul(basis, cross(factor_of(work.factors, modes, mode), a))
    new_basis = independent_basis(a, weights)
    weighted = weigh_rows(new_basis, weights)
    if state.carries:
        _carry_atoms(model, modes, mode, cross(basis, weighted))
    assign(flat(basis), flat(new_basis))
    assign(flat(factor_of(work.factors, modes, mode)), flat(weighted))
    return _compare(old, expected, a)


@routine
def _settle(x: Tensor, work: Workspace, model: Model, state: Sweeps) -> None:
    """End a selection that cycles. Counts cause that where two rows trade places.

    With H and the bases held, each count is then met exactly, and a refit can finish the model.
    """
    for mode in range(work.modes.size):
        penalty = model.penalties[mode]
        if penalty.kind == LOADINGS and penalty.count > 0:
            y = _scaled_projection(x, work, mode, state.unit)
            a, h = factor_of(model.loadings, work.modes, mode), atoms_of(model, work.modes, mode)
            dictionary_step(
                y, new_vector(0), a, h, model.thresholds[mode], penalty, False, 1e-12, 0
            )


@kernel
def begin_stage(state: Sweeps, stage: int, tolerance: float) -> None:
    state.stage, state.tolerance = stage, tolerance
    state.sweeps = state.stalled = 0
    state.change = state.best_change = 1.0


@kernel
def advance_sparse(
    x: Tensor,
    work: Workspace,
    model: Model,
    weights: ConstVector,
    gaps: Gaps,
    state: Sweeps,
    sweeps: int,
) -> int:
    """Run up to this many more sweeps of the present stage, and return its status."""
    modes, counted = work.modes, False
    for mode in range(modes.size):
        counted |= model.penalties[mode].count > 0 and model.penalties[mode].kind == LOADINGS
    counted &= state.stage == SELECT
    for _ in range(sweeps):
        change, flips = 0.0, 0
        for k in range(modes.size):
            mode = (state.weighted + k) % modes.size
            if modes[mode].rank > 0:
                y = _scaled_projection(x, work, mode, state.unit)
                own = weights if k == 0 else weights[:0]
                moved, flipped = _update_mode(y, work, model, mode, own, state)
                change, flips = change + moved, flips + flipped
        if gaps.places.size:
            distance = impute(x, work, model.bases, gaps, state.keep, 0.0)[2]
            change += distance * state.unit * state.unit
        # While changes fall fast, the next one can be foreseen, which saves a sweep.
        left = change * min(1.0, 20.0 * change / state.change) if state.sweeps else change
        state.sweeps += 1
        state.change = change
        if left <= state.tolerance and (flips == 0 or change < 1e-20):
            return CONVERGED
        if change < 0.5 * state.best_change:
            state.best_change, state.stalled = change, 0
        elif flips:
            state.stalled += 1
        if counted and (state.stalled >= 25 or state.sweeps >= 200):
            _settle(x, work, model, state)
            return SETTLED
        if state.stalled >= 100:
            return CYCLING
    return RUNNING
