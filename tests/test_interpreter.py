"""Kernels give the same results as Python and as machine code. The inputs are tiny, to be quick."""

import warnings
from functools import partial

import numpy as np
import pytest

import fastmultiway as fm
from fastmultiway._compiler.target import INTERPRETED

from .support import ROOT, close, normal, run_code

RANKS = (2, 2, 2)
ONCE = {"n_starts": 1, "max_iter": 20, "workers": 1}
RESAMPLED = {"n_resamples": 2, "rng": 0, **ONCE}

FACTORS = [normal(size, 2, seed=size) for size in (12, 8, 4)]
NOISE = 0.05 * normal(12, 8, 4)
X = np.einsum("ir,jr,kr->ijk", *FACTORS) + NOISE
POSITIVE = np.einsum("ir,jr,kr->ijk", *map(np.square, FACTORS)) + NOISE
GAPPY = np.where(normal(*X.shape, seed=1) > 1.4, np.nan, X)
TABLES = [normal(9, 2, seed=h) @ normal(2, 7) + 0.2 * normal(9, 7, seed=5 + h) for h in range(3)]
DESIGN = X[:, :, 0]
SETTINGS = {
    "plain": (X, {}),
    "gaps": (GAPPY, {"center": 0, "scale": 1}),
    "missing fibres": (np.where(np.isnan(GAPPY[:, :1]), np.nan, X), {}),
    "weights": (X, {"cell_weights": 1.0 + np.abs(normal(*X.shape, seed=2))}),
    "robust": (X + 9.0 * np.isnan(GAPPY) * (NOISE > 0.05), {"robust": True}),
}


def cells(model, x, *size, **options):
    return model(x, *size, **ONCE, **options).reconstruct()


def loadings(stability, x, size, **options):
    return stability(x, size, **RESAMPLED, **options).loadings[1]


CASES = {
    "tucker, float32": partial(cells, fm.tucker, X.astype(np.float32), RANKS),
    "sparse_tucker, rows": partial(cells, fm.sparse_tucker, X, RANKS, penalty="rows"),
    "sparse_tucker, counts": partial(cells, fm.sparse_tucker, X, RANKS, n_nonzero={1: 4}),
    "sparse_tucker, elastic net": partial(cells, fm.sparse_tucker, X, RANKS, l1=0.5, l2=0.1),
    "tucker, nonnegative": partial(cells, fm.tucker, POSITIVE, RANKS, nonnegative=True),
    "sparse_tucker, nonnegative": partial(
        cells, fm.sparse_tucker, POSITIVE, RANKS, nonnegative=True, l1=0.1
    ),
    "tucker, smooth": partial(cells, fm.tucker, GAPPY, RANKS, smooth=1),
    "cp, nonnegative": partial(cells, fm.cp, POSITIVE, 2, nonnegative=True),
    "cp, unimodal": partial(cells, fm.cp, POSITIVE, 2, unimodal=1),
    "cp, four modes": partial(cells, fm.cp, POSITIVE.reshape(6, 2, 8, 4), 2),
    **{
        f"{model.__name__}, {name}": partial(cells, model, x, size, **options)
        for model, size in (
            (fm.tucker, RANKS),
            (fm.sparse_tucker, RANKS),
            (fm.cp, 2),
            (fm.sparse_cp, 2),
        )
        for name, (x, options) in SETTINGS.items()
    },
    **{
        f"{stability.__name__}, {name}": partial(loadings, stability, x, size, center=0)
        for stability, size in ((fm.tucker_stability, RANKS), (fm.cp_stability, 2))
        for name, x in (("complete", X), ("gaps", GAPPY))
    },
    "select_ranks": lambda: fm.select_ranks(X, RANKS, **ONCE).sse,
    "select_cp_rank": lambda: fm.select_cp_rank(X, 3, **ONCE, rng=0).fit.reconstruct(),
    "parafac2": lambda: np.array(fm.parafac2(TABLES, 1, n_starts=1).reconstruct()),
    "sparse_statis_dual": lambda: fm.sparse_statis_dual(TABLES, 2, n_nonzero=4).axes,
    "elastic_net": lambda: fm.elastic_net(DESIGN.T @ DESIGN, X[:, :, 1], l1=0.1, l2=0.1),
    "pairwise_jaccard": lambda: fm.pairwise_jaccard(normal(70, 130) > 0.5),
}


def compute(name):
    with warnings.catch_warnings():  # Data this small give cause for them.
        warnings.simplefilter("ignore", fm.ConvergenceWarning)
        warnings.simplefilter("ignore", fm.DegeneracyWarning)
        return CASES[name]()


@pytest.fixture(scope="module")
def the_other_way(tmp_path_factory):
    path = tmp_path_factory.mktemp("results") / "all.npz"
    code = f"""
        from tests.test_interpreter import CASES, INTERPRETED, compute
        assert INTERPRETED is {not INTERPRETED}
        np.savez({str(path)!r}, **{{name: compute(name) for name in CASES}})
    """
    run_code(code, cwd=ROOT, NUMBA_DISABLE_JIT="0" if INTERPRETED else "1")
    with np.load(path) as results:
        return dict(results)


@pytest.mark.parametrize("name", CASES)
def test_results_are_the_same_compiled_or_not(name, the_other_way):
    found = compute(name)
    assert found.any()
    close(found, the_other_way[name], 1e-8)
