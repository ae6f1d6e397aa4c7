"""Driving the sparse kernels, and turning their state into a model."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, cast

import numpy as np

from ..._algebra.ranks import Ranks
from ..._algebra.subspaces import Effort
from ..._algebra.tensors import contracted, rows_along, without
from ..._algebra.workspace import Fitter, Plan, Solution
from ..._data.checks import NOTHING, Array
from ..._data.observed import Observed
from ..._kernels.linalg import column_signs, pseudo_inverse
from ..._kernels.selection import RULE
from ..._model.protocol import ModePenalty, SparseSolution
from ..._model.rules import RowRule, Scorer, floors_under
from ..._runtime.tasks import checkpoint, steps_per_slice
from .kernels.sparse import SWEEPS, Fit, Model, Terms, model_in
from .kernels.stages import Goal, run_stages

Penalties = Sequence[ModePenalty | None]

_INNER_COST = 2e3  # An inner loop is cut off at about this, times the loadings and the core's root.
_EMPTY = 1e-26  # Of the model's sum of squares. A smaller component is rounding error.
# Of the sum of squares that it carries. A column shrunk below this has no direction to trust.
_SHRUNK_AWAY = 1e-10
# Twin columns that carry this many times the model cancel out, and lose its digits. One must go.
_CANCELLING = 1e5


def _in_terms_of(loadings: Array, basis: Array) -> Array:
    """The matrix that takes a core's mode from an orthonormal basis to loadings that span it."""
    return pseudo_inverse(contracted(loadings, basis, 0)).T


def _unit_columns(loadings: Array, columns: Array) -> Array:
    """The matrix that picks these columns, scales them to length 1 and applies the sign rule."""
    picks = np.zeros((loadings.shape[1], len(columns)))
    lengths = np.linalg.norm(loadings, axis=0)
    picks[columns, np.arange(len(columns))] = column_signs(loadings)[columns] / lengths[columns]
    return picks


def _ordered_columns(
    loadings: Array, columns: Array, basis: Array, sizes: Array
) -> tuple[Array, Array]:
    """The matrices that take loadings to unit columns in falling order, and the core to those.

    ``sizes`` are the core's sums of squares along the orthonormal ``basis``.
    """
    to_loadings = _unit_columns(loadings, columns)
    change = _in_terms_of(contracted(loadings, to_loadings, 1), basis)
    carried = (np.square(change) * sizes[:, None]).sum(0)
    lengths = np.square(loadings[:, columns]).sum(0)
    excess = carried / np.minimum(lengths / _SHRUNK_AWAY, _CANCELLING * sizes.sum())
    if len(columns) > 1 and excess.max() > 1.0:
        return _ordered_columns(loadings, np.delete(columns, excess.argmax()), basis, sizes)
    order = np.argsort(-carried, kind="stable")
    return to_loadings[:, order], change[:, order]


def read_terms(
    penalties: Penalties, shape: Sequence[int], weights: Array, parallel: bool
) -> tuple[Terms, Array]:
    """The penalties as the kernels take them, and each mode's threshold."""
    count = len(shape)
    terms = Terms(
        np.zeros(count, np.int64), np.zeros(count, RULE), np.ones((count, max(shape))), weights
    )
    thresholds = np.zeros(count)
    for mode, penalty in enumerate(penalties):
        if penalty is not None:
            terms.penalised[mode], thresholds[mode] = 1, penalty.threshold
            terms.rules[mode] = penalty.rule(False, parallel * shape[mode])
            terms.scales[mode, : penalty.scales.size] = penalty.scales
    return terms, thresholds


def new_state(unit: float, weighted: int, plan: Plan, terms: Terms) -> Any:
    """A `SWEEPS` record."""
    oblique = bool((terms.penalised > terms.rules["whole_rows"]).any())
    inner = _INNER_COST * plan.n_loadings * math.prod(plan.core_shape) ** 0.5 * oblique
    spell = steps_per_slice(plan.sweep_cost + inner)
    return np.array([(unit, weighted, 0, id(checkpoint), spell)], SWEEPS)[0]


