"""A tensor that is validated, weighted, preprocessed and ready to fit."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from .._kernels.columns import slice_squares
from .._kernels.gaps import clear_gaps
from .._kernels.products import PARALLEL_CELLS
from .._runtime.tasks import share
from .arrays import check_total, is_squarable, refuse_infinite, sum_of_squares
from .checks import NOTHING, Array, within_limit
from .in_place import learn_in_place
from .labels import Labels, mention
from .notices import warn
from .pending import (
    NO_COPY,
    Cells,
    Pending,
    Where,
    as_double,
    is_large,
    plain,
    slabs,
    times_rows,
    view_from,
)
from .preprocessing import Preprocessing, other_modes

_UNTOUCHED = Preprocessing()
_ROUNDING = 1e-29  # Of the sum of squares: what centring leaves of a constant.
# A row that a resample leaves out gets this weight, so that it is still solved, and counts for
# nothing. Its root is far above rounding error.
NO_WEIGHT = 1e-14


def _take(values: Cells, rows: Array, mode: int) -> Array:
    if isinstance(values, Pending) or values.flags.c_contiguous or not values.flags.f_contiguous:
        return values.take(rows, mode)
    return values.T.take(rows, values.ndim - 1 - mode).T  # NumPy would copy it all to C order.


def take_rows(values: Cells, rows: Sequence[Array | None]) -> Array:
    """The block of these rows of each mode. None, or a mode of size 1, keeps them all."""
    for mode, chosen in enumerate(rows):
        if chosen is not None and values.shape[mode] > 1:
            values = _take(values, chosen, mode)
    return plain(values)


class RowWeights(NamedTuple):
    """Positive weights on the rows of one mode. A weight of w equals repeating the row w times."""

    mode: int
    values: Array

    def take(self, rows: Sequence[Array | None]) -> "RowWeights":
        chosen = rows[self.mode]
        return self if chosen is None else RowWeights(self.mode, self.values[chosen])

    def spread(self, n_modes: int) -> Array:
        """The weights, shaped to broadcast against the data."""
        return self.values.reshape([-1 if m == self.mode else 1 for m in range(n_modes)])


class _Fields(NamedTuple):
    values: Cells  # Zero in the gaps.
    total: float  # The weighted sum of squares.
    labels: Labels
    weights: Array | None = None  # Zero in the gaps. None if every cell has a weight of 1.
    row_weights: RowWeights | None = None
    preprocessing: Preprocessing = _UNTOUCHED
    n_missing: int = 0
    unobserved: tuple[Array, ...] = ()  # Per mode, rows with no observed cell; () with no gaps.


class Observed(_Fields):
    """Cells that fits share. Only large, complete ones can be float32, Fortran or `Pending`.

    A cell counts by the product of its two weights. ``weights`` broadcasts against the values, and
    has a size of 1 along each mode where it is constant.
    """

    __slots__ = ()

    @property
    def cells(self) -> Cells:
        """The cells as they are held, for contractions and slabs."""
        return self[0]

    @property
    def values(self) -> Array:
        """The cells as an array, which costs a copy if they are pending."""
        return plain(self[0])

    @classmethod
    def plain(cls, values: Array, row_weights: RowWeights | None = None) -> "Observed":
        """Complete cells that need no checks."""
        data = cls(values, 0.0, Labels(values.shape), None, row_weights)
        return data.with_values(values)

    @property
    def n_observed(self) -> int:
        return self.cells.size - self.n_missing

    @property
    def all_weights(self) -> Array:
        """The product of both weights."""
        weights = np.ones((1,) * self.cells.ndim) if self.weights is None else self.weights
        return weights * self.row_weights.spread(weights.ndim) if self.row_weights else weights

    def squares(self, cells: Array) -> float:
        """The weighted sum of squares of an array of this shape."""
        if self.weights is None and self.row_weights is None:
            return sum_of_squares(cells)
        if self.weights is None and (rows := self.row_weights) is not None:
            line = np.asarray(cells, np.float64).ravel()
            return float(slice_squares(line, view_from(cells.shape, rows.mode)).dot(rows.values))
        every = list(range(cells.ndim))
        return float(np.einsum(cells, every, cells, every, self.all_weights, every, []))

    def with_values(self, values: Array) -> "Observed":
        """Other cells under the same weights. Their gaps are cleared in place."""
        if self.n_missing and self.weights is not None:
            values *= self.weights > 0.0
        return self._replace(values=values, total=self.squares(values))

    def take(self, rows: Sequence[Array | None]) -> "Observed":
        """The block of these rows of each mode, as they were preprocessed. It has no labels."""
        if all(
            chosen is None or size == 1 for chosen, size in zip(rows, self.cells.shape, strict=True)
        ):
            return self
        values, steps = as_double(take_rows(self.cells, rows)), self.preprocessing
        means, scales = (
            tuple(take_rows(a, rows) for a in part) for part in (steps.means, steps.scales)
        )
        block = Observed(
            values, 0.0, Labels(values.shape), None,
            self.row_weights and self.row_weights.take(rows),
            dataclasses.replace(steps, means=means, scales=scales),
        )  # fmt: skip
        if self.weights is not None:
            block = with_weights(block, take_rows(self.weights, rows))
        return block.with_values(values)

    def unweighted_rows(self) -> "Observed":
        """The same least-squares problem, with the roots of any row weights in the cells."""
        if (rows := self.row_weights) is None:
            return self
        cells = self.cells if self.weights is None else self.values
        cells = times_rows(cells, rows.mode, np.sqrt(rows.values))
        return self._replace(
            values=cells if self.weights is None else plain(cells), row_weights=None
        )

    def canonical(self) -> "Observed":
        """The same data as float64 in C order."""
        return self._replace(values=as_double(self.cells))

    def with_nan(self) -> Array:
        """A copy of the cells, with NaN in the gaps."""
        seen = True if self.weights is None else self.weights > 0.0
        return np.ascontiguousarray(np.where(seen, self.values, np.nan), np.float64)

    def warn_of_faults(self) -> None:
        for mode, rows in enumerate(self.unobserved):
            if rows.size:
                warn(
                    f"Rows of {self.labels.phrase(mode)} have no observed cell, so they get zero "
                    f"loadings and NaN in reconstruct(): {mention(self.labels.rows(mode)[rows])}."
                )
        self.preprocessing.warn_of_constants(self.labels, self.unobserved)


def compact(weights: Array) -> Array:
    """The same weights, with a size of 1 along each mode where they are constant."""
    for mode in np.argsort(weights.shape)[::-1]:
        rows = weights.swapaxes(0, mode)
        if (rows[-1] == rows[0]).all() and (rows == rows[0]).all():  # A glance rules most out.
            weights = weights.take([0], mode)
    return weights


def with_weights(data: Observed, weights: Array) -> Observed:
    """The data with these weights and the gaps that they leave. The cells are as they were."""
    seen, count = weights > 0, weights.ndim
    n_missing = (seen.size - np.count_nonzero(seen)) * (data.values.size // seen.size)
    unobserved = tuple(
        np.flatnonzero(~seen.any(other_modes(mode, count))) for mode in range(count) if n_missing
    )
    weights = np.ascontiguousarray(weights, np.float64)
    return data._replace(weights=weights, n_missing=int(n_missing), unobserved=unobserved)


class Source(NamedTuple):
    """The user's cells, with NaN in the gaps, and what to do to them before a fit."""

    values: Array
    labels: Labels
    center: tuple[int, ...] = ()
    scale: tuple[int, ...] = ()
    weights: Array | None = None
    row_weights: RowWeights | None = None
    # A model's own way to observe the whole, given None, or a block.
    observer: Callable[["Source", Sequence[Array | None] | None, bool], Observed] | None = None

    def weighted(self, weights: Array) -> "Source":
        """With these weights too. Those on whole rows of a mode are cheap, so are kept apart."""
        varying = [mode for mode, size in enumerate(weights.shape) if size > 1] or [0]
        if len(varying) > 1 or self.row_weights is not None:
            return self._replace(
                weights=weights if self.weights is None else weights * self.weights
            )
        rows = np.broadcast_to(weights.ravel(), self.labels.shape[varying[0]])
        source = self._replace(row_weights=RowWeights(varying[0], np.where(rows, rows, rows.max())))
        return source if rows.all() else source.weighted(np.sign(weights))

    def observe(self, parallel: bool = False) -> Observed:
        """Find the gaps, and preprocess. The result may be all zero."""
        if self.observer is not None:
            within_limit(self.values.shape, "A copy of x", NO_COPY)
            return self.observer(self, None, parallel)
        values, weights, rows = self.values, self.weights, self.row_weights
        if values.size < PARALLEL_CELLS:
            values = np.ascontiguousarray(values, np.float64)
        elif weights is not None or rows is not None or self.center or self.scale:
            if weights is None and (found := self._observe_in_place(parallel)) is not None:
                return found
            within_limit(values.shape, "A preprocessed copy of x", NO_COPY)
            if weights is not None or rows is not None:
                values = np.ascontiguousarray(values, np.float64)
        data = Observed(values, sum_of_squares(values, parallel), self.labels, None, rows)
        if not math.isfinite(data.total):
            within_limit(values.shape, "A copy of x without its gaps", NO_COPY)
            seen = compact(values == values)
            weights = weights if seen.all() else seen if weights is None else seen * weights
        if weights is None and not self.center and not self.scale:
            return data.with_values(values) if rows else data
        if weights is not None:
            data = with_weights(data, weights)
        if self.weights is None:
            cells, steps = self._preprocessed(values, weights is not None, parallel)
        else:
            cells = np.where(cast(Array, data.weights), values, 0.0)
            steps = Preprocessing.learn_weighted(cells, self.center, self.scale, data.all_weights)
        data = data._replace(preprocessing=steps)
        if self.weights is None and rows is None:
            return data._replace(values=cells, total=sum_of_squares(cells, parallel))
        return data.with_values(cells)

    def _preprocessed(
        self, values: Array, has_gaps: bool, parallel: bool
    ) -> tuple[Array, Preprocessing]:
        """A copy with zero in the gaps. Where it can be, it is made in slabs that fit the cache."""
        rows = self.row_weights
        given = (rows.values * (rows.values > NO_WEIGHT), rows.mode) if rows else (NOTHING, 0)

        def copied(part: Array) -> tuple[Array, Preprocessing]:
            cells, steps = np.array(part, np.float64, order="C"), _UNTOUCHED
            if self.center or self.scale:
                steps = Preprocessing.learn(cells, self.center, self.scale, *given)
            if has_gaps:
                clear_gaps(cells.reshape(-1), cells.reshape(-1))
            return cells, steps

        free = [
            m for m in range(values.ndim) if self.stands_alone(m) and not (rows and rows.mode == m)
        ]
        if not (free and is_large(values)):
            return copied(values)
        whole, mode = np.empty(values.shape), max(free, key=values.shape.__getitem__)

        def fill(where: Where) -> Preprocessing:
            whole[where], steps = copied(values[where])
            return steps

        return whole, Preprocessing.joined(
            share(fill, list(slabs(values.shape, mode)), parallel), mode
        )

    def _observe_in_place(self, parallel: bool) -> Observed | None:
        """As `observe`, in one pass with no copy. None if the cells do not allow that."""
        raw, rows = self.values, self.row_weights
        if not (raw.flags.c_contiguous or raw.flags.f_contiguous):
            return None
        shares, mass = [np.full(size, 1.0 / size) for size in raw.shape], float(raw.size)
        if rows is not None:
            drawn = rows.values * (rows.values > NO_WEIGHT)
            if not drawn.any():
                return None
            shares[rows.mode], mass = drawn / drawn.sum(), mass * float(drawn.mean())
        with np.errstate(all="ignore"):  # Gaps and faults give None.
            found = learn_in_place(raw, self.center, self.scale, shares, parallel)
        if found is None:
            return None
        cells = found.cells if is_large(raw) else plain(found.cells)
        return Observed(
            cells, mass * found.mean_square, self.labels, None, rows, found.preprocessing
        )

    def stands_alone(self, mode: int) -> bool:
        """Whether each row of a mode is preprocessed without regard to the others."""
        return mode not in self.center and set(self.scale) <= {mode}

    def observe_block(self, rows: Sequence[Array | None], parallel: bool = False) -> Observed:
        """As `observe`, for these rows of each mode. Only what they depend on is preprocessed."""
        if self.observer is not None:
            return self.observer(self, rows, parallel)
        alone = [self.stands_alone(mode) for mode in range(len(rows))]
        early = [chosen if free else None for chosen, free in zip(rows, alone, strict=True)]
        late = [None if free else chosen for chosen, free in zip(rows, alone, strict=True)]
        values, weights, given = take_rows(self.values, early), self.weights, self.row_weights
        if values is not self.values:
            values = np.ascontiguousarray(values, np.float64)
        part = Source(
            values, Labels(values.shape), self.center, self.scale,
            None if weights is None else take_rows(weights, early), given and given.take(early),
        )  # fmt: skip
        return part.observe(parallel).take(late)

    def resampled(self, rows: RowWeights) -> "Source":
        """With a resample's weights, on top of the user's."""
        given = self.row_weights
        if given is not None and given.mode == rows.mode:
            return self._replace(row_weights=RowWeights(rows.mode, rows.values * given.values))
        source = self._replace(row_weights=rows)
        return source if given is None else source.weighted(given.spread(self.values.ndim))

    def checked(self, parallel: bool = False) -> Observed:
        """As `observe`, but refuse data that cannot be fitted."""
        with np.errstate(all="ignore"):  # Infinite and huge cells are refused below.
            data = self.observe(parallel)
        if isinstance(data.cells, Pending):  # Only sound cells are left pending.
            return data
        if not data.n_observed:
            raise ValueError("Every cell of x is missing, so there is nothing to fit.")
        raw = data
        if self.center or self.scale:
            raw = self._without_gaps(data, parallel)
        if not math.isfinite(raw.total):
            refuse_infinite(raw.values, self.labels)
        check_total(raw.total, raw.values)
        if data.total <= (0.0 if self.scale else _ROUNDING * raw.total):
            raise ValueError(
                "x is all zero after centring, so there is nothing to fit. It is constant across "
                "the centred modes: centre across another, or none."
            )
        check_total(data.total, data.values)
        return data

    def _without_gaps(self, data: Observed, parallel: bool) -> Observed:
        if data.weights is None:
            return data._replace(values=self.values, total=sum_of_squares(self.values, parallel))
        if self.weights is None and self.row_weights is None:
            cells = np.asarray(self.values, np.float64).ravel("K")
            if is_squarable(total := float(slice_squares(cells, (1, 1, cells.size))[0])):
                return data._replace(
                    total=total
                )  # Nothing is wrong, so no message needs the cells.
        return self._replace(center=(), scale=()).observe(parallel)


def observe(
    values: Array, labels: Labels, center: Any = None, scale: Any = None, parallel: bool = False
) -> Observed:
    """Check cells from `read_array`, find their gaps, and preprocess them."""
    steps = labels.modes(center, "center"), labels.modes(scale, "scale")
    return Source(values, labels, *steps).checked(parallel)
