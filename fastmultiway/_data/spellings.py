"""How a saved file spells the labels that JSON has no type for."""

import datetime
import decimal
import fractions
import pathlib
import uuid
import zoneinfo
from collections.abc import Callable
from typing import Any

import numpy as np

from .notices import is_from, optional

_FROM_TEXT: dict[str, Any] = {
    "decimal": decimal.Decimal,
    "fraction": fractions.Fraction,
    "uuid": uuid.UUID,
    "complex": complex,
}
_CFTIME_FIELDS = "year", "month", "day", "hour", "minute", "second", "microsecond"


def _zone_name(zone: Any) -> str | None:
    """Of a zone from zoneinfo, pytz or dateutil. An offset alone would miss its clock changes."""
    path = pathlib.PurePath(getattr(zone, "_filename", "")).as_posix()
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)
    return name or path.rpartition("zoneinfo/")[2].strip(".") or None


def _zone_of(moment: Any) -> str | float | None:
    if moment.tzinfo is None:
        return None
    return _zone_name(moment.tzinfo) or moment.utcoffset().total_seconds()


def _zone(spelt: str | float) -> datetime.tzinfo:
    if isinstance(spelt, str):
        return zoneinfo.ZoneInfo(spelt)
    return datetime.timezone(datetime.timedelta(seconds=spelt))


def _spell_pandas(value: Any) -> tuple[str, tuple[Any, ...]] | None:
    if is_from(value, "pandas.api.typing", "NaTType") or is_from(
        value, "pandas.api.typing", "NAType"
    ):
        return "missing", (str(value),)
    if is_from(value, "pandas", "Timestamp"):
        return "timestamp", (int(value.asm8.view(np.int64)), value.unit, _zone_of(value))
    if is_from(value, "pandas", "Timedelta"):
        return "duration", (int(value.asm8.view(np.int64)), value.unit)
    if is_from(value, "pandas", "Period"):
        return "span", (value.ordinal, value.freqstr)
    if is_from(value, "pandas", "Interval"):
        return "interval", (value.left, value.right, value.closed)
    return None


def spell(value: Any) -> tuple[str, Any] | None:
    """A tag with text, or with a tuple of simpler values. None for a kind that has neither."""
    if (spelt := _spell_pandas(value)) is not None:
        return spelt
    if isinstance(value, datetime.datetime) and (name := _zone_name(value.tzinfo)):
        return "zoned", (value.isoformat(), name)
    for kind in (datetime.datetime, datetime.date, datetime.time):
        if isinstance(value, kind):
            return kind.__name__, value.isoformat()  # type: ignore[attr-defined]
    if isinstance(value, datetime.timedelta):
        return "timedelta", (value.days, value.seconds, value.microseconds)
    if is_from(value, "cftime", "datetime"):
        return "cftime", (
            type(value).__name__,
            value.calendar,
            *(getattr(value, f) for f in _CFTIME_FIELDS),
        )
    if isinstance(value, bytes):
        return "bytes", value.hex()
    if isinstance(value, frozenset):
        return "frozenset", tuple(value)
    if isinstance(value, pathlib.PurePath):
        return "path", str(value)
    return next(
        ((t, str(value)) for t, kind in _FROM_TEXT.items() if isinstance(value, kind)), None
    )


def _timestamp(count: int, unit: Any, zone: str | float | None) -> Any:
    moment = optional("pandas").Timestamp(np.datetime64(count, unit))
    return moment if zone is None else moment.tz_localize("UTC").tz_convert(_zone(zone))


def _interval(left: Any, right: Any, closed: str) -> Any:
    """Format 1 kept the ends as Python's times, which pandas does not take."""
    pandas = optional("pandas")
    if isinstance(left, datetime.timedelta):
        left, right = pandas.Timedelta(left), pandas.Timedelta(right)
    elif isinstance(left, datetime.datetime):
        left, right = pandas.Timestamp(left), pandas.Timestamp(right)
        right = right if left.tz is None else right.tz_convert(left.tz)
    return pandas.Interval(left, right, closed)


def _datetime(text: str) -> Any:
    return optional("pandas").NaT if text == "NaT" else datetime.datetime.fromisoformat(text)


def _cftime(kind: str, calendar: str, *fields: int) -> Any:
    cftime = optional("cftime")
    kinds = {k.__name__: k for k in cftime.datetime.__subclasses__()}
    return kinds[kind](*fields) if kind in kinds else cftime.datetime(*fields, calendar=calendar)


# Each takes the text, or the parts of the tuple.
READERS: dict[str, Callable[..., Any]] = {
    **_FROM_TEXT,
    "missing": lambda text: optional("pandas").NaT if text == "NaT" else optional("pandas").NA,
    "timestamp": _timestamp,
    "duration": lambda count, unit: optional("pandas").Timedelta(np.timedelta64(count, unit)),
    "span": lambda ordinal, freq: optional("pandas").Period(ordinal=ordinal, freq=freq),
    "period": lambda text, freq: optional("pandas").Period(text, freq),  # Format 1.
    "interval": _interval,
    "zoned": lambda text, zone: _datetime(text).astimezone(_zone(zone)),
    "datetime": _datetime,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "timedelta": datetime.timedelta,
    "cftime": _cftime,
    "bytes": bytes.fromhex,
    "frozenset": lambda *members: frozenset(members),
    "path": pathlib.Path,
}
