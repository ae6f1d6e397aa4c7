"""Sparse STATIS-dual."""

from typing import Any, NamedTuple

import numpy as np

from ..._data import checks
from ..._data.checks import Array
from ..._data.notices import ConvergenceWarning, warn
from ..._runtime.tasks import Runner
from ..._runtime.threads import serial_blas
from .compromise import Compromise
from .fit import SparseStatisFit
from .solver import SOLVERS, Axes, AxesProblem, Settings, sparsest_keeping
from .study import Study

TOL, MAX_ITER, N_PENALTIES = 1e-8, 20_000, 30
PATH_TOL = 1e-4  # Enough to compare the fits on a path. The chosen one is then finished.


class SparseStudy(NamedTuple):
    study: Study
    compromise: Compromise
    problem: AxesProblem
    settings: Settings

    def result(self, axes: Axes) -> SparseStatisFit:
        unit, columns = self.problem.unit, axes.unit_length()
        return SparseStatisFit.of(
            self.study, self.compromise, self.problem.adjusted_shares(columns), columns,
            l1=2.0 * unit * axes.thresholds, l2=unit * self.settings.l2,
            converged=axes.converged, n_iter=axes.n_iter,
        )  # fmt: skip


def pose(
    tables: Any,
    n_components: int,
    *,
    l2: float | str = "auto",
    solver: str = "auto",
    tol: float = TOL,
    max_iter: int = MAX_ITER,
    scale: bool = True,
    normalize: bool = False,
    masses: Any = None,
    workers: int | None = None,
) -> SparseStudy:
    """Check the arguments, and find the dense axes. The caller holds BLAS to one thread."""
    ridge = None if checks.is_auto(l2) else checks.real(l2, 'l2, unless "auto",')
    options = (
        checks.choice(solver, "solver", SOLVERS),
        checks.real(tol, "tol"),
        checks.whole(max_iter, "max_iter"),
    )
    runner = Runner(workers)
    study = Study.read(tables, True, scale, normalize, masses, runner)
    compromise = study.compromise(runner)
    problem = AxesProblem(compromise, *study.axes(compromise, n_components))
    # Past 1e30 the axes no longer change, and Θ would underflow.
    return SparseStudy(
        study,
        compromise,
        problem,
        Settings(1.0 if ridge is None else min(ridge / problem.unit, 1e30), *options),
    )


def _per_axis(option: Any, name: str, count: int) -> list[Any]:
    values = list(option) if checks.is_sequence(option) else [option] * count
    if len(values) != count:
        raise ValueError(
            f"{name} has {len(values)} entries for {count} axes. Give one, or one for each."
        )
    return values


def read_sparsity(problem: AxesProblem, l1: Any, n_nonzero: Any) -> tuple[Array | None, Array]:
    """Each axis's threshold, or None to choose them, and each one's count, or 0."""
    size, count = problem.dense.shape
    if n_nonzero is not None:
        if not checks.is_auto(l1):
            raise ValueError("n_nonzero replaces l1. Give only one of them.")
        counts = [
            checks.whole(n, "n_nonzero", 1, size) for n in _per_axis(n_nonzero, "n_nonzero", count)
        ]
        return np.zeros(count), np.array(counts, np.int64)
    if checks.is_auto(l1):
        return None, np.zeros(count, np.int64)
    values = [checks.real(value, 'l1, unless "auto",') for value in _per_axis(l1, "l1", count)]
    return np.array([value / (2.0 * problem.unit) for value in values]), np.zeros(count, np.int64)


