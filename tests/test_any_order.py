"""Neither the order of labelled input nor the library that holds it changes a result."""

import functools
import inspect

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import fastmultiway as fm

from .support import close, normal

LEVELS = {
    "site": [f"s{k:02}" for k in range(14)],
    "gene": list("abcdefg"),
    "year": [2001, 2002, 2003, 2004],
}
MODES = list(LEVELS)
LOADINGS = [normal(14, 2), normal(7, 2, seed=1), 1.0 + np.abs(normal(4, 2, seed=2)) ** 2]
LOADINGS[1][5:] = 0.0
CUBE = xr.DataArray(
    np.einsum("ir,jr,kr->ijk", *LOADINGS) + 0.1 * normal(14, 7, 4, seed=3), list(LEVELS.items())
)
ARMS = pd.Series(list("pq") * 7, LEVELS["site"], name="arm").rename_axis("site")
MASSES = pd.Series(np.arange(1.0, 8.0) ** 2, LEVELS["gene"], name="mass").rename_axis("gene")
TOLERANCE = 1e-4  # Solvers stop on the loss, which fixes loadings to about its square root.
RESAMPLES = 100


class Forms:
    """The same data, shuffled afresh for each argument and held by one library."""

    def __init__(self, library=None, seed=0):
        self.library, self.random = library, np.random.default_rng(seed)

    def shuffled(self, x):
        if self.library is None:
            return x
        return x.isel({dim: self.random.permutation(size) for dim, size in x.sizes.items()})

    def held(self, frame):
        frame = frame.reset_index()
        if self.library == "polars":
            return pl.DataFrame({name: frame[name].tolist() for name in frame})
        return frame

    def matrix(self, x):
        x = self.shuffled(x)
        if self.library in (None, "xarray"):
            return x
        return x.to_pandas() if self.library == "pandas" else self.held(x.to_pandas())

    def column(self, series):
        x = self.shuffled(series.to_xarray())
        if self.library == "polars":
            return self.held(x.to_series())
        return x.to_series() if self.library == "pandas" else x

    def vector(self, series):
        x = self.shuffled(series.to_xarray())
        return x.to_series() if self.library == "pandas" else x

    def cube(self, x=CUBE):
        x = self.shuffled(x)
        if self.library in (None, "xarray"):
            return x
        long = x.to_dataframe("y").sample(frac=1, random_state=self.random)
        return fm.from_long(self.held(long), x.dims, "y")

    def turned(self, x=CUBE):
        """For an argument whose modes are matched by name."""
        return self.cube(x).transpose(*self.random.permutation(x.dims))

    def tables(self):
        return {
            year: self.matrix(CUBE.sel(year=year, drop=True)) for year in self.cube().year.values
        }


def named(result):
    """Every array of a result, under the names that the modes have in CUBE."""
    dataset = result.to_xarray() if hasattr(result, "to_xarray") else result
    ours = {"variable": "gene", "table": "year", "other_table": "other_year"}
    dataset = dataset.rename({k: v for k, v in ours.items() if k in dataset.dims})
    return dataset.sortby([dim for dim in [*MODES, "other_year"] if dim in dataset.indexes])


def arrays(result):
    dataset = named(result)
    return [dataset[name].values for name in dataset if dataset[name].dtype.kind in "fb"]


def by_label(frame):
    return frame.sort_index().to_numpy(float)


def fitted(forms, fit):
    """A multiway fit, and what its methods make of the data in yet another order."""
    scores = fit.transform(forms.turned(), "site", as_frame=True)
    return [*arrays(fit), by_label(scores), by_label(fit.diagnostics(forms.turned(), "gene"))]


def compromise(forms, fit):
    shared = "gene" if fit.study.dual else "site"
    new = CUBE.sel(year=2002, drop=True)
    assert sorted(fit.loadings().index) == LEVELS[shared]
    scores = fit.transform(forms.matrix(new), as_frame=True)
    return [*arrays(fit), by_label(scores), by_label(fit.row_scores(2002))]


def parafac2(forms):
    fit = fm.parafac2(forms.tables(), 1)
    return [by_label(fit.loadings()), by_label(fit.row_scores(2002)), fit.sse]


def product(forms, multiply):
    x = forms.cube()
    return [xr.DataArray(multiply(x), [x.site, x.year]).sortby(["site", "year"])]


def unfolded(forms):
    x = forms.cube()
    return [x.copy(data=fm.fold(fm.unfold(x, "gene"), 1, x.shape)).sortby(MODES)]


