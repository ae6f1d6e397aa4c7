"""Resampling schemes, their metrics, intervals and error bounds."""

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

import fastmultiway as fm
from asv_benchmarks.benchmarks.workloads import RANKS, SCHEMES, draw, support_f1
from fastmultiway._data.labels import Labels
from fastmultiway._stability.schemes import Design

from . import naive
from .support import cases, close, close_up_to_sign, may_degenerate, may_not_converge, normal, real


def stable_f1(design, seed, **options):
    sim = draw(design, seed)
    result = fm.tucker_stability(sim.x, RANKS, rng=seed, **options)
    return support_f1([metrics.stable for metrics in result.modes], sim.supports)


def test_metrics_by_hand():
    metrics = fm.support_stability([[1, 1, 0, 0], [1, 0, 0, 0], [1, 1, 1, 0]], threshold=0.6)
    close(metrics.frequency, [1, 2 / 3, 1 / 3, 0])
    assert (metrics.ssi, metrics.stable_share, list(metrics.sizes)) == (2, 0.5, [2, 1, 3])
    assert metrics.size_sd == pytest.approx((2 / 3) ** 0.5)
    assert metrics.jaccard == pytest.approx((1 / 2 + 2 / 3 + 1 / 3) / 3)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_every_scheme_finds_the_support(scheme):
    assert np.mean([stable_f1("paper", seed, resampling=scheme) for seed in range(10)]) >= 0.97
    sim = fm.simulate_tables(rng=1)
    result = fm.statis_dual_stability(sim.tables, resampling=scheme, n_resamples=40, rng=0)
    assert fm.support_scores(result.variables.stable, sim.support).f1 >= 0.95


@may_degenerate
@may_not_converge
def test_the_stable_support_of_noisy_data():
    assert np.mean([stable_f1("noisy", seed) for seed in range(30)]) >= 0.98


@pytest.mark.parametrize("penalty", ["loadings", "rows"])
@pytest.mark.parametrize("steps", [{}, {"center": 0, "scale": 1}])
@pytest.mark.parametrize("mode", [0, 1])
def test_a_weighted_fit_is_the_fit_to_repeated_rows(penalty, steps, mode, monkeypatch):
    x = fm.simulate_tucker((30, 20, 8), (3, 2, 2), active=(0.8, 0.7, 1), rng=2).x
    counts = np.random.default_rng(0).multinomial(
        x.shape[mode], [1 / x.shape[mode]] * x.shape[mode]
    )
    monkeypatch.setattr(Design, "weights", lambda self, n, rng: np.tile(1.0 * counts, (n, 1)))
    options = {"l1": 3.0, "penalty": penalty, "refit": False, **steps}
    result = fm.tucker_stability(x, (3, 2, 2), mode=mode, n_resamples=2, **options)
    repeated = fm.sparse_tucker(x.repeat(counts, mode), (3, 2, 2), **options)
    for m, factor in enumerate(repeated.factors):
        found = result.loadings[m][0].repeat(counts if m == mode else 1, 0)
        assert fm.congruence(factor, found).min() > 1.0 - 1e-5
        np.testing.assert_array_equal(found.any(1), repeated.supports[m])


@may_degenerate
@may_not_converge
@pytest.mark.parametrize("name", ["harsh", "girls", "tv"])
@pytest.mark.parametrize("penalty", ["loadings", "rows"])
def test_warm_starts_do_not_inflate_stability(name, penalty, monkeypatch):
    x, ranks, steps = draw("harsh", 0).x, RANKS, {}
    if name != "harsh":
        x, ranks, steps = real(name).values, (3, 3, 2), {"center": 0, "scale": 1}
    # Cold fits to repeated rows would count each repeat as a new sample in the test of rows.
    steps |= {"penalty": penalty, "l1": fm.sparse_tucker(x, ranks, penalty=penalty, **steps).l1}
    counts = np.random.default_rng(0).multinomial(len(x), [1 / len(x)] * len(x), 200)
    monkeypatch.setattr(Design, "weights", lambda *_: 1.0 * counts)
    warm = fm.tucker_stability(x, ranks, n_resamples=200, **steps)
    cold = [fm.sparse_tucker(x.repeat(n, 0), ranks, **steps) for n in counts]
    for mode in (1, 2):
        frequency = np.mean([fit.supports[mode] for fit in cold], 0)
        # Two standard errors of a frequency near one half.
        assert np.abs(warm.modes[mode].frequency - frequency).max() < 2.0 * np.sqrt(0.25 / 200)


@may_degenerate
@may_not_converge
@pytest.mark.parametrize("name", ["girls", "tv", "elind", "amino"])
@pytest.mark.parametrize("steps", [{}, {"center": 0, "scale": 1}])
def test_real_data_converge(name, steps):
    result = fm.tucker_stability(real(name), (3, 3, 3), n_resamples=200, rng=0, **steps)
    assert result.fit.converged and result.n_unconverged <= 2


def test_subjects_are_counted_by_identity():
    sim = draw("paper", 0)
    result = fm.tucker_stability(sim.x, RANKS, rng=0)
    assert result.modes[0].frequency[sim.supports[0]].min() == 1.0
    assert result.modes[0].frequency[~sim.supports[0]].max() < 0.8


