"""The experiment of "Bootstrap-Based Stabilization of Sparse Solutions in Tensor Models".

It compares 20 fits to slightly perturbed data with 100 resamples, and is repeated here over noise
levels and schemes and scored against the true support. The paper gives no penalties, so the
figures are this library's own.

As a model of a simulation study: each draw is one task with its own seed, the tasks run in
parallel, and the calls inside them use one thread.
"""

import argparse
import itertools
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd

import fastmultiway as fm

SHAPE, RANKS, ACTIVE = (50, 30, 10), (5, 4, 3), (0.6, 0.5, 0.5)
NOISE_SDS = (0.5**0.5, 3.0, 6.0)
SCHEMES = ("bootstrap", "bayesian", "pairs", "residual", "parametric")


def one_draw(noise_sd: float, seed: np.random.SeedSequence) -> list[dict]:
    # Under heavy noise some resamples lose a component. The table counts them.
    warnings.simplefilter("ignore", fm.DegeneracyWarning)
    warnings.simplefilter("ignore", fm.ConvergenceWarning)
    rng = np.random.default_rng(seed)
    sim = fm.simulate_tucker(SHAPE, RANKS, active=ACTIVE, noise_sd=noise_sd, rng=rng)
    perturbed = (sim.x + rng.normal(0.0, 0.1 * noise_sd, SHAPE) for _ in range(20))
    fits = [fm.sparse_tucker(x, RANKS, workers=1) for x in perturbed]
    modes = [fm.support_stability([fit.supports[m] for fit in fits]) for m in range(3)]
    runs = {"perturbed": (modes, sum(fit.ranks != RANKS or not fit.converged for fit in fits))}
    for scheme in SCHEMES:
        result = fm.tucker_stability(sim.x, RANKS, resampling=scheme, rng=rng, workers=1)
        runs[scheme] = result.modes, np.count_nonzero(result.flags)
    return [
        {
            "noise SD": round(noise_sd, 2),
            "scheme": scheme,
            "mode": "ABC"[mode],
            "size SD": metrics.size_sd,
            "Jaccard": metrics.jaccard,
            "SSI": metrics.ssi,
            "stable share": metrics.stable_share,
            "F1": fm.support_scores(metrics.stable, sim.supports[mode]).f1,
            "troubled fits": troubled,
        }
        for scheme, (modes, troubled) in runs.items()
        for mode, metrics in enumerate(modes)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--draws", type=int, default=4, help="data sets for each noise level")
    levels = np.repeat(NOISE_SDS, parser.parse_args().draws)
    seeds = np.random.SeedSequence(0).spawn(len(levels))
    fm.precompile()  # Once here, so that the workers do not each compile.
    with ProcessPoolExecutor() as pool:
        rows = pd.DataFrame(itertools.chain(*pool.map(one_draw, levels, seeds)))
    print(rows.groupby(["noise SD", "scheme", "mode"], sort=False).mean().round(3).to_string())


if __name__ == "__main__":
    main()
