"""Reading the user's arrays into cells that kernels can take, once per call."""

import math
from typing import Any

import numpy as np

from .._kernels.products import total_squares, total_squares_in_parallel
from .checks import MAX_CELLS, MAX_MODES, Array, within_limit
from .labels import Labels, as_levels, positions
from .notices import is_from

_SMALLEST_TOTAL, _LARGEST_TOTAL = 1e-250, 1e250


def labels_of(x: Any) -> Labels | None:
    if is_from(x, "xarray", "DataArray"):
        variables = x.coords.variables
        levels = tuple(as_levels(variables[d].values) if d in variables else None for d in x.dims)
        return Labels(x.shape, tuple(map(str, x.dims)), levels)
    if is_from(x, "pandas", "DataFrame"):
        names = str(x.index.name or "row"), str(x.columns.name or "column")
        return Labels(x.shape, names, (as_levels(x.index), as_levels(x.columns)))
    return None


def as_floats(x: Any, name: str) -> Array:
    """Native float64 or float32 cells, with NaN where they are masked. Copies only if it must."""
    if type(x) is not np.ndarray:
        if is_from(x, "scipy.sparse", "sparray") or is_from(x, "scipy.sparse", "spmatrix"):
            raise TypeError(f"{name} is a sparse matrix. Pass {name}.toarray().")
        if is_from(x, "pandas", "DataFrame") and any(
            t.kind == "O" or not isinstance(t, np.dtype) for t in x.dtypes
        ):
            x = x.to_numpy(object, na_value=np.nan)
        nested_masks = isinstance(x, list | tuple) and any(map(np.ma.isMaskedArray, x))
        try:
            x = np.ma.asarray(x) if nested_masks else np.asanyarray(x)
        except ValueError:
            raise ValueError(
                f"{name} is ragged: its rows differ in length. Pad with NaN."
            ) from None
    if x.size > MAX_CELLS:
        within_limit(x.shape, name, "Analyse a part of it.")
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


def read_array(x: Any, name: str = "x", min_modes: int = 2) -> tuple[Array, Labels]:
    """Contiguous cells, in C or Fortran order, and their labels. Never write to the cells."""
    labels = None if type(x) is np.ndarray else labels_of(x)
    values = as_floats(x, name)
    if not min_modes <= values.ndim <= MAX_MODES:
        raise ValueError(
            f"{name} must have from {min_modes} to {MAX_MODES} modes, but it has shape "
            f"{values.shape}. Reshape it."
        )
    if values.size == 0:
        raise ValueError(f"{name} is empty: it has shape {values.shape}. Every mode needs a row.")
    return values, labels or Labels(values.shape)


def read_like(x: Any, like: Labels, name: str, free: int | None = None) -> tuple[Array, Labels]:
    """Read an array that must match a fit's modes, by label where both have them.

    The mode ``free`` may hold any rows, and a single one may come without that mode.
    """
    values, labels = read_array(x, name, min_modes=1)
    names, levels = labels.names, list(labels.levels or [None] * values.ndim)
    if free is not None and values.ndim == len(like.shape) - 1:
        values = np.expand_dims(values, free)
        levels.insert(free, None)
        names = names and (*names[:free], like.name(free), *names[free:])
    if names and like.names and not is_from(x, "pandas", "DataFrame"):
        if sorted(names) != sorted(like.names):
            raise ValueError(
                f"{name} has modes {names}, but the fit has {like.names}. Rename them."
            )
        order = [names.index(mode) for mode in like.names]
        values, levels = values.transpose(order), [levels[axis] for axis in order]
    if values.ndim == len(like.shape):
        for mode, found in enumerate(levels):
            wanted = like.given(mode)
            if mode != free and wanted is not None and found is not None:
                rows = positions(wanted, found, f"In {name}, {like.phrase(mode)}")
                values, levels[mode] = values if rows is None else values.take(rows, mode), wanted
    expected = ["any" if mode == free else size for mode, size in enumerate(like.shape)]
    if values.ndim != len(expected) or any(
        size not in ("any", found) for size, found in zip(expected, values.shape, strict=True)
    ):
        sizes = ", ".join(map(str, expected))
        raise ValueError(f"{name} has shape {values.shape}, but the fit needs ({sizes}).")
    labels = Labels(values.shape, like.names, tuple(levels))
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


def check_total(total: float, values: Array, name: str = "x") -> float:
    """Refuse finite cells that are all zero, or whose squares leave the range of float64."""
    if _SMALLEST_TOTAL < total < _LARGEST_TOTAL:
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
