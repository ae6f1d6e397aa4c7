"""The least-squares subspaces of a complete tensor, from one start.

This is the Tucker model, and also how other models compress data and how rows are tested.
"""

from typing import NamedTuple, cast

import numpy as np

from .._data.checks import NOTHING, Array
from .._data.labels import Labels
from .._data.observed import Observed
from .._kernels.projection import NO_ANCHOR
from .._kernels.starts import complete_start, sketch_start
from .._kernels.subspaces import PROGRESS, advance
from .._runtime.tasks import checkpoint, report, slices
from .ranks import Ranks
from .tensors import contracted
from .workspace import Factors, Fitter, Solution, residual_ss

ROUGH = 1e-7  # The tolerance at which starts are compared.
_COSTLY_CELLS = 1 << 19
_TRIAL_SWEEPS, _SHORTCUTS, _INNER_SWEEPS = 20, 4, 100


class Effort(NamedTuple):
    n_starts: int | None  # None adds starts while they disagree.
    tol: float
    max_iter: int
    seed: int


class Attempt(NamedTuple):
    """Where one start ended."""

    sse: float
    loadings: Array
    n_iter: int
    core: Array = NOTHING  # Where it does not follow from the loadings at once.


class SubspaceFitter(Fitter):
    resolution = 10.0 * ROUGH  # Rough fits whose SSEs differ by less than this share are the same.

    def __init__(self, data: Observed, ranks: Ranks, parallel: bool = False) -> None:
        super().__init__(data.cells, ranks, parallel)
        self.data = data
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

    def start_near(self, near: Solution, seed: int) -> None:
        """Start from another fit, of any ranks."""
        self.start_from(near.factors, seed)

    def _advance(self, known: Array, sweeps: int) -> bool:
        return advance(self.x, self.work, self.previous, known, self.progress, sweeps)

    def run(
        self, tol: float, max_iter: int, known: Attempt | None = None, counted: bool = True
    ) -> bool:
        """Sweep until converged, and say whether it is. A bar shows the ``counted`` sweeps."""
        total = self.data.total
        floor = known.sse * (1.0 - 0.1 * self.resolution) if known else 0.0
        self.record[0] = total, tol, floor, total, 0.0, 0, 0, 0, 0, 0, 0.0  # As in `PROGRESS`.
        for sweeps in slices(max_iter, self.plan.sweep_cost):
            converged = self._advance(known.loadings if known else NOTHING, len(sweeps))
            report((self.n_sweeps - sweeps.start) * counted)
            if converged:
                return True
        return False

    def _state(self) -> Attempt:
        return Attempt(float(self.progress["sse"]), self.work.factors.copy(), self.n_sweeps)

    def _resume(self, begun: Attempt) -> None:
        self.set_factors(begun.loadings)

    def attempt(self, effort: Effort, known: Attempt | None = None) -> Attempt:
        """Run the present start to the rough tolerance, or until it joins a known one."""
        self.run(max(effort.tol, ROUGH), effort.max_iter, known)
        if known and self.progress["joined"]:
            return known._replace(n_iter=self.n_sweeps)
        return self._state()

    def as_attempt(self, solution: Solution) -> Attempt | None:
        """A finished fit for others to join, if it has these ranks."""
        if solution.core.shape != self.plan.core_shape:
            return None
        loadings = np.concatenate([f.ravel() for f in solution.factors if f is not None])
        return Attempt(solution.sse, loadings, 0)

    def solve(self, effort: Effort, begun: Attempt | None = None) -> Solution:
        """Run the present start, or an earlier attempt, to the end."""
        converged, done = False, 0
        if begun is not None:
            self._resume(begun)
            done = begun.n_iter
        costly = self.cells.size >= _COSTLY_CELLS and self.data.weights is None
        if costly and effort.max_iter - done > 50:
            converged, more = self._take_shortcuts(effort)
            done += more
        if not converged:
            converged = self.run(effort.tol, effort.max_iter - done)
            done += self.n_sweeps
        return self.solution(converged, done)

    def solution(self, converged: bool, n_iter: int) -> Solution:
        """The fit as it stands."""
        factors, core, energy = self.principal_axes()
        sse = residual_ss(self.data, core, factors, self.data.total - energy)
        return Solution(factors, core, sse, converged, n_iter)

    def _run_gently(self, tol: float) -> bool:
        """Sweep with little momentum, for as long as the gains fall fast."""
        self.run(tol, 0)
        self.progress["gentle"] = 1
        while self.progress["gentle"] and self.n_sweeps < _TRIAL_SWEEPS:
            checkpoint()
            converged = self._advance(NOTHING, 1)
            report(1)
            if converged:
                return True
        return False

    def _take_shortcuts(self, effort: Effort) -> tuple[bool, int]:
        """Return whether the fit has converged, and the sweeps over the whole tensor so far.

        Slow progress often involves only some modes. With a settled mode contracted away, the
        others converge on a tensor many times smaller.
        """
        converged, done = self._run_gently(effort.tol), self.n_sweeps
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
        cells = contracted(self.cells, basis, held, self.parallel, self.work.partial)
        ranks = (*self.ranks[:held], 0, *self.ranks[held + 1 :])
        data = Observed(cells, self.data.total, Labels(cells.shape))
        inner = SubspaceFitter(data, ranks, self.parallel)
        inner.start_from(factors, effort.seed)
        inner.run(effort.tol, _INNER_SWEEPS)
        for own, found in zip(factors, inner.split(inner.work.factors), strict=True):
            if own is not None and found is not None:
                own[:] = found
        self.work.held[0] = NO_ANCHOR
