"""Labels are matched, kept, and never taken for measurements."""

import datetime
import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr

import fastmultiway as fm
from fastmultiway._data.arrays import read_array
from fastmultiway._data.matching import per_row, per_row_frame, read_broadcast

from .support import assert_identical, close, normal

SITES = [f"s{k}" for k in range(12)]
TABLE = pd.DataFrame(normal(12, 4), SITES, list("abcd"))
PLAIN = TABLE.reset_index(drop=True)
CUBE = xr.DataArray(
    normal(12, 4, 3), [("site", SITES), ("gene", list("abcd")), ("year", [2001, 2002, 2003])]
).assign_coords(arm=("site", list("ppppppqqqqqq")))
LONG = CUBE.drop_vars("arm").to_dataframe("y").reset_index()
WIDE = LONG.pivot(index=["year", "site"], columns="gene", values="y")
LABELS = read_array(CUBE)[1]


def polars(frame):
    return pl.DataFrame(
        {
            name: column.to_numpy("m8[us]") if column.dtype.kind == "m" else column.tolist()
            for name, column in frame.items()
        }
    )


both_libraries = pytest.mark.parametrize("library", [pd.DataFrame, polars])


def same_cells(x, expected=CUBE):
    close(x.loc[tuple(expected[dim].values for dim in expected.dims)].values, expected.values)


# Matching


@pytest.mark.parametrize(
    "cut", [PLAIN.iloc[1:], PLAIN[np.arange(12) > 0], PLAIN.drop(0).reindex(range(12)).dropna()]
)
def test_an_index_left_by_a_cut_names_its_rows(cut):
    with pytest.raises(ValueError, match=r"lacks 11 and has unexpected 0.*outer.*reset_index"):
        fm.from_tables([cut, PLAIN.iloc[:11]])
    x = fm.from_tables([cut, PLAIN.iloc[:11]], join="outer")
    close(x.values[1:11, :, 0], x.values[1:11, :, 1])
    assert np.isnan(x[0, :, 0]).all() and np.isnan(x[11, :, 1]).all()
    close(fm.from_tables([cut, cut.sort_values("b")]).values[..., 1], cut.values)


def test_a_default_index_is_matched_to_its_sorted_copy():
    tables, turned = [PLAIN, PLAIN**2], PLAIN.sort_values("a")
    fit = fm.statis(tables)
    close(fit.transform(turned), fit.transform(PLAIN.values))
    close(fit.transform(TABLE), fit.transform(PLAIN.values))
    close(fm.statis([turned, PLAIN**2]).transform(PLAIN) ** 2, fit.transform(PLAIN) ** 2)
    results = [
        fm.statis_dual_stability(tables, 1, n_nonzero=2, strata=[s, s], n_resamples=2, rng=0)
        for s in (turned.b > 0, PLAIN.b.values > 0, TABLE.b > 0)
    ]
    assert_identical(results[:2], results[1:])


def test_new_rows_are_matched_by_label():
    fit = fm.hosvd(TABLE, 2)
    expected, turned = fit.transform(TABLE.values), TABLE[list("cabd")]
    for new in (
        turned,
        polars(turned),
        polars(turned.reset_index()),
        turned.T,
        xr.DataArray(turned).T,
    ):
        close(fit.transform(new), expected)
    close(fit.transform(turned.iloc[3]), expected[3:4])
    close(fit.transform(pd.Series(TABLE.values[3])), expected[3:4])
    close(fit.transform(pl.DataFrame(TABLE.values)), expected)
    close(fit.transform([turned.iloc[3], TABLE.iloc[4]]), expected[3:5])
    close(fit.transform(polars(turned.assign(subject=range(12))[:1])), expected[:1])
    with pytest.raises(ValueError, match="lacks 'a' and has unexpected 'z'"):
        fit.transform(polars(TABLE.rename(columns={"a": "z"})))


