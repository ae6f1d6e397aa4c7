"""PARAFAC2, against other packages' best fits, planted models and its optimality conditions."""

import numpy as np
import pandas as pd
import pytest

import fastmultiway as fm

from .support import assert_identical, cases, close, long_frame, normal, real


def planted(rows=(9, 12, 7, 10, 8), variables=6, rank=2, noise=0.0, seed=0):
    random = np.random.default_rng(seed)
    mixing = np.eye(rank) + 0.3
    weights = random.uniform(0.3, 2.0, (len(rows), rank))
    loadings = random.random((variables, rank)) ** 2
    signal = [
        np.linalg.qr(random.standard_normal((size, rank)))[0] @ mixing * own @ loadings.T
        for size, own in zip(rows, weights, strict=True)
    ]
    return [s + noise * random.standard_normal(s.shape) for s in signal], [weights, loadings]


def residuals(fit, tables):
    return [np.nan_to_num(t - m) for t, m in zip(tables, fit.reconstruct(), strict=True)]


@pytest.mark.parametrize("index", range(7))
def test_reaches_the_best_fit_of_other_packages(index):
    case = cases("parafac2")[index]
    if case["slices"] == "individuals":
        fit = fm.parafac2(list(real(case["data"]).values), case["rank"])
    else:
        frame = long_frame(case["data"])
        row, column, table = frame.columns[:3]
        groups = frame.groupby(table, sort=False)
        tables = [g.pivot(index=row, columns=column, values="value") for _, g in groups]
        fit = fm.parafac2(tables, case["rank"], center=True, scale=True)
    assert fit.total_ss == pytest.approx(case["total_ss"])
    assert fit.sse <= case["best_known_sse"] * (1 + 1e-4)


@pytest.mark.parametrize("nonnegative", [False, True])
def test_recovers_an_exact_model(nonnegative):
    tables, truth = planted()
    fit = fm.parafac2(tables, 2, nonnegative=nonnegative, n_starts=4)
    assert fit.explained > 1 - 1e-9
    assert fm.factor_match(fit, truth) > 0.9999


@pytest.mark.parametrize("nonnegative", [False, True, "loadings", "weights"])
@pytest.mark.parametrize("gaps", [False, True])
def test_meets_the_optimality_conditions(nonnegative, gaps):
    tables = planted(noise=0.1)[0]
    if gaps:
        tables = [np.where(normal(*t.shape, seed=len(t)) > 1.3, np.nan, t) for t in tables]
    fit = fm.parafac2(tables, 2, nonnegative=nonnegative, n_starts=1, tol=1e-13)
    errors, (weights, loadings) = residuals(fit, tables), fit.factors
    assert fit.sse == pytest.approx(sum(np.sum(e**2) for e in errors))
    for scores in fit.scores:
        close(scores.T @ scores, fit.scores[0].T @ fit.scores[0])
    terms = list(zip(errors, fit.scores, weights, strict=True))
    slopes = {
        "weights": np.array([np.einsum("ij,ir,jr->r", e, s, loadings) for e, s, _ in terms]),
        "loadings": sum(e.T @ (s * w) for e, s, w in terms),
    }
    for (name, slope), factor in zip(slopes.items(), fit.factors, strict=True):
        if nonnegative in (True, name):
            assert factor.min() >= 0.0
            slope = np.where(factor > 0.0, slope, np.maximum(slope, 0.0))
        assert np.abs(slope).max() < 1e-5


def test_labels_preprocessing_and_files(tmp_path):
    arrays = [5.0 + table for table in planted(noise=0.05)[0]]
    frames = {f"t{k}": pd.DataFrame(t, columns=list("uvwxyz")) for k, t in enumerate(arrays)}
    frames["t1"] = frames["t1"].iloc[:, ::-1]
    fit = fm.parafac2(frames, 2, center=True, scale=True, n_starts=1)
    plain = fm.parafac2(arrays, 2, center=True, scale=True, n_starts=1)
    close(fit.loadings().loc[list("uvwxyz")], plain.factors[1], 1e-6)
    assert fit.sse == pytest.approx(
        sum(np.sum((e / fit.scales) ** 2) for e in residuals(fit, arrays))
    )
    close(fit.row_scores("t1"), fit.scores[1])
    assert "t4" in fit.summary()
    close(fit.to_xarray().weights.sel(table="t2"), fit.weights[2])
    fit.save(tmp_path / "fit.npz")
    assert_identical(fm.load(tmp_path / "fit.npz"), fit)


def test_a_row_with_no_data_changes_nothing():
    tables = planted(noise=0.05)[0]
    padded = [np.vstack([np.full(6, np.nan), tables[0]]), *tables[1:]]
    fit = fm.parafac2(padded, 2, n_starts=1)
    assert fit.sse == fm.parafac2(tables, 2, n_starts=1).sse
    assert np.isnan(fit.reconstruct()[0][0]).all()


@pytest.mark.parametrize("size", [1e-100, 1e100])
def test_units_do_not_matter(size):
    tables = planted(noise=0.05)[0]
    fit = fm.parafac2([size * table for table in tables], 2, n_starts=1)
    assert fit.explained == pytest.approx(fm.parafac2(tables, 2, n_starts=1).explained)


def test_faults_are_named():
    tables = planted(noise=0.05)[0]
    with pytest.raises(ValueError, match="table 2 has only 7 rows"):
        fm.parafac2(tables, 8)
    with pytest.raises(ValueError, match="never observed"):
        fm.parafac2([t * [1, 1, np.nan, 1, 1, 1] for t in tables], 2)
    with pytest.raises(ValueError, match="infinite"):
        fm.parafac2([*tables, np.full((3, 6), np.inf)], 2)
    with pytest.raises(ValueError, match="all zero"):
        fm.parafac2([np.full((3, 6), 0.1)] * 3, 1, center=True, scale=True)
    with pytest.raises(ValueError, match="nonnegative"):
        fm.parafac2(tables, 2, nonnegative="scores")
    with pytest.warns(fm.DegeneracyWarning, match="not unique"):
        fm.parafac2(tables[:2], 2, n_starts=1)
    with pytest.warns(fm.ConvergenceWarning):
        assert not fm.parafac2(tables, 2, max_iter=2, n_starts=1).converged
