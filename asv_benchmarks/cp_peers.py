"""The peers' ways to do the jobs of the CP family."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyttb
import tensorly
import tensortools
from tensorly import decomposition
from tensorly.parafac2_tensor import parafac2_to_tensor

from .benchmarks.job import Job
from .peers import RESAMPLES, STARTS, TOL, Rival

MAX_ITER = 2000
_REFITS = 25  # They stand for all the resamples.
_TENSORLY = {"tol": TOL, "n_iter_max": MAX_ITER, "random_state": 0}
_TENSORTOOLS = {"tol": TOL, "max_iter": MAX_ITER, "random_state": 0, "verbose": False}


def _loss(x: np.ndarray, cells_of: Callable[[Any], np.ndarray]) -> Callable[[Any], float]:
    return lambda model: np.nansum(np.square(x - cells_of(model))) / np.nansum(np.square(x))


def _pyttb(tensor: Any, rank: int) -> Any:
    np.random.seed(0)  # noqa: NPY002  (pyttb draws its start from the global generator.)
    return pyttb.cp_als(tensor, rank, stoptol=TOL, maxiters=MAX_ITER, printitn=0)[0]


def _by_tensorly(x: np.ndarray, rank: int, nonnegative: bool, start: Any) -> Rival:
    seen = ~np.isnan(x)
    method, options = decomposition.parafac, {"linesearch": True}
    if nonnegative:
        method, options = decomposition.non_negative_parafac_hals, {}
    elif not seen.all():
        options["mask"] = seen.astype(float)
    cells = np.nan_to_num(x)

    def run() -> Any:
        init = start if isinstance(start, str) else (np.ones(rank), [f.copy() for f in start])
        return method(cells, rank, init=init, **_TENSORLY, **options)

    return Rival(run, _loss(x, tensorly.cp_to_tensor))


def cp(job: Job) -> dict[str, Rival]:
    (x, rank), options = job.run.args, job.run.keywords
    nonnegative, seen = options.get("nonnegative", False), ~np.isnan(x)
    if "init" in options:
        return {"TensorLy, line search": _by_tensorly(x, rank, False, options["init"])}
    name = "HALS" if nonnegative else "line search"
    rivals = {
        f"TensorLy, {name}, {start} start": _by_tensorly(x, rank, nonnegative, start)
        for start in STARTS
    }
    methods = ("ncp_hals", "ncp_bcd") if nonnegative else ("cp_als" if seen.all() else "mcp_als",)
    arguments = (x, rank) if seen.all() else (np.nan_to_num(x), rank, seen)
    for method in methods:
        run = partial(getattr(tensortools, method), *arguments, **_TENSORTOOLS)
        rivals[f"tensortools, {method}"] = Rival(run, _loss(x, lambda fit: fit.factors.full()))
    if seen.all() and not nonnegative:
        run = partial(_pyttb, pyttb.tensor(np.asfortranarray(x)), rank)
        rivals["pyttb"] = Rival(run, _loss(x, lambda model: model.full().data))
    return rivals


def nonnegative_tucker(job: Job) -> dict[str, Rival]:
    x, ranks = job.run.args
    method = decomposition.non_negative_tucker_hals
    return {
        f"TensorLy, HALS, {start} start": Rival(
            partial(method, x, list(ranks), init=start, **_TENSORLY),
            _loss(x, tensorly.tucker_to_tensor),
        )
        for start in STARTS
    }


def parafac2(job: Job) -> dict[str, Rival]:
    tables, rank = job.run.args
    return {
        f"TensorLy, {start} start": Rival(
            partial(decomposition.parafac2, tables, rank, init=start, **_TENSORLY),
            _loss(np.array(tables), parafac2_to_tensor),
        )
        for start in STARTS
    }


def refits(job: Job) -> dict[str, Rival]:
    x, rank = job.run.args
    draws = np.random.default_rng(0).integers(len(x), size=(_REFITS, len(x)))
    each = [cp(Job(partial(job.run.func, x[rows], rank), job.loss)) for rows in draws]
    return {
        f"100 dense refits by {name}, from the time of {_REFITS}": Rival(
            lambda name=name: [rivals[name].run() for rivals in each],
            lambda _: np.nan,
            RESAMPLES / _REFITS,
        )
        for name in each[0]
    }
