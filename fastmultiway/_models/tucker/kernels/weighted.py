"""Tucker fits with gaps or cell weights, by solving each row on its own cells.

Row i of a mode solves ``(H W_i Hᵀ + p_i·I) a = H W_i x_i``, where H is the core times the other
factors. The core is then least squares. See "Gaps and weights" in docs/methods.md.

The tensor that these kernels read is the data times the weights. Along a mode where the weights
are constant, the model is never expanded, so a missing visit costs no work.
"""

from typing import NamedTuple

from ...._compiler.arrays import (
    ConstIntegers,
    ConstMatrix,
    ConstVector,
    Integers,
    Matrix,
    Vector,
    assign,
    copy,
    fill,
    flat,
    matrix_at,
    new_integers,
    new_matrix,
    new_vector,
    transpose,
    zeros,
)
from ...._compiler.decorators import kernel, routine
from ...._kernels.linalg import add_scaled, dot, orthonormalize, scale
from ...._kernels.matmul import cross, matmul
from ...._kernels.momentum import momentum, next_streak
from ...._kernels.products import Tensor, view_from
from ...._kernels.projection import (
    ALL_MODES,
    NO_ANCHOR,
    Workspace,
    core_shape,
    factor_of,
    multiply,
    project,
    rows_of,
)
from ...._kernels.rows import RowProblems, packed, solve_rows
from ...._kernels.subspaces import (
    JOINED,
    ROUNDING,
    Progress,
    distance,
    extrapolate,
    to_principal_axes,
)

_SLOW = 0.2  # A sweep that changes more than this share of the last one gets momentum.
_FORECAST_MARGIN = 4.0  # While changes fall fast, the next is at most this times their trend.
_EARLY = 1e-4  # A fit that moves by more than this share of its SSE is far from its end.
_EARLY_SWEEPS = 12  # After these it counts as near, or it could go to and fro between the two.
_CORE_STEPS = 30
_CORE_GAIN = 0.1  # Steps on the core stop at this share of what the sweep has gained.


class Weights(NamedTuple):
    cells: ConstVector
    shape: Integers  # The data's, with 1 where the weights are constant.
    priors: Vector  # Each row's p, in noise variances. Modes lie end to end, as long as in `shape`.
    core_prior: float  # Likewise, for each cell of the core.
    freedom: float  # Of the SSE.


@routine
def _permuted(cells: ConstVector, shape: ConstIntegers, order: ConstIntegers) -> Vector:
    """A tensor with its modes in this order, as ``np.transpose`` gives."""
    out, strides, index = new_vector(cells.size), new_integers(shape.size), new_integers(shape.size)
    for k in range(shape.size):
        strides[k], index[k] = view_from(shape, order[k])[2], 0
    at = 0
    for cell in range(cells.size):
        out[cell] = cells[at]
        for k in range(shape.size - 1, -1, -1):
            index[k], at = index[k] + 1, at + strides[k]
            if index[k] < shape[order[k]]:
                break
            index[k], at = 0, at - strides[k] * shape[order[k]]
    return out


@routine
def _arrangement(weights: Weights, mode: int) -> tuple[Integers, int]:
    """The modes along which the weights vary, then ``mode``, then the rest; and the first count."""
    order, placed, n_varying = new_integers(weights.shape.size), 0, 0
    for group in range(3):
        for m in range(order.size):
            if group == (1 if m == mode else 0 if weights.shape[m] > 1 else 2):
                order[placed] = m
                placed += 1
        n_varying = placed if group == 0 else n_varying
    return order, n_varying


@routine
def _expanded(
    core: ConstVector, work: Workspace, order: ConstIntegers, count: int, shape: Integers, x: Tensor
) -> Vector:
    """The core with its modes in this order, times the factors of the first ``count``.

    Writes the result's shape.
    """
    ranks = core_shape(work.modes)
    cells = _permuted(core, ranks, order)
    for k in range(order.size):
        shape[k] = ranks[order[k]]
    for k in range(count - 1, -1, -1):
        if work.modes[order[k]].rank > 0:
            factor = factor_of(work.factors, work.modes, order[k])
            cells = multiply(cells, shape, k, transpose(factor), x.parallel_product)
    return cells


