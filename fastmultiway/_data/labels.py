"""The names of modes and of their rows, and options that refer to them."""

import numbers
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from .checks import Array, is_sequence
from .notices import optional
from .storage import Record

Mode: TypeAlias = int | str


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


def match_key(label: Any) -> Any:
    """What a label is compared by: spacing, and the type that holds a date, do not count."""
    if isinstance(label, str):
        return unicodedata.normalize("NFC", " ".join(label.split()))
    return show(label) if isinstance(label, np.datetime64) or hasattr(label, "year") else label


def positions(wanted: Array, found: Array, where: str) -> Array | None:
    """Where each wanted label is among those found, or None if they are already in order."""
    if len(wanted) == len(found) and wanted.dtype == found.dtype and (wanted == found).all():
        return None
    index = {match_key(label): at for at, label in enumerate(found)}
    keys = [match_key(label) for label in wanted]
    if len(index) < len(found) or len(set(keys)) < len(keys):
        raise ValueError(f"{where} has repeated labels, so it cannot be matched. Make them unique.")
    absent, known = [key for key in keys if key not in index], set(keys)
    extra = [key for key in index if key not in known]
    if absent or extra:
        faults = [f"lacks {mention(absent)}"] * bool(absent)
        faults += [f"has unexpected {mention(extra)}"] * bool(extra)
        raise ValueError(f"{where} {' and '.join(faults)}. Give it the same labels.")
    return np.array([index[key] for key in keys], dtype=np.intp)


@dataclass(frozen=True, eq=False)
class Labels(Record):
    """A shape, with the names of its modes and the labels of their rows where it has them."""

    shape: tuple[int, ...]
    names: tuple[str, ...] | None = None
    levels: tuple[Array | None, ...] | None = None

    def mode(self, key: Any, argument: str = "mode") -> int:
        """The position of a mode that is given by position or name."""
        count = len(self.shape)
        if isinstance(key, str):
            if self.names and key in self.names:
                return self.names.index(key)
        elif isinstance(key, bool) or not isinstance(key, numbers.Integral):
            raise TypeError(f"{argument} takes a mode's position or name, not {key!r}.")
        elif -count <= int(key) < count:
            return int(key) % count
        named = f", or one of {mention(self.names, count)}" if self.names else ""
        raise ValueError(f"{argument} names no mode: {key!r}. Use 0 to {count - 1}{named}.")

    def modes(self, keys: Any, argument: str) -> tuple[int, ...]:
        """The positions of none, one or several modes."""
        if keys is None:
            return ()
        found = tuple(self.mode(key, argument) for key in (keys if is_sequence(keys) else [keys]))
        if len(set(found)) < len(found):
            raise ValueError(f"{argument} names a mode twice: {keys!r}.")
        return found

    def per_mode(self, option: Any, argument: str, default: Any = None) -> list[Any]:
        """One value for each mode, from one for all, a sequence or a dict."""
        count = len(self.shape)
        if type(option) is not tuple and isinstance(option, Mapping):
            given = dict(zip(self.modes(list(option), argument), option.values(), strict=True))
            return [given.get(mode, default) for mode in range(count)]
        if not is_sequence(option):
            return [option] * count
        if len(option) != count:
            raise ValueError(
                f"{argument} has {len(option)} entries, but the data have {count} modes, of "
                f"sizes {self.shape}. Give one entry for each mode."
            )
        return list(option)

    def name(self, mode: int) -> str:
        return self.names[mode] if self.names else f"mode_{mode}"

    def title(self, mode: int) -> str:
        return self.names[mode] if self.names else f"mode {mode}"

    def phrase(self, mode: int) -> str:
        return f"mode {self.names[mode]!r}" if self.names else f"mode {mode}"

    def given(self, mode: int) -> Array | None:
        return self.levels[mode] if self.levels else None

    def rows(self, mode: int) -> Array:
        levels = self.given(mode)
        return np.arange(self.shape[mode]) if levels is None else levels

    def only(self, mode: int) -> "Labels":
        return Labels((self.shape[mode],), (self.name(mode),), (self.given(mode),))

    def place(self, cell: Iterable[Any]) -> str:
        return mention((self.rows(mode)[row] for mode, row in enumerate(cell)), len(self.shape))

    def index(self, mode: int) -> Any:
        return optional("pandas").Index(self.rows(mode), name=self.name(mode), tupleize_cols=False)

    def coords(self) -> dict[str, Array]:
        return {self.name(mode): self.rows(mode) for mode in range(len(self.shape))}

    def frame(self, mode: int, matrix: Array, heading: str = "component") -> Any:
        """A matrix as a data frame, with this mode's rows and columns numbered from 1."""
        pandas = optional("pandas")
        columns = pandas.RangeIndex(1, matrix.shape[1] + 1, name=heading)
        return pandas.DataFrame(np.array(matrix), index=self.index(mode), columns=columns)
