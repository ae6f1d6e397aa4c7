"""A path of penalties for sparse STATIS-dual."""

import dataclasses
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._data import checks
from ..._data.checks import Array
from ..._data.notices import ConvergenceWarning, optional, warn
from ..._data.results import Report, Result, Table, percent
from ..._runtime.tasks import Runner
from ..._runtime.threads import serial_blas
from .compromise import Compromise
from .estimator import N_PENALTIES, read_share, walk_and_choose
from .solver import AxesProblem, Settings
from .sparse import fit_of, pose, trouble_with
from .sparse_fit import SparseStatisFit
from .study import Study, refuse_too_many


@dataclass(frozen=True, eq=False, repr=False)
class SparseStatisPath(Result):
    """Variance against sparsity, for P rising penalties.

    Attributes
    ----------
    best : SparseStatisFit
        The sparsest fit that keeps the share ``keep`` of the dense axes' variance.
    best_index : int
    l1 : ndarray of shape (P,)
    axes : ndarray of shape (P, J, K)
    explained : ndarray of shape (P, K)
        Adjusted shares.
    dense_explained : float
    """

    best: SparseStatisFit
    best_index: int
    l1: Array
    axes: Array
    explained: Array
    converged: Array
    n_iter: Array
    dense_explained: float

    @property
    def fits(self) -> tuple[SparseStatisFit, ...]:
        """The fit at each penalty."""
        steps = zip(
            self.l1,
            self.axes,
            self.explained,
            self.converged.tolist(),
            self.n_iter.tolist(),
            strict=True,
        )
        return tuple(
            dataclasses.replace(
                self.best,
                l1=np.full(len(shares), l1),
                axes=axes,
                explained=shares,
                converged=converged,
                n_iter=n_iter,
            )
            for l1, axes, shares, converged, n_iter in steps
        )

    def _columns(self) -> dict[str, Array]:
        return {
            "l1": self.l1,
            "n_nonzero": np.count_nonzero(self.axes, axis=(1, 2)),
            "n_variables": self.axes.any(2).sum(1),
            "explained": self.explained.sum(1),
            "variance_kept": self.explained.sum(1) / self.dense_explained,
            "converged": self.converged,
            "best": np.arange(len(self.l1)) == self.best_index,
        }

    def table(self) -> Any:
        """One row for each penalty, as a pandas frame."""
        return optional("pandas").DataFrame(self._columns(), copy=True)

    def _brief(self) -> str:
        return f"{len(self.l1)} penalties, best l1={self.l1[self.best_index]:.4g}"

    def _report(self) -> Report:
        rows = [
            [
                f"{l1:.4g}{' (best)' if best else ''}",
                loadings,
                variables,
                percent(share),
                percent(kept),
            ]
            for l1, loadings, variables, share, kept, _, best in zip(
                *self._columns().values(), strict=True
            )
        ]
        header = ["l1", "loadings", "variables", "explained", "of the dense variance"]
        facts = {"Data": self.best._report().facts["Data"], "l2": f"{self.best.l2:.4g}"}
        return Report("Path of sparse STATIS-dual fits", facts, [Table("Penalties", header, rows)])

    def _dataset(self) -> tuple[dict[str, Any], dict[str, Any]]:
        variables: dict[str, Any] = {
            key: ("step", column) for key, column in self._columns().items()
        }
        variables["axes"] = ("step", self.best.labels.name(0), "axis"), self.axes
        return variables, self.best.labels.coords()


def _follow(
    study: Study,
    compromise: Compromise,
    problem: AxesProblem,
    thresholds: Array,
    settings: Settings,
    keep: float,
) -> SparseStatisPath:
    with serial_blas():
        fits, best = walk_and_choose(problem, thresholds, settings, keep)
    fields = {
        key: np.array([getattr(fit, key) for fit in fits])
        for key in ("axes", "explained", "converged", "n_iter")
    }
    l1, dense = np.array([fit.l1[0] for fit in fits]), float(problem.shares.sum())
    chosen = fit_of(study, compromise, fits[best])
    return SparseStatisPath(chosen, best, l1, dense_explained=dense, **fields)


def sparse_statis_dual_path(
    tables: Any,
    n_components: int = 2,
    *,
    l1: Any = None,
    n_penalties: int = N_PENALTIES,
    keep: float = 0.9,
    workers: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
    **options: Any,
) -> SparseStatisPath:
    """Fit sparse STATIS-dual for rising penalties, each from the one before.

    The axes share one ``l1``, and the path stops before one of them empties.

    Parameters
    ----------
    tables, n_components
        As for `statis_dual`.
    l1 : sequence of float, optional
        The penalties. The default has ``n_penalties`` of them, from zero up.
    n_penalties : int
    keep : float
        The best fit is the sparsest with this share of the dense axes' variance. In wide tables
        much of that variance is noise, which the default of `sparse_statis_dual` leaves out.
    workers, executor, progress
        As for `tucker_stability`. The path is one task.
    **options
        Those of `sparse_statis_dual`, except ``n_nonzero`` and ``false_discovery``. ``tol``
        applies to the best fit, and the others stop at 1e-4.

    Returns
    -------
    SparseStatisPath

    Examples
    --------
    >>> import fastmultiway as fm
    >>> path = fm.sparse_statis_dual_path(fm.simulate_tables(rng=0).tables, 2)
    >>> bool(path.best.explained.sum() >= 0.9 * path.dense_explained)
    True
    """
    count = checks.whole(n_penalties, "n_penalties", 2, checks.MAX_PENALTIES)
    given, runner = checks.rising(l1, "l1"), Runner(workers, executor, progress)
    keep = read_share(keep, "keep")
    solving = "l2", "solver", "tol", "max_iter"
    checks.known_options("sparse_statis_dual_path", options, pose, solving, sparse_statis_dual_path)
    with serial_blas():
        study, compromise, estimator = pose(tables, n_components, workers, keep=keep, **options)
        problem = AxesProblem(compromise, estimator.n_axes)
    refuse_too_many(estimator.n_axes, len(problem.shares))
    thresholds = problem.default_path(count) if given is None else given / (2.0 * problem.unit)
    checks.within_limit(
        (len(thresholds), problem.dense.size), "The path's axes", "Use fewer penalties."
    )
    task = study, compromise, problem, thresholds, estimator.settings(problem), keep
    (path,) = runner.map(_follow, [task], "path")
    if trouble := trouble_with(path.best):
        warn(trouble, ConvergenceWarning)
    return path
