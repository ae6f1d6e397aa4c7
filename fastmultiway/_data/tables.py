"""Reading a set of tables, and lining up their rows or columns by label."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .arrays import as_floats, read_array
from .checks import Array, within_limit
from .columns import as_frame, is_numeric, parse_number, read_labels, read_numbers, tidy
from .labels import Labels, as_levels, mention, positions, show
from .notices import is_from, optional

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
    values = [value for value in column.drop_nulls().to_list() if str(value).strip()]
    return len(set(values)) == len(values) > 1 and all(parse_number(v) is None for v in values)


def _refuse_counters(values: Array, columns: Array, where: str) -> None:
    if len(values) >= 10:
        for column in np.flatnonzero(values[1] - values[0] == 1.0):
            if (np.diff(values[:, column]) == 1.0).all():
                raise ValueError(
                    f"In {where}, column {mention([columns[column]])} counts the rows, like an ID. "
                    "Drop it or make it the index. If it is a variable, pass arrays."
                )


def _read_frame(native: Any, where: str) -> Sheet:
    """The numbers of a frame. A column that names the rows becomes their labels."""
    rows, names = None, (None, None)
    if is_from(native, "pandas", "DataFrame"):
        index, names = native.index, (native.index.name, native.columns.name)
        default = is_from(index, "pandas", "RangeIndex") and index.name is None and index.step == 1
        rows = None if default else as_levels(index)
        headers, plain = (
            native.columns.tolist(),
            all(isinstance(t, np.dtype) and t.kind in "fiub" for t in set(native.dtypes)),
        )
        if plain and not any(isinstance(h, str) and _ID_NAME.fullmatch(h.strip()) for h in headers):
            return Sheet(native.to_numpy(np.float64), rows, as_levels(headers), names)
    frame = as_frame(native, where)
    columns = list(frame.iter_columns())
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
    return Sheet(values, rows, as_levels([column.name for column in columns]), names)


def read_sheet(table: Any, where: str) -> Sheet:
    if type(table) is not np.ndarray and hasattr(table, "columns"):
        sheet = _read_frame(table, where)
        headers = as_levels(tidy(sheet.columns, f"The header of {where}"))  # type: ignore[arg-type]
        if len(set(headers)) < len(headers):
            repeated = (h for at, h in enumerate(headers) if h in list(headers[:at]))
            raise ValueError(
                f"In {where}, columns are repeated: {mention(repeated)}. Rename or drop them."
            )
        sheet = sheet._replace(columns=headers)
        if sheet.rows is not None:  # Wholly blank rows are no data.
            sheet = sheet.take(
                ~(optional("pandas").isna(sheet.rows) & np.isnan(sheet.values).all(1))
            )
        _refuse_counters(sheet.values, headers, where)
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


def _groups(grouped: Any) -> dict[Any, Any]:
    left_out = grouped.obj[grouped.ngroup().isna().to_numpy()].dropna(how="all")
    if len(left_out):
        raise ValueError(
            f"Rows {mention(left_out.index)} have no group. Give them one, or drop them."
        )
    keys = grouped.keys if isinstance(grouped.keys, list) else [grouped.keys]
    keys = [getattr(key, "name", key) for key in keys]
    tables: dict[Any, list[Any]] = {}
    names = [key[0] if isinstance(key, tuple) and len(key) == 1 else key for key, _ in grouped]
    for name, (_, frame) in zip(tidy(names, "The grouping"), grouped, strict=True):
        if len(frame):
            frame = frame.drop(columns=[key for key in keys if np.isscalar(key)], errors="ignore")
            tables.setdefault(name, []).append(frame)
    return {
        name: optional("pandas").concat(frames) if frames[1:] else frames[0]
        for name, frames in tables.items()
    }


class Tables(NamedTuple):
    sheets: list[Sheet]
    labels: Labels  # Of the tables, as one mode.

    def where(self, table: int) -> str:
        return f"table {mention([self.labels.rows(0)[table]])}"

    def flipped(self) -> "Tables":
        return Tables([sheet.flipped() for sheet in self.sheets], self.labels)

    def with_shared_columns(self, what: str = "variables") -> "Tables":
        """The tables, each with its columns in the order of the first one that has labels."""
        first = next((k for k, s in enumerate(self.sheets) if s.columns is not None), 0)
        wanted, size = self.sheets[first].columns, self.sheets[first].values.shape[1]
        sheets = []
        for table, (values, rows, columns, names) in enumerate(self.sheets):
            where = f"Compared with the {what} of {self.where(first)}, {self.where(table)}"
            if wanted is not None and columns is not None:
                order = positions(wanted, columns, where)
                values = values if order is None else values[:, order]
            elif values.shape[1] != size:
                raise ValueError(
                    f"{where} has {values.shape[1]} and not {size}. They must be the same."
                )
            sheets.append(Sheet(values, rows, wanted, names))
        return Tables(sheets, self.labels)

    def with_shared_rows(self) -> "Tables":
        sheets, labelled = list(self.sheets), [s.rows for s in self.sheets if s.rows is not None]
        if not labelled:  # Rows match by position, once the blank ones that are no data are gone.
            filled = [~np.isnan(sheet.values).all(1) for sheet in sheets]
            if len(set(map(len, filled))) == 1:
                filled = [np.any(filled, axis=0)] * len(sheets)
            if any(rows.any() and not rows.all() for rows in filled):
                sheets = [sheet.take(rows) for sheet, rows in zip(sheets, filled, strict=True)]
        for k, sheet in enumerate(sheets if labelled else ()):
            if sheet.rows is None:
                # A default index labels the rows too, as shows once another is reordered.
                if sheet.columns is not None and labelled[0].dtype.kind == "i":
                    sheets[k] = sheet._replace(rows=np.arange(len(sheet.values)))
            elif sheet.rows.dtype.kind in "OU":
                rows = tidy(sheet.rows, f"The index of {self.where(k)}")
                sheets[k] = sheet._replace(rows=as_levels(rows))
        return Tables(sheets, self.labels).flipped().with_shared_columns("rows").flipped()


def read_tables(tables: Any) -> Tables:
    """From a sequence, a mapping, a pandas groupby, or an array whose last mode is the tables."""
    title = "table"
    if hasattr(tables, "ngroups"):
        title, tables = tables.keys if isinstance(tables.keys, str) else title, _groups(tables)
    if isinstance(tables, Mapping | list | tuple):
        if not tables:
            raise ValueError("tables is empty. Give one matrix or data frame for each table.")
        keyed = isinstance(tables, Mapping)
        keys = (
            [k[0] if isinstance(k, tuple) and len(k) == 1 else k for k in tables] if keyed else None
        )
        result = Tables([], Labels((len(tables),), (title,), (keys and as_levels(keys),)))  # type: ignore[arg-type]
        for at, table in enumerate(tables.values() if isinstance(tables, Mapping) else tables):
            result.sheets.append(read_sheet(table, result.where(at)))
        within_limit(
            [sum(sheet.values.size for sheet in result.sheets)], "The tables", "Use fewer."
        )
        return result
    if getattr(tables, "ndim", None) != 3:
        raise TypeError(
            "tables must be a sequence or mapping of tables, a pandas groupby, or a three-way array "
            f"whose last mode indexes the tables, not {type(tables).__name__} of shape "
            f"{getattr(tables, 'shape', '?')}. For a Polars frame, use partition_by(as_dict=True)."
        )
    values, labels = read_array(tables, "tables")
    names = (labels.name(0), labels.name(1)) if labels.names else (None, None)
    sheets = [
        Sheet(values[..., k], labels.given(0), labels.given(1), names)
        for k in range(values.shape[2])
    ]
    return Tables(sheets, labels.only(2) if labels.names else Labels((len(sheets),), (title,)))


def axis_labels(sheet: Sheet, axis: int, default: str) -> Labels:
    name = default if sheet.names[axis] is None else show(sheet.names[axis])
    return Labels((sheet.values.shape[axis],), (name,), (sheet.columns if axis else sheet.rows,))
