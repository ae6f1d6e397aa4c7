"""The dense estimator of every model: least squares, with its means and any robust weights."""

import math
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._algebra.subspaces import ROUGH, Effort
from .._algebra.workspace import Residuals, Solution
from .._data.checks import Array, within_limit
from .._data.observed import Observed, Source
from .._data.pending import NO_COPY
from .._data.preprocessing import other_modes
from .means import biased_modes, fit_means
from .noise import NoiseScales, Roles, ordinary_cells
from .protocol import Model, Start

_FIRST_MEANS = 1e-4  # The tolerance of the fit that the means start from.
_MAX_REWEIGHTINGS = 50
_SETTLED = 1e-3  # The root mean square change at which robust weights stop.
_EXACT = 1e-6  # Of the data's size. A residual below this makes no outlier.


class Estimate(NamedTuple):
    """A dense fit, and the data as it saw them."""

    source: Source  # With any robust weights.
    data: Observed  # With the fitted means.
    solution: Solution
    noise: NoiseScales | None = None  # Of a robust fit.


def require_enough_cells(model: Model, data: Observed) -> None:
    if data.n_missing and (freedom := model.freedom(data)) < -1e-6:
        raise ValueError(
            f"x has too few observed cells for ranks {model.ranks}: {data.n_observed:,}, where the "
            f"model has {data.n_observed - round(freedom):,} parameters. Lower the ranks."
        )


def least_squares(
    model: Model,
    data: Observed,
    effort: Effort,
    start: Start = None,
    parallel: bool = False,
    held: Sequence[int] = (),
) -> tuple[Observed, Solution]:
    """The model with its means, apart from those across the ``held`` modes."""
    modes = [mode for mode in biased_modes(data) if mode not in held]
    if not modes:
        return data, model.fit(data, effort, start, parallel)
    if data.preprocessing.smoothed:
        return model.fit_with_mean_curves(data, effort, start)
    rough = effort._replace(tol=max(effort.tol, _FIRST_MEANS if effort.n_starts == 1 else ROUGH))
    first = model.fit(data, rough, start, parallel)
    return fit_means(model, data, first, effort, modes, parallel)


def residuals_of(source: Source, data: Observed, solution: Solution) -> Array:
    """The source's residuals in the units of ``data``, times the roots of its weights.

    Its gaps are NaN.
    """
    residuals = data.preprocessing.apply(source.values) - solution.cells()
    if source.weights is not None:
        residuals *= np.where(source.weights > 0.0, np.sqrt(source.weights), np.nan)
    if source.row_weights is not None:
        residuals *= np.sqrt(source.row_weights.spread(residuals.ndim))
    return residuals


def noise_scales(residuals: Array | Residuals, data: Observed) -> NoiseScales:
    floor = _EXACT * math.sqrt(data.total / data.n_observed)
    return NoiseScales.estimate(residuals, Roles.usual(data.preprocessing, data.cells.ndim), floor)


def _without_gross_cells(source: Source, data: Observed) -> Array:
    """`ordinary_cells` of the data, centred by their medians."""
    cells = np.array(source.values, np.float64)
    roles = Roles.usual(data.preprocessing, data.values.ndim)
    if source.weights is not None:
        cells[np.broadcast_to(source.weights == 0.0, cells.shape)] = np.nan
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # Unobserved fibres.
        for mode in source.center:
            # Where few samples share a day, a wild cell would be its own day's median.
            pooled = data.preprocessing.smoothed and mode == roles.samples
            across = other_modes(roles.variables, cells.ndim) if pooled else mode
            cells -= (np.nanmedian if data.n_missing else np.median)(cells, across, keepdims=True)
    return ordinary_cells(cells, roles)


def _robust(
    model: Model, source: Source, data: Observed, effort: Effort, start: Start, parallel: bool
) -> Estimate:
    """Reweight by Tukey's bisquare until the weights settle. See "Robust fits" in the methods."""
    weights = _without_gross_cells(source, data)
    rough = effort._replace(tol=max(effort.tol, _FIRST_MEANS))
    for count in range(_MAX_REWEIGHTINGS):
        # Wild samples can hold components of the first fit, so the second searches afresh.
        own = rough._replace(n_starts=effort.n_starts if count == 1 else 1)
        data, solution = least_squares(
            model, source.weighted(weights).observe(), own, start, parallel
        )
        residuals = residuals_of(source, data, solution)
        # Residuals are smaller than the noise, by what the fit took.
        inflation = math.sqrt(data.n_observed / max(model.freedom(data), data.n_observed / 4))
        noise = noise_scales(residuals * inflation, data)
        weights, before = noise.weights(residuals), weights
        if count:
            start = solution
            if np.square(weights - before).mean() <= _SETTLED**2:
                break
    source = source.weighted(weights)
    data, solution = least_squares(
        model, source.observe(), effort._replace(n_starts=1), start, parallel
    )
    return Estimate(source, data, solution, noise)


def estimate(
    model: Model,
    source: Source,
    data: Observed,
    robust: bool,
    effort: Effort,
    start: Start = None,
    parallel: bool = False,
) -> Estimate:
    """Fit a dense model. ``data`` is the source, checked."""
    require_enough_cells(model, data)
    if robust:
        within_limit(data.cells.shape, "The weights of a robust fit", NO_COPY)
        return _robust(model, source, data, effort, start, parallel)
    return Estimate(source, *least_squares(model, data, effort, start, parallel))
