"""Driving the sparse kernels, and turning their state into a model."""

import math
from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np

from ..._algebra.ranks import Ranks
from ..._algebra.subspaces import Effort
from ..._algebra.tensors import contracted, row_squares, rows_along, without
from ..._algebra.workspace import Fitter, Solution
from ..._data.checks import NOTHING, Array
from ..._data.observed import Observed
from ..._kernels.columns import largest_cosine
from ..._kernels.coordinate_descent import HOLD_ZEROS
from ..._kernels.linalg import column_signs, pseudo_inverse
from ..._kernels.selection import CONCAVITIES, RULE
from ..._model.protocol import ModePenalty, SparseSolution
from ..._model.rules import RowRule, Scorer, floors_under
from ..._runtime.tasks import slices
from .kernels.sparse import (
    CONVERGED,
    CYCLING,
    RUNNING,
    SWEEPS,
    Model,
    Terms,
    advance_sparse,
    settle,
    start_sparse,
)

TIGHTER = 0.01  # Zeros come and go on smaller changes than show in the SSE.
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


class SparseFitter(Fitter):
    """One penalised fit to complete data."""

    def __init__(
        self, data: Observed, ranks: Ranks, penalties: Sequence[ModePenalty | None], parallel: bool
    ) -> None:
        cells = data.cells if data.cells.flags.c_contiguous else data.canonical().cells
        super().__init__(cells, ranks, parallel)
        self.penalties, self.unit = penalties, 1.0 / math.sqrt(data.total)
        count, n_loadings = len(ranks), self.plan.n_loadings
        core_size = math.prod(self.plan.core_shape)
        self.model = Model(
            np.zeros(n_loadings), np.zeros(n_loadings), np.zeros((count, core_size)),
            np.zeros((count, max(ranks))),
        )  # fmt: skip
        weighted, weights = data.row_weights or (0, NOTHING)
        self.terms = Terms(
            np.array([penalty is not None for penalty in penalties], np.int64),
            np.zeros(count, RULE), np.ones((count, max(cells.shape))), weights,
        )  # fmt: skip
        self.oblique = [m for m, p in enumerate(penalties) if p and not p.whole_rows]
        for mode, penalty in enumerate(penalties):
            if penalty is not None:
                self.terms.rules[mode] = penalty.rule(False, parallel * cells.shape[mode])
                self.terms.scales[mode, : penalty.scales.size] = penalty.scales
                self.model.thresholds[mode] = penalty.threshold * self.unit
        self.state = np.array([(self.unit, weighted, 0, 0.0, 0.0, 0)], SWEEPS)[0]
        # An inner loop is cut off at about this cost.
        inner = 2e3 * n_loadings * core_size**0.5 if self.oblique else 0.0
        self.sweep_cost, self.n_iter = self.plan.sweep_cost + inner, 0
        self.varimax: list[Array | None] = []
        self.arguments = self.x, self.work, self.model, self.terms, self.state

    def _run(self, tolerance: float, max_iter: int, frozen: bool = False) -> int:
        status = RUNNING
        for part in slices(max_iter, self.sweep_cost):
            status = advance_sparse(*self.arguments, frozen, tolerance, (part.start, part.stop))
            if status != RUNNING:
                break
        self.n_iter += int(self.state["sweeps"])
        return status

    def _select(self, dense: Solution, effort: Effort) -> int:
        self.model.bases[:] = np.concatenate([f.ravel() for f in dense.factors if f is not None])
        start_sparse(*self.arguments)
        self.varimax = self.split(self.model.loadings.copy())
        concave = [m for m in self.oblique if self.terms.rules[m]["concavity"]]
        if not concave:
            return self._run(TIGHTER * effort.tol, effort.max_iter)
        brief = effort._replace(max_iter=min(effort.max_iter, _CONCAVE_SWEEPS))
        if (status := self._from_above(dense, concave, brief)) is None:
            status = self._release(concave, brief, TIGHTER * effort.tol)
        return CYCLING if status == RUNNING and brief != effort else status

    def _from_above(self, dense: Solution, concave: list[int], effort: Effort) -> int | None:
        """Where noise is slight, start from higher thresholds, and lower them step by step.

        A threshold far below varimax's error never moves the rotation. The state goes back, and
        None is returned, unless this finds more zeros than any rotation can make.
        """
        thresholds, weakest = self.model.thresholds, np.zeros((len(self.ranks), 1))
        for m in concave:
            slices = row_squares(dense.core, m)
            weakest[m] = math.sqrt(slices.min() / self.cells.shape[m]) * self.unit
        own, raised = thresholds.copy(), _RAISED * weakest
        if (raised <= 2.0 * own).all():
            return None
        start = self._snapshot()
        thresholds[:] = np.maximum(own, raised)
        status = self._release(concave, effort, _PASSING)
        for step in range(_LOWERINGS, 0, -1):
            thresholds[:] = np.maximum(own, thresholds * _LOWERING * (step > 1))
            last = np.array_equal(thresholds, own)
            status = self._run(TIGHTER * effort.tol if last else _PASSING**2, effort.max_iter)
            if last:
                break
        loadings = self.split(self.model.loadings)
        for m in concave:
            a = cast(Array, loadings[m])
            rows, rank = np.count_nonzero(a.any(1)), a.shape[1]
            chance = _CHANCE * rows * rank * own[m, 0] / max(weakest[m, 0], own[m, 0])
            if rows * rank - np.count_nonzero(a) > rank * rank + chance:
                return status
        self._restore(start)
        return None

    def _release(self, concave: list[int], effort: Effort, tolerance: float) -> int:
        """Converge at each concavity in turn, and at the last to this tolerance."""
        concavity = self.terms.rules["concavity"]
        concavity[concave] = CONCAVITIES[0]
        status = self._run(_PASSING, effort.max_iter)
        ceiling = self._ceiling()
        for value in CONCAVITIES[1:]:
            # Released loadings can drift into twins at no cost. H then stays where it was.
            concavity[concave], before = value, self._snapshot()
            last = value == CONCAVITIES[-1]
            status = self._run(tolerance if last else _PASSING, effort.max_iter)
            if (self._largest_cosines() > ceiling).any():
                self._restore(before)
                status = CONVERGED
                break
        concavity[concave] = CONCAVITIES[-1]
        return status

    def _snapshot(self) -> list[Array]:
        return [np.array(part) for part in (*self.model, self.work.factors)]

    def _restore(self, snapshot: list[Array]) -> None:
        for part, saved in zip(self.model, snapshot, strict=False):
            part[:] = saved
        self.set_factors(snapshot[-1])

    def _ceiling(self) -> Array:
        """For each oblique factor, the cosine beyond which its columns would be merging."""
        cosines = self._largest_cosines()
        return np.where(cosines > _ALIKE, np.minimum(cosines + _MERGING, _SAME), _ALIKE)

    def _matrices(self) -> Iterator[tuple[int, Array]]:
        """Each reduced mode, with its loadings in the data's units."""
        loadings = enumerate(self.split(self.model.loadings / self.unit))
        return ((mode, a) for mode, a in loadings if a is not None)

    def _largest_cosines(self) -> Array:
        """For each oblique factor, that between two of its columns."""
        loadings = self.split(self.model.loadings)
        return np.array([largest_cosine(cast(Array, loadings[mode])) for mode in self.oblique])

    def _refit(self, effort: Effort) -> bool | None:
        """Least squares with the zeros held. Return whether it converged.

        That has no minimiser when two columns can gain by merging while the core grows. Then
        the state goes back to the selection's, and None is returned.
        """
        rules = self.terms.rules
        rules["l2"] = rules["concavity"] = rules["keeps_rows"] = self.model.thresholds[:] = 0
        rules["count"] = HOLD_ZEROS
        if not self.oblique:
            return self._run(TIGHTER * effort.tol, effort.max_iter) == CONVERGED
        selected, ceiling = self._snapshot(), self._ceiling()
        for sweeps in _REFIT_SWEEPS:
            status = self._run(TIGHTER * effort.tol, min(effort.max_iter, sweeps))
            if (self._largest_cosines() > ceiling).any():
                break
            if status == CONVERGED or sweeps >= effort.max_iter:
                return status == CONVERGED
        self._restore(selected)
        return None

    def _settle(self, with_rules: bool) -> dict[int, RowRule]:
        """Put the penalised rows through their rules, and return those if asked."""
        bases, atoms = self.split(self.model.bases.copy()), self.model.atoms.copy()
        settle(*self.arguments)
        shape, rules = self.plan.core_shape, {}
        for m, a in self._matrices() if with_rules else ():
            if (penalty := self.penalties[m]) is not None:
                h = atoms[m].reshape(shape[m], *shape[:m], *shape[m + 1 :])
                rule = self.terms.rules[m]
                rules[m] = RowRule(
                    bases=tuple(without(bases, m)),
                    atoms=np.array(np.moveaxis(h, 0, m), order="C"),
                    thresholds=self.model.thresholds[m, : shape[m]] / self.unit,
                    floors=floors_under(a, penalty.whole_rows)
                    if rule["count"] > 0
                    else np.zeros(1),
                    l2=float(rule["l2"]),
                    whole_rows=penalty.whole_rows,
                    holds_zeros=bool(rule["count"] == HOLD_ZEROS),
                    concave=bool(rule["concavity"]),
                    keeps_rows=bool(rule["keeps_rows"]),
                )
        return rules

    def fit(self, dense: Solution, refit: bool, effort: Effort, whole: bool) -> SparseSolution:
        """Select, and refit if asked. Without ``whole``, only the factors' directions are given."""
        status, rules = self._select(dense, effort), self.terms.rules
        # Counts and concave penalties may never settle. Their rules then give the zeros.
        unsettled = bool(rules["count"].any() or rules["concavity"].any())
        stages = [self._settle(whole)]
        cycling = status == CYCLING and not (unsettled and refit)
        converged = status != RUNNING and not cycling
        refitted = self._refit(effort) if refit else None
        if refit and (whole or refitted is None):
            stages.append(self._settle(whole))
        if refitted is None:
            refitted = self._run(TIGHTER * effort.tol, effort.max_iter, frozen=True) == CONVERGED
        factors, core = self._principal_axes()
        solution = Solution(factors, core, math.nan, converged and refitted, self.n_iter)
        if whole:
            return self._conclude(solution, stages)._replace(cycling=cycling)
        loadings = self.split(self.model.loadings)
        factors = [loadings[m] if m in self.oblique else f for m, f in enumerate(factors)]
        return SparseSolution(solution._replace(factors=factors), (), cycling, self.varimax)

    def _principal_axes(self) -> tuple[list[Array | None], Array]:
        """The model in bases that are orthonormal under the weights."""
        factors, core, _ = self.principal_axes()
        weighted, weights = int(self.state["weighted"]), self.terms.weights
        if weights.size:
            factors[weighted] = cast(Array, factors[weighted]) / weights[:, None]
        return factors, core

    def _conclude(self, solution: Solution, stages: list[dict[int, RowRule]]) -> SparseSolution:
        """Drop empty components, and give the model its unit-length columns."""
        factors, core, energy = list(solution.factors), solution.core, np.square(solution.core)
        scorers: list[Scorer | None] = [None] * len(factors)
        for m, a in self._matrices():
            axes, sizes = cast(Array, factors[m]), rows_along(energy, m).sum(1)
            weighted = m == self.state["weighted"] and self.terms.weights.size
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
