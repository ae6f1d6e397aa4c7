"""From data frames to labelled arrays."""

from typing import Any

import numpy as np

from ._data import checks
from ._data.checks import Array
from ._data.columns import as_frame, read_labels, read_numbers
from ._data.labels import Labels, match_key, mention
from ._data.notices import optional
from ._data.sheets import axis_labels
from ._data.tables import read_tables


def _column(frame: Any, name: Any) -> Any:
    found = [column for column in frame.columns if match_key(column) == match_key(name)]
    if len(found) != 1:
        raise ValueError(
            f"frame has {'no column' if not found else 'several columns'} named {name!r}. Its "
            f"columns are {mention(frame.columns, 20)}."
        )
    return frame.get_column(found[0])


def _labelled(values: Array, labels: Labels, name: Any = None) -> Any:
    return optional("xarray").DataArray(values, coords=list(labels.coords().items()), name=name)


def from_long(frame: Any, modes: Any, value: str) -> Any:
    """Turn a table with one row for each cell into a labelled array.

    Stray spaces round a label, and wholly blank rows, are ignored.

    Parameters
    ----------
    frame : pandas or Polars DataFrame
    modes : sequence of str
        The columns that say where a cell is, in the order of the array's modes.
    value : str
        The column of measurements.

    Returns
    -------
    xarray.DataArray
        With levels in order of first appearance, and NaN in cells that have no row.

    Raises
    ------
    ValueError
        For a repeated cell, a blank label, labels that differ only in case, or a value that is
        not a number. The message says where.

    Examples
    --------
    >>> import pandas as pd, fastmultiway as fm
    >>> frame = pd.DataFrame({"site": ["a", "a", "b"], "year": [1, 2, 1], "pH": [7.0, 7.2, 6.5]})
    >>> fm.from_long(frame, ["site", "year"], "pH").values
    array([[7. , 7.2],
           [6.5, nan]])
    """
    optional("xarray")
    table, modes = as_frame(frame, "frame"), list(modes) if checks.is_sequence(modes) else [modes]
    if not 2 <= len(modes) <= checks.MAX_MODES or len({*modes, value}) <= len(modes):
        raise ValueError(
            f"modes must name from 2 to {checks.MAX_MODES} different columns, other than the "
            f"value column, not {modes}."
        )
    codes, levels = zip(
        *(read_labels(_column(table, m), f"Column {m!r}") for m in modes), strict=True
    )
    labels = Labels(tuple(map(len, levels)), tuple(map(str, modes)), levels)

    def place(row: int) -> str:
        known = (levels[m][c[row]] for m, c in enumerate(codes) if c[row] >= 0)
        return f"row {row} ({mention(known, len(modes))})"

    numbers = read_numbers(_column(table, value), f"Column {value!r}", place)
    if not all(labels.shape):
        raise ValueError(f"frame has no labels in column {modes[labels.shape.index(0)]!r}.")
    checks.within_limit(labels.shape, f"An array of shape {labels.shape}", "Is a mode a row ID?")
    cells = np.array(codes[0], np.int64)
    for code, size in zip(codes[1:], labels.shape[1:], strict=True):
        cells *= size
        cells += code
    used = np.s_[:]
    if min(code.min() for code in codes) < 0:
        blanks = np.array([code < 0 for code in codes])
        partial = blanks.any(0) & ~(blanks.all(0) & np.isnan(numbers))
        if partial.any():
            row = int(np.argmax(partial))
            column = modes[int(np.argmax(blanks[:, row]))]
            raise ValueError(
                f"Column {column!r} is blank at {place(row)}. Label that row, or drop it."
            )
        used = np.flatnonzero(~blanks[0])  # type: ignore[assignment]
    values, seen = np.full(labels.shape, np.nan), np.zeros(labels.shape, bool)
    values.reshape(-1)[cells[used]], seen.reshape(-1)[cells[used]] = numbers[used], True
    if np.count_nonzero(seen) < len(cells[used]):
        first, second = np.flatnonzero(cells == np.argmax(np.bincount(cells[used])))[:2]
        raise ValueError(
            f"A cell is repeated: {place(first)} and row {second}. Drop or average the duplicates, "
            "or add the column that tells them apart to modes."
        )
    return _labelled(values, labels, value)


def from_tables(tables: Any) -> Any:
    """Stack tables of the same rows and columns along a new last mode, matching them by label.

    Parameters
    ----------
    tables : sequence or mapping of matrices or data frames, or a pandas groupby
        Rows are labelled by a pandas index, or by a column of distinct names or IDs.

    Returns
    -------
    xarray.DataArray of shape (rows, columns, tables)

    Examples
    --------
    >>> import pandas as pd, fastmultiway as fm
    >>> spring = pd.DataFrame({"pH": [7.0, 6.5], "O2": [9.0, 8.0]}, index=["a", "b"])
    >>> x = fm.from_tables({"spring": spring, "autumn": spring[::-1] + 1})
    >>> x.sel(individual="a", variable="pH").values
    array([7., 8.])
    """
    sheets, names = read_tables(tables).with_shared_columns().with_shared_rows()
    parts = axis_labels(sheets[0], 0, "individual"), axis_labels(sheets[0], 1, "variable"), names
    values = np.stack([sheet.values for sheet in sheets], axis=-1, dtype=np.float64)
    titles, levels = tuple(part.name(0) for part in parts), tuple(part.given(0) for part in parts)
    return _labelled(values, Labels(values.shape, titles, levels))
