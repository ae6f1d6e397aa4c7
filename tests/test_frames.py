"""Labelled input, as users really have it."""

import datetime
import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr

import fastmultiway as fm

from .support import assert_identical, close, normal, run_code

MODES = ["site", "gene", "year"]
LEVELS = [list("abcdefghijkl"), ["IL2", "TNF", "Ñandú", "干扰素"], [2018, 2019, 2020]]
CUBE = xr.DataArray(normal(12, 4, 3), list(zip(MODES, LEVELS, strict=True)), name="value")
LONG = CUBE.to_dataframe().reset_index()
WIDE = LONG.pivot(index=["year", "site"], columns="gene", values="value")[LEVELS[1]].reset_index()
READERS = [pd.read_csv, pl.read_csv]


def through_csv(read, frame):
    return read(io.BytesIO(frame.to_csv(index=False).encode()))


def with_blank_rows(frame):
    return frame.astype(object).reindex([-1, *frame.index[:5], -2, *frame.index[5:], -3])


def with_spaces(frame):
    return frame.assign(
        site=np.where(np.arange(len(frame)) % 2, " " + frame.site, frame.site + " ")
    )


MESSES = [lambda f: f, lambda f: f.sample(frac=1, random_state=0), with_blank_rows, with_spaces]


@pytest.mark.parametrize("read", READERS)
@pytest.mark.parametrize("mess", MESSES)
def test_a_messy_long_table_is_the_clean_one(read, mess):
    x = fm.from_long(through_csv(read, mess(LONG)), MODES, "value")
    assert x.shape == CUBE.shape
    close(x.sel(dict(zip(MODES, LEVELS, strict=True))).values, CUBE.values)


@pytest.mark.parametrize("read", READERS)
@pytest.mark.parametrize("mess", MESSES)
def test_messy_wide_tables_are_the_clean_ones(read, mess):
    frame = through_csv(read, mess(WIDE))
    if read is pd.read_csv:
        tables = frame.groupby("year")
    else:
        tables = frame.partition_by("year", as_dict=True, include_key=False)
    x = fm.from_tables(tables)
    close(x.loc[*LEVELS].values, CUBE.values)
    close(fm.statis_dual(tables).axes, fm.statis_dual(CUBE).axes)
    close(fm.statis(tables).eigenvalues, fm.statis(CUBE).eigenvalues)


@pytest.mark.parametrize(
    "frame",
    [
        LONG.astype({"site": pd.CategoricalDtype(list("zlkjihgfedcba")), "value": "Float64"}),
        LONG.assign(year=pd.to_datetime(LONG.year.astype(str), format="%Y")),
        LONG.astype(str),
        pl.DataFrame(LONG.to_dict("list")).with_columns(
            pl.col("site").cast(pl.Categorical), year=pl.date("year", 1, 1)
        ),
    ],
)
def test_labels_of_any_type(frame):
    close(fm.from_long(frame, MODES, "value").values, CUBE.values)


def changed(frame, row, column, value):
    frame = frame.astype(object)
    frame.loc[row, column] = value
    return frame


@pytest.mark.parametrize("read", READERS)
@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (pd.concat([LONG, LONG[4:5]]), r"repeated: row 4 \('a', 'TNF', 2019\)"),
        (changed(LONG, 4, "value", "<0.5"), r"'<0.5' at row 4 \('a', 'TNF', 2019\)"),
        (changed(LONG, 4, "gene", "tnf"), "only in case: 'TNF' and 'tnf'"),
        (changed(LONG, 4, "gene", "TNF."), "only in a last mark: 'TNF' and 'TNF.'"),
        (changed(LONG, 4, "gene", None), "'gene' is blank at row 4"),
        (LONG.drop(columns="year"), "no column named 'year'"),
    ],
)
def test_faults_in_a_long_table_are_named(read, frame, message):
    with pytest.raises(ValueError, match=message):
        fm.from_long(through_csv(read, frame), MODES, "value")


def test_tables_are_matched_by_column_name():
    tables = {year: CUBE.sel(year=year).to_pandas() for year in LEVELS[2]}
    fit = fm.statis_dual(tables | {2019: tables[2019].iloc[:, ::-1]})
    close(fit.axes, fm.statis_dual(CUBE.values).axes)
    close(fit.transform(tables[2020].iloc[:, ::-1]), fit.row_scores(2020))
    with_ids = {k: t.reset_index(drop=True).assign(ID=np.arange(12) * 7) for k, t in tables.items()}
    close(fm.statis_dual(with_ids).axes, fit.axes)
    with pytest.raises(ValueError, match="column 'n' counts the rows"):
        fm.statis_dual({k: t.assign(n=range(12)) for k, t in tables.items()})
    with pytest.raises(ValueError, match="table 2019 lacks 'TNF'"):
        fm.statis_dual(tables | {2019: tables[2019].drop(columns="TNF")})


def test_odd_spaces_and_a_trailing_separator():
    frame = LONG.assign(site="site " + LONG.site)
    x = fm.from_long(changed(frame, 4, "site", "site\N{NO-BREAK SPACE}a"), MODES, "value")
    close(x.values, CUBE.values)
    wide = pd.read_csv(io.StringIO(WIDE.to_csv(index=False).replace("\n", ",\n")))
    close(fm.from_tables(wide.groupby("year")).values, CUBE.values)


def test_typography_does_not_split_a_label():
    frame = LONG.assign(site="d'" + LONG.site + "-1")
    typed = changed(changed(frame, 4, "site", "d’a–1"), 5, "gene", "ＴＮＦ")
    close(fm.from_long(typed, MODES, "value").values, CUBE.values)


def test_modes_go_by_name_and_rows_by_label():
    fit = fm.tucker(CUBE, {"site": 3, "gene": 2}, center="site", scale="gene")
    assert_identical(fit.core, fm.tucker(CUBE.values, (3, 2, None), center=0, scale=1).core)
    assert list(fit.loadings("gene").index) == LEVELS[1]
    close(fit.transform(CUBE[:, ::-1].T, "site"), fit.factors[0], 1e-5)
    with pytest.raises(ValueError, match="'gene' lacks 'IL2'"):
        fit.transform(CUBE[:, 1:])
    with pytest.warns(fm.DegeneracyWarning, match="'gene'.*'TNF'"):
        fm.tucker(CUBE.where(CUBE.gene != "TNF", 1.0), 2, center="site", scale="gene")


def test_strata_come_from_a_coordinate_or_a_series():
    arms = pd.Series([datetime.date(2020, 1, 1 + k // 5) for k in range(12)], LEVELS[0])
    x, options = CUBE.assign_coords(arm=("site", arms.values)), {"l1": 0.1, "rng": 0}
    results = [
        fm.tucker_stability(x, 2, strata=strata, n_resamples=4, **options)
        for strata in ("arm", arms[::-1], np.arange(12) // 5)
    ]
    assert_identical(results[:2], results[1:])


def test_plain_arrays_need_no_extras():
    printed = run_code("""
        import sys
        extras = ["pandas", "xarray", "matplotlib", "narwhals"]
        assert not sys.modules.keys() & extras
        sys.modules.update(dict.fromkeys(extras))
        x = fm.simulate_tucker((20, 9, 5), 2, rng=0).x
        fit = fm.tucker_stability(x, 2, rng=0).fit
        fit.summary(), fm.sparse_statis_dual(x).summary(), fm.select_ranks(x, 3).summary()
        for call in (lambda: fit.loadings(0), lambda: fm.plot):
            try:
                call()
            except ImportError as error:
                print(error)
    """)
    assert "pip install" in printed and "[labels]" in printed and "[plot]" in printed
