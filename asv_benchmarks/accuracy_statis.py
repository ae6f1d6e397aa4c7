"""Measure how well sparse STATIS-dual recovers the truth, and rewrite docs/accuracy.md.

Run it as ``python -m asv_benchmarks.accuracy_statis``.
"""

import warnings
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import fastmultiway as fm

from .report import rewrite, table

SEEDS = range(1000, 1100)  # The tests use none of these.
N_RESAMPLES = 50
Tables = list[np.ndarray]


def as_drawn(tables: Tables, rng: np.random.Generator) -> Tables:
    return tables


def unequal_noise(tables: Tables, rng: np.random.Generator) -> Tables:
    """Up to 1 more in noise variance, and then units that span orders of magnitude."""
    size = tables[0].shape[1]
    extra, units = rng.random(size), rng.lognormal(size=size)
    return [(t + extra * rng.standard_normal(t.shape)) * units for t in tables]


def wild_row(tables: Tables, rng: np.random.Generator) -> Tables:
    tables[0][0] += 10.0 * rng.standard_normal(tables[0].shape[1])
    return tables


def counts(tables: Tables, rng: np.random.Generator) -> Tables:
    """Negative binomial, with log means that vary between variables as abundances do."""
    base = rng.normal(2.0, 1.5, tables[0].shape[1])
    means = [np.exp(base + 0.7 * t) * rng.gamma(5.0, 0.2, t.shape) for t in tables]
    return [rng.poisson(mean).astype(float) for mean in means]


def gaps(tables: Tables, rng: np.random.Generator) -> Tables:
    return [np.where(rng.random(t.shape) < 0.2, np.nan, t) for t in tables]


def repeated(tables: Tables, rng: np.random.Generator) -> Tables:
    """The largest table's individuals, seen four times with a correlation of 0.8."""
    lasting = max(tables, key=len)
    return [0.8**0.5 * lasting + 0.2**0.5 * rng.standard_normal(lasting.shape) for _ in range(4)]


class Design(NamedTuple):
    n_variables: int
    n_active: int = 10
    n_axes: int = 2
    spoil: Callable[[Tables, np.random.Generator], Tables] = as_drawn
    n_resampled: int = len(SEEDS)  # Draws that are also bootstrapped.

    def draw(self, seed: int, signal: bool = True) -> tuple[Tables, np.ndarray]:
        rng = np.random.default_rng([seed, 1])
        sim = fm.simulate_tables(
            n_variables=self.n_variables, n_active=self.n_active, noise_sd=1.0, rng=seed
        )
        tables = [t if signal else rng.standard_normal(t.shape) for t in sim.tables]
        return self.spoil(tables, rng), sim.support


DESIGNS = {
    "100 variables": Design(100),
    "500 variables": Design(500),
    "20,000 variables, 200 active on each axis": Design(20_000, 200, n_resampled=5),
    "5,000 variables, 10 active on each axis": Design(5000, n_resampled=5),
    "100, two axes too many": Design(100, n_axes=4),
    "500, two axes too many": Design(500, n_axes=4),
    "500, unequal noise and units": Design(500, spoil=unequal_noise),
    "500, one wild row": Design(500, spoil=wild_row),
    "500, counts": Design(500, spoil=counts),
    "500, a fifth of cells missing": Design(500, spoil=gaps),
    "500, the same individuals four times": Design(500, spoil=repeated),
}
COLUMNS = {
    "F1": ".3f",
    "False variables": ".2f",
    "Stable set, F1": ".3f",
    "Noise gives a model": ".0%",
    "Noise has a stable variable": ".0%",
}


def scores(design: Design, seed: int) -> list[float]:
    warnings.simplefilter("ignore", fm.DegeneracyWarning)
    (tables, truth), noise = design.draw(seed), design.draw(seed, signal=False)[0]
    if seed - SEEDS[0] < design.n_resampled:
        result, null = (
            fm.statis_dual_stability(x, design.n_axes, n_resamples=N_RESAMPLES, rng=seed, workers=1)
            for x in (tables, noise)
        )
        fit, null_fit = result.fit, null.fit
        stable = fm.support_scores(result.variables.stable, truth).f1
        null_stable = float(null.variables.stable.any())
    else:
        fit, null_fit = (
            fm.sparse_statis_dual(x, design.n_axes, workers=1) for x in (tables, noise)
        )
        stable = null_stable = np.nan
    f1, false = fm.support_scores(fit.support, truth).f1, (fit.support & ~truth).sum()
    return [f1, false, stable, null_fit.support.any(), null_stable]


def measure(each: Callable[..., Iterable[Any]] = map) -> str:
    rows = []
    for name, design in DESIGNS.items():
        means = np.nanmean(list(each(partial(scores, design), SEEDS)), axis=0)
        rows.append([name, *map(format, means, COLUMNS.values())])
    return table(["", *COLUMNS], rows)


def main() -> None:
    fm.precompile()
    with ProcessPoolExecutor() as pool:
        rewrite("accuracy.md", "statis", measure(pool.map))


if __name__ == "__main__":
    main()
