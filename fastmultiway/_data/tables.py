"""Reading a set of tables, and lining up their rows or columns by label."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .arrays import read_array
from .checks import Array, within_limit
from .columns import tidy
from .labels import Labels, as_levels, mention, positions
from .notices import optional
from .sheets import Sheet, read_sheet


def _table_names(keys: Iterable[Any], where: str) -> list[Any]:
    """pandas and Polars both key a group by a tuple, even of one column."""
    return tidy((k[0] if isinstance(k, tuple) and len(k) == 1 else k for k in keys), where)


def _groups(grouped: Any) -> dict[Any, Any]:
    left_out = grouped.obj[grouped.ngroup().isna().to_numpy()].dropna(how="all")
    if len(left_out):
        raise ValueError(
            f"Rows {mention(left_out.index)} have no group. Give them one, or drop them."
        )
    keys = grouped.keys if isinstance(grouped.keys, list) else [grouped.keys]
    keys = [getattr(key, "name", key) for key in keys]
    tables: dict[Any, list[Any]] = {}
    groups = list(grouped)
    names = _table_names((key for key, _ in groups), "The grouping")
    for name, (_, frame) in zip(names, groups, strict=True):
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
        keys = self.labels.given(0)
        return f"table {table if keys is None else mention([keys[table]])}"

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
            filled: list[Any] = [~np.isnan(sheet.values).all(1) for sheet in sheets]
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


def _keys_and_tables(tables: Mapping[Any, Any]) -> tuple[Array, list[Any]]:
    """Polars gathers blank rows in a group of their own, which is no table."""
    kept = {}
    for key, table in zip(_table_names(tables, "tables"), tables.values(), strict=True):
        if key in kept:
            raise ValueError(f"Two tables are named {key!r}, but for stray spaces. Join them.")
        if key is not None:
            kept[key] = table
        elif not np.isnan(read_sheet(table, "the table with no name").values).all():
            raise ValueError("Some rows have no group. Give them one, or drop them.")
    return as_levels(list(kept)), list(kept.values())


def _read_each(keys: Array | None, tables: Sequence[Any], title: str) -> Tables:
    if not tables:
        raise ValueError("tables is empty. Give one matrix or data frame for each table.")
    result = Tables([], Labels((len(tables),), (title,), (keys,)))
    result.sheets.extend(read_sheet(table, result.where(k)) for k, table in enumerate(tables))
    within_limit([sum(sheet.values.size for sheet in result.sheets)], "The tables", "Use fewer.")
    return result


def read_tables(tables: Any) -> Tables:
    """From a sequence, a mapping, a pandas groupby, or an array whose last mode is the tables."""
    title = "table"
    if hasattr(tables, "ngroups"):
        title, tables = tables.keys if isinstance(tables.keys, str) else title, _groups(tables)
    if isinstance(tables, Mapping):
        return _read_each(*_keys_and_tables(tables), title)
    if isinstance(tables, list | tuple):
        return _read_each(None, tables, title)
    if getattr(tables, "ndim", None) != 3:
        raise TypeError(
            "tables must be a sequence or mapping of tables, a pandas groupby, or a three-way "
            f"array whose last mode indexes the tables, not {type(tables).__name__} of shape "
            f"{getattr(tables, 'shape', '?')}. For a Polars frame, use partition_by(as_dict=True)."
        )
    values, labels = read_array(tables, "tables")
    names = (labels.name(0), labels.name(1)) if labels.names else (None, None)
    sheets = [
        Sheet(values[..., k], labels.given(0), labels.given(1), names)
        for k in range(values.shape[2])
    ]
    return Tables(sheets, labels.only(2) if labels.names else Labels((len(sheets),), (title,)))
