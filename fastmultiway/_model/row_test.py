"""The test of whether a row shares structure with the others, judged against its own noise.

See "Which rows are more than noise" in docs/methods.md.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, cast

import numpy as np

from .._algebra.ranks import Ranks, make_feasible
from .._algebra.subspaces import SubspaceFitter
from .._algebra.tensors import project_on, row_squares, view_from
from .._data.checks import NOTHING, Array
from .._data.labels import Labels
from .._data.observed import Observed, RowWeights
from .._data.pending import Cells, Where, is_large, plain, times_rows
from .._data.preprocessing import reciprocal
from .._data.storage import Record
from .._kernels.members import Weighting, member_terms, weigh_members
from .._kernels.noise import clip_cells, pool_variances, rescale_cells
from .._kernels.preprocess import center_across
from .._kernels.row_test import Contrast, calibrate, f_ratios, row_statistics
from .._runtime.tasks import share
from .noise import Roles, clipped_variances
from .visits import condensed

_WILD = 2.0  # A sample with this many times the typical noise is rescaled before cells are clipped.
# Other samples' scales count by J / (J + this), since with few rows each row helps to set them.
_FEW_ROWS = 20
_SWEEPS, _ENOUGH = 30, 10.0  # The scores' fit stops at this many sweeps, or noise variances gained.
_POOLED_ROWS = 256  # Enough to fix the shape of the noise to 1%.
_FEW_MEMBERS = 0.125  # Up to this share of large data, members are copied out to be fitted.
_P_VALUES = 4096  # A thread's unit of work.
_NO_MEMBERS = np.empty(0, np.int64)


class StandardRows(NamedTuple):
    """Data as (samples, rest..., rows): clipped, centred again, and over their scales."""

    cells: Array
    variances: Array  # What each row was divided by, squared.
    squares: Array  # Each row's sum of squares now.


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

    def _center(self, lines: Array, scales: Array) -> None:
        if self.centred:
            view, means = (1, len(lines), lines.shape[1]), np.empty(lines.shape[1])
            center_across(lines.reshape(-1), view, scales**-2.0, means)

    def apply(self, cells: Cells, parallel: bool = False) -> StandardRows:
        """``cells`` have NaN in the gaps."""
        cells = condensed(plain(cells), self.bases) if self.bases else cells
        roles = Roles(self.sample_mode, self.mode)
        if len(parts := roles.slabs(cells.shape)) == 1:
            return self._standardize(plain(cells))
        shape = roles.arranged(np.broadcast_to(0.0, cells.shape)).shape
        whole = StandardRows(np.empty(shape), np.empty(shape[-1]), np.empty(shape[-1]))

        def fill(where: Where) -> None:
            for target, part in zip(whole, self._standardize(cells[where]), strict=True):
                target[..., where[-1]] = part

        share(fill, parts, parallel)
        return whole

    def _standardize(self, cells: Array) -> StandardRows:
        roles = Roles(self.sample_mode, self.mode)
        wild = np.where(self.scales > _WILD, self.scales, 1.0)
        lines, divisors = roles.lines(cells), self.divisors
        self._center(lines, wild)
        variances = clipped_variances(lines, cells.shape[self.mode], np.square(wild))
        variances *= variances > self.floor**2
        clip_cells(lines, wild, np.sqrt(variances))
        self._center(lines, divisors)
        rescale_cells(lines, 1.0 / divisors, reciprocal(np.sqrt(variances)))
        standard = lines.reshape(roles.arranged(cells).shape)
        return StandardRows(standard, variances, row_squares(standard, standard.ndim - 1))


class _Slices(NamedTuple):
    """Standardised cells, and what turns some of their rows into the z that the kernels take."""

    cells: Array
    bases: Sequence[Array]
    roots: Array  # Of the samples' weights, if they have any.

    def of(self, rows: Array) -> Array:
        if self.bases:  # BLAS reads a slab where it lies, with no copy.
            rows = project_on(self.bases[-1].T @ rows, [None, *self.bases[:-1]])
        z = rows.reshape(len(rows), -1)
        return z * self.roots[:, None] if self.roots.size else np.ascontiguousarray(z)

    def statistics(
        self, contrast: Contrast, members: Array, terms: Array, parallel: bool
    ) -> tuple[Array, Array]:
        """`row_statistics`, a slab at a time. The members rise, and their terms are (n·Q, R)."""
        width = len(contrast.mixing)

        def in_slab(where: Where) -> tuple[Array, Array]:
            part, start = self.cells[where], where[-1].start
            first, last = np.searchsorted(members, [start, start + part.shape[-1]])
            own, given = slice(first, last), terms[first * width : last * width]
            return row_statistics(
                self.of(part), part.shape[-1], contrast, members[own] - start, given
            )

        parts = share(in_slab, Roles(0, self.cells.ndim - 1).slabs(self.cells.shape), parallel)
        statistics, sizes = map(np.concatenate, zip(*parts, strict=True))
        return statistics, sizes


class Ratios(NamedTuple):
    """Each row's F statistic, and its two degrees of freedom."""

    values: Array
    above: int
    below: float

    def p_values(self, parallel: bool = False) -> Array:
        from scipy.special import fdtrc

        tail = partial(fdtrc, self.above, self.below)
        parts = [self.values[at : at + _P_VALUES] for at in range(0, len(self.values), _P_VALUES)]
        return np.concatenate(share(tail, parts, parallel))

    def within(self, cutoff: float) -> Array:
        """``p_values() <= cutoff``, for the price of one quantile."""
        from scipy.special import fdtri

        return self.values >= 1.0 / fdtri(self.below, self.above, cutoff)


