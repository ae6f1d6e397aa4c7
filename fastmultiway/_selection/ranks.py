"""Choosing among models of different ranks, of any kind. See "Ranks" in docs/methods.md."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from .._algebra.ranks import Ranks, make_feasible
from .._algebra.subspaces import ROUGH, Effort
from .._algebra.workspace import Solution
from .._data import checks
from .._data.checks import Array
from .._data.notices import ConvergenceWarning, warn
from .._data.observed import Observed, Source
from .._model.dense import dense_result
from .._model.estimator import Estimate, estimate, least_squares, require_enough_cells
from .._model.means import biased_modes, with_unobserved_means
from .._model.protocol import Model
from .._model.scores import completed
from .._runtime.tasks import Runner
from .._runtime.threads import serial_blas
from .criteria import (
    CRITERIA,
    FitTable,
    above_known_noise,
    is_pure_noise,
    modest_pick,
    no_answer,
    with_weak_components,
    without_floor,
)
from .evening import evened, is_plain
from .floor import clear_ranks, is_white
from .folds import N_FOLDS, hold_out, simplest_within_error
from .result import RankSelection

_CV_TOL = 1e-5
# A tolerance for rivals of the pick. A component of noise gains thousands of times more.
_TO_COMPARE = 1e-7
_MAX_GROWTH = 3
_PILOT = Effort(1, 1e-5, 100, 0)
# With more parameters than this share of the cells, "noise" can take one component too many.
_CROWDED = 0.05
_FLOORS = 1e-26, 1e-14  # Of the total. Below these, SSEs without and with weights are rounding.
NO_STRUCTURE = "The data hold no structure stronger than noise, so the smallest model was taken."


def fit_one(
    model: Model, data: Observed, effort: Effort, start: Solution | None = None
) -> Solution:
    with serial_blas():
        return model.fit(data, effort, start)


class Choice(NamedTuple):
    """The pick of "auto"."""

    pick: int
    reason: str
    evidence: dict[str, Array]  # More fields for the result, with a value for each model.


@dataclass(frozen=True)
class Grid:
    """Models of one kind, in order of size. A kind may override how they are fitted, and grow."""

    models: tuple[Model, ...]
    # Whether only the picks matter, so that other models may stay unfinished.
    rough: bool = dataclasses.field(default=False, kw_only=True)
    # Whether a model far larger than the grid's is quick enough to fit, just to fill the gaps.
    has_pilot: ClassVar[bool] = False

    def fit(self, data: Observed, effort: Effort, runner: Runner) -> list[Solution]:
        return runner.map(fit_one, [(model, data, effort) for model in self.models], "model")

    def grown(
        self, ranks: Sequence[int], clear: Sequence[bool], shape: Sequence[int]
    ) -> Self | None:
        """A grid that reaches past these ranks, if it may and they stand clear of the noise."""
        return None

    def polished(
        self,
        data: Observed,
        solutions: list[Solution],
        wanted: set[int],
        effort: Effort,
        runner: Runner,
    ) -> list[Solution]:
        """The solutions, with the ``wanted`` ones finished if `fit` left them rough."""
        return solutions

    def final(self, index: int, shape: Sequence[int]) -> Model:
        """A model in the form in which users fit it."""
        return self.models[index]

    def automatic(
        self, fits: "Fits", judge: "Fits", source: Source, effort: Effort, runner: Runner
    ) -> Choice:
        """``judge`` holds the fits to data whose noise was evened out, if it had to be."""
        return Choice(*_automatic(fits, judge), {})

    def result(self, *fields: Any, **evidence: Array) -> RankSelection:
        return RankSelection(*fields)


class Fits(NamedTuple):
    """A grid, fitted to some data."""

    grid: Grid
    data: Observed
    solutions: list[Solution]
    parameters: Array  # How many each model has.
    clear: Ranks | None = None  # What stands clear of a floor in the spectra, if they were read.

    @property
    def table(self) -> FitTable:
        data, models = self.data, self.grid.models
        floor = _FLOORS[data.weights is not None] * data.total
        sse, shape = np.maximum([s.sse for s in self.solutions], floor), data.labels.shape
        ranks = np.array([model.ranks for model in models])
        shape = models[0].largest_ranks(shape)
        return FitTable(ranks, sse, shape, data.n_observed, self.parameters, data.total)

    def residuals(self, index: int) -> Array:
        return (self.data.values - self.solutions[index].cells()) * np.sqrt(self.data.all_weights)


def _with_own_means(model: Model, data: Observed, effort: Effort, start: Solution) -> Solution:
    with serial_blas():
        return least_squares(model, data, effort._replace(n_starts=1), start)[1]


def _fit_grid(grid: Grid, data: Observed, effort: Effort, runner: Runner) -> Fits:
    if data.n_missing:
        possible = tuple(model for model in grid.models if model.freedom(data) > -1e-6)
        grid = dataclasses.replace(grid, models=possible)
    parameters = np.array([model.n_parameters(data.labels.shape) for model in grid.models], float)
    fits, done = Fits(grid, data, grid.fit(data, effort, runner), parameters), set[int]()
    enough = effort._replace(tol=max(effort.tol, _TO_COMPARE))
    while wanted := _contenders(fits.table) - done:
        fits = fits._replace(solutions=grid.polished(data, fits.solutions, wanted, enough, runner))
        done |= wanted
    if not biased_modes(data):
        return fits
    tasks = [(m, data, effort, s) for m, s in zip(grid.models, fits.solutions, strict=True)]
    solutions, ranks = runner.map(_with_own_means, tasks, "model"), fits.table.candidates
    sse = np.array([solution.sse for solution in solutions])
    # A model nested in another, with its means, is a model of the larger ranks too.
    nested = (np.flatnonzero((ranks <= own).all(1)) for own in ranks)
    return fits._replace(solutions=[solutions[inner[np.argmin(sse[inner])]] for inner in nested])


def _contenders(table: FitTable) -> set[int]:
    """Each criterion's pick, and those with one more component than "noise" in some modes."""
    picks = {name: rule(table) for name, rule in CRITERIA.items()}
    steps = table.candidates - table.candidates[picks["noise"] or 0]
    beyond = np.flatnonzero((steps.max(1) == 1) & (steps.min(1) >= 0)).tolist()
    return {int(pick) for pick in picks.values() if pick is not None} | set(beyond)


