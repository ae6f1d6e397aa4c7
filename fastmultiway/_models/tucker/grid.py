"""Fitting every feasible model up to some ranks, so that none fits worse than one nested in it."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._algebra.spectrum import leading_vectors
from ..._data import checks
from ..._data.checks import MAX_MODELS, Array
from ..._data.labels import Labels
from ..._data.observed import Observed
from ..._runtime.tasks import Runner
from ..._selection.folds import hold_out
from .dense_fitter import ROUGH, DenseFitter, Effort
from .ranks import Ranks, make_feasible
from .search import COMPRESS_CELLS, best_fit, compress, explore, lift
from .workspace import Factors, Solution

Grid = dict[Ranks, Solution]

_DEFAULT_RANK, _DEFAULT_MODELS = 7, 500
_PATIENCE = 3  # Neighbours supply the other starts.
_CV_TOL = 1e-5


def _count_feasible(limits: Ranks) -> int:
    """Count with no list: at most one rank of a model can exceed the product of the others."""
    count = math.prod(limits)
    for mode, limit in enumerate(limits):
        products = np.zeros(limit, object if count > 2**62 else np.int64)
        products[1:2] = 1  # The ways for the other ranks to reach each product below the limit.
        for other in (*limits[:mode], *limits[mode + 1 :]):
            ways, products = products, np.zeros_like(products)
            for rank in range(1, min(other + 1, limit)):
                products[rank::rank] += ways[1 : (limit - 1) // rank + 1]
        count -= int((products * (limit - np.arange(limit))).sum())
    return count


def list_candidates(max_ranks: Any, labels: Labels) -> list[Ranks]:
    """The feasible models, in order of component sum."""
    shape, given = labels.shape, labels.per_mode(max_ranks, "max_ranks")
    given = [r if r is None else checks.whole(r, "Each of max_ranks") for r in given]
    for default in range(_DEFAULT_RANK, 1, -1):
        limits = make_feasible(
            [min(r or default, size) for r, size in zip(given, shape, strict=True)]
        )
        count = _count_feasible(limits)
        if count <= _DEFAULT_MODELS or None not in given:
            break
    if count > MAX_MODELS:
        raise ValueError(
            f"max_ranks={max_ranks} asks for {count:,} models, above the limit of {MAX_MODELS:,}. "
            "Lower it."
        )
    wide, models = int(np.argmax(limits)), []
    for rest in itertools.product(*(range(1, r + 1) for m, r in enumerate(limits) if m != wide)):
        product = math.prod(rest)
        lowest = -(-(max(rest) ** 2) // product)
        ranks = range(lowest, min(product, limits[wide]) + 1)
        models += [(*rest[:wide], rank, *rest[wide:]) for rank in ranks]
    return sorted(models, key=lambda ranks: (sum(ranks), ranks))


@functools.lru_cache(maxsize=1024)
def _nested(ranks: Ranks) -> list[Ranks]:
    """The largest feasible models inside this one."""
    smaller = ((*ranks[:m], r - 1, *ranks[m + 1 :]) for m, r in enumerate(ranks) if r > 1)
    return list(dict.fromkeys(map(make_feasible, smaller)))


def _from_neighbour(
    data: Observed, ranks: Ranks, near: Solution, effort: Effort, rival: Solution | None
) -> Solution:
    """Fit from a neighbour's factors, cut or padded, and keep the better of that and a rival."""
    fitter = DenseFitter(data, ranks)
    fitter.impute_from(near)
    fitter.start_from(near.factors, effort.seed)
    if rival is None:
        return fitter.solve(effort)
    attempt = fitter.attempt(effort, fitter.as_attempt(rival))
    if attempt.sse >= rival.sse * (1.0 - ROUGH) - 1e-14 * data.total:
        return rival
    return min(rival, fitter.solve(effort, attempt), key=lambda solution: solution.sse)


def _cold_starts(
    init: Factors, data: Observed, models: list[Ranks], effort: Effort
) -> list[Solution]:
    solutions = []
    for ranks in models:
        fitter = DenseFitter(data, ranks)
        fitter.start_from(init, effort.seed)
        begun = None if effort.n_starts == 1 else explore(fitter, effort, _PATIENCE)[0]
        solutions.append(fitter.solve(effort, begun))
    return solutions


