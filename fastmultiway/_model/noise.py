"""The size of the noise in each sample and each row. See "Noise" in docs/methods.md."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from .._algebra.workspace import Residuals
from .._data.checks import Array
from .._data.observed import take_rows
from .._data.pending import Where, slabs
from .._data.preprocessing import Preprocessing, reciprocal
from .._data.storage import Record
from .._kernels.noise import clipped_squares, moderate, pool_variances
from .._runtime.tasks import share

_ROUNDS = 3  # Each takes a wild cell's pull on a variance down by a factor of cells / 9.
_NEW_ROW_ROUNDS = 16  # A new row has no other rows' scales to start from.
_LEAST_SCALE = 0.5  # Of the typical sample's. A sample that fits exactly must not take over.
_THICKNESS = 4  # Of the slabs of rows, whose many passes still stay in the cache.
_ORDINARY = 1.2  # A sample with a scale up to this keeps its full weight.
BISQUARE = 4.685  # In SDs. Tukey's weights are then 95% efficient under normal noise.


class Roles(NamedTuple):
    """The mode whose rows are replicates, and that whose rows have noise of their own size."""

    samples: int
    variables: int

    @classmethod
    def usual(cls, steps: Preprocessing, count: int, penalised: Sequence[int] = ()) -> "Roles":
        others = (m for m in (*steps.scale, *penalised, *range(count)) if m != steps.samples)
        return cls(steps.samples, next(others))

    def arranged(self, cells: Array) -> Array:
        """A view with the samples first and the variables last."""
        return np.moveaxis(cells, self, (0, -1))

    def slabs(self, shape: Sequence[int]) -> list[Where]:
        """Runs of variables, to be worked through one by one or side by side."""
        return list(slabs(shape, self.variables, _THICKNESS))

    def lines(self, cells: Array) -> Array:
        """A copy, as the noise kernels take it."""
        return np.array(self.arranged(cells), np.float64, order="C").reshape(
            cells.shape[self.samples], -1
        )


def moderated(variances: Array, freedom: float) -> Array:
    """Shrink variances together by the share of their spread that sampling explains, in place."""
    moderate(variances, freedom, *pool_variances(variances, freedom))
    return variances


def _sums(lines: Array, samples: Array, rows: Array) -> tuple[Array, Array]:
    """For samples and for rows: the sum of clipped squares over these variances, and the count."""
    sums = np.empty((2, len(samples))), np.empty((2, len(rows)))
    clipped_squares(lines, reciprocal(samples), reciprocal(rows), *sums)
    return sums


def _mean(sums: Array) -> Array:
    return sums[0] * reciprocal(sums[1])  # type: ignore[no-any-return]


def clipped_variances(lines: Array, n_rows: int, samples: Array, rounds: int = _ROUNDS) -> Array:
    """Each row's mean square over the samples' variances, with wild cells clipped."""
    largest = max(np.fmax.reduce(lines, None), -np.fmin.reduce(lines, None))
    rows = np.full(n_rows, largest**2 / samples.min() if largest > 0.0 else 0.0)
    for _ in range(rounds + 1):  # The first clips nothing.
        rows *= _mean(_sums(lines, samples, rows)[1])
    return rows


class _Slab:
    """Some rows' residuals, with their variances so far."""

    def __init__(self, residuals: Array, roles: Roles) -> None:
        self.lines, ones = roles.lines(residuals), np.ones(residuals.shape[roles.samples])
        self.rows = clipped_variances(self.lines, residuals.shape[roles.variables], ones)

    def sample_sums(self, samples: Array) -> Array:
        return _sums(self.lines, samples, self.rows)[0]

    def update(self, samples: Array) -> Array:
        """Estimate the rows' variances again. Returns how many cells each has."""
        sums = _sums(self.lines, samples, self.rows)[1]
        self.rows *= _mean(sums)
        return sums[1]  # type: ignore[no-any-return]


