"""Sparse axes of a compromise, on a working set that screening keeps small.

Everything here is in units of the compromise's leading eigenvalue.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..._algebra.spectrum import triangle_of
from ..._algebra.tensors import contracted
from ..._data.checks import Array
from ..._kernels.coordinate_descent import HOLD_ZEROS
from ..._kernels.linalg import cutoff
from ..._runtime.tasks import SLICE_WORK, checkpoint
from .compromise import Compromise, is_wide
from .kernels import Outer, WorkingSet, advance_axes, pull_on
from .starts import grown_axis, noise_variance

SOLVERS = ("auto", "cd", "varpro")
_SCREEN_FROM = 100  # Variables; below this, all of them work.
_MARGIN = 0.8  # Variables this near their threshold join the working set.
_MAX_GRAM = 5000  # Variables that coordinate descent may hold a Gram matrix of.
_PATIENCE = 1000  # Steps for counts to settle, before their supports are held.
_FIRST_STEPS = 8  # Before the working set is first checked. Later checks come ever more rarely.
_DESCENT_COST = 300.0  # Of a step of coordinate descent, in passes over its Gram matrix.
_GENTLE = 0.5  # A threshold under this share of an axis's largest pull is far from emptying it.
_PATH_FROM = 0.02  # Of the threshold that empties an axis.
_FEW = 0.25  # An axis on less than this share of the variables can hide from the dense axes.
_LEAST_GROUP = 5  # Variables in a second start, for an axis that the first left nearly empty.
_TIED = 1e-9  # Objectives closer than this share are one optimum.


class Settings(NamedTuple):
    l2: float
    solver: str
    tol: float
    max_iter: int


class Axes(NamedTuple):
    theta: Array  # One row for each axis.
    thresholds: Array  # l1 / 2
    converged: bool
    n_iter: int

    @property
    def empty(self) -> Array:
        return np.flatnonzero(~self.theta.any(1))


def _near(pulls: Array, thresholds: Array, counts: Array, margin: float) -> Array:
    """The variables whose pull on some axis reaches this share of its threshold."""
    levels = [cutoff(p, c) if c else t for p, t, c in zip(pulls, thresholds, counts, strict=True)]
    return np.asarray((pulls >= margin * np.array(levels)[:, None]).any(0))


class AxesProblem:
    """The objective of `sparse_statis_dual`, for up to ``count`` axes of a compromise."""

    def __init__(self, compromise: Compromise, count: int) -> None:
        shares, dense = compromise.axes(count)
        root, outer = compromise.root, compromise.outer
        self.rows = root
        if not is_wide(root):  # A square root serves as well as the tall one.
            root, outer = triangle_of(root), None
        self.root, self.shares, self.dense = np.ascontiguousarray(root), shares, dense
        self.unit = compromise.size * float(shares[0])  # The leading eigenvalue.
        self.stretch = 1.0 / math.sqrt(shares[0])
        self._outer = self.root @ self.root.T if outer is None else outer

    @property
    def outer(self) -> Outer:
        self._outer = np.require(self._outer, None, "W")  # Dask hands over read-only arrays.
        return Outer(self._outer, self.stretch)

    def ceilings(self) -> Array:
        """The threshold that empties each dense axis."""
        return np.abs(self.dense).max(0) * self.shares / self.shares[0]

    def _scores(self, theta: Array) -> Array:
        return contracted(self.root, theta.T * self.stretch, 1)

    def _times_s(self, theta: Array) -> Array:
        return contracted(self.root, self._scores(theta) * self.stretch, 0)

    def start_at(self, axes: Array, settings: Settings) -> Array:
        """The Θ that the ridge alone would give these columns, if they were eigenvectors."""
        units = axes.T / np.linalg.norm(axes, axis=0)[:, None]
        variances = np.square(self._scores(units)).sum(0)[:, None]
        return np.ascontiguousarray(units * variances / np.maximum(variances + settings.l2, 1e-300))

    def thresholds_at(self, theta: Array, correlation: float) -> Array:
        """What drops a variable that has this correlation with each axis's scores.

        It is judged for the variable of least variance, and stays far from emptying an axis.
        """
        units = theta / np.maximum(np.linalg.norm(theta, axis=1, keepdims=True), 1e-300)
        least = self.stretch * math.sqrt(np.einsum("ij,ij->j", self.root, self.root).min())
        thresholds = correlation * least * np.linalg.norm(self._scores(units), axis=0)
        return np.minimum(thresholds, _GENTLE * np.abs(self._times_s(units)).max(1))

    def _working_set(self, members: Array, theta: Array, solver: str, counted: bool) -> WorkingSet:
        columns = self.root.take(members, 1)
        columns *= self.stretch
        descends = not counted and (
            solver == "cd" or (solver == "auto" and len(members) <= min(len(columns), _SCREEN_FROM))
        )
        if descends and len(members) > _MAX_GRAM:
            raise ValueError(
                f'solver="cd" needs a Gram matrix of the {len(members):,} active variables, above '
                f'its limit of {_MAX_GRAM:,}. Use solver="auto", which has no such limit.'
            )
        gram = columns.T @ columns if descends else np.empty((0, 0))
        part = theta.take(members, 1)
        return WorkingSet(columns, columns.T.copy(), gram, part, part.copy())

    def _descend(
        self, thresholds: Array, counts: Array, settings: Settings, start: Array | None = None
    ) -> Axes:
        l2, max_iter = settings.l2, settings.max_iter
        eigenvalues, thresholds = (self.shares / self.shares[0])[:, None], np.array(thresholds)
        ridge = np.ascontiguousarray(self.dense.T) * (eigenvalues / (eigenvalues + l2))
        size, counted = ridge.shape[1], bool(counts.any())
        if not thresholds.any() and ((counts == 0) | (counts == size)).all():
            return Axes(ridge, thresholds, True, 0)
        theta = ridge if start is None else np.array(start)
        holds = counts[0] == HOLD_ZEROS
        screens = size > _SCREEN_FROM and not holds
        wanted = theta.any(0) if holds else np.ones(size, bool)
        if screens:  # At the dense start, the pull on each variable is S·φ.
            pulls = np.abs(ridge) * (eigenvalues + l2) if start is None else self._pulls(theta)
            wanted = _near(pulls, thresholds, counts, _MARGIN) | (
                start is not None and theta.any(0)
            )
        members, working, done, streak = wanted, None, 0, 0
        while True:
            checkpoint()
            if working is None:
                members, streak = wanted, 0
                working = self._working_set(
                    np.flatnonzero(members), theta, settings.solver, counted
                )
            cost = (
                4.0 * len(theta) * (working.columns.size + self.outer.matrix.size)
                + _DESCENT_COST * working.gram.size
            )
            steps = min(
                max_iter - done,
                math.ceil(SLICE_WORK / cost),
                _FIRST_STEPS + done if screens else max_iter,
            )
            converged, taken, streak = advance_axes(
                working, self.outer, thresholds, counts, l2, settings.tol, streak, steps
            )
            done += taken
            theta = np.zeros_like(theta)
            theta[:, members] = working.theta
            if screens:
                pulls = self._pulls(theta)
                wanted = _near(pulls, thresholds, counts, _MARGIN) | theta.any(0)
                entering = (_near(pulls, thresholds, counts, 1.0) & ~members).any()
                converged = converged and not entering
                if entering or 2 * wanted.sum() < members.sum():
                    working = None
            if converged or done >= max_iter:
                return Axes(theta, thresholds, converged, done)

    def _keep_counts(self, counts: Array, settings: Settings, start: Array | None) -> Axes:
        """Let the thresholds follow the counts.

        They oscillate where two variables trade places. Then the supports are held as they
        stand, and the axes converge on them with the ridge alone.
        """
        first = settings._replace(max_iter=min(settings.max_iter, _PATIENCE))
        axes = self._descend(np.zeros(len(counts)), counts, first, start)
        if axes.converged or axes.n_iter == settings.max_iter:
            return axes
        rest = settings._replace(max_iter=settings.max_iter - axes.n_iter)
        held = self._descend(
            np.zeros(len(counts)), np.full_like(counts, HOLD_ZEROS), rest, axes.theta
        )
        return held._replace(thresholds=axes.thresholds, n_iter=axes.n_iter + held.n_iter)

    def solve(
        self,
        thresholds: Array,
        counts: Array | None,
        settings: Settings,
        start: Array | None = None,
    ) -> Axes:
        """One optimum, by default from the dense axes. Counts replace the thresholds."""
        if counts is not None:
            return self._keep_counts(np.array(counts, np.int64), settings, start)
        counts = np.zeros(len(thresholds), np.int64)
        axes = self._descend(thresholds, counts, settings, start)
        if axes.empty.size and start is None:
            # A dense axis that mixes two sparse ones is weaker than either, so let them part first.
            gentle = self._descend(
                np.minimum(thresholds, _GENTLE * self.ceilings()), counts, settings
            )
            return self._descend(thresholds, counts, settings, gentle.theta)
        return axes

    def search(self, thresholds: Array, counts: Array | None, settings: Settings) -> Axes:
        """`solve`, and again from the largest entries of S if noise could have made an axis."""
        found = self.solve(thresholds, counts, settings)
        size, sizes = self.root.shape[1], np.maximum(np.count_nonzero(found.theta, axis=1), 1)
        if size < _SCREEN_FROM:
            return found
        scores, squares = self.root @ found.theta.T, np.square(found.theta)
        alone = squares @ np.einsum("ij,ij->j", self.root, self.root)
        doubtful = np.square(scores).sum(0) <= alone * noise_variance(self.rows, sizes)
        doubtful &= sizes < _FEW * size
        if not doubtful.any():
            return found
        start = found.theta * ~doubtful[:, None]
        for k in np.flatnonzero(doubtful):
            taken = np.linalg.qr(self.root @ start[start.any(1)].T)[0]
            rest = self.root - taken @ (taken.T @ self.root)
            start[k] = grown_axis(rest, max(sizes[k], _LEAST_GROUP))
        if not start.any(1).all():  # The other axes have left nothing.
            return found
        rival = self.solve(thresholds, counts, settings, self.start_at(start.T, settings))
        ours, theirs = (self._merit(axes, counts is not None, settings) for axes in (found, rival))
        return rival if theirs > ours * (1.0 + _TIED) else found

    def _merit(self, axes: Axes, counted: bool, settings: Settings) -> float:
        """Minus the objective. Counts move the penalties, so they go by the scores' variance."""
        theta = axes.theta
        if counted:
            units = theta / np.maximum(np.linalg.norm(theta, axis=1, keepdims=True), 1e-300)
            return float(np.square(triangle_of(self._scores(units)).diagonal()).sum())
        gain = 2.0 * np.linalg.norm(self._times_s(theta), "nuc")  # At the best Φ.
        cost = np.square(self._scores(theta)).sum() + settings.l2 * np.square(theta).sum()
        return float(gain - cost - 2.0 * axes.thresholds @ np.abs(theta).sum(1))

    def _pulls(self, theta: Array) -> Array:
        """The size of every loading after a gradient step, before it is thresholded."""
        scores = self._scores(theta)
        pull = pull_on(scores.T.copy(), self.outer)
        return np.abs(theta + contracted(self.root, pull.T * self.stretch, 0))

    def walk(self, thresholds: Array, settings: Settings) -> Iterator[Axes]:
        """Solve for rising thresholds, each from the one before, until an axis empties."""
        count, start = len(self.shares), None
        for threshold in thresholds:
            axes = self.solve(np.full(count, threshold), None, settings, start)
            if axes.empty.size:
                return
            start = axes.theta if threshold else None
            yield axes

    def default_path(self, count: int) -> Array:
        return np.append(0.0, np.geomspace(_PATH_FROM, 1.0, count - 1) * self.ceilings().min())
