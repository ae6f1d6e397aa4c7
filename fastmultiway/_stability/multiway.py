"""The stability of any sparse multiway model: its options, its full fit and its result."""

import math
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .._algebra.workspace import Factors
from .._data import checks
from .._data.checks import Array
from .._data.labels import Labels
from .._data.observed import Observed
from .._model.noise import Roles
from .._model.protocol import Model
from .._model.sparse import (
    Block,
    SparseProblem,
    Tuning,
    pose,
)
from .._model.sparse_result import Outcome, solve, trouble_with, warn_of_losses
from .._runtime.tasks import Runner
from .driver import Draws, check_size, resample
from .metrics import read_threshold
from .multiway_result import MultiwayStability
from .rebuilding import Rebuilder
from .refits import Refits, Shapes, split_modes
from .schemes import REBUILDING, Design, read_scheme

_MOST_INFLATION = 2.0  # Of a variance, for a model that nearly saturates its own directions.
_RESAMPLE_TOL = 1e-8  # Loadings to better than 1e-3, far inside the Monte Carlo error.

Kind = TypeVar("Kind", bound=MultiwayStability)


class Resampling(NamedTuple):
    """The checked options of a stability run."""

    design: Design
    n_resamples: int
    mode: int
    threshold: float
    retune: bool
    rng: "np.random.Generator"

    @classmethod
    def read(
        cls,
        labels: Labels,
        n_resamples: Any = 100,
        resampling: Any = "bootstrap",
        mode: Any = 0,
        threshold: Any = 0.8,
        strata: Any = None,
        groups: Any = None,
        retune: Any = False,
        rng: Any = None,
    ) -> "Resampling":
        (scheme, count), mode = read_scheme(resampling, n_resamples), labels.mode(mode)
        design = Design.read(scheme, labels.only(mode), strata, groups)
        retune = checks.flag(retune, "retune")
        return cls(design, count, mode, read_threshold(threshold), retune, checks.generator(rng))


def _shapes(problem: SparseProblem, factors: Factors) -> Shapes:
    """Of what a resample keeps: each factor, and then each automatic one before its penalty."""
    shapes = [None if factor is None else factor.shape for factor in factors]
    penalties = problem.penalties
    pairs = zip(shapes, penalties.automatic, strict=True)
    return shapes + [
        s if automatic and not penalties.whole_rows else None for s, automatic in pairs
    ]


def _inflation(model: Model, data: Observed, roles: Roles) -> float:
    """What restores the noise that a fit took from its residuals.

    The fit takes it from the directions of its own components, which are the ones that matter.
    """
    shape = [n if m in roles else min(n, model.ranks[m]) for m, n in enumerate(data.labels.shape)]
    overall = data.n_observed / max(model.freedom(data), 1.0)
    cells = math.prod(shape) * data.n_observed / data.cells.size
    shape[roles.samples] -= roles.samples in data.preprocessing.center
    left = math.prod(shape) * data.n_observed / data.cells.size - model.n_parameters(shape)
    return math.sqrt(max(overall, min(cells / max(left, 1.0), _MOST_INFLATION)))


def _rebuilder(problem: SparseProblem, block: Block, plan: Resampling) -> Rebuilder:
    """The signal is the block's dense fit. Other rows keep what the first fit gave them."""
    source, found = problem.source, problem.found
    choices = (*source.scale, *np.flatnonzero(problem.penalties.penalised).tolist(), 0, 1)
    roles = Roles(plan.mode, next(mode for mode in choices if mode != plan.mode))
    signal = found.data.preprocessing.undo(found.solution.cells())
    residuals = (source.values - signal) * _inflation(problem.model, found.data, roles)
    inside = np.ix_(
        *(np.arange(n) if r is None else r for n, r in zip(signal.shape, block.rows, strict=True))
    )
    signal[inside] = block.data.preprocessing.undo(block.dense.cells())
    residuals[inside] = (source.values - signal)[inside] * _inflation(
        block.model, block.data, roles
    )
    return Rebuilder.from_residuals(plan.design, roles, signal, residuals, found.data.all_weights)


