"""From data frames to labelled arrays."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ._data import checks
from ._data.checks import Array
from ._data.columns import Coded, as_frame, is_frame, read_labels, read_numbers
from ._data.keys import as_levels, match_key, mention, show
from ._data.labels import Coordinate, Labels
from ._data.notices import is_from, optional
from ._data.sheets import axis_labels
from ._data.tables import read_tables

AGGREGATES = ("mean", "median", "sum", "min", "max", "first", "last", "count")


def _column(frame: Any, name: Any) -> Any:
    found = [column for column in frame.columns if match_key(column) == match_key(name)]
    if len(found) != 1:
        raise ValueError(
            f"frame has {'no column' if not found else 'several columns'} named {name!r}. Its "
            f"columns are {mention(frame.columns, 20)}."
        )
    return frame.get_column(found[0])


def _as_list(names: Any) -> list[Any]:
    return list(names) if checks.is_sequence(names) else [names]


def _with_index_as_columns(frame: Any) -> Any:
    """The named levels of a pandas index can be modes too."""
    if is_from(frame, "pandas", "Series"):
        frame = frame.to_frame("value" if frame.name is None else frame.name)
    if not is_from(frame, "pandas", "DataFrame"):
        return frame
    if frame.columns.nlevels > 1:
        raise ValueError(
            "frame has a header of several rows, so it is wide and not long. Use from_tables."
        )
    levels = [name for name in frame.index.names if name is not None and name not in frame]
    return frame.reset_index(levels) if levels else frame


def _mode_labels(name: Any, coded: Coded) -> Labels:
    size = len(coded.levels)
    ranks = (Coordinate("", (0,), np.arange(size), "rank"),) if coded.ordered else ()
    return Labels((size,), (show(name),), (coded.levels,), ranks)


def _labelled_rows(
    modes: dict[Any, Coded], numbers: list[Array], place: Callable[[int], str]
) -> Any:
    """The rows that are not wholly blank."""
    if min(coded.codes.min() for coded in modes.values()) >= 0:
        return slice(None)
    blanks = np.array([coded.codes < 0 for coded in modes.values()])
    partial = blanks.any(0) & ~(blanks.all(0) & np.isnan(numbers).all(0))
    if partial.any():
        row = int(np.argmax(partial))
        column = list(modes)[int(np.argmax(blanks[:, row]))]
        raise ValueError(f"Column {column!r} is blank at {place(row)}. Label that row, or drop it.")
    return np.flatnonzero(~blanks[0])


def _refuse_repeats(cells: Array, used: Any, size: int, place: Callable[[int], str]) -> None:
    seen = np.zeros(size, bool)
    seen[cells[used]] = True
    if np.count_nonzero(seen) < len(cells[used]):
        rows = np.arange(len(cells))[used]
        distinct, counts = np.unique(cells[used], return_counts=True)
        first, second = rows[cells[used] == distinct[np.argmax(counts)]][:2]
        raise ValueError(
            f"A cell is repeated: {place(first)} and row {second}. Drop the duplicates, combine "
            'them with aggregate="mean", or add the column that tells them apart to modes.'
        )


def _aggregated(cells: Array, numbers: Array, aggregate: Any) -> tuple[Array, Array]:
    """Blank values take no part, so a cell that has only blanks stays a gap, even in a sum."""
    present = ~np.isnan(numbers)
    combined = optional("pandas").Series(numbers[present]).groupby(cells[present], sort=False)
    combined = combined.agg(aggregate)
    return combined.index.to_numpy(), combined.to_numpy(np.float64)


def from_long(
    frame: Any, modes: Any, value: Any = None, *, aggregate: str | Callable[..., Any] | None = None
) -> Any:
    """Turn a table with one row for each cell into a labelled array.

    Stray spaces round a label, and wholly blank rows, are ignored.

    Parameters
    ----------
    frame : pandas or Polars DataFrame, or a pandas Series with a MultiIndex
    modes : sequence of str
        The columns, or levels of the index, that say where a cell is, in the order of the
        array's modes.
    value : str or list of str, optional
        The column of measurements. A list makes a last mode, named "variable". It may be left
        out if only one column is not a mode.
    aggregate : {"mean", "median", "sum", "min", "max", "first", "last", "count"} or callable
        How to combine the values of rows that share a cell. By default they are refused.

    Returns
    -------
    xarray.DataArray
        With NaN in cells that have no value. Numbers, dates and ordered categories come in
        their own order, and names in order of first appearance.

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
    if aggregate is not None and not callable(aggregate):
        checks.choice(aggregate, "aggregate", AGGREGATES)
    table, modes = as_frame(_with_index_as_columns(frame), "frame"), _as_list(modes)
    if value is None:
        others = [name for name in table.columns if name not in modes]
        if len(others) != 1:
            raise ValueError(f"value must name the measurements, among {mention(others, 20)}.")
        value = others[0]
    several, names = checks.is_sequence(value), _as_list(value)
    if not 2 <= len(modes) + several <= checks.MAX_MODES or len({*modes, *names}) < len(
        modes
    ) + max(len(names), 1):
        raise ValueError(
            f"modes must name from 2 to {checks.MAX_MODES} different columns, and value other "
            f"ones, not {modes} and {value!r}."
        )
    coded = {mode: read_labels(_column(table, mode), f"Column {mode!r}") for mode in modes}
    parts = [_mode_labels(mode, column) for mode, column in coded.items()]
    variables = Labels((len(names),), ("variable",), (as_levels(names),))
    labels = Labels.joined([*parts, variables] if several else parts)

    def place(row: int) -> str:
        known = (c.levels[c.codes[row]] for c in coded.values() if c.codes[row] >= 0)
        return f"row {row} ({mention(known, len(modes))})"

    numbers = [read_numbers(_column(table, name), f"Column {name!r}", place) for name in names]
    if not all(labels.shape):
        raise ValueError(f"frame has no labels in column {modes[labels.shape.index(0)]!r}.")
    checks.within_limit(labels.shape, f"An array of shape {labels.shape}", "Is a mode a row ID?")
    cells = np.array(coded[modes[0]].codes, np.int64)
    for mode in modes[1:]:
        cells *= len(coded[mode].levels)
        cells += coded[mode].codes
    used, size = _labelled_rows(coded, numbers, place), math.prod(labels.shape[: len(modes)])
    if aggregate is None:
        _refuse_repeats(cells, used, size, place)
    values = np.full((size, len(names)), np.nan)
    for filled, column in zip(values.T, numbers, strict=True):
        where, found = cells[used], column[used]
        if aggregate is not None:
            where, found = _aggregated(where, found, aggregate)
        filled[where] = found
    return labels.array(values.reshape(labels.shape), None if several else value)


