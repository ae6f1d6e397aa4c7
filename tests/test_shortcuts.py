"""Each quick way to a result agrees with the plain one."""

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

import fastmultiway as fm
from fastmultiway._algebra.alignment import align
from fastmultiway._model.row_test import Ratios


@pytest.mark.parametrize("below", [1.0, 37.5, 1e5])
def test_a_critical_value_passes_the_rows_that_p_values_do(below):
    ratios = Ratios(np.geomspace(1e-2, 1e12, 2000)[None], np.array([[4]]), np.array([[below]]))
    for cutoff in (0.025, 1e-6):
        expected = ratios.p_values() <= cutoff
        assert 0 < expected.sum() < 2000
        np.testing.assert_array_equal(ratios.within(cutoff), expected)


def test_alignment_is_the_best_matching_even_where_columns_share_a_favourite():
    random = np.random.default_rng(0)
    for _ in range(30):
        loadings, reference = random.normal(size=(6, 4)), random.normal(size=(6, 3))
        scores = np.abs(reference.T @ (loadings / np.linalg.norm(loadings, axis=0)))
        best = scores[linear_sum_assignment(scores, maximize=True)].sum()
        assert np.vdot(align(loadings, reference), reference) == pytest.approx(best)


@pytest.mark.parametrize("varying", [(8, 7, 6), (8, 1, 6), (8, 7, 1)])
@pytest.mark.parametrize("center", [None, 0, (0, 1)])
def test_a_weighted_fit_reports_its_own_residuals_and_leaves_them_no_slope(varying, center):
    x = fm.simulate_tucker((8, 7, 6), 2, noise_sd=0.1, rng=0).x + 1.0
    weights = np.broadcast_to(np.random.default_rng(0).uniform(0.2, 2.0, varying), x.shape)
    fit = fm.tucker(x, 2, center=center, cell_weights=weights, n_starts=1, tol=1e-13)
    residuals = x - fit.reconstruct()
    assert fit.sse == pytest.approx((weights * residuals**2).sum(), rel=1e-8)
    a, b, c = fit.factors
    slope = np.einsum("ijk,jq,kr,pqr->ip", weights * residuals, b, c, fit.core)
    assert np.abs(slope).max() < 1e-5 * np.abs(fit.core).max() * np.sqrt(fit.sse) * len(a)