def _held_tuning(problem: SparseProblem, outcome: Outcome) -> Tuning:
    """The full fit's thresholds. A row that it left out is all noise, so its own SD sets one."""
    assert outcome.block is not None and outcome.tuning is not None
    scales = list(outcome.tuning.scales)
    for mode, (own, rows, full) in enumerate(
        zip(scales, outcome.block.rows, problem.screens, strict=True)
    ):
        if own is not None and rows is not None and full is not None:
            rule, spread = outcome.tuning.rules[mode], np.sqrt(full.tester.rows.variances)
            assert rule is not None
            scales[mode] = whole = np.where(spread > 0.0, spread / rule.typical, 1.0)
            whole[rows] = own
    return outcome.tuning._replace(scales=tuple(scales))


def _refits(problem: SparseProblem, outcome: Outcome, plan: Resampling) -> Refits | None:
    """None if the full data's model is empty, which is decided only once."""
    block, shape = outcome.block, problem.source.labels.shape
    if block is None:
        return None
    source, data = problem.found.source, problem.found.data
    return Refits(
        model=block.model,
        source=source,
        tested=problem.source,
        plain=data.weights is None and data.row_weights is None and source.observer is None,
        penalties=problem.penalties,
        effort=problem.effort._replace(n_starts=1, tol=max(problem.effort.tol, _RESAMPLE_TOL)),
        screens=problem.screens,
        block_shape=block.data.labels.shape,
        near=block.padded(shape),
        tuning=None if plan.retune else _held_tuning(problem, outcome),
        noise_sd=problem.noise_sd,
        mode=plan.mode,
        rebuilder=_rebuilder(problem, block, plan) if plan.design.scheme in REBUILDING else None,
        reference=outcome.fit.reduced,
        shapes=_shapes(problem, outcome.fit.reduced),
    )


def _draws(job: Refits | None, shape: tuple[int, ...], plan: Resampling, runner: Runner) -> Draws:
    count = plan.n_resamples
    if job is None:
        nothing = np.zeros((count, sum(shape)), bool)
        return Draws(np.zeros((count, 0)), nothing, np.zeros(count, np.int64))
    cost = 30.0 * math.prod(shape) * max(job.model.ranks) + 1e6
    return resample(job, [plan.design], count, cost, plan.rng, runner)


def find_stability(
    kind: type[Kind],
    model: Model,
    values: Array,
    labels: Labels,
    plan: Resampling,
    runner: Runner,
    **options: Any,
) -> Kind:
    """Fit and resample a model. ``options`` are those of `pose`."""
    sizes = (
        n * (1 if m in model.unreduced else model.ranks[m]) for m, n in enumerate(labels.shape)
    )
    check_size(plan.n_resamples, sum(sizes))
    if plan.mode in model.smooth():
        raise ValueError(
            f"{labels.phrase(plan.mode).capitalize()} is smooth, so its rows are not replicates. "
            "Give the mode of the samples as mode."
        )
    if len(model.unreduced) == len(labels.shape):
        raise ValueError("Every mode is unreduced, so there is no model to resample. Lower a rank.")
    problem = pose(model, values, labels, workers=runner.workers, **options)
    scheme, count = plan.design.scheme, len(labels.shape)
    if scheme in REBUILDING and math.isnan(problem.noise_sd):
        raise ValueError(f"These ranks leave no residual for resampling={scheme!r}. Lower them.")
    outcome = solve(problem, runner.workers)
    job, fit = _refits(problem, outcome, plan), outcome.fit
    trouble = trouble_with(outcome, problem.effort.max_iter)
    warn_of_losses(problem, outcome)
    del outcome  # Its block is a copy of the rows that passed.
    draws = _draws(job, labels.shape, plan, runner)
    kept = split_modes(draws.loadings, _shapes(problem, fit.reduced))
    supports = split_modes(draws.supports, [(size,) for size in labels.shape])
    result = kind(
        scheme, plan.threshold, draws.flags, fit, plan.mode, kept[:count], supports, kept[count:]
    )
    result._warn_of_trouble(trouble)
    return result
