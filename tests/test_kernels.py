"""The four hot paths against plain references. CI also runs these with bounds checks on."""

import itertools

import numpy as np
import pytest
from sklearn.linear_model import ElasticNet

import fastmultiway as fm
from fastmultiway._algebra.alignment import align, best_matching
from fastmultiway._kernels import linalg
from fastmultiway._kernels.momentum import momentum, next_streak

from . import naive
from .support import assert_orthonormal, close, normal

SHAPES = [(1, 1), (7, 1, 3), (13, 11, 9), (3, 5, 2, 7), (67, 53, 41), (3, 1031, 47), (517, 263)]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_mode_product(shape, order, dtype):
    x = np.array(normal(*shape), dtype, order=order)
    for mode, size in enumerate(shape):
        for rank in (1, 2, 3, 5, 7, 10, 13, 25, 61):
            matrix = normal(rank, size, seed=rank)
            serial = fm.mode_product(x, matrix, mode, workers=1)
            close(serial, naive.mode_product(x.astype(float), matrix, mode), 1e-13)
            np.testing.assert_array_equal(fm.mode_product(x, matrix, mode, workers=2), serial)


def test_every_small_product():
    for rows in range(1, 19):
        for columns in range(1, 28):
            a, b = normal(rows, 5, seed=rows), normal(5, columns, seed=columns)
            close(fm.mode_product(b, a, 0), a @ b, 1e-14)
            close(fm.mode_product(a, b.T, 1), a @ b, 1e-14)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("workers", [1, 2])
def test_multi_mode_product(shape, workers):
    x, factors = normal(*shape), [normal(size, 2 + m, seed=m) for m, size in enumerate(shape)]
    for skip in (None, *range(len(shape))):
        found = fm.multi_mode_product(x, factors, skip=skip, transpose=True, workers=workers)
        close(found, naive.project(x, factors, skip), 1e-13)


def test_unfoldings_obey_the_kronecker_identity():
    core, (a, b, c) = normal(2, 3, 4), (normal(5, 2), normal(6, 3), normal(7, 4))
    x = naive.expand(core, [a, b, c])
    for mode, own, others in ((0, a, (c, b)), (1, b, (c, a)), (2, c, (b, a))):
        close(fm.unfold(x, mode), own @ fm.unfold(core, mode) @ np.kron(*others).T)
        np.testing.assert_array_equal(fm.fold(fm.unfold(x, mode), mode, x.shape), x)


@pytest.mark.parametrize(
    ("count", "size"), [(1, 1), (7, 3), (53, 9), (2001, 8), (11, 70), (2, 301)]
)
@pytest.mark.parametrize(("l1", "l2"), [(0.0, 0.1), (3.0, 0.0), (20.0, 0.5)])
@pytest.mark.parametrize("shared", [0.0, 30.0])
def test_elastic_net_is_optimal(count, size, l1, l2, shared):
    design = normal(40, size) + shared * normal(40, 1, seed=1)
    gram, rhs = design.T @ design, normal(count, 40, seed=2) @ design
    serial = fm.elastic_net(gram, rhs, l1=l1, l2=l2, workers=1)
    assert naive.distance_to_optimality(gram, rhs, serial, l1, l2) < 1e-7 * np.abs(rhs).max()
    np.testing.assert_array_equal(fm.elastic_net(gram, rhs, l1=l1, l2=l2, workers=2), serial)


def test_elastic_net_agrees_with_scikit_learn():
    design, targets, l1, l2 = normal(60, 11), normal(60, 23, seed=1), 9.0, 4.0
    alpha = (l1 / 2 + l2) / 60
    peer = ElasticNet(alpha=alpha, l1_ratio=l1 / 120 / alpha, fit_intercept=False, tol=1e-14)
    expected = peer.fit(design, targets).coef_
    found = fm.elastic_net(design.T @ design, targets.T @ design, l1=l1, l2=l2)
    close(found, expected, 1e-8)
    np.testing.assert_array_equal(found == 0.0, expected == 0.0)


