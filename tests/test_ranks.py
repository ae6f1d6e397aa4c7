"""Grids of models, and the criteria that choose among them."""

import numpy as np
import pytest

import fastmultiway as fm
from asv_benchmarks.benchmarks import designs
from asv_benchmarks.benchmarks.workloads import RANKS, draw

from .support import TUTORIAL, cases, may_degenerate, normal, real, reference


def assert_nested(choice):
    inside = (choice.candidates[:, None] <= choice.candidates).all(2)
    excess = choice.sse - choice.sse[:, None]
    assert excess[inside].max() <= 1e-12 * choice.fit.total_ss


def test_the_tutorials_grid():
    choice = fm.select_ranks(TUTORIAL["x"], (6, 5, 3))
    found = dict(zip(map(tuple, choice.candidates.tolist()), choice.sse, strict=True))
    best = {tuple(row["ranks"]): row["best_sse"] for row in TUTORIAL["table"]}
    assert {ranks: found[ranks] for ranks in best} == pytest.approx(
        best, abs=1e-6 * TUTORIAL["total_ss"]
    )
    assert_nested(choice)
    assert choice.picks["elbow"] == (4, 3, 3)
    assert choice.table(best=True)["component_sum"].is_unique
    printed = [row["printed_sse"] for row in TUTORIAL["table"]]
    assert fm.pick_ranks(list(best), printed, (24, 6, 4), "elbow") == (2, 2, 1)


@may_degenerate
def test_no_model_fits_real_data_worse_than_one_inside_it():
    for path in sorted(reference("data").glob("*.csv")):
        x = real(path.stem)
        if np.isnan(x).mean() < 0.3:  # The others are tables with different rows.
            assert_nested(fm.select_ranks(x, 4))


def test_hull_matches_multichull():
    for case in cases("hull"):
        ranks, sse = zip(
            *((row["ranks"], 1 - row["explained"]) for row in case["table"]), strict=True
        )
        pick = fm.pick_ranks(ranks, sse, real(case["data"]).shape, "hull")
        assert pick == tuple(case["by_component_sum"])


def test_diffit_by_hand():
    # The gains are 40, 10, 30, 3, 2, 1. Those above all later ones are 40, 30, 3, 2, 1.
    sse = [100, 60, 50, 20, 17, 15, 14]
    assert fm.pick_ranks([(r, r) for r in range(1, 8)], sse, (20, 20), "diffit") == (4, 4)


@pytest.mark.parametrize(
    ("shape", "ranks"), [((50, 30, 10), RANKS), ((60, 25), (4, 4)), ((12, 10, 8, 6), (3, 2, 2, 2))]
)
def test_auto_finds_the_true_ranks(shape, ranks):
    for seed in range(3):
        # A square core can be nearly singular, which hides a component in all but faint noise.
        x = fm.simulate_tucker(shape, ranks, noise_sd=0.7 if shape[2:] else 0.01, rng=seed).x
        assert fm.select_ranks(x, [r + 1 for r in ranks]).ranks == ranks


@pytest.mark.parametrize("criterion", ["auto", "cv"])
def test_with_gaps(criterion):
    x = fm.simulate_tucker((25, 15, 8), (3, 2, 2), missing=0.15, noise_sd=0.3, rng=0).x
    choice = fm.select_ranks(x, (4, 3, 3), criterion=criterion)
    assert (choice.ranks, "cv" in choice.picks) == ((3, 2, 2), criterion == "cv")
    assert_nested(choice)


def test_a_large_grid_shares_a_compressed_tensor():
    x = fm.simulate_tucker((70, 60, 40), (3, 3, 2), rng=0).x
    choice = fm.select_ranks(x, 4)
    assert choice.ranks == (3, 3, 2)
    assert choice.fit.sse == pytest.approx(fm.tucker(x, (3, 3, 2)).sse)
    assert_nested(choice)


@pytest.mark.parametrize("init", ["auto", "random", [normal(24, 6), normal(6, 5), normal(4, 3)]])
def test_one_start_still_nests(init):
    assert_nested(fm.select_ranks(TUTORIAL["x"], (6, 5, 3), n_starts=1, init=init))


@pytest.mark.parametrize(("gain", "expected"), [(105.0, (4, 4, 3)), (125.0, (5, 4, 3))])
def test_auto_takes_a_second_look_at_a_weak_component(gain, expected):
    # With unit noise, the penalty for this component is 135, and noise reaches about 92.
    candidates, sse = [(4, 4, 3), (5, 4, 3), (6, 5, 4)], [14643.0, 14643.0 - gain, 14400.0]
    assert fm.pick_ranks(candidates, sse, (50, 30, 10), "noise") == (4, 4, 3)
    assert fm.pick_ranks(candidates, sse, (50, 30, 10)) == expected


def test_the_default_grid_is_bounded():
    assert len(fm.select_ranks(normal(8, 8, 8, 8), n_starts=1, tol=1e-3).sse) <= 500


def test_refusals():
    with pytest.raises(ValueError, match=r"asks for [\d,]+ models"):
        fm.select_ranks(np.ones((100, 100, 100)), 100)
    with pytest.raises(ValueError, match="'hull' has no answer"):
        fm.pick_ranks([(1, 1), (2, 2)], [2.0, 1.0], (5, 5), "hull")
    with pytest.raises(ValueError, match="too few observed cells"):
        fm.tucker(draw("paper", 0, missing=0.98).x, RANKS)


@pytest.mark.parametrize(
    ("shape", "ranks", "limit", "missing"),
    [
        ((40, 30, 10), (12, 10, 5), None, 0.0),
        ((40, 30, 10), (9, 9, 4), None, 0.0),
        ((20, 14), (8, 8), None, 0.0),
        ((30, 20, 8), (8, 7, 3), None, 0.1),
        ((14, 12, 6), (3, 3, 2), (3, 3, 2), 0.0),
    ],
)
def test_clear_ranks_are_found_at_or_beyond_the_edge(shape, ranks, limit, missing):
    x = fm.simulate_tucker(shape, ranks, noise_sd=0.05, missing=missing, rng=0).x
    choice = fm.select_ranks(x, limit, n_starts=1)
    assert choice.ranks == ranks and choice.reason in choice.summary()
    assert ("edge" in choice.reason) == (limit is not None)


@pytest.mark.parametrize("name", ["tv", "waterquality", "usalcohol", "girls", "elind", "arno"])
def test_without_a_floor_the_pick_keeps_most_of_the_fit(name):
    choice = fm.select_ranks(real(name), center=0, scale=1)
    assert choice.fit.explained >= 0.8 * choice.explained.max() and "no floor" in choice.reason


@pytest.mark.parametrize(
    ("noise", "shape"),
    [
        *((noise, (40, 200, 8)) for noise in ("unequal", "wild subject", "subject effect")),
        *((noise, (20, 24, 4)) for noise in ("unequal", "wild subject", "heavy tails")),
    ],
)
def test_untidy_noise_adds_no_components(noise, shape):
    x = designs.messy(noise, 0, 1.0 if shape[1] > 100 else 4.0, shape)[0]
    assert fm.select_ranks(x, (5, 5, 3), center=0, n_starts=1).ranks == designs.RANKS


@pytest.mark.parametrize("shape", [(24, 6, 4), (40, 30, 10)])
def test_pure_noise_has_no_structure(shape):
    with pytest.warns(fm.DegeneracyWarning, match="no structure"):
        choice = fm.select_ranks(np.random.default_rng(0).normal(size=shape), n_starts=1)
    assert choice.ranks == (1, 1, 1) and "no structure" in choice.reason
