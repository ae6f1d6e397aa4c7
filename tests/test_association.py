"""Tests of components against covariates, and log ratios."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from scipy import stats

import fastmultiway as fm

from .support import close, may_degenerate, normal

SUBJECTS = pd.Index([f"s{k}" for k in range(60)], name="subject")
GROUPS = np.repeat(np.arange(15), [2, 4, 6] * 5)


def fit_of(x, **coords):
    coords = {name: ("subject", values) for name, values in coords.items()}
    x = xr.DataArray(x, {"subject": SUBJECTS, **coords}, ("subject", "gene", "day"))
    return fm.tucker(x, (3, 2, 2), center=0, n_starts=1)


@pytest.fixture(scope="module")
def fit():
    return fit_of(normal(60, 6, 4), arm=list("abc") * 20, age=normal(60, seed=1))


@pytest.fixture(scope="module")
def clustered():
    return fit_of(normal(60, 6, 4) + 3.0 * normal(15, 6, 4, seed=1)[GROUPS])


def test_shares_and_p_values_agree_with_regression_and_anova(fit):
    found = fm.associate(fit, ["age", "arm"], n_permutations=9999, rng=0)
    assert list(found) == ["covariate", "component", "r2", "p_value", "adjusted_p"]
    assert found.component.tolist() == [1, 2, 3, "all"] * 2
    scores, age = fit.factors[0], normal(60, seed=1)
    lines = [stats.pearsonr(age, column) for column in scores.T]
    anova = stats.f_oneway(*(scores[k::3] for k in range(3)))
    close(found.r2[:3], [line.statistic**2 for line in lines])
    close(found.r2[4:7], anova.statistic / (anova.statistic + 57 / 2))
    residual = np.linalg.lstsq(np.c_[np.ones(60), scores], age)[1][0]
    close(found.r2[3], 1.0 - residual / (60 * age.var()))
    single = found[found.component != "all"]
    close(single.p_value, [*(line.pvalue for line in lines), *anova.pvalue], 0.03)


def test_the_adjustment_is_holms_in_two_families(fit):
    covariates = fit.factors[0] @ normal(3, 4) + 0.5 * normal(60, 4, seed=2)
    found = fm.associate(fit, covariates, rng=0)
    for _, family in found.groupby(found.component == "all"):
        p = family.p_value.to_numpy()
        holm = [min(1.0, max(q * (p >= q).sum() for q in p[p <= own])) for own in p]
        close(family.adjusted_p, holm)


def test_the_joint_test_ignores_rotation(fit):
    first, second = (fm.associate(f, "arm", rng=0).iloc[-1] for f in (fit, fit.rotate()))
    close([first.r2, first.p_value], [second.r2, second.p_value])


def test_covariates_are_matched_by_label(fit):
    frame = pd.DataFrame({"arm": list("abc") * 20, "age": normal(60, seed=1)}, SUBJECTS)
    expected = fm.associate(fit, ["arm", "age"], rng=0)
    messy = pd.concat([frame[::-1], frame[:5], frame[:1].set_axis(["other"])])
    messy["arm"] = messy.arm + " "
    polars = pl.DataFrame(frame[::-1].reset_index().to_dict("list"))
    for given in (frame, messy, polars, frame.astype({"arm": "category", "age": "Float64"})):
        pd.testing.assert_frame_equal(fm.associate(fit, given, rng=0), expected)
    with pytest.raises(ValueError, match="lacks 's0'"):
        fm.associate(fit, frame[1:])


@may_degenerate
def test_missing_values_and_rows_without_data_are_left_out():
    x = normal(60, 6, 4)
    x[-1] = np.nan
    fit, age = fit_of(x), pd.Series(normal(60, seed=1), SUBJECTS)
    frame = pd.DataFrame({"age": age, "old": (age > 0).map({True: "y", False: "n"})})
    frame["born"] = pd.Timestamp("2000-01-01") - pd.to_timedelta(365 * age, "D")
    frame.iloc[:9] = None
    found = fm.associate(fit, frame, rng=0).query("component == 1")
    columns = age, age > 0, age
    close(
        found.r2, [np.corrcoef(c[9:-1], fit.factors[0][9:-1, 0])[0, 1] ** 2 for c in columns], 1e-8
    )


def test_what_cannot_be_tested_is_named(fit):
    with pytest.warns(fm.DegeneracyWarning, match="get NaN: 'one', 'name'"):
        found = fm.associate(fit, {"one": [1] * 60, "name": list(SUBJECTS), "x": normal(60)}, rng=0)
    assert found.p_value[:8].isna().all() and found.adjusted_p[11] == found.p_value[11]
    with pytest.warns(UserWarning, match="n_permutations=19 is too few"):
        fm.associate(fit, fit.factors[0], n_permutations=19, rng=0)
    with pytest.raises(ValueError, match="infinite"):
        fm.associate(fit, np.r_[np.inf, normal(59)])
    with pytest.raises(ValueError, match="groups is missing for 's0'"):
        fm.associate(fit, "age", groups=[None, *GROUPS[1:]])
    with pytest.raises(ValueError, match="unreduced"):
        fm.associate(fm.tucker(normal(4, 5, 6), (None, 2, 2)), [1, 2, 3, 4])


@pytest.mark.parametrize("design", ["rows", "between", "within"])
def test_unrelated_covariates_hold_the_level(clustered, design):
    count = 1000
    shared, own = normal(15, count, seed=3)[GROUPS], normal(60, count, seed=4)
    covariates = {"rows": own, "between": shared, "within": 2.0 * shared + own}[design]
    groups = None if design == "rows" else GROUPS
    with pytest.warns(UserWarning, match="too few"):
        found = fm.associate(clustered, covariates, groups=groups, n_permutations=399, rng=0)
    assert 0.03 <= (found.p_value < 0.05).mean() <= 0.07


@pytest.mark.parametrize("groups", [None, GROUPS])
def test_adjusted_p_values_hold_the_familys_rate(clustered, groups):
    draws, errors = 300, 0
    for seed in range(draws):
        z = normal(60, 2, seed=seed + 10)
        covariates = z if groups is None else np.c_[z[:15, 0][GROUPS], z[:, 1]]
        found = fm.associate(clustered, covariates, groups=groups, n_permutations=199, rng=seed)
        errors += (found.adjusted_p[found.component != "all"] < 0.05).any()
    assert stats.binomtest(errors, draws, 0.05, "greater").pvalue > 0.05


def test_groups_keep_real_effects_and_remove_false_ones(clustered):
    scores = pd.Series(clustered.factors[0][:, 0])
    between = scores.groupby(GROUPS).transform("mean")
    within = (scores - between) / (scores - between).std() + 5.0 * normal(15, seed=5)[GROUPS]
    found = fm.associate(clustered, np.c_[between, within], groups=GROUPS, rng=0)
    assert (found.query("component == 1").adjusted_p < 0.01).all()
    unrelated = normal(15, 15, seed=3)[GROUPS]
    assert (fm.associate(clustered, unrelated, rng=0).p_value < 0.05).mean() > 0.2


@may_degenerate
@pytest.mark.parametrize("model", ["tucker", "cp"])
def test_results_that_hold_a_fit_and_empty_models(model):
    sim = getattr(fm, f"simulate_{model}")((30, 12, 5), 2, rng=0)
    result = getattr(fm, f"{model}_stability")(sim.x, 2, n_resamples=4, rng=0)
    dose = np.linalg.svd(sim.signal.reshape(30, -1))[0][:, 0]
    found = fm.associate(result, dose, rng=0)
    assert found.equals(fm.associate(result.fit, dose, rng=0)) and found.r2.iloc[-1] > 0.8
    empty = fm.associate(getattr(fm, f"sparse_{model}")(normal(30, 20, 10), 2), dose, rng=0)
    assert empty[["component", "r2", "adjusted_p"]].to_numpy().tolist() == [["all", 0.0, 1.0]]


COUNTS = np.random.default_rng(0).poisson(4.0, (5, 4, 3))


def naive_clr(counts, axis):
    return np.log((counts + 0.5) / stats.gmean(counts + 0.5, axis, keepdims=True))


def test_clr_keeps_the_kind_and_labels():
    close(fm.clr(COUNTS, 1), naive_clr(COUNTS, 1))
    x = xr.DataArray(COUNTS, {"taxon": list("abcd")}, ("infant", "taxon", "day"), "reads")
    xr.testing.assert_allclose(fm.clr(x, "taxon"), x.copy(data=naive_clr(COUNTS, 1)))
    frame = pd.DataFrame(COUNTS[..., 0], list("vwxyz"), list("abcd")).rename_axis(columns="taxon")
    expected = pd.DataFrame(naive_clr(COUNTS[..., 0], 1), frame.index, frame.columns)
    pd.testing.assert_frame_equal(fm.clr(frame, "taxon"), expected)
    pd.testing.assert_frame_equal(fm.clr(frame.T, 0), expected.T)
    pd.testing.assert_frame_equal(fm.clr(frame.reset_index(), 1), expected.reset_index())
    polars = fm.clr(pl.DataFrame(frame.reset_index().to_dict("list")), 1)
    assert polars["index"].to_list() == list("vwxyz")
    close(polars.drop("index").to_numpy(), expected)


def test_clr_passes_gaps_through():
    counts = COUNTS.astype(float)
    counts[0, :, 0] = counts[1, 0, 0] = np.nan
    found = fm.clr(counts, 1)
    np.testing.assert_array_equal(np.isnan(found), np.isnan(counts))
    close(found[1, 1:, 0], naive_clr(COUNTS[1, 1:, 0], 0))


def test_clr_names_what_has_no_ratio():
    with pytest.raises(ValueError, match=r"-1 at \(0, 1\)"):
        fm.clr([[1, -1]], 1)
    with pytest.raises(ValueError, match="pseudocount above 0"):
        fm.clr([[1, 0]], 1, pseudocount=0)
    with pytest.warns(fm.DegeneracyWarning, match="1 of 2 samples have no counts"):
        fm.clr([[0, 0], [3, 4]], 1)
    with pytest.warns(fm.DegeneracyWarning, match="look like proportions"):
        fm.clr(COUNTS / COUNTS.sum(1, keepdims=True), 1)
