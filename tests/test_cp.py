"""CP, against other packages' best fits, planted models and its optimality conditions."""

import functools
import warnings

import numpy as np
import pytest
import tensorly
import xarray as xr
from scipy.optimize import isotonic_regression

import fastmultiway as fm

from .support import assert_identical, cases, close, may_degenerate, normal, real


@functools.cache
def shipped(name):
    if name == "kinetic":
        study = tensorly.datasets.load_kinetic()
        return np.where(study.missing_values_position, np.nan, study.tensor)
    loaders = {"covid": "load_covid19_serology", "il2": "load_IL2data"}
    return getattr(tensorly.datasets, loaders[name])().tensor if name in loaders else real(name)


def small(shape=(9, 8, 5), rank=2, **options):
    options = {"congruence": 0.3, "noise_sd": 0.3, "rng": 0} | options
    return fm.simulate_cp(shape, rank, **options)


def slopes(fit, x, weights=1.0):
    """Minus half the gradient for each factor, over the size of the terms that it sums."""
    residuals = np.nan_to_num(weights * (x - fit.reconstruct()))
    model = np.ones(fit.rank), list(fit.factors)
    product = tensorly.tenalg.unfolding_dot_khatri_rao
    size = np.linalg.norm(np.nan_to_num(weights * x))
    return [product(residuals, model, mode) / size for mode in range(x.ndim)]


def assert_optimal(fit, x, weights=1.0, tolerance=1e-5):
    for mode, (slope, factor) in enumerate(zip(slopes(fit, x, weights), fit.factors, strict=True)):
        if mode in fit.nonnegative:
            assert factor.min() >= 0.0
            slope = np.where(factor > 0.0, slope, np.maximum(slope, 0.0))
        if mode not in fit.fixed + fit.unimodal:
            assert np.abs(slope).max() < tolerance
    assert fit.sse == pytest.approx(np.nansum(weights * (x - fit.reconstruct()) ** 2))


@may_degenerate
@pytest.mark.parametrize("index", range(47))
def test_reaches_the_best_known_fit(index):
    case = cases("cp")[index]
    options = {key: case[key] for key in ("center", "scale", "nonnegative")}
    fit = fm.cp(shipped(case["data"]), case["rank"], **options)
    assert fit.total_ss == pytest.approx(case["total_ss"])
    assert fit.sse <= case["best_known_sse"] * (1 + (1e-3 if case["degenerate"] else 1e-6))
    assert fit.degenerate == case["degenerate"]
    if case["core_consistency"] and fit.sse >= case["sse"] * (1 - 1e-6):
        expected = case["core_consistency"]["weights_even"] / 100
        assert fit.core_consistency == pytest.approx(expected, rel=0.02, abs=0.005)


@pytest.mark.parametrize("shape", [(9, 8, 5), (3, 30, 4), (4, 5, 3, 6), (3, 4, 2, 3, 3)])
@pytest.mark.parametrize("missing", [0.0, 0.1])
def test_recovers_an_exact_model(shape, missing):
    truth = small(shape, noise_sd=0.0, missing=missing)
    fit = fm.cp(truth.x, 2, n_starts=3)
    close(fit.reconstruct(), truth.signal, 1e-7)
    close(tensorly.cp_to_tensor((fit.weights, list(fit.factors))), truth.signal, 1e-7)
    assert fm.factor_match(fit, truth) == pytest.approx(1.0)
    assert fit.converged and fit.core_consistency == pytest.approx(1.0)


def weights_of(kind, shape):
    draw = np.random.default_rng(1).random
    return {
        "none": np.ones((1, 1, 1)),
        "gaps": draw(shape) > 0.15,
        "visits": draw((shape[0], 1, shape[2])) > 0.55,
        "cells": draw(shape) + 0.1,
        "rows": draw((1, shape[1], 1)) + 0.1,
    }[kind] * 1.0


