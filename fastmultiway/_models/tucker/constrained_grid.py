"""A grid of Tucker models with constraints, which each model fits in its own way."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from ..._algebra.subspaces import Effort
from ..._algebra.workspace import Factors, Solution
from ..._data.observed import Observed
from ..._model.protocol import Model
from ..._runtime.tasks import Runner
from ..._selection.ranks import Grid, fit_one
from .grid import TuckerGrid
from .model import Tucker

_SEARCH_TOL, _SEARCH_SWEEPS = 1e-6, 200  # Components of noise converge slowest, and matter least.
_FINISHED = "finished"  # With the tolerance, as a solution's extras.


def _is_inside(inner: Model, outer: Model) -> bool:
    return all(a <= b for a, b in zip(inner.ranks, outer.ranks, strict=True))


@dataclass(frozen=True)
class ConstrainedGrid(Grid):
    """Every model gets a short search, and those that a criterion might pick get a full one."""

    init: Factors | None = None

    def _is_plain(self) -> bool:
        """As the models are that judge evened data."""
        return type(self.models[0]) is Tucker

    def fit(self, data: Observed, effort: Effort, runner: Runner) -> list[Solution]:
        if self._is_plain():
            return TuckerGrid(self.models, (False,) * data.values.ndim, None).fit(
                data, effort, runner
            )
        rough = Effort(
            1, max(effort.tol, _SEARCH_TOL), min(effort.max_iter, _SEARCH_SWEEPS), effort.seed
        )
        found = runner.map(fit_one, [(m, data, rough, self.init) for m in self.models], "model")
        for k, model in enumerate(self.models):
            if (inner := self._best_inside(found, k)) is not found[k]:
                again = fit_one(model, data, rough, inner)
                found[k] = min(found[k], again, key=lambda solution: solution.sse)
        if rough.max_iter < effort.max_iter:  # The short search stopped as it should.
            found = [solution._replace(converged=True) for solution in found]
        return [self._best_inside(found, k) for k in range(len(found))]

    def _best_inside(self, found: list[Solution], index: int) -> Solution:
        """An inner model, padded with empty components, is a model of the larger ranks too."""
        inside = (k for k in range(index, -1, -1) if _is_inside(self.models[k], self.models[index]))
        return min((found[k] for k in inside), key=lambda solution: solution.sse)

    def polished(
        self,
        data: Observed,
        solutions: list[Solution],
        wanted: set[int],
        effort: Effort,
        runner: Runner,
    ) -> list[Solution]:
        if self._is_plain():
            return solutions
        found = list(solutions)
        for k in wanted:
            if found[k].extras != (finished := (_FINISHED, effort.tol)):
                found[k] = fit_one(self.models[k], data, effort, found[k])._replace(extras=finished)
        return found

    def final(self, index: int, shape: Sequence[int]) -> Model:
        model = self.models[index]
        whole = (m for m, size in enumerate(shape) if model.ranks[m] == size)
        return dataclasses.replace(
            model, unreduced=tuple(m for m in whole if m not in model.smooth())
        )
