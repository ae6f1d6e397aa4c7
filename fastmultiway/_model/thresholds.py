"""Each row's threshold for its loadings, on the scale of its own noise."""

import math
import statistics
from dataclasses import dataclass

import numpy as np

from .._algebra.tensors import project_on, row_squares
from .._algebra.workspace import Factors, Residuals, Solution
from .._data.checks import Array
from .._data.observed import Observed
from .._data.pending import Where, part_of, slabs
from .._data.preprocessing import other_modes, reciprocal
from .._data.storage import Record
from .._kernels.noise import moderate, pool_variances
from .._runtime.tasks import share
from .noise import Roles
from .protocol import Model
from .significance import FALSE_ALARM

_ROUNDING = 1e-7  # Of the data's size. The dense fit that leaves the residual is no more exact.
_FEWEST_FREEDOM = 3.0  # With less, a row's residual says nothing of its noise.


def noise_quantile(rows: int, rank: int, whole_rows: bool) -> float:
    """The size, in noise SDs, that noise reaches anywhere in a mode with probability 5%."""
    if whole_rows:
        from scipy.special import chdtri

        return math.sqrt(chdtri(rank, FALSE_ALARM / rows))
    return -statistics.NormalDist().inv_cdf(FALSE_ALARM / (2 * rows * rank))


@dataclass(frozen=True, eq=False)
class RowNoise(Record):
    """Gives the noise SD of a row's loadings, from its residual in the model's own directions.

    That takes in noise which is correlated over time, as the residual of single cells would not.
    """

    mode: int
    bases: tuple[Array | None, ...]  # Of the modes that are neither this one nor the samples.
    freedom: float
    center: float  # The rows' mean log variance,
    share: float  # and the share of their spread that is real.
    floor: float
    typical: float  # The SD for which a row's scale is 1.

    def scales(self, residuals: Array, weights: Array) -> Array:
        """``residuals`` are already times the ``weights``, which run from 0 to 1."""
        squares = row_squares(project_on(residuals, self.bases), self.mode)
        return self.from_squares(squares, _shares(weights, self.mode))

    def from_squares(self, squares: Array, shares: Array) -> Array:
        """From each row's residual sum of squares in the bases, and the share of it observed."""
        variances = squares * reciprocal(shares * self.freedom)
        if self.freedom < _FEWEST_FREEDOM:
            variances[:] = self.typical**2
        else:
            moderate(variances, self.freedom, self.center, self.share)
        return np.maximum(np.sqrt(variances * reciprocal(shares)), self.floor) / self.typical


def _shares(weights: Array, mode: int) -> Array:
    return np.asarray(weights.mean(other_modes(mode, weights.ndim)))


def _squares(
    residuals: Residuals, weights: Array, bases: Factors, roles: Roles, parallel: bool
) -> Array:
    """Each row's sum of squares in these bases, a slab at a time."""
    along = max(roles, key=residuals.shape.__getitem__)

    def in_slab(where: Where) -> Array:
        own = residuals[where] if weights.size == 1 else residuals[where] * part_of(weights, where)
        return row_squares(project_on(own, bases), roles.variables)

    parts = share(in_slab, list(slabs(residuals.shape, along)), parallel)
    return np.concatenate(parts) if along == roles.variables else np.sum(parts, 0)


def row_noise(
    model: Model,
    data: Observed,
    dense: Solution,
    weights: Array,
    roles: Roles,
    noise_sd: float,
    parallel: bool,
) -> tuple[RowNoise, Array]:
    """The rule for the variables of ``roles``, and their scales.

    ``weights`` run from 0 to 1, and ``noise_sd`` serves where residuals cannot.
    """
    mode, given, shape = roles.variables, data.row_weights, list(data.cells.shape)
    bases: list[Array | None] = [None] * len(shape)
    for m, factor in enumerate(dense.factors):
        if factor is not None and m not in roles:
            root = np.sqrt(given.values)[:, None] if given and given.mode == m else 1.0
            bases[m] = root * (basis := np.linalg.qr(factor * root)[0])
            shape[m] = basis.shape[1]
    shape[roles.samples] -= roles.samples in data.preprocessing.center
    freedom = max((math.prod(shape) - model.n_parameters(shape)) / shape[mode], 1.0)
    squares = _squares(Residuals(data.cells, dense), weights, bases, roles, parallel)
    variances = squares * reciprocal((shares := _shares(weights, mode)) * freedom)
    center, real = pool_variances(variances, freedom)
    floor = _ROUNDING * math.sqrt(data.total / data.n_observed)
    known = freedom >= _FEWEST_FREEDOM
    typical = math.exp(center / 2.0) * variances.any() if known else noise_sd
    rule = RowNoise(mode, tuple(bases), freedom, center, real, floor, max(float(typical), floor))
    return rule, rule.from_squares(squares, shares)