@pytest.mark.parametrize("nonnegative", [False, True, [1]])
@pytest.mark.parametrize("kind", ["none", "gaps", "visits", "cells", "rows"])
def test_meets_the_optimality_conditions(nonnegative, kind):
    shape = (14, 6, 15) if kind == "visits" else (9, 8, 5)
    x, weights = small(shape, nonnegative=True, noise_sd=0.1).x, weights_of(kind, shape)
    x[:, 0] -= 2.0 * (kind != "visits")  # So that the constraint binds.
    fit = fm.cp(x, 2, nonnegative=nonnegative, cell_weights=weights, n_starts=2)
    assert_optimal(fit, x, weights)
    assert np.all(np.diff(fit.weights) <= 0.0)
    for mode, factor in enumerate(fit.factors):
        close(np.linalg.norm(factor, axis=0), np.ones(2))
        close(fit.transform(x, mode, cell_weights=weights), factor, 1e-4)


@pytest.mark.parametrize("nonnegative", [False, True])
def test_no_unimodal_column_can_be_improved(nonnegative):
    peaks = np.exp(-0.5 * ((np.arange(14)[:, None] - [4, 9]) / 1.5) ** 2)
    x = np.einsum("ir,jr,kr->ijk", np.abs(normal(7, 2)), peaks, np.abs(normal(5, 2, seed=1)))
    x += 0.2 * normal(7, 14, 5)
    fit = fm.cp(x, 2, unimodal=1, nonnegative=nonnegative, n_starts=2)
    assert_optimal(fit, x)
    targets = fit.factors[1] + slopes(fit, x)[1] * np.linalg.norm(x) / fit.weights
    for column, y in zip(fit.factors[1].T, targets.T, strict=True):
        sides = (
            (isotonic_regression(y[:k]), isotonic_regression(y[k:], increasing=False))
            for k in range(1, 14)
        )
        fits = (np.r_[up.x, down.x].clip(0.0 if nonnegative else -np.inf) for up, down in sides)
        close(column, min(fits, key=lambda f: np.sum((y - f) ** 2)), 1e-4)
    assert fm.congruence(peaks, fit.factors[1]).min() > 0.95


@pytest.mark.parametrize("modes", [[1], [0, 2]])
def test_fixed_loadings_stay(modes):
    truth = small(missing=0.1)
    fit = fm.cp(truth.x, 2, fixed={m: -3.0 * truth.factors[m] for m in modes}, n_starts=2)
    assert_optimal(fit, truth.x)
    for mode in modes:
        close((truth.factors[mode].T @ fit.factors[mode]).min(1), [-1.0, -1.0])


def test_integer_weights_repeat_rows():
    x, counts = small().x, np.arange(9) % 3
    with pytest.warns(fm.DegeneracyWarning, match="no observed cell"):
        weighted = fm.cp(x, 2, cell_weights=counts[:, None, None], center=0, n_starts=2)
    repeated = fm.cp(x.repeat(counts, 0), 2, center=0, n_starts=2)
    assert weighted.sse == pytest.approx(repeated.sse)
    close(weighted.reconstruct().repeat(counts, 0), repeated.reconstruct(), 1e-4)


def test_a_robust_fit_ignores_wild_cells():
    truth = small((20, 12, 8))
    wild = np.random.default_rng(0).random(truth.x.shape) < 0.02
    x = truth.x + 15.0 * wild
    fit = fm.cp(x, 2, robust=True)
    assert fm.factor_match(fit, truth) > 0.99 > fm.factor_match(fm.cp(x, 2), truth)
    assert fit.outliers(x)[wild].all()


@may_degenerate
@pytest.mark.parametrize("seed", range(3))
def test_a_fit_does_not_explode_in_the_gaps(seed):
    """On most draws, plain least squares is thousands of times too large there."""
    x = real("kojima_girls").values
    held = np.broadcast_to(np.random.default_rng(seed).random((153, 1, 4)) < 0.2, x.shape)
    fit = fm.cp(gappy := np.where(held, np.nan, x), 4, n_starts=8)
    errors = np.nan_to_num(fit.reconstruct() - x)
    assert np.linalg.norm(errors[held]) < 0.5 * np.linalg.norm(x[held])
    assert fit.sse == pytest.approx(np.sum(errors[~held] ** 2))
    close(fit.transform(gappy), fit.factors[0], 1e-3)


def test_degeneracy_is_found_early():
    a, b = normal(2, 6)
    x = sum(np.einsum("i,j,k->ijk", *parts) for parts in ((a, a, b), (a, b, a), (b, a, a)))
    with pytest.warns(fm.DegeneracyWarning, match="cancel.*centring, nonnegative, or tucker"):
        fit = fm.cp(x, 2, n_starts=1)
    assert fit.degenerate and not fit.converged and fit.n_iter < 300


