"""Cross-validation by held-out cells."""

import math
from typing import NamedTuple

import numpy as np

from .._algebra.tensors import expand
from .._data.checks import Array
from .._data.observed import Observed, observe
from .._models.tucker.workspace import Solution

N_FOLDS = 5


class Fold(NamedTuple):
    """Training data, and the cells that were held out of them and of their preprocessing."""

    training: Observed
    cells: Array
    truth: Array
    spread: Array | float  # Takes an error to the full data's units.

    def error(self, solution: Solution) -> float:
        """The mean squared error on the held-out cells."""
        predicted = expand(solution.core, solution.factors).ravel()[self.cells]
        return float(np.square((predicted - self.truth) * self.spread).mean())


def hold_out(data: Observed, raw: Array, fold: int, seed: int) -> Fold:
    observed = np.delete(np.arange(raw.size), data.gaps)
    if observed.size < 2 * N_FOLDS:
        raise ValueError(f"Cross-validation needs {2 * N_FOLDS} observed cells or more.")
    cells = np.sort(np.random.default_rng(seed).permutation(observed)[fold::N_FOLDS])
    values, steps = np.array(raw, np.float64, order="C"), data.preprocessing
    values.reshape(-1)[cells] = np.nan
    training, spread = observe(values, data.labels, steps.center, steps.scale), 1.0
    for own, full in zip(training.preprocessing.scales, steps.scales, strict=True):
        ratio = np.divide(own, full, out=np.zeros_like(own), where=full > 0.0)
        spread = spread * np.broadcast_to(ratio, raw.shape).flat[cells]
    return Fold(training, cells, training.preprocessing.apply(raw).ravel()[cells], spread)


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
