"""Measure the defaults under untidy noise, and rewrite the first tables of docs/accuracy.md.

Run it as ``python -m asv_benchmarks.accuracy_messy``, or name the tables to measure.
"""

import sys
import warnings
from collections.abc import Callable
from concurrent.futures import Executor, ProcessPoolExecutor
from functools import partial

import numpy as np

import fastmultiway as fm

from .benchmarks import designs
from .benchmarks.designs import ACTIVE, NOISES, OPTIONS, RANKS, STRUCTURES, messy, row_f1
from .report import rewrite, table

SEEDS = range(1000, 1100)  # The tests use none of these.
SERIAL = {**OPTIONS, "workers": 1}
Scores = dict[str, tuple[float, str]]  # Each figure, with its format.


def selection(noise: str, seed: int) -> Scores:
    x, nothing = messy(noise, seed)[0], messy(noise, seed, strength=0.0)[0]
    result, null = (fm.tucker_stability(y, RANKS, rng=seed, **SERIAL) for y in (x, nothing))
    kept = result.fit.supports[1]
    return {
        "F1": (row_f1(kept), ".3f"),
        "False rows": (kept[ACTIVE:].sum(), ".2f"),
        "Stable F1": (row_f1(result.modes[1].stable), ".3f"),
        "No signal: any row": (null.fit.supports[1].any(), ".0%"),
        "No signal: any stable": (null.modes[1].stable.any(), ".0%"),
    }


def calibration(noise: str, seed: int) -> Scores:
    x = messy(noise, seed)[0]
    fit = fm.sparse_tucker(x, RANKS, false_discovery=0.1, **SERIAL)
    pairs = fm.tucker_stability(x, RANKS, resampling="pairs", penalty="rows", rng=seed, **SERIAL)
    null, kept = pairs.fit.p_values(1)[ACTIVE:], fit.supports[1]
    return {
        "p < 0.5": ((null < 0.5).mean(), ".3f"),
        "p < 0.05": ((null < 0.05).mean(), ".3f"),
        "p < 0.005": ((null < 0.005).mean(), ".4f"),
        "False discoveries at 0.1": (kept[ACTIVE:].sum() / max(kept.sum(), 1), ".3f"),
        "Pairs: false and stable": (pairs.modes[1].stable[ACTIVE:].sum(), ".2f"),
        "Pairs: bound": (pairs.false_selection_bound(1), ".2f"),
    }


def messy_ranks(noise: str, seed: int) -> Scores:
    choice = fm.select_ranks(messy(noise, seed)[0], center=0, workers=1)
    return {"True ranks found": (choice.ranks == RANKS, ".0%")}


def robustness(noise: str, seed: int) -> Scores:
    def error(x: np.ndarray, **options: bool) -> float:
        fit = fm.tucker(x, RANKS, center=0, workers=1, **options)
        return float(np.linalg.norm(fit.reconstruct() - signal))

    (x, signal), plain = messy(noise, seed), messy("plain", seed)[0]
    return {
        "Least squares": (error(x) / error(plain), ".2f"),
        "Robust": (error(x, robust=True) / error(plain), ".2f"),
    }


def messy_coverage(noise: str, seed: int) -> Scores:
    x, signal = messy(noise, seed)
    truth = fm.sparse_tucker(signal, RANKS, **SERIAL)
    run = partial(fm.tucker_stability, x, RANKS, rng=seed, **SERIAL)
    return {
        scheme: (designs.coverage(run(resampling=scheme), truth), ".1%")
        for scheme in ("bootstrap", "residual")
    }


def components(structure: str, seed: int) -> Scores:
    x, truth = designs.simple_structure(structure, seed)
    fit = fm.sparse_tucker(x, (4, 4, 3), l1={1: "auto", 2: "auto"}, workers=1)
    return {
        "F1 of the variables' loadings": (designs.loading_f1(fit.factors[1], truth), ".3f"),
        "Fits with a cosine above 0.9": (
            max(map(designs.largest_cosine, fit.factors)) > 0.9,
            ".0%",
        ),
    }


TABLES: dict[Callable[[str, int], Scores], list[str]] = {
    selection: list(NOISES),
    calibration: list(NOISES),
    robustness: ["plain", "wild cells", "wild subject", "heavy tails"],
    components: list(STRUCTURES),
    messy_coverage: ["plain", "serial", "unequal", "heavy tails"],
    messy_ranks: [
        "plain",
        "unequal",
        "serial",
        "heavy tails",
        "wild cells",
        "wild subject",
        "omics",
    ],
}


def measure(pool: Executor, score: Callable[[str, int], Scores]) -> str:
    rows = []
    for design in TABLES[score]:
        runs = list(pool.map(partial(score, design), SEEDS))
        means = (
            format(np.mean([run[k][0] for run in runs]), form) for k, (_, form) in runs[0].items()
        )
        rows.append([design, *means])
        print(*rows[-1], sep="  ", flush=True)
    return table(["", *runs[0]], rows)


def main() -> None:
    # Under heavy noise, fits lose components. They are scored as they are.
    with ProcessPoolExecutor(initializer=warnings.simplefilter, initargs=("ignore",)) as pool:
        for score in TABLES:
            if score.__name__ in sys.argv or not sys.argv[1:]:
                rewrite("accuracy.md", score.__name__, measure(pool, score))


if __name__ == "__main__":
    main()
