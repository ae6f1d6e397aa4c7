"""Resolve a reaction's fluorescence into the spectra and time courses of its sources.

TensorLy's kinetic data hold emission by excitation by time for 64 measurements, with gaps.
Writes fluorescence.png to the current folder.
"""

import numpy as np
import xarray as xr
from tensorly.datasets import load_kinetic

import fastmultiway as fm

study = load_kinetic()
names = ["measurement", "emission", "excitation", "minute"]
cells = np.where(study.missing_values_position, np.nan, study.tensor)
x = xr.DataArray(cells, list(zip(names, study.ticks, strict=True)))
x = x.drop_isel(measurement=study.outlier_measurements_idx)  # The data set lists these as outliers.

choice = fm.select_cp_rank(x, 6, nonnegative=True)
print(choice.summary(), end="\n\n")

fit = choice.fit
print(fit.summary(), end="\n\n")

halves = fm.split_half(x, fit.rank, nonnegative=True, n_splits=5, n_starts=8, rng=0)
print(halves.summary())

fm.plot.overview(fit).savefig("fluorescence.png", dpi=150)
