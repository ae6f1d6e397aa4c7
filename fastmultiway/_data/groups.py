"""Splitting one frame into tables: by a grouping, or by the outer level of a MultiIndex."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .columns import parse_number, tidy
from .identifiers import naming_by_header
from .keys import as_levels, match_key, mention, natural_order, show
from .notices import is_from, optional
from .wide import is_default, unmerged


class Groups(NamedTuple):
    keys: list[Any]
    tables: list[Any]
    names: Sequence[Any] = ()  # Of the parts of each key.
    ordered: bool = False  # The keys are ordered categories.
    consecutive: bool = False  # The index only numbers the rows, from one table to the next.


def _parts(key: Any) -> tuple[Any, ...]:
    return key if isinstance(key, tuple) else (key,)


def table_names(keys: Sequence[Any], where: str) -> list[Any]:
    """pandas and Polars both key a group by a tuple, even of one column."""
    names = tidy((k[0] if isinstance(k, tuple) and len(k) == 1 else k for k in keys), where)
    return [None if set(_parts(match_key(name))) == {None} else name for name in names]


def _spellings(key: Any) -> set[str]:
    return {_spelling(part) for part in _parts(key)}


def _spelling(label: Any) -> str:
    """2020, 2020.0 and "2020" are one key."""
    return show(match_key(label)).removesuffix(".0")


def _repeats_key(cells: Any, key: Any) -> bool:
    found = {_spelling(cell) for cell in cells.unique()} - {"None"}
    return len(found) <= 1 and found <= _spellings(key)


def _starting_with_key(table: Any, key: Any) -> list[Any]:
    """The headers of the columns whose first cell is a part of the key."""
    is_pandas = is_from(table, "pandas", "DataFrame")
    cells = table.iloc[0].to_numpy() if is_pandas else as_levels(table.row(0))
    spellings = _spellings(key)
    numbers = {parse_number(spelling) for spelling in spellings}
    return [
        table.columns[at]
        for at, cell in enumerate(cells.tolist())
        if (cell in numbers if type(cell) in (int, float) else _spelling(cell) in spellings)
    ]


def _dropped(table: Any, headers: list[Any]) -> Any:
    present = [header for header in headers if header in table.columns]
    if not present:
        return table
    is_pandas = is_from(table, "pandas", "DataFrame")
    return table.drop(columns=present) if is_pandas else table.drop(present)


def without_keys(groups: Groups) -> Groups:
    """Drop any column that only repeats each table's key, as a split by hand leaves it."""
    pairs = list(zip(groups.keys, groups.tables, strict=True))
    if not all(
        is_from(t, "pandas", "DataFrame") or is_from(t, "polars", "DataFrame") for _, t in pairs
    ):
        return groups
    named = [(key, table) for key, table in pairs if key is not None and len(table)]
    if not named:
        return groups
    key, table = named[0]
    headers = [
        header
        for header in _starting_with_key(table, key)
        if all(header in t.columns and t[header].shape == (len(t),) for _, t in named)
        and all(_repeats_key(t[header], k) for k, t in named)
    ]
    if not headers:
        return groups
    names = groups.names or (headers if len(headers) == len(_parts(key)) == 1 else ())
    return groups._replace(tables=[_dropped(t, headers) for t in groups.tables], names=names)


def _without_levels(keys: Sequence[Any], frames: list[Any]) -> list[Any]:
    """Drop the levels of the index that only repeat each table's key."""
    count, pairs = frames[0].index.nlevels, list(zip(keys, frames, strict=True))
    levels = [
        level
        for level in range(count)
        if all(_repeats_key(frame.index.get_level_values(level), key) for key, frame in pairs)
    ]
    if not levels:
        return frames
    return [f.reset_index(level=levels if len(levels) < count else None, drop=True) for f in frames]


def _refuse_left_out(grouped: Any, frames: list[Any]) -> None:
    whole = grouped.obj
    if sum(map(len, frames)) < len(whole):
        timed = not hasattr(grouped, "ngroup")  # A resampler leaves out rows with no time.
        keyless = whole.index.isna() if timed else grouped.ngroup().isna().to_numpy()
        left_out = whole[keyless].dropna(how="all")
        if len(left_out) or not keyless.any():
            raise ValueError(
                f"Rows {mention(left_out.index)} have no group. Give them one, or drop them."
            )


