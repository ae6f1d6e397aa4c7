"""Reading a data frame with a column for each variable: its numbers, and their labels."""

import functools
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .checks import Array, within_limit
from .columns import as_frame, as_pandas, read_index, read_labels, read_numbers
from .identifiers import Naming, naming, naming_by_header, refuse_counters, refuse_totals
from .keys import (
    are_unrelated,
    as_levels,
    counts_from_zero,
    match_key,
    mention,
    positions,
    same_labels,
    show,
    trimmed,
)
from .labels import Coordinate, Labels
from .notices import is_from, optional

_NO_NAME = re.compile(r"Unnamed: \d+(_level_\d+)?|_duplicated_\d+|")

Notes = tuple[Coordinate, ...]


class Sheet(NamedTuple):
    """One table."""

    values: Array
    rows: Array | None
    columns: Array | None
    names: tuple[str | None, str | None] = (None, None)
    notes: tuple[Notes, Notes] = ((), ())  # Of the rows, and of the columns.
    numbered: int | None = None  # The axis with pandas' default index, which is left out above.

    def take(self, rows: Array) -> "Sheet":
        """Some rows, by position or mask."""
        return self._replace(
            values=self.values[rows],
            rows=None if self.rows is None else self.rows[rows],
            notes=(tuple(note.take(rows) for note in self.notes[0]), self.notes[1]),
            numbered=self.numbered or None,
        )

    def flipped(self) -> "Sheet":
        numbered = None if self.numbered is None else 1 - self.numbered
        return Sheet(
            self.values.T, self.columns, self.rows, self.names[::-1], self.notes[::-1], numbered
        )

    def with_numbers(self) -> "Sheet":
        """With a default index as the labels of the rows."""
        unlabelled = self.numbered == 0 and self.rows is None
        return self._replace(rows=np.arange(len(self.values))) if unlabelled else self

    def in_order(self, wanted: Array | None, size: int, where: str, advice: str = "") -> "Sheet":
        """With these columns, by label where both have labels."""
        if wanted is None or self.columns is None:
            if self.values.shape[1] != size:
                raise ValueError(
                    f"{where} has {self.values.shape[1]} and not {size}. They must be the same."
                )
            return self._replace(columns=wanted) if self.columns is None else self
        order = positions(wanted, self.columns, where, advice)
        sheet = self if order is None else self.flipped().take(order).flipped()
        return sheet._replace(columns=wanted)

    def lined_up(self, shared: Labels, where: str) -> "Sheet":
        """With a fit's shared rows as its columns, even if it came transposed."""
        name, wanted = shared.name(0), shared.given(0)
        by_name = self.names[0] == name != self.names[1]
        by_label = same_labels(wanted, self.rows) and not same_labels(wanted, self.columns)
        sheet = self.flipped() if by_name or (by_label and self.columns is not None) else self
        if wanted is not None and wanted.dtype.kind == "i" and counts_from_zero(np.sort(wanted)):
            sheet = sheet.flipped().with_numbers().flipped()
        if are_unrelated(wanted, sheet.columns):
            wanted = None
        return sheet.in_order(wanted, shared.shape[0], f"Compared with the fit, {where}")


def axis_labels(sheet: Sheet, axis: int, default: str) -> Labels:
    name = default if sheet.names[axis] is None else show(sheet.names[axis])
    levels = sheet.columns if axis else sheet.with_numbers().rows
    return Labels((sheet.values.shape[axis],), (name,), (levels,), sheet.notes[axis])


def is_default(index: Any) -> bool:
    """Whether pandas made this index up. One left by a mask or ``dropna`` names its rows."""
    if index.name is not None or index.dtype.kind != "i":
        return False
    if is_from(index, "pandas", "RangeIndex"):
        return range(index.start, index.stop, index.step) == range(len(index))
    return np.array_equal(index, np.arange(len(index)))


