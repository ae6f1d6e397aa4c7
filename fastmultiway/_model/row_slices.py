"""Standardised rows as the kernels of the test take them: contracted with other modes' bases."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, TypeVar

import numpy as np

from .._algebra.tensors import project_on
from .._data.checks import Array
from .._data.pending import Cells
from .._kernels.contrasts import Contrasts, Weighting, member_sums
from .._kernels.row_test import row_statistics
from .._runtime.tasks import share
from .standard_rows import StandardRows

Part = TypeVar("Part")

_SMALL = 24  # If z is this many times smaller than the data, or fits a band, it is found at once.


class RowSlices:
    """Each row's Z, of I samples by Q components. A large set is found a band at a time."""

    def __init__(self, rows: StandardRows, bases: Sequence[Array], parallel: bool = False) -> None:
        self.cells, self.roles, self.parallel = rows.cells, rows.roles, parallel
        shape, given = rows.cells.shape, iter(bases)
        self.bases = [None if m in rows.roles else next(given) for m in range(len(shape))]
        bands = rows.roles.slabs(shape)
        self.band, self.whole = bands[0][-1].stop, None
        if math.prod([len(basis) / basis.shape[1] for basis in bases]) >= min(len(bands), _SMALL):
            self.whole = self._contracted(rows.cells, parallel)
            self.band = self.whole.shape[2]

    def _contracted(self, cells: Cells, parallel: bool = False) -> Array:
        z = np.ascontiguousarray(self.roles.arranged(project_on(cells, self.bases, parallel)))
        return z.reshape(len(z), -1, z.shape[-1])

    def of(self, rows: Array) -> Array:
        """The z of these rising rows, as (I, Q·rows)."""
        if self.whole is not None:
            z = self.whole if len(rows) == self.band else self.whole.take(rows, 2)
        elif len(rows) > self.band:
            parts = self._in_bands(lambda z, band: z.reshape(len(z), -1, len(rows[band])), rows)
            z = np.concatenate(parts, 2)
        else:
            run: Any = slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] < len(rows) else rows
            z = self._contracted(self.cells[(*[slice(None)] * self.roles.variables, run)])
        return z.reshape(len(z), -1)

    def _in_bands(self, function: Callable[[Array, slice], Part], rows: Array) -> list[Part]:
        bands = [slice(start, start + self.band) for start in range(0, len(rows), self.band)]
        return share(lambda band: function(self.of(rows[band]), band), bands, self.parallel)

    def member_sums(
        self, members: Array, profiles: Array, gains: Array, weighting: Weighting
    ) -> tuple[Array, Array, Array]:
        """As the kernel gives them, but with the loadings as (sets of weights, members, S)."""

        def in_band(z: Array, band: slice) -> tuple[Array, Array, Array]:
            return member_sums(z, profiles, np.ascontiguousarray(gains[:, band]), weighting)

        sums, grams, loadings = zip(*self._in_bands(in_band, members), strict=True)
        joined = np.concatenate(loadings, 1).reshape(*gains.shape, -1)
        return reduce(np.add, sums), reduce(np.add, grams), joined

    def statistics(
        self, rows: Array, roots: Array, contrasts: Contrasts, members: Array, loadings: Array
    ) -> tuple[Array, Array]:
        """`row_statistics` of these rising rows. The members are given by their places in them."""

        def in_band(z: Array, band: slice) -> tuple[Array, Array]:
            own = slice(*members.searchsorted([band.start, band.stop]))
            given = np.ascontiguousarray(loadings[:, own]).reshape(len(roots), -1)
            places = members[own] - band.start
            return row_statistics(z, len(rows[band]), roots, contrasts, places, given)

        statistics, sizes = zip(*self._in_bands(in_band, rows), strict=True)
        return np.concatenate(statistics, 1), np.concatenate(sizes, 1)
