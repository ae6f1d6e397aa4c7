"""The stages of a sparse Tucker fit: finding its zeros, and refitting with them held.

See "Sparse components" in docs/methods.md.
"""

from typing import NamedTuple

from ...._compiler.arrays import ConstVector, Matrix, Vector, assign, fill, flat, new_vector
from ...._compiler.decorators import kernel, routine
from ...._kernels.columns import largest_cosine
from ...._kernels.coordinate_descent import HOLD_ZEROS
from ...._kernels.linalg import weigh_rows
from ...._kernels.projection import NO_ANCHOR, factor_of
from ...._kernels.selection import CONCAVITIES
from .sparse import (
    CONVERGED,
    CYCLING,
    RUNNING,
    Fit,
    converge,
    is_oblique,
    settle,
    start_sparse,
    weights_of,
)

_UNDONE = -1  # As a status: the stage went wrong, and the model is as it was before.
_TIGHTER = 0.01  # Zeros come and go on smaller changes than show in the SSE.
_PASSING = 1e-4  # The tolerance of a stage that only starts the next.
# Released loadings leave the rotation almost free, so it can drift for ever. It is then held.
_CONCAVE_SWEEPS = 200
_RAISED = 0.15  # A raised threshold, as a share of the weakest component's typical loading.
_LOWERING, _LOWERINGS = 0.2, 5  # It comes down by this factor, in at most these steps.
_CHANCE = 1.6  # Twice the share of normal loadings below a threshold, per SD of it.
_REFIT_SWEEPS = (10, 40, 300)  # The refit is checked for merging columns after each.
_ALIKE = 0.7  # Two columns are merging if their cosine rises above this,
_MERGING = 0.1  # or by this much where it was above already,
_SAME = 0.99  # or in any case above this.


class Goal(NamedTuple):
    """What the caller asks of a fit."""

    tol: float
    max_iter: int
    refit: bool


@routine
def _snapshot(fit: Fit) -> Vector:
    saved = new_vector(fit.model.cells.size)
    assign(saved, fit.model.cells)
    return saved


@routine
def _restore(fit: Fit, saved: Vector) -> None:
    _, work, model, terms, state = fit
    assign(model.cells, saved)
    for mode in range(work.modes.size):
        basis = weigh_rows(factor_of(model.bases, work.modes, mode), weights_of(terms, state, mode))
        assign(flat(factor_of(work.factors, work.modes, mode)), flat(basis))
    work.held[0] = NO_ANCHOR


@routine
def _ceilings(fit: Fit) -> Vector:
    """For each factor, the cosine beyond which its columns would be merging."""
    ceilings = new_vector(fit.work.modes.size)
    for mode in range(ceilings.size):
        cosine = largest_cosine(factor_of(fit.model.loadings, fit.work.modes, mode))
        ceilings[mode] = min(cosine + _MERGING, _SAME) if cosine > _ALIKE else _ALIKE
    return ceilings


@routine
def _is_merging(fit: Fit, ceilings: Vector) -> bool:
    for mode in range(ceilings.size):
        a = factor_of(fit.model.loadings, fit.work.modes, mode)
        if is_oblique(fit.terms, mode) and largest_cosine(a) > ceilings[mode]:
            return True
    return False


@routine
def _is_concave(fit: Fit, mode: int) -> bool:
    return is_oblique(fit.terms, mode) and fit.terms.rules[mode].concavity > 0.0


@routine
def _set_concavity(fit: Fit, concavity: float) -> None:
    for mode in range(fit.work.modes.size):
        if _is_concave(fit, mode):
            fit.terms.rules[mode].concavity = concavity


@routine
def _release(fit: Fit, tolerance: float, max_sweeps: int) -> int:
    """Converge at each concavity in turn, and at the last to this tolerance."""
    _set_concavity(fit, CONCAVITIES[0])
    status = converge(fit, _PASSING, max_sweeps, False)
    ceilings = _ceilings(fit)
    for concavity in CONCAVITIES[1:]:
        _set_concavity(fit, concavity)
        before, last = _snapshot(fit), concavity == CONCAVITIES[-1]
        status = converge(fit, tolerance if last else _PASSING, max_sweeps, False)
        # Released loadings can drift into twins at no cost. H then stays where it was.
        if _is_merging(fit, ceilings):
            _restore(fit, before)
            status = CONVERGED
            break
    _set_concavity(fit, CONCAVITIES[-1])
    return status


@routine
def _has_more_zeros_than_chance(a: Matrix, threshold: float, weakest: float) -> bool:
    """Whether the rows in use have more zeros than a rotation and the threshold would give."""
    rank, rows, used = a.shape[1], 0, 0
    for i in range(len(a)):
        own = 0
        for r in range(rank):
            own += 1 if a[i, r] != 0.0 else 0
        rows, used = rows + min(own, 1), used + own
    chance = _CHANCE * rows * rank * threshold / max(weakest, threshold)
    return rows * rank - used > rank * rank + chance


