"""Reading the user's arrays into cells that kernels can take, once per call."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from .._kernels.products import total_squares, total_squares_in_parallel
from .checks import MAX_CELLS, MAX_MODES, Array, within_limit
from .columns import as_pandas_frame, is_frame, read_index
from .keys import as_levels, counts_from_zero, positions, same_labels, trimmed
from .labels import Coordinate, Labels, distinct_names
from .notices import is_from
from .wide import axis_labels, is_default, read_frame

_SMALLEST_TOTAL, _LARGEST_TOTAL = 1e-250, 1e250
_TOO_LARGE = "Analyse a part of it, or give tucker or cp a contiguous array of float32 or float64."
_FRAME_MODES = ("row", "column")  # Our names for the axes that a frame leaves unnamed.


def count_cells(x: Any) -> int:
    """Without forming the array. Nested lists are taken to be as deep as their first entry."""
    if not isinstance(x, list | tuple):
        return math.prod(map(int, getattr(x, "shape", ())))
    if x and hasattr(x[0], "shape") and x[0].shape:
        return sum(map(count_cells, x))
    return len(x) and len(x) * count_cells(x[0])


def _needs_no_copy(x: Any) -> bool:
    """Whether kernels can read these cells where they lie, as in a memory map."""
    if type(x) not in (np.ndarray, np.memmap) or x.dtype not in (np.float64, np.float32):
        return False
    return bool(x.flags.aligned and (x.flags.c_contiguous or x.flags.f_contiguous))


def as_floats(x: Any, name: str, any_size: bool = False) -> Array:
    """Native float64 or float32 cells, with NaN where they are masked. Copies only if it must.

    ``any_size`` lifts the limit on cells for those that need no copy.
    """
    if any_size and _needs_no_copy(x):
        return np.asarray(x)
    if type(x) is not np.ndarray:
        if is_from(x, "scipy.sparse", "sparray") or is_from(x, "scipy.sparse", "spmatrix"):
            raise TypeError(f"{name} is a sparse matrix. Pass {name}.toarray().")
        if is_from(x, "pyttb", "sptensor"):
            raise TypeError(f"{name} is a sparse tensor. Pass {name}.full().")
        if isinstance(x, Mapping) or hasattr(type(x), "ngroups"):
            raise TypeError(f"{name} is a set of tables. Stack them with from_tables({name}).")
        within_limit([count_cells(x)], name, _TOO_LARGE)
        if type(x).__module__.partition(".")[0] == "pyttb":
            x = x.data if is_from(x, "pyttb", "tensor") else x.double()
        if is_from(x, "pandas", "Series"):
            plain = isinstance(x.dtype, np.dtype) and not x.dtype.hasobject
            x = x.to_numpy() if plain else x.to_numpy(object, na_value=np.nan)
        elif _is_labelled(x) and not is_from(x, "xarray", "DataArray"):
            return read_labelled(x, name, measured=False)[0]
        nested_masks = isinstance(x, list | tuple) and any(map(np.ma.isMaskedArray, x))
        try:
            x = np.ma.asarray(x) if nested_masks else np.asanyarray(x)
        except ValueError:
            raise ValueError(
                f"{name} is ragged: its rows differ in length. Pad with NaN."
            ) from None
    if x.size > MAX_CELLS:
        within_limit(x.shape, name, _TOO_LARGE)
    if x.dtype.kind == "c":
        raise TypeError(f"{name} is complex. Pass its real part or its modulus.")
    if x.dtype.kind not in "fiubO":
        raise TypeError(f"{name} must hold real numbers, not values of type {x.dtype}.")
    if x.dtype != np.float64 and x.dtype != np.float32:
        try:
            with np.errstate(over="ignore"):
                x = x.astype(np.float64)
        except (TypeError, ValueError, OverflowError) as error:
            raise TypeError(f"{name} must be an array of real numbers: {error}") from None
    if type(x) is not np.ndarray:
        x = np.asarray(np.ma.filled(x, np.nan))
    flags = x.flags
    return (
        x
        if flags.aligned and (flags.c_contiguous or flags.f_contiguous)
        else np.array(x, order="C")
    )


def as_matrix(x: Any, name: str) -> Array:
    """A finite float64 matrix in C order. A vector becomes one column."""
    values = as_floats(x, name)
    if values.ndim not in (1, 2):
        raise ValueError(f"{name} must be a matrix, but it has shape {values.shape}.")
    if not math.isfinite(sum_of_squares(values)) and not np.isfinite(values).all():
        raise ValueError(f"{name} holds NaN or infinite values. Pass finite numbers.")
    return np.ascontiguousarray(values[:, None] if values.ndim == 1 else values, np.float64)


def _note(name: str, modes: tuple[int, ...], cells: Any) -> Coordinate:
    if is_from(cells, "pandas", "CategoricalIndex"):
        values, categories = as_levels(cells.tolist()), as_levels(cells.categories)
        return Coordinate(name, modes, values, "note", categories, bool(cells.ordered))
    return Coordinate(name, modes, np.array(cells).ravel())


def _array_labels(x: Any) -> Labels:
    """Of a DataArray."""
    levels: list[Array | None] = [None] * x.ndim
    coordinates: list[Coordinate] = []
    for name, variable in x.coords.variables.items():
        # NumPy has no type for zones or categories, so those are read through pandas.
        kind = variable.dtype
        plain = isinstance(kind, np.dtype) and not kind.hasobject
        if variable.dims == (name,):
            rows, more = (variable.values, ()) if plain else read_index(variable.to_index())
            rows = np.strings.strip(rows) if rows.dtype.kind == "U" else rows
            for mode in (mode for mode, dim in enumerate(x.dims) if dim == name):
                levels[mode] = np.array(rows)
                coordinates += [coordinate.on(mode) for coordinate in more]
        elif not any(c.role == "level" and c.name == name for c in coordinates):
            modes = tuple(map(x.dims.index, variable.dims))
            cells = variable.values if plain or variable.ndim != 1 else variable.to_index()
            coordinates.append(_note(str(name), modes, cells))
    parts = {c.name for c in coordinates if c.role == "level"}
    kept = tuple(c for c in coordinates if c.role != "note" or c.name not in parts)
    return Labels(x.shape, distinct_names(x.dims), tuple(levels), kept)


def _is_labelled(x: Any) -> bool:
    if isinstance(x, list | tuple):
        nested = bool(x) and (isinstance(x[0], list | tuple) or getattr(x[0], "shape", ()) != ())
        return nested and any(map(_is_labelled, x))
    return is_frame(x) or is_from(x, "xarray", "DataArray") or is_from(x, "pandas", "Series")


def _stacked(x: Sequence[Any], name: str, **how: Any) -> tuple[Array, Labels]:
    """Labelled parts, matched to the first of them, along a new first mode."""
    within_limit([count_cells(x)], name, _TOO_LARGE)
    parts = [read_labelled(part, f"{name}[{at}]", **how) for at, part in enumerate(x)]
    like = next(labels for _, labels in parts if labels.names)
    try:
        cells = [conform(*part, like, f"{name}[{at}]")[0] for at, part in enumerate(parts)]
    except ValueError as error:
        raise ValueError(
            f"The parts of {name} do not match. {error} Or stack them with from_tables, whose "
            'join="outer" leaves gaps.'
        ) from None
    modes = [Labels((len(x),), ("table",)), *map(like.only, range(len(like.shape)))]
    return np.stack(cells), Labels.joined(modes)


def read_labelled(
    x: Any,
    name: str,
    variables: Iterable[Any] | None = None,
    measured: bool = True,
    any_size: bool = False,
) -> tuple[Array, Labels]:
    """The cells and labels of anything that holds numbers. See `read_frame` for the options."""
    if type(x) is np.ndarray or not _is_labelled(x):
        values = as_floats(x, name, any_size)
        return values, Labels(values.shape)
    if isinstance(x, list | tuple):
        return _stacked(x, name, variables=variables, measured=measured)
    if is_frame(x):
        sheet = read_frame(x, name, variables, measured).with_numbers()
        if is_from(x, "polars", "DataFrame") and x.columns == [
            f"column_{k}" for k in range(x.width)
        ]:
            sheet = sheet._replace(columns=None)  # Polars made these up.
        modes = [axis_labels(sheet, axis, title) for axis, title in enumerate(_FRAME_MODES)]
        return as_floats(sheet.values, name), Labels.joined(modes)
    if is_from(x, "xarray", "DataArray"):
        if not (any_size and _needs_no_copy(x.variable._data)):
            within_limit(x.shape, name, _TOO_LARGE)  # Before a lazy array is loaded.
        return as_floats(x.values, name, any_size), _array_labels(x)
    rows, more = read_index(x.index)
    values = as_floats(x, name)
    title = _FRAME_MODES[0] if x.index.name is None else x.index.name
    own = () if x.name is None else (Coordinate("", (), as_levels([trimmed(x.name)])),)
    return values, Labels(values.shape, distinct_names([title]), (rows,), more + own)


def labels_of(x: Any) -> Labels | None:
    return read_labelled(x, "x", measured=False)[1] if _is_labelled(x) else None


def _check_modes(values: Array, name: str, min_modes: int) -> None:
    if not min_modes <= values.ndim <= MAX_MODES:
        raise ValueError(
            f"{name} must have from {min_modes} to {MAX_MODES} modes, but it has shape "
            f"{values.shape}. Reshape it, or use from_long for a table with one row for each cell."
        )
    if values.size == 0:
        raise ValueError(f"{name} is empty: it has shape {values.shape}. Every mode needs a row.")


def read_array(
    x: Any, name: str = "x", min_modes: int = 2, any_size: bool = False
) -> tuple[Array, Labels]:
    """Contiguous cells, in C or Fortran order, and their labels. Never write to the cells.

    A caller that reads them in place passes ``any_size``.
    """
    values, labels = read_labelled(x, name, any_size=any_size)
    _check_modes(values, name, min_modes)
    return values, labels


def modes_of_axes(labels: Labels, like: Labels, modes: Sequence[int]) -> dict[int, int]:
    """The mode of ``like`` that each axis is, for those whose name or labels tell."""
    found = {}
    for axis, title in enumerate(labels.names or ()):
        if like.names and title in like.names and title not in _FRAME_MODES:
            found[axis] = like.names.index(title)
    for axis in range(len(labels.shape)):
        rows = labels.given(axis)
        if axis not in found and rows is not None and not counts_from_zero(rows):
            fitting = [
                m for m in modes if m not in found.values() and same_labels(like.given(m), rows)
            ]
            rivals = [a for a in range(len(labels.shape)) if a not in found and a != axis]
            if len(fitting) == 1 and not any(same_labels(labels.given(a), rows) for a in rivals):
                found[axis] = fitting[0]
    return found


def _axes_in_order(labels: Labels, like: Labels, free: int | None, name: str) -> list[int]:
    """The axis for each mode of ``like``: by name, then by labels, and then by position."""
    count = len(labels.shape)
    modes = [m for m in range(len(like.shape)) if m != free or count == len(like.shape)]
    found = modes_of_axes(labels, like, [m for m in modes if m != free])
    axes = [axis for axis in range(count) if axis not in found]
    left = [mode for mode in modes if mode not in found.values()]
    doubtful = (
        len(left) > 1
        and like.names
        and any(
            m != free
            and not same_labels(like.given(m), labels.given(a))
            and not {like.name(m), labels.name(a)} & {*_FRAME_MODES}
            for a, m in zip(axes, left, strict=False)
        )
    )
    if doubtful or len(axes) != len(left):
        raise ValueError(
            f"{name} has modes {labels.names}, but the fit has {like.names}. Rename them."
        )
    axis_of = {mode: axis for axis, mode in [*found.items(), *zip(axes, left, strict=True)]}
    return [axis_of[mode] for mode in modes]


def _with_single_row(labels: Labels, like: Labels, free: int) -> Labels:
    """A lone row is labelled by its scalar coordinate, or by the name of its Series."""
    scalars = [c for c in labels.coordinates if not c.modes]
    rows = next((c.values for c in scalars if c.name in ("", like.name(free))), None)
    notes = tuple(c.on(0) for c in scalars if c.name in like.notes(free))
    parts = list(map(labels.only, range(len(labels.shape))))
    parts.insert(free, Labels((1,), (like.name(free),), (rows,), notes))
    return Labels.joined(parts)


def conform(
    values: Array, labels: Labels, like: Labels, name: str, free: int | None = None
) -> tuple[Array, Labels]:
    """`read_like`, for cells that have been read."""
    count = len(like.shape)
    single = free is not None and values.ndim == count - 1
    if labels.names and (single or values.ndim == count):
        order = _axes_in_order(labels, like, free, name)
        values, labels = values.transpose(order), labels.select(order)
    if free is not None and single:
        values, labels = np.expand_dims(values, free), _with_single_row(labels, like, free)
    for mode in range(count if values.ndim == count else 0):
        wanted, found = like.given(mode), labels.given(mode)
        if mode != free and wanted is not None and found is not None:
            rows = positions(wanted, found, f"In {name}, {like.phrase(mode)}")
            if rows is not None:
                values, labels = values.take(rows, mode), labels.take(mode, rows)
    expected = ["any" if mode == free else size for mode, size in enumerate(like.shape)]
    if values.ndim != count or any(
        size not in ("any", found) for size, found in zip(expected, values.shape, strict=True)
    ):
        sizes = ", ".join(map(str, expected))
        raise ValueError(f"{name} has shape {values.shape}, but it needs ({sizes}).")
    return values, Labels(values.shape, like.names, labels.levels, labels.coordinates)


def read_beside(x: Any, like: Labels, name: str, measured: bool = True) -> tuple[Array, Labels]:
    """`read_labelled`, where a fit's variables are never IDs and a mode's name always is."""
    if not is_frame(x) and not isinstance(x, list | tuple):
        return read_labelled(x, name)
    known = {label for rows in like.levels or () if rows is not None for label in rows.tolist()}
    if is_frame(x) and hasattr(x, "shape"):
        keys = [key for key in like.names or () if key in x.columns and key not in known]
        if len(keys) == 1:
            x = as_pandas_frame(x, name).set_index(keys[0])
    return read_labelled(x, name, known, measured)


def read_like(x: Any, like: Labels, name: str, free: int | None = None) -> tuple[Array, Labels]:
    """Read an array that must match a fit's modes, by label where both have them.

    The mode ``free`` may hold any rows, and a single one may come without that mode.
    """
    values, labels = read_beside(x, like, name)
    _check_modes(values, name, 1)
    if is_from(x, "pandas", "Series") and is_default(x.index):
        rows = like.levels or ()
        labels = labels if any(same_labels(labels.given(0), r) for r in rows) else Labels(x.shape)
    values, labels = conform(values, labels, like, name, free)
    values = np.ascontiguousarray(values, np.float64)
    if not math.isfinite(sum_of_squares(values)):
        refuse_infinite(values, labels, name)
    return values, labels


def sum_of_squares(values: Array, parallel: bool = False) -> float:
    """Of contiguous cells. It is finite only if they all are, so it doubles as that check."""
    reader = total_squares_in_parallel if parallel else total_squares
    return reader(values.ctypes.data, values.itemsize, values.size)


def refuse_infinite(values: Array, labels: Labels, name: str = "x") -> None:
    if (infinite := np.isinf(values)).any():
        cell = np.unravel_index(np.argmax(infinite), values.shape)
        raise ValueError(
            f"{name} has an infinite value at ({labels.place(cell)}). Replace it by a finite "
            "number, or by NaN to mark it as missing."
        )


def is_squarable(total: float) -> bool:
    """Whether a sum of squares is positive, and well within the range of float64."""
    return _SMALLEST_TOTAL < total < _LARGEST_TOTAL


def check_total(total: float, values: Array, name: str = "x") -> float:
    """Refuse finite cells that are all zero, or whose squares leave the range of float64."""
    if is_squarable(total):
        return total
    if not values.any():
        raise ValueError(f"{name} is all zero, so there is nothing to fit. Check the data.")
    size = "large" if total > 1.0 else "small"
    raise ValueError(
        f"The values of {name} are too {size} to square safely. Rescale them to lie nearer 1."
    )


def complete_total(values: Array, labels: Labels, function: str) -> float:
    """The sum of squares, for a function that cannot take gaps."""
    total = sum_of_squares(values)
    if not math.isfinite(total):
        refuse_infinite(values, labels)
        if np.isnan(values).any():
            raise ValueError(
                f"{function} needs complete data, but x has missing cells (NaN). Fit them with "
                "tucker, and fill them from its reconstruct()."
            )
    return check_total(total, values)
