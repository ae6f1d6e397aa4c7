"""A seeded random test of the options of Tucker fits, in combination."""

import numpy as np
import pytest

import fastmultiway as fm

from . import naive
from .support import may_degenerate, may_not_converge


def random_case(seed):
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    shape = tuple(rng.integers(5, 12, pick(2, 3, 3, 4)).tolist())
    x = fm.simulate_tucker(shape, 2, active=0.8, noise_sd=0.1, missing=pick(0, 0, 0.1), rng=rng).x
    options = {"center": pick(None, 0, 1), "scale": pick(None, None, 1)}
    options["ranks"] = (2, 2, *(pick(2, 2, None) for _ in shape[2:]))
    if rng.random() < 0.3:
        options["cell_weights"] = rng.uniform(0.5, 2.0, pick(shape, shape[-1]))
    if rng.random() < 0.3:
        return fm.tucker, x, options
    options |= {"penalty": pick("loadings", "rows"), "refit": pick(True, False)}
    options |= pick({}, {"l1": {1: "auto"}}, {"l1": 0.3, "l2": pick(0, 1, 100)}, {"n_nonzero": 3})
    return fm.sparse_tucker, x, options


@may_degenerate
@may_not_converge
@pytest.mark.parametrize("seed", range(120))
def test_a_fit_agrees_with_itself(seed):
    method, x, options = random_case(seed)
    fit, weights = method(x, **options), options.get("cell_weights")
    cells = (x - fit.means) / fit.scales

    def squares(values):
        return np.nansum((1.0 if weights is None else weights) * values**2 + 0.0 * cells)

    model = naive.expand(fit.core, fit.factors)
    assert fit.total_ss == pytest.approx(squares(cells))
    assert fit.sse == pytest.approx(squares(cells - model), rel=1e-6)
    if fit.converged and fit.core.size:
        scores = fit.transform(x, cell_weights=weights)
        again = naive.expand(fit.core, [scores, *fit.factors[1:]])
        assert squares(again - model) <= 1e-4 * fit.total_ss
