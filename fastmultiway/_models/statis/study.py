"""A set of tables, checked and preprocessed."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._data import checks
from ..._data.arrays import as_matrix
from ..._data.checks import Array
from ..._data.labels import Labels, match_key, mention
from ..._data.matching import per_row
from ..._data.notices import warn
from ..._data.results import freeze
from ..._data.sheets import Sheet, axis_labels, read_sheet
from ..._data.storage import Fields, Record, migration
from ..._data.tables import Tables, read_tables
from ..._runtime.tasks import Runner
from .compromise import Compromise, weigh
from .standardize import Standardized, standardize

_NAMED_TABLES = 4  # In one warning.
_THREADED_CELLS = 2e4  # In smaller tables Python's share dominates, however many there are.


def _observed_rows(sheet: Sheet) -> Array | None:
    """Which rows have an observed cell, or None if all do."""
    suspects = np.isnan(sheet.values[:, 0])
    return np.asarray(~np.isnan(sheet.values).all(1)) if np.count_nonzero(suspects) else None


def _only(rows: Array | None, sheet: Sheet) -> Sheet:
    """These rows, or all. Unlabelled ones keep their old numbers."""
    if rows is None:
        return sheet
    return sheet._replace(rows=axis_labels(sheet, 0, "").rows(0)).take(rows)


def _refuse_unobserved(sheets: list[Sheet], columns: Labels, what: str) -> None:
    suspects = np.flatnonzero(np.isnan(sheets[0].values[0]))
    for sheet in sheets if suspects.size else ():
        suspects = suspects[np.isnan(sheet.values[:, suspects]).all(0)]
    if suspects.size:
        raise ValueError(
            f"These {what}s are never observed, in any table: "
            f"{mention(columns.rows(0)[suspects])}. Drop them."
        )


def _standardize(
    sheets: list[Sheet], scale: bool, names: list[str], runner: Runner
) -> list[Standardized]:
    labels = [Labels(sheet.values.shape, None, (sheet.rows, sheet.columns)) for sheet in sheets]
    tasks = [(s.values, scale, *more) for s, *more in zip(sheets, names, labels, strict=True)]
    cells = sum(sheet.values.size for sheet in sheets)
    if cells <= _THREADED_CELLS * len(sheets):
        runner = Runner(1)
    results = runner.unless_small(20 * cells).map(standardize, tasks)
    constant = [
        f"In {where}: {mention(own.rows(1)[result.constant])}."
        for result, where, own in zip(results, names, labels, strict=True)
        if result.constant.size
    ]
    if constant:
        others = len(constant) - _NAMED_TABLES
        warn(
            "Some columns are constant or wholly missing in a table, so they contribute zero "
            f"there. {' '.join(constant[:_NAMED_TABLES])}"
            + (f" And in {others} more." if others > 0 else "")
        )
    return results


def _mass_scales(masses: Any, variables: Labels) -> Array:
    size = variables.shape[0]
    values = as_matrix(per_row(masses, variables, "masses", exact=True).tolist(), "masses").ravel()
    if len(values) != size or values.min() < 0.0 or not values.any():
        raise ValueError(
            f"masses must be {size} numbers, one for each variable: none negative, not all zero."
        )
    values = values / values.max()
    return np.sqrt(size * values / values.sum())


def refuse_too_many(count: int, most: int) -> None:
    if count > most:
        raise ValueError(
            f"n_components is {count}, but the compromise of these tables and variables has at "
            f"most {most} axes. Lower it."
        )


@migration("Study", 1)
def _without_masks(fields: Fields) -> Fields:
    return fields | {"missing": (None,) * len(fields["tables"])}


@dataclass(frozen=True, eq=False)
class Study(Record):
    """Preprocessed tables. They share their variables if ``dual``, and their rows otherwise."""

    tables: tuple[Array, ...]
    dual: bool
    scale: bool
    normalize: bool
    mass_scales: Array | None
    names: Labels  # Of the tables.
    shared: Labels
    own: tuple[Labels, ...]  # What each table does not share.
    n_missing: tuple[int, ...]
    kept_rows: tuple[Array | None, ...]  # Of those that were given; None for all.
    missing: tuple[Array | None, ...]  # Which cells were imputed; None for none, or if unknown.

    def __post_init__(self) -> None:
        freeze(*self.tables)

    @classmethod
    def read(
        cls, tables: Any, dual: bool, scale: Any, normalize: Any, masses: Any, runner: Runner
    ) -> "Study":
        scale, normalize = checks.flag(scale, "scale"), checks.flag(normalize, "normalize")
        given = tables if isinstance(tables, Tables) else read_tables(tables)
        given = given.with_shared_columns() if dual else given.with_shared_rows()
        shared_axis, own_axis = ((1, "variable"), (0, "individual"))[:: 1 if dual else -1]
        shared = axis_labels(given.sheets[0], *shared_axis)
        _refuse_unobserved((given if dual else given.flipped()).sheets, shared, shared_axis[1])
        kept = [_observed_rows(sheet) if dual else None for sheet in given.sheets]
        sheets = list(map(_only, kept, given.sheets))
        done = _standardize(sheets, scale, list(map(given.where, range(len(sheets)))), runner)
        mass_scales = None if masses is None else _mass_scales(masses, shared)
        for k, table in enumerate(done if mass_scales is not None else ()):
            if not np.multiply(table.values, mass_scales, out=table.values).any():  # type: ignore[arg-type]
                raise ValueError(
                    f"masses leave only constant columns in {given.where(k)}. Raise others."
                )
        return cls(
            tuple(table.values for table in done), dual, scale, normalize, mass_scales,
            given.labels, shared, tuple(axis_labels(sheet, *own_axis) for sheet in sheets),
            tuple(0 if table.missing is None else int(table.missing.sum()) for table in done),
            tuple(kept), tuple(table.missing for table in done),
        )  # fmt: skip

    def with_tables(self, tables: Any) -> "Study":
        """The same analysis of other tables with these variables."""
        given = read_tables(tables, self.shared.given(0))
        given = given._replace(
            sheets=[s.lined_up(self.shared, given.where(k)) for k, s in enumerate(given.sheets)]
        )
        masses = None if self.mass_scales is None else np.square(self.mass_scales)
        return self.read(given, self.dual, self.scale, self.normalize, masses, Runner())

    def block(self, table: Array) -> Array:
        """A table with what is shared in its columns."""
        return table if self.dual else table.T

    def compromise(self, runner: Runner) -> Compromise:
        blocks = [self.block(table) for table in self.tables]
        return weigh(blocks, [len(table) for table in self.tables], self.normalize, runner)

    def read_count(self, n_components: Any) -> int:
        """The number of axes, if tables of these sizes can have so many."""
        count = checks.whole(n_components, "n_components")
        rows = sum(len(self.block(table)) - self.dual for table in self.tables)
        refuse_too_many(count, min(rows, self.shared.shape[0] - (not self.dual)))
        return count

    def position(self, table: Any) -> int:
        """Of a table that is given by its label or, failing that, by position."""
        keys = [match_key(label) for label in self.names.rows(0)]
        if match_key(table) in keys:
            return keys.index(match_key(table))
        if isinstance(table, int | np.integer) and -len(keys) <= table < len(keys):
            return int(table) % len(keys)
        raise ValueError(
            f"There is no table {table!r}. The tables are {mention(self.names.rows(0), 20)}."
        )

    def prepare(self, table: Any) -> tuple[Array, Labels]:
        """Preprocess a new table by its own means and spreads, and label its own side."""
        sheet = read_sheet(table, "new_table", self.shared.given(0) if self.dual else None)
        if self.dual:
            sheet = sheet.lined_up(self.shared, "new_table")
            sheet = _only(_observed_rows(sheet), sheet)
        else:
            sheet = sheet.flipped().lined_up(self.shared, "new_table").flipped()
        values = _standardize([sheet], self.scale, ["new_table"], Runner(1))[0].values
        own = axis_labels(sheet, 0 if self.dual else 1, self.own[0].name(0))
        return values if self.mass_scales is None else values * self.mass_scales, own
