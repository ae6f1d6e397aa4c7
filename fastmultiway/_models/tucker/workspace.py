"""The arrays that a compiled fit works in, and the plan of its contractions."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._algebra.tensors import expand, residual_blocks, tensor_of
from ..._compiler.decorators import address_of
from ..._data.checks import Array
from ..._data.observed import Observed
from ..._kernels.gaps import SHRINKAGE, Gaps, fill_in_parallel, impute
from ..._kernels.projection import MODE, Workspace
from ..._kernels.subspaces import finish
from .ranks import Ranks

Factors = Sequence[Array | None]  # None leaves a mode unreduced.

_LARGE_CELLS = 1 << 21
_CANCELLATION = 1e-5
_COMPLETE = Gaps(np.empty(0, np.int64), np.empty(0), 0.0, 0)


class Solution(NamedTuple):
    factors: Factors
    core: Array
    sse: float
    converged: bool
    n_iter: int


def gap_share(sse: float, total: float) -> float:
    """The share of the model that fills a gap."""
    return 1.0 - SHRINKAGE * min(1.0, max(0.0, sse / total))


def imputed_by(solution: Solution, data: Observed) -> Array:
    if not data.gaps.size:
        return np.empty(0)
    model = expand(solution.core, solution.factors).ravel()
    return gap_share(solution.sse, data.total) * model[data.gaps]


class Plan(NamedTuple):
    modes: Array
    slots: tuple[tuple[int, int, int] | None, ...]  # Each factor's start, end and rank.
    n_loadings: int
    n_partial: int
    core_shape: tuple[int, ...]
    sweep_cost: float


def _anchor_for(mode: int, shape: Sequence[int], ranks: Ranks) -> int:
    """The first product for this mode's update: cheap, small, and of use for long."""

    def cost(anchor: int) -> float:
        shrink, rank = ranks[anchor] / shape[anchor], ranks[anchor]
        uses = sum(1 for k in range((anchor - mode) % len(shape)) if ranks[(mode + k) % len(shape)])
        heavy = math.prod(shape) > _LARGE_CELLS and shrink > 0.1  # Then memory decides.
        padded = -(-rank // 4) * 4 if anchor == len(shape) - 1 else max(rank, 4)
        return 1e6 * shrink if heavy else (padded + shrink * uses * 12.0) / max(uses, 1)

    return min((m for m, rank in enumerate(ranks) if rank and m != mode), key=cost, default=-1)


@functools.lru_cache(maxsize=1024)
def plan_for(shape: tuple[int, ...], ranks: Ranks, flipped: bool) -> Plan:
    """Plan a fit. Fortran order is ``flipped`` storage, swept in the caller's order."""
    count = len(shape)
    stored = [count - 1 - m if flipped else m for m in range(count)]
    anchors = [_anchor_for(m, shape, ranks) if ranks[m] else -1 for m in range(count)]
    cheapest = sorted(range(count), key=lambda m: ranks[m] / shape[m] if ranks[m] else 2.0)
    modes, slots, at = np.zeros(count, MODE), [], 0
    for m, (size, rank) in enumerate(zip(shape, ranks, strict=True)):
        modes[stored[m]] = size, rank, at, stored[anchors[m]] if anchors[m] >= 0 else -1, 0, 0
        slots.append((at, at + size * rank, rank) if rank else None)
        at += size * rank
    modes["visit"], modes["cheapest"] = stored, [stored[m] for m in cheapest]
    cells = math.prod(shape)
    partial = max(cells // shape[m] * ranks[m] for m in {*anchors, cheapest[0]} - {-1})
    core_shape = tuple(rank or size for rank, size in zip(ranks, shape, strict=True))
    return Plan(modes, tuple(slots), at, partial, core_shape, 4.0 * cells * (max(ranks) + 4) + 3e4)


def residual_ss(data: Observed, core: Array, factors: Factors, by_difference: float) -> float:
    """The SSE, from the residuals themselves if the difference of sums has lost its digits."""
    if by_difference >= _CANCELLATION * data.total:
        return by_difference
    blocks = residual_blocks(data.with_nan() if data.gaps.size else data.values, core, factors)
    add = np.nansum if data.gaps.size else np.sum
    return math.fsum(add(np.square(block, out=block)) for _, block in blocks)


class Fitter:
    """Holds the state of a fit between calls to its kernels. One thread uses it at a time."""

    def __init__(self, data: Observed, ranks: Ranks, parallel: bool = False) -> None:
        self.data, self.ranks = data, ranks
        self.cells = data.values.copy() if data.gaps.size and not data.expendable else data.values
        self.flipped = not self.cells.flags.c_contiguous
        self.plan = plan = plan_for(self.cells.shape, ranks, self.flipped)
        self.x = tensor_of(self.cells, parallel)
        self.work = Workspace(plan.modes, np.empty(plan.n_loadings), np.empty(plan.n_partial + 1))
        self.sse_guess = 0.0  # Sets the shrinkage of the first imputation.
        self.gaps = _COMPLETE
        if data.gaps.size:  # Dask hands its workers read-only arrays.
            places = np.require(data.gaps, None, "W")
            team = address_of(fill_in_parallel) if parallel else 0
            self.gaps = Gaps(places, np.zeros(places.size), data.peak, team)
        self.targets = self.gaps.targets

    def split(self, loadings: Array) -> list[Array | None]:
        """Each mode's matrix, as a view of a vector that holds them end to end."""
        return [s and loadings[s[0] : s[1]].reshape(-1, s[2]) for s in self.plan.slots]  # type: ignore[misc]

    def fill_gaps(self, imputed: Array) -> None:
        if imputed.size:
            self.targets[:] = self.cells.reshape(-1)[self.data.gaps] = imputed
        self.work.partial[-1] = -1.0

    def impute_from(self, solution: Solution) -> None:
        self.fill_gaps(imputed_by(solution, self.data))
        self.sse_guess = solution.sse

    def measure(self, keep: float) -> tuple[list[Array | None], Array, float]:
        """Turn the orthonormal factors to principal axes. Return them, the core and the SSE."""
        data, work = self.data, self.work
        flat_core, energy = finish(self.x, work)
        core = flat_core.reshape(self.plan.core_shape, order="F" if self.flipped else "C")
        sse, factors = data.total - energy, self.split(work.factors.copy())
        if data.gaps.size:
            sse -= impute(self.x, work, work.factors, self.gaps, keep, 0.0)[1]
        return factors, core, residual_ss(data, core, factors, sse)