def walk_and_choose(
    problem: AxesProblem, thresholds: Array, settings: Settings
) -> tuple[list[Axes], int]:
    """The fits on a path, and the position of the best."""
    path = list(problem.walk(thresholds, settings._replace(tol=max(settings.tol, PATH_TOL))))
    if not path:
        raise ValueError("The smallest l1 on the path already empties an axis. Start lower.")
    columns = [axes.unit_length() for axes in path]
    shares, finished = [problem.adjusted_shares(c) for c in columns], set()
    while (best := sparsest_keeping(columns, shares, problem.shares.sum())) not in finished:
        finished.add(best)
        axes = problem.solve(
            path[best].thresholds,
            np.zeros(len(problem.shares), np.int64),
            settings,
            path[best].theta,
        )
        if not axes.empty.size:
            path[best], columns[best] = axes, axes.unit_length()
            shares[best] = problem.adjusted_shares(columns[best])
    return path, best


def find_axes(
    problem: AxesProblem, thresholds: Array | None, counts: Array, settings: Settings
) -> Axes:
    if thresholds is None:
        path, best = walk_and_choose(problem, problem.default_path(N_PENALTIES), settings)
        return path[best]
    return problem.solve(thresholds, counts, settings)


def refuse_empty(axes: Axes, problem: AxesProblem) -> None:
    for k in axes.empty:
        l1, ceiling = 2.0 * problem.unit * np.array([axes.thresholds[k], problem.ceilings()[k]])
        raise ValueError(
            f"l1={l1:.4g} empties axis {k + 1}: it keeps no variable. Lower it well below "
            f"{min(l1, ceiling):.4g}, or give n_nonzero."
        )


def trouble_with(fit: SparseStatisFit) -> str:
    message = f"The sparse axes did not converge in {fit.n_iter} steps. Raise max_iter, tol or l2."
    return "" if fit.converged else message


def sparse_statis_dual(
    tables: Any,
    n_components: int = 2,
    *,
    l1: Any = "auto",
    l2: float | str = "auto",
    n_nonzero: Any = None,
    solver: str = "auto",
    tol: float = TOL,
    max_iter: int = MAX_ITER,
    scale: bool = True,
    normalize: bool = False,
    masses: Any = None,
    workers: int | None = None,
) -> SparseStatisFit:
    """STATIS-dual with axes that use few variables.

    With S the compromise, it minimises ``Σ_k θ_kᵀSθ_k − 2φ_kᵀSθ_k + l2·‖θ_k‖² + l1_k·‖θ_k‖₁``
    over Θ and orthonormal Φ. The axes are the θ_k, scaled to length 1.

    Parameters
    ----------
    tables, n_components, scale, normalize, masses, workers
        As for `statis_dual`.
    l1 : float, sequence of one for each axis, or "auto"
        "auto" is the best fit of `sparse_statis_dual_path`: the sparsest that keeps 90% of the
        dense axes' variance.
    l2 : float or "auto"
        "auto" is the leading eigenvalue of S, which lets correlated variables enter together.
    n_nonzero : int or sequence of one for each axis, optional
        In place of ``l1``: the variables to keep. Those that tie are kept together.
    solver : {"auto", "cd", "varpro"}
        Solve each elastic net by coordinate descent, or take one proximal step (variable
        projection). They reach the same axes. ``n_nonzero`` always takes proximal steps.
    tol : float
        Stop when no axis changes by more than this share of its length.
    max_iter : int

    Returns
    -------
    SparseStatisFit

    Raises
    ------
    ValueError
        If ``l1`` empties an axis.

    Examples
    --------
    >>> import fastmultiway as fm
    >>> sim = fm.simulate_tables((60, 80, 70), 200, 2, n_active=8, rng=0)
    >>> fit = fm.sparse_statis_dual(sim.tables, 2, n_nonzero=8)
    >>> bool((fit.support == sim.support).all())
    True
    """
    with serial_blas():
        posed = pose(
            tables, n_components, l2=l2, solver=solver, tol=tol, max_iter=max_iter, scale=scale,
            normalize=normalize, masses=masses, workers=workers,
        )  # fmt: skip
        axes = find_axes(
            posed.problem, *read_sparsity(posed.problem, l1, n_nonzero), posed.settings
        )
        refuse_empty(axes, posed.problem)
        fit = posed.result(axes)
    if trouble := trouble_with(fit):
        warn(trouble, ConvergenceWarning)
    return fit
