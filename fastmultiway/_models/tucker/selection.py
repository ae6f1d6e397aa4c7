"""Choosing the ranks of a Tucker model."""

from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._data import checks
from ..._data.arrays import read_array
from ..._data.checks import Array, Seed
from ..._data.notices import ConvergenceWarning, optional, warn
from ..._data.observed import observe
from ..._data.results import Report, Result, Table, percent
from ..._runtime.tasks import Runner
from ..._selection.folds import N_FOLDS, mean_and_error, simplest_within_error
from .criteria import CRITERIA, FitTable, no_answer
from .dense import MAX_ITER, TOL, fit_dense, read_effort, read_init
from .fit import TuckerFit
from .grid import fit_grid, held_out_errors, largest, list_candidates
from .ranks import Ranks, degrees_of_freedom, require_enough_cells


@dataclass(frozen=True, eq=False, repr=False)
class RankSelection(Result):
    """A grid of Tucker models, and the one that was chosen.

    Attributes
    ----------
    fit : TuckerFit
        The chosen model.
    criterion : str
    candidates : integer ndarray of shape (n_models, n_modes)
    sse : ndarray of shape (n_models,)
    picks : dict
        Each criterion's ranks, or None where it has no answer.
    cv_errors : ndarray of shape (5, n_models), or None
        The mean squared error on each fold's held-out cells.
    converged : bool
        Whether every model did.
    """

    fit: TuckerFit
    criterion: str
    candidates: Array
    sse: Array
    picks: dict[str, Ranks | None]
    cv_errors: Array | None
    converged: bool

    @property
    def ranks(self) -> Ranks:
        """The chosen ranks."""
        return self.fit.ranks

    @property
    def explained(self) -> Array:
        """Each model's share of the total sum of squares."""
        return 1.0 - self.sse / self.fit.total_ss

    @property
    def fit_table(self) -> FitTable:
        shape = self.fit.labels.shape
        return FitTable(self.candidates, self.sse, shape, int(np.prod(shape)) - self.fit.n_missing)

    def _columns(self) -> dict[str, Array]:
        columns = {
            "component_sum": self.candidates.sum(1),
            "parameters": self.fit_table.parameters.astype(np.int64),
            "sse": self.sse,
            "explained": self.explained,
        }
        if self.cv_errors is not None:
            columns["cv_error"], columns["cv_se"] = mean_and_error(self.cv_errors)
        return columns

    def table(self, best: bool = False) -> Any:
        """Every model as a pandas frame, or the ``best`` for each component sum."""
        columns, names = self._columns(), map(self.fit.labels.name, range(len(self.ranks)))
        ranks = {
            f"{name}_rank": column for name, column in zip(names, self.candidates.T, strict=True)
        }
        frame = optional("pandas").DataFrame(ranks | columns, copy=True)
        return frame.iloc[self.fit_table.best_by_sum()] if checks.flag(best, "best") else frame

    def _brief(self) -> str:
        return f"ranks={self.ranks} by {self.criterion!r}, of {len(self.sse)} models"

    def _report(self) -> Report:
        table = self.fit_table
        facts = {
            "Data": self.fit._report().facts["Data"],
            "Models": f"{len(self.sse)}, up to ranks {tuple(self.candidates.max(0).tolist())}",
            "Chosen": f"{self.ranks} by {self.criterion}, explaining {percent(self.fit.explained)}",
        }
        if not table.inside()[(self.candidates == self.ranks).all(1)].all():
            facts["Note"] = "The choice is on the edge of the grid. Try larger max_ranks."
        picks = [[name, str(ranks or "no answer")] for name, ranks in self.picks.items()]
        best = [
            [
                sum(table.ranks(k)),
                str(table.ranks(k)),
                f"{self.sse[k]:.6g}",
                percent(self.explained[k]),
            ]
            for k in table.best_by_sum()
        ]
        tables = [
            Table("Each criterion's pick", ["criterion", "ranks"], picks),
            Table("Best model for each component sum", ["sum", "ranks", "SSE", "explained"], best),
        ]
        return Report("Rank selection", facts, tables)

    def _dataset(self) -> tuple[dict[str, Any], dict[str, Any]]:
        variables: dict[str, Any] = {
            key: ("model", value) for key, value in self._columns().items()
        }
        variables["candidates"] = ("model", "mode"), self.candidates
        variables["ranks"] = "mode", list(self.ranks)
        return variables, {"mode": list(self.fit.labels.coords())}


