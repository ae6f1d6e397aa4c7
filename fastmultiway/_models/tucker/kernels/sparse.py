"""Sweeps of a sparse Tucker fit to complete data, with weights on one mode.

See "Sparse components" in docs/methods.md.
"""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np
from numba import from_dtype, types

from ...._compiler.arrays import (
    ConstVector,
    Integers,
    Matrix,
    Vector,
    assign,
    copy,
    flat,
    matrix_at,
    new_integers,
    new_matrix,
    transpose,
)
from ...._compiler.decorators import inline, kernel, routine
from ...._kernels.coordinate_descent import HOLD_ZEROS
from ...._kernels.linalg import independent_basis, scale, weigh_rows
from ...._kernels.matmul import cross, matmul
from ...._kernels.products import Tensor
from ...._kernels.projection import (
    NO_ANCHOR,
    Modes,
    Workspace,
    core_shape,
    factor_of,
    multiply,
    project,
)
from ...._kernels.rotation import varimax
from ...._kernels.selection import RULE, select_loadings, shrink_rows
from .dictionary import dictionary_step
from .sparse_step import revive, subspace_step

Rules = Annotated[Any, types.Array(from_dtype(RULE), 1, "C")]

RUNNING, CONVERGED, CYCLING = 0, 1, 2
_REVIVING_SWEEPS = 8  # A component that is still empty after these stays empty.
_INNER_SHARE, _LOOSEST = 0.01, 1e-2  # An inner loop runs to this share of the last sweep's change.
_INNER_STEPS, _INNER_WORK = 60, 2e8  # And stops at this many steps or multiplications.
_QUICK_SWEEPS, _SLOW_STEPS = 6, 4  # A slow fit has close singular values, so it takes more steps.
_FORECAST_MARGIN = 20.0  # While changes fall fast, the next is at most this times their trend.
_TINY = 1e-14  # Of the total. A smaller column counts as empty.
_STILL = 1e-20  # At this change, zeros come and go by rounding error.
# Supports cycle if they change in this many sweeps with no progress. Counts often cause that, where
# two rows trade places, so they get less patience, and a limit on all sweeps.
_PATIENCE, _COUNTED_PATIENCE, _COUNTED_SWEEPS = 100, 25, 200

SWEEPS = np.dtype(
    [
        ("unit", np.float64),  # Multiplies the data to a sum of squares of about 1.
        ("weighted", np.int64),  # The mode that has the weights.
        ("sweeps", np.int64),  # Of the present stage.
        ("change", np.float64),  # Of the last sweep.
        ("best_change", np.float64),
        ("stalled", np.int64),  # Sweeps that changed the supports since `best_change` halved.
    ]
)
Sweeps = Annotated[Any, from_dtype(SWEEPS)]


class Model(NamedTuple):
    """Per-mode matrices, end to end. The workspace's factors are the bases times the weights."""

    loadings: Vector  # A
    bases: Vector  # Orthonormal, under the weights, and spanning A.
    atoms: Matrix  # H, in the other modes' bases. A line for each mode.
    thresholds: Matrix  # Per mode and component.


class Terms(NamedTuple):
    """What a stage minimises."""

    penalised: Integers  # Per mode, 1 or 0.
    rules: Rules
    scales: Matrix  # Per mode, what multiplies each row's thresholds.
    weights: ConstVector  # Empty, or one for each row of the weighted mode.


@inline
def _weights_of(terms: Terms, state: Sweeps, mode: int) -> ConstVector:
    return terms.weights[: terms.weights.size if mode == state.weighted else 0]


@inline
def _is_oblique(terms: Terms, mode: int) -> bool:
    return terms.penalised[mode] != 0 and terms.rules[mode].whole_rows == 0


