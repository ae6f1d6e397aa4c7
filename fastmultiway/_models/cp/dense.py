"""The least-squares CP model."""

from typing import Any

from ..._data.arrays import read_array
from ..._data.checks import Seed
from ..._model.dense import fit_dense
from ..._model.options import MAX_ITER, TOL, read_effort, read_init, read_source
from .fit import CPFit
from .options import read_model, warn_of_trouble


def cp(
    x: Any,
    rank: int,
    *,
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
    progress: bool | None = None,
) -> CPFit:
    """Fit a CP model, also called PARAFAC, by least squares.

    Minimises ``‖X − Σ_r λ_r a_r ∘ b_r ∘ … ‖²`` over the observed cells. Unlike Tucker's, these
    components cannot be rotated, so they can be the data's real sources.

    Parameters
    ----------
    x : array-like of shape (I_1, ..., I_N)
        Three or more modes. NaN and masked cells are missing.
    rank : int
    nonnegative : bool, mode or sequence of modes
        The modes whose loadings may not be negative. True means all.
    smooth : mode or sequence of modes, optional
        As for `tucker`. A smooth mode may be non-negative too, but not unimodal or fixed.
    unimodal : mode or sequence of modes, optional
        The modes whose loadings rise to one peak and then fall, in the order of their rows.
    fixed : dict of (I_n, rank) matrices, optional
        Loadings that are known beforehand, by mode, for the preprocessed data. The result has
        them with unit columns, in the order of its weights.
    center, scale, cell_weights, robust
        As for `tucker`.
    n_starts : int or "auto"
        "auto" takes 4 if the components stand far above the residual, and otherwise 25 to 64, or
        fewer on large data. It takes one if ``init`` gives factors.
    init : "auto", "random", CPFit or list of (I_n, rank) arrays
        The first start. "auto" is a fit to compressed data. An earlier fit may have another rank.
    tol : float
        Stop when an iteration lowers the SSE by less than this share of it.
    max_iter : int
        The most iterations for one start.
    rng : int, Generator or None
        Seeds the starts. The default is fixed, so the same input gives the same result.
    workers : int, optional
        Threads for large arrays. It never changes the result.
    progress : bool, optional
        Count the sweeps on a bar. By default, a long fit to a large array does so in a terminal.

    Returns
    -------
    CPFit
        Each component's largest loading is positive, but for the samples, which take the sign
        that is left. A degenerate fit comes with a `DegeneracyWarning`.

    Examples
    --------
    >>> import fastmultiway as fm
    >>> truth = fm.simulate_cp((30, 20, 10), 3, congruence=0.5, noise_sd=0.2, rng=0)
    >>> fit = fm.cp(truth.x, 3)
    >>> fit.factors[1].shape, fm.factor_match(fit, truth) > 0.99
    ((20, 3), True)
    """
    values, labels = read_array(x, any_size=True)
    model = read_model(
        rank, labels, nonnegative=nonnegative, unimodal=unimodal, smooth=smooth, fixed=fixed
    )
    source = read_source(values, labels, center, scale, cell_weights)
    effort = read_effort(n_starts, tol, max_iter, rng, init)
    start = read_init(init, labels, model.ranks)
    fit: CPFit = fit_dense(model, source, effort, start, robust, workers, progress)
    warn_of_trouble(fit)
    return fit
