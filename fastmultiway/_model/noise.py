"""The size of the noise in each sample and each row. See "Noise" in docs/methods.md."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from .._algebra.workspace import Residuals
from .._data import pending
from .._data.checks import Array
from .._data.observed import take_rows
from .._data.pending import Cells, Where, slabs
from .._data.preprocessing import Preprocessing, reciprocal
from .._data.storage import Record
from .._kernels.noise import CLIP, Scales, clipped_squares, moderate, pool_variances
from .._runtime.tasks import share

_ROUNDS = 3  # Each takes a wild cell's pull on a variance down by a factor of cells / 9.
_SETTLED = 0.01  # After a smaller change in a variance, the next round makes next to none.
_NEW_ROW_ROUNDS = 16  # A new row has no other rows' scales to start from.
_LEAST_SCALE = 0.5  # Of the typical sample's. A sample that fits exactly must not take over.

_THICKNESS = 2  # Of slabs, which then cost little to set up, and still stay in the cache.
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

    def order(self, n_modes: int) -> list[int]:
        """The modes, with the samples first and the variables last."""
        return [self.samples, *[m for m in range(n_modes) if m not in self], self.variables]

    def arranged(self, cells: Array) -> Array:
        return cells.transpose(self.order(cells.ndim))

    def slabs(self, shape: Sequence[int]) -> list[Where]:
        """Runs of variables, to be worked through one by one or side by side."""
        return list(slabs(shape, self.variables, _THICKNESS))

    def spread(self, samples: Array, rows: Array, n_modes: int) -> tuple[Array, Array]:
        """Numbers for the samples and for the rows, shaped to broadcast against the data."""
        first, second = ([-1 if m == mode else 1 for m in range(n_modes)] for mode in self)
        return samples.reshape(first), rows.reshape(second)

    def lined(self, cells: Array, samples: Array, rows: Array) -> tuple[Array, Scales]:
        """Cells in C order and those numbers, as the noise kernels take them."""
        outer, inner = (samples, rows) if self.samples < self.variables else (rows, samples)
        lines = cells.reshape(math.prod(cells.shape[: min(self) + 1]), -1)
        return lines, Scales(outer, inner, math.prod(cells.shape[max(self) + 1 :]))


def longest_slabs(shape: tuple[int, ...]) -> list[Where]:
    return list(slabs(shape, shape.index(max(shape)), _THICKNESS))


def moderated(variances: Array, freedom: float) -> Array:
    """Shrink variances together by the share of their spread that sampling explains, in place."""
    moderate(variances, freedom, *pool_variances(variances, freedom))
    return variances


def _mean(sums: Array) -> Array:
    return sums[0] * reciprocal(sums[1])  # type: ignore[no-any-return]


class Squares:
    """Sums of clipped squares. Large cells are read a slab at a time, for each sum anew."""

    def __init__(self, cells: Cells | Residuals, roles: Roles, parallel: bool = False) -> None:
        self.roles, self.parallel, shape = roles, parallel, cells.shape
        self.cells, self.slabs = cells, longest_slabs(shape)
        if math.prod(shape) < pending.PENDING_CELLS:
            self.slabs = [(slice(None),)]
        if len(self.slabs) == 1:
            self.cells = np.ascontiguousarray(cells[self.slabs[0]], np.float64)

    def _in(self, cells: Array, samples: Array, rows: Array, clip: float) -> tuple[Array, Array]:
        outer, inner = clipped_squares(*self.roles.lined(cells, samples, rows), clip)
        return (outer, inner) if self.roles.samples < self.roles.variables else (inner, outer)

    def sums(self, samples: Array, rows: Array, clip: float = CLIP) -> tuple[Array, Array]:
        """For samples and for rows: the sum of clipped squares over variances, and the count."""
        inverses = reciprocal(samples), reciprocal(rows)
        if len(self.slabs) == 1:
            return self._in(cast(Array, self.cells), *inverses, clip)

        def own(where: Where) -> list[slice]:
            return [where[-1] if mode == len(where) - 1 else slice(None) for mode in self.roles]

        def in_slab(where: Where) -> tuple[Array, Array]:
            cells, (first, second) = np.ascontiguousarray(self.cells[where], np.float64), own(where)
            return self._in(cells, inverses[0][first], inverses[1][second], clip)

        totals = np.zeros((2, len(samples))), np.zeros((2, len(rows)))
        for where, parts in zip(self.slabs, share(in_slab, self.slabs, self.parallel), strict=True):
            for total, part, rows_of_slab in zip(totals, parts, own(where), strict=True):
                total[:, rows_of_slab] += part
        return totals

    def row_variances(self, samples: Array, rounds: int = _ROUNDS) -> Array:
        """Each row's mean square over the samples' variances, with wild cells clipped."""
        if len(self.slabs) > 1 and len(self.slabs[0]) - 1 == self.roles.variables:

            def in_slab(where: Where) -> Array:  # It has whole rows, so is read only once.
                return Squares(self.cells[where], self.roles).row_variances(samples, rounds)

            return np.concatenate(share(in_slab, self.slabs, self.parallel))
        rows = np.ones(self.cells.shape[self.roles.variables])
        rows = _mean(self.sums(samples, rows, math.inf)[1])
        moving = rows > 0.0
        for _ in range(rounds):
            change = _mean(self.sums(samples, rows)[1])
            np.multiply(rows, change, out=rows, where=moving)
            moving &= np.abs(change - 1.0) > _SETTLED
            if not moving.any():
                break
        return rows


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
        squares = Squares(residuals, roles, parallel)
        samples = np.ones(residuals.shape[roles.samples])
        rows = squares.row_variances(samples)
        for _ in range(_ROUNDS):
            sums = squares.sums(samples, rows)[0]
            before, samples = samples, moderated(samples * _mean(sums), max(sums[1].mean(), 1.0))
            typical = statistics.median(samples[samples > 0.0].tolist() or [1.0])
            samples = np.maximum(samples / typical, _LEAST_SCALE**2)
            sums = squares.sums(samples, rows)[1]
            rows *= _mean(sums)
            if np.abs(samples / before - 1.0).max() <= _SETTLED:
                break
        rows = np.sqrt(moderated(rows, max(sums[1].mean(), 1.0)))
        return cls(*roles, np.sqrt(samples), np.maximum(rows, floor))

    def take(self, rows: Sequence[Array | None]) -> "NoiseScales":
        """The scales of a block of these rows of each mode, or of all with no rows at all."""
        modes = self.sample_mode, self.row_mode
        pairs = zip((self.samples, self.rows), modes, strict=True)
        return NoiseScales(*modes, *(take_rows(s, rows[m : m + 1]) for s, m in pairs))

    def spread(self, n_modes: int) -> tuple[Array, Array]:
        """The samples' scales and the rows', shaped to broadcast against the data."""
        return Roles(self.sample_mode, self.row_mode).spread(self.samples, self.rows, n_modes)

    def standardized(self, residuals: Array) -> Array:
        samples, rows = self.spread(residuals.ndim)
        return residuals * reciprocal(samples * rows)

    def for_new_rows(self, residuals: Array, mode: int) -> "NoiseScales":
        """The scales for other rows of one mode, from their own residuals."""
        roles = Roles(self.sample_mode, self.row_mode)
        if mode not in roles:
            return self
        known = self.rows if mode == roles.samples else self.samples
        squares = Squares(residuals, Roles(sum(roles) - mode, mode))
        own = squares.row_variances(np.square(known), _NEW_ROW_ROUNDS)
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
    rows = Squares(cells, roles).row_variances(samples)
    sizes = NoiseScales(*roles, samples, np.sqrt(rows)).standardized(cells)
    return ~(np.abs(sizes) > 2.0 * BISQUARE) * 1.0
