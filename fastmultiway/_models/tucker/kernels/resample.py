"""A batch of weighted sparse Tucker fits, each aligned to the full-data fit."""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np
from numba import from_dtype

from ...._compiler.arrays import (
    ConstMatrix,
    ConstVector,
    Integers,
    Matrix,
    Vector,
    assign,
    flat,
    matrix_at,
    new_vector,
)
from ...._compiler.decorators import kernel, routine
from ...._kernels.gaps import Gaps
from ...._kernels.linalg import dot, independent_basis, scale, squares, weigh_rows
from ...._kernels.preprocess import mean_squares, preprocess
from ...._kernels.products import Tensor
from ...._kernels.projection import ALL_MODES, Workspace, factor_of, full_shape, project
from ...._kernels.rotation import align
from ...._kernels.subspaces import to_principal_axes
from .sparse import (
    CONVERGED,
    REFIT,
    RUNNING,
    SELECT,
    SETTLED,
    Model,
    Sweeps,
    advance_sparse,
    begin_stage,
    start_sparse,
)
from .sparse_step import LOADINGS, NONE, ROWS

UNCONVERGED, DEGENERATE = 1, 2  # Bits of a resample's flags.
_LOAD, _DENSE, _SELECT, _REFIT = 0, 1, 2, 3
_DENSE_TOLERANCE = 1e-5

CURSOR = np.dtype(
    [
        ("retune", np.int64),
        ("refit", np.int64),
        ("tolerance", np.float64),
        ("max_sweeps", np.int64),
        ("resample", np.int64),
        ("phase", np.int64),
    ]
)
Cursor = Annotated[Any, from_dtype(CURSOR)]


class Source(NamedTuple):
    """What turns raw data into the tensor that is fitted."""

    cells: Vector  # The tensor's own cells, or empty if it needs no loading.
    center: Integers
    scale: Integers
    gaps: Gaps
    imputed: Vector  # By the full-data fit.


class Batch(NamedTuple):
    """One row for each resample, and the loadings that they start from and are aligned to."""

    weights: Matrix
    freedom: Vector  # Residual degrees of freedom.
    loadings: Matrix
    supports: Matrix
    flags: Integers
    kinds: Integers  # Of each mode's penalty.
    dense_bases: Vector
    reference: Vector
    reference_ranks: Integers


@routine
def _load(raw: ConstVector, source: Source, shape: Integers, weights: Vector, mode: int) -> None:
    cells, gaps = source.cells, source.gaps.places
    assign(cells, raw)
    for k in range(gaps.size):
        cells[gaps[k]] = math.nan
    if source.center.size + source.scale.size:
        room = 0
        for m in range(shape.size):
            room += shape[m] + cells.size // shape[m]
        preprocess(cells, shape, source.center, source.scale, weights, mode, new_vector(room))
    for k in range(gaps.size):
        cells[gaps[k]] = source.gaps.targets[k] = source.imputed[k]


@routine
def _begin_dense(work: Workspace, model: Model, bases: Vector, state: Sweeps) -> None:
    assign(model.loadings, bases)
    assign(model.bases, bases)
    assign(work.factors, bases)
    work.partial[-1] = -1.0
    for mode in range(work.modes.size):
        model.penalties[mode].kind = NONE
    begin_stage(state, SELECT, _DENSE_TOLERANCE)


@routine
def _begin_selection(model: Model, batch: Batch, state: Sweeps, cursor: Cursor) -> None:
    for mode in range(batch.kinds.size):
        model.penalties[mode].kind = batch.kinds[mode]
    begin_stage(state, SELECT, cursor.tolerance)
    cursor.phase = _SELECT


@routine
def _unshrink_rows(work: Workspace, model: Model, weights: ConstVector, weighted: int) -> None:
    """Give each selected row back the length that the threshold took. It saves a sweep."""
    for mode in range(work.modes.size):
        if model.penalties[mode].kind == ROWS:
            a, own = (
                factor_of(model.loadings, work.modes, mode),
                weights[: weights.size * (mode == weighted)],
            )
            for i in range(len(a)):
                length = math.sqrt(dot(a[i], a[i]))
                scale(a[i], 1.0 + model.thresholds[mode, 0] / length if length > 0.0 else 0.0)
            basis = independent_basis(a, own)
            assign(flat(factor_of(model.bases, work.modes, mode)), flat(basis))
            assign(flat(factor_of(work.factors, work.modes, mode)), flat(weigh_rows(basis, own)))
    work.partial[-1] = -1.0


