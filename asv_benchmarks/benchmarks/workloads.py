"""The jobs that asv tracks, and that `compare` races against the peers."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import fastmultiway as fm

from . import trilinear
from .job import Job, unexplained

RANKS, OMICS_RANKS = (5, 4, 3), (5, 5, 3)
DESIGNS = {  # Shape, shares of active rows, and noise SD.
    "paper": ((50, 30, 10), (0.6, 0.5, 0.5), 0.5**0.5),
    "noisy": ((50, 30, 10), (0.6, 0.5, 0.5), 3.0),
    "harsh": ((50, 30, 10), (0.6, 0.5, 0.5), 6.0),
    "wide": ((40, 400, 8), (0.6, 0.05, 0.6), 3.0),
}
TENSORS = {
    "50x30x10": ((50, 30, 10), RANKS),
    "100x80x40": ((100, 80, 40), (8, 6, 4)),
    "40x3000x5": ((40, 3000, 5), (5, 8, 3)),
    "64x12x10x60": ((64, 12, 10, 60), (6, 4, 3, 5)),
    "300x300x300": ((300, 300, 300), (10, 10, 10)),
    "Indian Pines": (None, (10, 10, 8)),
}
SCHEMES = ("bootstrap", "bayesian", "pairs", "residual", "parametric")


def draw(design: str, seed: int, **options: Any) -> fm.TuckerSimulation:
    shape, active, noise_sd = DESIGNS[design]
    return fm.simulate_tucker(shape, RANKS, active=active, noise_sd=noise_sd, rng=seed, **options)


def normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).standard_normal(shape)


def support_f1(found: Any, truth: Any) -> float:
    """The mean over the modes."""
    return float(np.mean([fm.support_scores(a, b).f1 for a, b in zip(found, truth, strict=True)]))


def dense(name: str, missing: float = 0.0, **options: Any) -> Job:
    shape, ranks = TENSORS[name]
    if shape is None:
        from tensorly.datasets import load_indian_pines

        x = np.asarray(load_indian_pines().tensor, np.float64)
    else:
        x = fm.simulate_tucker(shape, ranks, missing=missing, rng=0).x
    return Job(partial(fm.tucker, x, ranks, **options), unexplained)


def omics(method: Callable[..., Any], missing: float = 0.0, **options: Any) -> Job:
    """Subjects by variables by visits. Each variable has its own level and units."""
    ranks, random = OMICS_RANKS, np.random.default_rng(1)
    sim = fm.simulate_tucker((100, 5000, 8), ranks, active=(1.0, 0.05, 1.0), noise_sd=1.0, rng=0)
    x = sim.x * random.lognormal(0.0, 0.5, (5000, 1)) + random.normal(5.0, 2.0, (5000, 1))
    x = np.where(random.random((100, 1, 8)) < missing, np.nan, x)

    def loss(result: Any) -> float:
        if isinstance(result, fm.TuckerStability):
            return 1.0 - fm.support_scores(result.modes[1].stable, sim.supports[1]).f1
        if isinstance(result, fm.SparseTuckerFit):
            return 1.0 - fm.support_scores(result.supports[1], sim.supports[1]).f1
        return (
            float(tuple(result.ranks) != ranks)
            if method is fm.select_ranks
            else unexplained(result)
        )

    arguments = (x,) if method is fm.select_ranks else (x, ranks)
    return Job(partial(method, *arguments, center=0, scale=1, **options), loss)


def grid(**options: Any) -> Job:
    path = Path(__file__).parents[2] / "examples" / "tutorial_data.json"
    x = np.array(json.loads(path.read_text(encoding="utf-8"))["x"])
    return Job(partial(fm.select_ranks, x, (6, 5, 3), **options), lambda found: found.sse.sum())


def sparse(method: Callable[..., Any], design: str, missing: float = 0.0, **options: Any) -> Job:
    sim = draw(design, 0, missing=missing)

    def loss(result: Any) -> float:
        if isinstance(result, fm.TuckerStability):
            return 1.0 - support_f1([metrics.stable for metrics in result.modes], sim.supports)
        return 1.0 - support_f1(getattr(result, "best", result).supports, sim.supports)

    return Job(partial(method, sim.x, RANKS, **options), loss)


def statis(method: Callable[..., Any], rows: Any, variables: int, **options: Any) -> Job:
    gaps = options.pop("missing", 0.0)
    sim = fm.simulate_tables(
        rows, variables, 3, n_active=min(60, variables // 10), missing=gaps, rng=0
    )

    def loss(result: Any) -> float:
        return unexplained(getattr(result, "fit", getattr(result, "best", result)))

    return Job(partial(method, sim.tables, 3, **options), loss)


def product(mode: int) -> Job:
    x, matrix = normal(300, 300, 300), normal(10, 300)
    expected = matrix @ np.moveaxis(x, mode, 0)[:, 0, 0]
    return Job(
        partial(fm.mode_product, x, matrix, mode),
        lambda out: np.abs(np.moveaxis(out, mode, 0)[:, 0, 0] - expected).max(),
    )


def contraction() -> Job:
    x, factors = normal(200, 150, 100), [normal(200, 9), normal(150, 7), normal(100, 5)]
    expected = factors[0][:, 0] @ (x @ factors[2][:, 0] @ factors[1][:, 0])
    run = partial(fm.multi_mode_product, x, factors, transpose=True)
    return Job(run, lambda core: abs(core[0, 0, 0] - expected))


def elastic_net() -> Job:
    design, l1, l2 = normal(40, 8), 6.0, 0.5
    gram, rhs = design.T @ design, normal(2000, 40) @ design

    def objective(b: np.ndarray) -> float:
        return ((b @ gram - 2.0 * rhs + l2 * b) * b + l1 * np.abs(b)).sum()

    return Job(partial(fm.elastic_net, gram, rhs, l1=l1, l2=l2), objective)


def jaccard() -> Job:
    supports = normal(1000, 20_000) > 1.0
    expected = (supports[0] & supports[1]).sum() / (supports[0] | supports[1]).sum()
    return Job(partial(fm.pairwise_jaccard, supports), lambda found: abs(found[0, 1] - expected))


def long_table(rows: int = 10_000_000) -> Job:
    import pandas as pd

    sizes = {"subject": rows // 10_000, "gene": 500, "visit": 20}
    levels = [[f"{name}{k}" for k in range(size)] for name, size in sizes.items()]
    frame = pd.MultiIndex.from_product(levels, names=list(sizes)).to_frame(index=False)
    frame["value"] = normal(rows)
    run = partial(fm.from_long, frame, list(sizes), "value")
    return Job(run, lambda x: float(np.isnan(x.values).mean()))


def labelled() -> Job:
    import xarray as xr

    x = draw("paper", 0).x
    coords = [
        (name, [f"{name}{k}" for k in range(n)]) for name, n in zip("abc", x.shape, strict=True)
    ]
    return Job(partial(fm.tucker, xr.DataArray(x, coords), RANKS), unexplained)


_stability = partial(sparse, fm.tucker_stability, "paper", rng=0)
_VISITS = {"omics": 0.0, "omics, visits missing": 0.2}
_VARIABLES = {"l1": {1: "auto"}}
_FIVE, _FOUR = (130,) * 5, (60, 80, 100, 70)

JOBS: dict[str, Callable[[], Job]] = {
    **{f"mode_product, mode {mode}": partial(product, mode) for mode in range(3)},
    "multi_mode_product": contraction,
    "elastic_net": elastic_net,
    "pairwise_jaccard": jaccard,
    **{f"tucker, one start, {name}": partial(dense, name, n_starts=1) for name in TENSORS},
    **{f"tucker, default, {name}": partial(dense, name) for name in TENSORS},
    "tucker, 20% missing": partial(dense, "100x80x40", 0.2, n_starts=1),
    **{
        f"tucker, one start, {k}": partial(omics, fm.tucker, v, n_starts=1)
        for k, v in _VISITS.items()
    },
    **{
        f"sparse_tucker, {k}": partial(omics, fm.sparse_tucker, v, **_VARIABLES)
        for k, v in _VISITS.items()
    },
    **{
        f"tucker_stability, {k}": partial(omics, fm.tucker_stability, v, rng=0, **_VARIABLES)
        for k, v in _VISITS.items()
    },
    "select_ranks, omics": partial(omics, fm.select_ranks),
    "tucker, labelled": labelled,
    "hosvd": lambda: Job(partial(fm.hosvd, normal(100, 80, 40), (8, 6, 4)), unexplained),
    "select_ranks, one start": partial(grid, n_starts=1),
    "select_ranks, default": grid,
    "select_ranks, cv": partial(grid, criterion="cv"),
    "sparse_tucker, loadings": partial(sparse, fm.sparse_tucker, "noisy"),
    "sparse_tucker, rows": partial(sparse, fm.sparse_tucker, "wide", penalty="rows"),
    "sparse_tucker, 30% missing": partial(sparse, fm.sparse_tucker, "paper", 0.3),
    "sparse_tucker_path": partial(sparse, fm.sparse_tucker_path, "noisy"),
    **{f"tucker_stability, {s}": partial(_stability, resampling=s) for s in SCHEMES},
    "tucker_stability, rows": partial(_stability, penalty="rows"),
    "tucker_stability, 10,000 resamples": partial(_stability, n_resamples=10_000),
    "statis": partial(statis, fm.statis, _FIVE, 500),
    "statis_dual": partial(statis, fm.statis_dual, _FIVE, 500),
    "statis_dual, 10% missing": partial(statis, fm.statis_dual, _FIVE, 500, missing=0.1),
    "sparse_statis_dual": partial(statis, fm.sparse_statis_dual, _FIVE, 500, n_nonzero=50),
    **{
        f"sparse_statis_dual, {size:,} variables": partial(
            statis, fm.sparse_statis_dual, _FOUR, size, n_nonzero=60
        )
        for size in (20_000, 50_000)
    },
    "sparse_statis_dual_path": partial(statis, fm.sparse_statis_dual_path, _FIVE, 500),
    "statis_dual_stability": partial(statis, fm.statis_dual_stability, _FOUR, 100, rng=0),
    "from_long": long_table,
    **trilinear.JOBS,
}