def _pandas_groups(grouped: Any) -> Groups:
    pandas = optional("pandas")
    if grouped.obj.ndim != 2:
        raise TypeError("tables groups a single column. Group a data frame.")
    pairs = [(key, frame) for key, frame in grouped if len(frame)]
    keys, frames = [key for key, _ in pairs], [frame for _, frame in pairs]
    _refuse_left_out(grouped, frames)
    if not frames:
        return Groups([], [])
    # `exclusions` has the columns that are keys, and not those that a key was computed from.
    columns = [header for header in grouped.obj.columns if header in grouped.exclusions]
    frames = _without_levels(keys, [_dropped(frame, columns) for frame in frames])
    merged: dict[Any, list[Any]] = {}
    for name, frame in zip(table_names(keys, "The grouping"), frames, strict=True):
        merged.setdefault(name, []).append(frame)
    sizes = grouped.size()
    index = sizes.index if sizes.ndim == 1 else sizes.set_index(list(sizes)[:-1]).index
    consecutive = is_default(grouped.obj.index) and all(
        frame.index[-1] - frame.index[0] == len(frame) - 1 for frame in frames
    )
    tables = [pandas.concat(parts) if parts[1:] else parts[0] for parts in merged.values()]
    groups = Groups(list(merged), tables, index.names, False, consecutive)
    if not getattr(index, "ordered", False):
        return in_natural_order(groups)
    ranks = [index.categories.get_loc(key) if key in index.categories else -1 for key in merged]
    return _reordered(groups, np.argsort(ranks, kind="stable"))._replace(ordered=True)


def _reordered(groups: Groups, order: Any) -> Groups:
    return groups._replace(
        keys=[groups.keys[k] for k in order], tables=[groups.tables[k] for k in order]
    )


def in_natural_order(groups: Groups) -> Groups:
    named = [at for at, key in enumerate(groups.keys) if key is not None]
    order = natural_order(as_levels([groups.keys[at] for at in named]))
    unnamed = [at for at, key in enumerate(groups.keys) if key is None]
    return groups if order is None else _reordered(groups, [*(named[k] for k in order), *unnamed])


def _polars_groups(grouped: Any) -> Groups:
    # Without this, Polars gives its groups in a different order on each run.
    pairs = list(grouped.df.group_by(*grouped.by, maintain_order=True, **grouped.named_by))
    keys = table_names([key for key, _ in pairs], "The grouping")
    groups = without_keys(Groups(keys, [frame for _, frame in pairs]))
    kind = grouped.df.schema.get(groups.names[0]) if groups.names else None
    if not is_from(kind, "polars", "Enum"):
        return in_natural_order(groups)
    ranks = {key: at for at, key in enumerate(kind.categories)}  # type: ignore[union-attr]
    order = np.argsort([ranks.get(key, -1) for key in keys])
    return _reordered(groups, order)._replace(ordered=True)


def _by_header(frame: Any) -> Groups:
    """A table for each entry in the first row of a header. Each gets the columns of labels."""
    frame = frame.set_axis(unmerged(frame.columns), axis=1)
    labels = list(frame.columns)
    shared = [
        at
        for at, label in enumerate(labels)
        if label[0] == ""
        or (
            label[-1] == ""
            and (naming_by_header(label) is not None or frame.dtypes.iloc[at].kind not in "fiub")
        )
    ]
    outer = table_names([label[0] for label in labels], "The header")
    members: dict[Any, list[int]] = {}
    for at, key in enumerate(outer):
        if at not in shared:
            members.setdefault(key, []).append(at)
    inner = frame.columns.droplevel(0)
    headers = [
        label[0] if at in shared and label[-1] == "" and inner.nlevels == 1 else inner[at]
        for at, label in enumerate(labels)
    ]
    tables = []
    for own in members.values():
        columns = [*shared, *own]
        header = optional("pandas").Index([headers[at] for at in columns]).set_names(inner.names)
        tables.append(frame.iloc[:, columns].set_axis(header if shared else inner[own], axis=1))
    return Groups(list(members), tables, frame.columns.names[:1])


def split(tables: Any) -> Groups | None:
    """The tables of a grouping, or of a frame with a MultiIndex. None for anything else."""
    if is_from(tables, "polars.dataframe.group_by", "GroupBy"):
        return _polars_groups(tables)
    if is_from(tables, "pandas", "DataFrame"):
        if tables.columns.nlevels > 1:
            return _by_header(tables)
        if tables.index.nlevels == 1:
            return None
        tables = tables.groupby(level=0, sort=False, observed=True)
    return without_keys(_pandas_groups(tables)) if hasattr(type(tables), "ngroups") else None
