"""One mode's step under ``penalty="loadings"``: elastic nets for A, alternating with updates of H.

A resample takes hundreds of these small steps, so the loop allocates nothing, and sees only the
rows that have a weight and a non-zero loading. Rows of H, and of Y, are padded.
"""

import math
from typing import NamedTuple

from ...._compiler.arrays import (
    ConstMatrix,
    ConstVector,
    Integers,
    Matrix,
    Vector,
    assign,
    copy,
    new_integers,
    new_matrix,
    zeros,
)
from ...._compiler.decorators import inline, kernel, routine
from ...._compiler.lanes import LANES, add_lanes, load, padded, splat, store
from ...._kernels.coordinate_descent import HOLD_ZEROS, as_problems, scale_of, store_solutions
from ...._kernels.descent_blocks import Descent, descend_rows
from ...._kernels.linalg import normalize, squares
from ...._kernels.matmul import matmul_into
from ...._kernels.momentum import momentum, next_streak
from ...._kernels.selection import Rule

_UNDRAWN = 1e-12  # A row with less weight than this is not in the resample.
_PASSES = 40
_DESCENT_SHARE = 0.03  # The rows are solved to this share of H's last move.
_EARLY = 3e-4  # Above this tolerance, the rows in use are still changing.


class _Rows(NamedTuple):
    """The rows of Y and A that the loop works on, in both layouts."""

    y_columns: Matrix
    a_columns: Matrix
    weighted_y: Matrix
    weights: Matrix  # One padded row.
    members: Integers


@routine
def _rows_in_use(
    y: ConstMatrix,
    a: ConstMatrix,
    size: int,
    weights: ConstVector,
    scales: ConstVector,
    every: bool,
) -> _Rows:
    """Y and A have a column for each of ``size`` rows, in its own units.

    So a row's weight takes up the square of its scale.
    """
    members, count = new_integers(size), 0
    for i in range(size):
        used = False
        for r in range(len(a)):
            used |= a[r, i] != 0.0
        members[count] = i
        count += 1 if every or (used and (weights.size == 0 or weights[i] > _UNDRAWN)) else 0
    y_columns, a_columns = zeros(len(y), padded(count)), zeros(len(a), padded(count))
    weighted_y, own = zeros(count, padded(len(y))), zeros(1, padded(count))
    for k in range(count):
        i = members[k]
        own[0, k] = scale_of(weights, i) * scale_of(scales, i) ** 2
        for j in range(len(y)):
            y_columns[j, k], weighted_y[k, j] = y[j, i], own[0, k] * y[j, i]
        for r in range(len(a)):
            a_columns[r, k] = a[r, i]
    return _Rows(y_columns, a_columns, weighted_y, own, members[:count])


@inline
def _row_product(first: Matrix, r: int, second: Matrix, s: int) -> float:
    total = splat(0.0)
    for at in range(0, first.shape[1], LANES):
        total += load(first, r, at) * load(second, s, at)
    return add_lanes(total)


@inline
def _scale_row(source: Matrix, r: int, factor: float, target: Matrix) -> None:
    for at in range(0, source.shape[1], LANES):
        store(target, r, at, splat(factor) * load(source, r, at))


@routine
def _row_products(first: Matrix, second: Matrix, out: Matrix) -> None:
    """``first @ second.T``, where that is symmetric."""
    for r in range(len(first)):
        for s in range(r + 1):
            out[r, s] = out[s, r] = _row_product(first, r, second, s)


@routine
def _update_atoms(h: Matrix, pull: Matrix, usage: Matrix, updated: Matrix) -> None:
    """Least squares for each row of H in turn, on the unit sphere."""
    for r in range(len(h)):
        for at in range(0, h.shape[1], LANES):
            cells = load(pull, r, at)
            for s in range(r + 1, len(h)):
                cells -= splat(usage[r, s]) * load(h, s, at)
            for s in range(r):
                cells -= splat(usage[r, s]) * load(updated, s, at)
            store(pull, r, at, cells)
        size = _row_product(pull, r, pull, r)
        if usage[r, r] > 0.0 and size > 0.0:
            _scale_row(pull, r, 1.0 / math.sqrt(size), updated)
        else:
            _scale_row(h, r, 1.0, updated)


