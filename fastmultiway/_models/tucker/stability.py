"""The stability of a sparse Tucker model under resampling."""

import math
from concurrent.futures import Executor
from typing import Any

import numpy as np

from ..._data import checks
from ..._data.arrays import read_array
from ..._data.checks import Array, Seed
from ..._data.labels import Mode
from ..._data.notices import is_from
from ..._runtime.tasks import Runner
from ..._stability.driver import Draws, check_size, resample
from ..._stability.metrics import read_threshold
from ..._stability.schemes import REBUILDING, Design, read_scheme
from .ranks import read_ranks
from .sparse import SparseProblem, pose, solve, trouble_with, warn_of_losses
from .stability_job import TuckerJob
from .stability_result import TuckerStability


def _coordinate(option: Any, x: Any, name: str) -> Any:
    if not isinstance(option, str):
        return option
    if not is_from(x, "xarray", "DataArray") or option not in x.coords:
        raise ValueError(
            f"{name}={option!r} is not a coordinate of x. Give one, or a label for each row."
        )
    return x.coords[option].values


def _for_halves(problem: SparseProblem, mode: int) -> SparseProblem:
    """Half the rows carry half the squared signal to the other modes, so their l1 shrinks too."""
    l1 = tuple(
        l1 if m == mode else l1 * math.sqrt(0.5) for m, l1 in enumerate(problem.penalties.l1)
    )
    return problem._replace(penalties=problem.penalties._replace(l1=l1))


def _split(cells: Array, shapes: list[tuple[int, ...] | None]) -> tuple[Any, ...]:
    ends = np.cumsum([math.prod(shape or (0,)) for shape in shapes])
    parts = zip(np.split(cells, ends[:-1], axis=1), shapes, strict=True)
    return tuple(shape and part.reshape(len(cells), *shape) for part, shape in parts)


def tucker_stability(
    x: Any,
    ranks: Any,
    *,
    n_resamples: int = 100,
    resampling: str = "bootstrap",
    mode: Mode = 0,
    threshold: float = 0.8,
    strata: Any = None,
    groups: Any = None,
    retune: bool = False,
    rng: Seed = None,
    workers: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
    **options: Any,
) -> TuckerStability:
    """Fit a sparse Tucker model, and find how often resamples select each row and loading.

    Every resample redoes the preprocessing and the fit. In the resampled mode it judges every
    subject, drawn or not, so frequencies there belong to subjects and not to positions.

    Parameters
    ----------
    x : array-like of shape (I_1, ..., I_N)
    ranks : int, sequence or dict
    n_resamples : int
    resampling : {"bootstrap", "bayesian", "pairs", "residual", "parametric"}
        The first three weight the rows of ``mode``: by counts, by Dirichlet draws, or by
        complementary halves. The last two add resampled residuals, or normal noise, to the
        dense fit.
    mode : int or str
    threshold : float
        The frequency from which a row is stable.
    strata, groups : array-like of shape (I_mode,), or a coordinate's name, optional
        Draw within each stratum; draw the rows of a group together.
    retune : bool
        Estimate each ``"auto"`` penalty again in every resample.
    rng : int, Generator or None
        Seeds the resamples. The full-data fit is always that of `sparse_tucker`.
    workers : int, optional
    executor : concurrent.futures.Executor, optional
        Runs the resamples in place of threads. Neither it nor ``workers`` changes the result.
    progress : bool, optional
        By default a bar appears on long runs, in a terminal or notebook.
    **options
        Those of `sparse_tucker`, such as ``l1``, ``penalty``, ``center`` and ``scale``.

    Returns
    -------
    TuckerStability

    Examples
    --------
    >>> import fastmultiway as fm
    >>> sim = fm.simulate_tucker((50, 30, 10), (5, 4, 3), active=(0.6, 0.5, 0.5), rng=0)
    >>> result = fm.tucker_stability(sim.x, (5, 4, 3), rng=0)
    >>> result.modes[1].ssi, result.loading_frequency(1).shape
    (15, (30, 4))
    """
    scheme, count = read_scheme(resampling, n_resamples)
    threshold, retune = read_threshold(threshold), checks.flag(retune, "retune")
    random = checks.generator(rng)
    runner, (values, labels) = Runner(workers, executor, progress), read_array(x)
    mode, ranks = labels.mode(mode), read_ranks(ranks, labels)
    check_size(
        count,
        sum(size * (r if r < size else 1) for size, r in zip(labels.shape, ranks, strict=True)),
    )
    design = Design.read(
        scheme,
        labels.only(mode),
        _coordinate(strata, x, "strata"),
        _coordinate(groups, x, "groups"),
    )
    if ranks == labels.shape:
        raise ValueError("Every mode is unreduced, so there is no model to resample. Lower a rank.")
    problem = pose(values, labels, ranks, workers=workers, **options)
    if scheme in REBUILDING and math.isnan(problem.noise_sd):
        raise ValueError(f"These ranks leave no residual for resampling={scheme!r}. Lower them.")
    outcome = solve(problem, workers)
    fit, steps = outcome.fit, problem.data.preprocessing
    if outcome.pure_noise:  # Decided once, on the full data.
        nothing = np.zeros((count, sum(labels.shape)), bool)
        draws = Draws(np.zeros((count, 0)), nothing, np.zeros(count, np.int64))
    else:
        needs_raw = (steps.center or steps.scale) and scheme not in REBUILDING
        raw = np.ascontiguousarray(values, np.float64) if needs_raw else problem.data.values
        problem = _for_halves(problem, mode) if scheme == "pairs" else problem
        retune = retune and any(problem.penalties.quantiles)
        job = TuckerJob(problem, raw, design, mode, fit.reduced, retune)
        cost = 30.0 * values.size * max(fit.ranks, default=1) + 1e6
        draws = resample(job, [design], count, cost, random, runner)
    loadings = _split(draws.loadings, [None if f is None else f.shape for f in fit.reduced])
    supports = _split(draws.supports, [(size,) for size in labels.shape])
    result = TuckerStability(scheme, threshold, draws.flags, fit, mode, loadings, supports)
    warn_of_losses(outcome, ranks)
    result._warn_of_trouble(trouble_with(outcome, problem.effort.max_iter))
    return result
