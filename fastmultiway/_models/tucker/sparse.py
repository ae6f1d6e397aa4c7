"""The elastic-net Tucker model."""

from typing import Any, NamedTuple

import numpy as np

from ..._data import checks
from ..._data.arrays import read_array
from ..._data.checks import Array, Seed
from ..._data.labels import Labels
from ..._data.notices import ConvergenceWarning, warn
from ..._data.observed import Observed, observe
from ..._kernels.products import PARALLEL_CELLS
from ..._runtime.threads import team
from .dense import MAX_ITER, TOL, fit_dense, read_effort, read_init, unconverged_message
from .dense_fitter import Effort
from .kernels.sparse import CONVERGED, CYCLING, SETTLED
from .penalties import L2, Penalties, estimate_noise, is_pure_noise, read_penalties
from .ranks import Ranks, read_ranks
from .scores import Scorer
from .sparse_fit import SparseTuckerFit
from .sparse_fitter import Selection, SparseFitter
from .workspace import Solution, gap_share


class SparseProblem(NamedTuple):
    """Checked arguments, and the dense fit that every sparse one starts from."""

    data: Observed
    ranks: Ranks
    penalties: Penalties
    refit: bool
    effort: Effort
    dense: Solution
    noise_sd: float

    def fitter(self, parallel: bool = False) -> SparseFitter:
        return SparseFitter(self.data, self.ranks, self.penalties, self.dense.sse, parallel)

    def result(
        self, solution: Solution, scorers: tuple[Scorer | None, ...] = ()
    ) -> SparseTuckerFit:
        penalties, scorers = self.penalties, scorers or (None,) * len(self.ranks)
        l1 = tuple(
            2.0 * float(scorer.stages[0].thresholds.mean()) if count and scorer else given
            for given, count, scorer in zip(penalties.l1, penalties.counts, scorers, strict=True)
        )
        return SparseTuckerFit.of(
            self.data, solution, noise_sd=self.noise_sd, l1=l1, l2=penalties.l2,
            penalty="rows" if penalties.whole_rows else "loadings", refitted=self.refit,
            penalised=penalties.penalised, scorers=scorers,
            imputed_share=gap_share(self.dense.sse, self.data.total),
        )  # fmt: skip


class Outcome(NamedTuple):
    fit: SparseTuckerFit
    selection: Selection | None = None
    cycling: bool = False
    pure_noise: bool = False


def empty_solution(data: Observed) -> Solution:
    factors = [np.zeros((size, 0)) for size in data.labels.shape]
    return Solution(factors, np.zeros((0,) * len(factors)), data.total, True, 0)


def pose(
    values: Array,
    labels: Labels,
    ranks: Any,
    *,
    l1: Any = "auto",
    l2: Any = L2,
    n_nonzero: Any = None,
    penalty: str = "loadings",
    refit: bool = True,
    center: Any = None,
    scale: Any = None,
    n_starts: int | str = "auto",
    init: Any = "auto",
    tol: float = TOL,
    max_iter: int = MAX_ITER,
    rng: Seed = 0,
    workers: int | None = None,
) -> SparseProblem:
    """Check the arguments of `sparse_tucker`, fit the dense model, and resolve the penalties."""
    ranks, refit = read_ranks(ranks, labels), checks.flag(refit, "refit")
    penalties = read_penalties(labels, ranks, l1, l2, n_nonzero, penalty)
    effort, start = read_effort(n_starts, tol, max_iter, rng, init), read_init(init, labels, ranks)
    with team(workers, values.size >= PARALLEL_CELLS) as parallel:
        data = observe(np.ascontiguousarray(values, np.float64), labels, center, scale, parallel)
        dense = fit_dense(data, ranks, effort, start, parallel)
    data.warn_of_faults()
    noise_sd = estimate_noise(data, ranks, dense.sse)
    return SparseProblem(data, ranks, penalties.tuned(noise_sd), refit, effort, dense, noise_sd)


def continue_fit(problem: SparseProblem, fitter: SparseFitter) -> Outcome:
    """Select and conclude, from wherever the fitter stands."""
    selection, status = fitter.select(problem.effort)
    solution, scorers = fitter.conclude(selection, problem.refit, problem.effort)
    if status == SETTLED:
        status = CONVERGED if problem.refit else CYCLING
    converged = solution.converged and status == CONVERGED
    if not solution.core.size:
        solution, scorers = empty_solution(problem.data), ()
    fit = problem.result(solution._replace(converged=converged), scorers)
    return Outcome(fit, selection, cycling=status == CYCLING)


