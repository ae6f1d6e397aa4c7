"""Alternating least squares over the observed visits, for a full or a diagonal core.

The data are a matrix with a row for each visit. Each of its two sides has a design, made of its
modes' loadings, and the model is ``left design × core × right designᵀ``.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from .._algebra.splines import Splines, choose_penalty, pack, pair_products, smooth_rows
from .._algebra.subspaces import Effort
from .._algebra.tensors import contracted, rows_along
from .._algebra.workspace import Factors
from .._data.checks import Array
from .._data.observed import Observed
from .._data.preprocessing import reciprocal
from .._kernels.constraints import FIXED, FREE, NONNEGATIVE, solve_constrained
from .._kernels.momentum import momentum, next_streak
from .._kernels.rows import RowProblems
from .._runtime.tasks import checkpoint
from .visits import Visits, membership

_TUNING_SWEEPS = 30  # The penalties are then held, so that the fit settles.
_SLOW = 0.3  # A sweep that changes more than this share of the last one gets momentum.
_ROUNDING = 1e-14  # Of the total: differences of sums are no more exact.
# Components that cancel can grow for ever. Stop when their own sums of squares add up to this many
# times the model's, and a sweep moves it by less than this share of the SSE.
_CANCELLATION, _CRAWL = 200.0, 1e-7
# The share of a row's prior while the curves are fitted. Fully shrunk scores would bend them.
_WHILE_CURVES_MOVE = 0.05
_WILDEST = 10.0  # A start that explains next to nothing must not be held still.
_FIRST_WAVES = 6  # Random curves are drawn from this many of the smoothest.


class Run(NamedTuple):
    """Where a start has got to. Columns have length 1, and those of a full core are orthogonal."""

    factors: list[Array]
    core: Array
    sse: float
    penalties: dict[int, Array]
    n_iter: int = 0
    converged: bool = False
    diverging: bool = False
    holds_curves: bool = False  # In the last stage, which solves the other modes for themselves.


class Moments(NamedTuple):
    """What each entry of one side knows of the other's design D, of C columns."""

    pulls: Array  # (entries, C): Σ w·x·D
    grams: Array  # (entries or 1, C, C): Σ w·D·Dᵀ


def _polar(matrix: Array) -> Array:
    """The nearest orthonormal columns."""
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    return left @ right


def _whole_squares(run: Run) -> float:
    """The model's sum of squares, gaps included."""
    if run.core.ndim > 1:
        return float(np.vdot(run.core, run.core))
    return float(run.core @ np.prod([factor.T @ factor for factor in run.factors], 0) @ run.core)


def _cancels(run: Run) -> bool:
    return bool(run.core @ run.core > _CANCELLATION * _whole_squares(run))


