"""Draw the README's figure. Run it as ``python -m asv_benchmarks.gallery``."""

import xarray as xr
from matplotlib import pyplot
from tensorly.datasets import load_covid19_serology

import fastmultiway as fm

from .report import DOCS


def main() -> None:
    data, options = load_covid19_serology(), {"center": "Sample"}
    labels = {"Antigen": list(data.ticks[1]), "Receptor": list(data.ticks[2])}
    x = xr.DataArray(data.tensor, labels, ("Sample", *labels))
    result = fm.tucker_stability(x, (4, 3, 4), l1=dict.fromkeys(labels, "auto"), rng=0, **options)
    figure, axes = pyplot.subplots(1, 3, figsize=(12, 3.6), layout="constrained")
    fm.plot.loadings(fm.tucker(x, (4, 3, 4), **options), result, mode="Receptor", ax=axes[0])
    fm.plot.loading_frequencies(result, mode="Receptor", ax=axes[1])
    fm.plot.intervals(result, mode="Receptor", ax=axes[2])
    figure.savefig(DOCS / "figures" / "stability.png", dpi=110, metadata={"Software": None})


if __name__ == "__main__":
    main()
