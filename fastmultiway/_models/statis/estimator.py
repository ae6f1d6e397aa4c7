"""From a compromise to its sparse axes. The full fit and every resample run `Estimator.axes`.

Callers hold BLAS to one thread.
"""

import math
from statistics import NormalDist
from typing import Any, NamedTuple, Self

import numpy as np

from ..._algebra.spectrum import signed, triangle_of
from ..._data import checks
from ..._data.checks import Array
from .compromise import Compromise
from .normal_scores import NormalScores
from .significance import LEVEL, NoiseTest
from .solver import SOLVERS, Axes, AxesProblem, Settings

TOL, MAX_ITER, N_PENALTIES = 1e-8, 20_000, 30
PATH_TOL = 1e-4  # Enough to compare fits on a path, or over resamples.
_MOST_RIDGE = 1e30  # Past this many leading eigenvalues the axes stay put, and Θ would underflow.


class Estimate(NamedTuple):
    """Sparse axes, with penalties in the compromise's own units."""

    axes: Array  # (J, K), with columns of length 1, or 0 where a given l1 empties them.
    explained: Array
    l1: Array
    l2: float
    converged: bool
    n_iter: int
    tested: Array | None = None  # The p-values that selected the variables.


def estimate_of(problem: AxesProblem, found: Axes, settings: Settings, ordered: bool) -> Estimate:
    """If ``ordered``, each axis is the one that adds most variance to those before it."""
    largest = np.maximum(np.abs(found.theta).max(1), 1e-300)
    axes = found.theta.T / largest
    axes = signed(axes / np.maximum(np.linalg.norm(axes, axis=0), 1.0)) + 0.0
    scores, order = problem.root @ axes, np.arange(axes.shape[1])
    if ordered:
        from scipy.linalg import qr

        order = qr(scores, mode="r", pivoting=True, check_finite=False)[1]
    return Estimate(
        np.ascontiguousarray(axes[:, order]),
        np.square(triangle_of(scores[:, order]).diagonal()),
        2.0 * problem.unit * found.thresholds[order],
        problem.unit * settings.l2,
        found.converged,
        found.n_iter,
    )


def walk_and_choose(
    problem: AxesProblem, thresholds: Array, settings: Settings, keep: float
) -> tuple[list[Estimate], int]:
    """The fits on a path, and the position of the sparsest that keeps this share of variance.

    Among equally sparse ones it is the least shrunk, whose axes are furthest from emptying.
    """
    path = list(problem.walk(thresholds, settings._replace(tol=max(settings.tol, PATH_TOL))))
    if not path:
        raise ValueError("The smallest l1 on the path already empties an axis. Start lower.")
    fits, finished = [estimate_of(problem, axes, settings, ordered=True) for axes in path], set()
    while True:
        kept = np.array([fit.explained.sum() for fit in fits])
        enough = np.flatnonzero(kept >= min(keep * problem.shares.sum(), kept.max()))
        best = int(min(enough, key=lambda k: np.count_nonzero(fits[k].axes)))
        if best in finished:
            return fits, best
        finished.add(best)
        axes = problem.solve(path[best].thresholds, None, settings, path[best].theta)
        if not axes.empty.size:
            fits[best] = estimate_of(problem, axes, settings, ordered=True)


def _per_axis(option: Any, name: str, count: int) -> list[Any]:
    values = list(option) if checks.is_sequence(option) else [option] * count
    if len(values) != count:
        raise ValueError(
            f"{name} has {len(values)} entries for {count} axes. Give one, or one for each."
        )
    return values


def read_share(value: Any, name: str) -> float:
    return checks.real(value, name, 1.0, positive=True)


