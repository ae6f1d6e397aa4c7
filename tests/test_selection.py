"""Automatic penalties: the test of rows, components that can be read, and one estimator."""

import numpy as np
import pytest
from scipy.stats import false_discovery_control, kstest
from tensorly.datasets import load_covid19_serology

import fastmultiway as fm
from asv_benchmarks.benchmarks import designs
from asv_benchmarks.benchmarks.designs import ACTIVE, NOISES, OPTIONS, RANKS, messy, row_f1
from fastmultiway._stability.schemes import Design

from .support import close, may_degenerate, normal, real


def covid():
    return np.asarray(load_covid19_serology().tensor)


def tiny(seed=0, **options):
    active = (1, 0.6, 1)
    return fm.simulate_tucker((16, 10, 5), 2, active=active, noise_sd=0.3, rng=seed, **options)


@may_degenerate
@pytest.mark.parametrize("noise", NOISES)
def test_rows_are_judged_against_their_own_noise(noise):
    fits = [fm.sparse_tucker(messy(noise, seed)[0], RANKS, **OPTIONS) for seed in range(30)]
    least = {"serial": 0.93, "omics": 0.91, "counts": 0.91}.get(noise, 0.96)
    assert np.mean([row_f1(fit.supports[1]) for fit in fits]) >= least
    assert np.mean([fit.supports[1][ACTIVE:].sum() for fit in fits]) <= 0.2
    null = np.concatenate([fit.p_values(1)[ACTIVE:] for fit in fits])
    assert kstest(null, "uniform").statistic < 0.03


@may_degenerate
def test_noise_of_any_kind_gives_the_empty_model():
    data = (messy(noise, seed, 0.0)[0] for noise in NOISES for seed in range(8))
    assert np.mean([fm.sparse_tucker(x, RANKS, **OPTIONS).core.size > 0 for x in data]) <= 0.1


def test_the_empty_model_says_so_and_selects_nothing():
    x = normal(14, 12, 4) * np.geomspace(1, 30, 12)[:, None]
    with pytest.warns(fm.DegeneracyWarning, match="no structure"):
        result = fm.tucker_stability(x, 2, n_resamples=4, **OPTIONS)
    assert result.fit.ranks == (0, 0, 0) and not result.modes[1].ssi
    assert result.fit.p_values(1).min() > 0.05 / 12


@pytest.mark.parametrize("penalty", ["loadings", "rows"])
def test_false_discovery_is_benjamini_and_hochberg(penalty):
    x = messy("omics", 0)[0]
    fit = fm.sparse_tucker(x, RANKS, false_discovery=0.2, penalty=penalty, **OPTIONS)
    np.testing.assert_array_equal(fit.supports[1], false_discovery_control(fit.p_values(1)) <= 0.2)


def test_p_values_are_in_the_tables():
    x = tiny().x
    result = fm.tucker_stability(x, 2, n_resamples=3, rng=0, **OPTIONS)
    for table in (result.table(1), result.modes[1].table(), result.fit.diagnostics(x, 1)):
        close(table["p_value"], result.fit.p_values(1))
    assert "Stable loadings of mode 1" in result.summary()
    with pytest.raises(ValueError, match="not tested"):
        result.fit.p_values(2)
    with pytest.raises(ValueError, match="false_discovery"):
        fm.sparse_tucker(x, 2, l1=1.0, false_discovery=0.1)


@may_degenerate
@pytest.mark.parametrize("name", ["covid", "girls", "va3way", "usalcohol", "tv", "kojima_girls"])
def test_shuffled_copies_of_real_variables_are_left_out(name):
    x = covid().transpose(0, 2, 1) if name == "covid" else real(name).values
    data = (designs.with_shuffled_copies(x, seed) for seed in range(20))
    kept = np.array([fm.sparse_tucker(y, RANKS, scale=1, **OPTIONS).supports[1] for y in data])
    originals, copies = np.split(kept, 2, axis=1)
    assert originals.mean() >= 0.8 and copies.mean() <= 0.1


@pytest.mark.parametrize("shape", [(30, 12), (20, 12, 4, 3)])
def test_any_number_of_modes_with_gaps(shape):
    active = {1: 0.5}
    sim = fm.simulate_tucker(shape, 2, active=active, noise_sd=0.05, missing=0.1, rng=1)
    fit = fm.sparse_tucker(sim.x, 2, **OPTIONS)
    np.testing.assert_array_equal(fit.supports[1], sim.supports[1])


def test_components_of_noise_are_dropped():
    with pytest.warns(fm.DegeneracyWarning, match="only noise"):
        assert fm.sparse_tucker(messy("plain", 0)[0], (5, 5, 3), **OPTIONS).ranks == RANKS


def test_new_rows_are_tested_too():
    x, signal = messy("unequal", 0)
    fit = fm.sparse_tucker(x, RANKS, **OPTIONS)
    noise = 5.0 * normal(40, 50, 8)
    assert not fit.transform(noise, 1).any()
    assert fit.transform(5.0 * signal[:, :5] + noise[:, :5] / 5.0, 1).any(1).all()


