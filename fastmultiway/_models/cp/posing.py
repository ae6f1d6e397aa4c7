"""Observed data as a CP problem, and the problem's answer as a solution."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..._algebra.components import unit_columns
from ..._algebra.workspace import Solution, residual_ss
from ..._data.checks import Array
from ..._data.observed import Observed
from ..._kernels.constraints import UNIMODAL
from .kernels.descent import DIVERGING, RUNNING
from .problem import Run, Task


class Extras(NamedTuple):
    """What a CP solution knows beyond its factors."""

    n_agreeing: int = 1
    n_starts: int = 1
    ridge: float = 0.0  # On factors whose columns are equally long in every mode.
    diverging: bool = False
    core_consistency: float = math.nan


class Posed:
    """Weights on one mode's rows are folded into the cells, which leaves a problem without any.

    That mode's factor then has its rows times the weights' roots.
    """

    def __init__(self, data: Observed, constraints: Sequence[int], parallel: bool) -> None:
        self.data, self.parallel, rows = data, parallel, data.row_weights
        self.values, self.weights, self.roots = data.cells, data.weights, None
        if rows is not None and (self.weights is not None or constraints[rows.mode] & UNIMODAL):
            self.values, self.weights = data.values, data.all_weights
        elif rows is not None:
            self.roots = rows.mode, np.sqrt(rows.values)[:, None]
            self.values = data.unweighted_rows().cells
        self.task = Task(self.values, self.weights, data.total, constraints, parallel)

    def folded(self, factors: Mapping[int, Array]) -> dict[int, Array]:
        """Factors of the data, by mode, as the task takes them."""
        mode, roots = self.roots or (None, 1.0)
        return {m: factor * roots if m == mode else factor for m, factor in factors.items()}

    def unfolded(self, factors: Sequence[Array]) -> list[Array]:
        mode, roots = self.roots or (None, 1.0)
        return [factor / roots if m == mode else factor for m, factor in enumerate(factors)]

    def solution(self, run: Run, extras: Extras) -> Solution:
        """A run that diverges has stopped as it should, so it counts as converged here."""
        weights, units = unit_columns(self.unfolded(run.factors))
        plain = not extras.ridge and run.state != DIVERGING  # Then the objective is the SSE.
        sse = residual_ss(self.data, weights, units, run.objective if plain else 0.0)
        extras = extras._replace(diverging=run.state == DIVERGING)
        return Solution(units, weights, sse, run.state != RUNNING, run.n_iter, extras)
