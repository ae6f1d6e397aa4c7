"""The search for the best PARAFAC2 fit, over starts and over the signs of the weights."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._algebra.spectrum import decompose, triangle_of
from ..._data.checks import Array
from ..._kernels.constraints import FREE
from ..._runtime.tasks import Runner, slices
from .kernels import ROUNDING, Stack, advance

_SEARCH_TOL, _SEARCH_ITER = 1e-7, 1500  # Enough to tell optima apart.
_ROUGH_TOL = 1e-4  # For a fit that is only another's start.
_SAME = 2e-5  # Such runs reached one optimum if their SSEs are within this share.
_BATCH = 4  # Starts that run side by side.
_USUAL_STARTS, _MOST_STARTS, _AGREEING = 41, 81, 8  # More than usual run while too few agree.
_BUDGET = 6e10  # Multiplications for extra starts: a second or two.
_FLIP_STEPS, _FLIP_ROUNDS = 4, 10
_MOST_FLIP_CELLS = 2e7  # Trying every sign takes R³ cells for each table.
_TINY = 1e-14  # Of the largest eigenvalue.

Limits = tuple[float, int]  # The tolerance, and the most iterations.


class Run(NamedTuple):
    mixing: Array  # H
    weights: Array  # C
    loadings: Array  # B
    fills: Array
    bases: Array  # Each P_k, one above the other.
    sse: float
    n_iter: int
    converged: bool


def stack_of(tables: Sequence[Array], constraints: tuple[int, int]) -> Stack:
    cells = np.ascontiguousarray(np.concatenate(tables), np.float64)
    gaps = np.flatnonzero(np.isnan(cells))
    cells.reshape(-1)[gaps] = 0.0
    starts = np.array([0, *itertools.accumulate(map(len, tables))])
    return Stack(cells, starts, gaps, float(np.vdot(cells, cells)), *constraints)


def _cost(stack: Stack, rank: int) -> float:
    """Roughly the multiplications in one iteration, counting those of short loops tenfold."""
    rows, tables = len(stack.cells), len(stack.starts) - 1
    return 2.0 * (stack.cells.size + 3 * rows * rank) * max(rank, 8) + tables * (
        3e4 + 600 * rank**3
    )


def descend(stack: Stack, start: Sequence[Array], tol: float, max_iter: int) -> Run:
    """Converge from H, C, B and the gaps' values."""
    rank, state = len(start[0]), np.concatenate([part.ravel() for part in start])
    bases, sse, n_iter, converged = np.empty((len(stack.cells), rank)), math.inf, 0, False
    for steps in slices(max_iter, min(_cost(stack, rank) / 4, 2e8)):
        sse, taken, converged = advance(stack, state[None], bases, tol, len(steps))
        n_iter += taken
        if converged:
            break
    ends = [0, *itertools.accumulate(part.size for part in start)]
    mixing, weights, loadings, fills = (
        state[a:b].reshape(part.shape) for a, b, part in zip(ends, ends[1:], start, strict=False)
    )
    return Run(mixing, weights, loadings, fills, bases, sse, n_iter, converged)


def _better_signs(stack: Stack, run: Run) -> Array | None:
    """Weights in which each table has the one flipped sign that helps it most, if any does.

    A weight cannot pass through zero by small steps, so a wrong sign is a local optimum.
    """
    mixing, rank = run.mixing, len(run.mixing)
    if len(run.weights) * rank**3 > _MOST_FLIP_CELLS:
        return None
    products = np.split(stack.cells @ run.loadings, stack.starts[1:-1])
    grams = np.array([p.T @ p for p in products])[:, None]
    inverse = np.linalg.pinv((mixing.T @ mixing) * (run.loadings.T @ run.loadings), hermitian=True)
    weights = run.weights[:, None] * np.vstack([np.ones(rank), 1.0 - 2.0 * np.eye(rank)])
    for _ in range(_FLIP_STEPS):
        weighted = mixing * weights[..., None, :]
        half = weighted @ grams
        values, axes = np.linalg.eigh(half @ weighted.mT)
        roots = np.sqrt(np.where(values > _TINY * values[..., -1:], values, np.inf))
        rhs = ((axes / roots[..., None, :]) @ (axes.mT @ half) * mixing).sum(-2)
        weights = rhs @ inverse
    explained = (rhs * weights).sum(-1)
    explained[:, 0] += _SEARCH_TOL * run.sse + ROUNDING * stack.total
    picks = explained.argmax(1)
    return weights[np.arange(len(picks)), picks] if picks.any() else None


