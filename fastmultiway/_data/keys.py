"""Single labels: how they are shown, compared, ordered and looked up."""

import datetime
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np

from .checks import Array
from .notices import is_from, optional

_INVISIBLE = dict.fromkeys(map(ord, "\N{ZERO WIDTH SPACE}\N{ZERO WIDTH NO-BREAK SPACE}"))
# What word processors and East Asian keyboards put in place of the plain characters.
_TYPOGRAPHY = {
    **str.maketrans("‘’“”‐‑–—−", "''\"\"-----"),
    **{ord("！") + step: ord("!") + step for step in range(ord("~") - ord("!") + 1)},
}
_ISO_DATE = re.compile(r"\d{4}[-/]\d\d([-/]\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?Z?)?)?")
_DECIMAL = re.compile(r"[+-]?\d+(\.\d+)?")


def as_levels(values: Any) -> Array:
    """A private, one-dimensional array of labels. Tuples and mixed types stay as they are."""
    if isinstance(values, list | tuple):
        return np.fromiter(values, object, len(values))
    return np.array(values)


def show(label: Any) -> str:
    """A label as its owner would type it."""
    if isinstance(label, np.datetime64):
        return str(np.datetime_as_string(label, unit="auto"))
    if isinstance(label, tuple):
        return ", ".join(map(show, label))
    return str(label).removesuffix(" 00:00:00")


def mention(labels: Iterable[Any], most: int = 6) -> str:
    """Some labels, for a message."""
    items = list(labels)
    text = ", ".join(repr(str(x)) if isinstance(x, str) else show(x) for x in items[:most])
    return text + (f" and {len(items) - most} more" if len(items) > most else "")


def trimmed(label: Any) -> Any:
    """A label without the spaces round it."""
    if isinstance(label, str):
        return (label if label.isascii() else label.translate(_INVISIBLE)).rstrip("\0").strip()
    return tuple(map(trimmed, label)) if type(label) is tuple else label


def all_trimmed(levels: Array) -> Array:
    items = levels.tolist()
    plain = (
        set(map(type, items)) == {str} and (text := "".join(items)).isascii() and "\0" not in text
    )
    return as_levels(list(map(str.strip if plain else trimmed, items)))


def _moment_key(moment: datetime.date) -> str:
    """One spelling for each instant, whatever its type, unit or zone."""
    zoned = getattr(moment, "tzinfo", None) is not None
    if is_from(moment, "pandas", "Timestamp"):
        return show(moment.to_datetime64()) + "Z" * zoned  # type: ignore[attr-defined]
    if zoned:
        moment = moment.astimezone(datetime.UTC).replace(tzinfo=None)  # type: ignore[attr-defined]
    return show(np.datetime64(moment)) + "Z" * zoned


def match_key(label: Any) -> Any:
    """What a label is compared by: spacing, typography and the type that holds a time do not count.

    Every kind of missing label has the key None.
    """
    if isinstance(label, str):
        text = " ".join(trimmed(label).split())
        return (
            text if text.isascii() else unicodedata.normalize("NFC", text).translate(_TYPOGRAPHY)
        ) or None
    if type(label) is int or label is None:
        return label
    if isinstance(label, tuple):
        return tuple(map(match_key, label))
    if is_from(label, "pandas.api.typing", "NAType") or label != label:
        return None
    if isinstance(label, datetime.date):
        return _moment_key(label)
    if isinstance(label, np.timedelta64 | datetime.timedelta):
        return optional("pandas").Timedelta(label)
    if isinstance(label, np.float32):
        return float(str(label))  # As typed, so that 0.1 is 0.1 in either precision.
    return show(label) if isinstance(label, np.datetime64) or hasattr(label, "year") else label


def natural_order(levels: Array) -> Array | None:
    """The order of numbers, dates and the like, also when they are text. None for names."""
    if levels.dtype.kind not in "OU":
        return np.argsort(levels, kind="stable")
    keys = levels.tolist()
    if any(isinstance(key, str) for key in keys):
        if all(_DECIMAL.fullmatch(str(key)) for key in keys):
            keys = list(map(float, keys))
        elif all(_ISO_DATE.fullmatch(str(key)) for key in keys):
            keys = [str(key).replace("T", " ").replace("/", "-") for key in keys]
        else:
            return None
    if any(isinstance(key, tuple) and any(isinstance(p, str) for p in key) for key in keys):
        return None
    try:
        return np.array(sorted(range(len(keys)), key=keys.__getitem__), np.intp)
    except TypeError:
        return None


def identical(first: Array, second: Array) -> bool:
    if first is second or first.shape != second.shape or first.dtype != second.dtype:
        return first is second
    try:
        return bool((first == second).all())
    except TypeError:  # pandas' NA is neither equal nor unequal.
        return False


def counts_from_zero(levels: Array) -> bool:
    """Whether these are the row numbers that pandas gives a table with no labels."""
    return levels.dtype.kind == "i" and np.array_equal(levels, np.arange(len(levels)))


def are_unrelated(wanted: Array | None, found: Array | None) -> bool:
    """Whether rows that are only numbered meet rows with names, which say nothing of them."""
    if wanted is None or found is None or not counts_from_zero(wanted):
        return False
    return not any(isinstance(label, int | float) for label in found.tolist())


def positions(wanted: Array, found: Array, where: str, advice: str = "") -> Array | None:
    """Where each wanted label is among those found, or None if they are already in order."""
    if identical(wanted, found):
        return None
    keys, others = list(map(match_key, wanted)), list(map(match_key, found))
    if keys == others:
        return None
    index, known = {key: at for at, key in enumerate(others)}, set(keys)
    if len(index) < len(found) or len(known) < len(keys):
        labels = found if len(index) < len(found) else wanted
        raise ValueError(
            f"{where} has repeated labels, so it cannot be matched: {mention(repeats(labels))}. "
            "Make them unique."
        )
    absent = [label for label, key in zip(wanted, keys, strict=True) if key not in index]
    extra = [label for label, key in zip(found, others, strict=True) if key not in known]
    if absent or extra:
        faults = [f"lacks {mention(absent)}"] * bool(absent)
        faults += [f"has unexpected {mention(extra)}"] * bool(extra)
        raise ValueError(f"{where} {' and '.join(faults)}. Give it the same labels.{advice}")
    return np.array([index[key] for key in keys], dtype=np.intp)


def repeats(labels: Iterable[Any]) -> list[Any]:
    """Each label that comes more than once."""
    seen, again = set(), {}
    for label in labels:
        if (key := match_key(label)) in seen:
            again[key] = label
        seen.add(key)
    return list(again.values())


def same_labels(first: Array | None, second: Array | None) -> bool:
    """Whether both have the same labels, in any order."""
    if first is None or second is None or len(first) != len(second):
        return False
    return identical(first, second) or set(map(match_key, first)) == set(map(match_key, second))
