"""Sparse STATIS-dual."""

from typing import Any

import numpy as np

from ..._data.notices import ConvergenceWarning, warn
from ..._runtime.tasks import Runner
from ..._runtime.threads import serial_blas
from .compromise import Compromise
from .estimator import MAX_ITER, TOL, Estimate, Estimator
from .fit import shared_fields
from .normal_scores import NormalScores
from .sparse_fit import SparseStatisFit
from .study import Study, refuse_too_many


def pose(
    tables: Any,
    n_components: int,
    workers: int | None,
    *,
    scale: bool = True,
    normalize: bool = False,
    masses: Any = None,
    **options: Any,
) -> tuple[Study, Compromise, Estimator]:
    """Check the arguments, and weigh the tables. The caller holds BLAS to one thread."""
    runner = Runner(workers)
    study = Study.read(tables, True, scale, normalize, masses, runner)
    estimator = Estimator.read(study.read_count(n_components), study.shared.shape[0], **options)
    return study, study.compromise(runner), estimator


def fit_of(study: Study, compromise: Compromise, estimate: Estimate) -> SparseStatisFit:
    return SparseStatisFit(**shared_fields(study, compromise), **estimate._asdict())


def _refuse_empty(estimate: Estimate, compromise: Compromise) -> None:
    for k in np.flatnonzero(~estimate.axes.any(0)):
        shares, dense = compromise.axes(len(estimate.l1))
        ceiling = 2.0 * compromise.size * shares[k] * np.abs(dense[:, k]).max()
        raise ValueError(
            f"l1={estimate.l1[k]:.4g} empties axis {k + 1}: it keeps no variable. Lower it well "
            f"below {min(estimate.l1[k], ceiling):.4g}, or give n_nonzero."
        )


def fit_in_full(
    study: Study, compromise: Compromise, estimator: Estimator, scores: NormalScores | None
) -> SparseStatisFit:
    """The user's own fit, which tells them of any axis that it lacks."""
    estimate, asked = estimator.axes(compromise, scores), estimator.n_axes
    count = estimate.axes.shape[1]
    if not estimator.tests_noise:
        refuse_too_many(asked, count)
        _refuse_empty(estimate, compromise)
    elif count < asked:
        found = (
            f"Only {count} of the {asked} axes {'stands' if count == 1 else 'stand'} above the "
            "noise, so the rest are dropped."
            if count
            else "No axis stands above the noise, so the model is empty."
        )
        warn(f"{found} To describe the tables on {asked} regardless, give n_nonzero or keep.")
    return fit_of(study, compromise, estimate)


def trouble_with(fit: SparseStatisFit) -> str:
    message = f"The sparse axes did not converge in {fit.n_iter} steps. Raise max_iter, tol or l2."
    return "" if fit.converged else message


def sparse_statis_dual(
    tables: Any,
    n_components: int = 2,
    *,
    l1: Any = "auto",
    l2: float | str = "auto",
    n_nonzero: Any = None,
    keep: float | None = None,
    false_discovery: float | None = None,
    solver: str = "auto",
    tol: float = TOL,
    max_iter: int = MAX_ITER,
    scale: bool = True,
    normalize: bool = False,
    masses: Any = None,
    workers: int | None = None,
) -> SparseStatisFit:
    """STATIS-dual with axes that use few variables.

    With S the compromise, it minimises ``Σ_k θ_kᵀSθ_k − 2φ_kᵀSθ_k + l2·‖θ_k‖² + l1_k·‖θ_k‖₁``
    over Θ and orthonormal Φ. The axes are the θ_k, scaled to length 1, in falling order of
    variance. Where ``l1`` or ``n_nonzero`` differs between axes, they keep the order given.

    Parameters
    ----------
    tables, n_components, scale, normalize, masses, workers
        As for `statis_dual`.
    l1 : float, sequence of one for each axis, or "auto"
        "auto" keeps only the axes and variables that stand above the noise, with a 5% chance of
        any false variable, and takes the penalty from the noise too. So there may be fewer axes
        than ``n_components``, or none, with a `DegeneracyWarning`.
    l2 : float or "auto"
        "auto" is the leading eigenvalue of S, on the variables that are free to enter. It lets
        correlated variables enter together.
    n_nonzero : int or sequence of one for each axis, optional
        In place of ``l1``: the variables to keep. Those that tie are kept together.
    keep : float, optional
        In place of ``l1``: the sparsest fit with this share of the dense axes' variance, which
        is the best of `sparse_statis_dual_path`.
    false_discovery : float, optional
        With ``l1="auto"``: the expected share of false variables among those kept, to control
        in place of the chance of any.
    solver : {"auto", "cd", "varpro"}
        Solve each elastic net by coordinate descent, or take one proximal step (variable
        projection). The objective is not convex, so they can end in different local optima.
        ``n_nonzero`` always takes proximal steps.
    tol : float
        Stop when no axis changes by more than this share of its length.
    max_iter : int

    Returns
    -------
    SparseStatisFit

    Raises
    ------
    ValueError
        If ``l1`` empties an axis.

    Examples
    --------
    >>> import fastmultiway as fm
    >>> sim = fm.simulate_tables((60, 80, 70), 200, 2, n_active=8, rng=0)
    >>> fit = fm.sparse_statis_dual(sim.tables, 2)
    >>> bool((fit.support == sim.support).all())
    True
    """
    with serial_blas():
        study, compromise, estimator = pose(
            tables, n_components, workers, l1=l1, l2=l2, n_nonzero=n_nonzero, keep=keep,
            false_discovery=false_discovery, solver=solver, tol=tol, max_iter=max_iter,
            scale=scale, normalize=normalize, masses=masses,
        )  # fmt: skip
        scores = NormalScores.of(study) if estimator.tests_noise else None
        fit = fit_in_full(study, compromise, estimator, scores)
    if trouble := trouble_with(fit):
        warn(trouble, ConvergenceWarning)
    return fit