@pytest.mark.parametrize("shape", [(1, 1), (5, 63), (65, 257), (131, 1), (203, 9001)])
@pytest.mark.parametrize("workers", [1, 2])
def test_jaccard(shape, workers):
    supports = normal(*shape) > 1.2
    supports[::4] = False
    expected = naive.jaccard(supports)
    close(fm.pairwise_jaccard(supports, workers=workers), expected, 1e-15)
    if len(supports) > 1:
        pairs = expected[np.triu_indices(len(supports), 1)]
        assert fm.support_stability(supports).jaccard == pytest.approx(pairs.mean())


@pytest.mark.parametrize("size", [1, 2, 5, 17, 40])
def test_small_linear_algebra(size):
    tall = normal(size + 9, size) * np.geomspace(1.0, 1e-4, size)
    values, vectors = linalg.eigh(tall.T @ tall)
    close(values, np.linalg.svd(tall, compute_uv=False) ** 2, 1e-13)
    close(vectors * values @ vectors.T, tall.T @ tall, 1e-13)
    tall[:, -1] = tall[:, 0]
    basis = linalg.orthonormalize(tall)
    assert_orthonormal(basis)
    close(basis @ basis.T @ tall, tall, 1e-12)


@pytest.mark.parametrize("size", [12, 13, 26, 90])
def test_eigh_on_both_sides_of_the_switch_to_lapack(size):
    basis, expected = np.linalg.qr(normal(size, size))[0], np.linspace(3.0, -1.0, size)
    values, vectors = linalg.eigh(basis * expected @ basis.T)
    close(values, expected, 1e-13)
    close(np.abs(vectors.T @ basis), np.eye(size), 1e-11)


def test_eigh_keeps_the_tiny_eigenvalues_of_a_large_graded_matrix():
    scales = np.random.default_rng(0).permutation(np.geomspace(1.0, 1e-12, 20))
    core = np.eye(20) + 0.1 * np.corrcoef(normal(20, 50))
    values = linalg.eigh(core * np.outer(scales, scales))[0]
    expected = np.linalg.slogdet(core)[1] + 2.0 * np.log(scales).sum()
    assert np.log(values).sum() == pytest.approx(expected, abs=1e-10)


def test_matching_beats_every_other_order():
    scores = normal(4, 6)
    best = max(itertools.permutations(range(6), 4), key=lambda m: abs(scores[range(4), m]).sum())
    assert tuple(best_matching(scores)) == best


def test_align_undoes_order_sign_and_length():
    reference = np.linalg.qr(normal(9, 4))[0]
    loadings = reference[:, [2, 0, 3, 1]] * [-3.0, 0.5, 0.0, -1.0]
    close(align(loadings, reference), reference * [1.0, 1.0, 1.0, 0.0])
    close(align(loadings, reference[:, :2]), reference[:, :2])


def test_momentum_with_restarts_beats_plain_descent():
    curvatures = np.geomspace(1.0, 1e-3, 10)
    ahead = previous = np.ones(10)
    streak = 0
    for _ in range(600):
        new = ahead - curvatures * ahead
        streak = next_streak(streak, (new - ahead) @ (new - previous) > 0.0)
        ahead, previous = new + momentum(streak) * (new - previous), new
    assert np.abs(new).max() < 1e-5  # Plain descent leaves 0.999 ** 600 = 0.55.


@pytest.mark.parametrize("shape", [(13, 11, 9), (5, 7, 3, 6), (71, 47, 43)])
@pytest.mark.parametrize("missing", [0.0, 0.1])
def test_whole_fits_on_ragged_sizes(shape, missing):
    ranks = (3, 2, 2, 2)[: len(shape)]
    x = fm.simulate_tucker(shape, ranks, missing=missing, noise_sd=0.1, rng=0).x
    for penalty in ("loadings", "rows"):
        result = fm.tucker_stability(x, ranks, n_resamples=2, center=0, penalty=penalty, rng=0)
        assert result.fit.sse == pytest.approx(np.nansum((x - result.fit.reconstruct()) ** 2))
    table = naive.rows(x, 1)
    fit = fm.sparse_statis_dual([table, table[1:]], 2, n_nonzero=3)
    assert np.count_nonzero(fit.axes) == 6
