"""One small, labelled result of each kind.

``python -m tests.results FOLDER`` saves them, as fixtures for a new format version.
"""

import functools
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import fastmultiway as fm

AWKWARD = ["<b>", "$x^$", "_a", "Ñandú", "a&b", "100%"]
COORDS = {
    "<i>site": [f"s{k}" for k in range(14)],
    "$gene^$": AWKWARD,
    "_day": pd.date_range("2020-01-01", periods=5),
}
SIMULATION = fm.simulate_tucker((14, 6, 5), 2, active=(1, 0.7, 1), noise_sd=0.1, rng=0)
X = xr.DataArray(SIMULATION.x.copy(), list(COORDS.items()))
X[0, 0, 0] = np.nan
SETS = fm.simulate_tables((12, 15, 13), 6, 2, rng=0)
TABLES = {k: pd.DataFrame(t, columns=AWKWARD) for k, t in zip(AWKWARD, SETS.tables, strict=False)}
RESAMPLES = {"n_resamples": 6, "resampling": "pairs", "rng": 0}

MAKERS = {
    "tucker": lambda: fm.tucker(X, (2, 2, None), center=0, scale=1),
    "sparse_tucker": lambda: fm.sparse_tucker(X, 2, center=0),
    "rank_selection": lambda: fm.select_ranks(X, 3, criterion="cv"),
    "tucker_path": lambda: fm.sparse_tucker_path(X, 2, modes=1, l1=[0.2, 0.5]),
    "tucker_stability": lambda: fm.tucker_stability(X, 2, **RESAMPLES),
    "support_stability": lambda: fm.support_stability(TABLES["<b>"] > 0.0),
    "statis": lambda: fm.statis(X.transpose("$gene^$", ...)),
    "statis_dual": lambda: fm.statis_dual(TABLES, masses=range(1, 7)),
    "sparse_statis_dual": lambda: fm.sparse_statis_dual(TABLES, n_nonzero=2),
    "statis_path": lambda: fm.sparse_statis_dual_path(TABLES, n_penalties=4),
    "statis_stability": lambda: fm.statis_dual_stability(TABLES, n_nonzero=2, **RESAMPLES),
    "cp": lambda: fm.cp(X, 2, center=0, scale=1, n_starts=2),
    "sparse_cp": lambda: fm.sparse_cp(X, 2, n_nonzero={1: 3}, center=0, n_starts=2),
    "cp_rank_selection": lambda: fm.select_cp_rank(X, 2, center=0, n_starts=1),
    "cp_stability": lambda: fm.cp_stability(X, 1, center=0, n_starts=1, **RESAMPLES),
    "split_half": lambda: fm.split_half(X, 1, n_splits=2, n_starts=1, rng=0),
    "parafac2": lambda: fm.parafac2(TABLES, 1, center=True, n_starts=1),
    "cp_simulation": lambda: fm.simulate_cp((5, 4, 3), 2, rng=0),
    "tucker_simulation": lambda: SIMULATION,
    "tables_simulation": lambda: SETS,
}


@functools.cache
def result_of(kind):
    return MAKERS[kind]()


def figures_of(result):
    """Fingerprints of a result's arrays, and of its scores for complete new rows."""
    figures = {name: array.values for name, array in result.to_xarray().items()}
    fit = getattr(result, "fit", None) or getattr(result, "best", result)
    if hasattr(fit, "transform"):
        shape = fit.labels.shape
        tables = (6, 5) if fit.labels.name(0) == "$gene^$" else (5, 6)
        cells = np.sin(np.arange(np.prod(shape if len(shape) > 1 else tables)) ** 2.0)
        if len(shape) > 1:
            figures |= {f"scores {m}": fit.transform(cells.reshape(shape), m) for m in (0, 1)}
        else:
            figures["scores"] = fit.transform(cells.reshape(tables))
    numbers = {
        k: np.nan_to_num(v.astype(float)).ravel()
        for k, v in figures.items()
        if v.dtype.kind in "fiub"
    }
    return {k: [np.abs(v).sum(), v @ np.cos(np.arange(v.size))] for k, v in numbers.items()}


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True)
    for kind in MAKERS:
        result_of(kind).save(folder / f"{kind}.npz")
