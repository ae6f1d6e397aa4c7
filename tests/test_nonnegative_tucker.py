"""Non-negative Tucker models, against a peer's best fits and their optimality conditions."""

import numpy as np
import pytest

import fastmultiway as fm

from .support import cases, close, real

RANKS = 3, 3, 2


def mixture(seed=0, noise=0.05, floor=0.0, shape=(20, 24, 9)):
    """Each of the first 12 variables loads on one component. Returns x and those loadings."""
    rng, loadings = np.random.default_rng(seed), np.zeros((shape[1], 3))
    loadings[np.arange(12), np.arange(12) % 3] = 1.0 + rng.random(12)
    core = rng.random(RANKS) ** 4
    core[[0, 1, 2], [0, 1, 2], [0, 1, 0]] = 2.0
    factors = rng.random((shape[0], 3)) ** 3, loadings, rng.random((shape[2], 2)) ** 3
    x = np.einsum("abc,ia,jb,kc->ijk", core, *(factor + floor for factor in factors))
    return x + noise * rng.standard_normal(shape), loadings


def with_gaps(x):
    return np.where(np.random.default_rng(1).random(x.shape) < 0.2, np.nan, x)


def assert_optimal(fit, x, weights=1.0, held=()):
    """No slope where a parameter is free to move, and none upward from a bound."""
    residuals, (a, b, c) = np.nan_to_num((x - fit.reconstruct()) * weights), fit.factors
    blocks = [(fit.core, np.einsum("ijk,ia,jb,kc->abc", residuals, a, b, c), fit.nonnegative_core)]
    core = fit.core / np.linalg.norm(fit.core)
    for mode, formula in enumerate(["jb,kc->ia", "ia,kc->jb", "ia,jb->kc"]):
        if fit.reduced[mode] is not None:
            others = (f for m, f in enumerate(fit.factors) if m != mode)
            slopes = np.einsum(f"ijk,abc,{formula}", residuals, core, *others)
            slopes *= fit.factors[mode] != 0.0 if mode in held else 1.0
            blocks.append((fit.factors[mode], slopes, mode in fit.nonnegative))
    for values, slopes, bounded in blocks:
        assert not bounded or values.min() >= 0.0
        left = np.where(bounded & (values == 0.0), np.maximum(slopes, 0.0), slopes)
        assert np.abs(left).max() < 1e-4 * np.linalg.norm(residuals)


def test_default_fits_reach_the_best_of_tensorly():
    for case in cases("nonnegative_tucker"):
        fit = fm.tucker(real(case["data"]), case["ranks"], scale=case["scale"], nonnegative=True)
        assert fit.sse <= 1.001 * case["sse"], case


@pytest.mark.parametrize("nonnegative", [True, 1, (0, 2)])
@pytest.mark.parametrize("ranks", [RANKS, (None, 3, 2), (3, 3, None), (None, 3, None)])
@pytest.mark.parametrize("kind", ["complete", "gaps", "rows", "cells"])
def test_fits_are_optimal_and_score_their_own_rows(nonnegative, ranks, kind):
    # With a free core, least squares has a minimum only if the true loadings avoid their bounds.
    x, rng = mixture(floor=0.0 if nonnegative is True else 0.3)[0], np.random.default_rng(2)
    x = with_gaps(x) if kind == "gaps" else x
    weights = 0.2 + rng.random({"rows": (20, 1, 1), "cells": x.shape}.get(kind, (1, 1, 1)))
    weights = weights if weights.size > 1 else np.ones(x.shape)
    fit = fm.tucker(x, ranks, nonnegative=nonnegative, cell_weights=weights, n_starts=1)
    assert_optimal(fit, x, weights)
    assert fit.sse == pytest.approx(np.nansum(weights * (x - fit.reconstruct()) ** 2))
    assert fit.core_shares.sum() == pytest.approx(fit.explained)
    close(fit.transform(x, 1, cell_weights=weights), fit.factors[1], 1e-4)


@pytest.mark.parametrize("ranks", [RANKS, (None, 3, None)])
def test_a_free_core_does_not_let_columns_merge(ranks):
    x, loadings = mixture()
    fit = fm.tucker(with_gaps(x), ranks, nonnegative=1)
    assert (fit.factors[1].T @ loadings / np.linalg.norm(loadings, axis=0)).max(0).min() > 0.98
    assert fit.sse < 1.02 * fm.tucker(with_gaps(x), ranks).sse
    assert np.abs(fit.reconstruct()).max() < 1.5 * x.max()


