"""Centring and scaling, remembered so that they can be repeated and undone."""

import math
from dataclasses import dataclass

import numpy as np

from .._kernels.preprocess import preprocess
from .checks import NOTHING, Array
from .labels import Labels, mention
from .notices import warn
from .storage import Record

CONSTANT = 1e-29  # Of a slice's mean square: what centring leaves of a constant.


def preprocess_in_place(
    cells: Array,
    center: tuple[int, ...],
    scale: tuple[int, ...],
    weights: Array,
    learned: Array,
    weighted: int = 0,
) -> None:
    """Any ``weights`` are on the rows of the mode ``weighted``."""
    shape, across, within = (np.array(modes, np.int64) for modes in (cells.shape, center, scale))
    preprocess(cells.reshape(-1), shape, across, within, weights, weighted, learned)


def weighted_mean(cells: Array, weights: Array, modes: tuple[int, ...]) -> Array:
    """The mean across some modes, which keep a size of 1. It is 0 where there is no weight."""
    every = list(range(cells.ndim))
    sums = np.einsum(cells, every, weights, every, [m for m in every if m not in modes])
    repeats = math.prod(cells.shape[m] // weights.shape[m] for m in modes)
    mass = weights.sum(modes, keepdims=True) * repeats
    return np.expand_dims(sums, modes) * reciprocal(mass)


def reciprocal(values: Array) -> Array:
    """One over each positive value, and 0 for the rest."""
    return np.divide(1.0, values, out=np.zeros(values.shape), where=values > 0.0)


def other_modes(mode: int, count: int) -> tuple[int, ...]:
    return tuple(m for m in range(count) if m != mode)


@dataclass(frozen=True, eq=False)
class Preprocessing(Record):
    """The modes that were centred across and then scaled within, with what each step used.

    Means and scales broadcast against the data. A scale of 0 marks a constant slice.
    """

    center: tuple[int, ...] = ()
    scale: tuple[int, ...] = ()
    means: tuple[Array, ...] = ()
    scales: tuple[Array, ...] = ()
    smoothed: float = 0.0  # If the means across the samples are curves, their penalty.

    @classmethod
    def learn(
        cls,
        cells: Array,
        center: tuple[int, ...],
        scale: tuple[int, ...],
        weights: Array = NOTHING,
        weighted: int = 0,
    ) -> "Preprocessing":
        """Preprocess float64 cells in C order, in place. NaN marks a gap."""
        shapes = [(*cells.shape[:m], 1, *cells.shape[m + 1 :]) for m in center]
        shapes += [tuple(n if k == m else 1 for k, n in enumerate(cells.shape)) for m in scale]
        sizes = [cells.size // cells.shape[m] for m in center] + [cells.shape[m] for m in scale]
        learned = np.empty(sum(sizes))
        preprocess_in_place(cells, center, scale, weights, learned, weighted)
        parts, at = [], 0
        for shape, size in zip(shapes, sizes, strict=True):
            parts.append(learned[at : at + size].reshape(shape))
            at += size
        return cls(center, scale, tuple(parts[: len(center)]), tuple(parts[len(center) :]))

    @classmethod
    def learn_weighted(
        cls, cells: Array, center: tuple[int, ...], scale: tuple[int, ...], weights: Array
    ) -> "Preprocessing":
        """As `learn`, with a weight for each cell. Gaps are finite, and have no weight."""
        slices = [other_modes(mode, cells.ndim) for mode in scale]
        floor = CONSTANT * weighted_mean(np.square(cells), weights, slices[0]) if scale else 0.0
        means, scales = [], []
        for mode in center:
            cells -= (rough := weighted_mean(cells, weights, (mode,)))
            cells -= (error := weighted_mean(cells, weights, (mode,)))
            means.append(rough + error)
        for modes in slices:
            squares = weighted_mean(np.square(cells), weights, modes)
            scales.append(np.sqrt(squares * (squares > floor)))
            cells *= reciprocal(scales[-1])
            floor = CONSTANT
        return cls(center, scale, tuple(means), tuple(scales))

    @classmethod
    def joined(cls, parts: list["Preprocessing"], mode: int) -> "Preprocessing":
        """From the steps of slabs along a mode that is not centred, and is the only one scaled."""
        means, scales = (
            tuple(np.concatenate(own, mode) for own in zip(*each, strict=True))
            for each in ([part.means for part in parts], [part.scales for part in parts])
        )
        return cls(parts[0].center, parts[0].scale, means, scales)

    @property
    def samples(self) -> int:
        """The mode that holds the samples: the first centred one, or else the first."""
        return self.center[0] if self.center else 0

    @property
    def offset(self) -> Array:
        """All the means together."""
        return np.asarray(sum(self.means, 0.0))

    @property
    def unit(self) -> Array:
        """All the scales together."""
        return np.asarray(math.prod(self.scales, start=1.0))

    def warn_of_constants(self, labels: Labels, unobserved: tuple[Array, ...]) -> None:
        for mode, scales in zip(self.scale, self.scales, strict=True):
            if not scales.all():
                rows = np.setdiff1d(
                    np.flatnonzero(scales == 0.0), unobserved[mode] if unobserved else []
                )
                if rows.size:
                    warn(
                        f"Constant slices of {labels.phrase(mode)} cannot be scaled, and stay "
                        f"zero: {mention(labels.rows(mode)[rows])}."
                    )

    def apply(
        self, values: Array, new_rows: int | None = None, weights: Array | None = None
    ) -> Array:
        """Repeat any steps, on a copy.

        New rows of a mode supply their own means and scales, under any ``weights``.
        """

        def learn(center: tuple[int, ...], scale: tuple[int, ...]) -> None:
            if weights is None:
                Preprocessing.learn(cells, center, scale)
                return
            gaps = np.isnan(cells)
            cells[gaps] = 0.0
            Preprocessing.learn_weighted(cells, center, scale, weights * ~gaps)
            cells[gaps] = np.nan

        cells = np.array(
            values, np.float64, order="C", copy=bool(self.center or self.scale) or None
        )
        for mode, means in zip(self.center, self.means, strict=True):
            if new_rows in (None, mode):
                cells -= means
            else:
                learn((mode,), ())
        for mode, scales in zip(self.scale, self.scales, strict=True):
            if mode == new_rows:
                learn((), (mode,))
            else:
                cells *= reciprocal(scales)
        return cells

    def undo(self, cells: Array) -> Array:
        """Return cells to the original units, in place."""
        for scales in self.scales:
            cells *= scales
        for means in self.means:
            cells += means
        return cells
