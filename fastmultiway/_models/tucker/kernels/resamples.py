"""Many resamples of small, complete data in one call, which spares them the interpreter.

Each goes through the steps that `fit_block` and `select` take, on the same kernels.
"""

import math
from typing import NamedTuple

from ...._compiler.arrays import (
    ConstIntegers,
    ConstMatrix,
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
)
from ...._compiler.decorators import kernel, routine
from ...._kernels.columns import slice_squares
from ...._kernels.linalg import dot, scale
from ...._kernels.preprocess import preprocess, scale_slices
from ...._kernels.products import Tensor, view_from
from ...._kernels.projection import Modes, Workspace, core_shape, factor_of, full_shape
from ...._kernels.starts import complete_start
from ...._kernels.subspaces import Progress, advance, finish
from .sparse import Fit, Rules, Sweeps, Terms, is_oblique, model_in
from .stages import Goal, run_stages

SKIPPED, UNCONVERGED, CONVERGED = 0, 1, 2


class Study(NamedTuple):
    """What is the same in every resample."""

    cells: ConstVector  # As the user gave them.
    modes: Modes  # At their full lengths, with the plan of a typical block.
    center: ConstIntegers
    scale: ConstIntegers
    near: Vector  # The factors to start from.
    thresholds: ConstVector  # Per mode.
    no_weight: float  # That of a row which was not drawn.
    undrawn: float  # Of the total. A smaller component is made of such rows.
    seed: int


class Room(NamedTuple):
    """The records that each resample overwrites."""

    modes: Modes
    rules: Rules
    progress: Progress
    state: Sweeps


@routine
def _take(cells: ConstVector, view: tuple[int, int, int], rows: ConstIntegers) -> Vector:
    """``cells[:, rows, :]``."""
    before, size, after = view
    taken = new_vector(before * rows.size * after)
    for b in range(before):
        for k in range(rows.size):
            source = cells[(b * size + rows[k]) * after :]
            target = taken[(b * rows.size + k) * after :]
            for a in range(after):
                target[a] = source[a]
    return taken


@routine
def _rows_of(modes: Modes, passed: ConstIntegers, mode: int) -> Integers:
    """A mode's rows that passed, given a mark for each row of each mode."""
    rows, first, count = new_integers(modes[mode].length), 0, 0
    for m in range(mode):
        first += modes[m].length
    for i in range(rows.size):
        rows[count], count = i, count + passed[first + i]
    return rows[:count]


@routine
def _block(
    study: Study, weights: ConstVector, weighted: int, passed: ConstIntegers, modes: Modes
) -> Vector:
    """The preprocessed cells of the rows that passed. Writes the block's lengths to ``modes``."""
    shape = full_shape(study.modes)
    cells = flat(copy(matrix_at(study.cells, 0, 1, study.cells.size)))
    if study.center.size or study.scale.size:
        drawn = new_vector(weights.size)
        for i in range(drawn.size):
            drawn[i] = weights[i] if weights[i] > study.no_weight else 0.0
        room = new_vector((study.center.size + study.scale.size) * cells.size)
        preprocess(cells, shape, study.center, study.scale, drawn, weighted, room)
    offset = 0
    for m in range(shape.size):
        rows = _rows_of(study.modes, passed, m)
        cells = cells if rows.size == shape[m] else _take(cells, view_from(shape, m), rows)
        shape[m] = modes[m].length = rows.size
        modes[m].offset, offset = offset, offset + rows.size * modes[m].rank
    return cells


@routine
def _fit_dense(
    study: Study, cells: Vector, roots: Vector, work: Workspace, room: Room, goal: Goal
) -> bool:
    """Weights on whole rows are an ordinary fit to these ``cells``, which are times the roots."""
    modes, progress, weighted = work.modes, room.progress, room.state.weighted
    x, own = Tensor(address(cells), 8, 0, 0), factor_of(work.factors, modes, weighted)
    scale_slices(flat(own), (1, len(own), own.shape[1]), roots)
    complete_start(work, core_shape(modes), study.seed)
    progress.sse = progress.total
    progress.sweeps = progress.streak = progress.quiet = 0
    progress.gain = progress.rounding = 0.0
    converged = advance(
        x, work, new_vector(work.factors.size), new_vector(0), progress, goal.max_iter
    )
    core = finish(x, work)[0]
    for m in range(modes.size):
        factor = factor_of(work.factors, modes, m)
        sizes = slice_squares(core, view_from(core_shape(modes), m))
        for i in range(len(factor)):
            for r in range(factor.shape[1]):
                drawn = sizes[r] > study.undrawn * progress.total
                factor[i, r] *= (1.0 / roots[i] if m == weighted else 1.0) if drawn else 0.0
    return converged