def select_ranks(
    x: Any,
    max_ranks: Any = None,
    *,
    criterion: str = "auto",
    center: Any = None,
    scale: Any = None,
    n_starts: int | str = "auto",
    init: Any = "auto",
    tol: float = TOL,
    max_iter: int = MAX_ITER,
    rng: Seed = 0,
    workers: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
) -> RankSelection:
    """Fit every feasible Tucker model up to some ranks, and choose one.

    Models also start from their neighbours' fits, so none fits worse than one nested in it.

    Parameters
    ----------
    x : array-like of shape (I_1, ..., I_N)
        With gaps, models that have more parameters than there are observed cells are left out.
    max_ranks : int, sequence or dict, optional
        Cut to each mode's size. The default is 7, or less where that makes over 500 models.
    criterion : {"auto", "noise", "hull", "diffit", "elbow", "cv"}
        "auto" is "noise", a penalised likelihood, with a second look at weak components, if
        its pick lies inside the grid; otherwise it is "hull". "cv" holds out cells in five folds.
    center, scale, n_starts, init, tol, max_iter, rng
        As for `tucker`. Factors in ``init`` have the largest ranks, and are cut for each model.
    workers, executor, progress
        As for `tucker_stability`.

    Returns
    -------
    RankSelection

    Examples
    --------
    >>> import fastmultiway as fm
    >>> x = fm.simulate_tucker((30, 20, 10), (3, 2, 2), rng=0).x
    >>> fm.select_ranks(x, (5, 4, 4)).ranks
    (3, 2, 2)
    """
    checks.choice(criterion, "criterion", [*CRITERIA, "cv"])
    effort, runner = read_effort(n_starts, tol, max_iter, rng), Runner(workers, executor, progress)
    values, labels = read_array(x)
    models = list_candidates(max_ranks, labels)
    first = read_init(init, labels, largest(models))
    data = observe(values, labels, center, scale)
    require_enough_cells(data, models[0])
    if data.gaps.size:
        models = [ranks for ranks in models if degrees_of_freedom(data, ranks) > -1e-6]
    data.warn_of_faults()
    grid = fit_grid(data, models, effort, first, runner)
    # Below this floor, fits differ only by rounding error, or by how far imputation went.
    floor = (1e-11 if data.gaps.size else 1e-26) * data.total
    sse = np.array([solution.sse for solution in grid.values()])
    table = FitTable(np.array(models), np.maximum(sse, floor), labels.shape, data.n_observed)
    picks, cv_errors = {name: rule(table) for name, rule in CRITERIA.items()}, None
    if criterion == "cv":
        tasks = [(data, values, models, effort, fold) for fold in range(N_FOLDS)]
        cv_errors = np.array(runner.map(held_out_errors, tasks, "fold"))
        picks["cv"] = simplest_within_error(cv_errors, table.parameters)
    if (pick := picks[criterion]) is None:
        raise no_answer(criterion)
    chosen = grid[models[pick]]
    if chosen.core.shape != models[pick] or any(np.equal(models[pick], labels.shape)):
        start = chosen.factors  # Give it the form that `tucker` does.
        chosen = fit_dense(data, models[pick], effort._replace(n_starts=1), start, False)
    if unconverged := sum(not solution.converged for solution in grid.values()):
        warn(
            f"{unconverged} of {len(grid)} models did not converge in max_iter={effort.max_iter} "
            "sweeps. Raise max_iter or tol.",
            ConvergenceWarning,
        )
    ranks = {name: None if k is None else table.ranks(k) for name, k in picks.items()}
    fit = TuckerFit.of(data, chosen)
    return RankSelection(fit, criterion, table.candidates, sse, ranks, cv_errors, not unconverged)