def unmerged(header: Any) -> Any:
    """A header of several rows, with the blanks that a spreadsheet's merged cells leave filled."""
    if not any(_NO_NAME.fullmatch(str(part)) for level in header.levels for part in level):
        return header
    filled: list[tuple[Any, ...]] = []
    for label in header:
        parts = ["" if _NO_NAME.fullmatch(str(part)) else part for part in label]
        if filled and parts[-1] != "" and filled[-1][-1] != "":
            blanks = next(at for at, part in enumerate(parts) if part != "")
            parts[:blanks] = filled[-1][:blanks]
        filled.append(tuple(parts))
    return optional("pandas").MultiIndex.from_tuples(filled, names=header.names)


@functools.lru_cache(maxsize=2)
def _text_headers(given: tuple[str, ...]) -> tuple[Array, frozenset[int]]:
    """Trimmed headers, and those that need a closer look. Tables mostly repeat them."""
    return as_levels(list(map(trimmed, given))), _suspects(given)


def _suspects(headers: Sequence[Any]) -> frozenset[int]:
    return frozenset(at for at, h in enumerate(headers) if naming_by_header(h) is not None)


class _Source(NamedTuple):
    """A pandas or Polars frame, whose columns go by position, since headers may repeat."""

    native: Any
    is_pandas: bool
    headers: Array
    notes: Notes
    suspects: frozenset[int]  # Columns that are not plainly measurements.

    @classmethod
    def read(cls, native: Any, where: str) -> "_Source":
        is_pandas = is_from(native, "pandas", "DataFrame")
        if not is_pandas:
            as_frame(native, where)
        within_limit(native.shape, where, "Analyse a part of it.")
        given, notes = tuple(native.columns.tolist() if is_pandas else native.columns), ()
        if set(map(type, given)) <= {str} and not hasattr(native.columns, "categories"):
            headers, suspects = _text_headers(given)
            return cls(native, is_pandas, headers.copy(), notes, suspects)
        header = unmerged(native.columns) if native.columns.nlevels > 1 else native.columns
        levels, parts = read_index(header)
        suspects = _suspects(levels.tolist()) if levels.dtype.hasobject else frozenset()
        return cls(native, is_pandas, levels, parts, suspects)

    def column(self, at: int) -> Any:
        series = self.native.iloc[:, at] if self.is_pandas else self.native.to_series(at)
        return optional("narwhals").from_native(series, series_only=True)

    def is_plain(self) -> list[bool]:
        if self.is_pandas:
            return [isinstance(t, np.dtype) and t.kind in "fiub" for t in self.native.dtypes]
        return [t.is_float() or t.is_integer() for t in self.native.dtypes]

    def numbers(self, columns: list[int]) -> Array:
        part = self.native.iloc[:, columns] if self.is_pandas else self.native[:, columns]
        return part.to_numpy()


def _bare(header: Any) -> Any:
    """The header of a column of labels, which fills only one row of a header of several."""
    return next((p for p in header[::-1] if p != ""), "") if type(header) is tuple else header


def _with_row_labels(sheet: Sheet, source: _Source, found: dict[int, Naming], where: str) -> Sheet:
    """The best naming column labels the rows, unless an index does. The rest become notes."""
    notes = list(sheet.notes[0])
    for at in sorted(found, key=lambda at: (found[at], show(source.headers[at]))):
        name, column = _bare(source.headers[at]), source.column(at)
        if sheet.rows is None or (sheet.names[0] is None and sheet.rows.dtype.kind == "i"):
            coded = read_labels(column, f"In {where}, column {name!r}")
            title = "row" if _NO_NAME.fullmatch(str(name)) else name
            sheet = sheet._replace(rows=coded.cells(), names=(title, sheet.names[1]))
            notes = [Coordinate("", (0,), coded.codes, "rank")] if coded.ordered else []
        elif found[at] is not Naming.ROW_NUMBER and name != sheet.names[0]:
            notes.append(Coordinate(show(name), (0,), as_levels(as_pandas(column))))
    return sheet._replace(notes=(tuple(notes), sheet.notes[1]))


