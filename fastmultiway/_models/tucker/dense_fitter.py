"""Driving the dense kernels from one start."""

from typing import NamedTuple, cast

import numpy as np

from ..._algebra.tensors import contracted
from ..._data.checks import NOTHING, Array
from ..._data.labels import Labels
from ..._data.observed import Observed
from ..._kernels.starts import complete_start, sketch_start
from ..._kernels.subspaces import PROGRESS, advance
from ..._runtime.tasks import slices
from .ranks import Ranks
from .workspace import Factors, Fitter, Solution, gap_share

ROUGH = 1e-7  # The tolerance at which starts are compared.
_COSTLY_CELLS = 1 << 19
_TRIAL_SWEEPS, _SHORTCUTS, _INNER_SWEEPS = 4, 4, 100


class Effort(NamedTuple):
    n_starts: int | None  # None adds starts while they disagree.
    tol: float
    max_iter: int
    seed: int


class Attempt(NamedTuple):
    """Where one start ended."""

    loss: float
    sse: float
    loadings: Array
    imputed: Array
    n_iter: int


class DenseFitter(Fitter):
    def __init__(self, data: Observed, ranks: Ranks, parallel: bool = False) -> None:
        super().__init__(data, ranks, parallel)
        self.previous = np.empty(self.plan.n_loadings)
        self.record = np.zeros(1, PROGRESS)
        self.progress = self.record[0]

    @property
    def n_sweeps(self) -> int:
        """Of the last run."""
        return int(self.progress["sweeps"])

    def sketch(self, seed: int) -> None:
        sketch_start(self.x, self.work, seed)

    def start_from(self, factors: Factors, seed: int) -> None:
        """Use the leading columns of these factors, and random ones where they have too few."""
        kept = np.zeros(len(self.ranks), np.int64)
        for mode, own in enumerate(
            self.split(self.work.factors)[: len(factors)] if factors else ()
        ):
            if own is not None and (given := factors[mode]) is not None:
                kept[mode] = count = min(given.shape[1], own.shape[1])
                own[:, :count] = given[:, :count]
        complete_start(self.work, kept[::-1].copy() if self.flipped else kept, seed)

    def run(self, tol: float, max_iter: int, known: Attempt | None = None) -> bool:
        total, progress = self.data.total, self.progress
        floor, goal = (known.sse * (1.0 - ROUGH), known.loadings) if known else (0.0, NOTHING)
        self.record[0] = total, tol, floor, total, 0.0, 0.0, 0, 0, 0, 0, self.sse_guess
        arguments = self.x, self.work, self.previous, self.gaps, goal, progress
        for sweeps in slices(max_iter, self.plan.sweep_cost):
            if advance(*arguments, len(sweeps)):
                return True
        return False

    def attempt(self, effort: Effort, known: Attempt | None = None) -> Attempt:
        """Run the present start to the rough tolerance, or until it joins a known one."""
        self.run(max(effort.tol, ROUGH), effort.max_iter, known)
        total, _, _, sse, fitted_gaps, _, sweeps, _, _, joined, _ = self.progress.item()
        if known and joined:
            return Attempt(*known[:-1], sweeps)
        loss = sse + (1.0 - gap_share(sse, total)) * fitted_gaps if fitted_gaps else sse
        return Attempt(loss, sse, self.work.factors.copy(), self.targets.copy(), sweeps)

    def as_attempt(self, solution: Solution) -> Attempt | None:
        """A finished fit for others to join, if it has these ranks."""
        if solution.core.shape != self.plan.core_shape:
            return None
        loadings = np.concatenate([f.ravel() for f in solution.factors if f is not None])
        return Attempt(solution.sse, solution.sse, loadings, NOTHING, 0)

    def solve(self, effort: Effort, begun: Attempt | None = None) -> Solution:
        """Run the present start, or an earlier attempt, to the end."""
        done = 0
        if begun is not None:
            self.work.factors[:], done, self.sse_guess = begun.loadings, begun.n_iter, begun.sse
            self.fill_gaps(begun.imputed)
        converged = False
        if (
            self.cells.size >= _COSTLY_CELLS
            and effort.max_iter - done > 50
            and not self.targets.size
        ):
            converged, more = self._take_shortcuts(effort)
            done += more
        if not converged:
            converged = self.run(effort.tol, effort.max_iter - done)
            done += self.n_sweeps
        total, _, _, sse, *_ = self.progress.item()
        return Solution(*self.measure(gap_share(sse, total)), converged, done)

    def _take_shortcuts(self, effort: Effort) -> tuple[bool, int]:
        """Return whether the fit has converged, and the sweeps over the whole tensor so far.

        Slow progress often involves only some modes. With a settled mode contracted away, the
        others converge on a tensor many times smaller.
        """
        converged, done = self.run(effort.tol, _TRIAL_SWEEPS), self.n_sweeps
        for _ in range(0 if converged else _SHORTCUTS):
            before = self.work.factors.copy()
            converged, done = self.run(effort.tol, 2), done + self.n_sweeps
            if converged or (held := self._settled_mode(before)) is None:
                break
            self._converge_without(held, effort)
        return converged, done

    def _settled_mode(self, before: Array) -> int | None:
        """A mode that has all but stopped moving, and whose product fits in the workspace."""
        pairs = enumerate(zip(self.split(before), self.split(self.work.factors), strict=True))
        moves = {
            mode: new.shape[1] - np.square(contracted(old, new, 0)).sum()
            for mode, (old, new) in pairs
            if old is not None and new is not None
        }
        room = min(self.plan.n_partial / self.cells.size, 0.2)
        small = [mode for mode in moves if self.ranks[mode] <= room * self.cells.shape[mode] + 1e-9]
        mode = min(small, key=moves.__getitem__, default=None)
        settled = mode is not None and moves[mode] < 0.3 * max(moves.values())
        return mode if settled and len(moves) > 2 else None

    def _converge_without(self, held: int, effort: Effort) -> None:
        factors = self.split(self.work.factors)
        basis = cast(Array, factors[held])
        cells = contracted(self.cells, basis, held, bool(self.x.team), self.work.partial)
        ranks = (*self.ranks[:held], 0, *self.ranks[held + 1 :])
        data = Observed(cells, self.data.total, Labels(cells.shape))
        inner = DenseFitter(data, ranks, bool(self.x.team))
        inner.start_from(factors, effort.seed)
        inner.run(effort.tol, _INNER_SWEEPS)
        for own, found in zip(factors, inner.split(inner.work.factors), strict=True):
            if own is not None and found is not None:
                own[:] = found
        self.work.partial[-1] = -1.0
