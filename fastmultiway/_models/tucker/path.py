"""A path of penalties for the sparse Tucker model."""

from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

from ..._data import checks
from ..._data.arrays import read_array
from ..._model.sparse import pose
from ..._runtime.tasks import Runner
from ..._selection.path import SparsePath, follow_path
from .fit import SparseTuckerFit
from .options import read_model, take_model


@dataclass(frozen=True, eq=False, repr=False)
class SparseTuckerPath(SparsePath):
    """Sparse Tucker fits along a path of rising penalties.

    Attributes
    ----------
    fits : tuple of SparseTuckerFit
    criterion : str
    cv_errors : ndarray of shape (5, n_penalties), or None
        The mean squared error on each fold's held-out cells.
    """

    fits: tuple[SparseTuckerFit, ...]


def sparse_tucker_path(
    x: Any,
    ranks: Any,
    *,
    modes: Any = None,
    criterion: str = "bic",
    l1: Any = None,
    n_penalties: int = 25,
    workers: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
    **options: Any,
) -> SparseTuckerPath:
    """Fit sparse Tucker models for rising penalties, and choose one.

    Parameters
    ----------
    x : array-like of shape (I_1, ..., I_N)
    ranks : int, sequence or dict
    modes : mode or sequence of modes, optional
        The modes to penalise. The default is every reduced mode that is not centred.
    criterion : {"bic", "cv"}
        "cv" holds out cells in five folds.
    l1 : sequence of float, optional
        Elastic-net penalties, shared by ``modes``. The default takes ``n_penalties`` multiples of
        the automatic ones, on the rows that pass their test, up to where a mode nearly empties.
    n_penalties : int
    workers, executor, progress
        As for `tucker_stability`. The path and each fold are one task.
    **options
        Those of `sparse_tucker`, except ``n_nonzero``.

    Returns
    -------
    SparseTuckerPath

    Examples
    --------
    >>> import fastmultiway as fm
    >>> sim = fm.simulate_tucker((50, 30, 10), (5, 4, 3), active=(1, 0.5, 1), rng=0)
    >>> int(fm.sparse_tucker_path(sim.x, (5, 4, 3), modes=1).best.supports[1].sum())
    15
    """
    checks.known_options("sparse_tucker_path", options, pose, read_model)
    values, labels = read_array(x)
    model = take_model(ranks, labels, options)
    return follow_path(
        SparseTuckerPath, model, values, labels, modes, criterion, l1,
        n_penalties, Runner(workers, executor, progress), **options,
    )  # fmt: skip
