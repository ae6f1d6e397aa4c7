"""Sparse STATIS-dual keeps what is more than noise, and nothing else."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.datasets import load_iris, load_wine

import fastmultiway as fm
from asv_benchmarks.accuracy_statis import DESIGNS
from fastmultiway._models.statis.normal_scores import NormalScores
from fastmultiway._models.statis.significance import NoiseTest, _edge

from .support import assert_identical, close, may_degenerate, normal, real

SMALL = [name for name, design in DESIGNS.items() if design.n_variables <= 500]
REPEATED = DESIGNS["500, the same individuals four times"]


def f1(found, truth):
    return fm.support_scores(found, truth).f1


def two_blocks(variables, rows=40):
    """Only the first 20 variables are related."""
    tables = normal(3, rows, variables)
    tables[:, :, :20] += np.repeat(1.5 * normal(3, rows, 2, seed=1), 10, axis=2)
    return list(tables)


@may_degenerate
@pytest.mark.parametrize("name", SMALL)
def test_the_default_finds_the_support_and_leaves_noise_empty(name):
    design, found, false, models = DESIGNS[name], [], 0, 0
    for seed in range(10):
        tables, truth = design.draw(seed)
        support = fm.sparse_statis_dual(tables, design.n_axes).support
        found.append(f1(support, truth))
        false += (support & ~truth).sum()
        models += fm.sparse_statis_dual(design.draw(seed, False)[0], design.n_axes).support.any()
    assert np.mean(found) >= (0.8 if design.spoil.__name__ in ("counts", "repeated") else 0.95)
    assert false <= 3 and models <= 2  # At 5% a draw, more has a chance of about 1%.


@may_degenerate
@pytest.mark.parametrize("signal", [True, False])
@pytest.mark.parametrize("name", ["500 variables", "500, counts", "500, a fifth of cells missing"])
def test_null_p_values_are_uniform(name, signal):
    draws = [DESIGNS[name].draw(seed, signal) for seed in range(4)]
    null = np.concatenate([fm.sparse_statis_dual(x).p_values()[~truth] for x, truth in draws])
    assert stats.kstest(null, "uniform").statistic < 0.05
    assert 0.03 < (null < 0.05).mean() < 0.07


def test_p_values_are_those_of_a_regression_on_the_other_variables():
    fit = fm.statis_dual([normal(200, 8)])
    test = NoiseTest(NormalScores.of(fit.study))
    axes = fit.axes
    for j, column in enumerate(test.tamed.T):
        others = np.delete(test.tamed, j, 1)
        scores = np.c_[np.ones(200), others @ np.delete(axes, j, 0)]
        share = 1.0 - np.linalg.lstsq(scores, column)[1][0] / (200 * column.var())
        expected = stats.f.sf(share / 2 / ((1.0 - share) / 197), 2, 197)
        assert np.log(test.p_values(axes)[j]) == pytest.approx(np.log(expected), rel=0.05, abs=0.01)


def test_the_edge_of_equal_noise_has_its_closed_form():
    a, b = np.sqrt([300, 4000])
    expected = (a + b) ** 2 + 2 * (a + b) * (1 / a + 1 / b) ** (1 / 3)
    assert _edge(np.ones(4000), 300) == pytest.approx(expected, rel=3e-3)


def test_false_discovery_finds_more_at_its_rate():
    gained, shares = 0, []
    for seed in range(12):
        sim = fm.simulate_tables(n_variables=300, n_active=40, noise_sd=2.5, rng=seed)
        strict, loose = (
            fm.sparse_statis_dual(sim.tables, false_discovery=rate).support for rate in (None, 0.1)
        )
        gained += (loose & sim.support).sum() - (strict & sim.support).sum()
        shares.append((loose & ~sim.support).sum() / loose.sum())
    assert gained > 12 and 0.02 < np.mean(shares) <= 0.1


@pytest.mark.parametrize("options", [{}, {"n_nonzero": 10}, {"l1": 5.0}])
def test_a_few_strong_variables_among_thousands(options):
    support = fm.sparse_statis_dual(two_blocks(5000), **options).support
    assert support[:20].all() and support.sum() <= 22


@may_degenerate
@pytest.mark.parametrize("options", [{}, {"n_nonzero": 10}])
def test_they_survive_the_bootstrap(options):
    result = fm.statis_dual_stability(two_blocks(1000), n_resamples=20, rng=0, **options)
    assert result.variables.stable[:20].sum() >= 18 and not result.variables.stable[20:].any()


def test_axes_that_are_only_noise_are_dropped_with_a_message():
    counts = []
    for seed in range(20):
        sim = fm.simulate_tables((40, 40), 12, n_active=4, rng=seed)
        with pytest.warns(fm.DegeneracyWarning, match=r"Only \d of the 4 axes"):
            fit = fm.sparse_statis_dual(sim.tables, 4)
        counts.append(fit.axes.shape[1])
    assert counts.count(2) >= 18 and fm.congruence(sim.axes, fit.axes).min() > 0.98
    table = fit.variable_table()
    assert list(table) == ["axis_1", "axis_2", "p_value", "selected"]
    assert (table["p_value"][table["selected"]] < 0.05 / 12).all()


def test_an_empty_model_can_do_everything(tmp_path):
    tables = list(normal(3, 20, 15))
    with pytest.warns(fm.DegeneracyWarning, match="model is empty") as caught:
        result = fm.statis_dual_stability(tables, n_resamples=4, resampling="pairs", rng=0)
    assert len(caught) == 1 and result.variables.ssi == 0 == result.false_selection_bound()
    assert result.intervals().shape == (2, 15, 0) and len(result.table()) == 15
    for fit in (result.fit, result.refit(), result.refit(tables[:2])):
        assert fit.axes.shape == fit.coordinates.shape == fit.squared_cosines.shape == (15, 0)
        assert fit.transform(tables[0]).shape == fit.row_scores(0).shape == (20, 0)
        assert fit.projected_share == 0.0 and not fit.variable_table()["selected"].any()
    for each in (result, result.fit):
        each.save(tmp_path / "empty.npz")
        assert_identical(fm.load(tmp_path / "empty.npz"), each)
        assert each.summary() and each.to_xarray().sizes["axis"] == 0


@pytest.mark.parametrize(
    "options", [{"n_nonzero": 2, "keep": 0.9}, {"l1": 0.1, "false_discovery": 0.1}]
)
def test_two_rules_of_sparsity_are_refused(options):
    with pytest.raises(ValueError, match="Give only one"):
        fm.sparse_statis_dual(list(normal(2, 9, 4)), **options)


@pytest.mark.parametrize("options", [{}, {"n_nonzero": 4}, {"l1": 0.5}, {"keep": 0.8}])
def test_a_resample_of_every_row_once_is_the_fit(options, monkeypatch):
    def ones(design, count, rng):
        return np.ones((count, len(design.unit_of_row)))

    monkeypatch.setattr("fastmultiway._stability.schemes.Design.weights", ones)
    tables = fm.simulate_tables((30, 40), 14, n_active=4, missing=0.05, rng=0).tables
    result = fm.statis_dual_stability(tables, n_resamples=2, **options)
    close(result.loadings[0], result.fit.axes, 1e-3)


@may_degenerate
@pytest.mark.parametrize("scheme", ["bootstrap", "bayesian", "pairs", "residual", "parametric"])
def test_repeated_individuals_make_no_noise_stable(scheme):
    tables, truth = REPEATED._replace(n_variables=150).draw(0)
    result = fm.statis_dual_stability(tables, n_resamples=20, resampling=scheme, rng=0)
    assert not (result.variables.stable & ~truth).any() and result.variables.ssi > 0


def test_individuals_are_matched_by_label_and_only_if_they_are_alike():
    tables = [pd.DataFrame(t, [f"i{k}" for k in range(100)]) for t in REPEATED.draw(1)[0]]
    mixed = [table.sample(frac=1, random_state=k) for k, table in enumerate(tables)]
    close(fm.sparse_statis_dual(mixed).p_values(), fm.sparse_statis_dual(tables).p_values(), 1e-8)
    assert NormalScores.of(fm.statis_dual(list(normal(4, 50, 30))).study).individuals is None
    shorter = [table.to_numpy()[: 100 - k] for k, table in enumerate(tables)]
    assert NormalScores.of(fm.statis_dual(shorter).study).individuals is None


def test_strata_are_matched_by_label_though_a_blank_row_is_dropped():
    names = [f"i{k}" for k in range(20)]
    tables = [pd.DataFrame(normal(20, 6, seed=k), names) for k in range(2)]
    tables[0].iloc[3] = np.nan
    strata, options = pd.Series(np.arange(20) // 7, names), {"n_nonzero": 3, "n_resamples": 3}
    found, expected = (
        fm.statis_dual_stability(tables, strata=[each] * 2, rng=0, **options).loadings
        for each in (strata[::-1], strata.to_numpy())
    )
    close(found, expected)


@may_degenerate
def test_the_summary_names_the_stable_loadings_of_each_axis():
    tables = load_wine(as_frame=True).frame.groupby("target")
    lines = fm.statis_dual_stability(tables, n_resamples=20, rng=0).summary().splitlines()
    first, second = (next(x for x in lines if name in x) for name in ("flavanoids", " ash"))
    assert "total_phenols" in first and "alcalinity_of_ash" in second and "ash" not in first


def tables_of(name):
    if name in ("wine", "iris"):
        frame = {"wine": load_wine, "iris": load_iris}[name](as_frame=True).frame
        return [table.to_numpy()[:, :-1] for _, table in frame.groupby("target")]
    tables = np.moveaxis(real(name).values, 2, 0)
    return [table[~np.isnan(table).all(1)] for table in tables]


@may_degenerate
@pytest.mark.parametrize("name", ["wine", "iris", "gii_2018_2020", "jv73_phychi", "wine_label"])
def test_real_variables_are_kept_and_their_shuffled_copies_are_not(name):
    tables, random = tables_of(name), np.random.default_rng(0)
    size, copies = tables[0].shape[1], [random.permuted(table, axis=0) for table in tables]
    assert fm.sparse_statis_dual(tables, 3).support.mean() > 0.5
    both = fm.sparse_statis_dual(list(map(np.hstack, zip(tables, copies, strict=True))), 3).support
    assert both[:size].mean() > 0.4 and both[size:].sum() <= 1
