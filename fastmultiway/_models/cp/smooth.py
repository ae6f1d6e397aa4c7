"""The CP model with smooth loadings in some modes."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ..._algebra.subspaces import Effort
from ..._algebra.workspace import Solution
from ..._data.checks import Array
from ..._data.observed import Observed
from ..._kernels.constraints import FIXED
from ..._model.protocol import Model, Start
from ..._model.smooth import SmoothModel
from ..._model.smooth_fit import SmoothFitter
from .model import CPModel
from .posing import Extras


@dataclass(frozen=True)
class SmoothCP(SmoothModel, CPModel):
    """The other modes keep their constraints, and a smooth one may be non-negative."""

    def plain(self, curves: Mapping[int, Array]) -> Model:
        flags = tuple(FIXED if m in curves else own for m, own in enumerate(self.constraints))
        return CPModel(self.ranks, constraints=flags, fixed={**self.fixed, **curves})

    def fitter(self, data: Observed) -> SmoothFitter:
        return SmoothFitter(data, self.ranks, self.splines, self.freedom(data), self.constraints)

    def fit(
        self, data: Observed, effort: Effort, start: Start = None, parallel: bool = False
    ) -> Solution:
        earlier = start.extras if isinstance(start, Solution) else None
        if isinstance(start, Solution) and not self.fixed:  # A smaller model keeps the largest.
            order = np.argsort(-start.core, kind="stable")
            start = [None if factor is None else factor[:, order] for factor in start.factors]
        run, agreeing, count = self.search(self.fitter(data), effort, start, self.fixed)
        extras = earlier if earlier and count == 1 else Extras(agreeing, count)
        extras = extras._replace(diverging=run.diverging)
        return Solution(run.factors, run.core, run.sse, run.converged, run.n_iter, extras)
