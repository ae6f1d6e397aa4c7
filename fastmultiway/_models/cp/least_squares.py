"""The least-squares CP fit of plain arrays."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._algebra.components import cells_of
from ..._data.checks import Array
from .components import grams_of
from .problem import Run
from .search import Search

# Least squares can put a component where nothing was observed, and let it grow without bound. That
# shows as a mean square over all cells which is this many times that over the observed ones.
_WILD = 1.2
_PRIOR_STRENGTH = 20.0  # From 10 to 40, held-out visits of real data are predicted about as well.
_INEXACT = 1e-6  # Below this share of the total, a difference of sums has too few digits.


class Fitted(NamedTuple):
    run: Run
    sse: float
    ridge: float
    n_agreeing: int
    n_starts: int


def n_parameters(shape: Sequence[int], rank: int) -> int:
    return rank * (sum(shape) - len(shape) + 1)


def _ridge_against_gaps(search: Search, run: Run) -> float:
    """Zero if the fit is tame in the gaps. Otherwise a normal prior on the loadings."""
    weights, size = search.weights, search.values.size
    if weights is None or weights.all():
        return 0.0
    seen = np.count_nonzero(weights) / weights.size
    energy = (search.task.problem.total - run.objective) / float(weights.mean())
    if not 0.0 < _WILD * energy < grams_of(run.factors).prod(0).sum():
        return 0.0
    shape = search.values.shape
    variance = max(run.objective, 0.0) / max(seen * size - n_parameters(shape, search.rank), 1.0)
    squared_loading = (energy / search.rank) ** (1.0 / len(shape)) / (sum(shape) / len(shape))
    return float(_PRIOR_STRENGTH * (1.0 - seen) * variance / squared_loading)


def true_sse(search: Search, run: Run) -> float:
    problem = search.task.problem
    sse = run.objective
    if problem.ridge:
        sse -= problem.ridge * sum(float(np.square(factor).sum()) for factor in run.factors)
    if sse > _INEXACT * problem.total:
        return sse
    squares = cells_of(run.factors, search.parallel)
    squares -= search.values
    squares *= squares
    return float((squares if search.weights is None else squares * search.weights).sum())


def least_squares(search: Search, n_starts: int | None, init: Sequence[Array] | None) -> Fitted:
    run, n_agreeing, n_tried = search.best(n_starts, init)
    if ridge := _ridge_against_gaps(search, run):
        search.task.problem = search.task.problem._replace(ridge=ridge, ceiling=math.inf)
        run, n_agreeing, n_tried = search.best(n_starts, init)
    return Fitted(run, true_sse(search, run), ridge, n_agreeing, n_tried)