def _spectral_ranks(fits: Fits, pick: int) -> tuple[Ranks, tuple[bool, ...]] | None:
    """What `clear_ranks` finds in the data. Gaps are filled by the pick, and then by a pilot."""
    data, model, solution = fits.data, fits.grid.models[pick], fits.solutions[pick]
    shares = data.all_weights / data.all_weights.max()
    with serial_blas():
        found = clear_ranks(completed(data.values, solution.cells(), shares))
        if found is None or data.weights is None or not (min(found[0]) and fits.grid.has_pilot):
            return found
        model = model.with_ranks(make_feasible(found[0]))
        while model.n_parameters(data.labels.shape) > data.n_observed / 3 and max(model.ranks) > 1:
            top = max(model.ranks) - 1
            model = model.with_ranks(make_feasible([min(rank, top) for rank in model.ranks]))
        for _ in range(2):
            solution = model.fit(data, _PILOT, solution)
            model = model.without_noise(data, solution)
        return clear_ranks(completed(data.values, solution.cells(), shares))


def _fit_growing(grid: Grid, data: Observed, effort: Effort, runner: Runner) -> Fits:
    """Fit the grid, and a larger one while the spectra show a noise floor beyond it."""
    fits = _fit_grid(grid, data, effort, runner)
    for _ in range(_MAX_GROWTH):
        pick = CRITERIA["noise"](table := fits.table)
        if pick is None or (
            table.inside()[pick] and table.parameters[pick] < _CROWDED * data.n_observed
        ):
            break
        if (found := _spectral_ranks(fits, pick)) is None:
            break
        if (larger := fits.grid.grown(*found, data.labels.shape)) is None:
            return fits._replace(clear=found[0] if all(found[1]) else None)
        fits = _fit_grid(larger, data, effort, runner)
    return fits


def _judge(fits: Fits, robust: bool, effort: Effort, runner: Runner) -> Fits:
    """The fits themselves if their noise is plain, and otherwise those to evened data."""
    table = fits.table
    pick, roomy = CRITERIA["noise"](table), np.flatnonzero(table.roomy())
    with serial_blas():
        if (
            pick is None
            or not roomy.size
            or (not robust and is_plain(fits.data, fits.solutions[pick]))
        ):
            return fits
        models = tuple(model.unconstrained() for model in fits.grid.models)
        data = evened(models[roomy[-1]], fits.data)
    grid = dataclasses.replace(fits.grid, models=models, rough=True)
    return _fit_grid(grid, data, effort._replace(n_starts=1, tol=max(effort.tol, ROUGH)), runner)


def _above_the_floor(judge: Fits, evened: bool) -> tuple[int, str] | None:
    """The components that stand above the noise, if that has a floor within the grid."""
    table = judge.table
    if (pick := CRITERIA["noise"](table)) is None:
        return None
    doubted = evened or not table.inside()[pick]  # Evening can hide structure, and an edge cut it.
    if not table.inside()[pick] and (modest := modest_pick(table)) is not None:
        pick = modest
    inside = table.inside()[pick]
    with serial_blas():
        if doubted and not is_white(judge.residuals(pick)):
            return None
    even = ", once its unequal size and correlation are evened out" if evened else ""
    if inside:
        return with_weak_components(table, pick), f"Only these components exceed the noise{even}."
    return pick, f"These ranks are on the edge of the grid, but only noise lies beyond{even}."


