"""Reading one column of a data frame, as labels or as numbers."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from .checks import Array
from .labels import as_levels, match_key, mention
from .notices import optional


def tidy(labels: Iterable[Any], where: str) -> list[Any]:
    """Each label as first spelt, but for stray spaces. Case is too likely a slip to guess at."""
    cleaned = list(labels)
    spellings: dict[str, tuple[str, str]] = {}
    for at, label in enumerate(cleaned):
        if isinstance(label, str):
            key = match_key(label)
            known, cleaned[at] = spellings.setdefault(key.casefold(), (key, label.strip()))
            if known != key:
                raise ValueError(
                    f"{where} has labels that differ only in case: {known!r} and {key!r}. Spell "
                    "them alike, or rename one if they are different."
                )
    return cleaned


def _distinct(column: Any) -> tuple[Array, Array]:
    """Each cell's number among the distinct values, with -1 for a null, and those values."""
    narwhals = optional("narwhals")
    if column.implementation.is_pandas():
        codes, values = column.to_native().factorize()
        return codes, np.asarray(values)
    if column.dtype.is_float():
        column = column.fill_nan(None)
    present, codes = column.drop_nulls(), np.full(len(column), -1)
    values = present.unique(maintain_order=True)
    if len(values):
        numbers = list(range(len(values)))
        numbered = present.replace_strict(values.to_list(), numbers, return_dtype=narwhals.Int64)
        codes[~column.is_null().to_numpy()] = numbered.to_numpy()
    plain = column.dtype.is_numeric() or column.dtype.is_temporal()
    return codes, values.to_numpy() if plain else as_levels(values.to_list())


def read_labels(column: Any, where: str) -> tuple[Array, Array]:
    """Each cell's level, with -1 for a blank, and the levels in order of first appearance."""
    codes, values = _distinct(column)
    if values.dtype.kind == "f" and (np.abs(values) < 2**53).all() and (values % 1 == 0).all():
        return codes, values.astype(np.int64)  # A blank row turns whole numbers into floats.
    if values.dtype.kind not in "OU":
        return codes, values
    cleaned = tidy(values, where)
    levels = {label: at for at, label in enumerate(dict.fromkeys(x for x in cleaned if x != ""))}
    if len(levels) < len(cleaned):
        codes = np.array([*(levels.get(label, -1) for label in cleaned), -1])[codes]
    return codes, as_levels(list(levels))


def parse_number(value: Any) -> float | None:
    """NaN for a blank, and None for anything that is not a number."""
    try:
        if isinstance(value, str) and (not value.strip() or "_" in value):
            return None if value.strip() else math.nan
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
    codes, values = _distinct(column)
    numbers = [parse_number(value) if values.dtype.kind in "OUiuf" else None for value in values]
    if None in numbers:
        bad = numbers.index(None)
        raise ValueError(
            f"{where} holds {mention([values[bad]])} at {place(int(np.argmax(codes == bad)))}, "
            "which is not a number. Correct it, or leave it blank if it is missing. If the column "
            "is no measurement, drop it or make it the index."
        )
    return np.array([*numbers, np.nan], np.float64)[codes]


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