@inline
def _atoms_of(model: Model, modes: Modes, mode: int) -> Matrix:
    rank = modes[mode].rank
    return matrix_at(model.atoms[mode], 0, rank, model.atoms.shape[1] // rank)


@routine
def _scaled_projection(x: Tensor, work: Workspace, mode: int, unit: float) -> Matrix:
    y = copy(project(x, work, mode))
    scale(flat(y), unit)
    return y


@routine
def _set_basis(work: Workspace, model: Model, mode: int, a: Matrix, weights: ConstVector) -> Matrix:
    """Give a mode the basis of these columns. Return the matrix from the old basis to it."""
    old, basis = factor_of(model.bases, work.modes, mode), independent_basis(a, weights)
    weighted = weigh_rows(basis, weights)
    transition = cross(old, weighted)
    assign(flat(old), flat(basis))
    assign(flat(factor_of(work.factors, work.modes, mode)), flat(weighted))
    if work.held[0] == mode:
        work.held[0] = NO_ANCHOR
    return transition


@kernel
def start_sparse(x: Tensor, work: Workspace, model: Model, terms: Terms, state: Sweeps) -> None:
    """Set A and H from a dense fit's factors in the bases, turned by varimax where penalised."""
    modes = work.modes
    for mode in range(modes.size):
        if modes[mode].rank > 0:
            dense = factor_of(model.bases, modes, mode)
            _set_basis(work, model, mode, dense, _weights_of(terms, state, mode))
    for mode in range(modes.size):
        if modes[mode].rank == 0:
            continue
        y, own = _scaled_projection(x, work, mode, state.unit), _weights_of(terms, state, mode)
        h = _atoms_of(model, modes, mode)
        a = subspace_step(y, own, factor_of(model.bases, modes, mode), h)
        if _is_oblique(terms, mode):
            rotation = varimax(a, own, new_matrix(0, a.shape[1]))
            a = matmul(a, rotation)
            assign(flat(h), flat(cross(rotation, h)))
        assign(flat(factor_of(model.loadings, modes, mode)), flat(a))


@routine
def _carry_atoms(
    model: Model, modes: Modes, terms: Terms, changed: int, transition: Matrix
) -> None:
    """Express the other modes' H in this mode's new basis. Deriving H afresh causes cycles."""
    ranks, shape = core_shape(modes), new_integers(modes.size)
    for mode in range(modes.size):
        if mode != changed and terms.penalised[mode]:
            shape[0] = ranks[mode]
            for m in range(modes.size - 1):
                shape[m + 1] = ranks[m if m < mode else m + 1]
            h = model.atoms[mode]
            assign(h, multiply(h, shape, changed + 1 if changed < mode else changed, transition, 0))


@routine
def _compare(old: Matrix, expected: Matrix, new: Matrix) -> tuple[float, int]:
    """The summed relative change of the columns, squared, and how many zeros came or went."""
    change, flips = 0.0, 0
    for r in range(old.shape[1]):
        moved, size = 0.0, _TINY
        for i in range(old.shape[0]):
            moved += (new[i, r] - expected[i, r]) * (new[i, r] - expected[i, r])
            size += new[i, r] * new[i, r] + old[i, r] * old[i, r]
            flips += 1 if (old[i, r] == 0.0) != (new[i, r] == 0.0) else 0
        change += 2.0 * moved / size
    return change, flips


@routine
def _update_mode(
    x: Tensor, work: Workspace, model: Model, terms: Terms, mode: int, state: Sweeps
) -> tuple[float, int]:
    """Minimise over one mode's A and H. Return what `_compare` does."""
    modes, rule, weights = work.modes, terms.rules[mode], _weights_of(terms, state, mode)
    y = _scaled_projection(x, work, mode, state.unit)
    a, h = factor_of(model.loadings, modes, mode), _atoms_of(model, modes, mode)
    old, scales, thresholds = copy(a), terms.scales[mode, : len(a)], model.thresholds[mode]
    if _is_oblique(terms, mode):
        if state.sweeps < _REVIVING_SWEEPS and rule.count != HOLD_ZEROS:
            revive(y, weights, a, h)
        # The inner tolerance follows the progress, so the outer one never changes the path.
        tolerance = _INNER_SHARE * math.sqrt(min(state.change, _LOOSEST))
        steps = max(1, min(_INNER_STEPS, int(_INNER_WORK / (y.size * a.shape[1]))))
        dictionary_step(y, weights, scales, a, h, thresholds, rule, tolerance, steps)
        expected = old
    else:
        for _ in range(1 if state.sweeps < _QUICK_SWEEPS else _SLOW_STEPS):
            scores = subspace_step(y, weights, a, h)
            if terms.penalised[mode]:
                shrink_rows(scores, scales, rule, thresholds, a)
            else:
                assign(flat(a), flat(scores))
        # Only the subspace counts: compare A with its projection on the old one.
        basis, weighted = factor_of(model.bases, modes, mode), factor_of(work.factors, modes, mode)
        expected = matmul(basis, cross(weighted, a))
    _carry_atoms(model, modes, terms, mode, _set_basis(work, model, mode, a, weights))
    return _compare(old, expected, a)


@kernel
def settle(x: Tensor, work: Workspace, model: Model, terms: Terms, state: Sweeps) -> None:
    """Put every penalised row through its rule, with H and the bases as they stand.

    New rows can then be given exactly what these got, and counts are met even if they cycled.
    """
    modes = work.modes
    for mode in range(modes.size):
        if terms.penalised[mode]:
            a, h = factor_of(model.loadings, modes, mode), _atoms_of(model, modes, mode)
            columns, scales = transpose(h), terms.scales[mode, : len(a)]
            rhs = matmul(_scaled_projection(x, work, mode, state.unit), columns)
            rule, thresholds = terms.rules[mode], model.thresholds[mode]
            select_loadings(matmul(h, columns), rhs, scales, rule, thresholds, a)
    for mode in range(modes.size):
        if terms.penalised[mode]:
            a, weights = factor_of(model.loadings, modes, mode), _weights_of(terms, state, mode)
            _carry_atoms(model, modes, terms, mode, _set_basis(work, model, mode, a, weights))


@kernel
def advance_sparse(
    x: Tensor,
    work: Workspace,
    model: Model,
    terms: Terms,
    state: Sweeps,
    frozen: bool,
    tolerance: float,
    sweeps: tuple[int, int],
) -> int:
    """Run this range of a stage's sweeps, and return its status.

    With ``frozen``, only the modes without a penalty move.
    """
    modes, counted = work.modes, False
    for mode in range(modes.size):
        counted |= terms.rules[mode].count > 0 and not frozen
    if sweeps[0] == 0:
        state.sweeps = state.stalled = 0
        state.change = state.best_change = 1.0
    for _ in range(sweeps[0], sweeps[1]):
        change, flips = 0.0, 0
        for mode in range(modes.size):
            if modes[mode].rank > 0 and not (frozen and terms.penalised[mode]):
                moved, flipped = _update_mode(x, work, model, terms, mode, state)
                change, flips = change + moved, flips + flipped
        trend = min(1.0, _FORECAST_MARGIN * change / state.change) if state.sweeps else 1.0
        state.sweeps += 1
        state.change = change
        if change * trend <= tolerance and (flips == 0 or change < _STILL):
            return CONVERGED
        if change < 0.5 * state.best_change:
            state.best_change, state.stalled = change, 0
        elif flips:
            state.stalled += 1
        if counted and (state.stalled >= _COUNTED_PATIENCE or state.sweeps >= _COUNTED_SWEEPS):
            return CYCLING
        if state.stalled >= _PATIENCE:
            return CYCLING
    return RUNNING
