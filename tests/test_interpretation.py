"""Reading a Tucker model: shares, diagnostics, rotation and new rows."""

import numpy as np
import pytest

import fastmultiway as fm
from asv_benchmarks.benchmarks.workloads import RANKS, draw

from . import naive
from .support import assert_orthonormal, cases, close, normal, real

MODELS = [
    (fm.tucker, {}),
    (fm.sparse_tucker, {}),
    (fm.sparse_tucker, {"refit": False}),
    (fm.sparse_tucker, {"penalty": "rows"}),
    (fm.sparse_tucker, {"penalty": "rows", "refit": False}),
    (fm.sparse_tucker, {"penalty": "rows", "n_nonzero": (20, 12, 4)}),
    (fm.sparse_tucker, {"n_nonzero": {1: 10}}),
]


def test_matches_threeway():
    (case,) = cases("interpretation")
    x = real(case["data"]).values
    fit = fm.tucker(x, case["ranks"], center=case["center"], scale=case["scale"])
    for mode, expected in enumerate(case["explained_per_row"]):
        close(fit.diagnostics(x, mode)["explained"], expected, 1e-5)
    found = {"".join("abc"[m] for m in key): ss for key, ss in fm.multiway_anova(x).items()}
    assert found == pytest.approx(case["anova_of_raw_data"])


def test_anova_of_four_modes():
    x = normal(5, 4, 3, 6)
    effects = fm.multiway_anova(x)
    assert sum(effects.values()) == pytest.approx(x.var() * x.size)
    assert effects[2,] == pytest.approx(x.mean((0, 1, 3)).var() * x.size)


@pytest.mark.parametrize(("method", "options"), MODELS)
@pytest.mark.parametrize("steps", [{}, {"center": 0, "scale": 2}])
@pytest.mark.parametrize("missing", [0.0, 0.1])
def test_training_rows_get_their_own_scores(method, options, steps, missing):
    x = draw("noisy", 3, missing=missing).x
    fit = method(x, RANKS, **options, **steps)
    for mode in range(3):
        close(fit.transform(x, mode), fit.factors[mode], 1e-4)
        assert fit.diagnostics(x, mode)["sse"].sum() == pytest.approx(fit.sse)
        assert fit.diagnostics(x, mode)["leverage"].sum() == pytest.approx(RANKS[mode])
        assert fit.component_shares[mode].sum() == pytest.approx(fit.explained)
    close(fit.transform(x[7]), fit.factors[0][7:8], 1e-3)


@pytest.mark.parametrize("steps", [{}, {"center": 0, "scale": 2}])
def test_counted_rows_with_no_refit_get_their_own_scores(steps):
    x = draw("noisy", 3).x  # With gaps this fails: see the known weaknesses in the manual.
    fit = fm.sparse_tucker(x, RANKS, penalty="rows", refit=False, n_nonzero=(20, 12, 4), **steps)
    for mode in range(3):
        close(fit.transform(x, mode), fit.factors[mode], 1e-4)


def test_new_rows_with_gaps_are_recovered():
    x = fm.simulate_tucker((40, 12, 8), (3, 3, 2), noise_sd=0.0, rng=0).x
    fit, new = fm.tucker(x[:30], (3, 3, 2)), np.where(normal(10, 12, 8) > 0.5, np.nan, x[30:])
    close(naive.expand(fit.core, [fit.transform(new), *fit.factors[1:]]), x[30:])


def simplicity(matrix):
    return np.square(matrix).var(0).sum()


@pytest.mark.parametrize("target", ["factors", "core", "both"])
def test_rotation_keeps_the_fit_and_simplifies(target):
    fit = fm.tucker(draw("paper", 0).x, RANKS)
    turned = fit.rotate(target)
    close(turned.reconstruct(), fit.reconstruct())
    assert_orthonormal(*turned.factors)
    if target == "core":
        assert (turned.core**4).sum() > (fit.core**4).sum()
    else:
        assert sum(map(simplicity, turned.factors)) > sum(map(simplicity, fit.factors))


def test_varimax_is_a_maximum():
    factor = fm.tucker(draw("paper", 0).x, RANKS).rotate().factors[0]
    for seed in range(50):
        nudge = np.linalg.qr(np.eye(5) + 0.01 * normal(5, 5, seed=seed))[0]
        assert simplicity(factor @ nudge) < simplicity(factor)


def test_rotation_spares_penalised_modes():
    x = draw("paper", 0).x
    fit = fm.sparse_tucker(x, RANKS, l1={1: "auto"})
    turned = fit.rotate()
    np.testing.assert_array_equal(turned.factors[1], fit.factors[1])
    close(turned.transform(x, 1), fit.factors[1], 1e-4)
    close(turned.transform(x, 0), turned.factors[0], 1e-4)
    with pytest.raises(ValueError, match="penalised mode"):
        fit.rotate(modes=1)


def test_scoring():
    assert fm.support_scores([1, 1, 0, 0, 1], [1, 0, 1, 1, 1]) == (2 / 3, 0.5, 4 / 7, 1, 2)
    a, b = normal(9, 3), normal(9, 3, seed=1)
    gap = a @ np.linalg.pinv(a) - b @ np.linalg.pinv(b)
    assert fm.subspace_distance(a, b) == pytest.approx(np.linalg.norm(gap, 2))
    assert fm.subspace_distance(a, a @ normal(3, 3)) < 1e-13
    close(fm.congruence(a, -2.0 * a[:, ::-1]), np.ones(3))
