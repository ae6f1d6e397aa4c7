"""Log ratios, for counts and compositions."""

from typing import Any

import numpy as np

from ._data import checks
from ._data.arrays import read_array, refuse_infinite
from ._data.checks import Array
from ._data.columns import as_frame, read_numbers
from ._data.labels import Labels, Mode, match_key
from ._data.notices import is_from, optional, warn
from ._data.sheets import axis_labels, read_sheet


def _log_ratios(counts: Array, labels: Labels, mode: Mode, pseudocount: float) -> Array:
    parts = labels.mode(mode)
    refuse_infinite(counts, labels, "counts")
    if (invalid := counts < 0.0 if pseudocount else counts <= 0.0).any():
        cell = np.unravel_index(np.argmax(invalid), counts.shape)
        advice = "Counts cannot be negative" if counts[cell] else "Give a pseudocount above 0"
        raise ValueError(f"counts has {counts[cell]:g} at ({labels.place(cell)}). {advice}.")
    observed = ~np.isnan(counts)
    sizes = observed.sum(parts, keepdims=True)
    totals = counts.sum(parts, where=observed, keepdims=True)[sizes > 0]
    if not totals.all():
        warn(
            f"{np.count_nonzero(totals == 0.0)} of {totals.size} samples have no counts at all, "
            "and get log ratios of zero. If they were not measured, make them NaN."
        )
    if totals.size and pseudocount * counts.shape[parts] > 1.0 and np.allclose(totals, 1.0, 1e-2):
        warn(
            f"These look like proportions, which a pseudocount of {pseudocount:g} swamps. Pass "
            "the counts, or a pseudocount below the smallest proportion that is not zero."
        )
    logs = np.add(counts, pseudocount, dtype=np.float64)
    np.log(logs, out=logs)
    logs -= logs.sum(parts, where=observed, keepdims=True) / np.maximum(sizes, 1)
    return logs


def _frame_ratios(native: Any, mode: Mode, pseudocount: float) -> Any:
    """Replace the measurements of a frame. A column that names the rows stays as it is."""
    sheet, frame = read_sheet(native, "counts"), as_frame(native, "counts")
    rows, columns = axis_labels(sheet, 0, "row"), axis_labels(sheet, 1, "column")
    measured = set(map(match_key, columns.rows(0)))
    chosen = [column for column in frame.iter_columns() if match_key(column.name) in measured]
    counts = np.column_stack([read_numbers(column, "counts", str) for column in chosen])
    labels = Labels(counts.shape, (rows.name(0), columns.name(0)), (None, columns.given(0)))
    ratios = _log_ratios(counts, labels, mode, pseudocount)
    names = [column.name for column in chosen]
    if is_from(native, "pandas", "DataFrame"):
        pandas = optional("pandas")
        replaced = pandas.DataFrame(ratios, native.index, native[names].columns)
        return pandas.concat([native.drop(columns=names), replaced], axis=1)[native.columns]
    series = optional("narwhals").new_series
    pairs = zip(names, ratios.T, strict=True)
    return frame.with_columns(
        series(name, values, backend=frame.implementation) for name, values in pairs
    ).to_native()


def clr(counts: Any, mode: Mode, *, pseudocount: float = 0.5) -> Any:
    """Centred log ratios: ``log(counts + pseudocount)``, less its mean along ``mode``.

    Counts from sequencing say how a sample is divided, but not how large it is. Their log ratios
    do not depend on the sample's total, apart from the pseudocount.

    Parameters
    ----------
    counts : array-like, xarray.DataArray, or pandas or Polars DataFrame
        Not negative. NaN stays NaN, and the mean is over the observed parts.
    mode : int or str
        The mode that lists the parts of each sample, such as the taxa. A frame's columns are 1.
    pseudocount : float
        In the units of ``counts``, so that zeros have a logarithm.

    Returns
    -------
    The kind, shape and labels of ``counts``, in float64.

    Examples
    --------
    >>> import fastmultiway as fm
    >>> fm.clr([[1, 4, 16], [10, 40, 160]], 1, pseudocount=0).round(2) + 0.0
    array([[-1.39,  0.  ,  1.39],
           [-1.39,  0.  ,  1.39]])
    """
    pseudocount = checks.real(pseudocount, "pseudocount")
    if is_from(counts, "xarray", "DataArray"):
        values, labels = read_array(counts, "counts", min_modes=1)
        return counts.copy(data=_log_ratios(values, labels, mode, pseudocount))
    if hasattr(counts, "columns"):
        return _frame_ratios(counts, mode, pseudocount)
    ratios = _log_ratios(*read_array(counts, "counts", min_modes=1), mode, pseudocount)
    if is_from(counts, "pandas", "Series"):
        return optional("pandas").Series(ratios, counts.index, name=counts.name)
    return np.ma.masked_invalid(ratios) if np.ma.isMaskedArray(counts) else ratios
