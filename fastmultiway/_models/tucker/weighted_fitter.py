"""Driving the kernels for gaps and cell weights from one start."""

import functools
import math
from typing import cast

import numpy as np

from ..._algebra.ranks import Ranks, count_parameters, degrees_of_freedom
from ..._algebra.subspaces import Attempt, SubspaceFitter
from ..._algebra.tensors import contracted, project_on, row_squares, without
from ..._algebra.workspace import Factors, Solution
from ..._data.arrays import sum_of_squares
from ..._data.checks import Array
from ..._data.observed import Observed
from ..._kernels.linalg import pseudo_inverse
from ..._kernels.rows import solve_rows
from ..._model.scores import GapRule
from .kernels.curvature import NO_INNER, Weights, weigh_fibres
from .kernels.weighted import advance_weighted, finish_weighted, row_problems

# A loading of an orthonormal factor has a variance of about 1/I. Three times that precision, on the
# share of a row that is missing, stops whole missing fibres from diverging.
_PRIOR = 3.0
_EMPTY = 1e-11  # Of the largest sum of squares. A smaller component has no settled loadings.


def row_prior(n_rows: int, variance: float = 1.0) -> float:
    """The ridge on a row that is wholly missing, for noise of this variance."""
    return _PRIOR * n_rows * variance


def _live_sizes(data: Observed) -> list[int]:
    unobserved = [rows.size for rows in data.unobserved] or [0] * data.values.ndim
    return [size - absent for size, absent in zip(data.values.shape, unobserved, strict=True)]


def _fibres(shape: tuple[int, ...], ranks: Ranks) -> tuple[int, Array]:
    """The inner mode and room for its Gram matrices, which must at least halve the weights."""
    fitting = [m for m, rank in enumerate(ranks) if 0 < rank * (rank + 1) <= shape[m]]
    if not fitting:
        return NO_INNER, np.empty((0, 0))
    inner = min(fitting, key=ranks.__getitem__)
    return inner, np.empty((math.comb(ranks[inner] + 1, 2), math.prod(shape) // shape[inner]))


def _describe_weights(data: Observed, ranks: Ranks, only_gaps: bool) -> Weights:
    weights, live = cast(Array, data.weights), _live_sizes(data)
    seen, priors = weights if only_gaps else np.sign(weights), []
    ones = [np.ones((size, 1)) for size in weights.shape]
    for mode in range(weights.ndim):
        counts = project_on(seen, without(ones, mode)).ravel()
        full = math.prod(n for m, n in enumerate(live) if m != mode and weights.shape[m] > 1)
        priors.append(row_prior(live[mode]) * (1.0 - counts / full))
    sizes = [rank or size for rank, size in zip(ranks, live, strict=True)]
    freedom = degrees_of_freedom(data, functools.partial(count_parameters, sizes))
    # The rows of an unreduced mode lie in the core, which must then carry their prior.
    missing = 1.0 - data.n_observed / math.prod(live)
    core_prior = 0.0 if all(ranks) else missing * np.prod(sizes) * weights.mean() / data.total
    return Weights(
        weights.reshape(-1), np.array(weights.shape), *_fibres(weights.shape, ranks),
        np.concatenate(priors), float(core_prior), float(max(freedom, 1.0)),
    )  # fmt: skip


class WeightedFitter(SubspaceFitter):
    resolution = 1e-4  # The prior keeps the SSE from being stationary, so it has fewer digits.

    def __init__(self, data: Observed, ranks: Ranks, parallel: bool = False) -> None:
        weights = cast(Array, data.weights)
        n_seen = data.n_observed // (data.cells.size // weights.size)
        only_gaps = bool(sum_of_squares(weights) == n_seen and weights.max() <= 1.0)
        weighted = data if only_gaps else data._replace(values=data.values * weights)
        super().__init__(weighted, ranks, parallel)
        self.data, self.weights = data, _describe_weights(data, ranks, only_gaps)
        self.core = np.zeros(self.plan.core_shape)
        self.plan = self.plan._replace(sweep_cost=self.plan.sweep_cost * (max(ranks) + 4))

    def sketch(self, seed: int) -> None:
        super().sketch(seed)
        self.core[:] = 0.0

    def start_from(self, factors: Factors, seed: int) -> None:
        super().start_from(factors, seed)
        self.core[:] = 0.0

    def start_near(self, near: Solution, seed: int) -> None:
        super().start_near(near, seed)
        pairs = zip(near.factors, self.split(self.work.factors), strict=True)
        turns = [
            new if old is None else old.T if new is None else old.T @ new for old, new in pairs
        ]
        self.core[:] = project_on(near.core, turns)

    def _advance(self, known: Array, sweeps: int) -> bool:
        state = self.x, self.work, self.core.reshape(-1), self.weights, self.previous
        return advance_weighted(*state, known, self.progress, sweeps)

    def _state(self) -> Attempt:
        return super()._state()._replace(core=self.core.copy())

    def _resume(self, begun: Attempt) -> None:
        super()._resume(begun)
        self.core[:] = begun.core

    def principal_axes(self) -> tuple[list[Array | None], Array, float]:
        finish_weighted(self.work, self.core.reshape(-1))
        # With no sweep left to run, there is no SSE to go by.
        energy = self.data.total - float(self.progress["sse"] if self.n_sweeps else 0.0)
        return self.split(self.work.factors.copy()), self.core.copy(), energy

    def gap_rules(self, solution: Solution) -> tuple[GapRule | None, ...]:
        """How each mode's rows were solved. The solution must have these ranks."""
        self.set_factors(np.concatenate([f.ravel() for f in solution.factors if f is not None]))
        weigh_fibres(self.x, self.work, self.weights)
        core, variance = solution.core.flatten(), solution.sse / self.weights.freedom
        rules: list[GapRule | None] = [None] * len(self.ranks)
        for mode, factor in enumerate(solution.factors):
            if factor is not None:
                shrunk = np.empty(factor.shape)
                problems = row_problems(self.x, self.work, core, self.weights, mode, variance)
                solve_rows(problems, shrunk[:0], shrunk)
                prior = row_prior(_live_sizes(self.data)[mode], variance)
                sizes, unshrink = row_squares(solution.core, mode), np.eye(factor.shape[1])
                count = np.count_nonzero(sizes > _EMPTY * sizes.max())
                inverse = pseudo_inverse(np.ascontiguousarray(shrunk[:, :count]))
                unshrink[:count, :count] = contracted(inverse, factor[:, :count], 1)
                rules[mode] = GapRule(prior, unshrink)
        return tuple(rules)
