"""Choosing the rank of a CP model."""

from concurrent.futures import Executor
from typing import Any, cast

from ..._algebra.components import MAX_COMPONENTS
from ..._data import checks
from ..._data.arrays import read_array
from ..._data.checks import Seed
from ..._model.options import MAX_ITER, TOL, read_effort, read_source
from ..._runtime.tasks import Runner
from ..._selection.ranks import choose_ranks
from .grid import CPGrid
from .options import identifiable_rank, largest_rank, read_model
from .rank_result import CPRankSelection

_MAX_RANK = 8


def select_cp_rank(
    x: Any,
    max_rank: int | None = None,
    *,
    criterion: str = "auto",
    nonnegative: Any = False,
    unimodal: Any = None,
    smooth: Any = None,
    center: Any = None,
    scale: Any = None,
    cell_weights: Any = None,
    robust: bool = False,
    n_starts: int | str = "auto",
    tol: float = TOL,
    max_iter: int = MAX_ITER,
    rng: Seed = 0,
    workers: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
) -> CPRankSelection:
    """Fit CP models of rank 1, 2 and so on, and choose one.

    Parameters
    ----------
    x : array-like of shape (I_1, ..., I_N)
        Its samples are the first centred mode, or else mode 0.
    max_rank : int, optional
        The default is 8, or as many as the shape can identify. It grows if clear components lie
        beyond it.
    criterion : {"auto", "noise", "hull", "diffit", "elbow", "cv"}
        "auto" keeps the components above the noise, where that has a floor. Otherwise it takes the
        largest model that is not degenerate, and that split halves or core consistency support.
        ``choice.reason`` says which. The others are as for `select_ranks`.
    nonnegative, unimodal, smooth, center, scale, cell_weights, robust, n_starts, tol, max_iter, rng
        As for `cp`.
    workers, executor, progress
        As for `tucker_stability`.

    Returns
    -------
    CPRankSelection
        On pure noise, "auto" gives rank 1 and a `DegeneracyWarning`.

    Examples
    --------
    >>> import fastmultiway as fm
    >>> x = fm.simulate_cp((20, 15, 10), 3, congruence=0.5, rng=0).x
    >>> fm.select_cp_rank(x, 5).rank
    3
    """
    effort, runner = read_effort(n_starts, tol, max_iter, rng), Runner(workers, executor, progress)
    values, labels = read_array(x)
    source = read_source(values, labels, center, scale, cell_weights)
    limit = min(max(1, identifiable_rank(labels.shape, source.center)), MAX_COMPONENTS)
    most = min(_MAX_RANK, limit)
    if max_rank is not None:
        limit = most = min(
            checks.whole(max_rank, "max_rank", 1, MAX_COMPONENTS), largest_rank(labels.shape)
        )
    largest = read_model(most, labels, nonnegative=nonnegative, unimodal=unimodal, smooth=smooth)
    grid = CPGrid(tuple(map(largest.with_rank, range(1, most + 1))), limit)
    return cast(CPRankSelection, choose_ranks(grid, source, criterion, robust, effort, runner))
