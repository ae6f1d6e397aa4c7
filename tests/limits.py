"""A call past each limit, from each function that can reach it.

``python -m tests.limits`` makes them under a cap on memory, and prints how each one ended.
"""

import resource
from functools import partial

import numpy as np
import pandas as pd
import psutil

import fastmultiway as fm

HEADROOM = 2**30  # Bytes. Less than any array that a limit guards against.
TOO_LARGE = np.broadcast_to(1.0, (10**4,) * 3)
HALF_TOO_LARGE = np.broadcast_to(np.int8(1), (2**15, 2**15 + 1))
X = fm.simulate_tucker((60, 60, 60), 2, rng=0).x
LONG = fm.simulate_tucker((30_000, 3, 3), 2, rng=0).x
UNREDUCED = (None, 2, 2)
TABLES = fm.simulate_tables(rng=0).tables
WIDE = fm.simulate_tables((8, 8), 60_000, rng=0).tables
COUNT = np.arange(5000)

WITH_RANKS = [
    fm.tucker, fm.hosvd, fm.sparse_tucker, fm.sparse_tucker_path, fm.tucker_stability,
    fm.select_ranks, fm.cp, fm.sparse_cp, fm.cp_stability, fm.select_cp_rank, fm.split_half,
]  # fmt: skip
OF_ARRAYS = [
    *(partial(lambda f, x, **options: f(x, 2, **options), f) for f in WITH_RANKS),
    fm.mode_spectrum, fm.multiway_anova, partial(fm.unfold, mode=0), partial(fm.clr, mode=0),
    partial(fm.mode_product, matrix=[1.0], mode=0), partial(fm.multi_mode_product, matrices=None),
]  # fmt: skip
OF_TABLES = [
    fm.from_tables, fm.statis, fm.statis_dual, fm.sparse_statis_dual, fm.sparse_statis_dual_path,
    fm.statis_dual_stability, partial(fm.parafac2, rank=2),
]  # fmt: skip
OF_MATRICES = [
    fm.congruence, fm.subspace_distance, fm.support_scores, partial(fm.elastic_net, l1=1.0),
    lambda a, b: fm.factor_match([a], [b]), lambda a, _: fm.support_stability(a),
    lambda a, _: fm.pairwise_jaccard(a), lambda a, _: fm.fold(a, 0, a.shape),
]  # fmt: skip


def cells():
    for x in (TOO_LARGE, [HALF_TOO_LARGE] * 2):
        yield from (partial(function, x) for function in OF_ARRAYS + OF_TABLES)
    yield from (partial(function, dict.fromkeys("pq", HALF_TOO_LARGE)) for function in OF_TABLES)
    square = np.broadcast_to(1.0, (10**5,) * 2)
    yield from (partial(function, square, square) for function in OF_MATRICES)
    apart = [pd.DataFrame(np.ones((1, 2000)), [k], COUNT[:2000] + 2000 * k) for k in range(110)]
    yield partial(fm.from_tables, apart, join="outer")
    yield partial(fm.from_long, pd.DataFrame(dict.fromkeys("abcv", COUNT)), list("abc"), "v")
    yield partial(fm.hosvd(X, 2).transform, TOO_LARGE)
    yield partial(fm.simulate_tucker, TOO_LARGE.shape, 2)
    yield partial(fm.simulate_cp, TOO_LARGE.shape, 2)
    yield partial(fm.simulate_tables, (10**6, 10**6), 10**6)
    yield partial(fm.pairwise_jaccard, np.ones((10**5, 2), bool))
    yield partial(fm.mode_product, X[None], np.ones((10**5, 1)), 0)
    yield partial(fm.multi_mode_product, X, [np.ones((2000, 60))] * 3)
    yield partial(fm.tucker_stability, X, 50, n_resamples=10**6)
    yield partial(fm.cp_stability, LONG, 2, n_resamples=10**6)
    yield partial(fm.statis_dual_stability, WIDE, n_nonzero=2, n_resamples=10**6)
    yield partial(getattr, fm.statis_dual(WIDE), "compromise")
    yield partial(fm.statis_dual(WIDE).cross_product, 0)
    yield partial(fm.hosvd(np.tile(LONG, (2, 1, 1)), UNREDUCED).loadings, 0)


def modes():
    yield from (partial(function, np.ones((2,) * 17)) for function in OF_ARRAYS)
    yield partial(fm.simulate_tucker, (2,) * 17, 1)
    yield partial(fm.simulate_cp, (2,) * 17, 1)


def squares():
    yield partial(fm.sparse_tucker, LONG, UNREDUCED, l1={0: 1.0})
    yield partial(fm.sparse_tucker, LONG, UNREDUCED, n_nonzero={0: 5})
    yield partial(fm.tucker_stability, LONG, UNREDUCED, l1={0: 1.0}, n_resamples=2)
    yield partial(fm.sparse_tucker_path, LONG, UNREDUCED, modes=0)
    yield partial(fm.hosvd(LONG, UNREDUCED).rotate, modes=0)
    yield partial(fm.sparse_tucker(LONG, UNREDUCED, l1=0.0).rotate, "core", modes=0)
    for function in (fm.cp, fm.sparse_cp, fm.cp_stability, fm.select_cp_rank, fm.split_half):
        yield partial(function, LONG, 50_000)
    yield partial(fm.congruence, np.ones((3, 50_000)), np.ones((3, 50_000)))
    yield partial(fm.factor_match, [np.ones((3, 50_000))], [np.ones((3, 50_000))])
    yield partial(fm.factor_match, [np.ones((3, 4000))], [np.ones((3, 500_000))])


def counts():
    yield partial(fm.select_ranks, X, 60)
    for function in WITH_RANKS:
        if function is not fm.hosvd:
            yield partial(function, X, 2, n_starts=10**9)
    yield partial(fm.cp_stability, X, 2, n_resamples=10**9)
    yield partial(fm.split_half, X, 2, n_splits=10**9)
    yield partial(fm.parafac2, TABLES, 2, n_starts=10**9)
    yield partial(fm.tucker_stability, X, 2, n_resamples=10**9)
    yield partial(fm.statis_dual_stability, TABLES, n_resamples=10**9)
    yield partial(fm.statis_dual(TABLES).rv_test, 10**9)
    yield partial(fm.associate, fm.hosvd(X, 2), X[:, 0, 0], n_permutations=10**9)
    for many in ({"n_penalties": 10**9}, {"l1": range(10**9)}):
        yield partial(fm.sparse_tucker_path, X, 2, **many)
        yield partial(fm.sparse_statis_dual_path, TABLES, **many)
    yield partial(fm.false_selection_bound, 100, 5, 0.8, pairs=5001, assumption="r-concave")
    yield partial(fm.sparse_statis_dual, WIDE, l1=1e-9, solver="cd")


def magnitudes():
    for unit in (1e-200, 1e200):
        yield from (partial(function, unit * X, 2) for function in WITH_RANKS)
        yield partial(fm.parafac2, unit * X, 2)


def main():
    calls = [
        (kind, *item)
        for kind in (cells, modes, squares, counts, magnitudes)
        for item in enumerate(kind())
    ]
    cap = psutil.Process().memory_info().vms + HEADROOM
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    for kind, number, call in calls:
        try:
            call()
            ending = "accepted"
        except (ValueError, MemoryError) as error:
            ending = f"{type(error).__name__}: {error}"
        print(kind.__name__, number, ending, flush=True)


if __name__ == "__main__":
    main()
