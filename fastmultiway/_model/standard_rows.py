"""The rows of a mode as the test of rows sees them: clipped, centred again, and over their SDs."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._algebra.tensors import contracted, row_squares
from .._data.checks import Array
from .._data.patched import patch
from .._data.pending import Cells, ModeStep, Pending, Where, part_of, plain, times_rows
from .._data.preprocessing import reciprocal
from .._data.storage import Record
from .._kernels.noise import clip_cells, rescale_cells
from .._kernels.preprocess import center_across
from .._runtime.tasks import share
from .noise import Roles, Squares, longest_slabs
from .visits import condensed

_WILD = 2.0  # A sample with this many times the typical noise is rescaled before cells are clipped.
# Other samples' scales count by J / (J + this), since with few rows each row helps to set them.
_FEW_ROWS = 20
_LARGEST_PATCH = 1e8  # In SDs. Taking back more of a cell would cost its row half of its digits.


class StandardRows(NamedTuple):
    """Standardised cells, with zero in the gaps."""

    cells: Cells
    roles: Roles  # A copy has the samples first and the rows last. Others keep the data's order.
    variances: Array  # What each row was divided by, squared.
    squares: Array  # Each row's sum of squares now, or a little more.


@dataclass(frozen=True, eq=False)
class Standardizer(Record):
    """How the rows of a mode are prepared for the test."""

    sample_mode: int
    mode: int
    centred: bool  # Across the samples.
    scales: Array  # Of the samples' noise.
    n_rows: int
    floor: float  # A row with a smaller SD is rounding error.
    bases: tuple[Array | None, ...] = ()  # Of modes that are nearly all gaps. See `condensed`.

    @cached_property
    def divisors(self) -> Array:
        softened = self.scales ** (self.n_rows / (self.n_rows + _FEW_ROWS))
        return np.where(self.scales > _WILD, self.scales, softened)

    @property
    def _wild(self) -> Array:
        return np.where(self.scales > _WILD, self.scales, 1.0)

    def apply(self, cells: Cells, parallel: bool = False) -> StandardRows:
        """``cells`` have NaN in the gaps. Pending ones have none, and are not copied."""
        cells = condensed(plain(cells), self.bases) if self.bases else cells
        if isinstance(cells, Pending) and (found := self._in_place(cells, parallel)):
            return found
        roles = Roles(self.sample_mode, self.mode)
        if len(parts := roles.slabs(cells.shape)) == 1:
            return self._copied(plain(cells))
        shape = roles.arranged(np.broadcast_to(0.0, cells.shape)).shape
        whole = np.empty(shape), np.empty(shape[-1]), np.empty(shape[-1])

        def fill(where: Where) -> None:
            part = self._copied(cells[where])
            parts = plain(part.cells), part.variances, part.squares
            for target, own in zip(whole, parts, strict=True):
                target[..., where[-1]] = own

        share(fill, parts, parallel)
        return StandardRows(whole[0], Roles(0, len(shape) - 1), *whole[1:])

    def _variances(self, cells: Cells, roles: Roles, parallel: bool = False) -> Array:
        variances = Squares(cells, roles, parallel).row_variances(np.square(self._wild))
        return variances * (variances > self.floor**2)

    def _copied(self, given: Array) -> StandardRows:
        cells = np.array(Roles(self.sample_mode, self.mode).arranged(given), np.float64, order="C")
        roles, view = Roles(0, cells.ndim - 1), (1, len(cells), cells.size // len(cells))

        def center(scales: Array) -> None:
            if self.centred:
                center_across(cells.reshape(-1), view, scales**-2.0, np.empty(view[2]))

        center(self._wild)
        variances = self._variances(cells, roles)
        clip_cells(*roles.lined(cells, self._wild, np.sqrt(variances)))
        center(self.divisors)
        rescale_cells(*roles.lined(cells, 1.0 / self.divisors, reciprocal(np.sqrt(variances))))
        return StandardRows(cells, roles, variances, row_squares(cells, roles.variables))

    def _centred_again(self, cells: Pending, scales: Array, parallel: bool) -> Pending:
        """With new means, and any across the samples weighted by these scales of their noise."""
        own = cells.steps
        if self.centred:
            step = own.get(self.sample_mode) or ModeStep(np.ones(len(scales)))
            shares = step.factors / np.square(scales)
            own = own | {self.sample_mode: step._replace(shares=shares / shares.sum())}
        centred: dict[int, ModeStep] = {}
        for mode, step in own.items():
            if step.shares is not None:
                means = contracted(cells.with_steps(centred), step.shares[:, None], mode, parallel)
                centred = centred | {mode: ModeStep(np.ones(len(step.shares)), step.shares, means)}
        return cells.with_steps(
            own | {m: step._replace(factors=own[m].factors) for m, step in centred.items()}
        )

    def _in_place(self, cells: Pending, parallel: bool) -> StandardRows | None:
        """As pending steps, and a patch for the few clipped cells. None if some are huge."""
        roles, wild = Roles(self.sample_mode, self.mode), self._wild
        cells = self._centred_again(cells, wild, parallel)
        variances = self._variances(cells, roles, parallel)
        spread = np.sqrt(variances)
        index, changes, squares = self._clipping(cells, spread, parallel)
        if (np.abs(changes) > _LARGEST_PATCH * spread[index[self.mode]]).any():
            return None
        patched = self._centred_again(patch(cells, index, changes), self.divisors, parallel)
        standard = times_rows(patched, self.mode, reciprocal(spread))
        standard = times_rows(standard, self.sample_mode, 1.0 / self.divisors)
        return StandardRows(standard, roles, variances, squares * reciprocal(variances))

    def _clipping(
        self, cells: Pending, spread: Array, parallel: bool
    ) -> tuple[Array, Array, Array]:
        """The indices of the cells that are clipped, their changes, and the rows' squares then."""
        roles = Roles(self.sample_mode, self.mode)
        limits = roles.spread(self._wild, np.where(spread > 0.0, spread, np.inf), cells.ndim)
        inverses = roles.spread(1.0 / self.divisors, np.ones(len(spread)), cells.ndim)

        def in_slab(where: Where) -> tuple[Array, Array, Array]:
            slab = cells[where]
            places, changes = clip_cells(
                *roles.lined(slab, *(part_of(a, where).ravel() for a in limits))
            )
            rescale_cells(*roles.lined(slab, *(part_of(a, where).ravel() for a in inverses)))
            index = np.array(np.unravel_index(places, slab.shape))
            index[len(where) - 1] += where[-1].start
            return index, changes, row_squares(slab, self.mode)

        parts = longest_slabs(cells.shape)
        index, changes, squares = zip(*share(in_slab, parts, parallel), strict=True)
        whole = np.concatenate(squares) if len(parts[0]) - 1 == self.mode else np.sum(squares, 0)
        return np.concatenate(index, 1), np.concatenate(changes), whole
