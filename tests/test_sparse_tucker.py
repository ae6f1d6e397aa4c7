"""The elastic-net Tucker model and its path."""

import numpy as np
import pytest
from sklearn.decomposition import dict_learning

import fastmultiway as fm
from asv_benchmarks.benchmarks.workloads import RANKS, draw, support_f1
from fastmultiway._kernels.selection import RULE
from fastmultiway._models.tucker.kernels.dictionary import dictionary_step

from . import naive
from .support import (
    assert_identical,
    assert_orthonormal,
    close,
    error_to,
    may_degenerate,
    may_not_converge,
    normal,
)


@may_degenerate
@may_not_converge
@pytest.mark.parametrize(
    ("design", "loadings", "rows", "error"),
    [
        ("paper", 0.99, 0.99, 0.79),
        ("noisy", 0.99, 0.99, 0.79),
        ("harsh", 0.93, 0.96, 0.81),
        ("wide", 0.985, 0.99, 0.37),
    ],
)
def test_recovers_the_support(design, loadings, rows, error):
    scores = []
    for seed in range(100):
        sim = draw(design, seed)
        fits = [fm.sparse_tucker(sim.x, RANKS, penalty=p) for p in ("loadings", "rows")]
        ratio = error_to(sim.signal, fits[1]) / error_to(sim.signal, fm.tucker(sim.x, RANKS))
        scores.append([*(support_f1(f.supports, sim.supports) for f in fits), ratio])
    found = np.mean(scores, 0)
    assert found[0] >= loadings and found[1] >= rows and found[2] <= error, found


@may_degenerate
@pytest.mark.parametrize("penalty", ["loadings", "rows"])
def test_pure_noise_gives_the_empty_model(penalty):
    fits = [fm.sparse_tucker(normal(50, 30, 10, seed=k), RANKS, penalty=penalty) for k in range(20)]
    empty = [fit for fit in fits if not any(map(np.any, fit.supports))]
    assert len(empty) >= 18
    assert empty[0].explained == 0.0 and not empty[0].reconstruct().any()


def test_recovers_the_support_with_gaps():
    sims = [draw("paper", seed, missing=0.3) for seed in range(20)]
    assert (
        np.mean([support_f1(fm.sparse_tucker(s.x, RANKS).supports, s.supports) for s in sims])
        >= 0.97
    )


@pytest.mark.parametrize("penalty", ["loadings", "rows"])
@pytest.mark.parametrize("seed", range(5))
def test_zeros_depend_on_neither_units_nor_tolerance(penalty, seed):
    x = draw("noisy", seed).x
    fit = fm.sparse_tucker(x, RANKS, penalty=penalty)
    for unit, tol in ((1e-6, 1e-12), (1e6, 1e-12), (1.0, 1e-16)):
        other = fm.sparse_tucker(unit * x, RANKS, penalty=penalty, tol=tol)
        assert_identical([f == 0.0 for f in other.factors], [f == 0.0 for f in fit.factors])


def test_no_penalty_is_the_dense_fit():
    x = draw("noisy", 0).x
    assert_identical(fm.sparse_tucker(x, RANKS, l1=0.0).factors, fm.tucker(x, RANKS).factors)
    fit = fm.sparse_tucker(x, RANKS, l1={1: "auto"})
    assert (fit.l1[0], fit.l2[0], fit.supports[0].all()) == (0.0, 0.0, True)
    assert_orthonormal(fit.factors[0], fit.factors[2])


def test_one_step_is_dictionary_learning():
    y, l1 = normal(40, 3) * (normal(40, 3, seed=1) > 0) @ normal(3, 12) + normal(40, 12) / 9, 0.8
    h = np.linalg.svd(y)[2][:3].copy()
    a = y @ h.T
    errors = dict_learning(
        y, 3, alpha=l1 / 2, method="cd", code_init=a.copy(), dict_init=h.copy(), tol=1e-13,
        max_iter=5000,
    )[2]  # fmt: skip
    rule, nothing = np.zeros(1, RULE)[0], np.empty(0)
    for _ in range(10):  # Rows that a step brings in take part from the next one.
        dictionary_step(y, nothing, nothing, a, h, np.full(3, l1 / 2), rule, 1e-10, 5000)
    assert np.square(y - a @ h).sum() + l1 * np.abs(a).sum() == pytest.approx(2 * errors[-1])


