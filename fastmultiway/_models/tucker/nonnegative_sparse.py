"""Penalised loadings in a Tucker model with non-negative parts."""

import math
from collections.abc import Sequence
from typing import cast

import numpy as np

from ..._algebra.splines import unpack
from ..._algebra.subspaces import Effort
from ..._algebra.tensors import rows_along, without
from ..._algebra.workspace import Solution
from ..._data.checks import Array
from ..._data.preprocessing import reciprocal
from ..._kernels.rotation import varimax
from ..._kernels.selection import CONCAVITIES, RULE, select_loadings
from ..._model.protocol import ModePenalty, SparseSolution
from ..._model.rules import RowRule, Scorer, floors_under
from ..._runtime.tasks import checkpoint
from .kernels.nonnegative import mode_problems, note_factors, set_factor, update_core, update_mode
from .nonnegative_fitter import NonnegativeFitter, extreme_columns

_PASSING_SWEEPS = 30  # Of the milder penalty that leads to a concave one.
_STILL_SWEEPS = 20  # Zeros that have stayed put for this many sweeps are settled.
_MOST_SWEEPS = 1000  # Zeros that still move after these are cycling.
_SETTLED = 1e-6  # The largest move of a unit-length column's loading.


class Selection:
    """One penalised fit to complete data, from the dense one."""

    def __init__(self, fitter: NonnegativeFitter, penalties: Sequence[ModePenalty | None]) -> None:
        self.fitter = fitter
        self.penalties = {mode: own for mode, own in enumerate(penalties) if own is not None}
        self.rules: dict[int, RowRule] = {}
        self.loadings: dict[int, Array] = {}  # What each rule last gave.

    def _standard(self, mode: int) -> tuple[Array, Array, Array]:
        """A mode's Gram matrix and right-hand sides for unit rows of H, and their lengths."""
        problems = mode_problems(self.fitter.problem, self.fitter.place(mode))
        gram, rhs, given = unpack(problems)[0], problems.rhs, self.fitter.data.row_weights
        if given is not None and given.mode == mode:  # A row's own weight changes nothing for it.
            gram, rhs = gram / given.values[0], rhs / given.values[:, None]
        lengths = np.sqrt(np.maximum(gram.diagonal(), 0.0))
        inverse = reciprocal(lengths)
        return gram * np.outer(inverse, inverse), rhs * inverse, lengths

    def _rule(self, mode: int, lengths: Array, thresholds: Array, holds_zeros: bool) -> RowRule:
        state, penalty = self.fitter.state(math.nan, False, 0), self.penalties[mode]
        spread = reciprocal(lengths).reshape(-1, *[1] * (state.core.ndim - 1 - mode))
        counted = penalty.n_nonzero > 0 and not holds_zeros
        return RowRule(
            bases=tuple(without(state.factors, mode)),
            atoms=state.core * spread,
            thresholds=thresholds,
            floors=floors_under(self.loadings[mode], False) if counted else np.zeros(1),
            l2=0.0 if holds_zeros else penalty.l2,
            whole_rows=False,
            holds_zeros=holds_zeros,
            concave=penalty.concave and not holds_zeros,
            keeps_rows=penalty.keeps_rows and not holds_zeros,
            nonnegative=mode in self.fitter.modes,
        )

    def _sweep(self, mild: bool = False, noting: bool = False) -> None:
        fitter = self.fitter
        for mode in fitter.reduced:
            if (penalty := self.penalties.get(mode)) is None:
                update_mode(fitter.problem, fitter.place(mode))
                continue
            gram, rhs, lengths = self._standard(mode)
            rule = np.array([penalty.rule(mode in fitter.modes)], RULE)[0]
            rule["concavity"] = min(rule["concavity"], CONCAVITIES[0 if mild else -1])
            thresholds = np.full(len(gram), penalty.threshold)
            found = cast(Array, fitter.split(fitter.cells.work.factors)[mode]) * lengths
            select_loadings(gram, rhs, penalty.scales, rule, thresholds, found)
            self.loadings[mode] = found
            if noting:
                self.rules[mode] = self._rule(mode, lengths, thresholds, False)
            set_factor(fitter.problem, fitter.place(mode), found * reciprocal(lengths))
        update_core(fitter.problem)

    def _select(self, max_iter: int, refit: bool, mild: bool = False) -> tuple[int, bool]:
        """Return the sweeps taken, and whether the fit settled."""
        factors, still = self.fitter.cells.work.factors, 0
        for count in range(1, max_iter + 1):
            checkpoint()
            before = factors.copy()
            self._sweep(mild)
            still = still + 1 if np.array_equal(factors == 0.0, before == 0.0) else 0
            if np.abs(factors - before).max() <= _SETTLED or (refit and still >= _STILL_SWEEPS):
                return count, True
        return max_iter, still >= _STILL_SWEEPS

    def _support(self) -> Array:
        support = np.ones(self.fitter.cells.plan.n_loadings)
        for mode, own in enumerate(self.fitter.split(support)):
            if own is not None and mode in self.loadings:
                own[:] = self.loadings[mode] != 0.0
        return support

    def _simplest(self, dense: Solution) -> list[Array | None]:
        """The dense factors, with each penalised one turned toward its sparsest form.

        Many factors fit equally well, and a penalty moves among them only slowly.
        """
        factors = list(dense.factors)
        for mode in self.penalties:
            basis = np.ascontiguousarray(np.linalg.qr(cast(Array, factors[mode]))[0])
            if mode in self.fitter.modes:
                factors[mode] = extreme_columns(basis)
            else:
                factors[mode] = basis @ varimax(basis, np.empty(0), basis[:0])
        return factors

    def fit(self, dense: Solution, refit: bool, effort: Effort) -> SparseSolution:
        """Select, and refit if asked. Components that vanish are dropped."""
        fitter, n_iter = self.fitter, 0
        start = self._simplest(dense)
        fitter.start_from(start, np.random.default_rng(effort.seed))
        update_core(fitter.problem)
        if any(penalty.concave for penalty in self.penalties.values()):
            n_iter += self._select(min(effort.max_iter, _PASSING_SWEEPS), True, mild=True)[0]
        taken, settled = self._select(min(effort.max_iter, _MOST_SWEEPS), refit)
        self._sweep(noting=True)
        cycling = not settled and not refit and effort.max_iter > _MOST_SWEEPS
        solution = self._finish(refit, settled, effort)
        solution = solution._replace(n_iter=n_iter + taken + solution.n_iter)
        return self._conclude(solution, refit)._replace(cycling=cycling, start=start)

    def refit_rows(self, dense: Solution, chosen: SparseSolution, effort: Effort) -> SparseSolution:
        """The fit to the rows that a model without constraints has chosen."""
        if not chosen.solution.core.size:
            return chosen
        self.fitter.start_from(dense.factors, np.random.default_rng(effort.seed))
        for mode in self.penalties:
            rows = cast(Array, chosen.solution.factors[mode]).any(1)
            self.loadings[mode] = np.outer(rows, np.ones(self.fitter.ranks[mode]))
            self.rules[mode] = cast(Scorer, chosen.scorers[mode]).stages[0]
        return self._conclude(self._finish(True, True, effort), True)

    def _finish(self, refit: bool, settled: bool, effort: Effort) -> Solution:
        """Least squares for the core and, in a refit, for the loadings that are not zero."""
        fitter = self.fitter
        # A column that the penalty emptied has kept its old direction, which must not count.
        fitter.cells.work.factors[:] *= (support := self._support())
        note_factors(fitter.problem)
        if not refit:
            return fitter.state(update_core(fitter.problem), settled, 0)
        fitter.problem = fitter.problem._replace(support=support)
        return fitter.converge(effort)

    def _conclude(self, solution: Solution, refit: bool) -> SparseSolution:
        factors, core = list(solution.factors), solution.core
        scorers: list[Scorer | None] = [None] * len(factors)
        for mode in self.fitter.reduced:
            alive = np.flatnonzero(rows_along(solution.core, mode).any(1))
            factors[mode], core = cast(Array, factors[mode])[:, alive], core.take(alive, mode)
            if mode in self.penalties:
                stages, lengths = [self.rules[mode]], np.linalg.norm(self.loadings[mode], axis=0)
                if refit:
                    lengths = self._standard(mode)[2]
                    stages.append(self._rule(mode, lengths, np.zeros(len(lengths)), True))
                scorers[mode] = Scorer(tuple(stages), np.diag(reciprocal(lengths))[:, alive])
        return SparseSolution(solution._replace(factors=factors, core=core), tuple(scorers))
