"""Arguments that describe the data's rows or cells, lined up with them by label."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .arrays import as_matrix, conform, modes_of_axes, read_beside, read_labelled
from .checks import Array, is_sequence
from .columns import as_pandas, as_pandas_frame, is_frame, read_index
from .identifiers import Naming, naming_by_header
from .keys import (
    are_unrelated,
    as_levels,
    counts_from_zero,
    identical,
    match_key,
    mention,
    positions,
    same_labels,
)
from .labels import Labels
from .notices import is_from, optional
from .wide import is_default

_BY_POSITION = " To match by position instead, pass a NumPy array."


def order_by_label(wanted: Array | None, found: Array | None, where: str) -> Array | None:
    """As `positions`, but pandas' default numbers are labels only where both sides use them."""
    if wanted is None or found is None:
        return None
    if counts_from_zero(found) and not same_labels(wanted, found):
        return None
    return positions(wanted, found, where, _BY_POSITION)


def _look_up(wanted: Array, found: Array, cells: Array, where: str) -> Array:
    """The row of ``cells`` for each wanted label. Others may be there, and repeats that agree."""
    places: dict[Any, int] = {}
    keys = list(map(match_key, wanted))
    needed = set(keys)
    for at, key in enumerate(map(match_key, found)):
        first = places.setdefault(key, at)
        again = first != at and key in needed
        if again and match_key(tuple(cells[first])) != match_key(tuple(cells[at])):
            raise ValueError(
                f"{where} has different values for the repeated label {mention([found[at]])}. "
                f"Keep one.{_BY_POSITION}"
            )
    if absent := [label for label, key in zip(wanted, keys, strict=True) if key not in places]:
        extra = [found[at] for key, at in places.items() if key not in needed]
        instead = f" and has unexpected {mention(extra)}" if extra else ""
        raise ValueError(
            f"{where} lacks {mention(absent)}{instead}. Give it the same labels.{_BY_POSITION}"
        )
    return np.array([places[key] for key in keys], np.intp)


def _rows_of(
    cells: Array, found: Array | None, rows: Labels, name: str, exact: bool = False
) -> Array:
    """The position in ``cells``, a matrix, of each of the rows."""
    wanted, size = rows.given(0), rows.shape[0]
    if wanted is not None and found is not None and not identical(wanted, found):
        if not exact and list(map(match_key, wanted)) != list(map(match_key, found)):
            return _look_up(wanted, found, cells, name)
        if (order := positions(wanted, found, name, _BY_POSITION)) is not None:
            return order
    if len(cells) != size:
        raise ValueError(
            f"{name} needs a value for each of the {size} rows of {rows.title(0)}, but has "
            f"{len(cells)}."
        )
    return np.arange(size)


def _index_labels(index: Any, rows: Labels) -> Array | None:
    """What a pandas index says of the rows, if anything."""
    if index.nlevels > 1 and rows.name(0) in index.names:
        index = index.get_level_values(rows.name(0))
    found = read_index(index)[0]
    made_up = is_default(index) and not same_labels(rows.given(0), found)
    return None if made_up or are_unrelated(rows.given(0), found) else found


def _coordinate(key: str, rows: Labels, name: str) -> Any:
    known = rows.along(0)
    if key not in known:
        others = f" It has {mention(known, 20)}." if known else ""
        raise ValueError(
            f"{name}={key!r} is not a coordinate along {rows.title(0)}.{others} Give one, or a "
            "value for each row."
        )
    return rows.column(0, key)


def _id_column(frame: Any, rows: Labels) -> Any:
    """The header of the column that says which row each value is for, or None."""
    if frame.shape[1] < 2:
        return None
    named = [header for header in frame if match_key(header) == match_key(rows.name(0))]
    like_ids = [header for header in frame if naming_by_header(header) is Naming.ID]
    if named or rows.given(0) is None:
        return next(iter(named + like_ids), None)
    wanted = set(map(match_key, rows.rows(0)))
    others = (h for h in frame if frame[h].dtype.kind not in "fiub" or naming_by_header(h))
    # Most, not all, so that one mistyped ID is reported rather than the column overlooked.
    holding = (
        header
        for header in [*like_ids, *others]
        if 2 * len(wanted & set(map(match_key, frame[header]))) > len(wanted)
    )
    return next(holding, next(iter(like_ids), None))


def _matched_frame(values: Any, rows: Labels, name: str, exact: bool = False) -> Any:
    if is_from(values, "xarray", "Dataset"):
        values = values.reset_coords(drop=True).to_dataframe()[list(values.data_vars)]
    frame = as_pandas_frame(values, name)
    found = _index_labels(frame.index, rows)
    unnamed_numbers = frame.index.name is None and frame.index.dtype.kind == "i"
    if unnamed_numbers and (header := _id_column(frame, rows)) is not None:
        # Rows that are only numbered have no IDs to compare with such a column.
        if header == rows.name(0) or not counts_from_zero(rows.rows(0)):
            found = as_levels(frame[header])
        frame = frame.drop(columns=[header])
    return frame.iloc[_rows_of(frame.to_numpy(object), found, rows, name, exact)]