@routine
def _from_above(
    fit: Fit, own: ConstVector, weakest: Vector, tolerance: float, max_sweeps: int
) -> int:
    """Where noise is slight, start from higher thresholds, and lower them step by step to ``own``.

    A threshold far below varimax's error never moves the rotation. This is undone unless it finds
    more zeros than any rotation can make.
    """
    modes, levels, worthwhile = fit.work.modes, new_vector(own.size), False
    for m in range(own.size):
        levels[m] = _RAISED * weakest[m] if _is_concave(fit, m) else 0.0
        worthwhile |= levels[m] > 2.0 * own[m]
    if not worthwhile:
        return _UNDONE
    start, status = _snapshot(fit), RUNNING
    for step in range(_LOWERINGS + 1):
        raised = False
        for m in range(own.size):
            level = levels[m] * _LOWERING**step if step < _LOWERINGS else 0.0
            fill(fit.model.thresholds[m], max(own[m], level))
            raised |= level > own[m]
        if step == 0:
            status = _release(fit, _PASSING, max_sweeps)
        else:
            status = converge(fit, _PASSING**2 if raised else tolerance, max_sweeps, False)
        if not raised:
            break
    for m in range(own.size):
        a = factor_of(fit.model.loadings, modes, m)
        if _is_concave(fit, m) and _has_more_zeros_than_chance(a, own[m], weakest[m]):
            return status
    _restore(fit, start)
    return _UNDONE


@routine
def _select(fit: Fit, own: ConstVector, weakest: Vector, goal: Goal) -> int:
    """Find the zeros, under each mode's ``own`` threshold."""
    tolerance, concave = _TIGHTER * goal.tol, False
    for mode in range(own.size):
        concave |= _is_concave(fit, mode)
    if not concave:
        return converge(fit, tolerance, goal.max_iter, False)
    max_sweeps = min(goal.max_iter, _CONCAVE_SWEEPS)
    status = _from_above(fit, own, weakest, tolerance, max_sweeps)
    if status == _UNDONE:
        status = _release(fit, tolerance, max_sweeps)
    return CYCLING if status == RUNNING and max_sweeps < goal.max_iter else status


@routine
def _refit(fit: Fit, goal: Goal) -> int:
    """Least squares with the zeros held.

    That has no minimiser when two columns can gain by merging while the core grows. It is then
    undone.
    """
    tolerance, rules, oblique = _TIGHTER * goal.tol, fit.terms.rules, False
    fill(flat(fit.model.thresholds), 0.0)
    for mode in range(rules.size):
        rule = rules[mode]
        rule.l2, rule.concavity, rule.keeps_rows, rule.count = 0.0, 0.0, 0, HOLD_ZEROS
        oblique |= is_oblique(fit.terms, mode)
    if not oblique:
        return converge(fit, tolerance, goal.max_iter, False)
    selected, ceilings = _snapshot(fit), _ceilings(fit)
    for sweeps in _REFIT_SWEEPS:
        status = converge(fit, tolerance, min(goal.max_iter, sweeps), False)
        if _is_merging(fit, ceilings):
            break
        if status == CONVERGED or sweeps >= goal.max_iter:
            return status
    _restore(fit, selected)
    return _UNDONE


@kernel
def run_stages(
    fit: Fit, thresholds: ConstVector, goal: Goal, start: Vector, records: Matrix
) -> tuple[bool, bool]:
    """Go from a dense fit's factors in the bases to a sparse fit, and change the rules on the way.

    ``start`` gets the loadings before the penalty. ``records`` has two lines, of length 0 unless
    they are wanted, for what `settle` leaves after the selection and after the refit. Returns
    whether the fit converged, and whether its supports cycled.
    """
    own, unsettled = new_vector(thresholds.size), False
    for mode in range(own.size):
        own[mode], rule = thresholds[mode] * fit.state.unit, fit.terms.rules[mode]
        fill(fit.model.thresholds[mode], own[mode])
        # Counts and concave penalties may never settle. Their rules then give the zeros.
        unsettled |= rule.count != 0 or rule.concavity != 0.0
    weakest = start_sparse(fit)
    assign(start, fit.model.loadings)
    selected = _select(fit, own, weakest, goal)
    settle(fit, records[0])
    cycling = selected == CYCLING and not (unsettled and goal.refit)
    refitted = _refit(fit, goal) if goal.refit else _UNDONE
    if goal.refit and (records.size > 0 or refitted == _UNDONE):
        settle(fit, records[1])
    if refitted == _UNDONE:
        refitted = converge(fit, _TIGHTER * goal.tol, goal.max_iter, True)
    return selected != RUNNING and not cycling and refitted == CONVERGED, cycling
