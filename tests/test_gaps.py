"""Gaps, fitted means, cell weights and robust fits."""

import numpy as np
import pytest

import fastmultiway as fm
from asv_benchmarks.benchmarks.designs import OPTIONS, RANKS, dropout, messy, row_f1

from . import naive
from .support import assert_identical, close, may_degenerate, normal, real


def small(seed=0, **options):
    return fm.simulate_tucker((12, 9, 5), 2, noise_sd=0.2, rng=seed, **options).x


def test_components_of_noise_at_the_edge_of_the_prior_converge():
    for seed in range(4):
        rng = np.random.default_rng(seed)
        x = 1.0 + 0.01 * rng.standard_normal((82, 36, 49))
        x[rng.random(x.shape) < 0.3] = np.nan
        assert fm.tucker(x, (4, 4, 1), n_starts=1, max_iter=2000).converged


def test_dropout_is_no_trend():
    profiles = [fm.tucker(dropout(seed), 1).factors[2][:, 0] for seed in range(10)]
    close(np.mean([p / p[:2].mean() for p in profiles], 0), np.ones(6), 0.07)


@may_degenerate
def test_missing_visits_of_uncentred_data_are_predicted():
    x = real("kojima_girls").values
    gaps = np.broadcast_to(np.random.default_rng(0).random((153, 1, 4)) < 0.2, x.shape)
    fitted = fm.tucker(np.where(gaps, np.nan, x), (4, 4, 2)).reconstruct()
    held = gaps & np.isfinite(fitted)
    assert np.linalg.norm((fitted - x)[held]) < 0.2 * np.linalg.norm(x[held])


def test_rows_solve_their_ridge_and_the_core_is_least_squares():
    x = small(missing=0.25)
    fit, seen = fm.tucker(x, 2, tol=1e-15), np.isfinite(x)
    residual = np.where(seen, x - fit.reconstruct(), 0.0)
    assert np.abs(naive.project(residual, fit.factors)).max() < 1e-5
    variance = fit.sse / (seen.sum() - 2 * (12 + 9 + 5 - 6) - 8)
    profiles = naive.rows(naive.expand(fit.core, [np.eye(2), *fit.factors[1:]]), 0)
    solved = []
    for row, kept in zip(naive.rows(x, 0), naive.rows(seen, 0), strict=True):
        h, prior = profiles[:, kept], 3 * variance * 12 * (1 - kept.mean())
        solved.append(np.linalg.solve(h @ h.T + prior * np.eye(2), h @ row[kept]))
    assert fm.subspace_distance(solved, fit.factors[0]) < 1e-6


def test_means_are_not_biased_by_who_is_observed():
    scores, loadings = np.linspace(-2, 2, 30), normal(20)
    signal = 5.0 + np.einsum("i,j,k->ijk", scores, loadings, np.ones(4))
    x = signal + 0.01 * normal(30, 20, 4, seed=1)
    x[:20, :, 3] = np.nan  # Only high scorers come to the last visit.
    fit = fm.tucker(x, 1, center=0)
    close(fit.means, np.full((1, 20, 4), 5.0), 0.01)
    close(fit.reconstruct(), signal, 0.01)
    assert fit.sse == pytest.approx(np.nansum(np.square(x - fit.reconstruct())))


@pytest.mark.parametrize("scale", [None, 1])
def test_an_unobserved_fibre_takes_its_mean_from_the_loadings(scale):
    peaks = [np.exp(-np.square(np.linspace(-3, 3, n)[:, None] - [-1, 1])) for n in (24, 18)]
    signal = np.einsum("ir,jr,kr->ijk", 1.0 + np.abs(normal(10, 2)), *peaks)
    band = np.abs(np.arange(24)[:, None] - np.arange(18) - 3) < 2
    x = np.where(band, np.nan, signal + 0.002 * normal(*signal.shape, seed=1))
    error = (fm.tucker(x, 2, center=0, scale=scale).reconstruct() - signal)[:, band]
    assert np.sqrt(np.square(error).mean()) < 0.01


@pytest.mark.parametrize("offset", [1e2, 1e3, 1e5])
@pytest.mark.parametrize("seed", range(3))
def test_gaps_in_data_with_a_large_mean(offset, seed):
    x = fm.simulate_tucker((30, 15, 8), (3, 3, 2), noise_sd=0.5, rng=seed).x
    x, gaps = x + offset * x.std(), np.random.default_rng(seed).random(x.shape) < 0.1
    attainable = np.square(fm.tucker(x, (4, 4, 3)).reconstruct() - x)[~gaps].sum()
    assert fm.tucker(np.where(gaps, np.nan, x), (4, 4, 3)).sse < 1.01 * attainable


