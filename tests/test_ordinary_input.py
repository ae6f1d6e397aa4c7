"""Everyday forms of labelled input, and the messages about them."""

import numpy as np
import pandas as pd
import pytest

import fastmultiway as fm

from .labelled import CUBE, FLAT, LONG, TABLE, both_libraries, polars, same_cells
from .support import close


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
