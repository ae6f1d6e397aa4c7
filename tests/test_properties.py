"""Invariants on random shapes."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastmultiway as fm

from . import naive
from .support import assert_orthonormal, close, may_degenerate, may_not_converge, normal

quick = settings(derandomize=True, database=None, deadline=None, max_examples=60)


@st.composite
def problems(draw, smallest=1):
    shape = draw(st.lists(st.integers(smallest, 9), min_size=2, max_size=4))
    ranks = np.array([draw(st.integers(1, min(size, 4))) for size in shape])
    return tuple(shape), tuple(np.minimum(ranks, ranks.prod() // ranks)), draw(st.integers(0, 999))


@quick
@given(problems())
def test_a_fit_is_orthonormal_stationary_and_nested(problem):
    shape, ranks, seed = problem
    x = normal(*shape, seed=seed)
    fit = fm.tucker(x, ranks)
    assert_orthonormal(*fit.factors)
    assert fit.sse == pytest.approx(np.square(x - fit.reconstruct()).sum(), 1e-6, 1e-20)
    for mode, factor in enumerate(fit.factors):
        singular = np.linalg.svd(naive.rows(naive.project(x, fit.factors, mode), mode))[1]
        assert np.square(singular[: factor.shape[1]]).sum() == pytest.approx(fit.total_ss - fit.sse)
    assert fit.sse <= fm.tucker(x, 1).sse + 1e-9 * fit.total_ss


@quick
@given(problems(smallest=5), st.randoms(use_true_random=False), st.floats(1e-8, 1e8))
def test_a_clear_signal_is_equivariant(problem, random, unit):
    shape, ranks, seed = problem
    x = fm.simulate_tucker(shape, ranks, noise_sd=1e-4, rng=seed).x
    rows, modes = (random.sample(range(n), n) for n in (shape[0], len(shape)))
    moved = fm.tucker(unit * x[rows].transpose(modes), [ranks[m] for m in modes])
    close(
        moved.reconstruct(), unit * fm.tucker(x, ranks).reconstruct()[rows].transpose(modes), 1e-6
    )


@may_degenerate
@may_not_converge
@quick
@given(
    problems(smallest=5), st.sampled_from(["loadings", "rows"]), st.floats(0.0, 8.0), st.booleans()
)
def test_a_sparse_fit_reports_its_own_sse(problem, penalty, l1, gaps):
    shape, ranks, seed = problem
    x = fm.simulate_tucker((12, *shape), (1, *ranks), missing=0.05 * gaps, rng=seed).x
    fit = fm.sparse_tucker(x, (1, *ranks), l1=l1, penalty=penalty)
    assert fit.sse == pytest.approx(np.nansum(np.square(x - fit.reconstruct())))
    for factor in fit.factors:
        close(np.linalg.norm(factor, axis=0), np.ones(factor.shape[1]))


@quick
@given(st.integers(1, 30), st.integers(1, 14), st.integers(1, 60), st.floats(0.0, 9.0))
def test_the_elastic_net_is_optimal(rows, size, count, l1):
    design = normal(rows, size)
    gram, rhs = design.T @ design, normal(count, rows, seed=1) @ design
    b = fm.elastic_net(gram, rhs, l1=l1, l2=0.01)
    slope = 2.0 * (rhs - b @ gram - 0.01 * b)
    assert np.where(b, np.abs(slope - l1 * np.sign(b)), np.abs(slope) - l1).max() < 1e-6
