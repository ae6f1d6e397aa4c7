"""The arrays that a compiled fit works in, and the plan of its contractions."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._data.arrays import sum_of_squares
from .._data.checks import Array
from .._data.observed import Observed, take_rows
from .._data.pending import Cells, Where, as_double, is_large
from .._kernels.projection import MODE, NO_ANCHOR, Workspace
from .._kernels.subspaces import finish
from .ranks import Ranks
from .tensors import cut_rows, expand, expand_slab, project_on, residual_blocks, tensor_of

Factors = Sequence[Array | None]  # None leaves a mode unreduced.

_LARGE_CELLS = 1 << 21
_HEAVY_CELLS = 1 << 25  # A partial product of 256 MB.
_CANCELLATION = 1e-5  # Below this share of the total, a difference of sums has too few digits.
_SMALL_CORE = 0.01  # Of the data's size.
_TAME = 10.0  # Terms up to this many times the total cost their sum one digit more.


class Solution(NamedTuple):
    """A fitted model: its core, multiplied by a factor along each mode."""

    factors: Factors
    core: Array  # A vector is the diagonal of a core.
    sse: float  # Weighted.
    converged: bool
    n_iter: int
    extras: Any = None  # The model's own, for its result.

    def cells(self, parallel: bool = False) -> Array:
        return expand(self.core, self.factors, parallel)

    def take(self, rows: Sequence[Array | None]) -> "Solution":
        """The model of a block of these rows of each mode."""
        unreduced = [r if f is None else None for f, r in zip(self.factors, rows, strict=True)]
        return self._replace(
            factors=cut_rows(self.factors, rows), core=take_rows(self.core, unreduced)
        )


@dataclass(frozen=True)
class Residuals:
    """Complete cells less a model of them, worked out only for the slab that is asked for."""

    cells: Cells
    solution: Solution

    @property
    def shape(self) -> tuple[int, ...]:
        return self.cells.shape

    def __getitem__(self, where: Where) -> Array:
        model = expand_slab(self.solution.core, self.solution.factors, where)
        return np.subtract(self.cells[where], model, out=model)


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
        cells = math.prod(shape)  # If the product is heavy, memory decides.
        heavy = (cells > _LARGE_CELLS and shrink > 0.1) or cells * shrink > _HEAVY_CELLS
        padded = -(-rank // 4) * 4 if anchor == len(shape) - 1 else max(rank, 4)
        return 1e6 * shrink if heavy else (padded + shrink * uses * 12.0) / max(uses, 1)

    return min((m for m, rank in enumerate(ranks) if rank and m != mode), key=cost, default=-1)


@functools.lru_cache(maxsize=1024)
def plan_for(shape: tuple[int, ...], ranks: Ranks, flipped: bool) -> Plan:
    """Plan a fit. Fortran order is ``flipped`` storage, swept in the caller's order."""
    count = len(shape)
    stored = [count - 1 - m if flipped else m for m in range(count)]
    anchors = [_anchor_for(m, shape, ranks) if ranks[m] else -1 for m in range(count)]
    cheapest = sorted(range(count), key=lambda m: ranks[m] / shape[m] if ranks[m] else math.inf)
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


def residual_ss(data: Observed, core: Array, factors: Factors, by_difference: float = 0.0) -> float:
    """The SSE, from the residuals themselves unless a difference of sums has kept its digits."""
    if by_difference >= _CANCELLATION * data.total:
        return by_difference
    blocks = residual_blocks(data.cells, core, factors)
    if data.weights is None and data.row_weights is None:
        return math.fsum(sum_of_squares(block) for _, block in blocks)
    weights = np.broadcast_to(data.all_weights, data.cells.shape)
    return math.fsum(np.vdot(block * weights[where], block) for where, block in blocks)


def model_sse(data: Observed, solution: Solution, parallel: bool = False) -> float:
    """The SSE of any model. For large, unweighted data, it tries ``‖X‖² − 2⟨X, M⟩ + ‖M‖²``."""
    core, factors, difference = solution.core, solution.factors, 0.0
    small_core = math.prod(f.shape[1] / len(f) for f in factors if f is not None) < _SMALL_CORE
    if data.weights is None and data.row_weights is None and small_core and is_large(data.cells):
        full = expand(core, [None] * len(factors))
        own = expand(core, [None if factor is None else factor.T @ factor for factor in factors])
        terms = full * (own - 2.0 * project_on(data.cells, factors, parallel))
        # Oblique components can cancel one another, and take digits with them.
        if np.abs(terms).sum() <= _TAME * data.total:
            difference = data.total + float(terms.sum())
    return residual_ss(data, core, factors, difference)


class Fitter:
    """Holds the state of a fit between calls to its kernels. One thread uses it at a time.

    A rank of 0 leaves a mode unreduced.
    """

    def __init__(self, cells: Cells, ranks: Ranks, parallel: bool = False) -> None:
        if len(ranks) - ranks.count(0) == 1:  # No contraction reads the cells, so a copy must.
            cells = as_double(cells)
        self.cells, self.ranks, self.parallel = cells, ranks, parallel
        self.flipped = not cells.flags.c_contiguous
        self.plan = plan = plan_for(cells.shape, ranks, self.flipped)
        self.x = tensor_of(cells, parallel)
        self.work = Workspace(
            plan.modes, np.empty(plan.n_loadings), np.empty(plan.n_partial), np.array([NO_ANCHOR])
        )

    def split(self, loadings: Array) -> list[Array | None]:
        """Each mode's matrix, as a view of a vector that holds them end to end."""
        return [s and loadings[s[0] : s[1]].reshape(-1, s[2]) for s in self.plan.slots]  # type: ignore[misc]

    def set_factors(self, loadings: Array) -> None:
        self.work.factors[:], self.work.held[0] = loadings, NO_ANCHOR

    def principal_axes(self) -> tuple[list[Array | None], Array, float]:
        """Turn the orthonormal factors. Return them, the core and its sum of squares."""
        core, energy = finish(self.x, self.work)
        core = core.reshape(self.plan.core_shape, order="F" if self.flipped else "C")
        return self.split(self.work.factors.copy()), core, energy
