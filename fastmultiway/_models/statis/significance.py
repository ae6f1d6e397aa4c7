"""Which axes and which variables are more than noise. docs/methods.md gives the reasons.

Everything works on normal scores, with all rows counting alike. Callers hold BLAS to one thread.
"""

import math
from typing import NamedTuple

import numpy as np

from ..._data.checks import Array
from ..._runtime.tasks import checkpoint
from .compromise import leading_axes
from .normal_scores import NormalScores, sums_by
from .starts import strongest_pairs

LEVEL = 0.05  # The chance that any noise variable passes.
_EDGE_MARGIN = 2.0  # In Tracy–Widom units. Noise passes it once in a hundred times.
_PAIR_LEVEL = 0.02  # The chance that noise has a pair close enough to start an axis.
_ROW_SDS = 2.0  # Rows are shrunk to this many sampling SDs above the mean square of all.
_MAX_ROUNDS = 6  # Of fitting and testing. The set usually settles in two or three.
_BISECTIONS = 30
_RIDGE = 1e-9  # Keeps an axis that is one variable alone from making a singular system.
_TINY = 1e-300


class Signal(NamedTuple):
    """What stands above the noise."""

    axes: Array  # (J, K), on the variables that pass. K may be 0.
    p_values: Array
    passed: Array


def _edge(variances: Array, others: float, margin: float = _EDGE_MARGIN) -> float:
    """How far the largest eigenvalue of noise's Gram matrix reaches (El Karoui, 2007).

    One side of the noise has these variances v, and the other has ``others`` = m equal ones.
    The edge is the least ``m/c + Σ v/(1 − c·v)`` over c. With n variances of 1, it is (√n + √m)².
    """
    variances, counts = np.unique(variances, return_counts=True)
    low, high = 0.0, 1.0 / variances[-1]
    for _ in range(_BISECTIONS):
        c = (low + high) / 2.0
        terms = variances / (1.0 - c * variances)
        low, high = (c, high) if counts @ terms**2 < others / c**2 else (low, c)
    spread = (others / c**3 + counts @ terms**3) ** (1.0 / 3.0)
    return float(others / c + counts @ terms + margin * spread)


