"""The means of centred data with gaps, which are fitted with the model.

The mean of a fibre's observed cells is biased by who was observed, and a fibre with no observed
cell has none. See "Means" in docs/methods.md.
"""

import dataclasses
import itertools
from collections.abc import Sequence
from functools import partial

import numpy as np

from .._algebra.subspaces import Effort
from .._algebra.tensors import contracted, expand, project_on, view_from, without
from .._algebra.workspace import Factors, Solution
from .._data.checks import Array
from .._data.observed import Observed, RowWeights
from .._data.pending import is_large
from .._data.preprocessing import other_modes, reciprocal, weighted_mean
from .._kernels.gaps import shift_observed
from .._kernels.momentum import momentum, next_streak
from .._kernels.subspaces import ROUNDING
from .._runtime.tasks import share
from .._runtime.threads import team_size
from .protocol import Model

_MAX_ROUNDS = 200
_INNER_SHARE = 0.05  # Between updates, the model converges to this share of the means' gain.
_SLOW = 0.3  # An update that gains more than this share of the last one gets momentum.
_MAIN_EFFECTS = 1e-2  # The size of main effects against that of the loadings' term, beforehand.


def biased_modes(data: Observed) -> tuple[int, ...]:
    """The centred modes along which the weights vary. Means of scaled slices are left alone."""
    steps, weights = data.preprocessing, data.weights
    if weights is None:
        return ()
    if steps.smoothed:  # Beside such curves, any other means stay those of the observed cells.
        return steps.center[:1] * (steps.samples not in steps.scale)
    return tuple(m for m in steps.center if weights.shape[m] > 1 and m not in steps.scale)


def _row_weights(data: Observed, mode: int) -> Array:
    given = data.row_weights
    rows = (
        np.array(given.values) if given and given.mode == mode else np.ones(data.labels.shape[mode])
    )
    if data.unobserved:
        rows[data.unobserved[mode]] = 0.0
    return rows


class _Means:
    """Shifts of the means, in preprocessed units. Only `shifted` reads the cells again."""

    def __init__(self, data: Observed, modes: Sequence[int], parallel: bool) -> None:
        self.n_parts = team_size() if parallel and is_large(data.cells) else 1
        self.data, self.weights, shape = data, data.all_weights, data.labels.shape
        self.mass = {mode: self.weights.sum(mode, keepdims=True) for mode in modes}
        self.levels = {mode: weighted_mean(data.values, self.weights, (mode,)) for mode in modes}
        self.biases = {}  # What each cell counts for in its fibre's mean, beyond its row's share.
        for mode, mass in self.mass.items():
            rows = RowWeights(mode, _row_weights(data, mode)).spread(len(shape))
            self.biases[mode] = self.weights * reciprocal(mass) - rows / rows.sum() * (mass > 0.0)
        self.seen = np.broadcast_to(self.weights > 0.0, shape).flatten()
        self.cells = np.empty(shape)

    def level(self, mode: int, *shifts: dict[int, Array]) -> Array:
        """The mean across a mode of the data less these shifts."""
        level = self.levels[mode]
        for m, shift in (item for part in shifts for item in part.items()):
            level = level - (shift if m == mode else weighted_mean(shift, self.weights, (mode,)))
        return level

    def bias(self, mode: int, solution: Solution) -> Array:
        """The model's mean over the observed cells, less its mean over all the mode's rows."""
        factor, shares = solution.factors[mode], self.biases[mode]
        shares = shares if factor is None else contracted(shares, factor, mode)
        rest, every = expand(solution.core, without(solution.factors, mode)), range(shares.ndim)
        bias = np.einsum(rest, every, shares, every, other_modes(mode, shares.ndim))
        return bias.reshape(self.levels[mode].shape)

    def shifted(self, shifts: dict[int, Array]) -> Observed:
        """The data with these added to their means. Each call overwrites the last one's cells."""
        data, steps = self.data, self.data.preprocessing
        done: dict[int, Array] = {}
        source, cells, total = data.values.ravel(), self.cells.reshape(-1), data.total
        for mode, shift in shifts.items():
            view = view_from(self.cells.shape, mode)
            ends = [k * view[0] * view[1] // self.n_parts for k in range(self.n_parts + 1)]
            run = partial(shift_observed, source, self.seen, view, shift.ravel(), cells)
            share(run, list(itertools.pairwise(ends)), self.n_parts > 1)
            total += float((self.mass[mode] * shift * (shift - 2.0 * self.level(mode, done))).sum())
            source, done[mode] = cells, shift
        pairs = zip(steps.center, steps.means, strict=True)
        means = tuple(mean + shifts[m] * steps.unit if m in shifts else mean for m, mean in pairs)
        steps = dataclasses.replace(steps, means=means)
        return data._replace(values=self.cells, total=total, preprocessing=steps)


def fit_means(
    model: Model,
    data: Observed,
    solution: Solution,
    effort: Effort,
    modes: Sequence[int],
    parallel: bool,
) -> tuple[Observed, Solution]:
    """Update the means across these modes and the model in turn, from a rough solution."""
    means, n_iter, last, streak = _Means(data, modes, parallel), solution.n_iter, np.inf, 0
    moves, mass = dict.fromkeys(modes, np.zeros(())), means.mass
    shifts: dict[int, Array] = {}
    for _ in range(_MAX_ROUNDS):
        gain = agreement = 0.0
        steps: dict[int, Array] = {}
        for mode in modes:
            steps[mode] = means.level(mode, shifts, steps) - means.bias(mode, solution)
            gain += float((mass[mode] * np.square(steps[mode])).sum())
            agreement += float((mass[mode] * steps[mode] * moves[mode]).sum())
        streak = next_streak(streak, gain > _SLOW * last and agreement > 0.0)
        moves = {mode: steps[mode] + momentum(streak) * moves[mode] for mode in modes}
        shifts = {mode: shifts.get(mode, 0.0) + moves[mode] for mode in modes}
        data, last = means.shifted(shifts), gain
        floor = effort.tol * solution.sse + ROUNDING * data.total
        tol = (
            effort.tol
            if gain <= floor
            else max(effort.tol, _INNER_SHARE * gain / max(solution.sse, gain))
        )
        solution = model.fit(data, effort._replace(n_starts=1, tol=tol), solution, parallel)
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
