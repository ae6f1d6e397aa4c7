"""Telling the columns that identify rows from those that measure them."""

import enum
import re
from typing import Any

import numpy as np

from .checks import Array
from .columns import is_numeric, parse_number, read_numbers
from .keys import match_key, mention, repeats

_FEWEST_EVEN_ROWS = 10
# Rounded wavelengths stray from their grid. Ten random values all fall this near one, in steps,
# in a few columns out of a billion.
_OFF_GRID = 0.1
_SCREENED_ROWS = 6
_ROUNDED = 0.01  # How far a printed total may be from the sum of the printed cells.
_WAY_OUT = (
    "Drop it or make it the index. If it is a variable, pass arrays, or xarray.DataArray(table) "
    "to keep the labels."
)


class Naming(enum.IntEnum):
    """What a column's header or text says of it. The lowest has first claim to label the rows."""

    ID = 0
    AXIS = 1  # Of a spectrum, so fractions are expected.
    TEXT = 2
    ROW_NUMBER = 3  # Left by saving or resetting an index.
    DOUBTFUL = 4  # Heads counts as well as IDs, so it is never guessed at.


_UNIT = r"subject|subj|patient|participant|sample|specimen|individual|person|respondent|donor"
_PLACE = r"animal|mouse|rat|site|station|plot|case|record|batch|run|trial|well|item|student|user"
_HEADERS = {
    Naming.ID: re.compile(
        rf"(?i:(.*[ _.-])?ids?|id[ _.-]\D.*|uu?id|[ps]id|ptid|usubjid|identifier|seqn|mrn|barcode"
        rf"|({_UNIT})|({_UNIT}|{_PLACE})[ _.-]*(id|no\.?|nr\.?|num|number|code|index|#))"
        r"|.*[a-z]I[Dd]"
    ),
    Naming.AXIS: re.compile(r"(?i)wave[ _.-]?(length|number)s?(\W*\(.*\)|\W*\[.*\]|[ _./]+nm)?"),
    Naming.ROW_NUMBER: re.compile(r"(?i)index|idx|row([ _.]?(nr|no|num|number))?|unnamed: \d+|#|"),
    Naming.DOUBTFUL: re.compile(
        rf"(?i:{_PLACE}|obs|key|code|serial|nr\.?|num|number|.*[ _.-](code|nr))|[Nn]o\.?"
    ),
}
# A number with a decimal comma, a thousands mark, a bound, a currency or a unit.
_DRESSED_NUMBER = re.compile(
    r"""[<>≤≥~=$€£¥(+'\s-]*
    ( \d* [.,] \d+ (?![\d.]) .*           # With decimals, whatever follows, but not 1.2.2020.
    | \d{1,3} ([.,'\s]\d{3})+ ([.,]\d.*)?  # With thousands.
    | \d+ (\s*[%‰$€£¥°)*-] | \s*°[CF] | \s*± .* | \s+[^\W\d][\w/]*)? )""",
    re.VERBOSE,
)
_TOTALS = {
    spelling
    for word in ("total", "totals", "grand total", "sum", "all", "mean", "average")
    for spelling in (word, word.capitalize(), word.title(), word.upper())
}


def naming_by_header(header: Any) -> Naming | None:
    if isinstance(header, tuple):
        parts = [part for part in header if part != ""]
        return naming_by_header(parts[-1]) if parts else Naming.ROW_NUMBER
    if not isinstance(header, str):
        return None
    return next((kind for kind, form in _HEADERS.items() if form.fullmatch(header.strip())), None)


def naming(column: Any, header: Any, where: str) -> Naming | None:
    """How a column identifies the rows, or None if it measures them."""
    kind = naming_by_header(header)
    if is_numeric(column):
        if kind is None or not column.dtype.is_numeric():
            return None
        values = read_numbers(column, where, str)
        return _numbers_naming(values[~np.isnan(values)], kind, f"{where}, column {header!r}")
    texts = [value for value in column.drop_nulls().to_list() if str(value).strip()]
    numbers = [parse_number(text) for text in texts]
    if kind is not None and None not in numbers:
        return _numbers_naming(np.array(numbers), kind, f"{where}, column {header!r}")
    if not texts or len(set(texts)) < len(texts):
        return None
    if kind is not None:
        return Naming.TEXT if kind is Naming.DOUBTFUL else kind
    dressed = (isinstance(t, str) and _DRESSED_NUMBER.fullmatch(match_key(t) or "") for t in texts)
    measured = any(number is not None for number in numbers) or any(dressed)
    return None if measured or len(texts) < min(2, len(column)) else Naming.TEXT


def _numbers_naming(values: Array, kind: Naming, where: str) -> Naming | None:
    if not len(values):
        return None
    distinct, whole = len(np.unique(values)) == len(values), (values == values.round()).all()
    if distinct and kind is not Naming.DOUBTFUL and (whole or kind is Naming.AXIS):
        return kind
    if kind is Naming.ID and not distinct:
        again = mention(f"{value:.15g}" for value in repeats(values))
        raise ValueError(f"In {where} is named like an ID, but repeats {again}. {_WAY_OUT}")
    if kind is Naming.ID or (kind is Naming.DOUBTFUL and distinct and whole):
        raise ValueError(f"In {where} is named like an ID. {_WAY_OUT}")
    return None


def _evenly_spaced(values: Array) -> Array:
    """The columns whose values, in any order, rise by a constant step."""
    low, high, count = values.min(0), values.max(0), np.full(values.shape[1], len(values))
    if np.isnan(low).any():
        low, high = np.fmin.reduce(values), np.fmax.reduce(values)
        count -= np.isnan(values).sum(0)
    with np.errstate(all="ignore"):
        step = (high - low) / (count - 1)
        places = (values[:_SCREENED_ROWS] - low) / step
        off_grid = (np.abs(places - places.round()) > _OFF_GRID).any(0)
        suspects = np.flatnonzero(~off_grid & (count >= _FEWEST_EVEN_ROWS) & (step > 0.0))
        suspects = suspects[np.isfinite(step[suspects])]
        if not suspects.size:
            return suspects
        places = (np.sort(values[:, suspects], axis=0) - low[suspects]) / step[suspects]
        return suspects[~(np.abs(places - np.arange(len(values))[:, None]) > _OFF_GRID).any(0)]


def refuse_counters(values: Array, headers: Array, known: set[Any], where: str) -> None:
    """A dose can be as evenly spaced as a row number, so neither reading is safe to guess."""
    for column in _evenly_spaced(values) if len(values) >= _FEWEST_EVEN_ROWS else ():
        if headers[column] not in known:
            raise ValueError(
                f"In {where}, column {mention([headers[column]])} counts the rows in even steps, "
                f"like an ID or a wavelength. {_WAY_OUT}"
            )


def refuse_totals(values: Array, rows: Array, where: str) -> None:
    """A spreadsheet's row of totals would outweigh every true row."""
    labels = rows.tolist()
    for label in _TOTALS.intersection(labels):
        at = labels.index(label)
        others, given = np.ma.masked_invalid(np.delete(values, at, 0)), values[at]
        for summary in (others.sum(0), others.mean(0)):
            agrees = np.isclose(given, summary.filled(0.0), rtol=_ROUNDED) | np.isnan(given)
            if agrees.all() and len(others) > 1:
                raise ValueError(f"In {where}, row {label!r} summarises the others. Drop it.")
