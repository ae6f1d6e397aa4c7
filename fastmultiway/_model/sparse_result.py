"""A sparse fit of any model, from its problem to its result and warnings."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._algebra.subspaces import Effort
from .._algebra.tensors import expand, pad_rows
from .._algebra.workspace import Solution, model_sse
from .._data.checks import Array
from .._data.notices import ConvergenceWarning, warn
from .._data.observed import Observed, Source, take_rows
from .._kernels.products import PARALLEL_CELLS
from .._runtime.threads import serial_blas, team
from .dense import as_reported, common_fields, scoring_for
from .estimator import Estimate, estimate
from .means import biased_modes
from .options import unconverged_message
from .penalties import Penalties
from .protocol import Model, SparseSolution
from .scoring import Scoring, Selector, marks_of
from .sparse import Block, SparseProblem, Tuning, fit_block, passing, select, tune, tuned_block

_MOSTLY = 0.5  # Means that hold more than this share of a model are worth a warning.
_FEW_SAMPLES = 5  # With fewer, the mean of any scores holds much of them.


class Outcome(NamedTuple):
    fit: Any
    block: Block | None = None  # None if no row is more than noise.
    tuning: Tuning | None = None
    cycling: bool = False


def empty_solution(data: Observed) -> Solution:
    factors = [np.zeros((size, 0)) for size in data.labels.shape]
    return Solution(factors, np.zeros((0,) * len(factors)), data.total, True, 0)


def _with_means_of(problem: SparseProblem, block: Block | None) -> Observed:
    """All the data, with the block's fitted means. The model is zero elsewhere."""
    found = problem.found
    if not biased_modes(found.data) or (block is not None and block.data is found.data):
        return found.data
    data = found.source.observe()
    if block is None:
        return data
    steps, means = data.preprocessing, [np.array(part) for part in data.preprocessing.means]
    for whole, part in zip(means, block.data.preprocessing.means, strict=True):
        take = [
            take_rows(np.arange(size), [rows])
            for size, rows in zip(whole.shape, block.rows, strict=True)
        ]
        whole[np.ix_(*take)] = part
    steps = dataclasses.replace(steps, means=tuple(means))
    cells = np.where(data.all_weights > 0.0, steps.apply(found.source.values), 0.0)
    return data._replace(preprocessing=steps).with_values(cells)


def _scoring(
    problem: SparseProblem, outcome: Outcome, sparse: SparseSolution, parallel: bool
) -> Scoring:
    block, nothing = outcome.block, (None,) * len(problem.screens)
    verdicts = tuple(screen and screen.verdict for screen in problem.screens)
    if block is None or outcome.tuning is None:
        selector = Selector(verdicts, nothing, np.empty(0), nothing, nothing, nothing)
        return Scoring(nothing, noise=problem.found.noise, selector=selector)
    weights, values = block.data.weights, problem.source.values
    selector = Selector(
        verdicts, tuple(block.rows), block.dense.core, tuple(block.dense.factors),
        outcome.tuning.rules, sparse.scorers or nothing,
        1.0 if weights is None else float(weights.max()),
        tuple(marks_of(values, m, parallel) if v else None for m, v in enumerate(verdicts)),
    )  # fmt: skip
    source, dense = problem.source, problem.found._replace(data=block.data, solution=block.dense)
    means = tuple(m for m in source.center if m not in source.scale and block.rows[m] is None)
    means *= not block.data.preprocessing.smoothed
    return scoring_for(block.model, source, dense, fitted_means=means, selector=selector)


def _resolved_l1(
    problem: SparseProblem, tuning: Tuning | None, sparse: SparseSolution
) -> tuple[float, ...]:
    penalties, l1 = problem.penalties, list(problem.penalties.l1)
    for mode, scorer in enumerate(sparse.scorers or (None,) * len(l1)):
        if penalties.automatic[mode] and tuning is not None:
            l1[mode] = 2.0 * tuning.thresholds[mode] * (penalties.multiple or 1.0)
        elif penalties.counts[mode] and scorer is not None:
            l1[mode] = 2.0 * float(scorer.stages[0].thresholds.mean())
    return tuple(l1)


def conclude(
    problem: SparseProblem, tuned: tuple[Block, Tuning] | None, parallel: bool = False
) -> Outcome:
    """Fit the block under the problem's penalties, and build the result."""
    penalties, shape = problem.penalties, problem.source.labels.shape
    block, tuning = tuned or (None, None)
    data = as_reported(problem.source, problem.found, _with_means_of(problem, block))
    empty = empty_solution(data)
    sparse, solution = SparseSolution(empty, ()), empty
    if block is not None and tuning is not None:
        sparse = select(block, penalties, tuning, problem.effort, parallel=parallel)
        solution = sparse.solution._replace(
            converged=sparse.solution.converged and block.dense.converged
        )
    if solution.core.size and block is not None:
        solution = solution._replace(factors=pad_rows(solution.factors, block.rows, shape))
        solution, sparse = _canonical(block, solution, sparse, data)
        if sparse.scorers or block.data is not data:
            solution = solution._replace(sse=model_sse(data, solution, parallel))
    else:
        solution = empty._replace(converged=solution.converged)
    outcome = Outcome(None, block, tuning, sparse.cycling)
    fields = common_fields(data, solution, _scoring(problem, outcome, sparse, parallel)) | {
        "noise_sd": problem.noise_sd,
        "l1": _resolved_l1(problem, tuning, sparse),
        "l2": penalties.l2,
        "penalty": "rows" if penalties.whole_rows else "loadings",
        "refitted": penalties.refit,
        "penalised": penalties.penalised,
    }
    return outcome._replace(fit=(block or problem).model.result(solution, fields))


