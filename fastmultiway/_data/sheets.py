"""Reading one table of any kind: its numbers, and the labels of its rows and columns."""

import functools
from typing import Any

import numpy as np

from .arrays import as_floats, read_array
from .checks import Array
from .columns import is_frame, tidy
from .keys import mention, repeats
from .labels import Labels
from .notices import is_from
from .wide import Sheet, axis_labels, read_frame

__all__ = ["Sheet", "axis_labels", "read_sheet", "sheet_of"]


def _check_headers(headers: tuple[Any, ...], where: str) -> None:
    if again := repeats(tidy(headers, f"The header of {where}")):
        raise ValueError(
            f"In {where}, columns are repeated: {mention(again)}. Rename or drop them."
        )


@functools.lru_cache(maxsize=2)
def _are_sound(headers: tuple[Any, ...]) -> bool:
    """Tables mostly repeat their headers."""
    try:
        _check_headers(headers, "")
    except ValueError:
        return False
    return True


def sheet_of(values: Array, labels: Labels) -> Sheet:
    """A matrix, with the first two modes of these labels."""
    names = (labels.name(0), labels.name(1)) if labels.names else (None, None)
    rows, columns = (tuple(c.on(0) for c in labels.coordinates if c.modes == (m,)) for m in (0, 1))
    return Sheet(values, labels.given(0), labels.given(1), names, (rows, columns))


def read_sheet(table: Any, where: str, variables: Array | None = None) -> Sheet:
    """Columns among a fit's ``variables`` are measurements, even if they look like IDs."""
    if type(table) is np.ndarray:
        sheet = Sheet(as_floats(table, where), None, None)
    elif is_frame(table):
        sheet = read_frame(table, where, variables)
        if not _are_sound(headers := tuple(np.asarray(sheet.columns).tolist())):
            _check_headers(headers, where)
    elif is_from(table, "xarray", "DataArray") and table.ndim == 2:
        sheet = sheet_of(*read_array(table, where))
    else:
        sheet = Sheet(as_floats(table, where), None, None)
    if sheet.values.ndim != 2 or not sheet.values.size:
        raise ValueError(
            f"Expected a matrix with rows and columns for {where}, not shape {sheet.values.shape}."
        )
    return sheet
