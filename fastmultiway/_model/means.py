"""The means of centred data with gaps, which are fitted with the model.

The mean of a fibre's observed cells is biased by who was observed, and a fibre with no observed
cell has none. See "Means" in docs/methods.md.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import numpy as np

from .._algebra.subspaces import Effort
from .._algebra.tensors import project_on
from .._algebra.workspace import Factors, Solution
from .._data.checks import Array
from .._data.observed import Observed
from .._data.preprocessing import other_modes, weighted_mean
from .._kernels.momentum import momentum, next_streak
from .._kernels.subspaces import ROUNDING

_MAX_ROUNDS = 200
_INNER_SHARE = (
    0.05  # Between updates of the means, the model converges to this share of their gain.
)
_SLOW = 0.3  # An update that gains more than this share of the last one gets momentum.
_MAIN_EFFECTS = 1e-2  # The size of main effects against that of the loadings' term, beforehand.


def biased_modes(data: Observed) -> tuple[int, ...]:
    """The centred modes along which the weights vary. Means of scaled slices are left alone."""
    steps, weights = data.preprocessing, data.weights
    if weights is None or steps.smoothed:
        return ()
    return tuple(m for m in steps.center if weights.shape[m] > 1 and m not in steps.scale)


def mean_shift(values: Array, model: Array, weights: Array, rows: Array, mode: int) -> Array:
    """What to add to the means across a mode: the residual's mean, and the model's own.

    ``rows`` weighs the mode's rows for the second, which centres the model.
    """
    own = weighted_mean(
        model, rows.reshape([-1 if m == mode else 1 for m in range(model.ndim)]), (mode,)
    )
    shift = weighted_mean(values, weights, (mode,)) - weighted_mean(model, weights, (mode,)) + own
    return shift * weights.any(mode, keepdims=True)


def shifted(data: Observed, shifts: dict[int, Array]) -> Observed:
    """The data with these added to their means, in preprocessed units."""
    steps = data.preprocessing
    pairs = zip(steps.center, steps.means, strict=True)
    means = tuple(mean + shifts[m] * steps.unit if m in shifts else mean for m, mean in pairs)
    data = data._replace(preprocessing=dataclasses.replace(steps, means=means))
    return data.with_values(functools.reduce(np.subtract, shifts.values(), data.values))


def _row_weights(data: Observed, mode: int) -> Array:
    given = data.row_weights
    rows = (
        np.array(given.values) if given and given.mode == mode else np.ones(data.labels.shape[mode])
    )
    if data.unobserved:
        rows[data.unobserved[mode]] = 0.0
    return rows


def fit_means(
    fit: Callable[[Observed, Effort, Solution], Solution],
    data: Observed,
    solution: Solution,
    effort: Effort,
    modes: Sequence[int],
) -> tuple[Observed, Solution]:
    """Update the means across these modes and the model in turn, from a rough solution."""
    weights, n_iter, last, streak = data.all_weights, solution.n_iter, np.inf, 0
    rows = {mode: _row_weights(data, mode) for mode in modes}
    mass = {mode: weights.sum(mode, keepdims=True) for mode in modes}
    moves = dict.fromkeys(modes, np.zeros(()))
    for _ in range(_MAX_ROUNDS):
        model, gain, agreement, steps = solution.cells(), 0.0, 0.0, {}
        for mode in modes:
            rest = functools.reduce(np.subtract, steps.values(), data.values)
            steps[mode] = mean_shift(rest, model, weights, rows[mode], mode)
            gain += float((mass[mode] * np.square(steps[mode])).sum())
            agreement += float((mass[mode] * steps[mode] * moves[mode]).sum())
        streak = next_streak(streak, gain > _SLOW * last and agreement > 0.0)
        moves = {mode: steps[mode] + momentum(streak) * moves[mode] for mode in modes}
        data, last = shifted(data, moves), gain
        floor = effort.tol * solution.sse + ROUNDING * data.total
        tol = (
            effort.tol
            if gain <= floor
            else max(effort.tol, _INNER_SHARE * gain / max(solution.sse, gain))
        )
        solution = fit(data, effort._replace(n_starts=1, tol=tol), solution)
        n_iter += solution.n_iter
        if gain <= floor or n_iter >= effort.max_iter:
            break
    return data, solution._replace(converged=solution.converged and gain <= floor, n_iter=n_iter)


def _predict_means(means: Array, seen: Array, factors: Factors) -> Array:
    """Regress the seen means on a model with these loadings, and on main effects."""
    from scipy.sparse.linalg import LinearOperator, lsqr

    bases = [
        np.ones((size, 1)) / size**0.5
        if factor is None or size == 1
        else np.linalg.qr(np.column_stack([np.ones(size), factor]))[0]
        for factor, size in zip(factors, means.shape, strict=True)
    ]
    modes, shape = range(means.ndim), [basis.shape[1] for basis in bases]
    ends = np.cumsum([np.prod(shape), *means.shape])
    sizes = [_MAIN_EFFECTS * (size / means.size) ** 0.5 for size in means.shape]

    def predict(terms: Array) -> Array:
        core, *effects = np.split(terms, ends[:-1])
        cells = project_on(core.reshape(shape), [basis.T for basis in bases])
        for mode, effect in enumerate(effects):
            cells += sizes[mode] * np.expand_dims(effect, other_modes(mode, means.ndim))
        return cells

    def gather(values: Array) -> Array:
        cells = np.zeros(means.shape)
        cells[seen] = values
        effects = [sizes[m] * cells.sum(other_modes(m, means.ndim)) for m in modes]
        return np.concatenate([project_on(cells, bases).ravel(), *effects])

    design = LinearOperator((seen.sum(), ends[-1]), lambda t: predict(t)[seen], gather, dtype=float)
    level = means[seen].mean()
    size = np.abs(means[seen] - level).max() or 1.0
    terms = lsqr(design, (means[seen] - level) / size, 0.1 * _MAIN_EFFECTS, 1e-10, 1e-10)[0]
    return level + size * predict(terms)


def with_unobserved_means(data: Observed, factors: Factors) -> Observed:
    """Give each fibre that has no observed cell a mean, from the other modes' loadings."""
    steps = data.preprocessing
    if not data.n_missing or not steps.center or data.weights is None:
        return data
    loadings, filled = list(factors), []  # In the data's own units, as the means are.
    for mode, scales in zip(steps.scale, steps.scales, strict=True):
        if (factor := factors[mode]) is not None:
            loadings[mode] = factor * scales.reshape(-1, 1)
    for mode, means in zip(steps.center, steps.means, strict=True):
        seen = np.broadcast_to(data.weights.any(mode, keepdims=True), means.shape)
        known = seen.all() or (steps.smoothed and mode == steps.samples)
        filled.append(
            means if known else np.where(seen, means, _predict_means(means, seen, loadings))
        )
    return data._replace(preprocessing=dataclasses.replace(steps, means=tuple(filled)))
