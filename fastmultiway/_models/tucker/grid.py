"""Fitting every feasible model up to some ranks, so that none fits worse than one nested in it."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ..._algebra.ranks import Ranks, make_feasible
from ..._algebra.spectrum import leading_vectors
from ..._algebra.subspaces import ROUGH, Effort
from ..._algebra.workspace import Factors, Solution
from ..._data import checks
from ..._data.checks import MAX_MODELS
from ..._data.labels import Labels
from ..._data.observed import Observed
from ..._runtime.tasks import Runner
from ..._runtime.threads import team
from ..._selection.ranks import Grid
from .model import Tucker, scaled_rows
from .search import COMPRESS_CELLS, best_fit, compress, explore, fit_once, fitter_for, lift

Solutions = dict[Ranks, Solution]

_DEFAULT_RANK, _DEFAULT_MODELS = 7, 500
_PATIENCE = 3  # Neighbours supply the other starts.
_BOX = 2  # A grown grid has every model within this many components of its largest.
# Above the first size the default grid is searched compressed, and above the second, roughly.
_FEW_CELLS, _MANY_CELLS = 20_000, 300_000
_NEAR_TOL = 1e-4  # Of the fit whose bases compress large data.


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


def _cold_starts(
    init: Factors, data: Observed, models: list[Ranks], effort: Effort
) -> list[Solution]:
    solutions = []
    for ranks in models:
        fitter = fitter_for(data, ranks)
        fitter.start_from(init, effort.seed)
        begun = None if effort.n_starts == 1 else explore(fitter, effort, _PATIENCE)[0]
        solutions.append(fitter.solve(effort, begun))
    return solutions


def _polish(data: Observed, starts: list[tuple[Ranks, Solution]], effort: Effort) -> list[Solution]:
    return [fit_once(data, ranks, effort, start) for ranks, start in starts]


def _in_chunks(
    function: Callable[..., list[Solution]],
    data: Observed,
    items: list[Any],
    effort: Effort,
    runner: Runner,
) -> list[Solution]:
    cost = (300.0 * data.cells.size + 1e6) * (effort.n_starts or 10)
    chunks = runner.chunks(len(items), cost, most=len(items))
    # Models grow along the list, so deal them out like cards.
    tasks = [(data, items[k :: len(chunks)], effort) for k in range(len(chunks))]
    sizes, solutions = [len(task[1]) for task in tasks], list(items)
    for k, part in runner.run(function, tasks, sizes, "model"):
        solutions[k :: len(chunks)] = part
    return solutions


def _trade(data: Observed, grid: Solutions, effort: Effort) -> None:
    """Offer each model its neighbours' fits as starts, until none improves."""
    upward = [(inner, ranks) for ranks in grid for inner in _nested(ranks) if inner in grid]
    offers = upward + [(outer, ranks) for ranks, outer in reversed(upward)]
    tried: dict[tuple[Ranks, Ranks], float] = {}
    while offers := [pair for pair in offers + list(tried) if tried.get(pair) != grid[pair[0]].sse]:
        for source, ranks in offers:
            if tried.get((source, ranks)) != grid[source].sse:
                tried[source, ranks] = grid[source].sse
                grid[ranks] = fit_once(data, ranks, effort, grid[source], rival=grid[ranks])


def _enforce_nesting(data: Observed, grid: Solutions, effort: Effort | None) -> None:
    """With no ``effort``, a model that fits worse just takes the inner one's place."""
    for ranks in grid:
        inside = (grid[r] for r in _nested(ranks) if r in grid)
        inner = min(inside, key=lambda s: s.sse, default=grid[ranks])
        if inner.sse < grid[ranks].sse:
            if effort is not None:
                grid[ranks] = fit_once(data, ranks, effort, inner, rival=grid[ranks])
            # The inner model, padded with empty components, is a model of these ranks too.
            grid[ranks] = min(grid[ranks], inner, key=lambda solution: solution.sse)


def largest(models: list[Ranks]) -> Ranks:
    return tuple(map(max, zip(*models, strict=True)))


