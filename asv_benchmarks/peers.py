"""The peers' ways to do each job. Every one returns its loss, on the scale of ours."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyttb
import tensorly
from sklearn.decomposition import SparsePCA
from sklearn.linear_model import ElasticNet
from tensorly.decomposition import tucker

from .benchmarks.job import Job
from .benchmarks.workloads import OMICS_RANKS

TOL, MAX_ITER = 1e-8, 1000
STARTS = ("random", "svd")  # The one that is usually faster comes first.
RESAMPLES = 100


class Rival(NamedTuple):
    """Only ``run`` is timed."""

    run: Callable[[], Any]
    loss: Callable[[Any], float]
    repeats: float = 1.0  # How many such runs the job takes.


def _tensorly(x: np.ndarray, ranks: Any, start: str, **options: Any) -> Any:
    options = {"tol": TOL, "n_iter_max": MAX_ITER, "random_state": 0} | options
    return tucker(x, list(ranks), init=start, **options)


def _sse(x: np.ndarray, model: Any) -> float:
    return float(np.nansum(np.square(x - tensorly.tucker_to_tensor(model))))


def dense(job: Job) -> dict[str, Rival]:
    x, ranks = job.run.args
    total, seen = np.nansum(np.square(x)), ~np.isnan(x)
    filled, options = (x, {}) if seen.all() else (np.nan_to_num(x), {"mask": seen.astype(float)})
    rivals = {
        f"TensorLy, {start} start": Rival(
            functools.partial(_tensorly, filled, ranks, start, **options),
            lambda model: _sse(x, model) / total,
        )
        for start in STARTS
    }
    if seen.all():
        tensor = pyttb.tensor(np.asfortranarray(x))
        for start in ("nvecs", "random"):
            options = {"stoptol": TOL, "maxiters": MAX_ITER, "init": start, "printitn": 0}
            rivals[f"pyttb, {start} start"] = Rival(
                functools.partial(pyttb.tucker_als, tensor, list(ranks), **options),
                lambda found: _sse(x, (found[0].core.data, found[0].factor_matrices)) / total,
            )
    return rivals


def _preprocessed(x: np.ndarray) -> np.ndarray:
    """Centred across the first mode, and scaled within the second."""
    mean = np.nanmean if np.isnan(x[:, 0]).any() else np.mean
    centred = x - mean(x, 0)
    return centred / np.sqrt(mean(np.square(centred), (0, 2), keepdims=True))


def _omics_fit(x: np.ndarray) -> Any:
    cells = _preprocessed(x)
    if not np.isnan(x[:, 0]).any():
        return _tensorly(cells, OMICS_RANKS, "random")
    # With visits missing it can take a minute to converge, so it stops at its own default limit.
    options = {"mask": 1.0 - np.isnan(cells), "n_iter_max": 100}
    return _tensorly(np.nan_to_num(cells), OMICS_RANKS, "random", **options)


def omics(job: Job) -> dict[str, Rival]:
    x = job.run.args[0]

    def loss(model: Any) -> float:
        if job.run.func.__name__ == "select_ranks":
            return np.nan
        cells = _preprocessed(x)
        return _sse(cells, model) / np.nansum(np.square(cells))

    return {"one TensorLy fit, random start": Rival(functools.partial(_omics_fit, x), loss)}


def omics_refits(job: Job) -> dict[str, Rival]:
    """All the refits would take minutes, so a few stand for them."""
    x = job.run.args[0]
    draws = np.random.default_rng(0).integers(len(x), size=(1 if np.isnan(x).any() else 3, len(x)))
    rival = Rival(
        lambda: [_omics_fit(x[rows]) for rows in draws], lambda _: np.nan, RESAMPLES / len(draws)
    )
    return {f"100 dense TensorLy refits, from the time of {len(draws)}": rival}


def grid(job: Job) -> dict[str, Rival]:
    x, models = job.run.args[0], job.run().candidates.tolist()
    return {
        f"TensorLy loop, {start} start": Rival(
            lambda start=start: [_tensorly(x, ranks, start) for ranks in models],
            lambda fits: sum(_sse(x, model) for model in fits),
        )
        for start in STARTS
    }


def refits(job: Job) -> dict[str, Rival]:
    x, ranks = job.run.args
    draws = np.random.default_rng(0).integers(len(x), size=(RESAMPLES, len(x)))
    return {
        f"100 dense TensorLy refits, {start} start": Rival(
            lambda start=start: [_tensorly(x[rows], ranks, start) for rows in draws],
            lambda _: np.nan,
        )
        for start in STARTS
    }


def sparse_pca(job: Job) -> dict[str, Rival]:
    fit = job.run()
    stacked = np.vstack([fit.preprocessed(k) for k in range(len(fit.weights))])

    def run(alpha: float, method: str) -> Any:
        return SparsePCA(3, alpha=alpha, method=method, tol=TOL, random_state=0).fit(stacked)

    wanted = np.count_nonzero(fit.axes)
    alpha = min(
        (2, 3, 4, 6, 8), key=lambda a: abs(np.count_nonzero(run(a, "cd").components_) - wanted)
    )
    return {
        f"scikit-learn SparsePCA, {method}": Rival(
            functools.partial(run, alpha, method), lambda _: np.nan
        )
        for method in ("cd", "lars")
    }


def product(job: Job) -> dict[str, Rival]:
    x, matrix, mode = job.run.args
    ways = (
        lambda: matrix @ x.reshape(len(x), -1),
        lambda: matrix @ x,
        lambda: x.reshape(-1, x.shape[2]) @ matrix.T,
    )
    return {"NumPy matmul, no copy": Rival(ways[mode], lambda _: np.nan)}


def elastic_net(job: Job) -> dict[str, Rival]:
    (gram, rhs), l1, l2 = job.run.args, job.run.keywords["l1"], job.run.keywords["l2"]
    design, size = np.linalg.cholesky(gram).T, len(gram)
    targets, alpha = np.linalg.solve(design.T, rhs.T), (l1 / 2.0 + l2) / size
    model = ElasticNet(alpha=alpha, l1_ratio=l1 / (2 * size * alpha), fit_intercept=False, tol=TOL)

    def vectorised() -> np.ndarray:
        b, c, coupling = np.zeros(rhs.shape[::-1]), rhs.T.copy(), gram - np.diag(gram.diagonal())
        while True:
            before = b.copy()
            for j in range(size):
                pull = c[j] - coupling[j] @ b
                b[j] = (pull - np.clip(pull, -l1 / 2.0, l1 / 2.0)) / (gram[j, j] + l2)
            if np.abs(b - before).max() <= TOL * np.abs(b).max():
                return b.T

    return {
        "scikit-learn": Rival(lambda: model.fit(design, targets).coef_, job.loss),
        "vectorised NumPy": Rival(vectorised, job.loss),
    }


def jaccard(job: Job) -> dict[str, Rival]:
    def run() -> np.ndarray:
        members = job.run.args[0].astype(np.float32)
        shared = members @ members.T
        return shared / (shared.diagonal() + shared.diagonal()[:, None] - shared)

    return {"float32 matrix product": Rival(run, lambda _: np.nan)}


def long_table(job: Job) -> dict[str, Rival]:
    frame, modes, value = job.run.args
    return {"pandas to_xarray": Rival(lambda: frame.set_index(modes)[value].to_xarray(), job.loss)}