@dataclass(frozen=True, eq=False)
class NoiseScales(Record):
    """A cell's noise SD is its sample's scale times its row's. The typical sample's is 1."""

    sample_mode: int
    row_mode: int
    samples: Array
    rows: Array

    @classmethod
    def estimate(
        cls, residuals: Array | Residuals, roles: Roles, floor: float = 0.0, parallel: bool = False
    ) -> "NoiseScales":
        """From residuals with NaN in the gaps. No row's scale is below ``floor``."""
        parts = share(
            lambda at: _Slab(residuals[at], roles), roles.slabs(residuals.shape), parallel
        )
        samples = np.ones(residuals.shape[roles.samples])
        for _ in range(_ROUNDS):
            sums = np.sum(share(partial(_Slab.sample_sums, samples=samples), parts, parallel), 0)
            samples = moderated(samples * _mean(sums), max(sums[1].mean(), 1.0))
            typical = np.median(samples[samples > 0.0]) if samples.any() else 1.0
            samples = np.maximum(samples / typical, _LEAST_SCALE**2)
            counts = np.concatenate(share(partial(_Slab.update, samples=samples), parts, parallel))
        rows = np.concatenate([part.rows for part in parts])
        rows = np.sqrt(moderated(rows, max(counts.mean(), 1.0)))
        return cls(*roles, np.sqrt(samples), np.maximum(rows, floor))

    def take(self, rows: Sequence[Array | None]) -> "NoiseScales":
        """The scales of a block of these rows of each mode, or of all with no rows at all."""
        modes = self.sample_mode, self.row_mode
        pairs = zip((self.samples, self.rows), modes, strict=True)
        return NoiseScales(*modes, *(take_rows(s, rows[m : m + 1]) for s, m in pairs))

    def spread(self, n_modes: int) -> tuple[Array, Array]:
        """The samples' scales and the rows', shaped to broadcast against the data."""
        samples, rows = (
            scales.reshape([-1 if m == mode else 1 for m in range(n_modes)])
            for mode, scales in ((self.sample_mode, self.samples), (self.row_mode, self.rows))
        )
        return samples, rows

    def standardized(self, residuals: Array) -> Array:
        samples, rows = self.spread(residuals.ndim)
        return residuals * reciprocal(samples * rows)

    def for_new_rows(self, residuals: Array, mode: int) -> "NoiseScales":
        """The scales for other rows of one mode, from their own residuals."""
        roles = Roles(self.sample_mode, self.row_mode)
        if mode not in roles:
            return self
        known = self.rows if mode == roles.samples else self.samples
        lines = Roles(sum(roles) - mode, mode).lines(residuals)
        own = clipped_variances(
            lines, residuals.shape[mode], np.square(np.where(known, known, np.inf)), _NEW_ROW_ROUNDS
        )
        if mode == roles.samples:
            return NoiseScales(*roles, np.maximum(np.sqrt(own), _LEAST_SCALE), self.rows)
        return NoiseScales(*roles, self.samples, np.maximum(np.sqrt(own), self.rows.min()))

    def weights(self, residuals: Array, cutoff: float = BISQUARE) -> Array:
        """Tukey's bisquare for each cell, over the variance of a sample that is clearly noisy."""
        sizes = np.square(np.nan_to_num(self.standardized(residuals), copy=False) / cutoff)
        samples = self.spread(residuals.ndim)[0]
        # Smooth, and 1 within the range of ordinary samples.
        excess = np.maximum(np.square(samples) - _ORDINARY**2, 0.0)
        return np.square(np.maximum(1.0 - sizes, 0.0)) / (1.0 + excess)


def ordinary_cells(cells: Array, roles: Roles) -> Array:
    """Weights of 0 for cells far beyond their whole row's spread, and of 1 for the others.

    Least squares would fit such a cell, and so hide it from a robust fit that starts there.
    """
    samples = np.ones(cells.shape[roles.samples])
    rows = clipped_variances(roles.lines(cells), cells.shape[roles.variables], samples)
    sizes = NoiseScales(*roles, samples, np.sqrt(rows)).standardized(cells)
    return ~(np.abs(sizes) > 2.0 * BISQUARE) * 1.0
