"""The result of a PARAFAC2 fit."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._algebra.tensors import contracted
from ..._data.checks import Array
from ..._data.labels import Labels, match_key, mention
from ..._data.results import Report, Result, Table, convergence, percent


@dataclass(frozen=True, eq=False, repr=False)
class Parafac2Fit(Result):
    """A PARAFAC2 model: table k is ``scores[k] @ diag(weights[k]) @ loadings().T``.

    Attributes
    ----------
    weights : ndarray of shape (K, R)
        The size of each component in each table. Components come in order of falling size.
    scores : tuple of (I_k, R) arrays
        With unit columns, whose cosines are the same in every table. A row with no observed cell
        has NaN.
    factors : tuple
        The weights, and the variables' (J, R) loadings, which have unit columns.
    sse, total_ss : float
        Residual and total sums of squares of the preprocessed tables, over observed cells.
    table_explained : ndarray of shape (K,)
    means, scales : ndarray of shapes (K, J) and (J,)
        The model is of ``(table - means[k]) / scales``.
    converged : bool
    n_iter : int
        Iterations that the winning start took.
    n_agreeing, n_starts : int
        How many starts reached this fit, and how many there were.
    """

    factors: tuple[Array, Array]
    scores: tuple[Array, ...]
    sse: float
    total_ss: float
    table_explained: Array
    means: Array
    scales: Array
    converged: bool
    n_iter: int
    n_agreeing: int
    n_starts: int
    n_missing: int
    labels: Labels  # Of the tables and the variables.
    row_labels: tuple[Labels, ...]

    @property
    def weights(self) -> Array:
        return self.factors[0]

    @property
    def rank(self) -> int:
        """The number of components."""
        return self.weights.shape[1]

    @property
    def explained(self) -> float:
        """``1 - sse / total_ss``."""
        return 1.0 - self.sse / self.total_ss

    @property
    def component_shares(self) -> Array:
        """Each component's own sum of squares, over the total. Oblique ones overlap."""
        return np.square(self.weights).sum(0) / self.total_ss

    def loadings(self, mode: Any = 1) -> Any:
        """The variables' loadings as a pandas frame or, for mode 0, the tables' weights."""
        mode = self.labels.mode(mode)
        return self.labels.frame(mode, self.factors[mode])

    def row_scores(self, table: Any) -> Any:
        """The scores of a table, given by its label or else its position, as a pandas frame."""
        keys = [match_key(label) for label in self.labels.rows(0)]
        if match_key(table) in keys:
            table = keys.index(match_key(table))
        elif not isinstance(table, int | np.integer) or not -len(keys) <= table < len(keys):
            raise ValueError(
                f"There is no table {table!r}. The tables are {mention(self.labels.rows(0), 20)}."
            )
        return self.row_labels[table].frame(0, self.scores[table])

    def reconstruct(self) -> tuple[Array, ...]:
        """The fitted tables in the original units, with NaN for rows that were never observed."""
        loadings = self.factors[1].T * self.scales
        return tuple(
            contracted(scores * weights, loadings, 1) + means
            for scores, weights, means in zip(self.scores, self.weights, self.means, strict=True)
        )

    def _brief(self) -> str:
        tables, variables = self.labels.shape
        size = f"{tables} tables, {variables} variables"
        return f"{size}, rank={self.rank}, explained={self.explained:.4f}"

    def _report(self) -> Report:
        facts = {
            "Data": "{} tables of {} variables".format(*self.labels.shape),
            "Missing cells": f"{self.n_missing:,}",
            "Rank": str(self.rank),
            "Explained": percent(self.explained),
            "SSE": f"{self.sse:.6g} of {self.total_ss:.6g}",
            "Converged": convergence(self.converged, self.n_iter),
            "Starts that agree": f"{self.n_agreeing} of {self.n_starts}",
        }
        header = [self.labels.name(0), "rows", "explained"]
        header += [f"weight {r + 1}" for r in range(self.rank)]
        columns = self.labels.rows(0), self.scores, self.table_explained, self.weights
        rows = [
            [name, len(scores), percent(share), *(f"{weight:.4g}" for weight in weights)]
            for name, scores, share, weights in zip(*columns, strict=True)
        ]
        return Report("PARAFAC2 model", facts, [Table("Tables", header, rows)])

    def _dataset(self) -> tuple[dict[str, Any], dict[str, Any]]:
        table, variable = self.labels.name(0), self.labels.name(1)
        row = "row" if "row" not in (table, variable) else "table_row"
        variables: dict[str, Any] = {
            "weights": ((table, "component"), self.weights),
            "loadings": ((variable, "component"), self.factors[1]),
            "scores": ((row, "component"), np.vstack(self.scores)),
            "table_explained": (table, self.table_explained),
        }
        variables |= {k: getattr(self, k) for k in ("sse", "total_ss", "explained", "converged")}
        coords: dict[str, Any] = {**self.labels.coords(), "component": np.arange(1, self.rank + 1)}
        coords["row_table"] = row, np.repeat(self.labels.rows(0), list(map(len, self.scores)))
        coords["row_label"] = (
            row,
            np.concatenate([own.rows(0).astype(object) for own in self.row_labels]),
        )
        return variables, coords