def _quadratic(matrices: Array, vectors: Array) -> Array:
    """``vᵀM⁻¹v`` for each row v, with one matrix for all or one for each."""
    if matrices.ndim == 2:
        return np.asarray(np.einsum("jk,jk->j", vectors @ np.linalg.inv(matrices), vectors))
    solved = np.linalg.solve(matrices, vectors[..., None])[..., 0]
    return np.asarray(np.einsum("jk,jk->j", solved, vectors))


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
        ordered = np.sort(p_values)
        under = ordered[
            ordered <= self._eased(false_discovery) * np.arange(1, len(ordered) + 1) / len(ordered)
        ]
        return np.asarray(p_values <= under.max(initial=-1.0))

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
        excess = (inflation.mean() - 1.0) * visits.sum() / max(visits @ (visits - 1), 1)
        memory = min(excess, 1.0)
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
        """Each variable's regression on the scores that the other variables make."""
        scores, count = self.scores, axes.shape[1]
        weights, used = scores.weights[:, None], np.flatnonzero(axes.any(1))
        own, loadings = scores.centred(self.tamed[:, used], scores.weights), axes[used]
        factors = own @ loadings
        weighted = weights * factors
        gram, spread = weighted.T @ factors, weighted.T @ weighted
        ridge = _RIDGE * gram.trace() * np.eye(count) + _TINY
        products = self.tamed.T @ weighted
        explained = _quadratic(gram + ridge, products)

        # Take each variable's own term out of the scores, and so out of their Gram matrix.
        weighted_own = weights * own
        own_terms = loadings * np.einsum("ij,ij->j", weighted_own, own)[:, None]
        half = products[used] - 0.5 * own_terms
        products[used] -= own_terms
        cross = loadings[:, :, None] * half[:, None, :]
        explained[used] = _quadratic(gram + ridge - cross - cross.swapaxes(1, 2), products[used])

        # The effective rows: fewer under unequal weights, and where a variable's variance lies
        # in the tables that the scores' does.
        by_table = scores.by_table(_quadratic(spread + ridge, weighted)) / count
        variances = np.maximum(by_table @ self.table_variances, _TINY)
        per_weight = _quadratic(spread + ridge, products) / np.maximum(
            _quadratic(gram + ridge, products), _TINY
        )
        freedom = per_weight * self.sums_of_squares / variances
        if scores.individuals is not None:  # It takes memory in both for a product to have any.
            together = sums_by(scores.individuals, weighted)
            most = np.linalg.eigvals(np.linalg.solve(spread + ridge, together.T @ together))
            freedom /= np.minimum(self.inflation, max(most.real.max(), 1.0))
        squared = explained / np.maximum(self.sums_of_squares, _TINY)
        return self._tail(squared, count, np.minimum(freedom, scores.freedom))

    def p_values_without_axes(self) -> Array:
        """Each variable's regression on the leading score of all the others, found exactly.

        With c the variable's coordinates on the eigenvectors, that score's eigenvalue μ solves
        ``Σ c²/(λ − μ) = 1``, and its squared product with the variable is ``1 / Σ c²/(λ − μ)²``.
        """
        if self.size < 2 or not self.tamed.any():
            return np.ones(self.size)
        _, singular, axes = np.linalg.svd(self.tamed, full_matrices=False)
        squares, values = np.square(singular[:, None] * axes), np.square(singular)[:, None]
        room = max(values[0, 0] - values[1, 0], _RIDGE * values[0, 0])
        low, high = np.full(self.size, _RIDGE * room), np.full(self.size, room)
        for _ in range(_BISECTIONS):
            checkpoint()
            drop = np.sqrt(low * high)  # λ₁ − μ, which spans many orders of magnitude.
            gaps = values - values[0] + drop
            beyond = (squares / gaps).sum(0) < 1.0
            low, high = np.where(beyond, low, drop), np.where(beyond, drop, high)
        # Rounding leaves the sum a little off 1, and a constant variable leaves it at 0.
        products = np.clip((squares / gaps).sum(0), 0.0, 1.0) ** 2
        products /= np.maximum((squares / gaps**2).sum(0), _TINY)
        squared = products / np.maximum(squares.sum(0), _TINY)
        return self._tail(squared, 1, self.scores.freedom / self.inflation)

    def _settle(self, axes: Array, among: Array, rate: float | None, gated: bool) -> Array:
        """Test these variables, and fit the axes again to those that pass, until they stay."""
        for _ in range(_MAX_ROUNDS):
            checkpoint()
            if not axes.size:
                break
            passed = self._passing(self.p_values(axes), rate) & among
            if np.array_equal(passed, axes.any(1)):
                break
            axes = self._dense_axes(passed, axes.shape[1], gated)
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
        return self._settle(axis, among, rate, gated=False)

    def signal(self, count: int, false_discovery: float | None, known: bool = False) -> Signal:
        """Up to ``count`` axes: the dense ones that pass, and then small groups of the rest.

        In a resample so many axes are ``known`` to exist, though its fewer rows may not show it.
        """
        varying = self.variances > 0.0
        axes = self._dense_axes(varying, count, gated=True)
        axes = self._settle(axes, varying, false_discovery, gated=True)
        while axes.shape[1] < count:
            axis = self._axis_from_a_pair(varying & ~axes.any(1), false_discovery)
            if not axis.size:
                break
            axes = np.hstack([axes, axis])
        if known and axes.shape[1] < count:
            dense = self._dense_axes(varying, count, gated=False)
            dense = self._settle(dense, varying, false_discovery, gated=False)
            axes = dense if dense.shape[1] > axes.shape[1] else axes
        p_values = self.p_values(axes) if axes.size else np.ones(self.size)
        passed = self._passing(p_values, false_discovery)
        axes = axes * passed[:, None]
        return Signal(axes[:, axes.any(0)], p_values, passed)
