"""The search for the best CP fit: many starts on a small core, and the rivals on the data."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ..._algebra.subspaces import Effort
from ..._algebra.tensors import expand
from ..._data.arrays import sum_of_squares
from ..._data.checks import Array
from ..._data.pending import Cells, plain
from ..._kernels.constraints import FIXED, FREE, NONNEGATIVE
from ..._kernels.linalg import eigh
from .components import DEGENERATE, grams_of, least_congruence, toward_constraints
from .compression import Compressed, compress
from .kernels.descent import DIVERGING, ROUNDING, RUNNING
from .posing import Posed
from .problem import CAUTIOUS, COLD, WARM, Run, Task

_SPARE = 2  # Columns beyond the rank in the first core. A wider search doubles the whole.
_SEARCH_TOL, _SEARCH_ITER = 1e-8, 400  # Enough to tell optima apart.
_SAME, _SAME_IF_DIVERGING = 1e-6, 1e-4  # Objectives within this share are one optimum.
# A fit is clear if its weakest direction is this many times the structure that it leaves. A better
# fit would have to lie next to it, so a few more starts are enough.
_CLEAR, _CLEAR_STARTS = 10.0, 4
_UNANIMOUS_STARTS, _MOST_STARTS = 24, 64  # An optimum that one start in ten finds is rarely missed.
_BUDGET = 4e10  # Multiplications for extra starts, or for finishing rivals: a second or so.
_LEAST_RIVALS = 2  # They are finished whatever it costs.
_CHEAP = 5e6  # Multiplications in an iteration. Below this, compressing saves little.
_DIRECT_EVERY = 5
_HIDDEN, _NEAR = 3.0, 1e-3  # A rival is within this many such gains, or this share, of the best.
_REVIVALS = 3
# With a lower mean weight, filled gaps would favour the fit that filled them.
_NEARLY_COMPLETE = 0.9


class Search:
    """One problem, and how hard to try."""

    def __init__(self, posed: Posed, rank: int, fixed: dict[int, Array], effort: Effort) -> None:
        self.values, self.weights, self.parallel = posed.values, posed.weights, posed.parallel
        self.task, self.constraints = posed.task, posed.task.constraints
        self.rank, self.fixed, self.effort = rank, fixed, effort

    @cached_property
    def random(self) -> np.random.Generator:
        return np.random.default_rng(self.effort.seed)

    def draw(self, task: Task) -> list[Array]:
        """Random factors. Positive ones are flat or peaked, which lead to different optima."""
        shape, constraints = task.shape, task.constraints
        power = 1 + 2 * int(self.random.integers(3)) if any(constraints) else 1
        factors = []
        for mode, (size, constraint) in enumerate(zip(shape, constraints, strict=True)):
            if constraint & FIXED:
                factors.append(self.fixed[mode])
            elif constraint == FREE:
                factors.append(self.random.standard_normal((size, self.rank)))
            else:
                factors.append(self.random.random((size, self.rank)) ** power)
        return factors

    def _redrawn(self, task: Task, run: Run, kept: Array) -> list[Array]:
        pairs = zip(run.factors, self.draw(task), strict=True)
        return [np.where(kept, old, new) for old, new in pairs]

    def _escape(self, run: Run) -> Run:
        """A run that diverges has found no minimum, so its largest component is drawn again."""
        for _ in range(_REVIVALS):
            if run.state != DIVERGING:
                break
            sizes = grams_of(run.factors).prod(0).diagonal()
            start = self._redrawn(self.task, run, sizes < sizes.max())
            again = self._descend(self.task, start, CAUTIOUS, True)
            run = again if again.objective < run.objective else run
        return run

    def _descend(self, task: Task, start: Sequence[Array], damping: float, final: bool) -> Run:
        """A component that a constraint has set to zero cannot return, so it is drawn again."""
        limits = tol, max_iter = self.effort.tol, self.effort.max_iter
        if not final:
            limits = max(tol, _SEARCH_TOL), min(max_iter, _SEARCH_ITER)
        run = task.descend(start, damping, *limits)
        for _ in range(_REVIVALS if any(task.constraints) else 0):
            alive = np.all([factor.any(0) for factor in run.factors], 0)
            if alive.all():
                break
            again = task.descend(self._redrawn(task, run, alive), COLD, *limits)
            run = again if again.objective < run.objective else run
        return run

    def _from_random(self, task: Task) -> Run:
        return self._descend(task, self.draw(task), COLD, False)

    def finish(self, start: Sequence[Array]) -> Run:
        """Converge on the data, from factors that are near an optimum."""
        return self._descend(self.task, start, WARM, True)

    def _compress(self, cells: Cells, width: int) -> Compressed:
        total = self.task.problem.total if cells is self.values else sum_of_squares(plain(cells))
        return compress(cells, total, width, self.random, self.parallel)

    def _first_core(self) -> Compressed:
        if self.weights is None:
            return self._compress(self.values, self.rank + _SPARE)
        return self._compress(
            plain(self.values) * (self.weights / self.weights.mean()), self.rank + _SPARE
        )

    def _first_start(self, small: Compressed) -> Run:
        """On the core, with no constraint where that is a good guide: it has fewer traps."""
        if not self.fixed:
            run = self._from_random(small.task([FREE] * len(self.constraints)))
            if not any(self.constraints):
                return run
            if least_congruence(grams_of(run.factors)) > DEGENERATE:
                factors = toward_constraints(small.expand(run.factors), self.constraints)
                pairs = zip(factors, self.constraints, strict=True)
                return run._replace(
                    factors=[np.maximum(f, 0.0) if c & NONNEGATIVE else f for f, c in pairs]
                )
        return self._from_random(small.task(self.constraints))

    def _is_clear(self, small: Compressed, first: Run, best: Run) -> bool:
        grams = grams_of(best.factors)
        if least_congruence(grams) < DEGENERATE:
            return False
        if self.weights is None:  # What lies outside the core is weaker than what lies in it.
            left = max(best.objective, first.objective) - small.total + sum_of_squares(small.core)
        else:
            left = best.objective * self.weights.max() / self.weights.mean() ** 2
        weakest = []
        for mode, gram in enumerate(grams):
            # The least eigenvalue of the unfolded model's Gram matrix.
            values, vectors = eigh(gram)
            root = vectors * np.sqrt(np.maximum(values, 0.0))
            weakest.append(eigh(root.T @ np.delete(grams, mode, 0).prod(0) @ root)[0][-1])
        return bool(sorted(weakest)[-2] > _CLEAR * left + ROUNDING * small.total)

    def _wider_core(self, best: Run) -> Compressed | None:
        """None if the starts must run on the data themselves."""
        cells, width = self.values, 2 * (self.rank + _SPARE)
        if self.weights is not None:
            shares = self.weights / self.weights.max()
            doubtful = best.state == DIVERGING or self.task.problem.ridge
            if doubtful or shares.mean() < _NEARLY_COMPLETE or self.task.cost(self.rank) < _CHEAP:
                return None
            cells = plain(cells)
            model = np.clip(expand(np.ones(self.rank), best.factors), cells.min(), cells.max())
            cells = model + shares * (cells - model)
        return self._compress(cells, width)

    def _same(self, a: Run, b: Run) -> bool:
        share = _SAME_IF_DIVERGING if DIVERGING in (a.state, b.state) else _SAME
        slack = max(share, 10.0 * self.effort.tol) * a.objective
        return abs(a.objective - b.objective) <= slack + 100.0 * ROUNDING * self.task.problem.total

    def _optima(self, task: Task, count: int, adaptive: bool) -> list[list[Run]]:
        """The ends of random starts, grouped by optimum, with the best first."""
        groups: list[list[Run]] = []
        spent = 0.0
        for done in range(1, count + 1):
            run = self._from_random(task)
            spent += run.n_iter * task.cost(self.rank)
            for group in groups:
                if self._same(group[0], run):
                    group.append(run)
                    break
            else:
                groups.append([run])
            unanimous = done >= _UNANIMOUS_STARTS and len(groups) == 1 and run.state != DIVERGING
            if adaptive and (unanimous or (spent > _BUDGET and done >= _CLEAR_STARTS)):
                break
        return sorted(groups, key=lambda group: group[0].objective)

    def _rivals(self, groups: list[list[Run]], small: Compressed | None) -> list[tuple[Run, int]]:
        """Finish the optima that could be the best. Each comes with its number of starts."""
        finished: list[tuple[Run, int]] = []
        margin = spent = 0.0
        for start, *others in groups:
            if spent > _BUDGET and len(finished) >= _LEAST_RIVALS:
                break
            if start.objective - groups[0][0].objective > margin and start.state != RUNNING:
                continue
            run = self.finish(start.factors if small is None else small.expand(start.factors))
            finished.append((run, 1 + len(others)))
            spent += run.n_iter * self.task.cost(self.rank)
            # A rival can overtake only by what the core hid, which is what finishing gains.
            hidden = abs(start.objective - run.objective)
            margin = max(margin, _HIDDEN * hidden, _NEAR * run.objective)
        return finished

    def best(self, init: Sequence[Array] | None, warm: bool) -> tuple[Run, int, int]:
        """The best run, how many starts reached it, and how many there were.

        ``init`` is the first start, and is ``warm`` if it lies near an optimum. An empty one asks
        for a random start on the data.
        """
        n_starts, core = self.effort.n_starts, None
        if init is None:
            core = self._first_core()
            first = self._first_start(core)
            best = self.finish(core.expand(first.factors))
        else:
            start = init or self.draw(self.task)
            first = best = self._descend(self.task, start, WARM if warm else CAUTIOUS, True)
        if n_starts == 1:
            return best if warm else self._escape(best), 1, 1
        core = core or self._first_core()
        clear = self._is_clear(core, first, best)
        small = core if clear else self._wider_core(best)
        count = (n_starts or (_CLEAR_STARTS if clear else _MOST_STARTS)) - 1
        # A core can lack an optimum that the data have. Where that is cheap, some starts skip it.
        direct = 0 if clear or self.task.cost(self.rank) > _CHEAP else count // _DIRECT_EVERY
        finished, adaptive = [(best, 1)], n_starts is None
        groups = self._optima(
            self.task if small is None else small.task(self.constraints), count - direct, adaptive
        )
        finished += self._rivals(groups, small)
        tried = 1 + sum(map(len, groups))
        if direct and tried == 1 + count - direct:
            groups = self._optima(self.task, direct, adaptive)
            finished += self._rivals(groups, None)
            tried += sum(map(len, groups))
        best = min((run for run, _ in finished), key=lambda run: run.objective)
        return best, sum(size for run, size in finished if self._same(best, run)), tried
