"""Reading what is known of each row, as numbers or as categories."""

from typing import Any, NamedTuple

import numpy as np

from ._data.checks import Array
from ._data.columns import as_frame, read_labels
from ._data.labels import Labels, as_levels, mention, show
from ._data.matching import per_row, per_row_frame
from ._data.notices import optional


class Covariate(NamedTuple):
    """Each row's number, or its position among ``levels``, with NaN where it is missing."""

    name: Any
    values: Array
    levels: Array | None = None
    ordered: bool = False
    dates: bool = False  # The numbers are days since 1970.

    @property
    def present(self) -> Array:
        return ~np.isnan(self.values)

    def take(self, rows: Array) -> "Covariate":
        return self._replace(values=self.values[rows])


def _categories(name: Any, column: Any, where: str) -> Covariate:
    """Levels keep their own order, and are otherwise sorted, whatever the order of the rows."""
    codes, levels, ordered = read_labels(as_frame(column.to_frame("cells"), where)["cells"], where)
    order = np.arange(len(levels)) if ordered else np.argsort(list(map(show, levels)))
    return Covariate(name, np.append(np.argsort(order), np.nan)[codes], levels[order], ordered)


def as_covariate(name: Any, column: Any, argument: str) -> Covariate:
    """Read a pandas Series by its type. Text, booleans and categoricals are categories."""
    pandas, where = optional("pandas"), f"In {argument}, {mention([name])}"
    kind = pandas.api.types.infer_dtype(column.dropna())
    if kind in ("datetime64", "datetime", "date"):
        since = pandas.to_datetime(column, utc=True) - pandas.Timestamp(0, tz="UTC")
        return as_covariate(name, since, argument)._replace(dates=True)
    if kind in ("timedelta64", "timedelta"):
        column = pandas.to_timedelta(column) / pandas.Timedelta(days=1)
    elif kind not in ("integer", "floating", "mixed-integer-float", "decimal"):
        return _categories(name, column, where)
    values = column.to_numpy(object, na_value=np.nan).astype(float)
    if np.isinf(values).any():
        raise ValueError(f"{where} has an infinite value. Make it finite, or NaN if it is missing.")
    return Covariate(name, values)


def read_covariates(given: Any, rows: Labels, argument: str) -> list[Covariate]:
    frame = per_row_frame(given, rows, argument)
    if not frame.shape[1]:
        raise ValueError(f"{argument} has no columns. Give it at least one.")
    return [as_covariate(name, column, argument) for name, column in frame.items()]


def read_covariate(given: Any, rows: Labels, argument: str) -> Covariate:
    found = read_covariates(given, rows, argument)
    if len(found) > 1:
        raise ValueError(f"{argument} takes one column, not {mention(c.name for c in found)}.")
    return found[0]


def read_groups(given: Any, rows: Labels, needed: Array) -> Array:
    """A number for each row's group. The rows that are ``needed`` must have one."""
    column = optional("pandas").Series(as_levels(per_row(given, rows, "groups")), dtype=object)
    groups = _categories("groups", column, "groups")
    if (blank := needed & ~groups.present).any():
        raise ValueError(
            f"groups is missing for {mention(rows.rows(0)[blank])}. Give each a group."
        )
    return groups.values
