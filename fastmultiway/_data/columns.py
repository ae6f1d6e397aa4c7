"""Reading one column of a data frame, as labels or as numbers."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from .checks import Array
from .keys import all_trimmed, as_levels, match_key, mention, natural_order, trimmed
from .labels import Coordinate
from .notices import is_from, optional


def tidy(labels: Iterable[Any], where: str) -> list[Any]:
    """Each label as first spelt, but for stray spaces. Case is too likely a slip to guess at."""
    cleaned = list(map(trimmed, labels))
    spellings: dict[str, tuple[str, str]] = {}
    for at, label in enumerate(cleaned):
        if isinstance(label, str) and (key := match_key(label)):
            known, cleaned[at] = spellings.setdefault(key.casefold(), (key, label))
            if known != key:
                raise ValueError(
                    f"{where} has labels that differ only in case: {known!r} and {key!r}. Spell "
                    "them alike, or rename one if they are different."
                )
    return cleaned


def refuse_stray_stops(labels: Iterable[Any], where: str) -> None:
    """A full stop after one copy of a label would make a level of its own."""
    known = dict.fromkeys(label for label in labels if isinstance(label, str))
    for label in known:
        if label.endswith((".", ",", ";")) and label[:-1] in known:
            raise ValueError(
                f"{where} has labels that differ only in a last mark: {label[:-1]!r} and "
                f"{label!r}. Spell them alike, or rename one if they are different."
            )


def read_index(index: Any) -> tuple[Array, tuple[Coordinate, ...]]:
    """A pandas index's labels, and what they do not show: its levels' names, or its order."""
    levels = as_levels(index)
    if levels.dtype.hasobject:
        levels = all_trimmed(levels)
    if index.nlevels > 1 and any(name is not None for name in index.names):
        names = (f"level_{k}" if name is None else str(name) for k, name in enumerate(index.names))
        parts = zip(names, zip(*levels, strict=True), strict=False)
        return levels, tuple(Coordinate(n, (0,), as_levels(part), "level") for n, part in parts)
    if is_from(index, "pandas", "CategoricalIndex") and index.ordered:
        return levels, (Coordinate("", (0,), np.array(index.codes), "rank"),)
    return levels, ()


def as_pandas(column: Any) -> Any:
    """A column as a pandas array. Polars' own conversion needs PyArrow."""
    narwhals, pandas = optional("narwhals"), optional("pandas")
    if column.implementation.is_pandas():
        return column.to_native().array
    if column.dtype == narwhals.Datetime and (zone := column.dtype.time_zone):
        moments = column.dt.convert_time_zone("UTC").dt.replace_time_zone(None).to_numpy()
        return pandas.DatetimeIndex(moments, tz="UTC").tz_convert(zone).array
    if column.dtype == narwhals.Enum:
        return pandas.Categorical(column.to_list(), column.dtype.categories, ordered=True)
    if column.dtype == narwhals.Categorical:
        return pandas.Categorical(column.to_list())
    timed = column.dtype in (narwhals.Datetime, narwhals.Date, narwhals.Duration)
    if timed or column.dtype.is_float() or (column.dtype.is_integer() and not column.null_count()):
        return pandas.Index(column.to_numpy()).array
    return pandas.Index(column.to_list(), tupleize_cols=False).array


def as_pandas_frame(frame: Any, name: str) -> Any:
    if is_from(frame, "pandas", "DataFrame"):
        return frame
    columns = as_frame(frame, name).iter_columns()
    return optional("pandas").DataFrame({column.name: as_pandas(column) for column in columns})


def _distinct(column: Any) -> tuple[Array, Any]:
    """Each cell's number among the distinct values, with -1 for a null, and those values."""
    narwhals = optional("narwhals")
    if column.implementation.is_pandas():
        return column.to_native().factorize()
    if column.dtype not in (narwhals.String, narwhals.Categorical, narwhals.Enum):
        return optional("pandas").Index(as_pandas(column), tupleize_cols=False).factorize()
    # Numbering text where it lies avoids making a Python string of each cell.
    present, codes = column.drop_nulls(), np.full(len(column), -1)
    values = present.unique(maintain_order=True)
    if len(values):
        numbers = list(range(len(values)))
        numbered = present.replace_strict(values.to_list(), numbers, return_dtype=narwhals.Int64)
        codes[~column.is_null().to_numpy()] = numbered.to_numpy()
    return codes, optional("pandas").Index(as_pandas(values))


