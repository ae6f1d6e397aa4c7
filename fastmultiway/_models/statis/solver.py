"""Sparse axes of a compromise, on a working set that screening keeps small.

Everything here is in units of the compromise's leading eigenvalue.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..._algebra.spectrum import signed, triangle_of
from ..._algebra.tensors import contracted
from ..._data.checks import Array
from ..._kernels.coordinate_descent import HOLD_ZEROS
from ..._kernels.linalg import cutoff
from ..._runtime.tasks import SLICE_WORK, checkpoint
from .compromise import Compromise, is_wide
from .kernels import Outer, WorkingSet, advance_axes, pull_on

SOLVERS = ("auto", "cd", "varpro")
KEPT_VARIANCE = 0.9
_SCREEN_FROM = 100  # Variables; below this, all of them work.
_MARGIN = 0.8  # Variables this near their threshold join the working set.
_MAX_GRAM = 5000
_PATIENCE = 1000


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

    def unit_length(self) -> Array:
        largest = np.maximum(np.abs(self.theta).max(1), 1e-300)
        axes = self.theta.T / largest
        return signed(axes / np.maximum(np.linalg.norm(axes, axis=0), 1.0)) + 0.0


def _near(pulls: Array, thresholds: Array, counts: Array, margin: float) -> Array:
    """The variables whose pull on some axis reaches this share of its threshold."""
    levels = [cutoff(p, c) if c else t for p, t, c in zip(pulls, thresholds, counts, strict=True)]
    return np.asarray((pulls >= margin * np.array(levels)[:, None]).any(0))


class AxesProblem:
    def __init__(self, compromise: Compromise, shares: Array, dense: Array) -> None:
        root, outer = compromise.root, compromise.outer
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

    def adjusted_shares(self, axes: Array) -> Array:
        """What each axis adds to those before it, by QR (Zou, Hastie and Tibshirani)."""
        return np.square(triangle_of(self.root @ axes).diagonal())

    def _working_set(self, members: Array, theta: Array, solver: str, counted: bool) -> WorkingSet:
        columns = self.root.take(members, 1)
        columns *= self.stretch
        descends = not counted and (
            solver == "cd" or (solver == "auto" and len(members) <= min(len(columns), _SCREEN_FROM))
        )
        if descends and len(members) > _MAX_GRAM:
            raise ValueError(
                f'solver="cd" needs a Gram matrix of the {len(members):,} active variables, above '
                f'its limit of {_MAX_GRAM:,}. Use solver="auto", which reaches the same axes.'
            )
        gram = columns.T @ columns if descends else np.empty((0, 0))
        part = theta.take(members, 1)
        return WorkingSet(columns, columns.T.copy(), gram, part, part.copy())

    def _descend(
        self, thresholds: Array, counts: Array, settings: Settings, start: Array | None = None
    ) -> Axes:
        l2, solver, tol, max_iter = settings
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
                working = self._working_set(np.flatnonzero(members), theta, solver, counted)
            cost = (
                4.0 * len(theta) * (working.columns.size + self.outer.matrix.size)
                + 300.0 * working.gram.size
            )
            steps = min(
                max_iter - done, math.ceil(SLICE_WORK / cost), 8 + done if screens else max_iter
            )
            converged, taken, streak = advance_axes(
                working, self.outer, thresholds, counts, l2, tol, streak, steps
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
        self, thresholds: Array, counts: Array, settings: Settings, start: Array | None = None
    ) -> Axes:
        """Counts above zero replace the thresholds."""
        if counts.any():
            return self._keep_counts(counts, settings, start)
        axes = self._descend(thresholds, counts, settings, start)
        if axes.empty.size and start is None:
            # A dense axis that mixes two sparse ones is weaker than either, so let them part first.
            gentle = self._descend(np.minimum(thresholds, 0.5 * self.ceilings()), counts, settings)
            return self._descend(thresholds, counts, settings, gentle.theta)
        return axes

    def _pulls(self, theta: Array) -> Array:
        """The size of every loading after a gradient step, before it is thresholded."""
        scores = contracted(self.root, theta.T * self.stretch, 1)
        pull = pull_on(scores.T.copy(), self.outer)
        return np.abs(theta + contracted(self.root, pull.T * self.stretch, 0))

    def walk(self, thresholds: Array, settings: Settings) -> Iterator[Axes]:
        """Solve for rising thresholds, each from the one before, until an axis empties."""
        count, start = len(self.shares), None
        for threshold in thresholds:
            axes = self.solve(np.full(count, threshold), np.zeros(count, np.int64), settings, start)
            if axes.empty.size:
                return
            start = axes.theta if threshold else None
            yield axes

    def default_path(self, count: int) -> Array:
        return np.append(0.0, np.geomspace(0.02, 1.0, count - 1) * self.ceilings().min())


def sparsest_keeping(axes: list[Array], shares: list[Array], dense_share: float) -> int:
    """The position of the sparsest fit that keeps enough of the dense axes' variance.

    Among equally sparse ones it is the least shrunk, whose axes are furthest from emptying.
    """
    kept = np.array([share.sum() for share in shares])
    good = np.flatnonzero(kept >= min(KEPT_VARIANCE * dense_share, kept.max()))
    return int(min(good, key=lambda k: np.count_nonzero(axes[k])))
