"""The higher-order singular value decomposition."""

from typing import Any

import numpy as np

from ..._algebra.ranks import make_feasible, read_ranks
from ..._algebra.spectrum import decompose, signed
from ..._algebra.tensors import project_on
from ..._algebra.workspace import Solution, residual_ss
from ..._data import checks
from ..._data.arrays import complete_total, read_array
from ..._data.checks import Array
from ..._data.observed import Observed, Source, observe
from ..._kernels.products import PARALLEL_CELLS
from ..._model.dense import dense_result
from ..._model.estimator import Estimate
from ..._runtime.tasks import Runner
from ..._runtime.threads import serial_blas, team
from .fit import TuckerFit
from .model import Tucker


def _decompose_modes(
    values: Array, counts: dict[int, int | None], vectors: bool, workers: int | None
) -> dict[int, tuple[Array, Array]]:
    runner = Runner(workers).unless_small(values.size * min(max(values.shape), 100))
    tasks = [(values, mode, count, vectors) for mode, count in counts.items()]
    with serial_blas():
        return dict(zip(counts, runner.map(decompose, tasks), strict=True))


def mode_spectrum(x: Any, *, workers: int | None = None) -> tuple[Array, ...]:
    """The singular values of each unfolding, largest first.

    Parameters
    ----------
    x : array-like of shape (I_1, ..., I_N)
        Complete data.
    workers : int, optional
        Threads to use.

    Returns
    -------
    tuple of ndarray
        For mode n, ``min(I_n, x.size / I_n)`` values.

    Examples
    --------
    >>> import fastmultiway as fm
    >>> fm.mode_spectrum([[3.0, 0.0], [0.0, 4.0]])[0]
    array([4., 3.])
    """
    values, labels = read_array(x)
    complete_total(values, labels, "mode_spectrum")
    parts = _decompose_modes(values, dict.fromkeys(range(values.ndim)), False, workers)
    return tuple(singular for singular, _ in parts.values())


def _ranks_reaching(core: Array, target: float) -> tuple[int, ...]:
    """The leading block of a core with the fewest components whose squares reach the target."""
    energy = np.square(core)
    for mode in range(core.ndim):
        np.cumsum(energy, mode, out=energy)
    sums = sum(np.indices(core.shape, sparse=True))
    reached = energy >= min(target, energy.flat[-1] * (1.0 - 1e-14))
    fewest = reached & (sums == np.where(reached, sums, core.size + core.ndim).min())
    corner = np.unravel_index(np.argmax(np.where(fewest, energy, -1.0)), core.shape)
    return tuple(int(index) + 1 for index in corner)


def _fit(data: Observed, ranks: Any, explained: float | None, workers: int | None) -> TuckerFit:
    values, labels = data.values, data.labels
    counts: dict[int, int | None]
    if ranks is None:
        counts = dict(enumerate(make_feasible(values.shape)))
    else:
        sizes, given = read_ranks(ranks, labels), labels.per_mode(ranks, "ranks")
        possible = make_feasible(values.shape)
        counts = {m: r for m, r in enumerate(sizes) if given[m] is not None and r <= possible[m]}
    parts = _decompose_modes(values, counts, True, workers)
    factors = [signed(parts[m][1]) if m in parts else None for m in range(values.ndim)]
    if explained is not None:
        for mode, (singular, _) in parts.items():
            # With these many in every mode the share is certain, so more are never needed.
            tails = np.cumsum(np.square(singular[::-1]))[::-1]
            enough = int((tails > (1.0 - explained) * data.total / values.ndim).sum())
            factors[mode] = signed(parts[mode][1][:, : max(1, enough)])
    # Numba's threads spin for a while afterwards, which would slow those of the next call.
    with team(workers, values.size >= 64 * PARALLEL_CELLS) as parallel:
        core = project_on(values, factors, parallel)
    if explained is not None:
        chosen = _ranks_reaching(core, explained * data.total)
        core = core[tuple(slice(rank) for rank in chosen)]
        factors = [
            f if f is None else f[:, :r].copy() for f, r in zip(factors, chosen, strict=True)
        ]
    core = np.array(core, np.float64, order="C")
    sse = residual_ss(data, core, factors, data.total - float(np.square(core).sum()))
    model = Tucker(core.shape, tuple(m for m, factor in enumerate(factors) if factor is None))
    source = Source(values, labels, data.preprocessing.center, data.preprocessing.scale)
    return dense_result(
        model, source, Estimate(source, data, Solution(factors, core, sse, True, 0))
    )


def hosvd(
    x: Any,
    ranks: Any = None,
    *,
    explained: float | None = None,
    center: Any = None,
    scale: Any = None,
    workers: int | None = None,
) -> TuckerFit:
    """Truncated HOSVD: each factor holds the leading left singular vectors of an unfolding.

    It needs no iteration, and its SSE is at most N times that of the best Tucker model.

    Parameters
    ----------
    x : array-like of shape (I_1, ..., I_N)
        Complete data.
    ranks : int, sequence or dict, optional
        Vectors to keep in each mode. An entry of None leaves that mode unreduced.
    explained : float, optional
        In place of ``ranks``: keep few components that reach this share of the sum of squares.
        With neither, the decomposition is complete.
    center, scale, workers
        As for `tucker`.

    Returns
    -------
    TuckerFit

    Examples
    --------
    >>> import fastmultiway as fm
    >>> x = fm.simulate_tucker((20, 15, 10), (3, 2, 2), noise_sd=0.0, rng=0).x
    >>> fm.hosvd(x, explained=0.999999).ranks
    (3, 2, 2)
    """
    if explained is not None:
        if ranks is not None:
            raise ValueError("Give hosvd either ranks or explained, not both.")
        explained = checks.real(explained, "explained", 1.0, positive=True)
    values, labels = read_array(x)
    data = observe(values, labels, center, scale)
    if data.n_missing:
        complete_total(values, labels, "hosvd")
    data.warn_of_faults()
    return _fit(data, ranks, explained, workers)
