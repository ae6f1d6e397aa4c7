"""Everything that a fit keeps in order to score new rows as it scored its own."""

from dataclasses import dataclass

import numpy as np

from .._algebra.tensors import cut_rows, project_on, without
from .._algebra.workspace import Factors
from .._data.checks import NOTHING, Array
from .._data.observed import compact, take_rows
from .._data.storage import Record
from .noise import NoiseScales
from .rules import Scorer
from .scores import GapRule, Regression, completed
from .screening import Verdict
from .thresholds import RowNoise

_SAME = 1e-11  # Marks that differ by less than this share are those of one row.


def marks_of(values: Array, mode: int, parallel: bool = False) -> Array:
    """One number for each row of a mode, which tells it from any other row."""
    probes = [
        np.random.default_rng(m).uniform(1.0, 2.0, (n, 1)) for m, n in enumerate(values.shape)
    ]
    marks = project_on(values, without(probes, mode), parallel).ravel()
    return marks_of(np.nan_to_num(values), mode) if np.isnan(marks).any() else marks


@dataclass(frozen=True, eq=False)
class Selector(Record):
    """A sparse fit's steps. All but the tests refer to the block of rows that passed them."""

    verdicts: tuple[Verdict | None, ...]
    kept: tuple[Array | None, ...]  # The block's rows of each mode, or None for all.
    core: Array  # With `factors`, the block's dense model, which fills the gaps.
    factors: tuple[Array | None, ...]
    row_noise: tuple[RowNoise | None, ...]
    scorers: tuple[Scorer | None, ...]
    full_weight: float = 1.0  # The cell weight at which a cell is not filled in at all.
    marks: tuple[Array | None, ...] = ()  # Of each tested mode's rows, from `marks_of`.

    def passes(self, raw: Array, cells: Array, mode: int) -> Array:
        """Which new rows pass the test, from their values and from the cells that it takes.

        One of the fit's own rows is no independent draw, as it may have helped to make the scores.
        It keeps the verdict that it got without its own term.
        """
        if (verdict := self.verdicts[mode]) is None or (own := self.marks[mode]) is None:
            return np.ones(raw.shape[mode], bool)
        order, marks = np.argsort(own), marks_of(raw, mode)
        nearest = order[np.searchsorted((own[order][1:] + own[order][:-1]) / 2.0, marks)]
        known = np.abs(own[nearest] - marks) <= _SAME * np.abs(marks)
        return np.where(
            known, verdict.passed[nearest], verdict.test.p_values(cells) <= verdict.cutoff
        )


@dataclass(frozen=True, eq=False)
class Scoring(Record):
    """How a fit scores new rows."""

    gap_rules: tuple[GapRule | None, ...]
    fitted_means: tuple[int, ...] = ()  # The centred modes whose means go with the model.
    nonnegative: tuple[int, ...] = ()
    weights: Array | None = None  # The user's cell weights, unless they vary along every mode.
    row_weights: Array | None = None  # Those on one mode, shaped to broadcast.
    noise: NoiseScales | None = None  # Of a robust fit.
    selector: Selector | None = None

    def _weights(self, mode: int, given: Array | None) -> tuple[Array, Array]:
        """The weights of new rows' cells, and those that the rows all share, on one other mode."""
        ones, stored, rows = np.ones((1,) * len(self.gap_rules)), self.weights, self.row_weights
        if given is not None and rows is not None and compact(given).shape == rows.shape:
            rows = compact(given)
            given = None
        shared = ones if given is not None or rows is None or rows.shape[mode] > 1 else rows
        if given is None:
            given = ones if stored is None or stored.shape[mode] > 1 else stored
        return given, shared

    def all_weights(self, mode: int, given: Array | None) -> Array | None:
        """Of new rows' cells, or None if they are all alike."""
        weights = np.multiply(*self._weights(mode, given))
        return weights if weights.size > 1 else None

    def scores(
        self,
        raw: Array,
        cells: Array,
        mode: int,
        core: Array,
        factors: Factors,
        given: Array | None = None,
    ) -> Array:
        """For ``raw`` rows, preprocessed to ``cells``, with NaN in gaps and ``given`` weights."""
        (weights, shared), seen = self._weights(mode, given), cells == cells
        weights = weights if seen.all() else weights * compact(seen)
        selector, nonnegative = self.selector, mode in self.nonnegative
        kept = without(selector.kept, mode) if selector else []
        dense = (selector.core, selector.factors) if selector else (core, factors)
        regression = Regression(*dense, mode, nonnegative, self.gap_rules[mode])
        values = take_rows(np.where(weights > 0.0, cells, 0.0), kept)
        block, metric = take_rows(weights, kept), take_rows(shared, kept)
        noise = self.noise and self.noise.take(kept)
        centred = tuple(m for m in self.fitted_means if m != mode and (block.shape[m] > 1 or noise))
        scores, values, block = regression.fit(values, block * metric, centred, noise)
        if selector is None:
            return scores
        model = regression.cells(scores)
        shares = np.minimum(block / metric / selector.full_weight, 1.0)
        values = completed(values, model, shares)
        if (scorer := selector.scorers[mode]) is not None:
            rule = selector.row_noise[mode]
            scales = rule.scales(values - model, shares) if rule else NOTHING
            scores = scorer.score(values, mode, metric, scales)
        else:  # With no penalty at all the model is the dense one, in a form of its own.
            final = Regression(core, cut_rows(factors, kept), mode, nonnegative)
            scores = final.solve(values if any(selector.scorers) else model, metric)
        roots = np.where(weights > 0.0, np.sqrt(weights * shared), np.nan)
        scores *= selector.passes(raw, cells * roots, mode)[:, None]
        return scores + 0.0