@pytest.mark.needs_jit
def test_layout_and_threads_do_not_matter():
    x = small((70, 50, 40), 3).x.astype(np.float32)
    fit = fm.cp(x.astype(float), 3, nonnegative=[], workers=1)
    assert_identical(fm.cp(x.astype(float), 3, workers=2), fit)
    for other in (x, np.asfortranarray(x), np.asfortranarray(x, float)):
        close(fm.cp(other, 3).factors[1], fit.factors[1], 1e-5)


@pytest.mark.parametrize("size", [1e-100, 1e100])
@pytest.mark.parametrize("nonnegative", [False, True])
def test_units_do_not_matter(size, nonnegative):
    x = small(nonnegative=True, missing=0.1).x
    fit, plain = (fm.cp(s * x, 2, nonnegative=nonnegative, n_starts=3) for s in (size, 1.0))
    close(fit.weights / size, plain.weights, 1e-4)
    assert fit.core_consistency == pytest.approx(plain.core_consistency, abs=1e-3)


def test_starts_can_be_given():
    x = small().x
    fit = fm.cp(x, 2, n_starts=2)
    assert (fit.n_agreeing, fit.n_starts) == (2, 2)
    assert fm.cp(x, 2, init=fit).n_iter <= 3
    for init in ("random", fm.cp(x, 1, n_starts=1), list(small().factors)):
        assert fm.cp(x, 2, init=init, n_starts=1).sse == pytest.approx(fit.sse)
    with pytest.warns(fm.ConvergenceWarning):
        assert not fm.cp(x, 2, init="random", n_starts=1, max_iter=2).converged


def test_labels_reach_every_output():
    x = xr.DataArray(
        small().x, [("who", list("abcdefghi")), ("what", range(8)), ("when", range(5))]
    )
    fit = fm.cp(x, 2, center="who", nonnegative=False, n_starts=2)
    close(fit.loadings("who").loc["c"], fit.factors[0][2])
    close(fit.to_xarray().when_loadings, fit.factors[2])
    assert fit.diagnostics(x, "who").leverage.sum() == pytest.approx(2.0)
    assert fit.component_shares.sum() == pytest.approx(fit.explained)
    assert "Core consistency" in fit.summary() and "rank=2" in repr(fit)
    assert fm.factor_match(fit, fm.cp(x[::-1].T, 2, center="who", n_starts=2)) > 0.99999


@pytest.mark.parametrize(
    ("x", "rank", "options", "message"),
    [
        (normal(5, 4), 2, {}, "three or more modes"),
        (normal(5, 4, 3), 13, {}, "cannot identify"),
        (normal(5, 4, 3), 0, {}, "at least 1"),
        (normal(5, 4, 3), (2, 2, 2), {}, "one whole number"),
        (normal(5, 4, 3), 2, {"fixed": {1: normal(4, 1)}}, "a column for every component"),
        (normal(5, 4, 3), 2, {"fixed": {1: np.zeros((4, 2))}}, "column of zeros"),
        (normal(5, 4, 3), 2, {"fixed": normal(4, 2)}, "dict"),
        (normal(5, 4, 3), 2, {"unimodal": "time"}, "names no mode"),
        (np.zeros((5, 4, 3)), 2, {}, "all zero"),
        (np.full((5, 4, 3), np.nan), 2, {}, "missing"),
        (np.full((5, 4, 3), np.inf), 2, {}, "infinite"),
    ],
)
def test_faults_are_refused_by_name(x, rank, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fm.cp(x, rank, **options)


@pytest.mark.parametrize(
    ("x", "rank", "options", "message"),
    [
        (-np.abs(normal(5, 4, 3)), 2, {"nonnegative": True}, "2 of the 2 components vanished"),
        (normal(5, 4, 3), 1, {"nonnegative": True, "center": 0}, "half negative"),
        (normal(5, 4, 1), 2, {}, "at most 1 components"),
        (normal(4, 3, 2), 5, {}, "at most 3 components"),
    ],
)
def test_doubtful_fits_say_why(x, rank, options, message):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit = fm.cp(x, rank, n_starts=2, **options)
    assert [message in str(w.message) for w in caught] == [True]
    assert fit.sse == pytest.approx(np.sum((x - fit.reconstruct()) ** 2), abs=1e-9)
    assert fit.summary()
