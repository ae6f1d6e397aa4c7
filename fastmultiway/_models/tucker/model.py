"""The Tucker model, as the shared estimators see it."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ..._algebra.ranks import Ranks, count_parameters, make_feasible, read_ranks
from ..._algebra.subspaces import Effort
from ..._algebra.tensors import contracted, row_squares, rows_along
from ..._algebra.workspace import Solution
from ..._data.checks import Array
from ..._data.labels import Labels
from ..._data.observed import NO_WEIGHT, Observed
from ..._kernels.linalg import column_signs, eigh
from ..._model.protocol import Batch, Fitted, Model, ModePenalty, SparseSolution, Start
from ..._model.scores import GapRule
from .resamples import UNDRAWN, fit_batch
from .search import best_fit
from .sparse_fitter import SparseFitter
from .weighted_fitter import WeightedFitter, row_prior

# A component is noise if it gains less than this times the largest eigenvalue that noise has in its
# mode. The margin is for noise components of different modes, which help each other.
_NOISE_MARGIN = 1.3
_EXACT = 1e-17  # Of the total. Noise variance is taken to be at least this, for rounding error.


def scaled_rows(solution: Solution, mode: int, scales: Array) -> Solution:
    """The model with each row of a mode multiplied by its scale."""
    factors, core = list(solution.factors), solution.core
    if (factor := factors[mode]) is None:
        core = core * scales.reshape(-1, *[1] * (core.ndim - 1 - mode))
    else:
        factors[mode] = factor * scales[:, None]
    return solution._replace(factors=factors, core=core)


def principal_axes(solution: Solution, modes: Sequence[int]) -> Solution:
    """Make these factors orthonormal, with orthogonal and ordered slices of the core."""
    factors: list[Any] = list(solution.factors)
    core = solution.core
    for mode in modes:
        given = factors[mode]
        factors[mode], triangle = np.linalg.qr(given)
        factors[mode] *= given.any(1, keepdims=True)
        core = contracted(core, triangle.T, mode)
    for mode in modes:
        rows = rows_along(core, mode)
        turn = eigh(rows @ rows.T)[1]
        turn *= column_signs(contracted(factors[mode], turn, 1))
        factors[mode], core = contracted(factors[mode], turn, 1), contracted(core, turn, mode)
    return solution._replace(factors=factors, core=core)


def with_sample_signs(solution: Solution, samples: int) -> Solution:
    """Give each of the samples' components the sign that makes its largest core cell positive."""
    if solution.factors[samples] is None or not solution.core.size:
        return solution
    signs = column_signs(np.array(rows_along(solution.core, samples).T, order="C"))
    factors: list[Any] = list(solution.factors)
    spread = signs.reshape(-1, *[1] * (solution.core.ndim - 1 - samples))
    factors[samples] = factors[samples] * signs + 0.0
    return solution._replace(factors=factors, core=solution.core * spread)