def test_a_fits_variables_are_never_taken_for_ids():
    table = TABLE.rename(columns={"a": "sample"}).assign(dose=np.arange(12.0))
    fit = fm.hosvd(xr.DataArray(table), 2)
    close(fit.transform(table), fit.transform(table.values))


def test_a_list_of_tables_is_matched_by_label():
    parts = [TABLE, TABLE[list("dcba")][::-1], xr.DataArray(TABLE).T]
    close(fm.unfold(parts, 0), fm.unfold(np.stack([TABLE] * 3), 0))
    with pytest.raises(ValueError, match=r"lacks 'a'.*from_tables"):
        fm.tucker([TABLE, TABLE.drop(columns="a")], 1)


def test_transposed_tables_are_turned_back():
    square = CUBE[:4]
    tables = [square[..., 0], square[..., 1].T, square[..., 2].to_pandas().T]
    close(fm.from_tables(tables).values, square.values)
    fit = fm.statis_dual(square)
    close(fit.transform(square[..., 1].T), fit.transform(square.values[..., 1]))


ARMS = CUBE.arm.to_series()
FORMS_OF_ARMS = [
    "arm", ARMS.tolist(), ARMS[::-1], ARMS[::-1].rename(lambda site: f"{site} "),
    ARMS.reset_index(drop=True), CUBE.arm[::-1], ARMS[::-1].to_dict(), pl.Series(ARMS.tolist()),
    ARMS[::-1].reset_index(), polars(ARMS[::-1].rename_axis("who").reset_index()),
    pd.concat([ARMS[::-1], ARMS, pd.Series({"elsewhere": "r"})]),
]  # fmt: skip


@pytest.mark.parametrize("arms", FORMS_OF_ARMS)
def test_values_for_each_row(arms):
    assert per_row(arms, LABELS.only(0), "arms").tolist() == ARMS.tolist()
    assert per_row_frame(arms, LABELS.only(0), "arms").squeeze().to_dict() == ARMS.to_dict()


@pytest.mark.parametrize("option", ["groups", "strata"])
def test_one_id_that_does_not_match_is_named(option):
    def run(arms):
        return fm.tucker_stability(CUBE, 2, l1=0.1, n_resamples=2, rng=0, **{option: arms})

    with pytest.raises(ValueError, match=f"{option} lacks 's3' and has unexpected 'S3'"):
        run(ARMS.rename({"s3": "S3"}))
    with pytest.raises(ValueError, match="different values for the repeated label 's0'"):
        run(pd.concat([ARMS, pd.Series({"s0": "q"})]))
    with pytest.raises(ValueError, match="missing labels, for rows 's2'"):
        run(ARMS.where(ARMS.index != "s2"))
    assert_identical(run(ARMS.sort_index().rename({"s3": " s3"})), run(ARMS.values))


def test_arrays_that_broadcast():
    weights = CUBE.isel(site=0, drop=True)
    for given in (
        weights.values,
        weights.T[::-1],
        weights.to_pandas().T.rename_axis(index=None, columns=None),
    ):
        close(read_broadcast(given, LABELS, "w"), weights.values[None])
    for given in (CUBE[::-1, 0, 0], CUBE[::-1, 0, 0].to_series().rename_axis(None)):
        close(read_broadcast(given, LABELS, "w"), CUBE.values[:, :1, :1])
    with pytest.raises(ValueError, match="do not single out"):
        read_broadcast(pd.Series([1.0, 2.0, 3.0], list("xyz")), LABELS, "w")
    with pytest.raises(ValueError, match="does not broadcast"):
        read_broadcast(np.ones(4), LABELS, "w")


# Labels and measurements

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


FLAT = WIDE.reset_index()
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


# Order, and labels that stay as they are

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


# Ordinary input


def test_two_modes_of_one_name():
    table = TABLE.rename_axis(index="nm", columns="nm")
    x = fm.from_tables({"p": table, "q": table[::-1]})
    assert x.dims == ("nm_1", "nm_2", "table")
    close(x.values[..., 1], TABLE.values)
    assert fm.hosvd(table, 2).to_xarray().nm_2.values.tolist() == list("abcd")