def _refuse_keys(values: Array, variables: Labels) -> None:
    """A list of groups has no keys by which to know the column that it was split on."""
    if len(values) < 2 or values.shape[2] < 2:
        return
    for column in np.flatnonzero((values[0] == values[-1]).all(1)):
        keys = values[0, column]
        if (values[:, column] == keys).all() and len(set(keys.tolist())) == len(keys):
            raise ValueError(
                f"Column {mention([variables.rows(0)[column]])} has one value in each table, like "
                "the tables' name. Pass the grouped frame, or a dict, in place of a list."
            )


def from_tables(tables: Any, *, join: str = "exact") -> Any:
    """Stack tables along a new last mode, matching their rows and columns by label.

    Parameters
    ----------
    tables : sequence or mapping of matrices or data frames, or one frame
        Rows are labelled by a pandas index, or by a column of distinct names or IDs. One frame
        is grouped, or has a MultiIndex whose outer level names the tables: in its header, or
        failing that in its index.
    join : {"exact", "outer", "inner"}
        A row or column that some tables lack is refused, left as gaps there, or left out.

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
    join = checks.choice(join, "join", ("exact", "outer", "inner"))
    given = read_tables(tables, min_rows=1).with_shared_columns(join=join).with_shared_rows(join)
    first = given.sheets[0]
    modes = axis_labels(first, 0, "individual"), axis_labels(first, 1, "variable"), given.labels
    values = np.stack([sheet.values for sheet in given.sheets], axis=-1, dtype=np.float64)
    if isinstance(tables, list | tuple) and all(map(is_frame, tables)):
        _refuse_keys(values, modes[1])
    return Labels.joined(modes).array(values)