@dataclass(frozen=True)
class Tucker(Model):
    """A full core, and a factor for each reduced mode."""

    @classmethod
    def read(cls, ranks: Any, labels: Labels) -> Self:
        ranks = read_ranks(ranks, labels)
        return cls(ranks, tuple([m for m, size in enumerate(labels.shape) if ranks[m] == size]))

    @property
    def kernel_ranks(self) -> Ranks:
        """With 0 for an unreduced mode."""
        return tuple([0 if m in self.unreduced else rank for m, rank in enumerate(self.ranks)])

    def n_parameters(self, shape: Sequence[int]) -> float:
        return count_parameters(self.ranks, shape)

    def fit(
        self, data: Observed, effort: Effort, start: Start = None, parallel: bool = False
    ) -> Solution:
        if data.row_weights is None:
            return best_fit(data, self.kernel_ranks, effort, start, parallel)
        # Weights on whole rows are an ordinary fit to the rows times their roots.
        mode, roots = data.row_weights.mode, np.sqrt(data.row_weights.values)
        if isinstance(start, Solution):
            start = scaled_rows(start, mode, roots)
        solution = best_fit(data.unweighted_rows(), self.kernel_ranks, effort, start, parallel)
        if data.row_weights.values.min() <= NO_WEIGHT:
            for m, factor in enumerate(solution.factors):
                if factor is not None:
                    factor *= row_squares(solution.core, m) > UNDRAWN * data.total
        return scaled_rows(solution, mode, 1.0 / roots)

    def fit_sparse(
        self,
        data: Observed,
        dense: Solution,
        penalties: Sequence[ModePenalty | None],
        refit: bool,
        effort: Effort,
        whole: bool = True,
        parallel: bool = False,
    ) -> SparseSolution:
        given = data.row_weights
        if given is None or given.mode not in self.unreduced:
            fitter = SparseFitter(data, self.kernel_ranks, penalties, parallel)
            return fitter.fit(dense, refit, effort, whole)
        # With no factor to carry them, the weights go into the data.
        plain, roots = data.unweighted_rows(), np.sqrt(given.spread(data.cells.ndim))
        dense = dense._replace(core=dense.core * roots)
        found = self.fit_sparse(plain, dense, penalties, refit, effort, whole, parallel)
        return found._replace(
            solution=found.solution._replace(core=found.solution.core / roots),
            scorers=tuple(scorer and scorer.scaled(1.0 / roots) for scorer in found.scorers),
        )

    def fit_batch(self, batch: Batch) -> Fitted | None:
        plain = not (self.smooth() or self.nonnegative() or batch.weights.mode in self.unreduced)
        return fit_batch(batch, self.kernel_ranks) if plain else None

    def within(self, shape: Sequence[int], penalised: Sequence[bool]) -> Self:
        unreduced = tuple(m for m in self.unreduced if not penalised[m])
        ranks = [
            size if m in self.unreduced else min(self.ranks[m], size)
            for m, size in enumerate(shape)
        ]
        feasible = make_feasible(ranks)
        return dataclasses.replace(
            self,
            ranks=tuple(ranks[m] if m in unreduced else r for m, r in enumerate(feasible)),
            unreduced=unreduced,
        )

    def without_noise(self, data: Observed, dense: Solution) -> Self:
        freedom = self.freedom(data)
        variance = max(dense.sse / freedom if freedom >= 1.0 else 0.0, _EXACT * data.total)
        # In principal-axes form, the leading block of the core is close to the smaller model.
        gains, charges = np.square(dense.core), 0.0
        shape = self.largest_ranks(data.labels.shape)
        for mode, (size, rank) in enumerate(zip(shape, self.ranks, strict=True)):
            if mode in self.unreduced:
                gains = gains.sum(mode, keepdims=True)
                continue
            sides = np.array([[size], [dense.core.size // rank]]) - np.arange(rank)
            edges = np.square(np.sqrt(np.maximum(sides, 1)).sum(0))
            charges = charges + np.cumsum(edges).reshape(-1, *[1] * (gains.ndim - 1 - mode))
            gains = np.cumsum(gains, mode)
        worth = (gains - gains.max() - _NOISE_MARGIN * variance * charges).ravel()
        ranks = np.indices(gains.shape).reshape(gains.ndim, -1).T + 1
        ranks[:, self.unreduced] = [self.ranks[m] for m in self.unreduced]
        feasible = np.square(np.delete(ranks, self.unreduced, 1)).max(1) <= ranks.prod(1)
        return self.with_ranks(
            tuple(ranks[np.argmax(np.where(feasible, worth, -math.inf))].tolist())
        )

    def canonical(
        self, solution: Solution, data: Observed, oblique: Sequence[int] = ()
    ) -> Solution:
        if data.row_weights is not None:  # The fit's bases are orthonormal under the weights.
            modes = [
                m for m, f in enumerate(solution.factors) if f is not None and m not in oblique
            ]
            solution = principal_axes(solution, modes)
        return with_sample_signs(solution, data.preprocessing.samples)

    def gap_rules(self, data: Observed, solution: Solution) -> tuple[GapRule | None, ...]:
        if data.n_missing and any(self.kernel_ranks):
            plain = data._replace(weights=data.all_weights, row_weights=None)
            return WeightedFitter(plain, self.kernel_ranks).gap_rules(solution)
        variance = solution.sse / max(self.freedom(data), 1.0)
        return tuple([GapRule(row_prior(size, variance)) for size in data.labels.shape])

    def result(self, solution: Solution, fields: dict[str, Any]) -> Any:
        from .fit import SparseTuckerFit, TuckerFit  # A result also names its model.

        return (SparseTuckerFit if "penalty" in fields else TuckerFit)(core=solution.core, **fields)