def _automatic(fits: Fits, judge: Fits) -> tuple[int, str]:
    """The pick of "auto", and its reason."""
    if is_pure_noise(judge.table):
        return 0, NO_STRUCTURE
    table = fits.table
    for clear in np.flatnonzero((table.candidates == fits.clear).all(1)) if fits.clear else ():
        pick = above_known_noise(table, int(clear))
        edge = "" if table.inside()[pick] else ", which lies right at the edge of the grid"
        return pick, f"These components stand clear of the floor of the noise{edge}."
    if found := _above_the_floor(judge, judge is not fits):
        return found
    pick, elbow = without_floor(fits.table)
    which = "the elbow of the convex hull, which" if elbow else "the smallest model that"
    rule = f"{which} keeps 90% of what a rich model explains"
    return pick, f"The noise has no floor within the grid, so this is {rule}."


def _held_out_errors(
    grid: Grid, source: Source, data: Observed, effort: Effort, fold: int
) -> list[float]:
    """One fold's error for every model. Its chain of warm starts never sees the held-out cells."""
    held, errors = hold_out(source, data, fold, effort.seed), []
    effort = effort._replace(tol=max(effort.tol, _CV_TOL))
    ranks = np.array([m.ranks for m in grid.models])
    training, sse = held.training.checked(), np.full(len(ranks), math.inf)
    solutions: list[Any] = []
    with serial_blas():
        for index, model in enumerate(grid.models):
            inner = np.argmin(np.where((ranks <= ranks[index]).all(1), sse, math.inf))
            start = solutions[inner] if index else None
            fitted, solution = least_squares(
                model, training, effort._replace(n_starts=1) if index else effort, start
            )
            solutions.append(solution)
            sse[index] = solution.sse
            errors.append(
                held.error(with_unobserved_means(fitted, solution.factors).preprocessing, solution)
            )
    return errors


def _final_fit(fits: Fits, pick: int, source: Source, robust: bool, effort: Effort) -> Any:
    data, solution = fits.data, fits.solutions[pick]
    model = fits.grid.final(pick, data.labels.shape)
    found = Estimate(source, data, solution)
    ranks = tuple(None if factor is None else factor.shape[1] for factor in solution.factors)
    with serial_blas():
        if robust:
            found = estimate(model, source, data, True, effort)
        elif biased_modes(data) or model.unreduced or ranks != model.ranks:
            found = estimate(model, source, data, False, effort._replace(n_starts=1), solution)
        return dense_result(model, source, found)


def choose_ranks(
    grid: Grid, source: Source, criterion: str, robust: Any, effort: Effort, runner: Runner
) -> RankSelection:
    """Fit a grid of models, and choose one."""
    checks.choice(criterion, "criterion", [*CRITERIA, "cv"])
    source = grid.models[0].source(source)
    robust, data = checks.flag(robust, "robust"), source.checked()
    require_enough_cells(grid.models[0], data)
    data.warn_of_faults()
    fits = _fit_growing(grid, data, effort, runner)
    judge = _judge(fits, robust, effort, runner)
    table, cv_errors = (judge if robust else fits).table, None
    picks = {name: rule(table) for name, rule in CRITERIA.items()}
    picks["auto"], reason, evidence = fits.grid.automatic(fits, judge, source, effort, runner)
    if criterion == "cv":
        held = (
            (Source(judge.data.with_nan(), data.labels), judge.data) if robust else (source, data)
        )
        tasks = [(fits.grid, *held, effort, fold) for fold in range(N_FOLDS)]
        cv_errors = np.array(runner.map(_held_out_errors, tasks, "fold"))
        picks["cv"] = simplest_within_error(cv_errors, table.parameters)
    if (pick := picks[criterion]) is None:
        raise no_answer(criterion)
    if criterion != "auto":
        edge = "" if table.inside()[pick] else ", on the edge of the grid, so try a larger one"
        reason = f"The criterion {criterion!r} picked these ranks{edge}."
    elif reason == NO_STRUCTURE:
        warn(reason)
    fits = fits._replace(solutions=fits.grid.polished(data, fits.solutions, {pick}, effort, runner))
    if unconverged := sum(not solution.converged for solution in fits.solutions):
        warn(
            f"{unconverged} of {len(table.sse)} models did not converge in "
            f"max_iter={effort.max_iter} sweeps. Raise max_iter or tol.",
            ConvergenceWarning,
        )
    ranks = {name: None if k is None else table.ranks(k) for name, k in picks.items()}
    fit = _final_fit(fits, pick, source, robust, effort)
    sse = np.array([solution.sse for solution in fits.solutions])
    return fits.grid.result(
        fit, criterion, table.candidates, sse, ranks, cv_errors, not unconverged, reason, **evidence
    )
