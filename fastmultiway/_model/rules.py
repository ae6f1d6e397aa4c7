"""The rules by which a sparse fit gave each row its zeros, kept for new rows."""

from dataclasses import dataclass, replace

import numpy as np

from .._algebra.splines import pack
from .._algebra.tensors import rows_along
from .._data.checks import NOTHING, Array
from .._data.storage import Fields, Record, migration
from .._kernels.coordinate_descent import HOLD_ZEROS
from .._kernels.rows import RowProblems, solve_nonnegative_rows
from .._kernels.selection import CONCAVITIES, RULE, select_loadings
from .scores import profiles_of, weights_along


def floors_under(loadings: Array, whole_rows: bool) -> Array:
    """Half the smallest loading of each component, or half the shortest row."""
    sizes = np.linalg.norm(loadings, axis=1, keepdims=True) if whole_rows else np.abs(loadings)
    return 0.5 * sizes.min(0, where=sizes > 0.0, initial=sizes.max())


@dataclass(frozen=True, eq=False)
class RowRule(Record):
    """The problem that one stage of a sparse fit solved for each row of a mode.

    H is ``atoms`` times the other modes' ``bases``, and its rows have length 1.
    """

    bases: tuple[Array | None, ...]
    atoms: Array  # A core, or the diagonal of one.
    thresholds: Array  # For each component. Whole rows use the first.
    floors: Array  # Likewise. Under n_nonzero a row sits on the threshold, and must stay out.
    l2: float
    whole_rows: bool
    holds_zeros: bool
    concave: bool = False
    keeps_rows: bool = False
    nonnegative: bool = False

    def solve(
        self, cells: Array, mode: int, weights: Array, scales: Array, start: Array | None
    ) -> Array:
        """Loadings for complete rows, under ``weights`` that are the same for them all."""
        profiles = profiles_of(self.atoms, self.bases, mode)
        weighted = profiles * weights_along(weights, cells.shape, mode)
        rhs = rows_along(cells, mode) @ weighted.T
        found = np.zeros(rhs.shape) if start is None else np.array(start)
        terms = CONCAVITIES[-1] * self.concave, HOLD_ZEROS * self.holds_zeros, self.keeps_rows
        rule = np.array([(self.whole_rows, self.l2, *terms, self.nonnegative, 0)], RULE)[0]
        gram = profiles @ weighted.T
        if self.holds_zeros and self.nonnegative:  # A loading must be able to leave its bound.
            problems = RowProblems(pack(gram[None]), rhs, np.zeros(1), np.zeros(len(gram)))
            solve_nonnegative_rows(problems, found.copy(), found)
            return found
        select_loadings(gram, rhs, scales, rule, np.array(self.thresholds), found)
        sizes = np.linalg.norm(found, axis=1, keepdims=True) if self.whole_rows else np.abs(found)
        return np.where(sizes < self.floors, 0.0, found)


@migration("RowRule", 1)
def _without_imputation(fields: Fields) -> Fields:
    return {name: value for name, value in fields.items() if name != "core"}


@dataclass(frozen=True, eq=False)
class Scorer(Record):
    """Takes new rows of a penalised mode through the selection, and the refit if there was one."""

    stages: tuple[RowRule, ...]
    to_loadings: Array  # From the last stage's solution to the fit's columns.

    def scaled(self, factors: Array) -> "Scorer":
        """With the atoms of every stage multiplied by these factors."""
        stages = tuple(replace(stage, atoms=stage.atoms * factors) for stage in self.stages)
        return Scorer(stages, self.to_loadings)

    def score(self, cells: Array, mode: int, weights: Array, scales: Array = NOTHING) -> Array:
        solution = None
        for stage in self.stages:
            solution = stage.solve(cells, mode, weights, scales, solution)
        return solution @ self.to_loadings