class SparseFitter(Fitter):
    """One penalised fit to complete data."""

    def __init__(self, data: Observed, ranks: Ranks, penalties: Penalties, parallel: bool) -> None:
        super().__init__(data.cells, ranks, parallel)
        self.penalties, self.unit = penalties, 1.0 / math.sqrt(data.total)
        self.weighted, weights = data.row_weights or (0, NOTHING)
        self.oblique = [m for m, p in enumerate(penalties) if p and not p.whole_rows]
        self.stored = slice(None, None, -1 if self.flipped else 1)  # The kernels' order of modes.
        self.terms, self.thresholds = read_terms(
            penalties[self.stored], self.cells.shape[self.stored], weights, parallel
        )
        weighted = range(len(ranks))[self.stored][self.weighted]
        self.state = new_state(self.unit, weighted, self.plan, self.terms)
        self.model = model_in(self.plan.modes, np.empty(0))

    def fit(self, dense: Solution, refit: bool, effort: Effort, whole: bool) -> SparseSolution:
        """Select, and refit if asked. Without ``whole``, only the factors' directions are given."""
        model, goal = self.model, Goal(effort.tol, effort.max_iter, refit)
        np.concatenate([f.ravel() for f in dense.factors if f is not None], out=model.bases)
        start, records = np.empty(model.bases.size), np.empty((2, model.cells.size * whole))
        fit = Fit(self.x, self.work, model, self.terms, self.state)
        converged, cycling = run_stages(fit, self.thresholds, goal, start, records)
        factors, core = self._principal_axes()
        solution = Solution(factors, core, math.nan, converged, int(self.state["sweeps"]))
        if whole:
            stages = [self._rules(records[k], refitting=k > 0) for k in range(1 + refit)]
            return self._conclude(solution, stages)._replace(cycling=cycling)
        loadings = self.split(model.loadings)
        factors = [loadings[m] if m in self.oblique else f for m, f in enumerate(factors)]
        return SparseSolution(solution._replace(factors=factors), (), cycling, self.split(start))

    def _matrices(self, model: Model) -> Iterator[tuple[int, Array]]:
        """Each reduced mode, with its loadings in the data's units."""
        loadings = enumerate(self.split(model.loadings))
        return ((mode, a / self.unit) for mode, a in loadings if a is not None)

    def _rules(self, record: Array, refitting: bool) -> dict[int, RowRule]:
        """What one stage put each penalised mode's rows through."""
        model, shape, rules = model_in(self.plan.modes, record), self.plan.core_shape, {}
        bases, selecting = self.split(model.bases.copy()), not refitting
        for m, a in self._matrices(model):
            if (penalty := self.penalties[m]) is not None:
                others = (*shape[:m], *shape[m + 1 :])
                h = model.atoms[self.stored][m].reshape(shape[m], *others[self.stored])
                h = h.transpose(0, *range(1, len(shape))[self.stored])
                counted = penalty.n_nonzero > 0 and selecting
                rules[m] = RowRule(
                    bases=tuple(without(bases, m)),
                    atoms=np.array(np.moveaxis(h, 0, m), order="C"),
                    thresholds=model.thresholds[self.stored][m, : shape[m]] / self.unit,
                    floors=floors_under(a, penalty.whole_rows) if counted else np.zeros(1),
                    l2=penalty.l2 * selecting,
                    whole_rows=penalty.whole_rows,
                    holds_zeros=refitting,
                    concave=penalty.concave and selecting,
                    keeps_rows=penalty.keeps_rows and selecting,
                )
        return rules

    def _principal_axes(self) -> tuple[list[Array | None], Array]:
        """The model in bases that are orthonormal under the weights."""
        factors, core, _ = self.principal_axes()
        if (weights := self.terms.weights).size:
            factors[self.weighted] = cast(Array, factors[self.weighted]) / weights[:, None]
        return factors, core

    def _conclude(self, solution: Solution, stages: list[dict[int, RowRule]]) -> SparseSolution:
        """Drop empty components, and give the model its unit-length columns."""
        factors, core, energy = list(solution.factors), solution.core, np.square(solution.core)
        scorers: list[Scorer | None] = [None] * len(factors)
        for m, a in self._matrices(self.model):
            axes, sizes = cast(Array, factors[m]), rows_along(energy, m).sum(1)
            weighted = m == self.weighted and self.terms.weights.size
            dual = axes * self.terms.weights[:, None] if weighted else axes
            if m in self.oblique:
                alive = cast(Array, self.split(self.model.bases)[m]).any(0) & sizes.any()
                to_loadings, change = _ordered_columns(a, np.flatnonzero(alive), dual, sizes)
                core = contracted(core, change, m)
                factors[m] = contracted(a, to_loadings, 1)
            else:
                count = int((sizes > _EMPTY * sizes.sum()).sum())
                factors[m], core = axes[:, :count].copy(), core.take(np.arange(count), m)
                to_loadings = _in_terms_of(a, np.ascontiguousarray(dual[:, :count])).T
            if m in stages[0]:
                scorers[m] = Scorer(tuple(rules[m] for rules in stages), to_loadings)
        return SparseSolution(solution._replace(factors=factors, core=core), tuple(scorers))
