"""Labels and keys are never taken for measurements."""

import datetime
import io

import numpy as np
import pandas as pd
import pytest

import fastmultiway as fm
from fastmultiway._data.arrays import read_array

from .labelled import (
    CUBE,
    FLAT,
    PLAIN,
    SITES,
    TABLE,
    WIDE,
    both_libraries,
    polars,
    same_cells,
)
from .support import close

IDS = np.random.default_rng(0).choice(900_000, 12, replace=False)


@both_libraries
@pytest.mark.parametrize("name", ["subject", "Patient No.", "sampleID", "participant_id", "SEQN"])
@pytest.mark.parametrize("kind", [int, float, str])
def test_a_column_named_like_an_id_labels_the_rows(library, name, kind):
    table = PLAIN.assign(**{name: IDS.astype(kind)})
    x = fm.from_tables([library(table), library(table[::-1].reset_index(drop=True))])
    close(x.values, np.dstack([PLAIN] * 2))
    assert x[name].values.astype(int).tolist() == IDS.tolist()
    assert read_array(library(table))[1].shape == (12, 4)


@both_libraries
@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("nm", 400 + 2.5 * np.arange(12)),
        ("x", np.round(400 + np.arange(12) / 0.75, 1)[np.argsort(IDS)]),
        ("n", [np.nan, *range(11)]),
        ("subject", [1, 1, *IDS[2:]]),
        ("subject", IDS / 7),
        ("mouse", IDS),
        ("wait", [datetime.timedelta(seconds=int(k)) for k in IDS]),
        ("pH", [f"7,{k}" for k in range(12)]),
        ("mass", [f"{k} kg" for k in range(12)]),
        ("mass", [f"{k}.5 ± 0.2" for k in range(12)]),
        ("cost", [f"${k + 1},200" for k in range(12)]),
    ],
)
def test_a_doubtful_column_is_refused_by_name(library, name, values):
    table = library(PLAIN.assign(**{name: values}))
    for call in (lambda: fm.statis_dual([table, table]), lambda: fm.tucker(table, 1)):
        with pytest.raises(ValueError, match=f"column '{name}'.*make it the index"):
            call()


@pytest.mark.parametrize(
    "name", ["acid", "NO", "cases", "sample 1", "ID_07", "cell_number", "IDS", "温度"]
)
def test_measurements_are_not_taken_for_ids(name):
    assert fm.from_tables([PLAIN.assign(**{name: IDS})]).shape == (12, 5, 1)


@pytest.mark.parametrize("form", ["{:02}.03.2020", "{}a", "{}-19", "2020-03-{:02}", "S {}"])
def test_names_with_digits_label_the_rows(form):
    names = [form.format(k + 1) for k in range(12)]
    assert fm.from_tables([PLAIN.assign(key=names)])["key"].values.tolist() == names


def test_a_row_of_totals_is_refused():
    with pytest.raises(ValueError, match="row 'Total' summarises"):
        fm.tucker(pd.concat([TABLE, TABLE.sum().to_frame("Total").T]), 1)
    assert read_array(TABLE.rename({"s0": "Total"}))[1].shape == (12, 4)


def test_several_naming_columns():
    table = PLAIN.assign(name=SITES, wavelength=IDS / 7).reset_index()
    x = fm.from_tables([table, table[table.columns[::-1]][::-1]])
    close(x.values, np.dstack([PLAIN] * 2))
    assert x.dims[0] == "wavelength" and x["name"].values.tolist() == SITES


DATED = FLAT.assign(year=pd.to_datetime(FLAT.year.astype(str)))
SIDE_BY_SIDE = WIDE.unstack("year").swaplevel(axis=1)


@pytest.mark.parametrize(
    "tables",
    [
        FLAT.groupby(pd.Grouper(key="year")),
        FLAT[::-1].groupby("year", sort=False, as_index=False),
        FLAT.groupby(FLAT.year.astype(float)),
        {year: part for year, part in FLAT.groupby("year")},
        polars(FLAT[::-1]).partition_by("year", as_dict=True),
        polars(FLAT[::-1]).group_by("year"),
        WIDE.groupby("year"),
        WIDE.groupby(level=0),
        WIDE,
        SIDE_BY_SIDE,
        SIDE_BY_SIDE.reset_index(),
    ],
)
def test_ways_to_split_one_frame(tables):
    x = fm.from_tables(tables)
    assert x.shape == CUBE.shape and x[x.dims[2]].values.tolist() == [2001, 2002, 2003]
    same_cells(x)


@pytest.mark.parametrize(
    "tables",
    [
        DATED.groupby(pd.Grouper(key="year", freq="YS")),
        DATED.resample("YS", on="year"),
        DATED.set_index("year").resample("YS"),
    ],
)
def test_splitting_by_time(tables):
    x = fm.from_tables(tables)
    assert x.year.dt.year.values.tolist() == [2001, 2002, 2003]
    close(x.sel(site=SITES).values, CUBE.values)


def test_tables_that_were_not_stacked_are_named():
    with pytest.raises(ValueError, match="'year' has one value in each table"):
        fm.from_tables(polars(FLAT).partition_by("year"))
    for tables in ({"p": TABLE, "q": TABLE}, FLAT.groupby("year")):
        with pytest.raises(TypeError, match="from_tables"):
            fm.tucker(tables, 1)


def test_a_header_with_merged_cells():
    text = ",spring,,autumn,\nsite,pH,O2,pH,O2\na,1,2,3,4\nb,5,6,7,8\n"
    for options in ({}, {"index_col": 0}):
        x = fm.from_tables(pd.read_csv(io.StringIO(text), header=[0, 1], **options))
        assert x.loc["b", "O2", "autumn"] == 8 and x.shape == (2, 2, 2)


def test_grouping_by_a_function_of_a_variable_keeps_it():
    thirds = pd.qcut(PLAIN.a, 3, labels=["low", "mid", "high"])
    fit = fm.statis_dual(PLAIN.groupby(thirds, observed=True, sort=False))
    assert list(fit.loadings().index) == list("abcd")
    assert list(fit.table().index) == ["low", "mid", "high"]
    close(fit.rv, fm.statis_dual([PLAIN[thirds == k].values for k in thirds.cat.categories]).rv)


def test_groups_without_ids_pair_by_position_only_in_blocks():
    blocks = FLAT.drop(columns="site")
    close(fm.from_tables(blocks.groupby("year")).values, CUBE.sortby("site").values)
    with pytest.raises(ValueError, match="add a column of IDs"):
        fm.from_tables(blocks.drop([0, 13, 26]).groupby("year"))
