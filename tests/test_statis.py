"""STATIS and STATIS-dual, dense and sparse."""

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import helmert

import fastmultiway as fm
from fastmultiway._models.statis import compromise, solver

from . import naive
from .support import (
    ROOT,
    cases,
    close,
    close_up_to_sign,
    long_frame,
    may_degenerate,
    normal,
    real,
    reference,
)


def tables_of(name):
    frame = long_frame(name)
    columns, groups = frame["variable"].unique(), frame.groupby(frame.columns[2], sort=False)
    wide = (
        rows.pivot(index="individual", columns="variable", values="value") for _, rows in groups
    )
    return [table[columns].to_numpy() for table in wide]


def tables_with_covariance(matrix):
    values, vectors = np.linalg.eigh(matrix)
    table = np.sqrt(len(matrix) + 1) * helmert(len(matrix) + 1).T @ (vectors * np.sqrt(values)).T
    return [table, table]


@may_degenerate
@pytest.mark.parametrize("method", [fm.statis_dual, fm.statis])
def test_matches_r(method):
    for case in cases(method.__name__):
        tables = tables_of(case["data"])
        fit = method(tables, 3, scale=case["scale"])
        close(fit.rv, case["rv"], 1e-7)
        close(fit.weights, case["weights"], 1e-7)
        normalized = method(tables, 3, scale=case["scale"], normalize=True)
        close(normalized.eigenvalues, case["normalized_eigenvalues"], 1e-7)
        if "loadings" in case:
            close(fit.explained, case["eigenvalue_shares"], 1e-7)
            close_up_to_sign(fit.axes[:, :2], case["loadings"], 1e-7)


@pytest.mark.parametrize("variables", [5, 60, 150, 700])
@pytest.mark.parametrize("scale", [True, False])
def test_matches_plain_numpy_narrow_and_wide(variables, scale):
    tables = fm.simulate_tables((40, 70, 55), variables, rng=0).tables
    fit, (rv, weights, matrix) = (
        fm.statis_dual(tables, 3, scale=scale),
        naive.statis_dual(tables, scale),
    )
    values, vectors = np.linalg.eigh(matrix)
    close(fit.rv, rv)
    close(fit.weights, weights)
    close(fit.compromise, matrix)
    close(fit.eigenvalues, values[:-4:-1])
    close_up_to_sign(fit.axes, vectors[:, :-4:-1], 1e-9)
    close(fit.interstructure @ fit.interstructure.T, rv)
    close(np.tensordot(weights, fit.partial_coordinates, 1), fit.coordinates)
    close(fit.squared_cosines, fit.coordinates**2 / np.diag(matrix)[:, None])
    close(fit.table_contributions.sum(0), np.ones(3))
    close(fit.cross_product(1), fit.preprocessed(1).T @ fit.preprocessed(1) / 70)


@pytest.mark.parametrize("method", [fm.statis_dual, fm.sparse_statis_dual])
@pytest.mark.parametrize("missing", [0.0, 0.1])
def test_reordering_only_reorders(method, missing):
    tables = fm.simulate_tables(missing=missing, rng=1).tables
    order = np.random.default_rng(0).permutation(100)
    fit, other = method(tables), method([table[::-1, order] for table in tables[::-1]])
    close(other.weights, fit.weights[::-1], 1e-7)
    close(other.axes, fit.axes[order], 1e-7)
    close(other.scores[-1], fit.scores[0][::-1], 1e-7)
    close(fit.transform(tables[2]), fit.scores[2])


def test_a_full_set_of_axes_accounts_for_everything():
    fit = fm.statis_dual(fm.simulate_tables((20, 30, 25), 6, rng=0).tables, 6)
    close(fit.contributions.sum(0), np.ones(6))
    close(fit.squared_cosines.sum(1), np.ones(6))
    close(fit.table_contributions.sum(0), np.ones(6))
    close(np.vstack(fit.row_squared_cosines).sum(1), np.ones(75))


