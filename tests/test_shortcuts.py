"""Each quick way to a result agrees with the plain one."""

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

import fastmultiway as fm
from fastmultiway._algebra.alignment import align
from fastmultiway._kernels.contrasts import Contrasts
from fastmultiway._kernels.linalg import column_signs
from fastmultiway._kernels.row_test import row_statistics
from fastmultiway._model.row_test import Ratios
from fastmultiway._stability import refits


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


def test_a_member_is_tested_against_the_scores_without_its_own_term():
    random, members = np.random.default_rng(0), np.array([0, 2, 3, 5, 6])
    z, roots = random.standard_normal((12, 2, 7)), random.uniform(0.5, 1.5, 12)
    loadings, terms = random.standard_normal((5, 4)), random.standard_normal((4, 2, 3))
    slices = z * roots[:, None, None]
    total = np.einsum("iqj,js,sqr->ir", slices[..., members], loadings, terms)
    scores, triangle = np.linalg.qr(total)
    terms, directions = terms @ np.linalg.inv(triangle), random.standard_normal((4, 6))
    parts = np.column_stack([scores, np.zeros(12)]), directions, np.eye(2), terms
    contrasts = Contrasts(*(part.reshape(1, -1) for part in parts))
    found = row_statistics(
        z.reshape(12, -1), 7, roots[None], contrasts, members, loadings.reshape(1, -1)
    )
    for row, own in enumerate(np.moveaxis(slices, 2, 0)):
        term = np.einsum("js,sqr->qr", loadings[members == row], terms)
        others, triangle = np.linalg.qr(scores - own @ term)
        y = (others * np.sign(triangle.diagonal())).T @ own
        assert found[0][0, row] == pytest.approx(np.square(directions @ y.ravel()).sum())
        assert found[1][0, row] == pytest.approx(np.square(own).sum() - np.square(y).sum())


BATCHES = [
    {"center": 0, "scale": 1},
    {"penalty": "rows", "resampling": "pairs"},
    {"l1": {1: 1.0}, "mode": 2, "refit": False, "center": (0, 1)},
    {"n_nonzero": {1: 4}, "resampling": "bayesian"},
    {"ranks": (2, 2, None), "false_discovery": 0.1, "mode": 1},
]


@pytest.mark.parametrize("options", BATCHES)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_batch_of_resamples_gives_what_each_gives_alone(monkeypatch, options):
    x = fm.simulate_tucker((14, 9, 4), 2, active=(1.0, 0.6, 1.0), noise_sd=0.3, rng=0).x
    options = {"ranks": 2, "n_resamples": 4, "n_starts": 1, "rng": 0} | options
    together = fm.tucker_stability(x, **options)
    monkeypatch.setattr(refits, "_BATCH_CELLS", 0)
    alone = fm.tucker_stability(x, **options)
    np.testing.assert_array_equal(together.flags, alone.flags)
    for mode in range(2):
        assert alone.loadings[mode].any()
        np.testing.assert_allclose(together.loadings[mode], alone.loadings[mode], atol=1e-6)
    mode = 0 if "mode" in options else 1  # Intervals also read the loadings before the penalty.
    np.testing.assert_allclose(together.intervals(mode), alone.intervals(mode), atol=1e-6)


@pytest.mark.parametrize("rows", [1, 5, 32, 77])
def test_the_sign_rule_takes_the_first_of_the_largest(rows):
    matrix = np.random.default_rng(rows).integers(-9, 10, (rows, 7)).astype(float)
    largest = matrix[np.abs(matrix).argmax(0), np.arange(7)]
    np.testing.assert_array_equal(column_signs(matrix), np.where(largest < 0.0, -1.0, 1.0))
