"""The elastic-net Tucker model."""

from typing import Any

from ..._data.arrays import read_array
from ..._data.checks import Seed
from ..._model.options import MAX_ITER, TOL
from ..._model.sparse import pose
from ..._model.sparse_result import fit_sparse
from .fit import SparseTuckerFit
from .options import read_model


def sparse_tucker(
    x: Any,
    ranks: Any,
    *,
    l1: Any = "auto",
    l2: Any = 0.0,
    n_nonzero: Any = None,
    penalty: str = "loadings",
    refit: bool = True,
    false_discovery: float | None = None,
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
) -> SparseTuckerFit:
    """Fit the elastic-net Tucker model (CenetTucker).

    For each mode in turn, with Y the data contracted with the other modes' bases, it minimises
    ``‖Y − A H‖² + l1·‖A‖₁ + l2·‖A‖²`` over loadings A and a core H whose rows have length 1.

    Parameters
    ----------
    x : array-like of shape (I_1, ..., I_N)
    ranks : int, sequence or dict
    l1 : float, "auto", sequence or dict
        "auto" keeps only the rows that share structure with the others, each judged against its
        own noise. It then zeroes their loadings that are within that noise, and leaves large ones
        unshrunk (the minimax concave penalty). A number is the elastic net, where ``l1 / 2`` is a
        threshold in the units of the preprocessed data. A mode that a dict leaves out is not
        penalised. One value for all skips unreduced modes, and "auto" skips centred ones too.
    l2 : float, sequence or dict
        The ridge penalty of the penalised modes. It has no units.
    n_nonzero : int, sequence or dict, optional
        In place of ``l1``: the loadings to keep in each component, or the rows to keep in each
        mode under ``penalty="rows"``. Rows that tie are kept together.
    penalty : {"loadings", "rows"}
        Zero single loadings, for readable components; or whole rows, for selection and denoising.
    refit : bool
        Re-estimate by least squares with the zeros held, which undoes the shrinkage.
    false_discovery : float, optional
        With "auto": the expected share of a mode's selected rows that are noise. The default
        instead holds the chance of any such row to 5%.
    nonnegative
        As for `tucker`. With it, ``penalty="rows"`` needs ``refit``.
    smooth
        As for `tucker`. A smooth mode takes no penalty, and keeps the dense fit's curves.
    center, scale, cell_weights, robust, n_starts, init, max_iter, rng, workers
        As for `tucker`, whose fit is the start.
    tol : float
        As for `tucker`. The sparse sweeps stop when their relative change in the loadings,
        squared, is below a hundredth of it.

    Returns
    -------
    SparseTuckerFit
        Components that vanish, or are only noise, are dropped with a `DegeneracyWarning`.

    Examples
    --------
    >>> import fastmultiway as fm
    >>> sim = fm.simulate_tucker((50, 30, 10), (5, 4, 3), active=(0.6, 0.5, 0.5), rng=0)
    >>> fit = fm.sparse_tucker(sim.x, (5, 4, 3), penalty="rows")
    >>> [int(support.sum()) for support in fit.supports]
    [30, 15, 5]
    """
    values, labels = read_array(x)
    model = read_model(ranks, labels, nonnegative=nonnegative, smooth=smooth)
    problem = pose(
        model, values, labels, l1=l1, l2=l2, n_nonzero=n_nonzero,
        penalty=penalty, refit=refit, false_discovery=false_discovery, center=center, scale=scale,
        cell_weights=cell_weights, robust=robust, n_starts=n_starts, init=init, tol=tol,
        max_iter=max_iter, rng=rng, workers=workers,
    )  # fmt: skip
    return fit_sparse(problem, workers)