@dataclass(frozen=True)
class TuckerGrid(Grid):
    """Every mode counts as reduced here, so that any fit can be cut down to start another."""

    free: tuple[bool, ...]  # Per mode, whether the user left its largest rank open.
    init: Factors | None
    has_pilot = True

    @property
    def _ranks(self) -> list[Ranks]:
        return [model.ranks for model in self.models]

    def _compresses(self, data: Observed) -> bool:
        fewest = _FEW_CELLS if self.rough or all(self.free) else COMPRESS_CELLS
        return data.cells.size > max(fewest, 8 * math.prod(largest(self._ranks)))

    def _stays_rough(self, data: Observed) -> bool:
        """On large data, the default grid's overfitted models are slowest and matter least."""
        plain = data.weights is None and data.row_weights is None
        large = all(self.free) and data.cells.size > _MANY_CELLS
        return plain and (self.rough or large) and self._compresses(data)

    def fit(self, data: Observed, effort: Effort, runner: Runner) -> list[Solution]:
        given, rough, data = data.row_weights, self._stays_rough(data), data.unweighted_rows()
        models, limits = self._ranks, largest(self._ranks)
        if self._compresses(data):
            near = best_fit(data, limits, effort._replace(n_starts=1, tol=_NEAR_TOL), self.init)
            small, bases = compress(data, limits, near, effort, False)
            found = _search(
                small, models, effort._replace(tol=max(effort.tol, ROUGH)), None, runner
            )
            grid = {r: s._replace(factors=lift(s.factors, bases)) for r, s in found.items()}
            if not rough:
                finished = _in_chunks(_polish, data, list(grid.items()), effort, runner)
                grid = dict(zip(models, finished, strict=True))
        else:
            grid = _search(data, models, effort, self.init, runner)
        _enforce_nesting(data, grid, None if rough else effort)
        if given is None:
            return list(grid.values())
        return [scaled_rows(s, given.mode, given.values**-0.5) for s in grid.values()]

    def polished(
        self,
        data: Observed,
        solutions: list[Solution],
        wanted: set[int],
        effort: Effort,
        runner: Runner,
    ) -> list[Solution]:
        if not self._stays_rough(data):
            return solutions
        grid = dict(zip(self._ranks, solutions, strict=True))
        with team(runner.workers, True) as parallel:
            for ranks in (self._ranks[index] for index in sorted(wanted)):
                grid[ranks] = fit_once(data, ranks, effort, grid[ranks], parallel)
        _enforce_nesting(data, grid, None)
        return list(grid.values())

    def grown(
        self, ranks: Sequence[int], clear: Sequence[bool], shape: Sequence[int]
    ) -> Self | None:
        limits = largest(self._ranks)
        beyond = [
            m
            for m, rank in enumerate(ranks)
            if limits[m] <= rank and limits[m] < shape[m] and self.free[m]
        ]
        if not beyond or not all(clear[m] for m in beyond):
            return None
        tops = [
            min(r + 1, n if free else limit)
            for r, n, free, limit in zip(ranks, shape, self.free, limits, strict=True)
        ]
        # Only the models round the floor, and a chain that leads there, are worth their time.
        box = itertools.product(*(range(max(1, top - _BOX), top + 1) for top in tops))
        chain = (tuple(min(top, rank) for top in tops) for rank in range(1, max(tops)))
        more = {
            make_feasible(make_feasible(r))
            for r in itertools.chain(itertools.islice(box, MAX_MODELS), chain)
        }
        models = sorted({*self._ranks, *more}, key=lambda ranks: (sum(ranks), ranks))
        if len(models) == len(self.models):
            return None
        return dataclasses.replace(self, models=tuple(map(Tucker, models)), init=None)

    def final(self, index: int, shape: Sequence[int]) -> Tucker:
        return Tucker.read(self.models[index].ranks, Labels(tuple(shape)))


def _search(
    data: Observed, models: list[Ranks], effort: Effort, init: Factors | None, runner: Runner
) -> Solutions:
    if init is None:
        init = [leading_vectors(data.values, m, rank) for m, rank in enumerate(largest(models))]
    solutions = _in_chunks(functools.partial(_cold_starts, init), data, models, effort, runner)
    grid = dict(zip(models, solutions, strict=True))
    if effort.n_starts != 1:
        _trade(data, grid, effort)
    return grid
