"""The test of whether a row shares structure with the others, judged against its own noise.

See "Which rows are more than noise" in docs/methods.md.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._algebra.ranks import Ranks
from .._algebra.tensors import contracted
from .._data.checks import Array
from .._data.observed import RowWeights
from .._data.pending import Cells
from .._data.storage import Record
from .._kernels.contrasts import Contrasts, Weighting, find_contrasts
from .._kernels.row_test import f_ratios, pool_noise
from .._runtime.tasks import share
from .guide import Guide, fit_guide
from .noise import Roles
from .row_slices import RowSlices
from .standard_rows import Standardizer, StandardRows

_POOLED_ROWS = 256  # Enough to fix the shape of the noise to 1%.
_P_VALUES = 4096  # A thread's unit of work.
_NO_MEMBERS = np.empty(0, np.int64)


class Ratios(NamedTuple):
    """The rows' F statistics, with a line for each set of weights; and their degrees of freedom."""

    values: Array
    above: Array  # A column, as `below` is.
    below: Array

    def p_values(self, parallel: bool = False) -> Array:
        from scipy.special import fdtrc

        starts = range(0, self.values.shape[1], _P_VALUES)
        tail = partial(fdtrc, self.above, self.below)
        parts = [self.values[:, start : start + _P_VALUES] for start in starts]
        return np.concatenate(share(tail, parts, parallel), 1)

    def within(self, cutoff: float) -> Array:
        """``p_values() <= cutoff``, for the price of one quantile."""
        from scipy.special import fdtri

        return self.values >= 1.0 / fdtri(self.below, self.above, cutoff)


def _ratios(
    found: tuple[Array, Array], variances: Array, directions: Array, pooling: Array, inflation: Any
) -> Ratios:
    """``found`` is from `row_statistics`, and ``directions`` are (sets, S, R·Q)."""
    above = np.maximum(directions.any(2).sum(1, keepdims=True), 1)
    values = f_ratios(*found, variances, pooling) * (inflation / above)
    return Ratios(values, above, pooling[:, :1] / pooling[:, 2:])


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

    def p_values(self, cells: Array) -> Array:
        """Of new rows, with NaN in their gaps."""
        rows, nothing = self.standardizer.apply(cells), np.empty((1, 0))
        parts = self.scores, self.directions, self.mixing, nothing
        contrasts = Contrasts(*(part.reshape(1, part.size) for part in parts))
        roots = np.ones((1, len(self.scores)))
        every = np.arange(len(rows.variances))
        found = RowSlices(rows, self.bases).statistics(
            every, roots, contrasts, _NO_MEMBERS, nothing
        )
        pooling = np.array([[self.freedom, self.center, self.share]])
        return _ratios(found, rows.variances, self.directions[None], pooling, 1.0).p_values()[0]


class _Resamples(NamedTuple):
    """Sets of weights, as the test sees them. Each array has a line for each set."""

    weighting: Weighting
    gains: Array  # Of the members.
    n_samples: Array  # That the weights amount to.
    inflation: Array  # Of the statistic's variance.