@routine
def _retune(
    x: Tensor,
    work: Workspace,
    model: Model,
    cells: Vector,
    weights: Vector,
    freedom: float,
    state: Sweeps,
) -> None:
    """Set each automatic threshold from this resample's own dense residual."""
    rows = mean_squares(cells, full_shape(work.modes), state.weighted, weights, state.weighted)
    total = dot(rows, weights) * (cells.size // rows.size)
    sse = max(total - squares(project(x, work, ALL_MODES)), 1e-14 * total)
    for mode in range(work.modes.size):
        penalty = model.penalties[mode]
        if penalty.quantile > 0.0:
            penalty.threshold = penalty.quantile * math.sqrt(sse / freedom) * state.unit


@routine
def _has_lost_components(work: Workspace, bases: Vector, ranks: Integers) -> bool:
    for mode in range(work.modes.size):
        # Each living column of a basis has a weighted sum of squares of 1.
        weighted, basis = (
            factor_of(work.factors, work.modes, mode),
            factor_of(bases, work.modes, mode),
        )
        if dot(flat(weighted), flat(basis)) < ranks[mode] - 0.5:
            return True
    return False


@routine
def _record(x: Tensor, work: Workspace, model: Model, batch: Batch, index: int) -> None:
    modes, core = work.modes, flat(project(x, work, ALL_MODES))
    row = at = 0
    for mode in range(modes.size):
        size, rank = modes[mode].length, batch.reference_ranks[mode]
        loadings = factor_of(model.loadings, modes, mode)
        for i in range(size):
            used = modes[mode].rank == 0
            for r in range(modes[mode].rank):
                used = used or loadings[i, r] != 0.0
            batch.supports[index, row + i] = 1.0 if used else 0.0
        if rank > 0:
            if model.penalties[mode].kind != LOADINGS:
                core = to_principal_axes(core, modes, model.bases, mode)
                loadings = factor_of(model.bases, modes, mode)
            aligned = align(loadings, matrix_at(batch.reference, at, size, rank))
            assign(batch.loadings[index, at:], flat(aligned))
        row, at = row + size, at + size * rank


@kernel
def advance_resamples(
    x: Tensor,
    work: Workspace,
    model: Model,
    raw: ConstMatrix,
    source: Source,
    batch: Batch,
    state: Sweeps,
    cursor: Cursor,
    sweeps: int,
) -> bool:
    """Run up to this many more sweeps, and return whether the batch is done.

    ``raw`` has one row of cells for all resamples, or one for each. A resample starts from the
    full data's dense fit, never from its sparse one, whose rotation and support it would inherit.
    """
    oblique = False
    for kind in batch.kinds:
        oblique |= kind == LOADINGS
    state.carries = oblique
    for _ in range(sweeps):
        index = cursor.resample
        weights = batch.weights[index]
        if cursor.phase == _LOAD:
            if source.cells.size:
                cells = raw[index if raw.shape[0] > 1 else 0]
                _load(cells, source, full_shape(work.modes), weights, state.weighted)
            _begin_dense(work, model, batch.dense_bases, state)
            cursor.phase = _DENSE
            if not (oblique or cursor.retune):  # Whole rows have no rotation to find first.
                _begin_selection(model, batch, state, cursor)
        status = advance_sparse(x, work, model, weights, source.gaps, state, 1)
        # One unpenalised sweep removes the shrinkage, which is all that intervals need.
        if status == RUNNING and state.sweeps < cursor.max_sweeps and cursor.phase != _REFIT:
            continue
        if cursor.phase == _DENSE:
            if cursor.retune:
                _retune(x, work, model, source.cells, weights, batch.freedom[index], state)
            _begin_selection(model, batch, state, cursor)
            start_sparse(x, work, model, weights, state)
            continue
        if cursor.phase == _SELECT:
            lost = _has_lost_components(work, model.bases, batch.reference_ranks)
            done = status == CONVERGED or (status == SETTLED and cursor.refit != 0)
            batch.flags[index] = (0 if done else UNCONVERGED) + DEGENERATE * lost
            if cursor.refit and (oblique or source.gaps.places.size):
                begin_stage(state, REFIT, 0.0)
                cursor.phase = _REFIT
                continue
            if cursor.refit:
                _unshrink_rows(work, model, weights, state.weighted)
        _record(x, work, model, batch, index)
        cursor.resample, cursor.phase = index + 1, _LOAD
        if cursor.resample == batch.flags.size:
            return True
    return False
