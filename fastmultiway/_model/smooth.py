"""Smooth loadings, for any model with a full or a diagonal core."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from .._algebra.ranks import Ranks
from .._algebra.splines import Splines
from .._algebra.subspaces import Effort
from .._algebra.tensors import contracted, expand, project_on
from .._algebra.workspace import Factors, Solution
from .._data.checks import Array
from .._data.labels import Labels
from .._data.observed import Observed, Source
from .._data.preprocessing import reciprocal
from .._runtime.threads import serial_blas
from .curves import positions_of
from .options import read_modes
from .protocol import Model, ModePenalty, SparseSolution, Start
from .rules import Scorer
from .scores import GapRule
from .smooth_fit import Run, SmoothFitter
from .smooth_means import SmoothObserver, choose_strength, mean_curves
from .visits import Visits

_FEWEST_POSITIONS = 3  # Any two lie on a straight line.
_SEARCH_TOL, _SEARCH_SWEEPS = 1e-6, 60  # Enough to tell optima apart.
_AGREEING, _MOST_STARTS, _SAME = 3, 10, 1e-4
_TEST_WAVES = 12  # Rows are tested on this many of the smoothest curves, chosen without the data.
_SCATTERED = 0.5
# Mean curves have settled when they move by less than this share of the SSE, far inside its noise.
_MEANS_SETTLE, _MOST_ROUNDS = 1e-4, 30
_TUNING_ROUNDS = 5  # Their penalty is then held.


def read_smooth(smooth: Any, labels: Labels) -> tuple[Splines, ...]:
    """The splines of each named mode."""
    if smooth is True:
        raise TypeError('smooth takes the modes to smooth, such as smooth="day", and not True.')
    found = []
    for mode in sorted(read_modes(smooth, labels, "smooth")):
        positions = positions_of(labels, mode)
        if len(np.unique(positions)) < _FEWEST_POSITIONS:
            raise ValueError(
                f"smooth needs {_FEWEST_POSITIONS} or more distinct positions in "
                f"{labels.phrase(mode)}. Leave that mode out of smooth."
            )
        found.append(Splines.over(mode, positions))
    return tuple(found)


@dataclass(frozen=True)
class SmoothModel(Model):
    """Makes a kind of model smooth. List it before that kind, and give `plain` and `fitter`."""

    splines: tuple[Splines, ...] = ()

    def plain(self, curves: Mapping[int, Array]) -> Model:
        """The model without smoothness, for data in whose smooth modes these are the loadings."""
        raise NotImplementedError

    def fitter(self, data: Observed) -> SmoothFitter:
        raise NotImplementedError

    def smooth(self) -> tuple[int, ...]:
        return tuple(own.mode for own in self.splines)

    def source(self, source: Source) -> Source:
        for own in self.splines:
            if len(own.positions) != source.labels.shape[own.mode]:
                where = source.labels.phrase(own.mode).capitalize()
                raise ValueError(f"{where} is smooth, so it cannot be split. Use another mode.")
        with serial_blas():
            return source._replace(observer=SmoothObserver.of(source, self.splines).observe)

    def largest_ranks(self, shape: Sequence[int]) -> Ranks:
        sizes = {own.mode: own.waves.shape[1] for own in self.splines}
        return tuple(min(size, sizes.get(mode, size)) for mode, size in enumerate(shape))

    def n_parameters(self, shape: Sequence[int]) -> float:
        return super().n_parameters(self.largest_ranks(shape))

    def freedom(self, data: Observed) -> float:
        steps, shape = data.preprocessing, data.labels.shape
        if not data.n_missing:
            return super().freedom(data)
        means, seen = 0.0, cast(Array, data.weights) > 0.0
        for mode in steps.center:
            if steps.smoothed and mode == steps.samples:
                # The penalty leaves mean curves far fewer parameters than splines, but a line's.
                means += (
                    math.prod(2 if m in self.smooth() else n for m, n in enumerate(shape))
                    / (shape[mode])
                )
            else:
                means += seen.any(mode).mean() * math.prod(shape) / shape[mode]
        live = [size - rows.size for size, rows in zip(shape, data.unobserved, strict=True)]
        return data.n_observed - means - self.n_parameters(live)

    @serial_blas()
    def search(
        self, fitter: SmoothFitter, effort: Effort, start: Start, fixed: Mapping[int, Array]
    ) -> tuple[Run, int, int]:
        """The best fit, the starts that found it, and all the starts."""
        random = np.random.default_rng(effort.seed)
        given = start.factors if isinstance(start, Solution) else start or ()
        rough = effort._replace(
            tol=max(effort.tol, _SEARCH_TOL), max_iter=min(effort.max_iter, _SEARCH_SWEEPS)
        )
        runs, agreeing = [fitter.start(given, random, fixed)], 1
        if effort.n_starts != 1:
            runs = [fitter.descend(runs[0], rough)]
            while len(runs) < (effort.n_starts or _MOST_STARTS * (agreeing < _AGREEING)):
                runs.append(fitter.descend(fitter.start((), random, fixed), rough))
                runs.sort(key=lambda run: run.sse)
                slack = _SAME * runs[0].sse + 1e-12 * fitter.data.total
                agreeing = sum(run.sse <= runs[0].sse + slack for run in runs)
        best = fitter.descend(runs[0]._replace(diverging=False), effort)
        if fitter.data.n_missing and best.converged:
            last = best._replace(holds_curves=True, diverging=False)
            best = fitter.descend(last, effort._replace(max_iter=best.n_iter + effort.max_iter))
        return best._replace(sse=fitter.sse(best)), agreeing, len(runs)

    @serial_blas()
    def fit_with_mean_curves(
        self, data: Observed, effort: Effort, start: Start
    ) -> tuple[Observed, Solution]:
        """The means of the data hold some of the model, as few samples share a day. Put it back."""
        rough = effort._replace(tol=max(effort.tol, _SEARCH_TOL))
        solution = self.fit(data, rough, start)
        fitter = self.fitter(data)
        steps = data.preprocessing
        visits, given, moved = fitter.visits, data.row_weights, data
        if visits.modes[0] != steps.samples:  # In this block, other modes leave fewer visits.
            return data, self.fit(data, effort._replace(n_starts=1), solution)
        splines = self.splines[self.smooth().index(visits.modes[1])]
        weights, seen = visits.gather(data.all_weights), np.unique(visits.rows[0])
        shares = given.values[seen] if given and given.mode == steps.samples else None
        days, strength = visits.rows[1], steps.smoothed
        first = steps.means[0] * reciprocal(steps.unit)
        means = visits.gather(first)
        uncentred = fitter.cells + means
        for count in range(_MOST_ROUNDS):
            factors, core, *_ = self.explicit(solution, fitter)
            scores = factors[steps.samples]
            factors[steps.samples] = scores - np.average(scores[seen], 0, shares)
            left = uncentred - fitter.model(factors, core)
            if count < _TUNING_ROUNDS:
                strength = choose_strength(left, weights, days, splines)
            curves = mean_curves(left, weights, days, splines, strength)
            change, means = curves[days] - means, curves[days]
            cells = (uncentred - means) * (weights > 0.0)
            total = float(np.vdot(cells * weights, cells))
            moved = data._replace(values=visits.scatter(cells), total=total)
            done = np.vdot(change * weights, change) <= _MEANS_SETTLE * solution.sse + 1e-12 * total
            solution = self.fit(moved, (effort if done else rough)._replace(n_starts=1), solution)
            if done:
                break
        shift = (np.moveaxis(curves[None], (0, 1), visits.modes) - first) * steps.unit
        steps = dataclasses.replace(steps, means=(steps.means[0] + shift, *steps.means[1:]))
        moved = moved._replace(preprocessing=steps)
        return moved.canonical() if data.values.flags.c_contiguous else moved, solution

    def test_bases(self, data: Observed) -> tuple[Array | None, ...]:
        visits = Visits.of(data, self.smooth())
        if visits.share >= _SCATTERED or len(visits.modes) == 1:
            return ()
        # A sample can tell no more curves apart than it has visits.
        days, typical = visits.modes[1], np.median(np.unique(visits.rows[0], return_counts=True)[1])
        count = max(min(int(typical), _TEST_WAVES), self.ranks[days], _FEWEST_POSITIONS)
        waves = self.splines[self.smooth().index(days)].waves[:, :count]
        return tuple(waves if mode == days else None for mode in range(len(self.ranks)))

    def fills_gaps(self) -> bool:
        return True

    def explicit(self, solution: Solution, fitter: SmoothFitter) -> Run:
        """A solution in the fitter's form."""
        factors = cast(list[Array], list(solution.factors))
        return Run(factors, solution.core, solution.sse, {}, holds_curves=True)

    def _condensed(self, data: Observed, dense: Solution, bases: Factors) -> Array:
        """The data with the dense fit in their gaps, contracted with the smooth modes' bases."""
        if data.weights is None:
            return np.ascontiguousarray(project_on(data.values, bases))
        fitter = self.fitter(data)
        visits, run = fitter.visits, self.explicit(dense, fitter)
        left = fitter.cells - fitter.model(run.factors, run.core)
        left *= visits.gather(data.weights) / data.weights.max()
        cells = visits.contract(left, bases) + expand(dense.core, _in_bases(dense.factors, bases))
        return np.ascontiguousarray(cells)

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
        """Each smooth mode is held at the dense fit's curves, and contracted away."""
        bases: list[Array | None] = [None] * len(self.ranks)
        duals, given = list(bases), data.row_weights
        for mode in self.smooth():  # Each basis is orthonormal under any weights on its rows.
            roots = np.sqrt(given.values)[:, None] if given and given.mode == mode else 1.0
            basis = np.linalg.qr(cast(Array, dense.factors[mode]) * roots)[0]
            bases[mode], duals[mode] = basis / roots, basis * roots
        cells, near = self._condensed(data, dense, duals), _in_bases(dense.factors, duals)
        small = Observed.plain(cells, None if given and given.mode in self.smooth() else given)
        model = self.plain({mode: cast(Array, near[mode]) for mode in self.smooth()})
        found = model.fit_sparse(
            small, dense._replace(factors=near), penalties, refit, effort, whole, parallel
        )
        solution = found.solution._replace(factors=_lifted(found.solution.factors, bases))
        scorers = tuple(scorer and _lifted_scorer(scorer, bases) for scorer in found.scorers)
        start = found.start and _lifted(found.start, bases)
        return found._replace(solution=solution, scorers=scorers, start=start)

    @serial_blas()
    def gap_rules(self, data: Observed, solution: Solution) -> tuple[GapRule | None, ...]:
        rules: list[GapRule | None] = [None] * len(self.ranks)
        if not data.n_missing:
            return tuple(rules)
        fitter = self.fitter(data)
        run = self.explicit(solution, fitter)
        for mode, factor in enumerate(solution.factors):
            if factor is not None and mode not in self.smooth():
                shrunk = fitter.solve(run, mode, fitter.problems(run, mode))
                if fitter.diagonal:
                    lengths = np.linalg.norm(shrunk, axis=0)
                    unshrink = np.diag(1.0 / np.where(lengths > 0.0, lengths, 1.0))
                else:
                    unshrink = np.linalg.lstsq(shrunk, factor)[0]
                ridge = np.full(factor.shape[1], fitter.ridge(run, mode))
                rules[mode] = GapRule(0.0, unshrink, ridge)
        return tuple(rules)

    def result(self, solution: Solution, fields: dict[str, Any]) -> Any:
        return super().result(solution, fields | {"_splines": self.splines})


def _in_bases(factors: Factors, bases: Factors) -> list[Array | None]:
    pairs = zip(factors, bases, strict=True)
    return [f if f is None or basis is None else contracted(f, basis, 0) for f, basis in pairs]


def _lifted(factors: Factors, bases: Factors) -> list[Array | None]:
    pairs = zip(factors, bases, strict=True)
    return [f if basis is None else basis if f is None else basis @ f for f, basis in pairs]


def _lifted_scorer(scorer: Scorer, bases: Factors) -> Scorer:
    stages = (dataclasses.replace(s, bases=tuple(_lifted(s.bases, bases))) for s in scorer.stages)
    return dataclasses.replace(scorer, stages=tuple(stages))