def solve(problem: SparseProblem, workers: int | None) -> Outcome:
    data, penalties, dense = problem.data, problem.penalties, problem.dense
    if not any(penalties.penalised):
        return Outcome(problem.result(dense))
    with team(workers, data.values.size >= PARALLEL_CELLS) as parallel:
        automatic = any(penalties.quantiles)
        if automatic and is_pure_noise(data, dense, problem.noise_sd, problem.effort, parallel):
            return Outcome(problem.result(empty_solution(data)), pure_noise=True)
        fitter = problem.fitter(parallel)
        fitter.start(dense)
        return continue_fit(problem, fitter)


def warn_of_losses(outcome: Outcome, ranks: Ranks) -> None:
    if outcome.pure_noise:
        warn("The data hold no structure stronger than noise, so the model is empty.")
    elif outcome.fit.ranks != ranks:
        warn(
            f"Components vanished under the penalty and were dropped: ranks {ranks} became "
            f"{outcome.fit.ranks}. Lower the penalty or the ranks."
        )


def trouble_with(outcome: Outcome, max_iter: int) -> str:
    """Why the fit did not converge, or nothing if it did."""
    if outcome.cycling:
        return (
            "The supports cycle and do not settle. Change the penalty a little, or lower the ranks."
        )
    return "" if outcome.fit.converged else unconverged_message(max_iter)


def sparse_tucker(
    x: Any,
    ranks: Any,
    *,
    l1: Any = "auto",
    l2: Any = L2,
    n_nonzero: Any = None,
    penalty: str = "loadings",
    refit: bool = True,
    center: Any = None,
    scale: Any = None,
    n_starts: int | str = "auto",
    init: Any = "auto",
    tol: float = TOL,
    max_iter: int = MAX_ITER,
    rng: Seed = 0,
    workers: int | None = None,
) -> SparseTuckerFit:
    """Fit the elastic-net Tucker model (CenetTucker).

    For each mode in turn, with Y the data contracted with the other modes' bases, it minimises
    ``‖Y − A H‖² + l1·‖A‖₁ + l2·‖A‖²`` over loadings A and a core H whose rows have length 1.

    Parameters
    ----------
    x : array-like of shape (I_1, ..., I_N)
    ranks : int, sequence or dict
    l1 : float, "auto", sequence or dict
        ``l1 / 2`` is a threshold in the units of the preprocessed data. "auto" sets it just
        above the noise. A mode that a dict leaves out is not penalised, nor is an unreduced
        mode under one value for all.
    l2 : float, sequence or dict
        The ridge penalty of the penalised modes. It has no units.
    n_nonzero : int, sequence or dict, optional
        In place of ``l1``: the loadings to keep in each component, or the rows to keep in each
        mode under ``penalty="rows"``. Rows that tie are kept together.
    penalty : {"loadings", "rows"}
        Zero single loadings, for readable components; or whole rows, for selection and denoising.
    refit : bool
        Re-estimate by least squares with the zeros held, which undoes the shrinkage.
    center, scale, n_starts, init, max_iter, rng, workers
        As for `tucker`, whose fit is the start.
    tol : float
        As for `tucker`. The sparse sweeps stop when their relative change in the loadings,
        squared, is below a hundredth of it.

    Returns
    -------
    SparseTuckerFit
        Components that vanish are dropped, with a `DegeneracyWarning`.

    Examples
    --------
    >>> import fastmultiway as fm
    >>> sim = fm.simulate_tucker((50, 30, 10), (5, 4, 3), active=(0.6, 0.5, 0.5), rng=0)
    >>> fit = fm.sparse_tucker(sim.x, (5, 4, 3), penalty="rows")
    >>> [int(support.sum()) for support in fit.supports]
    [30, 15, 5]
    """
    problem = pose(
        *read_array(x), ranks, l1=l1, l2=l2, n_nonzero=n_nonzero, penalty=penalty, refit=refit,
        center=center, scale=scale, n_starts=n_starts, init=init, tol=tol, max_iter=max_iter,
        rng=rng, workers=workers,
    )  # fmt: skip
    outcome = solve(problem, workers)
    warn_of_losses(outcome, problem.ranks)
    if trouble := trouble_with(outcome, problem.effort.max_iter):
        warn(trouble, ConvergenceWarning)
    return outcome.fit
