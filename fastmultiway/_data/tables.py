"""Reading a set of tables, and lining up their rows or columns by label."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .arrays import count_cells, read_array
from .checks import Array, within_limit
from .columns import refuse_stray_stops, tidy
from .groups import Groups, in_natural_order, split, table_names, without_keys
from .joins import joined_columns
from .keys import as_levels, counts_from_zero, identical, mention, natural_order, same_labels, show
from .labels import Coordinate, Labels, distinct_names
from .sheets import Sheet, axis_labels, read_sheet, sheet_of

_OUTER = ' from_tables(tables, join="outer") makes gaps of absent ones.'
_ROW_NUMBERS = (
    " If these are only row numbers, add a column of IDs, or pair the rows by position with "
    "reset_index(drop=True)."
)


class Tables(NamedTuple):
    sheets: list[Sheet]
    labels: Labels  # Of the tables, as one mode.
    grouped: bool = False  # They are parts of one frame, so the first has no say in the order.
    consecutive: bool = False  # An unnamed index only numbers the rows, through all the tables.

    def where(self, table: int) -> str:
        keys = self.labels.given(0)
        return f"table {table if keys is None else mention([keys[table]])}"

    def flipped(self) -> "Tables":
        return Tables([sheet.flipped() for sheet in self.sheets], self.labels)

    def with_shared_columns(
        self, what: str = "variables", join: str = "exact", advice: str = _OUTER
    ) -> "Tables":
        """The tables, each with its columns in the order of the first one that has labels."""
        if join != "exact" and all(sheet.columns is not None for sheet in self.sheets):
            places = list(map(self.where, range(len(self.sheets))))
            return self._replace(sheets=joined_columns(self.sheets, join, what, places))
        first = next((k for k, s in enumerate(self.sheets) if s.columns is not None), 0)
        model, sheets = self.sheets[first], []
        lead = f"Compared with the {what} of {self.where(first)}, "
        for table, sheet in enumerate(self.sheets):
            sheet = sheet.in_order(
                model.columns, model.values.shape[1], lead + self.where(table), advice
            )
            if table < first:
                names, notes = (sheet.names[0], model.names[1]), (sheet.notes[0], model.notes[1])
                sheet = sheet._replace(names=names, notes=notes)
            sheets.append(sheet)
        return self._replace(sheets=sheets)

    def with_shared_rows(self, join: str = "exact") -> "Tables":
        sheets = list(self.sheets)
        if self.consecutive:
            sheets = [
                s._replace(rows=None, numbered=None) if _has_numbers(s) else s for s in sheets
            ]
        labelled = [sheet.rows for sheet in sheets if sheet.rows is not None]
        # A default index labels the rows too, as shows once another is reordered or cut.
        if all(rows.dtype.kind in "iu" for rows in labelled) and (labelled or join != "exact"):
            sheets = [sheet.with_numbers() for sheet in sheets]
        if all(sheet.rows is None for sheet in sheets):
            sheets = _without_blank_rows(sheets)
        before = None
        for k, sheet in enumerate(sheets):
            if sheet.rows is not None and sheet.rows.dtype.kind in "OU":
                if before is None or not identical(before[0], sheet.rows):
                    where = f"The index of {self.where(k)}"
                    before = sheet.rows, as_levels(tidy(sheet.rows.tolist(), where))
                sheets[k] = sheet._replace(rows=before[1])
        advice = _OUTER + _ROW_NUMBERS * any(map(_has_numbers, sheets))
        turned = Tables(sheets, self.labels).flipped()
        matched = turned.with_shared_columns("rows", join, advice).flipped()
        agreed = all(
            s.rows is not None and identical(s.rows, labelled[0]) for s in sheets if labelled
        )
        return matched._in_natural_order() if self.grouped and not agreed else matched

    def _in_natural_order(self) -> "Tables":
        rows = axis_labels(self.sheets[0], 0, "")
        order = natural_order(rows.rows(0) if (ranks := rows.ranks(0)) is None else ranks)
        return self if order is None else self._replace(sheets=[s.take(order) for s in self.sheets])


def _has_numbers(sheet: Sheet) -> bool:
    return sheet.names[0] is None and sheet.rows is not None and sheet.rows.dtype.kind == "i"


def _without_blank_rows(sheets: list[Sheet]) -> list[Sheet]:
    """Rows match by position, once the blank ones that are no data are gone."""
    filled: list[Any] = [~np.isnan(sheet.values).all(1) for sheet in sheets]
    if len(set(map(len, filled))) == 1:
        filled = [np.any(filled, axis=0)] * len(sheets)
    if any(rows.any() and not rows.all() for rows in filled):
        return [sheet.take(rows) for sheet, rows in zip(sheets, filled, strict=True)]
    return sheets


def _facing(sheet: Sheet, first: Sheet) -> Sheet:
    """A table the same way round as the first, if its names or labels show that it is not."""
    by_name = sheet.names != first.names and sheet.names[::-1] == first.names
    by_label = (
        sheet.rows is not None
        and not identical(np.asarray(sheet.columns), np.asarray(first.columns))
        and same_labels(sheet.rows, first.columns)
        and not same_labels(sheet.columns, first.columns)
        and not counts_from_zero(np.asarray(first.columns))
    )
    one_name = sheet.names[0] is not None and sheet.names[0] == first.names[1] != sheet.names[1]
    return sheet.flipped() if by_name or one_name or by_label else sheet


def _named_groups(groups: Groups) -> Groups:
    """Polars gathers blank rows in a group of their own, which is no table."""
    kept = {}
    for key, table in zip(groups.keys, groups.tables, strict=True):
        if key in kept:
            raise ValueError(f"Two tables are named {key!r}, but for stray spaces. Join them.")
        if key is not None:
            kept[key] = table
        elif not np.isnan(read_sheet(table, "the table with no name").values).all():
            raise ValueError("Some rows have no group. Give them one, or drop them.")
    return groups._replace(keys=list(kept), tables=list(kept.values()))


def _labels_of_groups(groups: Groups) -> Labels:
    keys, names, notes = as_levels(groups.keys), list(groups.names), []
    if groups.ordered:
        notes.append(Coordinate("", (0,), np.arange(len(keys)), "rank"))
    if len(names) > 1 and None not in names:
        parts = zip(distinct_names(names), zip(*keys, strict=True), strict=False)
        notes += [Coordinate(name, (0,), as_levels(part), "level") for name, part in parts]
    title = show(names[0]) if len(names) == 1 and names[0] is not None else "table"
    return Labels((len(keys),), (title,), (keys,), tuple(notes))


def _with_distinct_names(tables: Tables) -> Tables:
    """Rows, columns and tables become the modes of one array, so no two may share a name."""
    given = (*tables.sheets[0].names, tables.labels.name(0))
    defaults = "individual", "variable", "table"
    names = [d if name is None else show(name) for name, d in zip(given, defaults, strict=True)]
    rows, columns, title = distinct_names(names)
    if [rows, columns, title] == names:
        return tables
    sheets = [sheet._replace(names=(rows, columns)) for sheet in tables.sheets]
    return tables._replace(sheets=sheets, labels=tables.labels.renamed(title))


def _read_each(tables: list[Any], labels: Labels, like: Array | None, min_rows: int) -> Tables:
    if not tables:
        raise ValueError("tables is empty. Give one matrix or data frame for each table.")
    within_limit([sum(map(count_cells, tables))], "The tables", "Use fewer.")
    result = Tables([], labels)
    for k, table in enumerate(tables):
        if getattr(table, "shape", ())[:1] == (1,) and table.shape[1:] and min_rows > 1:
            raise ValueError(
                f"There is only one row in {result.where(k)}, so nothing varies in it. If its "
                "name is mistyped, correct that. Otherwise drop it."
            )
        sheet = read_sheet(table, result.where(k), like)
        result.sheets.append(_facing(sheet, result.sheets[0]) if k else sheet)
    return _with_distinct_names(result)


def _read_cube(cube: Any, like: Array | None) -> Tables:
    values, labels = read_array(cube, "tables")
    fitting = [mode for mode in range(3) if same_labels(like, labels.given(mode))]
    if fitting == [2]:
        raise ValueError(
            f"The variables are {labels.phrase(2)}, but the last mode must index the tables. "
            "Transpose them as they were for the fit."
        )
    first = sheet_of(values[..., 0], labels)
    sheets = [first._replace(values=values[..., k]) for k in range(values.shape[2])]
    return Tables(sheets, labels.only(2) if labels.names else Labels((len(sheets),), ("table",)))


def read_tables(tables: Any, like: Array | None = None, min_rows: int = 2) -> Tables:
    """From a sequence, mapping, grouping or MultiIndex, or an array whose last mode is the tables.

    Columns among ``like``, a fit's variables, are measurements even if they look like IDs.
    """
    if isinstance(tables, list | tuple):
        return _read_each(list(tables), Labels((len(tables),), ("table",), (None,)), like, min_rows)
    grouped = True
    if isinstance(tables, Mapping):
        keys = list(tables)
        groups: Groups | None = without_keys(
            Groups(table_names(keys, "tables"), [*tables.values()])
        )
        if grouped := all(type(key) is tuple for key in keys):  # From Polars, in no useful order.
            groups = in_natural_order(groups)  # type: ignore[arg-type]
    else:
        groups = split(tables)
    if groups is not None:
        groups = _named_groups(groups)
        found = _read_each(groups.tables, _labels_of_groups(groups), like, min_rows)
        refuse_stray_stops(groups.keys, "The grouping")
        return found._replace(grouped=grouped, consecutive=groups.consecutive)
    if getattr(tables, "ndim", getattr(tables, "ndims", None)) != 3:
        raise TypeError(
            "tables must be a sequence or mapping of tables, a grouped frame, a frame with a "
            "MultiIndex, or a three-way array whose last mode indexes the tables, not "
            f"{type(tables).__name__} of shape {getattr(tables, 'shape', '?')}. Group a single "
            "frame by the column that names its tables."
        )
    return _read_cube(tables, like)
