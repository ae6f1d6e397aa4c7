"""Sparse CP and its stability."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorly

import fastmultiway as fm

from .support import assert_identical, close, normal
from .test_cp import slopes


def planted(shape=(30, 40, 6), rank=3, seed=0, nonnegative=False):
    """A quarter of the variables load on each component, and the noise has an SD of 1."""
    random = np.random.default_rng(seed)
    factors = [random.standard_normal((size, rank)) for size in shape]
    own = np.arange(shape[1])[:, None] % 4 == np.arange(rank)
    factors[1] = (factors[1] + 0.5 * np.sign(factors[1])) * own
    factors[2] += np.sign(factors[2])
    factors = [np.abs(factor) for factor in factors] if nonnegative else factors
    return tensorly.cp_to_tensor((None, factors)) + random.standard_normal(shape), factors


def loading_f1(found, loadings, truth):
    order = np.abs(truth.T @ loadings).argmax(1)
    return fm.support_scores(found[:, order], truth != 0.0).f1


@pytest.mark.parametrize("nonnegative", [False, True])
@pytest.mark.parametrize("missing", [0.0, 0.15])
def test_automatic_penalty_finds_the_loadings(nonnegative, missing):
    x, truth = planted(nonnegative=nonnegative)
    x[np.random.default_rng(1).random(x.shape) < missing] = np.nan
    fit = fm.sparse_cp(x, 3, l1={1: "auto"}, nonnegative=nonnegative)
    assert loading_f1(fit.factors[1] != 0.0, fit.factors[1], truth[1]) > 0.96
    assert not nonnegative or min(factor.min() for factor in fit.factors) >= 0.0
    assert fit.sse == pytest.approx(np.nansum((x - fit.reconstruct()) ** 2))
    assert fit.p_values(1)[truth[1].any(1)].max() < 1e-4
    for mode, factor in enumerate(fit.factors):
        close(fit.transform(x, mode), factor, 1e-3)


@pytest.mark.parametrize("nonnegative", [False, True])
def test_an_explicit_penalty_is_the_elastic_net(nonnegative):
    x = planted((8, 12, 4), 2, nonnegative=nonnegative)[0] * 2.0
    x -= 0.0 if nonnegative else x.mean(0)
    options = {"l1": {1: 12.0}, "l2": 0.1, "nonnegative": nonnegative, "n_starts": 1}
    fit = fm.sparse_cp(x, 2, refit=False, **options)
    assert fit.sse == pytest.approx(np.sum((x - fit.reconstruct()) ** 2))
    close(fit.transform(x, 1), fit.factors[1], 1e-4)
    gram = (fit.factors[0].T @ fit.factors[0]) * (fit.factors[2].T @ fit.factors[2])
    rhs = np.einsum("ijk,ir,kr->jr", x, fit.factors[0], fit.factors[2])
    if not nonnegative:
        expected = fm.elastic_net(gram, rhs, l1=12.0, l2=0.1)
        close(expected / np.linalg.norm(expected, axis=0), fit.factors[1], 1e-4)
    refitted = fm.sparse_cp(x, 2, **options)
    assert np.count_nonzero(refitted.factors[1]) == np.count_nonzero(fit.factors[1]) < 24
    for slope, factor in zip(slopes(refitted, x), refitted.factors, strict=True):
        assert np.abs(slope[factor != 0.0]).max() < 1e-5


@pytest.mark.parametrize("refit", [True, False])
@pytest.mark.parametrize("counts", [{1: 3}, (6, 3, 3)])
def test_n_nonzero_is_met(refit, counts):
    x = planted((8, 12, 4), 2)[0]
    fit = fm.sparse_cp(x, 2, n_nonzero=counts, refit=refit, center=0, n_starts=1)
    assert np.count_nonzero(fit.factors[1], 0).tolist() == [3, 3]
    close(fit.transform(x, 1), fit.factors[1], 1e-3)


def test_weighted_rows_equal_repeated_rows():
    x, counts = planted((8, 12, 4), 2)[0], 1 + np.arange(8) % 3
    options = {"l1": {1: 8.0}, "center": 0, "n_starts": 2}
    weighted = fm.sparse_cp(x, 2, cell_weights=counts[:, None, None], **options)
    repeated = fm.sparse_cp(x.repeat(counts, 0), 2, **options)
    close(weighted.reconstruct().repeat(counts, 0), repeated.reconstruct(), 1e-4)
    close(weighted.transform(x, 1), weighted.factors[1], 1e-4)


def test_noise_is_dropped():
    with pytest.warns(fm.DegeneracyWarning, match="only noise"):
        assert fm.sparse_cp(planted()[0], 5, l1={1: "auto"}, center=0).rank == 3
    for options in ({"l1": {1: "auto"}}, {"l1": 1e3}):
        with pytest.warns(fm.DegeneracyWarning, match="no structure|vanished"):
            empty = fm.sparse_cp(normal(20, 30, 5), 2, center=0, n_starts=1, **options)
        assert empty.rank == 0 and empty.explained == 0.0 and not empty.degenerate
        assert empty.summary() and empty.transform(normal(3, 30, 5)).shape == (3, 0)


def test_combinations_with_no_meaning_are_refused():
    x = planted((8, 12, 4), 2)[0]
    with pytest.raises(ValueError, match="unimodal, so it cannot be sparse"):
        fm.sparse_cp(x, 2, l1=1.0, unimodal=2, n_starts=1)
    with pytest.raises(ValueError, match='penalty="rows"'):
        fm.sparse_cp(x, 2, l1=1.0, penalty="rows", n_starts=1)
    with pytest.raises(TypeError, match="nonnegative"):
        fm.cp_stability(x, 2, nonegative=True)


@pytest.mark.parametrize("scheme", ["bootstrap", "bayesian", "pairs", "residual", "parametric"])
def test_stable_loadings_are_the_true_ones(scheme):
    x, truth = planted()
    result = fm.cp_stability(
        x, 3, l1={1: "auto"}, center=0, resampling=scheme, n_resamples=30, rng=0
    )
    assert loading_f1(result.loading_frequency(1) >= 0.8, result.fit.factors[1], truth[1]) > 0.96
    for drawn, factor in zip(result.loadings[1:], result.fit.factors[1:], strict=True):
        assert np.einsum("bir,ir->br", drawn, factor).min() > 0.98
    # Each resample centres the samples at its own mean, which shifts their scores.
    assert np.einsum("bir,ir->br", result.loadings[0], result.fit.factors[0]).min() > 0.5
    low, high = result.intervals(2)
    assert np.mean((low <= result.fit.factors[2]) & (result.fit.factors[2] <= high)) > 0.9


def test_executors_do_not_change_the_result():
    x = planted((8, 12, 4), 2, nonnegative=True)[0]
    options = {"n_nonzero": {1: 4}, "nonnegative": True, "n_resamples": 3, "n_starts": 1, "rng": 0}
    with ThreadPoolExecutor(2) as pool:
        pooled = fm.cp_stability(x, 2, executor=pool, **options)
    assert_identical(pooled, fm.cp_stability(x, 2, workers=1, **options))
