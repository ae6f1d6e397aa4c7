"""Labels keep their order, their type and their coordinates."""

import datetime

import pandas as pd
import polars as pl
import pytest

import fastmultiway as fm
from fastmultiway._data.matching import per_row_frame

from .labelled import (
    ARMS,
    CUBE,
    FLAT,
    LONG,
    SITES,
    TABLE,
    both_libraries,
    polars,
)
from .support import close, normal

STAGES = ["early", "middle", "late"]


@both_libraries
@pytest.mark.parametrize(
    "times",
    [
        [6, 19, 24],
        ["6", "19", "24"],
        ["2020-01-31", "2020-02-01", "2021-01-01"],
        [datetime.date(2020, month, 1) for month in (1, 2, 3)],
        [datetime.timedelta(days) for days in (1, 2, 10)],
        [datetime.time(hour) for hour in (1, 2, 10)],
    ],
)
def test_times_come_in_their_own_order(library, times):
    frame = LONG.assign(year=pd.Series(times * 48, dtype=object)).iloc[[2, *range(3, 144), 1, 0]]
    close(fm.from_long(library(frame), CUBE.dims, "y").values, CUBE.values)


def test_the_first_group_does_not_decide_the_order_of_months():
    frame = FLAT.assign(month=FLAT.year.map({2001: 6, 2002: 19, 2003: 24})).drop(columns="year")
    x = fm.from_tables(
        frame.iloc[[24, *range(24), *range(25, 36)]].set_index("month").groupby("site")
    )
    assert x.month.values.tolist() == [6, 19, 24]
    close(x.sel(site=SITES).values.T, CUBE.values)


def test_ordered_categories_keep_their_order():
    frame = LONG.assign(year=STAGES * 48)[::-1]
    for typed in (
        frame.astype({"year": pd.CategoricalDtype(["never", *STAGES], ordered=True)}),
        polars(frame).cast({"year": pl.Enum(STAGES)}),
    ):
        x = fm.from_long(typed, CUBE.dims, "y")
        assert x.year.values.tolist() == STAGES
        close(x.values[::-1, ::-1], CUBE.values)


@pytest.mark.parametrize("unit", ["ms", "us", "ns"])
@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_times_keep_their_day_and_zone(unit, zone):
    days = pd.date_range("2020-03-01", periods=3, tz=zone)
    clock = pl.Series(list(days.tz_localize(None).to_pydatetime()) * 48)
    frame = polars(LONG).with_columns(year=clock.dt.replace_time_zone(zone))
    x = fm.from_long(frame.with_columns(pl.col("year").dt.cast_time_unit(unit)), CUBE.dims, "y")
    close(x.values, CUBE.values)
    fit = fm.hosvd(x, 2)
    for found in (fit.loadings("year").index, fit.to_xarray().indexes["year"]):
        assert list(map(str, found)) == list(map(str, days))
    elsewhere = days.tz_convert("UTC") if zone else days.date
    close(fit.transform(x.assign_coords(year=elsewhere)[..., ::-1]), fit.transform(x))


def test_two_level_labels_keep_their_levels():
    header = pd.MultiIndex.from_product([["chem", "phys"], ["u", "v"]], names=["kind", "what"])
    table = TABLE.set_axis(header, axis=1)
    fit = fm.statis_dual([table, (table**2).iloc[:, ::-1]])
    assert fit.loadings().index.identical(header)
    assert fit.to_xarray().sel(kind="phys").what.values.tolist() == ["u", "v"]
    assert fm.hosvd(fm.from_tables([table, table]), 1).loadings(1).index.identical(header)


def test_other_coordinates_stay_with_the_result(tmp_path):
    x = CUBE.assign_coords(core=(("site", "year"), normal(12, 3)), study="pilot")
    fm.hosvd(x, 2).save(tmp_path / "fit.npz")
    fit = fm.load(tmp_path / "fit.npz")
    dataset = fit.to_xarray()
    assert dataset.arm.values.tolist() == ARMS.tolist() and dataset.study == "pilot"
    close(dataset.core, x.core)
    close(dataset.core_, fit.core)
    assert fit.diagnostics(x, "site").arm.to_dict() == ARMS.to_dict()
    stability = fm.tucker_stability(x, 2, l1=0.1, n_resamples=2, rng=0)
    for table in (stability.table("site"), stability.modes["site"].table()):
        assert table["arm"].to_dict() == ARMS.to_dict()
    assert stability.to_xarray().arm.values.tolist() == ARMS.tolist()
    assert list(fit.loadings("site")) == [1, 2]
    assert fm.statis(x).to_xarray().arm.values.tolist() == ARMS.tolist()


def test_a_categorical_coordinate_keeps_its_categories(tmp_path):
    stage = pd.Categorical([3, 1, 2] * 4, [3, 2, 1], ordered=True)
    x = CUBE.assign_coords(stage=("site", pd.CategoricalIndex(stage)))
    if x.stage.dtype != "category":
        pytest.skip("This xarray keeps no categories")
    fm.hosvd(x, 2).save(tmp_path / "fit.npz")
    rows = fm.load(tmp_path / "fit.npz").labels.only(0)
    assert per_row_frame("stage", rows, "covariates").stage.array.equals(stage)
    assert rows.table(0, {}).stage.array.equals(stage)
