"""Driving the non-negative kernels: their layout, their starts, and the search among those."""

import math
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from ..._algebra.ranks import Ranks
from ..._algebra.subspaces import Effort
from ..._algebra.workspace import Factors, Fitter, Solution, residual_ss
from ..._data import checks
from ..._data.checks import NOTHING, Array
from ..._data.observed import Observed
from ..._data.preprocessing import reciprocal
from ..._runtime.tasks import SLICE_WORK, report, slices
from .kernels.nonnegative import Problem, advance_nonnegative, note_factors

_LARGEST_CORE = 1000  # Each sweep solves a system with an unknown for each cell.
_SEARCH_TOL, _SEARCH_SWEEPS = 1e-7, 500  # Enough to tell optima apart.
_SAME = 1e-4  # Rough fits whose SSEs are within this share are one optimum.
_AGREEING, _LEAST_STARTS, _MOST_STARTS = 3, 8, 24
_BUDGET = 2e10  # Multiplications for starts beyond the least: a few seconds.
# With a free core, columns can merge while the core grows, and so escape the constraint. Their
# separation shows it: when below the first limit, or below the second in a fit that crawls.
_MERGED, _MERGING, _WATCHED_SWEEPS = 0.05, 0.25, 200
_PRICE = 2.0  # What keeping them apart may cost, in noise variances for each loading.
_WILD = 3.0  # A model that exceeds the largest cell by this factor is growing in the gaps.
_RIDGE, _LEAST_NOISE = 5.0, 1e-12
_INSIDE = 1e-3  # Of a column's largest loading. Added to a start, it keeps columns independent.


class Anchors(NamedTuple):
    """A solution's extras: the modes whose columns had to be kept apart."""

    modes: tuple[int, ...]


def _purest_rows(basis: Array) -> list[int]:
    """The rows on the edges of an orthonormal basis's cone, by successive projection."""
    sizes = np.linalg.norm(basis, axis=1)
    # Between the rows' lengths, which favour mixtures, and their directions, which favour noise.
    rest, picks = basis / np.sqrt(np.maximum(sizes, 0.1 * sizes.max()) + 1e-300)[:, None], []
    for _ in range(basis.shape[1]):
        picks.append(int(np.argmax(np.square(rest).sum(1))))
        row = rest[picks[-1]]
        rest = rest - np.outer(rest @ row, row) / (row @ row or 1.0)
    return picks


def extreme_columns(basis: Array) -> Array:
    """Non-negative columns near the span of ``basis``, each of which has a row to itself."""
    columns = basis @ np.linalg.pinv(basis[_purest_rows(basis)])
    return np.maximum(columns * np.where(np.sum(columns**3, 0) < 0.0, -1.0, 1.0), 0.0)


