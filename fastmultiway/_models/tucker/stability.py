"""The stability of a sparse Tucker model under resampling."""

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
from .fit import SparseTuckerFit
from .options import read_model, take_model


@dataclass(frozen=True, eq=False, repr=False)
class TuckerStability(MultiwayStability):
    """A sparse Tucker model, and how its support varies over resamples.

    Attributes
    ----------
    fit : SparseTuckerFit
        The fit to the full data.
    mode : int
        The mode that was resampled.
    loadings : tuple of ndarray of shape (B, I_n, R_n)
        Per mode, each resample's unit-length loadings, in the order and sign of ``fit``'s.
        None for an unreduced mode.
    """

    fit: SparseTuckerFit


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

    Every resample redoes the preprocessing, the test of rows and the fit. In the resampled mode it
    judges every subject, drawn or not, so frequencies there belong to subjects, not to positions.

    Parameters
    ----------
    x : array-like of shape (I_1, ..., I_N)
    ranks : int, sequence or dict
    n_resamples : int
    resampling : {"bootstrap", "bayesian", "pairs", "residual", "parametric"}
        The first three weight the rows of ``mode``: by counts, by Dirichlet draws, or by
        complementary halves. The last two add noise to the dense fit: its own residuals with random
        signs, or normal noise of each variable's size.
    mode : int or str
    threshold : float
        The frequency from which a row is stable.
    strata, groups : array-like of shape (I_mode,), or a coordinate's name, optional
        Draw within each stratum; draw the rows of a group together.
    retune : bool
        Estimate each ``"auto"`` threshold again in every resample, and choose afresh the rows
        that the others are tested against.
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
    checks.known_options("tucker_stability", options, pose, read_model)
    values, labels = read_array(x)
    plan = Resampling.read(
        labels, n_resamples, resampling, mode, threshold, strata, groups, retune, rng
    )
    model, runner = take_model(ranks, labels, options), Runner(workers, executor, progress)
    return find_stability(TuckerStability, model, values, labels, plan, runner, **options)