def test_the_refit_is_least_squares_with_the_zeros_held():
    x = draw("noisy", 1).x
    fit, shrunk = fm.sparse_tucker(x, RANKS), fm.sparse_tucker(x, RANKS, refit=False)
    assert fit.sse < shrunk.sse
    assert_identical(fit.supports, shrunk.supports)
    residual = x - fit.reconstruct()
    assert np.abs(naive.project(residual, fit.factors)).max() < 1e-9
    for mode, factor in enumerate(fit.factors):
        close(np.linalg.norm(factor, axis=0), np.ones(RANKS[mode]))
        slope = naive.rows(naive.project(residual, fit.factors, mode), mode)
        slope = slope @ naive.rows(fit.core, mode).T
        assert np.abs(slope[factor != 0.0]).max() < 1e-4 * np.abs(slope).max()


@pytest.mark.parametrize("seed", range(20))
def test_counts_are_exact(seed):
    x, counts = draw("harsh", seed).x, np.random.default_rng(seed).integers(RANKS, (50, 30, 10))
    fit = fm.sparse_tucker(x, RANKS, n_nonzero=counts)
    assert [set(np.count_nonzero(f, axis=0)) for f in fit.factors] == [{n} for n in counts]
    fit = fm.sparse_tucker(x, RANKS, n_nonzero=counts, penalty="rows")
    assert [support.sum() for support in fit.supports] == list(counts)


@may_degenerate
@may_not_converge
@pytest.mark.parametrize("seed", range(8))
def test_twins_that_a_large_ridge_makes_leave_a_sound_model(seed):
    x = fm.simulate_tucker((6, 20, 26), (3, 2, 3), noise_sd=0.3, rng=seed).x
    fit = fm.sparse_tucker(x, (3, 2, 3), l2=100.0, refit=False)
    assert 0.0 < fit.explained < 1.0
    assert np.abs(fit.core).max() < 1e9 * np.linalg.norm(x)


def test_vanished_components_are_dropped_and_reported():
    x = fm.simulate_tucker((30, 20, 10), 2, active=(2 / 30, 0.1, 0.2), noise_sd=0.01, rng=0).x
    with pytest.warns(fm.DegeneracyWarning, match="vanished"):
        fit = fm.sparse_tucker(x, (4, 4, 4), penalty="rows", l1=0.2)
    assert fit.ranks == (2, 2, 2)
    assert fit.sse == pytest.approx(np.square(x - fit.reconstruct()).sum())


@may_degenerate
@may_not_converge
def test_the_paths_best_fit_finds_the_support():
    sims = [draw("noisy", seed) for seed in range(10)]
    found = [support_f1(fm.sparse_tucker_path(s.x, RANKS).best.supports, s.supports) for s in sims]
    assert np.mean(found) >= 0.95


@pytest.mark.parametrize("criterion", ["bic", "cv"])
def test_a_path_with_gaps(criterion):
    sim = fm.simulate_tucker((25, 20, 6), (2, 2, 2), active=(1, 0.5, 1), missing=0.1, rng=1)
    path = fm.sparse_tucker_path(sim.x, 2, modes=1, criterion=criterion, n_penalties=8)
    best, table, cells = path.best, path.table(), np.isfinite(sim.x).sum()
    if criterion == "bic":
        assert fm.support_scores(best.supports[1], sim.supports[1]).f1 >= 0.9
    else:
        lowest = table.loc[table["cv_error"].idxmin()]
        near = table[table["cv_error"] <= lowest["cv_error"] + lowest["cv_se"]]
        assert table["df"][table["best"]].item() == near["df"].min()
        assert lowest["cv_error"] == pytest.approx(0.5, rel=0.15)  # The variance of the noise.
    assert table["mode_1_l1"].is_monotonic_increasing and not table["mode_0_l1"].any()
    df = sum(np.count_nonzero(f) - f.shape[1] for f in best.factors) + best.core.size
    expected = cells * np.log(best.sse) + np.log(cells) * df
    assert table["bic"][table["best"]].item() == pytest.approx(expected)
