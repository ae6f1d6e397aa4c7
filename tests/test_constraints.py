"""Constrained and penalised row problems, against SciPy, scikit-learn and their definitions."""

import numpy as np
import pytest
from scipy.optimize import isotonic_regression, nnls
from sklearn.linear_model import ElasticNet

from fastmultiway._kernels.constraints import (
    fit_unimodal,
)
from fastmultiway._kernels.rows import RowProblems, solve_nonnegative_rows
from fastmultiway._kernels.selection import RULE, select_loadings
from fastmultiway._model.protocol import ModePenalty

from .support import close, normal


def problems_of(designs, targets):
    rank = designs.shape[2]
    grams = np.array([(d.T @ d)[np.tril_indices(rank)] for d in designs])
    rhs = np.ascontiguousarray((targets[:, None] @ designs)[:, 0])
    return RowProblems(grams, rhs, np.zeros(len(grams)), np.zeros(rank))


@pytest.mark.parametrize("n_designs", [1, 200])
@pytest.mark.parametrize("held", [False, True])
def test_nonnegative_rows_match_scipy(n_designs, held):
    designs, targets = normal(n_designs, 9, 6) + 2.0, normal(200, 9, seed=1) + 1.0
    support = (normal(200, 6, seed=2) > -0.5) if held else np.ones((200, 6), bool)
    found = normal(200, 6, seed=3)
    solve_nonnegative_rows(
        problems_of(designs, targets), support * 1.0 if held else np.empty((0, 6)), found
    )
    expected = [nnls(designs[i % n_designs] * support[i], targets[i])[0] for i in range(200)]
    close(found, expected, 1e-9)


@pytest.mark.parametrize("floor", [0.0, -np.inf])
@pytest.mark.parametrize("seed", range(5))
def test_unimodal_fit_is_the_best_over_every_peak(floor, seed):
    y, w = normal(15, seed=seed), np.exp(normal(15, seed=seed + 9))
    found = np.empty(15)
    fit_unimodal(w * y, w, floor, found)

    def side(part, rising):
        return isotonic_regression(y[part], weights=w[part], increasing=rising).x

    fits = [np.r_[side(slice(k), True), side(slice(k, 15), False)] for k in range(1, 15)]
    close(found, min((np.maximum(f, floor) for f in fits), key=lambda f: w @ (y - f) ** 2))


@pytest.mark.parametrize("nonnegative", [False, True])
def test_the_rule_for_zeros_is_the_elastic_net(nonnegative):
    design, targets, found = normal(20, 4), 3.0 * normal(30, 20, seed=1), np.zeros((30, 4))
    design /= np.linalg.norm(design, axis=0)
    rule = np.array([ModePenalty(2.0, l2=1.0).rule(nonnegative)], RULE)[0]
    select_loadings(design.T @ design, targets @ design, np.empty(0), rule, np.full(4, 2.0), found)
    peer = ElasticNet(
        alpha=3 / 20, l1_ratio=2 / 3, fit_intercept=False, tol=1e-13, positive=nonnegative
    )
    close(found, peer.fit(design, targets.T).coef_, 1e-8)