@may_degenerate
@pytest.mark.parametrize(
    ("name", "noise", "least"),
    [("clean", 1, 0.99), ("uneven", 1, 0.95), ("faint", 1, 0.82), ("overlap", 0.01, 0.95)],
)
def test_simple_structure_is_found(name, noise, least):
    scores = []
    for seed in range(30):
        x, truth = designs.simple_structure(name, seed, noise)
        fit = fm.sparse_tucker(x, (4, 4, 3), l1={1: "auto", 2: "auto"})
        scores.append(designs.loading_f1(fit.factors[1], truth))
        assert designs.largest_cosine(fit.factors[1]) <= 0.9
    assert np.mean(scores) >= least


def test_covid_has_no_twins_and_its_scores_point_forwards():
    x = covid()
    counted = fm.sparse_tucker(x, (4, 3, 4), center=0, n_nonzero={1: 3, 2: 4})
    best = fm.sparse_tucker_path(x, (4, 3, 4), center=0).best
    for fit in (fm.sparse_tucker(x, (4, 3, 4), center=0), counted, best):
        assert max(map(designs.largest_cosine, fit.factors)) <= 0.7
        assert fit.supports[0].all()
    first = fm.tucker(x, (4, 3, 4), center=0).factors[0][:, 0]
    assert np.corrcoef(first, x.mean((1, 2)))[0, 1] > 0.99


def test_means_that_drown_the_model_are_named():
    with pytest.warns(fm.DegeneracyWarning, match="center=0"):
        fm.sparse_tucker(tiny().x + 50.0 + normal(10, 1), (3, 3, 2))


@may_degenerate
@pytest.mark.parametrize("seed", range(8))
def test_the_sse_is_that_of_the_model(seed):
    x = fm.simulate_tucker((8, 11, 6), 2, noise_sd=0.01, rng=seed).x
    fit = fm.sparse_tucker(x, 2, l1=0.1, l2=100.0, refit=False, tol=1e-6)
    assert fit.sse == pytest.approx(np.square(x - fit.reconstruct()).sum(), rel=1e-6)


@may_degenerate
@pytest.mark.parametrize("penalty", ["loadings", "rows"])
@pytest.mark.parametrize("missing", [0.0, 0.15])
@pytest.mark.parametrize("options", [{}, {"center": 0, "scale": 1}, {"retune": True}])
@pytest.mark.parametrize("shape", [(16, 10, 5), (50, 30, 10)])
def test_a_resample_of_all_rows_once_is_the_fit(penalty, missing, options, shape, monkeypatch):
    ranks = (2, 2, 2) if shape[0] < 20 else (5, 4, 3)
    x = fm.simulate_tucker(shape, ranks, active=0.6, missing=missing, rng=3).x
    monkeypatch.setattr(Design, "weights", lambda self, n, rng: np.ones((n, len(x))))
    result = fm.tucker_stability(x, ranks, penalty=penalty, n_resamples=2, **options)
    for loadings, factor in zip(result.loadings, result.fit.factors, strict=True):
        np.testing.assert_allclose(loadings[0], factor, atol=1e-3)
        np.testing.assert_array_equal(loadings[0] != 0.0, factor != 0.0)


@may_degenerate
def test_estimates_lie_inside_their_intervals():
    result, inside = fm.tucker_stability(covid(), (4, 3, 4), center=0, rng=0), []
    for mode in (1, 2):
        (low, high), factor = result.intervals(mode), result.fit.factors[mode]
        inside.extend(((low <= factor) & (factor <= high))[factor != 0.0])
    assert np.mean(inside) >= 0.98


@may_degenerate
@pytest.mark.parametrize("scheme", ["bootstrap", "residual"])
@pytest.mark.parametrize("noise", ["plain", "serial"])
def test_intervals_cover_the_fit_to_the_signal(scheme, noise):
    shares = []
    for seed in range(10):
        x, signal = messy(noise, seed, shape=(40, 60, 8))
        result = fm.tucker_stability(x, RANKS, resampling=scheme, rng=seed, **OPTIONS)
        shares.append(designs.coverage(result, fm.sparse_tucker(signal, RANKS, **OPTIONS)))
    assert np.mean(shares) >= 0.88


@pytest.mark.parametrize("scheme", ["residual", "parametric"])
def test_rebuilt_data_keep_each_variables_noise(scheme):
    sizes = np.repeat([0.05, 0.5], 50)
    x = np.einsum("i,j,k->ijk", normal(20), np.ones(100), np.ones(4))
    x += sizes[:, None] * normal(20, 100, 4, seed=1)
    result = fm.tucker_stability(x, 1, l1=0.0, resampling=scheme, n_resamples=20, rng=0)
    spread = (result.loadings[1] / result.loadings[1][:, :50].mean(1, keepdims=True)).std(0)
    assert 5.0 < spread[50:].mean() / spread[:50].mean() < 20.0
