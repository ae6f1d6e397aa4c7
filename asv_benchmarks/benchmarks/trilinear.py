"""The jobs of the CP family."""

import math
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import fastmultiway as fm

from .job import Job, unexplained


def amino(missing: float = 0.0) -> np.ndarray:
    """Five fluorescence spectra of 201 x 61. They are not ours to ship, so asv may skip them."""
    import pandas as pd

    if "FASTMULTIWAY_REFERENCE" not in os.environ:
        raise NotImplementedError("FASTMULTIWAY_REFERENCE is not set.")
    frame = pd.read_csv(Path(os.environ["FASTMULTIWAY_REFERENCE"], "data", "amino.csv"))
    x = np.array(fm.from_long(frame, frame.columns[:3], "value"), order="C")
    x[np.random.default_rng(0).random(x.shape) < missing] = np.nan
    return x


def cube(congruence: float) -> np.ndarray:
    """Rank 10, with noise of 5% of the signal."""
    noise_sd = 0.05 * math.sqrt(10 + 90 * congruence**3)
    return fm.simulate_cp((100,) * 3, 10, congruence=congruence, noise_sd=noise_sd, rng=0).x


DATA: dict[str, tuple[Callable[[], np.ndarray], int, dict[str, Any]]] = {
    "amino": (amino, 3, {}),
    "amino, 20% missing": (partial(amino, 0.2), 3, {}),
    "amino, non-negative": (amino, 3, {"nonnegative": True}),
    "100x100x100, congruence 0.5": (partial(cube, 0.5), 10, {}),
    "100x100x100, congruence 0.9": (partial(cube, 0.9), 10, {}),
}


def dense(name: str, **options: Any) -> Job:
    load, rank, own = DATA[name]
    return Job(partial(fm.cp, load(), rank, **own, **options), unexplained)


def kinetic() -> Job:
    """Starts differ more than solvers do on these data, so both sides get the same one."""
    from tensorly.datasets import load_kinetic

    study, random = load_kinetic(), np.random.default_rng(0)
    x = np.where(study.missing_values_position, np.nan, study.tensor)
    start = [random.random((size, 4)) for size in x.shape]
    return Job(partial(fm.cp, np.ascontiguousarray(x), 4, init=start), unexplained)


def nonnegative_tucker() -> Job:
    return Job(partial(fm.tucker, amino(), (3, 3, 3), nonnegative=True, n_starts=1), unexplained)


def parafac2(**options: Any) -> Job:
    return Job(partial(fm.parafac2, list(amino()), 3, **options), unexplained)


def sparse(method: Callable[..., Any], **options: Any) -> Job:
    sim = fm.simulate_cp((40, 160, 8), 3, congruence=0.5, active={1: 0.25}, noise_sd=1.0, rng=0)

    def loss(result: Any) -> float:
        found = result.modes[1].stable if hasattr(result, "modes") else result.supports[1]
        return 1.0 - fm.support_scores(found, sim.supports[1]).f1

    return Job(partial(method, sim.x, 3, l1={1: "auto"}, **options), loss)


def rank_selection() -> Job:
    x = fm.simulate_cp((40, 30, 20), 4, congruence=0.5, noise_sd=1.0, rng=0).x
    return Job(partial(fm.select_cp_rank, x), lambda choice: abs(choice.rank - 4))


def halves() -> Job:
    x = fm.simulate_cp((40, 30, 20), 4, congruence=0.5, noise_sd=1.0, rng=0).x
    return Job(partial(fm.split_half, x, 4, rng=0), lambda found: 1.0 - found.scores.mean())


JOBS: dict[str, Callable[[], Job]] = {
    **{f"cp, one start, {name}": partial(dense, name, n_starts=1) for name in DATA},
    **{f"cp, default, {name}": partial(dense, name) for name in DATA},
    "cp, kinetic, from one start": kinetic,
    "tucker, non-negative, amino": nonnegative_tucker,
    "parafac2, one start, amino": partial(parafac2, n_starts=1),
    "parafac2, default, amino": parafac2,
    "sparse_cp": lambda: sparse(fm.sparse_cp),
    "cp_stability": lambda: sparse(fm.cp_stability, rng=0),
    "select_cp_rank": rank_selection,
    "split_half": halves,
}
