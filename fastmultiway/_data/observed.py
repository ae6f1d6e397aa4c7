"""A tensor that is validated, preprocessed and ready to fit."""

import math
from typing import Any, NamedTuple

import numpy as np

from .._kernels.gaps import clear_gaps
from .._kernels.products import PARALLEL_CELLS
from .arrays import check_total, refuse_infinite, sum_of_squares
from .checks import Array
from .labels import Labels, mention
from .notices import warn
from .preprocessing import Preprocessing

NO_GAPS = np.empty(0, np.int64)
_UNTOUCHED = Preprocessing()


class Observed(NamedTuple):
    """Cells that fits share. Only large, complete ones can be float32 or Fortran."""

    values: Array  # Zero in the gaps.
    total: float
    labels: Labels
    gaps: Array = NO_GAPS  # Flat indices.
    preprocessing: Preprocessing = _UNTOUCHED
    unobserved: tuple[Array, ...] = ()  # Per mode, rows with no observed cell; () with no gaps.
    peak: float = 0.0  # The largest magnitude, if there are gaps.
    expendable: bool = False  # A single fit will use these, so it may fill the gaps in place.

    @property
    def n_observed(self) -> int:
        return self.values.size - self.gaps.size

    def canonical(self) -> "Observed":
        """The same data as float64 in C order."""
        return self._replace(values=np.ascontiguousarray(self.values, np.float64))

    def with_nan(self) -> Array:
        """A copy of the cells, with NaN in the gaps."""
        cells = np.array(self.values, np.float64, order="C")
        cells.reshape(-1)[self.gaps] = np.nan
        return cells

    def warn_of_faults(self) -> None:
        for mode, rows in enumerate(self.unobserved):
            if rows.size:
                warn(
                    f"Rows of {self.labels.phrase(mode)} have no observed cell, so they get zero "
                    f"loadings and NaN in reconstruct(): {mention(self.labels.rows(mode)[rows])}."
                )
        self.preprocessing.warn_of_constants(self.labels, self.unobserved)


def _unobserved_rows(values: Array, n_gaps: int) -> tuple[Array, ...]:
    """Per mode, the rows that are wholly NaN."""
    found = []
    for mode, size in enumerate(values.shape):
        slices = values.swapaxes(0, mode)
        # A glance at one fibre of each slice rules most of them out.
        glance = np.isnan(slices[(slice(None),) + (0,) * (values.ndim - 2)]).all(1)
        rows = np.flatnonzero(glance) if n_gaps * size >= values.size else NO_GAPS
        found.append(rows[[np.isnan(slices[row]).all() for row in rows]] if rows.size else rows)
    return tuple(found)


def _without_nan(values: Array) -> tuple[Array, Array, float]:
    """Float64 cells in C order with zero in the gaps, the gaps, and the largest magnitude."""
    cells, places = np.empty(values.shape), np.empty(values.size, np.int64)
    count, peak = clear_gaps(np.asarray(values, np.float64).ravel(), cells.reshape(-1), places)
    places.resize(count, refcheck=False)
    return cells, places, peak


def observe(
    values: Array, labels: Labels, center: Any = None, scale: Any = None, parallel: bool = False
) -> Observed:
    """Check cells from `read_array`, find their gaps, and preprocess them."""
    center, scale = labels.modes(center, "center"), labels.modes(scale, "scale")
    if values.size < PARALLEL_CELLS:
        values = np.ascontiguousarray(values, np.float64)
    total = sum_of_squares(values, parallel)
    data = Observed(values, total, labels)
    if not math.isfinite(total):
        cells, gaps, peak = _without_nan(values)
        if gaps.size == cells.size:
            raise ValueError("Every cell of x is missing, so there is nothing to fit.")
        if peak == math.inf:
            refuse_infinite(cells, labels)
        unobserved = _unobserved_rows(values, gaps.size)
        total = sum_of_squares(cells, parallel)
        data = Observed(cells, total, labels, gaps, _UNTOUCHED, unobserved, peak)
    check_total(total, data.values)
    if not center and not scale:
        return data
    cells = data.values if data.gaps.size else np.array(values, np.float64, order="C")
    cells.reshape(-1)[data.gaps] = np.nan
    steps = Preprocessing.learn(cells, center, scale)
    cells.reshape(-1)[data.gaps] = 0.0
    peak = float(max(cells.max(), -cells.min())) if data.gaps.size else 0.0
    total = sum_of_squares(cells, parallel)
    if total <= (0.0 if scale else 1e-29 * data.total):
        raise ValueError(
            "x is all zero after centring, so there is nothing to fit. It is constant across "
            "the centred modes: centre across another, or none."
        )
    return Observed(
        cells, check_total(total, cells), labels, data.gaps, steps, data.unobserved, peak
    )
