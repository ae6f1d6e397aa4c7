"""The least-squares Tucker model."""

from typing import Any

import numpy as np

from ..._data import checks
from ..._data.arrays import as_matrix, read_array
from ..._data.checks import Seed
from ..._data.labels import Labels, positions
from ..._data.notices import ConvergenceWarning, warn
from ..._data.observed import Observed, observe
from ..._kernels.products import PARALLEL_CELLS
from ..._runtime.threads import team
from .dense_fitter import Effort
from .fit import TuckerFit
from .ranks import Ranks, read_ranks, reduced_only, require_enough_cells
from .search import best_fit
from .workspace import Factors, Solution

TOL, MAX_ITER = 1e-10, 10_000


def read_effort(n_starts: Any, tol: Any, max_iter: Any, rng: Any, init: Any = "auto") -> Effort:
    starts = None if isinstance(init, str) else 1
    if not checks.is_auto(n_starts):
        starts = checks.whole(n_starts, 'n_starts, unless "auto",', 1, checks.MAX_STARTS)
    max_iter = checks.whole(max_iter, "max_iter")
    return Effort(starts, checks.real(tol, "tol"), max_iter, checks.kernel_seed(rng))


def read_init(init: Any, labels: Labels, ranks: Ranks) -> Factors | None:
    """Starting factors: None for the sketch, and none at all for a random start."""
    if isinstance(init, str):
        return None if checks.choice(init, "init", ("auto", "random")) == "auto" else ()
    given = init.reduced if isinstance(init, TuckerFit) else init
    if not isinstance(given, list | tuple) or len(given) != len(ranks):
        raise ValueError(
            f'init must be "auto", "random", an earlier fit or a list of {len(ranks)} factors.'
        )
    factors = [f if f is None else as_matrix(f, f"init[{m}]") for m, f in enumerate(given)]
    for mode, factor in enumerate(factors):
        if factor is None:
            continue
        shape = labels.shape[mode], ranks[mode]
        if factor.shape[0] != shape[0] or (factor.shape != shape and given is init):
            raise ValueError(
                f"init has shape {factor.shape} for {labels.phrase(mode)}, but needs {shape}."
            )
        wanted, found = labels.given(mode), None if given is init else init.labels.given(mode)
        if wanted is not None and found is not None and set(wanted) == set(found):
            rows = positions(wanted, found, f"In init, {labels.phrase(mode)}")
            factor = factor if rows is None else factor[rows]
        factors[mode] = factor / (np.abs(factor).max(initial=0.0) or 1.0)
    return factors


def fit_dense(
    data: Observed, ranks: Ranks, effort: Effort, init: Factors | None, parallel: bool
) -> Solution:
    require_enough_cells(data, ranks)
    return best_fit(data, reduced_only(ranks, data.labels.shape), effort, init, parallel)


def unconverged_message(max_iter: int) -> str:
    return f"The fit did not converge in max_iter={max_iter} sweeps. Raise max_iter or tol."


def tucker(
    x: Any,
    ranks: Any,
    *,
    center: Any = None,
    scale: Any = None,
    n_starts: int | str = "auto",
    init: Any = "auto",
    tol: float = TOL,
    max_iter: int = MAX_ITER,
    rng: Seed = 0,
    workers: int | None = None,
) -> TuckerFit:
    """Fit a Tucker model by least squares.

    Minimises ``‖X − G ×₁ A₁ ×₂ … ×ₙ Aₙ‖²`` over the core G and orthonormal factors A.

    Parameters
    ----------
    x : array-like of shape (I_1, ..., I_N)
        Two or more modes. NaN and masked cells are missing, and are imputed from the model.
    ranks : int, sequence or dict
        Components in each mode. None, or the mode's size, leaves it unreduced, which gives
        Tucker2 and Tucker1. No other rank may exceed the product of the rest.
    center, scale : mode or sequence of modes, optional
        Centre across these modes, then scale each slice of those to mean square 1.
    n_starts : int or "auto"
        "auto" adds random starts while they disagree, unless ``init`` gives factors.
    init : "auto", "random", TuckerFit or list of (I_n, R_n) arrays
        The first start. "auto" approximates the HOSVD. An earlier fit may have other ranks.
    tol : float
        Stop when a sweep over the modes lowers the SSE by less than this share of it.
    max_iter : int
        The most sweeps for one start.
    rng : int, Generator or None
        Seeds the starts. The default is fixed, so the same input gives the same result.
    workers : int, optional
        Threads for large arrays. It never changes the result.

    Returns
    -------
    TuckerFit
        In principal-axes form, with the largest loading of each component positive.

    Examples
    --------
    >>> import fastmultiway as fm
    >>> x = fm.simulate_tucker((50, 30, 10), (5, 4, 3), noise_sd=0.5, rng=0).x
    >>> fit = fm.tucker(x, (5, 4, 3))
    >>> fit.factors[1].shape, fit.explained > 0.99
    ((30, 4), True)
    """
    values, labels = read_array(x)
    ranks = read_ranks(ranks, labels)
    effort, start = read_effort(n_starts, tol, max_iter, rng, init), read_init(init, labels, ranks)
    with team(workers, values.size >= PARALLEL_CELLS) as parallel:
        data = observe(values, labels, center, scale, parallel)
        data = data._replace(expendable=True) if data.gaps.size else data
        solution = fit_dense(data, ranks, effort, start, parallel)
    data.warn_of_faults()
    if not solution.converged:
        warn(unconverged_message(effort.max_iter), ConvergenceWarning)
    return TuckerFit.of(data, solution)