class SmoothFitter:
    """One problem, which many starts can share."""

    def __init__(
        self,
        data: Observed,
        ranks: Sequence[int],
        splines: Sequence[Splines],
        freedom: float,
        constraints: Sequence[int] | None = None,
    ) -> None:
        """With ``constraints``, one for each mode, the core is diagonal."""
        self.data, self.ranks, self.freedom = data, tuple(ranks), max(freedom, 1.0)
        self.splines, self.diagonal = {own.mode: own for own in splines}, constraints is not None
        self.constraints = constraints or (FREE,) * len(ranks)
        self.visits = visits = Visits.of(data, list(self.splines))
        self.cells, weights = visits.gather(data.values), visits.gather(data.all_weights)
        self.weighted = (self.cells * weights).reshape(len(weights), -1)
        if weights[0].size > 1:
            weights = np.broadcast_to(weights, self.cells.shape)
        self.weights = np.ascontiguousarray(weights.reshape(len(weights), -1))
        self.mean_weight = float(self.weights.mean()) * visits.share
        self.sides = visits.modes, visits.rest
        within = np.indices(self.cells.shape[1:]).reshape(len(visits.rest), -1)
        self.rows = dict(zip(visits.modes + visits.rest, (*visits.rows, *within), strict=True))
        self.members = {m: membership(rows, visits.shape[m]) for m, rows in self.rows.items()}

    def _design(self, factors: Sequence[Array], modes: Sequence[int], side: int) -> Array:
        """For each entry of a side, the products of its loadings in these modes."""
        design = np.ones((self.weighted.shape[side], self.ranks[0] if self.diagonal else 1))
        for mode in modes:
            own = factors[mode][self.rows[mode]]
            design = design * own if self.diagonal else design[:, :, None] * own[:, None, :]
            design = design.reshape(len(own), -1)
        return design

    def _designs(self, factors: Sequence[Array], core: Array) -> tuple[Array, Array]:
        """Two matrices, whose product is the model."""
        left, right = (self._design(factors, modes, k) for k, modes in enumerate(self.sides))
        if self.diagonal:
            return left * core, right
        return left @ core.transpose(sum(self.sides, ())).reshape(left.shape[1], -1), right

    def _moments(self, factors: Sequence[Array], side: int) -> Moments:
        other = self._design(factors, self.sides[1 - side], 1 - side)
        weights, width = self.weights.T if side else self.weights, other.shape[1]
        if weights.shape[1] == len(other):
            grams = weights @ pair_products(other)
        else:
            grams = weights * (other.T @ other).ravel()
        pulls = (other.T @ self.weighted).T if side else self.weighted @ other
        return Moments(pulls, grams.reshape(-1, width, width))

    def ridge(self, run: Run, mode: int) -> float:
        """A normal prior of the loadings' own size, which holds rows that were seldom seen."""
        missing = self.data.n_missing / self.data.values.size
        share = missing * (1.0 if run.holds_curves else _WHILE_CURVES_MOVE)
        # A model that is larger in the gaps than where it was observed is held the more firmly.
        observed = max(self.data.total - run.sse, _ROUNDING * self.data.total) / self.mean_weight
        share *= min(max(_whole_squares(run) / observed, 1.0), _WILDEST) ** 2
        return share * self.visits.shape[mode] * run.sse / self.freedom

    def problems(self, run: Run, mode: int, moments: Moments | None = None) -> RowProblems:
        """The problems of one mode's rows, with the rest held."""
        side, rank = int(mode in self.sides[1]), self.ranks[mode]
        pulls, grams = moments or self._moments(run.factors, side)
        others = [m for m in self.sides[side] if m != mode]
        design = self._design(run.factors, others, side)
        design = design if others else design[:1]
        if self.diagonal:
            design = design * run.core
            rhs, grams = pulls * design, grams * design[:, :, None] * design[:, None, :]
        else:
            core = run.core.transpose(*others, mode, *self.sides[1 - side])
            slopes = (design @ core.reshape(design.shape[1], -1)).reshape(len(design), rank, -1)
            rhs = np.einsum("erc,ec->er", slopes, pulls)
            grams = slopes @ grams @ slopes.transpose(0, 2, 1)
        size, grams, given = self.visits.shape[mode], pack(grams), self.data.row_weights
        if others or not side:
            sums = self.members[mode] @ np.hstack([rhs, grams * np.ones((len(pulls), 1))])
            rhs, grams = sums[:, :rank], np.ascontiguousarray(sums[:, rank:])
        priors = np.full(len(grams), self.ridge(run, mode))
        if given is not None and given.mode == mode and len(grams) == size:
            priors *= given.values
        return RowProblems(grams, np.ascontiguousarray(rhs), priors, np.ones(rank))

    def solve(self, run: Run, mode: int, problems: RowProblems) -> Array:
        """A mode's loadings. While the penalties are being tuned, this updates the run's."""
        if mode not in self.splines:
            loadings = np.array(run.factors[mode], order="C")
            solve_constrained(problems, self.constraints[mode], loadings[:0], loadings)
            return loadings
        splines, penalties = self.splines[mode], run.penalties
        if run.n_iter < _TUNING_SWEEPS:
            lines = np.eye(self.ranks[mode]) if self.diagonal else rows_along(run.core, mode)
            axes = lines if self.diagonal else np.linalg.eigh(lines @ lines.T)[1]
            variance = run.sse / self.freedom
            penalties[mode] = choose_penalty(problems, splines, variance, axes, penalties.get(mode))
        nonnegative = bool(self.constraints[mode] & NONNEGATIVE)
        return smooth_rows(problems, splines, penalties[mode], nonnegative)

    def _with_factor(self, run: Run, mode: int, loadings: Array) -> Run:
        """Put loadings in the run, in standard form, and move their size into the core."""
        factors = list(run.factors)
        if self.diagonal:
            lengths = np.linalg.norm(loadings, axis=0)
            factors[mode] = np.where(lengths > 0.0, loadings * reciprocal(lengths), factors[mode])
            return run._replace(factors=factors, core=run.core * np.maximum(lengths, 1e-8))
        if mode in self.splines:  # Even a component with nothing in it stays a curve.
            waves = self.splines[mode].waves
            factors[mode] = waves @ _polar(waves.T @ loadings)
        else:
            factors[mode] = _polar(loadings) * loadings.any(1, keepdims=True)
        # A basis that turned within its span would drift away from its penalty.
        factors[mode] = factors[mode] @ _polar(factors[mode].T @ run.factors[mode])
        core = contracted(run.core, loadings.T @ factors[mode], mode)
        return run._replace(factors=factors, core=core)

    def _with_core(self, run: Run, moments: Moments) -> Run:
        """The least-squares core, which undoes any shrinkage. ``moments`` are the right side's."""
        (pulls, grams), design = moments, self._design(run.factors, self.sides[1], 1)
        squares = (design.T @ design).reshape(1, -1) if len(grams) == 1 else pair_products(design)
        left, right, grams = pulls.shape[1], design.shape[1], grams.reshape(len(grams), -1)
        if self.diagonal:
            system, rhs = (grams * squares).sum(0).reshape(left, left), (pulls * design).sum(0)
        else:
            blocks = (grams.T @ squares).reshape(left, left, right, right)
            system = blocks.transpose(0, 2, 1, 3).reshape(left * right, -1)
            rhs = (pulls.T @ design).ravel()
        floor = _ROUNDING * (system.diagonal().max() or 1.0)
        cells = np.linalg.solve(system + floor * np.eye(len(rhs)), rhs)
        if self.diagonal:
            core = cells = cells if (cells > 0.0).all() else run.core
        else:
            order = sum(self.sides, ())
            core = cells.reshape([self.ranks[m] for m in order]).transpose(np.argsort(order))
        sse = self.data.total - cells @ (2.0 * rhs - system @ cells)
        return run._replace(core=np.ascontiguousarray(core), sse=max(float(sse), 0.0))

    def _is_held(self, run: Run, mode: int) -> bool:
        return bool(self.constraints[mode] & FIXED) or (run.holds_curves and mode in self.splines)

    def _sweep(self, run: Run) -> Run:
        for side, modes in enumerate(self.sides):
            moments = self._moments(run.factors, side)
            for mode in modes:
                if not self._is_held(run, mode):
                    loadings = self.solve(run, mode, self.problems(run, mode, moments))
                    run = self._with_factor(run, mode, loadings)
        return self._with_core(run, moments)._replace(n_iter=run.n_iter + 1)

    def start(self, given: Factors, random: np.random.Generator, fixed: Mapping[int, Array]) -> Run:
        """From the leading columns of any given factors, and random ones where those are few."""
        factors = []
        for mode, (size, rank) in enumerate(zip(self.visits.shape, self.ranks, strict=True)):
            known = fixed.get(mode, given[mode] if given else None)
            known = np.empty((size, 0)) if known is None else known[:, known.any(0)][:, :rank]
            factor = np.hstack([known, self._draw(mode, rank - known.shape[1], random)])
            if self.constraints[mode] & NONNEGATIVE:
                factor = np.abs(factor)
            if self.diagonal:
                factors.append(factor * reciprocal(np.linalg.norm(factor, axis=0)))
            else:
                factors.append(_polar(factor))
        run = Run(factors, np.full(self.ranks[0], 1e-3 * math.sqrt(self.data.total)), 0.0, {})
        run = self._with_core(run, self._moments(factors, 1))
        return run._replace(sse=min(run.sse, self.data.total))

    def _draw(self, mode: int, count: int, random: np.random.Generator) -> Array:
        """Random curves; or within a visit, random mixtures of the data's strong directions."""
        if mode in self.splines:
            waves = self.splines[mode].waves[:, : max(_FIRST_WAVES, self.ranks[mode])]
            return waves @ random.standard_normal((waves.shape[1], count))
        drawn = random.standard_normal((self.visits.shape[mode], count))
        if count and mode in self.sides[1]:
            rows = rows_along(self.cells, 1 + self.sides[1].index(mode))
            drawn = _polar(rows @ (rows.T @ drawn))
        return drawn

    def _distance(self, new: Run, old: Run) -> float:
        """The sum of squares by which two models differ, with each visit at its mean weight."""
        (a, b), (c, d) = self._designs(new.factors, new.core), self._designs(old.factors, old.core)
        left, right = np.hstack([a - c, c]), np.hstack([b, b - d])
        return float(np.vdot((left.T * self.weights.mean(1)) @ left, right.T @ right))

    def _ahead(self, run: Run, last: Run, weight: float) -> Run:
        ahead = run._replace(core=run.core + weight * (run.core - last.core))
        if self.diagonal:
            ahead = ahead._replace(core=np.maximum(ahead.core, 0.5 * run.core))
        for mode, (new, old) in enumerate(zip(run.factors, last.factors, strict=True)):
            if self.constraints[mode] == FREE and not self._is_held(run, mode):
                ahead = self._with_factor(ahead, mode, new + weight * (new - old))
        return ahead

    def descend(self, run: Run, effort: Effort) -> Run:
        """The penalties move with the fit, which leaves no objective, so moves are measured."""
        last, streak, before = run, 0, math.inf
        while run.n_iter < effort.max_iter:
            checkpoint()
            ahead = self._ahead(run, last, momentum(streak)) if streak else run
            last, run = run, self._sweep(ahead)
            change = self._distance(run, last)
            if change <= effort.tol * run.sse + 0.1 * _ROUNDING * self.data.total:
                if not streak:
                    return run._replace(converged=True)
                streak = 0
                continue
            if self.diagonal and change <= _CRAWL * run.sse and _cancels(run):
                return run._replace(converged=True, diverging=True)
            moves = zip(run.factors, ahead.factors, last.factors, strict=True)
            helped = sum(np.vdot(new - tried, new - old) for new, tried, old in moves) > 0.0
            helped = helped and (run.sse < last.sse or change < before)
            slow = streak > 0 or change > _SLOW * before
            streak, before = next_streak(streak, bool(helped and slow)), change
        return run._replace(converged=False)

    def model(self, factors: Sequence[Array], core: Array) -> Array:
        """Its values at each visit, shaped as the cells."""
        left, right = self._designs(factors, core)
        return (left @ right.T).reshape(self.cells.shape)

    def sse(self, run: Run) -> float:
        residuals = (self.cells - self.model(run.factors, run.core)).reshape(self.weighted.shape)
        return float(np.vdot(residuals * self.weights, residuals))
