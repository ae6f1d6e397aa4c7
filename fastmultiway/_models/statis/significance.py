"""Which axes and which variables are more than noise. docs/methods.md gives the reasons.

Everything works on normal scores, with all rows counting alike. Callers hold BLAS to one thread.
"""

import math
from typing import NamedTuple

import numpy as np

from ..._data.checks import Array
from ..._model.significance import cutoff_for
from ..._runtime.tasks import checkpoint
from .compromise import leading_axes
from .normal_scores import NormalScores, sums_by
from .starts import strongest_pairs

LEVEL = 0.05  # The chance that any noise variable passes.
_EDGE_MARGIN = 2.0  # In Tracy–Widom units. Noise passes it once in a hundred times.
# The values of c, times the largest variance, at which `_edge` looks for its minimum.
_EDGE_GRID = 1.0 / (1.0 + np.exp(np.linspace(-7.0, 7.0, 100)))
_EDGE_VARIANCES = 500  # So many quantiles stand for all the variances.
_PAIR_LEVEL = 0.02  # The chance that noise has a pair close enough to start an axis.
_ROW_SDS = 2.0  # Rows are shrunk to this many sampling SDs above the mean square of all.
_MAX_ROUNDS = 6  # Of fitting and testing. The set usually settles in two or three.
_RIDGE = 1e-9  # Keeps an axis that is one variable alone from making a singular system.
_TINY = 1e-300


class Signal(NamedTuple):
    """What stands above the noise."""

    axes: Array  # (J, K), on the variables that pass. K may be 0.
    p_values: Array
    passed: Array


def _edge(variances: Array, others: float, margin: float = _EDGE_MARGIN) -> float:
    """How far the largest eigenvalue of noise's Gram matrix reaches: the Marchenko–Pastur edge.

    One side of the noise has these variances v, and the other has ``others`` = m equal ones.
    The edge is the least ``m/c + Σ v/(1 − c·v)`` over c. With n variances of 1, it is (√n + √m)².
    """
    sampled = np.sort(variances)[:: -math.ceil(len(variances) / _EDGE_VARIANCES)]
    c, copies = _EDGE_GRID / sampled[0], len(variances) / len(sampled)
    terms = sampled / (1.0 - c[:, None] * sampled)
    edges = others / c + copies * terms.sum(1)
    best = edges.argmin()
    spread = (others / c[best] ** 3 + copies * (terms[best] ** 3).sum()) ** (1.0 / 3.0)
    return float(edges[best] + margin * spread)


def _quadratic(inverse: Array, vectors: Array) -> Array:
    """``vᵀ·inverse·v`` for each row v."""
    return np.asarray(np.einsum("jk,jk->j", vectors @ inverse, vectors))


