"""A tensor that is validated, preprocessed and ready to fit."""

import math
from typing import Any, NamedTuple

import numpy as np

from .._kernels.products import PARALLEL_CELLS
from .arrays import check_total, refuse_infinite, sum_of_squares
from .checks import Array
from .labels import Labels, mention
from .notices import warn
from .preprocessing import Preprocessing

NO_GAPS = np.empty(0, np.int64)
_UNTOUCHED = Preprocessing()


class Observed(NamedTuple):
    """Cells that nothing may write to. Only large, complete ones can be float32 or Fortran."""

    values: Array  # Zero in the gaps.
    total: float
    labels: Labels
    gaps: Array = NO_GAPS  # Flat indices.
    preprocessing: Preprocessing = _UNTOUCHED
    unobserved: tuple[Array, ...] = ()  # Per mode, rows with no observed cell; () with no gaps.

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


def _rows_within(gaps: Array, missing: Array) -> tuple[Array, ...]:
    """Per mode, the rows that lie wholly in the gaps."""
    found = []
    for mode, size in enumerate(missing.shape):
        slices = np.moveaxis(missing, mode, 0)
        # A glance at one fibre of each slice rules most of them out.
        glance = slices[(slice(None), *[0] * (missing.ndim - 2))].all(1)
        suspects = np.flatnonzero(glance) if gaps.size * size >= missing.size else NO_GAPS
        found.append(suspects[slices[suspects].all(tuple(range(1, missing.ndim)))])
    return tuple(found)


def observe(
    values: Array, labels: Labels, center: Any = None, scale: Any = None, parallel: bool = False
) -> Observed:
    """Check cells from `read_array`, find their gaps, and preprocess them."""
    center, scale = labels.modes(center, "center"), labels.modes(scale, "scale")
    if values.size < PARALLEL_CELLS:
        values = np.ascontiguousarray(values, np.float64)
    total = sum_of_squares(values, parallel)
    if math.isfinite(total) and not center and not scale:
        return Observed(values, check_total(total, values), labels)
    cells = np.array(values, np.float64, order="C")
    flat, gaps, unobserved = cells.reshape(-1), NO_GAPS, ()
    if not math.isfinite(total):
        missing = np.isnan(cells)
        gaps = np.flatnonzero(missing)
        if gaps.size == cells.size:
            raise ValueError("Every cell of x is missing, so there is nothing to fit.")
        flat[gaps] = 0.0
        total = sum_of_squares(cells, parallel)
        if not math.isfinite(total):
            refuse_infinite(cells, labels)
        unobserved = _rows_within(gaps, missing)  # type: ignore[assignment]
    check_total(total, cells)
    preprocessing = _UNTOUCHED
    if center or scale:
        flat[gaps] = np.nan
        preprocessing = Preprocessing.learn(cells, center, scale)
        flat[gaps] = 0.0
        raw_total, total = total, sum_of_squares(cells, parallel)
        if total <= (0.0 if scale else 1e-29 * raw_total):
            raise ValueError(
                "x is all zero after centring, so there is nothing to fit. It is constant across "
                "the centred modes: centre across another, or none."
            )
        check_total(total, cells)
    return Observed(cells, total, labels, gaps, preprocessing, unobserved)
