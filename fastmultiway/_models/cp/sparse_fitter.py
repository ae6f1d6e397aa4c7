"""A penalised CP fit: choose the zeros, and then refit what is left."""

import math
from collections.abc import Sequence
from typing import cast

import numpy as np

from ..._algebra.components import unit_columns
from ..._algebra.subspaces import Effort
from ..._algebra.tensors import without
from ..._algebra.workspace import Solution
from ..._data.checks import Array
from ..._kernels.constraints import FIXED, NONNEGATIVE
from ..._kernels.rows import solve_nonnegative_rows
from ..._kernels.selection import RULE
from ..._model.protocol import ModePenalty, SparseSolution
from ..._model.rules import RowRule, Scorer, floors_under
from ..._runtime.tasks import SLICE_WORK, slices
from .kernels import descent
from .kernels.sparse import CYCLING, LAP, RUNNING, Selection, Terms, select
from .posing import Extras, Posed
from .problem import WARM, Run

_ZEROS_SETTLE = 1e-7  # Before a refit, the selection has only to settle its zeros.
_TIGHTER = 0.01  # Without one, it gives the loadings, which move further than the SSE shows.


class SparseFitter:
    """One penalised fit to complete data."""

    def __init__(
        self, posed: Posed, dense: Solution, penalties: Sequence[ModePenalty | None]
    ) -> None:
        self.posed, self.task, self.penalties = posed, posed.task, penalties
        self.extras = cast(Extras, dense.extras)._replace(ridge=0.0)
        given = cast(dict[int, Array], dict(enumerate(dense.factors)))
        weights, units = unit_columns(list(posed.folded(given).values()))
        count, rank = len(units), len(weights)
        rules, thresholds = np.zeros(count, RULE), np.zeros((count, rank))
        scales = {mode: np.ones((len(unit), 1)) for mode, unit in enumerate(units)}
        for mode, penalty in enumerate(penalties):
            if penalty is not None:
                nonnegative = bool(self.task.constraints[mode] & NONNEGATIVE)
                rules[mode] = penalty.rule(nonnegative, posed.parallel * len(units[mode]))
                thresholds[mode] = penalty.threshold
                scales[mode][: penalty.scales.size, 0] = penalty.scales
        stored = self.task.turn  # The kernels take the modes in the order of storage.
        self.terms = Terms(
            np.array([penalty is not None for penalty in penalties[stored]], np.int64),
            rules[stored].copy(),
            thresholds[stored].copy(),
            self.task.stack(list(posed.folded(scales).values())),
        )
        stacked = self.task.stack(units)
        self.state = Selection(
            stacked, stacked.copy(), np.ones((count, rank)), weights * dense.core
        )

    def _select(self, tol: float, max_iter: int) -> tuple[int, int]:
        n_iter, status = 0, RUNNING
        for steps in slices(
            max_iter, min(self.task.cost(len(self.state.weights)), SLICE_WORK / LAP)
        ):
            taken, status = select(self.task.problem, self.terms, self.state, tol, len(steps))
            n_iter += taken
            if status != RUNNING:
                break
        return n_iter, status

    def _weights_alone(self, units: list[Array]) -> Run:
        """The least-squares weights of these components."""
        problems, weights = self.task.rows(units, 0), self.state.weights[None].copy()
        first = (units[0].T @ units[0])[np.tril_indices(weights.size)]
        rhs = (problems.rhs * units[0]).sum(0, keepdims=True)
        problems = problems._replace(grams=problems.grams * first, rhs=rhs)
        solve_nonnegative_rows(problems, weights[:0], weights)
        sse = self.task.problem.total - float(np.vdot(weights, rhs))
        return Run([units[0] * weights, *units[1:]], sse, 0, descent.CONVERGED)

    def _conclude(self, refit: bool, effort: Effort) -> Run:
        """Least squares with the zeros held or, without a refit, the penalised loadings."""
        problem, factors = self.task.problem, self.task.split(self.state.factors.copy())
        if refit:
            pairs = zip(factors, self.penalties, strict=True)
            support = [np.ones_like(f) if p is None else np.abs(np.sign(f)) for f, p in pairs]
            problem = problem._replace(support=self.task.stack(support))
        else:
            problem = problem._replace(
                constraints=problem.constraints | FIXED * self.terms.penalised
            )
        movable = np.flatnonzero(problem.constraints[self.task.turn] & FIXED == 0)
        if not movable.size:
            return self._weights_alone(factors)
        factors[movable[0]] *= self.state.weights
        self.task.problem = problem
        return self.task.descend(factors, WARM, effort.tol, effort.max_iter)

    def _lengths(self, mode: int) -> Array:
        return np.asarray(self.state.lengths[self.task.turn][mode])

    def _rule(self, mode: int, units: Sequence[Array], holds_zeros: bool) -> RowRule:
        """What a mode's rows solved against these unit factors of the task."""
        penalty, rank = cast(ModePenalty, self.penalties[mode]), len(self.state.weights)
        counted = penalty.n_nonzero > 0 and not holds_zeros
        loadings = self.posed.unfolded(self.task.split(self.state.factors))[mode]
        return RowRule(
            bases=tuple(without(self.posed.unfolded(units), mode)),
            atoms=np.ones(rank),
            thresholds=self.terms.thresholds[self.task.turn][mode] * (not holds_zeros),
            floors=floors_under(loadings * self._lengths(mode), False) if counted else np.zeros(1),
            l2=0.0 if holds_zeros else penalty.l2,
            whole_rows=False,
            holds_zeros=holds_zeros,
            concave=penalty.concave and not holds_zeros,
            keeps_rows=penalty.keeps_rows and not holds_zeros,
            nonnegative=bool(self.task.constraints[mode] & NONNEGATIVE),
        )

    def _scorer(self, mode: int, run: Run, refit: bool, alive: Array) -> Scorer:
        order = np.arange(len(self.penalties))[self.task.turn][self.task.problem.order].tolist()
        new, old = self.task.split(self.state.factors), self.task.split(self.state.previous)
        seen = [(new if order.index(m) < order.index(mode) else old)[m] for m in range(len(new))]
        stages, lengths, units = [self._rule(mode, seen, False)], self._lengths(mode), new
        if refit:
            lengths, units = unit_columns(run.factors)
            stages.append(self._rule(mode, units, True))
        lengths = lengths * np.linalg.norm(self.posed.unfolded(units)[mode], axis=0)
        return Scorer(tuple(stages), np.eye(len(lengths))[:, alive] / lengths[alive])

    def fit(self, refit: bool, effort: Effort, whole: bool) -> SparseSolution:
        """Components that vanish are dropped."""
        tol = max(effort.tol, _ZEROS_SETTLE) if refit else _TIGHTER * effort.tol
        n_iter, status = self._select(tol, effort.max_iter)
        run = self._conclude(refit, effort)
        weights, units = unit_columns(self.posed.unfolded(run.factors))
        alive, cycling = np.flatnonzero(weights), status == CYCLING and not refit
        solution = Solution(
            [unit.take(alive, 1) for unit in units], weights[alive], math.nan,
            status != RUNNING and run.state != descent.RUNNING and not cycling, n_iter + run.n_iter,
            self.extras._replace(diverging=run.state == descent.DIVERGING),
        )  # fmt: skip
        scorers = tuple(
            penalty and self._scorer(mode, run, refit, alive)
            for mode, penalty in enumerate(self.penalties if whole else ())
        )
        return SparseSolution(solution, scorers, cycling)
