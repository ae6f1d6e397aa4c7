"""What every result can do: print, show in a notebook, convert and save."""

import dataclasses
import html
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .checks import Array
from .labels import Labels, show
from .notices import optional
from .storage import Record, save

_MOST_ROWS = 30


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]  # The first cell of each names the row.

    def cells(self) -> list[list[str]]:
        shown = [[show(cell) for cell in row] for row in self.rows[:_MOST_ROWS]]
        if len(self.rows) > _MOST_ROWS:
            rest = f"and {len(self.rows) - _MOST_ROWS} more"
            shown.append([rest, *[""] * (len(self.header) - 1)])
        return [list(self.header), *shown]

    def text(self) -> str:
        cells = self.cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = (
            "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
            for row in cells
        )
        return "\n  ".join([self.title, *lines])

    def html(self) -> str:
        header, *rows = self.cells()
        body = "".join([_html_row(header, "th"), *(_html_row(row, "td") for row in rows)])
        return f"<table><caption>{html.escape(self.title)}</caption>{body}</table>"


def _html_row(cells: Iterable[str], tag: str) -> str:
    return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in cells)}</tr>"


class Report(NamedTuple):
    title: str
    facts: Mapping[str, str]
    tables: Sequence[Table] = ()


def percent(share: float) -> str:
    return f"{100.0 * share:.2f}%"


def convergence(converged: bool, n_iter: int) -> str:
    return f"{'yes' if converged else 'NO'}, after {n_iter} iterations"


def freeze(*arrays: Array | None) -> None:
    for array in arrays:
        if array is not None:
            array.setflags(write=False)


def _labels_in(value: Any) -> Iterator[Labels]:
    if isinstance(value, Labels):
        yield value
    elif isinstance(value, Record | tuple):
        for member in value if isinstance(value, tuple) else value.__getstate__().values():
            yield from _labels_in(member)


def _with_mode_renamed(value: Any, old: str, new: str) -> Any:
    if isinstance(value, Labels):
        return (
            value.renamed(*(new if n == old else n for n in value.names)) if value.names else value
        )
    if isinstance(value, Record):
        fields = {k: _with_mode_renamed(v, old, new) for k, v in value.__getstate__().items()}
        return dataclasses.replace(value, **fields)  # type: ignore[type-var]
    return tuple(_with_mode_renamed(v, old, new) for v in value) if type(value) is tuple else value


def _repeated_dimension(variables: Mapping[str, Any]) -> str | None:
    """A mode that the user named as we name one of our own, such as "axis"."""
    shapes = (v[0] for v in variables.values() if type(v) is tuple and not isinstance(v[0], str))
    return next((dim for dims in shapes for dim in dims if list(dims).count(dim) > 1), None)


class Result(Record):
    """Base of every result. Its arrays are read-only."""

    def __post_init__(self) -> None:
        for value in vars(self).values():
            for member in value if type(value) is tuple else (value,):
                if type(member) is np.ndarray:
                    member.setflags(write=False)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()

    def _brief(self) -> str:
        raise NotImplementedError

    def _report(self) -> Report:
        raise NotImplementedError

    def _dataset(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The variables and coordinates of `to_xarray`."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._brief()})"

    def summary(self) -> str:
        """The main figures, as text."""
        title, facts, tables = self._report()
        width = max(map(len, facts))
        lines = [title, *(f"  {name.ljust(width)}  {value}" for name, value in facts.items())]
        return "\n\n".join(["\n".join(lines), *(table.text() for table in tables)])

    def _repr_html_(self) -> str:
        title, facts, tables = self._report()
        body = "".join(_html_row(fact, "td") for fact in facts.items())
        parts = [f"<p><strong>{html.escape(title)}</strong></p><table>{body}</table>"]
        parts += [table.html() for table in tables]
        # The classes stop MathJax from reading a label's dollar signs as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'

    def to_xarray(self) -> Any:
        """The result's arrays, as a labelled ``xarray.Dataset``."""
        variables, coords = self._dataset()
        if (name := _repeated_dimension(variables)) and any(
            name in (labels.names or ()) for labels in _labels_in(self)
        ):
            apart = _with_mode_renamed(self, name, f"{name}_").to_xarray()
            return apart.rename({name: f"{name}_"} | {f"{name}_": name})
        sources: dict[str, Labels] = {}
        for labels in _labels_in(self):
            for name, rows in zip(labels.names or (), labels.levels or (), strict=False):
                if name in coords and (rows is None or coords[name] is rows):
                    sources.setdefault(name, labels)
        # A mode or coordinate may share its name with one of our variables. The user's name wins.
        taken = {*coords, *(c.name for labels in sources.values() for c in labels.coordinates)}
        variables = {f"{k}_" if k in taken else k: v for k, v in variables.items()}
        dataset = optional("xarray").Dataset(variables, coords).copy(deep=True)
        for labels in dict.fromkeys(sources.values()):
            names = [name for name, source in sources.items() if source is labels]
            dataset = labels.select(list(map(labels.mode, names))).attach(dataset)
        return dataset

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one ``.npz`` file at exactly this path, atomically, for ``fastmultiway.load``."""
        save(self, path)