@routine
def _extrapolate(h: Matrix, updated: Matrix, previous: Matrix, streak: int) -> tuple[int, float]:
    """Move H past its update. Return the new streak, and how far H moved."""
    agreement = step = speed = splat(0.0)
    for r in range(len(h)):
        for at in range(0, h.shape[1], LANES):
            new = load(updated, r, at)
            pull, velocity = new - load(h, r, at), new - load(previous, r, at)
            agreement += pull * velocity
            step += pull * pull
            speed += velocity * velocity
    # Restart the extrapolation when the update pulls against it.
    streak = next_streak(streak, add_lanes(agreement) > 0.0)
    weight = splat(momentum(streak))
    for r in range(len(h)):
        for at in range(0, h.shape[1], LANES):
            new = load(updated, r, at)
            store(h, r, at, new + weight * (new - load(previous, r, at)))
            store(previous, r, at, new)
        _scale_row(h, r, 1.0 / math.sqrt(_row_product(h, r, h, r) + 1e-300), h)
    return streak, math.sqrt(max(add_lanes(step), add_lanes(speed)))


@routine
def _descend(
    gram: Matrix, rhs: Matrix, found: Matrix, thresholds: Vector, rule: Rule, tolerance: float
) -> None:
    """Improve every row's loadings under the rule."""
    job = Descent(
        gram, rhs, found, thresholds, rule.l2, rule.concavity, rule.count, tolerance, _PASSES, False
    )
    descend_rows(job, rule.parallel_descent)


@routine
def _alternate(
    rows: _Rows,
    h: Matrix,
    thresholds: Vector,
    rule: Rule,
    tolerance: float,
    reach: float,
    max_steps: int,
) -> float:
    """Improve the padded ``h``. Return how far its last step moved it."""
    a_columns, weights = rows.a_columns, rows.weights
    rank, width = h.shape
    previous, updated, pull = copy(h), new_matrix(rank, width), new_matrix(rank, width)
    gram, rhs = new_matrix(rank, rank), new_matrix(rank, a_columns.shape[1])
    streak, move = 0, tolerance / _DESCENT_SHARE
    for _step in range(max_steps):
        _row_products(h, h, gram)
        matmul_into(h, rows.y_columns, rhs)
        enough = _DESCENT_SHARE * move * reach
        _descend(gram, rhs, a_columns, thresholds, rule, enough)
        for r in range(rank):
            for at in range(0, rhs.shape[1], LANES):
                store(rhs, r, at, load(weights, 0, at) * load(a_columns, r, at))
        _row_products(a_columns, rhs, gram)
        matmul_into(a_columns, rows.weighted_y, pull)
        _update_atoms(h, pull, gram, updated)
        streak, move = _extrapolate(h, updated, previous, streak)
        if move <= tolerance:
            break
    return move


@routine
def _solve_rows(
    y_columns: Matrix, found: Matrix, h: Matrix, thresholds: Vector, rule: Rule, tolerance: float
) -> None:
    """Every row's penalised regression on H, from where it stands."""
    gram, rhs = new_matrix(len(h), len(h)), new_matrix(len(h), found.shape[1])
    _row_products(h, h, gram)
    matmul_into(h, y_columns, rhs)
    _descend(gram, rhs, found, thresholds, rule, tolerance)


@kernel
def dictionary_step(
    y: Matrix,
    weights: ConstVector,
    scales: ConstVector,
    a: Matrix,
    h: Matrix,
    thresholds: Vector,
    rule: Rule,
    tolerance: float,
    max_steps: int,
) -> None:
    """Alternate until H moves less than ``tolerance``, then solve every row against that H.

    Y is (I, Q), A is (I, R) and H is (R, Q). The rows' ``weights`` and ``scales`` may be empty.
    """
    rank, width = h.shape
    y_columns, own = as_problems(y, scales), as_problems(a, scales)
    atoms, reach = zeros(rank, padded(width)), math.sqrt(squares(y_columns))
    for r in range(rank):
        normalize(h[r])
        assign(atoms[r], h[r])
    if tolerance > _EARLY and rule.count != HOLD_ZEROS:
        _solve_rows(y_columns, own, atoms, thresholds, rule, tolerance * reach)
    rows = _rows_in_use(y_columns, own, len(a), weights, scales, rule.count > 0)
    move = _alternate(rows, atoms, thresholds, rule, tolerance, reach, max_steps)
    for k in range(rows.members.size):
        for r in range(rank):
            own[r, rows.members[k]] = rows.a_columns[r, k]
    _solve_rows(y_columns, own, atoms, thresholds, rule, _DESCENT_SHARE * move * reach)
    store_solutions(own, scales, a)
    for r in range(rank):
        assign(h[r], atoms[r, :width])