def regression(forms):
    table = CUBE[..., 0].to_pandas()
    gram = xr.DataArray(table.T @ table, dims=["other", "gene"]).assign_coords(other=LEVELS["gene"])
    rhs = forms.vector(MASSES)
    solution = fm.elastic_net(forms.matrix(gram), rhs, l1=1.0, l2=1.0)
    return [solution[np.argsort(np.asarray(rhs))]]


def runs(forms):
    """Supports from several runs, each in its own order."""
    return [forms.vector((CUBE[k, :, 0] > 0.0).to_series()) for k in range(5)]


def pair(forms):
    return [forms.matrix(CUBE.isel(gene=[0, 1], year=k, drop=True)) for k in (0, 1)]


def associations(forms):
    found = fm.associate(fm.hosvd(forms.cube(), 2), forms.column(ARMS), n_permutations=99, rng=0)
    return [found.r2]


def log_ratios(forms):
    ratios = fm.clr(forms.matrix(np.abs(CUBE.isel(year=0, drop=True))), 1)
    return [named(fm.from_tables([ratios]).rename(table="copy"))]


def started(forms):
    """One sweep on noise, whose end shows where it started."""
    noise = CUBE.copy(data=normal(14, 7, 4))
    columns = ("component", ["u", "v"])
    rows = [
        xr.DataArray(a, [(m, LEVELS[m]), columns]) for a, m in zip(LOADINGS, MODES, strict=True)
    ]
    starts = [[forms.matrix(a) for a in rows], fm.hosvd(forms.turned(), 2)]
    with pytest.warns(fm.ConvergenceWarning):
        return [fm.tucker(forms.cube(noise), 2, init=start, max_iter=1).sse for start in starts]


def weighted(forms):
    weights = np.square(CUBE.isel(site=0, drop=True)) + 0.5
    fit = fm.tucker(forms.cube(), 2, cell_weights=forms.matrix(weights.T))
    new = forms.turned()
    by_position = weights.broadcast_like(new).sel(gene=new.gene, year=new.year).transpose(*new.dims)
    scores = fit.transform(new, "site", cell_weights=by_position.values, as_frame=True)
    spiked = forms.turned(CUBE.where(CUBE[3, 2, 1] != CUBE, 50.0))
    found = spiked.copy(data=fit.outliers(spiked)).transpose(*MODES)
    assert found.loc["s03", "c", 2002]
    return [*arrays(fit), by_label(scores), named(found)]


def held_fixed(forms):
    known = xr.DataArray(LOADINGS[1], [("gene", LEVELS["gene"]), ("component", ["u", "v"])])
    return [fm.cp(forms.cube(), 2, fixed={"gene": forms.matrix(known)}).sse]


def picked(forms):
    names = ("model", ["small", "middle", "large"])
    ranks = xr.DataArray([[1] * 3, [2] * 3, [3] * 3], [names, ("mode", MODES)])
    sse = xr.DataArray([9.0, 2.0, 1.9], [names]).to_series()
    return fm.pick_ranks(forms.matrix(ranks), forms.vector(sse), (20, 9, 8), "hull")