@pytest.mark.parametrize("mode", range(3))
@pytest.mark.parametrize(
    ("method", "options"),
    [
        (fm.tucker, {"ranks": 2}),
        (fm.tucker, {"ranks": (2, None, 2), "center": 0, "scale": 1}),
        (fm.sparse_tucker, {"ranks": (2, 2, None), "l1": 0.5, "penalty": "rows", "center": 0}),
    ],
)
def test_whole_weights_on_rows_repeat_them(mode, method, options):
    x = small()
    counts = 1 + np.arange(x.shape[mode]) % 3
    weights = np.expand_dims(counts, tuple({0, 1, 2} - {mode}))
    fit, repeated = method(x, cell_weights=weights, **options), x.repeat(counts, mode)
    expected = method(repeated, **options)
    close(fit.reconstruct().repeat(counts, mode), expected.reconstruct(), 1e-4)
    close([fit.sse, fit.total_ss], [expected.sse, expected.total_ss], 1e-6)
    close(fit.transform(x), fit.factors[0], 1e-4)


def test_a_weighted_fit_is_stationary():
    x, weights = small(), np.random.default_rng(1).uniform(0.1, 3.0, (12, 9, 5))
    fit = fm.tucker(x, 2, cell_weights=weights, center=0, tol=1e-15)
    residual = weights * (x - fit.reconstruct())
    assert fit.sse == pytest.approx((residual**2 / weights).sum())
    assert np.abs(residual.sum(0)).max() < 1e-5
    for mode in range(3):
        slope = naive.rows(naive.project(residual, fit.factors, mode), mode)
        assert np.abs(slope @ naive.rows(fit.core, mode).T).max() < 1e-4
    close(fit.transform(x, cell_weights=weights), fit.factors[0], 1e-5)


def test_a_weight_of_zero_is_a_gap():
    x = small(missing=0.1)
    weighted = fm.tucker(np.nan_to_num(x, nan=1e6), 2, cell_weights=np.isfinite(x), center=0)
    close(weighted.reconstruct(), fm.tucker(x, 2, center=0).reconstruct(), 1e-5)
    assert_identical(fm.tucker(x, 2, cell_weights=1.0).core, fm.tucker(x, 2).core)


@pytest.mark.parametrize("weights", [-1.0, np.inf, 0.0, np.ones(4)])
def test_bad_weights_are_refused(weights):
    with pytest.raises(ValueError, match="cell_weights"):
        fm.tucker(small(), 2, cell_weights=weights)


@pytest.mark.parametrize(
    ("noise", "limit"), [("plain", 1.05), ("wild cells", 1.1), ("wild subject", 1.3)]
)
def test_a_robust_fit_is_as_good_as_one_to_plain_noise(noise, limit):
    ratios = []
    for seed in range(4):
        (x, signal), plain = messy(noise, seed), messy("plain", seed)[0]
        fits = fm.tucker(x, RANKS, center=0, robust=True), fm.tucker(plain, RANKS, center=0)
        ratios.append(np.divide(*(np.linalg.norm(fit.reconstruct() - signal) for fit in fits)))
        wild, flagged = np.abs(x - plain) > 9.0, fits[0].outliers(x)
        if noise == "wild cells":
            assert flagged[wild].mean() >= 0.95 and flagged[~wild].mean() < 0.001
        rows = np.flatnonzero(fits[0].diagnostics(x, 0)["outlier"]).tolist()
        assert rows == ([0] if noise == "wild subject" else [])
    assert np.mean(ratios) <= limit


@pytest.mark.parametrize("steps", [{}, {"center": 0, "scale": 1}])
def test_one_gross_cell_moves_no_robust_fit(steps):
    x = small()
    spoilt = x.copy()
    spoilt[3, 4, 2] = 1e4
    fit = fm.tucker(spoilt, 2, robust=True, **steps)
    close(fit.reconstruct(), fm.tucker(x, 2, **steps).reconstruct(), 0.05)
    assert np.argwhere(fit.outliers(spoilt)).tolist() == [[3, 4, 2]]
    assert fit.sse == pytest.approx(np.square((spoilt - fit.reconstruct()) / fit.scales).sum())
    close(fit.transform(spoilt), fit.factors[0], 0.02)


def test_robust_ranks_and_stability():
    x = messy("wild cells", 0, shape=(40, 60, 8))[0]
    choice = fm.select_ranks(x, (4, 4, 3), center=0, robust=True)
    assert choice.ranks == RANKS and choice.fit.robust
    listed = choice.sse[(choice.candidates == RANKS).all(1)].item()
    assert listed == pytest.approx(fm.tucker(x, RANKS, center=0).sse)
    result = fm.tucker_stability(x, RANKS, robust=True, n_resamples=10, rng=0, **OPTIONS)
    assert row_f1(result.modes[1].stable) >= 0.95