class NonnegativeFitter:
    """One problem. The kernels see the unreduced modes as one, which comes first."""

    def __init__(
        self, data: Observed, ranks: Ranks, modes: Sequence[int], core: bool, parallel: bool
    ) -> None:
        """``ranks`` has 0 for unreduced modes. ``modes`` and ``core`` say what is non-negative."""
        self.data, self.ranks, self.modes, shape = data, ranks, modes, data.values.shape
        self.anchored: tuple[int, ...] = ()
        self.watching = not core  # For columns that merge.
        self.crawling = False
        self.reduced = [m for m, rank in enumerate(ranks) if rank]
        self.unreduced = [m for m, rank in enumerate(ranks) if not rank]
        own, weights = np.array([ranks[m] for m in self.reduced]), data.all_weights
        if (count := math.prod(own.tolist())) > _LARGEST_CORE:
            raise ValueError(
                f"With nonnegative, the ranks of the reduced modes may multiply to at most "
                f"{_LARGEST_CORE:,}, not {count:,}. Lower them."
            )
        if any(weights.shape[m] > 1 for m in self.unreduced):
            whole = [n if ranks[m] else shape[m] for m, n in enumerate(weights.shape)]
            weights = np.broadcast_to(weights, whole)
        plain = data.weights is None and data.row_weights is None
        cells = self._arranged(data.values if plain else data.values * weights)
        weights = self._arranged(weights)
        checks.within_limit(
            (len(weights), count, count), "The core's equations", "Lower the ranks."
        )
        self.cells = Fitter(cells, (0, *own.tolist()), parallel)
        self.weights = Fitter(weights, (0, *np.square(own).tolist()), parallel)
        strides = count**2 // np.cumprod(np.square(own))
        places = np.indices(tuple(own)).reshape(len(own), -1)
        self.problem = Problem(
            self.cells.x, self.cells.work, self.weights.x, self.weights.work,
            np.zeros((len(cells), count)), (strides * own) @ places, strides @ places,
            np.array([core, *(m in modes for m in self.reduced)], np.int64), NOTHING, data.total,
            0.0,
        )  # fmt: skip
        solving = len(weights) * count**3 / 3.0 + 8.0 * len(cells) * count**2
        self.cost = self.cells.plan.sweep_cost + self.weights.plan.sweep_cost + solving

    def _arranged(self, cells: Array) -> Array:
        cells = np.ascontiguousarray(cells.transpose(self.unreduced + self.reduced), np.float64)
        return cells.reshape(-1, *cells.shape[len(self.unreduced) :])

    def place(self, mode: int) -> int:
        """Of a reduced mode, for the kernels."""
        return 1 + self.reduced.index(mode)

    def split(self, loadings: Array) -> list[Array | None]:
        """Each mode's matrix, as a view of a vector that is laid out as the kernels' factors."""
        parts = self.cells.split(loadings)
        return [parts[self.place(m)] if rank else None for m, rank in enumerate(self.ranks)]

    def state(self, sse: float, converged: bool, n_iter: int) -> Solution:
        order, shape = self.unreduced + self.reduced, self.data.values.shape
        core = self.problem.core.reshape([self.ranks[m] or shape[m] for m in order])
        core = np.array(core.transpose(np.argsort(order)), order="C")
        return Solution(self.split(self.cells.work.factors.copy()), core, sse, converged, n_iter)

    def start_from(self, factors: Factors, random: np.random.Generator) -> None:
        """Use the leading columns of these factors, and random ones where they have too few."""
        for mode, own in enumerate(self.split(self.cells.work.factors)):
            if own is not None:
                given = factors[mode] if factors else None
                given = own[:, :0] if given is None else given[:, given.any(0)][:, : own.shape[1]]
                known, size = given.shape[1], (len(own), own.shape[1] - given.shape[1])
                if mode in self.modes:  # Flat and peaked columns lead to different optima.
                    own[:, :known] = np.abs(given)
                    own[:, known:] = random.random(size) ** (1 + 2 * random.integers(3))
                else:
                    own[:, :known], own[:, known:] = given, random.standard_normal(size)
                own *= reciprocal(np.linalg.norm(own, axis=0))
        self.problem.core[:] = 1.0  # A guess at which cells are positive.
        note_factors(self.problem)

    def turned(self, free: Factors, random: np.random.Generator) -> Factors:
        """A start, from the factors of a fit without constraints."""
        start = list(free)
        for mode in self.reduced:
            if mode in self.modes:
                columns = extreme_columns(cast(Array, free[mode]))
                start[mode] = columns + _INSIDE * columns.max(0) * random.random(columns.shape)
        return start

    def _separations(self) -> dict[int, float]:
        """Of each watched factor: the length of the shortest unit combination of its columns."""
        factors, found = self.split(self.cells.work.factors), {}
        for mode in set(self.modes) - set(self.anchored) if self.watching else ():
            if (f := factors[mode]) is not None and (f := f[:, f.any(0)]).size:
                found[mode] = math.sqrt(max(np.linalg.eigvalsh(f.T @ f)[0], 0.0))
        return found

    def _merged(self) -> list[int]:
        """The modes in which a free core has let non-negative columns grow alike."""
        least = _MERGING if self.crawling else _MERGED
        return [mode for mode, apart in self._separations().items() if apart < least]

    def _is_dearer(self, apart: Solution, merging: Solution) -> bool:
        """Whether separate columns cost more than merging ones could gain from noise."""
        price = _PRICE * self.cells.plan.n_loadings / self.data.n_observed
        return apart.sse > merging.sse * (1.0 + price)

    def anchor(self, modes: Sequence[int]) -> None:
        """Give each column of these factors a row of its own, which keeps them apart."""
        given = self.problem.support
        support = given if given.size else np.ones(self.cells.plan.n_loadings)
        for mode in modes:
            factor, free = (
                cast(Array, self.split(v)[mode]) for v in (self.cells.work.factors, support)
            )
            if free.all():  # A penalty's zeros stay as they are.
                basis = np.linalg.qr(factor)[0]
                free[_purest_rows(basis)] = np.eye(factor.shape[1])
                factor[:] = extreme_columns(basis) * free
                factor *= reciprocal(np.linalg.norm(factor, axis=0))
        self.problem = self.problem._replace(support=support)
        self.anchored = (*self.anchored, *modes)
        note_factors(self.problem)

    def _is_wild(self, found: Solution) -> bool:
        """Whether the model is growing in the gaps."""
        if not self.data.n_missing:
            return False
        return bool(np.abs(found.cells()).max() > _WILD * np.abs(self.data.values).max())

    def descend(self, tol: float, max_iter: int) -> Solution:
        """It stops early if columns merge. Its SSE is a difference of sums, with any ridge."""
        before, n_iter, streak = np.empty(self.cells.plan.n_loadings + self.problem.core.size), 0, 0
        for part in slices(max_iter, max(self.cost, SLICE_WORK / _WATCHED_SWEEPS)):
            sse, streak, taken, done = advance_nonnegative(
                self.problem, before, streak, tol, len(part)
            )
            n_iter += taken
            self.crawling = not done and n_iter > _WATCHED_SWEEPS
            report(taken)
            if done or self._merged():
                break
        return self.state(sse, done, n_iter)

    def converge(self, effort: Effort) -> Solution:
        """Least squares from the present factors, with a remedy wherever that has no minimum."""
        data, start = self.data, self.cells.work.factors.copy()
        found = self.descend(effort.tol, effort.max_iter)
        while merged := self._merged():
            before = self.problem, self.anchored, self.cells.work.factors.copy()
            self.anchor(merged)
            found, free = self.descend(effort.tol, effort.max_iter), found
            # Merging gains only noise if the components have rows of their own. Otherwise it stays.
            if self._is_dearer(found, free):
                self.problem, self.anchored, self.cells.work.factors[:] = before
                self.watching = False
                note_factors(self.problem)
                found = self.descend(effort.tol, effort.max_iter)
        if self._is_wild(found):
            # For a core of the data's size, the ridge costs a few times what fitting noise gains.
            noise = max(found.sse / data.total, _LEAST_NOISE) * start.size / data.n_observed
            self.problem = self.problem._replace(ridge=_RIDGE * noise * data.all_weights.mean())
            self.cells.work.factors[:] = start
            note_factors(self.problem)
            found = self.descend(effort.tol, effort.max_iter)._replace(sse=0.0)
        sse = residual_ss(data, found.core, found.factors, found.sse)
        return found._replace(sse=sse, extras=Anchors(self.anchored))

    def search(
        self,
        first: Factors,
        effort: Effort,
        bound: float,
        random: np.random.Generator,
        anchored: Sequence[int] = (),
    ) -> Solution:
        """The best fit from a first start and random ones. No SSE is expected below ``bound``."""
        self.start_from(first, random)
        n_iter = 0
        if effort.n_starts != 1:
            best = self._explore(effort, bound, random)
            self.start_from(best.factors, random)
            n_iter = best.n_iter
        if anchored:
            self.anchor(anchored)
        found = self.converge(effort)
        return found._replace(n_iter=n_iter + found.n_iter)

    def _explore(self, effort: Effort, bound: float, random: np.random.Generator) -> Solution:
        limits = max(effort.tol, _SEARCH_TOL), min(effort.max_iter, _SEARCH_SWEEPS)
        best, agreeing, spent = self.descend(*limits), 1, 0.0
        if self._merged():  # Then other starts would too.
            return best
        apart = self._separations()
        for done in range(1, effort.n_starts or _MOST_STARTS):
            slack = _SAME * abs(best.sse) + 1e-13 * self.data.total
            enough = done >= _LEAST_STARTS and (agreeing >= _AGREEING or spent > _BUDGET)
            if effort.n_starts is None and (enough or best.sse <= bound + slack):
                break
            self.start_from((), random)
            found = self.descend(*limits)
            spent += found.n_iter * self.cost
            narrower = any(own < 0.5 * apart.get(m, 0.0) for m, own in self._separations().items())
            if self._merged() or (narrower and not self._is_dearer(best, found)):
                continue
            if found.sse < best.sse - slack:  # A tie goes to the first start, the simplest.
                best, agreeing = found, 1
            else:
                agreeing += found.sse <= best.sse + slack
        return best
