"""The tables as ranks, which is how they are compared with noise.

Normal scores give every variable one known distribution, whatever its tails or its units.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from ..._data.checks import Array
from ..._data.labels import match_key
from .study import Study

_REPEAT_Z = 3.0  # Rows with one label are one individual if they are alike by this many SDs.


def _by_rank(table: Array, missing: Array | None) -> Array:
    """Blom's scores of each column's observed cells, with mean square 1. Gaps score 0.

    Ties share the mean of their scores, and are not scaled up again. So the few non-zero
    counts of a rare variable can never make a larger correlation than continuous noise would.
    """
    from scipy.special import ndtri

    cells = np.array((table if missing is None else np.where(missing, np.inf, table)).T, order="C")
    order = cells.argsort(1)
    cells = np.take_along_axis(cells, order, 1)
    counts, count_of = np.unique(np.isfinite(cells).sum(1), return_inverse=True)
    quantiles = np.zeros((len(counts), len(table)))
    for row, count in zip(quantiles, counts, strict=True):
        if count > 1:
            row[:count] = ndtri((np.arange(count) + 0.625) / (count + 0.25))
            row /= math.sqrt(row @ row / count)
    scores, new = quantiles[count_of], np.ones(cells.shape, bool)
    new[:, 1:] = cells[:, 1:] != cells[:, :-1]
    if not new.all():
        starts = np.flatnonzero(new)
        ties = np.diff(starts, append=new.size)
        means = np.add.reduceat(scores.ravel(), starts) / ties
        scores = np.repeat(means, ties).reshape(cells.shape)
        scores[~table.any(0)] = 0.0  # Rounding keeps a constant's mean score off zero.
    np.put_along_axis(cells, order, scores, 1)
    return cells.T


def sums_by(groups: Array, matrix: Array) -> Array:
    """The sum of the rows of each group. Groups are numbered from 0."""
    from scipy.sparse import csr_array

    return np.asarray(csr_array((np.ones(len(groups)), (groups, np.arange(len(groups))))) @ matrix)


def _repeated_individuals(study: Study, cells: Array) -> Array | None:
    """Number each row's individual, or give None if the rows are all different individuals.

    Tables may number their rows alike by accident, so equal labels alone are not enough.
    """
    given = [
        np.ones(own.shape, bool) if kept is None else kept
        for own, kept in zip(study.own, study.kept_rows, strict=True)
    ]
    numbered = (
        np.array_equal(own.rows(0), np.flatnonzero(rows))
        for own, rows in zip(study.own, given, strict=True)
    )
    if len(set(map(len, given))) > 1 and all(numbered):  # Then positions cannot be individuals.
        return None
    numbers: dict[object, int] = {}
    labels = (label for own in study.own for label in own.rows(0).tolist())
    individuals = np.array([numbers.setdefault(match_key(x), len(numbers)) for x in labels])
    visits = np.bincount(individuals)
    if len(visits) in (1, len(cells)):
        return None
    # Unrelated rows have inner products of mean 0. Neighbours in the stack show their spread.
    neighbours = np.einsum("ij,ij->i", cells[1:], cells[:-1])
    variance = max(float(np.square(neighbours).mean()), cells.shape[1] * _mean_square(cells) ** 2)
    sums = sums_by(individuals, cells)
    likeness = (float(np.vdot(sums, sums)) - float(np.vdot(cells, cells))) / 2.0
    pairs = float(visits @ (visits - 1)) / 2.0
    return individuals if likeness > _REPEAT_Z * math.sqrt(pairs * variance) else None


def _mean_square(cells: Array) -> float:
    return float(np.vdot(cells, cells)) / cells.size


class NormalScores(NamedTuple):
    """The N rows of all tables, stacked. Each table's columns are centred."""

    cells: Array  # (N, J)
    table_of_row: Array
    individuals: Array | None  # Of each row, where tables repeat them.
    weights: Array  # Of each row in a resample, or else ones.

    @classmethod
    def of(cls, study: Study) -> Self:
        sizes = [len(table) for table in study.tables]
        cells = np.empty((sum(sizes), study.shared.shape[0]))
        np.concatenate(list(map(_by_rank, study.tables, study.missing)), out=cells)
        table_of_row = np.repeat(np.arange(len(sizes)), sizes)
        return cls(cells, table_of_row, _repeated_individuals(study, cells), np.ones(len(cells)))

    @property
    def n_tables(self) -> int:
        return int(self.table_of_row[-1]) + 1

    @property
    def freedom(self) -> int:
        """The rows, less one for each table's means."""
        return len(self.cells) - self.n_tables

    def by_table(self, matrix: Array) -> Array:
        """The sum of each table's rows."""
        starts = self.table_of_row.searchsorted(np.arange(self.n_tables))
        return np.add.reduceat(matrix, starts)

    def centred(self, matrix: Array, weights: Array) -> Array:
        """Less each table's weighted means."""
        means = self.by_table(weights[:, None] * matrix) / self.by_table(weights)[:, None]
        return np.asarray(matrix - means[self.table_of_row])

    def resampled(self, weights: Array) -> Self:
        """The rows that a resample drew, each once, with the weights that it gave them."""
        drawn = weights > 0.0
        if drawn.all():
            return self._replace(weights=weights)
        table_of_row, individuals = (
            None if groups is None else np.unique(groups[drawn], return_inverse=True)[1]
            for groups in (self.table_of_row, self.individuals)
        )
        assert table_of_row is not None
        part = type(self)(self.cells[drawn], table_of_row, individuals, weights[drawn])
        return part._replace(cells=part.centred(part.cells, np.ones(len(part.cells))))

    def inflation(self, columns: Array) -> Array:
        """For each column, the factor by which repeating individuals inflates a sum's variance.

        It runs from 1, for no memory between tables, to the number of visits.
        """
        if self.individuals is None:
            return np.ones(columns.shape[1])
        together = np.square(sums_by(self.individuals, columns)).sum(0)
        return np.maximum(together / np.maximum(np.square(columns).sum(0), 1e-300), 1.0)

    def memory(self, inflation: Array) -> Array:
        """The correlation between an individual's rows that gives this `inflation`."""
        visits = np.ones(1) if self.individuals is None else np.bincount(self.individuals)
        pairs_per_row = max(visits @ (visits - 1), 1) / visits.sum()
        return np.asarray(np.minimum((inflation - 1.0) / pairs_per_row, 1.0))
