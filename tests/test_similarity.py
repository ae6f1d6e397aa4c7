"""Simulated CP models, and the match of two."""

import itertools

import numpy as np
import pandas as pd
import pytest
import tensorly

import fastmultiway as fm

from .support import close, normal


def test_a_simulation_has_the_asked_structure():
    sim = fm.simulate_cp((9, 20, 7, 5), 3, congruence=0.6, active={1: 0.5}, missing=0.2, rng=0)
    close(tensorly.cp_to_tensor((sim.weights, list(sim.factors))), sim.signal)
    for factor in sim.factors:
        close(factor.T @ factor, 0.6 + 0.4 * np.eye(3))
    assert sim.factors[1].any(1).tolist() == sim.supports[1].tolist()
    assert sim.supports[1].sum() == 10
    assert np.isnan(sim.x).mean() == pytest.approx(0.2, abs=0.03)
    assert np.nanvar(sim.x - sim.signal) == pytest.approx(0.5, rel=0.1)
    assert fm.simulate_cp((4, 2, 5), 3, nonnegative=True, rng=0).signal.min() >= 0.0


def test_the_match_is_the_best_over_permutations():
    a, b = ([normal(size, 4, seed=seed + size) for size in (5, 6, 7)] for seed in (0, 9))
    cosines = 1.0
    for x, y in zip(a, b, strict=True):
        cosines *= np.abs((x / np.linalg.norm(x, axis=0)).T @ (y / np.linalg.norm(y, axis=0)))
    best = max(cosines[range(4), order].mean() for order in itertools.permutations(range(4)))
    assert fm.factor_match(a, (np.ones(4), b)) == pytest.approx(best)


def test_ranks_rows_and_labels_may_differ():
    a = [normal(size, 3, seed=size) for size in (5, 6, 7)]
    close(fm.factor_match(a, [1e200 * f[:, 1:] for f in a], per_component=True), [0, 1, 1])
    assert fm.factor_match(a, [normal(9, 3), *a[1:]], skip=0) == pytest.approx(1.0)
    frames = [pd.DataFrame(f, index=list("abcdefg"[: len(f)])) for f in a]
    assert fm.factor_match(frames, [f.iloc[::-1] for f in frames]) == pytest.approx(1.0)
    with pytest.raises(ValueError, match="skip=0"):
        fm.factor_match(a, [normal(9, 3), *a[1:]])
