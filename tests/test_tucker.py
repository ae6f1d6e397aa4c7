"""Dense Tucker fits, complete and with gaps."""

import numpy as np
import pytest
import tensorly
from tensorly.datasets import load_IL2data

import fastmultiway as fm
from asv_benchmarks.benchmarks.workloads import RANKS, draw

from . import naive
from .support import (
    TUTORIAL,
    assert_identical,
    assert_orthonormal,
    cases,
    close,
    close_up_to_sign,
    error_to,
    may_degenerate,
    normal,
    real,
)


def test_reaches_the_best_sse_of_threeway():
    for case in cases("tucker"):
        x, steps = real(case["data"]), {"center": case["center"], "scale": case["scale"]}
        for expected in case["fits"]:
            fit = fm.tucker(x, expected["ranks"], **steps)
            assert fit.total_ss == pytest.approx(case["total_ss"])
            assert fit.sse <= expected["sse"] + 1e-6 * fit.total_ss, (case["data"], fit.ranks)


def test_reaches_the_tutorials_best_sse():
    for row in TUTORIAL["table"]:
        fit = fm.tucker(TUTORIAL["x"], row["ranks"])
        assert fit.sse == pytest.approx(row["best_sse"], abs=1e-6 * TUTORIAL["total_ss"])


def test_the_tutorials_spectrum_and_model():
    for found, expected in zip(
        fm.mode_spectrum(TUTORIAL["x"]), TUTORIAL["singular_values"], strict=True
    ):
        close(found, expected)
    fit, model = fm.tucker(TUTORIAL["x"], (2, 2, 1)), TUTORIAL["model_221"]
    for mode in range(3):
        close_up_to_sign(fit.factors[mode], model["factors"][mode], 1e-4)
        close(fit.component_shares[mode], model["component_shares"][mode], 1e-4)


@pytest.mark.parametrize(
    ("shape", "ranks"),
    [
        ((30, 20), (3, 3)),
        ((90, 70), (4, 4)),
        ((9, 8, 7, 6), (3, 2, 2, 3)),
        ((70, 50, 40), (6, 5, 4)),
    ],
)
def test_is_a_principal_axes_optimum(shape, ranks):
    x = fm.simulate_tucker(shape, ranks, rng=1).x
    fit = fm.tucker(x, ranks)
    assert fit.sse == pytest.approx(naive.hooi_sse(x, ranks, 20), rel=1e-9)
    close(tensorly.tucker_to_tensor((fit.core, fit.factors)), fit.reconstruct())
    assert_orthonormal(*fit.factors)
    for mode, factor in enumerate(fit.factors):
        slices = naive.rows(fit.core, mode)
        close(slices @ slices.T, np.diag(fit.singular_values[mode] ** 2))
        signed = factor if mode else slices.T  # The samples take their sign from the core.
        assert (signed.max(0) >= -signed.min(0)).all()
    assert_identical(fit, fm.tucker(x, ranks, workers=1))


def test_tucker1_and_tucker2():
    x = normal(12, 9, 5)
    tail = np.linalg.svd(naive.rows(x, 1), compute_uv=False)[3:]
    assert fm.tucker(x, (None, 3, None)).sse == pytest.approx(np.square(tail).sum())
    fit = fm.tucker(x, {0: 3, 1: 2})
    assert fit.ranks == (3, 2, 5)
    assert fit.sse <= naive.hooi_sse(x, fit.ranks) * (1 + 1e-9)
    np.testing.assert_array_equal(fit.factors[2], np.eye(5))


@pytest.mark.parametrize(("center", "scale"), [((0,), (1,)), ((1, 2), (0,)), ((), (2, 1))])
def test_preprocessing_is_done_and_undone(center, scale):
    x = 5.0 + normal(8, 6, 4) * np.arange(1, 7)[:, None]
    fit = fm.tucker(x, (3, 3, 2), center=center, scale=scale)
    close(fit.core, fm.tucker(naive.preprocess(x, center, scale), (3, 3, 2)).core, 1e-5)
    close(fm.tucker(x, x.shape, center=center, scale=scale).reconstruct(), x)


def test_a_slow_component_does_not_hide_behind_fast_ones():
    x = fm.simulate_tucker((120, 110, 100), 2, noise_sd=0.01, rng=0).x
    fit = fm.tucker(x, 3, n_starts=1)
    assert fit.sse == pytest.approx(fm.tucker(x, 3, init=fit, tol=1e-14).sse, rel=1e-7)


