"""Choosing the rows that are more than noise, in rounds of the test of rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._algebra.workspace import Residuals
from .._data.checks import Array
from .._data.observed import Observed, RowWeights
from .._data.pending import Cells, as_pending, is_large
from .._data.preprocessing import reciprocal
from .._data.storage import Record
from .._runtime.tasks import share
from .guide import Guide
from .noise import NoiseScales, Roles
from .protocol import Model
from .row_test import RowTest, RowTester
from .significance import FALSE_ALARM, cutoff_for
from .standard_rows import Standardizer
from .visits import condensed

_FOLDS = 5
_GROWING_ROUNDS, _MAX_ROUNDS = 2, 5  # After the first, members can only leave, so the rounds end.
_FEWEST_MEMBERS = 2  # One row alone has nothing to share.
_CLEAR = 3  # Noise lets this many rows pass far more rarely than one.
_FEWEST_SAMPLES = 4  # A centred mode with fewer leaves the test no residual.
_LARGEST_GAIN = 5.0  # Beyond this, clipping and gaps disturb a row more than its noise does.
_ROUNDING = 1e-12  # Of the data's root mean square.
_UNREDUCED_RANK = 3  # At least this many components of an unreduced mode take part.


@dataclass(frozen=True, eq=False)
class Verdict(Record):
    """The outcome of the test for one mode's rows."""

    test: RowTest
    p_values: Array
    cutoff: float  # Rows at or below it pass.

    @property
    def passed(self) -> Array:
        return self.p_values <= self.cutoff


class Screen(NamedTuple):
    """One mode's test, with the model of the rows that made its scores."""

    tester: RowTester
    guide: Guide | None  # None if no row passed the first round.
    verdict: Verdict


def _cutoff(tester: RowTester, p_values: Array, rate: float | None) -> float:
    cutoff = cutoff_for(p_values, rate)
    return max(cutoff, float(p_values.min())) if tester.has_signal else cutoff


def passes(
    tester: RowTester, guide: Guide, rate: float | None, weights: RowWeights | None
) -> Array:
    """The rows that pass under each line of ``weights``. Bonferroni's cutoff needs no p-values."""
    ratios = tester.run(guide, weights)[1]
    if rate is None and not tester.has_signal:
        return ratios.within(FALSE_ALARM / len(tester.gains))
    return np.array([own <= _cutoff(tester, own, rate) for own in ratios.p_values()])


def cells_to_test(data: Observed) -> Cells:
    """The cells times the roots of their weights, with NaN in the gaps."""
    if data.weights is None and data.row_weights is None:
        return as_pending(data.cells) if is_large(data.cells) else data.cells
    weights = data.all_weights
    return data.values * np.where(weights > 0.0, np.sqrt(weights), np.nan)


def samples_for(data: Observed, mode: int, shape: tuple[int, ...]) -> int:
    """The replicates for a test of this mode: the first centred mode, or else the longest other."""
    centred = (m for m in data.preprocessing.center if m != mode and shape[m] >= _FEWEST_SAMPLES)
    return next(centred, max((m for m in range(len(shape)) if m != mode), key=shape.__getitem__))


def prepare(
    model: Model, data: Observed, residuals: Array | Residuals, mode: int, parallel: bool = False
) -> RowTester:
    """Standardise a mode's rows. ``residuals`` are those of a dense fit to `cells_to_test`."""
    if bases := model.test_bases(data):
        residuals = condensed(residuals[(slice(None),)], bases)
    roles, shape = Roles(samples_for(data, mode, residuals.shape), mode), residuals.shape
    centred = roles.samples in data.preprocessing.center
    if shape[roles.samples] - centred < 2:
        raise ValueError(
            f'l1="auto" tests the rows of {data.labels.phrase(mode)} across another mode, but none '
            "has enough rows for that. Give l1 or n_nonzero."
        )
    floor = _ROUNDING * math.sqrt(data.total / data.n_observed)
    noise = NoiseScales.estimate(residuals, roles, floor, parallel)
    standardizer = Standardizer(*roles, centred, noise.samples, shape[mode], floor, bases)
    rows = standardizer.apply(cells_to_test(data), parallel)
    most = max(
        [_UNREDUCED_RANK, *(r for m, r in enumerate(model.ranks) if m not in model.unreduced)]
    )
    ranks = [min(rank, size, most) for rank, size in zip(model.ranks, shape, strict=True)]
    gains = (np.sqrt(rows.variances) * reciprocal(noise.rows)).clip(1.0, _LARGEST_GAIN)
    return RowTester(standardizer, rows, tuple(ranks), gains)


def _held_out(
    tester: RowTester, weights: RowWeights | None, parallel: bool
) -> tuple[RowTest, Array]:
    """Test each fifth of the rows against the rest. This has less power, and no bias."""
    count = len(tester.gains)
    folds, p_values = np.random.default_rng(0).permutation(count) % _FOLDS, np.ones(count)

    def test_fold(fold: int, parallel: bool = False) -> RowTest:
        own = np.flatnonzero(folds == fold)
        guide = tester.guide(np.flatnonzero((folds != fold) | (count == 1)), parallel)
        test, ratios = tester.run(guide, weights, parallel, own if count > 1 else None)
        p_values[own] = ratios.p_values()[0]
        return test

    # Whole folds keep threads busier than shared passes do. The odd one out takes all threads.
    *others, last = range(min(_FOLDS, count))
    share(test_fold, others, parallel)
    return test_fold(last, parallel), p_values


def screen(
    tester: RowTester, rate: float | None, weights: RowWeights | None = None, parallel: bool = False
) -> Screen:
    """Find the rows that pass, under any one line of ``weights``.

    ``rate`` is that of false discoveries, or None for any error.
    """
    test, p_values = _held_out(tester, weights, parallel)
    verdict, guide = Verdict(test, p_values, cutoff_for(p_values, rate)), None
    for count in range(_MAX_ROUNDS if verdict.passed.any() or tester.has_signal else 0):
        wanted = np.flatnonzero(verdict.passed)
        if guide is not None and count >= _GROWING_ROUNDS:
            wanted = np.intersect1d(wanted, guide.members)
        if len(wanted) < _FEWEST_MEMBERS:
            if count:
                break
            wanted = np.sort(np.argsort(verdict.p_values, kind="stable")[:_FEWEST_MEMBERS])
        if guide is not None and np.array_equal(wanted, guide.members):
            break
        guide = tester.guide(wanted, parallel)
        test, ratios = tester.run(guide, weights, parallel)
        p_values = ratios.p_values(parallel)[0]
        verdict = Verdict(test, p_values, _cutoff(tester, p_values, rate))
    return Screen(tester, guide, verdict)


def screen_modes(
    testers: Sequence[RowTester | None], rate: float | None, parallel: bool
) -> list[Screen | None]:
    """Screen each mode that has a tester.

    Clear structure in one mode lies in some row of every other, so those keep at least their best.
    """
    screens = [tester and screen(tester, rate, None, parallel) for tester in testers]
    counts = [0 if found is None else found.verdict.passed.sum() for found in screens]
    for mode, tester in enumerate(testers):
        if tester is not None and not counts[mode] and max(counts) >= _CLEAR:
            screens[mode] = screen(tester._replace(has_signal=True), rate, None, parallel)
    return screens
