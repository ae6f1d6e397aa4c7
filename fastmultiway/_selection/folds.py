"""Cross-validation by held-out cells."""

import math
from typing import NamedTuple

import numpy as np

from .._algebra.workspace import Solution
from .._data.checks import Array
from .._data.observed import Observed, Source
from .._data.preprocessing import Preprocessing, reciprocal

N_FOLDS = 5


class Fold(NamedTuple):
    """Training data, and the cells that were held out of them and of their preprocessing."""

    training: Source
    cells: Array  # Flat indices.
    truth: Array  # In the original units.
    weights: Array  # Take each error to the full data's units, times the root of its weight.

    def error(self, steps: Preprocessing, solution: Solution) -> float:
        """The mean squared error on the held-out cells, of a model with this preprocessing."""
        predicted = steps.undo(solution.cells()).ravel()[self.cells]
        return float(np.square((predicted - self.truth) * self.weights).mean())


def hold_out(source: Source, data: Observed, fold: int, seed: int) -> Fold:
    """``data`` is the source, observed."""
    roots = np.broadcast_to(np.sqrt(data.all_weights), data.values.shape)
    observed = np.flatnonzero(roots)
    if observed.size < 2 * N_FOLDS:
        raise ValueError(f"Cross-validation needs {2 * N_FOLDS} observed cells or more.")
    cells = np.sort(np.random.default_rng(seed).permutation(observed)[fold::N_FOLDS])
    values = np.array(source.values, np.float64, order="C")
    truth, values.reshape(-1)[cells] = values.take(cells), np.nan
    weights = (roots * reciprocal(data.preprocessing.unit)).take(cells)
    return Fold(source._replace(values=values), cells, truth, weights)


def mean_and_error(errors: Array) -> tuple[Array, Array]:
    """Over folds, which are the rows: the mean, and its standard error."""
    unit = errors.max() or 1.0  # Or the variance could overflow.
    return errors.mean(0), (errors / unit).std(0, ddof=1) * unit / math.sqrt(len(errors))


def simplest_within_error(errors: Array, complexity: Array) -> int:
    """The simplest model within one standard error of the best."""
    mean, error = mean_and_error(errors)
    best = np.argmin(mean)
    good = np.flatnonzero(mean <= mean[best] + error[best] + 1e-12 * mean.max())
    return int(good[np.lexsort((mean[good], complexity[good]))[0]])
