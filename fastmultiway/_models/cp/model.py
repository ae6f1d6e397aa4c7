"""The CP model, as the shared estimators see it."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self, cast

import numpy as np

from ..._algebra.components import match_components
from ..._algebra.subspaces import Effort
from ..._algebra.workspace import Factors, Solution
from ..._data.checks import Array
from ..._data.observed import Observed
from ..._kernels.constraints import FIXED, FREE, NONNEGATIVE, UNIMODAL
from ..._model.protocol import Model, ModePenalty, SparseSolution, Start
from ..._model.scores import GapRule
from .components import core_consistency, grams_of, standard_form
from .fit import CPFit, SparseCPFit
from .noise import SEARCH, noise_gain, standardized
from .posing import Extras, Posed
from .problem import Run
from .search import Search
from .sparse_fitter import SparseFitter

# Least squares can put a component where nothing was observed, and let it grow without bound. That
# shows as a mean square over all cells which is this many times that over the observed ones.
_WILD = 1.15
_PRIOR_STRENGTH = 20.0  # From 10 to 40, held-out visits of real data are predicted about as well.
_WEAKENINGS = 4.0 ** np.arange(4)  # Tried in turn, while the prior wipes out a component.
_NEW_COMPONENT = 1e-3  # Its starting weight, against the weakest of an earlier fit.


def _whole_squares(run: Run) -> float:
    """The model's sum of squares, gaps included."""
    return float(grams_of(run.factors).prod(0).sum())


def _tamed(search: Search, init: list[Array] | None, ridge: float) -> tuple[Run, list[int], float]:
    """Search again under a ridge. Returns the run, the counts of starts, and the ridge it needs."""
    for weakened in ridge / _WEAKENINGS:
        search.task.set_ridge(ridge := float(weakened))
        run, *counts = search.best(init, warm=False)
        if all(factor.any(0).all() for factor in run.factors):
            break
    # If least squares stays near this fit, the first was large for good reason, or was a trap.
    search.task.set_ridge(0.0)
    released = search.finish(run.factors)
    if _whole_squares(released) <= _WILD * _whole_squares(run):
        return released, counts, 0.0
    return run, counts, ridge


