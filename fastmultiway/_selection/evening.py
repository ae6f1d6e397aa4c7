"""Evening out the noise, so that a criterion which assumes equal, independent noise can judge.

Scaling rows and whitening a mode both leave a model's ranks as they are. See "Ranks" in
docs/methods.md.
"""

import math

import numpy as np

from .._algebra.ranks import make_feasible
from .._algebra.subspaces import Effort
from .._algebra.tensors import contracted, row_squares, rows_along
from .._algebra.workspace import Solution
from .._data.checks import Array
from .._data.observed import Observed, Source
from .._data.preprocessing import Preprocessing, reciprocal
from .._kernels.noise import CLIP
from .._model.noise import NoiseScales, Roles
from .._model.protocol import Model

_PASSES = 3
_GROSS = 5.0  # In SDs. Cells beyond this take no part in a pilot fit.
_PILOT = Effort(1, 1e-5, 50, 0)
_EXACT = 1e-7  # Of the data's size. Noise is taken to be at least this.
_SHORT = 20  # A mode is whitened only if it has this many times as many fibres as rows,
_LONGEST = 200  # and at most these rows.
_ERRORS = 5.0  # A departure from plain noise counts beyond this many standard errors,
_SLACK = 0.15  # and this share.
_ALONE = 0.9  # A row with more leverage has a component to itself.


def _covariances(residuals: Array, roles: Roles) -> dict[int, Array]:
    """Of each short mode along which the noise is clearly not independent and equal."""
    found = {}
    for mode, size in enumerate(residuals.shape):
        fibres = residuals.size // size
        if mode not in roles and 1 < size <= _LONGEST and fibres >= _SHORT * size:
            rows = rows_along(residuals, mode)
            covariance = rows @ rows.T
            covariance *= size / (covariance.trace() or 1.0)
            if np.linalg.eigvalsh(covariance)[-1] > (1.0 + math.sqrt(size / fibres)) ** 2 + _SLACK:
                found[mode] = covariance
    return found


def is_plain(data: Observed, solution: Solution) -> bool:
    """Whether a fit leaves equal, independent, normal noise, and gave no component to wild rows."""
    residuals = solution.cells()
    residuals -= data.values
    if data.weights is not None or data.row_weights is not None:
        residuals *= np.sqrt(data.all_weights)
    count, total = data.n_observed, float(np.vdot(residuals, residuals))
    if total <= _EXACT**2 * data.total:
        return True
    residuals *= math.sqrt(count / total)
    kurtosis = np.vdot(squares := np.square(residuals), squares) / count
    if kurtosis > 3.0 * (1.0 + _SLACK) + _ERRORS * math.sqrt(24.0 / count):
        return False
    roles = Roles.usual(data.preprocessing, residuals.ndim)
    for factor in solution.factors:
        if factor is None or len(factor) <= 4 * factor.shape[1]:
            continue
        if row_squares(np.linalg.qr(factor)[0], 0).max() > _ALONE:
            return False
    return bool(data.n_missing) or not _covariances(residuals, roles)


def _observed(cells: Array, like: Observed) -> Observed:
    """Cells with NaN in the gaps, counted as centred where the data are."""
    steps = Preprocessing(like.preprocessing.center)
    return Source(np.ascontiguousarray(cells), like.labels).observe()._replace(preprocessing=steps)


def evened(richest: Model, data: Observed) -> Observed:
    """The data over the noise's scales, with residuals clipped, and whitened along short modes.

    Each pass takes its residuals from a pilot: the richest model, less most of its noise.
    """
    roles, cells = Roles.usual(data.preprocessing, data.values.ndim), data.with_nan()
    if data.weights is not None or data.row_weights is not None:
        cells *= np.sqrt(data.all_weights)
    floor, model = _EXACT * math.sqrt(data.total / data.n_observed), np.zeros(())
    for count in range(_PASSES + 1):
        noise = NoiseScales.estimate(cells - model, roles, floor)
        samples, rows = noise.spread(cells.ndim)
        sizes = noise.standardized(cells - model)
        limit = CLIP if count else _GROSS  # With no pilot yet, the residual holds the signal too.
        cleaned = model + np.clip(sizes, -limit, limit) * samples * rows
        if roles.samples in data.preprocessing.center:  # Wild samples and cells were in the means.
            means = Preprocessing.learn(
                cleaned, (roles.samples,), (), noise.samples**-2.0, roles.samples
            ).offset
            cells -= means
        result = cleaned * reciprocal(samples * rows)
        if count and not data.n_missing:
            for mode, covariance in _covariances(np.clip(sizes, -CLIP, CLIP), roles).items():
                values, vectors = np.linalg.eigh(covariance)
                result = contracted(result, vectors / np.sqrt(np.maximum(values, 0.01)), mode)
        even = _observed(result, data)
        if count == _PASSES:
            break
        clear = richest.without_noise(even, richest.fit(even, _PILOT)).ranks
        # Signal that a pilot misses passes for noise, and weights its rows down. So it has spares.
        spare = [min(rank + 1, most) for rank, most in zip(clear, richest.ranks, strict=True)]
        pilot = richest.with_ranks(make_feasible(spare))
        trimmed = _observed(
            np.where(np.abs(sizes) > _GROSS, np.nan, noise.standardized(cells)), data
        )
        model = pilot.fit(trimmed, _PILOT).cells() * samples * rows
    return even._replace(preprocessing=Preprocessing())