class RowTester(NamedTuple):
    """One mode's standardised rows, ready to be tested against any of their number."""

    standardizer: Standardizer
    rows: StandardRows
    ranks: Ranks  # In the order of the data's modes.
    gains: Array  # What each row counts for in the scores, if it is one of their members.
    has_signal: bool = False  # Whether another mode has shown that some row is more than noise.

    def on(self, cells: Cells) -> "RowTester":
        """The same test of other cells, with NaN in their gaps."""
        return self._replace(rows=self.standardizer.apply(cells))

    @property
    def _rest(self) -> list[int]:
        own = self.standardizer
        return Roles(own.sample_mode, own.mode).order(len(self.ranks))[1:-1]

    def _most_scores(self, n_samples: Any) -> Any:
        """The scores leave at least half of the samples to the residual."""
        return np.maximum(np.int64(n_samples - self.standardizer.centred) // 2, 1)

    def guide(self, members: Array, parallel: bool = False) -> Guide:
        """Fit these rising rows."""
        own = self.standardizer
        first = min(self.ranks[own.sample_mode], int(self._most_scores(len(own.scales))))
        ranks = first, *(self.ranks[mode] for mode in (*self._rest, own.mode))
        return fit_guide(self.rows, members, self.gains[members], ranks, parallel)

    def _resamples(self, guide: Guide, weights: RowWeights) -> _Resamples:
        own, (mode, values) = self.standardizer, weights
        count, size, inflation = len(values), len(own.scales), np.square(values).mean(1)
        roots, gains = np.ones((count, size)), self.gains[guide.members] * np.ones((count, 1))
        if mode == own.mode:
            gains, inflation = gains * np.sqrt(values[:, guide.members]), np.ones(count)
        n_samples = np.full(count, float(size))
        if mode == own.sample_mode:
            roots, n_samples = np.sqrt(values), size / inflation
        centred = roots / own.divisors
        centred *= own.centred / np.sqrt(np.square(centred).sum(1, keepdims=True))
        ranks = np.minimum(self._most_scores(n_samples), guide.scores.shape[1])
        return _Resamples(Weighting(roots, centred, ranks), gains, n_samples, inflation)

    def _contrasts(
        self, slices: RowSlices, guide: Guide, resamples: _Resamples, held_out: bool
    ) -> tuple[Contrasts, Array, Array]:
        """Also returns the members' loadings, and the components that each residual amounts to."""
        count, n_rows, rank = len(resamples.gains), len(self.gains), guide.core.shape[-1]
        profiles = contracted(guide.core, guide.scores.T, 0).reshape(-1, rank)
        if held_out:  # The guide knows nothing of the rows that count, so it needs no step.
            sums, grams = (a.reshape(1, -1).repeat(count, 0) for a in (profiles, np.eye(rank)))
            loadings = np.empty((count, 0))
        else:
            given = profiles, resamples.gains, resamples.weighting
            sums, grams, loadings = slices.member_sums(guide.members, *given)
        n_pooled = min(_POOLED_ROWS, n_rows)
        pooled = np.arange(n_pooled) * n_rows // n_pooled
        is_member = np.bincount(guide.members, minlength=n_rows)[pooled].astype(np.float64)
        *fields, widths = find_contrasts(
            slices.of(pooled), is_member, guide.scores, sums, grams, resamples.weighting
        )
        return Contrasts(*fields), loadings, widths

    def run(
        self,
        guide: Guide,
        weights: RowWeights | None = None,
        parallel: bool = False,
        held_out: Array | None = None,
    ) -> tuple[RowTest, Ratios]:
        """Test every row against the scores that the members make, each without its own term.

        ``weights`` have a line for each resample, and the test is that of the first. Given rising
        rows that were ``held_out`` of the members, only those are tested.
        """
        weights = weights or RowWeights(self.standardizer.mode, np.ones((1, len(self.gains))))
        if weights.mode not in self._rest:
            return self._run(guide, weights, parallel, held_out)
        position, runs = self._rest.index(weights.mode), []
        for line in weights.values:  # Each resample has bases of its own.
            own = weights._replace(values=line[None])
            runs.append(self._run(guide.under(position, line), own, parallel, held_out))
        tests, ratios = zip(*runs, strict=True)
        return tests[0], Ratios(*map(np.concatenate, zip(*ratios, strict=True)))

    def _run(
        self, guide: Guide, weights: RowWeights, parallel: bool, held_out: Array | None
    ) -> tuple[RowTest, Ratios]:
        own, resamples = self.standardizer, self._resamples(guide, weights)
        slices, (roots, _, ranks) = RowSlices(self.rows, guide.bases, parallel), resamples.weighting
        contrasts, loadings, widths = self._contrasts(
            slices, guide, resamples, held_out is not None
        )
        rows = np.arange(len(self.gains))
        members = guide.members if held_out is None else _NO_MEMBERS
        if held_out is not None and len(held_out) >= _POOLED_ROWS:  # They can pool their own noise.
            rows, held_out = held_out, None
        found = slices.statistics(rows, roots, contrasts, members, loadings)
        freedom = np.maximum(resamples.n_samples - ranks - own.centred, 1.0) * widths
        pooling = pool_noise(found[1], variances := self.rows.variances[rows], freedom)
        directions = contrasts.directions.reshape(len(roots), guide.core.shape[-1], -1)
        every = _ratios(found, variances, directions, pooling, resamples.inflation[:, None])
        scores = contrasts.scores[0].reshape(len(own.scales), -1)
        mixing = contrasts.mixing[0].reshape(math.isqrt(contrasts.mixing.shape[1]), -1)
        test = RowTest(own, guide.bases, scores, directions[0], mixing, *pooling[0].tolist())
        return test, every if held_out is None else every._replace(values=every.values[:, held_out])
