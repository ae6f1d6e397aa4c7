"""The least-squares Tucker model."""

from typing import Any

from ..._algebra.tensors import rows_along
from ..._data.arrays import read_array
from ..._data.checks import Seed
from ..._data.notices import warn
from ..._model.dense import fit_dense
from ..._model.options import MAX_ITER, TOL, read_effort, read_init, read_source
from .fit import TuckerFit
from .options import read_model


def tucker(
    x: Any,
    ranks: Any,
    *,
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
    progress: bool | None = None,
) -> TuckerFit:
    """Fit a Tucker model by least squares.

    Minimises ``‖X − G ×₁ A₁ ×₂ … ×ₙ Aₙ‖²`` over the core G and orthonormal factors A.

    Parameters
    ----------
    x : array-like of shape (I_1, ..., I_N)
        Two or more modes. NaN and masked cells are missing, and take no part in the fit.
    ranks : int, sequence or dict
        Components in each mode. None, or the mode's size, leaves it unreduced, which gives
        Tucker2 and Tucker1. No other rank may exceed the product of the rest.
    center, scale : mode or sequence of modes, optional
        Centre across these modes, then scale each slice of those to mean square 1.
    cell_weights : array-like, optional
        What each cell's squared residual counts for. They broadcast against ``x``, and 0 is a gap.
    robust : bool
        Weight outlying cells and noisy samples down, by Tukey's bisquare. See ``fit.outliers``.
    nonnegative : bool, mode or sequence of modes
        True keeps every factor and the core from being negative. Naming modes constrains only
        their factors. Those have columns of length 1, which are not orthogonal.
    smooth : mode or sequence of modes, optional
        Make these modes' loadings smooth curves of their labels, which are numbers or dates, or
        else of even steps. The data choose how smooth. Samples may all be seen on different
        days, and their means are then curves too. See ``fit.curves``.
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
    progress : bool, optional
        Count the sweeps on a bar. By default, a long fit to a large array does so in a terminal.

    Returns
    -------
    TuckerFit
        In principal-axes form, with the largest loading of each component positive. The
        samples' scores instead take the sign that makes their largest core cell positive.

    Examples
    --------
    >>> import fastmultiway as fm
    >>> x = fm.simulate_tucker((50, 30, 10), (5, 4, 3), noise_sd=0.5, rng=0).x
    >>> fit = fm.tucker(x, (5, 4, 3))
    >>> fit.factors[1].shape, fit.explained > 0.99
    ((30, 4), True)
    """
    values, labels = read_array(x, any_size=True)
    model = read_model(ranks, labels, nonnegative=nonnegative, smooth=smooth)
    source = read_source(values, labels, center, scale, cell_weights)
    effort = read_effort(n_starts, tol, max_iter, rng, init)
    start = read_init(init, labels, model.ranks)
    fit: TuckerFit = fit_dense(model, source, effort, start, robust, workers, progress)
    if fit.nonnegative:
        _warn_of_empty_components(fit)
    return fit


def _warn_of_empty_components(fit: TuckerFit) -> None:
    used = tuple(
        rank if factor is None else int(rows_along(fit.core, mode).any(1).sum())
        for mode, (factor, rank) in enumerate(zip(fit.reduced, fit.ranks, strict=True))
    )
    if used != fit.ranks:
        warn(
            f"Under nonnegative, the core uses only {used} of the ranks {fit.ranks}. Lower them, "
            "or constrain fewer modes if many cells are negative."
        )
