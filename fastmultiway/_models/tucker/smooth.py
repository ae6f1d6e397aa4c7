"""The Tucker model with smooth loadings in some modes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..._algebra.ranks import Ranks, make_feasible
from ..._algebra.subspaces import Effort
from ..._algebra.tensors import contracted, rows_along
from ..._algebra.workspace import Solution
from ..._data.checks import Array
from ..._data.observed import Observed
from ..._model.protocol import Model, Start
from ..._model.smooth import SmoothModel
from ..._model.smooth_fit import Run, SmoothFitter
from .model import Tucker, principal_axes

_LARGEST_CORE = 2000  # Each sweep solves a system with an unknown for each cell.


def _with_factors(solution: Solution, ranks: Ranks) -> Solution:
    """The same model, with a factor in each unreduced mode."""
    factors, core = list(solution.factors), solution.core
    for mode, factor in enumerate(factors):
        if factor is None:
            axes = np.linalg.svd(rows_along(core, mode), full_matrices=False)[0][:, : ranks[mode]]
            factors[mode], core = axes, contracted(core, axes, mode)
    return solution._replace(factors=factors, core=core)


@dataclass(frozen=True)
class SmoothTucker(SmoothModel, Tucker):
    """An unreduced mode is fitted with as many components as the others leave room for."""

    def plain(self, curves: Mapping[int, Array]) -> Model:
        return Tucker(self.ranks, self.unreduced)

    def fitter(self, data: Observed) -> SmoothFitter:
        ranks = make_feasible(self.ranks)
        ranks = tuple(ranks[m] if m in self.unreduced else r for m, r in enumerate(self.ranks))
        if math.prod(ranks) > _LARGEST_CORE:
            raise ValueError(
                f"With smooth, the core may have at most {_LARGEST_CORE:,} cells, but ranks "
                f"{self.ranks} need {math.prod(ranks):,}. Lower them, or reduce every mode."
            )
        return SmoothFitter(data, ranks, self.splines, self.freedom(data))

    def explicit(self, solution: Solution, fitter: SmoothFitter) -> Run:
        return super().explicit(_with_factors(solution, fitter.ranks), fitter)

    def fit(
        self, data: Observed, effort: Effort, start: Start = None, parallel: bool = False
    ) -> Solution:
        fitter = self.fitter(data)
        if isinstance(start, Solution):
            start = _with_factors(start, fitter.ranks)
        run = self.search(fitter, effort, start, {})[0]
        core, modes = run.core, range(len(self.ranks))
        for mode in self.unreduced:
            core = contracted(core, run.factors[mode].T, mode)
        factors = [None if m in self.unreduced else run.factors[m] for m in modes]
        solution = Solution(factors, core, run.sse, run.converged, run.n_iter)
        return principal_axes(solution, [m for m in modes if m not in self.unreduced])

    def without_noise(self, data: Observed, dense: Solution) -> Self:
        """A component gains only in the cells that were observed."""
        share = float(data.all_weights.mean())
        return super().without_noise(data, dense._replace(core=dense.core * math.sqrt(share)))
