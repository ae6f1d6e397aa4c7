"""A dense fit of any model, from checked arguments to its result."""

import contextlib
from typing import Any

from .._algebra.subspaces import Effort
from .._algebra.workspace import Solution, residual_ss
from .._data import checks
from .._data.notices import ConvergenceWarning, warn
from .._data.observed import Observed, Source
from .._kernels.products import PARALLEL_CELLS
from .._runtime.tasks import counting_sweeps
from .._runtime.threads import team
from .estimator import Estimate, estimate
from .means import with_unobserved_means
from .options import unconverged_message
from .protocol import Model, Start
from .scoring import Scoring


def as_reported(source: Source, found: Estimate, data: Observed) -> Observed:
    """``data`` without any robust weights: the user's cells, under the fit's means and scales."""
    if found.noise is None:
        return data
    own = source._replace(values=data.preprocessing.apply(source.values), center=(), scale=())
    return own.observe()._replace(preprocessing=data.preprocessing)


def scoring_for(model: Model, source: Source, found: Estimate, **more: Any) -> Scoring:
    """How new rows are scored against a dense fit. ``more`` overrides its fields."""
    weights, rows = source.weights, source.row_weights
    fields: dict[str, Any] = {
        "fitted_means": tuple(m for m in source.center if m not in source.scale)
        * (not found.data.preprocessing.smoothed),
        "nonnegative": model.nonnegative(),
        "weights": weights if weights is not None and 1 in weights.shape else None,
        "row_weights": rows and rows.spread(source.values.ndim),
        "noise": found.noise,
    }
    return Scoring(model.gap_rules(found.data, found.solution), **fields | more)


def common_fields(data: Observed, solution: Solution, scoring: Scoring) -> dict[str, Any]:
    """The fields of `MultiwayFit`."""
    return {
        "reduced": tuple(solution.factors),
        "sse": solution.sse,
        "total_ss": data.total,
        "converged": solution.converged,
        "n_iter": solution.n_iter,
        "labels": data.labels,
        "preprocessing": with_unobserved_means(data, solution.factors).preprocessing,
        "n_missing": data.n_missing,
        "unobserved": data.unobserved,
        "_scoring": scoring,
    }


def dense_result(model: Model, source: Source, found: Estimate) -> Any:
    solution = model.canonical(found.solution, found.data)
    scoring = scoring_for(model, source, found._replace(solution=solution))
    data = as_reported(source, found, found.data)
    if data is not found.data:
        solution = solution._replace(sse=residual_ss(data, solution.core, solution.factors))
    return model.result(solution, common_fields(data, solution, scoring))


def fit_dense(
    model: Model,
    source: Source,
    effort: Effort,
    start: Start = None,
    robust: Any = False,
    workers: int | None = None,
    progress: bool | None = False,
) -> Any:
    """Check the data, fit, warn of what went wrong, and return the model's result."""
    robust, source = checks.flag(robust, "robust"), model.source(source)
    large = source.values.size >= PARALLEL_CELLS
    # A small fit is over before a bar is due, and would only pay for setting it up.
    bar = counting_sweeps(progress) if large or progress is not None else contextlib.nullcontext()
    with team(workers, large) as parallel, bar:
        data = source.checked(parallel)
        found = estimate(model, source, data, robust, effort, start, parallel)
    data.warn_of_faults()
    if not found.solution.converged:
        warn(unconverged_message(effort.max_iter), ConvergenceWarning)
    return dense_result(model, source, found)