def _as_series(values: Any) -> Any:
    """A DataArray or a Polars Series as a pandas one. Anything else stays as it is."""
    if is_from(values, "polars", "Series"):
        column = optional("narwhals").from_native(values, series_only=True)
        return optional("pandas").Series(as_pandas(column), name=values.name or None)
    if is_from(values, "xarray", "DataArray") and values.ndim == 1:
        series = values.to_series()
        return series if values.dims[0] in values.coords else series.reset_index(drop=True)
    return values


def per_row(values: Any, rows: Labels, name: str, *, exact: bool = False) -> Array:
    """One value for each row of a mode, matched by label where both sides have labels.

    ``values`` is a sequence, Series, DataArray, dict or frame, or the name of a coordinate.
    Unless ``exact``, it may cover other rows too.
    """
    if isinstance(values, str):
        return as_levels(_coordinate(values, rows, name))
    if is_frame(values):
        frame = _matched_frame(values, rows, name, exact)
        if frame.shape[1] != 1:
            raise ValueError(f"{name} needs one column of values, but has {mention(frame)}.")
        return as_levels(frame.iloc[:, 0])
    values, found = _as_series(values), None
    if isinstance(values, Mapping):
        rows = Labels(rows.shape, rows.names, (rows.rows(0),))
        values, found = list(values.values()), as_levels(list(values))
    elif is_from(values, "pandas", "Series"):
        found = _index_labels(values.index, rows)
    elif not is_sequence(values):
        raise ValueError(
            f"{name} needs a value for each of the {rows.shape[0]} rows of {rows.title(0)}, but "
            f"is {values!r}."
        )
    cells = as_levels(values)
    if cells.ndim != 1:
        raise ValueError(f"{name} must be one-dimensional, but it has shape {cells.shape}.")
    return cells[_rows_of(cells[:, None], found, rows, name, exact)]


def per_row_frame(values: Any, rows: Labels, name: str) -> Any:
    """Several values for each row of a mode, as a pandas frame that keeps their types.

    ``values`` is a frame, a matrix, a dict of columns, names of coordinates, or one column.
    """
    pandas, values = optional("pandas"), _as_series(values)
    known = rows.along(0)
    if isinstance(values, str):
        values = [values]
    texts = isinstance(values, list | tuple) and all(isinstance(v, str) for v in values)
    if texts and (len(values) != rows.shape[0] or known.keys() >= set(values)):
        columns = {key: _coordinate(key, rows, name) for key in values}
        return pandas.DataFrame(columns, index=rows.index(0))
    if is_from(values, "pandas", "Series"):
        values = values.to_frame(name if values.name is None else values.name)
    elif is_from(values, "xarray", "DataArray") and values.ndim == 2:
        values = (values.T if values.dims[1] == rows.name(0) else values).to_pandas()
    if is_frame(values) or is_from(values, "xarray", "Dataset"):
        return _matched_frame(values, rows, name).set_axis(rows.index(0))
    if isinstance(values, Mapping):
        if not all(is_sequence(v) or isinstance(v, Mapping) for v in values.values()):
            return pandas.DataFrame({name: per_row(values, rows, name).tolist()}, rows.index(0))
        parts = {k: per_row_frame(v, rows, f"{name}[{k!r}]").iloc[:, 0] for k, v in values.items()}
        return pandas.DataFrame({k: part.array for k, part in parts.items()}, rows.index(0))
    frame = pandas.DataFrame(values if np.ndim(values) > 1 else {name: values})
    _rows_of(frame.to_numpy(), None, rows, name)
    return frame.set_axis(rows.index(0))


def _broadcast_modes(own: Labels, labels: Labels, name: str) -> list[int]:
    """The mode that each axis runs along. Unlabelled axes are the last modes, as in NumPy."""
    count, axes = len(labels.shape), range(len(own.shape))
    found = modes_of_axes(own, labels, range(count))
    left = [mode for mode in range(count) if mode not in found.values()]
    unknown = [axis for axis in axes if axis not in found]
    if unknown and len(unknown) < len(left) and labels.names and own.names:
        numbered = all(own.name(a) in ("row", "column") for a in unknown) and all(
            counts_from_zero(own.rows(a)) for a in unknown
        )
        if found or not numbered:
            raise ValueError(
                f"{name} runs along {mention(map(own.name, unknown))}, whose name and labels do "
                f"not single out one of the modes {mention(labels.names)}. Name it after one."
                + _BY_POSITION
            )
    found |= dict(zip(unknown[::-1], left[::-1], strict=False))
    return [found[axis] for axis in axes]


