"""Scores for new rows, found as the fit found those of its own rows."""

import math
from dataclasses import dataclass

import numpy as np

from ..._algebra.tensors import expand, project_on, row_squares, rows_along, without
from ..._data.arrays import sum_of_squares
from ..._data.checks import Array
from ..._data.storage import Record
from ..._kernels.coordinate_descent import HOLD_ZEROS, as_problems, descend
from ..._kernels.linalg import whiten
from ..._runtime.tasks import slices
from .workspace import Factors


def _gap_products(missing: Array, left: Array, right: Array) -> Array:
    """For each row, ``left @ right.T`` over the columns that the row lacks."""
    products = np.zeros((len(missing), len(left), len(right)))
    rows = np.flatnonzero(missing.any(1))
    weights = missing[rows].astype(np.float64)
    for r, line in enumerate(left):
        products[rows, r] = weights @ (line * right).T
    return products


def least_squares_scores(
    cells: Array, mode: int, core: Array, factors: Factors, keep: float
) -> Array:
    """Regress each row on the core, with its gaps filled by ``keep`` times its own fit."""
    lengths = np.sqrt(row_squares(core, mode))
    informative = lengths > 1e-14 * lengths.max(initial=0.0)  # The rest is rounding error.
    inverse = informative / np.where(informative, lengths, 1.0)
    others = without(factors, mode)
    if not math.isnan(sum_of_squares(cells)):
        units = rows_along(core, mode) * inverse[:, None]
        metrics = [f if f is None else f.T @ f for f in others]
        root = whiten(rows_along(project_on(core, metrics), mode) * inverse[:, None] @ units.T)[0]
        return rows_along(project_on(cells, others), mode) @ units.T @ root @ root.T * inverse
    profiles = rows_along(expand(core, others), mode) * inverse[:, None]
    rows, gram = rows_along(cells, mode), profiles @ profiles.T
    missing = np.isnan(rows)
    grams = gram - keep * _gap_products(missing, profiles, profiles)
    rhs = np.where(missing, 0.0, rows) @ profiles.T
    return np.einsum("irs,is->ir", np.linalg.pinv(grams, hermitian=True, rtol=1e-13), rhs) * inverse


@dataclass(frozen=True, eq=False)
class RowRule(Record):
    """The problem that one stage of a sparse fit solved for each row of a mode."""

    bases: tuple[Array | None, ...]  # Of the other modes.
    atoms: Array  # H, as a core in those bases.
    core: Array  # What the loadings multiply to fill gaps.
    thresholds: Array  # One for each component, or one for the whole row.
    floors: Array  # Likewise. Under n_nonzero a row sits on the threshold, and must stay out.
    l2: float
    whole_rows: bool
    holds_zeros: bool

    def _shrink(self, gram: Array, rhs: Array, start: Array) -> Array:
        if self.whole_rows and self.holds_zeros:
            return rhs * start.any(1, keepdims=True)
        if self.whole_rows:
            lengths = np.linalg.norm(rhs, axis=1, keepdims=True)
            left = lengths - self.thresholds
            return rhs * np.divide(left, lengths, np.zeros_like(left), where=left > 0.0)
        problems, solution = (as_problems(np.ascontiguousarray(part)) for part in (rhs, start))
        count, tolerance = HOLD_ZEROS * self.holds_zeros, 1e-13 * float(np.linalg.norm(rhs))
        for passes in slices(20_000, 20.0 * rhs.size * len(gram)):
            options = np.array(self.thresholds), self.l2, count, tolerance, len(passes)
            if descend(gram, problems, solution, *options):
                break
        return solution.T[: len(rhs)]

    def without_traces(self, solution: Array) -> Array:
        sizes = np.linalg.norm(solution, axis=1, keepdims=True) if self.whole_rows else solution
        return np.where(np.abs(sizes) < self.floors, 0.0, solution)

    def solve(self, cells: Array, mode: int, keep: float, start: Array | None) -> Array:
        atoms = rows_along(self.atoms, mode)
        gram, missing = atoms @ atoms.T, np.isnan(cells)
        observed = rows_along(project_on(np.where(missing, 0.0, cells), self.bases), mode) @ atoms.T
        if not missing.any():
            return self._shrink(gram, observed, np.zeros_like(observed) if start is None else start)
        profiles = [rows_along(expand(c, self.bases), mode) for c in (self.core, self.atoms)]
        feedback = keep * _gap_products(rows_along(missing, mode), *profiles)
        solution = (
            least_squares_scores(cells, mode, self.core, self.bases, keep)
            if start is None
            else start
        )
        first = observed + np.einsum("ir,irs->is", solution, feedback)
        ceiling = 100.0 * np.abs(first).max(1, keepdims=True)
        runaway = np.zeros_like(ceiling, bool)
        for _ in range(2000):
            rhs = observed + np.einsum("ir,irs->is", solution, feedback)
            # Undoing heavy shrinkage can amplify a row's own fill. Such a row keeps its first.
            runaway |= np.abs(rhs).max(1, keepdims=True) > ceiling
            rhs = np.where(runaway, first, rhs)
            solution, before = self._shrink(gram, rhs, solution), solution
            if np.abs(solution - before).max() <= 1e-11 * np.abs(before).max():
                break
        return solution


@dataclass(frozen=True, eq=False)
class Scorer(Record):
    """Takes new rows of a penalised mode through the selection, and the refit if there was one."""

    stages: tuple[RowRule, ...]
    to_loadings: Array  # From the last stage's solution to the fit's columns.

    def score(self, cells: Array, mode: int, keep: float) -> Array:
        solution = None
        for stage in self.stages:
            solution = stage.without_traces(stage.solve(cells, mode, keep, solution))
        return solution @ self.to_loadings
