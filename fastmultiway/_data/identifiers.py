"""Telling the columns that identify rows from those that measure them."""

import datetime
import enum
import re
from typing import Any

import numpy as np

from .._kernels.spacing import next_even_column
from .checks import Array
from .columns import is_numeric, parse_number, read_numbers
from .keys import match_key, mention, repeats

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


# Headers are compared in lower case, without their spaces and punctuation.
_PEOPLE = "subject subj patient participant sample specimen individual person respondent donor"
_THINGS = "animal mouse rat site station plot case record batch run trial well item student user"
_CODES = "uid uuid pid ptid usubjid identifier seqn mrn barcode"
_HEADERS = {
    **dict.fromkeys(f"{_THINGS} obs key code serial nr num number no".split(), Naming.DOUBTFUL),
    **dict.fromkeys(
        ["index", "idx", "row", "rownr", "rowno", "rownum", "rownumber", "#"], Naming.ROW_NUMBER
    ),
    **dict.fromkeys(f"{_PEOPLE} {_CODES}".split(), Naming.ID),
    **{
        stem + ending: Naming.ID
        for stem in f"{_PEOPLE} {_THINGS}".split()
        for ending in ("id", "ids", "no", "nr", "num", "number", "code", "index", "#")
    },
}
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|\d+|#")
_SPECTRAL_HEADER = re.compile(r"wave(length|number)s?(nm|[uµμ]m|cm1?|1cm)?")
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
    words = _WORD.findall(header)
    plain = "".join(words).lower()
    if not words or (plain.startswith("unnamed") and len(words) == 2 and words[1].isdecimal()):
        return None if header.strip() and not words else Naming.ROW_NUMBER
    if plain in _HEADERS:
        return None if words == ["NO"] else _HEADERS[plain]  # Nitric oxide.
    first, last = words[0].lower(), words[-1].lower()
    if last == "id" or (first == "id" and not words[1].isdecimal()):  # "ID 7" heads a subject.
        return Naming.ID
    if plain.startswith("wave") and _SPECTRAL_HEADER.fullmatch(plain):
        return Naming.AXIS
    return Naming.DOUBTFUL if last in ("code", "nr") else None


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
    if isinstance(texts[0], complex | datetime.timedelta):  # Measurements, though not ours to read.
        return None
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


def refuse_counters(values: Array, headers: Array, known: set[Any], where: str) -> None:
    """A dose can be as evenly spaced as a row number, so neither reading is safe to guess."""
    column = -1
    while (column := next_even_column(values, column + 1)) < len(headers):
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