@pytest.mark.parametrize("order", "CF")
def test_holding_a_settled_mode_reaches_the_optimum(order):
    # The last mode has its true rank and settles at once. The others go on to fit noise.
    x = np.asarray(fm.simulate_tucker((110, 100, 90), 4, rng=0).x, order=order)
    fit = fm.tucker(x, (6, 6, 4), n_starts=1)
    assert fit.n_iter < 15
    for mode, factor in enumerate(fit.factors):
        y = naive.rows(naive.project(x, fit.factors, mode), mode)
        best = np.square(np.linalg.svd(y, compute_uv=False)[: factor.shape[1]]).sum()
        assert fit.total_ss - best == pytest.approx(fit.sse, rel=1e-8)


def test_starts():
    x = draw("noisy", 0).x
    fit = fm.tucker(x, RANKS)
    for init in ("random", fit, list(fit.factors), fm.tucker(x, (2, 2, 2))):
        assert fm.tucker(x, RANKS, init=init).sse == pytest.approx(fit.sse, rel=1e-9)
    assert fm.tucker(x, RANKS, init=fit).n_iter <= 2


def test_stopping_early_warns_once():
    with pytest.warns(fm.ConvergenceWarning) as caught:
        fit = fm.tucker(normal(20, 15, 10), (4, 3, 3), max_iter=2)
    assert (len(caught), caught[0].filename, fit.converged) == (1, __file__, False)


@pytest.mark.parametrize("shape", [(12, 9, 5), (200, 4, 3), (60, 70, 65)])
def test_hosvd(shape):
    x, ranks = normal(*shape), (4, 3, 2)
    fit = fm.hosvd(x, ranks)
    for mode, singular in enumerate(fm.mode_spectrum(x)):
        close(singular, np.linalg.svd(naive.rows(x, mode), compute_uv=False))
        close_up_to_sign(fit.factors[mode], naive.leading(naive.rows(x, mode), ranks[mode]), 1e-8)
    assert fit.sse == pytest.approx(np.square(x - fit.reconstruct()).sum())
    close(fm.hosvd(x).reconstruct(), x)
    assert 0.6 <= fm.hosvd(x, explained=0.6).explained < 0.7


@may_degenerate
def test_il2_with_its_real_gaps():
    x = np.asarray(load_IL2data().tensor)
    fit, seen = fm.tucker(x, (3, 2, 3, 3)), ~np.isnan(x)
    error = np.linalg.norm((x - fit.reconstruct())[seen]) / np.linalg.norm(x[seen])
    assert error < 0.2118
    assert np.sqrt(1.0 - fit.explained) == pytest.approx(error)
    for hidden in (1e9, np.inf):
        masked = np.ma.array(np.where(seen, x, hidden), mask=~seen)
        assert_identical(fm.tucker(masked, (3, 2, 3, 3)), fit)


def test_gaps_cost_little_accuracy():
    sims = [draw("paper", seed, missing=0.3) for seed in range(20)]
    gappy = [error_to(sim.signal, fm.tucker(sim.x, RANKS)) for sim in sims]
    whole = [
        error_to(sim.signal, fm.tucker(draw("paper", k).x, RANKS)) for k, sim in enumerate(sims)
    ]
    assert np.mean(gappy) < 1.4 * np.mean(whole)


@may_degenerate
@pytest.mark.parametrize("mode", range(3))
@pytest.mark.parametrize("steps", [{}, {"center": 0, "scale": 1}])
def test_missing_fibres_do_not_diverge(mode, steps):
    for seed in range(4):
        x = real("kojima_girls").values.copy()
        fibres = np.moveaxis(x, mode, -1)
        fibres[np.random.default_rng(seed).random(fibres.shape[:2]) < 0.2] = np.nan
        fit = fm.tucker(x, (4, 4, 2), **steps)
        assert np.nanmax(np.abs(fit.reconstruct())) <= 1.5 * np.nanmax(np.abs(x))


@pytest.mark.parametrize("method", [fm.tucker, fm.sparse_tucker])
def test_a_missing_slice_is_as_if_absent(method):
    x = draw("paper", 0).x
    x[:, 4] = np.nan
    with pytest.warns(fm.DegeneracyWarning, match="mode 1 have no observed cell.*4"):
        fit = method(x, RANKS, center=0)
    assert not fit.factors[1][4].any()
    np.testing.assert_array_equal(np.isnan(fit.reconstruct()), np.isnan(x))
    assert fit.sse == pytest.approx(method(np.delete(x, 4, 1), RANKS, center=0).sse, rel=1e-3)
