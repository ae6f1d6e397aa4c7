"""Scores for new rows, found as the fit found those of its own rows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._algebra.tensors import expand, row_squares, rows_along, without
from .._algebra.workspace import Factors
from .._data.checks import Array
from .._data.preprocessing import other_modes, reciprocal, weighted_mean
from .._data.storage import Record
from .._kernels.rows import RowProblems, solve_nonnegative_rows, solve_rows
from .noise import NoiseScales, Roles, ordinary_cells

_ROUNDING = 1e-14  # Of the largest component. A smaller one is rounding error.
_MAX_ROUNDS, _TOLERANCE = 500, 1e-8  # For new rows' own means and robust weights.
_BLOCK_CELLS = 1 << 20


@dataclass(frozen=True, eq=False)
class GapRule(Record):
    """The prior on a mode's rows, which holds those with few observed cells."""

    prior: float  # Times a row's missing share, it is the ridge on its loadings.
    unshrink: Array | None = None  # From the ridge's solutions to the orthonormal factor.
    ridge: Array | None = None  # In place of the prior, each component's ridge on every row.


def profiles_of(core: Array, factors: Factors, mode: int) -> Array:
    """What each loading of a row multiplies: an (R, cells in a row) matrix."""
    return rows_along(expand(core, without(factors, mode)), mode)


def _grams(profiles: Array, weights: Array) -> Array:
    """``H·diag(w)·Hᵀ`` for each row w of the weights, packed."""
    first, second = np.tril_indices(len(profiles))
    if len(weights) == 1:
        return ((profiles * weights) @ profiles.T)[None, first, second].copy()
    grams, step = np.zeros((len(weights), len(first))), max(1, _BLOCK_CELLS // len(first))
    for start in range(0, profiles.shape[1], step):
        part = profiles[:, start : start + step]
        grams += weights[:, start : start + step] @ (part[first] * part[second]).T
    return grams


def weights_along(weights: Array, shape: tuple[int, ...], mode: int) -> Array:
    """Weights with a row for each of the mode's rows, or one for all."""
    full = (*shape[:mode], weights.shape[mode], *shape[mode + 1 :])
    return rows_along(np.broadcast_to(weights, full), mode)


class Regression(NamedTuple):
    """New rows of a mode against a model, whose other factors are held."""

    core: Array
    factors: Factors
    mode: int
    nonnegative: bool = False
    rule: GapRule | None = None

    def _live(self, mode: int) -> Array:
        factor = self.factors[mode]
        used = rows_along(self.core, mode) if factor is None else factor
        return np.asarray(used.any(1), np.float64)

    def _missing_shares(self, weights: Array) -> Array:
        """Of each row's cells, leaving out those in other modes' rows that have no loadings."""
        missing, modes = (weights == 0.0).astype(np.float64), other_modes(self.mode, weights.ndim)
        for mode in reversed(modes):
            live = self._live(mode) if weights.shape[mode] > 1 else np.ones(1)
            missing = np.tensordot(missing, live / max(live.sum(), 1.0), (mode, 0))
        return missing

    def solve(self, values: Array, weights: Array) -> Array:
        """The weighted least-squares scores. ``values`` are zero where the weights are."""
        profiles = profiles_of(self.core, self.factors, self.mode)
        lengths = np.sqrt(row_squares(profiles, 0))
        inverse = reciprocal(lengths * (lengths > _ROUNDING * lengths.max(initial=0.0)))
        profiles, own = profiles * inverse[:, None], weights_along(weights, values.shape, self.mode)
        rows = rows_along(values, self.mode)
        rhs = rows @ (profiles * own).T if len(own) == 1 else (rows * own) @ profiles.T
        priors = (
            self.rule.prior * self._missing_shares(weights) if self.rule else np.zeros(len(own))
        )
        diagonal = np.square(inverse)
        if self.rule and self.rule.ridge is not None:
            priors, diagonal = np.ones(len(own)), diagonal * self.rule.ridge
        problems = RowProblems(_grams(profiles, own), rhs, priors, diagonal)
        scores = np.zeros(rhs.shape)
        (solve_nonnegative_rows if self.nonnegative else solve_rows)(problems, scores[:0], scores)
        scores *= inverse
        unshrink = self.rule and self.rule.unshrink
        return scores if unshrink is None else scores @ unshrink

    def cells(self, scores: Array) -> Array:
        return expand(
            self.core, [scores if m == self.mode else f for m, f in enumerate(self.factors)]
        )

    def fit(
        self, values: Array, weights: Array, centred: tuple[int, ...], noise: NoiseScales | None
    ) -> tuple[Array, Array, Array]:
        """Scores, with the rows' own means across the ``centred`` modes and any robust weights.

        Also returns the values less those means, and the final weights.
        """
        given = weights
        if noise is not None:
            seen = np.where(given > 0.0, values, np.nan)
            weights = given * ordinary_cells(seen, Roles(int(self.mode == 0), self.mode))
        scores = self.solve(values, weights)
        for _ in range(_MAX_ROUNDS if centred or noise else 0):
            model = self.cells(scores)
            if noise is not None:
                residuals = np.where(given > 0.0, (values - model) * np.sqrt(given), np.nan)
                weights = given * noise.for_new_rows(residuals, self.mode).weights(residuals)
            for mode in centred:
                live = self._live(mode)
                values = (values - _mean_shift(values, model, weights, live, mode)) * (given > 0.0)
            scores, before = self.solve(values, weights), scores
            if np.abs(scores - before).max() <= _TOLERANCE * np.abs(before).max():
                break
        return scores, values, weights


def _mean_shift(values: Array, model: Array, weights: Array, rows: Array, mode: int) -> Array:
    """What to add to the means across a mode: the residual's mean, and the model's own.

    ``rows`` weighs the mode's rows for the second, which centres the model.
    """
    own = weighted_mean(
        model, rows.reshape([-1 if m == mode else 1 for m in range(model.ndim)]), (mode,)
    )
    shift = weighted_mean(values, weights, (mode,)) - weighted_mean(model, weights, (mode,)) + own
    return shift * weights.any(mode, keepdims=True)


def completed(values: Array, model: Array, weights: Array) -> Array:
    """The model, moved toward each cell by its weight, from 0 to 1."""
    return model + weights * (values - model)
