"""The sparse CP model."""

from typing import Any

from ..._data.arrays import read_array
from ..._data.checks import Seed
from ..._model.options import MAX_ITER, TOL
from ..._model.sparse import pose
from ..._model.sparse_result import fit_sparse
from .fit import SparseCPFit
from .options import read_model, warn_of_trouble


def sparse_cp(
    x: Any,
    rank: int,
    *,
    l1: Any = "auto",
    l2: Any = 0.0,
    n_nonzero: Any = None,
    penalty: str = "loadings",
    refit: bool = True,
    false_discovery: float | None = None,
    nonnegative: Any = False,
    unimodal: Any = None,
    smooth: Any = None,
    fixed: Any = None,
    center: Any = None,
    scale: Any = None,
    cell_weights: Any = None,
    robust: bool = False,
    n_starts: int | str = "auto",
    init: Any = "auto",
    tol: float = TOL,
    max_iter: int = MAX_ITER,
    rng: Seed = 0,
    workers: int | None = None,
) -> SparseCPFit:
    """Fit a CP model whose loadings have exact zeros.

    For each mode in turn, with H the other modes' unit columns multiplied out, it minimises
    ``‖X − A H‖² + l1·‖A‖₁ + l2·‖A‖²`` over that mode's loadings A, which carry the weights.

    Parameters
    ----------
    x : array-like of shape (I_1, ..., I_N)
    rank : int
    l1 : float, "auto", sequence or dict
        ``l1 / 2`` is a threshold in the units of the preprocessed data. "auto" keeps only rows that
        exceed their own noise, sets their thresholds from it, and leaves large loadings unshrunk.
        A mode that a dict leaves out is not penalised, nor is a centred mode under a bare "auto".
    l2, n_nonzero, refit, false_discovery
        As for `sparse_tucker`.
    penalty : {"loadings", "rows"}
        "rows" keeps every loading of the rows that pass the test. It needs ``l1="auto"``.
    nonnegative, unimodal, smooth, fixed
        As for `cp`. A sparse mode may be non-negative too, but not unimodal, smooth or fixed.
    center, scale, cell_weights, robust, n_starts, init, tol, max_iter, rng, workers
        As for `cp`, whose fit is the start.

    Returns
    -------
    SparseCPFit
        Components that vanish, or are only noise, are dropped with a `DegeneracyWarning`.

    Examples
    --------
    >>> import fastmultiway as fm
    >>> truth = fm.simulate_cp((30, 60, 8), 2, active={1: 0.25}, rng=0)
    >>> fit = fm.sparse_cp(truth.x, 2, l1={1: "auto"})
    >>> fm.support_scores(fit.supports[1], truth.supports[1]).f1 > 0.95
    True
    """
    values, labels = read_array(x)
    model = read_model(
        rank, labels, nonnegative=nonnegative, unimodal=unimodal, smooth=smooth, fixed=fixed
    )
    problem = pose(
        model, values, labels, l1=l1, l2=l2, n_nonzero=n_nonzero, penalty=penalty, refit=refit,
        false_discovery=false_discovery, center=center, scale=scale, cell_weights=cell_weights,
        robust=robust, n_starts=n_starts, init=init, tol=tol, max_iter=max_iter, rng=rng,
        workers=workers,
    )  # fmt: skip
    fit: SparseCPFit = fit_sparse(problem, workers)
    warn_of_trouble(fit)
    return fit
