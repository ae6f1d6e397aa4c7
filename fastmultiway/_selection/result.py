"""The result of rank selection."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._algebra.ranks import Ranks
from .._data import checks
from .._data.checks import Array
from .._data.notices import optional
from .._data.results import Report, Result, Table, percent
from .._data.storage import Fields, migration
from .criteria import FitTable
from .folds import mean_and_error


@dataclass(frozen=True, eq=False, repr=False)
class RankSelection(Result):
    """A grid of models, and the one that was chosen.

    Attributes
    ----------
    fit : TuckerFit
        The chosen model.
    criterion : str
    reason : str
        Which rule picked the ranks, and why.
    candidates : integer ndarray of shape (n_models, n_modes)
    sse : ndarray of shape (n_models,)
        Of least squares on the preprocessed data, whatever the criterion worked on.
    picks : dict
        Each criterion's ranks, or None where it has no answer.
    cv_errors : ndarray of shape (5, n_models), or None
        The mean squared error on each fold's held-out cells.
    converged : bool
        Whether every model did.
    """

    fit: Any
    criterion: str
    candidates: Array
    sse: Array
    picks: dict[str, Ranks | None]
    cv_errors: Array | None
    converged: bool
    reason: str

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
        """The grid, as the criteria and figures read it."""
        fit, shape, model = self.fit, self.fit.labels.shape, self.fit._model()
        counts = [model.with_ranks(tuple(r)).n_parameters(shape) for r in self.candidates.tolist()]
        cells = math.prod(shape) - fit.n_missing
        shape = model.largest_ranks(shape)
        return FitTable(
            self.candidates, self.sse, shape, cells, np.array(counts, float), fit.total_ss
        )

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
            "Reason": self.reason,
        }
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


@migration("RankSelection", 1)
def _with_reason(fields: Fields) -> Fields:
    return fields | {
        "reason": f"The criterion {fields['criterion']!r} of release 0.1.0 picked them."
    }
