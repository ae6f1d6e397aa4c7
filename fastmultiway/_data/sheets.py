"""Reading one table: its numbers, and the labels of its rows and columns."""

import collections
import functools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .arrays import as_floats, read_array
from .checks import Array
from .columns import as_frame, is_numeric, parse_number, read_labels, read_numbers, tidy
from .labels import Labels, as_levels, mention, show
from .notices import is_from, optional

_NO_NAME = re.compile(r"Unnamed: \d+|")
_ID_NAME = re.compile(r"(?i:(.*[ _.-])?id|id[ _.-].*|index|unnamed: \d+|)|.*[a-z]I[Dd]")


class Sheet(NamedTuple):
    """One table."""

    values: Array
    rows: Array | None
    columns: Array | None
    names: tuple[str | None, str | None] = (None, None)

    def take(self, rows: Array) -> "Sheet":
        return self._replace(
            values=self.values[rows], rows=None if self.rows is None else self.rows[rows]
        )

    def flipped(self) -> "Sheet":
        return Sheet(self.values.T, self.columns, self.rows, self.names[::-1])


def _names_rows(column: Any) -> bool:
    """Whether a column identifies the rows, rather than measures them."""
    if is_numeric(column):
        if not _ID_NAME.fullmatch(str(column.name).strip()):
            return False
        values = read_numbers(column, "", str)
        values = values[~np.isnan(values)]
        return bool(
            len(values) > 1
            and (values == values.round()).all()
            and len(np.unique(values)) == len(values)
        )
    texts = [value for value in column.drop_nulls().to_list() if str(value).strip()]
    return len(set(texts)) == len(texts) > 1 and all(parse_number(t) is None for t in texts)


def _refuse_counters(sheet: Sheet, where: str) -> None:
    values = sheet.values
    if len(values) >= 10 and sheet.columns is not None:
        for column in (values[1] - values[0] == 1.0).nonzero()[0]:
            if (np.diff(values[:, column]) == 1.0).all():
                raise ValueError(
                    f"In {where}, column {mention([sheet.columns[column]])} counts the rows, like "
                    "an ID. Drop it or make it the index. If it is a variable, pass arrays."
                )


def _headers(given: Sequence[Any], where: str) -> Array:
    headers = tidy(given, f"The header of {where}")
    if len(set(headers)) < len(headers):
        repeated = (h for h, count in collections.Counter(headers).items() if count > 1)
        raise ValueError(
            f"In {where}, columns are repeated: {mention(repeated)}. Rename or drop them."
        )
    return as_levels(headers)


@functools.lru_cache(maxsize=2)
def _plain_headers(given: tuple[str, ...]) -> Array | None:
    """Tidy headers, or None if one needs a closer look. Tables mostly repeat them."""
    try:
        headers = _headers(given, "")
    except ValueError:
        return None
    return None if any(map(_ID_NAME.fullmatch, headers)) else headers


def _read_frame(native: Any, where: str) -> Sheet:
    """The numbers of a frame. A column that names the rows becomes their labels."""
    rows, names = None, (None, None)
    if is_from(native, "pandas", "DataFrame"):
        index, names = native.index, (native.index.name, native.columns.name)
        default = is_from(index, "pandas", "RangeIndex") and index.name is None and index.step == 1
        rows = None if default else as_levels(index)
        headers, values = native.columns.tolist(), native.to_numpy()
        if values.dtype.kind in "fiub" and all(type(header) is str for header in headers):
            if (plain := _plain_headers(tuple(headers))) is not None:
                return Sheet(np.asarray(values, np.float64), rows, plain.copy(), names)
        elif values.dtype.kind in "fiub" and not any(isinstance(h, str) for h in headers):
            return Sheet(np.asarray(values, np.float64), rows, _headers(headers, where), names)
    frame = as_frame(native, where)
    columns = [  # A separator at the end of each line makes a column with no name and no cells.
        column
        for column in frame.iter_columns()
        if not (_NO_NAME.fullmatch(str(column.name)) and column.is_null().all())
    ]
    if (naming := next(filter(_names_rows, columns), None)) is not None:
        columns = [column for column in columns if column is not naming]
        if rows is None or (names[0] is None and rows.dtype.kind == "i"):
            codes, levels = read_labels(naming, f"In {where}, column {naming.name!r}")
            rows, names = as_levels([*levels, None])[codes], (naming.name, names[1])
    values = np.empty((len(frame), len(columns)), order="F")
    for at, column in enumerate(columns):
        values[:, at] = read_numbers(
            column,
            f"In {where}, column {column.name!r}",
            lambda row: f"row {row if rows is None else mention([rows[row]])}",
        )
    return Sheet(values, rows, _headers([column.name for column in columns], where), names)


def read_sheet(table: Any, where: str) -> Sheet:
    if type(table) is not np.ndarray and hasattr(table, "columns"):
        sheet = _read_frame(table, where)
        if sheet.rows is not None and np.isnan(sheet.values[:, :1]).any():
            blank = optional("pandas").isna(sheet.rows) & np.isnan(sheet.values).all(1)
            sheet = sheet.take(~blank)
        _refuse_counters(sheet, where)
    elif is_from(table, "xarray", "DataArray") and table.ndim == 2:
        values, labels = read_array(table, where)
        sheet = Sheet(values, labels.given(0), labels.given(1), (labels.name(0), labels.name(1)))
    else:
        sheet = Sheet(as_floats(table, where), None, None)
    if sheet.values.ndim != 2 or not sheet.values.size:
        raise ValueError(
            f"Expected a matrix with rows and columns for {where}, not shape {sheet.values.shape}."
        )
    return sheet


def axis_labels(sheet: Sheet, axis: int, default: str) -> Labels:
    name = default if sheet.names[axis] is None else show(sheet.names[axis])
    return Labels((sheet.values.shape[axis],), (name,), (sheet.columns if axis else sheet.rows,))