def read_broadcast(given: Any, labels: Labels, name: str) -> Array:
    """A float64 array with an axis for each mode, of that mode's size or of size 1."""
    values, own = read_beside(given, labels, name, measured=False)
    count, shape = len(labels.shape), values.shape
    if values.ndim <= count:
        modes = _broadcast_modes(own, labels, name)
        for axis, mode in enumerate(modes):
            where = f"In {name}, {labels.phrase(mode)}"
            if (order := order_by_label(labels.given(mode), own.given(axis), where)) is not None:
                values = values.take(order, axis)
        absent = [mode for mode in range(count) if mode not in modes]
        values = np.expand_dims(values.transpose(np.argsort(modes)), absent)
    sizes = zip(values.shape, labels.shape, strict=False)
    if values.ndim > count or any(size not in (1, full) for size, full in sizes):
        raise ValueError(
            f"{name} has shape {shape}, which does not broadcast against the data's {labels.shape}."
        )
    return np.ascontiguousarray(values, np.float64)


def _own_labels(x: Any, like: Labels) -> Labels:
    """Of data that `read_like` has accepted, in the order that they were given in."""
    return read_beside(x, like, "x", measured=False)[1]


def laid_out_as(x: Any, cells: Array, like: Labels) -> Array:
    """Cells in a fit's order, put back in the order of the user's ``x``."""
    own = _own_labels(x, like)
    return conform(cells, like, own, "x")[0] if own.names else cells


def broadcast_like(given: Any, x: Any, like: Labels, name: str, free: int) -> Array:
    """An array that broadcasts against ``x``, put in the order that `read_like` gave to ``x``."""
    own = _own_labels(x, like)
    if not own.names:
        return read_broadcast(given, like, name)
    cells = np.broadcast_to(read_broadcast(given, own, name), own.shape)
    return np.ascontiguousarray(conform(cells, own, like, name, free)[0])


def in_order(given: Any, rows: Labels, name: str, axis: int = 0) -> tuple[Array, Labels]:
    """A matrix or vector whose ``axis`` follows a mode's rows, even if it came transposed."""
    values, own = read_beside(given, rows, name, measured=False)
    if not own.names or values.ndim not in (1, 2):
        return values, own
    axis = min(axis, values.ndim - 1)
    if values.ndim == 2 and list(modes_of_axes(own, rows, [0])) == [1 - axis]:
        values, own = values.T, own.select([1, 0])
    order = order_by_label(rows.given(0), own.given(axis), f"Compared with {rows.title(0)}, {name}")
    return (values, own) if order is None else (values.take(order, axis), own.take(axis, order))


def matrix_like(given: Any, rows: Labels, name: str, axis: int = 0) -> Array:
    """`in_order`, as a finite float64 matrix. The caller checks its shape."""
    return as_matrix(in_order(given, rows, name, axis)[0], name)


def _without_default_numbers(labels: Labels, other: Labels) -> Labels:
    """Rows numbered from zero are labels only if the other side has the same numbers."""
    modes = range(len(labels.shape))
    others = [other.given(m) for m in range(len(other.shape))]
    levels = (
        None
        if counts_from_zero(labels.rows(m))
        and not any(same_labels(labels.given(m), o) for o in others)
        else labels.given(m)
        for m in modes
    )
    return Labels(labels.shape, labels.names, tuple(levels))


def matched_pair(
    a: Any, b: Any, names: tuple[str, str] = ("a", "b"), *, numeric_ids: bool = True
) -> tuple[Array, Array]:
    """Two finite matrices, with the rows of the second in the order of the first's.

    Without ``numeric_ids``, every numeric column of ``a`` holds values, whatever its header.
    """
    known = None
    if is_frame(a) and not numeric_ids:
        known = as_pandas_frame(a, names[0]).select_dtypes("number").columns
    values, labels = read_labelled(a, names[0], known, measured=False)
    first = as_matrix(values, names[0])
    if labels.names is None:
        return first, as_matrix(b, names[1])
    other = read_labelled(b, names[1], measured=False)[1]
    rows = _without_default_numbers(labels.only(0), other.only(0) if other.shape else other)
    return first, matrix_like(b, rows, names[1])


def matched_cells(a: Any, b: Any, names: tuple[str, str]) -> tuple[Array, Array]:
    """Two arrays, with the cells of the second in the order of the first's if both have labels."""
    first, labels = read_labelled(a, names[0], measured=False)
    second, other = read_labelled(b, names[1], measured=False)
    if labels.names and other.names and first.ndim == second.ndim:
        like = _without_default_numbers(labels, other)
        other = _without_default_numbers(other, labels)
        second = conform(second, other, like, names[1])[0]
    return first, second
