"""An array as the visits that were observed, so that work need not follow its gaps."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._algebra.tensors import project_on
from .._data.checks import Array
from .._data.observed import Observed


class Visits(NamedTuple):
    """A visit is a row of each of some modes, such as a subject and a day, with all its cells."""

    shape: tuple[int, ...]
    modes: tuple[int, ...]
    rows: tuple[Array, ...]  # Each visit's row in each of those modes.

    @classmethod
    def find(cls, seen: Array, shape: tuple[int, ...], smooth: Sequence[int]) -> "Visits":
        """Pair a smooth mode with the mode that leaves the fewest visits. ``seen`` broadcasts."""
        count, options = len(shape), []
        pairs = [(m, s) for s in smooth for m in range(count) if m != s]
        for modes in pairs if count > 2 else [(0,)]:
            rest = tuple(m for m in range(count) if m not in modes)
            pattern = np.asarray(seen.any(rest, keepdims=True))
            varying = sum(seen.shape[m] > 1 for m in rest)
            options.append((float(pattern.mean()), varying, modes, pattern))
        *_, modes, pattern = min(options, key=lambda option: option[:3])
        pattern = np.moveaxis(pattern, modes, range(len(modes)))
        pattern = pattern.reshape(pattern.shape[: len(modes)])
        return cls(shape, modes, np.nonzero(np.broadcast_to(pattern, [shape[m] for m in modes])))

    @classmethod
    def of(cls, data: Observed, smooth: Sequence[int]) -> "Visits":
        seen = np.ones((1,) * data.values.ndim, bool) if data.weights is None else data.weights > 0
        return cls.find(seen, data.values.shape, smooth)

    @property
    def rest(self) -> tuple[int, ...]:
        """The modes within a visit."""
        return tuple(m for m in range(len(self.shape)) if m not in self.modes)

    @property
    def share(self) -> float:
        """Of all the visits that there could be."""
        return len(self.rows[0]) / math.prod(self.shape[m] for m in self.modes)

    def gather(self, cells: Array) -> Array:
        """A copy of shape (visits, rest...). A size of 1 broadcasts in the visits' modes."""
        view = np.moveaxis(cells, self.modes, range(len(self.modes)))
        return np.ascontiguousarray(
            view[
                tuple(rows * (size > 1) for rows, size in zip(self.rows, view.shape, strict=False))
            ]
        )

    def scatter(self, cells: Array) -> Array:
        """Undo `gather`, with zeros elsewhere. In memory, each visit's cells stay together."""
        whole = np.zeros((*(self.shape[m] for m in self.modes), *cells.shape[1:]))
        whole[self.rows] = cells
        return np.moveaxis(whole, range(len(self.modes)), self.modes)

    def contract(self, cells: Array, bases: Sequence[Array | None]) -> Array:
        """The array that `scatter` would give, contracted with these bases, without forming it."""
        cells = project_on(cells, [None, *(bases[m] for m in self.rest)])
        spread = np.ones((len(cells), 1))
        for mode, rows in zip(self.modes[1:], self.rows[1:], strict=True):
            basis = bases[mode]
            spread = (np.eye(self.shape[mode]) if basis is None else basis)[rows]
        first, lines = self.modes[0], cells.reshape(len(cells), -1)
        sums = np.stack(
            [membership(self.rows[0], self.shape[first], w) @ lines for w in spread.T], 1
        )
        sums = sums.reshape(*sums.shape[: len(self.modes)], *cells.shape[1:])
        sums = project_on(sums, [bases[first]])
        return np.moveaxis(sums, range(len(self.modes)), self.modes)


def condensed(cells: Array, bases: Sequence[Array | None]) -> Array:
    """Cells with NaN in the gaps, contracted with the one basis that is given, if any.

    The basis is first made orthonormal over each sample's own visits, which keeps noise white.
    That goes from the smoothest curve up, so the curves that hold most signal differ least between
    samples. A fibre with no observed cell stays a gap, as do curves past a sample's visits.
    """
    if not bases:
        return cells
    ((days, basis),) = ((mode, basis) for mode, basis in enumerate(bases) if basis is not None)
    visits = Visits.find(cells == cells, cells.shape, [days])
    lines = visits.gather(cells)
    sums = np.full((cells.shape[visits.modes[0]], basis.shape[1], *lines.shape[1:]), np.nan)
    samples, firsts = np.unique(visits.rows[0], return_index=True)
    parts = np.split(visits.rows[1], firsts[1:]), np.split(lines, firsts[1:])
    for sample, rows, own in zip(samples, *parts, strict=False):
        waves, triangle = np.linalg.qr(basis[rows])
        waves *= np.copysign(1.0, np.diag(triangle))
        found = np.tensordot(waves, np.nan_to_num(own), (0, 0))
        sums[sample, : len(found)] = np.where((own == own).any(0), found, np.nan)
    return np.ascontiguousarray(np.moveaxis(sums, (0, 1), visits.modes))


def membership(rows: Array, size: int, weights: Array | None = None) -> Any:
    """A sparse (size, entries) matrix, which sums the entries that belong to each row."""
    from scipy.sparse import csc_array

    cells = np.ones(len(rows)) if weights is None else weights
    return csc_array((cells, rows, np.arange(len(rows) + 1)), (size, len(rows)))