@routine
def _curvature_along(core: ConstVector, x: Tensor, work: Workspace, weights: Weights) -> Vector:
    """The normal matrix of the core's least squares times ``core``: expand, weigh and project."""
    order, count = _arrangement(weights, ALL_MODES)
    shape, back = new_integers(order.size), new_integers(order.size)
    cells, given = _expanded(core, work, order, count, shape, x), weights.cells
    width = cells.size // given.size
    if width == 1:
        for v in range(given.size):
            cells[v] *= given[v]
    else:
        for v in range(given.size):
            for c in range(v * width, (v + 1) * width):
                cells[c] *= given[v]
    for k in range(order.size):
        back[order[k]] = k
        if k < count and work.modes[order[k]].rank > 0:
            factor = factor_of(work.factors, work.modes, order[k])
            cells = multiply(cells, shape, k, factor, x.parallel_product)
    return _permuted(cells, shape, back)


@routine
def _pair_products(profiles: ConstMatrix, rank: int) -> Matrix:
    """Each row holds an (R, C) matrix. Return the lower triangle of its Gram matrix."""
    width = profiles.shape[1] // rank
    pairs = new_matrix(len(profiles), packed(rank, 0))
    for r in range(rank):
        for s in range(r + 1):
            at = packed(r, s)
            for v in range(len(profiles)):
                pairs[v, at] = profiles[v, r * width] * profiles[v, s * width]
            for c in range(1, width):
                for v in range(len(profiles)):
                    pairs[v, at] += profiles[v, r * width + c] * profiles[v, s * width + c]
    return pairs