class Search:
    """Starts run on the tables' triangular factors, which have the same cross products."""

    def __init__(self, stack: Stack, rank: int, random: np.random.Generator) -> None:
        self.full = self.stack = stack
        self.rank, self.random = rank, random
        self.constraints = stack.weights_constraint, stack.loadings_constraint
        variables = stack.cells.shape[1]
        if not stack.gaps.size and rank <= variables < len(stack.cells) / (len(stack.starts) - 1):
            roots = list(map(triangle_of, np.split(stack.cells, stack.starts[1:-1])))
            self.stack = stack_of(roots, self.constraints)
        count = min(rank, *self.stack.cells.shape)
        self.axes = random.standard_normal((variables, rank))
        self.axes[:, :count] = decompose(self.stack.cells, 1, count, True)[1]

    def _start(self, weights: Array, loadings: Array) -> list[Array]:
        pairs = zip((weights, loadings), self.constraints, strict=True)
        weights, loadings = (part if own == FREE else np.abs(part) for part, own in pairs)
        size = math.sqrt(self.stack.total / weights.size)
        return [np.eye(self.rank), size * weights, loadings, np.zeros(self.stack.gaps.size)]

    def _draw(self, positive: bool = False) -> list[Array]:
        """Weights of either sign reach optima that positive ones rarely do, and the reverse."""
        normal = self.random.standard_normal
        weights = normal((len(self.stack.starts) - 1, self.rank))
        if positive:
            return self._start(np.abs(weights), np.abs(normal(self.axes.shape)))
        return self._start(weights, self.axes @ normal((self.rank, self.rank)))

    def _principal_start(self) -> list[Array]:
        start = self._start(np.ones((len(self.stack.starts) - 1, self.rank)), self.axes)
        start[2] = self.axes
        if not any(self.constraints):
            return start
        # The free model has fewer traps, and is near the constrained one when that suits the data.
        free = self.stack._replace(weights_constraint=FREE, loadings_constraint=FREE)
        mixing, weights, loadings, fills = descend(free, start, _ROUGH_TOL, _SEARCH_ITER)[:4]
        signs = np.copysign(1.0, (loadings * np.abs(loadings)).sum(0))
        signs_of_weights = np.copysign(1.0, (weights * weights[:, :1]).sum(0))
        return [mixing * signs * signs_of_weights, np.abs(weights), loadings * signs, fills]

    def _flipped(self, run: Run) -> list[Array]:
        """The best fit so far, with other signs for some weights of a table or two."""
        signs = np.ones_like(run.weights)
        for table in self.random.integers(len(signs), size=self.random.integers(1, 3)):
            signs[table, self.random.integers(self.rank, size=(self.rank + 1) // 2)] = -1.0
        return [run.mixing, run.weights * signs, run.loadings, run.fills]

    def _explore(self, start: Sequence[Array], spare: Sequence[Array], limits: Limits) -> Run:
        """Descend, and go on while a vanished component or a wrong sign holds the fit back.

        ``spare`` is a start from which to replace what vanishes.
        """
        run, revived = descend(self.stack, start, *limits), False
        for _ in range(_FLIP_ROUNDS):
            alive = run.weights.any(0) & run.loadings.any(0) & run.mixing.any(0)
            if not alive.all() and not revived:
                start, revived = [*map(np.where, [alive] * 3, run[:3], spare), run.fills], True
            elif self.stack.weights_constraint != FREE:
                break
            elif (weights := _better_signs(self.stack, run)) is not None:
                start = [run.mixing, weights, run.loadings, run.fills]
            else:
                break
            again = descend(self.stack, start, *limits)
            if not again.sse < run.sse:
                break
            run = again._replace(n_iter=run.n_iter + again.n_iter)
        return run

    def _more_starts(self, best: Run, count: int, limits: Limits, runner: Runner) -> list[Run]:
        """One changes the signs of the best fit so far, and the rest are random."""
        starts = [self._draw(positive=k == 1) for k in range(count)]
        if self.stack.weights_constraint == FREE and self.rank > 1 and count > 1:
            starts[-1] = self._flipped(best)
        runner = runner.unless_small(best.n_iter * _cost(self.stack, self.rank))
        return runner.map(self._explore, [(start, self._draw(), limits) for start in starts])

    def _agreeing(self, ends: Sequence[float]) -> int:
        near = min(ends) + _SAME * abs(min(ends)) + 100.0 * ROUNDING * self.stack.total
        return sum(sse <= near for sse in ends)

    def best(
        self, n_starts: int | None, tol: float, max_iter: int, runner: Runner
    ) -> tuple[Run, int, int]:
        """The best run on the full tables, how many starts reached it, and how many there were."""
        limits = (max(tol, _SEARCH_TOL), min(max_iter, _SEARCH_ITER))
        most = n_starts or _MOST_STARTS
        best = self._explore(self._principal_start(), self._draw(), limits)
        ends, spent = [best.sse], 0.0
        while len(ends) < most:
            enough = len(ends) >= _USUAL_STARTS and self._agreeing(ends) >= _AGREEING
            if n_starts is None and (enough or spent > _BUDGET):
                break
            runs = self._more_starts(best, min(_BATCH, most - len(ends)), limits, runner)
            ends += [run.sse for run in runs]
            spent += sum(run.n_iter for run in runs) * _cost(self.stack, self.rank)
            best = min(best, *runs, key=lambda run: run.sse)
        run = descend(self.stack, best[:4], tol, max(1, max_iter - best.n_iter))
        n_iter, converged = best.n_iter + run.n_iter, run.converged
        if self.stack is not self.full:
            run = descend(self.full, run[:4], tol, 1)
        run = run._replace(n_iter=n_iter, converged=converged)
        return run, self._agreeing(ends), len(ends)