class Estimator(NamedTuple):
    """The user's options, checked. With no ``l1``, ``counts`` or ``keep``, noise decides."""

    n_axes: int
    l1: Array | None
    counts: Array | None
    keep: float | None
    false_discovery: float | None
    l2: float | None  # None is the leading eigenvalue.
    solver: str
    tol: float
    max_iter: int
    known: bool = False  # Whether the full fit has shown that `n_axes` axes exist.

    @classmethod
    def read(
        cls,
        n_axes: int,
        n_variables: int,
        *,
        l1: Any = "auto",
        l2: float | str = "auto",
        n_nonzero: Any = None,
        keep: float | None = None,
        false_discovery: float | None = None,
        solver: str = "auto",
        tol: float = TOL,
        max_iter: int = MAX_ITER,
    ) -> Self:
        rules = {"n_nonzero": n_nonzero, "keep": keep, "false_discovery": false_discovery}
        given = [name for name, value in rules.items() if value is not None]
        if len(given := given + ["l1"] * (not checks.is_auto(l1))) > 1:
            raise ValueError(f"{given[0]} replaces {given[1]}. Give only one of them.")
        penalties = counts = None
        if not checks.is_auto(l1):
            values = _per_axis(l1, "l1", n_axes)
            penalties = np.array([checks.real(x, 'l1, unless "auto",') for x in values])
        if n_nonzero is not None:
            values = _per_axis(n_nonzero, "n_nonzero", n_axes)
            counts = np.array([checks.whole(x, "n_nonzero", 1, n_variables) for x in values])
        return cls(
            n_axes,
            penalties,
            counts,
            None if keep is None else read_share(keep, "keep"),
            None if false_discovery is None else read_share(false_discovery, "false_discovery"),
            None if checks.is_auto(l2) else checks.real(l2, 'l2, unless "auto",'),
            checks.choice(solver, "solver", SOLVERS),
            checks.real(tol, "tol"),
            checks.whole(max_iter, "max_iter"),
        )

    @property
    def tests_noise(self) -> bool:
        return self.l1 is None and self.counts is None and self.keep is None

    def settings(self, problem: AxesProblem) -> Settings:
        l2 = 1.0 if self.l2 is None else min(self.l2 / problem.unit, _MOST_RIDGE)
        return Settings(l2, self.solver, self.tol, self.max_iter)

    def axes(self, compromise: Compromise, scores: NormalScores | None) -> Estimate:
        """Up to ``n_axes``. It needs the ``scores`` only if it `tests_noise`."""
        if scores is not None:
            return self._above_noise(compromise, scores)
        problem = AxesProblem(compromise, self.n_axes)
        settings, count = self.settings(problem), len(problem.shares)
        if self.keep is not None:
            thresholds = problem.default_path(N_PENALTIES)
            fits, best = walk_and_choose(problem, thresholds, settings, self.keep)
            return fits[best]
        l1 = np.zeros(count) if self.l1 is None else self.l1[:count]
        counts = None if self.counts is None else self.counts[:count]
        found = problem.search(l1 / (2.0 * problem.unit), counts, settings)
        # Axes that the user told apart stay where the user put them.
        alike = not np.ptp(l1 if counts is None else counts)
        return estimate_of(problem, found, settings, ordered=alike)

    def _above_noise(self, compromise: Compromise, scores: NormalScores) -> Estimate:
        """The elastic net on the variables that pass, started from the axes of their ranks."""
        test, size = NoiseTest(scores), scores.cells.shape[1]
        signal = test.signal(self.n_axes, self.false_discovery, self.known)
        if not signal.axes.size:
            return Estimate(signal.axes, np.empty(0), np.empty(0), self.l2 or 0.0, True, 0)
        problem = AxesProblem(compromise.on(signal.passed), signal.axes.shape[1])
        settings = self.settings(problem)
        start = problem.start_at(signal.axes[signal.passed, : len(problem.shares)], settings)
        # A loading must pass at LEVEL over all that are left, or at the rate that its variable did.
        level = max(LEVEL / signal.passed.sum(), signal.p_values[signal.passed].max()) / len(start)
        rows = (scores.weights.sum() - scores.n_tables) / test.inflation[signal.passed].mean()
        correlation = -NormalDist().inv_cdf(level / 2.0) / math.sqrt(max(rows, 1.0))
        thresholds = problem.thresholds_at(start, correlation)
        found = problem.solve(thresholds, None, settings, start)
        fit = estimate_of(problem, found, settings, ordered=True)
        used = fit.axes.any(0)
        axes = np.zeros((size, used.sum()))
        axes[signal.passed] = fit.axes[:, used]
        return fit._replace(
            axes=axes, explained=fit.explained[used], l1=fit.l1[used], tested=signal.p_values
        )
