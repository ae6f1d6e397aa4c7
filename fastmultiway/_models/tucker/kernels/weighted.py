"""Tucker fits with gaps or cell weights, by solving each row on its own cells.

Row i of a mode solves ``(H W_i Hᵀ + p_i·I) a = H W_i x_i``, where H is the core times the other
factors. The core is then least squares. See "Gaps and weights" in docs/methods.md.

The tensor that these kernels read is the data times the weights.
"""

from ...._compiler.arrays import (
    Matrix,
    Vector,
    assign,
    copy,
    fill,
    flat,
    new_vector,
    transpose,
)
from ...._compiler.decorators import kernel, routine
from ...._kernels.linalg import add_scaled, dot, orthonormalize, outside, scale
from ...._kernels.matmul import cross, matmul
from ...._kernels.momentum import momentum, next_streak
from ...._kernels.products import Tensor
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
from .curvature import Weights, curvature_along, row_grams, weigh_fibres

_SLOW = 0.2  # A sweep that changes more than this share of the last one gets momentum.
_FORECAST_MARGIN = 4.0  # While changes fall fast, the next is at most this times their trend.
_EARLY = 1e-4  # A fit that moves by more than this share of its SSE is far from its end.
_EARLY_SWEEPS = 12  # After these it counts as near, or it could go to and fro between the two.
# With no objective to check it, momentum can cycle for ever. So it rests in every other spell.
_SPELL = 250
_CORE_STEPS = 30
_CORE_GAIN = 0.1  # Steps on the core stop at this share of what the sweep has gained.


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
    return RowProblems(row_grams(core, x, work, weights, mode), rhs, priors, diagonal)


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
    step, velocity = outside(a, factor), outside(a, old)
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
    if mode == weights.inner:
        weigh_fibres(x, work, weights)
    return change, agreement


@routine
def _update_core(
    x: Tensor, work: Workspace, core: Vector, weights: Weights, variance: float, gained: float
) -> tuple[float, float]:
    """Conjugate gradients on the core. Return their gain, and the total less the SSE."""
    rhs, ridge = flat(copy(project(x, work, ALL_MODES))), variance * weights.core_prior
    slope = curvature_along(core, x, work, weights)
    for c in range(core.size):
        slope[c] = rhs[c] - slope[c] - ridge * core[c]
    direction, size, total_gain = new_vector(core.size), dot(slope, slope), 0.0
    assign(direction, slope)
    for _ in range(_CORE_STEPS):
        image = curvature_along(direction, x, work, weights)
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
        weigh_fibres(x, work, weights)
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
        resting = progress.sweeps // _SPELL % 2 == 1
        progress.streak = next_streak(progress.streak, slow and helped and not resting)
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
