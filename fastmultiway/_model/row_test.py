"""The test of whether a row shares structure with the others, judged against its own noise.

See "Which rows are more than noise" in docs/methods.md.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from .._algebra.ranks import Ranks, make_feasible
from .._algebra.subspaces import SubspaceFitter
from .._algebra.tensors import project_on, rows_along
from .._data.checks import NOTHING, Array
from .._data.observed import Observed, RowWeights
from .._data.preprocessing import reciprocal
from .._data.storage import Record
from .._kernels.noise import clip_cells, moderate, pool_variances, rescale_cells
from .._kernels.preprocess import center_across
from .._kernels.row_test import Contrast, calibrate, row_statistics
from .noise import Roles, clipped_variances

_WILD = 2.0  # A sample with this many times the typical noise is rescaled before cells are clipped.
# Other samples' scales count by J / (J + this), since with few rows each row helps to set them.
_FEW_ROWS = 20
_SWEEPS, _ENOUGH = 30, 10.0  # The scores' fit stops at this many sweeps, or noise variances gained.
_NO_MEMBERS = np.empty(0, np.int64)


def condensed(cells: Array, bases: tuple[Array | None, ...]) -> Array:
    """The observed cells, contracted with any bases. A fibre that has none stays a gap."""
    if not bases:
        return cells
    seen, modes = cells == cells, tuple(m for m, basis in enumerate(bases) if basis is not None)
    sums = project_on(np.where(seen, cells, 0.0), bases)
    return np.where(seen.any(modes, keepdims=True), sums, np.nan)


class StandardRows(NamedTuple):
    """Data as (samples, rest..., rows): clipped, centred again, and over their scales."""

    cells: Array
    variances: Array  # What each row was divided by, squared.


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

    @property
    def divisors(self) -> Array:
        softened = self.scales ** (self.n_rows / (self.n_rows + _FEW_ROWS))
        return np.where(self.scales > _WILD, self.scales, softened)

    def _center(self, lines: Array, scales: Array) -> None:
        if self.centred:
            view, means = (1, *lines.shape), np.empty(lines.shape[1])
            center_across(lines.reshape(-1), view, scales**-2.0, means)

    def apply(self, cells: Array) -> StandardRows:
        """``cells`` have NaN in the gaps."""
        cells = condensed(cells, self.bases)
        roles, wild = (
            Roles(self.sample_mode, self.mode),
            np.where(self.scales > _WILD, self.scales, 1.0),
        )
        lines, divisors = roles.lines(cells), self.divisors
        self._center(lines, wild)
        variances = clipped_variances(lines, cells.shape[self.mode], np.square(wild))
        variances *= variances > self.floor**2
        clip_cells(lines, wild, np.sqrt(variances))
        self._center(lines, divisors)
        rescale_cells(lines, 1.0 / divisors, reciprocal(np.sqrt(variances)))
        return StandardRows(lines.reshape(roles.arranged(cells).shape), variances)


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

    def _p_values(self, statistics: Array, sizes: Array, variances: Array) -> Array:
        from scipy.special import fdtrc

        noise, count = sizes * variances, max(1, np.count_nonzero(self.directions.any(1)))
        moderate(noise, self.freedom, self.center, self.share)
        ratios = statistics * variances * reciprocal(noise) * (self.inflation / count)
        return fdtrc(count, self.freedom / self.share, ratios)

    def p_values(self, cells: Array) -> Array:
        """Of new rows, with NaN in their gaps."""
        rows, contrast = (
            self.standardizer.apply(cells),
            Contrast(self.scores, self.directions, self.mixing),
        )
        z = project_on(rows.cells, [None, *self.bases, None]).reshape(len(self.scores), -1)
        found = row_statistics(z, len(rows.variances), contrast, _NO_MEMBERS, self.mixing[:0])
        return self._p_values(*found, rows.variances)


class Tester(NamedTuple):
    """One mode's standardised rows, ready to be tested against any of their number."""

    standardizer: Standardizer
    rows: StandardRows
    ranks: Ranks  # In the order of the standardised cells.
    gains: Array  # What each row counts for in the scores, if it is one of their members.

    def on(self, cells: Array) -> "Tester":
        """The same test of other cells, with NaN in their gaps."""
        return self._replace(rows=self.standardizer.apply(cells))

    def _position(self, mode: int) -> int:
        """Of one of the data's modes, in the standardised cells."""
        own = self.standardizer
        rest = [m for m in range(len(self.ranks)) if m not in (own.sample_mode, own.mode)]
        return [own.sample_mode, *rest, own.mode].index(mode)

    def _member_model(
        self, members: Array, roots: list[Array], centred: Array, n_samples: float
    ) -> tuple[list[Array], Array]:
        """The factors and core of the members, with each mode's rows multiplied by its roots."""
        block = self.rows.cells.take(members, -1)
        for at, root in enumerate(roots):
            if root.size:
                block *= root.reshape(-1, *[1] * (block.ndim - 1 - at))
        if self.standardizer.centred and roots[0].size:
            block -= np.multiply.outer(centred, np.tensordot(centred, block, 1))
        # The scores leave at least half of the samples to the residual.
        most = max(1, int(n_samples - self.standardizer.centred) // 2)
        first, last = min(self.ranks[0], most), min(self.ranks[-1], len(members))
        ranks = make_feasible([first, *self.ranks[1:-1], last])
        data = Observed.plain(block)
        fitter = SubspaceFitter(data, ranks)
        fitter.sketch(0)
        fitter.run(_ENOUGH / block.size, _SWEEPS)
        factors, core, _ = fitter.principal_axes()
        return cast(list[Array], factors), core

    def run(self, members: Array, weights: RowWeights | None = None) -> tuple[RowTest, Array]:
        """Test every row against scores that the ``members`` make, each without its own term."""
        own, cells = self.standardizer, self.rows.cells
        roots, n_samples, inflation = (
            [NOTHING] * (cells.ndim - 1) + [self.gains[members]],
            len(cells),
            1.0,
        )
        centred = 1.0 / own.divisors
        if weights is not None:
            at, root = self._position(weights.mode), np.sqrt(weights.values)
            if weights.mode == own.mode:
                roots[at] = roots[at] * root[members]
            else:
                roots[at], inflation = root, float(np.square(weights.values).mean())
            if at == 0:
                centred, n_samples = centred * root, n_samples / inflation
        centred *= own.centred / math.sqrt(centred @ centred)
        (_, *bases, loadings), core = self._member_model(members, roots, centred, n_samples)
        bases = [
            b * root[:, None] if root.size else b for b, root in zip(bases, roots[1:], strict=False)
        ]
        z = project_on(cells, [None, *bases, None]).reshape(len(cells), -1)
        z = z * roots[0][:, None] if roots[0].size else z
        rank, n_rows = len(core), cells.shape[-1]
        lines = np.ascontiguousarray(rows_along(core, core.ndim - 1))
        terms = ((loadings * roots[-1][:, None]) @ lines).reshape(len(members), rank, -1)
        terms = np.array(terms.transpose(2, 0, 1), order="C").reshape(-1, rank)
        scores, directions, mixing, width = calibrate(z, n_rows, members, terms, lines, centred)
        contrast = Contrast(scores, directions, mixing)
        statistics, sizes = row_statistics(z, n_rows, contrast, members, terms)
        freedom = max(n_samples - rank - own.centred, 1.0) * width
        pooled = pool_variances(sizes * self.rows.variances, freedom)
        test = RowTest(own, tuple(bases), *contrast, freedom, *pooled, inflation)
        return test, test._p_values(statistics, sizes, self.rows.variances)

