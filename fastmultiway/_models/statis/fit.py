"""The results of STATIS and STATIS-dual."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..._algebra.eigen import leading_eigenpairs
from ..._algebra.spectrum import signed
from ..._algebra.tensors import contracted
from ..._data import checks
from ..._data.checks import Array, Seed, within_limit
from ..._data.labels import Labels
from ..._data.results import Report, Result, Table, freeze, percent
from ..._runtime.tasks import Runner
from ..._runtime.threads import serial_blas
from .compromise import Compromise
from .rv import rv_p_values
from .study import Study

_FURTHER_AXES = 10  # That a scree shows past the kept ones.


def _ratio(top: Array, bottom: Array) -> Array:
    return np.divide(top, bottom, out=np.zeros_like(top), where=bottom > 0.0)


def shared_fields(study: Study, compromise: Compromise) -> dict[str, Any]:
    """What a fit holds whatever its axes are."""
    return {
        "study": study,
        "rv": compromise.rv,
        "weights": compromise.weights,
        "norms": compromise.norms,
        "trace": compromise.size,
    }


@dataclass(frozen=True, eq=False, repr=False)
class StatisFit(Result):
    """H tables, their compromise, and K of its axes.

    The shapes are those of STATIS-dual, with J shared variables and I_h rows in table h. In
    classical STATIS, individuals and variables swap places. Methods take a table by label or,
    failing that, by position.

    Attributes
    ----------
    rv : ndarray of shape (H, H)
        The cosines between the tables' cross-products.
    weights : ndarray of shape (H,)
        Their weights in the compromise, which add up to 1.
    axes : ndarray of shape (J, K)
        Unit-length columns.
    explained : ndarray of shape (K,)
        Each axis's share of the compromise's trace.
    """

    study: Study
    rv: Array
    weights: Array
    norms: Array
    trace: float
    axes: Array
    explained: Array

    @property
    def labels(self) -> Labels:
        """Of the rows of `axes`."""
        return self.study.shared

    @property
    def table_labels(self) -> Labels:
        """Of the tables."""
        return self.study.names

    @property
    def n_missing(self) -> int:
        """The number of cells that were imputed."""
        return sum(self.study.n_missing)

    @property
    def eigenvalues(self) -> Array:
        """The variance along each axis of the compromise."""
        return self.explained * self.trace

    @cached_property
    def spectrum(self) -> Array:
        """The shares of the compromise's leading dense axes, up to ten past those of this fit."""
        with serial_blas():
            compromise = self.study.compromise(Runner(1))
            shares = compromise.axes(self.axes.shape[1] + _FURTHER_AXES)[0]
        freeze(shares)
        return shares

    @property
    def coordinates(self) -> Array:
        """``axes * sqrt(eigenvalues)``."""
        return self.axes * np.sqrt(self.eigenvalues)

    @cached_property
    def interstructure(self) -> Array:
        """The tables' ``(H, H)`` coordinates, whose inner products are `rv`."""
        with serial_blas():
            values, vectors = np.linalg.eigh(self.rv)
        coordinates = signed(vectors[:, ::-1]) * np.sqrt(np.maximum(values[::-1], 0.0))
        freeze(coordinates)
        return coordinates

    @property
    def interstructure_shares(self) -> Array:
        """The share of each dimension of the interstructure."""
        return np.square(self.interstructure).mean(0)

    @cached_property
    def _first_plane(self) -> Array:
        """The squares of `interstructure`'s first two columns, without the cost of the rest."""
        with serial_blas():
            values, vectors = leading_eigenpairs(self.rv, min(2, len(self.rv)))
        return np.square(vectors) * np.maximum(values, 0.0)

    @property
    def table_quality(self) -> Array:
        """Each table's squared cosine with the first plane of the interstructure."""
        return np.asarray(self._first_plane.sum(1))

    def rv_test(self, n_permutations: int = 999, rng: Seed = None) -> Array:
        """For each pair of tables, the chance of so large an `rv` if they were unrelated.

        A large RV alone says little: tall tables of independent noise reach 0.95, because all
        correlation matrices share their diagonal. The test shuffles what the tables share, the
        variables in STATIS-dual and the individuals in STATIS, in one table of the pair. It
        leaves out any ``masses``.

        Parameters
        ----------
        n_permutations : int
        rng : int, Generator or None

        Returns
        -------
        ndarray of shape (H, H)
            Symmetric, in the order of `rv`, and not adjusted for the number of pairs.

        Examples
        --------
        >>> import fastmultiway as fm
        >>> float(fm.statis_dual(fm.simulate_tables(rng=0).tables).rv_test(99, rng=0)[0, 1])
        0.01
        """
        count = checks.whole(n_permutations, "n_permutations", 1, checks.MAX_RESAMPLES)
        with serial_blas():
            return rv_p_values(self.study, count, checks.generator(rng))

    def preprocessed(self, table: Any) -> Array:
        """A table as it was analysed: centred, filled, scaled and weighted by the masses."""
        return self.study.tables[self.study.position(table)]

    def _cross_product(self, at: int) -> Array:
        table = self.study.tables[at]
        block = self.study.block(table)
        within_limit([block.shape[1]] * 2, "The cross-product matrix", "Use the axes instead.")
        with serial_blas():
            return block.T @ block / (len(table) * self.norms[at])

    def cross_product(self, table: Any) -> Array:
        """A table's ``(J, J)`` matrix ``YᵀY / n``, over its Frobenius norm if ``normalize``."""
        return self._cross_product(self.study.position(table))

    @cached_property
    def compromise(self) -> Array:
        """The weighted sum of the cross-products, formed on first use."""
        total = self.weights[0] * self._cross_product(0)
        for at in range(1, len(self.weights)):
            total += self.weights[at] * self._cross_product(at)
        freeze(total)
        return total

    @cached_property
    def scores(self) -> tuple[Array, ...]:
        """For each table, its rows on the axes, of shape ``(I_h, K)``."""
        scores = tuple(contracted(self.study.block(t), self.axes, 1) for t in self.study.tables)
        freeze(*scores)
        return scores

    @property
    def _masses(self) -> Array:
        """Of one row of each table, in the compromise."""
        return self.weights / self.norms / [len(table) for table in self.study.tables]

    @property
    def _variances(self) -> Array:
        return self._masses @ np.array([np.square(scores).sum(0) for scores in self.scores])

    @property
    def partial_coordinates(self) -> Array:
        """The variables as each table places them, of shape ``(H, J, K)``.

        Their weighted mean is `coordinates`.
        """
        parts = zip(self.study.tables, self.scores, self.norms, strict=True)
        spread = np.sqrt(self._variances)
        return np.array(
            [contracted(self.study.block(t), s / spread, 0).T / (len(t) * n) for t, s, n in parts]
        )

    @property
    def contributions(self) -> Array:
        """Each variable's share of each axis, of shape ``(J, K)``."""
        return np.square(self.axes)

    @property
    def squared_cosines(self) -> Array:
        """The share of each variable's variance that each axis carries, of shape ``(J, K)``."""
        squares = np.array([np.square(self.study.block(t)).sum(0) for t in self.study.tables])
        covariances = np.einsum("h,hjk->jk", self.weights, self.partial_coordinates)
        return _ratio(np.square(covariances), (self._masses @ squares)[:, None])

    @property
    def row_contributions(self) -> tuple[Array, ...]:
        """For each table, each row's share of each axis. Over all tables they add up to 1."""
        variances = self._variances
        return tuple(
            m * np.square(s) / variances for m, s in zip(self._masses, self.scores, strict=True)
        )

    @property
    def row_squared_cosines(self) -> tuple[Array, ...]:
        """For each table, each row's squared cosine with each axis."""
        lengths = (np.square(self.study.block(t)).sum(1, keepdims=True) for t in self.study.tables)
        return tuple(
            _ratio(np.square(s), length) for s, length in zip(self.scores, lengths, strict=True)
        )

    @property
    def table_contributions(self) -> Array:
        """Each table's share of each axis, of shape ``(H, K)``."""
        return np.array([rows.sum(0) for rows in self.row_contributions])

    def transform(self, new_table: Any, *, as_frame: bool = False) -> Any:
        """The scores of a new table, which is centred and scaled by its own means and spreads.

        A data frame is matched by label. As in the fit, rows with no observed cell are dropped.
        With ``as_frame``, the scores come as a labelled pandas frame.
        """
        with serial_blas():
            table, own = self.study.prepare(new_table)
            scores = contracted(self.study.block(table), self.axes, 1)
        return own.frame(0, scores, "axis") if checks.flag(as_frame, "as_frame") else scores

    def loadings(self) -> Any:
        """`axes` as a labelled pandas frame."""
        return self.labels.frame(0, self.axes, "axis")

    def row_scores(self, table: Any) -> Any:
        """One table's `scores` as a labelled pandas frame."""
        at = self.study.position(table)
        return self.study.own[at].frame(0, self.scores[at], "axis")

    def table(self) -> Any:
        """Each table's size, gaps, weight and quality, as a pandas frame."""
        columns = {
            "rows": [len(table) for table in self.study.tables],
            "imputed": list(self.study.n_missing),
            "weight": self.weights.copy(),
            "quality": self.table_quality,
        }
        return self.table_labels.table(0, columns)

    def _brief(self) -> str:
        share = self.explained.sum()
        return f"{len(self.weights)} tables, axes={self.axes.shape}, explained={share:.4f}"

    def _report(self) -> Report:
        study, names = self.study, self.labels.rows(0)
        steps = ["centred", *["scaled"] * study.scale, *["normalised"] * study.normalize]
        shared = "variables" if study.dual else "individuals"
        facts = {
            "Data": f"{len(self.weights)} tables sharing {len(names)} {shared}",
            "Preprocessing": ", ".join(steps),
            "Imputed cells": f"{self.n_missing:,}",
            "Interstructure": f"{percent(self._first_plane[:, 0].mean())} on its first axis",
        }
        by_table = zip(
            study.names.rows(0), study.tables, self.weights, self.table_quality, strict=True
        )
        tables = [
            [name, len(t), f"{weight:.4f}", percent(quality)]
            for name, t, weight, quality in by_table
        ]
        axes = []
        for k, axis in enumerate(self.axes.T):
            top = [j for j in np.argsort(-np.abs(axis), kind="stable")[:5] if axis[j]]
            cells = f"{self.eigenvalues[k]:.4g}", percent(self.explained[k]), np.count_nonzero(axis)
            axes.append([k + 1, *cells, tuple(names[top])])
        return Report("STATIS-dual" if study.dual else "STATIS", facts, [
            Table("Tables", [study.names.name(0), "rows", "weight", "quality"], tables),
            Table("Axes", ["axis", "variance", "explained", "non-zero", "largest loadings"], axes),
        ])  # fmt: skip

    def _dataset(self) -> tuple[dict[str, Any], dict[str, Any]]:
        table, shared = self.study.names.name(0), self.labels.name(0)
        variables: dict[str, Any] = {
            "rv": ((table, f"other_{table}"), self.rv),
            "weights": ([table], self.weights),
            "table_quality": ([table], self.table_quality),
            "interstructure": ((table, "dimension"), self.interstructure),
            "eigenvalues": ("axis", self.eigenvalues),
            "explained": ("axis", self.explained),
            "partial_coordinates": ((table, shared, "axis"), self.partial_coordinates),
        }
        for key in ("axes", "coordinates", "contributions", "squared_cosines"):
            variables[key] = (shared, "axis"), getattr(self, key)
        coords = self.study.names.coords() | self.labels.coords()
        return variables, coords | {
            f"other_{table}": coords[table],
            "axis": np.arange(self.axes.shape[1]) + 1,
        }