def test_new_rows_solve_the_constrained_problem(tmp_path):
    from scipy.optimize import nnls

    fm.tucker(mixture()[0], RANKS, nonnegative=True).save(tmp_path / "fit.npz")
    fit, new = fm.load(tmp_path / "fit.npz"), np.random.default_rng(0).standard_normal((5, 24, 9))
    design = np.einsum("abc,jb,kc->jka", fit.core, *fit.factors[1:]).reshape(-1, 3)
    close(fit.transform(new), [nnls(design, row.ravel())[0] for row in new], 1e-8)


def test_a_robust_fit_ignores_wild_cells():
    clean = mixture()[0]
    x = clean + 50.0 * (np.random.default_rng(3).random(clean.shape) < 0.01)
    fit = fm.tucker(x, RANKS, nonnegative=True, robust=True)
    assert min(part.min() for part in (fit.core, *fit.factors)) >= 0.0
    assert (fit.reconstruct() - clean).std() < 0.06


@pytest.mark.parametrize(
    "options",
    [
        {"l1": {1: "auto"}},
        {"l1": {1: 1.0}},
        {"n_nonzero": {1: 4}},
        {"l1": {1: 1.0}, "refit": False},
    ],
)
@pytest.mark.parametrize("nonnegative", [True, 1])
def test_sparse_fits_find_the_true_zeros(options, nonnegative):
    x, loadings = mixture()
    fit = fm.sparse_tucker(x, RANKS, nonnegative=nonnegative, **options)
    assert sorted(map(tuple, fit.factors[1].T > 0.0)) == sorted(map(tuple, loadings.T > 0.0))
    assert fit.factors[1].min() == 0.0
    close(fit.transform(x, 1), fit.factors[1], 1e-4)
    if fit.refitted:
        assert_optimal(fit, x, held=[1])


@pytest.mark.parametrize("options", [{"l1": {1: 1.0}}, {"n_nonzero": {1: 12}}])
@pytest.mark.parametrize("nonnegative", [True, 1, 0])
def test_whole_rows_are_selected_and_then_fitted(options, nonnegative):
    x = mixture()[0]
    fit = fm.sparse_tucker(x, RANKS, nonnegative=nonnegative, penalty="rows", **options)
    assert np.flatnonzero(fit.supports[1]).tolist() == list(range(12))
    assert_optimal(fit, x, held=[1])
    close(fit.transform(x, 1), fit.factors[1], 1e-4)


@pytest.mark.parametrize("options", [{}, {"penalty": "rows"}, {"resampling": "residual"}])
def test_resamples_are_nonnegative_and_keep_the_active_rows(options):
    x = with_gaps(mixture()[0])
    result = fm.tucker_stability(x, RANKS, nonnegative=True, n_resamples=6, rng=0, **options)
    assert np.flatnonzero(result.modes[1].stable).tolist() == list(range(12))
    assert min(loadings.min() for loadings in result.loadings) >= 0.0
    assert result.refit(x).core.min() >= 0.0


def test_ranks_paths_and_halves():
    x = mixture()[0]
    choice = fm.select_ranks(x, (4, 4, 3), nonnegative=True)
    assert choice.ranks == RANKS
    assert_optimal(choice.fit, x)
    best = fm.sparse_tucker_path(x, RANKS, modes=1, n_penalties=4, nonnegative=True).best
    assert (np.count_nonzero(best.factors[1]), best.core.min() >= 0.0) == (12, True)
    assert fm.split_half(x, RANKS, model="tucker", nonnegative=True, n_splits=2, rng=0).score > 0.95


def test_free_modes_may_be_centred_and_rotated():
    x = with_gaps(mixture(floor=0.3)[0])
    fit = fm.tucker(x, RANKS, nonnegative=1, center=0)
    turned = fit.rotate()
    close(turned.reconstruct(), fit.reconstruct())
    close(turned.factors[1], fit.factors[1])
    assert_optimal(fit, x)


def test_components_that_negative_data_leave_empty_are_named():
    x = -np.ones((6, 5, 4))
    x[0, 0, 0] = 1.0
    with pytest.warns(fm.DegeneracyWarning, match=r"uses only \(1, 1, 1\)"):
        assert fm.tucker(x, 2, nonnegative=True).sse == pytest.approx(x.size - 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: fm.tucker(-np.abs(x), 2, nonnegative=True), "no positive one"),
        (lambda x: fm.tucker(x, 2, nonnegative=True, center=0), "sum to zero"),
        (lambda x: fm.tucker(x, 2, nonnegative=True).rotate(), "nonnegative mode"),
        (lambda x: fm.tucker(x, 2, nonnegative=True, smooth=2), "both smooth and nonnegative"),
        (lambda x: fm.tucker(x, (12, 12, 8), nonnegative=True), "at most 1,000"),
        (
            lambda x: fm.sparse_tucker(x, 2, nonnegative=1, l1=1, penalty="rows", refit=False),
            "needs refit",
        ),
    ],
)
def test_refusals_name_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call(mixture()[0])
