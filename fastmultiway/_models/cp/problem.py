"""Cells, weights and constraints, laid out as the kernels want them."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._algebra.components import unit_columns
from ..._algebra.tensors import tensor_of
from ..._data.checks import NOTHING, Array
from ..._data.pending import Pending, plain
from ..._kernels.constraints import FIXED
from ..._kernels.rows import RowProblems
from ..._runtime.tasks import report, slices
from .kernels.contraction import Cells
from .kernels.descent import RUNNING, advance
from .kernels.equations import Problem, problems_of_mode

_NO_INDICES, _NO_SUPPORT = np.empty(0, np.int64), np.empty((0, 0))
_UNWEIGHTED = Cells(tensor_of(NOTHING, False), _NO_INDICES, 0, _NO_INDICES)
_FEW_FIBRES = 0.5  # With less than this share observed, copying them out pays for itself.
# The first damping: near an optimum; for one of many random starts; and for a start that is the
# only one, where bold first steps would more often end in a poor optimum.
WARM, COLD, CAUTIOUS = 1e-6, 1e-3, 1.0


class Run(NamedTuple):
    """Where one start ended."""

    factors: list[Array]
    objective: float
    n_iter: int
    state: int


def _sweep_order(shape: Sequence[int]) -> list[int]:
    """The longest mode comes last and the next first, since each is the other's anchor."""
    *others, second, longest = sorted(range(len(shape)), key=shape.__getitem__)
    return [second, *others, longest]


def _row_scales(weights: Array, shape: Sequence[int]) -> Array:
    """The roots of the rows' mean weights, scaled so that their products suit the cells."""
    modes = range(weights.ndim)
    means = [weights.mean(tuple(m for m in modes if m != mode)) for mode in modes]
    excess = means[0].mean() ** (1.0 - 1.0 / weights.ndim)
    return np.sqrt(np.concatenate(list(map(np.broadcast_to, means, shape))) / excess)


class Task:
    """One weighted least-squares problem, which many starts can share.

    ``values`` has zero in its gaps. With ``bases``, it is a core that they expand to the data.
    """

    def __init__(
        self,
        values: Array | Pending,
        weights: Array | None,
        total: float,
        constraints: Sequence[int],
        parallel: bool = False,
        bases: Sequence[Array | None] = (),
    ) -> None:
        shape = list(values.shape)
        for mode, basis in enumerate(bases):
            shape[mode] = shape[mode] if basis is None else len(basis)
        # Fortran order is fitted as its transpose, which needs no copy.
        self.turn = slice(None, None, 1 if values.flags.c_contiguous else -1)
        if not values.flags.c_contiguous:
            values, weights = values.T, None if weights is None else weights.T
        self.shape, shape = tuple(shape), shape[self.turn]
        self._starts = [0, *itertools.accumulate(shape)]
        self._alive: list[Array | Pending] = []  # Kernels know the cells only by their address.
        self.size, self.constraints = values.size, tuple(constraints)
        if weights is None:
            data, weighting, scales = self._cells(values, parallel), _UNWEIGHTED, NOTHING
        else:
            weights = np.ascontiguousarray(weights, np.float64)
            data = self._weighted_cells(plain(values), weights, parallel)
            weighting, scales = self._cells(weights, parallel), _row_scales(weights, shape)
        self._weight_size = 0 if weights is None else weights.size
        mean_weight = 1.0 if weights is None else float(weights.mean())
        given = [basis.ravel() for basis in bases[self.turn] if basis is not None]
        self.problem = Problem(
            data, weighting, total, np.array(self._starts), np.array(_sweep_order(values.shape)),
            np.array(constraints[self.turn]), _NO_SUPPORT,
            np.concatenate(given) if given else NOTHING, scales, 0.0, mean_weight,
        )  # fmt: skip

    def _cells(self, values: Array | Pending, parallel: bool) -> Cells:
        self._alive.append(values)
        return Cells(tensor_of(values, parallel), np.array(values.shape), 0, _NO_INDICES)

    def _weighted_cells(self, values: Array, weights: Array, parallel: bool) -> Cells:
        constant = [mode for mode, size in enumerate(weights.shape) if size == 1]
        if not constant or not 0 < np.count_nonzero(weights) <= _FEW_FIBRES * weights.size:
            return self._cells(np.ascontiguousarray(values * weights), parallel)
        along = max(constant, key=values.shape.__getitem__)
        of_fibres = np.broadcast_to(weights, values.shape)[(slice(None),) * along + (0,)]
        where = np.nonzero(of_fibres)
        fibres = np.ascontiguousarray(
            np.moveaxis(values, along, -1)[where] * of_fibres[where][:, None]
        )
        rows = np.stack(where, 1) + np.delete(self._starts[:-1], along)
        self._alive.append(fibres)
        self.size = fibres.size
        return Cells(tensor_of(fibres, parallel), np.array(values.shape), along, rows.ravel())

    def set_ridge(self, ridge: float) -> None:
        self.problem = self.problem._replace(ridge=ridge)

    def stack(self, factors: Sequence[Array]) -> Array:
        return np.ascontiguousarray(np.concatenate(factors[self.turn]))

    def split(self, stacked: Array) -> list[Array]:
        return [stacked[a:b] for a, b in itertools.pairwise(self._starts)][self.turn]

    def cost(self, rank: int) -> float:
        """Roughly the multiplications in one iteration, counting those of short loops tenfold."""
        passes = 3 * (self.size * max(rank, 8) + self._weight_size * max(rank * rank // 2, 8))
        return passes + 300.0 * rank * rank * self._starts[-1] + 2e5

    def rows(self, factors: Sequence[Array], mode: int) -> RowProblems:
        """The problems of one mode's rows, with the other factors held."""
        stored = range(len(self.shape))[self.turn][mode]
        return problems_of_mode(self.problem, self.stack(factors), stored)

    def _at_full_size(self, factors: Sequence[Array]) -> list[Array]:
        """Components as large as the data. A ridge would pull much smaller ones to zero."""
        units, problem = unit_columns(factors)[1], self.problem
        free = [not constraint & FIXED for constraint in self.constraints]
        size = (problem.total / problem.mean_weight / units[0].shape[1]) ** (0.5 / sum(free))
        return [u * size if own else f for u, f, own in zip(units, factors, free, strict=True)]

    def descend(self, factors: Sequence[Array], damping: float, tol: float, max_iter: int) -> Run:
        if self.problem.ridge and damping != WARM:
            factors = self._at_full_size(factors)
        stacked, n_iter, objective, state = self.stack(factors), 0, math.inf, RUNNING
        for steps in slices(max_iter, min(self.cost(stacked.shape[1]), 5e8)):
            objective, damping, taken, state = advance(
                self.problem, stacked, damping, tol, len(steps)
            )
            n_iter += taken
            report(taken)
            if state != RUNNING:
                break
        return Run(self.split(stacked), objective, n_iter, state)