@pytest.mark.parametrize(("rows", "variables"), [(3, 40), (30, 12)])
def test_many_tables_in_bands(rows, variables, monkeypatch):
    monkeypatch.setattr(compromise, "_BAND_CELLS", 1)
    for count, sizes in ((230, (rows, rows + 1)), (40, (2, 3))):
        tables = fm.simulate_tables(sizes * (count // 2), variables, rng=0).tables
        fit, (rv, weights, matrix) = fm.statis_dual(tables), naive.statis_dual(tables)
        close(fit.rv, rv)
        close(fit.weights, weights)
        close(fit.table_quality, np.square(fit.interstructure[:, :2]).sum(1), 1e-9)
        close(fit.spectrum, np.linalg.eigvalsh(matrix)[::-1][:12] / variables)


def test_repeated_eigenvalues_of_a_large_compromise():
    design = np.eye(4)[np.arange(400) % 4]
    fit = fm.statis([np.tile(design, 80), np.tile(design, 70)], 3)
    close(fit.explained, np.full(3, 1 / 3))
    np.testing.assert_array_equal(
        fit.axes, fm.statis([np.tile(design, 80), np.tile(design, 70)], 3).axes
    )


def test_one_wide_table_does_not_make_the_axes():
    shared = normal(40, 2)
    tables = [shared @ normal(2, p, seed=p) + normal(40, p, seed=2 * p) for p in (6, 7)]
    tables.append(normal(40, 500, seed=1))
    assert fm.statis(tables).table_contributions[2, 0] < 1 / 3
    assert fm.statis(tables, normalize=False).table_contributions[2, 0] > 0.5


@pytest.mark.parametrize("variables", [6, 90])
@pytest.mark.parametrize("method", [fm.statis_dual, fm.statis])
def test_rv_test_equals_plain_permutations(method, variables):
    tables = list(normal(3, 50, variables))
    fit, random, reached = method(tables), np.random.default_rng(5), np.ones((3, 3))
    crosses = [fit.cross_product(k) / np.linalg.norm(fit.cross_product(k)) for k in range(3)]
    for _ in range(19):
        order = random.permutation(len(crosses[0]))
        rv = np.array([[np.vdot(a[np.ix_(order, order)], b) for b in crosses] for a in crosses])
        reached += rv >= fit.rv - 1e-12
    found, upper = fit.rv_test(19, rng=5), np.triu_indices(3)
    close(found[upper], reached[upper] / 20)
    close(found, found.T)


def test_rv_test_sees_through_a_large_rv():
    fit = fm.statis_dual(list(normal(20, 300, 12)), masses=np.arange(1.0, 13.0) ** 2)
    upper = np.triu_indices(20, 1)
    assert fit.rv.min() > 0.9
    assert 0.4 < fit.rv_test(99, rng=0)[upper].mean() < 0.6
    assert fm.statis_dual(fm.simulate_tables(rng=0).tables).rv_test(99, rng=0).max() == 0.01


def test_labels_reach_masses_scores_and_tables():
    frames = {k: pd.DataFrame(normal(9, 3, seed=k), list("abcdefghi"), list("xyz")) for k in (1, 2)}
    fit = fm.statis_dual(frames, masses=pd.Series({"z": 3.0, "x": 1.0, "y": 2.0}))
    close(fit.axes, fm.statis_dual(frames, masses=[1, 2, 3]).axes)
    scores = fit.transform(frames[2].iloc[::-1, ::-1], as_frame=True)
    pd.testing.assert_frame_equal(scores.iloc[::-1], fit.row_scores(2))
    for function in (fm.sparse_statis_dual_path, fm.statis_dual_stability):
        with pytest.raises(TypeError, match=f"{function.__name__}.*'normalize'"):
            function(frames, normalise=True)


def test_constant_columns_of_many_tables_give_one_warning():
    tables = normal(7, 10, 4)
    tables[:, :, 2] = 1.0
    with pytest.warns(fm.DegeneracyWarning, match="And in 3 more") as caught:
        fm.statis_dual(list(tables))
    assert len(caught) == 1


def test_sparse_figures_follow_their_definitions():
    fit = fm.sparse_statis_dual(fm.simulate_tables(n_components=4, rng=5).tables, 4, n_nonzero=14)
    matrix, axes = fit.compromise, fit.axes
    assert (np.diff(fit.explained) <= 0.0).all()
    close(fit.eigenvalues, np.linalg.cholesky(axes.T @ matrix @ axes).diagonal() ** 2)
    close(fit.projected_share, np.trace(axes @ np.linalg.pinv(axes) @ matrix) / 100)
    close(fit.coordinates, matrix @ axes / np.sqrt(np.diag(axes.T @ matrix @ axes)))
    close(np.tensordot(fit.weights, fit.partial_coordinates, 1), fit.coordinates)


def test_files_of_the_first_release_gain_the_new_methods():
    folder = ROOT / "tests" / "data" / "format_1"
    fit, result = (fm.load(folder / f"{k}.npz") for k in ("sparse_statis_dual", "statis_stability"))
    tables = [fit.preprocessed(k) for k in range(3)]
    close(fit.p_values(), fm.sparse_statis_dual(tables, n_nonzero=2).p_values())
    close(fit.spectrum, fm.statis_dual(tables, 6).explained)
    close(result.table()["p_value"], fit.p_values())


def test_masses_weigh_the_variables():
    tables, masses = fm.simulate_tables((20, 30), 6, rng=0).tables, np.arange(1.0, 7.0)
    weighted = [table * np.sqrt(6 * masses / masses.sum()) for table in tables]
    fit = fm.statis_dual(tables, scale=False, masses=masses)
    close(fit.compromise, naive.statis_dual(weighted, False)[2])


@pytest.mark.parametrize("method", ["cd", "varpro"])
def test_sparse_axes_are_no_worse_than_elasticnets(method):
    for case in cases("sparse_axes"):
        matrix, l1, l2 = np.array(case["matrix"]), case["l1"], case["l2"]
        tables = tables_with_covariance(matrix)
        fit = fm.sparse_statis_dual(tables, len(l1), l1=l1, l2=l2, scale=False, solver=method)
        ours = naive.sparse_axes_objective(matrix, fit.axes, l1, l2)
        assert (
            ours <= naive.sparse_axes_objective(matrix, np.array(case["loadings"]), l1, l2) + 1e-6
        )
        close(fit.explained, case["adjusted_variance"], 1e-4)


def test_no_lasso_gives_the_dense_axes():
    tables = fm.simulate_tables(rng=0).tables
    close(fm.sparse_statis_dual(tables, l1=0.0).axes, fm.statis_dual(tables).axes)


def test_wide_and_narrow_routes_agree(monkeypatch):
    tables = fm.simulate_tables((40, 50), 300, 3, rng=0).tables
    screened = [fm.sparse_statis_dual(tables, 3, l1=2.0, solver=s) for s in ("cd", "varpro")]
    monkeypatch.setattr(solver, "_SCREEN_FROM", 1000)
    for module in (compromise, solver):
        monkeypatch.setattr(module, "is_wide", lambda root: False)
    plain = fm.sparse_statis_dual(tables, 3, l1=2.0, solver="cd")
    for fit in screened:
        close(fit.axes, plain.axes, 1e-6)


def test_twenty_thousand_variables():
    sim = fm.simulate_tables((60, 80, 100, 70), 20_000, 3, n_active=60, rng=0)
    assert (fm.sparse_statis_dual(sim.tables, 3, n_nonzero=60).support & sim.support).sum() >= 170


@may_degenerate
def test_the_papers_own_data():
    x = real("gii_2018_2020")
    table = pd.read_csv(reference("gii_published_loadings.csv"), index_col=0)
    published = table.loc[x["variable"].values].iloc[:, :3]
    fit = fm.statis_dual(x, 3)
    assert fm.congruence(published, fit.axes, match=False)[0] > 0.95
    tables = [x[..., k].to_pandas().dropna(how="all") for k in range(3)]
    filled = fm.statis_dual([t.fillna(t.mean()) for t in tables], 3)
    assert fm.congruence(published, filled.axes, match=False).min() > 0.9
    complete = [fit.preprocessed(k) for k in range(3)]
    for counts in [(43, 24, 26), *np.random.default_rng(0).integers(1, 70, (100, 3))]:
        axes = fm.sparse_statis_dual(complete, 3, n_nonzero=counts).axes
        np.testing.assert_array_equal(np.count_nonzero(axes, axis=0), counts)


@pytest.mark.parametrize(("missing", "allowed"), [(0.1, 0.07), (0.3, 0.2)])
@pytest.mark.parametrize("variables", [20, 100])
def test_imputation_keeps_the_correlations(missing, allowed, variables):
    tables = fm.simulate_tables(n_variables=variables, n_active=variables // 2, rng=0).tables
    random = np.random.default_rng(1)
    gappy = [np.where(random.random(t.shape) < missing, np.nan, t) for t in tables]
    fit, cells = fm.statis_dual(gappy), np.triu_indices(variables, 1)
    slope = np.polyfit(fm.statis_dual(tables).compromise[cells], fit.compromise[cells], 1)[0]
    assert abs(slope - 1.0) < allowed
    assert fit.n_missing == sum(np.isnan(t).sum() for t in gappy)


def test_the_path_picks_the_sparsest_fit_that_keeps_the_variance():
    tables = fm.simulate_tables(n_active=40, noise_sd=1.0, rng=0).tables
    path = fm.sparse_statis_dual_path(tables)
    table = path.table()
    assert (
        np.count_nonzero(path.best.axes) == table["n_nonzero"][table["variance_kept"] >= 0.9].min()
    )
    assert path.axes.any(1).all()
    close(fm.sparse_statis_dual(tables, keep=0.9).axes, path.best.axes)


def test_constant_columns_and_blank_rows():
    first, second = normal(20, 5), normal(15, 5, seed=1)
    fit = fm.statis_dual([np.vstack([first, np.full(5, np.nan)]), second])
    close(fit.compromise, naive.statis_dual([first, second])[2])
    first[:, 3] = 0.1
    with pytest.warns(fm.DegeneracyWarning, match="table 'a'.*: 3"):
        assert not fm.statis_dual({"a": first, "b": second}).cross_product("a")[3].any()


def test_a_single_table_is_principal_components():
    table = normal(20, 5)
    close(fm.statis_dual([table]).eigenvalues, np.linalg.eigvalsh(np.corrcoef(table.T))[:-3:-1])


def test_refusals_name_the_place():
    table = pd.DataFrame(normal(9, 3), columns=["x", "y", "z"])
    for tables, message in [
        ({"a": table, "b": table.rename(columns={"z": "w"})}, "table 'b' lacks 'z'"),
        ({"a": table, "b": table[:1]}, "only one row in table 'b'"),
        ({"a": table.assign(y=np.nan), "b": table.assign(y=np.nan)}, "never observed.*'y'"),
    ]:
        with pytest.raises(ValueError, match=message):
            fm.statis_dual(tables)
    with pytest.raises(ValueError, match="at most 3 axes"):
        fm.statis_dual([table, table], 4)
    with pytest.raises(ValueError, match="empties axis 2"):
        fm.sparse_statis_dual([table, table], l1=(0.1, 50.0))
