"""A path of penalties for the sparse Tucker model."""

import math
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._data import checks
from ..._data.arrays import read_array
from ..._data.checks import Array
from ..._data.notices import ConvergenceWarning, optional, warn
from ..._data.results import Report, Result, Table, percent
from ..._runtime.tasks import Runner
from ..._selection.folds import N_FOLDS, hold_out, mean_and_error, simplest_within_error
from .dense_fitter import ROUGH
from .penalties import L2, read_penalties
from .ranks import read_ranks, reduced_only
from .search import best_fit
from .sparse import Outcome, SparseProblem, continue_fit, pose, warn_of_losses
from .sparse_fit import SparseTuckerFit
from .workspace import Solution


@dataclass(frozen=True, eq=False, repr=False)
class SparseTuckerPath(Result):
    """Sparse Tucker fits along a path of rising penalties.

    Attributes
    ----------
    fits : tuple of SparseTuckerFit
    criterion : str
    cv_errors : ndarray of shape (5, n_penalties), or None
        The mean squared error on each fold's held-out cells.
    """

    fits: tuple[SparseTuckerFit, ...]
    criterion: str
    cv_errors: Array | None

    @property
    def l1(self) -> Array:
        """The penalties, of shape ``(n_penalties, n_modes)``."""
        return np.array([fit.l1 for fit in self.fits])

    @property
    def df(self) -> Array:
        """Non-zero loadings, less the columns, plus the size of the core."""
        factors = ([f for f in fit.reduced if f is not None] for fit in self.fits)
        free = [sum(np.count_nonzero(f) - f.shape[1] for f in group) for group in factors]
        return np.array(free) + [fit.core.size for fit in self.fits]

    @property
    def bic(self) -> Array:
        """``N·log(SSE) + log(N)·df``, for N observed cells."""
        first = self.fits[0]
        cells = math.prod(first.labels.shape) - first.n_missing
        sse = np.maximum([fit.sse for fit in self.fits], 1e-11 * first.total_ss)
        return cells * np.log(sse) + math.log(cells) * self.df

    @property
    def best_index(self) -> int:
        """The position of `best` on the path."""
        if self.cv_errors is None:
            return int(np.argmin(self.bic))
        return simplest_within_error(self.cv_errors, self.df)

    @property
    def best(self) -> SparseTuckerFit:
        """The fit with the least BIC, or the sparsest within a standard error of the best."""
        return self.fits[self.best_index]

    def _columns(self) -> dict[str, Array]:
        names = list(self.fits[0].labels.coords())
        columns = {f"{name}_l1": l1 for name, l1 in zip(names, self.l1.T, strict=True)}
        for mode, name in enumerate(names):
            columns[f"{name}_rows"] = np.array([fit.supports[mode].sum() for fit in self.fits])
        for key in ("sse", "explained", "converged"):
            columns[key] = np.array([getattr(fit, key) for fit in self.fits])
        columns |= {"df": self.df, "bic": self.bic}
        if self.cv_errors is not None:
            columns["cv_error"], columns["cv_se"] = mean_and_error(self.cv_errors)
        return columns | {"best": np.arange(len(self.fits)) == self.best_index}

    def table(self) -> Any:
        """One row for each penalty, as a pandas frame."""
        return optional("pandas").DataFrame(self._columns())

    def _brief(self) -> str:
        return f"{len(self.fits)} penalties, best is {self.best_index} by {self.criterion!r}"

    def _report(self) -> Report:
        rows = [
            [
                f"{k}{' (best)' if k == self.best_index else ''}",
                ", ".join(f"{l1:.3g}" for l1 in fit.l1),
                ", ".join(str(support.sum()) for support in fit.supports),
                percent(fit.explained),
                f"{bic:.1f}",
            ]
            for k, (fit, bic) in enumerate(zip(self.fits, self.bic, strict=True))
        ]
        facts = {"Data": self.best._report().facts["Data"], "Chosen by": self.criterion}
        table = Table("Penalties", ["step", "l1", "rows kept", "explained", "BIC"], rows)
        return Report("Path of sparse Tucker models", facts, [table])

    def _dataset(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return {key: ("step", column) for key, column in self._columns().items()}, {}


def _default_path(problem: SparseProblem, count: int) -> Array:
    """Multiples of the automatic penalties, from a fifth up to where a mode nearly empties."""
    fitter, quantiles = problem.fitter(), np.array(problem.penalties.quantiles)
    fitter.start(problem.dense)
    order = 2 if problem.penalties.whole_rows else np.inf
    starts = zip(fitter.split(fitter.model.loadings / fitter.unit), quantiles, strict=True)
    top = 0.9 * min(
        np.linalg.norm(a, order, axis=1).max() / z for a, z in starts if a is not None and z
    )
    bottom = min(max(0.2 * np.nan_to_num(problem.noise_sd), 1e-5 * top), 0.1 * top)
    return 2.0 * np.geomspace(bottom, top, count)[:, None] * quantiles


def _walk(problem: SparseProblem, path: Array) -> Iterator[Outcome]:
    previous = None
    for l1 in path.tolist():
        penalties = problem.penalties._replace(l1=tuple(l1))
        step = problem._replace(penalties=penalties)
        fitter = step.fitter()
        if previous is None:
            fitter.start(problem.dense)
        else:
            fitter.resume(previous)
            fitter.set_penalties(penalties)
        outcome = continue_fit(step, fitter)
        previous = outcome.selection
        yield outcome


def _run_chain(problem: SparseProblem, raw: Array, path: Array, fold: int | None) -> list[Any]:
    """The fits to the full data, or one fold's held-out errors."""
    if fold is None:
        return list(_walk(problem, path))
    effort = problem.effort._replace(tol=max(problem.effort.tol, 10.0 * ROUGH))
    held = hold_out(problem.data, raw, fold, effort.seed)
    dense = best_fit(held.training, reduced_only(problem.ranks, raw.shape), effort)
    fits = (
        step.fit
        for step in _walk(problem._replace(data=held.training, dense=dense, effort=effort), path)
    )
    return [held.error(Solution(fit.reduced, fit.core, fit.sse, True, 0)) for fit in fits]


def sparse_tucker_path(
    x: Any,
    ranks: Any,
    *,
    modes: Any = None,
    criterion: str = "bic",
    l1: Any = None,
    n_penalties: int = 25,
    workers: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
    **options: Any,
) -> SparseTuckerPath:
    """Fit sparse Tucker models for rising penalties, each from the one before, and choose one.

    Parameters
    ----------
    x : array-like of shape (I_1, ..., I_N)
    ranks : int, sequence or dict
    modes : mode or sequence of modes, optional
        The modes to penalise. The default is every reduced mode.
    criterion : {"bic", "cv"}
        "cv" holds out cells in five folds.
    l1 : sequence of float, optional
        The penalties, shared by ``modes``. The default takes ``n_penalties`` multiples of each
        mode's automatic one, up to where a mode nearly empties.
    n_penalties : int
    workers, executor, progress
        As for `tucker_stability`. The path and each fold are one task.
    **options
        Those of `sparse_tucker`, except ``n_nonzero``.

    Returns
    -------
    SparseTuckerPath

    Examples
    --------
    >>> import fastmultiway as fm
    >>> sim = fm.simulate_tucker((50, 30, 10), (5, 4, 3), active=(1, 0.5, 1), rng=0)
    >>> int(fm.sparse_tucker_path(sim.x, (5, 4, 3), modes=1).best.supports[1].sum())
    15
    """
    checks.choice(criterion, "criterion", ("bic", "cv"))
    count = checks.whole(n_penalties, "n_penalties", 2, checks.MAX_PENALTIES)
    if "n_nonzero" in options:
        raise TypeError("A path varies l1, so it takes no n_nonzero. Use sparse_tucker.")
    runner, (values, labels) = Runner(workers, executor, progress), read_array(x)
    ranks = read_ranks(ranks, labels)
    automatic = "auto" if modes is None else dict.fromkeys(labels.modes(modes, "modes"), "auto")
    penalties = read_penalties(
        labels, ranks, automatic, options.get("l2", L2), None, options.get("penalty", "loadings")
    )
    if not any(penalties.penalised):
        raise ValueError("A path needs a mode to penalise. Name one in modes, or lower a rank.")
    given = checks.rising(l1, "l1")
    problem = pose(values, labels, ranks, l1=0.0, workers=workers, **options)._replace(
        penalties=penalties
    )
    path = _default_path(problem, count) if given is None else np.outer(given, penalties.penalised)
    folds = [None, *(range(N_FOLDS) if criterion == "cv" else ())]
    outcomes, *errors = runner.map(_run_chain, [(problem, values, path, k) for k in folds], "chain")
    fits = tuple(outcome.fit for outcome in outcomes)
    result = SparseTuckerPath(fits, criterion, np.array(errors) if errors else None)
    warn_of_losses(outcomes[result.best_index], ranks)
    if not result.best.converged:
        warn(
            "The best fit on the path did not converge. Raise max_iter or tol.", ConvergenceWarning
        )
    return result