class Coded(NamedTuple):
    """A column of labels."""

    codes: Array  # Each cell's place in `levels`, with -1 for a blank.
    levels: Array
    ordered: bool  # They are ordered categories.

    def cells(self) -> Array:
        blanks = self.codes.min(initial=0) < 0
        return (as_levels([*self.levels, None]) if blanks else self.levels)[self.codes]


def read_labels(column: Any, where: str) -> Coded:
    """Levels come in their own order if they have one, and otherwise as they first appear."""
    codes, distinct = _distinct(column)
    ordered = bool(getattr(distinct, "ordered", False))
    levels = np.asarray(distinct)
    if levels.dtype.kind == "f" and (np.abs(levels) < 2**53).all() and (levels % 1 == 0).all():
        levels = levels.astype(np.int64)  # A blank row turns whole numbers into floats.
    order = np.argsort(distinct.codes) if ordered else np.arange(len(levels))
    renumbered = np.argsort(order)
    if levels.dtype.kind in "OU":
        cleaned = tidy(levels.tolist(), where)
        known = dict.fromkeys(cleaned[at] for at in order if cleaned[at] != "")
        refuse_stray_stops(known, where)
        places = {label: at for at, label in enumerate(known)}
        levels = as_levels(list(places))
        renumbered = np.array([places.get(label, -1) for label in cleaned], np.intp)
    else:
        levels = levels[order]
    if not ordered and (natural := natural_order(levels)) is not None:
        levels, renumbered = levels[natural], np.append(np.argsort(natural), -1)[renumbered]
    if (renumbered != np.arange(len(renumbered))).any():
        codes = np.append(renumbered, -1)[codes]
    return Coded(codes, levels, ordered)


def parse_number(value: Any) -> float | None:
    """NaN for a blank, and None for anything that is not a number."""
    try:
        if isinstance(value, str):
            value = match_key(value)
            if not value or "_" in value:
                return None if value else math.nan
        return float(value)
    except (TypeError, ValueError):
        return None


def is_numeric(column: Any) -> bool:
    return bool(column.dtype.is_numeric() or column.dtype == optional("narwhals").Boolean)


def read_numbers(column: Any, where: str, place: Callable[[int], str]) -> Array:
    if is_numeric(column):
        if column.implementation.is_pandas():
            return column.to_native().to_numpy(np.float64, na_value=np.nan)
        return column.cast(optional("narwhals").Float64).to_numpy()
    codes, distinct = _distinct(column)
    values = np.asarray(distinct)
    if values.dtype.kind == "c":
        raise TypeError(f"{where} is complex. Pass its real part or its modulus.")
    numbers = [parse_number(value) if values.dtype.kind in "OUiufb" else None for value in values]
    if None in numbers:
        bad = numbers.index(None)
        raise ValueError(
            f"{where} holds {mention([values[bad]])} at {place(int(np.argmax(codes == bad)))}, "
            "which is not a number. Correct it, or leave it blank if it is missing. If the column "
            "is no measurement, drop it or make it the index."
        )
    return np.array([*numbers, np.nan], np.float64)[codes]


def is_frame(value: Any) -> bool:
    return hasattr(type(value), "columns")


def as_frame(frame: Any, name: str) -> Any:
    narwhals = optional("narwhals")
    try:
        return narwhals.from_native(frame, eager_only=True)
    except TypeError:
        raise TypeError(
            f"{name} must be a pandas or Polars data frame, not {type(frame).__name__}. "
            "Collect a lazy frame first."
        ) from None
    except narwhals.exceptions.DuplicateError as error:
        raise ValueError(f"{name} has repeated column names. {error}") from None