@both_libraries
def test_several_value_columns_and_aggregates(library):
    same_cells(fm.from_long(library(FLAT), ["site", "year"], list("abcd")).transpose(..., "year"))
    twice = pd.concat([LONG, LONG.assign(y=LONG.y + 2.0), LONG.assign(y=np.nan)])
    for aggregate, expected in [("mean", CUBE + 1), ("sum", 2 * CUBE + 2), (np.ptp, 0 * CUBE + 2)]:
        same_cells(fm.from_long(library(twice), CUBE.dims, "y", aggregate=aggregate), expected)
    assert fm.from_long(library(twice[-150:]), CUBE.dims, aggregate="sum").count() == 6


def test_levels_of_an_index_are_modes():
    same_cells(fm.from_long(CUBE.to_series(), CUBE.dims))


def test_joins():
    late = pd.DataFrame({"u": [1.0, 2.0], "v": [3.0, 4.0]}, [19, 24])
    tables = [late, pd.DataFrame({"w": [5.0, 6.0], "u": [7.0, 8.0]}, [24, 6])]
    x = fm.from_tables(tables, join="outer")
    assert x.individual.values.tolist() == [6, 19, 24] and x.count() == 8
    assert (x.loc[6, "u", 1], x.loc[24, "v", 0], x.loc[24, "w", 1]) == (8, 4, 5)
    close(fm.from_tables(tables, join="inner").values, [[[2.0, 7.0]]])
    with pytest.raises(ValueError, match="only in case or type: 19, '19'"):
        fm.from_tables([late, late.rename(str)], join="outer")
    with pytest.raises(ValueError, match="has 1 and not 2"):
        fm.from_tables([polars(late), polars(late[1:])], join="outer")


def test_scores_of_new_rows_have_their_labels():
    fit, new = fm.hosvd(CUBE[:9], 2), CUBE[:8:-1]
    scores = fit.transform(new, as_frame=True)
    assert list(scores.index) == ["s11", "s10", "s9"]
    close(scores.values, fit.transform(new.values))
    assert list(fit.transform(CUBE.sel(site="s10"), as_frame=True).index) == ["s10"]


@pytest.mark.parametrize(
    "name",
    [
        "tucker_stability",
        "sparse_tucker_path",
        "cp_stability",
        "split_half",
        "statis_dual_stability",
        "sparse_statis_dual_path",
    ],
)
def test_a_mistyped_option_names_the_public_function(name):
    with pytest.raises(TypeError, match=rf"^{name}\(\).*'scael'. Did you mean 'scale'"):
        getattr(fm, name)(CUBE, 2, scael=True)


def test_like_warnings_become_one():
    with pytest.warns(fm.DegeneracyWarning, match="'a'") as caught:
        fm.statis_dual([TABLE, *[TABLE.assign(a=1.0)] * 30])
    assert len(caught) == 1


def test_a_mode_named_like_one_of_ours():
    fit = fm.statis_dual(CUBE.rename(gene="axis"))
    close(fit.to_xarray()["axes"].sel(axis="b", axis_=2), fit.axes[1, 1])


def test_a_pyttb_tensor():
    tensor = pytest.importorskip("pyttb").tensor(CUBE.values)
    close(fm.hosvd(tensor, 2).core, fm.hosvd(CUBE.values, 2).core)
    close(fm.statis_dual(tensor).rv, fm.statis_dual(CUBE).rv)


def test_a_one_row_group_is_named():
    with pytest.raises(ValueError, match="only one row in table 2010"):
        fm.statis(FLAT.assign(year=[*FLAT.year[:-1], 2010]).groupby("year"))


def test_a_vector_removes_its_mode():
    weights = CUBE[0, :, 0].to_series()
    expected = np.einsum("ijk,j->ik", CUBE, weights)
    close(fm.mode_product(CUBE, weights[::-1], "gene"), expected)
    close(fm.multi_mode_product(CUBE.values, {1: weights.values, 2: np.ones(3)}), expected.sum(1))
