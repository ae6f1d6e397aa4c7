"""The stability of a sparse CP model under resampling."""

from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

from ..._data import checks
from ..._data.arrays import read_array
from ..._data.checks import Seed
from ..._data.labels import Mode
from ..._model.sparse import pose
from ..._runtime.tasks import Runner
from ..._stability.multiway import Resampling, find_stability
from ..._stability.multiway_result import MultiwayStability
from .fit import SparseCPFit
from .options import read_model, warn_of_trouble


@dataclass(frozen=True, eq=False, repr=False)
class CPStability(MultiwayStability):
    """A sparse CP model, and how its support varies over resamples.

    It has all that a `TuckerStability` has. One permutation aligns every mode of a resample with
    ``fit``, and signs flip in pairs.
    """

    fit: SparseCPFit


def cp_stability(
    x: Any,
    rank: int,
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
) -> CPStability:
    """Fit a sparse CP model, and find how often resamples select each row and loading.

    Parameters
    ----------
    x : array-like of shape (I_1, ..., I_N)
    rank : int
    n_resamples, resampling, mode, threshold, strata, groups, retune, rng
        As for `tucker_stability`.
    workers, executor, progress
        Likewise. They never change the result.
    **options
        Those of `sparse_cp`, such as ``l1``, ``nonnegative``, ``center`` and ``scale``.

    Returns
    -------
    CPStability

    Examples
    --------
    >>> import fastmultiway as fm
    >>> truth = fm.simulate_cp((30, 60, 8), 2, active={1: 0.25}, rng=0)
    >>> result = fm.cp_stability(truth.x, 2, l1={1: "auto"}, n_resamples=20, rng=0)
    >>> result.loading_frequency(1).shape
    (60, 2)
    """
    checks.known_options("cp_stability", options, pose, read_model)
    values, labels = read_array(x)
    plan = Resampling.read(
        labels, n_resamples, resampling, mode, threshold, strata, groups, retune, rng
    )
    own = {key: options.pop(key) for key in read_model.__kwdefaults__ or () if key in options}
    model, runner = read_model(rank, labels, **own), Runner(workers, executor, progress)
    result = find_stability(CPStability, model, values, labels, plan, runner, **options)
    warn_of_trouble(result.fit)
    return result