def _canonical(
    block: Block, solution: Solution, sparse: SparseSolution, data: Observed
) -> tuple[Solution, SparseSolution]:
    """The model's own form, with each scorer turned as its factor was."""
    oblique = tuple(m for m, s in enumerate(sparse.scorers) if s and not s.stages[0].whole_rows)
    turned, scorers = block.model.canonical(solution, data, oblique), list(sparse.scorers)
    for mode, scorer in enumerate(scorers):
        old, new = solution.factors[mode], turned.factors[mode]
        if scorer is not None and old is not None and new is not None and new is not old:
            change = np.linalg.lstsq(old, new)[0]
            change[np.abs(change) < 1e-9 * np.abs(change).max()] = 0.0  # So that zeros stay exact.
            scorers[mode] = dataclasses.replace(scorer, to_loadings=scorer.to_loadings @ change)
    return turned, sparse._replace(scorers=tuple(scorers))


def solve(problem: SparseProblem, workers: int | None) -> Outcome:
    with team(workers, problem.source.values.size >= PARALLEL_CELLS) as parallel, serial_blas():
        return conclude(problem, tuned_block(problem, parallel), parallel)


def fit_on_rows(
    model: Model, source: Source, supports: Sequence[Array] | None, robust: bool, effort: Effort
) -> Any:
    """The dense fit to these rows of each mode, or to none at all, as a sparse result."""
    source = model.source(source)
    count, data = len(model.ranks), source.checked()
    penalties = Penalties(
        True, (0.0,) * count, (0.0,) * count, (False,) * count, (0,) * count, True, None
    )
    with serial_blas():
        block, found = None, Estimate(source, data, empty_solution(data))
        if supports is not None:
            found, rows = estimate(model, source, data, robust, effort), passing(supports)
            block = fit_block(
                model, found.source, rows, [r is not None for r in rows], effort, found.solution
            )
        problem = SparseProblem(model, source, penalties, effort, found, math.nan, (None,) * count)
        return conclude(problem, block and (block, tune(block, penalties, (), math.nan))).fit


def _share_of_means(fit: Any) -> float:
    """Of the model's sum of squares, what its means across the first mode hold."""
    core, (first, *others) = fit._core(), fit.reduced
    if first is None:
        means = expand(core.mean(0, keepdims=True), [None, *others])
    else:
        means = expand(core, [first.mean(0, keepdims=True), *others])
    return fit.labels.shape[0] * float(np.square(means).sum()) / (fit.total_ss - fit.sse)


def warn_of_losses(problem: SparseProblem, outcome: Outcome) -> None:
    fit, source, asked = outcome.fit, problem.source, problem.model.ranks
    if outcome.block is None:
        warn("The data hold no structure stronger than noise, so the model is empty.")
    elif fit.ranks != asked:
        noise = any(problem.penalties.automatic)
        cause = (
            "that are only noise, or that vanished under the penalty, were"
            if noise
            else "vanished under the penalty and were"
        )
        advice = "Lower the ranks." if noise else "Lower the penalty or the ranks."
        warn(f"Components {cause} dropped: ranks {asked} became {fit.ranks}. {advice}")
    unweighted = source.weights is None and source.row_weights is None
    plain = (
        not source.center and not problem.model.nonnegative() and any(problem.penalties.penalised)
    )
    judged = fit.explained > 0.0 and source.labels.shape[0] >= _FEW_SAMPLES
    if plain and unweighted and judged and _share_of_means(fit) > _MOSTLY:
        samples = source.labels.names[0] if source.labels.names else 0
        warn(
            "Most of what this model fits is the mean across samples, so it selects rows with "
            f"a large mean. To select those that vary together, pass center={samples!r}."
        )


def trouble_with(outcome: Outcome, max_iter: int) -> str:
    """Why the fit did not converge, or nothing if it did."""
    if outcome.cycling:
        return (
            "The supports cycle and do not settle. Change the penalty a little, or lower the ranks."
        )
    return "" if outcome.fit.converged else unconverged_message(max_iter)


def fit_sparse(problem: SparseProblem, workers: int | None) -> Any:
    """Solve a problem, warn of what went wrong, and return the model's result."""
    outcome = solve(problem, workers)
    warn_of_losses(problem, outcome)
    if trouble := trouble_with(outcome, problem.effort.max_iter):
        warn(trouble, ConvergenceWarning)
    return outcome.fit