class NoiseTest:
    """Tests of one set of normal scores."""

    def __init__(self, scores: NormalScores) -> None:
        cells, self.scores, self.size = scores.cells, scores, scores.cells.shape[1]
        self.variances = np.einsum("ij,ij->j", cells, cells) / max(scores.freedom, 1)
        # A wild row has an extreme rank in every variable, and would make an axis of its own.
        rows = np.einsum("ij,ij->i", cells, cells)
        most = rows.mean() * (1.0 + _ROW_SDS * math.sqrt(2.0 / self.size))
        self.tamed = cells * np.sqrt(np.minimum(most / np.maximum(rows, _TINY), 1.0))[:, None]
        squares, sizes = np.square(self.tamed), np.bincount(scores.table_of_row)
        self.sums_of_squares = scores.weights @ squares
        self.table_variances = scores.by_table(squares) / np.maximum(sizes - 1, 1)[:, None]
        self.inflation = scores.inflation(self.tamed)
        self._last = np.empty(0), np.empty(0)
        # 1 for the full data and about 2 for a bootstrap, whose weights halve the effective rows.
        self.unevenness = float(
            np.clip(scores.weights @ scores.weights / scores.weights.sum(), 1, 2)
        )

    def _eased(self, level: float) -> float:
        """The level that asks the same correlation of a resample as of the full data.

        Otherwise a stable variable would need twice the evidence of a selected one.
        """
        return float(level ** (1.0 / self.unevenness))

    def _passing(self, p_values: Array, false_discovery: float | None) -> Array:
        """By Bonferroni's rule, or by Benjamini and Hochberg's at this rate."""
        if false_discovery is None:
            # Easing never lets a resample expect more than one false variable.
            most = LEVEL ** (2.0 - self.unevenness) / self.size
            return p_values < min(self._eased(LEVEL / self.size), most)
        return p_values <= cutoff_for(p_values, self._eased(false_discovery))

    def _tail(self, squared: Array, count: int, freedom: Array) -> Array:
        """The chance that noise has this R² on ``count`` scores, with these effective rows."""
        from scipy.special import betainc

        # Ranks of a few rows can agree exactly by chance, so one row's worth of doubt is kept.
        rows = max(self.scores.weights.sum() - self.scores.n_tables, 0.0)
        unexplained = 1.0 - np.minimum(squared, 1.0) * rows / (rows + 1.0)
        rest = np.maximum(freedom - count, _RIDGE)
        tail = betainc(rest / 2.0, count / 2.0, np.minimum(unexplained, 1.0))
        return np.where(freedom > count, tail, 1.0)

    def _noise_edge(self, among: Array) -> float:
        """For the Gram matrix of these variables."""
        scores, variances, inflation = self.scores, self.variances[among], self.inflation[among]
        if scores.individuals is None:
            return _edge(variances, scores.freedom)
        # Noise with a memory has more variance between individuals, and less within them.
        visits = np.bincount(scores.individuals)
        memory = scores.memory(inflation.mean())
        within = np.full(max(scores.freedom - len(visits), 0), 1.0 - memory)
        edge = _edge(np.append(1.0 + memory * (visits - 1), within), len(variances))
        # The variables' own sizes raise it, as they would for one table of the individuals.
        uneven = _edge(variances * inflation / inflation.mean(), len(visits), 0.0)
        return edge * uneven / _edge(np.ones(len(variances)), len(visits), 0.0)

    def _dense_axes(self, among: Array, count: int, gated: bool) -> Array:
        """These variables' leading axes that pass the edge of noise, or if ungated its mean."""
        root = self.tamed if among.all() else self.tamed[:, among]
        if among.sum() < 2 or not root.any():
            return np.zeros((self.size, 0))
        values, vectors = leading_axes(root, min(count, *root.shape))
        mean = self.variances[among].mean() * self.scores.freedom
        vectors = vectors[:, values > (self._noise_edge(among) if gated else mean)]
        axes = np.zeros((self.size, vectors.shape[1]))
        axes[among] = vectors
        return axes

    def p_values(self, axes: Array) -> Array:
        """`_regress`, which the last round of a search has mostly done already."""
        if not np.array_equal(axes, self._last[0]):
            self._last = axes, self._regress(axes)
        return self._last[1]

    def _regress(self, axes: Array) -> Array:
        """Each variable's regression on the scores that the other variables make."""
        scores, count = self.scores, axes.shape[1]
        weights, used = scores.weights[:, None], np.flatnonzero(axes.any(1))
        own, loadings = scores.centred(self.tamed[:, used], scores.weights), axes[used]
        factors = own @ loadings
        weighted = weights * factors
        gram, spread = weighted.T @ factors, weighted.T @ weighted
        ridge = _RIDGE * gram.trace() * np.eye(count) + _TINY
        inverse, inverse_spread = np.linalg.inv([gram + ridge, spread + ridge])
        products = self.tamed.T @ weighted

        # Take each variable's own term out of the scores, and so out of their Gram matrix.
        weighted_own = weights * own
        own_terms = loadings * np.einsum("ij,ij->j", weighted_own, own)[:, None]
        half = products[used] - 0.5 * own_terms
        products[used] -= own_terms
        cross = loadings[:, :, None] * half[:, None, :]
        grams = gram + ridge - cross - cross.swapaxes(1, 2)
        explained = _quadratic(inverse, products)
        per_weight = _quadratic(inverse_spread, products) / np.maximum(explained, _TINY)
        slopes = np.linalg.solve(grams, products[used, :, None])[..., 0]
        explained[used] = np.einsum("jk,jk->j", slopes, products[used])

        # The effective rows: fewer under unequal weights, and where a variable's variance lies
        # in the tables that the scores' does.
        by_table = scores.by_table(_quadratic(inverse_spread, weighted)) / count
        variances = np.maximum(by_table @ self.table_variances, _TINY)
        freedom = per_weight * self.sums_of_squares / variances
        if scores.individuals is not None:  # It takes memory in both for a product to have any.
            together = sums_by(scores.individuals, weighted)
            most = np.linalg.eigvals(inverse_spread @ together.T @ together)
            freedom /= np.minimum(self.inflation, max(most.real.max(), 1.0))
        squared = explained / np.maximum(self.sums_of_squares, _TINY)
        return self._tail(squared, count, np.minimum(freedom, scores.freedom))

    def p_values_by_halves(self, half: Array) -> Array:
        """For want of any real axis, each half's regression on the other's leading score."""
        p_values = np.ones(self.size)
        for fitted in (half, ~half):
            if fitted.any() and (root := self.tamed[:, fitted]).any():
                axis = np.zeros((self.size, 1))
                axis[fitted] = leading_axes(root, 1)[1]
                p_values[~fitted] = self.p_values(axis)[~fitted]
        return p_values

    def _settle(
        self, axes: Array, count: int, among: Array, rate: float | None, gated: bool
    ) -> Array:
        """Test these variables, and fit the axes again to those that pass, until they stay."""
        for _ in range(_MAX_ROUNDS):
            checkpoint()
            if not axes.size:
                break
            passed = self._passing(self.p_values(axes), rate) & among
            if np.array_equal(passed, axes.any(1)):
                break
            axes = self._dense_axes(passed, count, gated)
        return axes

    def _axis_from_a_pair(self, among: Array, rate: float | None) -> Array:
        """One axis, grown from two of these variables that are too close for chance; or none."""
        members = np.flatnonzero(among)
        if len(members) < 2:
            return np.zeros((self.size, 0))
        # Ties leave a variance under 1. That is kept, as `normal_scores` explains.
        rows = len(self.tamed)
        lengths = np.sqrt(np.maximum(self.variances[members] * self.scores.freedom, rows))
        first, second, entries = strongest_pairs(self.tamed[:, members] / lengths)
        first, second = members[first], members[second]
        inflation = np.minimum(self.inflation[first], self.inflation[second])
        tails = self._tail(np.square(entries), 1, self.scores.freedom / inflation)
        best = tails.argmin()
        if tails[best] * math.comb(len(members), 2) >= self._eased(_PAIR_LEVEL):
            return np.zeros((self.size, 0))
        axis = np.zeros((self.size, 1))
        axis[[first[best], second[best]], 0] = np.array([1.0, np.sign(entries[best])]) / 2.0**0.5
        return self._settle(axis, 1, among, rate, gated=False)

    def signal(self, count: int, false_discovery: float | None, known: bool = False) -> Signal:
        """Up to ``count`` axes: the dense ones that pass, and then small groups of the rest.

        In a resample so many axes are ``known`` to exist, though its fewer rows may not show it.
        """
        varying = self.variances > 0.0
        axes = self._dense_axes(varying, count, gated=True)
        axes = self._settle(axes, count, varying, false_discovery, gated=True)
        while axes.shape[1] < count:
            axis = self._axis_from_a_pair(varying & ~axes.any(1), false_discovery)
            if not axis.size:
                break
            axes = np.hstack([axes, axis])
        if known and axes.shape[1] < count:
            dense = self._dense_axes(varying, count, gated=False)
            dense = self._settle(dense, count, varying, false_discovery, gated=False)
            axes = dense if dense.shape[1] > axes.shape[1] else axes
        p_values = self.p_values(axes) if axes.size else np.ones(self.size)
        passed = self._passing(p_values, false_discovery)
        axes = axes * passed[:, None]
        return Signal(axes[:, axes.any(0)], p_values, passed)
