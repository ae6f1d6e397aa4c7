"""Choosing the rank of a CP model, and split halves."""

import numpy as np
import pytest

import fastmultiway as fm

from .support import assert_identical, normal, real


def trilinear(rank, seed=0, shape=(40, 30, 20)):
    """With noise of 0.4 of the signal."""
    noise_sd = 0.4 * np.sqrt(rank + rank * (rank - 1) * 0.5**3)
    return fm.simulate_cp(shape, rank, congruence=0.5, noise_sd=noise_sd, rng=seed).x


@pytest.mark.parametrize("rank", [2, 4, 6])
def test_finds_a_planted_rank(rank):
    choice = fm.select_cp_rank(trilinear(rank))
    assert choice.rank == rank and "above the noise" in choice.reason
    assert np.all(np.diff(choice.sse) <= 0.0)
    assert choice.table().set_index("rank").sse[rank] == pytest.approx(choice.fit.sse)


def test_the_grid_grows_to_a_clear_rank():
    assert fm.select_cp_rank(fm.simulate_cp((24, 20, 16), 10, rng=0).x).rank == 10


def test_unequal_noise_adds_no_component():
    truth = fm.simulate_cp((30, 40, 8), 3, rng=0)
    x = truth.signal + (truth.x - truth.signal) * np.exp(0.6 * normal(40, 1))
    assert fm.select_cp_rank(x, 6).rank == 3


@pytest.mark.parametrize("nonnegative", [False, True])
def test_amino_has_three_acids(nonnegative):
    assert fm.select_cp_rank(real("amino"), nonnegative=nonnegative).rank == 3


@pytest.mark.parametrize("spread", [0.0, 0.6])
def test_noise_has_no_structure(spread):
    with pytest.warns(fm.DegeneracyWarning, match="no structure"):
        choice = fm.select_cp_rank(normal(20, 15, 8) * np.exp(spread * normal(15, 1, seed=1)), 3)
    assert choice.rank == 1 and "no structure" in choice.summary()


def test_a_small_choice_converts():
    choice = fm.select_cp_rank(fm.simulate_cp((8, 6, 5), 1, noise_sd=0.1, rng=0).x, 2, n_starts=1)
    assert choice.rank == choice.to_xarray().chosen == 1


@pytest.mark.parametrize("model", ["cp", "tucker"])
def test_halves_agree_only_at_the_true_rank(model):
    x = trilinear(3)
    assert fm.split_half(x, 3, model=model, n_splits=4, rng=0).scores.min() > 0.95
    assert fm.split_half(x, 5, model=model, n_splits=4, n_starts=2, rng=0).scores.max() < 0.8


def test_halves_keep_groups_together_and_strata_even():
    x = fm.simulate_cp((6, 16, 5), 2, nonnegative=True, noise_sd=0.05, rng=0).x
    groups, strata = np.arange(16) // 2, np.arange(16) // 8
    options = {"mode": 1, "n_splits": 2, "n_starts": 1, "nonnegative": True, "rng": 0}
    halves = fm.split_half(x, 2, groups=groups, strata=strata, **options)
    first, second = (fit.labels.rows(1) for fit in halves.fits)
    assert not set(groups[first]) & set(groups[second])
    assert np.bincount(strata[first]).tolist() == np.bincount(strata[second]).tolist() == [4, 4]
    fits = (fm.cp(x[:, rows], 2, nonnegative=True, n_starts=1) for rows in (first, second))
    expected = fm.factor_match(*(fit.factors[::2] for fit in fits), per_component=True).min()
    assert halves.scores[0] == pytest.approx(expected, abs=1e-4)
    assert_identical(
        halves, fm.split_half(x, 2, groups=groups, strata=strata, workers=1, **options)
    )


def test_halves_refuse_what_has_no_meaning():
    with pytest.raises(ValueError, match="longer mode"):
        fm.split_half(normal(3, 6, 5), 1)
    with pytest.raises(ValueError, match="fixed"):
        fm.split_half(normal(8, 6, 5), 1, fixed={0: np.ones(8)})
    with pytest.raises(TypeError, match="unimodal"):
        fm.split_half(normal(8, 6, 5), 2, model="tucker", unimodal=1)
