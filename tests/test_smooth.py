"""Smooth loadings, against the truth, a naive solver and the fits' own rows."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import fastmultiway as fm
from fastmultiway._algebra.splines import Splines, pack, smooth_rows
from fastmultiway._kernels.rows import RowProblems

FITS = [(fm.tucker, (2, 2, 2)), (fm.cp, 2), (fm.sparse_tucker, (2, 2, 2)), (fm.sparse_cp, 2)]
ACTIVE = 12


def true_curves(days):
    return np.c_[np.cos(np.asarray(days) / 30.0), np.exp(-np.square((np.asarray(days) - 70) / 35))]


def study(seed=0, noise=0.3, level=0.0, share=0.05):
    """40 subjects, each seen on its own few days. The first variables carry two components."""
    rng, days = np.random.default_rng(seed), np.arange(160)
    scores, loadings = rng.standard_normal((40, 2)), np.zeros((24, 2))
    loadings[: ACTIVE // 2, 0] = loadings[ACTIVE // 2 : ACTIVE, 1] = 2.0
    cells = np.einsum("ir,jr,kr->ijk", scores - scores.mean(0), loadings, true_curves(days))
    cells += noise * rng.standard_normal(cells.shape) + level * np.sin(days / 50.0)
    seen = rng.permuted(np.tile(days < share * len(days), (40, 1)), axis=1)
    cells = np.where(seen[:, None], cells, np.nan)
    return xr.DataArray(cells, dims=("subject", "variable", "day"), coords={"day": days})


def agreement(curves, days):
    """The least cosine between a true curve and the span of these."""
    truth = true_curves(days) / np.linalg.norm(true_curves(days), axis=0)
    return np.linalg.norm(np.linalg.qr(curves)[0].T @ truth, axis=0).min()


def test_rows_are_solved_as_one_penalised_regression():
    rng = np.random.default_rng(0)
    splines = Splines.over(0, rng.random(30))
    designs, targets = rng.standard_normal((30, 4, 2)), rng.standard_normal((30, 4))
    grams, rhs = designs.transpose(0, 2, 1) @ designs, np.einsum("icr,ic->ir", designs, targets)
    penalty = np.array([[2.0, 0.5], [0.5, 1.0]]) * 1e-4
    found = smooth_rows(RowProblems(pack(grams), rhs, np.zeros(30), np.ones(2)), splines, penalty)
    whole = np.einsum("icr,ik->icrk", designs, splines.basis).reshape(120, -1)
    system = whole.T @ whole + np.kron(penalty, splines.roughness)
    expected = np.linalg.solve(system, whole.T @ targets.ravel()).reshape(2, -1)
    assert_allclose(found, splines.basis @ expected.T, atol=1e-9)


@pytest.mark.parametrize(("function", "ranks"), FITS)
def test_curves_means_and_scores_survive_scattered_visits(function, ranks, tmp_path):
    x = study(level=5.0)
    function(x, ranks, smooth="day", center="subject").save(tmp_path / "fit.npz")
    fit, days, between = fm.load(tmp_path / "fit.npz"), x.day.values, np.arange(0.5, 159)
    assert fit.smooth == (2,)
    assert fit.converged
    assert x.isnull().all(("subject", "variable")).any()  # Those days get their curves' values.
    assert np.isfinite(fit.reconstruct()).all()
    assert agreement(fit.curves("day", between), between) > 0.98
    assert_allclose(fit.curves(2, days), fit.factors[2], atol=1e-10)
    assert np.abs(fit.means[0, -1] - 5.0 * np.sin(days / 50.0)).mean() < 0.1
    assert_allclose(fit.transform(x), fit.factors[0], atol=1e-3)
    one = x[3].dropna("day", how="all")
    assert_allclose(fit.transform(one), fit.transform(x[3]), atol=1e-8)
    assert_allclose(fit.transform(one.assign_coords(day=one.day + 0.1)), fit.factors[0][3:4], 0.05)


def test_a_new_subject_on_other_days_gets_the_scores_that_made_it():
    fit, days = fm.cp(study(), 2, smooth="day"), np.array([3.3, 41.7, 41.9, 90.2, 150.5])
    scores = np.array([0.1, -0.2])
    cells = fit.factors[1] @ (fit.curves("day", days) * scores * fit.weights).T
    new = xr.DataArray(cells, dims=("variable", "day"), coords={"day": days})
    assert_allclose(fit.transform(new)[0], scores, rtol=0.02)


def test_order_and_kind_of_labels_do_not_matter():
    x, order = study(), np.random.default_rng(0).permutation(160)
    dates = pd.Timestamp("2020-02-01") + pd.to_timedelta(x.day.values, "D")
    fit = fm.tucker(x, (2, 2, 2), smooth="day")
    dated = fm.tucker(x.assign_coords(day=dates)[:, :, order], (2, 2, 2), smooth="day")
    assert_allclose(dated.factors[2], fit.factors[2][order], atol=1e-4)
    assert_allclose(dated.curves("day", "2020-02-11 12:00"), fit.curves("day", 10.5), atol=1e-4)
    assert_allclose(fm.tucker(x.values, (2, 2, 2), smooth=2).factors[2], fit.factors[2], atol=1e-4)
    with pytest.raises(ValueError, match="must hold finite dates"):
        dated.curves("day", [3.0])


@pytest.mark.parametrize(
    "options",
    [{"robust": True}, {"scale": 1, "center": 0}, {"cell_weights": np.linspace(1, 2, 160)}],
)
@pytest.mark.parametrize("share", [0.05, 0.9, 1.0])
def test_other_options_and_any_share_of_gaps(options, share):
    x = study(share=share)[:, :14]
    fit = fm.tucker(x, (2, 2, 2), smooth="day", **options)
    assert fit.converged
    assert agreement(fit.factors[2], x.day) > 0.98
    assert_allclose(fit.transform(x), fit.factors[0], atol=0.02 if fit.robust else 1e-3)


def test_unreduced_modes_two_smooth_modes_and_matrices():
    x = study(share=1.0, noise=2.0)
    rough = agreement(fm.tucker(x, (2, 2, 2)).factors[2], x.day)
    assert agreement(fm.tucker(x, (None, 2, 2), smooth="day").factors[2], x.day) > rough
    assert agreement(fm.tucker(x, (2, 2, 2), smooth=(1, 2)).factors[2], x.day) > rough
    sampled = study(share=0.1)[:, 0]
    curve = fm.tucker(sampled, (1, 1), smooth="day").factors[1][:, 0]
    assert abs(np.corrcoef(curve, true_curves(x.day)[:, 0])[0, 1]) > 0.99


def test_a_smooth_mode_of_cp_may_be_nonnegative():
    fit = fm.cp(study()[:, ACTIVE // 2 :], 1, smooth="day", nonnegative="day")
    assert fit.factors[2].min() >= 0.0
    assert np.corrcoef(fit.factors[2][:, 0], true_curves(range(160))[:, 1])[0, 1] > 0.99


@pytest.mark.parametrize(
    ("function", "ranks", "options"),
    [
        (fm.tucker_stability, (2, 2, 2), {"scale": 1}),
        (fm.tucker_stability, (2, 2, 2), {"resampling": "residual", "retune": True}),
        (fm.cp_stability, 2, {"resampling": "pairs"}),
    ],
)
def test_stability_finds_the_active_variables(function, ranks, options):
    x = study(level=5.0)
    result = function(x, ranks, smooth="day", center=0, n_resamples=6, rng=0, **options)
    assert np.flatnonzero(result.modes[1].stable).tolist() == list(range(ACTIVE))
    assert agreement(result.loadings[2].mean(0), x.day) > 0.98


def test_mean_curves_are_fitted_with_the_model():
    assert fm.cp(study(noise=1e-3, level=1.0), 2, smooth="day", center=0).explained > 0.9999


def test_wild_cells_are_found_among_scattered_visits():
    x = study(level=3.0)
    wild = (np.random.default_rng(0).random(x.shape) < 0.01) & x.notnull().values
    fit = fm.tucker(x + 50.0 * wild, (2, 2, 2), smooth="day", center=0, robust=True)
    assert (fit.outliers(x + 50.0 * wild) != wild).sum() <= 2


def test_noise_selects_nothing():
    x = study(noise=1e4)
    with pytest.warns(fm.DegeneracyWarning, match="no structure"):
        fm.sparse_tucker(x, (2, 2, 2), smooth="day", center=0)


def test_ranks_paths_and_halves():
    x = study()
    choice = fm.select_ranks(x, 3, smooth="day")
    assert (choice.ranks, choice.fit.smooth) == ((2, 2, 2), (2,))
    assert fm.select_cp_rank(x, 3, smooth="day").rank == 2
    path = fm.sparse_tucker_path(x, (2, 2, 2), modes=1, n_penalties=4, smooth="day")
    assert path.best.supports[1].sum() == ACTIVE
    assert fm.split_half(x, 2, smooth="day", center=0, n_splits=2, rng=0).score > 0.9


def test_parameters_are_those_of_the_splines():
    x = study(share=0.02)[:, :1]
    assert fm.tucker(x, (1, 1, 1), smooth="day").converged
    with pytest.raises(ValueError, match="too few observed cells"):
        fm.tucker(x, (3, 1, 3), smooth="day")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: fm.tucker(x, (2, 2, None), smooth="day"), "must be reduced"),
        (lambda x: fm.tucker(x[:, :, :2], (1, 1, 1), smooth="day"), "distinct positions"),
        (lambda x: fm.tucker(x, 2, smooth="day", scale="day"), "scale cannot name"),
        (lambda x: fm.sparse_tucker(x, 2, smooth="day", l1={"day": 1}), "cannot be sparse"),
        (lambda x: fm.cp(x, 2, smooth="day", unimodal="day"), "cannot be unimodal"),
        (lambda x: fm.tucker_stability(x, 2, smooth="day", mode="day"), "not replicates"),
        (lambda x: fm.tucker(x, 2, smooth="day").curves(0, [1]), "not smooth"),
        (lambda x: fm.tucker(x, 2, smooth="day").transform(x, "day"), "Use curves"),
        (lambda x: fm.tucker(x.where(x < 3, np.inf), 2, smooth="day", center=0), "infinite"),
    ],
)
def test_refusals_name_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call(study())
