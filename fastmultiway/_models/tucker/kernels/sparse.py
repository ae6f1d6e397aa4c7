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
    address,
    assign,
    copy,
    flat,
    matrix_at,
    new_integers,
    new_matrix,
    new_vector,
    transpose,
    zeros,
)
from ...._compiler.decorators import call_python, inline, kernel, routine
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
        ("sweeps", np.int64),  # Of all stages so far.
        ("checkpoint", np.int64),  # The `id` of a function that raises if the fit is to end,
        ("spell", np.int64),  # and the sweeps between calls to it.
    ]
)
Sweeps = Annotated[Any, from_dtype(SWEEPS)]


class Model(NamedTuple):
    """Per-mode matrices, end to end. The workspace's factors are the bases times the weights."""

    cells: Vector  # The others are views of this.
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


class Fit(NamedTuple):
    """All that a sweep reads and writes. Modes are in the order of storage."""

    x: Tensor
    work: Workspace
    model: Model
    terms: Terms
    state: Sweeps


@kernel
def model_in(modes: Modes, cells: Vector) -> Model:
    """The model that these cells hold. Given none, a new one of zeros."""
    shape, n_loadings, core_size, most = core_shape(modes), 0, 1, 0
    for m in range(modes.size):
        n_loadings += modes[m].length * modes[m].rank
        core_size, most = core_size * shape[m], max(most, modes[m].rank)
    if cells.size == 0:
        cells = flat(zeros(1, 2 * n_loadings + modes.size * (core_size + most)))
    atoms = matrix_at(cells, 2 * n_loadings, modes.size, core_size)
    thresholds = matrix_at(cells, 2 * n_loadings + atoms.size, modes.size, most)
    return Model(cells, cells[:n_loadings], cells[n_loadings : 2 * n_loadings], atoms, thresholds)


@inline
def weights_of(terms: Terms, state: Sweeps, mode: int) -> ConstVector:
    return terms.weights[: terms.weights.size if mode == state.weighted else 0]


@inline
def is_oblique(terms: Terms, mode: int) -> bool:
    return terms.penalised[mode] != 0 and terms.rules[mode].whole_rows == 0


