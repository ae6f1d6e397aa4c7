"""What one more CP component would gain on noise alone."""

import math

import numpy as np

from ..._algebra.subspaces import Effort
from ..._algebra.workspace import Residuals, Solution
from ..._data.observed import Observed
from ..._data.pending import times_rows
from ..._data.preprocessing import reciprocal
from ..._model.estimator import noise_scales
from ..._model.noise import Roles, Squares
from ..._model.protocol import Model
from .kernels.descent import ROUNDING

SEARCH = Effort(4, 1e-6, 500, 0)  # Enough to compare two ranks.
_EXACT = 1e3 * ROUNDING  # A gain below this share of the total is rounding error.


def noise_gain(data: Observed, sse: float, model: Model) -> float:
    """``σ²·(Σ√I)²``, which the best rank-one term of white noise stays below."""
    freedom, sizes = model.freedom(data), model.largest_ranks(data.cells.shape)
    variance = sse / freedom if freedom >= 1.0 else math.inf
    return variance * sum(map(math.sqrt, sizes)) ** 2 + _EXACT * data.total


def standardized(data: Observed, fit: Solution) -> Observed:
    """The data over each sample's and each variable's noise scale. A CP model keeps its rank."""
    if data.weights is None and data.row_weights is None:
        noise = noise_scales(Residuals(data.cells, fit), data)
        roles, cells = Roles(noise.sample_mode, noise.row_mode), data.cells
        total = Squares(cells, roles).sums(noise.samples**2, noise.rows**2, math.inf)[0][0].sum()
        for mode, scales in zip(roles, (noise.samples, noise.rows), strict=True):
            cells = times_rows(cells, mode, reciprocal(scales))
        return data._replace(values=cells, total=float(total))
    weights = data.all_weights
    residuals = (data.values - fit.cells()) * np.where(weights > 0.0, np.sqrt(weights), np.nan)
    return data.with_values(noise_scales(residuals, data).standardized(data.values))