@dataclass(frozen=True)
class CPModel(Model):
    """Every mode has the same rank, and a solution's core is the vector of weights."""

    constraints: tuple[int, ...] = ()
    fixed: dict[int, Array] = field(default_factory=dict, compare=False)

    @property
    def rank(self) -> int:
        return self.ranks[0]

    def with_rank(self, rank: int) -> Self:
        return self.with_ranks((rank,) * len(self.ranks))

    def having(self, constraint: int) -> tuple[int, ...]:
        return tuple(mode for mode, own in enumerate(self.constraints) if own & constraint)

    def nonnegative(self) -> tuple[int, ...]:
        return self.having(NONNEGATIVE)

    def unconstrained(self) -> Self:
        return dataclasses.replace(self, constraints=(FREE,) * len(self.ranks), fixed={})

    def n_parameters(self, shape: Sequence[int]) -> float:
        loadings = sum(size - 1 for mode, size in enumerate(shape) if mode not in self.fixed)
        return self.rank * (loadings + 1)

    def within(self, shape: Sequence[int], penalised: Sequence[bool]) -> Self:
        for mode in self.having(FIXED | UNIMODAL):
            if penalised[mode]:
                raise ValueError(
                    f"Mode {mode} is {'fixed' if mode in self.fixed else 'unimodal'}, so it cannot "
                    "be sparse too. Give l1 or n_nonzero as a dict of the other modes."
                )
        return self

    def _start(self, start: Start, posed: Posed, search: Search) -> list[Array] | None:
        """The start's leading components, and random ones where it has too few."""
        factors = start.factors if isinstance(start, Solution) else start
        if not factors:
            return None if factors is None else []
        given = {mode: factor for mode, factor in enumerate(factors) if factor is not None}
        if isinstance(start, Solution):
            order = np.argsort(-start.core, kind="stable")
            root = 1.0 / (len(given) - len(self.fixed))
            given = {mode: (factor * start.core**root)[:, order] for mode, factor in given.items()}
            if self.fixed:  # The fixed columns set the order.
                given = {mode: factor[:, np.argsort(order)] for mode, factor in given.items()}
        given = posed.folded(given | self.fixed)
        if len(given) == len(self.ranks) and all(f.shape[1] == self.rank for f in given.values()):
            return list(given.values())
        drawn = search.draw(posed.task)
        for mode, factor in given.items():
            kept = min(self.rank, factor.shape[1])
            drawn[mode] = drawn[mode] * (np.abs(factor).max(initial=0.0) or 1.0) * _NEW_COMPONENT
            drawn[mode][:, :kept] = factor[:, :kept]
        return drawn

    def _ridge_against_gaps(self, posed: Posed, run: Run) -> float:
        """Zero if the fit is tame in the gaps. Otherwise a normal prior on the loadings."""
        data = posed.data
        if not data.n_missing:
            return 0.0
        energy = (data.total - run.objective) / posed.task.problem.mean_weight
        if not 0.0 < _WILD * energy < _whole_squares(run):
            return 0.0
        shape, variance = data.cells.shape, max(run.objective, 0.0) / max(self.freedom(data), 1.0)
        loading = (energy / self.rank) ** (1.0 / (len(shape) - len(self.fixed))) / np.mean(shape)
        return float(_PRIOR_STRENGTH * data.n_missing / data.cells.size * variance / loading)

    def fit(
        self, data: Observed, effort: Effort, start: Start = None, parallel: bool = False
    ) -> Solution:
        posed = Posed(data, self.constraints, parallel)
        search = Search(posed, self.rank, posed.folded(self.fixed), effort)
        init, warm = self._start(start, posed, search), isinstance(start, Solution)
        earlier = cast(Extras, start.extras) if isinstance(start, Solution) else Extras()
        ridge = earlier.ridge if data.n_missing else 0.0
        posed.task.set_ridge(ridge)
        run, *counts = search.best(init, warm)
        if not ridge and (ridge := self._ridge_against_gaps(posed, run)):
            run, counts, ridge = _tamed(search, init, ridge)
        extras = earlier if counts[1] == 1 else Extras(counts[0], counts[1])
        return posed.solution(run, extras._replace(ridge=ridge))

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
        if any(penalty and penalty.whole_rows for penalty in penalties):
            return super().fit_sparse(data, dense, penalties, refit, effort, whole, parallel)
        posed = Posed(data, self.constraints, parallel)
        if posed.weights is not None:
            raise ValueError(
                "A sparse CP model cannot weight or resample the rows of a unimodal mode. Use "
                "another mode for that, or leave out unimodal."
            )
        return SparseFitter(posed, dense, penalties).fit(refit, effort, whole)

    def without_noise(self, data: Observed, dense: Solution) -> Self:
        """Drop components while the last gains no more than one would on noise alone."""
        if self.fixed or self.rank == 1:
            return self
        data = standardized(data, dense)
        model, larger = self, self.fit(data, SEARCH._replace(n_starts=1), dense)
        while model.rank > 1:
            smaller = model.with_rank(model.rank - 1)
            fit = smaller.fit(data, SEARCH, larger)
            if fit.sse - larger.sse > noise_gain(data, larger.sse, model):
                break
            model, larger = smaller, fit
        return model

    def canonical(
        self, solution: Solution, data: Observed, oblique: Sequence[int] = ()
    ) -> Solution:
        factors = cast(list[Array], solution.factors)
        weights, units = standard_form(
            solution.core, factors, self.constraints, data.preprocessing.samples
        )
        extras = solution.extras._replace(core_consistency=core_consistency(data, weights, units))
        return solution._replace(factors=units, core=weights, extras=extras)

    def gap_rules(self, data: Observed, solution: Solution) -> tuple[GapRule | None, ...]:
        if not solution.extras.ridge:
            return super().gap_rules(data, solution)
        squared_lengths = solution.core ** (2.0 / (len(self.ranks) - len(self.fixed)))
        return (GapRule(0.0, ridge=solution.extras.ridge * squared_lengths),) * len(self.ranks)

    def align(self, factors: Factors, reference: Factors) -> Factors:
        """One permutation for all modes, and signs that flip in pairs."""
        stacks, theirs = cast(list[Array], factors), cast(list[Array], reference)
        aligned = [
            np.empty((len(stack), *own.shape)) for stack, own in zip(stacks, theirs, strict=True)
        ]
        for index, ours in enumerate(zip(*stacks, strict=True)):
            partners, cosines = match_components(theirs, ours)
            signs = np.where(cosines < 0.0, -1.0, 1.0)
            signs[np.abs(cosines).argmin(0), np.arange(len(partners))] *= signs.prod(0)
            for target, factor, own in zip(aligned, ours, signs, strict=True):
                target[index] = factor.take(partners, 1) * own
        return aligned

    def result(self, solution: Solution, fields: dict[str, Any]) -> CPFit:
        extras = solution.extras or Extras(0, 0)  # An empty model has none.
        sparse = "penalised" in fields
        if not sparse:
            fields = fields | {"converged": solution.converged and not extras.diverging}
        return (SparseCPFit if sparse else CPFit)(
            weights=solution.core.ravel(),
            core_consistency=extras.core_consistency,
            n_agreeing=extras.n_agreeing,
            n_starts=extras.n_starts,
            diverging=extras.diverging,
            nonnegative=self.nonnegative(),
            unimodal=self.having(UNIMODAL),
            fixed=self.having(FIXED),
            **fields,
        )