@inline
def _atoms_of(model: Model, modes: Modes, mode: int) -> Matrix:
    rank = modes[mode].rank
    return matrix_at(model.atoms[mode], 0, rank, model.atoms.shape[1] // rank)


@routine
def _scaled_projection(x: Tensor, work: Workspace, mode: int, unit: float) -> Matrix:
    y = project(x, work, mode)
    if address(y) == address(work.partial):  # Later modes need that as it is.
        y = copy(y)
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


@routine
def start_sparse(fit: Fit) -> Vector:
    """Set A and H from a dense fit's factors in the bases, turned by varimax where penalised.

    Returns the typical loading of each mode's weakest component.
    """
    x, work, model, terms, state = fit
    modes, weakest = work.modes, new_vector(work.modes.size)
    for mode in range(modes.size):
        if modes[mode].rank > 0:
            dense = factor_of(model.bases, modes, mode)
            _set_basis(work, model, mode, dense, weights_of(terms, state, mode))
    for mode in range(modes.size):
        if modes[mode].rank == 0:
            continue
        y, own = _scaled_projection(x, work, mode, state.unit), weights_of(terms, state, mode)
        h = _atoms_of(model, modes, mode)
        a = subspace_step(y, own, factor_of(model.bases, modes, mode), h)
        sizes, weakest[mode] = cross(weigh_rows(a, own), a), math.inf
        for r in range(len(sizes)):
            weakest[mode] = min(weakest[mode], math.sqrt(sizes[r, r] / len(a)))
        if is_oblique(terms, mode):
            rotation = varimax(a, own, new_matrix(0, a.shape[1]))
            a = matmul(a, rotation)
            assign(flat(h), flat(cross(rotation, h)))
        assign(flat(factor_of(model.loadings, modes, mode)), flat(a))
    return weakest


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
def _update_mode(fit: Fit, mode: int, sweep: int, last_change: float) -> tuple[float, int]:
    """Minimise over one mode's A and H. Return what `_compare` does."""
    x, work, model, terms, state = fit
    modes, rule, weights = work.modes, terms.rules[mode], weights_of(terms, state, mode)
    y = _scaled_projection(x, work, mode, state.unit)
    a, h = factor_of(model.loadings, modes, mode), _atoms_of(model, modes, mode)
    old, scales, thresholds = copy(a), terms.scales[mode, : len(a)], model.thresholds[mode]
    if is_oblique(terms, mode):
        if sweep < _REVIVING_SWEEPS and rule.count != HOLD_ZEROS:
            revive(y, weights, a, h)
        # The inner tolerance follows the progress, so the outer one never changes the path.
        tolerance = _INNER_SHARE * math.sqrt(min(last_change, _LOOSEST))
        steps = max(1, min(_INNER_STEPS, int(_INNER_WORK / (y.size * a.shape[1]))))
        dictionary_step(y, weights, scales, a, h, thresholds, rule, tolerance, steps)
        expected = old
    else:
        for _ in range(1 if sweep < _QUICK_SWEEPS else _SLOW_STEPS):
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


@routine
def settle(fit: Fit, record: Vector) -> None:
    """Put every penalised row through its rule, with H and the bases as they stand.

    New rows can then be given exactly what these got, from the model that is left in any
    ``record``. And counts are met even if they cycled.
    """
    x, work, model, terms, state = fit
    modes = work.modes
    for mode in range(modes.size):
        if terms.penalised[mode]:
            a, h = factor_of(model.loadings, modes, mode), _atoms_of(model, modes, mode)
            columns, scales = transpose(h), terms.scales[mode, : len(a)]
            rhs = matmul(_scaled_projection(x, work, mode, state.unit), columns)
            rule, thresholds = terms.rules[mode], model.thresholds[mode]
            select_loadings(matmul(h, columns), rhs, scales, rule, thresholds, a)
    assign(record, model.cells[: record.size])
    for k in range(modes.size):
        mode = modes[k].visit
        if terms.penalised[mode]:
            a, weights = factor_of(model.loadings, modes, mode), weights_of(terms, state, mode)
            _carry_atoms(model, modes, terms, mode, _set_basis(work, model, mode, a, weights))


@routine
def converge(fit: Fit, tolerance: float, max_sweeps: int, frozen: bool) -> int:
    """Run one stage, and return its status. With ``frozen``, only modes without a penalty move."""
    modes, terms, state, counted = fit.work.modes, fit.terms, fit.state, False
    for mode in range(modes.size):
        counted |= terms.rules[mode].count > 0 and not frozen
    # `stalled` counts the sweeps that changed the supports since the best change halved.
    last_change, best_change, stalled = 1.0, 1.0, 0
    for sweep in range(max_sweeps):
        change, flips = 0.0, 0
        for k in range(modes.size):
            mode = modes[k].visit
            if modes[mode].rank > 0 and not (frozen and terms.penalised[mode]):
                moved, flipped = _update_mode(fit, mode, sweep, last_change)
                change, flips = change + moved, flips + flipped
        state.sweeps += 1
        if state.sweeps % state.spell == 0:
            call_python(state.checkpoint)
        trend = min(1.0, _FORECAST_MARGIN * change / last_change) if sweep else 1.0
        last_change = change
        if change * trend <= tolerance and (flips == 0 or change < _STILL):
            return CONVERGED
        if change < 0.5 * best_change:
            best_change, stalled = change, 0
        elif flips:
            stalled += 1
        if counted and (stalled >= _COUNTED_PATIENCE or sweep + 1 >= _COUNTED_SWEEPS):
            return CYCLING
        if stalled >= _PATIENCE:
            return CYCLING
    return RUNNING
