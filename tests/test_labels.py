"""Labelled things are matched by label."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr

import fastmultiway as fm
from fastmultiway._data.matching import per_row, per_row_frame, read_broadcast

from .labelled import ARMS, CUBE, LABELS, PLAIN, TABLE, polars
from .support import assert_identical, close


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