def _polish(data: Observed, starts: list[tuple[Ranks, Solution]], effort: Effort) -> list[Solution]:
    return [_from_neighbour(data, ranks, start, effort, None) for ranks, start in starts]


def _in_chunks(
    function: Callable[..., list[Solution]],
    data: Observed,
    items: list[Any],
    effort: Effort,
    runner: Runner,
) -> list[Solution]:
    cost = (300.0 * data.values.size + 1e6) * (effort.n_starts or 10)
    chunks = runner.chunks(len(items), cost, most=len(items))
    # Models grow along the list, so deal them out like cards.
    tasks = [(data, items[k :: len(chunks)], effort) for k in range(len(chunks))]
    sizes, solutions = [len(task[1]) for task in tasks], list(items)
    for k, part in runner.run(function, tasks, sizes, "model"):
        solutions[k :: len(chunks)] = part
    return solutions


def _trade(data: Observed, grid: Grid, effort: Effort) -> None:
    """Offer each model its neighbours' fits as starts, until none improves."""
    upward = [(inner, ranks) for ranks in grid for inner in _nested(ranks)]
    offers = upward + [(outer, ranks) for ranks, outer in reversed(upward)]
    tried: dict[tuple[Ranks, Ranks], float] = {}
    while offers := [pair for pair in offers + list(tried) if tried.get(pair) != grid[pair[0]].sse]:
        for source, ranks in offers:
            if tried.get((source, ranks)) != grid[source].sse:
                tried[source, ranks] = grid[source].sse
                grid[ranks] = _from_neighbour(data, ranks, grid[source], effort, grid[ranks])


def _enforce_nesting(data: Observed, grid: Grid, effort: Effort) -> None:
    for ranks in grid:
        inner = min((grid[r] for r in _nested(ranks)), key=lambda s: s.sse, default=grid[ranks])
        if inner.sse < grid[ranks].sse:
            grid[ranks] = _from_neighbour(data, ranks, inner, effort, grid[ranks])
            # The inner model, padded with empty components, is a model of these ranks too.
            grid[ranks] = min(grid[ranks], inner, key=lambda solution: solution.sse)


def largest(models: list[Ranks]) -> Ranks:
    return tuple(map(max, zip(*models, strict=True)))


def fit_grid(
    data: Observed, models: list[Ranks], effort: Effort, init: Factors | None, runner: Runner
) -> Grid:
    """Every mode counts as reduced here, so that any fit can be cut down to start another."""
    limits = largest(models)
    if data.values.size > max(COMPRESS_CELLS, 8 * math.prod(limits)):
        near = best_fit(data, limits, effort._replace(n_starts=1, tol=1e-4), init)
        small, bases = compress(data, limits, near, effort, False)
        rough = _search(small, models, effort._replace(tol=max(effort.tol, ROUGH)), None, runner)
        starts = [(r, s._replace(factors=lift(s.factors, bases))) for r, s in rough.items()]
        grid = dict(zip(models, _in_chunks(_polish, data, starts, effort, runner), strict=True))
    else:
        grid = _search(data, models, effort, init, runner)
    _enforce_nesting(data, grid, effort)
    return grid


def _search(
    data: Observed, models: list[Ranks], effort: Effort, init: Factors | None, runner: Runner
) -> Grid:
    if init is None:
        init = [leading_vectors(data.values, m, rank) for m, rank in enumerate(largest(models))]
    solutions = _in_chunks(functools.partial(_cold_starts, init), data, models, effort, runner)
    grid = dict(zip(models, solutions, strict=True))
    if effort.n_starts != 1:
        _trade(data, grid, effort)
    return grid


def held_out_errors(
    data: Observed, raw: Array, models: list[Ranks], effort: Effort, fold: int
) -> list[float]:
    """One fold's error for every model. Its chain of warm starts never sees the held-out cells."""
    held = hold_out(data, raw, fold, effort.seed)
    grid: Grid = {}
    effort, errors = effort._replace(tol=max(effort.tol, _CV_TOL)), []
    for ranks in models:
        inner = min((grid[r] for r in _nested(ranks)), key=lambda s: s.sse, default=None)
        if inner is None:
            grid[ranks] = best_fit(held.training, ranks, effort)
        else:
            grid[ranks] = _from_neighbour(held.training, ranks, inner, effort, None)
        errors.append(held.error(grid[ranks]))
    return errors
