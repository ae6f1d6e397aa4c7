"""Kernels give the same results as Python and as machine code. The inputs are tiny, to be quick."""

import warnings

import numpy as np
import pytest

import fastmultiway as fm
from fastmultiway._compiler.target import INTERPRETED

from .support import ROOT, close, normal, run_code

RANKS = (2, 2, 2)
ONCE = {"n_starts": 1, "workers": 1}
RESAMPLED = {"n_resamples": 2, "rng": 0, "workers": 1}

X = fm.simulate_tucker((12, 8, 4), RANKS, active=0.7, noise_sd=0.05, rng=0).x
GAPPY = np.where(normal(*X.shape) > 1.4, np.nan, X)
TABLES = [normal(9, 2, seed=h) @ normal(2, 7) + 0.2 * normal(9, 7, seed=5 + h) for h in range(3)]
TRILINEAR = fm.simulate_cp((7, 6, 4), 2, nonnegative=True, noise_sd=0.05, rng=0).x
VISIT = np.arange(4) == 0
DESIGN = X[:, :, 0]


def cells(model, x, *size, **options):
    return model(x, *size, **ONCE, **options).reconstruct()


CASES = {
    "tucker, float32": lambda: cells(fm.tucker, X.astype(np.float32), RANKS),
    "tucker, gaps": lambda: cells(fm.tucker, GAPPY, RANKS, center=0, scale=1),
    "sparse_tucker": lambda: cells(fm.sparse_tucker, X, RANKS),
    "sparse_tucker, rows": lambda: cells(fm.sparse_tucker, X, RANKS, penalty="rows"),
    "tucker_stability": lambda: fm.tucker_stability(X, RANKS, center=0, **RESAMPLED).loadings[1],
    "parafac2": lambda: np.array(fm.parafac2(TABLES, 1, n_starts=1).reconstruct()),
    "parafac2, gaps": lambda: np.array(
        fm.parafac2(GAPPY, 1, nonnegative=True, n_starts=1).reconstruct()
    ),
    "cp": lambda: cells(fm.cp, TRILINEAR, 2),
    "cp, constraints": lambda: cells(fm.cp, TRILINEAR, 2, nonnegative=True, unimodal=2),
    "cp, visits": lambda: cells(fm.cp, TRILINEAR, 1, cell_weights=np.eye(7, 4)[:, None] + VISIT),
    "sparse_cp": lambda: cells(fm.sparse_cp, TRILINEAR, 2, n_nonzero={1: 4}, nonnegative=True),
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