EXACT = {
    "from_long": lambda f: [named(f.cube())],
    "from_tables": lambda f: [named(fm.from_tables(f.tables()))],
    "tucker": lambda f: [
        *fitted(f, fm.tucker(f.cube(), 2, center="site", scale="gene")),
        by_label(fm.tucker(f.matrix(CUBE[..., 0]), 2).loadings(1)),
        *started(f),
        *weighted(f),
    ],
    "hosvd": lambda f: fitted(f, fm.hosvd(f.cube(), 2)),
    "sparse_tucker": lambda f: fitted(f, fm.sparse_tucker(f.cube(), 2, l1={"gene": 0.5})),
    "sparse_tucker_path": lambda f: arrays(
        fm.sparse_tucker_path(f.cube(), 2, modes="gene", l1=[0.5, 2.0]).best
    ),
    "select_ranks": lambda f: arrays(fm.select_ranks(f.cube(), 3).fit),
    "cp": lambda f: [*fitted(f, fm.cp(f.cube(), 2, center="site")), *held_fixed(f)],
    "sparse_cp": lambda f: fitted(f, fm.sparse_cp(f.cube(), 2, n_nonzero={"gene": 4})),
    "select_cp_rank": lambda f: arrays(fm.select_cp_rank(f.cube(), 3, workers=1).fit),
    "pick_ranks": picked,
    "mode_spectrum": lambda f: fm.mode_spectrum(f.cube()),
    "multiway_anova": lambda f: list(fm.multiway_anova(f.cube()).values()),
    "statis": lambda f: compromise(f, fm.statis(f.tables())),
    "statis_dual": lambda f: compromise(f, fm.statis_dual(f.tables(), masses=f.column(MASSES))),
    "sparse_statis_dual": lambda f: compromise(f, fm.sparse_statis_dual(f.tables(), n_nonzero=3)),
    "sparse_statis_dual_path": lambda f: [
        by_label(fm.sparse_statis_dual_path(f.tables(), n_penalties=4).best.loadings())
    ],
    "parafac2": parafac2,
    "unfold": unfolded,
    "mode_product": lambda f: product(f, lambda x: fm.mode_product(x, f.vector(MASSES), "gene")),
    "multi_mode_product": lambda f: product(
        f, lambda x: fm.multi_mode_product(x, {"gene": f.vector(MASSES)})
    ),
    "elastic_net": regression,
    "congruence": lambda f: [np.sort(fm.congruence(*pair(f)))],
    "subspace_distance": lambda f: [fm.subspace_distance(*pair(f))],
    "factor_match": lambda f: [
        fm.factor_match(pair(f)[:1], pair(f)[1:]),
        fm.factor_match(fm.cp(f.cube(), 2), fm.cp(f.turned(), 2)),
    ],
    "support_scores": lambda f: list(fm.support_scores(f.cube(CUBE > 0), f.turned(CUBE > 1))),
    "support_stability": lambda f: [by_label(fm.support_stability(runs(f)).table())],
    "pairwise_jaccard": lambda f: [fm.pairwise_jaccard(runs(f))],
    "associate": associations,
    "clr": log_ratios,
}


def resampled(forms, function, *arguments, **options):
    result = function(
        forms.cube(), *arguments, l1={"gene": 4.0}, strata=forms.column(ARMS),
        n_resamples=RESAMPLES, rng=forms.random, workers=1, **options,
    )  # fmt: skip
    return by_label(result.modes["gene"].table()[["frequency"]])


def resampled_tables(forms):
    strata = {year: forms.column(ARMS) for year in LEVELS["year"]}
    result = fm.statis_dual_stability(
        forms.tables(), 1, n_nonzero=2, strata=strata, n_resamples=RESAMPLES, rng=forms.random,
        workers=1,
    )  # fmt: skip
    return by_label(result.variables.table()[["frequency"]])


FREQUENCIES = {
    "tucker_stability": lambda f: resampled(f, fm.tucker_stability, 2),
    "cp_stability": lambda f: resampled(f, fm.cp_stability, 2, n_starts=2),
    "statis_dual_stability": resampled_tables,
}
UNLABELLED = {"false_selection_bound", "fold", "load", "precompile"}


def test_every_public_function_is_covered():
    public = {name for name in fm.__all__ if inspect.isfunction(getattr(fm, name))}
    left = public - EXACT.keys() - FREQUENCIES.keys() - UNLABELLED - {"split_half"}
    assert {name for name in left if not name.startswith("simulate_")} == set()


@functools.cache
def expected(name):
    return (EXACT | FREQUENCIES)[name](Forms())


every_library = pytest.mark.parametrize("library", ["pandas", "polars", "xarray"])


@every_library
@pytest.mark.parametrize("name", EXACT)
@settings(max_examples=3, deadline=None, derandomize=True)
@given(seed=st.integers(0, 2**32))
def test_the_same_result(name, library, seed):
    for found, wanted in zip(EXACT[name](Forms(library, seed)), expected(name), strict=True):
        close(np.asarray(found, float), wanted, TOLERANCE)


@every_library
@pytest.mark.parametrize("name", FREQUENCIES)
def test_the_same_frequencies(name, library):
    found, wanted = FREQUENCIES[name](Forms(library, 1)), expected(name)
    mean = (found + wanted) / 2.0
    assert np.ptp(wanted) > 0.5  # So that rows in the wrong order would show.
    assert (np.abs(found - wanted) <= 4.0 * np.sqrt(2.0 * mean * (1.0 - mean) / RESAMPLES)).all()


@every_library
def test_the_same_halves(library):
    """There is one way to halve two groups, so the score has no randomness."""
    found, wanted = (
        fm.split_half(f.cube(), 2, groups=f.column(ARMS), n_splits=2, rng=0, workers=1).scores
        for f in (Forms(library, 1), Forms())
    )
    close(1.0 - found, 1.0 - wanted, 1e-2)
