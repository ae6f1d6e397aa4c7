"""Choosing the ranks of a Tucker model."""

from concurrent.futures import Executor
from typing import Any

from ..._data.arrays import read_array
from ..._data.checks import Seed, whole
from ..._model.options import MAX_ITER, TOL, read_effort, read_init, read_source
from ..._runtime.tasks import Runner
from ..._selection.ranks import choose_ranks
from ..._selection.result import RankSelection
from .constrained_grid import ConstrainedGrid
from .grid import TuckerGrid, largest, list_candidates
from .model import Tucker
from .options import constrained

_CONSTRAINED_RANK = 4  # Each such model needs a search of its own.


def select_ranks(
    x: Any,
    max_ranks: Any = None,
    *,
    criterion: str = "auto",
    center: Any = None,
    scale: Any = None,
    cell_weights: Any = None,
    robust: bool = False,
    nonnegative: Any = False,
    smooth: Any = None,
    n_starts: int | str = "auto",
    init: Any = "auto",
    tol: float = TOL,
    max_iter: int = MAX_ITER,
    rng: Seed = 0,
    workers: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
) -> RankSelection:
    """Fit every feasible Tucker model up to some ranks, and choose one.

    Models also start from their neighbours' fits, so none fits worse than one nested in it.

    Parameters
    ----------
    x : array-like of shape (I_1, ..., I_N)
        With gaps, models that have more parameters than there are observed cells are left out.
    max_ranks : int, sequence or dict, optional
        Cut to each mode's size. The default is 7, or less where that makes over 500 models, and
        it grows if clear components lie beyond it. With a constraint it is 4, and stays so.
    criterion : {"auto", "noise", "hull", "diffit", "elbow", "cv"}
        "auto" keeps the components above the noise, where that has a floor, after evening out its
        size. Otherwise it takes a small model that explains nearly as much as a rich one.
        ``choice.reason`` says which. "cv" holds out cells in five folds.
    center, scale, cell_weights, robust, nonnegative, smooth, n_starts, init, tol, max_iter, rng
        As for `tucker`. Factors in ``init`` have the largest ranks, and are cut for each model.
    workers, executor, progress
        As for `tucker_stability`.

    Returns
    -------
    RankSelection
        On pure noise, "auto" gives the smallest model and a `DegeneracyWarning`.

    Examples
    --------
    >>> import fastmultiway as fm
    >>> x = fm.simulate_tucker((30, 20, 10), (3, 2, 2), rng=0).x
    >>> fm.select_ranks(x, (5, 4, 4)).ranks
    (3, 2, 2)
    """
    effort, runner = read_effort(n_starts, tol, max_iter, rng), Runner(workers, executor, progress)
    values, labels = read_array(x)
    kind = constrained((1,) * values.ndim, labels, nonnegative, smooth)
    if type(kind) is not Tucker:
        given, most = labels.per_mode(max_ranks, "max_ranks"), kind.largest_ranks(labels.shape)
        given = [_CONSTRAINED_RANK if r is None else whole(r, "Each of max_ranks") for r in given]
        max_ranks = tuple(map(min, given, most))
    candidates = list_candidates(max_ranks, labels)
    first = read_init(init, labels, largest(candidates))
    free = tuple(limit is None for limit in labels.per_mode(max_ranks, "max_ranks"))
    models = tuple(map(kind.with_ranks, candidates))
    grid = (
        TuckerGrid(models, free, first) if type(kind) is Tucker else ConstrainedGrid(models, first)
    )
    source = read_source(values, labels, center, scale, cell_weights)
    return choose_ranks(grid, source, criterion, robust, effort, runner)