@dataclass(frozen=True, eq=False)
class RowTest(Record):
    """What the rows of a mode were tested against."""

    standardizer: Standardizer
    bases: tuple[Array, ...]  # Of the modes that are neither tested nor samples.
    scores: Array
    directions: Array
    mixing: Array
    freedom: float  # Of a row's own variance.
    center: float  # The rows' mean log variance,
    share: float  # and the share of their spread that is real.
    inflation: float = 1.0  # Of the statistic's variance, by a resample's weights.

    def _ratios(self, statistics: Array, sizes: Array, variances: Array) -> Ratios:
        pooling = self.freedom, self.center, self.share
        found = f_ratios(statistics, sizes, variances, self.directions, pooling, self.inflation)
        return Ratios(*found, self.freedom / self.share)

    def p_values(self, cells: Array) -> Array:
        """Of new rows, with NaN in their gaps."""
        rows, contrast = (
            self.standardizer.apply(cells),
            Contrast(self.scores, self.directions, self.mixing),
        )
        slices = _Slices(rows.cells, self.bases, NOTHING)
        found = slices.statistics(contrast, _NO_MEMBERS, self.mixing[:0], False)
        return self._ratios(*found, rows.variances).p_values()


class Tester(NamedTuple):
    """One mode's standardised rows, ready to be tested against any of their number."""

    standardizer: Standardizer
    rows: StandardRows
    ranks: Ranks  # In the order of the standardised cells.
    gains: Array  # What each row counts for in the scores, if it is one of their members.
    has_signal: bool = False  # Whether another mode has shown that some row is more than noise.

    def on(self, cells: Cells) -> "Tester":
        """The same test of other cells, with NaN in their gaps."""
        return self._replace(rows=self.standardizer.apply(cells))

    def _position(self, mode: int) -> int:
        """Of one of the data's modes, in the standardised cells."""
        own = self.standardizer
        rest = [m for m in range(len(self.ranks)) if m not in (own.sample_mode, own.mode)]
        return [own.sample_mode, *rest, own.mode].index(mode)

    def _weighting(self, members: Array, weights: RowWeights | None) -> tuple[Weighting, float]:
        """Also returns what the weights multiply the statistic's variance by."""
        own, gains = self.standardizer, self.gains[members]
        at, roots, centred, inflation = 0, NOTHING, 1.0 / own.divisors, 1.0
        if weights is not None and weights.mode == own.mode:
            gains *= np.sqrt(weights.values[members])
        elif weights is not None:
            at, roots = self._position(weights.mode), np.sqrt(weights.values)
            inflation = float(weights.values.dot(weights.values)) / len(roots)
            centred = centred if at else centred * roots
        centred *= own.centred / math.sqrt(centred.dot(centred))
        return Weighting(gains, at, roots, centred), inflation

    def _member_cells(self, members: Array, weighting: Weighting) -> Observed:
        """Many members of large data are not copied. The other rows are then there, times zero."""
        cells = self.rows.cells
        many = len(members) > _FEW_MEMBERS * cells.shape[-1]
        if many and is_large(cells) and not weighting.roots.size:
            gains = np.zeros(cells.shape[-1])
            gains[members] = weighting.gains
            total = float(self.rows.squares @ np.square(gains))
            return Observed(times_rows(cells, cells.ndim - 1, gains), total, Labels(cells.shape))
        block = cells.take(members, -1)
        total = weigh_members(block.reshape(-1), view_from(block.shape, weighting.mode), weighting)
        return Observed(block, total, Labels(block.shape))

    def _fit_members(
        self, members: Array, weighting: Weighting, n_samples: float, parallel: bool
    ) -> SubspaceFitter:
        data = self._member_cells(members, weighting)
        # The scores leave at least half of the samples to the residual.
        most = max(1, int(n_samples - self.standardizer.centred) // 2)
        first, last = min(self.ranks[0], most), min(self.ranks[-1], len(members))
        fitter = SubspaceFitter(data, make_feasible([first, *self.ranks[1:-1], last]), parallel)
        fitter.sketch(0)
        fitter.run(_ENOUGH / (math.prod(data.labels.shape[:-1]) * len(members)), _SWEEPS)
        return fitter

    def run(
        self,
        members: Array,
        weights: RowWeights | None = None,
        parallel: bool = False,
        held_out: bool = False,
    ) -> tuple[RowTest, Ratios]:
        """Test every row against scores that the ``members`` make, each without its own term.

        With ``held_out``, only the other rows' ratios are valid.
        """
        own, cells, n_rows = self.standardizer, self.rows.cells, len(self.gains)
        weighting, inflation = self._weighting(members, weights)
        roots, n_samples = (
            (NOTHING, len(cells)) if weighting.mode else (weighting.roots, len(cells) / inflation)
        )
        fitter = self._fit_members(members, weighting, n_samples, parallel)
        total, terms, core = member_terms(fitter.x, fitter.work, members, weighting)
        bases = cast(list[Array], fitter.split(fitter.work.factors)[1:-1])
        slices, is_member = _Slices(cells, bases, roots), np.zeros(n_rows)
        is_member[members], pooled = 1.0, cells
        if n_rows > _POOLED_ROWS:
            picked = np.arange(_POOLED_ROWS) * n_rows // _POOLED_ROWS
            is_member, pooled = is_member[picked], cells.take(picked, -1)
        z, members = slices.of(pooled), _NO_MEMBERS if held_out else members
        scores, directions, mixing, width = calibrate(
            z, is_member, total, terms, core, weighting.centred
        )
        contrast = Contrast(scores, directions, mixing)
        if pooled is cells:
            statistics, sizes = row_statistics(z, n_rows, contrast, members, terms)
        else:
            statistics, sizes = slices.statistics(contrast, members, terms, parallel)
        freedom = max(n_samples - terms.shape[1] - own.centred, 1.0) * width
        pooling = pool_variances(sizes * self.rows.variances, freedom)
        test = RowTest(own, tuple(bases), *contrast, freedom, *pooling, inflation)
        return test, test._ratios(statistics, sizes, self.rows.variances)