@routine
def _put(study: Study, passed: ConstIntegers, modes: Modes, factors: Vector, out: Vector) -> None:
    """Copy a block's factors to their rows of the whole."""
    for m in range(modes.size):
        rows = _rows_of(study.modes, passed, m)
        own = factor_of(factors, modes, m)
        whole = factor_of(out, study.modes, m)
        for k in range(rows.size):
            assign(whole[rows[k]], own[k])


@routine
def _fit_sparse(
    cells: Vector,
    work: Workspace,
    terms: Terms,
    study: Study,
    room: Room,
    goal: Goal,
    start: Vector,
) -> bool:
    """From the workspace's factors to the sparse ones. ``start`` gets those before the penalty."""
    modes, x = work.modes, Tensor(address(cells), 8, 0, 0)
    model, room.state.unit = model_in(modes, new_vector(0)), 1.0 / math.sqrt(room.progress.total)
    assign(model.bases, work.factors)
    converged = run_stages(
        Fit(x, work, model, terms, room.state), study.thresholds, goal, start, new_matrix(2, 0)
    )[0]
    finish(x, work)
    for m in range(modes.size):
        factor = factor_of(work.factors, modes, m)
        if is_oblique(terms, m):
            assign(flat(factor), flat(factor_of(model.loadings, modes, m)))
        elif m == room.state.weighted:
            for i in range(len(factor)):
                scale(factor[i], 1.0 / terms.weights[i])
    return converged


@routine
def _fit_one(
    study: Study,
    terms: Terms,
    room: Room,
    goal: Goal,
    passed: ConstIntegers,
    found: Vector,
    before: Vector,
) -> int:
    """Fit one resample, and return its status. ``terms`` has every row's weight and scale."""
    modes, weighted = room.modes, room.state.weighted
    cells, n_loadings, n_partial = _block(study, terms.weights, weighted, passed, modes), 0, 0
    for m in range(modes.size):
        if modes[m].length < modes[m].rank:  # The model must then shrink.
            return SKIPPED
        n_loadings += modes[m].length * modes[m].rank
        n_partial = max(n_partial, cells.size // modes[m].length * modes[m].rank)
    work = Workspace(modes, new_vector(n_loadings), new_vector(n_partial), new_integers(1))
    scales, weights = copy(terms.scales), new_vector(0)
    for m in range(modes.size):
        rows, near = _rows_of(study.modes, passed, m), factor_of(study.near, study.modes, m)
        taken = _take(flat(near), (1, len(near), near.shape[1]), rows)
        assign(flat(factor_of(work.factors, modes, m)), taken)
        assign(scales[m], _take(terms.scales[m], (1, len(near), 1), rows))
        weights = _take(terms.weights, (1, len(near), 1), rows) if m == weighted else weights
    roots, rooted = new_vector(weights.size), flat(copy(matrix_at(cells, 0, 1, cells.size)))
    for i in range(roots.size):
        roots[i] = math.sqrt(weights[i])
    scale_slices(rooted, view_from(full_shape(modes), weighted), roots)
    room.progress.total = dot(rooted, rooted)
    if not room.progress.total > 0.0:
        return SKIPPED
    converged = _fit_dense(study, rooted, roots, work, room, goal)
    start = new_vector(n_loadings)
    penalised = False
    assign(start, work.factors)
    for m in range(modes.size):
        room.rules[m], penalised = terms.rules[m], penalised or terms.penalised[m] != 0
    if penalised:
        own = Terms(terms.penalised, room.rules, scales, weights)
        converged &= _fit_sparse(cells, work, own, study, room, goal, start)
    _put(study, passed, modes, work.factors, found)
    _put(study, passed, modes, start, before)
    return CONVERGED if converged else UNCONVERGED


@kernel
def fit_resamples(
    study: Study,
    terms: Terms,
    room: Room,
    goal: Goal,
    weights: ConstMatrix,
    passed: ConstIntegers,
    found: Matrix,
    before: Matrix,
) -> Integers:
    """Fit under each line of ``weights``, and return the statuses.

    ``passed`` has a 0 or 1 for each resample and each row of each mode. The lines of ``found`` and
    ``before``, which are zero at first, get the factors after and before the penalty.
    """
    statuses, n_rows = new_integers(len(weights)), passed.size // len(weights)
    for k in range(len(weights)):
        own = Terms(terms.penalised, terms.rules, terms.scales, weights[k])
        marks = passed[k * n_rows : (k + 1) * n_rows]
        statuses[k] = _fit_one(study, own, room, goal, marks, found[k], before[k])
    return statuses