def test_components_are_aligned_in_order_and_sign():
    result = fm.tucker_stability(draw("paper", 0).x, RANKS, n_resamples=20, rng=0)
    for factor, loadings in zip(result.fit.factors, result.loadings, strict=True):
        for cosines in factor.T @ loadings:
            best = np.abs(cosines)[linear_sum_assignment(np.abs(cosines), maximize=True)]
            assert cosines.trace() == pytest.approx(best.sum())


def test_parametric_intervals_cover():
    covered = []
    for seed in range(200):
        sim = draw("paper", seed)
        result = fm.tucker_stability(sim.x, RANKS, l1=0.0, resampling="parametric", rng=seed)
        for mode, fitted in enumerate(result.fit.factors):
            truth = naive.leading(naive.rows(sim.signal, mode), RANKS[mode])
            truth = truth * np.sign((truth * fitted).sum(0))
            low, high = result.intervals(mode)
            covered.extend(((low <= truth) & (truth <= high)).ravel())
    assert 0.90 <= np.mean(covered) <= 0.98


def test_bounds_match_stabs():
    for case in cases("error_bounds"):
        for assumption in ("none", "unimodal", "r-concave"):
            expected, given = (
                case[assumption.replace("-", "_")],
                (case["p"], case["q"], case["threshold"]),
            )
            options = {"pairs": case["pairs"], "assumption": assumption}
            if expected is None:
                with pytest.raises(ValueError, match="does not apply"):
                    fm.false_selection_bound(*given, **options)
            else:
                assert fm.false_selection_bound(*given, **options) == pytest.approx(
                    expected, rel=0.02
                )


@may_degenerate
@may_not_converge
def test_false_selections_stay_below_the_bound():
    false, bounds = [], []
    for seed in range(10):
        sim = draw("wide", seed)
        result = fm.tucker_stability(sim.x, RANKS, resampling="pairs", l1=14.0, rng=seed)
        false.append((result.modes[1].stable & ~sim.supports[1]).sum())
        bounds.append(result.false_selection_bound(1, "r-concave"))
    assert np.mean(false) < np.mean(bounds)
    assert "Bound on expected false selections" in result.summary()


@pytest.mark.parametrize("scheme", SCHEMES[:3])
def test_weights_respect_strata_and_groups(scheme):
    groups, strata = np.arange(24) // 2, np.arange(24) >= 8
    design = Design.read(scheme, Labels((24,)), strata, groups)
    weights = design.weights(50, np.random.default_rng(0))
    np.testing.assert_array_equal(weights[:, ::2], weights[:, 1::2])
    close(weights[:, :8].sum(1), np.full(50, 4.0 if scheme == "pairs" else 8.0))
    if scheme == "pairs":
        close(weights[::2] + weights[1::2], np.ones((25, 24)))


@pytest.mark.parametrize("scheme", SCHEMES)
def test_retuning_with_gaps_on_another_mode(scheme):
    sim = draw("paper", 0, missing=0.1)
    options = {"resampling": scheme, "mode": 1, "n_resamples": 20, "retune": True, "rng": 0}
    result = fm.tucker_stability(sim.x, RANKS, penalty="rows", **options)
    assert support_f1([metrics.stable for metrics in result.modes], sim.supports) >= 0.97


def test_refit_is_the_dense_fit_to_the_stable_rows():
    x = draw("noisy", 0).x
    result = fm.tucker_stability(x, RANKS, rng=0)
    refit, stable = result.refit(x), [metrics.stable for metrics in result.modes]
    close(refit.core, fm.tucker(x[np.ix_(*stable)], RANKS).core, 1e-6)
    assert refit.sse == pytest.approx(np.square(x - refit.reconstruct()).sum())
    close(refit.transform(x)[stable[0]], refit.factors[0][stable[0]], 1e-5)


def test_refit_of_statis_dual():
    result = fm.statis_dual_stability(fm.simulate_tables(rng=0).tables, n_resamples=20, rng=0)
    stable = result.variables.stable
    vectors = np.linalg.eigh(result.fit.compromise[np.ix_(stable, stable)])[1]
    close_up_to_sign(result.refit().axes[stable], vectors[:, :-3:-1], 1e-9)


def test_degenerate_resamples_are_counted():
    x = fm.simulate_tucker((4, 12, 9), (3, 3, 3), noise_sd=0.1, rng=0).x
    with pytest.warns(fm.DegeneracyWarning, match="resamples lost a component"):
        result = fm.tucker_stability(x, 3, penalty="rows", rng=0)
    assert 0 < result.n_degenerate < 100 == len(result.modes[1].supports)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"resampling": "pairs", "n_resamples": 11}, "must be even"),
        ({"strata": [0, 1]}, "each of the 8 rows"),
        ({"groups": np.arange(9)}, "each of the 8 rows"),
        ({"resampling": "pairs", "strata": list("aaaaaaab")}, "stratum of one: 'b'"),
        ({"strata": [0, 1] * 4, "groups": np.arange(8) // 2}, "within one stratum"),
    ],
)
def test_bad_designs_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        fm.tucker_stability(normal(8, 6, 4), 2, **options)
