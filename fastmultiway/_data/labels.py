"""The names of modes and of their rows, and options that refer to them."""

import dataclasses
import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from .checks import Array, is_sequence
from .keys import as_levels, match_key, mention, positions, show
from .notices import optional
from .storage import Fields, Record, migration

__all__ = [
    "Coordinate", "Labels", "Mode", "as_levels", "distinct_names", "match_key", "mention",
    "positions", "show",
]  # fmt: skip

Mode: TypeAlias = int | str


def distinct_names(names: Iterable[Any]) -> tuple[str, ...]:
    """Modes that share a name are numbered, so that the bare name picks neither."""
    given = list(map(show, names))
    if len(set(given)) == len(given):
        return tuple(given)
    return distinct_names(
        f"{name}_{given[: at + 1].count(name)}" if given.count(name) > 1 else name
        for at, name in enumerate(given)
    )


def _as_index(values: Array, name: str | None = None) -> Any:
    """From a list, pandas finds the type again: zoned times, periods or intervals."""
    items = values.tolist() if values.dtype.hasobject else values
    return optional("pandas").Index(items, name=name, tupleize_cols=False)


@dataclass(frozen=True, eq=False)
class Coordinate(Record):
    """What else is known of the rows of some modes.

    A "note" is the user's own, such as a diagnosis. A "level" is one part of labels that are
    tuples, and a "rank" is each label's place among ordered categories.
    """

    name: str
    modes: tuple[int, ...]
    values: Array  # Flat, in C order.
    role: Literal["note", "level", "rank"] = "note"
    categories: Array | None = None  # Of a categorical note.
    ordered: bool = False

    def on(self, *modes: int) -> "Coordinate":
        return self if modes == self.modes else dataclasses.replace(self, modes=modes)

    def take(self, rows: Array) -> "Coordinate":
        """Some rows of a coordinate of one mode."""
        return dataclasses.replace(self, values=self.values[rows])

    def column(self) -> Any:
        """The values as a pandas array, of the type that they came with."""
        if self.categories is None:
            return _as_index(self.values).array
        return optional("pandas").Categorical(self.values, _as_index(self.categories), self.ordered)


