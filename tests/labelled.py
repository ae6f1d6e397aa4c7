"""One small data set in the labelled forms that several tests share."""

import pandas as pd
import polars as pl
import pytest
import xarray as xr

from fastmultiway._data.arrays import read_array

from .support import close, normal

SITES = [f"s{k}" for k in range(12)]
TABLE = pd.DataFrame(normal(12, 4), SITES, list("abcd"))
PLAIN = TABLE.reset_index(drop=True)
CUBE = xr.DataArray(
    normal(12, 4, 3), [("site", SITES), ("gene", list("abcd")), ("year", [2001, 2002, 2003])]
).assign_coords(arm=("site", list("ppppppqqqqqq")))
LONG = CUBE.drop_vars("arm").to_dataframe("y").reset_index()
WIDE = LONG.pivot(index=["year", "site"], columns="gene", values="y")
FLAT = WIDE.reset_index()
ARMS = CUBE.arm.to_series()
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
