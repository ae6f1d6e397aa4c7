"""Each row's threshold for its loadings, on the scale of its own noise."""

import math
import statistics
from dataclasses import dataclass

import numpy as np

from .._algebra.tensors import project_on, row_squares
from .._algebra.workspace import Factors, Solution
from .._data.checks import Array
from .._data.observed import Observed
from .._data.preprocessing import other_modes, reciprocal
from .._data.storage import Record
from .._kernels.noise import moderate, pool_variances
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
        variances, shares = _variances(residuals, weights, self.bases, self.mode, self.freedom)
        if self.freedom < _FEWEST_FREEDOM:
            variances[:] = self.typical**2
        else:
            moderate(variances, self.freedom, self.center, self.share)
        return np.maximum(np.sqrt(variances * reciprocal(shares)), self.floor) / self.typical


def _variances(
    residuals: Array, weights: Array, bases: Factors, mode: int, freedom: float
) -> tuple[Array, Array]:
    """Each row's noise variance in these bases, and the share of it that was observed."""
    shares = np.broadcast_to(weights.mean(other_modes(mode, weights.ndim)), residuals.shape[mode])
    return row_squares(project_on(residuals, bases), mode) * reciprocal(shares * freedom), shares


def row_noise(
    model: Model,
    data: Observed,
    dense: Solution,
    residuals: Array,
    weights: Array,
    roles: Roles,
    noise_sd: float,
) -> RowNoise:
    """The rule for the variables of ``roles``. ``noise_sd`` serves where residuals cannot."""
    mode, given, shape = roles.variables, data.row_weights, list(residuals.shape)
    bases: list[Array | None] = [None] * residuals.ndim
    for m, factor in enumerate(dense.factors):
        if factor is not None and m not in roles:
            root = np.sqrt(given.values)[:, None] if given and given.mode == m else 1.0
            bases[m] = root * (basis := np.linalg.qr(factor * root)[0])
            shape[m] = basis.shape[1]
    shape[roles.samples] -= roles.samples in data.preprocessing.center
    freedom = max((math.prod(shape) - model.n_parameters(shape)) / shape[mode], 1.0)
    variances = _variances(residuals, weights, bases, mode, freedom)[0]
    center, share = pool_variances(variances, freedom)
    floor = _ROUNDING * math.sqrt(data.total / data.n_observed)
    known = freedom >= _FEWEST_FREEDOM
    typical = math.exp(center / 2.0) * variances.any() if known else noise_sd
    return RowNoise(mode, tuple(bases), freedom, center, share, floor, max(float(typical), floor))