@dataclass(frozen=True, eq=False)
class Labels(Record):
    """A shape, with the names of its modes and the labels of their rows where it has them."""

    shape: tuple[int, ...]
    names: tuple[str, ...] | None = None
    levels: tuple[Array | None, ...] | None = None
    coordinates: tuple[Coordinate, ...] = ()

    @classmethod
    def joined(cls, parts: Sequence["Labels"]) -> "Labels":
        """One mode from each part."""
        return cls(
            tuple(part.shape[0] for part in parts),
            distinct_names(part.name(0) for part in parts),
            tuple(part.given(0) for part in parts),
            tuple(c.on(m) for m, part in enumerate(parts) for c in part.coordinates if c.modes),
        )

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
                f"sizes {self.shape}. Give one entry for each mode.{self._hint_of_levels()}"
            )
        return list(option)

    def _hint_of_levels(self) -> str:
        nested = any(self._parts(mode) for mode in range(len(self.shape)))
        return " from_tables makes a mode of a MultiIndex's outer level." if nested else ""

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

    def select(self, modes: Sequence[int]) -> "Labels":
        """These modes, in this order."""
        if self.names and self.levels and list(modes) == list(range(len(self.shape))):
            return self
        kept = (c for c in self.coordinates if set(c.modes) <= set(modes))
        return Labels(
            tuple(self.shape[mode] for mode in modes),
            tuple(map(self.name, modes)),
            tuple(map(self.given, modes)),
            tuple(c.on(*map(modes.index, c.modes)) for c in kept),
        )

    def only(self, mode: int) -> "Labels":
        return self.select([mode])

    def renamed(self, *names: str) -> "Labels":
        return dataclasses.replace(self, names=names)

    def take(self, mode: int, rows: Array) -> "Labels":
        """Some rows of a mode, by position or mask. Unlabelled rows keep their old numbers."""
        rows = np.arange(self.shape[mode])[rows]
        modes = range(len(self.shape))

        def cut(coordinate: Coordinate) -> Coordinate:
            cells = self._cells(coordinate).take(rows, coordinate.modes.index(mode))
            return dataclasses.replace(coordinate, values=cells.ravel())

        return Labels(
            tuple(len(rows) if m == mode else self.shape[m] for m in modes),
            self.names,
            tuple(self.rows(m)[rows] if m == mode else self.given(m) for m in modes),
            tuple(cut(c) if mode in c.modes else c for c in self.coordinates),
        )

    def place(self, cell: Iterable[Any]) -> str:
        return mention((self.rows(mode)[row] for mode, row in enumerate(cell)), len(self.shape))

    def _cells(self, coordinate: Coordinate) -> Array:
        return coordinate.values.reshape([self.shape[mode] for mode in coordinate.modes])

    def _with_role(self, mode: int, role: str) -> dict[str, Array]:
        return {c.name: c.values for c in self.coordinates if (c.modes, c.role) == ((mode,), role)}

    def notes(self, mode: int) -> dict[str, Array]:
        """The user's other coordinates along a mode."""
        return self._with_role(mode, "note")

    def ranks(self, mode: int) -> Array | None:
        """Each row's place in the order of its categories, if they are ordered."""
        return next(iter(self._with_role(mode, "rank").values()), None)

    def is_ordered(self, mode: int) -> bool:
        return self.ranks(mode) is not None

    def _parts(self, mode: int) -> dict[str, Array]:
        """The levels of labels that are tuples of one length."""
        rows = self.given(mode)
        if rows is None or not all(type(r) is tuple and len(r) == len(rows[0]) > 0 for r in rows):
            return {}
        parts = enumerate(zip(*rows, strict=True))
        return self._with_role(mode, "level") or {
            f"{self.name(mode)}_level_{at}": as_levels(part) for at, part in parts
        }

    def along(self, mode: int) -> dict[str, Array]:
        """Everything that a name can refer to along a mode, its own labels included."""
        own = {} if self.given(mode) is None else {self.name(mode): self.rows(mode)}
        return own | self._parts(mode) | self.notes(mode)

    def coordinate(self, name: str) -> tuple[int, Array]:
        """The mode that a coordinate lies along, and its values."""
        modes = range(len(self.shape))
        known = {key: (m, values) for m in modes for key, values in self.along(m).items()}
        if name not in known:
            raise ValueError(f"{name!r} is not a coordinate. They are: {mention(known, 20)}.")
        return known[name]

    def column(self, mode: int, name: str) -> Any:
        """One of `along`, as a pandas array of the type that it came with."""
        for note in self.coordinates:
            if (note.name, note.modes, note.role) == (name, (mode,), "note"):
                return note.column()
        own = name == self.name(mode) and self.is_ordered(mode)
        return (self.index(mode) if own else _as_index(self.along(mode)[name])).array

    def index(self, mode: int) -> Any:
        pandas = optional("pandas")
        if parts := self._parts(mode):
            names = list(parts) if self._with_role(mode, "level") else None
            return pandas.MultiIndex.from_arrays(list(map(_as_index, parts.values())), names=names)
        index = _as_index(self.rows(mode), self.name(mode))
        if (ranks := self.ranks(mode)) is None:
            return index
        categories = index[np.argsort(ranks)].dropna().unique().rename(None)
        return pandas.CategoricalIndex(index, categories, ordered=True, name=index.name)

    def coords(self) -> dict[str, Array]:
        return {self.name(mode): self.rows(mode) for mode in range(len(self.shape))}

    def attach(self, labelled: Any) -> Any:
        """Give an xarray object these labels and coordinates, on the modes that it has."""
        xarray = optional("xarray")
        modes = [m for m, n in enumerate(self.shape) if labelled.sizes.get(self.name(m)) == n]

        def unused(name: str) -> str:
            return unused(f"{name}_") if name in labelled.dims or name in labelled.coords else name

        for mode in modes:
            name, rows = self.name(mode), self.rows(mode)
            if parts := self._parts(mode):
                index = self.index(mode).set_names(list(map(unused, parts)))
                nested = xarray.Coordinates.from_pandas_multiindex(index, name)
                labelled = labelled.drop_vars(name, errors="ignore").assign_coords(nested)
            elif self.is_ordered(mode) or (rows.dtype.hasobject and type(rows[0]) is not str):
                labelled = labelled.assign_coords({name: self.index(mode)})
        for note in self.coordinates:
            if note.role == "note" and set(note.modes) <= set(modes):
                dims, cells = tuple(map(self.name, note.modes)), self._cells(note).copy()
                typed = len(dims) == 1 and getattr(cells[0], "tzinfo", None)
                if typed or note.categories is not None:
                    cells = optional("pandas").Index(note.column())
                labelled = labelled.assign_coords({unused(note.name): (dims, cells)})
        return labelled

    def array(self, values: Array, name: Any = None) -> Any:
        """Cells of this shape, as an ``xarray.DataArray``."""
        coords = list(self.coords().items())
        return self.attach(optional("xarray").DataArray(values, coords=coords, name=name))

    def frame(self, mode: int, matrix: Array, heading: str = "component") -> Any:
        """A matrix as a data frame, with this mode's rows and columns numbered from 1."""
        pandas = optional("pandas")
        columns = pandas.RangeIndex(1, matrix.shape[1] + 1, name=heading)
        return pandas.DataFrame(np.array(matrix), index=self.index(mode), columns=columns)

    def annotate(self, mode: int, frame: Any) -> Any:
        """A frame of a mode's rows, with that mode's other coordinates as its last columns."""
        frame, blanks = frame.copy(), ("",) * (frame.columns.nlevels - 1)
        for name in self.notes(mode):
            key = f"{name}_" if name in frame else name
            frame[(key, *blanks) if blanks else key] = self.column(mode, name)
        return frame

    def table(self, mode: int, columns: Mapping[str, Any]) -> Any:
        """A frame of these columns for a mode's rows, followed by its other coordinates."""
        return self.annotate(mode, optional("pandas").DataFrame(columns, index=self.index(mode)))


@migration("Labels", 1)
def _without_coordinates(fields: Fields) -> Fields:
    names = fields["names"] and distinct_names(fields["names"])
    return fields | {"names": names, "coordinates": ()}
