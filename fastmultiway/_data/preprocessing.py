"""Centring and scaling, remembered so that they can be repeated and undone."""

from dataclasses import dataclass

import numpy as np

from .._kernels.preprocess import preprocess
from .checks import NOTHING, Array
from .labels import Labels, mention
from .notices import warn
from .storage import Record


def preprocess_in_place(
    cells: Array, center: tuple[int, ...], scale: tuple[int, ...], weights: Array, learned: Array
) -> None:
    """Any ``weights`` are on the first mode."""
    shape, across, within = (np.array(modes, np.int64) for modes in (cells.shape, center, scale))
    preprocess(cells.reshape(-1), shape, across, within, weights, 0, learned)


def _fill_by_main_effects(means: Array, unknown: Array) -> None:
    """Estimate the mean of a fibre with no observed cell from the means around it."""
    seen = ~unknown
    guess = np.full(means.shape, means[seen].mean())
    for _ in range(5):
        for axis in range(means.ndim):
            others = tuple(m for m in range(means.ndim) if m != axis)
            counts = np.maximum(seen.sum(others, keepdims=True), 1)
            guess += ((means - guess) * seen).sum(others, keepdims=True) / counts
    means[unknown] = guess[unknown]


@dataclass(frozen=True, eq=False)
class Preprocessing(Record):
    """The modes that were centred across and then scaled within, with what each step used.

    Means and scales broadcast against the data. A scale of 0 marks a constant slice.
    """

    center: tuple[int, ...] = ()
    scale: tuple[int, ...] = ()
    means: tuple[Array, ...] = ()
    scales: tuple[Array, ...] = ()

    @classmethod
    def learn(
        cls, cells: Array, center: tuple[int, ...], scale: tuple[int, ...]
    ) -> "Preprocessing":
        """Preprocess float64 cells in C order, in place."""
        shapes = [(*cells.shape[:m], 1, *cells.shape[m + 1 :]) for m in center]
        shapes += [tuple(n if k == m else 1 for k, n in enumerate(cells.shape)) for m in scale]
        sizes = [cells.size // cells.shape[m] for m in center] + [cells.shape[m] for m in scale]
        learned = np.empty(sum(sizes))
        preprocess_in_place(cells, center, scale, NOTHING, learned)
        parts, at = [], 0
        for shape, size in zip(shapes, sizes, strict=True):
            parts.append(learned[at : at + size].reshape(shape))
            at += size
        for mode, means in zip(center, parts, strict=False):
            if not means.all():  # The kernel leaves 0 for a fibre that it never saw.
                unknown = np.asarray(np.isnan(cells).all(mode, keepdims=True))
                if unknown.any() and not unknown.all():
                    _fill_by_main_effects(means, unknown)
        return cls(center, scale, tuple(parts[: len(center)]), tuple(parts[len(center) :]))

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

    def apply(self, values: Array, new_rows: int | None = None) -> Array:
        """Repeat any steps, on a copy. New rows of a mode supply their own means and scales."""
        cells = np.array(
            values, np.float64, order="C", copy=bool(self.center or self.scale) or None
        )
        for mode, means in zip(self.center, self.means, strict=True):
            if new_rows in (None, mode):
                cells -= means
            else:
                Preprocessing.learn(cells, (mode,), ())
        for mode, scales in zip(self.scale, self.scales, strict=True):
            if mode == new_rows:
                Preprocessing.learn(cells, (), (mode,))
            else:
                cells *= np.divide(1.0, scales, out=np.zeros_like(scales), where=scales > 0.0)
        return cells

    def undo(self, cells: Array) -> Array:
        """Return cells to the original units, in place."""
        for scales in self.scales:
            cells *= scales
        for means in self.means:
            cells += means
        return cells