def _read_columns(sheet: Sheet, source: _Source, known: set[Any], where: str) -> Sheet:
    """Sort the columns into measurements, labels and blanks."""
    plain, headers = source.is_plain(), source.headers
    found, blank = {}, set()
    for at in sorted(source.suspects | {at for at, fine in enumerate(plain) if not fine}):
        column = source.column(at)
        if _NO_NAME.fullmatch(str(_bare(headers[at]))) and column.is_null().all():
            blank.add(at)  # Left by a separator at the end of each line.
        elif headers[at] not in known and (kind := naming(column, headers[at], where)) is not None:
            found[at] = kind
    sheet = _with_row_labels(sheet, source, found, where)
    kept = [at for at in range(len(headers)) if at not in found and at not in blank]
    if found and not kept:
        raise ValueError(
            f"In {where}, no column holds measurements: {mention(headers[list(found)])} name the "
            "rows. Is there a title above the header?"
        )
    values = np.empty((len(source.native), len(kept)), order="F")
    if easy := [place for place, at in enumerate(kept) if plain[at]]:
        values[:, easy] = source.numbers([kept[place] for place in easy])
    for place, at in enumerate(kept):
        if not plain[at]:
            values[:, place] = read_numbers(
                source.column(at),
                f"In {where}, column {mention([headers[at]])}",
                lambda row: f"row {row if sheet.rows is None else mention([sheet.rows[row]])}",
            )
    notes = sheet.notes[0], tuple(note.take(np.array(kept, np.intp)) for note in source.notes)
    return sheet._replace(values=values, columns=headers[kept], notes=notes)


def _without_blank_rows(sheet: Sheet) -> Sheet:
    if sheet.rows is None or not np.isnan(sheet.values[:, :1]).any():
        return sheet
    blank = np.asarray(np.isnan(sheet.values).all(1))
    keys = map(match_key, sheet.rows[blank])
    blank[blank] = [key is None or (type(key) is tuple and set(key) == {None}) for key in keys]
    if not blank.any():
        return sheet
    sheet = sheet.take(~blank)
    rows: Any = sheet.rows
    return sheet._replace(rows=np.array(rows.tolist())) if _all_whole(rows) else sheet


def _all_whole(rows: Array) -> bool:
    return rows.dtype.hasobject and all(isinstance(row, np.integer) for row in rows)


def read_frame(
    native: Any, where: str, variables: Iterable[Any] | None = None, measured: bool = True
) -> Sheet:
    """The numbers of a frame. A column that names the rows becomes their labels.

    Columns among a fit's ``variables`` are measurements, whatever they look like. Unless the
    frame is ``measured`` data, as loadings are not, a column may be evenly spaced.
    """
    source = _Source.read(native, where)
    sheet = Sheet(np.empty((0, 0)), None, source.headers, notes=((), source.notes))
    if source.is_pandas:
        numbered = is_default(native.index)
        rows, notes = (None, ()) if numbered else read_index(native.index)
        names = native.index.name, native.columns.name
        sheet = Sheet(
            sheet.values,
            rows,
            source.headers,
            names,
            (notes, source.notes),
            0 if numbered else None,
        )
    known = set(() if variables is None else variables)
    plain = not source.suspects and native.shape[1] > 0
    plain = plain and (source.is_pandas or all(source.is_plain()))
    if plain and (values := native.to_numpy()).dtype.kind in "fiub":
        sheet = sheet._replace(values=np.asarray(values, np.float64))
    else:
        sheet = _read_columns(sheet, source, known, where)
    sheet = _without_blank_rows(sheet)
    if measured and sheet.values.size:
        refuse_counters(sheet.values, sheet.columns, known, where)  # type: ignore[arg-type]
        if sheet.rows is not None and sheet.rows.dtype.hasobject:
            refuse_totals(sheet.values, sheet.rows, where)
    return sheet
