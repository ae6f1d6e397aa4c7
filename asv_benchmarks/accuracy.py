"""Measure how well the methods recover the truth, and rewrite docs/accuracy.md.

Run it as ``python -m asv_benchmarks.accuracy``.
"""

import warnings
from collections.abc import Callable
from concurrent.futures import Executor, ProcessPoolExecutor
from functools import partial

import numpy as np
from scipy.optimize import linear_sum_assignment

import fastmultiway as fm

from .benchmarks.workloads import DESIGNS, RANKS, SCHEMES, draw, support_f1
from .report import rewrite, table

SEEDS = range(1000, 1100)  # The tests use none of these.
CV_SEEDS = SEEDS[:20]
PENALTIES = {
    "No penalty": {"l1": 0.0},
    '`"rows"`': {"penalty": "rows"},
    '`"loadings"`': {"penalty": "loadings"},
}
Scores = dict[str, float]


def ranks(design: str, seed: int) -> Scores:
    criterion = "cv" if seed in CV_SEEDS else "auto"
    picks = fm.select_ranks(draw(design, seed).x, (7, 6, 5), criterion=criterion, workers=1).picks
    return {f"`{name}`": pick == RANKS for name, pick in picks.items()}


def supports(design: str, seed: int) -> Scores:
    sim, scores = draw(design, seed), {}
    dense = np.linalg.norm(fm.tucker(sim.x, RANKS, workers=1).reconstruct() - sim.signal)
    for penalty in ("loadings", "rows"):
        fit = fm.sparse_tucker(sim.x, RANKS, penalty=penalty, workers=1)
        scores[f'`"{penalty}"`, F1'] = support_f1(fit.supports, sim.supports)
        scores[f'`"{penalty}"`, pooled F1'] = fm.support_scores(fit.supports, sim.supports).f1
        scores[f'`"{penalty}"`, error'] = np.linalg.norm(fit.reconstruct() - sim.signal) / dense
    best = fm.sparse_tucker_path(sim.x, RANKS, workers=1).best
    scores["Best of a path by BIC, F1"] = support_f1(best.supports, sim.supports)
    for scheme in SCHEMES:
        modes = fm.tucker_stability(sim.x, RANKS, resampling=scheme, rng=seed, workers=1).modes
        scores[f"Stable rows, {scheme}, F1"] = support_f1([m.stable for m in modes], sim.supports)
    return scores


def coverage(penalty: str, seed: int) -> Scores:
    sim, scores, options = draw("paper", seed), {}, PENALTIES[penalty]
    truth = fm.tucker(sim.signal, RANKS).factors
    if options.get("penalty") == "loadings":
        truth = fm.sparse_tucker(sim.signal, RANKS, l1=fm.sparse_tucker(sim.x, RANKS).l1).factors
    for scheme in SCHEMES:
        result = fm.tucker_stability(
            sim.x, RANKS, resampling=scheme, rng=seed, workers=1, **options
        )
        covered = []
        for mode in filter(result.has_intervals, range(3)):
            cosines = result.fit.factors[mode].T @ truth[mode]
            ours, true = linear_sum_assignment(np.abs(cosines), maximize=True)
            aligned = truth[mode][:, true] * np.sign(cosines[ours, true])
            low, high = result.intervals(mode)[..., ours]
            covered.extend(((low <= aligned + 1e-12) & (aligned - 1e-12 <= high)).ravel())
        scores[scheme] = float(np.mean(covered))
    return scores


def means(pool: Executor, score: Callable[..., Scores], columns: list[str], form: str) -> str:
    runs = [list(pool.map(partial(score, column), SEEDS)) for column in columns]
    rows = [
        [name, *(format(np.mean([s[name] for s in run if name in s]), form) for run in runs)]
        for name in runs[0][0]
    ]
    return table(["", *columns], rows)


def main() -> None:
    fm.precompile()
    # Under heavy noise, fits lose components. They are scored as they are.
    with ProcessPoolExecutor(initializer=warnings.simplefilter, initargs=("ignore",)) as pool:
        rewrite("accuracy.md", "supports", means(pool, supports, list(DESIGNS), ".3f"))
        rewrite("accuracy.md", "coverage", means(pool, coverage, list(PENALTIES), ".1%"))
        rewrite("accuracy.md", "ranks", means(pool, ranks, list(DESIGNS), ".0%"))


if __name__ == "__main__":
    main()
