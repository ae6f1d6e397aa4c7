"""The Tucker model with non-negative factors, and perhaps a non-negative core."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np

from ..._algebra.subspaces import ROUGH, Effort
from ..._algebra.tensors import rows_along
from ..._algebra.workspace import Solution
from ..._data.checks import Array, within_limit
from ..._data.observed import Observed, Source
from ..._data.pending import NO_COPY
from ..._model.protocol import Model, ModePenalty, SparseSolution, Start
from ..._model.scores import GapRule
from .model import Tucker, principal_axes, with_sample_signs
from .nonnegative_fitter import Anchors, NonnegativeFitter
from .nonnegative_sparse import Selection

_FREE_SWEEPS = 100  # Of the fit without constraints, which is only a start.


@dataclass(frozen=True)
class NonnegativeTucker(Tucker):
    """Non-negative columns have length 1, and are not orthogonal."""

    modes: tuple[int, ...] = ()
    core: bool = False  # If so, every mode is non-negative too.

    def nonnegative(self) -> tuple[int, ...]:
        return self.modes

    def unconstrained(self) -> Tucker:  # type: ignore[override]
        return Tucker(self.ranks, self.unreduced)

    def source(self, source: Source) -> Source:
        for mode in source.center:
            if mode in self.modes:
                raise ValueError(
                    f"center makes the loadings of {source.labels.phrase(mode)} sum to zero, so "
                    "they cannot be nonnegative. Leave out center, or name only the other modes "
                    "in nonnegative."
                )
        within_limit(source.values.shape, "A copy of x", NO_COPY)
        if self.core and (source.values < 0.0).any() and not (source.values > 0.0).any():
            raise ValueError(
                "x has negative cells and no positive one, so nonnegative=True leaves nothing to "
                "fit. Change its sign, or name only some modes in nonnegative."
            )
        return source

    def _fitter(self, data: Observed, parallel: bool) -> NonnegativeFitter:
        return NonnegativeFitter(data, self.kernel_ranks, self.modes, self.core, parallel)

    def fit(
        self, data: Observed, effort: Effort, start: Start = None, parallel: bool = False
    ) -> Solution:
        if not any(self.kernel_ranks):
            core = np.maximum(data.values, 0.0 if self.core else -np.inf, dtype=np.float64)
            return Solution([None] * core.ndim, core, data.squares(core - data.values), True, 0)
        fitter, random = self._fitter(data, parallel), np.random.default_rng(effort.seed)
        first, bound = start.factors if isinstance(start, Solution) else start, 0.0
        if first is None or (first and any(first[m] is None for m in fitter.reduced)):
            quick = Effort(1, ROUGH, _FREE_SWEEPS, effort.seed)
            free = self.unconstrained().fit(data, quick, None, parallel)
            first = fitter.turned(free.factors, random)
            # A fit without constraints bounds ours, as far as it is the best of its kind.
            bound = free.sse * (data.weights is None and free.n_iter <= 5)
        earlier = start.extras if isinstance(start, Solution) else None
        known = earlier.modes if isinstance(earlier, Anchors) else ()
        anchored = [mode for mode in known if mode in fitter.reduced]
        return self.canonical(fitter.search(first, effort, bound, random, anchored), data)

    def fit_sparse(
        self,
        data: Observed,
        dense: Solution,
        penalties: Sequence[ModePenalty | None],
        refit: bool,
        effort: Effort,
        whole: bool = True,
        parallel: bool = False,
    ) -> SparseSolution:
        selection = Selection(self._fitter(data, parallel), penalties)
        if not any(penalty and penalty.whole_rows for penalty in penalties):
            return selection.fit(dense, refit, effort)
        if not refit:
            raise ValueError(
                'With nonnegative, penalty="rows" picks the rows and then fits them, so it needs '
                'refit=True. Use that, or penalty="loadings".'
            )
        free = self.unconstrained()
        near = free.fit(data, effort._replace(n_starts=1), dense, parallel)
        chosen = free.fit_sparse(data, near, penalties, False, effort, True, parallel)
        return selection.refit_rows(dense, chosen, effort)

    def without_noise(self, data: Observed, dense: Solution) -> Self:
        reduced = [mode for mode, factor in enumerate(dense.factors) if factor is not None]
        return super().without_noise(data, principal_axes(dense, reduced))

    def canonical(
        self, solution: Solution, data: Observed, oblique: Sequence[int] = ()
    ) -> Solution:
        """Free modes get principal axes. The others are in order of their components' size."""
        reduced = [mode for mode, factor in enumerate(solution.factors) if factor is not None]
        free = [mode for mode in reduced if mode not in self.modes and mode not in oblique]
        solution = principal_axes(solution, free)
        factors, core = list(solution.factors), solution.core
        for mode in (mode for mode in reduced if mode not in free):
            order = np.argsort(-np.square(rows_along(core, mode)).sum(1), kind="stable")
            factors[mode] = cast(Array, factors[mode]).take(order, 1) + 0.0  # No negative zeros.
            core = core.take(order, mode)
        solution = solution._replace(factors=factors, core=core)
        samples = data.preprocessing.samples
        return solution if samples in self.modes else with_sample_signs(solution, samples)

    def gap_rules(self, data: Observed, solution: Solution) -> tuple[GapRule | None, ...]:
        return Model.gap_rules(self, data, solution)

    def result(self, solution: Solution, fields: dict[str, Any]) -> Any:
        own = {"nonnegative": self.modes, "nonnegative_core": self.core}
        return super().result(solution, fields | own)
