"""Scores for new rows, found as the fit found those of its own rows."""

from dataclasses import dataclass

import numpy as np

from .._data.checks import Array
from .._data.storage import Record
from .._kernels.coordinate_descent import descend
from .._runtime.tasks import slices
from .algebra import expand, project_on, rows_along, without
from .workspace import Factors


def _gap_products(missing: Array, left: Array, right: Array) -> Array:
    """For each row, ``left @ right.T`` over the columns that the row lacks."""
    products = np.zeros((len(missing), len(left), len(right)))
    rows = np.flatnonzero(missing.any(1))
    weights = missing[rows].astype(np.float64)
    for r, line in enumerate(left):
        products[rows, r] = weights @ (line * right).T
    return products


def _split_gaps(cells: Array, mode: int) -> tuple[Array, Array]:
    rows = rows_along(cells, mode)
    missing = np.isnan(rows)
    return np.where(missing, 0.0, rows), missing


def least_squares_scores(
    cells: Array, mode: int, core: Array, factors: Factors, keep: float, support: Array | None
) -> Array:
    """Regress each row on the core, with gaps filled by ``keep`` times the row's own fit.

    Only the components in ``support`` are used, if it is given.
    """
    lengths = np.linalg.norm(rows_along(core, mode), axis=1)
    # Components at the level of rounding error carry no information on a row.
    inverse = np.divide(1.0, lengths, out=np.zeros_like(lengths), where=lengths > 1e-14 * lengths.max(initial=0.0))
    others = without(factors, mode)
    profiles = rows_along(expand(core, others), mode) * inverse[:, None]
    rows, missing = _split_gaps(cells, mode)
    rhs, gram = rows @ profiles.T, profiles @ profiles.T
    if support is None and not missing.any():
        return rhs @ np.linalg.pinv(gram, hermitian=True, rtol=1e-13) * inverse
    grams = gram - keep * _gap_products(missing, profiles, profiles)
    used = np.ones(rhs.shape, bool) if support is None else support
    grams *= used[:, :, None] & used[:, None, :]
    solved = np.linalg.pinv(grams, hermitian=True, rtol=1e-13) @ (rhs * used)[:, :, None]
    return solved[:, :, 0] * used * inverse


@dataclass(frozen=True, eq=False)
class RowRule(Record):
    """The penalised problem that decided which loadings of one mode are zero."""

    bases: tuple[Array | None, ...]  # Of the other modes, before any refit.
    atoms: Array  # H, as a core in those bases.
    core: Array  # What the loadings multiply to fill gaps.
    thresholds: Array  # One for each component, or one for the whole row.
    l2: float
    whole_rows: bool
    to_loadings: Array  # From the solution to the fit's columns.

    def _shrink(self, gram: Array, rhs: Array, start: Array) -> Array:
        if self.whole_rows:
            lengths = np.linalg.norm(rhs, axis=1, keepdims=True)
            return rhs * np.maximum(lengths - self.thresholds[0], 0.0) / np.maximum(lengths, 1e-300)
        problems, solution = np.ascontiguousarray(rhs.T), np.array(start.T, order="C")
        tolerance = 1e-13 * float(np.linalg.norm(rhs))
        for passes in slices(20_000, 20.0 * rhs.size * len(gram)):
            arguments = np.array(self.thresholds), self.l2, 0, tolerance, len(passes)
            if descend(gram, problems, solution, *arguments):
                break
        return solution.T

    def solve(self, cells: Array, mode: int, keep: float) -> Array:
        atoms = rows_along(self.atoms, mode)
        gram, missing = atoms @ atoms.T, np.isnan(cells)
        observed = rows_along(project_on(np.where(missing, 0.0, cells), self.bases), mode) @ atoms.T
        if not missing.any():
            return self._shrink(gram, observed, np.zeros_like(observed))
        profiles = [rows_along(expand(c, self.bases), mode) for c in (self.core, self.atoms)]
        feedback = keep * _gap_products(rows_along(missing, mode), *profiles)
        solution = least_squares_scores(cells, mode, self.core, self.bases, keep, None)
        for _ in range(2000):
            rhs = observed + np.einsum("ir,irs->is", solution, feedback)
            solution, before = self._shrink(gram, rhs, solution), solution
            if np.abs(solution - before).max() <= 1e-11 * np.abs(before).max():
                break
        return solution