@routine
def _row_grams(core: Vector, x: Tensor, work: Workspace, weights: Weights, mode: int) -> Matrix:
    """``H W_i Hᵀ`` for each row, packed; or one for all, if the weights are the same for all."""
    order, count = _arrangement(weights, mode)
    cells = _expanded(core, work, order, count, new_integers(order.size), x)
    before, size, after = view_from(weights.shape, mode)
    profiles = matrix_at(cells, 0, before * after, cells.size // (before * after))
    pairs = _pair_products(profiles, work.modes[mode].rank)
    if after == 1:
        return cross(matrix_at(weights.cells, 0, before, size), pairs)
    grams = zeros(size, pairs.shape[1])
    for b in range(before):
        slab = matrix_at(weights.cells, b * size * after, size, after)
        add_scaled(flat(grams), 1.0, flat(matmul(slab, pairs[b * after : (b + 1) * after])))
    return grams


@kernel
def row_problems(
    x: Tensor, work: Workspace, core: Vector, weights: Weights, mode: int, variance: float
) -> RowProblems:
    """The problem of each row of a mode, given the core, the other factors and the noise."""
    rows = rows_of(core, core_shape(work.modes), mode)
    rhs = matmul(project(x, work, mode), transpose(rows))
    priors, diagonal, first = new_vector(weights.shape[mode]), new_vector(len(rows)), 0
    for m in range(mode):
        first += weights.shape[m]
    for i in range(priors.size):
        priors[i] = variance * weights.priors[first + i]
    fill(diagonal, 1.0)
    return RowProblems(_row_grams(core, x, work, weights, mode), rhs, priors, diagonal)


@routine
def _unshrink(problems: RowProblems, a: Matrix) -> Vector:
    """Give each column the length that least squares would. Return its mean curvature.

    The prior is to shape the factor, and not to shrink the core.
    """
    curvatures = new_vector(a.shape[1])
    for r in range(a.shape[1]):
        length = fitted = held = 0.0
        for i in range(len(a)):
            own, square = i if len(problems.grams) > 1 else 0, a[i, r] * a[i, r]
            length += square
            fitted += square * problems.grams[own, packed(r, r)]
            held += square * problems.priors[own]
        curvatures[r] = fitted / length if fitted > 0.0 else 0.0
        for i in range(len(a)):
            a[i, r] *= 1.0 + held / fitted if fitted > 0.0 else 0.0
    return curvatures


@routine
def _outside(a: ConstMatrix, basis: ConstMatrix) -> Matrix:
    """The part of ``a`` that an orthonormal basis does not span, negated."""
    rest = matmul(basis, cross(basis, a))
    add_scaled(flat(rest), -1.0, flat(a))
    return rest


@routine
def _update_mode(
    x: Tensor,
    work: Workspace,
    core: Vector,
    weights: Weights,
    previous: Vector,
    mode: int,
    variance: float,
    weight: float,
    early: bool,
) -> tuple[float, float]:
    """Solve a mode's rows, and extrapolate with this weight.

    Returns about how much the SSE changed, and the product of the step with the velocity.
    """
    modes = work.modes
    # With orthogonal rows of H, components of any size leave the Gram matrices well conditioned.
    assign(core, to_principal_axes(core, modes, work.factors, mode))
    factor, old = factor_of(work.factors, modes, mode), factor_of(previous, modes, mode)
    problems, a = row_problems(x, work, core, weights, mode, variance), copy(factor)
    solve_rows(problems, a[:0], a)
    curvatures = _unshrink(problems, a)
    step, velocity = _outside(a, factor), _outside(a, old)
    change = agreement = 0.0
    for i in range(len(a)):
        for r in range(a.shape[1]):
            change += curvatures[r] * step[i, r] * step[i, r]
            agreement += curvatures[r] * step[i, r] * velocity[i, r]
    # Early on, the core follows the new rows. Later that would only carry the prior into it.
    basis, carried = orthonormalize(a), a if early else copy(factor)
    assign(flat(factor), flat(extrapolate(basis, old, weight) if weight > 0.0 else basis))
    assign(flat(old), flat(basis))
    assign(core, multiply(core, core_shape(modes), mode, cross(carried, factor), 0))
    return change, agreement


@routine
def _update_core(
    x: Tensor, work: Workspace, core: Vector, weights: Weights, variance: float, gained: float
) -> tuple[float, float]:
    """Conjugate gradients on the core. Return their gain, and the total less the SSE."""
    rhs, ridge = flat(copy(project(x, work, ALL_MODES))), variance * weights.core_prior
    slope = _curvature_along(core, x, work, weights)
    for c in range(core.size):
        slope[c] = rhs[c] - slope[c] - ridge * core[c]
    direction, size, total_gain = new_vector(core.size), dot(slope, slope), 0.0
    assign(direction, slope)
    for _ in range(_CORE_STEPS):
        image = _curvature_along(direction, x, work, weights)
        add_scaled(image, ridge, direction)
        curvature = dot(direction, image)
        if not curvature > 0.0:
            break
        length = size / curvature
        add_scaled(core, length, direction)
        add_scaled(slope, -length, image)
        total_gain += length * size
        if length * size <= _CORE_GAIN * (gained + total_gain) + ROUNDING**2 * dot(core, rhs):
            break
        scale(direction, dot(slope, slope) / size)
        add_scaled(direction, 1.0, slope)
        size = dot(slope, slope)
    return total_gain, dot(core, rhs) + dot(core, slope) + ridge * dot(core, core)


@kernel
def advance_weighted(
    x: Tensor,
    work: Workspace,
    core: Vector,
    weights: Weights,
    previous: Vector,
    known: Vector,
    progress: Progress,
    sweeps: int,
) -> bool:
    """As `advance` does for complete data. The prior leaves no objective, so moves are measured."""
    modes, total = work.modes, progress.total
    if progress.sweeps == 0:
        assign(previous, work.factors)
        progress.sse = total - _update_core(x, work, core, weights, 0.0, 0.0)[1]
    for _ in range(sweeps):
        variance, plain = max(progress.sse, 0.0) / weights.freedom, progress.streak == 0
        far = progress.sweeps == 0 or progress.gain > _EARLY * progress.sse
        early = far and progress.sweeps < _EARLY_SWEEPS
        weight, change, agreement = momentum(progress.streak), 0.0, 0.0
        for mode in range(modes.size):
            if modes[mode].rank > 0:
                moved, along = _update_mode(
                    x, work, core, weights, previous, mode, variance, weight, early
                )
                change, agreement = change + moved, agreement + along
        gain, fitted = _update_core(x, work, core, weights, variance, change)
        sse = total - fitted
        # The core also gains by undoing what the prior did to it, which is no progress.
        change += min(gain, abs(sse - progress.sse))
        fast = plain and change < _SLOW * progress.gain
        left = change * _FORECAST_MARGIN * change / progress.gain if fast else change
        quiet = left <= progress.tolerance * sse + ROUNDING * total
        progress.quiet = progress.quiet + 1 if quiet else 0
        slow = not fast and progress.sweeps > 1
        # The prior can raise the SSE, but then the moves get smaller.
        helped = agreement > 0.0 and (sse < progress.sse or change < progress.gain)
        progress.streak = next_streak(progress.streak, slow and helped)
        progress.sse, progress.gain = sse, change
        progress.sweeps += 1
        if progress.quiet >= (1 if fast else 2):
            return True
        if known.size and sse >= progress.known_sse and distance(work, known) < JOINED:
            progress.joined = 1
            return True
    return False


@kernel
def finish_weighted(work: Workspace, core: Vector) -> None:
    """Put the factors and the core in principal-axes form."""
    for mode in range(work.modes.size):
        if work.modes[mode].rank > 0:
            assign(core, to_principal_axes(core, work.modes, work.factors, mode))
    work.held[0] = NO_ANCHOR
